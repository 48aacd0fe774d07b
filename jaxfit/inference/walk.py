"""Walking the profile of any function of the parameters, out to one end of its interval.

A spring pulls the function away from its estimate. Wherever the fit then comes to rest, it is the
best fit with that value of the function, and so a point of the profile, whose slope there is the
force of the spring. Newton's method on that slope moves the spring until the objective has risen
by the critical amount. This is the method of multipliers: no parameter is solved for or held.
"""

from builtins import object as Description  # PORT
from builtins import object as Problem  # PORT
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxfit.arrays.backend import epsilon
from jaxfit.arrays.linalg import reciprocal
from jaxfit.inputs.dataset import Dataset
from jaxfit.inputs.parameters import Layout
from jaxfit.solver.newton import FIRST_DAMPING, minimize, tolerance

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


@dataclass(frozen=True)
class ProfileEnd:
    """One end of one interval, as a pure function of one dataset.

    It gives the end, which is NaN if it was not found, and a guess to take in that case.
    """

    description: Description
    layout: Layout
    function: Callable
    careful: bool
    """Whether to descend on the factored curvature, which keeps its digits when ill-conditioned."""
    attained: bool
    """Whether the start is an optimum. If not, the likelihood may still approach a finite limit."""

    def __call__(self, data: Dataset, reach: Reach, inputs: dict, consts: tuple) -> Array:
        problem = self.description(data)
        problem.soften()
        expand, dtype = problem.factor if self.careful else problem.expand, data.start.dtype

        def function(params: Array) -> Array:
            values = self.layout.merge(problem.leave(params), data.fixed)
            return reach.side * self.function(values, inputs, consts)

        start = problem.enter(data.start) if self.attained else _near_supremum(problem)
        base, (estimate, slopes) = expand(start, None), linearised(problem, function, start)
        unit = problem.variance(start, base.level)
        own = jnp.sqrt(unit * jnp.square(slopes * reciprocal(base.norms)).sum())
        first = jnp.where(
            reach.error > 0, reach.error, jnp.where(own > 0, own, jnp.abs(estimate) + 1)
        )
        first = reach.critical * jnp.minimum(first, reach.farthest / 20)
        # The zero of a logarithm depends on the units and means nothing, so it is put behind.
        to_zero = jnp.where(jnp.isfinite(reach.farthest), -jnp.abs(estimate), -estimate)

        def step(walk: _Walk) -> _Walk:
            origin = walk.origin
            bend = jnp.minimum(origin.distance, reach.critical / jnp.abs(origin.slope))
            length = jnp.maximum(jnp.abs(walk.wanted - origin.distance), bend / 5)
            # The root of the stiffness, whose square could overflow.
            firm = _FIRMNESS * reach.critical / length
            anchor = walk.wanted + jnp.maximum(origin.slope, 0) / firm / firm

            def pulled(params: Array, scale: Array | None) -> Any:
                value, slopes = linearised(problem, function, params)
                spring = firm * jnp.sqrt(unit)
                stretch = value - estimate - anchor
                return expand(params, scale).pulled(spring * stretch, spring * slopes)

            end = minimize(pulled, origin.params, problem.box, _ITERATIONS)
            distance = function(end.params) - estimate
            stretch = firm * (anchor - distance)
            rise = (end.local.level.value - base.level.value) / unit - stretch**2 / 2
            here = _Point(end.params, distance, jnp.sqrt(2 * jnp.maximum(rise, 0)), firm * stretch)
            gain = end.local.propose(end.params, 0 * start, problem.box).gain
            at_rest = end.converged | (gain < tolerance() ** 0.7 * unit)
            unbounded = problem.unbounded(end.params)
            return _advance(walk, here, at_rest, unbounded, first, to_zero, reach)

        zero, infinite = jnp.zeros((), dtype), jnp.full((), jnp.inf, dtype)
        origin = _Point(start, zero, zero, zero)
        # Data without noise leave no room at all.
        end = jnp.where(unit > 0, jnp.nan, zero)
        steps = jnp.where(jnp.isnan(estimate), reach.steps, 0)
        wanted = _short_of_zero(zero, first, to_zero)
        walk = _Walk(origin, wanted, origin, infinite, first, zero + _GROWTH, end, steps, 0 * steps)
        walk = lax.while_loop(lambda w: jnp.isnan(w.end) & (w.steps < reach.steps), step, walk)
        ends = jnp.stack([walk.end, _best_guess(walk, first, to_zero, reach)])
        return reach.side * (estimate + ends)


