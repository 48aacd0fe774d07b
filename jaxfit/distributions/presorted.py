"""Sorting bare samples on their way to compiled code. NumPy is some 30 times as quick as XLA."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from jaxfit.batch.rows import Rows, Selection
from jaxfit.inputs.arrays import namespace
from jaxfit.inputs.datasets import Datasets, Group
from jaxfit.inputs.ragged import flat


class _SortedRows(Rows):
    def take(self, rows: Selection) -> np.ndarray:
        return np.sort(super().take(rows))


def is_bare(points: dict[str, Any]) -> bool:
    """Whether there are only values, in NumPy, so that their order means nothing."""
    sample = points.get("sample")
    values = sample.array if isinstance(sample, Rows) else flat(sample)
    return list(points) == ["sample"] and namespace(values) is np


def presorted(points: dict[str, Any]) -> dict[str, Any]:
    """Bare samples that are sorted a chunk at a time, as they are read. Missing values go last."""
    rows = points["sample"]
    if not isinstance(rows, Rows):
        return {"sample": np.sort(rows)}
    return {"sample": _SortedRows(rows.array, rows.batch_ndim, rows.width, rows.dtype)}


class Presorted(Datasets):
    """A batch of such samples."""

    def groups(self, *args: Any, **options: Any) -> Iterator[Group]:
        for group in super().groups(*args, **options):
            yield replace(group, points=presorted(group.points))
