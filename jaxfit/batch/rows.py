"""Arrays with a row for each dataset, read a chunk at a time."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxfit.arrays.sums import FOLD

Selection = slice | np.ndarray

# Below this many observations in all, compiling costs far more than padding does.
_SMALL_JOB = 1 << 17
_ALIGNMENT = 64


@dataclass(frozen=True, eq=False)
class Rows:
    """The caller's array, untouched until a chunk of it is converted and padded with NaN.

    So memory stays bounded whatever the array's type, strides or broadcasting.
    """

    array: Any
    batch_ndim: int = 1
    width: int | None = None
    """The length to pad the observations to."""
    dtype: Any = None

    @property
    def row_shape(self) -> tuple[int, ...]:
        shape = self.array.shape[self.batch_ndim :]
        return shape if self.width is None else (self.width,) * len(shape)

    @property
    def row_dtype(self) -> np.dtype:
        return np.dtype(self.dtype or self.array.dtype)

    def take(self, rows: Selection) -> np.ndarray:
        """Some rows as they are."""
        if self.batch_ndim == 1:
            return self.array[rows]
        shape = self.array.shape[: self.batch_ndim]
        if isinstance(self.array, jax.Array) or _joins(self.array, self.batch_ndim):
            return self.array.reshape(math.prod(shape), *self.array.shape[len(shape) :])[rows]
        flat = np.arange(rows.start, rows.stop) if isinstance(rows, slice) else rows
        return self.array[np.unravel_index(flat, shape)]

    def load(self, rows: Selection, tile: int, capacity: int, buffers: dict) -> Any:
        """A chunk of `capacity` rows. The last real row fills its tile; the rest is unread.

        What has to be converted is written over the last chunk that was given these `buffers`.
        """
        shape = (capacity, *self.row_shape)
        if isinstance(self.array, jax.Array):
            rows = np.arange(rows.start, rows.stop) if isinstance(rows, slice) else rows
            rows = np.pad(rows, (0, capacity - len(rows)), "edge")
            # Sent ahead, for the reason that `kernels._remotely` gives.
            there = jax.device_put(rows).block_until_ready()
            return _load_on_device(self.array, there, self.batch_ndim, shape, self.row_dtype)
        taken = self.take(rows)
        if 0 < taken.strides[0] < taken.strides[-1]:
            # Frames that lie far apart are turned into rows sooner once they lie together.
            taken = taken.copy("K")
        if taken.shape == shape and taken.dtype == self.row_dtype and taken.flags.c_contiguous:
            return taken
        if self not in buffers:
            buffers[self] = _aligned(shape, self.row_dtype)
        chunk, count = buffers[self], len(taken)
        for axis in range(1, len(shape)):
            if taken.shape[axis] < shape[axis]:
                chunk[:count].swapaxes(0, axis)[taken.shape[axis] :] = np.nan
        chunk[tuple(slice(size) for size in taken.shape)] = taken
        chunk[count : count + -count % tile] = chunk[count - 1]
        return chunk

    def stack(self) -> Any:
        """All rows on one axis, as a JAX array."""
        array = jnp.asarray(self.array, self.row_dtype)
        flat = array.reshape(-1, *array.shape[self.batch_ndim :])
        return pad(flat, (len(flat), *self.row_shape), jnp)


def _joins(array: np.ndarray, axes: int) -> bool:
    """Whether the first axes make one without a copy, as do the pixels of a stack of frames."""
    steps = array.strides
    return array.flags.c_contiguous or all(
        steps[axis - 1] == steps[axis] * array.shape[axis] for axis in range(1, axes)
    )


@partial(jax.jit, static_argnums=(2, 3, 4))
def _load_on_device(array: Any, rows: Any, axes: int, shape: tuple[int, ...], dtype: Any) -> Any:
    return pad(array[jnp.unravel_index(rows, array.shape[:axes])].astype(dtype), shape, jnp)


def _aligned(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """An empty array that XLA can read in place. Any other it would copy."""
    size = math.prod(shape) * dtype.itemsize
    memory = np.empty(size + _ALIGNMENT, np.uint8)
    return np.ndarray(shape, dtype, memory.data, -memory.ctypes.data % _ALIGNMENT)


def pad(array: Any, shape: tuple[int, ...], xp: Any) -> Any:
    """Grow an array to a shape, with missing values."""
    if array.shape == shape:
        return array
    if xp is np:
        # `np.pad` takes ten times as long.
        padded = np.full(shape, np.nan, array.dtype)
        padded[tuple(map(slice, array.shape))] = array
        return padded
    widths = [(0, new - old) for new, old in zip(shape, array.shape, strict=True)]
    return xp.pad(array, widths, constant_values=np.nan)


def bucket(length: int, count: int) -> int:
    """The length to pad `count` datasets to, so that similar lengths share compiled code."""
    octave = max(2 * FOLD, 1 << (length - 1).bit_length())
    step = octave if length * count < _SMALL_JOB or octave == 2 * FOLD else octave // FOLD
    return max(step, length + -length % step)
