"""A batch to be fitted, as every scheduler sees it."""

from dataclasses import dataclass
from enum import Enum
from functools import lru_cache
from typing import Any, Protocol

import jax.numpy as jnp
import numpy as np

from jaxfit.arrays.backend import using_numpy, xp
from jaxfit.batch.packing import Packed
from jaxfit.batch.rows import Rows
from jaxfit.batch.tiles import Columnwise, as_rows
from jaxfit.solver import stages
from jaxfit.solver.driver import first_state, is_finished
from jaxfit.solver.objective import Objective, Strategy
from jaxfit.solver.state import Descent, Report, State

# The work of a stage on one dataset, against a round of Newton's method. Their iterations vary
# widely between datasets, so their tiles are small for that reason too.
_WEIGHTS: dict[stages.Stage, int] = {
    stages.descend_carefully: 16,
    stages.descend_to_corner: 16,
    stages.explain_failure: 32,
    stages.search: 64,
}


class Purpose(Enum):
    """What an objective is made for."""

    FIT = 0
    PROFILE = 1
    """Corners are rounded, and no bound is drawn in to where the optimum must lie."""
    DERIVATIVE = 2
    """It is safe to differentiate backward."""


class Spec(Protocol):
    """All that a kind of fit is, but its numbers. Equal ones share compiled code."""

    @property
    def strategy(self) -> Strategy: ...

    @property
    def effort(self) -> int:
        """The work for one point, against the usual. More makes the tiles smaller."""

    def objective(self, data: Any, purpose: Purpose = Purpose.FIT) -> Objective:
        """That of some datasets, whose arrays have them on the last axis."""

    def __hash__(self) -> int: ...


@dataclass(frozen=True)
class Job:
    """A batch of datasets of one padded length."""

    spec: Any
    data: Any
    """A pytree of shared arrays and `Rows`."""
    start: Rows
    count: int
    width: int
    effort: int = 1
    """The work for one point, against the usual. More makes the tiles smaller."""

    @property
    def row_bytes(self) -> int:
        return self.effort * self.width * self.start.row_dtype.itemsize


@dataclass(frozen=True)
class Advance(Columnwise):
    """One stage of one kind of fit."""

    stage: stages.Stage
    spec: Spec
    keeps_root: bool = False
    """Whether the report has the root of the covariance, which only a derivative needs."""

    def __call__(self, *arguments: Any) -> tuple[Packed, Packed]:
        """From the data and the packed `State`, the next state and the `Report`."""
        data, state = arguments[0], arguments[1].columns()
        after, report = self.stage(self.spec.objective(data), self.spec.strategy, state)
        after = State(*(xp.asarray(a, b.dtype) for a, b in zip(after, state, strict=True)))
        after = after._replace(finished=is_finished(self.spec.strategy, after))
        return Packed.of(after), Packed.of(report if self.keeps_root else without_root(report))


def first_states(start: Any, strategy: Strategy) -> Packed:
    """Those of a batch before any stage, with the datasets first, as they are in `start`."""
    (count, size), library = start.shape, np if isinstance(start, np.ndarray) else jnp
    one = _first_state(strategy.descent, size, start.dtype)
    arrays = {name: library.asarray(a).repeat(count, 0) for name, a in one.arrays.items()}
    # The parameters come first among the real numbers.
    arrays["f"] = library.concatenate([start, arrays["f"][:, size:]], 1)
    return Packed(one.layout, arrays)


@lru_cache(maxsize=64)
def _first_state(descent: Descent, size: int, dtype: Any) -> Packed:
    with using_numpy():
        return as_rows(Packed.of(first_state(descent, size)), 1)


def without_root(report: Report) -> Report:
    return {name: array for name, array in report.items() if name != "root"}


def weight_of(stage: stages.Stage, width: int = 1) -> int:
    """The work of a stage on one dataset, as a multiple of that of a round of Newton's method."""
    weight = _WEIGHTS.get(stage, 1)
    # A search does most of its work on about a thousand of the points, however many there are.
    return min(weight, 4 + (weight << 10) // width) if stage is stages.search else weight
