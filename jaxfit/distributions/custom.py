"""A log-likelihood that the user wrote."""

from collections.abc import Callable, Sequence
from typing import Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxfit.arrays.backend import epsilon
from jaxfit.distributions.problem import LikelihoodObjective
from jaxfit.expressions.derivatives import triangle
from jaxfit.expressions.program import Program
from jaxfit.inputs.dataset import Dataset, common_rules
from jaxfit.inputs.parameters import Layout
from jaxfit.solver.local import Level

# Up to here each second derivative is its own array. Their number grows as the square.
_FEW_PARAMETERS = 4


class CustomProblem(LikelihoodObjective):
    """A likelihood of which nothing is known but its program."""

    undefined_on_bounds = True

    def __init__(
        self, program: Program, layout: Layout, inputs: tuple[str, ...], data: Dataset
    ) -> None:
        self.fixed, self.box, self.layout, self._program = data.fixed, data.box, layout, program
        points = self.survey(data, common_rules, len(layout.free), program.pointwise)
        self._arguments = [points[name] for name in inputs], data.consts
        self._loglik, self.reverse_only = program.bind(*self._arguments), program.reverse_only

    def differentiable(self, report: dict[str, Array]) -> Self:
        self._loglik = self._program.bind_safely(*self._arguments)
        return self

    def terms(self, params: Sequence[Array] | Array) -> Array:
        merge = self.layout.joined if self._program.packed else self.layout.merge
        loglik = self._loglik(merge(params, self.fixed))
        return -self.weights * jnp.where(self.used, loglik, 0)

    def derivatives(self, params: Array) -> tuple[Level, Array, Array]:
        size = len(params)
        if self.reverse_only or self._program.packed or size > _FEW_PARAMETERS:
            return self.in_basis(params, jnp.eye(size, dtype=params.dtype))[:3]
        return self.summed(*triangle(self.terms, list(params)))

    def in_basis(self, params: Array, basis: Array) -> tuple[Level, Array, Array, Array]:
        differentiate: Callable = jax.jacrev if self.reverse_only else jax.jacfwd

        def terms_at(move: Array) -> tuple[Array, Array]:
            terms = self.terms(params + (basis * move).sum(axis=1))
            return terms, terms

        def gradient_at(move: Array) -> tuple[Array, tuple[Array, Array]]:
            slopes, terms = differentiate(terms_at, has_aux=True)(move)
            return slopes.sum(axis=0), (slopes, terms)

        hessian, (slopes, terms) = differentiate(gradient_at, has_aux=True)(jnp.zeros_like(params))
        level = self.level(terms.sum(), jnp.abs(terms).sum())
        return level, slopes.sum(axis=0), hessian, jnp.square(slopes).sum(axis=0)

    def untidy(self, params: Array) -> Array:
        return (params * self.start < 0).any()

    def canonical(self, params: Array) -> Array:
        """Give a parameter the sign of its start, if the likelihood does not depend on it."""
        flipped = params * (1 - 2 * jnp.eye(len(params), dtype=params.dtype))
        here, *others = jax.vmap(self.terms)(jnp.vstack([params, flipped]))
        same = (jnp.abs(jnp.stack(others) - here) <= 64 * epsilon() * jnp.abs(here).max()).all(
            axis=1
        )
        return jnp.where(same & (params * self.start < 0), -params, params)
