"""Families for maxima, and for excesses over a threshold."""

import math

import jax.numpy as jnp
from jax import Array

from jaxfit.distributions.families.forms import (
    EULER,
    GUMBEL_SD,
    GUMBEL_SKEW,
    MAXIMUM,
    bent_moments,
    placed,
)
from jaxfit.distributions.families.lifetimes import minimum_guess
from jaxfit.distributions.families.sizes import (
    generalized_pareto_lmoments,
    generalized_pareto_moments,
)
from jaxfit.distributions.family import Family
from jaxfit.distributions.sample import Sample
from jaxfit.distributions.threshold import FARTHEST_TILT, Standard, Threshold
from jaxfit.special.incomplete import with_ends
from jaxfit.special.normal import Tails
from jaxfit.special.series import exp_ratio, log1p, log_ratio

# A heavy tail can span many decades without bringing the end near the sample.
_TILTS = (-FARTHEST_TILT, 200.0)


def _unbend(z: Array, xi: Array) -> tuple[Array, Array]:
    """ln(1 + xi z) / xi, and whether z lies before the end."""
    inside = xi * z > -1
    return z * log_ratio(jnp.where(inside, xi * z, 0)), inside


def _bend(y: Array, xi: Array) -> Array:
    """The inverse, which for an infinite y is the end of the support."""
    end = jnp.where(xi * y < 0, -1 / jnp.where(xi == 0, 1, xi), y)
    finite = jnp.where(jnp.isinf(y), 0, y)
    return jnp.where(jnp.isinf(y), end, finite * exp_ratio(xi * finite))


def _gumbel_guess(sample: Sample) -> tuple[Array, Array]:
    loc, scale = minimum_guess(sample._replace(values=-sample.values, events=sample.weights))
    return -loc, scale


def _gev_logpdf(x: Array, loc: Array, scale: Array, xi: Array) -> Array:
    y, inside = _unbend((x - loc) / scale, xi)
    return jnp.where(inside, MAXIMUM.logpdf(y) - xi * y - jnp.log(scale), -jnp.inf)


def _gev_tails(x: Array, loc: Array, scale: Array, xi: Array) -> Tails:
    y, inside = _unbend((x - loc) / scale, xi)
    return with_ends(MAXIMUM.tails(y), ~inside & (xi > 0), ~inside & (xi < 0))


def _gev_base(sample: Sample, tilt: Array) -> Standard:
    return *_gumbel_guess(sample), (sample.shape()[2] - GUMBEL_SKEW) / 6


def _gev_lmoments(loc: Array, scale: Array, xi: Array) -> tuple[Array, ...]:
    mean = bent_moments("maximum", xi)[0]
    two, three = (math.log(k) * exp_ratio(math.log(k) * xi) for k in (2, 3))
    return loc + scale * mean, scale * (1 + xi * mean) * two, 2 * three / two - 3


def _genpareto_logpdf(x: Array, scale: Array, xi: Array) -> Array:
    y, inside = _unbend(x / scale, xi)
    return jnp.where(inside, -(1 + xi) * y - jnp.log(scale), -jnp.inf)


def _genpareto_logsf(x: Array, scale: Array, xi: Array) -> Array:
    y, inside = _unbend(x / scale, xi)
    return jnp.where(inside, -y, -jnp.inf)


def _genpareto_base(sample: Sample, tilt: Array) -> Standard:
    mean, sd = sample.mean_sd()
    return 0 * mean, sample.per_event(sample.values), (1 - (mean / sd) ** 2) / 2


_GEV = Threshold(lambda *standard: standard, lambda *params: params, _gev_base, (-1,), _TILTS)
_GENPARETO = Threshold(
    lambda loc, scale, xi: (scale, xi),
    lambda scale, xi: (0 * scale, scale, xi),
    _genpareto_base,
    (-1,),
    _TILTS,
    anchored=True,
)

FAMILIES = (
    Family(
        "gumbel",
        {"loc": "real", "scale": "positive"},
        **MAXIMUM.shifted(),
        dispersion={"scale": 1},
        guess=_gumbel_guess,
        moments=lambda loc, scale: placed((EULER, GUMBEL_SD**2, GUMBEL_SKEW, 2.4), loc, scale),
        lmoments=lambda loc, scale: (loc + EULER * scale, math.log(2) * scale),
        collapses=True,
    ),
    Family(
        "gev",
        {"loc": "real", "scale": "positive", "shape": "real"},
        _gev_logpdf,
        tails=_gev_tails,
        quantile=lambda p, loc, scale, xi: loc + scale * _bend(MAXIMUM.quantile(p), xi),
        dispersion={"scale": 1},
        guess=_GEV.guess,
        moments=lambda loc, scale, xi: placed(bent_moments("maximum", xi), loc, scale),
        lmoments=_gev_lmoments,
        threshold=_GEV,
        collapses=True,
    ),
    Family(
        "genpareto",
        {"scale": "positive", "shape": "real"},
        _genpareto_logpdf,
        logsf=_genpareto_logsf,
        quantile=lambda p, scale, xi: scale * _bend(-log1p(-p), xi),
        support="nonnegative",
        guess=_GENPARETO.guess,
        moments=generalized_pareto_moments,
        lmoments=generalized_pareto_lmoments,
        threshold=_GENPARETO,
        collapses=True,
    ),
)
