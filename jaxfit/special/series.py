"""Functions whose plain formulas cancel near some point, with derivatives that do not."""

import math
from collections.abc import Callable, Iterable
from functools import cache, partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxfit.arrays.backend import barrier, for_xla_cpu, xp
from jaxfit.expressions.elementary import divide, exp, horner, log, or_numpy

LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2
# Within these distances of zero the series are used. Beyond, a second derivative of the plain
# formula loses at most four digits.
_EXP_RADIUS, _LOG_RADIUS = 0.5, 0.125


Function = Callable[[Array], Array]


def stepwise(derivative: Callable[[int], Function], order: int = 0) -> Function:
    """A function whose derivative of each order is computed once, in a loop of its own.

    Left to the chain rule, XLA would repeat a long formula in every product that uses it.
    """
    function = jax.custom_jvp(jax.jit(lambda y: barrier(derivative(order)(y))))
    following = cache(lambda: stepwise(derivative, order + 1))
    function.defjvps(lambda dy, _, y: following()(y) * dy)
    return or_numpy(lambda y: derivative(order)(y))(function)


def polynomial(coefficients: Iterable[float]) -> Function:
    """A polynomial, from its coefficients in rising order."""
    return stepwise(partial(_of_series, tuple(coefficients)))


def removable(coefficients: Iterable[float], radius: float, plain: Function) -> Function:
    """A function that is a series near zero, where its plain formula is 0 / 0."""
    series = tuple(coefficients)

    def derivative(order: int) -> Function:
        near, far = _of_series(series, order), _of_formula(plain, order)
        return lambda y: xp.where(abs(y) < radius, near(y), far(y))

    return stepwise(derivative)


def series_power(coefficients: list[float], exponent: float) -> list[float]:
    """The power of a series that begins with 1, by Miller's recurrence."""
    found = [1.0]
    for n in range(1, len(coefficients)):
        terms = (((exponent + 1) * k - n) * coefficients[k] * found[n - k] for k in range(1, n + 1))
        found.append(sum(terms) / n)
    return found


def _of_series(coefficients: tuple[float, ...], order: int) -> Function:
    scaled = [float(math.perm(power, order) * c) for power, c in enumerate(coefficients)]
    return partial(horner, coefficients=scaled[order:])


def _of_formula(plain: Function, order: int) -> Function:
    if not order:
        return plain
    return lambda y: jax.jvp(_of_formula(plain, order - 1), (y,), (jnp.ones_like(y),))[1]


_EXP_1, _EXP_2 = ([1 / math.factorial(k + n) for k in range(16)] for n in (1, 2))
_LOG_1, _LOG_2 = ([(-1) ** k / (k + n) for k in range(20)] for n in (1, 2))
# The Bernoulli numbers B(2k) / (2k (2k - 1)).
_STIRLING = (
    1 / 12,
    -1 / 360,
    1 / 1260,
    -1 / 1680,
    1 / 1188,
    -691 / 360360,
    1 / 156,
    -3617 / 122400,
)
_SHIFT = 10

exp_ratio = removable(_EXP_1, _EXP_RADIUS, lambda y: (exp(y) - 1) * (1 / y))
"""(e^y - 1) / y."""
exp_excess = removable(_EXP_2, _EXP_RADIUS, lambda y: (exp(y) - 1 - y) * (1 / y) ** 2)
"""(e^y - 1 - y) / y^2."""
log_ratio = removable(_LOG_1, _LOG_RADIUS, lambda y: log(1 + y) * (1 / y))
"""ln(1 + y) / y."""
log_deficit = removable(_LOG_2, _LOG_RADIUS, lambda y: (y - log(1 + y)) * (1 / y) ** 2)
"""(y - ln(1 + y)) / y^2."""


def log10(x: Array) -> Array:
    """The logarithm to base ten."""
    return log(x) / math.log(10)


@or_numpy(np.expm1)
@jax.custom_jvp
def expm1(y: Array) -> Array:
    """e^y - 1."""
    if not for_xla_cpu():
        return jnp.expm1(y)
    return barrier(jnp.where(jnp.abs(y) < _EXP_RADIUS, y * horner(y, _EXP_1), exp(y) - 1))


@or_numpy(np.log1p)
@jax.custom_jvp
def log1p(y: Array) -> Array:
    """ln(1 + y)."""
    if not for_xla_cpu():
        return jnp.log1p(y)
    return barrier(jnp.where(jnp.abs(y) < _LOG_RADIUS, y * horner(y, _LOG_1), log(1 + y)))


