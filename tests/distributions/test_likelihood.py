"""Custom log-likelihoods."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.special import xlogy
from jax.scipy.stats import norm
from numpy.testing import assert_allclose
from support import assert_close

import jaxfit as jf

RNG = np.random.default_rng(0)
X, NOISE = np.linspace(0, 10, 64), RNG.normal(size=64)


def test_normal_samples_from_a_poor_start():
    mean, sd = np.tile([[3, 1e5, 0, -2, 1000, 10], [2, 1e4, 1, 1e-4, 100, 1]], 30)[..., None]
    noise = RNG.normal(size=(180, 64))
    x = np.vstack([mean + sd * (noise - noise.mean(axis=1, keepdims=True)), np.full(64, 5.0)])
    x[0, ::5] = np.nan
    with pytest.warns(jf.FitWarning, match="1 of 181 .*\n.*1 NO_OPTIMUM"):
        fit = jf.fit_likelihood(
            lambda obs, mean, sd: norm.logpdf(obs, mean, sd), x, start={"mean": 0, "sd": 1}
        )[:-1]
    # JAX's density is the same for a negative sd, so the start's sign must be kept.
    spread = np.nanstd(x[:-1], axis=1)
    assert_close(fit.params, {"mean": np.nanmean(x[:-1], axis=1), "sd": spread}, 1e-7, 1e-9)
    assert_close(
        fit.stderr, {"mean": spread / np.sqrt(fit.n_obs), "sd": spread / np.sqrt(2 * fit.n_obs)}
    )


def test_a_probability_reaches_bounds_where_its_derivative_is_undefined():
    def loglik(k, p):
        return xlogy(k, p) + xlogy(1 - k, 1 - p)

    fit = jf.fit_likelihood(
        loglik, [[0] * 4, [1] * 4, [0, 0, 0, 1]], start={"p": 0.5}, bounds={"p": (0, 1)}
    )
    assert list(fit.status) == [jf.Status.AT_BOUND, jf.Status.AT_BOUND, jf.Status.OK]
    assert_allclose(fit.params["p"], [0, 1, 0.25])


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
    design = np.transpose([X**0, X, z])
    line, error = np.linalg.lstsq(design, y)[0], np.sqrt(np.linalg.inv(design.T @ design)[1, 1])
    shifts = np.array([0, 1e9])
    observations = {"x": X + shifts[:, None], "y": y, "z": z}
    start = {"a": -1.9 * shifts, "b": 1.9, "u": 1, "v": 2}

    fit = jf.fit_likelihood(loglik, observations, start=start, fixed={"u": 1})
    assert_allclose([fit.params["b"], fit.stderr["b"]], [[line[1]] * 2, [error] * 2], 1e-5)

    with pytest.warns(jf.FitWarning, match="2 UNIDENTIFIED"):
        fit = jf.fit_likelihood(loglik, observations, start=start)
    assert_allclose(fit.params["u"] * fit.params["v"], line[2], 1e-5)
    assert_allclose(fit.stderr["b"][0], error, 1e-5)
    assert np.isnan([fit.stderr["u"], fit.stderr["v"]]).all()

    # A ridge that is as weak as a sound direction is not mistaken for it, whatever the noise.
    shifts = 10.0 ** np.linspace(0, 9, 600)
    observations = {"x": X + shifts[:, None], "y": y + RNG.normal(size=(600, 64)), "z": z}
    with pytest.warns(jf.FitWarning, match="600 UNIDENTIFIED"):
        jf.fit_likelihood(loglik, observations, start=start | {"a": -1.9 * shifts})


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
