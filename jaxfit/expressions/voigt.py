"""The Voigt profile."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxfit.expressions.elementary import horner

_TERMS = 40
_LENGTH = math.sqrt(_TERMS / math.sqrt(2))


def _coefficients() -> list[float]:
    """The Fourier coefficients of exp(-t^2) (L^2 + t^2) at t = L tan(angle / 2)."""
    angles = np.pi * np.arange(1 - 2 * _TERMS, 2 * _TERMS) / (2 * _TERMS)
    t = _LENGTH * np.tan(angles / 2)
    samples = np.exp(-(t**2)) * (_LENGTH**2 + t**2)
    return list(np.cos(np.outer(np.arange(1, _TERMS + 1), angles)) @ samples / (4 * _TERMS))


_COEFFICIENTS = [float(c) for c in _coefficients()]


@jax.custom_jvp
def faddeeva(u: Array, v: Array) -> tuple[Array, Array]:
    """The real and imaginary parts of w(u + iv) for v >= 0, by Weideman's rational series (1994).

    In real arithmetic, which XLA vectorises where it does not complex.
    """
    size = 1 / ((_LENGTH + v) ** 2 + u**2)
    re, im = (_LENGTH + v) * size, u * size  # 1 / (L - iz)
    z_re, z_im = 2 * _LENGTH * re - 1, 2 * _LENGTH * im  # (L + iz) / (L - iz)
    # A real polynomial at a complex point: divide by the quadratic that has it as a root.
    trace, norm = 2 * z_re, z_re**2 + z_im**2
    high, low = (jnp.full_like(trace, value) for value in _COEFFICIENTS[:-3:-1])
    for coefficient in _COEFFICIENTS[-3::-1]:
        high, low = low + trace * high, coefficient - norm * high
    p_re, p_im = 2 * (low + high * z_re), 2 * high * z_im
    q_re, q_im = p_re * re - p_im * im + 1 / math.sqrt(math.pi), p_re * im + p_im * re
    return q_re * re - q_im * im, q_re * im + q_im * re


@faddeeva.defjvp
def _faddeeva_jvp(primals: tuple, tangents: tuple) -> tuple[tuple, tuple]:
    (u, v), (du, dv) = primals, tangents
    re, im = faddeeva(u, v)
    # w' = 2i / sqrt(pi) - 2 z w cancels far from the origin, where its asymptotic series does not.
    z = jax.lax.complex(u, v)
    far = 1j / math.sqrt(math.pi) / z**2 * horner(1 / z**2, (-1, -1.5, -3.75, -13.125, -59.0625))
    near = u**2 + v**2 < 900
    d_re = jnp.where(near, -2 * (u * re - v * im), far.real)
    d_im = jnp.where(near, 2 / math.sqrt(math.pi) - 2 * (u * im + v * re), far.imag)
    return (re, im), (d_re * du - d_im * dv, d_im * du + d_re * dv)


def voigt(x: Array, sigma: Array, gamma: Array) -> Array:
    """The density of a normal (sd |sigma|) plus a Cauchy variable (half-width |gamma|)."""
    width = math.sqrt(2) * jnp.abs(sigma)
    u, v = jnp.broadcast_arrays(x / width, jnp.abs(gamma) / width)
    return faddeeva(u, v)[0] / (math.sqrt(math.pi) * width)
