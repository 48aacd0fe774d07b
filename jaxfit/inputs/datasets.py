"""The observations of a batch, dense or ragged, in groups of one padded length."""

import math
import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxfit.batch.meshes import with_auto_axes
from jaxfit.batch.rows import Rows, bucket, pad
from jaxfit.inputs.arrays import (
    broadcast,
    broadcasts_to,
    is_plain,
    is_traced,
    namespace,
    numbers_or_ragged,
)
from jaxfit.inputs.ragged import Ragged

# A ragged batch is padded a piece at a time, each of about this many observations.
_PIECE = 1 << 23


Keys = tuple[str, ...] | None
"""The keys of a dict of arrays, sorted as JAX sorts them, or None for a plain array."""


@dataclass(frozen=True)
class Group:
    """Datasets that can be fitted by the same compiled code."""

    rows: np.ndarray | None
    """Their places in the flattened batch, or None for all of it."""
    count: int
    width: int
    points: dict[str, Any]
    """Each array as `Rows`, or as one padded vector if all the datasets share it."""


@dataclass(frozen=True, eq=False)
class Datasets:
    """Named arrays with the observations on their last axis."""

    arrays: dict[str, Any]
    shape: tuple[int, ...]
    """Of the batch."""
    lengths: np.ndarray
    """One length for a dense batch, or one for each dataset of a ragged one."""

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    @property
    def ragged(self) -> bool:
        return self.lengths.ndim == 1

    @property
    def longest(self) -> int:
        return int(self.lengths.max(initial=0) if self.ragged else self.lengths)

    def only(self, names: Iterable[str]) -> "Datasets":
        """The batch with just some of its arrays."""
        return replace(self, arrays={name: self.arrays[name] for name in names})

    def on_host(self) -> "Datasets":
        """The batch with NumPy arrays for any that are on other devices."""
        arrays = {k: np.asarray(a) if _is_remote(a) else a for k, a in self.arrays.items()}
        return replace(self, arrays=arrays)

    def gathered(self) -> "Datasets":
        """The batch with NumPy arrays for sharded ones, since a trace may have another mesh."""
        sharded = (k for k, a in self.arrays.items() if _is_remote(a) and len(a.devices()) > 1)
        return replace(self, arrays=self.arrays | self.only(sharded).on_host().arrays)

    def example(self, names: Iterable[str]) -> list[np.ndarray] | None:
        """Some of the arrays of the first dataset, unless they are traced or there is none."""
        if is_traced(self.arrays) or not self.count:
            return None
        first = self.only(names).take(np.array(0) if self.shape else None)
        return [np.broadcast_to(array, first.longest) for array in first.arrays.values()]

    def take(self, rows: np.ndarray | None) -> "Datasets":
        """The datasets at some places in the flattened batch, in the shape of those places."""
        if rows is None:
            return self
        if self.ragged and rows.ndim > 1:
            raise ValueError("the datasets of a ragged batch can only be taken along one axis")

        def pick(array: Any) -> Any:
            if isinstance(array, Ragged):
                return array.take(rows) if rows.ndim else array[int(rows)]
            whole = namespace(array).broadcast_to(
                array, (*self.shape, 1 if self.ragged else self.longest)
            )
            return whole[np.unravel_index(rows, self.shape)]

        lengths = np.asarray(self.lengths[rows]) if self.ragged else self.lengths
        return Datasets(
            {name: pick(array) for name, array in self.arrays.items()}, rows.shape, lengths
        )

    def groups(self, paddable: bool, dtype: Any, snug: bool = False) -> Iterator[Group]:
        """Split the batch by length. Unless `paddable`, no dataset is padded.

        If `snug`, a small batch is padded no more than a large one, which vmap may make of it.
        """
        if not self.ragged:
            width = self.width(paddable, snug)
            points = {name: self._dense(a, width, dtype) for name, a in self.arrays.items()}
            yield Group(None, self.count, width, points)
            return
        distinct, which = np.unique(self.lengths, return_inverse=True)
        widths = np.array([bucket(int(n), 0) if paddable else max(n, 1) for n in distinct])[which]
        for width in np.unique(widths).tolist():
            rows = np.flatnonzero(widths == width)
            width = bucket(int(self.lengths[rows].max()), len(rows)) if paddable else width
            size = max(_PIECE // width, 1)
            for piece in np.split(rows, range(size, len(rows), size)):
                points = {k: self._padded(a, piece, width, dtype) for k, a in self.arrays.items()}
                yield Group(piece, len(piece), width, points)

    def width(self, paddable: bool, snug: bool = False) -> int:
        """The length to which `groups` pads a dense batch."""
        count = sys.maxsize if snug else self.count
        return bucket(self.longest, count) if paddable else max(self.longest, 1)

    def _dense(self, array: Any, width: int, dtype: Any) -> Any:
        xp, length = namespace(array), self.longest
        if self.count > 1 and math.prod(array.shape[:-1]) == 1:
            shared = xp.broadcast_to(array.reshape(-1), (length,)).astype(dtype)
            return pad(shared, (width,), xp)
        whole = broadcast(array, (*(self.shape or (1,)), length))
        return Rows(whole, whole.ndim - 1, width, dtype)

    def _padded(self, array: Any, rows: np.ndarray, width: int, dtype: Any) -> Rows:
        if not isinstance(array, Ragged):
            column = namespace(array).broadcast_to(array, (self.count, 1))[rows]
            return Rows(namespace(array).broadcast_to(column, (len(rows), width)), dtype=dtype)
        return Rows(array.padded(rows, width, dtype))


def label_arrays(value: Any, name: str) -> tuple[Keys, dict[str, Any]]:
    """The keys of what may be a dict, and its arrays under the names that errors use."""
    if not isinstance(value, Mapping):
        keys, arrays = None, {name: value}
    elif value and all(isinstance(key, str) for key in value):
        keys = tuple(sorted(value))
        arrays = {f"{name}[{key!r}]": value[key] for key in keys}
    else:
        raise ValueError(f"as a dict, {name} must map one or more names to arrays")
    for label, array in arrays.items():
        if array is None:
            raise TypeError(f"{label} must be an array, not None")
    return keys, arrays


def read_datasets(values: Mapping[str, Any], lead: str | None) -> Datasets:
    """Check that all the values fit the shape of the `lead` one, or with None, each other's."""
    arrays = {name: _read(value, name) for name, value in values.items() if value is not None}
    if lead is not None and lead not in arrays:
        raise TypeError(f"{lead} must be an array, not None")
    ragged = [name for name, array in arrays.items() if isinstance(array, Ragged)]
    if ragged and lead in (None, *ragged):
        return _ragged(arrays, lead or ragged[0])
    if ragged:
        raise ValueError(f"{ragged[0]} is a list of vectors of unequal lengths, but {lead} is not")
    shape = arrays[lead].shape if lead else _common_shape(arrays)
    if not shape:
        raise ValueError(f"{lead or 'the observations'} must have an axis of observations")
    for name, array in arrays.items():
        if not broadcasts_to(array.shape, shape):
            raise ValueError(_mismatch(name, array.shape, lead, shape))
    return Datasets(arrays, shape[:-1], np.array(shape[-1]))


def read_together(leads: Mapping[str, Any], others: Mapping[str, Any]) -> Datasets:
    """A batch whose shape is that of some arrays together, which the others may not enlarge."""
    if "sample" in leads:
        return read_datasets({**leads, **others}, "sample")
    alone = read_datasets(leads, None)
    for name, value in others.items():
        both = read_datasets({**alone.arrays, name: value}, None)
        if both.shape != alone.shape or both.longest != alone.longest:
            shape = (*alone.shape, alone.longest)
            raise ValueError(f"{name} must broadcast to the shape of the observations, {shape}")
    return read_datasets({**alone.arrays, **others}, None)


def _read(value: Any, name: str) -> Any:
    if is_plain(value):
        return value
    return with_auto_axes(value) if _is_remote(value) else numbers_or_ragged(value, name)


def _is_remote(value: Any) -> bool:
    """Whether these are real numbers that NumPy could not read without a copy."""
    if not isinstance(value, jax.Array) or is_traced(value) or jnp.iscomplexobj(value):
        return False
    return [device.platform for device in value.devices()] != ["cpu"]


def _common_shape(arrays: dict[str, Any]) -> tuple[int, ...]:
    try:
        return np.broadcast_shapes(*(array.shape for array in arrays.values()))
    except ValueError:
        shapes = ", ".join(f"{name} {array.shape}" for name, array in arrays.items())
        raise ValueError(f"these shapes do not broadcast together: {shapes}") from None


def _mismatch(name: str, found: tuple, lead: str | None, shape: tuple) -> str:
    problem = f"{name} has shape {found}, which does not broadcast to {lead}'s shape {shape}. "
    if name == "x" and len(found) > len(shape):
        return problem + 'For several predictors pass a dict, as in {"x1": ..., "x2": ...}.'
    if found == shape[:-1]:
        return problem + f"For one value in each dataset, pass {name}[..., None]."
    return problem + "Observations lie on the last axis, and all axes before it are the batch."


def _ragged(arrays: dict[str, Any], lead: str) -> Datasets:
    lengths = arrays[lead].lengths
    for name, array in arrays.items():
        if not isinstance(array, Ragged):
            if not broadcasts_to(array.shape, (len(lengths), 1)):
                raise ValueError(
                    f"{lead} is a ragged list, so {name} must be a list with the same lengths, a "
                    f"number, or a column of shape {(len(lengths), 1)}; its shape is {array.shape}"
                )
        elif len(array) != len(lengths):
            raise ValueError(f"{name} has {len(array)} datasets, but {lead} has {len(lengths)}")
        elif (wrong := np.flatnonzero(array.lengths != lengths)).size:
            i = wrong[0]
            raise ValueError(
                f"{name}[{i}] has {len(array[i])} values; {lead}[{i}] has {lengths[i]}"
            )
    return Datasets(arrays, (len(lengths),), lengths)
