"""Running a call, from its checked arguments to its estimates."""
