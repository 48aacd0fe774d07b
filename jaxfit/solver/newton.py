"""The damped Newton loop (Levenberg-Marquardt, for any curvature) for one dataset.

Every test compares a gain in the objective with the objective's own unit or with rounding, and
the damping follows the curvature, so nothing here depends on units or offsets.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxfit.solver.linalg import epsilon
from jaxfit.solver.local import Box, Local, Step, clip
from jaxfit.solver.sums import once

Expand = Callable[[Array, Array | None], Any]
"""Builds a `Local` at some parameters, given the `Level.scale` of the point before."""

FIRST_DAMPING = 1e-3
# The damping remembers a curvature that has fallen, so that a parameter cannot leap away along
# a plateau. It forgets by this factor an iteration, so that it cannot freeze one either.
_MEMORY = 0.7
# Iterations at the level of rounding before the loop stops waiting for the curvature to settle.
_PATIENCE = 8


class End(NamedTuple):
    """Where the loop stopped. The diagnosis, not `converged`, decides what that is worth."""

    params: Array
    local: Any
    iterations: Array
    converged: Array
    damping: Array | float = FIRST_DAMPING


class _State(NamedTuple):
    params: Array
    local: Any
    step: Step
    damping: Array
    growth: Array
    metric: Array
    iterations: Array
    detour: Array
    idle: Array
    converged: Array


def tolerance(dtype: Any) -> float:
    """The squared length, in standard errors, of the step that is left when the loop stops."""
    return 1e-10 if dtype == jnp.float64 else 1e-4


def minimize(
    expand: Expand,
    start: Array,
    box: Box | None,
    limit: int | Array,
    first_damping: Array | float = FIRST_DAMPING,
) -> End:
    """Descend from `start`, with one pass over the data for each of at most `limit` iterations."""
    # The shapes of the model are needed before the loop; jit lets both uses share one trace.
    expand = jax.jit(expand)

    def running(state: _State) -> Array:
        return ~state.converged & (state.idle < _PATIENCE) & (state.iterations < limit)

    def iterate(state: _State) -> _State:
        first = state.iterations == 0
        trial = expand(state.step.target, state.local.level.scale)
        finite = jnp.isfinite(trial.level.value + trial.norms.sum() + trial.level.unit)
        fall, finite = once((_fall(state, trial), finite))
        live = running(state)
        accepted = live & (first | (finite & (fall >= 0)))
        far = state.step.gain > 0.01 * state.local.level.unit
        trusted = first | (accepted & (fall >= jnp.where(far, 0.25, 0.75) * state.step.predicted))
        # In a curved valley a long step lands a little way up the side. Before it is given up, a
        # short step from there is tried, back down to the floor. That allows far longer strides.
        detour = far & finite & ~accepted & ~state.detour

        there, here = (state.step.target, trial), (state.params, state.local)
        params, local = _choose(accepted, there, here)
        origin, model = _choose(accepted | detour, there, here)
        damping = jnp.where(first, first_damping, _next_damping(state, fall, accepted, trusted))
        metric = jnp.where(accepted, jnp.maximum(local.norms, _MEMORY * state.metric), state.metric)
        damping, metric = once((damping, metric))
        ridge = jnp.sqrt(jnp.where(detour, 5 * damping, damping)) * metric
        step = once(model.propose(origin, ridge, box))
        step = _choose(detour, state.step._replace(target=step.target), step)

        floor = local.floor(params)
        idle = (step.gain <= floor) & (step.undamped | (damping <= local.least_damping))
        return _State(
            params,
            local,
            step,
            damping=jnp.where(detour, state.damping, damping),
            growth=jnp.where(accepted, 2, jnp.where(detour, 1, 3) * state.growth),
            metric=metric,
            iterations=state.iterations + live,
            detour=detour,
            idle=jnp.where(first & ~finite, _PATIENCE, state.idle + idle),
            converged=jnp.where(
                live, ~first & _converged(state, local, step, floor, trusted), state.converged
            ),
        )

    end = lax.while_loop(
        lambda state: anyone(running(state)), iterate, _initial(expand, clip(start, box))
    )
    return End(end.params, end.local, end.iterations, end.converged, end.damping)


@jax.custom_batching.custom_vmap
def anyone(flag: Array) -> Array:
    """The flag, or under vmap whether any dataset's is set.

    With a condition for each dataset, vmap would guard every part of the state with a select.
    The loop holds a finished dataset still by itself, at less cost.
    """
    return flag


anyone.def_vmap(lambda size, batched, flags: (anyone(flags.any()), False))


def _choose(condition: Array, one: Any, other: Any) -> Any:
    return once(jax.tree.map(lambda a, b: jnp.where(condition, a, b), one, other))


def _initial(expand: Expand, start: Array) -> _State:
    zero = jnp.zeros((), start.dtype)
    shapes = jax.eval_shape(expand, start, None)
    local = jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), shapes)
    no, none = jnp.zeros((), bool), jnp.zeros((), jnp.int32)
    return _State(
        start, local, Step(start, zero, zero, no), zero, zero, local.norms, none, no, none, no
    )


def resolution(local: Local, params: Array) -> Array:
    """A difference between two values of the objective that may be rounding alone."""
    floor, level = local.floor(params), local.level
    return 16 * (floor + jnp.sqrt(floor * level.unit) + epsilon(params.dtype) * abs(level.value))


def _fall(state: _State, trial: Local) -> Array:
    """How far the objective fell on the step to the trial point."""
    local = state.local
    value = trial.level.value if trial.level.comparable is None else trial.level.comparable
    fall = local.level.value - value
    # Near the optimum the values agree to rounding, while the gradients still have their digits.
    by_slope = ((local.gradient + trial.gradient) * (state.params - state.step.target)).sum() / 2
    unclear = jnp.abs(fall) <= 1e-4 * local.level.unit + resolution(local, state.params)
    fall = jnp.where(unclear & jnp.isfinite(by_slope), by_slope, fall)
    # Below that, too, take the model's word: damping may be all that hides a weak direction.
    blind = unclear & (state.step.predicted <= 4 * local.floor(state.params))
    return jnp.where(blind, jnp.abs(state.step.predicted), fall)


def _next_damping(state: _State, fall: Array, accepted: Array, trusted: Array) -> Array:
    """Choose the damping by how it would change the length of the last step."""
    damping = state.damping
    length = jnp.square(state.metric * (state.step.target - state.params)).sum()
    expected = jnp.abs(state.step.predicted - damping * length / 2)
    # Curvature plus damping along the step: adding as much again halves the step.
    stiffness = jnp.where(length > 0, 2 * expected / length, jnp.inf)
    lighter = jnp.maximum(damping / 30, damping - 0.7 * stiffness)
    matched = damping + stiffness * jnp.clip(1 - fall / expected, 0, 1)
    heavier = damping + stiffness * state.growth
    chosen = jnp.where(trusted, lighter, jnp.where(accepted, matched, heavier))
    chosen = jnp.where(jnp.isfinite(chosen), chosen, 10 * damping)
    return jnp.clip(chosen, state.local.least_damping, 1e30)


def _converged(before: _State, local: Local, step: Step, floor: Array, trusted: Array) -> Array:
    """Whether what is left of the way would change neither the estimates nor their errors."""
    allowed = tolerance(floor.dtype)
    rate = jnp.where(step.gain <= floor, 0, jnp.minimum(step.gain / before.step.gain, 1))
    # While each step is far shorter than the last, this one is nearly all that is left.
    brisk = (rate < 0.01) & (before.iterations < 8) & step.undamped
    needed = allowed * jnp.where(brisk, jnp.minimum(1e-3 / rate, 1), allowed**0.55)
    small = step.gain <= jnp.maximum(floor, needed * local.level.unit)
    # On the way to an optimum at infinity the gain vanishes too, but the curvature with it.
    drift = jnp.minimum(0.01, 0.03 * jnp.sqrt(allowed / rate))
    steady = (jnp.abs(local.norms - before.local.norms) <= drift * local.norms).all()
    # Damping that the objective asks for is no fault, while damping left over could hide a gain.
    return small & ((step.undamped & steady) | ~trusted)
