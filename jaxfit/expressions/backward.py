"""Making a function of observations safe to differentiate backward.

Models and likelihoods are full of branches that are infinite where they are not taken: 0^h at a
control dose, or the density at an open end. Forward, `where` drops those. Backward, each meets a
zero and makes a NaN. So partial derivatives are taken forward, and only their sum is transposed.
"""

from collections.abc import Callable
from functools import cache, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxfit.arrays.changes import change_in, moving
from jaxfit.expressions.derivatives import along

Function = Callable[[list[Array], list[Any]], list[Array]]
"""Of `narrow` arguments, each a scalar or a vector whose every element affects the same element of
the results alone, and of `wide` ones, which are any arrays."""


def backward_safe(function: Function) -> Function:
    """The same function. A partial derivative that is not finite is taken as zero."""

    @cache
    def plain(order: tuple[int, ...]) -> Function:
        """The partial derivatives in each of some narrow arguments in turn."""
        if not order:
            return jax.jit(function)
        lower, index = plain(order[:-1]), order[-1]

        def slopes(narrow: list[Array], wide: list[Any]) -> list[Array]:
            return along(lambda moved: lower(list(moved), wide), index)(narrow)[1]

        return jax.jit(slopes)

    @cache
    def safe(order: tuple[int, ...]) -> Function:
        def rule(primals: tuple, changes: tuple) -> tuple[list[Array], list[Array]]:
            values, (narrow, wide), parts = safe(order)(*primals), moving(changes), []
            for index, change in enumerate(narrow):
                if change is not None:
                    slopes = safe(tuple(sorted((*order, index))))(*primals)
                    parts.append([jnp.where(jnp.isfinite(s), s, 0) * change for s in slopes])
            if jax.tree.leaves(wide):
                parts.append(change_in(plain(order), primals, ([None] * len(narrow), wide)))
            parts = parts or [list(map(jnp.zeros_like, values))]
            return values, [reduce(jnp.add, own) for own in zip(*parts, strict=True)]

        def values(narrow: list[Array], wide: list[Any]) -> list[Array]:
            # Under vmap a value and its tangent must be batched alike, and a partial derivative
            # may not depend on every argument. So each is made to, in a way that XLA removes.
            always = reduce(jnp.logical_or, [np.True_, *((a != a).any() for a in (*narrow, *wide))])
            return [jnp.where(always, value, 0) for value in plain(order)(narrow, wide)]

        wrapped = jax.custom_jvp(values)
        wrapped.defjvp(rule, symbolic_zeros=True)
        return wrapped

    return safe(())
