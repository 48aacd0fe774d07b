"""What the end of a descent is worth: its status and the root of its covariance."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.linalg import solve_triangular

from jaxfit.solver.linalg import eliminate, epsilon, rank_tolerance, reciprocal, singly
from jaxfit.solver.local import Box, Quadratic, clip, pinned
from jaxfit.solver.newton import End, tolerance
from jaxfit.solver.piecewise import Piecewise
from jaxfit.solver.problem import Diagnosis, Problem
from jaxfit.solver.status import Status
from jaxfit.solver.sums import MANY_PARAMETERS, once, total

# A parameter is visible if the objective is still quadratic in it at this many times the floor.
_VISIBLE = 1e3


def certify(problem: Problem, end: End) -> Diagnosis:
    """Pass a plainly regular optimum of a `Quadratic`. Anything else is `NOT_CONVERGED`."""
    local, params = end.local, end.params
    size, held = len(params), held_by_bounds(end, problem.box)
    free = None if problem.box is None else ~held
    root, pivots = inverse_root(local.curvature, free)
    whitened = once(total(root * local.gradient[:, None], 0))
    gain, floor = jnp.square(whitened).sum(), local.floor(params)

    inflation = total(jnp.square(root * local.norms[:, None]))
    sound = (held | ((pivots > 0) & (inflation * size < epsilon(params.dtype) ** -0.5))).all()
    if problem.likelihood and problem.regular is not True:
        # Beside a curved ridge, the Hessian along it is in proportion to the gradient left.
        sound &= (inflation.max() * jnp.sqrt(gain / local.level.unit) < 0.01) | ~end.converged
    visible = held | problem.regular | (jnp.square(params * local.norms) > _VISIBLE * floor)
    close = gain <= 2 * tolerance(params.dtype) * local.level.unit + 100 * floor
    convex = True if local.convex is None else local.convex
    ok = once(end.converged & close & sound & convex & visible.all() & _resolved(problem, end))

    # The step that is left costs nothing, and is worth a digit or two.
    polished = clip(params - total(root * whitened), problem.box)
    status, ridge = ok_status(held), jnp.zeros((), bool)
    if problem.likelihood and problem.box is not None:
        ridge = _ridge_meets_bound(local, held & (problem.box.lower < problem.box.upper), held)
    return Diagnosis(
        jnp.where(ok, polished, params),
        local.level,
        jnp.where(ok, jnp.where(ridge, Status.UNIDENTIFIED, status), Status.NOT_CONVERGED),
        root,
        ok & ~held & ~ridge,
        ~(sound & visible) | ridge,
    )


def _ridge_meets_bound(local: Quadratic, touching: Array, held: Array) -> Array:
    """Whether a parameter that nothing presses against its bound could leave it at no cost."""
    loose = touching & (
        local.gradient**2 <= 100 * tolerance(local.norms.dtype) * local.level.unit * local.norms**2
    )
    free = ~held | loose
    pivots = eliminate(local.curvature, local.curvature[:, :0], free)[1]
    return loose.any() & (free & (jnp.abs(pivots) < 1e-4 * local.norms**2)).any()


def diagnose(problem: Problem, end: End) -> Diagnosis:
    """Tell an optimum from a ridge and from a failure, on the careful pass's model."""
    local, params = end.local, end.params
    held = held_by_bounds(end, problem.box)
    finite = jnp.isfinite(local.level.value + local.norms.sum() + local.columns.sum())
    invisible = ~held & ~_visible(problem, end)
    columns = jnp.where((held | invisible | ~finite)[:, None], 0, local.columns)
    # A held parameter gets a direction of its own, so that it does not count as a null one. It is
    # longer than any of the others can be, so that it does not mix with them.
    columns = jnp.hstack([columns, jnp.diag(held.astype(params.dtype) * 2 * len(params))])
    directions, values, rotation = singly(partial(jnp.linalg.svd, full_matrices=False), columns)
    null = values <= rank_tolerance(params.dtype)
    inverses = jnp.where(null | (np.arange(len(params)) < held.sum()), 0, 1 / values)
    root = directions * inverses * (~held * reciprocal(local.norms))[:, None]

    # Rounding tilts a null direction toward the others by about epsilon times the conditioning.
    tilt = rank_tolerance(params.dtype) / jnp.where(null, 1, values).min()
    weak = ~held & ((jnp.abs(directions) * null).max(axis=1) > jnp.clip(tilt, 1e-7, 0.01))
    shares = (rotation[:, : len(local.residual)] * local.residual).sum(axis=1)
    gain = jnp.square(jnp.where(null, 0, shares)).sum()
    allowed = allowed_gain(end)
    stationary = end.converged if isinstance(local, Piecewise) else local.convex & (gain <= allowed)
    stationary &= (resolved := _resolved(problem, end))
    status = verdict(finite & stationary, held, weak)
    status = jnp.where(jnp.logical_not(resolved) & (gain <= allowed), Status.NO_OPTIMUM, status)
    determined = finite & stationary & ~held & ~weak
    softest = jnp.abs(directions[:, -1]) > 0.05
    return Diagnosis(
        params, local.level, status, root, determined, jnp.where(weak.any(), weak, softest)
    )


