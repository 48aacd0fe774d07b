"""A batch to be fitted, as every scheduler sees it."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from jaxfit.batch.rows import Rows
from jaxfit.solver.passes import advance
from jaxfit.solver.problem import Problem
from jaxfit.solver.state import Pass, Plan, Report, State
from jaxfit.solver.status import Status

# The work of a pass on one dataset, against the fast pass's. The iterations of the later passes
# vary widely between datasets, so their tiles are small for that reason too.
_WEIGHT = {Pass.CAREFUL: 16, Pass.RUNAWAY: 32, Pass.SEARCH: 64}


class Description(Protocol):
    """A hashable recipe for the `Problem` of one dataset. Equal ones share compiled code."""

    @property
    def plan(self) -> Plan: ...
    def __call__(self, data: Any) -> Problem: ...
    def __hash__(self) -> int: ...


@dataclass(frozen=True)
class Job:
    """A batch of datasets of one padded length."""

    description: Description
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
class Advance:
    """One pass, as a hashable function of one dataset."""

    which: Pass
    description: Description
    keeps_root: bool = False
    """Whether the report has the root of the covariance, which only a derivative needs."""

    def __call__(self, data: Any, state: State) -> tuple[State, Report]:
        state, report = advance(self.which, self.description(data), self.description.plan, state)
        return state, report if self.keeps_root else without_root(report)


def without_root(report: Report) -> Report:
    return {name: array for name, array in report.items() if name != "root"}


def pass_bytes(plan: Plan, which: Pass, row_bytes: int) -> int:
    """The size of a pass's work on one dataset, which sets the size of its tiles."""
    walks = which == Pass.SEARCH and plan.exhaustive
    return row_bytes * _WEIGHT.get(Pass.CAREFUL if walks else which, 1)


def first_state(plan: Plan, start: Any, xp: Any) -> State:
    """That of a batch before any pass."""
    batch, first = start.shape[:-1], plan.first.value
    if plan.first in (Pass.GUESS, Pass.SEARCH):
        first = xp.where(xp.isnan(start).any(axis=-1), first, plan.descent.value)
    return State(
        params=start,
        origin=xp.full_like(start, np.nan),
        weak=xp.zeros(start.shape, bool),
        status=xp.full(batch, Status.NOT_CONVERGED.value, np.int8),
        iterations=xp.zeros(batch, np.int32),
        stage=xp.zeros(batch, np.int8),
        tidied=xp.zeros(batch, bool),
        noise=xp.zeros(batch, bool),
        resume=xp.zeros(batch, np.int8),
        next=xp.broadcast_to(first, batch).astype(np.int8),
    )
