"""A deterministic search for the best basin of each dataset, by rounds of short fits.

Each round fits a few starts and keeps the best end. A start is the most promising of some draws,
which replace all the nonlinear parameters, some of them, or those of one term. A sum is built up a
term at a time, and then its weakest terms are moved: to what is left, or into a like term that
fits badly and may be two.

Overlapping peaks are also fitted well by one wide hump with dips in it, and no single move leads
from there to the truth. So a sum of peaks is first built with all its heights above zero, then if
need be with all below, and only then with any signs.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from jaxfit.arrays.backend import Array, xp
from jaxfit.arrays.columns import (
    as_candidates,
    as_columns,
    as_float,
    choose,
    pick,
    positions,
    repeat,
    shared,
    stack,
    width,
)
from jaxfit.arrays.loops import for_each, iterate
from jaxfit.curves.builtin import by_place, lone_builtin
from jaxfit.curves.starts.checks import (
    Terms,
    is_spurious,
    judge_terms,
    residual_pattern,
    sparse_wave,
)
from jaxfit.curves.starts.draws import CHOICES, Drawer, uniforms
from jaxfit.curves.starts.outline import Outline, real_nodes
from jaxfit.curves.starts.projection import Projection, limits_of, rows
from jaxfit.curves.starts.sites import breaks_of, fractions_of, leading_pair, peaks_of, unlike_peaks
from jaxfit.curves.structure import Structure
from jaxfit.solver.local import Box, clip, holding, is_exact
from jaxfit.solver.newton import minimize, resolution

# What each start of a round does with the best fit so far. It goes on from there, draws every
# parameter afresh or some of them, moves a breakpoint into a gap nearby, swaps two unlike peaks,
# draws the parameters of one term, or splits a term in two.
_GO_ON, _FRESH, _VARY, _HOP, _SWAP, _MOVE, _SPLIT = range(7)
_ROLES = [_GO_ON, *[_FRESH] * 4, *[_VARY] * 3]
_ROLES_IN_A_SUM = [_GO_ON, _FRESH, _VARY, _MOVE, _MOVE, _SPLIT, _SPLIT, _SPLIT]
_DRAWS, _SWAPS = 16, 4
# How many points a breakpoint hops over, at least and at most. Two rounds try each band each way.
_HOPS = np.array([(1, 1), (2, 2), (3, 3), (4, 6), (7, 15), (16, 60)])
# These bound what a search can cost. A sum takes another round, a short one, for each of its terms.
_ITERATIONS, _BUILDING_ITERATIONS = 25, 10
_ROUNDS_PER_PARAMETER, _MOST_ROUNDS = 4, 24
# The rounds in which a sum finds nothing better before it is left. With signs imposed it gets twice
# as many if its residuals have a pattern, and without, four times as many if it is in any doubt.
_PATIENCE = 2
# A fit to counts has this many stages, each weighted by the curve of the one before. That leaves
# this many variances of slack.
_STAGES, _COUNTS_SLACK = 3, 3e-3


class _Best(NamedTuple):
    params: Array
    origin: Array
    """The nonlinear parameters from which it was reached."""
    value: Array
    residuals: Array
    terms: Terms | None
    hits: Array
    """How many fresh candidates ended here."""
    stale: Array
    """How many rounds in a row have found nothing better."""
    rounds: Array
    settled: Array
    white: Array
    """Whether its residuals look like noise."""
    doubtful: Array


def search(outline: Outline, held: Array, params: Array) -> tuple[Array, Array, Array]:
    """The best parameters found, where the way to them began, and whether they beat `params`.

    Parameters that are not NaN in `held` keep those values. `params` may be NaN.
    """
    whole, thin = Projection(outline), Projection(outline.thinned())
    first, context = _unsearched(whole, params), (whole, thin, rows(held, whole.nonlinear))
    if len(peaks_of(outline.spec.structure)) < 2:
        best = _attempt(first, *context)
    else:
        state = first, xp.ones(1, np.int32)
        best, _ = iterate(_attempt_with_sign, lambda state, *_: ~state[0].settled, state, *context)

    whole, found = whole.near(best.params), best.params
    if thin.outline is not outline:
        found = _on_all_points(whole, found, context[2])
    before, after = whole.misfit(params), whole.misfit(found)
    gain = before - after - 1e-6 * before / outline.count
    worse = ~is_exact(gain, outline.rounding) | is_spurious(outline, params)
    return whole.usable(found), whole.solve(best.origin), xp.isfinite(best.value) & worse


def _roles(structure: Structure) -> list[int]:
    roles = _ROLES_IN_A_SUM if len(structure.terms) > 1 else _ROLES
    roles = roles + [_HOP] * len(_HOPS) * bool(breaks_of(structure))
    return roles + [_SWAP] * min(len(unlike_peaks(structure)), _SWAPS)


def _unsearched(whole: Projection, params: Array) -> _Best:
    none, blank = xp.zeros(1, np.int32), xp.zeros((len(whole.spec.structure.terms), 1))
    no, origin = none > 0, rows(params, whole.nonlinear)
    terms = Terms(blank, blank, blank, xp.zeros_like(params), no) if len(blank) > 1 else None
    return _Best(
        params, origin, none + xp.inf, whole.outline.centred, terms, none, none, none, no, no, no
    )


def _attempt_with_sign(
    state: tuple[_Best, Array], whole: Projection, thin: Projection, held: Array
) -> tuple[_Best, Array]:
    """An attempt with peaks of one sign, or any if that is zero. The next sign is returned too."""
    best, sign = state
    structure, index = whole.spec.structure, positions(len(best.params))
    peaks = np.isin(index, peaks_of(structure))
    # Outside its range, the fraction of a mixture could turn a peak over.
    fractions = np.isin(index, list(fractions_of(structure))) & (sign != 0)
    lower = xp.where(fractions | (peaks & (sign > 0)), 0, -xp.inf)
    upper = xp.where(fractions, 1, xp.where(peaks & (sign < 0), 0, xp.inf))
    thin = thin.replace(box=Box(*(clip(as_float(end), thin.box) for end in (lower, upper))))
    found = _attempt(_unsearched(whole, best.params), whole, thin, held, sign != 0)
    best = choose(found.value < best.value, found, best)
    settled = (sign == 0) | (xp.isfinite(best.value) & ~best.doubtful)
    return best._replace(settled=settled), xp.where((sign > 0) & ~best.white, -1, 0)


def _attempt(
    first: _Best, whole: Projection, thin: Projection, held: Array, signed: Any = np.False_
) -> _Best:
    context = whole, thin, held, first.origin, signed
    return iterate(_improve, lambda best, *_: ~best.settled, first, *context)


def _improve(
    best: _Best, whole: Projection, thin: Projection, held: Array, given: Array, signed: Array
) -> _Best:
    """One round. `given` is the best fit from before the attempt."""
    count, structure = width(best), whole.spec.structure
    last = len(structure.terms) - 1
    roles = shared(_roles(structure))
    slots = len(roles)
    # While a sum is built, each start places its newest term. The given fit joins in at the end.
    roles = xp.where((best.rounds <= last) & (roles < _MOVE), _MOVE, roles)
    roles = xp.where(xp.isfinite(best.value), roles, _FRESH)
    joins = (positions(slots) == 0) & (best.rounds == last) & ~signed
    # Weights from the best curve would count against fresh candidates, which are unlike it.
    nears = as_columns(xp.where(roles == _FRESH, xp.nan, best.params[:, None]), count)
    if last:
        thin = thin.replace(active=_term_of(structure, structure.linear) <= best.rounds)
    each, part, kept = repeat((whole, thin, held), slots)
    starts = _starts(repeat(best, slots), each, part.near(nears), kept, as_columns(roles, count))
    given = as_columns(xp.broadcast_to(given[:, None], (len(given), slots, count)), count)
    starts = xp.where(as_columns(joins, count), given, starts)

    box = holding(~xp.isnan(kept), kept, limits_of(part.box, part.nonlinear))
    limit = xp.where(best.rounds < last, _BUILDING_ITERATIONS, _ITERATIONS)
    ends = starts, *_fit(each, part, box, starts, nears, repeat(limit, slots))
    starts, params, values, slack = as_candidates(ends, slots, count)
    slack = pick(slack, xp.argmin(values, 0))
    ties = values <= values.min(0) + slack
    winner = xp.argmax(ties, 0)
    hits = xp.where(ties[0], best.hits, 0) + (ties & (roles == _FRESH) & ~joins).sum(0)
    # Gains far below one variance come of crawling along a valley, not of another basin.
    stale = values.min(0) > best.value * (1 - 0.1 / thin.outline.count) - slack
    origin = xp.where((winner == 0) & (best.rounds > last), best.origin, pick(starts, winner, 1))
    best = best._replace(
        params=pick(params, winner, 1),
        origin=origin,
        value=pick(values, winner),
        hits=hits,
        stale=xp.where(stale & (best.rounds > last), best.stale + 1, 0),
        rounds=best.rounds + 1,
    )
    return _judged(best, whole.near(best.params).outline, signed)


def _judged(best: _Best, outline: Outline, signed: Array) -> _Best:
    """With what the best fit leaves, and whether to look no further."""
    structure, residuals = outline.spec.structure, outline.residuals(best.params)
    structured, weak, _ = residual_pattern(outline, residuals)
    rounds = best.rounds - (len(structure.terms) - 1)
    most = min(_ROUNDS_PER_PARAMETER * len(structure.nonlinear), _MOST_ROUNDS)
    doubtful, terms = structured | weak, best.terms and judge_terms(outline, best.params)
    if terms is None:
        settled = xp.where(doubtful, (best.hits >= 4) & (rounds > most // 2), best.hits >= 2)
    else:
        doubtful |= terms.doubtful
        settled = best.stale >= _PATIENCE * xp.where(signed, 1 + structured, 1 + 3 * doubtful)
    settled &= best.stale * _SWAPS >= len(unlike_peaks(structure))
    if breaks := len(breaks_of(structure)):
        settled, most = settled & (best.stale >= 2 * breaks), _MOST_ROUNDS
    settled = xp.where(sparse_wave(outline), rounds >= _MOST_ROUNDS, settled | (rounds >= most))
    return best._replace(
        residuals=residuals, terms=terms, settled=settled, white=~structured, doubtful=doubtful
    )


def _starts(best: _Best, whole: Projection, thin: Projection, held: Array, roles: Array) -> Array:
    """The nonlinear parameters to fit from, with a column for each start of each dataset."""
    size, structure, base = len(held), whole.spec.structure, rows(best.params, whole.nonlinear)
    slots = len(_roles(structure))
    slot = as_columns(positions(slots), width(roles) // slots)
    serial = best.rounds * slots + slot
    numbers = uniforms(serial * _DRAWS + positions(_DRAWS), size * (CHOICES + 1))
    luck, choices = numbers[:size], numbers[size:].reshape(size, CHOICES, _DRAWS, -1)
    # A variation redraws some of the parameters, and always at least one.
    redrawn = (roles == _FRESH) | (luck < 0.4) | (luck == luck.min(0))
    if best.terms is not None:
        moved, split, splits = _moves_of_terms(structure, best, base, serial)
        in_term = _term_of(structure, structure.nonlinear) == moved
        redrawn = xp.where(roles >= _MOVE, in_term[:, None], redrawn)
    given = xp.where(redrawn, xp.nan, base[:, None])
    given = xp.where(xp.isnan(held)[:, None], given, held[:, None])
    drawer = Drawer(
        whole.outline, xp.where(roles == _FRESH, whole.outline.centred, best.residuals), True
    )
    candidates = stack(drawer.draw(given, dict(zip(whole.nonlinear, choices, strict=True))))

    if (builtin := lone_builtin(whole.spec)) and builtin.draw:
        # Every other start has a stretch of these to itself.
        own = builtin.draw(whole.outline, (as_float(serial // 2 % 8) + luck[0]) / 8)
        drawn = xp.where(xp.isnan(held)[:, None], stack(by_place(whole.spec, own)), candidates)
        candidates = xp.where(slot % 2 == 1, drawn, candidates)
    if breaks := len(breaks_of(structure)):
        band = (slot // 2 + len(_HOPS) // 2 * best.rounds) % len(_HOPS)
        least, most = (pick(shared(ends), band) for ends in _HOPS.T)
        hops = (least + (luck[0] * (most + 1 - least)).astype(np.int32)) * (1 - 2 * (slot % 2))
        hops = _hops(whole.outline, best.params, best.rounds // 2 % breaks, hops)
        candidates = xp.where((roles == _HOP) & xp.isnan(held)[:, None], hops, candidates)

    basis, left = thin.beyond(candidates[:, 0], structure.baseline)
    squares, _ = thin.screen(candidates, structure.heights, basis, left)
    # At repeated x most draws of a frequency are aliases, which would take every place.
    count = width(squares)
    params = whole.merge(None, as_columns(candidates, count))
    spurious = as_candidates(is_spurious(repeat(whole.outline, _DRAWS), params), _DRAWS, count)
    chosen = pick(candidates, xp.argmin(xp.where(spurious, xp.inf, squares), 0), 1)
    if best.terms is not None:
        chosen = xp.where((roles == _SPLIT) & splits, split, chosen)
    if unlike_peaks(structure):
        swapped = _swapped(structure, base, best.rounds * _SWAPS + slot)
        chosen = xp.where(roles == _SWAP, swapped, chosen)
    return xp.where(roles == _GO_ON, base, chosen)


def _hops(outline: Outline, params: Array, which: Any, hops: Array) -> Array:
    """Candidates with one of the breakpoints in the middle of a gap, so many points on or back."""
    structure, curve = outline.spec.structure, outline.curve
    nodes = [node for site in breaks_of(structure) for node in (site.term, site.other)]
    values, found = real_nodes(curve.model, curve.merged(params), nodes), params[:, None]
    for k, site in enumerate(breaks_of(structure)):
        # The values of the parameter at which the break falls on each of the points.
        sign = xp.where(values[2 * k] * params[site.param] < 0, -site.cancels, site.cancels)
        places = xp.sort(xp.where(outline.used, sign * values[2 * k + 1], xp.inf), axis=0)
        gap = xp.clip((places < params[site.param]).sum(0) + hops, 1, outline.count - 1)
        middles = sum(pick(places, gap.astype(np.int32) - side) for side in (0, 1)) / 2
        moves = (positions(len(params)) == site.param) & (which == k)
        found = xp.where(moves[:, None], middles, found)
    return rows(found, structure.nonlinear)


def _on_all_points(whole: Projection, params: Array, held: Array) -> Array:
    """A fit to thinned data, for the whole. No descent moves a jump past the points between."""
    structure, nonlinear = whole.spec.structure, rows(params, whole.nonlinear)
    if not (breaks := len(breaks_of(structure))):
        return whole.solve(nonlinear)
    basis, left = whole.beyond(nonlinear, structure.baseline)
    # The first hops reach over some of the thinned points, and each scan is four times finer.
    scans = max(whole.outline.curve.length.bit_length() - 6, 2) // 2

    def scan(turn: Any, params: Array) -> Array:
        hops = (positions(_DRAWS) - _DRAWS // 2) << 2 * (scans - 1 - turn // breaks)
        moved = _hops(whole.outline, params, turn % breaks, hops)
        moved = xp.where(xp.isnan(held)[:, None], moved, held[:, None])
        squares, _ = whole.screen(moved, structure.heights, basis, left)
        return whole.solve(pick(moved, xp.argmin(squares, 0), 1))

    return for_each(scans * breaks, scan, params)


def _swapped(structure: Structure, base: Array, serial: Array) -> Array:
    """The nonlinear parameters with the places of two unlike peaks exchanged."""
    pairs = unlike_peaks(structure)
    orders = np.tile(np.arange(len(base))[:, None], len(pairs))
    for k, pair in enumerate(pairs):
        places = [structure.nonlinear.index(param) for param in pair]
        orders[places, k] = places[::-1]
    return pick(base, pick(shared(orders), serial % len(pairs), 1))


def _moves_of_terms(
    structure: Structure, best: _Best, base: Array, serial: Array
) -> tuple[Array, Array, Array]:
    """Which term to move, the parameters with it as half of a like term, and whether it has one."""
    assert best.terms is not None
    many, index = len(structure.terms), positions(len(structure.terms))
    luck = uniforms(serial, 2 * many + 1)
    # Mostly the weakest, but any may stand in the way of a better fit.
    ranks = (best.terms.strengths[:, None] > best.terms.strengths).sum(1)
    moved = xp.argmin((ranks + 1) * luck[:many], 0)
    moved = xp.where(best.rounds < many, best.rounds, moved)

    sources, signs, alike = _splits(structure)
    eligible = pick(alike, moved, 1) & (index <= best.rounds)
    scores = xp.where(eligible, xp.nan_to_num(best.terms.misfits) * luck[many:-1] ** 2, -1)
    pair = xp.argmax(scores, 0) * many + moved
    source, sign = pick(sources, pair, 1), pick(signs, pair, 1)
    reach = pick(rows(best.terms.scales, structure.nonlinear), source) * (0.2 + 0.5 * luck[-1])
    return moved, pick(base, source) + xp.where(sign == 0, 0, sign * reach), eligible.any(0)


@lru_cache(maxsize=128)
def _splits(structure: Structure) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each term and another that is to be half of it: which nonlinear parameter each copies,
    which way it is then shifted, and whether the terms are alike.
    """
    many, place = len(structure.terms), {p: i for i, p in enumerate(structure.nonlinear)}
    owner = dict(zip(place, _term_of(structure, structure.nonlinear)[:, 0], strict=True))
    sources = np.tile(np.arange(len(place))[:, None, None], (1, many, many))
    signs, alike = np.zeros(sources.shape), np.zeros((many, many), bool)
    for twins in structure.twins:
        for whole, half in (twins, twins[::-1]):
            first, second = leading_pair(structure, whole, half)
            if (pair := (owner[first], owner[second]))[0] != pair[1]:
                sources[[place[p] for p in half], *pair] = [place[p] for p in whole]
                signs[[place[first], place[second]], *pair], alike[pair] = (-1, 1), True
    return (
        shared(sources.reshape(len(place), -1)),
        signs.reshape(len(place), -1, 1).astype(np.int8),
        shared(alike),
    )


