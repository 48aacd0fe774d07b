"""Signs that a curve fit may mislead although its status is ok."""

from collections.abc import Iterator, Mapping
from enum import IntFlag
from typing import Any

import numpy as np

from jaxfit.batch.rows import Rows
from jaxfit.curves.call import predictor_names
from jaxfit.curves.losses.quantile import QUANTILE_LOSSES
from jaxfit.curves.structure import Structure, structure_of
from jaxfit.fitting.estimates import Estimates
from jaxfit.fitting.kind import Kind
from jaxfit.inputs.arrays import namespace
from jaxfit.inputs.dataset import present
from jaxfit.inputs.datasets import Datasets
from jaxfit.inputs.ragged import flat
from jaxfit.solver.status import Status

# The observations that are looked at together, which then stay in the cache.
_BLOCK = 1 << 15
# The neighbours that predict a point. Four can follow a wave on a slope.
_LAGS = 4
# The gain in twice the log-likelihood that so many coefficients get from noise once in 200,000.
_CLEAR = 30
# Two outliers side by side are no signal, so a correlation must rest on this many pairs.
_FEWEST_PAIRS = 3
# A term has missed a signal that is this many times what it explains.
_DWARFS = 2
# A misfit below this share of what a model's largest term explains is a mere imperfection.
_SLIGHT = 0.1
# The points that tell whether weights were made from y.
_PROBED = 64


class Concern(IntFlag):
    """The bits of the statistic "concerns"."""

    MISSED_SIGNAL = 1
    FRACTIONS = 2
    BIASED_WEIGHTS = 4
    BEYOND_THE_DATA = 8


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
        if start is not None and not explained:
            flags[_misses_signal(kind, estimates, datasets, start)] |= Concern.MISSED_SIGNAL.value
        # The sandwich does not take the variance to be the mean.
        if kind.counts and kind.noise.stderr != "sandwich":
            flags[_has_fractions(estimates, datasets)] |= Concern.FRACTIONS.value
        bias = statistics.get("weighting_bias")
        if (bias := _least_bias(kind, estimates, datasets) if bias is None else bias) is not None:
            biased = (bias > 1) & (estimates.status <= Status.AT_BOUND)
            flags[biased] |= Concern.BIASED_WEIGHTS.value
        if kind.noise.loss == "quantile":
            beyond = is_beyond_the_data(kind, estimates, extras["tau"][..., 0], 0.95)
            flags[beyond & (estimates.status <= Status.AT_BOUND)] |= Concern.BEYOND_THE_DATA.value
    statistics["concerns"] = flags
    return estimates


def is_beyond_the_data(kind: Kind, estimates: Estimates, tau: Any, level: float) -> np.ndarray:
    """Which quantile curves expect too few points on one side to have intervals at a level."""
    count, tail = estimates.statistics["n_obs"], np.minimum(tau, 1 - tau)
    # Wilks's rule for one quantile, and a point in the tail for each parameter.
    return ((1 - tail) ** count > 1 - level) | (tail * count < len(kind.layout.free))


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


def _least_bias(kind: Kind, estimates: Estimates, datasets: Datasets) -> np.ndarray | None:
    """For arrays of weights that were made from y, the bias in the height of the whole curve.

    It is in standard errors, and is the part of "weighting_bias" that needs no derivatives.
    """
    assert kind.noise is not None
    if kind.noise.loss != "squared" or kind.noise.errors != "additive":
        return None
    if not (power := _power_of_y(datasets, estimates.status)):
        return None
    heights, statistics = np.full(datasets.count, np.inf), estimates.statistics
    with np.errstate(all="ignore"):
        for rows, points in _blocks(datasets, estimates.status <= Status.AT_BOUND):
            heights[rows] = np.where(present(points), _weights(points) * points["y"] ** 2, 0).sum(
                -1
            )
        spare = statistics["n_obs"] - len(kind.layout.free)
        return power * np.sqrt(statistics["rss"] * spare / heights.reshape(datasets.shape))


def _power_of_y(datasets: Datasets, status: np.ndarray) -> int:
    """1 or 2 if the weights of the first good fit go as 1/y or 1/y^2, and else 0.

    Most of its points suffice, as zero counts are often given some other weight.
    """
    name, y = "sigma" if "sigma" in datasets.arrays else "weights", flat(datasets.arrays["y"])
    if name not in datasets.arrays or (given := flat(datasets.arrays[name])).size != y.size:
        return 0
    row = int(np.argmax(status <= Status.AT_BOUND))
    first = datasets.lengths[:row].sum() if datasets.ragged else row * y.shape[-1]
    # Only these few values leave an accelerator.
    places = np.arange(first, min(first + _PROBED, y.size))
    y, given = (np.asarray(a[np.unravel_index(places, a.shape)], float) for a in (y, given))
    with np.errstate(all="ignore"):
        weights = _weights({name: given})
        powers = np.log(weights[:-1] / weights[1:]) / np.log(np.abs(y[1:] / y[:-1]))
    powers = powers[np.isfinite(powers)].round(2).tolist()
    return next((power for power in (1, 2) if 2 * powers.count(power) > len(powers)), 0)


