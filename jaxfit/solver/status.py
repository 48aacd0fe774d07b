"""What became of a fit."""

from enum import IntEnum


class Status(IntEnum):
    """The outcome for one dataset. `OK` and `AT_BOUND` count as ok."""

    OK = 0
    """At an optimum, with every parameter determined."""
    AT_BOUND = 1
    """The optimum lies on a bound. That parameter has no standard error."""
    UNIDENTIFIED = 2
    """The data do not determine some parameters. Those have no standard errors."""
    NO_OPTIMUM = 3
    """The objective improves without end."""
    NOT_CONVERGED = 4
    """The solver gave up."""
    TOO_FEW_POINTS = 5
    """There are too few observations for the parameters."""
    INVALID_DATA = 6
    """Some value cannot be fitted: infinite, outside the support, or a bad weight."""
