"""Samples at the edges of what can be fitted, and samples that cannot be."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from peers import assert_maximum, loglik
from scipy import stats
from support import assert_close, assert_same_fit

import jaxfit as jf

INF, NAN = np.inf, np.nan


def censored_samples(count):
    values, ends = 10 * np.random.default_rng(0).weibull(1.5, (2, count, 64))
    return np.minimum(values, ends + 1), values > ends + 1


@pytest.mark.parametrize(("family", "far"), [("normal", 1e4), ("poisson", 5000)])
def test_a_censored_value_far_in_the_tail(family, far):
    x = np.tile(np.r_[np.arange(63) % 9, far], (2, 1))
    weights = np.r_[np.full(63, 1e6), 1]
    fit = jf.fit_distribution(family, x, right_censored=x == far, weights=weights)[0]
    # So far out, nearly all of the tail lies at its near end.
    exact = np.r_[x[0, :-1], far + (family == "poisson")]
    assert_allclose(fit.params[fit.names[0]], np.average(exact, weights=weights), 1e-8)
    assert fit.n_obs == weights.sum()


def test_degenerate_and_invalid_samples_in_one_batch():
    x, censored = censored_samples(6)
    censored[1], x[2], x[3, 7], x[4, 1:] = True, 3.0, 0, np.nan
    censored[3, 7] = False
    with pytest.warns(jf.FitWarning, match="4 of 6"):
        fit = jf.fit_distribution("weibull", x, right_censored=censored)
    names = [jf.Status(status).name for status in fit.status]
    assert names == ["OK", "NO_OPTIMUM", "NO_OPTIMUM", "INVALID_DATA", "TOO_FEW_POINTS", "OK"]
    assert_same_fit(fit[5], jf.fit_distribution("weibull", x[5], right_censored=censored[5]))
    with pytest.raises(
        ValueError, match=r"sample\[7\] = 0 is outside the support: weibull takes positive"
    ):
        jf.fit_distribution("weibull", x[3], right_censored=censored[3])


def test_no_optimum_is_found_out_under_bounds_too():
    x, censored = [[1, 2, 3, 4], [2, 2, 2, 2], [1, 2, 3, 4]], [[1, 1, 1, 0], [0] * 4, [1] * 4]
    with pytest.warns(jf.FitWarning, match="3 NO_OPTIMUM"):
        jf.fit_distribution("weibull", x, right_censored=censored, bounds={"shape": (1, None)})


def test_censored_counts_of_any_size():
    rates = np.array([[3], [9900], [1e5], [1e7]])
    x = np.random.default_rng(0).poisson(rates, (4, 64))
    fit = jf.fit_distribution("poisson", x, right_censored=np.arange(64) % 2 == 0)
    rate = fit.params["rate"][:, None]
    tails, masses = stats.poisson.logsf(x[:, ::2], rate), stats.poisson.logpmf(x[:, 1::2], rate)
    hazards = np.exp(stats.poisson.logpmf(x[:, ::2], rate) - tails)
    assert_allclose(fit.loglik, (tails + masses).sum(axis=1), 1e-8)
    assert_allclose((1 - x[:, 1::2] / rate).sum(axis=1), hazards.sum(axis=1), 1e-6)


def test_poisson_edges():
    fit = jf.fit_distribution("poisson", [0, 0, 0])
    assert (fit.status, fit.params["rate"], fit.loglik) == (jf.Status.AT_BOUND, 0, 0)
    assert_allclose(
        jf.fit_distribution("poisson", [1e12, 1e12 + 2e6]).stderr["rate"], np.sqrt((1e12 + 1e6) / 2)
    )
    with pytest.raises(ValueError, match=r"sample\[1\] = 2.5 .*whole numbers"):
        jf.fit_distribution("poisson", [1, 2.5])


def test_a_fixed_shape_and_a_hopeless_start():
    x, censored = censored_samples(1)
    fit = jf.fit_distribution(
        "weibull", x[0], right_censored=censored[0], fixed={"shape": 1}, start={"scale": 1e-300}
    )
    scale, events = x.sum() / (~censored).sum(), (~censored).sum()
    assert_close(fit.params, {"scale": scale, "shape": 1})
    assert_close(fit.stderr, {"scale": scale / np.sqrt(events), "shape": 0})
    assert fit.confint()["shape"] == (1, 1)


INVALID = [
    ("exponential", [1, -2], {}, r"sample\[1\] = -2 is outside the support"),
    ("exponential", [1, INF], {}, r"sample\[1\] = inf is infinite"),
    ("exponential", [1, 2], {"weights": [1, -1]}, r"weights\[1\] = -1 is negative"),
    ("binomial", [1, 7], {"trials": [3, 6]}, r"sample\[1\] = 7 is more than the trials"),
    ("binomial", [1, 2], {"trials": [3, 6.5]}, r"trials\[1\] = 6.5 must be a whole"),
    ("exponential", jf.Intervals([1, 5], [2, 3]), {}, r"lower\[1\] = 5 is above upper"),
    ("exponential", jf.Intervals([1, 5], [2, NAN]), {}, r"upper\[1\] = nan .*Write inf"),
    ("exponential", jf.Intervals([1, -3], [2, 0]), {}, r"lower\[1\] = -3 .*outside the support"),
    ("exponential", jf.Intervals([1, -3], [2, INF]), {}, r"lower\[1\] = -3 .*outside the support"),
    (
        "exponential",
        [3, 1],
        {"truncate": ([2, 2], None)},
        r"sample\[1\] = 1 .*outside its truncation",
    ),
    ("exponential", [3, 4], {"truncate": ([2, NAN], None)}, r"truncate\[0\]\[1\] = nan is missing"),
    ("geometric", [2, 1], {"truncate": (1, None)}, r"sample\[1\] = 1 .*excludes its lower end"),
    ("pareto", [2, 1], {"fixed": {"scale": 1.5}}, r"sample\[1\] = 1 is not above the fixed scale"),
]


@pytest.mark.parametrize(("family", "sample", "options", "message"), INVALID)
def test_invalid_data_are_named(family, sample, options, message):
    with pytest.raises(ValueError, match=message):
        jf.fit_distribution(family, sample, **options)


WRONG = [
    ("weibul", {}, "Did you mean 'weibull'"),
    ("weibull", {"right_censored": [0, 2, 1]}, r"booleans, or 0 and 1, but holds 2 at \[1\]"),
    ("weibull", {"left_censored": [0, NAN, 1]}, "booleans, or 0 and 1"),
    ("weibull", {"truncate": 3}, r"a pair \(low, high\)"),
    ("weibull", {"truncate": (np.zeros((2, 3)), None)}, "does not broadcast"),
    ("weibull", {"trials": 3}, "for the binomial"),
    ("weibull", {"fixed": {"shape": 0}}, r"fixed\['shape'\] must be positive"),
    ("weibull", {"weights": "count"}, "names a column"),
    ("binomial", {}, "number of trials once"),
    ("binomial", {"trials": 4, "fixed": {"n": 4}}, "number of trials once"),
    ("binomial", {"fixed": {"n": 4.5}}, "whole number"),
    ("weibull", {"method": "moments", "right_censored": [0, 0, 1]}, "cannot take censored"),
    ("cauchy", {"method": "lmoments"}, "has no mean"),
    ("poisson", {"method": "spacings"}, "cannot take counts"),
    ("weibull", {"positions": "hazen"}, "positions is for"),
    ("weibull", {"method": "cdf", "positions": "hazel"}, "Did you mean 'hazen'"),
]


@pytest.mark.parametrize(("family", "options", "message"), WRONG)
def test_wrong_calls(family, options, message):
    with pytest.raises(ValueError, match=message):
        jf.fit_distribution(family, [1, 2, 3], **options)


def test_closed_forms_on_degenerate_samples():
    def statuses(family, sample):
        with pytest.warns(jf.FitWarning):
            return [jf.Status(s).name for s in jf.fit_distribution(family, sample).status]

    sample = np.pad([[2.0, 2, 2], [0, 0, 0], [1, NAN, NAN]], ((0, 0), (0, 60)), constant_values=NAN)
    assert statuses("normal", sample) == ["NO_OPTIMUM", "NO_OPTIMUM", "TOO_FEW_POINTS"]
    assert statuses("exponential", sample) == ["OK", "NO_OPTIMUM", "OK"]
    assert statuses("pareto", sample) == ["NO_OPTIMUM", "INVALID_DATA", "TOO_FEW_POINTS"]
    assert statuses("gev", sample) == ["NO_OPTIMUM", "NO_OPTIMUM", "TOO_FEW_POINTS"]


def test_rival_optima():
    x = np.array(
        [[-0.2, -1.4, 2.1, 1.95, 0.6, -4.3, 2.1], *stats.cauchy.rvs(size=(99, 7), random_state=0)]
    )
    fit = jf.fit_distribution("cauchy", x, fixed={"scale": 0.3})
    grid = stats.cauchy.logpdf(x[:, None], np.linspace(-6, 6, 1201)[:, None], 0.3).sum(axis=-1)
    assert fit.loglik[0] >= grid[0].max()
    assert (fit.loglik >= grid.max(axis=1) - 0.05).all()

    z = stats.norm.ppf(np.arange(0.5, 40) / 40)
    fit = jf.fit_distribution("normal", [[*z, *[far] * 4] for far in (9, 999, 1e8)], method="cdf")
    assert_close(fit.params, fit[0].params, 1e-5)


@pytest.mark.exhaustive
def test_two_equal_clusters_leave_a_cauchy_fit_open():
    # Every point of the half circle over the two values is a maximum.
    x = np.random.default_rng(0).normal(5, 1, (300, 2))
    with pytest.warns(jf.FitWarning):
        fit = jf.fit_distribution("cauchy", np.repeat(x, 3, axis=1))
    assert (fit.status == jf.Status.UNIDENTIFIED).all()


def test_a_t_likelihood_with_two_maxima():
    rng = np.random.default_rng(0)
    x = rng.standard_t(np.exp(rng.uniform(np.log(0.8), np.log(12), (20_000, 1))), (20_000, 20))
    x = x[stats.kurtosis(x, axis=1) < 0.5]
    median, fit = np.median(x, axis=1), jf.fit_distribution("student_t", x)
    scale = np.median(np.abs(x - median[:, None]), axis=1)
    heavy = [stats.t.logpdf(x.T, 1, median, k * scale).sum(axis=0) for k in (0.6, 0.8, 1)]
    assert (fit.loglik >= heavy).all()


def test_the_exponential_with_a_threshold():
    x = 5 + np.random.default_rng(0).exponential(size=(6, 64))
    fit = jf.fit_distribution("weibull3", x, fixed={"shape": 1})
    assert (fit.status == jf.Status.AT_BOUND).all()
    assert_close(fit.params, {"loc": x.min(axis=1), "scale": x.mean(axis=1) - x.min(axis=1)})


@pytest.mark.exhaustive
def test_counts_that_do_not_determine_a_dispersion():
    present = np.arange(64) >= np.array([[40], [64]])
    with pytest.warns(jf.FitWarning, match="2 UNIDENTIFIED"):
        fit = jf.fit_distribution("negative_binomial", np.zeros((2, 64)), right_censored=present)
    assert fit.params["mean"][1] == 0


@pytest.mark.exhaustive
@pytest.mark.parametrize("method", ["mle", "population_moments"])
def test_counts_whose_variance_is_their_mean_are_poisson(method):
    x = np.random.default_rng(0).poisson(np.tile([[1], [2], [6], [20]], (5000, 1)), (20_000, 9))
    x = x[(9 * (x * x).sum(axis=1) - x.sum(axis=1) ** 2 == 9 * x.sum(axis=1)) & x.any(axis=1)]
    fit = jf.fit_distribution("negative_binomial", x, method=method)
    assert len(x) > 100
    assert (fit.status == jf.Status.AT_BOUND).all()
    assert (fit.params["size"] == INF).all()
    assert_allclose(fit.params["mean"], x.mean(axis=1))


@pytest.mark.exhaustive
def test_rival_maxima_where_the_end_passes_a_censoring_limit():
    lower = [
        [3.04584, 3.06389, 3.00662, 3.67659, 2.74944, 2.73985, 3.37847, -INF],
        [2.46343, 2.28284, -INF, 2.32807, 2.64833, -INF, NAN, NAN],
    ]
    upper = [
        [3.54690, INF, INF, 3.67659, 3.24544, INF, 3.65607, 3.23155],
        [INF, 2.74155, 2.83654, 2.82568, 3.68991, 2.43793, NAN, NAN],
    ]
    ends = np.array([lower, upper])
    fit = jf.fit_distribution("weibull3", jf.Intervals(*ends))
    # The first ascent leads to shapes of 3.1 and 1.5, which are lower by 0.046 and 0.011.
    best = [0.31778, 0.252], [1.2246, 1.0806], [3.04577, 2.32807]
    assert (fit.loglik >= loglik("weibull3", best, *ends) - 1e-9).all()
    assert_allclose(list(fit.params.values()), best, 1e-3)


def test_a_bound_is_met_to_the_last_digit():
    x, censored = censored_samples(2)
    fit = jf.fit_distribution("weibull", x, right_censored=censored, bounds={"shape": (2.3, None)})
    scale = ((x**2.3).sum(axis=1) / (~censored).sum(axis=1)) ** (1 / 2.3)
    assert (fit.status == jf.Status.AT_BOUND).all()
    assert (fit.params["shape"] == 2.3).all()
    assert_allclose(fit.params["scale"], scale, 1e-9)


def test_trials_by_observation_or_fixed():
    k, n = np.array([0, 3, 7, 2]), np.array([4, 10, 7, 9])
    fit, p = jf.fit_distribution("binomial", k, trials=n), 12 / 30
    assert_allclose([fit.params["p"], fit.stderr["p"]], [p, np.sqrt(p * (1 - p) / 30)])
    assert_allclose(
        [fit.loglik, *fit.cdf(k)], [stats.binom.logpmf(k, n, p).sum(), *stats.binom.cdf(k, n, p)]
    )
    reach = stats.norm.ppf(0.975) / np.sqrt(30 * p * (1 - p))
    assert_allclose(
        fit.confint(method="wald")["p"], 1 / (1 + (1 - p) / p * np.exp([reach, -reach]))
    )
    assert jf.fit_distribution("binomial", k, fixed={"n": 12}).params == {"n": 12, "p": 0.25}


def test_narrow_intervals_are_exact_values_and_open_ones_are_masks():
    (x,), (censored,) = censored_samples(1)
    widths = np.array([0, 1e-13, 1e-9, 1e-6])[:, None]
    ends = jf.Intervals(x * (1 - widths * ~censored), np.where(censored, INF, x * (1 + widths)))
    fit, masked = (
        jf.fit_distribution("weibull", ends),
        jf.fit_distribution("weibull", x, right_censored=censored),
    )
    assert_close(fit.params, masked.params, 1e-8)
    assert_close(fit.stderr, masked.stderr, 1e-6)


def test_masks_on_both_sides_with_one_truncation():
    x = np.random.default_rng(0).exponential(2, 200)
    x = x[(x > 0.2) & (x < 7)]
    seen, left, right = np.clip(x, 0.5, 4), x < 0.5, x > 4
    options = {"truncate": (0.2, 7)}
    masked = jf.fit_distribution(
        "exponential", seen, left_censored=left, right_censored=right, **options
    )
    ends = np.where(left, 0.2, seen), np.where(right, 7, np.where(left, 0.5, seen))
    ends = np.where(right, 4, ends[0]), ends[1]
    rate = masked.params["rate"] * np.array([1 - 1e-5, 1, 1 + 1e-5])
    around = loglik("exponential", [rate], *ends, 0.2, 7)
    assert around.argmax() == 1
    assert_allclose(masked.loglik, around[1], 1e-12)


def test_one_censoring_limit_or_many():
    x = np.random.default_rng(0).gamma(3, 2, (2, 64))
    limits = np.array([[4.0], [3.0]])
    fit = jf.fit_distribution("gamma", np.maximum(x, limits), left_censored=x < limits)
    ends = np.where(x < limits, -INF, x), np.maximum(x, limits)
    assert_maximum("gamma", fit, ends)


@pytest.mark.parametrize(("family", "name"), [("normal", "mean"), ("weibull", "scale")])
def test_intervals_that_one_line_passes_through_have_no_optimum(family, name):
    rng = np.random.default_rng(0)
    lower, x = rng.uniform(1, 2, (20, 5)), rng.normal(size=(20, 5))
    sample = jf.Intervals(lower, lower + 2)
    with pytest.warns(jf.FitWarning):
        fit = jf.fit_distribution(family, sample, data={"x": x}, formulas={name: "~ x"})
    assert (fit.status == jf.Status.NO_OPTIMUM).all()


@pytest.mark.parametrize("family", ["weibull", "gev"])
def test_a_long_sample_has_the_fit_of_its_counted_values(family):
    x = np.round(3 * np.random.default_rng(0).weibull(2, 50_000), 1) + 0.1
    values, counts = np.unique(x, return_counts=True)
    fit, counted = (
        jf.fit_distribution(family, x),
        jf.fit_distribution(family, values, weights=counts),
    )
    assert_close(fit.params, counted.params)
    assert_allclose(fit.cov, counted.cov, rtol=1e-5)
