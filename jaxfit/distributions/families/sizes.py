"""Families of positive values with long tails."""

import jax
import jax.numpy as jnp
from jax.scipy.special import erf

from jaxfit.arrays.backend import Array, epsilon, xp
from jaxfit.distributions.families.forms import (
    LOGISTIC,
    NORMAL,
    SCALE_SHAPE,
    Moments,
    from_logs,
    log_factorial,
    logs,
    placed,
    powered_moments,
)
from jaxfit.distributions.families.symmetric import logistic_guess, normal_exact
from jaxfit.distributions.family import Exact, Family
from jaxfit.distributions.sample import Sample
from jaxfit.expressions.elementary import exp, log
from jaxfit.special.normal import Tails, from_smaller, mills, normal_logpdf
from jaxfit.special.series import LOG_ROOT_TWO_PI, expm1, log1p

_NORMAL = NORMAL.shifted()


def _lognormal_exact(sample: Sample) -> Exact:
    # The logarithms of large values would have lost the digits of a small spread.
    unit = sample.mean()
    (mean, sd), errors, loglik = normal_exact(
        sample._replace(values=xp.log(sample.values * (1 / unit)))
    )
    mean = mean + xp.log(unit)
    return Exact((mean, sd), errors, loglik - sample.size * mean)


def _lognormal_moments(meanlog: Array, sdlog: Array) -> Moments:
    mean, spread = exp(meanlog + sdlog**2 / 2), expm1(sdlog**2)
    kurtosis = spread * (16 + spread * (15 + spread * (6 + spread)))
    return mean, mean * mean * spread, (spread + 3) * jnp.sqrt(spread), kurtosis


def _lognormal_lmoments(meanlog: Array, sdlog: Array) -> tuple[Array, Array]:
    mean = exp(meanlog + sdlog**2 / 2)
    return mean, mean * erf(sdlog / 2)


def _loglogistic_lmoments(scale: Array, shape: Array) -> tuple[Array, Array]:
    mean = scale * exp(log_factorial(1 / shape) + log_factorial(-1 / shape))
    return mean, mean / shape


def _wald_logpdf(x: Array, inverse_mean: Array, shape: Array) -> Array:
    square = (x * inverse_mean - 1) ** 2 * (1 / x)
    return (jnp.log(shape) - 3 * jnp.log(x) - shape * square) / 2 - LOG_ROOT_TWO_PI


def _wald_tails(x: Array, inverse_mean: Array, shape: Array) -> Tails:
    """Two normal tails that share their density, so that the factor exp(2 shape / mean) cancels."""
    root = jnp.sqrt(shape) * jnp.sqrt(1 / x)
    z, mirrored = root * (x * inverse_mean - 1), root * (x * inverse_mean + 1)
    sign, middle = jnp.where(z > 0, 1, -1), root * x * inverse_mean
    # Far up, the two ratios are too close to subtract, and their slope takes over.
    close = root < epsilon() ** 0.33 * (1 + middle)
    slope = jax.jvp(mills, (middle,), (-2 * root,))[1]
    ratio = jnp.where(close, slope, mills(sign * z) - sign * mills(mirrored))
    return from_smaller(normal_logpdf(z) + jnp.log(ratio), (z > 0) | close)


def _wald_exact(sample: Sample) -> Exact:
    mean, x = sample.mean(), sample.values
    spread, mean_log = sample.means((x * (1 / mean) - 1) ** 2 / x, xp.log(x))
    errors = mean * xp.sqrt(mean * spread / sample.size), xp.sqrt(2 / sample.size) / spread
    loglik = -sample.size * ((xp.log(spread) + 3 * mean_log + 1) / 2 + LOG_ROOT_TWO_PI)
    return Exact((mean, 1 / spread), errors, loglik)


def _wald_guess(sample: Sample) -> tuple[Array, Array]:
    mean, shape = _wald_exact(sample).params
    return 1 / mean, shape


def _wald_moments(inverse_mean: Array, shape: Array) -> Moments:
    spread = 1 / (inverse_mean * shape)
    return 1 / inverse_mean, spread / inverse_mean**2, 3 * jnp.sqrt(spread), 15 * spread


