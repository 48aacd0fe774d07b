"""One dataset, one answer: a table of problems, each fitted by every route into the library.

Only the public interface is used, so these tests hold for any engine behind it.
"""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache

import dask.array as da
import jax
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, stats
from support import quietly

import jaxfit as jf
from jaxfit import Status

X = np.linspace(0.1, 6, 24)
NOISE = np.random.default_rng(0).normal(0, 0.03, (3, len(X)))
SHARES = np.random.default_rng(1).uniform(size=(3, len(X)))
GAPS = np.where(np.isin(np.arange(len(X)), [0, 7, 8, 15, 23]), np.nan, 1)
ALMOST_EMPTY = np.where(np.arange(len(X)) == 3, 1, np.nan)
# Enough datasets for several chunks, for other padding, and for starts to be borrowed.
LARGE = 6000
REFUSALS = {Status.TOO_FEW_POINTS: "too few observations", Status.INVALID_DATA: "takes positive"}


@dataclass(frozen=True)
class Problem:
    """A call, and some datasets for it."""

    fit: Callable
    model: object
    rows: list[tuple[Status, np.ndarray]]
    """The status that each dataset must get, and its observations."""
    peer: Callable
    """Gives scipy's estimates for one dataset, from its arrays by keyword."""
    options: dict = field(default_factory=dict)
    beside: Callable = lambda values: {}
    """Gives the call's other arrays, from the observations."""
    function: Callable | None = None
    """The model as `curve_fit` takes it."""

    @property
    def arrays(self):
        """By keyword, each with a row for each dataset. The observations come first."""
        values = np.array([values for _, values in self.rows])
        name = {jf.fit_curve: "y", jf.fit_distribution: "sample"}.get(self.fit, "observations")
        others = {key: np.broadcast_to(a, values.shape) for key, a in self.beside(values).items()}
        return {name: values, **others}

    def __call__(self, arrays, x=X, **more):
        predictor = {"x": x} if self.fit is jf.fit_curve else {}
        with quietly():
            return self.fit(self.model, **predictor, **arrays, **self.options, **more)


def curve(model, function, near, rows, beside=lambda y: {}, **options):
    def peer(x, y, sigma=None):
        return optimize.curve_fit(function, x, y, near, sigma, **in_scipy(function, options))[0]

    return Problem(jf.fit_curve, model or function, rows, peer, options, beside, function)


def in_scipy(function, options):
    """The bounds and the loss of a call, as `curve_fit` takes them."""
    names = list(inspect.signature(function).parameters)[1:]
    ends = [options.get("bounds", {}).get(name, (-np.inf, np.inf)) for name in names]
    loss = {"loss": options["loss"], "f_scale": options["loss_scale"]} if "loss" in options else {}
    return {"bounds": tuple(np.transpose(ends)), "method": "trf", **loss}


def decay(x, a, k, c):
    return a * np.exp(-k * x) + c


def saturation(x, vmax, km):
    return vmax * x / (km + x)


def line(x, A, B):
    return A * x + B


def wave(x, a, w):
    return a * np.sin(w * x)


def weibull_peer(sample, right_censored):
    data = stats.CensoredData.right_censored(sample, right_censored)
    shape, _, scale = stats.weibull_min.fit(data, floc=0)
    return scale, shape


def counts_peer(sample):
    if sample.var() <= sample.mean():
        return sample.mean(), np.inf

    def cost(size):
        return -stats.nbinom.logpmf(sample, size, size / (size + sample.mean())).sum()

    return sample.mean(), optimize.minimize_scalar(cost, bounds=(0.1, 100)).x


