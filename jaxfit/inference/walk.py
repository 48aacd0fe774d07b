"""Walking the profile of any function of the parameters, out to one end of its interval.

A spring pulls the function away from its estimate. Wherever the fit then comes to rest, it is the
best fit with that value of the function, and so a point of the profile, whose slope there is the
force of the spring. Newton's method on that slope moves the spring until the objective has risen
by the critical amount. This is the method of multipliers: no parameter is solved for or held.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

from jaxfit.arrays.backend import Array, epsilon, xp
from jaxfit.arrays.columns import Batched, choose, stack
from jaxfit.arrays.linalg import reciprocal
from jaxfit.arrays.loops import iterate
from jaxfit.arrays.sums import total
from jaxfit.batch.job import Purpose, Spec
from jaxfit.batch.tiles import Columnwise
from jaxfit.expressions.program import Program
from jaxfit.inference.targets import Quantity
from jaxfit.inputs.dataset import Dataset
from jaxfit.inputs.parameters import Layout
from jaxfit.solver.newton import FIRST_DAMPING, minimize, tolerance
from jaxfit.solver.objective import Objective
from jaxfit.solver.penalty import unpenalised

_ITERATIONS, _PATIENCE = 40, 8
# A spring that is stretched by the length of a step has the energy of this many critical roots.
_FIRMNESS = 5
# The factor by which the longest step grows at first.
_GROWTH = 3.0
# A profile that has levelled off this many first steps away is open.
_FAR = 100


class Reach(NamedTuple):
    """What one end of one interval is sought with."""

    side: Any
    critical: Any
    """The root that is sought. The root of twice the rise is one at a standard error."""
    error: Any
    """The function's standard error, or NaN."""
    farthest: Any
    """For a logarithm, a distance beyond which the end is open. Otherwise infinite."""
    steps: Any
    """The most points of the profile to take."""


class _Point(NamedTuple):
    """A point of the profile."""

    params: Array
    distance: Array
    """How far the function is from its estimate."""
    root: Array
    slope: Array
    """That of half the square of the root."""


class _Walk(NamedTuple):
    origin: _Point
    """Where the next step starts."""
    wanted: Array
    """The distance that it goes to."""
    inside: _Point
    """The farthest point that is known to lie within the interval."""
    outside: Array
    """The nearest distance that was found to lie beyond it."""
    stride: Array
    """The longest step to take."""
    growth: Array
    """The factor by which that grows after a step that succeeds."""
    end: Array
    steps: Array
    restless: Array
    """How many of the steps did not come to rest, or did so in another basin or on a plateau."""


class _Profile(NamedTuple):
    """What stays the same along a walk."""

    objective: Objective
    quantity: Quantity
    reach: Reach
    estimate: Array
    minimum: Array
    """The objective at the estimate."""
    variance: Array
    """Twice its rise at one standard error."""
    first: Array
    """The length of the first step."""
    to_zero: Array
    """The distance at which the function is zero."""

    def distance(self, params: Array) -> tuple[Array, Array]:
        """How far the function is from its estimate, toward the end, and the gradient of that."""
        value, slopes = self.quantity.at(self.objective, params)
        return self.reach.side * (value - self.estimate), self.reach.side * slopes


class _Spring(Batched):
    """The objective plus half the square of `stiffness` times the distance from an `anchor`."""

    def __init__(self, profile: _Profile, stiffness: Array, anchor: Array) -> None:
        self.profile, self.stiffness, self.anchor = profile, stiffness, anchor

    def expand(self, params: Array, scale: Array | None) -> Any:
        return self._pulled(self.profile.objective.expand(params, scale), params)

    def factor(self, params: Array, scale: Array | None) -> Any:
        return self._pulled(self.profile.objective.factor(params, scale), params)

    def _pulled(self, local: Any, params: Array) -> Any:
        distance, slopes = self.profile.distance(params)
        stretch = self.stiffness * (distance - self.anchor)
        return local.extended(stretch[None], (self.stiffness * slopes)[None])


