"""Profile and delta-method intervals, and bands."""

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats
from support import quietly

import jaxfit as jf

RNG = np.random.default_rng(0)
X = np.linspace(-5, 5, 64)
LINES = 1 + 2 * X + RNG.normal(size=(3, 64))


def test_for_a_line_every_method_is_exact():
    fit, at = jf.fit_curve("a + b*x", X, LINES), np.array([0, 7.0])
    profile, wald = fit.confint(0.9, "profile"), fit.confint(0.9, "wald")
    assert_allclose(list(profile.values()), list(wald.values()), 1e-8)

    spread, t = np.sqrt(fit.rss / 62)[:, None], stats.t.ppf(0.975, 62)
    leverage, mean = 1 / 64 + at**2 / (X @ X), fit.predict(at)
    for band, variance in ((fit.confidence_band, leverage), (fit.prediction_band, 1 + leverage)):
        reach = t * spread * np.sqrt(variance)
        assert_allclose(band(at), [mean, mean - reach, mean + reach], 1e-9)
    assert_allclose(fit.confint(of=lambda p: p["a"] + 7 * p["b"]), fit.confidence_band(7)[1:])


def test_the_profile_of_a_ratio_is_fiellers_interval_or_open():
    y = np.array([LINES[0], 3 + 1e-3 * X + RNG.normal(size=64)])
    fit = jf.fit_curve("a + b*x", X, y)
    lower, upper = fit.confint(of=lambda p: -p["a"] / p["b"], method="profile")
    (a, b), (va, vb) = fit[0].params.values(), np.diag(fit.cov[0]) * stats.t.ppf(0.975, 62) ** 2
    assert_allclose(
        [lower[0], upper[0]], np.sort(np.roots([b * b - vb, 2 * a * b, a * a - va])), 1e-7
    )
    assert np.isinf([lower[1], upper[1]]).any()


def test_open_ends_bounds_and_failed_fits_in_one_batch():
    x = np.linspace(0.1, 1, 64)
    y = np.array([5 * x / (0.5 + x), 5 * x / (40 + x), np.nan * x]) + 0.01 * np.sin(90 * x)
    with pytest.warns(jf.FitWarning, match="TOO_FEW"):
        fit = jf.fit_curve(
            "v*x/(k + x)", x, y, start={"v": 1, "k": 1}, bounds={"k": ([0.499, 0, 0], None)}
        )
    lower, upper = fit.confint(method="profile")["k"]
    assert (lower[0], upper[1]) == (0.499, np.inf)
    assert np.isnan([lower[2], upper[2]]).all()
    for row, k in ((0, upper[0]), (1, lower[1])):
        rss = np.linalg.lstsq((x / (k + x))[:, None], y[row])[1]
        assert_allclose((rss / fit.rss[row] - 1) * 62, stats.t.ppf(0.975, 62) ** 2, 1e-6)


def test_a_b_life_by_profile_and_by_the_delta_method():
    x = 1e6 * RNG.weibull(2, (2, 64))
    fit, w = jf.fit_distribution("weibull", x), -np.log(0.9)

    def drop(life):
        def loss(shape):
            return -stats.weibull_min.logpdf(x[0], shape, 0, life / w ** (1 / shape)).sum()

        return 2 * (
            optimize.minimize_scalar(loss, bounds=(1, 4), options={"xatol": 1e-9}).fun
            + fit.loglik[0]
        )

    life = fit.b_life(10, method="profile")
    assert_allclose([drop(life.lower[0]), drop(life.upper[0])], stats.chi2.ppf(0.95, 1), 1e-6)
    logs = fit.confint(of=lambda p: np.log(p["scale"]) + np.log(w) / p["shape"], method="wald")
    assert_allclose(fit.b_life(10, method="wald"), [life.estimate, *np.exp(logs)], 1e-10)
    assert_allclose(fit.return_level([2, 100]).estimate, fit.quantile([0.5, 0.99]))


def test_profiles_at_an_edge_and_beside_an_unbounded_likelihood():
    x = 2 * (1 + RNG.pareto(3, (2, 64)))
    lower, upper = jf.fit_distribution("pareto", x).confint(method="profile")["scale"]
    excess = np.log(x / upper[:, None]).mean(axis=1)
    assert (upper == x.min(axis=1)).all()
    assert_allclose(128 * np.log1p(np.log(upper / lower) / excess), stats.chi2.ppf(0.95, 1), 1e-5)

    x = stats.pearson3.rvs(0.8, size=(40, 40), random_state=1)[[36, 22, 0]]
    upper = jf.fit_distribution("pearson3", x).confint(method="profile")["skew"][1]
    assert 1.9 < upper[0] < 1.99
    assert upper[1] == np.inf


def test_a_function_of_fixed_parameters_and_with_several_values():
    fit = jf.fit_distribution("normal", LINES, fixed={"sd": 2})
    lower, _ = fit.confint(of=lambda p: jnp.array([p["mean"] * p["sd"], p["sd"]]))
    assert_allclose(lower, np.transpose([2 * fit.confint()["mean"][0], [2, 2, 2]]))


def test_prediction_bands_of_counts_cover():
    counts = RNG.poisson(np.exp(2 + 0.3 * X), (2, 500, 64))
    fit = jf.fit_curve("exp(a + b*x)", X, counts[0], errors="poisson", start={"a": 2, "b": 0})
    _, lower, upper = fit.prediction_band(X, 0.9)
    assert 0.9 < np.mean((lower <= counts[1]) & (counts[1] <= upper)) < 0.96


def test_what_has_no_meaning_is_refused():
    line, counts = jf.fit_curve("a + b*x", X, LINES), jf.fit_distribution("geometric", [1, 4])
    with pytest.raises(ValueError, match="move in steps"):
        counts.quantile_interval(0.5)
    with pytest.raises(ValueError, match="if, and only if"):
        line.prediction_band(1, sigma=2)
    with pytest.raises(KeyError, match="not among the parameters"):
        line.confint(of=lambda p: p["c"])
    with pytest.raises(ValueError, match="greater than 1"):
        counts.return_level(0.5)


def test_the_intervals_of_a_curve_through_zeros_give_no_stray_warning():
    with quietly():
        ends = jf.fit_curve("a*exp(-x/tau) + c", X, 0 * X).confint()
    assert np.isnan(ends["tau"]).all()
