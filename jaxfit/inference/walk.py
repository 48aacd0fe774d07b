"""Walking the profile of any function of the parameters, out to one end of its interval.

A spring pulls the function away from its estimate. Wherever the fit then comes to rest, it is the
best fit with that value of the function, and so a point of the profile. The spring is moved until
the objective has risen by the critical amount. No parameter has to be solved for or held.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxfit.batch.job import Description
from jaxfit.inputs.dataset import Dataset
from jaxfit.inputs.parameters import Layout
from jaxfit.solver.linalg import epsilon, reciprocal
from jaxfit.solver.newton import minimize, tolerance

_STEPS, _ITERATIONS = 80, 40
# An end that lies this many first steps away is open.
_FAR = 1e5


class Reach(NamedTuple):
    """What one end of one interval is sought with."""

    side: Any
    critical: Any
    """The root of the rise that is sought, where one standard error makes a root of one."""
    error: Any
    """The function's standard error, or NaN."""
    farthest: Any
    """A distance beyond which the end is open."""


class _Point(NamedTuple):
    """A point of the profile: how far the function has moved, and the root of the rise."""

    distance: Array
    root: Array


class _Walk(NamedTuple):
    params: Array
    """Of the last point that is good to start from."""
    pull: Array
    """How far from the estimate the spring is fastened."""
    firmness: Array
    stride: Array
    """The longest step to take. It shrinks where the likelihood is unbounded just ahead."""
    last: _Point
    inside: Array
    outside: Array
    """The distances between which the end lies."""
    end: Array
    steps: Array


@dataclass(frozen=True)
class ProfileEnd:
    """One end of one interval, as a pure function of one dataset."""

    description: Description
    layout: Layout
    function: Callable
    careful: bool

    def __call__(self, data: Dataset, reach: Reach, inputs: dict, consts: tuple) -> Array:
        problem = self.description(data)
        problem.soften()
        dtype = data.start.dtype

        def function(params: Array) -> Array:
            values = self.layout.merge(problem.leave(params), data.fixed)
            return reach.side * self.function(values, inputs, consts)

        def with_slopes(params: Array) -> tuple[Array, Array]:
            # On a limit such as df = infinity, a slope is 0 * inf unless it is taken just inside.
            slopes = jax.jacfwd(function)(params + jnp.finfo(dtype).tiny ** 0.25)
            return function(params), jnp.nan_to_num(slopes, posinf=0, neginf=0)

        def rest(params: Array, anchor: Array, stiffness: Array) -> Any:
            def expand(params: Array, scale: Array | None) -> Any:
                value, slopes = with_slopes(params)
                local = (problem.factor if self.careful else problem.expand)(params, scale)
                return local.pulled(stiffness * (value - anchor), stiffness * slopes)

            return minimize(expand, params, problem.box, _ITERATIONS)

        start = problem.enter(data.start)
        base = (problem.factor if self.careful else problem.expand)(start, None)
        unit = problem.variance(start, base.level)
        estimate, slopes = with_slopes(start)
        own = jnp.sqrt(unit * jnp.square(slopes * reciprocal(base.norms)).sum())
        first = jnp.where(
            reach.error > 0, reach.error, jnp.where(own > 0, own, jnp.abs(estimate) + 1)
        )
        first = reach.critical * jnp.minimum(first, reach.farthest / 20)

        def step(walk: _Walk) -> _Walk:
            stiffness = walk.firmness * reach.critical * jnp.sqrt(unit) / walk.pull
            end = rest(walk.params, estimate + walk.pull, stiffness)
            distance = function(end.params) - estimate
            rise = (
                end.local.level.value
                - base.level.value
                - (stiffness * (distance - walk.pull)) ** 2 / 2
            )
            here = _Point(distance, jnp.sqrt(2 * jnp.maximum(rise, 0) / unit))
            # A point that has not come to rest still shows that the profile is no higher.
            still = end.converged | (
                end.local.propose(end.params, 0 * start, problem.box).gain
                < tolerance(dtype) ** 0.7 * unit
            )
            onward = _advance(walk, here, end.params, still, first, reach)
            if (unbounded := problem.unbounded(end.params)) is False:
                return onward
            return jax.tree.map(partial(jnp.where, unbounded), _retreat(walk, first), onward)

        zero, infinite = jnp.zeros((), dtype), jnp.full((), jnp.inf, dtype)
        # Data without noise leave no room at all.
        end, origin = jnp.where(unit > 0, jnp.nan, zero), _Point(zero, zero)
        walk = _Walk(start, first, zero + 5, infinite, origin, zero, infinite, end, jnp.int32(0))
        walk = lax.while_loop(lambda w: jnp.isnan(w.end) & (w.steps < _STEPS), step, walk)
        return reach.side * (estimate + walk.end)


