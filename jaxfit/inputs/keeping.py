"""Keeping a batch's data with its fit, without copying what is large."""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from jaxfit.batch.runner import cores, in_parallel
from jaxfit.inputs.arrays import namespace
from jaxfit.inputs.datasets import Datasets
from jaxfit.inputs.ragged import each_value, flat

_COPIED_BYTES = 1 << 23
# A prime, so that it does not fall in step with the rows of the data.
_COLUMNS = 4099


@dataclass(frozen=True, eq=False)
class Kept:
    """Copies of small arrays, and for large ones a checksum that shows any later change."""

    _datasets: Datasets
    _checksums: dict[str, list[int]]
    constants: dict[str, Any]
    """The bounds, and the other arrays of the call that are not per observation."""

    @cached_property
    def places(self) -> np.ndarray:
        """Each dataset's place in the flattened batch."""
        return np.arange(self._datasets.count).reshape(self._datasets.shape)

    def datasets(self) -> Datasets:
        for name, expected in self._checksums.items():
            if _checksum(flat(self._datasets.arrays[name])) != expected:
                raise RuntimeError(
                    f"{name} has been changed since the fit. It was too large to be copied; "
                    "fit a copy if you mean to change it."
                )
        return self._datasets.on_host()


def keep(datasets: Datasets, constants: Mapping[str, Any]) -> Kept:
    """Keep the arrays of a batch."""
    arrays, checksums = {}, {}
    for name, array in datasets.arrays.items():
        values = flat(array)
        if namespace(values) is not np:
            arrays[name] = array
        elif values.nbytes > _COPIED_BYTES:
            arrays[name], checksums[name] = array, _checksum(values)
        else:
            arrays[name] = each_value(np.ndarray.copy, array)
    copies = {name: array.copy() for name, array in constants.items()}
    return Kept(Datasets(arrays, datasets.shape, datasets.lengths), checksums, copies)


def _checksum(array: np.ndarray) -> list[int]:
    """A hash for each of some pieces, which are read on all cores."""
    axis = int(np.argmax(np.abs(array.strides) * (np.array(array.shape) > 1)))
    count = min(array.nbytes // _COPIED_BYTES, array.shape[axis])
    return in_parallel(_hash, np.array_split(array, count, axis), cores())


def _hash(array: Any) -> int:
    """A hash of sums of the bits, in so many columns that a change of order shows too."""
    unsigned = np.dtype(f"u{min(array.itemsize, 8)}")
    total = 0
    for block in np.nditer(
        array, ["external_loop", "buffered", "grow_inner"], buffersize=64 * _COLUMNS, order="K"
    ):
        bits, rest = np.asarray(block).view(unsigned), len(block) % _COLUMNS
        sums = bits[rest:].reshape(-1, _COLUMNS).sum(axis=0, dtype=unsigned)
        total = zlib.crc32(sums.tobytes() + bits[:rest].tobytes(), total)
    return total
