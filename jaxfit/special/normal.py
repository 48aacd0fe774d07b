"""The tails of the normal distribution. In JAX 0.10, `log_ndtr` is 3% off near 8."""

import importlib
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy import special
from numpy.polynomial import chebyshev

from jaxfit.expressions.elementary import log, or_numpy
from jaxfit.special.series import LOG_ROOT_TWO_PI, log_complement, polynomial

Tails = tuple[Array, Array]
"""The log probabilities of a value up to some point, and of a value beyond it."""

_PIVOT = 5.0


def _in_scipy(name: str) -> Callable[[Array], Array]:
    # Imported late: it takes longer than all of jaxfit.
    return lambda x: getattr(importlib.import_module("scipy.special"), name)(x)


ndtr = or_numpy(_in_scipy("ndtr"))(special.ndtr)
"""The standard normal distribution function."""
ndtri = or_numpy(_in_scipy("ndtri"))(special.ndtri)
"""Its inverse."""


def _scaled_mills(t: float) -> float:
    z = _PIVOT * (1 + t) / (1 - t)
    if z < 2:
        return (z + 1) * math.erfc(z / math.sqrt(2)) * math.exp(z * z / 2) * math.sqrt(math.pi / 2)
    fraction = 0.0
    for k in range(150, 0, -1):
        fraction = k / (z + fraction)
    return (z + 1) / (z + fraction)


# (z + 1) times Mills' ratio is smooth in t = (z - pivot) / (z + pivot), right up to z = infinity.
_NODES = chebyshev.chebpts1(64)
_MILLS = polynomial(
    chebyshev.cheb2poly(chebyshev.chebfit(_NODES, np.vectorize(_scaled_mills)(_NODES), 23))
)


def mills(z: Array) -> Array:
    """The tail beyond z >= 0 divided by the density at z."""
    return _MILLS(1 - 2 * _PIVOT / (z + _PIVOT)) * (1 / (z + 1))


def normal_logpdf(z: Array) -> Array:
    """The standard normal log density."""
    return -z * z / 2 - LOG_ROOT_TWO_PI


def from_smaller(tail: Array, is_upper: Array) -> Tails:
    """Both tails, from the log of the one that is known to all its digits."""
    other = log_complement(tail)
    return jnp.where(is_upper, other, tail), jnp.where(is_upper, tail, other)


def normal_tails(z: Array) -> Tails:
    """The tails of the standard normal."""
    size = jnp.where(z > 0, z, -z)
    return from_smaller(normal_logpdf(size) + log(mills(size)), z > 0)


def z_score(logcdf: Array, logsf: Array) -> Array:
    """The standard normal value that has these tails."""
    upper = logsf < logcdf
    return jnp.where(upper, 1, -1) * _beyond(jnp.where(upper, logsf, logcdf))


@jax.custom_jvp
def _beyond(tail: Array) -> Array:
    """The z >= 0 with a log tail, even if the tail itself would underflow."""
    far = jnp.sqrt(-2 * tail - log(-4 * math.pi * tail))
    for _ in range(2):
        far += (normal_logpdf(far) + log(mills(far)) - tail) * mills(far)
    return jnp.where(tail < -80, jnp.where(tail == -jnp.inf, jnp.inf, far), -ndtri(jnp.exp(tail)))


_beyond.defjvps(lambda d_tail, z, _: -mills(z) * d_tail)
