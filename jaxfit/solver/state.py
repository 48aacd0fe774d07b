"""How far a fit has come."""

from enum import IntEnum
from typing import Any, NamedTuple

# A tile of compiled code waits for its slowest fit, so a descent runs in rounds. Each gathers the
# fits that are left, which may take twice the iterations that they have had, plus this many.
ROUND = 12


class Descent(IntEnum):
    """The way in which a fit is to go on from its present parameters."""

    NONE = 0
    EXACT = 1
    """By a method of the objective's own, which has the last word."""
    DIRECT = 2
    """Likewise, but what it does not settle is left to a careful descent."""
    OPTIMISER = 3
    """By the caller's optimiser, and then by Newton's method."""
    NEWTON = 4
    CAREFUL = 5
    """By Newton's method on a factored curvature, with the full diagnosis."""
    BUNDLE = 6
    """By a bundle method, from what may be a corner of the objective."""


class Searched(IntEnum):
    """How far other basins have been looked for."""

    NO = 0
    HELD = 1
    """Among those that keep to the caller's partial start values."""
    FULLY = 2


class State(NamedTuple):
    """How far the fit of each dataset has come."""

    params: Any
    origin: Any
    """Where the present descent began, or NaN before the first."""
    weak: Any
    """As in the `Diagnosis`."""
    status: Any
    iterations: Any
    descent: Any
    spent: Any
    """The iterations of the present descent."""
    damping: Any
    """Where the last careful round left it."""
    searched: Any
    doubted: Any
    """Whether the optimum may be only a local one."""
    tested: Any
    """Whether the null-model test has been made."""
    noise: Any
    """Whether it found nothing but noise, so that any errors in the report are void."""
    final: Any
    """Whether nothing more can be learnt of a failure."""
    crawled: Any
    """Whether the descent has been stopped once for gaining too little."""
    canonical: Any
    """Whether the parameters are known to be in their canonical form."""
    canonicalised: Any
    """Whether they have been moved there, which is done only once."""
    finished: Any
    """Whether no stage will take the dataset again."""


Report = dict[str, Any]
"""The reported `params`, their `stderr` and `cov`, and the objective's statistics.

Only a derivative needs its `root`, which is that of the `Diagnosis`.
"""
