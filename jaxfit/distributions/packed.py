"""A log-likelihood of so many parameters that they are one vector, differentiated backward."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxfit.arrays.linalg import product
from jaxfit.distributions.custom import CustomProblem
from jaxfit.solver.dense import Dense, diagnose_dense
from jaxfit.solver.local import Level, Quadratic
from jaxfit.solver.newton import minimize
from jaxfit.solver.objective import Diagnosis

# The columns of a Hessian that are made at once. Each holds a few copies of the observations.
_COLUMNS = 32
_ITERATIONS = 50


class Packed(CustomProblem):
    """Its Hessian is made a few columns at a time, so memory does not grow as their square."""

    def gradient(self, params: Array) -> Array:
        return jax.grad(lambda params: self.terms(params).sum())(params)

    def equations(self, params: Array, held: Array) -> Any:
        return self.gradient(self._off_bounds(params))[:, None]

    def in_basis(self, params: Array, basis: Array) -> tuple[Level, Array, Array, Array]:
        gradient, bend = jax.linearize(self.gradient, params)
        terms, slopes = jax.linearize(self.terms, params)

        def along(direction: Array) -> tuple[Array, Array]:
            return bend(direction), jnp.square(slopes(direction)).sum()

        bent, spread = lax.map(along, basis.T, batch_size=_COLUMNS)
        level = self.level(terms.sum(), jnp.abs(terms).sum())
        return level, gradient @ basis, product(bent, basis), spread


class Wide(Packed):
    """For still more parameters. An optimiser comes first, and Newton's method finishes."""

    def expand(self, params: Array, scale: Array | None, free: object = None) -> Quadratic:
        level, gradient, hessian = self.penalised(params)
        return Dense(level, gradient, hessian, jnp.sqrt(jnp.abs(jnp.diagonal(hessian))))

    def solve(self) -> Diagnosis:
        start, steps = self.optimise(self.start) if self.optimise else (self.start, 0)
        end = minimize(self.expand, start, self.box, jnp.where(self.status == 0, _ITERATIONS, 0))
        found = diagnose_dense(self.value, end, self.start, self.box)
        return found._replace(iterations=steps + end.iterations)
