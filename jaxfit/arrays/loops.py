"""Loops and conditions whose course differs between datasets.

NumPy drops the datasets that have finished, so a function must take all that it knows of them as
arguments, the `context`, and close over none of it. JAX keeps them, and holds them still.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np
from jax import lax

from jaxfit.arrays.backend import Array, on_host, xp
from jaxfit.arrays.columns import choose, spread, take, width

State = TypeVar("State")


def iterate(
    step: Callable[..., State], running: Callable[..., Array], state: State, *context: Any
) -> State:
    """`state = step(state, *context)` for each dataset, while `running(state, *context)`."""
    count = width(state, context)
    state = spread(state, count)
    if not on_host():

        def masked(state: State) -> State:
            return _like(choose(running(state, *context), step(state, *context), state), state)

        return lax.while_loop(lambda state: running(state, *context).any(), masked, state)

    ended, columns = [], np.arange(count)
    while left := np.count_nonzero(live := running(state, *context)):
        if left < len(live):
            state, (kept, done) = spread(state, len(live)), map(np.flatnonzero, (live, ~live))
            ended.append((columns[done], take(state, done)))
            columns, (state, context) = columns[kept], take((state, context), kept)
        state = step(state, *context)
    return _merged([*ended, (columns, spread(state, len(columns)))])


def update(where: Array, change: Callable[..., State], state: State, *context: Any) -> State:
    """`change(state, *context)` for the datasets that are marked, at no cost if none is."""
    count = width(where, state, context)
    state = spread(state, count)
    if not on_host():

        def changed() -> State:
            return _like(choose(where, change(state, *context), state), state)

        return lax.cond(where.any(), changed, lambda: state)
    if not where.any():
        return state
    if where.all():
        return spread(change(state, *context), count)
    chosen, others = np.flatnonzero(where), np.flatnonzero(~where)
    part = spread(change(*take((state, *context), chosen)), len(chosen))
    return _merged([(chosen, part), (others, take(state, others))])


def branch(flag: Array, one: Callable[[], State], other: Callable[[], State]) -> State:
    """One of two functions, for the whole batch. Their results must have the same shapes."""
    if on_host():
        return one() if flag else other()
    return lax.cond(flag, one, other)


def for_each(count: Any, step: Callable[[Any, State], State], state: State) -> State:
    """`state = step(k, state)` for k below a count. The state must keep its shapes."""
    if not on_host():
        return lax.fori_loop(0, count, lambda k, state: _like(step(k, state), state), state)
    for k in range(count):
        state = step(k, state)
    return state


def _like(values: State, before: State) -> State:
    return jax.tree.map(lambda a, b: xp.broadcast_to(a, b.shape).astype(b.dtype), values, before)


def _merged(parts: list[tuple[np.ndarray, State]]) -> State:
    """The datasets of some trees, each put back in its column."""
    columns, trees = zip(*parts, strict=True)
    if len(trees) == 1:
        return trees[0]
    order = np.argsort(np.concatenate(columns))
    return jax.tree.map(lambda *arrays: np.concatenate(arrays, -1).take(order, -1), *trees)
