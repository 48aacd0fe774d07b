"""The distances of a batch of fits from their samples."""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxfit.arrays.sums import maxima, sums
from jaxfit.distributions.fitted import View
from jaxfit.distributions.observations import Points
from jaxfit.distributions.presorted import Presorted, is_bare
from jaxfit.distributions.spec import SampleSpec
from jaxfit.expressions.elementary import exp
from jaxfit.inference.empirical import Distances, Measure
from jaxfit.inputs.datasets import Datasets
from jaxfit.inputs.mapping import map_datasets


def distances(
    setting: SampleSpec, datasets: Datasets, values: np.ndarray, paddable: bool = True
) -> tuple[Distances, Any]:
    """The `Distances` of each dataset, and whether its censoring allows them."""
    if not is_bare(datasets.arrays):
        return map_datasets(Measure(setting), datasets, values, paddable=paddable)
    ordered = Presorted(datasets.arrays, datasets.shape, datasets.lengths)
    return map_datasets(_OfOrdered(setting), ordered, values, paddable=paddable), True


@dataclass(frozen=True)
class _OfOrdered:
    """The textbook's sums, for a complete sample in rising order with any missing values last."""

    setting: SampleSpec

    def __call__(self, points: Points, values: Array, _: Any) -> Distances:
        view = View.of(self.setting, points, values)
        logcdf, logsf = view.tails(view.seen.lower)
        used, (size,) = view.weights > 0, sums([view.weights])
        middle = (jnp.arange(len(used)) + 0.5) / size
        gap = jnp.where(used, exp(logcdf) - middle, 0)
        logs = jnp.where(used, middle * logcdf + (1 - middle) * logsf + 0.5, 0)
        squares, logs = sums([gap * gap, logs])
        found = maxima([jnp.abs(gap)])[0] + 0.5 / size, squares + 1 / (12 * size), -2 * logs
        return Distances(*(jnp.where(jnp.isnan(values).any(), jnp.nan, a) for a in found))
