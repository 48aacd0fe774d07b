"""Troublesome datasets for a curve, and the best that a multistart makes of them."""

import numpy as np
from multistart import levenberg, slopes
from stress_models import CURVES

import jaxfit as jf

TROUBLES = ("none", "units", "offsets", "ties", "constants", "outliers", "tiny n", "weak signal")
POINTS, STARTS = 32, 16
EPS = np.finfo(float).eps


def basis(curve, x, nonlinear):
    columns = curve.columns(x, *nonlinear.T[..., None])
    return np.stack([np.broadcast_to(column, x.shape) for column in columns], axis=-1)


def values(curve, x, params):
    """The curve, for rows that hold its linear parameters and then the others."""
    size = len(curve.linear.split())
    columns = basis(curve, x, params[:, size:])
    return (columns @ params[:, :size, None] if size else columns)[..., 0]


def draw(curve, rng, count, wide=False):
    drawn = [span.draw(rng, count, wide) for span in curve.ranges.values()]
    return np.reshape(drawn, (-1, count)).T


def generate(name, rng, count):
    """Arrays with a row for each dataset. The truth is that before the change of units."""
    curve, trouble = CURVES[name], np.resize(TROUBLES, count)
    has = {kind: trouble[:, None] == kind for kind in TROUBLES}
    size, counts = len(curve.linear.split()), curve.counts

    def some(share, width=1):
        return rng.random((count, width)) < share

    def decades(low, high, width=1):
        return 10 ** rng.uniform(low, high, (count, width))

    even = np.linspace(0, 10, POINTS + 1)[1:]
    x = np.where(some(0.6), even, np.sort(rng.uniform(0.1, 10, (count, POINTS))))
    x = np.where(has["ties"] & some(0.6), np.ceil(x / 1.25) * 1.25, x)
    if name == "gaussian_2d":
        x = np.ceil(x / 1.25) * 1.25 + 2.5j * (np.arange(POINTS) % 4 + 0.5)
    x = np.where(has["constants"] & some(0.15), x[:, 9:10], x)

    truth = draw(curve, rng, count)
    columns = basis(curve, x, truth)
    heights = decades(-0.3, 0.3, size) * np.where(some(0.3, size) & (not counts), -1, 1)
    y = values(curve, x, np.hstack([heights / np.abs(columns).max(axis=1)[:, :size], truth]))
    height = np.abs(y).max(axis=1, keepdims=True)
    spread = np.where(np.ptp(y, axis=1) > 0, np.ptp(y, axis=1), height[:, 0])[:, None]
    noise = spread * np.where(has["weak signal"], decades(-0.7, 0.5), decades(-3, -1))
    noisy = y + noise * rng.normal(size=y.shape)
    step = spread * decades(-1.3, -0.5)
    noisy = np.where(has["ties"], np.round(noisy / step) * step, noisy)
    spikes = has["outliers"] & (rng.random(y.shape).argsort() < rng.integers(1, 4, (count, 1)))
    noisy += spikes * spread * decades(-0.5, 3) * rng.normal(size=y.shape)
    flat = np.where(some(0.3), 0, y[:, :1])
    y = np.where(has["constants"], np.where(some(0.5), flat, y), noisy)
    if counts:
        gain = np.where(has["weak signal"], decades(-0.3, 1), decades(1.3, 3))
        mean = gain * np.abs(
            np.where(spikes | has["constants"], y, (columns @ heights[..., None])[..., 0])
        )
        y = np.where(has["constants"], np.round(mean), rng.poisson(mean))

    few = rng.integers(0, size + len(curve.ranges) + 5, (count, 1))
    y = np.where(has["tiny n"] & (rng.random(y.shape).argsort() >= few), np.nan, y)
    x_unit, y_unit = (np.where(has["units"], decades(-top, top), 1) for top in (15, 30))
    y_unit = np.ones_like(y_unit) if counts else y_unit if size else 1 / x_unit
    x_shift = has["offsets"] * ("x" in curve.shifts) * decades(2, 9)
    y_shift = has["offsets"] * ("y" in curve.shifts) * some(0.5) * decades(2, 8) * spread
    x, y = x * x_unit + x_shift, y * y_unit + y_shift
    plain = {"plain_x": (x - x_shift) / x_unit, "plain_y": (y - y_shift) / y_unit}
    return {"trouble": trouble, "x": x, "y": y, "truth": truth, "y_unit": y_unit[:, 0], **plain}


def fit(name, data):
    x = data["x"]
    predictors = {"x": x.real, "y": x.imag} if np.iscomplexobj(x) else x
    return jf.fit_curve(x=predictors, y=data["y"], **{"model": name} | CURVES[name].options)


def misfit(curve, y, fitted):
    """Residuals whose squares add up to the objective, which for counts is the deviance."""
    left = y - fitted
    if curve.counts:
        deviance = 2 * (y * np.log(np.where(y > 0, y / fitted, 1)) - left)
        left = np.where(fitted > -1e-6, np.sign(left) * np.sqrt(np.abs(deviance)), np.nan)
    return np.where(np.isnan(y), 0, left)


