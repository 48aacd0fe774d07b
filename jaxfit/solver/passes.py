"""The passes of a fit, each a pure function of one dataset.

A pass takes a problem and its `State`, and returns a state that names the next pass. A plain call
schedules them from the host, on just the datasets that ask; a traced call runs them in a loop.
"""

import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jaxfit.solver.diagnosis import certify, diagnose
from jaxfit.solver.linalg import norm, outer_square
from jaxfit.solver.local import Level, clip, within
from jaxfit.solver.newton import End, Expand, anyone, minimize
from jaxfit.solver.problem import Diagnosis, Problem
from jaxfit.solver.runaway import runs_away
from jaxfit.solver.state import ROUND, Pass, Plan, Report, Stage, State
from jaxfit.solver.status import Status
from jaxfit.solver.sums import once

# Careful iterations cost more, so their first round is shorter.
_CAREFUL_ROUND = ROUND // 2
_FAST_ITERATIONS = 150
_CAREFUL_ITERATIONS = 400
# A descent crawls if, after this many iterations, a whole round gains less than one variance. It
# is then nearly always in a valley without end, or in the wrong one.
_CRAWL_ITERATIONS = 90
# After a search, a descent has this many to show that it is not crawling still.
_TRIAL_ITERATIONS = 30


def guess(problem: Problem, plan: Plan, state: State) -> tuple[State, Report]:
    """Take start values from the data."""
    return _restart(plan, state, problem.guess()), {}


def optimise(problem: Problem, plan: Plan, state: State) -> tuple[State, Report]:
    """Descend by the caller's optimiser, and leave the verdict to Newton's method."""
    assert problem.optimise is not None
    state = _with_guess(problem, plan, state)
    params, steps = problem.optimise(state.params)
    origin = jnp.where(_is_fresh(state), clip(state.params, problem.box), state.origin)
    iterations = state.iterations + steps
    return state._replace(params=params, origin=origin, iterations=iterations, next=Pass.FAST), {}


def fast(problem: Problem, plan: Plan, state: State) -> tuple[State, Report]:
    """One round of Newton's method on the plain curvature. It settles regular fits only."""
    state = _with_guess(problem, plan, state)
    end, straggles = _one_round(problem, problem.expand, state, plan.round, _FAST_ITERATIONS)
    diagnosis = certify(problem, end)
    if (drifts := problem.drifts(state.params, end.params)) is not False:
        drifts &= diagnosis.status == Status.NOT_CONVERGED
        diagnosis = diagnosis._replace(
            status=jnp.where(drifts, Status.NO_OPTIMUM, diagnosis.status)
        )
        state = state._replace(stage=jnp.where(drifts, Stage.SEARCHED, state.stage))
    state, report, doubted = conclude(problem, plan, state, diagnosis, end.iterations)
    # A good guess gets a short first round, which may end before the curvature is positive.
    early = plan.guesses & (state.iterations <= plan.round)
    retry = jnp.where(straggles & (early | ~diagnosis.weak.any()), Pass.FAST, Pass.CAREFUL)
    if plan.guesses and plan.search is not False:
        hopeless = ~jnp.isfinite(end.local.level.value)
        if plan.exhaustive:
            slow = (retry == Pass.CAREFUL) | (state.iterations > 2 * plan.round)
            hopeless |= slow | doubted
        retry = jnp.where(hopeless & (state.stage == Stage.UNSEARCHED), Pass.SEARCH, retry)
    failed = state.status == Status.NOT_CONVERGED
    ridge = state.status == Status.UNIDENTIFIED
    state = state._replace(next=jnp.select([failed, ridge], [retry, Pass.DONE], state.next))
    return _by_way_of_sift(plan, state, doubted) if plan.sifts else state, report


def sift(problem: Problem, plan: Plan, state: State) -> tuple[State, Report]:
    """End a failed or doubted fit if its data are mere noise, which determines no parameter."""
    sound = (state.status <= Status.AT_BOUND) | (state.resume == Pass.FAST)
    noise = problem.only_noise(state.params, sound)
    return state._replace(
        status=jnp.where(noise, Status.UNIDENTIFIED, state.status),
        noise=noise,
        next=jnp.where(noise, Pass.DONE, state.resume),
    ), {}


