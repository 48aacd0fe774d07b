"""The Weibull family and its kin."""

import math

import jax.numpy as jnp

from jaxfit.arrays.backend import Array, xp
from jaxfit.arrays.sums import maxima
from jaxfit.distributions.families.forms import (
    EULER,
    GUMBEL_SD,
    GUMBEL_SKEW,
    MINIMUM,
    SCALE_SHAPE,
    Moments,
    from_logs,
    log_factorial,
    logs,
    placed,
    powered_moments,
)
from jaxfit.distributions.family import Exact, Family
from jaxfit.distributions.sample import Sample
from jaxfit.distributions.threshold import FARTHEST_TILT, Standard, Threshold
from jaxfit.expressions.elementary import exp, log
from jaxfit.special.incomplete import with_ends
from jaxfit.special.normal import Tails
from jaxfit.special.series import expm1, log1p

_WEIBULL = MINIMUM.powered()


def minimum_guess(sample: Sample) -> tuple[Array, Array]:
    """For the `MINIMUM` form: the scale from the spread, and the best location for that scale."""
    (largest,) = maxima([sample.values])
    scale = sample.mean_sd()[1] / GUMBEL_SD
    scale = xp.where(scale > 0, scale, 1)
    exposure = sample.per_event(exp((sample.values - largest) * (1 / scale)))
    return largest + scale * log(exposure), scale


def _weibull_lmoments(scale: Array, shape: Array, loc: Array | float = 0) -> tuple[Array, ...]:
    mean = scale * exp(log_factorial(1 / shape))
    two, three = (-expm1(-math.log(k) / shape) for k in (2, 3))
    return loc + mean, mean * two, 3 - 2 * three / two


def _weibull3_logpdf(x: Array, scale: Array, shape: Array, loc: Array) -> Array:
    at_end = jnp.where((x == loc) & (shape == 1), (loc - x) / scale - jnp.log(scale), -jnp.inf)
    return jnp.where(x > loc, _WEIBULL["logpdf"](_above(x, loc, scale), scale, shape), at_end)


def _weibull3_tails(x: Array, scale: Array, shape: Array, loc: Array) -> Tails:
    return with_ends(_WEIBULL["tails"](_above(x, loc, scale), scale, shape), x <= loc, x == jnp.inf)


def _above(x: Array, loc: Array, otherwise: Array) -> Array:
    return jnp.where(x > loc, x - loc, otherwise)


def _weibull3_base(sample: Sample, tilt: Array) -> Standard:
    return *minimum_guess(sample), (sample.shape()[2] + GUMBEL_SKEW) / 6


def _weibull3_moments(scale: Array, shape: Array, loc: Array) -> Moments:
    return placed(powered_moments("minimum", scale, shape), loc, 1)


_WEIBULL3 = Threshold(
    lambda loc, scale, xi: (scale / xi, 1 / xi, loc - scale / xi),
    lambda scale, shape, loc: (loc + scale, scale / shape, 1 / shape),
    _weibull3_base,
    singular=(1,),
    # At no tilt the shape is infinite.
    tilts=(1e-3, FARTHEST_TILT),
    shape_index=1,
)


def _exponential_exact(sample: Sample) -> Exact:
    rate = 1 / sample.mean()
    return Exact((rate,), (rate / xp.sqrt(sample.size),), sample.size * (xp.log(rate) - 1))


def _rayleigh_guess(sample: Sample) -> tuple[Array]:
    return (xp.sqrt(sample.per_event(sample.values**2) / 2),)


def _rayleigh_exact(sample: Sample) -> Exact:
    square, mean_log = sample.means(sample.values**2 / 2, xp.log(sample.values))
    scale, loglik = xp.sqrt(square), sample.size * (mean_log - xp.log(square) - 1)
    return Exact((scale,), (scale / xp.sqrt(4 * sample.size),), loglik)


def _as_weibull(scale: Array) -> tuple[Array, Array]:
    return math.sqrt(2) * scale, jnp.full_like(scale, 2)


