"""Compiled code, and how much of it is kept."""

import re
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import jax
import jax.numpy as jnp

from jaxfit.arrays.backend import using_jax
from jaxfit.batch.meshes import has_mesh
from jaxfit.batch.settings import precision

_UNWANTED_PASSES = (
    # The solver marks with barriers what should be computed once. JAX 0.10 would drop them early,
    # and cannot compile one inside a small loop that it has made into a single function.
    "cse_barrier_expander",
    "small-while-loop-hoisting",
    # Sharing out the loops of one tile among threads costs more than it saves.
    "cpu-parallel-task-assigner",
)
# With 512-bit vectors, JAX 0.10 compiles the arctangent to code that gives wrong values.
# JAX 0.12.2 is the first version that is known not to.
_ARCTANGENT = re.compile(r"hlo\.atan2?\b")
# Such a call hands its matrices to XLA's own threads, and waits. If a chunk is running on every one
# of them, it waits for ever.
_BATCHED_LAPACK = re.compile(r"@lapack_.*\(tensor<\d+x\d+x\d+x")
_SOLE_TURN = threading.Lock()
_ACCELERATOR_TURNS: dict[Any, threading.Lock] = {}
# Each loop of compiled code takes about two of the 65,530 memory maps that Linux allows a process,
# and XLA aborts if there are none left. A pass has from a hundred loops to a thousand.
_MOST_LOOPS = 15_000
_KEPT: OrderedDict[Hashable, "Kernel"] = OrderedDict()
_KEEPING = threading.Lock()


class Kernel:
    """A function that is traced once, and compiled for each device when that first needs it."""

    def __init__(self, function: Callable, shapes: Any, device: Any) -> None:
        self._function, self._shapes, self._lock = jax.jit(function), shapes, threading.Lock()
        self._compiled: dict[Any, Any] = {}
        self.concurrent = True
        """Whether several threads may run it at once."""
        self.loops = 20
        """Its size in XLA's fusions, with something for the least of kernels."""
        self.on(device)

    @property
    def turn(self) -> AbstractContextManager:
        """To be held while it runs, as callers have threads of their own."""
        return nullcontext() if self.concurrent else _SOLE_TURN

    def on(self, device: Any) -> Callable:
        with self._lock:
            if device not in self._compiled:
                cpu, lowered = device.platform == "cpu", self._lower(device, jnp.result_type(float))
                text = lowered.as_text()
                compiled = lowered.compile(_cpu_options(text) if cpu else None)
                self._compiled[device] = compiled if cpu else _remotely(compiled, device)
                self.loops += (compiled.as_text() or "").count(" fusion(")
                self.concurrent = not _BATCHED_LAPACK.search(text)
            return self._compiled[device]

    def _lower(self, device: Any, dtype: Any) -> Any:
        if has_mesh():
            # JAX would compile for the whole mesh, which only a new thread is free of.
            with ThreadPoolExecutor(1) as pool:
                return pool.submit(self._lower, device, dtype).result()
        whole = jax.NamedSharding(jax.sharding.Mesh([device], "device"), jax.P())
        shapes = jax.tree.map(lambda shape: shape.update(sharding=whole), self._shapes)
        default = "cpu" if device.platform == "cpu" else jax.default_device.value
        with precision(dtype), jax.default_device(default), using_jax():
            return self._function.lower(*shapes)


def _cpu_options(program: str) -> dict[str, Any]:
    """XLA's options for a program, which is given as StableHLO."""
    narrow = jax.__version_info__ < (0, 12, 2) and _ARCTANGENT.search(program)
    return {
        "xla_disable_hlo_passes": ",".join(_UNWANTED_PASSES),
        # Where the processor has them, the wider registers save a third of the time.
        "xla_cpu_prefer_vector_width": 256 if narrow else 512,
    }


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


def kept(make: Callable[..., Kernel], *arguments: Hashable) -> Kernel:
    """`make(*arguments)`, from an earlier call unless later code has taken its room."""
    key = make, arguments
    with _KEEPING:
        if (kernel := _KEPT.get(key)) is not None:
            _KEPT.move_to_end(key)
            return kernel
    kernel = make(*arguments)
    with _KEEPING:
        _KEPT[key] = kernel
        while len(_KEPT) > 1 and sum(one.loops for one in _KEPT.values()) > _MOST_LOOPS:
            _KEPT.popitem(last=False)
    return kernel
