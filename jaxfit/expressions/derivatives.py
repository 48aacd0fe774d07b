"""Derivatives of a vector of observations in each of a few scalar parameters."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxfit.arrays.sums import FEW_PARAMETERS

Function = Callable[[Sequence[Array]], Any]


def along(function: Function, index: int) -> Function:
    """The function that gives (value, derivative in one parameter).

    The other parameters are constants to it, so no work is spent on their zero tangents.
    """

    def with_slope(params: Sequence[Array]) -> tuple[Any, Any]:
        def vary(value: Array) -> Any:
            return function([*params[:index], value, *params[index + 1 :]])

        return jax.jvp(vary, (params[index],), (jnp.ones_like(params[index]),))

    return with_slope


def triangle(function: Function, params: Sequence[Array]) -> tuple[Array, list[Array], list[Array]]:
    """The value, its derivatives, and the lower triangle of its second ones, row by row."""
    slopes, second = [], []
    for i in range(len(params)):
        for j in range(i + 1):
            (value, slope), (_, both) = along(along(function, i), j)(params)
            second.append(both)
        slopes.append(slope)
    return value, slopes, second


def jacobian(
    function: Function, params: Array, reverse_only: bool
) -> tuple[Array, Sequence[Array]]:
    """The values, and their derivative in each parameter."""
    if reverse_only or len(params) > FEW_PARAMETERS:
        differentiate = jax.jacrev if reverse_only else jax.jacfwd
        slopes, values = differentiate(lambda p: (function(list(p)),) * 2, has_aux=True)(params)
        return values, list(slopes.T)
    # The compiler merges the repeated values.
    scalars = list(params)
    pairs = [along(function, index)(scalars) for index in range(len(params))]
    return pairs[0][0], [slope for _, slope in pairs]
