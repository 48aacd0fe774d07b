"""Telling an objective that improves without end from a ridge and from a slow descent."""

from typing import NamedTuple

from jaxfit.arrays.backend import Array, epsilon, xp
from jaxfit.arrays.columns import as_candidates, as_columns, positions, repeat, stack, width
from jaxfit.arrays.linalg import transpose
from jaxfit.arrays.loops import iterate
from jaxfit.arrays.sums import all_of, any_of
from jaxfit.solver.local import clip, holding
from jaxfit.solver.newton import FIRST_DAMPING, minimize, resolution, tolerance
from jaxfit.solver.objective import Objective

_ROUNDS, _ITERATIONS = 3, 20
# How far to look ahead, in multiples of the way already gone.
_REACH = 30
_POINTS = 4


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
    first = _Profile(transpose(starts), damping, no, no, no.astype(xp.int32))
    return iterate(_descend, _is_unclear, first, objective, farthest, open_ahead).endless


def _is_unclear(profile: _Profile, *_: object) -> Array:
    return ~profile.clear & (profile.rounds < _ROUNDS)


def _descend(profile: _Profile, objective: Objective, held: Array, open_ahead: Array) -> _Profile:
    count = width(profile)
    (each, held), start = repeat((objective, held), _POINTS), as_columns(profile.params, count)
    box, damping = holding(held, start, each.box), as_columns(profile.damping, count)
    end = minimize(each, start, box, _ITERATIONS, careful=True, damping=damping)
    slack = resolution(end.local, end.params) + 100 * tolerance() * end.local.level.dispersion
    end, slack = as_candidates((end, slack), _POINTS, count)

    values, norms = end.local.level.value, end.local.norms
    worse = ~(values - values[0] <= slack + slack[0])
    # A density that collapses onto a point has no way ahead, but its curvature gives it away.
    collapsed = any_of(norms[:, 0] * epsilon() ** 0.5 > norms[:, 1])
    fell = values[1] > values[0] + slack[1]
    endless = (worse[1] & ~all_of(worse[2:]) & open_ahead) | (fell & collapsed)

    finished = end.converged | (end.iterations < _ITERATIONS)
    # A point ahead that is no worse already can only get better.
    clear = all_of(finished) | (endless & all_of(finished[:2]))
    # A weak direction moves only once the damping is down, which can take more than a round.
    damping = xp.where(finished, FIRST_DAMPING, xp.minimum(end.damping, FIRST_DAMPING))
    return _Profile(end.params, damping, endless, clear, profile.rounds + 1)
