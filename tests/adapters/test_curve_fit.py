"""`curve_fit` beside scipy's. Most cases use a line, which is the cheapest model to compile."""

import inspect
import math

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, special
from scipy.optimize import Bounds, OptimizeWarning
from support import compilations

import jaxfit as jf

M = 12
X = np.linspace(0.5, 6, M)
RNG = np.random.default_rng(0)
LINES = 2 * X + 1 + RNG.normal(0, 0.3, (M, M))
Y = LINES[0]
DECAY = 3 * np.exp(-0.7 * X) + RNG.normal(0, 0.02, M)
SPIKED = Y + 5 * (np.arange(M) == 3)
SIGMA = np.linspace(0.2, 0.5, M)
COVARIANCE = np.outer(SIGMA, SIGMA) * 0.5 ** np.abs(np.subtract.outer(range(M), range(M)))
TIGHT = {"ftol": 1e-15, "xtol": 1e-15, "gtol": 1e-15}


def line(x, a, b):
    return a * x + b


def decay(x, a, k):
    return a * np.exp(-k * x)


def with_value(array, index, value):
    changed = np.array(array)
    changed[index] = value
    return changed


def assert_as_scipy(found, *args, **options):
    popt, pcov = optimize.curve_fit(*args, **options, **TIGHT)
    errors = np.sqrt(np.diag(pcov))
    assert_allclose((found[0] - popt) / errors, 0, atol=1e-4)
    assert_allclose((found[1] - pcov) / np.outer(errors, errors), 0, atol=1e-4)


def test_the_signature_is_scipys():
    ours, theirs = (
        [(p.name, p.kind, p.default) for p in inspect.signature(function).parameters.values()]
        for function in (jf.curve_fit, optimize.curve_fit)
    )
    assert ours == theirs


GAPS = with_value(X, 2, np.nan), with_value(Y, 7, np.nan)
CALLS = {
    "no p0": ((line, X, Y), {}),
    "lists of integers": ((line, list(range(M)), SPIKED.round().astype(int).tolist(), [1, 1]), {}),
    "series": ((line, pd.Series(X), pd.Series(Y)), {}),
    "*params": ((lambda x, *p: p[0] * x + p[1], X, Y, (1, 1)), {}),
    "a default that p0 leaves out": ((lambda x, a, b, c=0: line(x, a, b), X, Y, [1, 1]), {}),
    "one sigma": ((line, X, Y, None, 0.3, True), {}),
    "relative sigma": ((line, X, Y), {"sigma": SIGMA}),
    "absolute, with no sigma": ((line, X, Y), {"absolute_sigma": True}),
    "negative and infinite sigma": ((line, X, Y), {"sigma": with_value(-SIGMA, 4, np.inf)}),
    "covariance": ((line, X, Y), {"sigma": COVARIANCE}),
    "omit": ((line, *GAPS), {"sigma": SIGMA, "nan_policy": "omit"}),
    "no point to spare": ((line, X[:2], Y[:2]), {"absolute_sigma": True}),
    "on a bound": ((line, X, Y), {"bounds": (0, [1.8, 9]), "sigma": SIGMA}),
    "Bounds": ((line, X, Y, [1, 1]), {"bounds": Bounds([0, 0], [3, 9]), "method": "dogbox"}),
    "huber": ((line, X, SPIKED, [1, 1]), {"method": "trf", "loss": "huber", "f_scale": 0.4}),
    "arctan": ((line, X, SPIKED, [2, 1]), {"method": "trf", "loss": "arctan", "f_scale": 0.6}),
    "a loss of one's own": (
        (line, X, SPIKED, [1, 1]),
        {"method": "trf", "loss": lambda z: np.array([np.log1p(z), 1 / (1 + z), -((1 + z) ** -2)])},
    ),
    "nonlinear": (
        (decay, X, DECAY, [1, 1]),
        {"jac": lambda x, a, k: np.c_[decay(x, 1, k), -x * decay(x, a, k)], "maxfev": 500},
    ),
    "(k, M) xdata": ((lambda x, a, b: a * x[0] + b * x[1], (X, np.cos(X)), Y), {}),
    "(M, k) xdata": ((lambda x, a, b: a * x[:, 0] + b, np.c_[X, X], Y), {}),
    "a frame": ((lambda t, a, b: a * t["u"] + b, pd.DataFrame({"u": X, "v": "text"}), Y), {}),
    "no xdata": ((lambda _, a, b: a * X + b, None, Y), {}),
    "x in code that JAX lacks": ((lambda x, a, b: a * special.j0(x) + b, X, Y), {}),
    "a branch on x": (
        (lambda x, a, b: a * np.array([math.log(v) if v > 1 else 0 for v in x]) + b, X, Y),
        {},
    ),
    "residuals": ((lambda x, a, b: a * x + b - Y, X, 0), {}),
}


