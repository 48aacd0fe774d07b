"""The default intervals: exact for normal models, and covering elsewhere."""

import pickle

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, stats
from scipy.special import expit
from support import PEAK, START, X, assert_close, peaks, quietly

import jaxfit as jf

RNG = np.random.default_rng(0)
DOSE = 1e-5 / 3.0 ** np.arange(8)


def assert_covers(ends, truth, among=True, most=0.97):
    """93% to 97%, give or take two errors of the simulation. An end that is NaN is a miss."""
    lower, upper = ends[-2:]
    hits = ((lower <= truth) & (truth <= upper))[among]
    error = np.sqrt(0.05 * 0.95 / hits.size)
    assert 0.93 - 2 * error < hits.mean() < most + 2 * error


@pytest.mark.parametrize("level", [0.5, 0.95, 0.999])
def test_those_of_normal_samples_are_the_textbook_s(level):
    samples = [RNG.normal(1e3, 2, n) for n in (3, 5, 12, 30)]
    fit, tails = jf.fit_distribution("normal", samples), np.array([1 - level, 1 + level]) / 2
    ends, quantiles = fit.confint(level), fit.quantile_interval(0.9, level)
    for row, x in enumerate(samples):
        n, mean, sd = len(x), x.mean(), x.std(ddof=1)
        error = sd / np.sqrt(n)
        assert_allclose(np.array(ends["mean"])[:, row] - mean, stats.t.ppf(tails, n - 1) * error)
        variances = sd**2 * (n - 1) / stats.chi2.isf(tails, n - 1)
        assert_allclose(np.array(ends["sd"])[:, row], np.sqrt(variances), 1e-6)
        pivots = (np.array(quantiles[1:])[:, row] - mean) / error
        found = stats.nct.cdf(pivots, n - 1, stats.norm.ppf(0.9) * np.sqrt(n))
        assert_allclose([found[0], 1 - found[1]], tails[0], 0.05 if n > 3 else 0.2)


def test_those_of_a_normal_regression_are_those_of_least_squares():
    design = np.c_[np.ones(6), RNG.normal(size=(6, 3))]
    y, data = RNG.normal(size=6), dict(zip("uvw", design.T[1:], strict=True))
    fit = jf.fit_distribution("normal", y, data=data, formulas={"mean": "~ u + v + w"})
    *coefficients, sd = fit.confint().values()
    estimates, (rss,) = np.linalg.lstsq(design, y)[:2]
    reach = stats.t.ppf(0.975, 2) * np.sqrt(rss / 2 * np.diag(np.linalg.inv(design.T @ design)))
    assert_allclose(coefficients, np.c_[estimates - reach, estimates + reach], 1e-6)
    assert_allclose(sd, np.sqrt(rss / stats.chi2.ppf([0.975, 0.025], 2)), 1e-6)


def test_a_known_dispersion_takes_no_calibration_and_an_unnamed_one_does():
    x = RNG.normal(5, 2, 5)
    known = jf.fit_distribution("normal", x, fixed={"sd": 2}).confint()["mean"]
    assert_allclose(known, stats.norm.interval(0.95, x.mean(), 2 / np.sqrt(5)))
    own = jf.fit_likelihood(
        lambda x, m, s: -np.log(s) - ((x - m) / s) ** 2 / 2, x, start={"m": 5, "s": 2}
    )
    assert_allclose(own.confint()["m"], stats.t.interval(0.95, 4, x.mean(), stats.sem(x)), 1e-6)
    arrived = pickle.loads(pickle.dumps(own))
    assert arrived.confint() == own.confint(method="wald")


def test_small_and_heavily_censored_weibull_samples():
    lives, b10 = 100 * RNG.weibull(1.7, (2, 1000, 64)), 100 * (-np.log(0.9)) ** (1 / 1.7)
    lives[0, :, 5:] = np.nan
    limits = np.array([np.inf, 30])[:, None, None]
    with quietly():
        fit = jf.fit_distribution(
            "weibull", np.minimum(lives, limits), right_censored=lives > limits
        )
    ends, life = fit.confint(), fit.b_life(10)
    survival = fit.confint(of=lambda p: np.exp(-((200 / p["scale"]) ** p["shape"])))
    for among in fit.ok & (np.arange(2)[:, None] == np.arange(2)[:, None, None]):
        assert_covers(ends["scale"], 100, among)
        assert_covers(ends["shape"], 1.7, among)
        assert_covers(life, b10, among)
        assert_covers(survival, np.exp(-(2**1.7)), among)
    assert np.nanmin(survival) >= 0
    assert np.nanmax(survival) <= 1


def test_the_hundred_year_level_from_thirty_maxima():
    truth = jf.distribution("gev", loc=100, scale=30, shape=0.1)
    with quietly():
        fit = jf.fit_distribution("gev", truth.sample(30000, seed=0).reshape(-1, 30))
    assert_covers(fit.return_level(100), truth.quantile(0.99), fit.ok)


