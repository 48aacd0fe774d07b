"""Maximum likelihood as a `Problem`, for any log-likelihood of the observations."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxfit.expressions.derivatives import along
from jaxfit.expressions.program import Program
from jaxfit.inputs.dataset import Dataset, Rule, broken, common_rules, data_status, present
from jaxfit.inputs.parameters import Layout
from jaxfit.solver.linalg import eliminate, epsilon, rank_tolerance, reciprocal, singly
from jaxfit.solver.local import Factored, Level, Quadratic, pinned
from jaxfit.solver.passes import Pass, Plan
from jaxfit.solver.problem import Problem
from jaxfit.solver.sums import sums, symmetric, total

# Up to here each second derivative is its own array. Their number grows as the square.
_FEW_PARAMETERS = 4


@dataclass(frozen=True)
class Likelihood:
    """The description of a likelihood fit."""

    program: Program
    layout: Layout
    inputs: tuple[str, ...]
    """The arrays that the program takes."""

    @property
    def plan(self) -> Plan:
        return Plan(Pass.FAST, tidy=True)

    def rules(self, points: dict[str, Any]) -> list[Rule]:
        return common_rules(points)

    def __call__(self, data: Dataset) -> "LikelihoodProblem":
        return LikelihoodProblem(self, data)


class LikelihoodProblem(Problem):
    """Minus a weighted sum of log-likelihoods, with its exact Hessian."""

    likelihood = True

    def __init__(self, description: Likelihood, data: Dataset) -> None:
        self.data, self.start, self.box = data, data.start, data.box
        self.layout, program = description.layout, description.program
        self.used = present(data.points)
        self.weights = jnp.where(self.used, data.points.get("weights", 1), 0).astype(
            data.start.dtype
        )
        counted = self.used, self.weights, broken(data.points, description.rules)
        self.rows, self.count, faults = sums([a.astype(self.weights.dtype) for a in counted])
        enough = jnp.maximum(self.rows, self.count) >= len(self.layout.free)
        self.status = data_status(data, faults, enough)

        self.inputs = [data.points[name] for name in description.inputs]
        if program.pointwise:
            # A real observation stands in for each missing one, or reverse mode would meet 0 * NaN.
            first = jnp.argmax(self.used)
            self.inputs = [jnp.where(self.used, array, array[first]) for array in self.inputs]
        self._loglik = program.bind(self.inputs, data.consts)
        self._reverse_only = program.reverse_only

    def terms(self, params: Sequence[Array] | Array) -> Array:
        """What each observation adds to the objective."""
        loglik = self._loglik(self.layout.merge(params, self.data.fixed))
        return jnp.where(self.used, -self.weights * loglik, 0)

    def expand(self, params: Array, scale: Array | None) -> Quadratic:
        size, exact, params = len(params), params, self._off_bounds(params)
        if self._reverse_only or size > _FEW_PARAMETERS:
            level, gradient, hessian, _ = self._in_basis(params, jnp.eye(size, dtype=params.dtype))
        else:
            scalars, slopes, bends = list(params), [], []
            for i in range(size):
                for j in range(i + 1):
                    (terms, slope), (_, bend) = along(along(self.terms, i), j)(scalars)
                    bends.append(bend)
                slopes.append(slope)
            totals = sums([terms, jnp.abs(terms), *slopes, *bends])
            level, gradient = self._level(totals[0], totals[1]), jnp.stack(totals[2 : 2 + size])
            hessian = symmetric(totals[2 + size :])
        norms = _own_scale(hessian, gradient**2, level)
        free = None if self.box is None else self._free(exact, gradient)
        convex = (eliminate(hessian, hessian[:, :0], free)[1] >= 0).all()
        # Away from a bowl, Newton's step may point anywhere. A dominant diagonal makes it descend.
        dominant = norms * total(jnp.abs(hessian) * reciprocal(norms))
        curvature = jnp.where(convex | ~np.eye(size, dtype=bool), hessian, jnp.diag(dominant))
        return Quadratic(self._on_bounds(level, exact), gradient, curvature, norms, convex)

    def factor(self, params: Array, scale: Array | None) -> Factored:
        """Diagonalise the Hessian, then compute it again along the directions found.

        The second time a weak direction is combined before anything is squared, so it keeps its
        digits. Negative curvature is mirrored, so that a step goes downhill.
        """
        size, eps = len(params), epsilon(params.dtype)
        identity, inside = jnp.eye(size, dtype=params.dtype), self._off_bounds(params)

        def diagonalize(state: tuple, first: Array) -> tuple[tuple, tuple]:
            basis, inverse, free, lengths = state
            level, slope, hessian, spread = self._in_basis(inside, basis)
            own = _own_scale(hessian, spread, level)
            if self.box is not None:
                free = jnp.where(first, self._free(params, slope), free)
            kept = jnp.where(first, free, True)
            shrink = kept * reciprocal(own)
            values, vectors = singly(jnp.linalg.eigh, _finite(hessian * shrink * shrink[:, None]))
            turned = (basis * shrink) @ vectors, vectors.T @ ((own * kept)[:, None] * inverse)
            # Curvature that no observation's slope backs is that of a bent ridge, not of a bowl.
            backing = spread * reciprocal(own**2)
            bent = (own < 0.03) & (backing < 1e-3 * backing.max())
            idle = ~first & (bent | (own < rank_tolerance(params.dtype)))
            backed = jnp.square(vectors).T @ idle < 0.5
            # Slight negative curvature says nothing of how far to go, so that step is kept short.
            slight = jnp.square(vectors).T @ jnp.where(idle, 1, jnp.clip(own, eps, 1))
            values = jnp.where(values < -(eps**0.5), values * slight**-1.5, values)
            found = level, slope, jnp.where(backed, values, 0), vectors.T @ (slope * shrink * ~idle)
            return (*turned, free, jnp.where(first, own, lengths)), found

        start: tuple = identity, identity, jnp.ones(size, bool), jnp.zeros_like(params)
        state, found = jax.lax.scan(diagonalize, start, jnp.array([True, False]))
        level, gradient = jax.tree.map(lambda both: both[0], found[:2])
        _, inverse, _, lengths = state
        values, slope = found[2][1], found[3][1]
        straight = (jnp.abs(values) < eps**0.5) & (slope**2 > 1e-6 * level.unit)
        roots = jnp.sqrt(jnp.where(straight, 1, jnp.abs(values)))
        columns = (roots[:, None] * inverse * reciprocal(lengths)).T
        convex = ((values >= -(eps**0.5)) & ~straight).all()
        return Factored(
            self._on_bounds(level, params),
            gradient,
            columns,
            slope * reciprocal(roots),
            lengths,
            convex,
        )

    def bend(self, params: Array, step: Array, level: Level) -> Array:
        params = self._off_bounds(params)
        differentiate: Callable = jax.jacrev if self._reverse_only else jax.jacfwd

        def slope(point: Array) -> Array:
            return differentiate(lambda t: self.terms(point + t * step).sum())(0 * level.unit)

        return jnp.diff(jax.vmap(slope)(jnp.stack([params, params + step])))[0]

    def statistics(self, params: Array, level: Level) -> dict[str, Array]:
        return {"objective": level.value, "loglik": -level.value, "n_obs": self.count}

    def untidy(self, params: Array) -> Array:
        return (params * self.start < 0).any()

    def canonical(self, params: Array) -> Array:
        """Give a parameter the sign of its start, if the likelihood does not depend on it."""
        flipped = params * (1 - 2 * jnp.eye(len(params), dtype=params.dtype))
        here, *others = jax.vmap(self.terms)(jnp.vstack([params, flipped]))
        same = (
            jnp.abs(jnp.stack(others) - here) <= 64 * epsilon(here.dtype) * jnp.abs(here).max()
        ).all(axis=1)
        return jnp.where(same & (params * self.start < 0), -params, params)

    def _free(self, params: Array, gradient: Array) -> Array:
        assert self.box is not None
        return ~pinned(params, -gradient, self.box) & (self.box.lower < self.box.upper)

    def _off_bounds(self, params: Array) -> Array:
        """Where to take derivatives. On a bound they may be 0 / 0, as for k ln p at k = p = 0."""
        if self.box is None or self.regular is True:
            return params
        limits = jnp.finfo(params.dtype)
        nudge = jnp.maximum(jnp.abs(params) * limits.eps, limits.tiny**0.4)
        return params + nudge * (params <= self.box.lower) - nudge * (params >= self.box.upper)

    def _on_bounds(self, level: Level, params: Array) -> Level:
        if self.box is None or self.regular is True:
            return level
        return level._replace(value=sums([self.terms(params)])[0])

    def _in_basis(self, params: Array, basis: Array) -> tuple[Level, Array, Array, Array]:
        """Level, gradient, Hessian and sums of squared slopes, along the columns of a basis."""
        differentiate: Callable = jax.jacrev if self._reverse_only else jax.jacfwd

        def terms_at(move: Array) -> tuple[Array, Array]:
            terms = self.terms(params + (basis * move).sum(axis=1))
            return terms, terms

        def gradient_at(move: Array) -> tuple[Array, tuple[Array, Array]]:
            slopes, terms = differentiate(terms_at, has_aux=True)(move)
            return slopes.sum(axis=0), (slopes, terms)

        hessian, (slopes, terms) = differentiate(gradient_at, has_aux=True)(jnp.zeros_like(params))
        level = self._level(terms.sum(), jnp.abs(terms).sum())
        return level, slopes.sum(axis=0), hessian, jnp.square(slopes).sum(axis=0)

    def _level(self, value: Array, size: Array) -> Level:
        # Terms far below one are no true log-likelihoods, or are vanishing without end. Either
        # way, a gain that is small against one is no sign of convergence.
        return Level(value, jnp.minimum(1, size / self.rows), epsilon(value.dtype) * size)


def _own_scale(hessian: Array, squared_slopes: Array, level: Level) -> Array:
    """The root of each diagonal curvature. Where the objective is straight, its slope stands in."""
    size = level.rounding / epsilon(hessian.dtype)
    return jnp.sqrt(jnp.maximum(jnp.abs(jnp.diagonal(hessian)), squared_slopes * reciprocal(size)))


def _finite(matrix: Array) -> Array:
    return jnp.where(jnp.isfinite(matrix), matrix, 0)
