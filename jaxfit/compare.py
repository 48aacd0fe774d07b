"""Ranking fits to the same data, and testing one against another."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from jaxfit.api import fit_curve, fit_distribution
from jaxfit.distributions.family import Family
from jaxfit.distributions.observations import Intervals
from jaxfit.distributions.resolve import resolve_family
from jaxfit.fitting.call import UnfitError
from jaxfit.inputs.legend import Legend
from jaxfit.inputs.options import choose
from jaxfit.report.display import Summarised, Summary
from jaxfit.report.frames import Columns, to_dataset, to_frame
from jaxfit.report.summaries import of_ranking
from jaxfit.result import Fit
from jaxfit.result.comparable import (
    check_comparable,
    check_likelihoods,
    check_one_measure,
    estimates_normal_noise,
    is_rankable,
)
from jaxfit.result.lazy import LazyFit
from jaxfit.result.warning import each_doubt_once, quietly, warn
from jaxfit.solver.status import Status

CRITERIA = ("aic", "aicc", "bic")


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Summarised):
    """Candidates ranked for each dataset. Each array has the batch's axes, then the candidates'.

    A fit that is not ok keeps its status. It is ranked by the likelihood that it reached if that
    cannot grow without end, and otherwise has NaN for every figure.
    """

    names: tuple[str, ...]
    fits: dict[str, Fit | None]
    """None for a candidate that could not be fitted to a single dataset at all."""
    criterion: str
    status: np.ndarray
    loglik: np.ndarray
    n_params: np.ndarray
    aic: np.ndarray
    aicc: np.ndarray
    bic: np.ndarray

    @property
    def delta(self) -> np.ndarray:
        """How far the criterion is above the dataset's lowest."""
        values = getattr(self, self.criterion)
        lowest = np.fmin.reduce(values, axis=-1, keepdims=True)
        # The criterion of an exact fit is minus infinity.
        return np.subtract(values, lowest, out=np.zeros_like(values), where=values != lowest)

    @property
    def weight(self) -> np.ndarray:
        """exp(-delta / 2), scaled to add up to one for each dataset."""
        odds = np.exp(-self.delta / 2)
        return odds / np.fmax(np.nansum(odds, axis=-1, keepdims=True), 1)

    @property
    def rank(self) -> np.ndarray:
        """1 for the best. Of two equals, the one listed first comes first."""
        places = np.argsort(np.argsort(self.delta, kind="stable"), kind="stable") + 1
        return np.where(np.isnan(self.delta), np.nan, places)

    @property
    def best(self) -> Any:
        """The name of the best candidate for each dataset, or None where none is ranked."""
        first = np.concatenate([self.rank == 1, np.ones_like(self.rank[..., :1], bool)], axis=-1)
        return np.array([*self.names, None], object)[first.argmax(axis=-1)]

    def to_frame(self) -> Any:
        """The caller's kind of frame, with a row for each dataset and candidate, best first."""
        order = np.argsort(self.rank)
        columns = {name: np.take_along_axis(a, order, axis=-1) for name, a in self._columns}
        listed = [("name", np.array(self.names, object)[order]), *columns.items()]
        return to_frame(self._legend, listed, columns["status"], ("rank", "n_params"))

    def to_xarray(self) -> Any:
        """A Dataset of the same, with the candidates on a last axis, `name`, in their own order."""
        return to_dataset(
            self._legend, self._columns, self.status, {"name": np.array(self.names, object)}
        )

    @property
    def _columns(self) -> Columns:
        names = ("rank", "status", "n_params", "loglik", *CRITERIA, "delta", "weight")
        return [(name, getattr(self, name)) for name in names]

    @property
    def _legend(self) -> Legend:
        return next(fit for fit in self.fits.values() if fit)._legend

    def _summary(self) -> Summary:
        scores = getattr(self, self.criterion)
        return of_ranking(self.names, self.criterion, self.status, scores, self.rank, self.weight)


