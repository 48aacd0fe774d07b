"""Loops and conditions whose course differs between datasets.

NumPy drops the datasets that have finished, so a function must take all that it knows of them as
arguments, the `context`, and close over none of it. JAX keeps them, and holds them still.
"""

import math
import threading
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np
from jax import lax

from jaxfit.arrays.backend import Array, for_xla_cpu, on_host, xp
from jaxfit.arrays.columns import as_candidates, as_columns, choose, repeat, spread, take, width

State = TypeVar("State")

_FEW = 8

# The values in one array that NumPy works on.
_AT_ONCE = 1 << 16
# The datasets that compiled code gathers at a time.
_FEW = 4


class _Tally(threading.local):
    turns = 0


tally = _Tally()
"""Counts the turns that NumPy has taken in `iterate`, in this thread."""


def iterate(
    step: Callable[..., State], running: Callable[..., Array], state: State, *context: Any
) -> State:
    """`state = step(state, *context)` for each dataset, while `running(state, *context)`."""
    count = width(state, context)
    state = spread(state, count)
    if not on_host():

        def masked(state: State) -> State:
            return _like(choose(running(state, *context), step(state, *context), state), state)

        return lax.while_loop(lambda state: _anyone(running(state, *context).any()), masked, state)

    ended, columns = [], np.arange(count)
    while left := np.count_nonzero(live := running(state, *context)):
        if left < len(live):
            state, (kept, done) = spread(state, len(live)), map(np.flatnonzero, (live, ~live))
            ended.append((columns[done], take(state, done)))
            columns, (state, context) = columns[kept], take((state, context), kept)
        state = step(state, *context)
        tally.turns += 1
    return _merged([*ended, (columns, spread(state, len(columns)))])


def update(where: Array, change: Callable[..., State], state: State, *context: Any) -> State:
    """`change(state, *context)` for the datasets that are marked, at no cost if none is."""
    count = width(where, state, context)
    state = spread(state, count)
    if not on_host():

        def changed() -> State:
            return _like(choose(where, change(state, *context), state), state)

        return lax.cond(_anyone(where.any()), changed, lambda: state)
    if not where.any():
        return state
    if where.all():
        return spread(change(state, *context), count)
    chosen, others = np.flatnonzero(where), np.flatnonzero(~where)
    part = spread(change(*take((state, *context), chosen)), len(chosen))
    return _merged([(chosen, part), (others, take(state, others))])


def update_few(where: Array, change: Callable[..., State], state: State, *context: Any) -> State:
    """As `update`, for a costly change. Traced code gathers the marked datasets in fours."""
    count = width(where, state, context)
    if on_host() or count <= _FEW:
        return update(where, change, state, *context)
    state, ranks = spread(state, count), xp.cumsum(spread(where, count)) - 1

    def some(group: Array, state: State) -> State:
        places = ranks - group * _FEW
        columns = xp.minimum((places < np.arange(_FEW)[:, None]).sum(1), count - 1)
        changed = spread(change(*take((state, *context), columns)), _FEW)
        among = where & (places >= 0) & (places < _FEW)
        return choose(among, take(changed, xp.clip(places, 0, _FEW - 1)), state)

    return for_each(ranks[-1] // _FEW + 1, some, state)


def branch(flag: Array, one: Callable[[], State], other: Callable[[], State]) -> State:
    """One of two functions, for the whole batch. The first must be right whatever the flag.

    Their results must have the same shapes.
    """
    if on_host():
        return one() if flag else other()
    return lax.cond(_anyone(flag), one, other)


def for_each(count: Any, step: Callable[[Any, State], State], state: State) -> State:
    """`state = step(k, state)` for k below a count. The state must keep its shapes."""
    if not on_host():
        return lax.fori_loop(0, count, lambda k, state: _like(step(k, state), state), state)
    for k in range(count):
        state = step(k, state)
    return state


def map_candidates(function: Callable[..., State], candidates: Any, *context: Any) -> State:
    """`function(candidate, *context)` along the first axis of a tree, with the results stacked.

    NumPy takes as many at a time as fit its cache, as more columns. JAX takes them in turn.
    """
    if not on_host():
        return lax.map(lambda candidate: function(candidate, *context), candidates)
    count, parts = width(candidates, context), []
    arrays = (leaf for leaf in jax.tree.leaves(context) if isinstance(leaf, np.ndarray))
    longest = max(math.prod(array.shape[:-1]) for array in arrays)
    step, size = max(_AT_ONCE // (longest * count), 1), len(jax.tree.leaves(candidates)[0])
    for first in range(0, size, step):
        times, part = min(step, size - first), slice(first, first + step)
        some = jax.tree.map(
            lambda a, at=part: as_columns(np.moveaxis(a[at], 0, -2), count), candidates
        )
        parts.append(as_candidates(function(some, *repeat(context, times)), times, count))
    return jax.tree.map(lambda *arrays: np.moveaxis(np.concatenate(arrays, -2), -2, 0), *parts)


@jax.custom_batching.custom_vmap
def _whole_batch(flag: Array) -> Array:
    return flag


_whole_batch.def_vmap(lambda size, batched, flags: (_whole_batch(flags.any()), False))


def _anyone(flag: Array) -> Array:
    """The flag, or under vmap whether any of the flags is set, so that a branch stays a branch."""
    return _whole_batch(flag) if for_xla_cpu() else flag


def _like(values: State, before: State) -> State:
    return jax.tree.map(lambda a, b: xp.broadcast_to(a, b.shape).astype(b.dtype), values, before)


def _merged(parts: list[tuple[np.ndarray, State]]) -> State:
    """The datasets of some trees, each put back in its column."""
    columns, trees = zip(*parts, strict=True)
    if len(trees) == 1:
        return trees[0]
    order = np.argsort(np.concatenate(columns))
    return jax.tree.map(lambda *arrays: np.concatenate(arrays, -1).take(order, -1), *trees)
