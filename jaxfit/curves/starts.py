"""What a curve fit does about start values, local optima and equal optima.

A dataset without a start begins from the best of some candidates, term by term. The search is for
the fits that then fail or are in doubt. Nothing here looks at any other dataset of the batch.
"""

from typing import Any

from jaxfit.arrays.backend import Array, xp
from jaxfit.arrays.columns import as_candidates, as_columns, pick, repeat, stack, width
from jaxfit.arrays.loops import update
from jaxfit.arrays.sums import any_of, sums
from jaxfit.curves import checks, symmetry
from jaxfit.curves.curve import Curve
from jaxfit.curves.draws import Drawer, even_choices
from jaxfit.curves.outline import Outline
from jaxfit.curves.projection import Projection, limits_of, rows
from jaxfit.curves.search import search
from jaxfit.curves.sites import sites_of
from jaxfit.curves.squares import Squares
from jaxfit.curves.structure import Term
from jaxfit.solver.local import holding
from jaxfit.solver.newton import minimize
from jaxfit.solver.objective import Diagnosis, Strategy
from jaxfit.solver.status import Status

# The candidates in the table of a term with one parameter, with two, and with more.
_TABLE = 24, 96, 128
# The share of the signal that a candidate may miss merely because the table is coarse.
_COARSENESS = 0.15
# The iterations that settle which of two candidates has the better basin.
_TIE_BREAK = 4


def with_starts_and_checks(strategy: Strategy, spec: Any) -> Strategy:
    """A curve's strategy, with all that does not depend on its loss."""
    strategy = strategy._replace(guess=_guess if spec.missing else None)
    if not spec.structure.nonlinear:
        return strategy
    strategy = strategy._replace(is_canonical=_is_canonical, canonicalise=_canonicalise)
    if spec.search is False:
        return strategy
    tests = spec.is_least_squares and spec.search is None and spec.structure.linear
    if spec.is_least_squares and not spec.search and len(spec.structure.terms) > 1:
        strategy = strategy._replace(review=_review)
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
        nonlinear = _best_candidates(outline, nonlinear)
    return xp.where(xp.isnan(start), projection.usable(projection.solve(nonlinear)), start)


def _best_candidates(outline: Outline, given: Array) -> Array:
    """The nonlinear parameters. Each term takes the candidate that best fits what is left."""
    structure, thin = outline.spec.structure, Projection(outline.thinned())
    chosen, held, left = given, structure.baseline, outline.centred
    for term in structure.terms:
        candidates = _candidates(outline, term, given, chosen, left)
        if len(candidates[0]) == 1 and len(structure.terms) == 1:
            return stack(candidates)[:, 0]
        first = stack([row[0] for row in candidates])
        basis, left = thin.beyond(xp.where(xp.isnan(chosen), first, chosen), held)
        squares, heights = thin.screen(candidates, term.heights, basis, left)
        best = xp.argmin(squares, 0)
        own = stack([pick(row, best) for row in candidates])
        if len(structure.terms) == 1:
            # A peak near an end is much like a wide dip near the other, in another basin.
            others = xp.where(heights * pick(heights, best) < 0, squares, xp.inf)
            rival = stack([pick(row, xp.argmin(others, 0)) for row in candidates])
            least = squares.min(0)
            close = others.min(0) - least < _COARSENESS * (sums([left**2])[0] - least)
            return update(close, _better_basin, own, rival, thin, given)
        mine = xp.asarray([[param in term.params] for param in structure.nonlinear])
        chosen, held = xp.where(mine, own, chosen), held + term.heights
        left = Projection(outline).beyond(xp.where(xp.isnan(chosen), first, chosen), held)[1]
    return chosen


def _candidates(outline: Outline, term: Term, given: Array, chosen: Array, left: Array) -> list:
    """For each nonlinear parameter its values, `(candidates, datasets)`, in a term's candidates."""
    spec, structure, box = outline.spec, outline.spec.structure, outline.curve.data.box
    builtin = checks.lone_builtin(spec)
    # Only what a term depends on is taken from the datasets, so that they share the rest.
    needed = set().union(*(structure.shapes[h] for h in term.heights), structure.offset or ())
    known = [
        row[None]
        if param in needed and (spec.started or param not in term.params)
        else xp.full((1, 1), xp.nan)
        for param, row in zip(structure.nonlinear, chosen, strict=True)
    ]
    if builtin and builtin.guess and len(structure.terms) == 1:
        names = {place: name for name, place in spec.builtins[0].places}
        guesses = builtin.guess(outline)
        found = stack(
            [stack([g[names[spec.layout.free[p]]] for g in guesses]) for p in structure.nonlinear]
        )
        found = xp.where(xp.isnan(stack(known)), found, stack(known))
        limits = limits_of(box, structure.nonlinear)
        return list(
            found
            if limits is None
            else xp.clip(found, limits.lower[:, None], limits.upper[:, None])
        )
    order = [site.param for site in sites_of(structure) if site.param in term.params]
    many = _TABLE[min(len(order), len(_TABLE)) - 1]
    choices = dict(zip(order, even_choices(many, len(order)), strict=True))
    drawn = Drawer(outline, left, False).draw(known, choices)
    return [xp.broadcast_to(row, (many, row.shape[-1])) for row in drawn]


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
