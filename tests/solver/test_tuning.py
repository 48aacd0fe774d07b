"""Optimisers, penalties, and parameters that are arrays."""

import pickle

import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import least_squares
from scipy.special import expit
from support import PEAK, START, X, assert_same_fit, compilations, peak, peaks, quietly

import jaxfit as jf


def test_an_optimiser_gives_the_statuses_and_errors_of_the_default():
    y = peaks(5)
    y[1], y[2] = np.nan, 2.0

    def adam():
        """With a step of its own for each parameter."""
        return optax.chain(optax.adam(0.05), optax.scale(np.array([2, 1, 1, 1])))

    with quietly():
        default = jf.fit_curve(PEAK, X, y, start=START, search=False)
        found = jf.fit_curve(PEAK, X, y, start=START, search=False, solver=adam())
        with compilations() as seen:
            jf.fit_curve(PEAK, X, y, start=START, search=False, solver=adam())
    assert not seen
    assert list(found.status) == list(default.status)
    assert_same_fit(found[default.ok], default[default.ok], 1e-6)
    assert found.iterations[0] > 50


def test_a_penalty_on_a_curve_is_one_more_residual():
    y = peaks()
    fit = jf.fit_curve(PEAK, X, y, start=START, penalty=lambda p: (3 * (p["s"] - 2)) ** 2)
    peer = least_squares(
        lambda p: np.append(peak(X, *p) - y, 3 * (p[2] - 2)), [3, 0, 1, 1], xtol=1e-15, ftol=1e-15
    )
    rss = peer.fun[:-1] @ peer.fun[:-1]
    assert_allclose(list(fit.params.values()), peer.x, 1e-6)
    assert_allclose([fit.objective, fit.rss], [2 * peer.cost, rss], 1e-6)
    assert_allclose(fit.cov, np.linalg.inv(peer.jac.T @ peer.jac) * rss / 60, 1e-4, 1e-9)
    with pytest.raises(ValueError, match="leaves its penalty behind"):
        pickle.loads(pickle.dumps(fit)).bootstrap(100)


def test_a_prior_gives_an_optimum_to_a_sample_without_failures():
    def fit(hours):
        def gamma_prior(p):
            return hours * p["rate"] - 3 * jnp.log(p["rate"])

        return jf.fit_distribution(
            "exponential", [1, 2, 5], right_censored=True, penalty=gamma_prior
        )

    first = fit(4)
    found = [first.params["rate"], first.stderr["rate"], first.loglik]
    assert_allclose(found, [0.25, 3**0.5 / 12, -2])
    with compilations() as seen:
        assert_allclose(fit(22).params["rate"], 0.1)
    assert not seen


def logistic(rows, columns):
    rng = np.random.default_rng(0)
    design = rng.normal(size=(rows, columns))
    return design, rng.random(rows) < expit(design @ rng.normal(size=columns) / columns**0.5)


def fit_logistic(design, y, **options):
    def loglik(obs, w, extra):
        z = jnp.asarray(design)[obs["row"].astype(int)] @ w + extra["bias"]
        return obs["y"] * z - jnp.logaddexp(0, z)

    start = {"w": np.zeros(design.shape[1]), "extra": {"bias": 0.0}}
    return jf.fit_likelihood(loglik, {"y": y, "row": np.arange(len(y))}, start=start, **options)


@pytest.mark.parametrize(
    ("columns", "solver"), [(2, None), (12, jf.Solver(optax.adam(0.01), minibatch=32)), (80, None)]
)
def test_nested_parameters_of_a_logistic_regression(columns, solver):
    design, y = logistic(1000, columns)
    fit = fit_logistic(design, y, solver=solver)
    assert fit.ok
    assert fit.names[-2:] == (f"w[{columns - 1}]", "extra['bias']")
    whole = np.c_[design, np.ones(len(y))]
    chance = expit(design @ fit.params["w"] + fit.params["extra"]["bias"])
    assert_allclose(whole.T @ (y - chance), 0, atol=1e-5)
    assert_allclose(fit.cov, np.linalg.inv(whole.T * chance * (1 - chance) @ whole), 1e-4, 1e-9)
    assert fit.confint()["w"][0].shape == fit.stderr["w"].shape == (columns,)


def test_many_parameters_keep_their_statuses():
    design, y = logistic(1000, 80)
    twins, rare, separated = design.copy(), design.copy(), design.copy()
    twins[:, 1], rare[:, 0], separated[:, 0] = twins[:, 0], y & (design[:, 0] > 2), y - 0.5
    with quietly():
        fits = [fit_logistic(changed, y) for changed in (twins, rare, separated)]
    assert [fit.status.name for fit in fits] == ["UNIDENTIFIED", "NO_OPTIMUM", "NO_OPTIMUM"]
    assert list(np.flatnonzero(np.isnan(fits[0].stderr["w"]))) == [0, 1]


def test_many_parameters_with_small_residuals_are_ok():
    design, _ = logistic(200, 65)
    y = design.sum(axis=1) + np.random.default_rng(1).normal(0, 0.001, 200)
    fit = jf.fit_likelihood(lambda y, w: -((y - design @ w) ** 2), y, start={"w": np.zeros(65)})
    assert fit.ok
    assert_allclose(fit.params["w"], np.linalg.lstsq(design, y)[0])
    assert_allclose(fit.loglik_at(fit.params), fit.loglik)


def test_a_search_never_makes_a_penalised_fit_worse():
    options = {"start": {"a": 1, "w": 5}, "penalty": lambda p: 3 * (p["w"] - 5) ** 2}
    given, searched = (
        jf.fit_curve("a*sin(w*x)", X, np.sin(2 * X), search=search, **options)
        for search in (False, True)
    )
    assert searched.objective <= given.objective


def test_a_vector_as_long_as_the_batch_is_one_parameter_if_the_function_needs_that():
    y = np.random.default_rng(0).normal(size=(2, 16))

    def loglik(y, theta):
        return -(((y - theta[0]) / theta[1]) ** 2) / 2 - jnp.log(theta[1])

    fit = jf.fit_likelihood(loglik, y, start={"theta": [0, 1]})
    assert_allclose(fit.params["theta"], np.c_[y.mean(axis=1), y.std(axis=1)])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"solver": "adam"}, "must be an optax optimiser"),
        ({"penalty": 0.1}, "must be a function"),
        ({"penalty": lambda p: p["a"] * jnp.ones(2)}, "one number"),
        ({"penalty": lambda p: p["b"]}, "'b' is not among the parameters"),
        ({"solver": optax.sgd(0.1), "loss": "absolute"}, "takes no solver or penalty"),
    ],
)
def test_wrong_calls(options, message):
    with pytest.raises((TypeError, ValueError, KeyError), match=message):
        jf.fit_curve(PEAK, X, peaks(), start=START, **options)


def test_a_prior_makes_a_maximum_of_what_was_a_minimum_of_the_likelihood():
    def loglik(value, centre):
        return -jnp.log1p((value - centre) ** 2)

    options = {"start": {"centre": 0.3}, "penalty": lambda p: p["centre"] ** 2}
    with compilations() as seen:
        fit = jf.fit_likelihood(loglik, [-3.0, 3.0], **options)
    assert not seen
    assert fit.ok
    assert_allclose(fit.params["centre"], 0, atol=1e-7)
    # Each term has the second derivative 2 (1 - 9) / (1 + 9)^2 there.
    assert_allclose(fit.stderr["centre"], (2 - 0.32) ** -0.5, 1e-6)
