"""Running a function of one dataset over tiles of datasets that fit the cache."""

from collections.abc import Callable
from itertools import compress
from typing import Any

import jax
import numpy as np
from jax import lax

from jaxfit.arrays.backend import Array, barrier, for_xla_cpu, on_host, xp
from jaxfit.arrays.columns import as_float, spread
from jaxfit.batch.kernels import Kernel
from jaxfit.batch.rows import Rows

# The bytes of one array in a tile, and the most datasets. An iteration keeps about ten such arrays
# alive, and they should stay in a core's L2 cache.
_CPU_TILE = 1 << 16, 512
# On an H100, tiles of half the size are slower, and larger ones wait longer for their slowest fit.
_ACCELERATOR_TILE = 1 << 24, 1 << 16
# The host finishes less work than this before an accelerator could receive it and answer.
_WORTH_SENDING = 1 << 22
# XLA does not vectorise a loop over fewer datasets. Long ones then have their points innermost.
_NARROW = 64
# Tiles in one call from Python: enough to hide the cost of the call, few enough for Ctrl-C.
CHUNK_TILES = 64


def devices(work: int) -> list[Any]:
    """Those to spread so many bytes over: all the local ones, unless the caller has chosen."""
    chosen = jax.default_device.value
    allowed = jax.config.jax_platforms or "cpu"  # type: ignore[attr-defined]
    if chosen is None and work < _WORTH_SENDING and "cpu" in allowed:
        chosen = "cpu"
    return jax.local_devices(backend=chosen) if isinstance(chosen, str | None) else [chosen]


def tile_size(row_bytes: int, cpu: bool) -> int:
    """The datasets in a tile. With one size for any batch, each gets the same code and result."""
    room, most = _CPU_TILE if cpu else _ACCELERATOR_TILE
    rows = min(room // max(row_bytes, 1), most)
    return 1 if rows < 2 else 1 << (rows * 4 // 3).bit_length() - 1


def split(arguments: Any) -> tuple[list[Any], Any, tuple[bool, ...]]:
    """The leaves of some arguments, their structure, and which of them are `Rows`."""
    leaves, structure = jax.tree.flatten(arguments)
    return leaves, structure, tuple(isinstance(leaf, Rows) for leaf in leaves)


class Columnwise:
    """A hashable function that is array code over a batch, with the datasets on the last axis.

    Any other function that is spread over a batch is a JAX function of one dataset.
    """

    def __call__(self, *arguments: Any) -> Any:
        raise NotImplementedError


def over_tile(function: Callable, structure: Any, varying: tuple[bool, ...], tile: int) -> Callable:
    """The function of flat leaves, of which the varying ones have a leading axis of datasets."""

    def flat(*leaves: Array) -> Any:
        return function(*jax.tree.unflatten(structure, leaves))

    def columnwise(*leaves: Array) -> Any:
        longest = max(
            (leaf.shape[-1] for leaf in compress(leaves, varying) if leaf.ndim > 1), default=0
        )
        if for_xla_cpu() and 1 < tile < _NARROW <= longest // 2:
            return jax.vmap(column, axes)(*leaves)
        # Each has its own barrier, as one for all would mix tangents with values.
        return as_rows(flat(*map(barrier, map(as_column, leaves, varying))), tile)

    def column(*leaves: Array) -> Any:
        return jax.tree.map(lambda out: out[0], as_rows(flat(*(a[..., None] for a in leaves)), 1))

    def alone(*leaves: Array) -> Any:
        inputs = (leaf[0] if flag else leaf for leaf, flag in zip(leaves, varying, strict=True))
        return jax.tree.map(lambda out: out[None], flat(*inputs))

    axes = tuple(0 if flag else None for flag in varying)
    if isinstance(function, Columnwise):
        return columnwise
    # vmap would double the time spent tracing.
    return alone if tile == 1 else jax.vmap(flat, axes)


def as_column(array: Array, varies: bool) -> Array:
    """An array with the datasets on its last axis, from one that has them first or is shared."""
    if not varies:
        return xp.asarray(array)[..., None]
    turned = array.transpose(*range(1, array.ndim), 0)
    if on_host():
        return np.ascontiguousarray(turned)
    # Unless it is flattened, XLA only relabels the axes, and transposes again in every loop.
    return barrier(turned.ravel()).reshape(turned.shape)


def as_rows(results: Any, count: int) -> Any:
    """Arrays with so many datasets on their first axis, from ones that have them last."""

    def turn(array: Array) -> Array:
        array = as_float(array) if array.dtype.kind == "f" else array
        return array.transpose(-1, *range(array.ndim - 1))

    return jax.tree.map(turn, spread(results, count))


def compile_chunk(
    function: Callable,
    structure: Any,
    varying: tuple[bool, ...],
    types: tuple[tuple[tuple[int, ...], np.dtype], ...],
    tile: int,
    tiles: int,
    device: Any,
) -> Kernel:
    """Compile `kernel(used, *leaves)`, which works through the first `used` tiles of a chunk.

    One kernel thus serves any number of datasets.
    """
    run_tile = over_tile(function, structure, varying, tile)

    def kernel(used: jax.Array, *leaves: jax.Array) -> Any:
        def read(index: Any) -> list[jax.Array]:
            return [
                barrier(lax.dynamic_slice_in_dim(leaf, index * tile, tile)) if flag else leaf
                for leaf, flag in zip(leaves, varying, strict=True)
            ]

        if tiles == 1:
            return run_tile(*leaves)
        traced = jax.jit(run_tile)

        def write(index: jax.Array, outputs: Any) -> Any:
            return jax.tree.map(
                lambda out, new: lax.dynamic_update_slice_in_dim(out, new, index * tile, 0),
                outputs,
                traced(*read(index)),
            )

        shapes = jax.eval_shape(traced, *read(0))
        blank = jax.tree.map(lambda s: lax.empty((tile * tiles, *s.shape[1:]), s.dtype), shapes)
        return lax.fori_loop(0, used, write, blank)

    shapes = [
        jax.ShapeDtypeStruct((tile * tiles, *shape) if flag else shape, dtype)
        for (shape, dtype), flag in zip(types, varying, strict=True)
    ]
    return Kernel(kernel, [jax.ShapeDtypeStruct((), np.int32), *shapes], device)
