"""Maximum likelihood as a `Problem`, for any log-likelihood of the observations."""

from abc import abstractmethod
from builtins import object as Problem  # PORT
from builtins import object as singly  # PORT
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxfit.arrays.backend import barrier, epsilon
from jaxfit.arrays.linalg import for_each_row, rank_tolerance, reciprocal
from jaxfit.arrays.sums import greatest, sums, symmetric
from jaxfit.expressions.derivatives import jacobian
from jaxfit.inputs.dataset import Dataset, Rule, broken, data_status, filled, present
from jaxfit.solver.local import Factored, Level, Quadratic, pinned


class LikelihoodProblem(Problem):
    """Minus a weighted sum of log-likelihoods, with its exact Hessian."""

    likelihood = True
    checks_fixed = False
    """Whether the subclass knows which fixed values are allowed."""
    undefined_on_bounds = False
    """Whether derivatives may be 0 / 0 on a bound, as for k ln p at k = p = 0."""

    def survey(
        self, data: Dataset, rules: Callable[[dict], list[Rule]], needed: int, pointwise: bool
    ) -> dict[str, Array]:
        """Count the observations and set the status. Returns their arrays, fit for arithmetic."""
        self.start, self.used = data.start, present(data.points)
        self.weights = jnp.where(self.used, data.points.get("weights", 1), 0).astype(
            self.start.dtype
        )
        counted = self.used, self.weights, broken(data.points, rules)
        self.rows, self.count, faults = sums([a.astype(self.weights.dtype) for a in counted])
        self.status = data_status(
            data, faults, jnp.maximum(self.rows, self.count) >= needed, self.checks_fixed
        )
        return filled(data.points, self.used) if pointwise else data.points

    @abstractmethod
    def terms(self, params: Sequence[Array] | Array) -> Array:
        """What each observation adds to the objective."""

    @abstractmethod
    def derivatives(self, params: Array) -> tuple[Level, Array, Array]:
        """Level, gradient and Hessian."""

    @abstractmethod
    def in_basis(self, params: Array, basis: Array) -> tuple[Level, Array, Array, Array]:
        """Those along the columns of a basis, and the sums of the terms' squared slopes."""

    def value(self, params: Array) -> Array:
        (value,) = sums([self.terms(params)])
        return value + self.penalty.value(params) if self.penalty else value

    def penalised(self, params: Array) -> tuple[Level, Array, Array]:
        """The `derivatives`, with those of any penalty."""
        level, gradient, hessian = self.derivatives(self._off_bounds(params))
        if penalty := self.penalty:
            gradient, hessian = (
                gradient + penalty.gradient(params),
                hessian + penalty.hessian(params),
            )
            level = penalty.raised(level, params)
        return level, gradient, hessian

    def expand(self, params: Array, scale: Array | None, free: Any = None) -> Quadratic:
        """The curvature is made positive in the `free` parameters: by default, those off bounds."""
        level, gradient, hessian = self.penalised(params)
        norms = _own_scale(hessian, gradient**2, level)
        if free is None and self.box is not None:
            free = self._free(params, gradient)
        lift = _lift(hessian, norms, free)
        curvature, convex = hessian + jnp.diag(lift), (lift == 0).all()
        return Quadratic(self._on_bounds(level, params), gradient, curvature, norms, convex)

    def factor(self, params: Array, scale: Array | None) -> Factored:
        """Diagonalise the Hessian, then compute it again along the directions found.

        The second time a weak direction is combined before anything is squared, so it keeps its
        digits. Negative curvature is mirrored, so that a step goes downhill.
        """
        size, eps = len(params), epsilon()
        identity, inside = jnp.eye(size, dtype=params.dtype), self._off_bounds(params)

        def diagonalize(state: tuple, first: Array) -> tuple[tuple, tuple]:
            basis, inverse, free, lengths = state
            level, slope, hessian, spread = self.in_basis(inside, basis)
            if self.penalty:
                pull, stiffness = self.penalty.in_basis(params, basis)
                level, slope = self.penalty.raised(level, params), slope + pull
                hessian, spread = hessian + stiffness, spread + jnp.abs(jnp.diagonal(stiffness))
            own = _own_scale(hessian, spread, level)
            if self.box is not None:
                free = jnp.where(first, self._free(params, slope), free)
            kept = jnp.where(first, free, True)
            # Curvature that no observation's slope backs is that of a bent ridge, not of a bowl.
            backing = spread * reciprocal(own**2)
            bent = (own < 0.03) & (backing < 1e-3 * backing.max())
            idle = ~first & (bent | (own < rank_tolerance(params.dtype)))
            shrink = kept * reciprocal(own)
            live = shrink * ~idle
            values, vectors = singly(jnp.linalg.eigh, _finite(hessian * live * live[:, None]))
            turned = (basis * shrink) @ vectors, vectors.T @ ((own * kept)[:, None] * inverse)
            backed = jnp.square(vectors).T @ idle < 0.5
            # Slight negative curvature says nothing of how far to go, so that step is kept short.
            slight = jnp.square(vectors).T @ jnp.where(idle, 1, jnp.clip(own, eps, 1))
            values = jnp.where(values < -(eps**0.5), values * slight**-1.5, values)
            found = level, slope, jnp.where(backed, values, 0), vectors.T @ (slope * live)
            return (*turned, free, jnp.where(first, own, lengths)), found

        start: tuple = identity, identity, jnp.ones(size, bool), jnp.zeros_like(params)
        state, found = jax.lax.scan(diagonalize, start, jnp.array([True, False]))
        level, gradient = jax.tree.map(lambda both: both[0], found[:2])
        _, inverse, _, lengths = state
        values, slope = found[2][1], found[3][1]
        straight = (jnp.abs(values) < eps**0.5) & (slope**2 > 1e-6 * level.dispersion)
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
        differentiate: Callable = jax.jacrev if self.reverse_only else jax.jacfwd

        def slope(point: Array) -> Array:
            return differentiate(lambda t: self.terms(point + t * step).sum())(0 * level.dispersion)

        bend = jnp.diff(jax.vmap(slope)(jnp.stack([params, params + step])))[0]
        return bend + self.penalty.bend(params, step) if self.penalty else bend

    def equations(self, params: Array, held: Array) -> Sequence[Array]:
        return jacobian(self.terms, self._off_bounds(params), self.reverse_only)[1]

    def curvature(self, params: Array, basis: Array) -> tuple[Level, Array]:
        level, _, hessian, _ = self.in_basis(self._off_bounds(params), basis)
        return level, hessian

    def statistics(self, params: Array, level: Level) -> dict[str, Array]:
        return {"objective": level.value, "loglik": -level.value, "n_obs": self.count}

    def _free(self, params: Array, gradient: Array) -> Array:
        assert self.box is not None
        return ~pinned(params, -gradient, self.box) & (self.box.lower < self.box.upper)

    def _off_bounds(self, params: Array) -> Array:
        if self.box is None or not self.undefined_on_bounds:
            return params
        limits = jnp.finfo(params.dtype)
        nudge = jnp.maximum(jnp.abs(params) * limits.eps, limits.tiny**0.4)
        return params + nudge * (params <= self.box.lower) - nudge * (params >= self.box.upper)

    def _on_bounds(self, level: Level, params: Array) -> Level:
        if self.box is None or not self.undefined_on_bounds:
            return level
        return level._replace(value=self.value(params))

    def summed(
        self, terms: Array, slopes: Sequence[Array], bends: Sequence[Array]
    ) -> tuple[Level, Array, Array]:
        """`derivatives`, from those of each term. The bends are a lower triangle."""
        value, size, *totals = sums([terms, jnp.abs(terms), *slopes, *bends])
        count = len(slopes)
        return self.level(value, size), jnp.stack(totals[:count]), symmetric(totals[count:])

    def level(self, value: Array, size: Array) -> Level:
        # Terms far below one are no true log-likelihoods, or are vanishing without end. Either
        # way, a gain that is small against one is no sign of convergence.
        return Level(value, jnp.minimum(1, size / self.rows), epsilon() * size)


