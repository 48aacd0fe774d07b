"""The public calls."""

import warnings
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from jaxfit.curves.call import curve_job
from jaxfit.curves.fitted import FittedCurve
from jaxfit.curves.model import ModelLike, resolve
from jaxfit.curves.options import Noise
from jaxfit.curves.robust import ROBUST
from jaxfit.curves.strategy import run_curves
from jaxfit.distributions.call import (
    check_positive,
    likelihood_job,
    read_observations,
    sample_job,
    trace_loglik,
)
from jaxfit.distributions.families import FAMILIES
from jaxfit.distributions.sample import trace_family
from jaxfit.inference.estimates import Estimates
from jaxfit.inference.solve import Task, solve
from jaxfit.inputs.arrays import is_traced, mask, namespace
from jaxfit.inputs.datasets import label_arrays, read_datasets
from jaxfit.inputs.keeping import Kept, keep
from jaxfit.inputs.options import choose, lists_keywords
from jaxfit.inputs.parameters import names_of, read_parameters
from jaxfit.report.text import failures
from jaxfit.result import Fit, FitWarning, Kind
from jaxfit.solver.status import Status

ByName = Mapping[str, Any] | None


@lists_keywords
def fit_curve(
    model: ModelLike,
    x: Any,
    y: Any,
    *,
    start: ByName = None,
    bounds: ByName = None,
    fixed: ByName = None,
    sigma: Any = None,
    covariance: Any = None,
    absolute_sigma: bool = False,
    weights: Any = None,
    errors: str = "additive",
    loss: str = "squared",
    loss_scale: Any = None,
    tau: Any = None,
    stderr: str | None = None,
    search: bool | None = None,
    dtype: Any = None,
    progress: bool | None = None,
) -> Fit:
    """Fit a curve to one dataset or to a batch.

    >>> fit = fit_curve("a*exp(-x/tau) + c", x, y)
    >>> fit.params["tau"], fit.stderr["tau"], fit.ok

    Args:
        model: A built-in name, an expression in x, a function `f(x, a, b, ...)` of one dataset,
            or a sum of these (see `Model`).
        x: The predictor, which broadcasts to the shape of y, or a dict of several.
        y: The observations on the last axis, after any batch axes, or a list of vectors of
            unequal lengths. NaN is a missing value.
        start: Start values by name, for any or none of the parameters.
        bounds: (lower, upper) by name, with None for an open end.
        fixed: Values by name for parameters that are not to be fitted.
        sigma: The standard deviation of each y, up to a common factor.
        covariance: The (n, n) covariance of y, up to a common factor.
        absolute_sigma: Whether that factor is known to be one.
        weights: What multiplies each squared residual: an array, "1/y" or "1/y^2".
        errors: "additive", "log" (multiplicative) or "poisson" (counts).
        loss: "squared", "absolute", "quantile", "huber", "soft_l1", "cauchy" or "tukey".
        loss_scale: The residual at which one of the last four departs from squares. By default it
            follows the median residual.
        tau: The quantile, for loss="quantile".
        stderr: "hessian" or "sandwich", in place of the errors usual for the loss.
        search: True to search for a better optimum even after a good fit, False never to search.
        dtype: "float64" (the default) or "float32".
        progress: Whether to show a progress bar. By default, for long work that a person watches.
    """
    noise = Noise(sigma, covariance, absolute_sigma, weights, errors, loss, loss_scale, tau, stderr)
    noise.check()
    search = choose("search", search, (None, False, True))
    keys, predictors = label_arrays(x, "x")
    formula = resolve(model, keys, start, fixed)
    arrays = {**predictors, "y": y, "sigma": sigma, "weights": None if noise.y_power else weights}
    datasets = read_datasets(arrays, "y")
    extras = noise.extras(datasets)
    trace = partial(formula.trace, example=datasets.example(predictors))

    def solve_with(noise: Noise, start: ByName, search: bool | None) -> tuple[Estimates, Kind]:
        parameters = read_parameters(
            formula.names, datasets.shape, start, bounds, fixed, formula.limits
        )
        job = partial(curve_job, formula, tuple(predictors), noise, search, datasets, parameters)
        task = Task(datasets, parameters, trace, job, run_curves, extras, covariance is None)
        estimates, traced = solve(task, dtype, progress)
        curve = FittedCurve(
            formula,
            traced,
            max(datasets.longest, 1),
            estimates.values.dtype,
            "centred" in estimates.statistics,
        )
        estimates_noise = not absolute_sigma and errors != "poisson"
        return estimates, Kind(formula.title, parameters.layout, (), estimates_noise, curve)

    if loss in ROBUST and ROBUST[loss].redescends:
        # From a rough start, such a loss would take a whole peak for outliers. Huber's does not.
        pilot, _ = solve_with(noise._replace(loss="huber", stderr=None), start, search)
        start = dict(
            zip(formula.names, namespace(pilot.values).moveaxis(pilot.values, -1, 0), strict=True)
        )
        search = None if search else search
    estimates, kind = solve_with(noise, start, search)
    return _finish(kind, estimates, keep(datasets.only([*predictors, "y"])))