def _resolved(problem: Problem, end: End) -> Array | bool:
    """False for a density that has narrowed to the rounding of its own parameters.

    There no step can gain anything, and yet it is no optimum. A curve may pass through its data.
    """
    return (
        not problem.likelihood or end.local.floor(end.params) < 0.1 + 2 * end.local.level.rounding
    )


def allowed_gain(end: End) -> Array:
    """How much a further step may still promise, at a point that counts as stationary."""
    local, params = end.local, end.params
    return tolerance(params.dtype) ** 0.6 * local.level.unit + _VISIBLE * local.floor(params)


def verdict(stationary: Array, held: Array, weak: Array) -> Array:
    """The status at the end of a descent, given the parameters that are held or undetermined."""
    status = jnp.where(weak.any(), Status.UNIDENTIFIED, ok_status(held))
    return jnp.where(stationary, status, Status.NOT_CONVERGED)


def ok_status(held: Array) -> Array:
    """The status of an optimum."""
    return jnp.where(held.any(), Status.AT_BOUND, Status.OK)


def held_by_bounds(end: End, box: Box | None) -> Array:
    """Which parameters a bound holds. One that merely touches its bound, with no effect, is not."""
    if box is None:
        return jnp.zeros(end.params.shape, bool)
    touching = (end.params <= box.lower) | (end.params >= box.upper)
    gradient = end.local.gradient
    pulled_in = pinned(end.params, gradient, box) & (box.lower < box.upper)
    return touching & ~pulled_in & ((gradient != 0) | (end.local.norms > 0))


def inverse_root(curvature: Array, free: Array | None) -> tuple[Array, Array]:
    """A matrix with root @ root.T the inverse of the free part of `curvature`, and the pivots."""
    size = len(curvature)
    if size > MANY_PARAMETERS and free is None:
        return singly(_cholesky_root, curvature)
    lower, pivots = eliminate(curvature, jnp.eye(size, dtype=curvature.dtype), free, above=False)
    return once(lower.T * jnp.sqrt(jnp.abs(pivots))), pivots


def _cholesky_root(curvature: Array) -> tuple[Array, Array]:
    lower, identity = jnp.linalg.cholesky(curvature), jnp.eye(len(curvature), dtype=curvature.dtype)
    return solve_triangular(lower, identity, lower=True).T, jnp.diagonal(lower) ** 2


def _visible(problem: Problem, end: End) -> Array:
    """Which parameters can change the objective by more than rounding, as their curvature says.

    A derivative is no proof: that of the width of a peak of height 1e-31 looks sound once scaled.
    So take the shortest step that should show, and see whether it does.
    """
    local = end.local
    expected = _VISIBLE * local.floor(end.params) + jnp.finfo(end.params.dtype).tiny ** 0.9
    steps = jnp.diag(jnp.sqrt(expected) * reciprocal(local.norms))
    bends = jax.vmap(lambda step: problem.bend(end.params, step, local.level))(
        jnp.vstack([steps, -steps])
    )
    shows = (bends > expected / 4) & (bends < 4 * expected)
    return (local.norms > 0) & (problem.regular | shows.reshape(2, -1).any(axis=0))
