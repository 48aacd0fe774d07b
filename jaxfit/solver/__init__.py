"""One damped Newton solver for one dataset. It knows no model and no family."""
