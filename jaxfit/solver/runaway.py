"""Telling an objective that improves without end from a ridge and from a slow descent."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxfit.solver.linalg import epsilon
from jaxfit.solver.local import Box, clip
from jaxfit.solver.newton import FIRST_DAMPING, anyone, minimize, resolution, tolerance
from jaxfit.solver.problem import Problem

_ROUNDS, _ITERATIONS = 3, 20
# How far to look ahead, in multiples of the way already gone.
_REACH = 30


class _Profile(NamedTuple):
    """The best point with one parameter held."""

    params: Array
    value: Array
    slack: Array
    norms: Array
    finished: Array
    damping: Array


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

    starts = clip(params + moves, box)
    open_ahead = (starts[3] == params + moves[3]).all()

    def profile(start: Array, damping: Array) -> _Profile:
        held = Box(jnp.where(farthest, start, box.lower), jnp.where(farthest, start, box.upper))
        end = minimize(problem.factor, start, held, _ITERATIONS, damping)
        level = end.local.level
        slack = resolution(end.local, end.params) + 100 * tolerance(params.dtype) * level.unit
        finished = end.converged | (end.iterations < _ITERATIONS)
        # A weak direction moves only once the damping is down, which can take more than a round.
        damping = jnp.where(finished, FIRST_DAMPING, jnp.minimum(end.damping, FIRST_DAMPING))
        return _Profile(end.params, level.value, slack, end.local.norms, finished, damping)

    def descend(state: tuple) -> tuple:
        begun, before, known, rounds = state
        found = jax.vmap(profile)(*begun)
        endless = _is_endless(found, open_ahead)
        # A point ahead that is no worse already can only get better.
        clear = found.finished.all() | (endless & found.finished[:2].all())
        verdict = jnp.where(known, before, endless)
        return (found.params, found.damping), verdict, known | clear, rounds + 1

    no = jnp.zeros((), bool)
    first = (starts, jnp.full(len(starts), FIRST_DAMPING, params.dtype)), no, no, 0
    return lax.while_loop(lambda s: anyone(~s[2]) & (s[3] < _ROUNDS), descend, first)[1]


def _is_endless(found: _Profile, open_ahead: Array) -> Array:
    """Judge the profile here, behind, and at the two points ahead."""
    values, slack, norms = found.value, found.slack, found.norms
    worse = ~(values - values[0] <= slack + slack[0])
    # A density that collapses onto a point has no way ahead, but its curvature gives it away.
    collapsed = (norms[0] * epsilon(values.dtype) ** 0.5 > norms[1]).any()
    fell = values[1] > values[0] + slack[1]
    return (worse[1] & ~worse[2:].all() & open_ahead) | (fell & collapsed)
