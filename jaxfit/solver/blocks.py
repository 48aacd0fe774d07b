"""Working through one long dataset in blocks that fit the cache.

Taken whole, each array of an iteration would go out to memory and back, and all would be held at
once. An accelerator has the bandwidth for that, and no use for a loop.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxfit.solver.platform import on_cpu
from jaxfit.solver.sums import once

_BLOCK = 1 << 12
_FEWEST_BLOCKS = 8


def is_long(length: int) -> bool:
    """Whether a dataset of this padded length is to be taken in blocks."""
    divides = length >= _FEWEST_BLOCKS * _BLOCK and length % _BLOCK == 0
    return divides and on_cpu()


def map_blocks(function: Callable[..., Any], arrays: Any, *shared: Any) -> Any:
    """`function(block, *shared)` for each block of some long vectors, stacked. Scalars are kept."""

    def run(first: Array) -> Any:
        def cut(array: Array) -> Array:
            return lax.dynamic_slice_in_dim(array, first, _BLOCK) if array.ndim else array

        # XLA would move each copy of the work on `shared` out of the loop before it merged them,
        # and then no longer see that the derivatives have their costly parts in common.
        return function(*once((jax.tree.map(cut, arrays), *shared)))

    length = max(array.size for array in jax.tree.leaves(arrays))
    return lax.map(run, jnp.arange(0, length, _BLOCK))
