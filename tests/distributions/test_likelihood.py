"""Custom log-likelihoods."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.stats import norm
from numpy.testing import assert_allclose
from support import assert_close

import jaxfit as jf

RNG = np.random.default_rng(0)
X, NOISE = np.linspace(0, 10, 64), RNG.normal(size=64)


def test_normal_samples_from_a_poor_start():
    mean, sd = np.array([[3], [1e4], [0], [-2], [5]]), np.array([[2], [300], [1], [1e-4], [0]])
    x = mean + sd * (NOISE - NOISE.mean())
    x[0, ::5] = np.nan
    with pytest.warns(jf.FitWarning, match="1 NO_OPTIMUM"):
        fit = jf.fit_likelihood(
            lambda obs, mean, sd: norm.logpdf(obs, mean, sd),
            x,
            start={"mean": 0.5, "sd": 1},
            bounds={"sd": (0, None)},
        )[:4]
    spread = np.nanstd(x[:4], axis=1)
    assert_close(fit.params, {"mean": np.nanmean(x[:4], axis=1), "sd": spread}, 1e-8, 1e-12)
    assert_close(
        fit.stderr, {"mean": spread / np.sqrt(fit.n_obs), "sd": spread / np.sqrt(2 * fit.n_obs)}
    )


def test_logistic_regression_and_separation():
    def loglik(obs, a, b):
        eta = a + b * obs["x"]
        return obs["y"] * eta - jax.nn.softplus(eta)

    y = np.array([X + 2 * NOISE > 5, X > 4.2, X > -1])
    with pytest.warns(jf.FitWarning, match="2 NO_OPTIMUM"):
        fit = jf.fit_likelihood(loglik, {"x": X, "y": y}, start={"a": 0, "b": 0})[0]
    design = np.vander(X, 2, increasing=True)
    p = 1 / (1 + np.exp(-design @ list(fit.params.values())))
    assert_allclose(design.T @ (y[0] - p), 0, atol=1e-9)
    assert_allclose(fit.cov, np.linalg.inv(design.T * (p * (1 - p)) @ design), 1e-6)


def test_a_predictor_far_from_zero_is_not_collinear_but_a_product_is():
    def loglik(obs, a, b, u, v):
        return -((obs["y"] - a - b * obs["x"] - u * v * obs["z"]) ** 2) / 2

    z, y = np.cos(X), 2 * X + 3 * np.cos(X) + NOISE
    start = {"a": -1.9e9, "b": 1.9, "u": 1, "v": 2}
    with pytest.warns(jf.FitWarning, match="UNIDENTIFIED"):
        fit = jf.fit_likelihood(loglik, {"x": X + 1e9, "y": y, "z": z}, start=start)
    design = np.transpose([X**0, X, z])
    line = np.linalg.lstsq(design, y)[0]
    assert_allclose([fit.params["b"], fit.params["u"] * fit.params["v"]], line[1:], 1e-5)
    assert_allclose(fit.stderr["b"], np.sqrt(np.linalg.inv(design.T @ design)[1, 1]), 1e-4)
    assert np.isnan([fit.stderr["u"], fit.stderr["v"]]).all()


def test_counts_as_weights_and_more_parameters():
    def loglik(obs, a, b, c, d, log_sd):
        x = obs["x"] / 5 - 1
        return norm.logpdf(obs["y"], a + x * (b + x * (c + x * d)), jnp.exp(log_sd))

    counts, y = RNG.integers(0, 4, 64), np.sin(X / 3) + 0.1 * NOISE
    start = dict.fromkeys(("a", "b", "c", "d", "log_sd"), 0)
    fit = jf.fit_likelihood(loglik, {"x": X, "y": y}, start=start, weights=counts)
    expected = np.polyfit(np.repeat(X / 5 - 1, counts), np.repeat(y, counts), 3)[::-1]
    assert_allclose(list(fit.params.values())[:4], expected, 1e-7)
    assert_allclose(
        [fit.n_obs, fit.stderr["log_sd"]], [counts.sum(), (2 * counts.sum()) ** -0.5], 1e-6
    )