def _weights(points: Mapping[str, Any]) -> Any:
    return points.get("weights", 1) * points.get("sigma", 1) ** -2.0


def _misses_signal(kind: Kind, estimates: Estimates, datasets: Datasets, start: Any) -> np.ndarray:
    """Whether a fit from a start leaves most of a clear signal, or a term of it has missed one.

    What neighbours in x cannot predict of y is noise, and the rest of the residuals is signal. A
    test of whiteness would show that there is some, but not how much.
    """
    assert kind.curve is not None
    assert kind.noise is not None
    structure, noise = structure_of(kind.curve.traced.program, kind.layout), kind.noise
    suspect = estimates.statistics["r2"] < 0.5
    if structure.heights:
        # Errors that allow for the nonlinear parameters are larger, so this lets no case slip.
        heights = [kind.layout.free[i] for i in structure.heights]
        suspect = suspect | (
            _term_share(kind, estimates, heights, estimates.stderr[..., heights]) < 1
        )
    if not np.count_nonzero(suspect):
        return suspect
    started = np.isfinite(start[..., list(structure.nonlinear)]).any(axis=-1)
    suspect = suspect & started & (estimates.status <= Status.AT_BOUND)
    found, mean_square = np.zeros(datasets.count, bool), np.ravel(_mean_square(kind, estimates))
    missed = np.zeros(datasets.count)
    for rows, points in _blocks(datasets, suspect):
        used, y = present(points), points["y"]
        with np.errstate(all="ignore"):
            y = np.log(y) if noise.errors == "log" else y
            weights = _weights(points) / y**noise.y_power if noise.y_power else _weights(points)
            weights, y = np.where(used, weights, 0), np.where(used, y, 0)
            mean = (weights * y).sum(-1, keepdims=True) / weights.sum(-1, keepdims=True)
            series = _in_order(np.sqrt(weights) * (y - mean), points, used)
            count = used.sum(-1)
            spread = np.vecdot(series, series) / count
            series /= np.sqrt(spread)[:, None]
            left = mean_square[rows] / spread
            share = _unpredicted(series, count, bool(structure.angles)) / left
            clear = -(count - 2 * _LAGS) * np.log(share) > _CLEAR
            missed[rows] = np.where(clear & (count > 2 * _LAGS), 1 - share, 0)
            found[rows] = missed[rows] * left > np.maximum(1 - left, 0)
    found, missed = found.reshape(datasets.shape), missed.reshape(datasets.shape)
    if structure.heights and (rest := ~found & (missed > 0)).any():
        some = estimates.map(lambda array: array[rest])
        errors = _errors_of_heights(structure, some.cov)
        found[rest] = missed[rest] > _term_share(kind, some, heights, errors)
    return found


def _term_share(kind: Kind, estimates: Estimates, heights: list[int], errors: np.ndarray) -> Any:
    """The share of the residuals that must be signal for the faintest term to have missed it.

    A baseline may explain most of y, so `r2` cannot tell what a term does. Its height's error can.
    """
    dof = kind.degrees_of_freedom(estimates.statistics)
    with np.errstate(all="ignore"):
        gains = np.square(estimates.values[..., heights] / errors)
        gain = np.maximum(_DWARFS * gains.min(-1), _SLIGHT * gains.max(-1))
        return gain / (estimates.statistics["rss"] if dof is None else dof)


def _errors_of_heights(structure: Structure, cov: np.ndarray) -> np.ndarray:
    """Their standard errors if the nonlinear parameters were known."""
    free = list(structure.layout.free)
    cov = np.nan_to_num(cov[:, free][:, :, free].astype(float))
    with np.errstate(all="ignore"):
        for i in structure.nonlinear:
            cov -= np.nan_to_num(cov[:, :, i, None] * (cov[:, None, i] / cov[:, None, i, i, None]))
        return np.sqrt(cov[:, structure.heights, structure.heights])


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


def _unpredicted(series: np.ndarray, count: np.ndarray, waves: bool) -> np.ndarray:
    """The mean square that an autoregression leaves of each row, by Burg's method."""
    forward = backward = series
    padded = count.min() < series.shape[-1]
    for lag in range(1, _LAGS + 1):
        forward, backward = forward[:, 1:], backward[:, :-1]
        if padded:
            real = np.arange(lag, series.shape[-1]) < count[:, None]
            forward, backward = forward * real, backward * real
        products = forward * backward
        total = products.sum(-1)
        # Only a wave makes neighbours opposite.
        counts = (total**2 > _FEWEST_PAIRS * np.vecdot(products, products)) & (waves | (total > 0))
        if counts.any():
            squares = np.vecdot(forward, forward) + np.vecdot(backward, backward)
            slope = np.where(counts, 2 * total / squares, 0)[:, None]
            forward, backward = forward - slope * backward, backward - slope * forward
    # Each direction passes over the points at one end, which may be the noisiest.
    return np.maximum(np.vecdot(forward, forward), np.vecdot(backward, backward)) / (count - _LAGS)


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
