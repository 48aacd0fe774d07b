"""What a curve fit does about start values, local optima and equal optima.

A dataset without a start begins from the best of some candidates, term by term. The search is for
the fits that then fail or are in doubt. Nothing here looks at any other dataset of the batch.
"""

from typing import Any

import numpy as np

from jaxfit.arrays.backend import Array, xp
from jaxfit.arrays.columns import (
    as_candidates,
    as_columns,
    pick,
    repeat,
    shared,
    stack,
    width,
)
from jaxfit.arrays.loops import update, update_few
from jaxfit.arrays.sums import any_of, sums
from jaxfit.curves.builtin import by_place, lone_builtin
from jaxfit.curves.curve import Curve
from jaxfit.curves.losses.squares import Squares
from jaxfit.curves.starts import checks, symmetry
from jaxfit.curves.starts.draws import Drawer, even_choices
from jaxfit.curves.starts.outline import Outline
from jaxfit.curves.starts.projection import Projection, limits_of, rows
from jaxfit.curves.starts.search import search
from jaxfit.curves.starts.sites import peaks_of, sites_of
from jaxfit.curves.structure import Term
from jaxfit.solver.local import clip, holding
from jaxfit.solver.newton import minimize
from jaxfit.solver.objective import Diagnosis, Strategy
from jaxfit.solver.status import Status

# The candidates in the table of a term with one parameter, with two, and with more.
_TABLE = 48, 128, 160
# The share of the signal that a candidate may miss merely because the table is coarse.
_COARSENESS = 0.08
# The skewness of y below which the peaks of a sum are taken to be dips.
_SKEW_OF_DIPS = -0.3
# The iterations that settle which of two candidates has the better basin.
_TIE_BREAK = 12


def with_starts_and_checks(strategy: Strategy, spec: Any) -> Strategy:
    """A curve's strategy, with all that does not depend on its loss."""
    strategy = strategy._replace(guess=_guess if spec.missing else None)
    if not spec.structure.nonlinear:
        return strategy
    strategy = strategy._replace(is_canonical=_is_canonical, canonicalise=_canonicalise)
    if spec.is_least_squares and len(spec.structure.terms) > 1:
        strategy = strategy._replace(absent=_absent, review=None if spec.search else _review)
    if spec.search is False:
        return strategy
    tests = spec.is_least_squares and spec.search is None and spec.structure.linear
    return strategy._replace(
        doubts=_doubts if spec.guesses else None,
        is_noise=_is_noise if tests else None,
        search=_search,
        always_searches=bool(spec.search),
    )


def _guess(objective: Squares) -> Array:
    outline, start = Outline(objective.curve), objective.start
    projection = Projection(outline)
    nonlinear = rows(start, projection.nonlinear)
    if objective.spec.guesses:
        # One table covers a few parameters well enough, whatever terms they are in.
        apart = len(objective.spec.structure.terms) > 1 and len(nonlinear) >= len(_TABLE)
        nonlinear = (_term_by_term if apart else _best_candidates)(outline, nonlinear)
    return xp.where(xp.isnan(start), projection.usable(projection.solve(nonlinear)), start)


def _best_candidates(outline: Outline, given: Array) -> Array:
    """The nonlinear parameters of the candidate that fits best, or of its rival."""
    structure, thin = outline.spec.structure, Projection(outline.thinned())
    whole = Term(structure.heights, structure.nonlinear)
    candidates = _candidates(outline, whole, given, outline.centred)
    if len(candidates[0]) == 1:
        return _chosen(candidates, xp.zeros((1, 1)))
    basis, left = thin.beyond(stack([row[0] for row in candidates]), structure.baseline)
    squares, heights = thin.screen(candidates, whole.heights, basis, left)
    # Along one parameter the table is fine enough, and the wrong wave or sum leaves a pattern.
    coarse = len(given) > 1 and len(structure.terms) == 1 and not structure.angles
    if not (coarse and whole.heights) or lone_builtin(outline.spec):
        return _chosen(candidates, squares)
    # A peak near an end is much like a wide dip near the other, which is in another basin.
    least, height = squares.min(0), pick(heights, xp.argmin(squares, 0))
    rivals = xp.where(heights * height < 0, squares, xp.inf)
    close = rivals.min(0) - least < _COARSENESS * (sums([left**2])[0] - least)

    best, rival = _chosen(candidates, squares), _chosen(candidates, rivals)
    close = update(close, _lacks_twin, close, thin, best, basis, left)
    return update_few(close, _better_basin, best, rival, thin, given)


def _lacks_twin(_: Array, thin: Projection, best: Array, basis: list[Array], left: Array) -> Array:
    """False if other signs give the same curve with the height negated, as for a sigmoid."""
    size = len(best)
    signs = shared(np.c_[np.ones(size), 1 - 2 * np.eye(size), -np.ones(size)])
    squares, heights = thin.screen(signs * best[:, None], thin.spec.structure.heights, basis, left)
    return ~any_of((heights * heights[0] < 0) & (abs(squares - squares[0]) < 1e-3 * squares[0]))


