"""Plots of distributions, bootstraps and studies, against scipy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from support import quietly

import jaxfit as jf

SAMPLE = np.sort(np.random.default_rng(0).normal(10, 2, 64))
NORMAL = stats.norm(SAMPLE.mean(), SAMPLE.std())
CUNNANE = (np.arange(1, 65) - 0.4) / 64.2


@pytest.fixture(scope="module")
def fit():
    return jf.fit_distribution("normal", SAMPLE)


def test_histogram_and_density(fit, drawn):
    ax = fit.plot()
    left, _, width, height = drawn(ax, "data")
    edges = np.append(left, SAMPLE[-1])
    assert_allclose(height, np.histogram(SAMPLE, edges, density=True)[0])
    assert_allclose(left + width, edges[1:])
    x, y = drawn(ax, "fit")
    assert_allclose(y, NORMAL.pdf(x))


def test_a_histogram_suits_rounded_values_and_says_what_it_leaves_out(drawn):
    left, _, width, _ = drawn(jf.fit_distribution("normal", SAMPLE.round()).plot(), "data")
    assert_allclose([left % 1, width % 1], np.full((2, len(left)), [[0.5], [0]]))
    ax = jf.fit_distribution("normal", np.append(SAMPLE[1:], 1000)).plot()
    *_, width, height = drawn(ax, "data")
    assert_allclose(width @ height, 63 / 64)
    assert "data (1.6% lie outside)" in ax.get_legend_handles_labels()[1]


def test_a_value_at_a_detection_limit_has_only_its_own_share(drawn):
    fit = jf.fit_distribution("exponential", [1, 1, 1, 2, 3], left_censored=[1, 1, 0, 0, 0])
    assert_allclose(drawn(fit.plot("density", bins=[1, 2, 4]), "data")[-1], [0.2, 0.2])


def test_qq_and_quantile_residuals(fit, drawn):
    assert_allclose(drawn(fit.plot("qq"), "data"), [NORMAL.ppf(CUNNANE), SAMPLE])
    ax, ranks = fit.plot("residuals"), np.arange(1, 65)
    scores = stats.norm.ppf((ranks - 0.5) / 64)
    assert_allclose(drawn(ax, "data"), [scores, stats.zscore(SAMPLE)])
    x, *ends = drawn(ax, "band")
    ranks = ranks[np.isclose(scores, x[:, None]).any(axis=0)]
    assert_allclose(ends, stats.norm.ppf(stats.beta.interval(0.95, ranks, 65 - ranks)))


@pytest.mark.parametrize(
    ("paper", "family"),
    [
        ("normal", NORMAL),
        ("lognormal", stats.lognorm(0.2, scale=10)),
        ("weibull", stats.weibull_min(5, scale=10)),
        ("gumbel", stats.gumbel_r(9, 2)),
    ],
)
def test_paper_straightens_its_family_and_is_marked_in_probabilities(fit, drawn, paper, family):
    ax = fit.plot("probability", paper=paper, positions="weibull")
    assert_allclose(drawn(ax, "data"), [SAMPLE, np.arange(1, 65) / 65])
    x, p = drawn(ax, "fit")
    assert_allclose(p, NORMAL.cdf(x))
    on_screen = ax.transData.transform(np.c_[family.ppf(CUNNANE), CUNNANE])
    assert_allclose(np.corrcoef(on_screen.T)[0, 1], 1, 1e-12)
    ticks = {label.get_text(): label.get_position()[1] for label in ax.get_yticklabels()}
    assert {"1%": 0.01, "50%": 0.5, "99%": 0.99}.items() <= ticks.items()


def test_return_levels(fit, drawn):
    period, *ends = drawn(fit.plot("return_level"), "band")
    assert_allclose(ends, fit.return_level(period)[1:])
    ax = fit.plot("return_level", longest=500, method="wald")
    assert_allclose(drawn(ax, "data"), [1 / (1 - CUNNANE), SAMPLE])
    period, *ends = drawn(ax, "band")
    z = stats.norm.isf(1 / period)
    level, error = NORMAL.isf(1 / period), NORMAL.std() * np.sqrt((1 + z**2 / 2) / 64)
    assert_allclose(drawn(ax, "fit"), [period, level])
    assert_allclose(ends, stats.norm.interval(0.95, level, error))
    assert_allclose(period[-1], 500)


def test_a_band_with_far_ends_does_not_stretch_the_axis():
    hours = np.array([50.0, 70, 100, 100, 100])
    fit = jf.fit_distribution("weibull", hours, right_censored=hours == 100)
    assert fit.return_level(100).upper > 1e9
    assert fit.plot("return_level").get_ylim()[1] < 10 * fit.quantile(0.99)


def test_censored_samples_get_kaplan_and_meiers_steps(drawn):
    censored = np.arange(64) % 3 == 1
    fit = jf.fit_distribution("exponential", SAMPLE, right_censored=censored)
    ax = fit.plot()
    data = stats.CensoredData.right_censored(SAMPLE, censored)
    steps = stats.ecdf(data).sf.evaluate(SAMPLE)
    x, y = drawn(ax, "data")
    assert_allclose([x[2::2], y[2::2]], [SAMPLE, steps], atol=1e-14)
    assert_allclose(drawn(ax, "censored"), [SAMPLE[censored], steps[censored]])
    x, y = drawn(ax, "fit")
    assert_allclose(y, np.exp(-x * (~censored).sum() / SAMPLE.sum()))
    assert_array_equal(drawn(fit.plot("probability"), "data")[0], SAMPLE[~censored])


def test_a_truncated_sample_is_held_against_the_truncated_distribution(drawn):
    fit = jf.fit_distribution("exponential", SAMPLE, truncate=(5, None))
    shifted = stats.expon(5, SAMPLE.mean() - 5)
    for kind, function in (("density", shifted.pdf), ("cdf", shifted.cdf)):
        x, y = drawn(fit.plot(kind), "fit")
        assert_allclose(y, function(x), 1e-5)
    assert_allclose(drawn(fit.plot("qq"), "data")[0], shifted.ppf(CUNNANE), 1e-5)


def test_classes_and_overlapping_intervals(drawn):
    edges, counts = np.array([0, 1, 3, 4, np.inf]), np.array([10, 6, 3, 1])
    fit = jf.fit_distribution("exponential", jf.Intervals(edges[:-1], edges[1:]), weights=counts)
    assert_allclose(drawn(fit.plot("density"), "data")[2:], [[1, 2, 1], [0.5, 0.15, 0.15]])
    assert_allclose(np.interp([1, 2, 4], *drawn(fit.plot(), "data")), [0.5, 0.65, 0.95])
    assert_allclose(drawn(fit.plot("probability"), "data"), [[1, 3, 4], [0.5, 0.8, 0.95]])

    # The likelihood is p^2 (1 - p)^3, with p in (1, 2.5] and the rest exactly at 4.
    seen = jf.Intervals([1, 0, 4, 3], [2.5, 5, 4, np.inf])
    fit = jf.fit_distribution("exponential", seen, weights=[2, 7, 1, 2])
    levels = np.interp([1, 2.5, 3.9, 4.1], *drawn(fit.plot(), "data"))
    assert_allclose(levels, [0, 0.4, 0.4, 1], atol=1e-4)


def test_the_rootogram_hangs_from_the_expected_frequencies(drawn):
    counts = np.random.default_rng(0).poisson(3, 64)
    ax, seen = jf.fit_distribution("poisson", counts).plot(), np.bincount(counts)
    expected = np.sqrt(64 * stats.poisson.pmf(np.arange(len(seen)), counts.mean()))
    _, bottom, _, height = drawn(ax, "data")
    assert_allclose([height, bottom + height], [np.sqrt(seen), expected])
    assert_allclose(drawn(ax, "fit")[1], expected)


def test_counts_of_a_wide_range_are_joined_in_cells(drawn):
    counts = np.random.default_rng(0).poisson(3000, 64)
    ax = jf.fit_distribution("poisson", counts).plot("density")
    centres, chances = drawn(ax, "fit")
    edges = np.append(centres, 2 * centres[-1] - centres[-2]) - (centres[1] - centres[0]) / 2
    assert_allclose(drawn(ax, "data")[3], np.histogram(counts, edges)[0] / 64)
    assert_allclose(chances, np.diff(stats.poisson.cdf(edges, counts.mean())))
    assert_allclose(drawn(ax, "data")[3].sum(), 1)


def test_likelihood_and_profile(fit, drawn):
    sd, loglik = drawn(fit.plot("likelihood")[1], "fit")
    assert_allclose(loglik, stats.norm.logpdf(SAMPLE, SAMPLE.mean(), sd[:, None]).sum(axis=1))
    assert_allclose(drawn(fit.plot("likelihood", parameters={"sd": sd[:100]}), "fit")[0], sd[:100])
    mean, rise = drawn(fit.plot("profile")[0], "fit")
    assert_allclose(rise, 64 * np.log1p((mean - SAMPLE.mean()) ** 2 / SAMPLE.var()), atol=1e-3)


def test_a_profile_ends_at_a_bound(drawn):
    bound = SAMPLE.mean() + 0.2
    fit = jf.fit_distribution("normal", SAMPLE, bounds={"mean": (None, bound)})
    mean, rise = drawn(fit.plot("profile", parameters="mean"), "fit")
    assert bound - 0.08 < mean.max() <= bound
    assert_allclose(rise, 64 * np.log1p((mean - SAMPLE.mean()) ** 2 / SAMPLE.var()), atol=1e-3)


def test_the_elements_of_an_array_are_parameters_of_their_own(drawn):
    fit = jf.fit_likelihood(
        lambda y, w: -((y - w[0]) ** 2 + (2 * y - w[1]) ** 2) / 2, SAMPLE, start={"w": np.zeros(2)}
    )
    axes = fit.plot("likelihood", parameters="w")
    assert [ax.get_xlabel() for ax in axes] == ["w[0]", "w[1]"]
    w, loglik = drawn(axes[1], "fit")
    assert_allclose(loglik, fit.loglik - 32 * (w - 2 * SAMPLE.mean()) ** 2)
    name, estimate, *_ = repr(fit.bootstrap(100, seed=0)).splitlines()[-1].split()
    assert (name, estimate) == ("w[1]", f"{2 * SAMPLE.mean():.2f}")


def test_a_regression_gets_its_residuals(drawn):
    x = np.arange(64.0) % 8
    fit = jf.fit_distribution("normal", SAMPLE, data={"x": x}, formulas={"mean": "~ x"})
    residuals = SAMPLE - np.polyval(np.polyfit(x, SAMPLE, 1), x)
    assert_allclose(drawn(fit.plot(), "data")[1], np.sort(stats.zscore(residuals)), atol=1e-5)
    with pytest.raises(ValueError, match=r'plot\("residuals"\)'):
        fit.plot("density")


@pytest.mark.parametrize("kind", [None, "cdf", "qq", "probability", "return_level", "residuals"])
def test_failed_fits_show_their_status_and_no_curve(kind):
    with quietly():
        fit = jf.fit_distribution("normal", [0 * SAMPLE + 3, np.nan * SAMPLE, np.inf * SAMPLE])
    axes = fit.plot(kind)
    statuses = ["NO_OPTIMUM", "TOO_FEW_POINTS", "INVALID_DATA"]
    assert [ax.get_title().partition(":")[0] for ax in axes] == statuses
    assert not [line for ax in axes for line in ax.lines if line.get_gid() == "fit"]


def test_bootstrap_distributions(drawn):
    boot = jf.fit_distribution("normal", [SAMPLE, 2 * SAMPLE]).bootstrap(400, seed=0)
    assert boot.plot(method="percentile").shape == (2, 2)
    ax = boot.plot(parameters="sd", dataset=1, level=0.8, method="percentile", bins=9)
    replicates = boot.params["sd"][1]
    assert_array_equal(drawn(ax, "data")[0], np.histogram(replicates, 9)[0])
    marks = [drawn(ax, gid)[0][0] for gid in ("lower", "upper", "estimate")]
    assert_allclose(marks, [*np.quantile(replicates, [0.1, 0.9]), 2 * SAMPLE.std()], 3e-3)


def test_a_study_has_a_line_for_each_method(drawn):
    methods = {"$free": {}, "other$": {}}
    study = jf.simulation_study(
        "exponential", {"rate": 2}, n=[60, 10], methods=methods, replicates=4000, level=0.9, seed=0
    )
    mean, bias, mse = study.plot()
    rows = study.to_frame().query("method == 'other$'").sort_values("n")
    for ax, figure in ((mean, "mean"), (bias, "bias"), (mse, "mse")):
        assert_array_equal(ax.lines[1].get_data(), [[10, 60], rows[figure]])
    assert mean.get_legend_handles_labels()[1] == [r"\$free", r"other\$"]
    assert drawn(mean, "aim")[1][0] == 2
    assert drawn(study.plot("coverage"), "aim")[1][0] == 0.9
