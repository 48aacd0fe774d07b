"""The step to which readings were rounded, found from the readings themselves without sorting."""

from builtins import object as anyone  # PORT

import jax.numpy as jnp
from jax import Array, lax

from jaxfit.arrays.selection import order_statistic
from jaxfit.arrays.sums import maxima

# A reading within this share of a step from a grid point is on the grid.
_ON_GRID = 1e-3
# Readings that span more steps than this count as continuous.
_MOST_STEPS = 1e5


def resolution(y: Array, used: Array, count: Array) -> Array:
    """The step between readings that are rounded or mostly equal. Zero for continuous ones."""
    y, count = lax.stop_gradient((y, count))
    heights = jnp.where(used, y + maxima([jnp.where(used, -y, -jnp.inf)])[0], 0)
    # If most readings are equal, two of them are neighbours or have a missing one between them.
    may_tie = (used[1:] & ((y[1:] == y[:-1]) | ~used[:-1])).any() | (used[-1] & (y[-1] == y[0]))
    beside_ties = lax.cond(
        anyone(may_tie), lambda: _step_from_mode(heights, used, count), lambda: 0 * count
    )
    return jnp.maximum(_common_divisor(heights), beside_ties)


def _common_divisor(heights: Array) -> Array:
    """The greatest step of which all are multiples, by Euclid's algorithm, or zero."""

    def least(values: Array, above: Array | float) -> Array:
        return -maxima([jnp.where(values > above, -values, -jnp.inf)])[0]

    finest = maxima([heights])[0] / _MOST_STEPS

    def divide(pair: tuple[Array, Array]) -> tuple[Array, Array]:
        step = pair[1]
        return step, least(jnp.abs(heights - step * jnp.round(heights / step)), _ON_GRID * step)

    step, remainder = lax.while_loop(
        lambda pair: (pair[1] > finest) & jnp.isfinite(pair[1]),
        divide,
        (0 * finest, least(heights, _ON_GRID * finest)),
    )
    return jnp.where(jnp.isinf(remainder), step, 0)


def _step_from_mode(heights: Array, used: Array, count: Array) -> Array:
    """If most readings are equal, the lower quartile of the others' distances from them, or zero.

    Outliers that lie off the grid leave no common divisor, but do not change this.
    """
    median = order_statistic(jnp.where(used, heights, jnp.inf), jnp.floor(count / 2), 0 * count)
    distances = jnp.where(used & (heights != median), jnp.abs(heights - median), jnp.inf)
    others = jnp.isfinite(distances).sum(dtype=count.dtype)
    quartile = order_statistic(distances, jnp.floor(jnp.maximum(others - 1, 0) / 4), 0 * count)
    return jnp.where((others > 0) & (others < count / 2), quartile, 0)
