"""The array library in use: NumPy on the host, and JAX anywhere else."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental.xla_metadata import set_xla_metadata

Array: TypeAlias = Any
"""An array of the library in use."""


class _Namespace(threading.local):
    library: Any = jnp

    def __getattr__(self, name: str) -> Any:
        # Stored, so that the next use costs no more than that of a module's attribute.
        vars(self)[name] = found = getattr(self.library, name)
        return found


xp: Any = _Namespace()
"""`jax.numpy`, or in a thread that is `using_numpy`, `numpy`."""

# Part of the key of JAX's own caches, which would otherwise mix up the two kinds of trace.
_PLAINLY = jax.make_user_context(default_value=False)
CALLER_COMPILES = jax.make_user_context(default_value=False)
"""Whether the code being traced will be compiled with the caller's options, not the runner's."""
_FINFO: dict[bool, Any] = {False: np.finfo(np.float32), True: np.finfo(np.float64)}


@contextmanager
def _using(library: Any) -> Iterator[None]:
    before, xp.__dict__["library"] = dict(vars(xp)), library
    for name in before.keys() - {"library"}:
        del xp.__dict__[name]
    try:
        yield
    finally:
        vars(xp).clear()
        vars(xp).update(before)


@contextmanager
def using_numpy() -> Iterator[None]:
    """Run array code in NumPy. As in JAX, NaN and infinity arise without a warning."""
    with _using(np), np.errstate(all="ignore"):
        yield


@contextmanager
def using_jax(*, plainly: bool = False) -> Iterator[None]:
    """Trace array code. `plainly` leaves out what only speeds up XLA's code on a CPU.

    That is for NumPy to interpret, or for code that is too rarely run to repay its compilation.
    """
    with _using(jnp), _PLAINLY(plainly):
        yield


def on_host() -> bool:
    """Whether NumPy is running the code."""
    return xp.library is np


def for_xla_cpu() -> bool:
    """Whether code is being traced for XLA on a CPU. What suits that slows everything else."""
    if on_host() or _PLAINLY.value:
        return False
    chosen = jax.default_device.value or jax.default_backend()
    return getattr(chosen, "platform", chosen) == "cpu"


def barrier(values: Any) -> Any:
    """Have these values computed once. XLA would repeat the work in every loop that uses them."""
    if not for_xla_cpu():
        return values
    if jax.__version_info__ >= (0, 12) or not CALLER_COMPILES.value:
        return lax.optimization_barrier(values)
    # By default older XLA drops a barrier before it fuses, but it does not fuse across a call.
    with set_xla_metadata(inlineable="false"):
        return jax.tree.map(_called_barrier, values)


_called_barrier = jax.jit(lax.optimization_barrier)


def stop_gradient(values: Any) -> Any:
    """The values, as constants to any derivative."""
    return values if on_host() else lax.stop_gradient(values)


def finfo() -> np.finfo:
    """The floating-point type of the fit, and its limits.

    It is not read off an array, since NumPy widens float32 wherever that meets an integer.
    """
    return _FINFO[jax.enable_x64.value]


def epsilon() -> float:
    """The relative spacing of the fit's floating-point numbers."""
    return float(finfo().eps)