def compare(
    candidates: Any, *observations: Any, criterion: str = "aic", **options: Any
) -> Comparison:
    """Rank families or curve models for each dataset.

    >>> compare(["weibull", "gamma", "lognormal"], sample, right_censored=still_running)
    >>> compare(["linear", "a*exp(-x/tau) + c"], x, y, criterion="aicc")
    >>> compare({"by age": one_fit, "pooled": another_fit})

    Args:
        candidates: Families, curve models or finished fits: a list, or a dict that names them.
        observations: A sample for families, x and y for models, and nothing for fits.
        criterion: "aic", "aicc" or "bic".
        options: For every `fit_distribution` or `fit_curve`, `data`, `by` and `dim` among them.
            Dask arrays are read at once, a block at a time.
    """
    choose("criterion", criterion, CRITERIA)
    named = _named(candidates)
    if any(isinstance(candidate, LazyFit) for candidate in named.values()):
        raise TypeError("lazy fits must be made before they are compared: use fit.compute()")
    if any(isinstance(candidate, Fit) for candidate in named.values()):
        if observations or options or not all(isinstance(fit, Fit) for fit in named.values()):
            raise TypeError("finished fits are compared with each other, with no data or options")
        check_comparable(named)
        return _ranked(named, criterion)
    if len(observations) not in (1, 2):
        raise TypeError("compare takes families and a sample, models with x and y, or fits alone")
    mixed = len(observations) == 1 and _mixes_counts(named, observations[0])
    with each_doubt_once(stacklevel=2):
        results = {name: _attempt(one, observations, options) for name, one in named.items()}
    errors = [error for error in results.values() if isinstance(error, UnfitError)]
    if len(errors) == len(results):
        raise errors[0]
    ranked = _ranked(results, criterion)
    if mixed:
        # Intervals that are exact values have a density under a continuous family.
        check_comparable({name: fit for name, fit in results.items() if isinstance(fit, Fit)})
    # What concerns the data, and not a model, is the same for every candidate.
    lines = dict.fromkeys(line for fit in ranked.fits.values() if fit for line in fit._concerns)
    if (failed := ranked.status > Status.AT_BOUND).any():
        lines = {_failures(failed, np.isnan(ranked.loglik)): None, **lines}
    if lines:
        warn("\n".join(lines), stacklevel=2)
    return ranked


def _failures(failed: np.ndarray, unranked: np.ndarray) -> str:
    head, kept = f"{failed.sum():,} of {failed.size:,} fits are not ok", (failed & ~unranked).sum()
    if not kept:
        return f"{head}, and are not ranked."
    return (
        f"{head}. Those with a bounded likelihood ({kept:,}) are ranked by the value that they "
        "reached, but their parameters are no estimates."
    )


def _ranked(results: dict[str, Any], criterion: str) -> Comparison:
    fits = {name: fit for name, fit in results.items() if isinstance(fit, Fit)}
    check_likelihoods(fits)

    counts = {name: is_rankable(fit) for name, fit in fits.items()}

    def figures(figure: str) -> np.ndarray:
        each = (
            np.where(counts[name], getattr(fits[name], figure), np.nan) if name in fits else np.nan
            for name in results
        )
        return np.stack(np.broadcast_arrays(*each), axis=-1)

    status = np.stack([np.asarray(result.status, np.int8) for result in results.values()], axis=-1)
    scores = map(figures, ("loglik", "n_params", *CRITERIA))
    return Comparison(
        tuple(results), {name: fits.get(name) for name in results}, criterion, status, *scores
    )


class RatioTest(NamedTuple):
    """A likelihood-ratio test for each dataset. It is NaN where a likelihood is at no maximum."""

    statistic: Any
    df: int
    pvalue: Any