def careful(problem: Problem, plan: Plan, state: State) -> tuple[State, Report]:
    """One round of Newton's method on a factored curvature, with the full diagnosis."""
    trial = plan.hurries & (state.stage == Stage.SEARCHED)
    longest = jnp.where(trial, _TRIAL_ITERATIONS, _CAREFUL_ITERATIONS)
    end, straggles = _one_round(problem, problem.factor, state, _CAREFUL_ROUND, longest)
    after, report, _ = conclude(problem, plan, state, diagnose(problem, end), end.iterations)
    if plan.hurries:
        level = end.local.level
        crawls = (after.status == Status.NOT_CONVERGED) & (after.iterations >= _CRAWL_ITERATIONS)
        crawls &= problem.value(state.params) - level.value < level.unit
        unfinished = trial & (end.iterations == longest) & ~end.converged & ~crawls
        straggles = unfinished | (straggles & ~(crawls & (state.stage <= Stage.SEARCHED)))
        after = after._replace(stage=jnp.where(unfinished, Stage.RESUMED, after.stage))
    return after._replace(next=jnp.where(straggles, Pass.CAREFUL, after.next)), report


def direct(problem: Problem, plan: Plan, state: State) -> tuple[State, Report]:
    """Solve in closed form, and leave to a descent whatever that does not settle."""
    diagnosis = problem.solve()
    state, report, _ = conclude(problem, plan, state, diagnosis, diagnosis.iterations)
    failed = (state.status == Status.NOT_CONVERGED) & (not plan.closed)
    return state._replace(next=jnp.where(failed, Pass.CAREFUL, state.next)), report


def search(problem: Problem, plan: Plan, state: State) -> tuple[State, Report]:
    """Descend again if there is a better basin."""
    fresh = _is_fresh(state) & (not plan.guesses)
    # Partial start values hold for the first search, unless a fit from them has failed already.
    hold = (
        _partly_started(problem) & (fresh | (state.status <= Status.AT_BOUND)) & (not plan.search)
    )
    params, origin, better = problem.search(state.params, hold)
    state = state._replace(stage=jnp.where(hold, Stage.HELD, Stage.SEARCHED))
    moved = _restart(plan, state, params)._replace(origin=origin)
    failed = state.status > Status.AT_BOUND
    if problem.penalty:
        # The search does not see the penalty.
        better &= failed | (problem.value(params) < problem.value(state.params))
    if plan.exhaustive:
        state = state._replace(status=jnp.where(failed, Status.NO_OPTIMUM, state.status))
    elif plan.guesses:
        # A given start may have led astray, however low the objective is where it ended.
        better |= failed & ~jnp.isnan(problem.start).all()
    stayed = state._replace(next=_after_search(problem, plan, state))
    return State(*(jnp.where(better | fresh, a, b) for a, b in zip(moved, stayed, strict=True))), {}


def runaway(problem: Problem, plan: Plan, state: State) -> tuple[State, Report]:
    """Find out whether a fit failed because there is no optimum."""
    endless = runs_away(problem, state.params, state.origin, state.weak)
    hurried = (
        plan.hurries & (state.stage == Stage.SEARCHED) & (state.status == Status.NOT_CONVERGED)
    )
    return state._replace(
        status=jnp.where(endless, Status.NO_OPTIMUM, state.status),
        stage=jnp.where(hurried, Stage.RESUMED, state.stage),
        next=jnp.where(hurried & ~endless, Pass.CAREFUL, Pass.DONE),
    ), {}


def tidy(problem: Problem, plan: Plan, state: State) -> tuple[State, Report]:
    """Move to the canonical one of several equal optima, and have its errors computed."""
    params = problem.canonical(state.params)
    moves = (params != state.params).any() & within(params, problem.box)
    params = jnp.where(moves, params, state.params)
    following = jnp.where(moves, plan.descent, Pass.DONE)
    return state._replace(params=params, tidied=True, next=following), {}


PASSES: dict[Pass, Callable[[Problem, Plan, State], tuple[State, Report]]] = {
    Pass.GUESS: guess,
    Pass.OPTIMISE: optimise,
    Pass.DIRECT: direct,
    Pass.FAST: fast,
    Pass.SIFT: sift,
    Pass.CAREFUL: careful,
    Pass.SEARCH: search,
    Pass.RUNAWAY: runaway,
    Pass.TIDY: tidy,
}


def advance(which: Pass, problem: Problem, plan: Plan, state: State) -> tuple[State, Report]:
    """Run one pass, keeping the types of the state as they were."""
    after, report = PASSES[which](problem, plan, state)
    return State(*(jnp.asarray(a, b.dtype) for a, b in zip(after, state, strict=True))), report


