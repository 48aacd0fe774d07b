"""What each status and each concern means, and what to try."""

from collections.abc import Sequence

import numpy as np

from jaxfit.inference.concerns import Concern
from jaxfit.solver.status import Status

Advice = dict[Status, str]
"""Words that suit one kind of fit better than the usual ones."""

_NAMED = 8
_MEANING = {
    Status.AT_BOUND: "the optimum lies on a bound, which leaves no standard error for {}; "
    'confint(method="profile") gives an interval',
    Status.UNIDENTIFIED: "the data do not determine {}; fix one or simplify the model",
    Status.NO_OPTIMUM: "the fit improves without end; bound or fix a parameter, or change model",
    Status.NOT_CONVERGED: "the solver gave up; check the start, and that the model is smooth",
    Status.TOO_FEW_POINTS: "there are too few observations for the parameters; add some, or fix a "
    "parameter",
    Status.INVALID_DATA: "some value cannot be fitted; fit that dataset alone to see which",
}

CONCERNS = {
    Concern.MISSED_SIGNAL: "the fit from the given start leaves most of a clear signal in its "
    "residuals, so it is at a local optimum or the model does not suit. Try another start, none, "
    "or search=True in fit_curve.",
    Concern.FRACTIONS: 'y has fractions, but errors="poisson" takes it for counts, whose variance '
    "is their mean. Fit whole counts, or give rates their exposure as weights.",
    Concern.BIASED_WEIGHTS: "weights by the observed y favour low points, and bias the fit by more "
    'than its standard error. In fit_curve use errors="poisson" for counts, or errors="log" for '
    "relative noise.",
    Concern.BEYOND_THE_DATA: "the quantile lies beyond the data, so the curve falls short of it "
    "and its errors are too small. Give more points, or a tau nearer to a half.",
}


def meaning(status: Status, advice: Advice, parameters: Sequence[str] = ()) -> str:
    """Why a fit has a status and what to try, naming the `parameters` that have no error."""
    named = ", ".join(parameters[:_NAMED]) or "some parameters"
    named += f" and {len(parameters) - _NAMED:,} more" * (len(parameters) > _NAMED)
    return advice.get(status, _MEANING.get(status, "").format(named))


def tally(status: np.ndarray, least: Status = Status.OK) -> dict[Status, int]:
    """How often each status occurs, from the `least` up."""
    counts = np.bincount(np.ravel(status), minlength=len(Status))
    return {kind: int(counts[kind]) for kind in Status if kind >= least and counts[kind]}


def failures(status: np.ndarray, advice: Advice) -> str:
    """A count of the fits that are not ok, by status."""
    counts = tally(status, Status.UNIDENTIFIED)
    lines = [f"{kind.name}: {meaning(kind, advice)}" for kind in counts]
    if np.ndim(status) == 0:
        return f"1 of 1 fits is not ok. {lines[0]}."
    total = f"{sum(counts.values()):,} of {np.size(status):,} fits are not ok; see fit.status."
    return "\n  ".join([total, *map("{:,} {}".format, counts.values(), lines)])


def lost_replicates(status: np.ndarray, datasets: int, remedy: str) -> str:
    """The warning for the datasets, a row each, that have lost enough replicates to bias them."""
    lost = (status > Status.AT_BOUND).mean(axis=-1)
    counts = ", ".join(f"{n:,} {k.name}" for k, n in tally(status, Status.UNIDENTIFIED).items())
    where = f"in {len(lost):,} of {datasets:,} datasets, up to " if datasets > 1 else ""
    return (
        f"{where}{lost.max():.1%} of the replicates are not ok ({counts}). They are "
        f"left out, which biases errors and intervals. Use {remedy}."
    )