@dataclass(frozen=True)
class ProfileEnd(Columnwise):
    """One end of one interval for each dataset.

    It gives the end, which is NaN if it was not found, and a guess to take in that case.
    """

    spec: Spec
    layout: Layout
    program: Program
    careful: bool
    """Whether to descend on the factored curvature, which keeps its digits when ill-conditioned."""
    attained: bool
    """Whether the start is an optimum. If not, the likelihood may still approach a finite limit."""

    def __call__(self, data: Dataset, reach: Reach, inputs: list, consts: tuple) -> Array:  # type: ignore[override]
        objective = self.spec.objective(data, Purpose.PROFILE)
        quantity = Quantity(self.program, self.layout, data.fixed, inputs, consts)
        if self.attained:
            start = objective.coordinates.enter(data.start)
        else:
            guess = self.spec.strategy.guess
            start = _near_supremum(
                objective, guess(unpenalised(objective)) if guess else data.start
            )
        base = (objective.factor if self.careful else objective.expand)(start, None)
        estimate, slopes = quantity.at(objective, start)
        variance = objective.variance(start, base.level)
        own = xp.sqrt(variance * total(xp.square(slopes * reciprocal(base.norms))))
        first = xp.where(reach.error > 0, reach.error, xp.where(own > 0, own, abs(estimate) + 1))
        first = reach.critical * xp.minimum(first, reach.farthest / 20)
        # The zero of a logarithm depends on the units and means nothing, so it is put behind.
        to_zero = -xp.where(xp.isfinite(reach.farthest), abs(estimate), reach.side * estimate)
        profile = _Profile(
            objective, quantity, reach, estimate, base.level.value, variance, first, to_zero
        )

        zero = xp.zeros_like(first)
        origin, steps = (
            _Point(start, zero, zero, zero),
            xp.where(xp.isnan(estimate), reach.steps, 0),
        )
        # Data without noise leave no room at all.
        end = xp.where(variance > 0, xp.nan, zero)
        wanted = _short_of_zero(zero, first, to_zero)
        walk = _Walk(origin, wanted, origin, zero + xp.inf, first, zero + _GROWTH, end, steps, zero)
        walk = iterate(self._step, _is_walking, walk, profile)
        return estimate + reach.side * stack([walk.end, _best_guess(walk, profile)])

    def _step(self, walk: _Walk, profile: _Profile) -> _Walk:
        origin, objective, critical = walk.origin, profile.objective, profile.reach.critical
        straight = xp.minimum(origin.distance, critical / abs(origin.slope))
        length = xp.maximum(abs(walk.wanted - origin.distance), straight / 5)
        # The root of the stiffness, whose square could overflow.
        firm = _FIRMNESS * critical / length
        anchor = walk.wanted + xp.maximum(origin.slope, 0) / firm / firm
        spring = _Spring(profile, firm * xp.sqrt(profile.variance), anchor)
        end = minimize(spring, origin.params, objective.box, _ITERATIONS, careful=self.careful)

        distance = profile.distance(end.params)[0]
        stretch = firm * (anchor - distance)
        rise = (end.local.level.value - profile.minimum) / profile.variance - stretch**2 / 2
        here = _Point(end.params, distance, xp.sqrt(2 * xp.maximum(rise, 0)), firm * stretch)
        gain = end.local.propose(end.params, xp.zeros_like(end.params), objective.box).gain
        at_rest = end.converged | (gain < tolerance() ** 0.7 * profile.variance)
        return _advance(walk, here, at_rest, is_unbounded(objective, end.params), profile)


def is_unbounded(objective: Objective, params: Array) -> Array:
    """Whether the objective falls without end from a point, so that no profile leads further."""
    return xp.asarray(objective.likelihood and unpenalised(objective).unbounded(params))


def _is_walking(walk: _Walk, profile: _Profile) -> Array:
    return xp.isnan(walk.end) & (walk.steps < profile.reach.steps)


def _near_supremum(objective: Objective, start: Array) -> Array:
    """A point at which a likelihood that has no maximum is all but at its limit, or else NaN.

    The ascent stops early, since far along the plateau no slope would show the way back.
    """

    def ascend(state: Any, objective: Objective) -> Any:
        params, damping, _, rounds = state
        end = minimize(objective, params, objective.box, 4, damping=damping)
        gain = end.local.propose(end.params, 1e-4 * end.local.norms, objective.box).gain
        # A density that has narrowed to the rounding of its parameters gains nothing either.
        return end.params, end.damping, abs(gain) + end.local.floor(end.params), rounds + 1

    small, one = tolerance() ** 0.5, xp.ones_like(start[0])
    params, _, gain, _ = iterate(
        ascend,
        lambda state, _: (state[2] > small) & (state[3] < _ITERATIONS),
        (start, FIRST_DAMPING * one, one, 0 * one),
        objective,
    )
    return xp.where((gain <= small) & ~is_unbounded(objective, params), params, xp.nan)


