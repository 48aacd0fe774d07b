"""From raw solutions to estimates and their uncertainty."""