def _pareto_logpdf(x: Array, scale: Array, shape: Array) -> Array:
    density = jnp.log(shape) - jnp.log(x) - shape * (jnp.log(x) - jnp.log(scale))
    return jnp.where(x >= scale, density, -jnp.inf)


def _pareto_smoothed(x: Array, blur: Array, scale: Array, shape: Array) -> Array:
    return _pareto_logpdf(x, scale, shape) + blur * jnp.log(jnp.log(x) - jnp.log(scale))


def _pareto_exact(sample: Sample) -> Exact:
    scale = sample.lowest()
    excess = sample.mean(xp.log(sample.values / scale))
    loglik = -sample.size * (xp.log(excess) + xp.log(scale) + excess + 1)
    errors = xp.full_like(scale, xp.nan), 1 / excess / xp.sqrt(sample.size)
    return Exact((scale, 1 / excess), errors, loglik)


def _pareto_guess(sample: Sample) -> tuple[Array, Array]:
    lowest = sample.lowest()
    excess = sample.per_event(log(sample.values / lowest))
    return lowest * exp(-excess / sample.size), 1 / excess


def generalized_pareto_moments(scale: Array, xi: Array) -> Moments:
    mean = 1 / (1 - xi)
    skewness = 2 * (1 + xi) * jnp.sqrt(1 - 2 * xi) / (1 - 3 * xi)
    kurtosis = 3 * (1 - 2 * xi) * (2 * xi * xi + xi + 3) / ((1 - 3 * xi) * (1 - 4 * xi)) - 3
    moments = mean, mean * mean / (1 - 2 * xi), skewness, kurtosis
    return placed([jnp.where(r * xi < 1, m, jnp.inf) for r, m in enumerate(moments, 1)], 0, scale)


def generalized_pareto_lmoments(scale: Array, xi: Array) -> tuple[Array, Array]:
    mean = jnp.where(xi < 1, scale / (1 - xi), jnp.inf)
    return mean, mean / (2 - xi)


def _pareto_lmoments(scale: Array, shape: Array) -> tuple[Array, Array]:
    mean, spread = generalized_pareto_lmoments(scale / shape, 1 / shape)
    return scale + mean, spread


FAMILIES = (
    Family(
        "lognormal",
        {"meanlog": "real", "sdlog": "positive"},
        lambda x, *params: _NORMAL["logpdf"](jnp.log(x), *params) - jnp.log(x),
        tails=lambda x, *params: _NORMAL["tails"](jnp.log(x), *params),
        quantile=lambda p, *params: jnp.exp(_NORMAL["quantile"](p, *params)),
        support="positive",
        dispersion={"sdlog": 1},
        guess=lambda sample: logs(sample).mean_sd(),
        moments=_lognormal_moments,
        lmoments=_lognormal_lmoments,
        exact=_lognormal_exact,
        collapses=True,
    ),
    Family(
        "loglogistic",
        SCALE_SHAPE,
        **LOGISTIC.powered(),
        support="positive",
        dispersion={"shape": -1},
        guess=lambda sample: from_logs(*logistic_guess(logs(sample))),
        moments=lambda scale, shape: powered_moments("logistic", scale, shape),
        lmoments=_loglogistic_lmoments,
        collapses=True,
    ),
    Family(
        "inverse_gaussian",
        {"mean": "reciprocal", "shape": "positive"},
        _wald_logpdf,
        tails=_wald_tails,
        support="positive",
        dispersion={"shape": -1},
        guess=_wald_guess,
        moments=_wald_moments,
        exact=_wald_exact,
        collapses=True,
    ),
    Family(
        "pareto",
        SCALE_SHAPE,
        _pareto_logpdf,
        logsf=lambda x, scale, shape: jnp.where(x > scale, shape * jnp.log(scale / x), 0),
        quantile=lambda p, scale, shape: scale * jnp.exp(-log1p(-p) / shape),
        support="positive",
        dispersion={"shape": -1},
        guess=_pareto_guess,
        moments=lambda scale, a: placed(generalized_pareto_moments(scale / a, 1 / a), scale, 1),
        lmoments=_pareto_lmoments,
        exact=_pareto_exact,
        smoothed=_pareto_smoothed,
        edge="scale",
        collapses=True,
    ),
)