@lists_keywords
def fit_distribution(
    family: str,
    sample: Any,
    *,
    right_censored: Any = None,
    weights: Any = None,
    start: ByName = None,
    bounds: ByName = None,
    fixed: ByName = None,
    method: str = "mle",
    search: bool | None = None,
    dtype: Any = None,
    progress: bool | None = None,
) -> Fit:
    """Fit a family of distributions to one sample or to a batch, by maximum likelihood.

    >>> fit = fit_distribution("weibull", hours, right_censored=still_running)

    Args:
        family: "normal", "weibull", "fwe" or "poisson".
        sample: The observations, shaped as `y` is in `fit_curve`.
        right_censored: True where the real value is known only to be greater than the one given.
        weights: How many times each value was observed.
        method: "mle".
        search: False not to try the family's own start after a fit from `start` has failed.

    The other keywords are those of `fit_curve`.
    """
    chosen = FAMILIES[choose("family", family, FAMILIES)]
    choose("method", method, ("mle",))
    search = choose("search", search, (None, False, True))
    censored = None if right_censored is None else mask(right_censored, "right_censored")
    datasets = read_datasets(
        {"sample": sample, "right_censored": censored, "weights": weights}, "sample"
    )
    parameters = read_parameters(chosen.names, datasets.shape, start, bounds, fixed, chosen.limits)
    check_positive(chosen, fixed, "fixed")
    check_positive(chosen, start, "start")
    job = partial(sample_job, chosen, bool(bounds), search, datasets, parameters)
    task = Task(datasets, parameters, lambda _: trace_family(chosen, censored is not None), job)
    return _finish(
        Kind(family, parameters.layout, chosen.positive), solve(task, dtype, progress)[0]
    )


@lists_keywords
def fit_likelihood(
    loglik: Callable,
    observations: Any,
    *,
    start: ByName = None,
    bounds: ByName = None,
    fixed: ByName = None,
    weights: Any = None,
    dtype: Any = None,
    progress: bool | None = None,
) -> Fit:
    """Maximise any smooth log-likelihood, for one dataset or for a batch.

    >>> fit_likelihood(lambda obs, mean, sd: norm.logpdf(obs, mean, sd), sample,
    ...                start={"mean": 0, "sd": 1})

    Args:
        loglik: `loglik(observations, a, b, ...)` gives the log-likelihood of each observation of
            one dataset. It may be NaN where the parameters are not allowed.
        observations: An array shaped as `y` is in `fit_curve`, or a dict of arrays that broadcast
            together. They reach `loglik` as floating-point numbers.
        start: A start value for every parameter that is not fixed.
        weights: How many times each observation was made.

    The other keywords are those of `fit_curve`.
    """
    if not callable(loglik):
        raise TypeError(f"loglik must be a function, not a {type(loglik).__name__}")
    keys, inputs, datasets = read_observations(observations, weights)
    parameters = read_parameters(
        names_of(loglik, start, fixed), datasets.shape, start, bounds, fixed
    )
    layout = parameters.layout
    if absent := [
        layout.names[i] for i in layout.free if (start or {}).get(layout.names[i]) is None
    ]:
        raise ValueError(f"fit_likelihood needs a start value for {', '.join(map(repr, absent))}")
    trace = partial(trace_loglik, loglik, keys, len(layout.names))
    task = Task(datasets, parameters, trace, partial(likelihood_job, inputs, datasets, parameters))
    title = getattr(loglik, "__name__", "likelihood")
    return _finish(Kind(title, layout), solve(task, dtype, progress)[0])


def _finish(kind: Kind, estimates: Estimates, data: Kept | None = None) -> Fit:
    if not is_traced(estimates) and np.any(estimates.status > Status.AT_BOUND):
        warnings.warn(failures(estimates.status), FitWarning, stacklevel=4)
    return Fit(kind, estimates, data)
