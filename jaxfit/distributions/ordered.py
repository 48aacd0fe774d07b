"""Sorting samples, and their distribution as far as right censoring lets it be seen."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from jax import lax

from jaxfit.arrays.backend import Array, on_host, xp
from jaxfit.arrays.loops import branch
from jaxfit.batch.rows import Rows, Selection
from jaxfit.inputs.arrays import namespace
from jaxfit.inputs.datasets import Datasets, Group
from jaxfit.inputs.ragged import flat


def ordered(values: Array, weights: Array, *others: Array, ties: bool = False) -> list[Array]:
    """Some arrays in the order of the values, with the missing ones last and infinite.

    With `ties`, equal values are in the order of the first of the others.
    """
    arrays = tuple(xp.broadcast_arrays(xp.where(weights > 0, values, xp.inf), *others, weights))
    key, second = arrays[:2]
    level = (key[:-1] == key[1:]) & (second[:-1] <= second[1:] if ties else True)
    # XLA's sort is slow even for what is in order already.
    in_order = ((key[:-1] < key[1:]) | level).all()
    key, *rest, weights = branch(in_order, lambda: arrays, partial(_sort, arrays, 1 + ties))
    return [key, weights, *rest]


def _sort(arrays: tuple[Array, ...], keys: int) -> tuple[Array, ...]:
    if not on_host():
        return tuple(lax.sort(arrays, 0, num_keys=keys))
    order = np.lexsort(arrays[:keys][::-1], 0)
    return tuple(np.take_along_axis(array, order, 0) for array in arrays)


def product_limit(
    weights: Array, events: Array, extra: float = 0, late: Array | float = 0
) -> Array:
    """The log of Kaplan and Meier's survival after each ordered observation.

    `extra` observations are at risk throughout, and `late` ones have not yet entered.
    """
    at_risk = xp.cumsum(weights[::-1], 0)[::-1] + extra - late
    hazard = xp.where(events > 0, xp.minimum(events / at_risk, 1), 0)
    return xp.cumsum(xp.log1p(-hazard), 0)


def is_bare(arrays: dict[str, Any]) -> bool:
    """Whether there are only values, in NumPy, so that their order means nothing."""
    return list(arrays) == ["sample"] and namespace(flat(arrays["sample"])) is np


class Presorted(Datasets):
    """Bare samples that are sorted a chunk at a time as they are read, with missing values last.

    NumPy sorts some 30 times as quickly as XLA.
    """

    def groups(self, *args: Any, **options: Any) -> Iterator[Group]:
        for group in super().groups(*args, **options):
            rows = group.points["sample"]
            if isinstance(rows, Rows):
                rows = _SortedRows(rows.array, rows.batch_ndim, rows.width, rows.dtype)
            else:
                rows = np.sort(rows)
            yield replace(group, points={"sample": rows})


class _SortedRows(Rows):
    def take(self, rows: Selection) -> np.ndarray:
        return np.sort(super().take(rows))
