"""Sorting a sample, and its distribution as far as right censoring lets it be seen."""

from builtins import object as anyone  # PORT
from functools import partial

import jax.numpy as jnp
from jax import Array, lax


def ordered(values: Array, weights: Array, *others: Array, ties: bool = False) -> list[Array]:
    """Some arrays in the order of the values, with the missing ones last and infinite.

    With `ties`, equal values are in the order of the first of the others.
    """
    key = jnp.where(weights > 0, values, jnp.inf)
    level = (key[:-1] == key[1:]) & (others[0][:-1] <= others[0][1:] if ties else True)
    # XLA's sort is slow even for what is in order already.
    key, *others_, weights = lax.cond(
        anyone(~((key[:-1] < key[1:]) | level).all()),
        partial(lax.sort, num_keys=1 + ties),
        tuple,
        (key, *others, weights),
    )
    return [key, weights, *others_]


def product_limit(
    weights: Array, events: Array, extra: float = 0, late: Array | float = 0
) -> Array:
    """The log of Kaplan and Meier's survival after each ordered observation.

    `extra` observations are at risk throughout, and `late` ones have not yet entered.
    """
    at_risk = lax.cumsum(weights, reverse=True) + extra - late
    hazard = jnp.where(events > 0, jnp.minimum(events / at_risk, 1), 0)
    return lax.cumsum(jnp.log1p(-hazard))
