"""Handing the chunks of a batch to all cores and devices."""

import math
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from itertools import cycle
from typing import Any

import jax
import numpy as np

from jaxfit.arrays.backend import finfo, on_host, using_numpy, xp
from jaxfit.arrays.columns import as_float, width
from jaxfit.batch.host import NumpyVersion, foreseen_work, numpy_chunk, numpy_version
from jaxfit.batch.kernels import kept
from jaxfit.batch.rows import Rows, Selection
from jaxfit.batch.settings import precision
from jaxfit.batch.tiles import (
    CHUNK_TILES,
    as_column,
    compile_chunk,
    devices,
    over_tile,
    split,
    tile_size,
)

# Threads for each accelerator. Copying a chunk there and back takes longer than fitting it.
_FEEDERS = 4
_THREADS = ContextVar("threads", default=0)


@contextmanager
def threads(count: int) -> Iterator[None]:
    """Give the calls of this thread so many cores at most."""
    token = _THREADS.set(count)
    try:
        yield
    finally:
        _THREADS.reset(token)


def cores() -> int:
    """The number of cores that this call may use."""
    if limit := _THREADS.get():
        return limit
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def run_chunks(
    function: Callable,
    arguments: tuple,
    rows: range | np.ndarray,
    row_bytes: int,
    store: Callable[[Selection, Any], None],
    *,
    weight: int = 1,
    foreseen: int = 0,
    alone: bool = False,
    light: bool = False,
) -> None:
    """Apply a hashable, pure function to some rows, and `store` the result of each chunk.

    The function is `Columnwise`, or else takes one dataset. NumPy runs it until it has had enough
    work to be worth compiling.

    Args:
        arguments: The `Rows` among them vary by dataset, and other leaves are shared.
        row_bytes: The size of one array of the function's work, for one dataset.
        store: It is called from several threads, each time for different rows.
        weight: The work on a dataset, as a multiple of that of a round of Newton's method.
        foreseen: Work that later calls are expected to bring, in bytes as `row_bytes` are.
        alone: Whether the batch has one dataset only.
        light: Whether it makes so few passes over the data that their size is no reason to compile.
    """
    leaves, structure, varying = split(arguments)
    types = tuple(
        (leaf.row_shape, leaf.row_dtype) if flag else (leaf.shape, leaf.dtype)
        for leaf, flag in zip(leaves, varying, strict=True)
    )
    work = len(rows) * row_bytes * weight
    places, dtype = devices(0 if light else work), finfo().dtype
    cpu = places[0].platform == "cpu"
    tile = 1 if alone else tile_size(row_bytes * weight, cpu)
    tiles = _chunk_tiles(row_bytes * weight * tile) if cpu and not alone else 1
    key = function, structure, varying, types, tile, tiles, places[0]
    # JAX lets go of an argument some calls later, so new arrays for each chunk would pile up.
    buffers = threading.local()

    def load(part: range | np.ndarray, tile: int, capacity: int, buffers: dict) -> list[Any]:
        return [
            leaf.load(_selection(part), tile, capacity, buffers) if flag else leaf
            for leaf, flag in zip(leaves, varying, strict=True)
        ]

    def run_in_numpy(in_numpy: NumpyVersion, part: range | np.ndarray) -> None:
        with precision(dtype), threads(1), using_numpy():
            outputs = in_numpy(len(part), load(part, 1, len(part), {}))
        store(_selection(part), outputs)

    def run_compiled(work: tuple[range | np.ndarray, Any]) -> None:
        part, device = work
        with precision(dtype):
            inputs = [on_device(a, device) for a in load(part, tile, tile * tiles, vars(buffers))]
            outputs = kernel.on(device)(np.int32(-(-len(part) // tile)), *inputs)
        store(_selection(part), jax.tree.map(lambda out: np.asarray(out)[: len(part)], outputs))

    remote = not cpu or any(isinstance(getattr(a, "array", a), jax.Array) for a in leaves)
    if not remote and (in_numpy := numpy_version(key, foreseen + (0 if light else work))):
        parts = _parts(rows, numpy_chunk(row_bytes, weight, light))
        in_parallel(partial(run_in_numpy, in_numpy), parts, cores())
        return

    kernel, workers = (
        kept(compile_chunk, *key),
        _cpu_threads(work) if cpu else _FEEDERS * len(places),
    )
    share = -(-len(rows) // (tile * max(workers, len(places))))
    if not isinstance(rows, range):
        # Rows that have been picked out differ in their work, which shorter chunks even out.
        share = min(share, max(share // 4, 4))
    parts = list(zip(_parts(rows, tile * min(tiles, share)), cycle(places)))
    with kernel.turn:
        in_parallel(run_compiled, parts, workers if kernel.concurrent else 1)


def _parts(rows: range | np.ndarray, size: int) -> list:
    return [rows[first : first + size] for first in range(0, len(rows), size)]


def _selection(part: range | np.ndarray) -> Selection:
    return slice(part.start, part.stop) if isinstance(part, range) else part


def on_device(array: Any, device: Any) -> Any:
    """An argument for that device's code, which takes a NumPy array as it is."""
    return jax.device_put(array, device) if isinstance(array, jax.Array) else array


def map_rows(
    function: Callable,
    arguments: tuple,
    count: int,
    row_bytes: int,
    *,
    weight: int = 1,
    turns: int = 1,
    alone: bool = True,
) -> Any:
    """A function's results for all of `count` datasets. Unless `alone`, one is a batch too.

    It does its work so many `turns` for each dataset, one after another.
    """
    parts: dict[int, Any] = {}

    def store(rows: Any, result: Any) -> None:
        parts[rows.start] = result

    work = count * row_bytes
    foreseen = foreseen_work(function, arguments, turns * work) + (turns - 1) * work
    options = {"weight": weight, "foreseen": foreseen, "alone": alone and count == 1}
    run_chunks(function, arguments, range(count), row_bytes, store, **options)  # type: ignore[arg-type]
    return jax.tree.map(lambda *arrays: np.concatenate(arrays), *map(parts.get, sorted(parts)))


def per_dataset(function: Callable, *arguments: Any, size: int = 1) -> Any:
    """Call a hashable JAX function of one dataset from array code over a batch.

    `size` is the number of values in the largest array that it works on.
    """
    leaves, structure = jax.tree.flatten(arguments)
    count, varying = width(leaves), tuple(leaf.shape[-1] > 1 for leaf in leaves)
    turned = [
        xp.moveaxis(leaf, -1, 0) if flag else leaf[..., 0]
        for leaf, flag in zip(leaves, varying, strict=True)
    ]
    if on_host():
        turned = [as_float(a) if a.dtype.kind == "f" else a for a in turned]
        rows = [Rows(a) if flag else a for a, flag in zip(turned, varying, strict=True)]
        found = map_rows(
            function, jax.tree.unflatten(structure, rows), count, size * finfo().dtype.itemsize
        )
    else:
        found = over_tile(function, structure, varying, count)(*turned)
    return jax.tree.map(lambda array: as_column(array, True), found)


def _cpu_threads(work: int) -> int:
    """Fewer than the cores for little work, as the chunks are handed out one at a time."""
    return min(cores(), 2 + math.isqrt(work >> 16))


def _chunk_tiles(tile_bytes: int) -> int:
    """Fewer tiles to a chunk where one alone is a lot of work."""
    return max(1, min((1 << 22) // max(tile_bytes, 1), CHUNK_TILES))


def in_parallel(run: Callable, parts: list, threads: int) -> list:
    """The result for each part. XLA and NumPy work on one core, but release the GIL meanwhile."""
    if len(parts) == 1 or threads == 1:
        return list(map(run, parts))
    pool = ThreadPoolExecutor(threads, thread_name_prefix="jaxfit")
    try:
        return list(pool.map(run, parts))
    finally:
        # After Ctrl-C or an error, only the chunks under way are finished.
        pool.shutdown(wait=False, cancel_futures=True)
