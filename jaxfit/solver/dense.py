"""Newton's method and its verdict for very many parameters, by a matrix library.

Each iteration costs as many gradients as there are parameters, so it only finishes a descent.
"""

from builtins import object as singly  # PORT
from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import cho_solve

from jaxfit.arrays.backend import epsilon
from jaxfit.arrays.linalg import norm, reciprocal
from jaxfit.solver.diagnosis import allowed_gain, held_by_bounds, verdict
from jaxfit.solver.local import Box, Quadratic, clip, within
from jaxfit.solver.newton import End
from jaxfit.solver.objective import Diagnosis
from jaxfit.solver.status import Status

Objective = Callable[[Array], Array]
# A rise of the objective below this share of its unit counts as none.
_LEVEL = 1e-3


class Dense(Quadratic):
    """A `Quadratic` whose step is NaN until the damping has made the curvature positive."""

    __slots__ = ()

    @property
    def least_damping(self) -> float:
        return _null(self.norms)

    def solve(self, ridge: Array, free: Array | None) -> tuple[Array, Array]:
        shrink = reciprocal(self.norms) * (1 if free is None else free)
        damping = jnp.where(shrink > 0, jnp.square(ridge * shrink), 1)
        scaled = self.curvature * shrink * shrink[:, None] + jnp.diag(damping)

        def factor_and_solve(matrix: Array, right: Array) -> tuple[Array, Array]:
            lower = jnp.linalg.cholesky(matrix)
            return cho_solve((lower, True), right), jnp.diagonal(lower) ** 2

        step, pivots = singly(factor_and_solve, scaled, -self.gradient * shrink)
        return step * shrink, ((damping <= 0.1 * pivots) | (shrink == 0)).all()


def diagnose_dense(objective: Objective, end: End, origin: Array, box: Box | None) -> Diagnosis:
    """Tell an optimum from a ridge, from a slope without end, and from a failure."""
    local, params, held = end.local, end.params, held_by_bounds(end, box)
    finite = jnp.isfinite(local.level.value + local.curvature.sum() + local.gradient.sum())
    shrink = jnp.where(finite & ~held, reciprocal(local.norms), 0)
    # A held parameter's direction is stiffer than any other can be, so it does not mix with them.
    stiff = 2.0 * len(params)
    scaled = jnp.where(finite, local.curvature, 0) * shrink * shrink[:, None]
    values, vectors = singly(jnp.linalg.eigh, scaled + jnp.diag(held * stiff).astype(params.dtype))
    null = jnp.abs(values) <= _null(params)
    inverses = jnp.where(null | (values > 0.75 * stiff), 0, jnp.abs(values) ** -0.5)
    root = shrink[:, None] * vectors * inverses

    weak = ~held & (jnp.square(vectors) @ null.astype(params.dtype) > epsilon() ** 0.5)
    slopes = vectors.T @ (shrink * local.gradient)
    gain = (jnp.square(slopes) / jnp.maximum(jnp.abs(values), _null(params))).sum()
    stationary = finite & (gain <= allowed_gain(end)) & ((values > 0) | null).all()

    # `runs_away` would take four more descents. These signs need only values of the objective.
    levels_off = (_levels_off(objective, end, root, box) & ~held & ~weak).any()
    endless = stationary & (levels_off | _worse_behind(objective, end, origin, weak))
    endless |= finite & _vanishes(objective, end, origin, box)
    status = jnp.where(endless, Status.NO_OPTIMUM, verdict(stationary, held, weak))
    return Diagnosis(params, local.level, status, root, stationary & ~held & ~weak, weak)


def _vanishes(objective: Objective, end: End, origin: Array, box: Box | None) -> Array:
    """Whether all the terms go to zero together, as when a line separates the classes."""
    level, onward = end.local.level, clip(2 * end.params - origin, box)
    return (level.dispersion < 1e-4) & (objective(onward) <= level.value)


def _worse_behind(objective: Objective, end: End, origin: Array, weak: Array) -> Array:
    """Whether the weak parameters are on the way to infinity. A ridge would be level both ways."""
    level, travel = end.local.level, jnp.where(weak, end.params - origin, 0)
    behind, ahead = (objective(end.params + k * travel) - level.value for k in (-1, 1))
    return (behind > _LEVEL * level.dispersion) & (ahead < _LEVEL * level.dispersion)


def _levels_off(objective: Objective, end: End, root: Array, box: Box | None) -> Array:
    """For each parameter, whether a move of one standard error along its profile costs nothing."""
    moves = (root @ root.T) * (reciprocal(norm(root)) * jnp.sqrt(end.local.level.dispersion))[
        :, None
    ]

    def is_free(move: Array) -> Array:
        there = end.params + move
        rise = objective(there) - end.local.level.value
        return within(there, box) & (rise < _LEVEL * end.local.level.dispersion)

    return lax.map(is_free, jnp.vstack([moves, -moves]), batch_size=32).reshape(2, -1).any(axis=0)


def _null(vector: Array) -> float:
    """A curvature that rounding can account for, in a matrix with ones on its diagonal."""
    return 10 * len(vector) ** 0.5 * epsilon()
