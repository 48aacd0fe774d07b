"""JAX's settings while a fit runs. They hold in the calling thread alone."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import jax
import numpy as np

from jaxfit.arrays.backend import CALLER_COMPILES
from jaxfit.batch.meshes import outside_mesh
from jaxfit.batch.process import refuse_after_fork

_RULES = (
    (jax.numpy_rank_promotion, "allow"),
    (jax.numpy_dtype_promotion, "standard"),
    # A GPU would keep three of float32's seven digits.
    (jax.default_matmul_precision, "highest"),
)
_NO_CHECKS = (jax.debug_nans, False), (jax.debug_infs, False)


@contextmanager
def usual_rules() -> Iterator[None]:
    """Join a caller's trace, but broadcast and mix types by JAX's default rules."""
    with _Settings(_changes(_RULES)), CALLER_COMPILES(True):
        yield


def precision(dtype: Any) -> AbstractContextManager:
    """Compute in this type, by those rules, outside any mesh, and let NaN and infinity pass."""
    refuse_after_fork()
    # The type must hold even if another thread changes the global setting meanwhile.
    double = jax.enable_x64(np.dtype(dtype).itemsize == 8)
    return _Settings([double, *_changes(_RULES + _NO_CHECKS), outside_mesh()])


def _changes(wanted: tuple) -> list[AbstractContextManager]:
    """For only the options that differ: all would take a tenth of the time of a small fit."""
    return [option(value) for option, value in wanted if option.value != value]


class _Settings:
    """Several at once, at less cost than an `ExitStack`."""

    def __init__(self, changes: list[AbstractContextManager]) -> None:
        self._changes = changes

    def __enter__(self) -> None:
        for change in self._changes:
            change.__enter__()

    def __exit__(self, *error: Any) -> None:
        for change in self._changes:
            change.__exit__(*error)
