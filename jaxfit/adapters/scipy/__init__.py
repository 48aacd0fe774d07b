"""`curve_fit`, as scipy spells it."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxfit.adapters.scipy.covariance import covariance_of, factors_of, residuals_of
from jaxfit.adapters.scipy.data import read_data
from jaxfit.adapters.scipy.options import OPEN, Options, read_options
from jaxfit.adapters.scipy.solve import Outcome, solve
from jaxfit.inference.concerns import Concern
from jaxfit.report.statuses import CONCERNS, failures
from jaxfit.result.warning import warn
from jaxfit.solver.status import Status

# Callers match these two in their warning filters and handlers, so they are scipy's to the letter.
_NOT_FOUND = "Optimal parameters not found"
_NO_COVARIANCE = "Covariance of the parameters could not be estimated"


def curve_fit(
    f: Callable,
    xdata: Any,
    ydata: Any,
    p0: Any = None,
    sigma: Any = None,
    absolute_sigma: bool = False,
    check_finite: bool | None = None,
    bounds: Any = OPEN,
    method: str | None = None,
    jac: Any = None,
    *,
    full_output: bool = False,
    nan_policy: str | None = None,
    **kwargs: Any,
) -> tuple:
    """Fit `f(xdata, *params)` to `ydata`, in the manner of `scipy.optimize.curve_fit`.

    >>> popt, pcov = curve_fit(lambda x, a, k: a * np.exp(-k * x), x, y, p0=[1, 2])

    Any axes of `ydata` before its last are a batch, and come first in every result.

    Args:
        f: The model of one dataset. JAX must be able to trace it in its parameters.
        xdata: What `f` takes first. With the shape of a batch of `ydata`, each dataset's own x.
        ydata: The M observations of each dataset.
        p0: Start values on the last axis. By default they are found from the data.
        sigma: Standard deviations, or an (M, M) covariance.
        absolute_sigma: Whether `pcov` takes `sigma` as it is, or rescales it to the residuals.
        check_finite: Whether NaN in the data is an error, as it is unless there is a `nan_policy`.
        bounds: (lower, upper), each a number or one for each parameter, or scipy's `Bounds`.
        method: "lm", "trf" or "dogbox". It decides which options are allowed, as in scipy.
        jac: Not used, since the derivatives of `f` are exact.
        full_output: Whether to return `infodict`, `mesg` and `ier` too.
        nan_policy: "raise", or "omit" to leave out the points that have a NaN.
        **kwargs: `loss`, `f_scale`, and `maxfev` or `max_nfev`. Tolerances and the other
            settings of scipy's solvers are accepted, and have no effect.

    Returns:
        `popt` and `pcov`. In a batch both are NaN for a dataset that could not be fitted.

    Raises:
        RuntimeError: If no optimum is found for a single dataset.
    """
    options = read_options(f, np.ndim(ydata) > 1, p0, bounds, method, jac, kwargs)
    data = read_data(f, xdata, ydata, sigma, check_finite, nan_policy, options)
    outcome = solve(f, data, options)
    if not data.shape and not outcome.found:
        raise RuntimeError(f"{_NOT_FOUND}: {_message(outcome, options)}")
    popt = np.where(outcome.found[..., None], outcome.params, np.nan)
    pcov = covariance_of(outcome, data, options, bool(absolute_sigma))
    _warn(outcome, options, pcov)
    if not full_output:
        return popt, pcov
    residuals = residuals_of(outcome, data)
    info: dict = {"nfev": np.array(outcome.passes), "fvec": residuals, "status": outcome.status}
    ier = np.where(outcome.found, 1, 5 if options.method == "lm" else 0)
    if data.shape:
        return popt, pcov, info, _message(outcome, options), ier
    info |= {"nfev": int(outcome.passes), "status": Status(int(outcome.status))}
    if options.method == "lm":
        info |= factors_of(outcome.fit, data, residuals)
    return popt, pcov, info, _message(outcome, options), int(ier)


def _message(outcome: Outcome, options: Options) -> str:
    if outcome.found.all():
        return "The sum of the losses is at a minimum."
    limited = (outcome.passes > options.most_passes).any()
    advice = f"the solver gave up, or needed more than maxfev = {options.most_passes} evaluations"
    message = failures(outcome.status, {Status.NOT_CONVERGED: advice} if limited else {})
    return message.replace("fit.status", 'infodict["status"], with full_output=True')


def _warn(outcome: Outcome, options: Options, pcov: np.ndarray) -> None:
    """Give one warning each for failed fits, for missing covariances and for concerns."""
    messages, size = [], outcome.found.size
    if failed := np.count_nonzero(~outcome.found):
        where = f"for {failed:,} of {size:,} datasets, whose popt and pcov are NaN"
        messages.append(f"{_NOT_FOUND} {where}. {_message(outcome, options)}")
    if unknown := np.count_nonzero(np.isinf(pcov[..., 0, 0])):
        where = f" for {unknown:,} of {size:,} datasets" if outcome.found.ndim else ""
        messages.append(
            f"{_NO_COVARIANCE}{where}: the data do not determine every parameter, or leave no "
            "point to spare for the size of the errors."
        )
    for message in messages:
        from scipy.optimize import OptimizeWarning  # Imported late, as it takes long.

        warnings.warn(message, OptimizeWarning, stacklevel=3)
    lines = outcome.fit._concerns
    if options.start is None:
        # Any start was this adapter's own.
        lines = [line for line in lines if not line.endswith(CONCERNS[Concern.MISSED_SIGNAL])]
    if lines:
        warn("\n".join(lines), stacklevel=3)
