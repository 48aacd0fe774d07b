"""Closed forms of samples with missing values, which are worked out with nothing compiled."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from support import compilations

import jaxfit as jf

# scipy's estimates in our parameters, and its distribution of those.
PEERS = {
    "normal": (stats.norm.fit, stats.norm),
    "laplace": (stats.laplace.fit, stats.laplace),
    "exponential": (lambda x: (1 / x.mean(),), lambda rate: stats.expon(0, 1 / rate)),
    "lognormal": (
        lambda x: stats.norm.fit(np.log(x)),
        lambda mean, sd: stats.lognorm(sd, 0, np.exp(mean)),
    ),
    "pareto": (
        lambda x: stats.pareto.fit(x, floc=0)[::-2],
        lambda scale, shape: stats.pareto(shape, 0, scale),
    ),
}


def with_gaps(layout):
    x = np.random.default_rng(0).uniform(1, 9, (4, 12))
    x[:, 9:] = np.nan
    if layout == "scattered":
        x[0, 0] = x[1, 3] = x[1, 4] = x[2, 8] = np.nan
        x[3, 11] = 2
    return x


@pytest.mark.parametrize("layout", ["padded", "scattered"])
@pytest.mark.parametrize("family", PEERS)
def test_missing_values_are_left_out(family, layout, pytestconfig):
    x, (estimate, member) = with_gaps(layout), PEERS[family]
    rows = [row[~np.isnan(row)] for row in x]
    with compilations() as seen:
        fits = jf.fit_distribution(family, x), jf.fit_distribution(family, rows)
    assert not seen or pytestconfig.getoption("--compiled")
    for fit in fits:
        assert_array_equal(fit.n_obs, list(map(len, rows)))
        for one, row in zip(fit, rows, strict=True):
            assert_allclose(list(one.params.values()), estimate(row))
            assert_allclose(one.loglik, member(*estimate(row)).logpdf(row).sum())
            assert_allclose(one.cov, jf.fit_distribution(family, row).cov)


def test_blocks_on_several_threads_keep_their_places():
    x = np.random.default_rng(0).exponential(np.arange(1, 20_001)[:, None], (20_000, 40))
    x[9_000, 5] = np.nan
    assert_allclose(jf.fit_distribution("exponential", x).params["rate"], 1 / np.nanmean(x, axis=1))
