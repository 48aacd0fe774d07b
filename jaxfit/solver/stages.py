"""The stages of a fit. Each takes some datasets from one `State` to the next."""

from collections.abc import Callable

from jaxfit.arrays.backend import Array, xp
from jaxfit.arrays.columns import choose
from jaxfit.arrays.loops import update
from jaxfit.arrays.sums import all_of, any_of
from jaxfit.solver.bundle import settle_at_corner
from jaxfit.solver.diagnosis import certify, diagnose
from jaxfit.solver.local import clip, holding, is_exact, within
from jaxfit.solver.newton import FIRST_DAMPING, minimize, tolerance
from jaxfit.solver.objective import Diagnosis, Objective, Strategy, summarise
from jaxfit.solver.penalty import unpenalised
from jaxfit.solver.runaway import runs_away
from jaxfit.solver.state import ROUND, Descent, Report, Searched, State
from jaxfit.solver.status import Status

Stage = Callable[[Objective, Strategy, State], tuple[State, Report]]

# The iterations after which a descent turns careful, and those after which it is given up.
_NEWTON_ITERATIONS, _ALL_ITERATIONS = 150, 800
_LONGEST_CAREFUL_ROUND = 60
# A descent crawls if, after this many iterations, a whole round gains less than one variance. It
# is then nearly always in a valley without end, or in the wrong one. Without noise the variance
# shrinks as fast as the gains do, so after twice as many any descent counts as a crawl.
_CRAWL_ITERATIONS = 90


def descend(objective: Objective, strategy: Strategy, state: State) -> tuple[State, Report]:
    """One round of Newton's method on the gradient and curvature. It settles regular fits only."""
    state = _started(objective, strategy, state)
    due = 2 * state.spent + strategy.round
    limit = xp.where(objective.status == Status.OK, xp.minimum(due, _NEWTON_ITERATIONS), 0)
    end = minimize(objective, state.params, objective.box, limit)
    diagnosis = certify(objective, end)
    after, report = _conclude(objective, strategy, state, diagnosis, state.params)

    # A likelihood's first round may end before its curvature is positive.
    promising = (objective.likelihood & (state.spent == 0)) | ~any_of(diagnosis.weak)
    goes_on = (end.iterations == due) & ~end.converged & promising
    descent = xp.where(goes_on, Descent.NEWTON, Descent.CAREFUL)
    # At a corner only ever shorter steps succeed, until the damping outweighs the curvature.
    descent = xp.where((end.damping > 1) & strategy.corners, Descent.BUNDLE, descent)
    if strategy.search:
        hopeless = ~xp.isfinite(end.local.level.value)
        if strategy.exhaustive:
            hopeless |= ~goes_on | (after.spent > 2 * strategy.round) | after.doubted
        else:
            paused = _is_slow_and_doubted(strategy, after) & (descent != Descent.BUNDLE)
            hopeless, after = hopeless | paused, after._replace(crawled=after.crawled | paused)
        descent = xp.where(hopeless & (state.searched == Searched.NO), Descent.NONE, descent)
    return _unless_ended(after, descent), report


