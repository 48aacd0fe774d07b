"""Holding a fit against its sample."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

import jaxfit as jf

RNG = np.random.default_rng(0)
X = RNG.exponential(2, (3, 64))
COUNTS = RNG.integers(0, 4, 64)


def test_distances_with_counts_in_a_ragged_batch():
    rows, counts = [X[0, :40], X[1]], [COUNTS[:40], COUNTS]
    fit = jf.fit_distribution("exponential", rows, weights=counts)
    for found, row, weights in zip(np.transpose(fit.gof()), rows, counts, strict=True):
        x = np.sort(np.repeat(row, weights))
        u, n = stats.expon.cdf(x, 0, x.mean()), len(x)
        ad = -n - np.mean((2 * np.arange(n) + 1) * np.log(u * (1 - u[::-1])))
        peers = stats.kstest(u, "uniform"), stats.cramervonmises(u, "uniform")
        assert_allclose(found, [peers[0].statistic, peers[1].statistic, ad], 1e-9)
    assert "pvalue" not in repr(fit.gof())


def test_kaplan_meier_and_distances_under_censoring():
    ends = np.round(RNG.exponential(4, X.shape), 1) + 0.1
    x, censored = np.minimum(np.round(X, 1) + 0.1, ends), np.round(X, 1) + 0.1 > ends
    fit = jf.fit_distribution("exponential", x, right_censored=censored)[0]
    theirs, ours = stats.ecdf(stats.CensoredData.right_censored(x[0], censored[0])), fit.empirical()
    assert_allclose(ours.x, np.sort(x[0]))
    assert_allclose(
        [ours.cdf, ours.sf], [theirs.cdf.evaluate(ours.x), theirs.sf.evaluate(ours.x)], atol=1e-14
    )

    u = np.linspace(1e-9, 1 - 1e-9 if ours.sf[-1] == 0 else fit.cdf(x[0].max()), 200_000)
    gap = theirs.cdf.evaluate(-np.log1p(-u) / fit.params["rate"]) - u
    integrals = (64 * integrate.trapezoid(gap**2 / weight, u) for weight in (1, u * (1 - u)))
    assert_allclose(fit.gof(), [np.abs(gap).max(), *integrals], 5e-3)


def test_the_empirical_distribution_under_left_censoring_and_late_entry():
    fit = jf.fit_distribution("exponential", [1, 2, 2, 4, np.nan], left_censored=[0, 0, 1, 0, 0])
    assert_allclose(fit.empirical().cdf, [0.5, 0.75, 0.75, 1, np.nan])
    fit = jf.fit_distribution("exponential", [1, 2, 3, 4], truncate=([0, 0, 1.5, 2.5], None))
    assert_allclose(fit.empirical().sf, [1 / 2, 1 / 4, 1 / 8, 0])
    # One that is censored as it enters was never at risk.
    seen = {"right_censored": [0, 0, 0, 1], "truncate": ([0, 0, 0, 2], None)}
    assert_allclose(
        jf.fit_distribution("exponential", [1, 2, 3, 2], **seen).empirical().sf[1], 1 / 3
    )
    fit = jf.fit_distribution("exponential", jf.Intervals([1, 5], [2, 6]))
    with pytest.raises(ValueError, match="quantile_residuals"):
        fit.gof()


def test_a_count_of_at_most_some_number_may_be_that_number():
    fit = jf.fit_distribution("poisson", [1, 2, 2, 2], left_censored=[0, 0, 1, 1])
    assert_allclose(fit.empirical().cdf, [0.5, 1, 1, 1])
    # Likewise, a value that could have been at most 2 was at risk of being 2.
    fit = jf.fit_distribution(
        "poisson", [1, 2, 3], left_censored=[1, 0, 0], truncate=(None, [2, 9, 9])
    )
    assert_allclose(fit.empirical().cdf, [1 / 4, 1 / 2, 1])


def test_a_kernel_density_counts_weights_as_individuals():
    fit = jf.fit_distribution("exponential", X[0], weights=COUNTS)
    for bandwidth in (None, "silverman", 0.3):
        expected = stats.gaussian_kde(np.repeat(X[0], COUNTS), bandwidth)
        assert_allclose(fit.kde(bandwidth)([1, 3]), expected([1, 3]), 1e-12)
    for bandwidth, message in (("scot", "Did you mean 'scott'"), (-1, "must be positive")):
        with pytest.raises(ValueError, match=message):
            fit.kde(bandwidth)


def test_quantile_residuals_are_normal_for_censored_counts():
    k = RNG.geometric(0.4, (200, 64))
    fit = jf.fit_distribution("geometric", np.minimum(k, 4), right_censored=k > 4)
    residuals = fit.quantile_residuals()
    assert residuals.shape == k.shape
    assert stats.kstest(residuals.ravel(), "norm").pvalue > 0.01
    table = fit.gof()
    assert_allclose(table.expected.sum(axis=1), 64)
    assert_allclose(table.observed[:, -1], (k > 4).sum(axis=1))

    flips = jf.distribution("bernoulli", p=0.5).sample(64 * 64, seed=0).reshape(64, 64)
    assert 0.97 < jf.fit_distribution("bernoulli", flips).quantile_residuals(seed=0).std() < 1.03

    exact = jf.fit_distribution("exponential", X)
    assert_allclose(exact.quantile_residuals(), stats.norm.ppf(exact.cdf(X)), 1e-9)


@pytest.mark.parametrize("rate", [0.5, 1, 40])
def test_p_values_of_counts_hold_their_level(rate):
    table = jf.fit_distribution("poisson", RNG.poisson(rate, (2000, 250))).gof()
    assert table.pooled.all() or rate <= 1
    for pvalues in (table.pearson_pvalue, table.g2_pvalue):
        assert 0.03 < np.mean(pvalues < 0.05) < 0.08


def test_frequencies_without_the_zeros():
    fit = jf.fit_distribution("poisson", [1, 2, 3, 4], weights=[50, 30, 12, 8], truncate=(0, None))
    peer, table = stats.poisson(fit.params["rate"]), fit.gof()
    assert_allclose(table.expected, [0, *100 * peer.pmf([1, 2, 3, 4]) / peer.sf(0)])
    assert table.df == 2


def test_the_loglik_on_a_grid():
    fit = jf.fit_distribution("normal", X)
    mean, sd = np.linspace(0, 3, 5), np.array([1.0, 2, -1])
    expected = stats.norm.logpdf(X[:, None, None], mean[:, None], sd[:, None, None]).sum(axis=-1)
    assert_allclose(fit[1].loglik_at({"mean": mean, "sd": sd[:, None]}), expected[1])
    assert_allclose(fit.loglik_at({"mean": mean, "sd": 2}), expected[:, 1])
    assert_allclose(fit.loglik_at({"mean": mean, "sd": sd[:, None, None]}), expected.swapaxes(0, 1))
    assert_allclose(fit.loglik_at({}), fit.loglik)

    own = jf.fit_likelihood(lambda x, rate: np.log(rate) - rate * x, X[0], start={"rate": 1})
    assert_allclose(own.loglik_at({"rate": 2}), 64 * np.log(2) - 2 * X[0].sum())


def test_too_few_cells_leave_no_degrees_of_freedom():
    table = jf.fit_distribution("poisson", [0, 3, 9, 1]).gof()
    assert table.df == 0
    assert np.isnan([table.pearson_pvalue, table.g2_pvalue]).all()


def test_tables_of_large_counts_work_up_to_a_limit():
    fit = jf.fit_distribution("poisson", RNG.poisson([[2e5], [1e8]], (2, 64)))
    table = fit[0].gof()
    near = table.values[-3000:]
    assert_allclose(table.expected[near], 64 * stats.poisson.pmf(near, fit.params["rate"][0]), 1e-6)
    for call in (fit[1].gof, fit[1].gof_pvalues):
        with pytest.raises(ValueError, match="the limit is 2,000,000"):
            call()
    with pytest.raises(ValueError, match=r"the limit is 100,000,000\. Use fewer"):
        fit[0].gof_pvalues(999)
    with pytest.raises(ValueError, match=r"the limit is 40,000,000\. Use a part"):
        fit[np.zeros(300, int)].gof()
