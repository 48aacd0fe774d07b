"""Ranking and testing fits."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import jaxfit as jf

RNG = np.random.default_rng(0)
SAMPLES = np.array([RNG.lognormal(0, 1, 64), RNG.normal(0, 1, 64), np.full(64, np.nan)])
NAMES = ["normal", "lognormal", "exponential"]


def test_families_are_ranked_for_each_dataset():
    with pytest.warns(jf.FitWarning, match="5 of 9 fits are not ok"):
        ranked = jf.compare(NAMES, SAMPLES, criterion="bic")
    x = SAMPLES[0]
    peers = stats.norm(*stats.norm.fit(x)), stats.lognorm(*stats.lognorm.fit(x, floc=0))
    deviance = -2 * np.array([p.logpdf(x).sum() for p in (*peers, stats.expon(0, x.mean()))])
    k = np.array([2, 2, 1])
    bic = deviance + k * np.log(64)
    assert_allclose(
        [ranked.aic[0], ranked.aicc[0], ranked.bic[0]],
        [deviance + 2 * k, deviance + 2 * k * 64 / (63 - k), bic],
    )
    assert_allclose(ranked.weight[0], np.exp(-bic / 2) / np.exp(-bic / 2).sum())
    assert_allclose(ranked.rank[1], [1, np.nan, np.nan])
    assert list(ranked.best) == [NAMES[bic.argmin()], "normal", None]

    frame = ranked.to_frame()
    assert {"dataset", "name", "aic", "aicc", "bic", "weight"} <= set(frame)
    assert list(frame.name[:3]) == [NAMES[i] for i in np.argsort(bic)]
    assert list(frame.status[3:6]) == ["OK", "INVALID_DATA", "INVALID_DATA"]
    assert "3 datasets, ranked by bic" in repr(ranked)


def test_a_family_that_cannot_take_one_sample_is_shown():
    with pytest.warns(jf.FitWarning, match="1 of 2"):
        ranked = jf.compare(["exponential", "normal"], SAMPLES[1])
    assert (ranked.best, ranked.fits["exponential"]) == ("normal", None)
    assert repr(ranked).splitlines()[-1].split() == ["exponential", "-", "-", "-", "INVALID_DATA"]


def test_curve_models():
    x = np.linspace(-5, 5, 64)
    y = np.array([x, x**2]) + RNG.normal(0, 0.1, 64)
    ranked = jf.compare({"line": "a + b*x", "parabola": "a + b*x + c*x^2"}, x, y, criterion="bic")
    assert list(ranked.best) == ["line", "parabola"]
    assert_allclose(ranked.aic[:, 0], ranked.fits["line"].aic)


def test_what_cannot_be_compared():
    k = RNG.poisson(5, (2, 64))
    with pytest.raises(ValueError, match="poisson gives probabilities and normal gives densities"):
        jf.compare(["normal", "poisson"], k)
    normal = jf.fit_distribution("normal", k)
    with pytest.raises(ValueError, match="gives probabilities"):
        jf.compare([normal, jf.fit_distribution("poisson", k)])
    with pytest.raises(ValueError, match="same observations"):
        jf.compare([normal, jf.fit_distribution("normal", k / 10)])
    counted = [jf.fit_distribution("exponential", [1, 2], weights=w) for w in ([3, 1], [1, 3])]
    jf.compare([counted[0], jf.fit_distribution("normal", [2, 1, 1, 1])])
    for pair in (counted, [normal, normal[::-1]]):
        with pytest.raises(ValueError, match="same observations"):
            jf.compare(pair)
    with pytest.raises(ValueError, match="does not maximise a likelihood"):
        jf.compare(["normal"], k, method="population_moments", fixed={"mean": 0})


def test_a_penalised_fit_is_refused():
    plain = jf.fit_distribution("exponential", [1, 2])
    shrunk = jf.fit_distribution("exponential", [1, 2], penalty=lambda p: p["rate"])
    for fit in (shrunk, pickle.loads(pickle.dumps(shrunk))):
        with pytest.raises(ValueError, match="shrunk has a penalty"):
            jf.compare({"plain": plain, "shrunk": fit})
        with pytest.raises(ValueError, match="restricted has a penalty"):
            jf.likelihood_ratio_test(fit, plain)


def test_likelihood_ratio_tests():
    k = RNG.poisson(5, (2000, 64))
    poisson, wider = (jf.fit_distribution(family, k) for family in ("poisson", "negative_binomial"))
    plain, halved = (jf.likelihood_ratio_test(poisson, wider, boundary=b) for b in (False, True))
    assert_allclose(plain.pvalue, stats.chi2.sf(2 * (wider.loglik - poisson.loglik), 1), atol=1e-4)
    assert 0.025 < np.mean(halved.pvalue < 0.05) < 0.06
    assert (halved.pvalue[wider.status == jf.Status.AT_BOUND] == 1).all()
    with pytest.raises(ValueError, match="more free parameters"):
        jf.likelihood_ratio_test(wider, poisson)


def test_a_category_without_failures_is_tested_by_the_limit_of_its_likelihood():
    hours, running = np.array([1.0, 2, 4, 5, 5, 5]), np.arange(6) > 2
    options = {"right_censored": running, "data": {"g": np.repeat(["a", "b"], 3)}}
    pooled = jf.fit_distribution("exponential", hours, **options)
    with pytest.warns(jf.FitWarning, match=r"no events.*confint\(\)"):
        full = jf.fit_distribution("exponential", hours, formulas={"rate": "~ g"}, **options)
    assert_allclose(jf.likelihood_ratio_test(pooled, full).statistic, 6 * np.log(22 / 7), 1e-4)
    x = np.linspace(-5, 5, 64)
    with pytest.warns(jf.FitWarning):
        fits = [jf.fit_curve(model, x, SAMPLES[0, :64]) for model in ("constant", "a*b*x + c")]
    with pytest.warns(jf.FitWarning, match="p-values are NaN"):
        assert np.isnan(jf.likelihood_ratio_test(*fits).pvalue)


def test_exact_values_among_intervals_are_not_ranked_by_density_against_probability():
    k = np.array([0.0, 0, 0, 1, 1, 2])
    with pytest.raises(ValueError, match="poisson gives probabilities and exponential gives dens"):
        jf.compare(["poisson", "exponential"], jf.Intervals(k, np.where(k == 2, np.inf, k)))


def test_curves_are_tested_by_f_unless_their_noise_is_known():
    x, y = np.linspace(-5, 5, 64)[::8], RNG.normal(size=(4000, 8))
    line, parabola = (jf.fit_curve(model, x, y) for model in ("a + b*x", "a + b*x + c*x^2"))
    test, t = jf.likelihood_ratio_test(line, parabola), parabola.params["c"] / parabola.stderr["c"]
    assert test.df == 1
    assert_allclose(test.statistic, 8 * np.log(line.rss / parabola.rss), atol=1e-9)
    assert_allclose(test.pvalue, 2 * stats.t.sf(abs(t), 5), atol=1e-5)

    convex = jf.fit_curve("a + b*x + c*x^2", x, y, bounds={"c": (0, None)})
    one_sided = jf.likelihood_ratio_test(line, convex, boundary=True).pvalue
    assert_allclose(one_sided[t > 0.01], stats.t.sf(t[t > 0.01], 5), 1e-5)
    flat = jf.fit_curve("constant", x, y)
    assert (
        0.04 < np.mean(jf.likelihood_ratio_test(flat, convex, boundary=True).pvalue < 0.05) < 0.06
    )

    known = (jf.fit_curve(m, x, y, sigma=1, absolute_sigma=True) for m in ("constant", "a + b*x"))
    pvalue = jf.likelihood_ratio_test(*known).pvalue
    assert_allclose(pvalue, stats.chi2.sf(flat.rss - line.rss, 1), atol=1e-5)


def test_normal_regressions_are_tested_by_f():
    data = {"g": np.repeat(list("abc"), 4), "y": SAMPLES[0, :12]}
    pooled = jf.fit_distribution("lognormal", data["y"])
    grouped = jf.fit_distribution("lognormal", "y", data=data, formulas={"meanlog": "~ g"})
    anova = stats.f_oneway(*np.log(data["y"]).reshape(3, 4))
    assert_allclose(jf.likelihood_ratio_test(pooled, grouped).pvalue, anova.pvalue, 1e-6)


def test_a_candidate_without_an_optimum_is_ranked_if_its_likelihood_is_bounded():
    dose, y = 1e-5 / 3.0 ** np.arange(8), [5.3, 10.6, 6.5, 56.6, 99.8, 97.2, 99.6, 101.2]
    with pytest.warns(jf.FitWarning, match=r"bounded likelihood \(1\) are ranked"):
        ranked = jf.compare(["constant", "dose_response"], dose, y)
    assert (ranked.best, ranked.status[1]) == ("dose_response", jf.Status.NO_OPTIMUM)
    # In the limit the curve is a step through the fourth point.
    squares = 3 * np.var(y[:3]) + 4 * np.var(y[4:])
    assert_allclose(ranked.loglik[1], -4 * (np.log(2 * np.pi * squares / 8) + 1), 1e-3)

    ec50 = 10 ** RNG.uniform(-7.5, -5.8, (100, 1))
    steep = 100 / (1 + (dose / ec50) ** 8) + RNG.normal(0, 3, (100, 8))
    with pytest.warns(jf.FitWarning, match="are ranked"):
        assert set(jf.compare(["constant", "dose_response"], dose, steep).best) == {"dose_response"}


def test_an_unbounded_likelihood_does_not_win():
    with pytest.warns(jf.FitWarning, match="1 of 2 fits are not ok, and are not ranked"):
        ranked = jf.compare(["exponential", "weibull3"], 1 + RNG.weibull(0.5, 64))
    assert (ranked.best, ranked.status[1]) == ("exponential", jf.Status.NO_OPTIMUM)


def test_a_group_without_failures_does_not_hide_its_effect():
    data = {"g": np.repeat(list("ab"), 6), "t": np.r_[1.0:7, [50] * 6], "on": np.arange(12) > 5}
    options = {"data": data, "right_censored": "on"}
    with pytest.warns(jf.FitWarning, match="NO_OPTIMUM"):
        grouped = jf.fit_distribution("exponential", "t", formulas={"rate": "~ g"}, **options)
    ranked = jf.compare(
        {"pooled": jf.fit_distribution("exponential", "t", **options), "g": grouped}
    )
    assert ranked.best == "g"
    assert_allclose(ranked.loglik[1], 6 * np.log(6 / 21) - 6, 1e-4)


def test_printed_weights_add_up_to_one():
    with pytest.warns(jf.FitWarning):
        batch = jf.compare(NAMES, SAMPLES)
    for ranked in (batch, jf.compare(["normal"] * 3, SAMPLES[0])):
        printed = [float(line.split()[-2]) for line in repr(ranked).splitlines()[-3:]]
        assert sum(printed) == pytest.approx(1, abs=1e-12)
