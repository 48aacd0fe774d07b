"""Newton's method and its verdict for very many parameters, by a matrix library.

Each iteration costs as many gradients as there are parameters, so it only finishes a descent.
"""

from typing import Any

from jaxfit.arrays.backend import Array, epsilon, xp
from jaxfit.arrays.columns import as_candidates, as_columns, as_float, join, repeat, width
from jaxfit.arrays.linalg import (
    apply,
    cholesky,
    diag,
    diagonal,
    eigh,
    norm,
    outer_square,
    reciprocal,
    solve_lower,
    transpose,
)
from jaxfit.arrays.loops import for_each
from jaxfit.arrays.sums import all_of, any_of, total
from jaxfit.solver.diagnosis import allowed_gain, held_by_bounds, verdict
from jaxfit.solver.local import Quadratic, clip, within
from jaxfit.solver.newton import End
from jaxfit.solver.objective import Diagnosis, Objective
from jaxfit.solver.status import Status

# A rise of the objective below this share of its dispersion counts as none.
_LEVEL = 1e-3
# The parameters whose profiles are tried at once. Each holds two copies of the observations.
_PROFILES = 16


class Dense(Quadratic):
    """A `Quadratic` whose step is NaN until the damping has made the curvature positive."""

    __slots__ = ()

    @property
    def least_damping(self) -> float:
        return _null(self.norms)

    def solve(self, ridge: Array, free: Array | None) -> tuple[Array, Array]:
        shrink = reciprocal(self.norms) * (1 if free is None else free)
        damping = xp.where(shrink > 0, xp.square(ridge * shrink), 1)
        lower = cholesky(self.curvature * shrink * shrink[:, None] + diag(damping))
        step = solve_lower(lower, solve_lower(lower, -(self.gradient * shrink)[:, None]), True)
        return step[:, 0] * shrink, all_of((damping <= 0.1 * diagonal(lower) ** 2) | (shrink == 0))


def diagnose_dense(objective: Objective, end: End) -> Diagnosis:
    """Tell an optimum from a ridge, from a slope without end, and from a failure."""
    local, params, held = end.local, end.params, held_by_bounds(end, objective.box)
    finite = xp.isfinite(local.level.value + total(total(local.curvature) + local.gradient))
    shrink = xp.where(finite & ~held, reciprocal(local.norms), 0)
    # A held parameter's direction is stiffer than any other can be, so it does not mix with them.
    stiff = 2.0 * len(params)
    values, vectors = eigh(
        local.curvature * shrink * shrink[:, None] + diag(as_float(held) * stiff)
    )
    null = abs(values) <= _null(params)
    inverses = xp.where(null | (values > 0.75 * stiff), 0, abs(values) ** -0.5)
    root = shrink[:, None] * vectors * inverses

    weak = ~held & (apply(xp.square(vectors), null) > epsilon() ** 0.5)
    slopes = apply(transpose(vectors), shrink * local.gradient)
    gain = total(xp.square(slopes) / xp.maximum(abs(values), _null(params)))
    stationary = finite & (gain <= allowed_gain(end)) & all_of((values > 0) | null)

    # `runs_away` would take four more descents. These signs need only values of the objective.
    levels_off = _levels_off(objective, end, root, ~held & ~weak)
    endless = stationary & (levels_off | _worse_behind(objective, end, weak))
    endless |= finite & _vanishes(objective, end)
    status = xp.where(endless, Status.NO_OPTIMUM, verdict(stationary, held, weak))
    determined = stationary & ~held & ~weak
    return Diagnosis(params, local.level, status, root, determined, weak, end.iterations)


def _vanishes(objective: Objective, end: End) -> Array:
    """Whether all the terms go to zero together, as when a line separates the classes."""
    level, onward = end.local.level, clip(2 * end.params - objective.start, objective.box)
    return (level.dispersion < 1e-4) & (objective.value(onward) <= level.value)


def _worse_behind(objective: Objective, end: End, weak: Array) -> Array:
    """Whether the weak parameters are on the way to infinity. A ridge would be level both ways."""
    level, travel = end.local.level, xp.where(weak, end.params - objective.start, 0)
    behind, ahead = (objective.value(end.params + k * travel) - level.value for k in (-1, 1))
    return (behind > _LEVEL * level.dispersion) & (ahead < _LEVEL * level.dispersion)


def _levels_off(objective: Objective, end: End, root: Array, among: Array) -> Array:
    """Whether for some parameter a move of one standard error along its profile costs nothing."""
    level, size, count = end.local.level, len(root), width(end)
    moves = outer_square(root) * reciprocal(norm(root)) * xp.sqrt(level.dispersion)
    each = repeat(objective, 2 * _PROFILES)

    def try_block(block: Any, found: Array) -> Array:
        rows = xp.minimum(block * _PROFILES + xp.arange(_PROFILES), size - 1)
        there = end.params[:, None] + join([moves[:, rows], -moves[:, rows]], 1)
        there = as_columns(there, count)
        values = xp.where(within(there, each.box), each.value(there), xp.inf)
        rises = as_candidates(values, 2 * _PROFILES, count) - level.value
        return found | any_of((rises < _LEVEL * level.dispersion) & join([among[rows]] * 2))

    return for_each(-(-size // _PROFILES), try_block, xp.zeros(count, bool))


def _null(vector: Array) -> float:
    """A curvature that rounding can account for, in a matrix with ones on its diagonal."""
    return 10 * len(vector) ** 0.5 * epsilon()
