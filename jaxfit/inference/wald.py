"""Wald's intervals: of the parameters, of functions by the delta method, and of predictions."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtri

from jaxfit.batch.meshes import look_up, replicated
from jaxfit.distributions.distribution import distribution
from jaxfit.fitting.estimates import Estimates
from jaxfit.fitting.kind import Kind
from jaxfit.inference.targets import Target
from jaxfit.inputs.arrays import broadcasts_to, namespace

# Under a trace, t quantiles come from a table up to here, and from their expansion beyond.
_TABLE = 1000


def wald_ends(
    kind: Kind, estimates: Estimates, target: Target | None, level: float, noise: Any = 0
) -> tuple[Any, Any]:
    """The intervals of the parameters, or of a target, which may have a further variance."""
    dof = kind.degrees_of_freedom(estimates.statistics)
    if target is None:
        return _symmetric(estimates.values, estimates.stderr, kind.links, level, dof)
    target.check_smooth()
    values, errors = target.values(estimates.values), target.errors(estimates.values, estimates.cov)
    with np.errstate(invalid="ignore"):  # Weights of 1/y give no variance to a curve below zero.
        errors = (errors**2 + noise) ** 0.5 if np.ndim(noise) or noise else errors
    return _symmetric(values, errors, ["log" if target.positive else "identity"], level, dof)


def prediction_ends(
    kind: Kind, estimates: Estimates, curve: Target, mean: Any, sigma: Any, level: float
) -> tuple[Any, Any]:
    """The interval of a new observation, given the curve's `mean` and the noise's relative size."""
    assert kind.noise is not None
    if not broadcasts_to(np.shape(sigma), mean.shape):
        raise ValueError(f"sigma must broadcast to the shape of the band, {mean.shape}")
    if kind.counts:
        return _count_ends(mean, curve.errors(estimates.values, estimates.cov), level)
    scale = kind.variance(estimates.statistics)[..., None]
    # Errors on the log scale are, to first order, in proportion to the curve.
    power = kind.noise.y_power + 2 * (kind.noise.errors == "log")
    return wald_ends(kind, estimates, curve, level, scale * sigma**2 * mean**power)


def _count_ends(mean: np.ndarray, error: np.ndarray, level: float) -> tuple[Any, Any]:
    """A Poisson count about an uncertain mean is close to negative binomial."""
    mean = np.where(mean < -1e-6, np.nan, np.maximum(mean, 0))
    with np.errstate(all="ignore"):
        size = np.where(mean > 0, (mean / error) ** 2, 1)
        counts = distribution("negative_binomial", mean=mean, size=size)
    return counts.quantile((1 - level) / 2), counts.quantile((1 + level) / 2)


def _symmetric(
    values: Any, stderr: Any, links: Sequence[str], level: float, dof: Any | None
) -> tuple[Any, Any]:
    """Lower and upper ends, from Student's t if there are degrees of freedom, else the normal.

    Each interval is symmetric under its link: "identity", "log" or "logit".
    """
    xp = namespace(values)
    reach = xp.asarray(critical_value(level, dof), values.dtype)[..., None] * stderr
    with np.errstate(all="ignore"):
        if set(links) == {"identity"}:
            return values - reach, values + reach
        # The log scale is the logit scale with the complement held at one.
        logit, linear = (np.array(links) == name for name in ("logit", "identity"))
        # What is not used must stay finite too, or it would spoil a gradient.
        inner, spread = xp.where(linear, 1, values), xp.where(linear, 0, reach)
        rest = xp.where(logit, 1 - inner, 1)
        factor = xp.exp(spread / xp.where(spread == 0, 1, inner * rest))
        base = logit * xp.minimum(inner, 1)
        return (
            xp.where(linear, values - reach, inner / (base + rest * factor)),
            xp.where(linear, values + reach, inner / (base + rest / factor)),
        )


def critical_value(level: float, dof: Any | None) -> Any:
    """The quantile of Student's t, or with no degrees of freedom of the normal."""
    from scipy.special import stdtrit  # Imported late: it takes longer than all of jaxfit.

    probability = (1 + level) / 2
    if dof is None:
        return stdtrit(np.inf, probability)
    if namespace(dof) is np:
        if np.size(dof) and np.min(dof) == np.max(dof):
            return np.broadcast_to(stdtrit(float(np.max(dof)), probability), np.shape(dof))
        distinct, which = np.unique(dof, return_inverse=True)
        return stdtrit(distinct.astype(float), probability)[which].reshape(np.shape(dof))
    table = jnp.asarray(stdtrit(np.arange(_TABLE + 1), probability))
    dof = replicated(dof).astype(table.dtype)
    z = ndtri(probability)
    far = z + (z**3 + z) / (4 * dof) + (5 * z**5 + 16 * z**3 + 3 * z) / (96 * dof**2)
    return jnp.where(dof <= _TABLE, look_up(table, jnp.clip(dof, 0, _TABLE).astype(int)), far)