def completed(curve, x, y, nonlinear):
    """All the parameters, with the linear ones by Gram-Schmidt."""
    if not (size := len(curve.linear.split())):
        return nonlinear
    root = ~np.isnan(y) / (np.sqrt(np.nan_to_num(y) + 1) if curve.counts else 1)
    columns = [np.where(root > 0, root * c, 0) for c in curve.columns(x, *nonlinear.T[..., None])]
    columns.append(root * np.nan_to_num(y))
    shares = np.zeros((size, size + 1, len(y)))
    for i, j in zip(*np.triu_indices(size, 1, size + 1), strict=True):
        shares[i, j] = np.vecdot(columns[i], columns[j]) / np.vecdot(columns[i], columns[i])
        columns[j] = columns[j] - shares[i, j, :, None] * columns[i]
    linear = shares[:, -1]
    for j in reversed(range(size)):
        linear[:j] -= shares[:j, j] * linear[j]
    return np.hstack([linear.T, nonlinear])


def descend(curve, x, y, starts, scales):
    """From each start: where it ends, the objective, and whether that is a regular optimum."""

    def projected(rows, points):
        params = completed(curve, x[rows], y[rows], starts[rows] + scales[rows] * points)
        return misfit(curve, y[rows], values(curve, x[rows], params))

    def whole(rows, points):
        return misfit(curve, y[rows], values(curve, x[rows], ends[rows] + sizes[rows] * points))

    ends = completed(curve, x, y, starts + scales * levenberg(projected, *starts.shape))
    size, rows = len(curve.linear.split()), np.arange(len(y))
    sizes = np.hstack([np.abs(ends[:, :size]), scales])
    if curve.counts:
        ends = ends + sizes * levenberg(whole, *ends.shape)
    left, jacobian = whole(rows, 0 * ends), slopes(whole, rows, 0 * ends)
    norms, squares = np.linalg.norm(jacobian, axis=1), np.square(left).sum(axis=1)
    directions, singular, _ = np.linalg.svd(np.nan_to_num(jacobian / norms[:, None]), False)
    gain = np.square(directions.mT @ left[..., None]).sum(axis=(1, 2))
    regular = (singular[:, -1] > 1e-6) & (gain < 1e-5 * squares + 1e-20 * np.nansum(y**2, axis=1))
    regular &= norms.min(axis=1) > 1e-6 * norms.max(axis=1)
    if curve.allowed:
        squares[~curve.allowed(x + 0 * y, *ends[:, size:].T)] = np.inf
    if not size or curve.ranges:
        return ends, np.nan_to_num(squares, nan=np.inf), regular
    return ends, squares, np.ones_like(regular)


def judge(name, data, found, rng):
    """In log-likelihood: the error of the objective, and the gains of the multistart's ends."""
    curve, x, y, count = CURVES[name], data["x"], data["y"], len(data["y"])
    size, names = len(curve.linear.split()), [*curve.linear.split(), *curve.ranges]
    params, stderr = (np.stack([k[n] for n in names], 1) for k in (found.params, found.stderr))

    def objective(params):
        return np.square(misfit(curve, y, values(curve, x, params))).sum(axis=1)

    own, reported = objective(params), found.objective
    spare = np.isfinite(y).sum(axis=1) - len(names)
    # No difference counts that rounding could make: of y, or of the parameters as reported.
    nudged = [values(curve, x, params * (1 + 8 * EPS * unit)) for unit in np.eye(len(names))]
    blur = np.abs(nudged - values(curve, x, params)).sum(axis=0) + 8 * EPS * np.abs(y)
    blur = np.nansum(blur**2, axis=1) + 1e-18 * np.nansum((y.T - np.nanmean(y, 1)) ** 2, axis=0)
    unit = 2 * (1 if curve.counts else reported / spare) + 1e-300
    unit = unit + 400 * (blur + np.sqrt(blur * np.abs(reported)))

    starts = draw(curve, rng, count * STARTS, wide=True).reshape(count, STARTS, -1)
    starts[:, 0] = data["truth"]
    starts = starts[:, : STARTS if curve.ranges else 1]
    starts, tries = starts.reshape(count * starts.shape[1], -1), starts.shape[1]
    plain = (np.repeat(data[key], tries, axis=0) for key in ("plain_x", "plain_y"))
    _, squares, regular = descend(curve, *plain, starts, np.ones_like(starts))
    squares = squares.reshape(count, -1) * data["y_unit"][:, None] ** 2
    regular = regular.reshape(count, -1)
    if curve.ranges:
        scales = np.fmin(stderr, np.abs(params))[:, size:] + 1e-7 * np.abs(params[:, size:])
        near = descend(curve, x, y, params[:, size:], scales)
        squares, regular = np.column_stack([squares, near[1]]), np.column_stack([regular, near[2]])
    return (own - reported) / unit, (reported[:, None] - squares) / unit[:, None], regular
