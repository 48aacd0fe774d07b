"""The log-likelihood at any parameter values."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from jax import Array, lax

from jaxfit.distributions.fitted import FittedLikelihood, FittedSample
from jaxfit.inputs.arrays import numbers
from jaxfit.inputs.datasets import Datasets
from jaxfit.inputs.mapping import map_datasets
from jaxfit.inputs.options import choose

# The terms of a log-likelihood that are evaluated together, at several points of a grid.
_AT_ONCE = 1 << 14


@dataclass(frozen=True)
class _OverGrid:
    model: FittedSample | FittedLikelihood
    at_once: int

    def __call__(self, points: dict[str, Array], grid: Array, consts: tuple) -> Array:
        loglik: Callable = self.model.loglik
        return lax.map(lambda values: loglik(points, values, consts), grid, batch_size=self.at_once)


def loglik_at(
    model: FittedSample | FittedLikelihood,
    datasets: Datasets,
    estimates: Mapping[str, Any],
    params: Mapping[str, Any],
) -> Any:
    """The log-likelihood of a batch at some values, with the estimates for the other parameters."""
    if not isinstance(params, Mapping):
        raise TypeError('the values must be a dict by parameter name, as in {"p": grid}')
    given = {choose("parameter", k, estimates): numbers(v, k) for k, v in params.items()}
    columns = [given.get(name, np.asarray(value)[..., None]) for name, value in estimates.items()]
    try:
        shape = np.broadcast_shapes((*datasets.shape, 1), *(c.shape for c in columns))
    except ValueError:
        raise ValueError(
            "the values must broadcast with each other, and with the batch's shape "
            f"{datasets.shape} followed by an axis of points"
        ) from None
    grid = np.stack([np.broadcast_to(column, shape) for column in columns], axis=-1)
    if not datasets.shape:
        grid = grid.reshape(-1, len(columns))
    elif shape[:-1] != datasets.shape:
        places = np.arange(datasets.count).reshape(datasets.shape)
        datasets = datasets.take(np.broadcast_to(places, shape[:-1]))
    options: dict[str, Any] = {}
    if isinstance(model, FittedLikelihood):
        model.traced_for(int(datasets.lengths.min()))
        options = {
            "shared": model.consts,
            "paddable": model.program.pointwise,
            "dtype": model.dtype,
        }
    at_once = max(min(_AT_ONCE // max(datasets.longest, 1), grid.shape[-2]), 1)
    options["length"] = at_once * datasets.longest
    found = map_datasets(_OverGrid(model, at_once), datasets, grid, **options).reshape(shape)
    return found if any(array.ndim for array in given.values()) else found[..., 0][()]
