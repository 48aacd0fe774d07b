"""Signs that a curve fit may mislead although its status is ok."""

from collections.abc import Iterator, Mapping
from enum import IntFlag
from typing import Any

import numpy as np

from jaxfit.batch.rows import Rows
from jaxfit.curves.call import predictor_names
from jaxfit.curves.description import QUANTILE_LOSSES
from jaxfit.curves.structure import structure_of
from jaxfit.inference.estimates import Estimates
from jaxfit.inference.kind import Kind
from jaxfit.inputs.arrays import namespace
from jaxfit.inputs.dataset import present
from jaxfit.inputs.datasets import Datasets
from jaxfit.inputs.ragged import flat
from jaxfit.solver.status import Status

# The observations that are looked at together, which then stay in the cache.
_BLOCK = 1 << 15
# The square of five standard deviations, for the correlation between neighbours.
_CLEAR = 25
# Two outliers side by side are no signal, so that correlation must rest on this many pairs.
_FEWEST_PAIRS = 3


class Concern(IntFlag):
    """The bits of the statistic "concerns"."""

    MISSED_SIGNAL = 1
    FRACTIONS = 2
    BIASED_WEIGHTS = 4


def with_concerns(
    kind: Kind, estimates: Estimates, datasets: Datasets, start: Any, extras: Mapping[str, Any]
) -> Estimates:
    """Add the statistic "concerns". `start` is the caller's, or None if it did not decide the fit.

    A traced fit cannot warn, so it has none.
    """
    assert kind.noise is not None
    statistics, xp = estimates.statistics, namespace(estimates.status)
    flags = xp.zeros(datasets.shape, np.int8)
    if xp is np:
        # A penalty holds a fit back on purpose, and a covariance makes noise look like a signal.
        explained = "covariance" in extras or (kind.tuning and kind.tuning.penalised)
        if start is not None and not explained and np.count_nonzero(statistics["r2"] < 0.5):
            flags[_misses_signal(kind, estimates, datasets, start)] |= Concern.MISSED_SIGNAL.value
        # The sandwich does not take the variance to be the mean.
        if kind.counts and kind.noise.stderr != "sandwich":
            flags[_has_fractions(estimates, datasets)] |= Concern.FRACTIONS.value
        if "weighting_bias" in statistics:
            biased = (statistics["weighting_bias"] > 1) & (estimates.status <= Status.AT_BOUND)
            flags[biased] |= Concern.BIASED_WEIGHTS.value
    statistics["concerns"] = flags
    return estimates


def _has_fractions(estimates: Estimates, datasets: Datasets) -> np.ndarray:
    """Whether y is no count, nor a count divided by its weight."""
    found = np.zeros(datasets.count, bool)

    def is_fractional(values: np.ndarray, used: np.ndarray) -> np.ndarray:
        return (used & (np.abs(values - np.rint(values)) > 1e-6 * np.maximum(values, 1))).any(-1)

    if flat(datasets.arrays["y"]).dtype.kind == "f":
        for rows, points in _blocks(datasets, estimates.status < Status.TOO_FEW_POINTS):
            if (points["y"] > np.floor(points["y"])).any():
                y, used = points["y"], present(points)
                counts = y * points.get("weights", 1)
                found[rows] = is_fractional(y, used) & is_fractional(counts, used)
    return found.reshape(datasets.shape)


