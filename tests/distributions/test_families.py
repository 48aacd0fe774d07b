"""Every family fitted to random truths in random units, against scipy's likelihood."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from peers import COUNTS, PEERS, assert_maximum, known, loglik
from scipy import optimize, stats
from support import assert_close, compilations, quietly

import jaxfit as jf

CORNERED = ("laplace", "pareto")
MOVING_END = ("weibull3", "pearson3", "logpearson3", "gev", "genpareto")
ONE_OF_EACH_KIND = ("weibull", "genpareto", "geometric", "pareto")


def draw(family, count, seed=0):
    """Truths, their scipy distributions, and samples of 20 to 64 values."""
    rng, peer = np.random.default_rng(seed), PEERS[family]
    truths = peer.in_unit(peer.truths(rng, count), 10 ** rng.uniform(-9, 9, count))
    frozen = peer.frozen(*(truth[:, None] for truth in truths))
    x = frozen.rvs(size=(count, 64), random_state=rng).astype(float)
    return truths, frozen, np.where(np.arange(64) < rng.integers(20, 65, (count, 1)), x, np.nan)


@pytest.mark.parametrize("family", PEERS)
def test_plain_samples(family):
    truths, _, x = draw(family, 100)
    with quietly():
        fit = jf.fit_distribution(family, x, **known(family))
    assert set(fit.status) <= {jf.Status.OK, jf.Status.AT_BOUND, jf.Status.NO_OPTIMUM}
    assert fit.ok.mean() >= (0.8 if family in MOVING_END else 1)
    assert (fit.loglik >= loglik(family, truths, x))[fit.ok].all()
    if family not in CORNERED:
        assert_maximum(family, fit, [x])


@pytest.mark.parametrize(
    "family",
    [pytest.param(f, marks=() if f in ONE_OF_EACH_KIND else pytest.mark.exhaustive) for f in PEERS],
)
def test_censored_truncated_and_counted_samples(family):
    """All kinds of observation in one sample, each with a truncation of its own."""
    (truths, frozen, x), rng = draw(family, 6), np.random.default_rng(1)
    x = frozen.rvs(size=x.shape, random_state=rng).astype(float)
    low = np.where(rng.random(x.shape) < 0.7, -np.inf, frozen.ppf(0.1) - (family in COUNTS))
    high = np.where(rng.random(x.shape) < 0.7, np.inf, frozen.ppf(0.95))
    x = np.where((x > low) & (x <= high), x, np.nan)
    a, b = frozen.ppf(0.4), frozen.ppf(0.7)
    exact = (rng.random(x.shape) < 0.6) | np.isnan(x)
    lower = np.where(exact, x, np.select([x <= a, x <= b], [-np.inf, a], b))
    upper = np.where(exact, x, np.select([x <= a, x <= b], [a, b], np.inf))
    counts = rng.integers(0, 4, 64)
    with quietly():
        fit = jf.fit_distribution(
            family,
            jf.Intervals(lower, upper),
            truncate=(low, high),
            weights=counts,
            search=False,
            **known(family),
        )
    observed = [np.where(exact, x, np.maximum(lower, low)), np.minimum(upper, high), low, high]
    repeated = [np.repeat(array, counts, axis=-1) for array in observed]
    assert fit.ok.sum() >= (4 if family in MOVING_END else 6)
    assert (fit.n_obs == ~np.isnan(x) @ counts).all()
    assert (fit.loglik >= loglik(family, truths, *repeated))[fit.ok].all()
    assert_allclose(
        fit.loglik[fit.ok], loglik(family, fit.params.values(), *repeated)[fit.ok], 1e-7
    )
    if family not in CORNERED:
        assert_maximum(family, fit, repeated)


@pytest.mark.parametrize("family", ["gev", "pearson3", "weibull3", "genpareto"])
def test_no_optimum_means_that_a_free_search_finds_none(family):
    _, _, x = draw(family, 600, seed=1)
    x[:, 20:] = np.nan
    with quietly():
        fit = jf.fit_distribution(family, x)
    start, limit = jf.start_values(family, x), {"gev": -1, "genpareto": -1}.get(family)
    failed = np.flatnonzero(~fit.ok)
    assert len(failed) >= 3
    for i in failed[:3]:
        first = np.array([value[i] for value in start.values()])

        def objective(relative, i=i, first=first):
            return np.nan_to_num(-loglik(family, first * relative, x[i, :20]), nan=1e9, posinf=1e9)

        end = first * optimize.minimize(objective, np.ones_like(first), method="Nelder-Mead").x
        if limit:
            assert end[-1] < limit
        else:
            assert abs(end[2]) > 2 if family == "pearson3" else not 1 < end[1] < 100


def test_bounds_and_fixed_values_with_a_moving_end():
    _, _, x = draw("gev", 40)
    with quietly():
        free = jf.fit_distribution("gev", x)
    fit = jf.fit_distribution("gev", x, bounds={"shape": (-0.5, 0.5)})
    inside = free.ok & (np.abs(free.params["shape"]) < 0.5)
    assert (fit.status == np.where(inside, jf.Status.OK, jf.Status.AT_BOUND)).all()
    assert_close(fit[inside].params, free[inside].params)
    assert_close(fit[inside].stderr, free[inside].stderr, 1e-5)
    fixed = jf.fit_distribution("gev", x, fixed={"shape": fit.params["shape"]})
    assert_close(fixed.params, fit.params)


def test_laplace_uses_the_expected_information():
    x = np.random.default_rng(0).laplace(3, 2, (1000, 64))
    fit = jf.fit_distribution("laplace", x)
    scale = np.abs(x - np.median(x, axis=1, keepdims=True)).mean(axis=1)
    assert_close(fit.params, {"loc": np.median(x, axis=1), "scale": scale}, 1e-12)
    assert_close(fit.stderr, {"loc": scale / 8, "scale": scale / 8}, 1e-12)

    # Values that are censored above the median leave it as it is.
    x = x[:50, :63]
    limit = np.quantile(x, 0.8, axis=1, keepdims=True)
    fit = jf.fit_distribution("laplace", np.minimum(x, limit), right_censored=x > limit)
    assert_allclose(fit.params["loc"], np.median(x, axis=1), 1e-7)
    assert_allclose(fit.stderr["loc"], fit.params["scale"] / np.sqrt(63), 0.01)


def test_the_pareto_threshold_is_on_its_bound():
    x = stats.pareto.rvs(2.5, scale=3, size=(2, 64), random_state=0)
    shape = 1 / np.log(x / x.min(axis=1, keepdims=True)).mean(axis=1)
    for options in ({}, {"right_censored": x < 0}):
        fit = jf.fit_distribution("pareto", x, **options)
        assert (fit.status == jf.Status.AT_BOUND).all()
        assert (fit.params["scale"] == x.min(axis=1)).all()
        assert_close(fit.stderr, {"scale": np.nan, "shape": shape / 8})


def test_wald_intervals_cover():
    rng = np.random.default_rng(0)
    values, ends = 10 * rng.weibull(1.5, (2, 2000, 64))
    fit = jf.fit_distribution("weibull", np.minimum(values, ends), right_censored=values > ends)
    for truth, (lower, upper) in zip((10, 1.5), fit.confint(method="wald").values(), strict=True):
        assert 0.925 < np.mean((lower < truth) & (truth < upper)) < 0.97


def test_float32_and_a_trace_agree_with_a_plain_call():
    x = stats.genextreme.rvs(-0.1, 100, 30, size=(20, 64), random_state=0)
    plain, narrow = jf.fit_distribution("gev", x), jf.fit_distribution("gev", x, dtype="float32")
    for name in plain.names:
        assert (np.abs(narrow.params[name] - plain.params[name]) < 0.02 * plain.stderr[name]).all()
    level = jax.jit(lambda x: jf.fit_distribution("lognormal", x).quantile(0.99))(x)
    assert_allclose(level, jf.fit_distribution("lognormal", x).quantile(0.99), 1e-5)


@pytest.mark.parametrize("family", PEERS)
def test_a_first_fit_and_its_distribution_compile_nothing(family):
    x = draw(family, 1)[2][0]
    censored = (np.arange(64) % 7 == 0) & ((x < 1) | (family not in ("bernoulli", "binomial")))
    with compilations() as seen, quietly():
        jf.fit_distribution(family, x, right_censored=censored, **known(family))
        fit = jf.fit_distribution(family, x, **known(family))
        trials = {"n": known(family)["trials"]} if family == "binomial" else {}
        member = jf.distribution(family, **fit.params, **trials)
        member.moments()
        member.hazard(member.sample(10, seed=0))
    assert not seen
