"""The built-in families."""

import math

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy import special

from jaxfit.distributions.family import COUNTS, POSITIVE, Family, Sample
from jaxfit.expressions.elementary import exp, log

_LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2
# The standard deviation of the logarithm of a unit exponential variable, and minus its mean.
_GUMBEL_SD, _EULER = math.pi / math.sqrt(6), 0.5772156649015329
# From here on, asymptotic forms are exact to rounding, and the plain ones cancel or are slow.
_LARGE_COUNT = 10_000


def _normal_logpdf(x: Array, mean: Array, sd: Array) -> Array:
    return -jnp.square((x - mean) / sd) / 2 - (jnp.log(sd) + _LOG_ROOT_TWO_PI)


@jax.custom_jvp
def _normal_tail(z: Array) -> Array:
    """log P(Z > z). In JAX 0.10, `log_ndtr` is 3% off near 8, and its second derivative drifts."""
    tail = special.erfc(jnp.abs(z) / math.sqrt(2)) / 2
    far = -(z**2) / 2 - _LOG_ROOT_TWO_PI - jnp.log(z + _hazard_excess(z))
    return jnp.where(z > 10, far, jnp.where(z > 0, jnp.log(tail), jnp.log1p(-tail)))


@_normal_tail.defjvp
def _normal_tail_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    (z,) = primals
    value = _normal_tail(z)
    near = jnp.exp(-(jnp.minimum(z, 10) ** 2) / 2 - _LOG_ROOT_TWO_PI - jnp.maximum(value, -60))
    return value, -jnp.where(z > 10, z + _hazard_excess(z), near) * tangents[0]


def _hazard_excess(z: Array) -> Array:
    """The normal hazard minus z, for z >= 10, by Laplace's continued fraction."""
    z, fraction = jnp.where(z > 10, z, 10), jnp.zeros_like(z)
    for k in range(12, 0, -1):
        fraction = k / (z + fraction)
    return fraction


def _weibull_logsf(x: Array, scale: Array, shape: Array) -> Array:
    return -jnp.exp(shape * jnp.log(x / scale))


def _weibull_logpdf(x: Array, scale: Array, shape: Array) -> Array:
    power = shape * jnp.log(x / scale)
    return jnp.log(shape) - jnp.log(x) + power - jnp.exp(power)


def _weibull_guess(sample: Sample) -> tuple[Array, Array]:
    """The shape from the spread of the logarithms, and the best scale for that shape."""
    largest = sample.values.max()
    logs = log(sample.values / largest)
    shape = _GUMBEL_SD / sample.moments(logs)[1]
    shape = jnp.where(jnp.isfinite(shape), shape, 1)
    exposure = (sample.weights * exp(shape * logs)).sum()
    return largest * (exposure / sample.exact.sum()) ** (1 / shape), shape


def _fwe_logsf(x: Array, mu: Array, sigma: Array) -> Array:
    return -jnp.exp(mu * x - sigma * (1 / x))


def _fwe_logpdf(x: Array, mu: Array, sigma: Array) -> Array:
    power = mu * x - sigma * (1 / x)
    return jnp.log(mu + sigma * (1 / x) ** 2) + power - jnp.exp(power)


def _fwe_guess(sample: Sample) -> tuple[Array, Array]:
    """Give mu x - sigma / x about the mean and spread of the log of an exponential variable.

    The log-likelihood is concave, so this only has to be of the right size.
    """
    x = sample.values
    balance = sample.mean(x) / sample.mean(1 / x)
    mu = _GUMBEL_SD / sample.moments(x - balance / x)[1]
    # One far value must not start in the doubly exponential tail, which Newton leaves slowly.
    mu = jnp.minimum(mu, 3 / (x - balance / x).max().clip(min=x.max() * 1e-12))
    return mu, mu * balance + _EULER * jnp.minimum(1 / sample.mean(1 / x), mu * balance)


