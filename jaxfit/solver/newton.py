"""The damped Newton loop: Levenberg-Marquardt, for any curvature.

Every test compares a gain in the objective with its dispersion or with rounding, and the damping
follows the curvature, so nothing here depends on units or offsets.
"""

from functools import partial
from typing import Any, NamedTuple

import jax

from jaxfit.arrays.backend import Array, barrier, epsilon, finfo, on_host, xp
from jaxfit.arrays.columns import as_float, choose, spread, width
from jaxfit.arrays.loops import iterate
from jaxfit.arrays.sums import all_of, total
from jaxfit.solver.local import Box, Local, Step, clip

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
    damping: Any = FIRST_DAMPING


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


def tolerance() -> float:
    """The squared length, in standard errors, of the step that is left when the loop stops."""
    return 1e-10 if finfo().bits == 64 else 1e-4


def minimize(
    objective: Any,
    start: Array,
    box: Box | None,
    limit: Any,
    *,
    careful: bool = False,
    damping: Any = FIRST_DAMPING,
) -> End:
    """Descend from `start`, with one pass over the data for each of at most `limit` iterations.

    The objective is a tree of arrays with a method `expand(params, scale)` that gives a `Local`,
    or if `careful`, a method `factor`. `scale` is the `Level.scale` of the point before.
    """

    def expand(objective: Any, params: Array, scale: Array | None) -> Local:
        return (objective.factor if careful else objective.expand)(params, scale)

    def running(state: _State, _: Any, box: Box | None, limit: Any) -> Array:
        return ~state.converged & (state.idle < _PATIENCE) & (state.iterations < limit)

    def step(state: _State, objective: Any, box: Box | None, _: Any) -> _State:
        at = state.step.target, state.local.level.scale
        return _advance(state, expand(objective, *at) if on_host() else traced(*at), box)

    start = spread(clip(start, box), width(objective, start, box, limit))
    if on_host():
        trial = expand(objective, start, None)
        state = _advance(_initial(start, trial, damping), trial, box)
        state = state._replace(iterations=state.iterations * (limit > 0))
    else:
        # The loop makes the first evaluation too, so that one copy of the model is compiled.
        traced = jax.jit(partial(expand, objective))
        shapes = jax.eval_shape(traced, start, None)
        state = _initial(start, jax.tree.map(xp.zeros_like, shapes), damping)
    end = iterate(step, running, state, objective, box, limit)
    return End(end.params, end.local, end.iterations, end.converged, end.damping)


def _initial(start: Array, local: Any, damping: Any) -> _State:
    zero = xp.zeros_like(start[0])
    no, none = zero > 0, zero.astype(xp.int32)
    step, metric = Step(start, zero, zero, no), xp.zeros_like(start)
    return _State(start, local, step, as_float(damping), zero, metric, none, no, none, no)


def _advance(state: _State, trial: Any, box: Box | None) -> _State:
    """Accept or reject the trial point, and propose the next."""
    first = state.iterations == 0
    finite = xp.isfinite(trial.level.value + total(trial.norms) + trial.level.dispersion)
    fall, finite = barrier((_fall(state, trial), finite))
    accepted = first | (finite & (fall >= 0))
    far = state.step.gain > 0.01 * state.local.level.dispersion
    trusted = first | (accepted & (fall >= xp.where(far, 0.25, 0.75) * state.step.predicted))
    # In a curved valley a long step lands a little way up the side. Before it is given up, a
    # short step from there is tried, back down to the floor. That allows far longer strides.
    detour = far & finite & ~accepted & ~state.detour
    there, here = (state.step.target, trial), (state.params, state.local)
    params, local = barrier(choose(accepted, there, here))
    origin, model = barrier(choose(accepted | detour, there, here))

    damping = xp.where(first, state.damping, _next_damping(state, fall, accepted, trusted))
    metric = xp.where(accepted, xp.maximum(local.norms, _MEMORY * state.metric), state.metric)
    damping, metric = barrier((damping, metric))
    ridge = xp.sqrt(xp.where(detour, 5 * damping, damping)) * metric
    step = barrier(model.propose(origin, ridge, box))
    step = barrier(choose(detour, state.step._replace(target=step.target), step))

    floor = local.floor(params)
    idle = (step.gain <= floor) & (step.undamped | (damping <= local.least_damping))
    return _State(
        params,
        local,
        step,
        damping=xp.where(detour, state.damping, damping),
        growth=xp.where(accepted, 2, xp.where(detour, state.growth, 3 * state.growth)),
        metric=metric,
        iterations=state.iterations + 1,
        detour=detour,
        idle=xp.where(first & ~finite, _PATIENCE, state.idle + idle),
        converged=~first & _converged(state, local, step, floor, trusted),
    )


