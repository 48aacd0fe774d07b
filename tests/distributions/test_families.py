"""The built-in families."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats
from support import assert_close, assert_expected, assert_same_fit, cases, quietly, reference_cases

import jaxfit as jf

OURS = ("normal", "weibull", "fwe", "poisson")
CASES = [
    param
    for param in cases("worked_examples.json", "family")
    + cases("hard_samples.json", "family")
    + reference_cases("public_data.json", "family")
    if param.values[0] is None
    or (param.values[0]["family"] in OURS and "formulas" not in param.values[0])
]


@pytest.mark.parametrize("case", CASES)
def test_reference_sample(case):
    with quietly():
        fit = jf.fit_distribution(
            case["family"],
            case["data"],
            right_censored=case.get("censored"),
            weights=case.get("weights"),
        )
    expect = case["expect"]
    if case["name"] == "weibull_all_censored":
        assert fit.status == jf.Status.NO_OPTIMUM
    elif case["name"] == "fwe_mu_on_boundary":
        # This answer is given to six decimals.
        assert (fit.status, fit.params["mu"]) == (jf.Status.AT_BOUND, 0)
        assert_allclose(
            [fit.params["sigma"], fit.loglik],
            [expect["params"]["sigma"], expect["loglik"]],
            atol=1e-6,
        )
        assert np.isnan(fit.stderr["mu"])
    else:
        assert_expected(fit, expect)
        assert_close(fit.confint(), expect.get("wald_log95", {}))


class Fwe:
    def __init__(self, mu, sigma):
        self.mu, self.sigma = mu, sigma

    def logsf(self, x):
        return -np.exp(self.mu * x - self.sigma / x)

    def logpdf(self, x):
        return np.log((self.mu + self.sigma / x**2) * -self.logsf(x)) + self.logsf(x)

    def rvs(self, size, random_state):
        z = np.log(random_state.exponential(size=size))
        return (z + np.sqrt(z**2 + 4 * self.mu * self.sigma)) / (2 * self.mu)


PEERS = {
    "normal": (stats.norm, (10, 2)),
    "weibull": (lambda scale, shape: stats.weibull_min(shape, scale=scale), (10, 1.5)),
    "fwe": (Fwe, (0.5, 1.0)),
    "poisson": (stats.poisson, (6,)),
}


def censored_samples(family, count):
    rng, (peer, truth) = np.random.default_rng(0), PEERS[family]
    values, ends = (peer(*truth).rvs(size=(count, 64), random_state=rng) for _ in range(2))
    return np.minimum(values, ends + 1), values > ends + 1


@pytest.mark.parametrize("family", OURS)
def test_censored_fits_against_scipys_likelihood(family):
    (peer, truth), (x, censored) = PEERS[family], censored_samples(family, 2000)
    fit = jf.fit_distribution(family, x, right_censored=censored)

    def loglik(params):
        frozen = peer(*params)
        density = frozen.logpmf if family == "poisson" else frozen.logpdf
        return np.where(censored[0], frozen.logsf(x[0]), density(x[0])).sum()

    params = np.array(list(fit[0].params.values()))
    best = optimize.minimize(
        lambda p: -loglik(p), truth, method="Nelder-Mead", options={"xatol": 1e-9, "fatol": 1e-13}
    )
    steps = np.diag(1e-4 * params)
    hessian = [
        [
            sum(s * t * loglik(params + s * u + t * v) for s in (1, -1) for t in (1, -1))
            / (4 * u.sum() * v.sum())
            for u in steps
        ]
        for v in steps
    ]
    assert_allclose(params, best.x, 1e-6)
    assert_allclose(fit.loglik[0], loglik(params), 1e-12)
    assert_allclose(fit.cov[0], -np.linalg.inv(hessian), 1e-4)
    assert fit.ok.all()
    for value, (lower, upper) in zip(truth, fit.confint().values(), strict=True):
        assert 0.925 < np.mean((lower < value) & (value < upper)) < 0.97


@pytest.mark.parametrize(
    ("family", "powers"), [("normal", (1, 1)), ("weibull", (1, 0)), ("fwe", (-1, 1))]
)
def test_units_do_not_matter(family, powers):
    (x, censored), units = censored_samples(family, 1), 10.0 ** np.arange(-12, 13, 3)
    fit = jf.fit_distribution(family, x * units[:, None], right_censored=np.tile(censored, (9, 1)))
    for name, power in zip(fit.names, powers, strict=True):
        assert_allclose(fit.params[name] / units**power, fit.params[name][4], 1e-9)
        assert_allclose(fit.stderr[name] / units**power, fit.stderr[name][4], 1e-6)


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
    x, censored = censored_samples("weibull", 6)
    censored[1], x[2], x[3, 7], x[4, 1:] = True, 3.0, 0, np.nan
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
    x, censored = censored_samples("weibull", 1)
    fit = jf.fit_distribution(
        "weibull", x[0], right_censored=censored[0], fixed={"shape": 1}, start={"scale": 1e-300}
    )
    scale, events = x.sum() / (~censored).sum(), (~censored).sum()
    assert_close(fit.params, {"scale": scale, "shape": 1})
    assert_close(fit.stderr, {"scale": scale / np.sqrt(events), "shape": 0})
    assert fit.confint()["shape"] == (1, 1)