def _term_of(structure: Structure, params: tuple[int, ...]) -> np.ndarray:
    """The term to which each of some parameters belongs. The baseline's go with the first."""
    owners = {p: k for k, term in enumerate(structure.terms) for p in term.heights + term.params}
    return shared([owners.get(param, 0) for param in params])


def _fit(
    whole: Projection, thin: Projection, box: Box, start: Array, near: Array, limit: Array
) -> tuple[Array, Array, Array]:
    """Where a candidate ends, its value, and how much of that may be slack."""

    def stage(_: Any, state: tuple[Array, Array]) -> tuple[Array, Array]:
        part = thin.near(state[0])
        end = minimize(part, state[1], box, limit // _STAGES + 1).params
        return part.solve(end), end

    if thin.spec.errors == "poisson":
        params, _ = for_each(_STAGES, stage, (near, start))
        value = thin.misfit(params) / 2
        slack = _COUNTS_SLACK * abs(2 * value) / thin.outline.count
    else:
        last = minimize(thin, start, box, limit)
        params, value = thin.solve(last.params), last.local.level.value
        slack = 1e-4 * last.local.level.dispersion + resolution(last.local, last.params)
    usable = xp.isfinite(value) & ~is_spurious(whole.outline, params)
    return params, xp.where(usable, value, xp.inf), xp.where(usable, slack, 0)
