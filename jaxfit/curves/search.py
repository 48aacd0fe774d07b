"""A deterministic search for the best basin of each dataset, by rounds of draws and short fits."""

from typing import NamedTuple

import numpy as np

from jaxfit.arrays.backend import Array, xp
from jaxfit.arrays.columns import (
    as_candidates,
    as_columns,
    pick,
    positions,
    repeat,
    stack,
    width,
)
from jaxfit.arrays.loops import for_each, iterate
from jaxfit.curves.checks import (
    has_faint_term,
    is_spurious,
    residual_pattern,
    sparse_wave,
    term_strengths,
)
from jaxfit.curves.draws import CHOICES, Drawer, uniforms
from jaxfit.curves.outline import Outline
from jaxfit.curves.projection import Projection, limits_of, rows
from jaxfit.solver.local import Box, holding
from jaxfit.solver.newton import minimize, resolution

# A round fits this many starts, each the best of so many draws. The first is the best fit so far.
# Half are fresh, and the rest vary that fit.
_STARTS, _DRAWS = 8, 16
_ITERATIONS = 25
_ROUNDS_PER_PARAMETER = 4
_MOST_ROUNDS = 24
# A fit to counts has this many stages, each weighted by the curve of the one before. That leaves
# this many variances of slack.
_STAGES, _COUNTS_SLACK = 3, 3e-3


class _Best(NamedTuple):
    params: Array
    origin: Array
    """The nonlinear parameters from which it was reached."""
    value: Array
    residuals: Array
    hits: Array
    """How many fresh candidates ended here."""
    rounds: Array
    settled: Array


def search(outline: Outline, held: Array, params: Array) -> tuple[Array, Array, Array]:
    """The best parameters found, where the way to them began, and whether they beat `params`.

    Parameters that are not NaN in `held` keep those values. `params` may be NaN.
    """
    whole, thin = Projection(outline), Projection(outline.thinned())
    nonlinear, none = rows(params, whole.nonlinear), xp.zeros(1, np.int32)
    first = _Best(params, nonlinear, xp.full(1, xp.inf), outline.centred, none, none, none > 0)
    best = iterate(_improve, _is_unsettled, first, whole, thin, rows(held, whole.nonlinear))

    whole = whole.near(best.params)
    found, origin = (whole.solve(a) for a in (rows(best.params, whole.nonlinear), best.origin))
    before, after = whole.misfit(params), whole.misfit(found)
    margin = 1e-6 * before / outline.count + 1e3 * outline.rounding
    worse = ~(before <= after + margin) | is_spurious(outline, params)
    return whole.usable(found), origin, xp.isfinite(best.value) & worse


def _is_unsettled(best: _Best, *_: object) -> Array:
    return ~best.settled


def _improve(best: _Best, whole: Projection, thin: Projection, held: Array) -> _Best:
    """One round."""
    outline, count, slots = whole.outline, width(best), positions(_STARTS)
    found = xp.isfinite(best.value)
    fresh = (slots > 0) & ((slots <= _STARTS // 2) | ~found)
    # Weights from the best curve would count against fresh candidates, which are unlike it.
    nears = as_columns(xp.where(fresh, xp.nan, best.params[:, None]), count)
    each, part, given = repeat((whole, thin, held), _STARTS)
    starts = _starts(best, each, part.near(nears), given, fresh)

    box = holding(~xp.isnan(given), given, limits_of(part.box, part.nonlinear))
    ends = as_candidates((starts, *_fit(each, part, box, starts, nears)), _STARTS, count)
    starts, params, values, slack = ends
    ties = values <= values.min(0) + pick(slack, xp.argmin(values, 0))
    winner = xp.argmax(ties, 0)
    hits = xp.where(ties[0], best.hits, 0) + (ties & fresh).sum(0)
    params = pick(params, winner, 1)

    weighted = whole.near(params).outline
    residuals = weighted.residuals(params)
    structured, weak, _ = residual_pattern(weighted, residuals)
    rounds, most = best.rounds + 1, min(_ROUNDS_PER_PARAMETER * len(held), _MOST_ROUNDS)
    settled = xp.where(structured | weak, (hits >= 4) & (rounds > most // 2), hits >= 2)
    if len(whole.spec.structure.terms) > 1:
        # A faint term has a basin at every bump of the noise, and the widest need not be the best.
        settled &= ~has_faint_term(term_strengths(weighted, params))
    settled = xp.where(sparse_wave(outline), rounds >= _MOST_ROUNDS, settled | (rounds >= most))
    origin = xp.where(winner == 0, best.origin, pick(starts, winner, 1))
    return _Best(params, origin, pick(values, winner), residuals, hits, rounds, settled)


def _starts(best: _Best, whole: Projection, thin: Projection, held: Array, fresh: Array) -> Array:
    """The start of each slot, as columns: the most promising of its draws."""
    count, size, structure = width(best), len(held), whole.spec.structure
    slots = as_columns(positions(_STARTS), count)
    best, fresh = repeat(best, _STARTS), as_columns(fresh, count)
    base = rows(best.params, whole.nonlinear)
    numbers = uniforms(
        (best.rounds * _STARTS + slots) * _DRAWS + positions(_DRAWS), size * (CHOICES + 1)
    )
    luck, choices = numbers[:size], numbers[size:].reshape(size, CHOICES, _DRAWS, -1)
    # A variation redraws some of the parameters, and always at least one.
    redrawn = fresh | (luck < 0.4) | (luck == luck.min(0))
    given = xp.where(
        xp.isnan(held)[:, None], xp.where(redrawn, xp.nan, base[:, None]), held[:, None]
    )
    drawer = Drawer(whole.outline, xp.where(fresh, whole.outline.centred, best.residuals), True)
    candidates = stack(drawer.draw(given, dict(zip(whole.nonlinear, choices, strict=True))))

    basis, left = thin.beyond(candidates[:, 0], structure.baseline)
    squares, _ = thin.screen(candidates, structure.heights, basis, left)
    # At repeated x most draws of a frequency are aliases, which would take every place.
    many = width(squares)
    params = whole.merge(None, as_columns(candidates, many))
    spurious = as_candidates(is_spurious(repeat(whole.outline, _DRAWS), params), _DRAWS, many)
    chosen = pick(candidates, xp.argmin(xp.where(spurious, xp.inf, squares), 0), 1)
    return xp.where(slots == 0, base, chosen)


def _fit(
    whole: Projection, thin: Projection, box: Box, start: Array, near: Array
) -> tuple[Array, Array, Array]:
    """Where a candidate ends, its value, and how much of that may be slack."""

    def stage(_: int, near: Array) -> Array:
        part, begin = thin.near(near[0]), near[1]
        end = minimize(part, begin, box, _ITERATIONS // _STAGES + 1).params
        return part.solve(end), end

    if thin.spec.errors == "poisson":
        params, _ = for_each(_STAGES, stage, (near, start))
        value = thin.misfit(params) / 2
        slack = _COUNTS_SLACK * abs(2 * value) / thin.outline.count
    else:
        last = minimize(thin, start, box, _ITERATIONS)
        params, value = thin.solve(last.params), last.local.level.value
        slack = 1e-4 * last.local.level.dispersion + resolution(last.local, last.params)
    usable = xp.isfinite(value) & ~is_spurious(whole.outline, params)
    return params, xp.where(usable, value, xp.inf), xp.where(usable, slack, 0)
