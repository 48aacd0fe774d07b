"""Telling an objective that improves without end from a ridge and from a slow descent."""

from typing import NamedTuple

from jaxfit.arrays.backend import Array, epsilon, xp
from jaxfit.arrays.columns import positions, stack
from jaxfit.arrays.loops import iterate, map_candidates
from jaxfit.arrays.sums import all_of, any_of
from jaxfit.solver.local import clip, holding
from jaxfit.solver.newton import FIRST_DAMPING, minimize, resolution, tolerance
from jaxfit.solver.objective import Objective

_ROUNDS, _ITERATIONS = 3, 20
# How far to look ahead, in multiples of the way already gone.
_REACH = 30


class _Profile(NamedTuple):
    """The best points with one parameter held: here, behind, and at two places ahead."""

    params: Array
    damping: Array
    endless: Array
    clear: Array
    rounds: Array


def runs_away(objective: Objective, params: Array, origin: Array, weak: Array) -> Array:
    """Whether a failed fit was heading for an optimum that does not exist.

    It was if the profile of its weakest parameter is worse behind it and no worse far ahead.
    On a ridge the profile is level both ways, and before a true optimum it rises ahead.
    """
    travel = xp.where(weak, params - origin, 0)
    relative = xp.where(travel != 0, abs(travel) / abs(origin), -1)
    farthest = positions(len(params)) == xp.argmax(relative, 0)
    # Ahead, the weak parameters may have to move together (a separating line) or not (a step).
    moves = stack([0 * travel, -travel, _REACH * travel, _REACH * travel * farthest])
    starts = clip(params + moves, objective.box)
    open_ahead = all_of(starts[3] == params + moves[3])

    damping, no = xp.full_like(starts[:, 0], FIRST_DAMPING), xp.zeros_like(open_ahead)
    # If the weak parameters have no effect at all, the profile is level without any descent.
    idle = objective.value(starts[1]) == objective.value(params)
    first = _Profile(starts, damping, no, idle, no.astype(xp.int32))
    return iterate(_descend, _is_unclear, first, objective, farthest, open_ahead).endless


def _is_unclear(profile: _Profile, *_: object) -> Array:
    return ~profile.clear & (profile.rounds < _ROUNDS)


def _descend(profile: _Profile, objective: Objective, held: Array, open_ahead: Array) -> _Profile:
    tried = profile.params, profile.damping
    params, values, norms, slack, finished, damping = map_candidates(_held, tried, objective, held)
    worse = ~(values - values[0] <= slack + slack[0])
    # A density that collapses onto a point has no way ahead, but its curvature gives it away.
    collapsed = any_of(norms[0] * epsilon() ** 0.5 > norms[1])
    fell = values[1] > values[0] + slack[1]
    endless = (worse[1] & ~all_of(worse[2:]) & open_ahead) | (fell & collapsed)

    # A point ahead that is no worse already can only get better.
    clear = all_of(finished) | (endless & all_of(finished[:2]))
    # A weak direction moves only once the damping is down, which can take more than a round.
    damping = xp.where(finished, FIRST_DAMPING, xp.minimum(damping, FIRST_DAMPING))
    return _Profile(params, damping, endless, clear, profile.rounds + 1)


def _held(tried: tuple[Array, Array], objective: Objective, held: Array) -> tuple[Array, ...]:
    """The end of a descent from a start and a damping, with one parameter held."""
    start, damping = tried
    box = holding(held, start, objective.box)
    end = minimize(objective, start, box, _ITERATIONS, careful=True, damping=damping)
    level, finished = end.local.level, end.converged | (end.iterations < _ITERATIONS)
    slack = resolution(end.local, end.params) + 100 * tolerance() * level.dispersion
    return end.params, level.value, end.local.norms, slack, finished, end.damping
