"""Derivatives of the library's own functions of scalars, each of which is traced only once."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache

import jax
import jax.numpy as jnp

from jaxfit.arrays.backend import Array, for_xla_cpu, using_jax
from jaxfit.arrays.columns import positions
from jaxfit.expressions.jet import Jet
from jaxfit.expressions.program import Traced, trace

Function = Callable[[Sequence[Array], Sequence[Array]], Array]
"""A hashable JAX function of some scalar inputs and some scalar variables."""


def jet_of(function: Function, inputs: Sequence[Array], variables: int, safely: bool) -> Jet:
    """The function at the points of its inputs."""
    traced = _traced(function, len(inputs), variables, jax.enable_x64.value, for_xla_cpu())
    return Jet(traced.program, inputs, [const[..., None] for const in traced.consts], safely)


def vector_jet(
    function: Function, size: int, inputs: Sequence[Array], variables: int, safely: bool
) -> Jet:
    """A function with so many results, which take the place of the points."""
    return jet_of(_Component(function), [positions(size), *inputs], variables, safely)


@dataclass(frozen=True)
class _Component:
    function: Function

    def __call__(self, inputs: Sequence[Array], variables: Sequence[Array]) -> Array:
        found, *others = self.function(inputs[1:], variables)
        for index, other in enumerate(others, 1):
            found = jnp.where(inputs[0] == index, other, found)
        return found


@lru_cache(maxsize=256)
def _traced(function: Function, inputs: int, variables: int, double: bool, tuned: bool) -> Traced:
    with using_jax(plainly=not tuned):
        return trace(lambda *args: function(args[:inputs], args[inputs:]), inputs, variables, None)
