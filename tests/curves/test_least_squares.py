"""Least squares against scipy, with each of its options."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from support import PEAK, START, X, assert_close, assert_same_fit, peak, peaks, scipy_fit

import jaxfit as jf

SIGMA = np.linspace(0.05, 0.3, len(X))


def test_estimates_errors_and_statistics():
    y = peaks(3)
    fit = jf.fit_curve(PEAK, X, y, start=START)
    for one, row in zip(fit, y, strict=True):
        params, stderr = scipy_fit(peak, X, row, START)
        residuals = row - peak(X, **params)
        loglik = stats.norm.logpdf(residuals, scale=np.sqrt(np.mean(residuals**2))).sum()
        assert_close(one.params, params)
        assert_close(one.stderr, stderr)
        assert_allclose(one.residuals, residuals, atol=1e-7)
        assert_allclose([one.rss, one.objective], (residuals**2).sum())
        assert_allclose(
            [one.rmse, one.r2], [np.sqrt(np.mean(residuals**2)), 1 - one.rss / 64 / row.var()]
        )
        assert_allclose(one.r, np.corrcoef(row, row - residuals)[0, 1])
        assert_allclose(
            [one.loglik, one.aic, one.bic], [loglik, 10 - 2 * loglik, 5 * np.log(64) - 2 * loglik]
        )


@pytest.mark.parametrize("absolute", [False, True])
def test_sigma(absolute):
    y = peaks(2)
    fit = jf.fit_curve(PEAK, X, y, start=START, sigma=SIGMA, absolute_sigma=absolute)[0]
    params, stderr = scipy_fit(peak, X, y[0], START, sigma=SIGMA, absolute_sigma=absolute)
    assert_close(fit.params, params)
    assert_close(fit.stderr, stderr)
    noise = SIGMA * (1 if absolute else np.sqrt(fit.rss / 64))
    assert_allclose(fit.loglik, stats.norm.logpdf(y[0], peak(X, **params), noise).sum())
    quantile = stats.norm.ppf(0.95) if absolute else stats.t.ppf(0.95, 60)
    assert_allclose(
        fit.confint(0.9)["a"], params["a"] + quantile * stderr["a"] * np.array([-1, 1]), 1e-6
    )


def test_weights_multiply_squares_and_a_zero_weight_is_missing():
    y, kept = peaks(2), np.arange(64) % 5 > 0
    spoilt = np.where(kept, y, np.inf)
    fit = jf.fit_curve(PEAK, X, spoilt, start=START, weights=kept / SIGMA**2)
    assert_same_fit(
        fit, jf.fit_curve(PEAK, X[kept], y[:, kept], start=START, sigma=SIGMA[kept]), 1e-8
    )
    assert (fit.n_obs == kept.sum()).all()


def test_data_covariance_with_missing_values():
    covariance = 0.7 ** np.abs(np.subtract.outer(range(64), range(64))) * np.outer(SIGMA, SIGMA)
    y = peaks(3)
    y[1, ::7] = np.nan
    fit = jf.fit_curve(PEAK, X, y, start=START, covariance=covariance, absolute_sigma=True)
    for one, row in zip(fit, y, strict=True):
        kept = ~np.isnan(row)
        part = covariance[np.ix_(kept, kept)]
        params, stderr = scipy_fit(peak, X[kept], row[kept], START, sigma=part, absolute_sigma=True)
        assert_close(one.params, params)
        assert_close(one.stderr, stderr)
        assert_allclose(
            one.loglik, stats.multivariate_normal.logpdf(row[kept], peak(X[kept], **params), part)
        )
    with pytest.warns(jf.FitWarning, match="3 INVALID_DATA"):
        jf.fit_curve(PEAK, X, y, start=START, covariance=np.triu(covariance), absolute_sigma=True)


def test_a_large_batch_with_a_covariance_finishes():
    y, covariance = peaks(6000), np.diag(SIGMA**2)
    y[0, 0] = np.nan
    fit = jf.fit_curve(PEAK, X, y, start=START, covariance=covariance, absolute_sigma=True)
    assert_same_fit(fit, jf.fit_curve(PEAK, X, y, start=START, sigma=SIGMA, absolute_sigma=True))


def test_fixed_values_vary_over_the_batch_and_keep_their_place():
    y, widths = peaks(2), np.array([0.9, 1.1])
    fit = jf.fit_curve(PEAK, X, y, start=START, fixed={"s": widths})
    free = {name: START[name] for name in ("a", "mu", "c")}
    params, stderr = scipy_fit(lambda x, a, mu, c: peak(x, a, mu, 1.1, c), X, y[1], free)
    assert fit.names == ("a", "mu", "s", "c")
    assert_close(fit[1].params, params | {"s": 1.1})
    assert_close(fit[1].stderr, stderr | {"s": 0})
    assert not fit.cov[:, 2].any()
    assert_allclose(np.sqrt(fit.cov[1, 3, 3]), stderr["c"], 1e-6)


def test_sandwich_errors_are_hc3():
    x = np.linspace(0, 1, 64)
    y = 1 + 2 * x + np.random.default_rng(0).normal(0, 0.1 + x)
    design = np.vander(x, 2)
    inverse = np.linalg.pinv(design)
    scaled = (y - design @ inverse @ y) / (1 - np.diag(design @ inverse))
    fit = jf.fit_curve("linear", x, y, stderr="sandwich")
    assert_allclose(fit.cov, (inverse * scaled**2) @ inverse.T)


def test_float32_refuses_an_axis_that_it_cannot_resolve():
    with pytest.raises(ValueError, match="too far from zero for float32"):
        jf.fit_curve("linear", 1.7e9 + 10 * np.arange(24), np.arange(24), dtype="float32")


def test_an_exponential_in_calendar_years():
    years, rates = np.arange(1960.0, 2020), np.array([[0.02], [0.2], [0.33]])
    y = 2 * np.exp(rates * (years - 1960)) * np.random.default_rng(0).normal(1, 0.002, (3, 60))
    far, near = (jf.fit_curve("natural_exponential", x, y) for x in (years, years - 1960))
    assert_allclose([far.params["B"], far.stderr["B"]], [near.params["B"], near.stderr["B"]], 1e-6)


def test_float32_estimates_are_within_a_hundredth_of_an_error():
    y = peaks(200)
    exact, rough = (jf.fit_curve(PEAK, X, y, start=START, dtype=t) for t in ("float64", "float32"))
    assert rough.cov.dtype == np.float32
    for name in exact.names:
        assert (np.abs(rough.params[name] - exact.params[name]) < 0.01 * exact.stderr[name]).all()
    assert_close(rough.stderr, exact.stderr, 2e-3)


def test_many_parameters():
    centres = np.linspace(-4, 4, 4)
    model = " + ".join(f"a{i}*exp(-((x - m{i})/s{i})^2)" for i in range(4))
    start = {
        f"{name}{i}": value
        for i, m in enumerate(centres)
        for name, value in zip("ams", (2, m + 0.1, 0.7), strict=True)
    }

    def function(x, *params):
        return sum(a * np.exp(-(((x - m) / s) ** 2)) for a, m, s in np.reshape(params, (4, 3)))

    y = function(X, *np.ravel([(3, m, 0.6) for m in centres])) + peaks() - peaks(noise=0)
    fit, (params, stderr) = jf.fit_curve(model, X, y, start=start), scipy_fit(function, X, y, start)
    assert_close(fit.params, params)
    assert_close(fit.stderr, stderr)