def _misses_signal(kind: Kind, estimates: Estimates, datasets: Datasets, start: Any) -> np.ndarray:
    """Whether a fit from a start leaves more than half of a clear signal unexplained.

    The likeness of neighbours in x tells how much of the variance of y is signal. So the model need
    not be evaluated again.
    """
    assert kind.curve is not None
    assert kind.noise is not None
    structure, noise = structure_of(kind.curve.traced.program, kind.layout), kind.noise
    waves = bool(structure.angles)
    started = np.isfinite(start[..., list(structure.nonlinear)]).any(axis=-1)
    suspect = started & (estimates.status <= Status.AT_BOUND) & (estimates.statistics["r2"] < 0.5)
    found, left = np.zeros(datasets.count, bool), np.ravel(_mean_square(kind, estimates))
    for rows, points in _blocks(datasets, suspect):
        used, y = present(points), points["y"]
        with np.errstate(all="ignore"):
            y = np.log(y) if noise.errors == "log" else y
            weights = points.get("weights", 1) * points.get("sigma", 1) ** -2.0
            weights = weights / y**noise.y_power if noise.y_power else weights
            weights, y = np.where(used, weights, 0), np.where(used, y, 0)
            mean = (weights * y).sum(-1, keepdims=True) / weights.sum(-1, keepdims=True)
            series = _in_order(np.sqrt(weights) * (y - mean), points, used)
            count = used.sum(-1)
            spread = np.sqrt(np.vecdot(series, series) / count)
            series /= spread[:, None]
            found[rows] = _leaves_most(series, count, left[rows] / spread**2, waves)
    return found.reshape(datasets.shape)


def _mean_square(kind: Kind, estimates: Estimates) -> np.ndarray:
    """That of the weighted residuals, with outliers counted no more than the loss counts them."""
    assert kind.noise is not None
    statistics, loss = estimates.statistics, kind.noise.loss
    mean = statistics["objective"] / np.maximum(statistics["n_obs"], 1)
    if loss in QUANTILE_LOSSES:
        # Right for normal residuals about their median, and too small for any other quantile.
        return 2 * np.pi * (mean / 2 if loss == "absolute" else mean) ** 2
    return statistics["rmse"] ** 2 if kind.counts else mean


def _in_order(values: np.ndarray, points: Mapping[str, Any], used: np.ndarray) -> np.ndarray:
    """Rows of values in order of x, with the missing ones last."""
    keys = [points[name] for name in predictor_names(points)]
    gaps = (used[:, 1:] > used[:, :-1]).any()
    if len(keys) == 1 and not gaps and not (keys[0][..., 1:] < keys[0][..., :-1]).any():
        return values
    order = np.lexsort(np.broadcast_arrays(*keys, *[~used] * bool(gaps)))
    return np.take_along_axis(values, np.atleast_2d(order), axis=-1)


def _leaves_most(series: np.ndarray, count: np.ndarray, left: np.ndarray, waves: bool) -> Any:
    """Whether a fit that leaves so much of a variance of one has missed most of the signal."""
    explained, found = np.maximum(1 - left, 0), np.zeros(len(left), bool)
    # A wave of four points to the cycle shows only between second neighbours, which are opposite.
    for lag in (1, 2) if waves else (1,):
        products = series[:, lag:] * series[:, :-lag]
        total = np.abs(products.sum(-1)) if waves else products.sum(-1)
        signal = total / count
        # The correlation between neighbours that must be left in the residuals.
        correlation = (signal - explained) / (1 - explained)
        clear = -count * np.log1p(-(correlation**2)) > _CLEAR
        clear &= total**2 > _FEWEST_PAIRS * np.vecdot(products, products)
        found |= clear & (explained < signal / 2)
    return found


def _blocks(datasets: Datasets, chosen: np.ndarray) -> Iterator[tuple[np.ndarray, dict[str, Any]]]:
    """The rows and arrays of the chosen datasets, a few at a time. A shared array is one vector."""
    chosen = np.ravel(chosen)
    for group in datasets.on_host().groups(datasets.ragged, float):
        rows = np.arange(group.count) if group.rows is None else group.rows
        places, size = np.flatnonzero(chosen[rows]), max(_BLOCK // group.width, 1)
        for first in range(0, len(places), size):
            some = places[first : first + size]
            points = {
                name: np.asarray(array.take(some), float) if isinstance(array, Rows) else array
                for name, array in group.points.items()
            }
            yield rows[some], points | {"y": np.atleast_2d(points["y"])}
