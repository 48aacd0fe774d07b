"""Start values for a curve, the checks on its optimum, and the search for a better one."""