def _retreat(walk: _Walk, first: Array) -> _Walk:
    """Try a shorter step. If even a tiny one finds the likelihood unbounded, the end is open."""
    stride = jnp.minimum(walk.pull - walk.inside, walk.stride) / 2
    return walk._replace(
        pull=walk.inside + stride,
        stride=stride,
        end=jnp.where(stride < 1e-3 * first, jnp.inf, jnp.nan),
        steps=walk.steps + 1,
    )


def _advance(
    walk: _Walk, here: _Point, params: Array, still: Array, first: Array, reach: Reach
) -> _Walk:
    """Take in a point, and say where the end is or else where to pull to next."""
    eps, critical, last = epsilon(first.dtype), reach.critical, walk.last
    within, moved = here.root < critical, here.distance > eps**0.7 * walk.pull
    known = moved & (within | (still & jnp.isfinite(here.root)))
    inside = jnp.where(known & within, jnp.maximum(walk.inside, here.distance), walk.inside)
    outside = jnp.where(known & ~within, jnp.minimum(walk.outside, here.distance), walk.outside)

    # Near the last two points, the root goes as some power of the distance.
    power = jnp.log(here.root / last.root) / jnp.log(here.distance / last.distance)
    power = jnp.where((last.distance > 0) & jnp.isfinite(power), jnp.clip(power, 0.02, 1e3), 1)
    aim = here.distance * jnp.clip((critical / here.root) ** (1 / power), 1e-3, 4)
    between = jnp.where(inside > 0, jnp.sqrt(inside * outside), outside / 4)
    wanted = jnp.where((aim > inside) & (aim < outside) | jnp.isinf(outside), aim, between)
    wanted = jnp.minimum(wanted, inside + jnp.minimum(reach.farthest / 3, walk.stride))
    # A spring stays short of where it is fastened. If that holds back the walk, it is made firmer.
    short = walk.pull - here.distance > 0.2 * jnp.abs(walk.pull - last.distance)
    short &= known & (jnp.abs(here.root / critical - 1) > 0.01)
    firmness = jnp.where(short, 6, 1) * walk.firmness
    pull = wanted * jnp.where(short, 1, walk.pull / here.distance)
    pull = jnp.where(known, pull, jnp.where(moved, (inside + walk.pull) / 2, walk.pull / 1e3))

    stalled = (
        within
        & still
        & short
        & (jnp.abs(here.distance - last.distance) <= eps**0.55 * here.distance)
    )
    blocked = ~moved & within & (walk.pull < 1e-14 * first)
    level = (here.distance > 1e3 * first) & (here.root - last.root < 1e-3 * (critical - here.root))
    far = (here.distance > _FAR * first) | (here.distance > reach.farthest)
    far |= level & (here.distance > 2 * last.distance)
    end = jnp.select(
        [
            known & still & (jnp.abs(here.root / critical - 1) < eps**0.37),
            outside - inside < eps**0.5 * inside,
            known & within & far & jnp.isinf(outside),
            known & stalled,
            blocked,
        ],
        [aim, outside, jnp.inf, here.distance, 0],
        jnp.nan,
    )
    usable = here.root < 2 * critical
    last = jax.tree.map(lambda new, old: jnp.where(known, new, old), here, last)
    return _Walk(
        jnp.where(usable, params, walk.params),
        pull,
        firmness,
        1.2 * walk.stride,
        last,
        inside,
        outside,
        end,
        walk.steps + 1,
    )