@pytest.mark.parametrize(("args", "options"), CALLS.values(), ids=CALLS)
def test_results_are_scipys(args, options):
    found = jf.curve_fit(*args, **options)
    assert_as_scipy(found, *args, **options)
    assert all(part.flags.writeable and part.dtype == float for part in found)


@pytest.mark.parametrize("wrap", [lambda x: x, lambda x: {"t": x}], ids=["traced x", "any x"])
def test_without_p0_the_best_optimum_is_found(wrap):
    def wave(x, a, w):
        return a * np.sin(w * (x["t"] if isinstance(x, dict) else x))

    x, y = wrap(X), wave(X, 2, 4) + DECAY / 20
    assert abs(optimize.curve_fit(wave, x, y)[0][1] - 4) > 1
    popt, pcov = jf.curve_fit(wave, x, y)
    assert_as_scipy((popt, pcov), wave, x, y, [2, 4])


def test_full_output():
    options = {"sigma": SIGMA, "full_output": True}
    _, _, info, message, flag = jf.curve_fit(line, X, Y, **options)
    theirs = optimize.curve_fit(line, X, Y, **options)[2]
    assert (flag, info["status"], type(message), type(info["nfev"])) == (1, jf.Status.OK, str, int)
    assert info.keys() >= theirs.keys()
    assert_allclose(info["fvec"], theirs["fvec"], atol=1e-6)
    assert_array_equal(info["ipvt"], theirs["ipvt"] - theirs["ipvt"].min())
    assert info["fjac"].shape == theirs["fjac"].shape
    assert_allclose(*(abs(np.triu(i["fjac"].T)) for i in (info, theirs)), rtol=1e-6)
    assert_allclose(info["qtf"], 0, atol=1e-9)


@pytest.mark.parametrize(("x", "y"), [(X[:2], Y[:2]), (0 * X, Y)], ids=["n = p", "singular"])
def test_a_covariance_that_cannot_be_estimated_is_infinite(x, y):
    curves = []
    for curve_fit in (jf.curve_fit, optimize.curve_fit):
        with pytest.warns(OptimizeWarning, match="^Covariance of the parameters could not") as seen:
            popt, pcov = curve_fit(line, x, y)
        assert [warning.filename for warning in seen] == [__file__]
        assert_array_equal(pcov, np.full((2, 2), np.inf))
        curves.append(line(x, *popt))
    assert_allclose(*curves, rtol=1e-6)


WRONG = {
    "infs or NaNs": (ValueError, {"ydata": GAPS[1]}),
    r"xdata must not.*\[1\]": (ValueError, {"xdata": with_value(X, 1, np.inf)}),
    r"ydata must not.*\[7\]": (ValueError, {"ydata": GAPS[1], "nan_policy": "raise"}),
    "unknown nan_policy": (ValueError, {"nan_policy": "propagate"}),
    "empty": (ValueError, {"xdata": [], "ydata": []}),
    "too few": (TypeError, {"f": lambda x, a, b, c: x, "xdata": X[:2], "ydata": Y[:2]}),
    "returns shape": (ValueError, {"xdata": X[1:]}),
    "give p0": (ValueError, {"f": lambda x, *p: x}),
    "positional argument": (TypeError, {"p0": [1, 1, 1]}),
    "sigma has shape": (ValueError, {"sigma": SIGMA[1:]}),
    "positive definite": (ValueError, {"sigma": np.ones((M, M)) - 2 * np.eye(M)}),
    "takes no bounds": (ValueError, {"bounds": (0, 9), "method": "lm"}),
    "unknown method": (ValueError, {"method": "newton"}),
    "below its upper": (ValueError, {"bounds": ([0, 1], [9, 1])}),
    "3 values for 2": (ValueError, {"bounds": ([0, 0, 0], 9)}),
    r"\(lower, upper\)": (ValueError, {"bounds": (0, 1, 2)}),
    "outside the bounds": (ValueError, {"bounds": (0, 9), "p0": [1, 10]}),
    "unknown jac": (ValueError, {"jac": "exact", "method": "trf"}),
    "unknown loss": (ValueError, {"loss": "tukey", "method": "trf"}),
    'method="trf" does': (TypeError, {"loss": "huber"}),
    "Did you mean 'maxfev'": (TypeError, {"maxfevs": 10}),
    "no args": (ValueError, {"args": (1,)}),
    "must be positive": (ValueError, {"max_nfev": 0, "method": "trf"}),
    "^Optimal parameters not found: .*maxfev = 2": (
        RuntimeError,
        {"f": decay, "ydata": DECAY, "p0": [1, 1], "maxfev": 2},
    ),
}


@pytest.mark.parametrize("message", WRONG)
def test_exceptions_are_scipys(message):
    kind, changes = WRONG[message]
    call = {"f": line, "xdata": X, "ydata": Y} | changes
    with pytest.raises(kind):
        optimize.curve_fit(**call)
    with pytest.raises(kind, match=message):
        jf.curve_fit(**call)


