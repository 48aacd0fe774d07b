"""Handing the chunks of a batch to all cores and devices."""

import math
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import cycle
from typing import Any

import jax
import numpy as np

from jaxfit.batch.kernels import kept
from jaxfit.batch.rows import Selection
from jaxfit.batch.settings import precision
from jaxfit.batch.tiles import CHUNK_TILES, compile_chunk, devices, split, tile_size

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
    alone: bool = False,
) -> None:
    """Apply a hashable, pure function of one dataset to some rows, and `store` each chunk's result.

    The `Rows` among the arguments vary by dataset, and other leaves are shared. `row_bytes` is the
    size of one array of the function's work; `alone` says that the batch has one dataset only.
    `store` is called from several threads, each time for different rows.
    """
    leaves, structure, varying = split(arguments)
    places, dtype = devices(len(rows) * row_bytes), jax.dtypes.canonicalize_dtype(float)
    cpu = places[0].platform == "cpu"
    tile = 1 if alone else tile_size(row_bytes, cpu)
    tiles = _chunk_tiles(row_bytes * tile) if cpu and not alone else 1
    types = tuple(
        (leaf.row_shape, leaf.row_dtype) if flag else (leaf.shape, leaf.dtype)
        for leaf, flag in zip(leaves, varying, strict=True)
    )
    kernel = kept(compile_chunk, function, structure, varying, types, tile, tiles, places[0])
    # JAX lets go of an argument some calls later, so new arrays for each chunk would pile up.
    buffers = threading.local()

    def run(work: tuple[range | np.ndarray, Any]) -> None:
        part, device = work
        chosen = slice(part.start, part.stop) if isinstance(part, range) else part
        with precision(dtype):
            inputs = [
                leaf.load(chosen, tile, tile * tiles, vars(buffers)) if flag else leaf
                for leaf, flag in zip(leaves, varying, strict=True)
            ]
            inputs = [on_device(array, device) for array in inputs]
            outputs = kernel.on(device)(np.int32(-(-len(part) // tile)), *inputs)
        store(chosen, jax.tree.map(lambda out: np.asarray(out)[: len(part)], outputs))

    workers = _cpu_threads(len(rows) * row_bytes) if cpu else _FEEDERS * len(places)
    share = -(-len(rows) // (tile * max(workers, len(places))))
    if not isinstance(rows, range):
        # Rows that have been picked out differ in their work, which shorter chunks even out.
        share = min(share, max(share // 4, 4))
    size = tile * min(tiles, share)
    parts = [rows[first : first + size] for first in range(0, len(rows), size)]
    with kernel.turn:
        in_parallel(run, list(zip(parts, cycle(places))), workers if kernel.concurrent else 1)


def on_device(array: Any, device: Any) -> Any:
    """An argument for that device's code, which takes a NumPy array as it is."""
    return jax.device_put(array, device) if isinstance(array, jax.Array) else array


def map_rows(
    function: Callable, arguments: tuple, count: int, row_bytes: int, *, alone: bool = True
) -> Any:
    """A function's results for all of `count` datasets. Unless `alone`, one is a batch too."""
    parts: dict[int, Any] = {}

    def store(rows: Any, result: Any) -> None:
        parts[rows.start] = result

    run_chunks(function, arguments, range(count), row_bytes, store, alone=alone and count == 1)
    return jax.tree.map(lambda *arrays: np.concatenate(arrays), *map(parts.get, sorted(parts)))


def _cpu_threads(work: int) -> int:
    """Fewer than the cores for little work, as the chunks are handed out one at a time."""
    return min(cores(), 2 + math.isqrt(work >> 16))


def _chunk_tiles(tile_bytes: int) -> int:
    """Fewer tiles to a chunk where one alone is a lot of work."""
    return max(1, min((1 << 22) // max(tile_bytes, 1), CHUNK_TILES))


def in_parallel(run: Callable, parts: list, threads: int) -> list:
    """The result for each part. XLA and NumPy work on one core, but release the GIL meanwhile."""
    if len(parts) == 1:
        return [run(parts[0])]
    pool = ThreadPoolExecutor(threads, thread_name_prefix="jaxfit")
    try:
        return list(pool.map(run, parts))
    finally:
        # After Ctrl-C or an error, only the chunks under way are finished.
        pool.shutdown(wait=False, cancel_futures=True)
