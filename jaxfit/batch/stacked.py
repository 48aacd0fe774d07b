"""The arrays of a batch inside a caller's trace, read a tile at a time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxfit.arrays.backend import barrier, for_xla_cpu
from jaxfit.arrays.changes import change_in, moving
from jaxfit.batch.meshes import replicated, split_like
from jaxfit.batch.rows import Rows
from jaxfit.batch.settings import usual_rules
from jaxfit.batch.tiles import over_tile, tile_size


@dataclass(frozen=True)
class Stacking:
    """How the datasets of a batch are laid out in a list of arrays."""

    structure: Any
    strides: tuple[int, ...]
    """For each array, the successive datasets that share one of its rows, or 0 if it has no rows.

    After its last row an array starts again.
    """
    count: int

    @classmethod
    def of(cls, arguments: Any, count: int) -> tuple["Stacking", list[Array]]:
        """The layout of a pytree of `Rows` and shared arrays, and its arrays."""
        leaves, structure = jax.tree.flatten(arguments)
        varying = [isinstance(leaf, Rows) and count > 1 for leaf in leaves]
        arrays = [
            (leaf.stack() if count > 1 else leaf.stack()[0]) if isinstance(leaf, Rows) else leaf
            for leaf in leaves
        ]
        return cls(structure, tuple(map(int, varying)), count), [
            replicated(jnp.asarray(array)) for array in arrays
        ]

    def followed_by(self, argument: Any, strides: Sequence[int] | None = None) -> "Stacking":
        """With one more argument, whose arrays by default have a row for each dataset."""
        leaves, own = jax.tree.flatten(argument)
        structure = jax.tree_util.treedef_tuple([*self.structure.children(), own])
        more = [1] * len(leaves) if strides is None else strides
        return Stacking(structure, (*self.strides, *more), self.count)

    def times(
        self, size: int, batched: Sequence[bool], arrays: Sequence[Array]
    ) -> tuple["Stacking", list[Array]]:
        """One batch from so many, where some of the arrays have a first axis for those."""
        strides, joined = list(self.strides), list(arrays)
        for index in np.flatnonzero(batched).tolist():
            array = replicated(arrays[index])
            array = array if strides[index] else array[:, None]
            strides[index] = strides[index] or self.count
            rounds = self.count // (strides[index] * array.shape[1])
            array = jnp.repeat(array[:, None], rounds, axis=1)
            joined[index] = array.reshape(np.prod(array.shape[:3]), *array.shape[3:])
        return replace(self, strides=tuple(strides), count=size * self.count), joined

    def tile(self, row_bytes: int) -> int:
        """The number of datasets to work on at once."""
        return min(tile_size(row_bytes, for_xla_cpu()), self.count)

    def apply(self, function: Callable, arrays: Sequence[Array], rows: Array) -> Any:
        """A function of one dataset's arguments, for some rows."""
        parts = [
            take(array, rows // stride % len(array)) if stride else array
            for array, stride in zip(arrays, self.strides, strict=True)
        ]
        varying = tuple(map(bool, self.strides))
        if not any(varying):
            found = over_tile(function, self.structure, varying, 1)(*parts)
            return jax.tree.map(
                lambda out: jnp.broadcast_to(out, (len(rows), *out.shape[1:])), found
            )
        return over_tile(function, self.structure, varying, len(rows))(*parts)


def take(array: Array, rows: Array) -> Array:
    """Some rows, which are known to be there."""
    return barrier(array.at[rows].get(mode="promise_in_bounds", wrap_negative_indices=False))


@usual_rules()
def map_tiles(
    function: Callable, stacking: Stacking, arrays: Sequence[Array], row_bytes: int
) -> Any:
    """A function's results for every dataset. Backward, each tile is computed again."""
    count, tile = stacking.count, stacking.tile(row_bytes)
    varying = tuple(map(bool, stacking.strides))
    if not any(varying):
        return stacking.apply(function, arrays, jnp.arange(count))
    run_tile = over_tile(function, stacking.structure, varying, tile)

    @jax.checkpoint
    def run(parts: list[Array]) -> Any:
        rest = iter(parts)
        return run_tile(
            *(next(rest) if flag else a for a, flag in zip(arrays, varying, strict=True))
        )

    # Repeating the last dataset to fill its tile spares a second copy of the code for the rest.
    tiles = [
        jnp.concatenate([a, jnp.repeat(a[-1:], -count % tile, 0)]).reshape(-1, tile, *a.shape[1:])
        for a, flag in zip(arrays, varying, strict=True)
        if flag
    ]
    return _joined(lax.map(run, tiles), count)


def foldable(run: Callable[[Stacking, list[Array]], Any], stacking: Stacking) -> Callable:
    """A function of a whole batch, for which a caller's vmap just makes the batch longer."""
    function = jax.custom_batching.custom_vmap(lambda *arrays: run(stacking, list(arrays)))

    @function.def_vmap
    def _(size: int, batched: list[bool], *arrays: Array) -> tuple[Any, Any]:
        longer, joined = stacking.times(size, batched, arrays)
        found = foldable(run, longer)(*joined)
        found = jax.tree.map(lambda out: out.reshape(size, stacking.count, *out.shape[1:]), found)
        found = jax.tree.map(lambda out: split_like(out, compress(arrays, batched)), found)
        return found, jax.tree.map(lambda _: True, found)

    return jax.jit(function)


def map_folded(
    function: Callable, stacking: Stacking, arrays: Sequence[Array], row_bytes: int
) -> Any:
    """As `map_tiles`, but its values come in tiles under a caller's vmap too."""

    @usual_rules()
    def run(stacking: Stacking, arrays: list[Array]) -> Any:
        count, tile = stacking.count, stacking.tile(row_bytes)
        rows = jnp.minimum(jnp.arange(count + -count % tile), count - 1).reshape(-1, tile)
        return _joined(lax.map(partial(stacking.apply, function, arrays), rows), count)

    def differentiate(arrays: tuple, changes: tuple) -> tuple[Any, Any]:
        def unfolded(*arrays: Array) -> Any:
            return map_tiles(function, stacking, arrays, row_bytes)

        return folded(*arrays), change_in(unfolded, arrays, moving(changes))

    folded = jax.custom_jvp(foldable(run, stacking))
    folded.defjvp(differentiate, symbolic_zeros=True)
    return folded(*arrays)


def _joined(tiles: Any, count: int) -> Any:
    return jax.tree.map(lambda out: out.reshape(-1, *out.shape[2:])[:count], tiles)


def map_traced(function: Callable, arguments: Any, count: int, row_bytes: int) -> Any:
    """Apply a hashable function to every dataset inside the caller's trace."""
    return _map_compiled(function, *Stacking.of(arguments, count), row_bytes)


_map_compiled = jax.jit(map_tiles, static_argnums=(0, 1, 3))
