"""The pure objectives."""

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import jaxfit as jf
from jaxfit.objectives import loglik, residual_loss

LOWER = np.array([1.0, 2.0, 0.5, -np.inf, np.nan])
UPPER = np.array([1.0, np.inf, 1.5, 2.0, np.nan])


def expected(scale):
    peer = stats.weibull_min(2, scale=scale)
    found = np.log(np.where(LOWER == UPPER, peer.pdf(LOWER), peer.cdf(UPPER) - peer.cdf(LOWER)))
    return np.nan_to_num(found)


def ours(scale):
    return loglik("weibull", jf.Intervals(LOWER, UPPER), {"scale": scale, "shape": 2})


def test_a_censored_log_likelihood_with_a_scale_for_each_observation():
    scale = np.linspace(1, 3, 5)
    assert_allclose(ours(scale), expected(scale))
    slopes = jax.jit(jax.grad(lambda scale: ours(scale).sum()))(scale)
    assert_allclose(slopes, (expected(scale + 1e-6) - expected(scale - 1e-6)) / 2e-6, 1e-4)


def test_an_invalid_value_raises_or_under_a_trace_is_nan():
    def values(sample):
        return loglik("exponential", sample, {"rate": 2}, weights=3)

    with pytest.raises(ValueError, match=r"sample\[1\] = -1 is outside the support"):
        values(np.array([1.0, -1.0]))
    assert_allclose(jax.vmap(values)(np.array([1.0, -1.0])), [3 * (np.log(2) - 2), np.nan], 1e-6)


def test_residual_losses():
    r = np.array([-3, -0.2, 0, 1.5, np.nan])
    known = np.nan_to_num(r)
    assert_allclose(residual_loss(r, 0, "huber", loss_scale=0.5), 2 * special.huber(0.5, known))
    assert_allclose(residual_loss(r, 0, "quantile", tau=0.9), [0.3, 0.02, 0, 1.35, 0])
    slopes = jax.grad(lambda r: residual_loss(r, 0, "huber", loss_scale=0.5).sum())(r)
    assert_allclose(slopes, 2 * np.clip(known, -0.5, 0.5), 1e-6)
    assert np.isnan(residual_loss(1, np.nan))
    with pytest.raises(ValueError, match="needs loss_scale"):
        residual_loss(r, 0, "cauchy")


def test_series_in_different_orders_are_refused():
    y = pd.Series([1.0, 2, 4])
    assert_allclose(residual_loss(y, y + 2), 4)
    with pytest.raises(ValueError, match="curve has the index of y in another order"):
        residual_loss(y, y[::-1])
    with pytest.raises(ValueError, match="mean has the index of sample in another order"):
        loglik("normal", y, {"mean": y[::-1], "sd": 1})
