"""Order statistics of each dataset.

NumPy sorts. In XLA a sort costs as much as twenty iterations of a fit, so there they are bracketed
by passes over the values.
"""

from typing import Any, NamedTuple

import jax
import numpy as np

from jaxfit.arrays.backend import Array, on_host, xp
from jaxfit.arrays.columns import as_float, pick, spread, width
from jaxfit.arrays.loops import iterate
from jaxfit.arrays.sums import maxima, mean_where, sums


def order_statistic(values: Array, rank: Any, guess: Any = 0.0) -> Array:
    """The value at a rank counted from zero, interpolated if the rank is fractional.

    The values are zero or more, and infinite if missing. With a good guess XLA takes one pass.
    """
    whole = xp.floor(rank)
    low, high = split_at(values, whole + 1, guess)
    return xp.where(rank == whole, low, low + (rank - whole) * (high - low))


def split_at(
    values: Array, share: Any, guess: Any = 0.0, weights: Array | None = None
) -> tuple[Array, Array]:
    """The values on either side of a cut with this much weight below it. They may be the same.

    The values are as for `order_statistic`, and the weights are one unless given.
    """
    count = width(values, share, guess, weights)
    if on_host():
        return _split_by_sorting(spread(values, count), share, weights)
    share, guess = spread((as_float(share), as_float(guess)), count)
    return _split_by_bracketing(values, share, guess, as_float(1 if weights is None else weights))


def _split_by_sorting(values: Array, share: Any, weights: Array | None) -> tuple[Array, Array]:
    if weights is None or np.ndim(weights) == 0:
        ordered, share = np.sort(values, 0), share / (1 if weights is None else weights)
        ranks = np.ceil(share) - 1, np.floor(share)
    else:
        order = np.argsort(values, 0)
        ordered = pick(values, order)
        below = np.cumsum(pick(np.broadcast_to(weights, values.shape), order), 0, np.float64)
        ranks = (below < share).sum(0), (below <= share).sum(0)
    low, high = spread(ranks, values.shape[-1])
    last = len(values) - 1
    return tuple(pick(ordered, np.clip(rank.astype(int), 0, last)) for rank in (low, high))


class _Bracket(NamedTuple):
    low: Array
    high: Array
    """Two of the values, with the two that are sought between them or equal to them."""
    cut: Array
    found: Array
    passes: Array


@jax.custom_jvp
def _split_by_bracketing(
    values: Array, share: Array, guess: Array, weights: Array
) -> tuple[Array, Array]:
    zero = xp.zeros_like(share)
    start = _Bracket(zero, zero + xp.inf, guess, zero > 0, zero.astype(xp.int32))
    return iterate(_narrow, lambda bracket, *_: ~bracket.found, start, values, share, weights)[:2]


@_split_by_bracketing.defjvp
def _split_jvp(primals: tuple, tangents: tuple) -> tuple:
    ends = _split_by_bracketing(*primals)
    return ends, tuple(mean_where(primals[0] == end, tangents[0]) for end in ends)


def _narrow(bracket: _Bracket, values: Array, share: Array, weights: Array) -> _Bracket:
    under = values <= bracket.cut
    (count,) = sums([under.astype(values.dtype) * weights])
    below, above = maxima([xp.where(under, values, -xp.inf), xp.where(under, -xp.inf, -values)])
    low = xp.where(count < share, -above, xp.where(count == share, below, bracket.low))
    high = xp.where(count > share, below, xp.where(count == share, -above, bracket.high))
    # Near the median of sizes, ranks grow about in proportion. Bisection makes sure.
    cut = xp.where(count >= share, high, low) * share / (count + 0.5)
    inside = (cut > low) & (cut < high) & ((bracket.passes < 4) | (low == 0) | xp.isinf(high))
    middle = xp.where(low > 0, xp.sqrt(low) * xp.sqrt(high), high / 2)
    cut = xp.where(inside, cut, xp.where(middle < high, middle, low))
    found = (count == share) | ~(low < high) | (bracket.passes > len(values))
    return _Bracket(low, high, cut, found, bracket.passes + 1)