def _own_scale(hessian: Array, squared_slopes: Array, level: Level) -> Array:
    """The root of each diagonal curvature. Where the objective is straight, its slope stands in."""
    size = level.rounding / epsilon()
    return jnp.sqrt(jnp.maximum(jnp.abs(jnp.diagonal(hessian)), squared_slopes * reciprocal(size)))


def _lift(hessian: Array, norms: Array, free: Array | None) -> Array:
    """What to add to the diagonal so that Newton's step descends: zero in a bowl.

    This is Gill and Murray's modified Cholesky factorisation, which raises a pivot just enough to
    keep the factor small. So it follows a narrow valley, as a dominant diagonal would not.
    """
    index, shrink = (
        np.arange(len(norms)),
        barrier(reciprocal(norms) * (1 if free is None else free)),
    )

    def clear(k: int | Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        work, lift = state
        pivot, row = work[k, k], jnp.where(index > k, work[k], 0)
        needed = jnp.maximum(jnp.abs(pivot), greatest(row * row) / (1 + 1e-6))
        work = work - row[:, None] * (row * reciprocal(needed))
        return barrier((work, jnp.where(index == k, needed - pivot, lift)))

    state = barrier(hessian * shrink * shrink[:, None]), jnp.zeros_like(norms)
    return for_each_row(len(norms), clear, state)[1] * norms**2


def _finite(matrix: Array) -> Array:
    return jnp.where(jnp.isfinite(matrix), matrix, 0)
