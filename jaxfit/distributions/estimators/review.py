"""What a family knows of the end of a descent that the solver does not."""

from typing import Any

from jaxfit.arrays.backend import Array, xp
from jaxfit.arrays.columns import stack
from jaxfit.arrays.linalg import norm
from jaxfit.arrays.sums import any_of, maxima, sums
from jaxfit.distributions.estimators.coordinates import Linked
from jaxfit.distributions.estimators.likelihood import SampleLikelihood
from jaxfit.solver.objective import Diagnosis
from jaxfit.solver.status import Status

_UNENDING_LINKS = ("log", "logit", "probit", "cloglog")


def review(objective: SampleLikelihood, diagnosis: Diagnosis, began: Array | None) -> Diagnosis:
    """The diagnosis, amended for a parameter at infinity and for a fit that has no optimum."""
    status, params, final = diagnosis.status, diagnosis.params, diagnosis.final
    if began is not None:
        drifted = (status == Status.NOT_CONVERGED) & _drifts(objective, began, params)
        status, final = xp.where(drifted, Status.NO_OPTIMUM, status), final | drifted
    # The last step is taken after the verdict, and may be the one that reaches infinity.
    infinite = objective.spec.coordinates.marks("inverse") & (params == 0)
    status = xp.where((status == Status.OK) & any_of(infinite), Status.AT_BOUND, status)
    status = xp.where(has_no_optimum(objective, diagnosis), Status.NO_OPTIMUM, status)
    return diagnosis._replace(
        status=status, determined=diagnosis.determined & ~infinite, final=final
    )


def has_no_optimum(objective: SampleLikelihood, diagnosis: Diagnosis) -> Array:
    """Whether the descent has ended on its way to a limit that no parameters attain."""
    spec, seen, level = objective.spec, objective.observed, diagnosis.level
    lost = objective.coordinates.touches(diagnosis.params, seen)
    unheld = (objective.box is None or spec.kinds.truncated) and not spec.penalised
    if unheld and spec.method in ("mle", "spacings"):
        # Probabilities that are all but one can only be approached, without end.
        inexact = objective.family.values.discrete or spec.method == "spacings"
        inexact = inexact or (seen.lower < seen.upper).all(0)
        lost |= inexact & (level.value < 1e-4) & (diagnosis.status != Status.AT_BOUND)
    # A logarithm that is uncertain by thousands has slid onto a plateau on its way to infinity.
    logarithms = spec.coordinates.marks("log") & diagnosis.determined
    plateau = any_of(logarithms & (norm(diagnosis.root) * xp.sqrt(level.dispersion) > 1e4))
    return xp.where(diagnosis.status == Status.OK, plateau, lost)


def _drifts(objective: SampleLikelihood, before: Array, after: Array) -> Any:
    """Whether a predictor has gone far along a log or logit scale for next to no gain."""
    coordinates = objective.coordinates
    if objective.regular or objective.spec.penalised or not isinstance(coordinates, Linked):
        return False
    links = map(coordinates.spec.link, coordinates.spec.moving)
    pairs = zip(links, *map(coordinates.variables, (before, after)), strict=True)
    moves = [xp.atleast_2d(abs(a - b)) for link, a, b in pairs if link.name in _UNENDING_LINKS]
    if not moves:
        return False
    (gain,) = sums([objective.terms(before) - objective.terms(after)])
    return any_of(stack(maxima(moves)) > 8) & (gain < 0.05)
