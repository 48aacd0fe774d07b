"""Order statistics without sorting, which in XLA costs as much as twenty iterations of a fit."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxfit.solver.sums import maxima, sums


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

    def narrow(bracket: _Bracket) -> _Bracket:
        under = values <= bracket.cut
        (count,) = sums([under.astype(values.dtype)])
        below, above = maxima(
            [jnp.where(under, values, -jnp.inf), jnp.where(under, -jnp.inf, -values)]
        )
        low = jnp.where(
            count < whole + 1, -above, jnp.where(count == whole + 1, below, bracket.low)
        )
        high = jnp.where(
            count > whole + 1, below, jnp.where(count == whole + 1, -above, bracket.high)
        )
        # Near the median of sizes, ranks grow about in proportion. Bisection makes sure.
        cut = jnp.where(count > whole, high, low) * (whole + 1) / (count + 0.5)
        inside = (cut > low) & (cut < high) & ((bracket.passes < 4) | (low == 0) | jnp.isinf(high))
        middle = jnp.where(low > 0, jnp.sqrt(low) * jnp.sqrt(high), high / 2)
        cut = jnp.where(inside, cut, jnp.where(middle < high, middle, low))
        found = (count == whole + 1) | ~(low < high) | (bracket.passes > len(values))
        return _Bracket(low, high, cut, found, bracket.passes + 1)

    start = _Bracket(
        0 * rank, jnp.inf + 0 * rank, guess, jnp.zeros((), bool), jnp.zeros((), jnp.int32)
    )
    low, high, *_ = lax.while_loop(lambda bracket: ~bracket.found, narrow, start)
    return jnp.where(rank == whole, low, low + (rank - whole) * (high - low))