def linearised(problem: Problem, function: Callable, params: Array) -> tuple[Array, Array]:
    """The value and the gradient of a function of the solver's parameters, from just inside bounds.

    On a bound a parameter is a constant, and on a limit such as df = infinity a slope is 0 * inf.
    """
    inner = params
    if problem.box is not None:
        nudge = 4 * epsilon() * jnp.abs(params) + jnp.finfo(params.dtype).tiny ** 0.25
        inner += nudge * (params <= problem.box.lower) - nudge * (params >= problem.box.upper)
    slopes, value = jax.jacfwd(lambda params: (function(params),) * 2, has_aux=True)(inner)
    slopes = jnp.nan_to_num(slopes, posinf=0, neginf=0)
    return value + jnp.where(inner == params, 0, slopes * (params - inner)).sum(), slopes


def _near_supremum(problem: Problem) -> Array:
    """A point at which a likelihood that has no maximum is all but at its limit, or else NaN.

    The ascent stops early, since far along the plateau no slope would show the way back.
    """

    def ascend(state: Any) -> Any:
        params, damping, _, rounds = state
        end = minimize(problem.expand, params, problem.box, 4, damping)
        gain = end.local.propose(end.params, 1e-4 * end.local.norms, problem.box).gain
        # A density that has narrowed to the rounding of its parameters gains nothing either.
        gain = jnp.abs(gain) + end.local.floor(end.params)
        return end.params, jnp.asarray(end.damping), gain, rounds + 1

    start = problem.guess()
    small, one = tolerance() ** 0.5, jnp.ones((), start.dtype)
    params, _, gain, _ = lax.while_loop(
        lambda state: (state[2] > small) & (state[3] < _ITERATIONS),
        ascend,
        (start, FIRST_DAMPING * one, one, jnp.int32(0)),
    )
    return jnp.where((gain <= small) & jnp.logical_not(problem.unbounded(params)), params, jnp.nan)


