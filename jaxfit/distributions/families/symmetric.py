"""Symmetric families on the real line."""

import math

import jax.numpy as jnp

from jaxfit.arrays.backend import Array, xp
from jaxfit.arrays.loops import for_each
from jaxfit.distributions.families.forms import LOGISTIC, NORMAL, Form, Moments, placed
from jaxfit.distributions.family import Exact, Family
from jaxfit.distributions.sample import Sample
from jaxfit.special.incomplete import student_logpdf, student_tails
from jaxfit.special.normal import Tails, from_smaller
from jaxfit.special.series import LOG_ROOT_TWO_PI

_LOC_SCALE = {"loc": "real", "scale": "positive"}
_LOGISTIC_SD = math.pi / math.sqrt(3)


def normal_exact(sample: Sample) -> Exact:
    mean, sd = sample.mean_sd()
    error = sd / xp.sqrt(sample.size)
    loglik = -sample.size * (xp.log(sd) + LOG_ROOT_TWO_PI + 0.5)
    return Exact((mean, sd), (error, error / math.sqrt(2)), loglik)


def logistic_guess(sample: Sample) -> tuple[Array, Array]:
    mean, sd = sample.mean_sd()
    return mean, sd / _LOGISTIC_SD


def _size(z: Array) -> Array:
    """|z|, with a slope of size one at zero too."""
    return jnp.where(z > 0, z, -z)


_LAPLACE = Form(
    lambda z: -_size(z) - math.log(2),
    lambda z: from_smaller(-_size(z) - math.log(2), z > 0),
    lambda p: jnp.where(p < 0.5, jnp.log(2 * p), -jnp.log(2 * (1 - p))),
)


def _laplace_smoothed(x: Array, blur: Array, loc: Array, scale: Array) -> Array:
    return -jnp.sqrt(((x - loc) / scale) ** 2 + blur**2) - jnp.log(2 * scale)


def _laplace_exact(sample: Sample) -> Exact:
    """The error of the median is from the expected information: the observed is zero."""
    median = sample.median()
    scale = sample.mean(xp.abs(sample.values - median))
    error = scale / xp.sqrt(sample.size)
    return Exact((median, scale), (error, error), -sample.size * (xp.log(2 * scale) + 1))


def _laplace_guess(sample: Sample) -> tuple[Array, Array]:
    mean = sample.mean()
    return mean, sample.mean(abs(sample.values - mean))


def _cauchy_tails(z: Array) -> Tails:
    return from_smaller(jnp.log(jnp.arctan2(1, _size(z)) / math.pi), z > 0)


def _cauchy_quantile(p: Array) -> Array:
    angle = math.pi * jnp.minimum(p, 1 - p)
    return jnp.where(p < 0.5, -1, 1) * jnp.sin(math.pi * jnp.abs(p - 0.5)) / jnp.sin(angle)


_CAUCHY = Form(lambda z: -jnp.log(math.pi * (1 + z * z)), _cauchy_tails, _cauchy_quantile)


def _cauchy_guess(sample: Sample, rounds: int = 4) -> tuple[Array, Array]:
    """The mean of 1 / (x - c) is 1 / (loc + i scale - c), for any c below the real axis.

    Taking for c the mirror image of the estimate before leads to the maximum, with no sorting.
    """

    def improve(_: Array, estimate: tuple[Array, Array]) -> tuple[Array, Array]:
        loc, scale = estimate
        z = (sample.values - loc) * (1 / scale)
        real, imaginary = sample.means(z / (1 + z * z), 1 / (1 + z * z))
        square = real**2 + imaginary**2
        return loc + scale * real / square, scale * (imaginary / square - 1)

    return for_each(rounds, improve, _laplace_guess(sample))


def _two_equal_clusters(sample: Sample) -> Array:
    """Then every point of the half circle over the two values is a Cauchy maximum."""
    low, high = sample.means(*(sample.values == end for end in sample.extremes()))
    return (low == 0.5) & (high == 0.5)


def _student_guess(sample: Sample) -> tuple[Array, Array, Array]:
    """A Cauchy fit, and the tails from how far the mean size of a residual exceeds its scale."""
    loc, scale = _cauchy_guess(sample, 3)
    excess = sample.mean(abs(sample.values - loc)) / scale
    inverse_df = xp.clip(1 - 1.15 / excess, 0.1, 1) ** 1.3
    return loc, scale * (1.6 - 0.6 * xp.sqrt(inverse_df)), inverse_df


def _student_moments(loc: Array, scale: Array, inverse_df: Array) -> Moments:
    def below(order: int, value: Array | float, otherwise: float) -> Array:
        return jnp.where(order * inverse_df < 1, value, otherwise)

    variance = below(1, below(2, 1 / (1 - 2 * inverse_df), jnp.inf), jnp.nan)
    kurtosis = below(2, below(4, 6 * inverse_df / (1 - 4 * inverse_df), jnp.inf), jnp.nan)
    return placed((below(1, 0, jnp.nan), variance, below(3, 0, jnp.nan), kurtosis), loc, scale)


FAMILIES = (
    Family(
        "normal",
        {"mean": "real", "sd": "positive"},
        **NORMAL.shifted(),
        dispersion={"sd": 1},
        guess=lambda sample: sample.mean_sd(),
        moments=lambda mean, sd: (mean, sd * sd, 0, 0),
        lmoments=lambda mean, sd: (mean, sd / math.sqrt(math.pi)),
        exact=normal_exact,
        symmetric=True,
        collapses=True,
    ),
    Family(
        "logistic",
        _LOC_SCALE,
        **LOGISTIC.shifted(),
        dispersion={"scale": 1},
        guess=logistic_guess,
        moments=lambda loc, scale: (loc, (scale * _LOGISTIC_SD) ** 2, 0, 1.2),
        lmoments=lambda loc, scale: (loc, scale),
        symmetric=True,
        collapses=True,
    ),
    Family(
        "laplace",
        _LOC_SCALE,
        **_LAPLACE.shifted(),
        dispersion={"scale": 1},
        guess=_laplace_guess,
        moments=lambda loc, scale: (loc, 2 * scale * scale, 0, 3),
        lmoments=lambda loc, scale: (loc, 0.75 * scale),
        exact=_laplace_exact,
        smoothed=_laplace_smoothed,
        symmetric=True,
        collapses=True,
    ),
    Family(
        "cauchy",
        _LOC_SCALE,
        **_CAUCHY.shifted(),
        dispersion={"scale": 1},
        guess=_cauchy_guess,
        moments=lambda loc, scale: (math.nan,) * 4,
        has_mean=False,
        ridge=_two_equal_clusters,
        rivals=True,
        symmetric=True,
        collapses=True,
    ),
    Family(
        "student_t",
        {**_LOC_SCALE, "df": "reciprocal"},
        lambda x, loc, scale, inverse: student_logpdf((x - loc) / scale, inverse) - jnp.log(scale),
        tails=lambda x, loc, scale, inverse: student_tails((x - loc) / scale, inverse),
        slow_tails=True,
        dispersion={"scale": 1},
        guess=_student_guess,
        moments=_student_moments,
        extremes=lambda sample: ((*sample.mean_sd(), 0.0), (*_cauchy_guess(sample), 1.0)),
        rivals=True,
        symmetric=True,
        collapses=True,
    ),
)
