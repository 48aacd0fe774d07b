"""The interval for one new observation about a fitted curve."""

from typing import Any

import numpy as np

from jaxfit.distributions.distribution import distribution
from jaxfit.inference.estimates import Estimates
from jaxfit.inference.intervals import delta_ends
from jaxfit.inference.kind import Kind
from jaxfit.inference.targets import Target
from jaxfit.inputs.arrays import broadcasts_to


def prediction_ends(
    kind: Kind, estimates: Estimates, curve: Target, mean: Any, sigma: Any, level: float
) -> tuple[Any, Any]:
    """`mean` holds the values of the curve, and `sigma` the relative size of the noise there."""
    assert kind.noise is not None
    if not broadcasts_to(np.shape(sigma), mean.shape):
        raise ValueError(f"sigma must broadcast to the shape of the band, {mean.shape}")
    if kind.counts:
        return _count_ends(mean, curve.errors(estimates.values, estimates.cov), level)
    scale = kind.variance(estimates.statistics)[..., None]
    # Errors on the log scale are, to first order, in proportion to the curve.
    power = kind.noise.y_power + 2 * (kind.noise.errors == "log")
    return delta_ends(kind, estimates, curve, level, scale * sigma**2 * mean**power)


def _count_ends(mean: np.ndarray, error: np.ndarray, level: float) -> tuple[Any, Any]:
    """A Poisson count about an uncertain mean is close to negative binomial."""
    mean = np.where(mean < -1e-6, np.nan, np.maximum(mean, 0))
    with np.errstate(all="ignore"):
        size = np.where(mean > 0, (mean / error) ** 2, 1)
        counts = distribution("negative_binomial", mean=mean, size=size)
    return counts.quantile((1 - level) / 2), counts.quantile((1 + level) / 2)
