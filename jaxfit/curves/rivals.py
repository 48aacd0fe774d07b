"""For some built-in models: other uses of a fit's weakest term, which may suit the data better."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxfit.arrays.backend import barrier
from jaxfit.arrays.linalg import eliminate
from jaxfit.arrays.sums import gram, sums, total
from jaxfit.curves.outline import Outline
from jaxfit.expressions.elementary import exp

# Lifetimes as shares of the range of x: a fall over the first points, and rises over the last.
_EDGES = (0.01, -0.02, -0.07)


def two_decays(outline: Outline, params: dict[str, Array]) -> tuple[dict[str, Array], Array]:
    """Curves with one decay for both, and a term for one end; and about their sums of squares."""
    low, high = outline.span_of(outline.x)
    along, span = (outline.x - low) * (1 / (high - low)), high - low
    rate = _common_rate(outline, params) * span
    decay = exp(jnp.minimum(rate, 0) - rate * along)
    edges = [exp(((edge < 0) - along) * (1 / edge)) for edge in _EDGES]
    # With its slope in the rate as a column, the common decay can follow to first order.
    columns = [jnp.ones_like(along), decay, -along * decay, *edges, outline.centred]
    products = gram([outline.curve.keep(outline.root * column) for column in columns])
    shares, _ = eliminate(products[:3, :3], products[:3, 3:])
    left = products[3:, 3:] - total(products[:3, 3:, None] * shares[:, None, :], 0)
    heights = left[-1, :-1] / jnp.diagonal(left)[:-1]
    _, height, slope = shares[:, -1:] - shares[:, :-1] * heights
    lifetimes = {
        "tau1": span / (rate + slope / height),
        "tau2": span * np.array(_EDGES, span.dtype),
    }
    return lifetimes, left[-1, -1] - heights * left[-1, :-1]


def _common_rate(outline: Outline, params: dict[str, Array]) -> Array:
    """How fast the curve falls for each unit of its height, by regression."""
    rates, root = [1 / params[f"tau{k}"] for k in (1, 2)], outline.root
    terms = [
        barrier(outline.curve.keep(root * params[f"amplitude{k}"] * exp(-outline.x * rate)))
        for k, rate in enumerate(rates, 1)
    ]
    height, fall = terms[0] + terms[1], terms[0] * rates[0] + terms[1] * rates[1]
    w, h, f, hh, hf = sums([root**2, root * height, root * fall, height**2, height * fall])
    return (w * hf - h * f) / (w * hh - h**2)