def _advance(
    walk: _Walk, here: _Point, at_rest: Array, unbounded: Array, profile: _Profile
) -> _Walk:
    """Take in a point, and say where the end is or else where to go next."""
    reach, first, to_zero = profile.reach, profile.first, profile.to_zero
    eps, critical = epsilon(), reach.critical
    # A point that has not come to rest still shows that the profile is no higher.
    within = here.root < critical
    rounding = 8 * eps * (abs(to_zero) + first) + eps**0.5 * walk.inside.distance
    onward = here.distance >= walk.inside.distance - rounding
    known = xp.where(within, onward, at_rest & xp.isfinite(here.root))
    known = known & ~unbounded
    within = within & known
    inside = choose(within, here, walk.inside)
    outside = xp.where(known & ~within, xp.minimum(walk.outside, here.distance), walk.outside)

    tried = abs(walk.wanted - walk.origin.distance)
    growth = xp.where(tried < 0.99 * walk.stride, _GROWTH, walk.growth**1.4)
    growth = xp.where(known, xp.minimum(growth, 1e6), 1.5)
    stride = growth * xp.minimum(walk.stride, xp.maximum(inside.distance, first))
    stride = xp.where(known, xp.minimum(stride, reach.farthest / 3), tried / 3)

    # A point beyond the end may lie in another basin, so it leads only if it is near the end.
    newton = here.distance + _newton_step(here, critical)
    leads = known & ~within & (newton > (inside.distance + here.distance) / 2)
    origin = choose(leads & (newton < outside), here, inside)
    move = xp.minimum(_newton_step(origin, critical), stride)
    # Such a point is forgotten once the profile has come up to it and is still far too low.
    refuted = (outside - inside.distance < xp.maximum(move, 0) / 30) & within
    outside = xp.where(refuted, xp.inf, outside)
    between = xp.where(inside.distance > 0, xp.sqrt(inside.distance * outside), outside / 4)
    wanted = xp.where(origin.distance + move < outside, origin.distance + move, between)
    wanted = _short_of_zero(origin.distance, wanted, to_zero)

    # In a valley that runs out to infinity the fit never comes to rest, and moves ever more slowly.
    stranded = known & ~within & (here.slope * here.distance < 1e-6)
    restless = walk.restless + (~at_rest | refuted | stranded)
    crawls, gap = within & (restless > _PATIENCE), abs(here.root / critical - 1)
    arrived = known & at_rest & (gap < eps**0.3)
    # Nor does it beside a zero that the function cannot pass, as a dose under a logarithm cannot.
    vanishes = within & ~at_rest & (abs(here.distance - to_zero) < eps**0.3 * to_zero)
    # At a bound, or at the limit of the function, the slope grows until no step is left.
    blocked = within & at_rest & (move < stride) & (abs(move) < rounding)
    blocked |= known & (outside - inside.distance < 10 * rounding)
    # The end is open if, far away, the profile has levelled off or cannot be followed any further.
    far = inside.distance > xp.maximum(xp.minimum(_FAR * first, reach.farthest / 6), to_zero)
    slight = 1e-3 * here.root * xp.minimum(here.root, critical - here.root)
    level = within & ((abs(here.slope) * here.distance <= slight) | (here.root == 0))
    is_open = far & (level | unbounded) | (inside.distance > reach.farthest)
    is_open |= crawls & (newton > 2 * here.distance) & _has_left(inside, first, to_zero)
    is_open |= unbounded & (stride < 1e-3 * first)
    end = xp.where(vanishes, to_zero, xp.where(blocked, inside.distance, xp.inf))
    end = xp.where(arrived, xp.where(here.slope > 0, newton, here.distance), end)
    end = xp.where(arrived | vanishes | blocked | is_open, xp.maximum(end, 0), xp.nan)
    # Crawling along the critical level gets nowhere, and does not show where the end is.
    steps = xp.where(crawls & (gap < 1e-3), reach.steps, walk.steps + 1)
    return _Walk(origin, wanted, inside, outside, stride, growth, end, steps, restless)


def _has_left(point: _Point, first: Array, to_zero: Array) -> Array:
    """Whether a point is well beyond where the end was expected, and not on its way to zero."""
    return point.distance > xp.maximum(5 * first, to_zero)


def _best_guess(walk: _Walk, profile: _Profile) -> Array:
    """For a walk that found no end: Wald's, or as far as the walk got if that is farther."""
    inside, reach, first, to_zero = walk.inside, profile.reach, profile.first, profile.to_zero
    guess = xp.fmax(inside.distance, reach.critical * reach.error)
    is_open = (inside.root < 0.8 * reach.critical) & _has_left(inside, first, to_zero)
    # A walk that was still making its way when it ran out of steps shows nothing.
    guess = xp.where(is_open, xp.where(walk.restless > _PATIENCE, xp.inf, xp.nan), guess)
    limit = xp.minimum(walk.outside, xp.where(inside.distance <= to_zero, to_zero, xp.inf))
    return xp.where(guess > 0, xp.minimum(guess, limit), xp.nan)


def _short_of_zero(distance: Array, wanted: Array, to_zero: Array) -> Array:
    """A step across zero stops just before it, lest it land in the mirror image of the fit."""
    crosses = (distance < 0.9 * to_zero) & (wanted > to_zero)
    return xp.where(crosses, 0.95 * to_zero, wanted)


def _newton_step(point: _Point, critical: Array) -> Array:
    """The way from a point to the end, if the rise goes as the power of the distance seen there."""
    rise, needed = point.root**2 / 2, critical**2 / 2
    power = xp.clip(point.slope * point.distance / rise, 0.02, 2)
    by_power = power * rise * xp.expm1(xp.log(needed / rise) / power)
    # From next to no rise a convex power would take a tiny step, however far the end is.
    concave = (power < 1) & (point.distance > 0) & (rise > 0)
    way = xp.where(concave | (point.root > critical / 10), by_power, needed - rise)
    return xp.where(point.slope > 0, way / point.slope, xp.inf * (needed - rise))
