"""The algorithm of a fit: which stage is run on which datasets, and in what order.

The same code drives a call on the host and one inside a caller's trace. They differ only in the
`Scheduler`.
"""

from collections.abc import Callable
from functools import partial, reduce
from operator import or_
from typing import Any, Protocol

import numpy as np

from jaxfit.solver import stages
from jaxfit.solver.newton import FIRST_DAMPING
from jaxfit.solver.objective import Strategy
from jaxfit.solver.state import Descent, Searched, State
from jaxfit.solver.status import Status

Marks = Callable[[State], Any]
"""Marks some datasets, by their state."""


class Scheduler(Protocol):
    """Holds the states and the reports of a batch."""

    def run(self, stage: stages.Stage, where: Marks) -> None:
        """Take the marked datasets through a stage."""

    def repeat(self, steps: Callable[[], None], where: Marks) -> None:
        """Take some steps again and again, for as long as any dataset is marked."""


def solve(strategy: Strategy, batch: Scheduler) -> None:
    """Fit every dataset of a batch."""
    if strategy.descent == Descent.EXACT:
        batch.run(stages.solve_directly, _due(Descent.EXACT))
        return

    by_newton = _due(Descent.NEWTON, Descent.BUNDLE)

    def untested(state: State) -> Any:
        """After a search the null-model test can tell more, so it is due again."""
        return bool(strategy.is_noise) & _may_be_noise(strategy, state)

    def newton_round() -> None:
        batch.run(stages.descend, _due(Descent.NEWTON))
        if strategy.corners:
            batch.run(stages.descend_to_corner, _due(Descent.BUNDLE))
        if strategy.is_noise:
            batch.run(stages.test_null_model, untested)

    def careful_round() -> None:
        if strategy.absent:
            batch.run(stages.hold_absent_terms, _due(Descent.CAREFUL))
        batch.run(stages.descend_carefully, _due(Descent.CAREFUL))

    def attempt() -> None:
        """Descend, and judge the end. Each of the last three stages may start another descent."""
        if strategy.descent == Descent.DIRECT:
            batch.run(stages.solve_directly, _due(Descent.DIRECT))
        if strategy.descent == Descent.OPTIMISER:
            batch.run(stages.optimise, _due(Descent.OPTIMISER))
        if strategy.descent in (Descent.OPTIMISER, Descent.NEWTON):
            batch.repeat(newton_round, lambda state: by_newton(state) | untested(state))
        batch.repeat(careful_round, _due(Descent.CAREFUL))
        if strategy.search:
            batch.run(stages.search, lambda state: _needs_search(strategy, state))
        batch.run(stages.explain_failure, lambda state: _is_unexplained(state) & ~untested(state))
        if strategy.canonicalise:
            batch.run(stages.canonicalise, _needs_canonical_form)

    batch.repeat(attempt, lambda state: _is_descending(state) | untested(state))


def first_stage(strategy: Strategy) -> stages.Stage:
    """The first that gives a report."""
    if strategy.descent in (Descent.EXACT, Descent.DIRECT):
        return stages.solve_directly
    return stages.descend_carefully if strategy.descent == Descent.CAREFUL else stages.descend


def is_finished(strategy: Strategy, state: State) -> Any:
    """Marks the datasets that no stage will take again."""
    waits = _is_descending(state) | _is_unexplained(state) | _needs_canonical_form(state)
    waits |= bool(strategy.is_noise) & _may_be_noise(strategy, state)
    return ~(waits | (bool(strategy.search) & _needs_search(strategy, state)))


def first_state(descent: Descent, size: int) -> State:
    """The state of a dataset with so many parameters before any stage, but for its start values."""
    full, unknown = partial(np.full, 1), np.full((size, 1), np.nan)

    return State(
        params=unknown,
        origin=unknown,
        weak=np.zeros((size, 1), bool),
        status=full(Status.NOT_CONVERGED.value, np.int8),
        iterations=full(0, np.int32),
        descent=full(descent.value, np.int8),
        spent=full(0, np.int32),
        damping=full(FIRST_DAMPING, float),
        searched=full(Searched.NO.value, np.int8),
        doubted=full(False, bool),
        tested=full(False, bool),
        noise=full(False, bool),
        final=full(False, bool),
        crawled=full(False, bool),
        canonical=full(True, bool),
        canonicalised=full(False, bool),
        finished=full(False, bool),
    )


def _due(*descents: Descent) -> Marks:
    return lambda state: reduce(or_, (state.descent == descent.value for descent in descents))


def _is_descending(state: State) -> Any:
    return state.descent != Descent.NONE.value


def _has_failed(state: State) -> Any:
    return (state.status > Status.AT_BOUND.value) & ~state.final


def _may_be_noise(strategy: Strategy, state: State) -> Any:
    """Noise is looked for before any slow work, and before a doubtful fit is passed."""
    early = (state.descent == Descent.NEWTON.value) & (state.spent <= 2 * strategy.round)
    return ~state.tested & ((_has_failed(state) & ~early) | state.doubted)


def _needs_search(strategy: Strategy, state: State) -> Any:
    wanted = (state.doubted | strategy.always_searches) & (state.searched == Searched.NO.value)
    wanted |= _has_failed(state) & (state.searched != Searched.FULLY.value)
    return wanted & ~state.final & ~_is_descending(state)


def _is_unexplained(state: State) -> Any:
    return _has_failed(state) & (state.status != Status.NO_OPTIMUM.value) & ~_is_descending(state)


def _needs_canonical_form(state: State) -> Any:
    return ~state.canonical & (state.status <= Status.AT_BOUND.value) & ~_is_descending(state)