@jax.custom_jvp
def log_complement(logp: Array) -> Array:
    """ln(1 - p), from ln p."""
    p = exp(logp)
    if not for_xla_cpu():
        return jnp.where(p < 0.5, jnp.log1p(-p), jnp.log(-jnp.expm1(logp)))
    return barrier(jnp.where(p < _LOG_RADIUS, -p * horner(-p, _LOG_1), log(-expm1(logp))))


expm1.__wrapped__.defjvps(lambda dy, _, y: exp(y) * dy)
log1p.__wrapped__.defjvps(lambda dy, _, y: dy * (1 / (1 + y)))


@log_complement.defjvp
def _log_complement_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    (logp,) = primals
    inside = (logp < 0) & (logp > -jnp.inf)
    safe = jnp.where(inside, logp, -1)
    return log_complement(logp), jnp.where(inside, exp(safe) * (1 / expm1(safe)) * tangents[0], 0)


@jax.custom_jvp
def softplus(z: Array) -> Array:
    """ln(1 + e^z)."""
    return jnp.maximum(z, 0) + log1p(exp(-jnp.abs(z)))


@or_numpy(lambda z: 1 / (1 + np.exp(-z)))
@jax.custom_jvp
def expit(z: Array) -> Array:
    """1 / (1 + e^-z)."""
    small = exp(-jnp.abs(z))
    return jnp.where(z < 0, small, 1) / (1 + small)


softplus.defjvps(lambda dz, _, z: expit(z) * dz)
expit.__wrapped__.defjvps(lambda dz, value, z: value * expit(-z) * dz)


def _lifted_stirling(inverse: Array) -> Array:
    # The product a (a + 1) ... (a + 9) takes a up to where the series holds. Its factors pair off.
    a = 1 / inverse
    pair, small = a * (a + 9), 1 / (a + _SHIFT)
    product = pair * (pair + 8) * (pair + 14) * (pair + 18) * (pair + 20)
    lifted = (a - 0.5) * log(1 + _SHIFT * inverse) - log(product * small**_SHIFT) - _SHIFT
    return lifted + small * horner(small * small, _STIRLING)


stirling = removable((c for odd in _STIRLING for c in (0, odd)), 1 / _SHIFT, _lifted_stirling)
"""What ln Gamma(a) has beyond (a - 1/2) ln a - a + ln sqrt(2 pi), as a function of 1 / a."""


def log_gamma(a: Array) -> Array:
    """ln Gamma(a) for a > 0. It runs and compiles several times faster than JAX's."""
    return (a - 0.5) * log(a) - a + LOG_ROOT_TWO_PI + stirling(1 / a)


def deviance(count: Array, mean: Array) -> Array:
    """count ln(count / mean) + mean - count: how far a Poisson log-probability is from its peak."""
    some = count > 0
    safe = jnp.where(some, count, 1)
    ratio = jnp.where(some, mean, 1) * (1 / safe)
    y = (mean - safe) * (1 / safe)
    return jnp.where(some, count * log_gap(jnp.where(some, y, 0), ratio), mean)


@or_numpy(lambda y, ratio: _gap(y, ratio))
@jax.custom_jvp
def log_gap(y: Array, ratio: Array) -> Array:
    """y - ln(1 + y), where `ratio` is 1 + y with all its digits."""
    return _gap(y, ratio)


def _gap(y: Array, ratio: Array) -> Array:
    return barrier(xp.where(abs(y) < _LOG_RADIUS, y * y * horner(y, _LOG_2), y - log(ratio)))


log_gap.__wrapped__.defjvps(
    None, lambda d_ratio, _, y, ratio: y * (d_ratio * divide(jnp.ones_like(y), ratio))
)


def log_peak(count: Array) -> Array:
    """ln(count^count e^-count / count!): that peak."""
    safe = jnp.where(count > 0, count, 1)
    return jnp.where(count > 0, -LOG_ROOT_TWO_PI - log(safe) / 2 - stirling(1 / safe), 0)


def log_poisson(count: Array, mean: Array) -> Array:
    """ln(mean^count e^-mean / count!), for any real count from zero up."""
    return log_peak(count) - deviance(count, mean)


def log_binomial(hits: Array, misses: Array, p: Array, q: Array) -> Array:
    """The binomial log-probability, for real counts and p + q = 1."""
    n = hits + misses
    peak = log_peak(hits) + log_peak(misses) - log_peak(n)
    return peak - deviance(hits, n * p) - deviance(misses, n * q)
