"""The bootstrap, against scipy's and against what is known exactly."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from support import assert_close

import jaxfit as jf
from jaxfit.inference import replicates

RNG = np.random.default_rng(0)
X = np.linspace(-5, 5, 64)
SKEWED = RNG.exponential(size=40)


@pytest.mark.parametrize("method", ["percentile", "basic", "bca"])
def test_intervals_against_scipys(method):
    ours = jf.fit_distribution("normal", SKEWED).bootstrap(40_000, seed=0)
    theirs = stats.bootstrap((SKEWED,), np.std, n_resamples=40_000, method=method, rng=0)
    assert_allclose(
        ours.confint(0.9, method)["sd"],
        stats.bootstrap(
            (SKEWED,),
            np.std,
            n_resamples=0,
            bootstrap_result=theirs,
            method=method,
            confidence_level=0.9,
        ).confidence_interval,
        0.01,
    )
    assert_allclose(ours.stderr["sd"], theirs.standard_error, 0.02)
    if method != "basic":
        assert_allclose(
            np.sqrt(ours.confint(0.9, method, of=lambda p: p["sd"] ** 2)),
            ours.confint(0.9, method)["sd"],
            0.01,
        )


def test_a_parametric_studentized_interval_is_students():
    boot = jf.fit_distribution("normal", SKEWED[:6]).bootstrap(40_000, seed=0, kind="parametric")
    exact = stats.ttest_1samp(SKEWED[:6], 0).confidence_interval()
    assert_allclose(boot.confint(method="studentized")["mean"], exact, atol=0.02 * np.ptp(exact))
    assert boot.bias["sd"] < 0


def test_a_table_of_counts_is_its_individuals():
    kicks, years = [0, 1, 2, 3, 4], [109, 65, 22, 3, 1]
    table = jf.fit_distribution("poisson", kicks, weights=years).bootstrap(20_000, seed=0)
    rows = jf.fit_distribution("poisson", np.repeat(kicks, years)).bootstrap(20_000, seed=0)
    assert_allclose(table.stderr["rate"], 0.055, atol=0.001)
    assert_allclose(table.confint()["rate"], rows.confint()["rate"], atol=0.0051)


def test_one_seed_whatever_the_blocks_and_missing_values_are_never_drawn(monkeypatch):
    samples = [SKEWED, np.r_[np.nan, 2, np.nan, 2, 2], np.full(3, np.nan)]
    with pytest.warns(jf.FitWarning, match="TOO_FEW"):
        fit = jf.fit_distribution("exponential", samples)
    boot = fit.bootstrap(300, seed=1)
    monkeypatch.setattr(replicates, "BLOCK", 1000)
    assert_array_equal(fit.bootstrap(300, seed=1).params["rate"], boot.params["rate"])
    assert (boot.params["rate"][1] == 0.5).all()
    assert list(boot.n_failed) == [0, 0, 300]
    with pytest.warns(jf.FitWarning, match="no width.*profile"):
        boot.confint()


def test_failed_replicates_are_counted_and_left_out():
    fit = jf.fit_distribution("exponential", [1, 2, 3, 4], right_censored=[0, 1, 1, 1])
    with pytest.warns(jf.FitWarning, match="replicates are not ok .*NO_OPTIMUM.*profile"):
        boot = fit.bootstrap(2000, seed=0)
    assert_allclose(boot.n_failed / 2000, 0.75**4, 0.1)
    assert_array_equal(np.isnan(boot.params["rate"]), ~boot.ok)
    assert f"{boot.n_failed} NO_OPTIMUM" in repr(boot)
    with pytest.warns(jf.FitWarning, match="not ok"):
        assert boot.confint(method="percentile")["rate"][0] > 0.05


@pytest.mark.parametrize("kind", ["case", "parametric"])
def test_censoring_and_truncation_are_kept(kind):
    entry = RNG.uniform(0, 3, 250)
    life, end = entry + RNG.exponential(2, 250), np.full(250, 3.5)
    fit = jf.fit_distribution(
        "exponential", np.minimum(life, end), right_censored=life > end, truncate=(entry, None)
    )
    boot = fit.bootstrap(2000, seed=0, kind=kind)
    assert_close(boot.stderr, fit.stderr, 0.08)
    assert abs(boot.bias["rate"]) < 0.15 * fit.stderr["rate"]


def test_inspections_and_late_entries_are_kept():
    life, time = RNG.exponential(1, 250), RNG.uniform(0, 3, 250)
    fits = (
        jf.fit_distribution(
            "exponential", time, right_censored=life > time, left_censored=life <= time
        ),
        jf.fit_distribution(
            "exponential",
            time + np.minimum(life, 0.2),
            right_censored=life > 0.2,
            truncate=(time, None),
        ),
    )
    for fit in fits:
        boot = fit.bootstrap(3000, seed=0, kind="parametric")
        assert_close(boot.stderr, fit.stderr, 0.07)
        assert abs(boot.bias["rate"]) < 0.2 * fit.stderr["rate"]


def test_a_function_that_is_undefined_for_some_replicates():
    boot = jf.fit_distribution("normal", SKEWED - SKEWED.mean() + 0.1).bootstrap(500, seed=0)
    with pytest.warns(jf.FitWarning, match="function is NaN"):
        boot.confint(of=lambda p: np.log(p["mean"]))


def test_grouped_values_are_grouped_again():
    k = np.floor(RNG.exponential(1, 250) / 2) * 2
    fit = jf.fit_distribution("exponential", jf.Intervals(k, k + 2))
    assert_close(fit.bootstrap(2000, seed=0, kind="parametric").stderr, fit.stderr, 0.1)
    with pytest.raises(ValueError, match="overlap"):
        jf.fit_distribution("exponential", jf.Intervals(k, k + 3)).bootstrap(kind="parametric")


def test_the_schemes_for_curves():
    y = 1 + 2 * X + (0.1 + np.abs(X)) * RNG.normal(size=(2, 64))
    fit, design = jf.fit_curve("a + b*x", X, y), np.vander(X, 2, True)
    solve = np.linalg.pinv(design)
    squares = fit.residuals**2 / (1 - np.diag(design @ solve))
    sandwich = np.sqrt(squares @ solve[1] ** 2)
    expected = {
        None: sandwich,
        "case": sandwich,
        "residual": fit.stderr["b"],
        "parametric": fit.stderr["b"],
    }
    for kind, error in expected.items():
        boot = fit.bootstrap(4000, seed=0, kind=kind)
        assert_allclose(boot.stderr["b"], error, 0.05)
    band = boot.confidence_band([0, 3], method="studentized")
    assert_allclose(band, fit.confidence_band([0, 3]), atol=0.06)


def test_blocks_keep_the_dependence_of_a_series():
    series = np.repeat(RNG.normal(size=(2, 125)), 2, axis=1)
    fit = jf.fit_likelihood(lambda y, mean: -((y - mean) ** 2) / 2, series, start={"mean": 0})
    blocks, rows = (fit.bootstrap(2000, seed=0, kind=kind) for kind in ("block", "case"))
    assert (blocks.stderr["mean"] > 1.2 * rows.stderr["mean"]).all()
    assert_allclose(rows.stderr["mean"], series.std(axis=1) / np.sqrt(250), 0.06)


def test_p_values_are_uniform_under_the_true_family_and_small_otherwise():
    found = jf.fit_distribution("normal", RNG.normal(size=(200, 40))).gof_pvalues(99, seed=0)
    for name in ("ks", "cvm", "ad"):
        assert stats.kstest(found[name], "uniform").pvalue > 0.01
    assert jf.fit_distribution("normal", SKEWED).gof_pvalues(199, seed=0)["ad"] < 0.02
    counts = jf.fit_distribution("poisson", [0, 1, 2, 3, 4], weights=[109, 65, 22, 3, 1])
    assert 0.7 < counts.gof_pvalues(199, seed=0)["pearson"] < 0.97


def test_bad_requests_fail_before_any_work():
    fit = jf.fit_distribution("normal", SKEWED)
    with pytest.raises(
        ValueError, match=r"kind='wild' does not suit.*\['case', 'parametric', 'block'\]"
    ):
        fit.bootstrap(kind="wild")
    with pytest.raises(MemoryError, match="GiB"):
        fit.bootstrap(10**12)
    with pytest.raises(ValueError, match="whole number"):
        fit.bootstrap(1e3)
    with pytest.raises(ValueError, match=r"100 replicates are too few for a 0\.99 interval"):
        fit.bootstrap(100).confint(0.99)


def test_a_threshold_at_the_smallest_value_gets_no_interval_and_no_anderson_darling():
    fit = jf.fit_distribution("pareto", np.linspace(1, 2, 64) ** 0.5)
    ends = fit.confint(method="bootstrap")
    assert np.isnan(ends["scale"]).all()
    assert ends["shape"][0] < fit.params["shape"] < ends["shape"][1]
    lower = fit.quantile_interval([0.1, 0.9], method="bootstrap").lower
    assert_array_equal(np.isnan(lower), [True, False])
    found = fit.gof_pvalues(99, seed=0)
    assert np.isnan(found["ad"])
    assert found["cvm"] < 0.05


@pytest.mark.exhaustive
def test_an_interval_from_the_end_of_the_support_is_left_censoring():
    low, seen = SKEWED < 0.4, np.maximum(SKEWED, 0.4)
    written = (
        jf.Intervals(np.where(low, 0, seen), seen),
        jf.Intervals(np.where(low, -np.inf, seen), seen),
    )
    one, other = (jf.fit_distribution("exponential", w).gof_pvalues(39, seed=0) for w in written)
    assert_close(one, other)


@pytest.mark.exhaustive
def test_classes_with_late_entry_are_grouped_again():
    classes = jf.Intervals([0, 1, 2, 3, 1, 2, 3], [1, 2, 3, np.inf, 2, 3, np.inf])
    seen = {"weights": [20, 12, 8, 10, 15, 9, 14], "truncate": ([0, 0, 0, 0, 1, 1, 1], None)}
    fit = jf.fit_distribution("exponential", classes, **seen)
    assert_close(fit.bootstrap(1000, kind="parametric", seed=0).stderr, fit.stderr, 0.12)


@pytest.mark.exhaustive
def test_replicates_of_counts_keep_the_share_of_each_left_limit():
    k, limits = RNG.poisson(2, 1000), np.tile([0, 3], 500)
    fit = jf.fit_distribution("poisson", np.maximum(k, limits), left_censored=k <= limits)
    assert_close(fit.bootstrap(4000, kind="parametric", seed=0).stderr, fit.stderr, 0.04)


def test_the_default_keeps_absolute_sigma():
    y = 2 * X + RNG.normal(0, 0.01, (2, 64))
    fit = jf.fit_curve("a + b*x", X, y, sigma=1.0, absolute_sigma=True)
    assert_close(fit.bootstrap(4000, seed=0).stderr, fit.stderr, 0.05)


def test_each_dataset_gets_the_kind_and_the_blocks_that_it_would_alone():
    y = (0.1 + X**2) * RNG.normal(size=(3, 64))
    y[0, 1::2] = np.nan
    fit = jf.fit_curve("a + b*x", X, y)
    boot = fit.bootstrap(200, seed=0)
    assert (boot.kind, fit[:1].bootstrap(2).kind) == ("residual or wild", "residual")
    for rows, kind in ((slice(1), "residual"), (slice(1, 3), "wild")):
        chosen = fit.bootstrap(200, seed=0, kind=kind)
        assert_allclose(boot.params["b"][rows], chosen.params["b"][rows], atol=1e-12, rtol=0)
    blocks = [fit.bootstrap(200, seed=0, kind="block", block=b).params["b"] for b in (None, 3, 4)]
    assert_allclose(blocks[0], [blocks[1][0], *blocks[2][1:]], atol=1e-12, rtol=0)


def test_the_blocks_of_a_curve_follow_x():
    x, y = np.repeat(X[::2], 2), np.convolve(RNG.normal(size=64), 0.8 ** np.arange(64))[:64]
    rows = np.array([np.arange(64), RNG.permutation(64)])
    fit = jf.fit_curve("a + b*x", x[rows], y[rows])
    ordered, shuffled = (one.bootstrap(500, seed=0, kind="block", block=8) for one in fit)
    assert_close(shuffled.params, ordered.params, atol=1e-9)
    assert ordered.stderr["a"] > 1.4 * fit.stderr["a"][0]

    fit = jf.fit_curve("a*u + b*v", {"u": X[rows], "v": np.cos(X[rows])}, y[rows])
    fit[0].bootstrap(2, kind="block")
    with pytest.warns(jf.FitWarning, match="the blocks follow the rows"):
        fit[1].bootstrap(2, kind="block")


def test_a_penalised_curve_is_shrunk_once():
    y = 6 * X + RNG.normal(0, 0.05, (2, 64))
    fit = jf.fit_curve("a + b*x", X, y, penalty=lambda p: 500 * p["b"] ** 2)
    error = jf.fit_curve("a + b*x", X, y).stderr["b"] * (X @ X) / (X @ X + 500)
    for kind in ("residual", "parametric"):
        boot = fit.bootstrap(2000, seed=0, kind=kind)
        assert_allclose(boot.stderr["b"], error, 0.06)
        assert_allclose(boot.bias["b"] / error, 0, atol=0.1)


def test_a_penalised_family_is_shrunk_once():
    fit = jf.fit_distribution("exponential", SKEWED, penalty=lambda p: 40 * p["rate"])
    totals = stats.gamma(40, scale=SKEWED.mean()).ppf([0.975, 0.025])
    boot = fit.bootstrap(4000, seed=0, kind="parametric")
    assert_allclose(boot.confint(method="percentile")["rate"], 40 / (totals + 40), 0.015)