def _fwe_power(x: Array, mu: Array, sigma: Array) -> Array:
    return mu * x - sigma * (1 / x)


def _fwe_logpdf(x: Array, mu: Array, sigma: Array) -> Array:
    return jnp.log(mu + sigma * (1 / x) ** 2) + MINIMUM.logpdf(_fwe_power(x, mu, sigma))


def _fwe_quantile(p: Array, mu: Array, sigma: Array) -> Array:
    power = MINIMUM.quantile(p)
    both = jnp.abs(power) + jnp.sqrt(power**2 + 4 * mu * sigma)
    return jnp.where(power > 0, both / (2 * mu), 2 * sigma / both)


def _fwe_guess(sample: Sample) -> tuple[Array, Array]:
    """Give mu x - sigma / x about the mean and spread of the log of an exponential variable.

    The log-likelihood is concave, so this only has to be of the right size.
    """
    x = sample.values
    mean, inverse = sample.means(x, 1 / x)
    balance = mean / inverse
    mu = GUMBEL_SD / sample.mean_sd(x - balance / x)[1]
    # One far value must not start in the doubly exponential tail, which Newton leaves slowly.
    (farthest,) = maxima([xp.maximum(x - balance / x, x * 1e-12)])
    mu = xp.minimum(mu, 3 / farthest)
    return mu, mu * balance + EULER * xp.minimum(1 / inverse, mu * balance)


FAMILIES = (
    Family(
        "exponential",
        {"rate": "positive"},
        lambda x, rate: jnp.log(rate) - rate * x,
        logsf=lambda x, rate: -rate * x,
        quantile=lambda p, rate: -log1p(-p) / rate,
        support="nonnegative",
        dispersion={},
        guess=lambda sample: (1 / sample.per_event(sample.values),),
        moments=lambda rate: (1 / rate, rate**-2, 2, 6),
        lmoments=lambda rate: (1 / rate,),
        exact=_exponential_exact,
    ),
    Family(
        "weibull",
        SCALE_SHAPE,
        **_WEIBULL,
        support="positive",
        dispersion={"shape": -1},
        guess=lambda sample: from_logs(*minimum_guess(logs(sample))),
        moments=lambda scale, shape: powered_moments("minimum", scale, shape),
        lmoments=_weibull_lmoments,
        collapses=True,
    ),
    Family(
        "weibull3",
        {**SCALE_SHAPE, "loc": "real"},
        _weibull3_logpdf,
        tails=_weibull3_tails,
        quantile=lambda p, scale, shape, loc: loc + _WEIBULL["quantile"](p, scale, shape),
        dispersion={"scale": 1, "shape": -1},
        guess=_WEIBULL3.guess,
        moments=_weibull3_moments,
        lmoments=_weibull_lmoments,
        threshold=_WEIBULL3,
        edge="loc",
        collapses=True,
    ),
    Family(
        "rayleigh",
        {"scale": "positive"},
        lambda x, scale: jnp.log(x) - 2 * jnp.log(scale) - (x / scale) ** 2 / 2,
        tails=lambda x, scale: _WEIBULL["tails"](x, *_as_weibull(scale)),
        quantile=lambda p, scale: scale * jnp.sqrt(-2 * log1p(-p)),
        support="positive",
        dispersion={},
        guess=_rayleigh_guess,
        moments=lambda scale: powered_moments("minimum", *_as_weibull(scale)),
        lmoments=lambda scale: (scale * math.sqrt(math.pi / 2),),
        exact=_rayleigh_exact,
    ),
    Family(
        "fwe",
        {"mu": "nonnegative", "sigma": "nonnegative"},
        _fwe_logpdf,
        tails=lambda x, mu, sigma: MINIMUM.tails(_fwe_power(x, mu, sigma)),
        quantile=_fwe_quantile,
        support="positive",
        dispersion={"mu": -1, "sigma": -1},
        guess=_fwe_guess,
        collapses=True,
    ),
)
