"""Working through long datasets in blocks of points that fit the cache.

Taken whole, each array of an iteration would go out to memory and back, and all would be held at
once. An accelerator has the bandwidth for that, and no use for a loop.
"""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import lax

from jaxfit.arrays.backend import barrier, for_xla_cpu, on_host

_BLOCK = 1 << 12
_FEWEST_BLOCKS = 8


def is_long(length: int) -> bool:
    """Whether datasets of this length are worth taking in blocks."""
    return length >= _FEWEST_BLOCKS * _BLOCK


def map_blocks(function: Callable[..., Any], tree: Any, length: int, *others: Any) -> Any:
    """`function(block, *others)` for each block of a tree, with the results on a new first axis.

    The arrays of shape `(length, datasets)` are cut. A short dataset is one block.
    """
    # Each of NumPy's operations has a fixed cost, which a larger block spreads over more points.
    size = _FEWEST_BLOCKS * _BLOCK if on_host() else _BLOCK

    def cut(take: Callable) -> Any:
        return jax.tree.map(
            lambda a: take(a) if getattr(a, "shape", ())[:-1] == (length,) else a, tree
        )

    if is_long(length) and on_host():
        blocks = (cut(lambda a, at=at: a[at : at + size]) for at in range(0, length, size))
        return jax.tree.map(lambda *parts: np.stack(parts), *(function(b, *others) for b in blocks))
    if not is_long(length) or length % size or not for_xla_cpu():
        return jax.tree.map(lambda array: array[None], function(tree, *others))

    def run(first: Any) -> Any:
        # XLA would move each copy of the work on `others` out of the loop before it merged them,
        # and then no longer see that the derivatives have their costly parts in common.
        first, own = barrier((first, others))
        return function(cut(lambda a: barrier(lax.dynamic_slice_in_dim(a, first, size))), *own)

    return lax.map(run, np.arange(0, length, size))


def sum_blocks(function: Callable[..., Any], tree: Any, length: int, *others: Any) -> Any:
    """The results of `map_blocks`, added up."""
    if not is_long(length):
        return function(tree, *others)
    return jax.tree.map(lambda parts: parts.sum(0), map_blocks(function, tree, length, *others))