LIVES = np.minimum(stats.weibull_min.ppf(SHARES, 1.7, scale=10), 12)
NORMALS = stats.norm.ppf(SHARES, 5, 2)
NORMAL_ROWS = [(Status.OK, NORMALS[0]), (Status.OK, NORMALS[1] * GAPS)]
PROBLEMS = {
    "bounded decay": curve(
        "a*exp(-k*x) + c",
        decay,
        (2, 1, 0.5),
        [
            (Status.OK, decay(X, 3, 0.8, 1) + NOISE[0]),
            (Status.OK, (decay(X, 2, 1.2, 0.5) + NOISE[1]) * GAPS),
            (Status.AT_BOUND, decay(X, 3, 0.8, -0.1) + NOISE[2]),
            (Status.TOO_FEW_POINTS, ALMOST_EMPTY),
        ],
        start={"a": 2.5, "k": 1, "c": 0.5},
        bounds={"c": (0, np.inf)},
    ),
    "censored weibull": Problem(
        jf.fit_distribution,
        "weibull",
        [
            (Status.OK, LIVES[0]),
            (Status.OK, LIVES[1] * GAPS),
            (Status.NO_OPTIMUM, np.full(len(X), 12.0)),
            (Status.INVALID_DATA, LIVES[2] - 5),
        ],
        weibull_peer,
        beside=lambda lives: {"right_censored": lives == 12},
    ),
    "built-in model without a start": curve(
        "michaelis_menten",
        saturation,
        (3, 1),
        [
            (Status.OK, saturation(X, 3, 0.7) + NOISE[0]),
            (Status.OK, (saturation(X, 4, 2) + NOISE[1]) * GAPS),
            (Status.NO_OPTIMUM, X / 2),
        ],
    ),
    "function without a start": curve(
        None,
        wave,
        (2, 3),
        [
            (Status.OK, wave(X, 2, 2.9) + NOISE[0]),
            (Status.OK, (wave(X, 1, 3.1) + NOISE[1]) * GAPS),
        ],
    ),
    "weighted line": curve(
        "linear",
        line,
        (1, 1),
        [
            (Status.OK, line(X, 2, 1) + NOISE[0]),
            (Status.OK, (line(X, -1, 4) + NOISE[1]) * GAPS),
            (Status.TOO_FEW_POINTS, ALMOST_EMPTY),
        ],
        beside=lambda y: {"sigma": 1 + X},
    ),
    "robust line": curve(
        "linear",
        line,
        (1, 1),
        [
            (Status.OK, line(X, 2, 1) + NOISE[0] + 5 * (SHARES[0] > 0.9)),
            (Status.OK, (line(X, -1, 4) + NOISE[1]) * GAPS),
        ],
        loss="huber",
        loss_scale=0.04,
    ),
    "closed form": Problem(
        jf.fit_distribution,
        "normal",
        [*NORMAL_ROWS, (Status.NO_OPTIMUM, np.ones(len(X)))],
        lambda sample: stats.norm.fit(sample),
    ),
    "counts": Problem(
        jf.fit_distribution,
        "negative_binomial",
        [
            (Status.OK, stats.nbinom.ppf(SHARES[0], 2, 0.2) * GAPS),
            (Status.AT_BOUND, stats.binom.ppf(SHARES[1], 8, 0.7)),
        ],
        counts_peer,
    ),
    "likelihood": Problem(
        jf.fit_likelihood,
        lambda values, mean, sd: stats.norm.logpdf(values, mean, sd),
        NORMAL_ROWS,
        lambda observations: stats.norm.fit(observations),
        {"start": {"mean": 4, "sd": 1.5}},
    ),
}
# The rest of the table is exhaustive, as are the routes that compile most for the last of these.
QUICK = ("bounded decay", "censored weibull", "closed form", "built-in model without a start")


def answers(fit):
    """The statuses, and the estimates and errors with the parameters on a last axis."""
    columns = (np.stack([of[name] for name in fit.names], -1) for of in (fit.params, fit.stderr))
    return np.asarray(fit.status), *columns


def datasets(problem):
    """The arrays of each dataset, x among them, without its missing observations."""
    arrays = problem.arrays
    for row, observed in enumerate(next(iter(arrays.values()))):
        present = ~np.isnan(observed)
        yield {"x": X[present], **{name: array[row, present] for name, array in arrays.items()}}


@cache
def alone(name):
    """The answers that every other route must give. A lone dataset that is unfit is refused."""
    problem, found = PROBLEMS[name], []
    for (status, _), arrays in zip(problem.rows, datasets(problem), strict=True):
        x = arrays.pop("x")
        if status < Status.TOO_FEW_POINTS:
            found.append(answers(problem(arrays, x)))
            continue
        with pytest.raises(ValueError, match=REFUSALS[status]):
            problem(arrays, x)
        found.append((status, np.nan * found[0][1], np.nan * found[0][1]))
    return tuple(map(np.array, zip(*found, strict=True)))


def small_batch(problem):
    return answers(problem(problem.arrays))


