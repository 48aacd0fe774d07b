"""How far a fit has come, and the passes that it may take."""

from enum import IntEnum
from typing import Any, NamedTuple

# A tile waits for its slowest fit, so a descent runs in rounds: each gathers those that are
# left, and may take twice the iterations that they have had, plus this many.
ROUND = 12


class Pass(IntEnum):
    """The passes, in the order in which a scheduler tries them."""

    GUESS = 0
    OPTIMISE = 1
    DIRECT = 2
    FAST = 3
    SIFT = 4
    CAREFUL = 5
    SEARCH = 6
    RUNAWAY = 7
    TIDY = 8
    DONE = 9


class Stage(IntEnum):
    """How much has been tried beyond the first descent."""

    UNSEARCHED = 0
    HELD = 1
    """A search that kept to partial start values."""
    SEARCHED = 2
    RESUMED = 3
    """A hurried descent has been given its full time."""


class Plan(NamedTuple):
    """Which passes a kind of problem takes. Known before any tracing."""

    first: Pass
    descent: Pass = Pass.FAST
    """The pass that takes over from a new point."""
    search: bool | None = False
    """Whether to search always, never, or (None) after a failure or a doubt."""
    tidy: bool = False
    round: int = ROUND
    """The iterations that most datasets need."""
    guesses: bool = False
    """Whether the fast pass begins with `Problem.guess`, which saves reading the data twice."""
    exhaustive: bool = False
    """Whether the search sees every optimum. It then comes before any slow descent."""
    sifts: bool = False
    """Whether to look for mere noise, once, before any of the slow work."""
    hurries: bool = False
    """Whether a descent that crawls is searched and profiled at once, and resumed if that fails."""

    @property
    def closed(self) -> bool:
        """Whether the first pass has the last word."""
        return self.descent == Pass.DONE

    def passes(self) -> list[Pass]:
        """All that a dataset may come to need."""
        if self.closed:
            return [self.first]
        needed = {self.first, self.descent, Pass.CAREFUL, Pass.RUNAWAY}
        needed |= {Pass.FAST} if self.descent == Pass.OPTIMISE else set()
        needed |= {Pass.SEARCH} if self.search is not False else set()
        needed |= {Pass.SIFT} if self.sifts else set()
        return sorted(needed | ({Pass.TIDY} if self.tidy else set()))


class State(NamedTuple):
    """How far the fit of one dataset has come."""

    params: Any
    origin: Any
    """Where the present descent began, or NaN before it has."""
    weak: Any
    status: Any
    iterations: Any
    stage: Any
    tidied: Any
    noise: Any
    """Whether the sift has found mere noise, so that any errors in the report are void."""
    resume: Any
    """The pass to follow the sift: zero before any."""
    next: Any


Report = dict[str, Any]
"""`stderr`, `cov` and the problem's statistics, with `params` if they are not the solver's.

Only a derivative needs its `root`, which is that of the `Diagnosis`.
"""
