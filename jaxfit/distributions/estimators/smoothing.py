"""Maxima at which the likelihood is not smooth, as the limits of smooth ones.

A density may have a corner or a cliff, and a link may let a linear predictor run into a wall at the
end of its parameter's range. Blurring rounds the first and puts a logarithmic barrier before the
others. The maximum moves nearly in a straight line as the blur shrinks, so each stage starts close.
"""

import math
from typing import Any

from jaxfit.arrays.backend import Array, xp
from jaxfit.arrays.columns import as_float, choose, shared, spread, stack, width
from jaxfit.arrays.linalg import diag, diagonal, inverse_root, norm
from jaxfit.arrays.loops import for_each, update
from jaxfit.arrays.sums import all_of, any_of, maxima, product, sums
from jaxfit.distributions.estimators.likelihood import SampleLikelihood, least_blur
from jaxfit.distributions.estimators.review import review
from jaxfit.distributions.estimators.search import best_candidate, guess, own_start
from jaxfit.solver.diagnosis import certify, diagnose
from jaxfit.solver.local import Quadratic, holding
from jaxfit.solver.newton import End, minimize
from jaxfit.solver.objective import Diagnosis
from jaxfit.solver.status import Status

_SHARPENING, _ITERATIONS = 10.0, 60


def _sharpen(objective: SampleLikelihood, start: Array) -> tuple[Array, Array, Array]:
    """The maximum under the least blur, that of the stage before, and whether it settled."""

    def stage(index: Any, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        params, before, _ = state
        blurred = objective.blurred(_SHARPENING ** -(as_float(index) + 1))
        ahead = xp.where(index > 1, params + (params - before) / _SHARPENING, params)
        ahead = xp.where(blurred.value(ahead) < xp.inf, ahead, params)
        end = minimize(blurred, ahead, objective.box, _ITERATIONS)
        gain = end.local.propose(end.params, 1e-6 * end.local.norms, objective.box).gain
        return end.params, params, end.converged | (gain < 1e-6)

    stages = round(-math.log(least_blur(), _SHARPENING))
    return for_each(stages, stage, spread((start, start, shared(False)), width(objective, start)))


def solve_at_corners(objective: Any) -> Diagnosis:
    """The maximum of a density that has a corner or a cliff at its first parameter.

    At a cliff that parameter is held. At a corner its curvature is the expected one, which the
    squares of its slopes estimate under any censoring.
    """
    params, _, settled = _sharpen(objective, guess(objective))
    found, place = objective.pointwise(params), 1 + objective.spec.coordinates.variables
    corner = found[1] ** 2 + found[place]
    found[place] = found[place] - xp.where(sums([objective.weights * corner])[0] > 0, corner, 0)
    value, size, gradient, information = objective.spread(found)

    cliff = objective.family.edge is not None
    held = shared([cliff and k == 0 for k, _ in objective.coordinates.columns])
    if box := objective.box:
        held = held | (params <= box.lower) | (params >= box.upper)
    norms = xp.sqrt(abs(diagonal(information)))
    local = Quadratic(objective.level(value, size), xp.zeros_like(gradient), information, norms)
    narrowed = objective.replace(box=holding(held, params, box), regular=True)
    diagnosis = certify(narrowed, End(params, local, shared(0, xp.int32), settled))
    ridge = settled & (diagnosis.status == Status.NOT_CONVERGED) & xp.isfinite(value)
    return diagnosis._replace(status=xp.where(ridge, Status.UNIDENTIFIED, diagnosis.status))


def review_at_walls(objective: Any, diagnosis: Diagnosis, began: Array | None) -> Diagnosis:
    """Newton's method stalls against a wall, so there the constrained maximum is found instead."""
    clearances = _clearances(objective, diagnosis.params)
    stalled = any_of(clearances[:, 0] <= 0.01 * clearances[:, 1])
    stalled &= (diagnosis.status == Status.NOT_CONVERGED) & (objective.status == Status.OK)
    return update(stalled, _solve_at_walls, review(objective, diagnosis, began), objective)


def _clearances(objective: Any, params: Array) -> Array:
    """For each wall, the least and the greatest distance of any observation from it."""
    each = objective.spec.coordinates.clearances(objective.coordinates.variables(params))
    ends = (maxima([-xp.atleast_2d(one), xp.atleast_2d(one)]) for one in each)
    return stack([stack([-least, greatest]) for least, greatest in ends])


def _solve_at_walls(stalled: Diagnosis, objective: SampleLikelihood) -> Diagnosis:
    """The constrained maximum, if it lies on a wall. Its errors are those along the wall."""
    start, blurred = own_start(objective), objective.blurred(least_blur())
    outside = ~(blurred.value(start) < xp.inf)
    start = update(outside, lambda start, own: best_candidate(own, start)[0], start, blurred)
    params, before, settled = _sharpen(objective, start)
    found = diagnose(blurred, minimize(blurred, params, objective.box, _ITERATIONS, careful=True))

    # The variance of a parameter that the walls decide shrinks with the blur. That of one which
    # only the barrier decides grows.
    root, softer = found.root, objective.blurred(_SHARPENING * least_blur())
    curvature = softer.curvature(before, root)[1] + diag(as_float(all_of(root == 0)))
    errors, softer_errors = norm(root), norm(product(root, inverse_root(curvature)[0]))
    held, weak = softer_errors > 2 * errors, softer_errors < errors / 2
    status = xp.maximum(found.status, xp.where(any_of(weak), Status.UNIDENTIFIED, Status.AT_BOUND))
    found = found._replace(
        level=found.level._replace(value=objective.value(found.params)),
        status=status,
        determined=found.determined & ~held & ~weak,
        iterations=stalled.iterations,
        final=True,
    )

    first, earlier, last = (_clearances(objective, point) for point in (start, before, params))
    on_wall = settled & any_of(last[:, 0] < earlier[:, 0] / 2) & (status <= Status.UNIDENTIFIED)
    # Where the likelihood improves without end, nothing resists the push of the barrier.
    endless = any_of(last[:, 1] > 1e3 * first[:, 1]) & (status > Status.AT_BOUND)
    lost = stalled._replace(status=Status.NO_OPTIMUM, final=True)
    return choose(endless, lost, choose(on_wall, found, stalled))
