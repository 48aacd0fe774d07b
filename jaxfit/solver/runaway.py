"""Telling an objective that improves without end from a ridge and from a slow descent."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxfit.solver.linalg import epsilon
from jaxfit.solver.local import Box, clip
from jaxfit.solver.newton import minimize, resolution, tolerance
from jaxfit.solver.problem import Problem

_ITERATIONS = 60
# How far to look ahead, in multiples of the way already gone.
_REACH = 30


def runs_away(problem: Problem, params: Array, origin: Array, weak: Array) -> Array:
    """Whether a failed fit was heading for an optimum that does not exist.

    It was if the profile of its weakest parameter is worse behind it and no worse far ahead.
    On a ridge the profile is level both ways, and before a true optimum it rises ahead.
    """
    travel = jnp.where(weak, params - origin, 0)
    relative = jnp.where(travel != 0, jnp.abs(travel) / jnp.abs(origin), -1)
    farthest = jnp.arange(len(params)) == jnp.argmax(relative)
    # Ahead, the weak parameters may have to move together (a separating line) or not (a step).
    moves = jnp.stack([0 * travel, -travel, _REACH * travel, _REACH * travel * farthest])
    box = problem.box or Box(jnp.full_like(params, -jnp.inf), jnp.full_like(params, jnp.inf))

    def profile(start: Array) -> tuple[Array, ...]:
        start = clip(start, box)
        held = Box(jnp.where(farthest, start, box.lower), jnp.where(farthest, start, box.upper))
        end = minimize(problem.factor, start, held, _ITERATIONS)
        level = end.local.level
        slack = resolution(end.local, end.params) + 100 * tolerance(params.dtype) * level.unit
        return level.value, slack, end.local.norms

    values, slack, norms = jax.vmap(profile)(params + moves)
    worse = ~(values - values[0] <= slack + slack[0])
    open_ahead = (clip(params + moves[3], box) == params + moves[3]).all()
    # A density that collapses onto a point has no way ahead, but its curvature gives it away.
    collapsed = (norms[0] * epsilon(params.dtype) ** 0.5 > norms[1]).any()
    fell = values[1] > values[0] + slack[1]
    return (worse[1] & ~worse[2:].all() & open_ahead) | (fell & collapsed)