def descend_carefully(
    objective: Objective, strategy: Strategy, state: State
) -> tuple[State, Report]:
    """One round of Newton's method on a factored curvature, with the full diagnosis."""
    if strategy.descent == Descent.CAREFUL:
        state = _started(objective, strategy, state)
    due = xp.minimum(2 * state.spent + ROUND // 2, _LONGEST_CAREFUL_ROUND)
    limit = xp.where(objective.status == Status.OK, due, 0)
    end = minimize(
        objective, state.params, objective.box, limit, careful=True, damping=state.damping
    )
    after, report = _conclude(objective, strategy, state, diagnose(objective, end), None)

    # The fall over the whole round, in variances.
    fall = (objective.value(state.params) - end.local.level.value) / end.local.level.dispersion
    may_go_on, failed = after.spent < _ALL_ITERATIONS, after.status == Status.NOT_CONVERGED
    goes_on = (end.iterations == due) & ~end.converged & may_go_on
    crawls = goes_on & failed & ~state.crawled & bool(strategy.search)
    crawls &= after.spent >= xp.where(fall < 1, 1, 2) * _CRAWL_ITERATIONS
    crawls |= goes_on & ~state.crawled & _is_slow_and_doubted(strategy, after)
    descent = xp.where(goes_on & ~crawls, Descent.CAREFUL, Descent.NONE)
    # Unless the descent has moved, the bundle method has been here before.
    cornered = failed & may_go_on & (fall > tolerance() ** 0.5) & strategy.corners
    cornered &= ~goes_on | ((fall < 1) & ~state.crawled)
    return after._replace(
        descent=xp.where(cornered, Descent.BUNDLE, descent),
        # A weak direction moves only once the damping is down, which can take more than a round.
        damping=xp.minimum(end.damping, FIRST_DAMPING),
        crawled=xp.where(goes_on, state.crawled | crawls, False),
    ), report


def descend_to_corner(
    objective: Objective, strategy: Strategy, state: State
) -> tuple[State, Report]:
    """Finish a descent that has stalled, if a corner of the objective is the reason."""
    diagnosis = settle_at_corner(objective, state.params)
    after, report = _conclude(objective, strategy, state, diagnosis, None)
    return _unless_ended(after, xp.where(state.crawled, Descent.NONE, Descent.CAREFUL)), report


def solve_directly(objective: Objective, strategy: Strategy, state: State) -> tuple[State, Report]:
    """Solve by the objective's own method, such as a closed form."""
    assert strategy.solve is not None
    diagnosis = strategy.solve(objective)
    after, report = _conclude(objective, strategy, state, diagnosis, None)
    if strategy.descent == Descent.EXACT:
        return after._replace(final=True), report
    return _unless_ended(after, Descent.CAREFUL), report


def optimise(objective: Objective, strategy: Strategy, state: State) -> tuple[State, Report]:
    """Descend by the caller's optimiser, and leave the verdict to Newton's method."""
    assert strategy.optimise is not None
    state = _started(objective, strategy, state)
    params, steps = strategy.optimise(objective, state.params)
    return state._replace(
        params=params, iterations=state.iterations + steps, descent=Descent.NEWTON
    ), {}


def test_null_model(objective: Objective, strategy: Strategy, state: State) -> tuple[State, Report]:
    """End a failed or doubted fit if its data are only noise, which determines no parameter."""
    assert strategy.is_noise is not None
    sound = (state.status <= Status.AT_BOUND) | (state.descent == Descent.NEWTON)
    searched = state.searched == Searched.FULLY
    noise = strategy.is_noise(unpenalised(objective), state.params, sound, searched)
    ended = state._replace(status=Status.UNIDENTIFIED, descent=Descent.NONE, final=True)
    return choose(noise, ended, state)._replace(tested=True, noise=noise), {}


def hold_absent_terms(
    objective: Objective, strategy: Strategy, state: State
) -> tuple[State, Report]:
    """Finish a fit without the terms that follow only noise, so the others keep their errors."""
    assert strategy.absent is not None
    absent = strategy.absent(unpenalised(objective), state.params, state.searched == Searched.FULLY)
    box, limit = holding(absent, state.params, objective.box), xp.where(any_of(absent), ROUND, 0)
    found = certify(objective.replace(box=box), minimize(objective, state.params, box, limit))
    ends = found.status <= Status.UNIDENTIFIED
    found = found._replace(status=xp.where(ends, Status.UNIDENTIFIED, found.status), final=ends)
    after, report = _conclude(objective, strategy, state, found, None)
    return choose(ends, after, state._replace(params=found.params)), report


def search(objective: Objective, strategy: Strategy, state: State) -> tuple[State, Report]:
    """Descend again if there is a better basin."""
    assert strategy.search is not None
    failed, missing = state.status > Status.AT_BOUND, xp.isnan(objective.start)
    # Partial start values hold for the first search, unless a fit from them has failed.
    hold = any_of(missing) & ~all_of(missing) & (not strategy.always_searches)
    hold &= ~failed | (state.crawled & (state.searched == Searched.NO))
    params, origin, better = strategy.search(unpenalised(objective), state.params, hold, failed)
    if unpenalised(objective) is not objective:
        # The search does not see the penalty.
        better &= failed | (objective.value(params) < objective.value(state.params))

    state = state._replace(searched=xp.where(hold, Searched.HELD, Searched.FULLY), tested=False)
    moved = _restarted(strategy, state, params)._replace(origin=origin)
    if strategy.exhaustive:
        state = state._replace(status=xp.where(failed, Status.NO_OPTIMUM, state.status))
    return choose(better, moved, state), {}


def explain_failure(objective: Objective, strategy: Strategy, state: State) -> tuple[State, Report]:
    """Find out whether a fit failed because there is no optimum. If not, a crawl is resumed."""
    endless = runs_away(objective, state.params, state.origin, state.weak)
    resumes = state.crawled & ~endless
    return state._replace(
        status=xp.where(endless, Status.NO_OPTIMUM, state.status),
        descent=xp.where(resumes, Descent.CAREFUL, Descent.NONE),
        final=~resumes,
    ), {}


def canonicalise(objective: Objective, strategy: Strategy, state: State) -> tuple[State, Report]:
    """Move to the canonical one of several equal optima, and have its errors computed."""
    assert strategy.canonicalise is not None
    params = strategy.canonicalise(unpenalised(objective), state.params)
    moves = any_of(params != state.params) & within(params, objective.box)
    state = state._replace(canonical=True, canonicalised=True)
    return choose(moves, _restarted(strategy, state, params), state), {}


def _started(objective: Objective, strategy: Strategy, state: State) -> State:
    """With start values, for the datasets whose first descent this is."""
    fresh, params = all_of(xp.isnan(state.origin)), state.params
    if guess := strategy.guess:
        params = update(fresh, lambda _, own: guess(own), params, unpenalised(objective))
    origin = xp.where(fresh, clip(params, objective.box), state.origin)
    return state._replace(params=params, origin=origin)


def _is_slow_and_doubted(strategy: Strategy, state: State) -> Array:
    """Such a descent would be followed by a search anyway, so that comes first."""
    slow = (state.status == Status.NOT_CONVERGED) & (state.spent > 2 * strategy.round)
    return slow & state.doubted & (state.searched == Searched.NO)


def _restarted(strategy: Strategy, state: State, params: Array) -> State:
    return state._replace(
        params=params, descent=strategy.descent, spent=0, damping=FIRST_DAMPING, crawled=False
    )


def _unless_ended(state: State, descent: Array) -> State:
    """Have the fits that did not converge go on."""
    unsettled = (state.status == Status.NOT_CONVERGED) & ~state.final
    return state._replace(descent=xp.where(unsettled, descent, Descent.NONE))


def _conclude(
    objective: Objective,
    strategy: Strategy,
    state: State,
    diagnosis: Diagnosis,
    began: Array | None,
) -> tuple[State, Report]:
    """Record a diagnosis, with what the strategy makes of it."""
    base, attempted = unpenalised(objective), objective.status == Status.OK
    if strategy.review:
        diagnosis = strategy.review(base, diagnosis, began)
    params, level = diagnosis.params, diagnosis.level
    # No other basin can be better than a curve through every point.
    exact = (diagnosis.status == Status.UNIDENTIFIED) & is_exact(2 * level.value, level.rounding)
    state = state._replace(
        params=params,
        origin=xp.where(xp.isnan(state.origin), clip(state.params, objective.box), state.origin),
        weak=diagnosis.weak,
        status=xp.where(attempted, diagnosis.status, objective.status),
        iterations=state.iterations + diagnosis.iterations,
        descent=Descent.NONE,
        spent=state.spent + diagnosis.iterations,
        searched=xp.where(exact & (not objective.likelihood), Searched.FULLY, state.searched),
        final=~attempted | diagnosis.final,
    )
    if strategy.doubts:
        state = state._replace(doubted=attempted & strategy.doubts(base, params, state.origin))
    if strategy.is_canonical:
        state = state._replace(canonical=state.canonicalised | strategy.is_canonical(base, params))
    report = summarise(objective, params, level, diagnosis.root, diagnosis.determined)
    return state, report | {"root": diagnosis.root} | (diagnosis.statistics or {})
