"""The step to which readings were rounded, found from the readings themselves."""

from jaxfit.arrays.backend import Array, stop_gradient, xp
from jaxfit.arrays.loops import iterate, update
from jaxfit.arrays.selection import order_statistic
from jaxfit.arrays.sums import any_of, maxima, sums

# A reading within this share of a step from a grid point is on the grid.
_ON_GRID = 1e-3
# Readings that span more steps than this count as continuous.
_MOST_STEPS = 1e5


def resolution(y: Array, used: Array, count: Array) -> Array:
    """The step between readings that are rounded or mostly equal. Zero for continuous ones."""
    y, count = stop_gradient((y, count))
    heights = xp.where(used, y + maxima([xp.where(used, -y, -xp.inf)])[0], 0)
    # If most readings are equal, two of them are neighbours or have a missing one between them.
    may_tie = any_of(used[1:] & ((y[1:] == y[:-1]) | ~used[:-1])) | (used[-1] & (y[-1] == y[0]))
    return update(may_tie, _allowing_outliers, _common_divisor(heights), heights, used, count)


def _common_divisor(heights: Array) -> Array:
    """The greatest step of which all are multiples, by Euclid's algorithm, or zero."""

    def least(values: Array, above: Array) -> Array:
        return -maxima([xp.where(values > above, -values, -xp.inf)])[0]

    def divide(pair: tuple[Array, Array], heights: Array, _: Array) -> tuple[Array, Array]:
        step = pair[1]
        return step, least(abs(heights - step * xp.round(heights / step)), _ON_GRID * step)

    def is_divisible(pair: tuple[Array, Array], _: Array, finest: Array) -> Array:
        return (pair[1] > finest) & xp.isfinite(pair[1])

    finest = maxima([heights])[0] / _MOST_STEPS
    first = 0 * finest, least(heights, _ON_GRID * finest)
    step, remainder = iterate(divide, is_divisible, first, heights, finest)
    return xp.where(xp.isinf(remainder), step, 0)


def _allowing_outliers(step: Array, heights: Array, used: Array, count: Array) -> Array:
    """If most readings are equal, at least the lower quartile of the others' distances from them.

    Outliers that lie off the grid leave no common divisor, but do not change this.
    """
    median = order_statistic(xp.where(used, heights, xp.inf), xp.floor(count / 2))
    differs = used & (heights != median)
    (others,) = sums([differs])
    distances = xp.where(differs, abs(heights - median), xp.inf)
    quartile = order_statistic(distances, xp.floor(xp.maximum(others - 1, 0) / 4))
    return xp.maximum(step, xp.where((others > 0) & (others < count / 2), quartile, 0))