def test_a_threshold_at_which_the_density_is_steep():
    x = 10 + 100 * RNG.weibull(1.2, (400, 64))
    with quietly():
        fit = jf.fit_distribution("weibull3", x)
    ends = fit.confint()["loc"]
    assert_covers(ends, 10, fit.ok)
    assert (ends[1] <= x.min(axis=1))[fit.ok].all()


def test_a_threshold_at_which_the_density_jumps():
    fit = jf.fit_distribution("pareto", 2 * (1 + RNG.pareto(3, (2000, 20))))
    assert_covers(fit.confint()["scale"], 2)


def test_an_ec50_is_positive():
    ec50, hill = 10 ** RNG.uniform(-7.5, -5.5, (300, 1)), RNG.uniform(0.8, 3, (300, 1))
    y = 5 + 95 / (1 + (DOSE / ec50) ** hill) + RNG.normal(0, 7, (300, 8))
    with quietly():
        fit = jf.fit_curve("dose_response", DOSE, y)
    ends = fit.confint()["ec50"]
    assert not (ends[0] < 0).any()
    assert_covers(ends, ec50[:, 0], fit.ok)


def test_beside_an_active_bound():
    x = np.linspace(5, 6, 20)
    y = 2 * x + 0.3 + RNG.normal(0, 0.2, (1000, 20))
    fit = jf.fit_curve("linear", x, y, bounds={"B": (0, None)})
    slope, held = fit.confint()["A"], fit.status == jf.Status.AT_BOUND
    assert held.mean() > 0.3
    # With the truth so near the bound, an interval can miss on one side only.
    assert_covers(slope, 2, most=0.975)
    assert_covers(fit.confidence_band(0.0), 0.3, most=0.975)
    row = np.argmax(held)
    rest = y[row] - slope[0][row] * x
    rise = np.square(rest - max(rest.mean(), 0)).sum() / fit.rss[row] - 1
    assert_allclose(18 * rise, stats.t.ppf(0.975, 18) ** 2, 1e-6)


def test_a_curve_gets_wald_s_interval_where_that_is_the_profile_s():
    quiet, noisy = (peaks(50, noise=noise) for noise in (0.01, 0.8))
    fit = jf.fit_curve(PEAK, X, np.concatenate([quiet, noisy]), start=START)
    found, wald, profile = (
        np.array(list(fit.confint(method=method).values())) for method in (None, "wald", "profile")
    )
    assert_allclose(found[..., :50], wald[..., :50], 1e-12)
    width = np.diff(profile, axis=1)
    assert np.max(np.abs(found - profile) / width) < 0.02
    assert np.max(np.abs(wald - profile) / width) > 0.1
    assert_allclose(list(fit[77].confint().values()), found[..., 77], 1e-6)


def test_a_band_keeps_to_the_range_of_the_curve_beyond_the_data():
    at, y = np.array([-10.0, 0, 10]), expit(1.5 * X) + RNG.normal(0, 0.08, (500, 64))
    fit = jf.fit_curve("1/(1 + exp(-k*(x - m)))", X, y, start={"k": 1, "m": 0})
    _, lower, upper = fit.confidence_band(at)
    assert lower.min() > 0
    assert upper.max() < 1
    assert_covers((lower, upper), expit(1.5 * at))


def test_an_exponential_in_calendar_years_has_about_wald_s_intervals():
    years, rates = np.arange(2000.0, 2012), np.array([[-0.05], [0.05], [0.2]])
    y = 10 * np.exp(-rates * (years - 2000)) + RNG.normal(0, 0.2, (3, 12))
    fit = jf.fit_curve("natural_exponential", years, y)
    for ends in (
        lambda m: fit.confint(method=m)["B"],
        lambda m: fit.confidence_band(years, method=m)[1:],
    ):
        assert_allclose(np.subtract(*ends(None)), np.subtract(*ends("wald")), 0.1)


def test_a_truncated_sample_that_may_be_exponential_has_open_ends():
    x = stats.truncnorm(0.5, np.inf).rvs((100, 15), random_state=0)
    with quietly():
        fit = jf.fit_distribution("normal", x, truncate=(0.5, None))
    at_limit = -15 * (np.log(x.mean(axis=1) - 0.5) + 1)
    is_open = 2 * (fit.loglik - at_limit) < stats.chi2.ppf(0.95, 1)
    upper = fit.confint(method="profile")["sd"][1]
    assert_array_equal(np.isinf(upper)[fit.ok], is_open[fit.ok])
    assert not np.isnan(upper[fit.ok]).any()


def test_sandwich_errors_carry_over_to_the_profile():
    x = np.linspace(0, 1, 64)
    y = 2 * x + 0.1 + RNG.normal(0, 1, (1000, 64)) * (0.02 + 0.5 * x**4)
    fit = jf.fit_curve("linear", x, y, stderr="sandwich", bounds={"B": (-5, None)})
    assert_allclose(fit.confint()["A"], fit.confint(method="wald")["A"], 1e-9)
    assert_covers(fit.confint()["A"], 2)