def _advance(
    walk: _Walk,
    here: _Point,
    at_rest: Array,
    unbounded: Any,
    first: Array,
    to_zero: Array,
    reach: Reach,
) -> _Walk:
    """Take in a point, and say where the end is or else where to go next.

    `first` is the length of the first step, and `to_zero` the distance at which the function is 0.
    """
    eps, critical = epsilon(), reach.critical
    # A point that has not come to rest still shows that the profile is no higher.
    within = here.root < critical
    rounding = 8 * eps * (jnp.abs(to_zero) + first) + eps**0.5 * walk.inside.distance
    onward = here.distance >= walk.inside.distance - rounding
    known = jnp.where(within, onward, at_rest & jnp.isfinite(here.root))
    known &= jnp.logical_not(unbounded)
    within &= known
    inside = _choose(within, here, walk.inside)
    outside = jnp.where(known & ~within, jnp.minimum(walk.outside, here.distance), walk.outside)

    tried = jnp.abs(walk.wanted - walk.origin.distance)
    growth = jnp.where(tried < 0.99 * walk.stride, _GROWTH, walk.growth**1.4)
    growth = jnp.where(known, jnp.minimum(growth, 1e6), 1.5)
    stride = growth * jnp.minimum(walk.stride, jnp.maximum(inside.distance, first))
    stride = jnp.where(known, jnp.minimum(stride, reach.farthest / 3), tried / 3)

    # A point beyond the end may lie in another basin, so it leads only if it is near the end.
    newton = here.distance + _newton_step(here, critical)
    leads = known & ~within & (newton > (inside.distance + here.distance) / 2)
    origin = _choose(leads & (newton < outside), here, inside)
    move = jnp.minimum(_newton_step(origin, critical), stride)
    # Such a point is forgotten once the profile has come up to it and is still far too low.
    refuted = (outside - inside.distance < jnp.maximum(move, 0) / 30) & within
    outside = jnp.where(refuted, jnp.inf, outside)
    between = jnp.where(inside.distance > 0, jnp.sqrt(inside.distance * outside), outside / 4)
    wanted = jnp.where(origin.distance + move < outside, origin.distance + move, between)
    wanted = _short_of_zero(origin.distance, wanted, to_zero)

    # In a valley that runs out to infinity the fit never comes to rest, and moves ever more slowly.
    stranded = known & ~within & (here.slope * here.distance < 1e-6)
    restless = walk.restless + (~at_rest | refuted | stranded)
    crawls, gap = within & (restless > _PATIENCE), jnp.abs(here.root / critical - 1)
    arrived = known & at_rest & (gap < eps**0.3)
    # Nor does it beside a zero that the function cannot pass, as a dose under a logarithm cannot.
    vanishes = within & ~at_rest & (jnp.abs(here.distance - to_zero) < eps**0.3 * to_zero)
    # At a bound, or at the limit of the function, the slope grows until no step is left.
    blocked = within & at_rest & (move < stride) & (jnp.abs(move) < rounding)
    blocked |= known & (outside - inside.distance < 10 * rounding)
    # The end is open if, far away, the profile has levelled off or cannot be followed any further.
    far = inside.distance > jnp.maximum(jnp.minimum(_FAR * first, reach.farthest / 6), to_zero)
    slight = 1e-3 * here.root * jnp.minimum(here.root, critical - here.root)
    level = within & ((jnp.abs(here.slope) * here.distance <= slight) | (here.root == 0))
    is_open = far & (level | unbounded) | (inside.distance > reach.farthest)
    is_open |= crawls & (newton > 2 * here.distance) & _has_left(inside, first, to_zero)
    is_open |= unbounded & (stride < 1e-3 * first)
    ends: Any = [
        jnp.where(here.slope > 0, newton, here.distance),
        to_zero,
        inside.distance,
        jnp.inf,
    ]
    end = jnp.maximum(jnp.select([arrived, vanishes, blocked, is_open], ends, jnp.nan), 0)
    # Crawling along the critical level gets nowhere, and does not show where the end is.
    steps = jnp.where(crawls & (gap < 1e-3), reach.steps, walk.steps + 1)
    return _Walk(origin, wanted, inside, outside, stride, growth, end, steps, restless)


def _has_left(point: _Point, first: Array, to_zero: Array) -> Array:
    """Whether a point is well beyond where the end was expected, and not on its way to zero."""
    return point.distance > jnp.maximum(5 * first, to_zero)


def _best_guess(walk: _Walk, first: Array, to_zero: Array, reach: Reach) -> Array:
    """For a walk that found no end: Wald's, or as far as the walk got if that is farther."""
    inside = walk.inside
    guess = jnp.fmax(inside.distance, reach.critical * reach.error)
    is_open = (inside.root < 0.8 * reach.critical) & _has_left(inside, first, to_zero)
    # A walk that was still making its way when it ran out of steps shows nothing.
    guess = jnp.where(is_open, jnp.where(walk.restless > _PATIENCE, jnp.inf, jnp.nan), guess)
    limit = jnp.minimum(walk.outside, jnp.where(inside.distance <= to_zero, to_zero, jnp.inf))
    return jnp.where(guess > 0, jnp.minimum(guess, limit), jnp.nan)


def _short_of_zero(distance: Array, wanted: Array, to_zero: Array) -> Array:
    """A step across zero stops just before it, lest it land in the mirror image of the fit."""
    crosses = (distance < 0.9 * to_zero) & (wanted > to_zero)
    return jnp.where(crosses, 0.95 * to_zero, wanted)


def _newton_step(point: _Point, critical: Array) -> Array:
    """The way from a point to the end, if the rise goes as the power of the distance seen there."""
    rise, needed = point.root**2 / 2, critical**2 / 2
    power = jnp.clip(point.slope * point.distance / rise, 0.02, 2)
    bent = power * rise * jnp.expm1(jnp.log(needed / rise) / power)
    # From next to no rise a convex power would take a tiny step, however far the end is.
    concave = (power < 1) & (point.distance > 0) & (rise > 0)
    way = jnp.where(concave | (point.root > critical / 10), bent, needed - rise)
    return jnp.where(point.slope > 0, way / point.slope, jnp.inf * (needed - rise))


def _choose(condition: Array, one: _Point, other: _Point) -> _Point:
    return jax.tree.map(partial(jnp.where, condition), one, other)
