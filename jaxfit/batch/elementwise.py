"""Applying a function of scalars to arrays that broadcast together."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxfit.batch.rows import Rows
from jaxfit.batch.runner import map_rows
from jaxfit.batch.settings import precision


def map_elements(function: Callable, *arrays: Any) -> Any:
    """A hashable function's results for each element: in float64, or inside the caller's trace.

    One compiled kernel serves every shape.
    """
    shape = np.broadcast_shapes(*map(np.shape, arrays))
    if any(isinstance(array, jax.core.Tracer) for array in arrays):
        whole = (jnp.broadcast_to(jnp.asarray(array, float), shape) for array in arrays)
        results = jax.vmap(function)(*(array.ravel() for array in whole))
    else:
        flat = [np.broadcast_to(np.asarray(a, float), shape).reshape(-1) for a in arrays]
        # Without elements there is still a structure to return.
        flat = flat if math.prod(shape) else [np.full(1, np.nan)] * len(flat)
        with precision(float):
            results = map_rows(function, tuple(map(Rows, flat)), len(flat[0]), 8, alone=False)
    return jax.tree.map(lambda r: r[: math.prod(shape)].reshape(shape + r.shape[1:])[()], results)


def elementwise(function: Callable) -> Callable:
    """The function of scalars as one of arrays, by `map_elements`."""
    return functools.wraps(function)(lambda *arrays: map_elements(function, *arrays))