@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
def test_no_failures_give_one_sided_intervals(unit):
    hours = unit * np.linspace(100, 500, 10)
    with quietly():
        fit = jf.fit_distribution("weibull", hours, right_censored=True, fixed={"shape": 2})
    for method, drop in ((None, -np.log(0.05)), ("profile", stats.chi2.ppf(0.95, 1) / 2)):
        scale = np.sqrt(np.square(hours).sum() / drop)
        assert_allclose(fit.confint(method=method)["scale"], (scale, np.inf), 1e-4)
    life = fit.b_life(10, method="profile")
    assert_allclose(life, (np.nan, scale * np.sqrt(-np.log(0.9)), np.inf), 1e-4)


def test_no_failures_of_an_exponential_life():
    with quietly():
        fit = jf.fit_distribution("exponential", np.full(10, 1000.0), right_censored=True)
    assert_allclose(fit.confint()["rate"], (0, -np.log(0.05) / 1e4), 1e-4)


def test_no_failures_say_nothing_of_a_free_shape_and_no_spread_nothing_at_all():
    with quietly():
        fit = jf.fit_distribution(
            "weibull", np.full((2, 64), 5.0), right_censored=[[True], [False]]
        )
    assert np.isnan(list(fit.confint().values())).all()


def test_no_events_give_the_rule_of_three():
    ends = jf.fit_distribution("bernoulli", np.zeros(30)).confint()["p"]
    assert_allclose(ends, (0, 1 - 0.05 ** (1 / 30)), 1e-6)


def test_a_category_without_events_leaves_the_other_its_interval():
    data = {"x": np.repeat([1.0, 0], 4)}
    with quietly():
        fit = jf.fit_distribution(
            "poisson", [0, 0, 0, 0, 1, 4, 2, 3], data=data, formulas={"rate": "~ x"}
        )
    ends, needed = fit.confint(), stats.chi2.ppf(0.95, 1) / 2

    def drop(log_rate):
        return 4 * np.exp(log_rate) - 10 - 10 * (log_rate - np.log(2.5)) - needed

    expected = [optimize.brentq(drop, np.log(2.5), far) for far in (-3, 3)]
    assert_allclose(ends["rate:Intercept"], expected, 1e-4)
    assert_allclose(ends["rate:x"], (-np.inf, np.log(np.expm1(needed / 10))), 1e-4)


@pytest.mark.exhaustive
def test_a_life_test_in_which_one_supplier_has_no_failures():
    data = {"heat": np.tile([28.0, 30, 32], 21), "new": np.repeat([0.0, 0, 1], 21)}
    lives = np.exp(0.67 * data["heat"] - 12.6) * RNG.weibull(2.2, 63)
    running = (lives > 2000) | (data["new"] > 0)

    def fit(rows, formula):
        return jf.fit_distribution(
            "weibull",
            np.where(running, 2000, lives)[rows],
            right_censored=running[rows],
            data={name: column[rows] for name, column in data.items()},
            formulas={"scale": formula},
        ).confint(method="profile")

    with quietly():
        both, old = fit(slice(None), "~ heat + new"), fit(slice(42), "~ heat")
    assert_close(both, old, 1e-4)
    assert 0 < both["scale:new"][0] < both["scale:new"][1] == np.inf


def test_a_profile_leaves_a_bound_of_the_caller_s():
    fit = jf.fit_distribution(
        "weibull", [500.0] * 10, right_censored=True, fixed={"shape": 2}, bounds={"scale": (1, 1e4)}
    )
    lower = 500 / np.sqrt(stats.chi2.ppf(0.95, 1) / 20 + (500 / 1e4) ** 2)
    assert_allclose(fit.confint(method="profile")["scale"], (lower, 1e4), 1e-6)


def test_a_quantile_beyond_the_data_has_no_interval():
    y, tau = 2 * X + RNG.normal(size=(3, 1000, 64)), np.array([[0.75], [0.99], [0.005]])
    with pytest.warns(jf.FitWarning, match="2,000 of 3,000.*beyond the data"):
        fit = jf.fit_curve("linear", X, y, loss="quantile", tau=tau)
    with pytest.warns(jf.FitWarning, match="2,000 of 3,000 fits have no intervals, since the quan"):
        lower, upper = fit.confint()["B"]
    assert np.isnan([lower[1:], upper[1:]]).all()
    assert_covers((lower[0], upper[0]), stats.norm.ppf(0.75))
    assert np.isfinite(fit.confint(method="wald")["B"]).all()


def test_an_estimator_without_errors_points_to_the_bootstrap():
    fit = jf.fit_distribution("normal", RNG.normal(size=30), method="moments")
    with pytest.warns(jf.FitWarning, match='use method="bootstrap"'):
        assert np.isnan(fit.confint()["mean"]).all()


def test_without_its_data_a_fit_gives_wald_s():
    fit = jf.fit_distribution("normal", RNG.normal(size=(3, 5)))
    wald = fit.confint(method="wald")["sd"]
    assert_array_equal(jax.tree.map(lambda leaf: leaf, fit).confint()["sd"], wald)

    large = RNG.normal(size=(40_000, 30))
    fit = jf.fit_distribution("normal", large)[:3]
    large[0] = 0
    with pytest.warns(jf.FitWarning, match="Wald's intervals.*changed since the fit"):
        assert_array_equal(fit.confint()["sd"], fit.confint(method="wald")["sd"])
