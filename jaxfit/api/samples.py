"""`fit_distribution`."""

from collections.abc import Callable, Mapping
from typing import Any

from jaxfit.api.finish import finish
from jaxfit.distributions.call import (
    check_method,
    check_trials,
    flat_names,
    read_position,
    read_sample,
    read_structure,
)
from jaxfit.distributions.distribution import check_values
from jaxfit.distributions.family import Family
from jaxfit.distributions.fitted import FittedSample
from jaxfit.distributions.observations import Kinds
from jaxfit.distributions.resolve import resolve_family
from jaxfit.distributions.spec import METHODS, SampleSpec
from jaxfit.fitting.call import solve
from jaxfit.fitting.kind import Kind, sample_call
from jaxfit.fitting.tuning import read_tuning
from jaxfit.inputs.datasets import read_together
from jaxfit.inputs.options import choose
from jaxfit.inputs.parameters import ByName, read_parameters
from jaxfit.labelled.call import labelled
from jaxfit.result import Fit


@labelled
def fit_distribution(
    family: str | Family,
    sample: Any,
    *,
    right_censored: Any = None,
    left_censored: Any = None,
    truncate: tuple[Any, Any] | None = None,
    weights: Any = None,
    trials: Any = None,
    formulas: Mapping[str, str] | None = None,
    links: Mapping[str, str] | None = None,
    data: Any = None,
    by: Any = None,
    dim: Any = None,
    start: ByName = None,
    bounds: ByName = None,
    fixed: ByName = None,
    method: str = "mle",
    positions: str | float | None = None,
    search: bool | None = None,
    penalty: Callable | None = None,
    solver: Any = None,
    dtype: Any = None,
    progress: bool | None = None,
) -> Fit:
    """Fit a family of distributions to one sample or to a batch.

    >>> fit = fit_distribution("weibull", hours, right_censored=still_running)
    >>> fit = fit_distribution("weibull", "hours", data=table, formulas={"scale": "~ load"})

    Args:
        family: A name in `jaxfit.families`, or a `Family`.
        sample: The observations, shaped as `y` is in `fit_curve`, or `Intervals`.
        right_censored: True where the real value is known only to be greater than the one given.
        left_censored: True where it is known only to be at most the one given.
        truncate: (low, high), outside of which a value would not have been observed at all. Each
            is None, a number, or an array with a value for each observation.
        weights: How many times each value was observed.
        trials: The binomial's n, for each observation.
        formulas: By parameter, a right-hand side such as "~ age + sex".
        links: By parameter, a link in place of the one usual for its range: "identity", "log",
            "inverse", "logit", "probit" or "cloglog".
        data: A data frame, a dict of arrays or an xarray Dataset. Any array above may be the name
            of a column.
        method: "mle", "moments", "population_moments", "lmoments", "spacings", or least squares
            on the z-scores of a "probability_plot" or on the "cdf". Only "mle" has standard errors.
        positions: For the last two: "cunnane" (the default), "weibull", "hazen", "blom",
            "gringorten", "median", or the a of (i - a) / (n + 1 - 2a).
        search: True to search for a better optimum even after a good fit, False never to search.

    The other keywords are those of `fit_curve`.
    """
    chosen = resolve_family(family)
    position = read_position(positions, choose("method", method, METHODS))
    check_trials(chosen, trials, fixed)
    masks = {"right_censored": right_censored, "left_censored": left_censored}
    datasets = read_sample(sample, masks, truncate, {"weights": weights, "trials": trials})
    structure, designs, columns = read_structure(
        chosen, formulas, links, data, trials is not None, datasets
    )
    datasets = read_together(datasets.arrays, columns) if columns else datasets
    parameters = read_parameters(structure.names, datasets.shape, start, bounds, fixed)
    check_values(structure.domains, fixed, "fixed[{!r}]")
    parameters = parameters.refusing(check_values(structure.domains, start, "start[{!r}]"))
    setting = SampleSpec(
        structure,
        parameters.layout,
        Kinds.of(datasets.arrays),
        flat_names(datasets),
        parameters.box is not None,
        method,
        position,
        parameters.started,
        search=choose("search", search, (None, False, True)),
    )
    check_method(setting)
    call = sample_call(setting, datasets, parameters, read_tuning(solver, penalty))
    call, estimates = solve(call, dtype, progress)
    title = chosen.name if method == "mle" else f"{chosen.name} by {method}"
    kind = Kind(title, parameters.layout, sample=FittedSample(setting, designs), tuning=call.tuning)
    return finish(kind, estimates, datasets, parameters, table=data)
