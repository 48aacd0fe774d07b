"""Order statistics without sorting, which in XLA costs as much as twenty iterations of a fit."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxfit.arrays.sums import maxima, mean_where, sums


class _Bracket(NamedTuple):
    low: Array
    high: Array
    """Two of the values, with the two that are sought between them or equal to them."""
    cut: Array
    found: Array
    passes: Array


def order_statistic(values: Array, rank: Array, guess: Array) -> Array:
    """The value at a rank counted from zero, interpolated if the rank is fractional.

    The values are zero or more, and infinite if missing. With a good guess this takes one pass.
    """
    whole = jnp.floor(rank)
    low, high = split_at(values, whole + 1, guess)
    return jnp.where(rank == whole, low, low + (rank - whole) * (high - low))


def split_at(
    values: Array, share: Array, guess: Array, weights: Array | float = 1.0
) -> tuple[Array, Array]:
    """The values on either side of a cut with this much weight below it. They may be the same."""

    return _split_at(values, share, guess, jnp.asarray(weights, values.dtype))


@jax.custom_jvp
def _split_at(values: Array, share: Array, guess: Array, weights: Array) -> tuple[Array, Array]:
    def narrow(bracket: _Bracket) -> _Bracket:
        under = values <= bracket.cut
        (count,) = sums([under.astype(values.dtype) * weights])
        below, above = maxima(
            [jnp.where(under, values, -jnp.inf), jnp.where(under, -jnp.inf, -values)]
        )
        low = jnp.where(count < share, -above, jnp.where(count == share, below, bracket.low))
        high = jnp.where(count > share, below, jnp.where(count == share, -above, bracket.high))
        # Near the median of sizes, ranks grow about in proportion. Bisection makes sure.
        cut = jnp.where(count >= share, high, low) * share / (count + 0.5)
        inside = (cut > low) & (cut < high) & ((bracket.passes < 4) | (low == 0) | jnp.isinf(high))
        middle = jnp.where(low > 0, jnp.sqrt(low) * jnp.sqrt(high), high / 2)
        cut = jnp.where(inside, cut, jnp.where(middle < high, middle, low))
        found = (count == share) | ~(low < high) | (bracket.passes > len(values))
        return _Bracket(low, high, cut, found, bracket.passes + 1)

    start = _Bracket(
        0 * share, jnp.inf + 0 * share, guess, jnp.zeros((), bool), jnp.zeros((), jnp.int32)
    )
    low, high, *_ = lax.while_loop(lambda bracket: ~bracket.found, narrow, start)
    return low, high


@_split_at.defjvp
def _split_at_jvp(primals: tuple, tangents: tuple) -> tuple:
    ends = _split_at(*primals)
    return ends, tuple(mean_where(primals[0] == end, tangents[0]) for end in ends)
