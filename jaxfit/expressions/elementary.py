"""Elementary functions that vectorise, and whose derivatives stay finite where a model does.

In float64, XLA's CPU backend calls the C library once for each value of `pow` and, in some
versions, of `log` and `sin`, at 4 to 15 ns. These are polynomials at about 1 ns, good to 3 ulp.

Where a value has overflowed, or is at a pole, its derivative is taken as zero. That is its limit
whenever the model as a whole is finite there: 1 / (1 + exp(800)), or 0^h at a control dose.
"""

import math
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxfit.arrays.backend import barrier, for_xla_cpu, on_host

# ln 2 and pi / 2 in parts with trailing zeros, whose products with an integer are exact.
_LN2 = (0.6931471803691238, 1.9082149292705877e-10)
_HALF_PI = (1.5707963267341256, 6.077100506303966e-11, 2.0222662487959506e-21)
_MANTISSA_BITS, _BIAS = 52, 1023
_SHIFT = 2.0**_MANTISSA_BITS
"""Added to a small integer, this leaves it in the low bits of the sum."""


def horner(z: Array, coefficients: Sequence[Any]) -> Array:
    """A polynomial, from its coefficients in rising order."""
    total = coefficients[-1] * z + coefficients[-2]
    for coefficient in coefficients[-3::-1]:
        total = total * z + coefficient
    return total


def _nearest(x: Array) -> Array:
    return lax.round(x, lax.RoundingMethod.TO_NEAREST_EVEN)


def _is_native(x: Array) -> bool:
    return x.dtype != jnp.float64 or not for_xla_cpu()


def or_numpy(native: Callable) -> Callable[[Callable], Any]:
    """Let a JAX function serve array code on the host too, where `native` takes its place."""
    return lambda traced: wraps(traced)(lambda *args: (native if on_host() else traced)(*args))


@or_numpy(np.exp)
@jax.custom_jvp
def exp(x: Array) -> Array:
    """e^x, by the (6, 6) Pade approximant on |r| <= ln(2) / 2."""
    if _is_native(x):
        return lax.exp(x)
    # At these limits the exponent bits below are those of zero and of infinity. Results under
    # 5e-308 are flushed to zero, as XLA flushes those under 2e-308.
    x = lax.clamp(-708.5, x, 710.5)
    k = _nearest(x * (1 / math.log(2)))
    r = x - k * _LN2[0] - k * _LN2[1]
    even = horner(r * r, (1, 5 / 44, 1 / 792, 1 / 665280))
    odd = r * horner(r * r, (1 / 2, 1 / 66, 1 / 15840))
    bits = lax.bitcast_convert_type(k + (_SHIFT + _BIAS - 1), jnp.int64) << _MANTISSA_BITS
    # Ending on a division keeps XLA from repeating all this in every loop that uses the result.
    return (even + odd) * lax.bitcast_convert_type(bits, jnp.float64) / (0.5 * (even - odd))


@exp.__wrapped__.defjvp
def _exp_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    value = exp(*primals)
    return value, jnp.where((value > 0) & (value < jnp.inf), value * tangents[0], 0)


@or_numpy(np.log)
@jax.custom_jvp
def log(x: Array) -> Array:
    """ln x, by the series of 2 artanh((m - 1) / (m + 1)) for a mantissa m near one."""
    if _is_native(x):
        return lax.log(x)
    bits = lax.bitcast_convert_type(x, jnp.int64)
    # Adding the bits of 1 and taking off those of sqrt(1/2) puts m between sqrt(1/2) and sqrt(2).
    biased = lax.shift_right_logical(bits + (0x3FF0000000000000 - 0x3FE6A09E667F3BCD), 52)
    m = lax.bitcast_convert_type(bits - ((biased - _BIAS) << _MANTISSA_BITS), jnp.float64)
    k = biased.astype(jnp.int32).astype(jnp.float64) - _BIAS
    s = (m - 1) / (m + 1)
    series = s * horner(s * s, [2 / (2 * i + 1) for i in range(11)])
    edge = jnp.where(x == 0, -jnp.inf, jnp.where(x > 0, x, jnp.nan))
    return barrier(jnp.where((x > 0) & (x < jnp.inf), k * _LN2[0] + (series + k * _LN2[1]), edge))


