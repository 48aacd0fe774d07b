"""For some built-in models: a path through the nonlinear parameters that passes their optima."""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxfit.curves.outline import Outline
from jaxfit.expressions.elementary import exp, log

_EACH_WAY = 20


def _rates(outline: Outline, x: Array) -> Array:
    """Ascending, from a fall that leaves only the first point to a rise that is only the last."""
    known = outline.used & jnp.isfinite(x)
    low, high = outline.span_of(x, known)
    second, last_but_one = outline.span_of(x, known & (x > low) & (x < high))
    gaps = jnp.clip(jnp.stack([second - low, high - last_but_one]) / (high - low), 1e-8, 1)
    shares = np.linspace(0, 1, _EACH_WAY, dtype=x.dtype)
    falls, rises = 0.2 / (high - low) * exp(log(50 / gaps)[:, None] * shares)
    return jnp.concatenate([-falls[::-1], rises])


def rates(outline: Outline) -> dict[str, Array]:
    return {"B": _rates(outline, outline.x)}


def bases(outline: Outline) -> dict[str, Array]:
    return {"B": exp(_rates(outline, outline.x))}


def lifetimes(outline: Outline) -> dict[str, Array]:
    return {"tau": -1 / _rates(outline, outline.x)}


def powers(outline: Outline) -> dict[str, Array]:
    return {"B": _rates(outline, log(outline.x))}


def saturations(outline: Outline) -> dict[str, Array]:
    """The pole moves from just below the data, through infinity, to just above them."""
    x = jnp.where(outline.x == 0, jnp.nan, outline.x)
    (low, high), found = outline.span_of(x, outline.used & (x == x)), _rates(outline, x)
    return {"km": -jnp.where(found < 0, low, high) - 1 / found}


def densities(outline: Outline) -> dict[str, Array]:
    """Those that pass through the highest point. With no free height, few random ones come near."""
    top = jnp.argmax(jnp.where(outline.used, outline.y, -jnp.inf))
    z = np.linspace(-3, 3, 2 * _EACH_WAY, dtype=outline.y.dtype)
    widths = np.exp(-z * z / 2) / (math.sqrt(2 * math.pi) * outline.y[top])
    return {"S": widths, "M": outline.x[top] - z * widths}


def weibull_peaks(outline: Outline) -> dict[str, Array]:
    """Ever narrower peaks at the largest value. They take a larger shape than is ever drawn."""
    known = outline.used & (outline.x > 0)
    place = outline.x[jnp.argmax(jnp.where(known, jnp.abs(outline.y), -1))]
    gap, _ = outline.span_of(jnp.abs(outline.x - place), known & (outline.x != place))
    shares = np.linspace(0, 1, _EACH_WAY, dtype=place.dtype)
    shapes = 2 * exp(log(1 + 2 * place / gap) * shares)
    return {"a": place * (1 - 1 / shapes) ** (-1 / shapes), "b": shapes}
