"""Reading the caller's values as arrays of real numbers."""

from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxfit.batch.meshes import replicated
from jaxfit.inputs.ragged import Ragged, flat
from jaxfit.inputs.series import refuse_text, unwrapped

NUMBERS = frozenset({float, int, bool, np.float64, np.float32, np.int64, np.int32, type(None)})
"""The types of a plain number, and of its absence."""


def is_traced(*values: Any) -> bool:
    """Whether a caller's `jit`, `vmap` or `grad` is tracing any part of these values."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(values))


def namespace(*values: Any) -> Any:
    """jax.numpy if any value is a JAX array, else NumPy."""
    for value in values:
        if type(value) is not np.ndarray and isinstance(value, jax.Array):
            return jnp
    return np


def is_plain(value: Any) -> bool:
    """Whether this is a NumPy array of real numbers already, as most arguments are."""
    return type(value) is np.ndarray and value.dtype.kind in "biuf"


def is_lazy(value: Any) -> bool:
    """Whether it is a dask array."""
    return hasattr(type(value), "__dask_graph__") and hasattr(value, "numblocks")


def are_numbers(values: Iterable[Any], or_arrays: bool = False) -> bool:
    """Whether there are only `NUMBERS` here, or dicts and pairs of them."""
    for value in values:
        kind = type(value)
        if kind in NUMBERS or (or_arrays and is_plain(value)):
            continue
        nests = kind is dict or (kind in (tuple, list) and len(value) == 2)
        if not (nests and are_numbers(value.values() if kind is dict else value, or_arrays)):
            return False
    return True


def numbers(value: Any, name: str) -> Any:
    """An array of real numbers with NaN for what is missing. NumPy input is not copied."""
    if is_plain(value):
        return value
    # `np.asarray` would drop the mask of a dask array.
    value = value.compute() if is_lazy(value) else unwrapped(value, name)
    if isinstance(value, jax.core.Tracer):
        array: Any = replicated(value)
    elif isinstance(value, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(value), np.nan, numbers(value.data, name))
    elif isinstance(value, list | tuple) and _holds_arrays(value):
        parts = [numbers(part, name) for part in value]
        if len({part.shape for part in parts}) > 1:
            raise ValueError(f"the items of {name} differ in shape, and must not")
        array = namespace(*parts).stack(parts)
    else:
        array = np.asarray(value)
    if array.dtype.kind in "UT" and array.ndim:
        refuse_text(array, name, "pandas")
    if array.dtype == object:
        return _from_objects(array, name)
    if array.dtype.kind not in "biuf" and not jnp.issubdtype(array.dtype, jnp.floating):
        raise TypeError(f"{name} must hold real numbers, not {array.dtype}.{_advice(array.dtype)}")
    return array


def numbers_or_ragged(value: Any, name: str) -> Any:
    """As `numbers`, but a sequence of vectors of unequal lengths becomes a `Ragged`."""
    if is_plain(value) or isinstance(value, Ragged):
        return value
    value = unwrapped(value, name)
    if isinstance(value, np.ndarray) and value.dtype == object and value.ndim == 1:
        value = value.tolist()
    if not isinstance(value, list | tuple) or not _holds_arrays(value):
        return numbers(value, name)
    parts = [numbers(part, f"{name}[{index}]") for index, part in enumerate(value)]
    if len({part.shape for part in parts}) == 1:
        return namespace(*parts).stack(parts)
    for index, part in enumerate(parts):
        if part.ndim != 1:
            raise ValueError(
                f"a ragged batch is a list of vectors, but {name}[{index}] has shape {part.shape}"
            )
    return Ragged(parts)


def check_mask(flags: Any, observed: Any, name: str) -> None:
    """Refuse any value but a boolean, 0 or 1. One may be missing only where `observed` is too."""
    values, observed = flat(flags), flat(observed)
    if values.dtype == bool or is_traced(values, observed):
        return
    if (wrong := (values != 0) & (values != 1)).any() and np.isnan(values).any():
        wrong = wrong & ((values == values) | (observed == observed))
    if wrong.any():
        index = np.argwhere(wrong)[0].tolist()
        value = np.broadcast_to(values, wrong.shape)[tuple(index)]
        index = flags.locate(index[0]) if isinstance(flags, Ragged) else index
        raise ValueError(f"{name} must hold booleans, or 0 and 1, but holds {value} at {index}")


def broadcast(array: Any, shape: tuple[int, ...]) -> Any:
    """As `broadcast_to`, which takes ten times as long as adding an axis of length one does."""
    return (
        array[None] if shape == (1, *array.shape) else namespace(array).broadcast_to(array, shape)
    )


def broadcasts_to(shape: tuple[int, ...], target: tuple[int, ...]) -> bool:
    """Whether a shape broadcasts to another without enlarging it."""
    if shape == target:
        return True
    pairs = zip(shape[::-1], target[::-1], strict=False)
    return len(shape) <= len(target) and all(size in (1, wanted) for size, wanted in pairs)


def _holds_arrays(items: list | tuple) -> bool:
    plain = {int, float, bool, str, type(None)}
    return any(
        kind not in plain and not issubclass(kind, np.generic) and hasattr(kind, "__len__")
        for kind in set(map(type, items))
    )


def _from_objects(array: np.ndarray, name: str) -> np.ndarray:
    absent = [type(item).__name__ == "NAType" for item in array.flat]  # pandas' NA.
    array = np.where(np.reshape(absent, array.shape), np.nan, array)
    for index, item in enumerate(array.flat):
        if (item is not None and not hasattr(item, "__float__")) or isinstance(item, str | bytes):
            where = f"item {index} is" if array.ndim else "it is"
            raise TypeError(f"{name} must hold real numbers, but {where} {item!r:.60}")
    return array.astype(float)


def _advice(dtype: np.dtype) -> str:
    if dtype.kind in "mM":
        return (
            " Only the x of a curve may hold times. Convert times to numbers, as in "
            "(t - t[0]) / np.timedelta64(1, 's')."
        )
    return " Fit the real and imaginary parts, or the size." if dtype.kind == "c" else ""