@log.__wrapped__.defjvp
def _log_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    (x,), (dx,) = primals, tangents
    return log(x), jnp.where(x == 0, 0, dx * divide(jnp.ones_like(x), x))


def _sine(x: Array, half_turns: float) -> Array:
    """sin(x + pi * half_turns), by its series on |r| <= pi / 2, as exact as the rounding of x."""
    whole = _nearest(x * (1 / math.pi) + half_turns)
    k = 2 * (whole - half_turns)
    r = lax.clamp(-1.6, x - k * _HALF_PI[0] - k * _HALF_PI[1] - k * _HALF_PI[2], 1.6)
    series = horner(r * r, [(-1) ** i / math.factorial(2 * i + 1) for i in range(11)])
    return barrier(series * r * _parity(whole))


def _parity(whole: Array) -> Array:
    return 1 - 2 * (whole - 2 * lax.floor(whole / 2))


@jax.custom_jvp
def sin(x: Array) -> Array:
    return lax.sin(x) if _is_native(x) else _sine(x, 0)


@jax.custom_jvp
def cos(x: Array) -> Array:
    return lax.cos(x) if _is_native(x) else _sine(x, 0.5)


sin.defjvps(lambda dx, _, x: cos(x) * dx)
cos.defjvps(lambda dx, _, x: -sin(x) * dx)


def log_size(base: Array) -> Array:
    """ln |base|: the part of a power that can leave the loop when the base is data."""
    return log(jnp.abs(base))


def power(base: Array, size: Array, exponent: Array) -> Array:
    """base^exponent, given `log_size(base)`."""
    size = jnp.where((exponent == 0) & jnp.isinf(size), 0, size)
    fixed = lax.stop_gradient(exponent)
    sign = jnp.where(fixed == lax.floor(fixed), _parity(fixed), jnp.nan)
    return exp(exponent * size) * jnp.where(base < 0, sign, 1)


@or_numpy(np.divide)
@jax.custom_jvp
def divide(top: Array, bottom: Array) -> Array:
    """top / bottom. The derivative does not square `bottom`, which may overflow."""
    return top / bottom


def _divide_jvp(primals: tuple[Array, Array], tangents: tuple) -> tuple[Array, Array]:
    (top, bottom), (d_top, d_bottom) = primals, tangents
    value, inverse = divide(top, bottom), 1 / bottom
    slope = jnp.zeros_like(value)
    if not isinstance(d_top, jax.custom_derivatives.SymbolicZero):
        slope = d_top * inverse
    if not isinstance(d_bottom, jax.custom_derivatives.SymbolicZero):
        slope = slope - value * (d_bottom * inverse)
    return value, jnp.where(_in_range(jnp.abs(inverse)), slope, 0)


divide.__wrapped__.defjvp(_divide_jvp, symbolic_zeros=True)


def scale_down(values: Array, by: Array) -> Array:
    """values / by, for a divisor that all the points share. Multiplying is several times faster."""
    return values * divide(jnp.ones_like(by), by)


def guarded(function: Callable[[Array], Array], pole: bool) -> Callable[[Array], Array]:
    """A function that flattens out at infinity, with a zero derivative there and at a pole at 0."""
    wrapped = jax.custom_jvp(function)

    @wrapped.defjvp
    def _(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
        value, slope = jax.jvp(function, primals, tangents)
        (x,) = primals
        flat = jnp.isinf(x) | jnp.isinf(value) | ((x == 0) & pole)
        return value, jnp.where(flat, 0, slope)

    return wrapped


def _in_range(size: Array) -> Array:
    """Whether a size and its inverse leave room for the other factors of a derivative."""
    largest = float(jnp.finfo(size.dtype).max) ** 0.85
    return (size > 1 / largest) & (size < largest)
