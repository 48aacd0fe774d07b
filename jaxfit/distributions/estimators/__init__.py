"""The objectives of a sample or a user's likelihood, with their starts and searches."""
