"""The gamma family, and those made of gamma variables."""

import math

import jax.numpy as jnp

from jaxfit.arrays.backend import Array, xp
from jaxfit.distributions.families.forms import Moments, positive_moments
from jaxfit.distributions.family import Family
from jaxfit.distributions.sample import Sample
from jaxfit.distributions.threshold import Standard, Threshold
from jaxfit.expressions.elementary import exp
from jaxfit.special.incomplete import (
    beta_tails,
    gamma_tails,
    half_step,
    pearson_logpdf,
    pearson_tails,
)
from jaxfit.special.series import expm1, log10, log_binomial, log_deficit, log_gap, log_poisson

_LN10 = math.log(10)
_MEAN_SD_SKEW = {"mean": "real", "sd": "positive", "skew": "real"}


def _gamma_guess(sample: Sample) -> tuple[Array, Array]:
    """Within 1.5% of the maximum, from ln a - digamma(a) = ln mean - the mean of the logarithms."""
    mean = sample.mean()
    ratio = sample.values * (1 / mean)
    gap = sample.mean(log_gap((sample.values - mean) * (1 / mean), ratio))
    shape = (3 - gap + xp.sqrt((gap - 3) ** 2 + 24 * gap)) / (12 * gap)
    return shape, mean / shape


def _l_scale(sd: Array, inverse_shape: Array) -> Array:
    return sd * exp(half_step(inverse_shape)) / math.sqrt(math.pi)


def _pearson_lmoments(mean: Array, sd: Array, skew: Array) -> tuple[Array, ...]:
    slight = jnp.abs(skew) < 1e-4
    shape = 4 / jnp.where(slight, 1, skew) ** 2
    third = jnp.full_like(shape, 1 / 3)
    ratio = 3 * expm1(beta_tails(shape, 2 * shape, third, 1 - third)[0] + math.log(2))
    ratio = jnp.where(slight, skew / math.sqrt(12 * math.pi), jnp.sign(skew) * ratio)
    return mean, _l_scale(sd, skew * skew / 4), ratio


def _pearson_base(sample: Sample, tilt: Array) -> Standard:
    """The warped values are logarithms of a gamma variable. These are its moments, roughly."""
    mean, sd, skewness, _ = sample.shape()
    scale = sd * xp.sqrt(2 / (1 + xp.sqrt(1 + 2.6 * (tilt * sd) ** 2)))
    xi = tilt * scale
    return mean + scale * xi * (0.5 + xi * xi / 13), scale, (skewness + tilt * sd) / 2


_PEARSON_THRESHOLD = Threshold(
    lambda loc, scale, xi: (loc, scale, 2 * xi),
    lambda mean, sd, skew: (mean, sd, skew / 2),
    _pearson_base,
    singular=(-1, 1),
)
_PEARSON = Family(
    "pearson3",
    _MEAN_SD_SKEW,
    lambda x, mean, sd, skew: pearson_logpdf((x - mean) / sd, skew) - jnp.log(sd),
    tails=lambda x, mean, sd, skew: pearson_tails((x - mean) / sd, skew),
    slow_tails=True,
    dispersion={"sd": 1},
    guess=_PEARSON_THRESHOLD.guess,
    moments=lambda mean, sd, skew: (mean, sd * sd, skew, 1.5 * skew * skew),
    lmoments=_pearson_lmoments,
    threshold=_PEARSON_THRESHOLD,
    collapses=True,
)


def _logpearson_moments(mean: Array, sd: Array, skew: Array) -> Moments:
    def log_moment(order: int) -> Array:
        t = order * _LN10 * sd
        exists = t * skew < 2
        return jnp.where(exists, t * t * log_deficit(jnp.where(exists, -t * skew / 2, 0)), jnp.inf)

    first, variance, skewness, kurtosis = positive_moments(log_moment)
    return first * 10**mean, variance * 100**mean, skewness, kurtosis


def _beta_logpdf(x: Array, a: Array, b: Array) -> Array:
    return jnp.log(a * b / (a + b)) + log_binomial(a, b, x, 1 - x) - jnp.log(x * (1 - x))


def _beta_guess(sample: Sample) -> tuple[Array, Array]:
    mean, sd = sample.mean_sd()
    total = sample.mean(sample.values * (1 - sample.values)) / sd**2
    return mean * total, (1 - mean) * total


def _beta_moments(a: Array, b: Array) -> Moments:
    n, product = a + b, a * b
    skewness = 2 * (b - a) * jnp.sqrt((n + 1) / product) / (n + 2)
    kurtosis = 6 * ((a - b) ** 2 * (n + 1) / (product * (n + 2)) - 1) / (n + 3)
    return a / n, product / (n * n * (n + 1)), skewness, kurtosis


FAMILIES = (
    Family(
        "gamma",
        {"shape": "positive", "scale": "positive"},
        lambda x, shape, scale: jnp.log(shape) - jnp.log(x) + log_poisson(shape, x / scale),
        tails=lambda x, shape, scale: gamma_tails(shape, x / scale),
        slow_tails=True,
        support="positive",
        dispersion={"shape": -1},
        guess=_gamma_guess,
        moments=lambda shape, scale: (shape * scale, shape * scale**2, 2 * shape**-0.5, 6 / shape),
        lmoments=lambda shape, scale: (shape * scale, _l_scale(jnp.sqrt(shape) * scale, 1 / shape)),
        collapses=True,
    ),
    _PEARSON,
    Family(
        "logpearson3",
        _MEAN_SD_SKEW,
        lambda x, *params: _PEARSON.logpdf(log10(x), *params) - jnp.log(x * _LN10),
        tails=lambda x, *params: _PEARSON.log_tails(log10(x), *params),
        slow_tails=True,
        support="positive",
        dispersion={"sd": 1},
        guess=lambda sample: _PEARSON_THRESHOLD.guess(sample._replace(values=log10(sample.values))),
        moments=_logpearson_moments,
        threshold=_PEARSON_THRESHOLD,
        log10_of=_PEARSON,
        collapses=True,
    ),
    Family(
        "beta",
        {"a": "positive", "b": "positive"},
        _beta_logpdf,
        tails=lambda x, a, b: beta_tails(a, b, x, 1 - x),
        slow_tails=True,
        support="unit",
        dispersion={"a": -1, "b": -1},
        guess=_beta_guess,
        moments=_beta_moments,
        collapses=True,
    ),
)
