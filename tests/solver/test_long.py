"""Datasets that are long enough to be taken in blocks."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import PEAK, START, TRUTH, assert_close, assert_same_fit, peak, quietly, scipy_fit

import jaxfit as jf

X = np.linspace(-5, 5, 40_001)
NOISE = np.random.default_rng(0).normal(size=len(X))


def test_a_long_curve_with_weights_and_gaps_in_tiny_units():
    sigma = 0.1 + 0.02 * np.abs(X)
    y = peak(X, **TRUTH) + sigma * NOISE
    y[:9000], y[::7] = np.nan, np.nan
    used, units = ~np.isnan(y), {"a": 1e-40, "mu": 1, "s": 1, "c": 1e-40}
    start = {name: value * units[name] for name, value in START.items()}
    fit = jf.fit_curve(PEAK, X, 1e-40 * y, sigma=sigma, start=start)
    params, stderr = scipy_fit(peak, X[used], y[used], START, sigma=sigma[used])
    assert_close(fit.params, {name: params[name] * units[name] for name in START}, 1e-8)
    assert_close(fit.stderr, {name: stderr[name] * units[name] for name in START})
    left, sigma = 1e-40 * (y - peak(X, **params))[used], sigma[used]
    assert fit.n_obs == used.sum()
    assert_allclose(fit.r2, 1 - np.mean(left**2) / np.nanvar(1e-40 * y))
    variance = np.mean((left / sigma) ** 2) * sigma**2
    assert_allclose(fit.loglik, -(np.log(2 * np.pi * variance) + 1).sum() / 2)

    y[-2] = np.inf
    with pytest.raises(ValueError, match=r"y\[39999\] = inf"):
        jf.fit_curve(PEAK, X, y, sigma=0.1 + 0 * X, start=START)


@pytest.mark.exhaustive
def test_a_long_curve_that_needs_the_careful_pass():
    x, start = 1e6 + X, {"a": 1.0, "b": 0.0, "c": 0.0}
    y = 2 + 0.5 * X + 0.1 * NOISE
    with quietly():
        fit = jf.fit_curve("a + b*x + c*x", x, y, start=start, bounds={"a": (-1e9, 1e9)})
    (slope, middle), cov = np.polyfit(X, y, 1, cov=True)
    offset = middle - 1e6 * slope
    assert fit.status == jf.Status.UNIDENTIFIED
    assert_allclose([fit.params["a"], fit.params["b"] + fit.params["c"]], [offset, slope], 1e-7)
    assert_allclose(fit.stderr["a"], 1e6 * np.sqrt(cov[0, 0]), rtol=1e-4)
    assert np.isnan([fit.stderr["b"], fit.stderr["c"]]).all()


@pytest.mark.exhaustive
def test_the_derivative_of_a_long_fit():
    def rate(y):
        return jf.fit_curve("exp(k*x)", X, y, start={"k": 0.1}, search=False).params["k"]

    y = np.exp(0.2 * X) + 0.1 * NOISE
    with jax.enable_x64():
        found, slopes = map(np.asarray, jax.value_and_grad(rate)(y))
    curve = np.exp(found * X)
    assert_allclose(slopes, X * curve / (X**2 * curve * (2 * curve - y)).sum(), 1e-6, 1e-15)


@pytest.mark.exhaustive
def test_a_long_regression_is_the_same_as_its_distinct_rows_with_counts():
    rng = np.random.default_rng(0)
    dose, counts = rng.normal(size=200), rng.integers(1, 400, 200)
    hours = np.minimum(np.exp(0.3 * dose) * rng.weibull(1.5, 200), 1.5)
    short = {"hours": hours, "dose": dose, "running": hours == 1.5}
    long = {name: column.repeat(counts) for name, column in short.items()}
    options = {"right_censored": "running", "formulas": {"scale": "~ dose"}}
    fit = jf.fit_distribution("weibull", "hours", data=long, **options)
    counted = jf.fit_distribution("weibull", "hours", data=short, weights=counts, **options)
    assert_same_fit(fit, counted, 1e-7)
    assert_allclose(fit.loglik, counted.loglik)


@pytest.mark.exhaustive
def test_the_statistics_of_a_long_weighted_fit_have_derivatives():
    def rmse(y):
        return jf.fit_curve("exp(k*x)", X, y, sigma=0.1, start={"k": 0.1}, search=False).rmse

    y = np.exp(0.2 * X) + 0.1 * NOISE
    with jax.enable_x64():
        found, slopes = map(np.asarray, jax.value_and_grad(rmse)(y))
    # Equal weights leave the sum of squares at its minimum in k.
    assert_allclose(slopes, 0.1 * NOISE / (len(X) * found), atol=3e-3 * np.abs(slopes).max())


@pytest.mark.exhaustive
def test_float32_judges_x_by_its_whole_range():
    x = np.linspace(1000, 1001, len(X))
    y = np.exp(1000 - x) + 0.01 * NOISE
    fit = jf.fit_curve("exp(k*(1000 - x))", x, y, start={"k": 1.2}, dtype="float32")
    assert fit.ok
    assert abs(fit.params["k"] - 1) < 4 * fit.stderr["k"]
