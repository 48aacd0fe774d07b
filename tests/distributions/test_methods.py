"""The estimators other than maximum likelihood."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from peers import PEERS, known
from scipy import integrate, optimize, stats
from support import assert_close

import jaxfit as jf

RNG = np.random.default_rng(0)
COUNTS = RNG.integers(0, 4, 40)


def sample(family, *truth, count=3):
    return PEERS[family].frozen(*truth).rvs(size=(count, 40), random_state=0).astype(float)


def frozen(family, fit):
    return PEERS[family].frozen(*fit.params.values())


@pytest.mark.parametrize(
    ("family", "truth", "orders"),
    [
        ("gev", (1e6, 3e5, 0.1), "mvs"),
        ("weibull", (1e-6, 2), "mv"),
        ("loglogistic", (3, 1.5), "mv"),
        ("student_t", (0, 1, 3), "mvk"),
        ("negative_binomial", (5, 1), "mv"),
        ("binomial", (0.3,), "m"),
    ],
)
def test_moments_are_matched(family, truth, orders):
    x = sample(family, *truth)
    fit = jf.fit_distribution(family, x, method="moments", weights=COUNTS, **known(family))
    x = np.repeat(x, COUNTS, axis=1)
    wanted = {"m": x.mean(1), "v": x.var(1, ddof=1), "s": stats.skew(x, 1, False)}
    wanted["k"] = np.maximum(stats.kurtosis(x, 1, bias=False), 0)
    found = np.reshape(frozen(family, fit).stats(orders), (len(orders), -1))
    assert_allclose(np.nan_to_num(found), [wanted[order] for order in orders], 1e-7)
    assert np.isnan(list(fit.stderr.values())).all()
    assert "bootstrap" in repr(fit)


def test_moments_on_a_bound_with_a_fixed_value_and_with_no_solution():
    x = RNG.binomial(6, 0.5, (2, 40))
    fit = jf.fit_distribution("negative_binomial", x, method="moments", weights=COUNTS)
    assert (fit.status == jf.Status.AT_BOUND).all()
    assert_close(fit.params, {"mean": np.average(x, 1, COUNTS), "size": np.inf}, 1e-10)
    fit = jf.fit_distribution("normal", x, method="population_moments", fixed={"mean": 0})
    assert_allclose(fit.params["sd"], x.std(axis=1))
    with pytest.warns(jf.FitWarning, match="no weibull3 distribution has this sample's moments"):
        jf.fit_distribution(
            "weibull3", -sample("lognormal", 0, 1), method="lmoments", weights=COUNTS
        )


@pytest.mark.parametrize(
    ("family", "truth"),
    [
        ("gev", (100, 30, 0.2)),
        ("genpareto", (1e-5, -0.2)),
        ("weibull3", (2, 1.5, -7)),
        ("gamma", (0.7, 1e5)),
        ("lognormal", (1, 0.5)),
        ("pareto", (2, 4)),
        ("fwe", (0.5, 1)),
    ],
)
def test_lmoments_are_matched(family, truth):
    x = sample(family, *truth)
    fit = jf.fit_distribution(family, x, method="lmoments", weights=COUNTS)[0]
    member, wanted = frozen(family, fit), stats.lmoment(np.repeat(x[0], COUNTS), standardize=False)
    for order in range(len(truth)):
        legendre = np.polynomial.Legendre.basis(order, (0, 1))
        found = integrate.quad(
            lambda p, weight=legendre: member.ppf(p) * weight(p), 0, 1, epsabs=0, epsrel=1e-8
        )
        assert_allclose(found[0], wanted[order], 1e-6)


def test_log_pearson_matches_the_moments_of_the_logarithms():
    x = sample("lognormal", 5, 1)
    fit, logs = jf.fit_distribution("logpearson3", x, method="moments"), np.log10(x)
    expected = {"mean": logs.mean(1), "sd": logs.std(1, ddof=1), "skew": stats.skew(logs, 1, False)}
    assert_close(fit.params, expected, 1e-9)


def assert_minimum(objective, fit):
    params = np.array(list(fit.params.values()))
    options = {"xatol": 1e-9, "fatol": 1e-13}
    best = optimize.minimize(
        lambda r: objective(*params * r), [1.0] * len(params), method="Nelder-Mead", options=options
    )
    assert_allclose(best.x, 1, 2e-6)
    assert_allclose(fit.objective, objective(*params), 1e-9)


def test_spacings_with_ties_where_the_likelihood_is_unbounded():
    x = np.round(sample("weibull3", 20, 0.7, 100), 0)
    fit = jf.fit_distribution("weibull3", x, method="spacings", weights=COUNTS)[0]
    values, ties = np.unique(np.repeat(x[0], COUNTS), return_counts=True)

    def objective(scale, shape, loc):
        spacings = np.diff(stats.weibull_min.cdf(values, shape, loc, scale), prepend=0, append=1)
        return -np.append(ties, 1) @ np.log(np.maximum(spacings, 1e-300))

    assert fit.params["shape"] < 1
    assert_minimum(objective, fit)


def test_a_far_truncation_leaves_plotted_values_censored():
    x = sample("exponential", 0.5)
    seen = {"sample": np.minimum(x, 2), "right_censored": x > 2, "method": "probability_plot"}
    fit = jf.fit_distribution("exponential", **seen, truncate=(None, 1e3))
    assert_close(fit.params, jf.fit_distribution("exponential", **seen).params)


def test_moments_need_one_number_of_trials():
    with pytest.raises(ValueError, match="cannot take a number of trials for each"):
        jf.fit_distribution("binomial", [1, 2, 3], trials=[4, 5, 6], method="moments")


def test_spacings_with_censoring_and_truncation():
    x = 2 + sample("exponential", 0.5)
    fit = jf.fit_distribution(
        "exponential", np.minimum(x, 5), right_censored=x > 5, truncate=(2, None), method="spacings"
    )[0]

    def objective(rate):
        survival = np.exp(-rate * (np.sort(x[0][x[0] <= 5]) - 2))
        return 3 * rate * (x[0] > 5).sum() - np.log(-np.diff(survival, prepend=1, append=0)).sum()

    assert_minimum(objective, fit)


@pytest.mark.parametrize(
    ("method", "positions", "a"), [("probability_plot", "weibull", 0), ("cdf", 0.3, 0.3)]
)
def test_least_squares_on_plotting_positions_with_counts_and_censoring(method, positions, a):
    x, censored = sample("weibull", 10, 2), RNG.random((3, 40)) < 0.3
    options = {"method": method, "positions": positions, "weights": COUNTS}
    fit = jf.fit_distribution("weibull", x, right_censored=censored, **options)[0]
    order = np.argsort(np.repeat(x[0], COUNTS))
    x, censored = (np.repeat(array[0], COUNTS)[order] for array in (x, censored))
    ranks, n = [0], len(x)
    for index in np.flatnonzero(~censored):
        ranks.append(ranks[-1] + (n + 1 - ranks[-1]) / (1 + n - index))
    scale_of = stats.norm.ppf if method == "probability_plot" else np.asarray
    plotted = scale_of((np.array(ranks[1:]) - a) / (n + 1 - 2 * a))

    def objective(scale, shape):
        return np.square(
            scale_of(stats.weibull_min.cdf(x[~censored], shape, 0, scale)) - plotted
        ).sum()

    assert_minimum(objective, fit)
    peer = frozen("weibull", fit)
    assert_allclose(fit.loglik, np.where(censored, peer.logsf(x), peer.logpdf(x)).sum())


@pytest.mark.exhaustive
def test_spacings_have_a_derivative_where_the_likelihood_has_a_corner():
    x, change = np.random.default_rng(0).normal(size=(2, 30)) * [[1], [1e-5]]

    def scale(x):
        return jf.fit_distribution("laplace", x, method="spacings", search=False).params["scale"]

    with jax.enable_x64():
        found = np.asarray(jax.jit(jax.grad(scale))(x)) @ change
    assert_allclose(found, (scale(x + change) - scale(x - change)) / 2, rtol=1e-4)