def large_batch(problem):
    rows = np.random.default_rng(0).integers(len(problem.rows), size=LARGE)
    found = answers(problem({name: array[rows] for name, array in problem.arrays.items()}))
    first = np.unique(rows, return_index=True)[1]
    assert_same_answers(found, [array[first][rows] for array in found])
    return tuple(array[first] for array in found)


def ragged(problem):
    parts = list(datasets(problem))
    arrays = {name: [part[name] for part in parts] for name in parts[0]}
    x = arrays.pop("x")
    return answers(problem(arrays, x))


def table(problem):
    keys, x = np.broadcast_arrays(np.arange(len(problem.rows))[:, None], X)
    columns = {"key": keys, "x": x, **problem.arrays}
    frame = pd.DataFrame({name: array.ravel() for name, array in columns.items()})
    shuffled = frame.sample(frac=1, random_state=0)
    fit = problem({name: name for name in problem.arrays}, "x", data=shuffled, by="key")
    return answers(fit.sel(key=list(range(len(problem.rows)))))


def xarray(problem):
    cubes = {name: xr.DataArray(a.T, {"t": X}, ("t", "row")) for name, a in problem.arrays.items()}
    return answers(problem(cubes, "t", dim="t"))


def dask(problem):
    lazy = problem({name: da.from_array(a, (3, 10)) for name, a in problem.arrays.items()})
    with quietly():
        return answers(lazy.compute())


def jit(problem):
    with jax.enable_x64():
        return answers(jax.tree.map(np.asarray, jax.jit(problem.__call__)(problem.arrays)))


def assert_same_answers(found, expected):
    """A fit that failed has no answer but its status, and no errors."""
    assert_array_equal(found[0], expected[0])
    ok = expected[0] <= Status.AT_BOUND
    assert_allclose(found[1][ok], expected[1][ok], 1e-6, err_msg="estimates")
    assert_allclose(found[2], expected[2], 1e-4, err_msg="errors")


def case(name, *rest, costly=False):
    marks = () if name in (QUICK[:-1] if costly else QUICK) else pytest.mark.exhaustive
    return pytest.param(name, *rest, marks=marks)


@pytest.mark.parametrize("name", [case(name) for name in PROBLEMS])
def test_alone_each_dataset_has_its_status_and_scipy_s_estimates(name):
    problem, (statuses, params, _) = PROBLEMS[name], alone(name)
    assert_array_equal(statuses, [status for status, _ in problem.rows])
    for status, found, arrays in zip(statuses, params, datasets(problem), strict=True):
        if problem.fit is not jf.fit_curve:
            del arrays["x"]
        if status <= Status.AT_BOUND:
            assert_allclose(found, problem.peer(**arrays), 1e-4, 1e-8)


@pytest.mark.parametrize(
    ("name", "route"),
    [
        case(name, route, costly=route is jit)
        for name in PROBLEMS
        for route in (small_batch, large_batch, ragged, table, xarray, dask, jit)
    ],
)
def test_every_route_gives_the_answers_of_each_dataset_alone(name, route):
    assert_same_answers(route(PROBLEMS[name]), alone(name))


@pytest.mark.filterwarnings("ignore::scipy.optimize.OptimizeWarning")
@pytest.mark.parametrize(
    "name", [case(name, costly=True) for name in PROBLEMS if PROBLEMS[name].function]
)
def test_curve_fit_gives_them_too(name):
    problem, (statuses, params, errors) = PROBLEMS[name], alone(name)
    start, arrays = problem.options.get("start"), problem.arrays
    found, cov = jf.curve_fit(
        problem.function,
        X,
        arrays["y"],
        start and list(start.values()),
        arrays.get("sigma"),
        nan_policy="omit",
        **in_scipy(problem.function, problem.options),
    )
    ok = statuses <= Status.AT_BOUND
    assert_allclose(found[ok], params[ok], 1e-6)
    assert np.isnan(found[statuses >= Status.TOO_FEW_POINTS]).all()
    # On a bound and under a robust loss its covariance is scipy's, which is defined otherwise.
    usual = (statuses == Status.OK) & ("loss" not in problem.options)
    assert_allclose(np.sqrt(np.diagonal(cov[usual], axis1=1, axis2=2)), errors[usual], 1e-4)