def conclude(
    problem: Problem, plan: Plan, state: State, diagnosis: Diagnosis, iterations: Array
) -> tuple[State, Report, Any]:
    """Record a diagnosis, choose the next pass, and say whether the problem has doubts."""
    params, level = diagnosis.params, diagnosis.level
    attempted, status, determined = (
        problem.status == Status.OK,
        diagnosis.status,
        diagnosis.determined,
    )
    if (limited := problem.on_limit(params)) is not False:
        status = jnp.where((status == Status.OK) & limited.any(), Status.AT_BOUND, status)
        determined = determined & ~limited
    if (endless := problem.endless(diagnosis)) is not False:
        status = jnp.where(endless, Status.NO_OPTIMUM, status)
    state = state._replace(
        params=params,
        origin=jnp.where(jnp.isnan(state.origin), clip(state.params, problem.box), state.origin),
        weak=diagnosis.weak,
        status=jnp.where(attempted, status, problem.status),
        iterations=state.iterations + iterations,
    )
    following = _after_search(problem, plan, state)
    doubted = plan.search is not False and problem.doubts(params)
    if plan.search is not False:
        wanted = plan.search or doubted | problem.began_far(state.origin)
        failed = (state.stage < Stage.SEARCHED) & (state.status > Status.AT_BOUND)
        if plan.sifts:
            # No other basin can be better than a curve through every point.
            failed &= ~((level.value <= 1e3 * level.rounding) & (status == Status.UNIDENTIFIED))
        following = jnp.where(
            (wanted & (state.stage == Stage.UNSEARCHED)) | failed, Pass.SEARCH, following
        )

    report = summarise(problem, params, level, diagnosis.root, determined)
    state = state._replace(next=jnp.where(attempted, following, Pass.DONE))
    return state, report | {"root": diagnosis.root}, doubted


def summarise(
    problem: Problem,
    params: Array,
    level: Level,
    root: Array,
    determined: Array,
    blank: float = math.nan,
) -> Report:
    """The report of an optimum, with `blank` for the errors that are not determined."""
    root = problem.covariance_root(params, level, root)
    root = once(jnp.where(problem.reported(determined)[:, None], root, blank))
    report = {"stderr": norm(root), "cov": outer_square(root)}
    if problem.penalty is None:
        return report | problem.statistics(params, level)
    penalty = problem.penalty.value(params)
    report |= problem.statistics(params, level._replace(value=level.value - penalty))
    return report | {"objective": report["objective"] + penalty / problem.per_objective}


def _one_round(
    problem: Problem, expand: Expand, state: State, first: int, longest: Any
) -> tuple[End, Array]:
    """Descend, and say whether another round is due. One of `longest` iterations is the last."""
    due = 2 * state.iterations + first
    limit = jnp.where(problem.status == Status.OK, jnp.minimum(due, longest), 0)
    end = minimize(expand, state.params, problem.box, limit)
    return end, (end.iterations == due) & ~end.converged


def _by_way_of_sift(plan: Plan, state: State, doubted: Array) -> State:
    """Have a fit sifted, once, before any slow work, and before a doubtful one is passed."""
    slow = (state.next == Pass.FAST) & (state.iterations > 2 * plan.round)
    due = slow | (state.next == Pass.CAREFUL) | (state.next == Pass.SEARCH)
    due |= doubted & (state.status < Status.TOO_FEW_POINTS)
    due &= state.resume == 0
    resume = jnp.where(due, state.next, state.resume)
    return state._replace(resume=resume, next=jnp.where(due, Pass.SIFT, state.next))


def _after_search(problem: Problem, plan: Plan, state: State) -> Array:
    untidy = plan.tidy and problem.untidy(state.params) & ~state.tidied
    last = jnp.where(untidy, Pass.TIDY, Pass.DONE)
    unexplained = (state.status != Status.NO_OPTIMUM) & (not plan.closed)
    failed = state.status > Status.AT_BOUND
    return jnp.where(failed, jnp.where(unexplained, Pass.RUNAWAY, Pass.DONE), last)


def _with_guess(problem: Problem, plan: Plan, state: State) -> State:
    if not plan.guesses:
        return state
    fresh = _is_fresh(state)
    guessed = lax.cond(anyone(fresh), problem.guess, lambda: state.params)
    return state._replace(params=jnp.where(fresh, guessed, state.params))


def _is_fresh(state: State) -> Array:
    return jnp.isnan(state.origin).all()


def _restart(plan: Plan, state: State, params: Array) -> State:
    return state._replace(params=params, next=plan.descent)


def _partly_started(problem: Problem) -> Array:
    missing = jnp.isnan(problem.start)
    return missing.any() & ~missing.all()
