"""What the end of a descent is worth: its status and the root of its covariance."""

from typing import Any

from jaxfit.arrays.backend import Array, barrier, epsilon, finfo, xp
from jaxfit.arrays.columns import (
    as_float,
    join,
    positions,
)
from jaxfit.arrays.linalg import (
    apply,
    diag,
    eliminate,
    inverse_root,
    rank_tolerance,
    reciprocal,
    svd,
    transpose,
)
from jaxfit.arrays.loops import map_candidates
from jaxfit.arrays.sums import all_of, any_of, greatest, total
from jaxfit.solver.local import Box, Factored, Level, Quadratic, clip, pinned
from jaxfit.solver.newton import End, tolerance
from jaxfit.solver.objective import Diagnosis, Objective
from jaxfit.solver.status import Status

# A parameter is visible if the objective is still quadratic in it at this many times the floor.
_VISIBLE = 1e3


def certify(objective: Objective, end: End) -> Diagnosis:
    """Pass an optimum of a `Quadratic` that is clearly one. Anything else is `NOT_CONVERGED`."""
    local, params, box = end.local, end.params, objective.box
    held, dispersion = held_by_bounds(end, box), local.level.dispersion
    # A bound can switch parameters off, as a height of zero does the place and width of a peak.
    idle = any_of(held) & ~held & (local.norms == 0) & (not objective.likelihood)
    out = held | idle
    root, pivots = inverse_root(local.curvature, None if box is None else ~out)
    whitened = barrier(apply(transpose(root), local.gradient))
    gain, floor = total(xp.square(whitened)), local.floor(params)

    inflation = total(xp.square(root * local.norms[:, None]), 1)
    sound = all_of(out | ((pivots > 0) & (inflation * len(params) < epsilon() ** -0.5)))
    if objective.likelihood and objective.regular is not True:
        # Beside a curved ridge, the Hessian along it is in proportion to the gradient left.
        sound &= (greatest(inflation) * xp.sqrt(gain / dispersion) < 0.01) | ~end.converged
    visible = out | objective.regular | (xp.square(params * local.norms) > _VISIBLE * floor)
    close = gain <= 2 * tolerance() * dispersion + 100 * floor
    convex = True if local.convex is None else local.convex
    ok = end.converged & close & sound & convex & all_of(visible) & _resolved(objective, end)
    ok = barrier(ok)

    # The step that is left costs nothing, and is worth a digit or two.
    polished = clip(params - apply(root, whitened), box)
    ridge = xp.zeros_like(ok)
    if objective.likelihood and box is not None:
        ridge = _ridge_meets_bound(local, held & (box.lower < box.upper), held)
    status = xp.where(ridge | any_of(idle), Status.UNIDENTIFIED, ok_status(held))
    return Diagnosis(
        xp.where(ok, polished, params),
        local.level,
        xp.where(ok, status, Status.NOT_CONVERGED),
        root,
        ok & ~out & ~ridge,
        ~(sound & visible) | ridge | (ok & idle),
        end.iterations,
        final=ok & ridge,
    )


def _ridge_meets_bound(local: Quadratic, touching: Array, held: Array) -> Array:
    """Whether a parameter that nothing presses against its bound could leave it at no cost."""
    slight = 100 * tolerance() * local.level.dispersion * local.norms**2
    loose = touching & (local.gradient**2 <= slight)
    free = ~held | loose
    pivots = eliminate(local.curvature, local.curvature[:, :0], free)[1]
    return any_of(loose) & any_of(free & (abs(pivots) < 1e-4 * local.norms**2))


