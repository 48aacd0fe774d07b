"""Running a function of one dataset over tiles of datasets that fit the cache."""

import re
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import lru_cache
from typing import Any

import jax
import numpy as np
from jax import lax

from jaxfit.batch.rows import Rows
from jaxfit.solver.sums import once

# The bytes of one array in a tile, and the most datasets. An iteration keeps about ten such arrays
# alive, and they should stay in a core's L2 cache.
_CPU_TILE = 1 << 16, 512
# On an H100, tiles of half the size are slower, and larger ones wait longer for their slowest fit.
_ACCELERATOR_TILE = 1 << 24, 1 << 16
# The host finishes less work than this before an accelerator could receive it and answer.
_WORTH_SENDING = 1 << 22
# Tiles in one call from Python: enough to hide the cost of the call, few enough for Ctrl-C.
CHUNK_TILES = 64
_UNWANTED_PASSES = (
    # The solver marks with barriers what should be computed once. JAX 0.10 would drop them early,
    # and cannot compile one inside a small loop that it has made into a single function.
    "cse_barrier_expander",
    "small-while-loop-hoisting",
    # Sharing out the loops of one tile among threads costs more than it saves.
    "cpu-parallel-task-assigner",
)
_CPU_OPTIONS: dict[str, Any] = {
    "xla_disable_hlo_passes": ",".join(_UNWANTED_PASSES),
    # Where the processor has them, the wider registers save a third of the time.
    "xla_cpu_prefer_vector_width": 512,
}
# Such a call hands its matrices to XLA's own threads, and waits. If a chunk is running on every one
# of them, it waits for ever.
_BATCHED_LAPACK = re.compile(r"@lapack_.*\(tensor<\d+x\d+x\d+x")
_SOLE_TURN = threading.Lock()
_ACCELERATOR_TURNS: dict[Any, threading.Lock] = {}


@contextmanager
def usual_rules() -> Iterator[None]:
    """Broadcast and mix types by JAX's default rules, however strict the caller's are.

    Products of matrices keep all their digits, where a GPU would keep three of float32's seven.
    """
    with (
        jax.numpy_rank_promotion("allow"),
        jax.numpy_dtype_promotion("standard"),
        jax.default_matmul_precision("highest"),
    ):
        yield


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


def over_tile(function: Callable, structure: Any, varying: tuple[bool, ...], tile: int) -> Callable:
    """The function of flat leaves, of which the varying ones have a leading axis of datasets."""

    def flat(*leaves: jax.Array) -> Any:
        return function(*jax.tree.unflatten(structure, leaves))

    def alone(*leaves: jax.Array) -> Any:
        inputs = (leaf[0] if flag else leaf for leaf, flag in zip(leaves, varying, strict=True))
        return jax.tree.map(lambda out: out[None], flat(*inputs))

    # vmap would double the time spent tracing.
    return alone if tile == 1 else jax.vmap(flat, tuple(0 if flag else None for flag in varying))


class Kernel:
    """A function that is traced once, and compiled for each device when that first needs it."""

    def __init__(self, function: Callable, shapes: Any, device: Any) -> None:
        self._function, self._shapes, self._lock = jax.jit(function), shapes, threading.Lock()
        self._compiled: dict[Any, Any] = {}
        self.concurrent = True
        """Whether several threads may run it at once."""
        self.on(device)

    @property
    def turn(self) -> AbstractContextManager:
        """To be held while it runs, as callers have threads of their own."""
        return nullcontext() if self.concurrent else _SOLE_TURN

    def on(self, device: Any) -> Callable:
        with self._lock:
            if device not in self._compiled:
                cpu, here = device.platform == "cpu", jax.sharding.Mesh([device], "device")
                whole = jax.NamedSharding(here, jax.P())
                shapes = jax.tree.map(lambda shape: shape.update(sharding=whole), self._shapes)
                with jax.default_device("cpu" if cpu else jax.default_device.value):
                    lowered = self._function.lower(*shapes)
                self._compiled[device] = (
                    lowered.compile(_CPU_OPTIONS) if cpu else _remotely(lowered.compile(), device)
                )
                self.concurrent = not _BATCHED_LAPACK.search(lowered.as_text())
            return self._compiled[device]


def _remotely(compiled: Callable, device: Any) -> Callable:
    """Run on an accelerator, with only the copies there and back under way beside other work.

    If threads pass NumPy arrays to compiled code at the same time, a GPU may find part of one
    garbled (an H100 does with JAX 0.11), and so fit other data with no error.
    """
    turn = _ACCELERATOR_TURNS.setdefault(device, threading.Lock())

    def run(*arguments: Any) -> Any:
        arguments = jax.block_until_ready(jax.device_put(arguments, device))
        with turn:
            results = jax.block_until_ready(compiled(*arguments))
        return jax.device_get(results)

    return run


@lru_cache(maxsize=128)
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
                once(lax.dynamic_slice_in_dim(leaf, index * tile, tile)) if flag else leaf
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