@pytest.mark.parametrize(("value", "message"), [(0, "not positive"), (np.nan, "infs or NaNs")])
def test_a_sigma_for_which_scipy_returns_p0_is_an_error(value, message):
    with pytest.raises(ValueError, match=rf"sigma.*\[4\].*{message}|sigma.*{message}.*\[4\]"):
        jf.curve_fit(line, X, Y, sigma=with_value(SIGMA, 4, value))


def through_a_view(x, a, b):
    y = a * x + b
    head = y[:2]
    head *= 2
    return y


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (lambda x, a, b: a * x if a > 0 else b * x, r"np\.where(.|\n)*if a > 0"),
        (lambda x, a, b: special.j0(a * x) + b, "no counterpart of j0"),
        (lambda x, a, b: float(a) * x + b, "as a Python number"),
        (through_a_view, "in place"),
        ("linear", "use fit_curve"),
    ],
)
def test_a_function_that_cannot_be_traced_is_told_what_to_change(f, message):
    with pytest.raises(TypeError, match=message):
        jf.curve_fit(f, X, Y, [1, 1])


def test_a_trace_is_sent_to_fit_curve():
    with pytest.raises(TypeError, match="Use fit_curve"):
        jax.jit(lambda y: jf.curve_fit(line, X, y))(Y)


def test_a_second_call_compiles_nothing_and_sees_changed_values():
    x = X.copy()
    first, _ = jf.curve_fit(lambda _, a, b: a * x + b, None, Y)
    x *= 2
    with compilations() as seen:
        second, _ = jf.curve_fit(lambda _, a, b: a * x + b, None, Y)
    assert not seen
    assert_allclose(second, first * [0.5, 1])


def test_a_batch_with_gaps_and_failures():
    y = with_value(LINES[:6], (1, 4), np.nan)
    y[2, 2:], y[3, 1:], y[4, 0] = np.nan, np.nan, np.inf
    with pytest.warns(OptimizeWarning) as seen:
        popt, pcov, info, _, flag = jf.curve_fit(
            line, X, y.reshape(2, 3, M), sigma=SIGMA, nan_policy="omit", full_output=True
        )
    assert [str(warning.message).split(" datasets")[0] for warning in seen] == [
        "Optimal parameters not found for 2 of 6",
        "Covariance of the parameters could not be estimated for 1 of 6",
    ]
    assert_array_equal(flag, [[1, 1, 1], [5, 5, 1]])
    assert_array_equal(info["status"][1, :2], [jf.Status.TOO_FEW_POINTS, jf.Status.INVALID_DATA])
    assert np.isnan(popt[1, :2]).all()
    assert np.isnan(pcov[1, :2]).all()
    assert np.isinf(pcov[0, 2]).all()
    assert_allclose(line(X[:2], *popt[0, 2]), y[2, :2])
    assert_allclose(info["fvec"][0, 1], (line(X, *popt[0, 1]) - y[1]) / SIGMA)
    for row in (0, 1, 5):
        found = popt.reshape(6, 2)[row], pcov.reshape(6, 2, 2)[row]
        assert_as_scipy(found, line, X, y[row], sigma=SIGMA, nan_policy="omit")


def test_each_dataset_may_have_its_own_x_sigma_and_bounds():
    x, sigma = X + RNG.random((M, 1)), RNG.uniform(0.2, 0.5, (M, M))
    upper = np.c_[np.linspace(1.5, 2.5, M), np.full(M, 9)]
    popt, pcov = jf.curve_fit(line, x, LINES, sigma=sigma, bounds=(-9, upper))
    assert 0 < np.count_nonzero(popt[:, 0] == upper[:, 0]) < M
    for i, found in enumerate(zip(popt, pcov, strict=True)):
        assert_as_scipy(found, line, x[i], LINES[i], sigma=sigma[i], bounds=(-9, upper[i]))


def test_shapes_that_could_mean_two_things_keep_scipys_meaning():
    def plane(x, a, b):
        return a * x[0] + b * x[-1]

    # Two predictors for two datasets, and a covariance for as many datasets as points.
    for f, x, y, sigma in ((plane, (X, np.cos(X)), LINES[:2], None), (line, X, LINES, COVARIANCE)):
        popt, pcov = jf.curve_fit(f, x, y, sigma=sigma)
        assert_as_scipy((popt[1], pcov[1]), f, x, y[1], sigma=sigma)


@pytest.mark.parametrize("kind", [dict, pd.DataFrame])
def test_a_gap_in_a_column_that_f_reads_is_omitted(kind):
    def f(table, a, b):
        return a * table["t"] + b

    table = kind({"t": with_value(X, 4, np.nan), "other": with_value(X, 7, np.nan)})
    found = jf.curve_fit(f, table, Y, nan_policy="omit")
    assert_as_scipy(found, line, np.delete(X, 4), np.delete(Y, 4))
    with pytest.raises(ValueError, match=r"xdata\['t'\] must not contain.*\[4\]"):
        jf.curve_fit(f, table, Y, nan_policy="raise")