def diagnose(objective: Objective, end: End) -> Diagnosis:
    """Tell an optimum from a ridge and from a failure, at the end of a careful descent."""
    local, params, size = end.local, end.params, len(end.params)
    held = held_by_bounds(end, objective.box)
    finite = xp.isfinite(local.level.value + total(local.norms) + total(total(local.columns)))
    invisible = ~held & ~_visible(objective, end)
    columns = xp.where((held | invisible | ~finite)[:, None], 0, local.columns)
    # A held parameter gets a direction of its own, so that it does not count as a null one. It is
    # longer than any of the others can be, so that it does not mix with them.
    directions, values, rotation = svd(join([columns, diag(as_float(held) * 2 * size)], 1))

    null = values <= rank_tolerance()
    inverses = xp.where(null | (positions(size) < held.sum(0)), 0, 1 / values)
    root = directions * inverses * (~held * reciprocal(local.norms))[:, None]
    # Rounding tilts a null direction toward the others by about epsilon times the conditioning.
    tilt = rank_tolerance() / xp.where(null, 1, values).min(0)
    weak = ~held & (greatest(abs(directions) * null, 1) > xp.clip(tilt, 1e-7, 0.01))

    shares = apply(rotation[:, : len(local.residual)], local.residual)
    level = total(xp.square(xp.where(null, 0, shares))) <= allowed_gain(end)
    # A model with corners has no gradient to vanish, but is minimised exactly.
    stationary = local.convex & level if isinstance(local, Factored) else end.converged
    resolved = _resolved(objective, end)
    stationary = finite & stationary & resolved
    status = verdict(stationary, held, weak)
    status = xp.where(xp.logical_not(resolved) & level, Status.NO_OPTIMUM, status)
    determined, softest = stationary & ~held & ~weak, abs(directions[:, -1]) > 0.05
    weak = xp.where(any_of(weak), weak, softest)
    return Diagnosis(params, local.level, status, root, determined, weak, end.iterations)


def _resolved(objective: Objective, end: End) -> Any:
    """False for a density that has narrowed to the rounding of its own parameters.

    There no step can gain anything, and yet it is no optimum. A curve may pass through its data.
    """
    local = end.local
    return not objective.likelihood or local.floor(end.params) < 0.1 + 2 * local.level.rounding


def allowed_gain(end: End) -> Array:
    """How much a further step may still promise, at a point that counts as stationary."""
    local = end.local
    return tolerance() ** 0.6 * local.level.dispersion + _VISIBLE * local.floor(end.params)


def verdict(stationary: Array, held: Array, weak: Array) -> Array:
    """The status at the end of a descent, given the parameters that are held or undetermined."""
    status = xp.where(any_of(weak), Status.UNIDENTIFIED, ok_status(held))
    return xp.where(stationary, status, Status.NOT_CONVERGED)


def ok_status(held: Array) -> Array:
    """The status of an optimum."""
    return xp.where(any_of(held), Status.AT_BOUND, Status.OK)


def held_by_bounds(end: End, box: Box | None) -> Array:
    """Which parameters a bound holds. One that merely touches its bound, with no effect, is not."""
    if box is None:
        return xp.zeros(end.params.shape, bool)
    touching = (end.params <= box.lower) | (end.params >= box.upper)
    gradient = end.local.gradient
    pulled_in = pinned(end.params, gradient, box) & (box.lower < box.upper)
    return touching & ~pulled_in & ((gradient != 0) | (end.local.norms > 0))


def _visible(objective: Objective, end: End) -> Array:
    """Which parameters can change the objective by more than rounding, as their curvature says.

    A derivative is no proof: that of the width of a peak of height 1e-31 looks sound once scaled.
    So take the shortest step that should show, and see whether it does.
    """
    shows = follows_curvature(objective, end, diag(reciprocal(end.local.norms)))
    return (end.local.norms > 0) & (objective.regular | shows)


def follows_curvature(objective: Objective, end: End, directions: Array, rise: Any = 0) -> Array:
    """For each column of unit curvature, whether a step one way or the other bears that out.

    The step is as long as it takes to show above rounding, and to cause this `rise`.
    """
    size = len(end.params)
    expected = rise + _VISIBLE * end.local.floor(end.params) + float(finfo().tiny) ** 0.9
    steps = transpose(directions * xp.sqrt(expected))

    def measure(step: Array, objective: Objective, params: Array, level: Level) -> Array:
        return objective.curvature_along(params, step, level)

    found = map_candidates(measure, join([steps, -steps]), objective, end.params, end.local.level)
    shows = (found > expected / 4) & (found < 4 * expected)
    return shows[:size] | shows[size:]
