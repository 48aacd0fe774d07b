"""The stages of a batch as one differentiable function, inside the caller's trace.

It schedules as the host does: each stage gathers the datasets that ask for it into tiles.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxfit.arrays.backend import using_jax
from jaxfit.arrays.changes import is_real, moving
from jaxfit.batch.job import Advance, Job, Purpose, Spec, first_states, weight_of, without_root
from jaxfit.batch.packing import Packed
from jaxfit.batch.settings import usual_rules
from jaxfit.batch.stacked import Stacking, foldable, map_folded, map_tiles, take
from jaxfit.batch.tiles import Columnwise
from jaxfit.solver import stages
from jaxfit.solver.driver import Marks, first_stage, solve
from jaxfit.solver.implicit import Optimum, inverse_hessian, tangents
from jaxfit.solver.stages import Stage
from jaxfit.solver.state import Report, State

Solved = tuple[State, Report]
_Packs = tuple[Packed, Packed]


@dataclass(unsafe_hash=True)
class _Batch:
    """All that compiled code depends on, but the types of the arrays."""

    spec: Spec
    stacking: Stacking
    row_bytes: int


def solve_traced(job: Job) -> Solved:
    """The state and the report of each dataset, when its stages are done."""
    stacking, arrays = Stacking.of((job.data,), job.count)
    (data,) = stacking.structure.unflatten(arrays)
    # An optimum does not depend on where the search for it began.
    arrays = jax.tree.leaves(data._replace(start=lax.stop_gradient(data.start)))
    batch, run = _compiled(_Batch(job.spec, stacking, job.row_bytes))
    # An earlier family was equal to this one then, but what it closes over may have changed since.
    batch.spec = job.spec
    state, report = run(*arrays)
    return state, without_root(report)


@lru_cache(maxsize=64)
def _compiled(batch: _Batch) -> tuple[_Batch, Callable[..., Solved]]:
    """The first batch that was equal to this one, and the function that solves that."""

    def run(stacking: Stacking, arrays: list[Array]) -> Solved:
        return _solve(replace(batch, stacking=stacking), arrays)

    solver = jax.custom_jvp(foldable(run, batch.stacking))
    compiled = jax.jit(solver)
    solver.defjvp(partial(_differentiate, batch, compiled), symbolic_zeros=True)
    return batch, compiled


@usual_rules()
def _solve(batch: _Batch, arrays: list[Array]) -> Solved:
    scheduler = _Scheduler(batch, arrays)
    solve(batch.spec.strategy, scheduler)
    states, reports = scheduler.solved
    return states.rows(), reports.rows()


class _Scheduler:
    """Takes the datasets of a batch through their stages, in loops over tiles."""

    def __init__(self, batch: _Batch, arrays: list[Array]) -> None:
        self.batch, self.arrays, count = batch, arrays, batch.stacking.count
        start = batch.stacking.apply(lambda data: data.start, arrays, jnp.arange(count))
        state = first_states(start, batch.spec.strategy)
        self._tiles: dict[Stage, Callable] = {}
        first = first_stage(batch.spec.strategy)
        shapes = jax.eval_shape(self._tile(first), state, jnp.zeros(self._size(first), int))[1]
        report = jax.tree.map(lambda s: jnp.zeros((count, s.shape[1]), s.dtype), shapes)
        self.solved: _Packs = state, report

    def run(self, stage: Stage, where: Marks) -> None:
        marked, size = where(self.solved[0].rows()), self._size(stage)
        if len(marked) == 1:
            self.solved = lax.cond(marked[0], partial(self._run_alone, stage), tuple, self.solved)
            return
        # `nonzero` would be thirty loops to compile.
        places, count = jnp.where(marked, jnp.arange(len(marked)), len(marked)), marked.sum()
        waiting = lax.cond(count > 0, partial(lax.sort, is_stable=False), jnp.asarray, places)

        def run_tile(index: Array, solved: _Packs) -> _Packs:
            # The last row fills the last tile, and is written again with the same values.
            rows = take(waiting, jnp.minimum(index * size + jnp.arange(size), count - 1))
            state, report = self._tile(stage)(solved[0], rows.astype(int))

            def put(whole: Array, part: Array) -> Array:
                return whole.at[rows].set(
                    part, mode="promise_in_bounds", wrap_negative_indices=False
                )

            reports = jax.tree.map(put, solved[1], report) if report.arrays else solved[1]
            return jax.tree.map(put, solved[0], state), reports

        self.solved = lax.fori_loop(0, -(-count // size), run_tile, self.solved)

    def repeat(self, steps: Callable[[], None], where: Marks) -> None:
        def body(solved: _Packs) -> _Packs:
            self.solved = solved
            steps()
            return self.solved

        self.solved = lax.while_loop(
            lambda solved: where(solved[0].rows()).any(), body, self.solved
        )

    def _run_alone(self, stage: Stage, solved: _Packs) -> _Packs:
        state, report = self._tile(stage)(solved[0], jnp.zeros(1, int))
        return state, report if report.arrays else solved[1]

    def _is_rare(self, stage: Stage) -> bool:
        """Whether so few datasets need it that its size matters more than its speed."""
        return stage not in (first_stage(self.batch.spec.strategy), stages.optimise)

    def _size(self, stage: Stage) -> int:
        """The rare stages have tiles of one size, as XLA compiles equal loops only once."""
        weight = weight_of(stages.explain_failure if self._is_rare(stage) else stage)
        return self.batch.stacking.tile(self.batch.row_bytes * weight)

    def _tile(self, stage: Stage) -> Callable[[Packed, Array], _Packs]:
        """The stage on some rows. Its uses share one trace."""

        def run(state: Packed, rows: Array) -> _Packs:
            step = Advance(stage, self.batch.spec, keeps_root=True)
            arrays = [*self.arrays, *jax.tree.leaves(state)]
            with using_jax(plainly=self._is_rare(stage)):
                return self.batch.stacking.followed_by(state).apply(step, arrays, rows)

        run.__name__ = stage.__name__
        return self._tiles.setdefault(stage, jax.jit(run))


@dataclass(frozen=True)
class _InverseHessian(Columnwise):
    spec: Spec

    def __call__(self, *arguments: Any) -> Array:
        return inverse_hessian(partial(self.spec.objective, purpose=Purpose.DERIVATIVE), *arguments)


@dataclass(frozen=True)
class _Tangents(Columnwise):
    spec: Spec

    def __call__(self, *arguments: Any) -> tuple[Array, Report]:
        build = partial(self.spec.objective, purpose=Purpose.DERIVATIVE)
        return tangents(build, self.spec.strategy.solve, *arguments)


@usual_rules()
def _differentiate(
    batch: _Batch, solve: Callable[..., Solved], arrays: tuple, changes: tuple
) -> tuple[Solved, Any]:
    state, report = solved = solve(*arrays)
    stacking, given = batch.stacking, moving(changes)
    found = Optimum(state.params, state.status, report)
    leaves = jax.tree.leaves(found)
    inverse = map_folded(
        _InverseHessian(batch.spec),
        stacking.followed_by(found),
        [*arrays, *leaves],
        batch.row_bytes,
    )
    strides = [s for s, change in zip(stacking.strides, given, strict=True) if change is not None]
    changed = stacking.followed_by(stacking.structure.unflatten(given)[0], strides)
    moves, slopes = map_tiles(
        _Tangents(batch.spec),
        changed.followed_by(found).followed_by(inverse),
        [*arrays, *jax.tree.leaves(given), *leaves, inverse],
        batch.row_bytes,
    )
    still = jax.tree.map(_no_change, solved)
    return solved, (still[0]._replace(params=moves), still[1] | slopes)


def _no_change(array: Array) -> Any:
    return jnp.zeros_like(array) if is_real(array) else np.zeros(array.shape, jax.float0)
