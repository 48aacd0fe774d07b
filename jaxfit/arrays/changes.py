"""Derivatives in just those arguments that change. A zero for the others would cost work, and
could meet an infinite slope."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero


def moving(tangents: Any) -> Any:
    """The tangents of a custom rule, with None for each that is known to be zero."""
    return jax.tree.map(
        lambda t: None if isinstance(t, SymbolicZero) or t.dtype == jax.float0 else t, tangents
    )


def change_in(function: Callable, arguments: Any, changes: Any) -> Any:
    """The change in a function's result. `changes` has None for a leaf that stays as it is."""
    leaves, structure = jax.tree.flatten(arguments)
    moves = jax.tree.leaves(jax.tree.map(lambda _, by: by is not None, arguments, changes))

    def vary(values: list) -> Any:
        rest = iter(values)
        whole = [next(rest) if flag else leaf for leaf, flag in zip(leaves, moves, strict=True)]
        return function(*jax.tree.unflatten(structure, whole))

    at = [leaf for leaf, flag in zip(leaves, moves, strict=True) if flag]
    return jax.jvp(vary, (at,), (jax.tree.leaves(changes),))[1]


def differentiable_if(where: Any, values: Any) -> Any:
    """Some arrays, with a derivative only where they are finite and a condition holds.

    Backward, that stops a NaN from going further, which multiplying by zero would not.
    """

    def gate(value: Any) -> Any:
        if not is_real(value):
            return value
        return jnp.where(where & jnp.isfinite(value), value, jax.lax.stop_gradient(value))

    return jax.tree.map(gate, values)


def is_real(value: Any) -> bool:
    """Whether an array is of a type that has derivatives."""
    return bool(jnp.issubdtype(value.dtype, jnp.floating))