def resolution(local: Local, params: Array) -> Array:
    """A difference between two values of the objective that may be rounding alone."""
    return _resolution(local, local.floor(params))


def _resolution(local: Local, floor: Array) -> Array:
    level = local.level
    return 16 * (floor + xp.sqrt(floor * level.dispersion) + epsilon() * abs(level.value))


def _fall(state: _State, trial: Local) -> Array:
    """How far the objective fell on the step to the trial point."""
    local, floor = state.local, state.local.floor(state.params)
    value = trial.level.value if trial.level.comparable is None else trial.level.comparable
    fall = local.level.value - value
    # Near the optimum the values agree to rounding, while the gradients still have their digits.
    by_slope = total((local.gradient + trial.gradient) * (state.params - state.step.target)) / 2
    unclear = abs(fall) <= 1e-4 * local.level.dispersion + _resolution(local, floor)
    fall = xp.where(unclear & xp.isfinite(by_slope), by_slope, fall)
    # Below that, too, take the model's word: damping may be all that hides a weak direction.
    blind = unclear & (state.step.predicted <= 4 * floor)
    return xp.where(blind, abs(state.step.predicted), fall)


def _next_damping(state: _State, fall: Array, accepted: Array, trusted: Array) -> Array:
    """Choose the damping by how it would change the length of the last step."""
    damping = state.damping
    length = total(xp.square(state.metric * (state.step.target - state.params)))
    expected = abs(state.step.predicted - damping * length / 2)
    # Curvature plus damping along the step: adding as much again halves the step.
    stiffness = xp.where(length > 0, 2 * expected / length, xp.inf)
    lighter = xp.maximum(damping / 30, damping - 0.7 * stiffness)
    matched = damping + stiffness * xp.minimum(xp.maximum(1 - fall / expected, 0), 1)
    heavier = damping + stiffness * state.growth
    chosen = xp.where(trusted, lighter, xp.where(accepted, matched, heavier))
    chosen = xp.where(xp.isfinite(chosen), chosen, 10 * damping)
    return xp.minimum(xp.maximum(chosen, state.local.least_damping), 1e30)


def _converged(before: _State, local: Local, step: Step, floor: Array, trusted: Array) -> Array:
    """Whether what is left of the way would change neither the estimates nor their errors."""
    allowed = tolerance()
    rate = xp.where(step.gain <= floor, 0, xp.minimum(step.gain / before.step.gain, 1))
    # While each step is far shorter than the last, this one is nearly all that is left.
    brisk = (rate < 0.01) & (before.iterations < 8) & step.undamped
    needed = allowed * xp.where(brisk, xp.minimum(1e-3 / rate, 1), allowed**0.55)
    small = step.gain <= xp.maximum(floor, needed * local.level.dispersion)
    # On the way to an optimum at infinity the gain vanishes too, but the curvature with it.
    drift = xp.minimum(0.01, 0.03 * xp.sqrt(allowed / rate))
    steady = all_of(abs(local.norms - before.local.norms) <= drift * local.norms)
    # Damping that the objective asks for is no fault, while damping left over could hide a gain.
    return small & ((step.undamped & steady) | ~trusted)