def _term_by_term(outline: Outline, given: Array) -> Array:
    """Those of a sum by matching pursuit: each term takes the best candidate for what is left."""
    structure, thin = outline.spec.structure, Projection(outline.thinned())
    basis, left = thin.beyond(xp.where(xp.isnan(given), 1, given), structure.baseline)
    # Peaks mostly point one way, and a wide dip between two would otherwise take their place.
    second, third = sums([left**2, left**3])
    sign = xp.where(third * xp.sqrt(thin.outline.count) < _SKEW_OF_DIPS * second**1.5, -1, 1)
    chosen = given
    for term in structure.terms:
        candidates = _candidates(thin.outline, term, chosen, left)
        squares, heights = thin.screen(candidates, term.heights, basis, left)
        if term.heights[0] in peaks_of(structure) and len(peaks_of(structure)) > 1:
            squares = xp.where(heights * sign < 0, squares + sums([left**2])[0], squares)
        own = shared([param in term.params for param in structure.nonlinear])
        chosen = xp.where(own, _chosen(candidates, squares), chosen)
        left = thin.without(xp.where(xp.isnan(chosen), 1, chosen), term.heights, basis, left)[1]
    return chosen


def _candidates(outline: Outline, term: Term, given: Array, left: Array) -> list[Array]:
    """Each nonlinear parameter in the candidates for a term, as `(candidates, datasets)`.

    A built-in model has its own few, and any other a table of draws. `given` values are kept.
    """
    spec, structure = outline.spec, outline.spec.structure
    # Only what a term depends on is taken from the datasets, so that they share the rest.
    taken = set().union(*(structure.shapes[h] for h in term.heights), structure.offset or ())
    taken -= set() if spec.started else set(term.params)
    pairs = zip(structure.nonlinear, given, strict=True)
    known = [row[None] if param in taken else xp.full((1, 1), xp.nan) for param, row in pairs]
    if (builtin := lone_builtin(spec)) and builtin.guess:
        guesses = [by_place(spec, guess) for guess in builtin.guess(outline)]
        box, columns = outline.curve.data.box, map(stack, zip(*guesses, strict=True))
        return [
            clip(xp.where(xp.isnan(row), values, row), limits_of(box, [param]))
            for param, row, values in zip(structure.nonlinear, known, columns, strict=True)
        ]
    order = [site.param for site in sites_of(structure) if site.param in term.params]
    many = _TABLE[min(len(order), len(_TABLE)) - 1]
    choices = dict(zip(order, even_choices(many, len(order)), strict=True))
    drawn = Drawer(outline, left, focused=False).draw(known, choices)
    return [xp.broadcast_to(row, (many, row.shape[-1])) for row in drawn]


def _chosen(candidates: list[Array], squares: Array) -> Array:
    best = xp.argmin(squares, 0)
    return stack([pick(row, best) for row in candidates])


def _better_basin(one: Array, other: Array, projection: Projection, given: Array) -> Array:
    count = width(one, other, projection)
    each, given = repeat((projection, given), 2)
    box = holding(~xp.isnan(given), given, limits_of(each.box, each.nonlinear))
    end = minimize(each, as_columns(stack([one, other]).swapaxes(0, 1), count), box, _TIE_BREAK)
    ends, values = as_candidates((end.params, end.local.level.value), 2, count)
    return xp.where(values[1] < values[0], ends[:, 1], ends[:, 0])


def _doubts(objective: Squares, params: Array, _: Array) -> Array:
    return _lacks_start(objective) & checks.is_doubtful(Outline(objective.curve), params)


def _review(objective: Squares, diagnosis: Diagnosis, _: Array | None) -> Diagnosis:
    """A term that the data lack explains a failure from a start, and no search could find it."""

    def lacks_a_term(_: Array, curve: Curve, params: Array) -> Array:
        return checks.lacks_a_term(Outline(curve), params)

    asked = (diagnosis.status == Status.UNIDENTIFIED) & ~_lacks_start(objective)
    final = update(asked, lacks_a_term, xp.zeros_like(asked), objective.curve, diagnosis.params)
    return diagnosis._replace(final=final | diagnosis.final)


def _absent(objective: Squares, params: Array, searched: Array) -> Array:
    awaits_search = (_lacks_start(objective) | bool(objective.spec.search)) & ~searched
    return checks.of_absent_terms(Outline(objective.curve), params) & ~awaits_search


def _lacks_start(objective: Squares) -> Array:
    return any_of(xp.isnan(rows(objective.start, objective.spec.structure.nonlinear)))


def _is_noise(objective: Squares, params: Array, sound: Array, searched: Array) -> Array:
    return checks.is_noise(Outline(objective.curve), params, sound, searched)


def _search(objective: Squares, params: Array, hold: Array, _: Array) -> tuple[Array, Array, Array]:
    return search(Outline(objective.curve), xp.where(hold, objective.start, xp.nan), params)


def _is_canonical(objective: Squares, params: Array) -> Array:
    return symmetry.is_canonical(objective.curve, params)


def _canonicalise(objective: Squares, params: Array) -> Array:
    return symmetry.canonicalise(objective.curve, params)
