"""Putting a call of `curve_fit` to `fit_curve`."""

from collections.abc import Callable
from dataclasses import replace
from types import NoneType
from typing import Any, NamedTuple

import numpy as np

from jaxfit.adapters.scipy.data import Data
from jaxfit.adapters.scipy.losses import Loss
from jaxfit.adapters.scipy.options import Options
from jaxfit.api import fit_curve
from jaxfit.inputs.arrays import namespace
from jaxfit.result import Fit
from jaxfit.result.warning import quietly
from jaxfit.solver.status import Status

_REWEIGHTINGS = 200
# Of the largest weight: the change at which weights have settled, and the smallest that is used.
_SETTLED, _LIGHTEST = 1e-6, 1e-12


class Outcome(NamedTuple):
    fit: Fit
    """Under the squared loss, its covariance takes sigma as absolute."""
    status: np.ndarray
    passes: np.ndarray

    @property
    def params(self) -> np.ndarray:
        return self.fit._estimates.values

    @property
    def found(self) -> np.ndarray:
        """Which fits have reached an optimum."""
        return np.asarray(self.status <= Status.UNIDENTIFIED.value)


class _Curve(NamedTuple):
    """Arguments of `fit_curve`."""

    model: Callable
    x: Any
    search: bool | None = None


def solve(f: Callable, data: Data, options: Options) -> Outcome:
    """Fit with x traced, which is quicker and lets starts be found, or else with x as it is."""
    f = f.pyfunc if isinstance(f, np.vectorize) else f
    if data.has_points and data.x.ndim - (data.y.ndim if data.own_x else 1) < 2:
        try:
            return _solve(_with_traced_x(f, data), data, options)
        except (TypeError, IndexError, AttributeError):
            # A function may branch on the values of x, select by them, or hand them to any library.
            if data.own_x:
                raise
    curve = _with_constant_x(f, data)._replace(search=options.start is None or None)
    # The search cannot take its scales from such an x, so it only tries to better scipy's start.
    return _solve(curve, data, options._replace(start=options.first))


def _with_traced_x(f: Callable, data: Data) -> _Curve:
    several = data.x.ndim > (data.y.ndim if data.own_x else 1)
    # The keys are sorted as text.
    x = {f"{i:09}": row for i, row in enumerate(data.x)} if several else data.x
    return _Curve(_as_model(f, _stack if several else None), x)


def _stack(x: dict) -> Any:
    rows = list(x.values())
    return namespace(*rows).stack(rows)


def _with_constant_x(f: Callable, data: Data) -> _Curve:
    return _Curve(_as_model(f, lambda _: data.x), np.arange(data.length, dtype=float))


def _as_model(f: Callable, make_x: Callable | None) -> Callable:
    def model(x: Any, *params: Any) -> Any:
        # A test of a type has the trace compared with NumPy's values, whatever f does.
        return f(x if isinstance(make_x, NoneType) else make_x(x), *params)

    # The NumPy bridge leaves this library's functions alone, and must follow this one into f.
    model.__module__ = "curve_fit"
    return model


def _solve(curve: _Curve, data: Data, options: Options) -> Outcome:
    loss = options.loss
    if loss is None:
        outcome = _fit(curve, data, options, absolute_sigma=True)
        if not data.shape and outcome.status == Status.UNIDENTIFIED.value:
            outcome = _even_if_faint(curve, data, options, outcome)
    else:
        outcome = _fit(curve, data, options, loss=loss.name or "huber", loss_scale=loss.scale)
        outcome = outcome if loss.name else _reweigh(curve, data, options, loss, outcome)
    if options.most_passes == np.inf:
        return outcome
    late = outcome.found & (outcome.passes > options.most_passes)
    return outcome._replace(status=np.where(late, Status.NOT_CONVERGED, outcome.status))


def _even_if_faint(curve: _Curve, data: Data, options: Options, outcome: Outcome) -> Outcome:
    """`fit_curve` gives up on what may be only noise, where scipy goes on to an optimum."""
    start = outcome.params if options.start is None else options.start
    if not np.isfinite(start).all():
        return outcome
    unsearched = curve._replace(search=False), data, options._replace(start=start)
    further = _fit(*unsearched, absolute_sigma=True)
    return further if further.fit.ok else outcome


def _fit(curve: _Curve, data: Data, options: Options, **keywords: Any) -> Outcome:
    names = [f"p[{i}]" for i in range(options.size)]
    start = {
        n: None if options.start is None else options.start[..., i][()] for i, n in enumerate(names)
    }
    ends = np.isfinite(options.lower) | np.isfinite(options.upper)
    bounds = {
        names[i]: (options.lower[..., i][()], options.upper[..., i][()])
        for i in ends.reshape(-1, options.size).any(axis=0).nonzero()[0]
    }
    if data.covariance is not None:
        keywords["covariance"] = data.covariance
    else:
        # Only the square of sigma counts, and to `fit_curve` a point of no weight is a missing one.
        sigma = data.sigma
        keywords["sigma"] = (
            np.ones(()) if sigma is None else np.where(np.isinf(sigma), np.nan, np.abs(sigma))
        )
    y = data.y if data.counted is True else np.where(data.counted, data.y, np.nan)
    with quietly():
        fit = fit_curve(
            curve.model, curve.x, y, start=start, bounds=bounds, search=curve.search, **keywords
        )
    return Outcome(fit, fit._estimates.status, np.asarray(fit.iterations))


def _reweigh(curve: _Curve, data: Data, options: Options, loss: Loss, outcome: Outcome) -> Outcome:
    """Minimise a loss that only NumPy can evaluate, as squares with weights that follow it."""
    weights, passes = _weights(outcome, data, loss), outcome.passes
    for _ in range(_REWEIGHTINGS):
        if data.covariance is None:
            sigma = (1 if data.sigma is None else data.sigma) / np.sqrt(weights)
            weighted = replace(data, sigma=sigma)
        else:
            covariance = data.factor / weights[..., None, :] @ data.factor.mT
            weighted = replace(data, covariance=covariance)
        start = np.where(outcome.found[..., None], outcome.params, options.first)
        outcome = _fit(curve._replace(search=False), weighted, options._replace(start=start))
        before, weights = weights, _weights(outcome, data, loss)
        moving = outcome.found & (np.abs(weights - before).max(axis=-1) > _SETTLED)
        passes = passes + outcome.passes
        if not moving.any():
            break
    return Outcome(outcome.fit, np.where(moving, Status.NOT_CONVERGED, outcome.status), passes)


def _weights(outcome: Outcome, data: Data, loss: Loss) -> np.ndarray:
    residuals = data.residuals(outcome.fit)
    weights = loss.at("weight", np.where(outcome.found[..., None], residuals, 0))
    if not (weights >= 0).all():
        raise ValueError("the derivative of the loss must be a number, and not negative")
    largest = weights.max(axis=-1, keepdims=True)
    return np.maximum(weights / np.where(largest > 0, largest, 1), _LIGHTEST)
