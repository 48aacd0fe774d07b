"""`fit_curve`."""

from collections.abc import Callable
from functools import partial
from typing import Any

from jaxfit.api.finish import finish
from jaxfit.curves.call import curve_spec
from jaxfit.curves.fitted import FittedCurve
from jaxfit.curves.losses.robust import ROBUST
from jaxfit.curves.model import ModelLike, names_in, resolve
from jaxfit.curves.options import Noise
from jaxfit.fitting.call import Call, solve
from jaxfit.fitting.estimates import Estimates
from jaxfit.fitting.kind import Kind
from jaxfit.fitting.tuning import read_tuning
from jaxfit.inputs.arrays import namespace
from jaxfit.inputs.datasets import label_arrays, read_datasets
from jaxfit.inputs.options import choose
from jaxfit.inputs.parameters import ByName, Parameters, read_parameters
from jaxfit.labelled.call import labelled
from jaxfit.result import Fit


@labelled
def fit_curve(
    model: ModelLike,
    x: Any,
    y: Any,
    *,
    data: Any = None,
    by: Any = None,
    dim: Any = None,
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
    penalty: Callable | None = None,
    solver: Any = None,
    dtype: Any = None,
    progress: bool | None = None,
) -> Fit:
    """Fit a curve to one dataset or to a batch.

    >>> fit = fit_curve("a*exp(-x/tau) + c", x, y)
    >>> fit = fit_curve("dose_response", "dose", "signal", data=table, by="well")
    >>> fit.params["tau"], fit.stderr["tau"], fit.ok

    Args:
        model: A built-in name, an expression in x, a function `f(x, a, b, ...)` of one dataset,
            or a sum of these (see `Model`).
        x: The predictor, which broadcasts to the shape of y, or a dict of several. Dates count
            in days since the earliest that has a y, and durations in seconds.
        y: The observations on the last axis, after any batch axes, or a list of vectors of
            unequal lengths. NaN is a missing value.
        data: A data frame, a dict of arrays or an xarray Dataset. Any array of the call may then
            be the name of a column, and an expression may call x by that name.
        by: The column, or a list of columns, whose values tell the datasets of a long table
            apart. They are in order of first appearance.
        dim: The axis of a DataArray, or a list of axes, that holds each dataset's observations.
            With dask arrays the result is a `LazyFit`.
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
        penalty: A function of the dict of parameters, whose value is added to the objective.
        solver: An optax optimiser, or a `Solver`, to descend before Newton's method.
        dtype: "float64" (the default) or "float32".
        progress: Whether to show a progress bar. By default, for long work that a person watches.
    """
    noise = Noise(sigma, covariance, absolute_sigma, weights, errors, loss, loss_scale, tau, stderr)
    noise.check()
    tuning = read_tuning(solver, penalty)
    search = choose("search", search, (None, False, True))
    keys, predictors = label_arrays(_as_written(model, x, data.legend.columns.get("x")), "x")
    formula = resolve(model, keys, start, fixed)
    formula.check_order(x)
    arrays = {**predictors, "y": y, "sigma": sigma, "weights": None if noise.y_power else weights}
    datasets = read_datasets(arrays, "y")
    extras = noise.extras(datasets)
    given = read_parameters(formula.names, datasets.shape, start, bounds, fixed, formula.limits)
    trace = partial(formula.trace, example=partial(datasets.example, predictors))

    def fit(noise: Noise, search: bool | None, parameters: Parameters) -> tuple[Call, Estimates]:
        options = noise, search, datasets, parameters, covariance is not None
        call = Call(
            partial(curve_spec, formula, *options), datasets, parameters, trace, extras, tuning
        )
        return solve(call, dtype, progress)

    if loss in ROBUST and ROBUST[loss].redescends:
        # From a rough start, such a loss would take a whole peak for outliers. Huber's does not.
        values = fit(noise._replace(loss="huber", stderr=None), search, given)[1].values
        start = dict(zip(formula.names, namespace(values).moveaxis(values, -1, 0), strict=True))
        pilot = read_parameters(formula.names, datasets.shape, start, bounds, fixed, formula.limits)
        call, estimates = fit(noise, None if search else search, pilot)
    else:
        call, estimates = fit(noise, search, given)

    length, centred = max(datasets.longest, 1), "centred" in estimates.statistics
    curve = FittedCurve(formula, call.traced, length, estimates.values.dtype, centred)
    kind = Kind(formula.title, given.layout, curve, noise.bare(), tuning=call.tuning)
    return finish(kind, estimates, datasets, given, extras, table=data, searched=bool(search))


def _as_written(model: ModelLike, x: Any, column: str | None) -> Any:
    """x under the name of its column, if that is what an expression calls it."""
    names = names_in(model) if column else ()
    return {column: x} if column in names and "x" not in names else x