def likelihood_ratio_test(restricted: Fit, full: Fit, *, boundary: bool = False) -> RatioTest:
    """Test a fit against one of which it is a special case.

    The statistic is twice the gain in log-likelihood, and df the number of restrictions. Where both
    fits estimate one level of normal noise, as curves do by default, the p-value is that of the
    F-test. Otherwise it comes from the chi-square distribution.

    With `boundary`, one of the restrictions puts a parameter at a limit of its range, as the
    Poisson family does the negative binomial's size. The statistic then follows an even mixture of
    its distributions under df and df - 1 restrictions.
    """
    from scipy.special import betainc, chdtrc  # Imported late: they take longer than all of jaxfit.

    check_comparable({"restricted": restricted, "full": full})
    if (df := full.n_params - restricted.n_params) < 1:
        raise ValueError(
            f"the full fit must have more free parameters than the restricted one, not "
            f"{full.n_params} against {restricted.n_params}. To rank other pairs use compare."
        )
    # An unidentified fit has fewer parameters than df counts, and one that stopped short no limit.
    first, second = (
        fit.ok | (is_rankable(fit) & (fit._estimates.status == Status.NO_OPTIMUM))
        for fit in (restricted, full)
    )
    if (untested := ~(first & second)).any():
        message = (
            f"in {untested.sum():,} of {untested.size:,} datasets a fit is not ok, nor at the "
            "limit of a bounded likelihood. Their p-values are NaN."
        )
        warn(message, stacklevel=2)
    statistic = np.where(~untested, 2 * (full.loglik - restricted.loglik), np.nan)
    slack = np.finfo(full.loglik.dtype).eps ** 0.5 * (1 + np.abs(full.loglik))
    if (worse := statistic < -slack).any():
        message = (
            f"in {worse.sum():,} of {worse.size:,} datasets the full fit is the worse one, so the "
            "fits are not nested or it is at a local maximum. Their p-values are NaN."
        )
        warn(message, stacklevel=2)
    statistic = np.where(worse, np.nan, np.where(statistic < slack * 1e-4, 0, statistic))

    def tail(restrictions: int) -> Any:
        if not restrictions:
            return statistic == 0
        if not (estimates_normal_noise(restricted) and estimates_normal_noise(full)):
            return chdtrc(restrictions, statistic)
        # The ratio of the two sums of squares has a beta distribution, which is the F-test.
        spare = full.n_obs - (restricted.n_params - 1) - restrictions
        return betainc(spare / 2, restrictions / 2, np.exp(-statistic / full.n_obs))

    pvalue = (tail(df) + tail(df - 1)) / 2 if boundary else tail(df)
    return RatioTest(statistic[()], df, pvalue[()])


def _named(candidates: Any) -> dict[str, Any]:
    if (
        isinstance(candidates, str)
        or not isinstance(candidates, Mapping | Sequence)
        or not candidates
    ):
        raise TypeError("the candidates must be a list, or a dict that names them")
    if isinstance(candidates, Mapping):
        return {str(name): candidate for name, candidate in candidates.items()}
    names = [_name(candidate) for candidate in candidates]
    unique = [f"{n} ({i + 1})" if names.count(n) > 1 else n for i, n in enumerate(names)]
    return dict(zip(unique, candidates, strict=True))


def _name(candidate: Any) -> str:
    if isinstance(candidate, Fit):
        return candidate._kind.title
    return (
        candidate.name
        if isinstance(candidate, Family)
        else getattr(candidate, "__name__", str(candidate))
    )


def _attempt(candidate: Any, observations: tuple, options: dict[str, Any]) -> Fit | UnfitError:
    fit: Any = fit_distribution if len(observations) == 1 else fit_curve
    if fit is fit_distribution and not resolve_family(candidate).trials:
        options = {name: value for name, value in options.items() if name != "trials"}
    try:
        with quietly():
            found = fit(candidate, *observations, **options)
            return found.compute() if isinstance(found, LazyFit) else found
    except UnfitError as error:
        return error


def _mixes_counts(named: dict[str, Any], sample: Any) -> bool:
    """Whether only some families are of counts, which only intervals allow. It checks names too."""
    discrete = {name: resolve_family(family).values.discrete for name, family in named.items()}
    if not isinstance(sample, Intervals):
        check_one_measure(discrete)
    return len(set(discrete.values())) > 1
