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

_FIRST_DAMPING = 1e-3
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


class _State(NamedTuple):
    params: Array
    local: Any
    step: Step
    damping: Array
    growth: Array
    metric: Array
    iterations: Array
    idle: Array
    converged: Array


def tolerance(dtype: Any) -> float:
    """The squared length, in standard errors, of the step that is left when the loop stops."""
    return 1e-10 if dtype == jnp.float64 else 1e-4


def minimize(expand: Expand, start: Array, box: Box | None, limit: int | Array) -> End:
    """Descend from `start`, with one pass over the data for each of at most `limit` iterations."""
    # The shapes of the model are needed before the loop; jit lets both uses share one trace.
    expand = jax.jit(expand)

    def running(state: _State) -> Array:
        return ~state.converged & (state.idle < _PATIENCE) & (state.iterations < limit)

    def iterate(state: _State) -> _State:
        first = state.iterations == 0
        trial = expand(state.step.target, state.local.level.scale)
        fall = _fall(state, trial)
        finite = jnp.isfinite(trial.level.value + trial.norms.sum() + trial.level.unit)
        fall, finite = once((fall, finite))
        accepted = first | (finite & (fall >= 0))
        params, local = jax.tree.map(
            lambda new, old: jnp.where(accepted, new, old),
            (state.step.target, trial),
            (state.params, state.local),
        )
        params, local = once((params, local))
        trusted = first | (accepted & (fall >= 0.75 * state.step.predicted))
        damping = jnp.where(first, _FIRST_DAMPING, _next_damping(state, fall, accepted, trusted))
        metric = jnp.where(accepted, jnp.maximum(local.norms, _MEMORY * state.metric), state.metric)
        damping, metric = once((damping, metric))
        step = once(local.propose(params, jnp.sqrt(damping) * metric, box))

        floor = local.floor(params)
        rate = jnp.minimum(step.gain / state.step.gain, 1)
        small = (step.gain <= floor) | _negligible(step.gain, rate, local.level.unit)
        steady = ~first & _steady(
            local.norms, state.local.norms, jnp.where(step.gain <= floor, 0, rate)
        )
        idle = (step.gain <= floor) & (step.undamped | (damping <= local.least_damping))
        return _State(
            params,
            local,
            step,
            damping,
            growth=jnp.where(accepted, 2, 3 * state.growth),
            metric=metric,
            iterations=state.iterations + 1,
            idle=jnp.where(first & ~finite, _PATIENCE, state.idle + idle),
            converged=small & ((step.undamped & steady) | ~trusted),
        )

    end = lax.while_loop(running, iterate, _initial(expand, clip(start, box)))
    return End(end.params, end.local, end.iterations, end.converged)


def _initial(expand: Expand, start: Array) -> _State:
    zero = jnp.zeros((), start.dtype)
    shapes = jax.eval_shape(expand, start, None)
    local = jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), shapes)
    no, none = jnp.zeros((), bool), jnp.zeros((), jnp.int32)
    return _State(
        start, local, Step(start, zero, zero, no), zero, zero, local.norms, none, none, no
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


def _negligible(gain: Array, rate: Array, unit: Array) -> Array:
    """Whether this step is short, and the later ones, shrinking at the same rate, add nothing."""
    allowed = tolerance(gain.dtype) * unit
    return (gain <= allowed) & (gain * rate <= allowed * jnp.where(rate < 0.01, 1e-3, 1e-5))


def _steady(norms: Array, before: Array, rate: Array) -> Array:
    """Whether the last step hardly changed the curvature, and the next would not change the errors.

    On the way to an optimum at infinity the gain vanishes too, but the curvature with it.
    """
    allowed = jnp.minimum(0.01, 0.03 * jnp.sqrt(tolerance(norms.dtype) / rate))
    return (jnp.abs(norms - before) <= allowed[..., None] * norms).all()
