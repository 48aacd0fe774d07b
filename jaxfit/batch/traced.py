"""The passes of a batch as one differentiable function, inside the caller's trace.

It schedules as the host does: each pass gathers the datasets that ask for it into tiles.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxfit.batch.job import Advance, Description, Job, first_state, pass_bytes, without_root
from jaxfit.batch.settings import usual_rules
from jaxfit.batch.stacked import Stacking, foldable, map_folded, map_tiles, take
from jaxfit.solver.changes import is_real, moving
from jaxfit.solver.implicit import Optimum, inverse_hessian, tangents
from jaxfit.solver.state import Pass, Report, State
from jaxfit.solver.sums import for_callers_jit

Solved = tuple[State, Report]


@dataclass(unsafe_hash=True)
class _Batch:
    """All that compiled code depends on, but the types of the arrays."""

    description: Description
    stacking: Stacking
    row_bytes: int


def solve_traced(job: Job) -> Solved:
    """The state and the report of each dataset, when its passes are done."""
    stacking, arrays = Stacking.of((job.data,), job.count)
    (data,) = stacking.structure.unflatten(arrays)
    # An optimum does not depend on where the search for it began.
    arrays = jax.tree.leaves(data._replace(start=lax.stop_gradient(data.start)))
    batch, solve = _compiled(_Batch(job.description, stacking, job.row_bytes))
    # An earlier family was equal to this one then, but what it closes over may have changed since.
    batch.description = job.description
    state, report = solve(*arrays)
    return state, without_root(report)


@lru_cache(maxsize=64)
def _compiled(batch: _Batch) -> tuple[_Batch, Callable[..., Solved]]:
    """The first batch that was equal to this one, and the function that solves that."""

    def run(stacking: Stacking, arrays: list[Array]) -> Solved:
        return _solve(replace(batch, stacking=stacking), arrays)

    solve = jax.custom_jvp(foldable(run, batch.stacking))
    compiled = jax.jit(solve)
    solve.defjvp(partial(_differentiate, batch, compiled), symbolic_zeros=True)
    return batch, compiled


def _step(which: Pass, description: Description) -> Callable[[Any, State], Solved]:
    """One pass for one dataset. Batches of every size share its trace."""
    step = Advance(which, description, keeps_root=True)
    return partial(_jitted(step), step)


@lru_cache(maxsize=128)
def _jitted(_: Advance) -> Callable[[Advance, Any, State], Solved]:
    """The pass is an argument, so that any new trace calls the functions of the present call."""
    run = for_callers_jit()(lambda step, data, state: step(data, state))
    return jax.jit(run, static_argnums=0)


@usual_rules()
def _solve(batch: _Batch, arrays: list[Array]) -> Solved:
    plan, stacking = batch.description.plan, batch.stacking
    start = stacking.apply(lambda data: data.start, arrays, jnp.arange(stacking.count))
    state = first_state(plan, start, jnp)
    passes = [partial(_run_pass, batch, arrays, which) for which in plan.passes()]
    last = _step(plan.first if plan.closed else Pass.CAREFUL, batch.description)
    one = State(*(array[0] for array in state))
    shapes = jax.eval_shape(
        lambda: stacking.apply(lambda data: last(data, one)[1], arrays, jnp.zeros(1, int))
    )
    report = {k: jnp.zeros((stacking.count, *s.shape[1:]), s.dtype) for k, s in shapes.items()}

    def run_earliest(solved: Solved) -> Solved:
        earliest = solved[0].next.min()
        asked = solved[0].next == earliest
        waiting = jnp.nonzero(asked, size=stacking.count)[0], asked.sum()
        for run in passes:
            solved = run(earliest, *waiting, solved)
        return solved

    return lax.while_loop(lambda s: s[0].next.min() != Pass.DONE, run_earliest, (state, report))


def _run_pass(
    batch: _Batch,
    arrays: list[Array],
    which: Pass,
    due: Array,
    waiting: Array,
    count: Array,
    solved: Solved,
) -> Solved:
    """If this pass is due, run it on the first `count` of the waiting rows."""
    plan, stacking = batch.description.plan, batch.stacking
    tile = stacking.tile(pass_bytes(plan, which, batch.row_bytes))
    both = stacking.followed_by(solved[0])

    def run_tile(index: Array, solved: Solved) -> Solved:
        # The last row fills the last tile, and is written again with the same values.
        rows = take(waiting, jnp.minimum(index * tile + jnp.arange(tile), count - 1))
        state, report = both.apply(_step(which, batch.description), [*arrays, *solved[0]], rows)

        def put(whole: Array, part: Array) -> Array:
            return whole.at[rows].set(part, mode="promise_in_bounds", wrap_negative_indices=False)

        changed = {name: put(solved[1][name], part) for name, part in report.items()}
        return jax.tree.map(put, solved[0], state), solved[1] | changed

    return lax.fori_loop(0, jnp.where(due == which, -(-count // tile), 0), run_tile, solved)


@usual_rules()
def _differentiate(
    batch: _Batch, solve: Callable[..., Solved], arrays: tuple, changes: tuple
) -> tuple[Solved, Any]:
    state, report = solved = solve(*arrays)
    stacking, given, describe = batch.stacking, moving(changes), batch.description
    found = Optimum(state.params, state.status, report)
    leaves = jax.tree.leaves(found)
    inverse = map_folded(
        partial(inverse_hessian, describe),
        stacking.followed_by(found),
        [*arrays, *leaves],
        batch.row_bytes,
    )
    strides = [s for s, change in zip(stacking.strides, given, strict=True) if change is not None]
    changed = stacking.followed_by(stacking.structure.unflatten(given)[0], strides)
    moves, slopes = map_tiles(
        partial(tangents, describe),
        changed.followed_by(found).followed_by(inverse),
        [*arrays, *jax.tree.leaves(given), *leaves, inverse],
        batch.row_bytes,
    )
    still = jax.tree.map(_no_change, solved)
    return solved, (still[0]._replace(params=moves), still[1] | slopes)


def _no_change(array: Array) -> Any:
    return jnp.zeros_like(array) if is_real(array) else np.zeros(array.shape, jax.float0)
