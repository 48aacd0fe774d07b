"""Applying a function to each dataset of a batch, with that dataset's parameters."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxfit.batch.runner import map_rows
from jaxfit.batch.settings import precision
from jaxfit.inputs.dataset import rows_of
from jaxfit.inputs.datasets import Datasets


def map_datasets(
    function: Callable,
    datasets: Datasets,
    params: np.ndarray,
    shared: Any = (),
    *,
    per_point: bool = False,
    paddable: bool = True,
    dtype: Any = float,
    length: int = 0,
) -> Any:
    """The results of a hashable `function(points, params, shared)`, in the shape of the batch.

    Results `per_point` are cut to each dataset's length, and for a ragged batch are lists.
    `length` is that of the function's own arrays, if they may be longer than a dataset.
    """
    if not datasets.count:
        raise ValueError(f"there are no fits: the batch has shape {datasets.shape}")
    axes, parts = params.ndim - len(datasets.shape), []
    rows: list[Any] = []
    with precision(dtype):
        for group in datasets.groups(paddable, dtype):
            arguments = group.points, rows_of(params, group, datasets.shape, dtype, axes), shared
            work = 8 * max(group.width, length)
            parts.append(map_rows(function, arguments, group.count, work))
            rows.append(group.rows)

    def join(*arrays: np.ndarray) -> Any:
        if not datasets.ragged:
            whole = arrays[0][:, : datasets.longest] if per_point else arrays[0]
            return whole.reshape(datasets.shape + whole.shape[1:])[()]
        order = np.argsort(np.concatenate(rows))
        if not per_point:
            return np.concatenate(arrays)[order]
        each = [row for array in arrays for row in array]
        return [each[place][:length] for place, length in zip(order, datasets.lengths, strict=True)]

    return jax.tree.map(join, *parts)