def _poisson_logpmf(k: Array, rate: Array) -> Array:
    # Around the saturated model, so that large counts cancel once and not in each iteration.
    safe = jnp.maximum(k, 1)
    stirling = -_LOG_ROOT_TWO_PI - jnp.log(safe) / 2 - 1 / (12 * safe)
    saturated = jnp.where(
        k > _LARGE_COUNT, stirling, k * jnp.log(safe) - k - special.gammaln(k + 1)
    )
    return k * jnp.log(jnp.where(k > 0, rate / safe, 1)) + (k - rate) + saturated


@jax.custom_jvp
def _poisson_logsf(k: Array, rate: Array) -> Array:
    """log P(X > k)."""
    large = k > _LARGE_COUNT
    small = _small_count_logsf(jnp.where(large, 0, k), jnp.where(large, 1, rate))
    return jnp.where(large, _large_count_logsf(k, rate), small)


def _large_count_logsf(k: Array, rate: Array) -> Array:
    """Two terms of Temme's uniform expansion, where a sum would take some sqrt(k) terms."""
    a = k + 1
    u = (rate - a) / a
    near = jnp.abs(u) < 3e-3
    series = u * (1 - u * (1 / 3 - u * (7 / 36 - u * 73 / 540)))
    eta = jnp.where(near, series, jnp.sign(u) * jnp.sqrt(2 * (u - jnp.log(rate / a))))
    first = jnp.where(near, -1 / 3 + eta / 12 - 2 * eta**2 / 135, 1 / u - 1 / eta)
    second = jnp.where(near, -1 / 540 - eta / 288, eta**-3 - u**-3 - u**-2 - 1 / (12 * u))
    tail, slope = jax.jvp(_normal_tail, (-eta * jnp.sqrt(a),), (jnp.ones_like(eta),))
    return tail + jnp.log1p((first + second / a) / jnp.sqrt(a) * slope)


def _small_count_logsf(k: Array, rate: Array) -> Array:
    """Below the mean by the complement, and above it by a sum that cannot underflow."""

    def add_term(state: tuple) -> tuple:
        j, term, total = state
        term = term * rate / j
        return j + 1, term, total + term

    def unfinished(state: tuple) -> Array:
        return (rate < k + 1) & (state[1] > jnp.finfo(rate.dtype).eps * state[2])

    one = jnp.ones_like(k + rate)
    total = lax.while_loop(unfinished, add_term, (k + 2 * one, one, one))[2]
    above = _poisson_logpmf(k + 1, rate) + jnp.log(total)
    return jnp.where(rate < k + 1, above, jnp.log1p(-special.gammaincc(k + 1, rate)))


@_poisson_logsf.defjvp
def _poisson_logsf_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    value = _poisson_logsf(*primals)
    return value, jnp.exp(_poisson_logpmf(*primals) - value) * tangents[1]


def _poisson_guess(sample: Sample) -> tuple[Array]:
    return (sample.mean(sample.values + (sample.exact == 0)),)


FAMILIES = {
    family.name: family
    for family in (
        Family(
            "normal",
            ("mean", "sd"),
            _normal_logpdf,
            lambda x, mean, sd: _normal_tail((x - mean) / jnp.where(sd > 0, sd, jnp.nan)),
            lambda sample: sample.moments(sample.values),
            "mean",
            positive=("sd",),
            collapses=True,
        ),
        Family(
            "weibull",
            ("scale", "shape"),
            _weibull_logpdf,
            _weibull_logsf,
            _weibull_guess,
            "scale",
            POSITIVE,
            positive=("scale", "shape"),
            collapses=True,
        ),
        Family(
            "fwe",
            ("mu", "sigma"),
            _fwe_logpdf,
            _fwe_logsf,
            _fwe_guess,
            "sigma",
            POSITIVE,
            positive=("mu", "sigma"),
            limits={"mu": (0, math.inf), "sigma": (0, math.inf)},
            collapses=True,
        ),
        Family(
            "poisson",
            ("rate",),
            _poisson_logpmf,
            _poisson_logsf,
            _poisson_guess,
            "rate",
            COUNTS,
            positive=("rate",),
            limits={"rate": (0, math.inf)},
        ),
    )
}
