"""Regressions whose maximum lies where a link meets the end of a parameter's range."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize
from scipy.special import xlogy

import jaxfit as jf

RNG = np.random.default_rng(0)
X, Z = RNG.uniform(0, 1, 60), 1.0 * RNG.integers(0, 2, 60)
DESIGN = np.column_stack([np.ones(60), X, Z])
SHAPE = 24, 60


def bernoulli(y, p):
    return xlogy(y, p + 1e-300) + xlogy(1 - y, 1 - p + 1e-300)


# The family, its parameter and link, the samples, the log-likelihood, and the predictor's range.
CASES = {
    "log link on a probability": (
        ("bernoulli", "p", "log"),
        1.0 * (RNG.random(SHAPE) < np.exp(X + 0.2 * Z - 1.2)),
        lambda y, eta: bernoulli(y, np.exp(eta)),
        (-np.inf, 0),
    ),
    "identity link on a probability": (
        ("bernoulli", "p", "identity"),
        1.0 * (RNG.random(SHAPE) < 0.02 + 0.9 * X + 0.05 * Z),
        bernoulli,
        (0, 1),
    ),
    "identity link on a mean count": (
        ("poisson", "rate", "identity"),
        RNG.poisson(4 * X + 0.3 * Z, SHAPE),
        lambda y, eta: xlogy(y, eta + 1e-300) - eta,
        (0, np.inf),
    ),
    "identity link on a hazard": (
        ("exponential", "rate", "identity"),
        np.minimum(RNG.exponential(1 / (0.01 + 2 * X + 0.1 * Z), SHAPE), 1),
        lambda y, eta: xlogy(y < 1, eta + 1e-300) - eta * y,
        (0, np.inf),
    ),
}


def regress(family, name, link, y, formula="~ x + z", **options):
    options |= {"right_censored": y == 1} if family == "exponential" else {}
    options |= {"formulas": {name: formula}, "links": {name: link}}
    return jf.fit_distribution(family, y, data={"x": X, "z": Z}, **options)


def constrained_maximum(loglik, y, ends):
    found = optimize.minimize(
        lambda beta: -loglik(y, np.clip(DESIGN @ beta, *ends)).sum(),
        [0.5 if ends[1] else -1, 0, 0],
        method="SLSQP",
        constraints=optimize.LinearConstraint(DESIGN, *ends),
        options={"ftol": 1e-14, "maxiter": 500},
    )
    return found.x, np.abs(np.subtract.outer(DESIGN @ found.x, ends)).min() < 1e-6


@pytest.mark.parametrize("case", CASES)
def test_the_constrained_maximum_is_found(case):
    model, samples, loglik, ends = CASES[case]
    fit = regress(*model, samples)
    expected, on_wall = zip(*(constrained_maximum(loglik, y, ends) for y in samples), strict=True)
    assert 0 < sum(on_wall) < len(samples)
    assert_allclose(fit.status, np.where(on_wall, jf.Status.AT_BOUND, jf.Status.OK))
    found = np.column_stack(list(fit.params.values()))
    assert_allclose(found, expected, atol=1e-4)
    assert (found @ DESIGN.T >= ends[0]).all()
    assert (found @ DESIGN.T <= ends[1]).all()


def counts_in_one_group():
    return Z * np.random.default_rng(1).poisson(3, 60)


def test_a_coefficient_that_the_range_decides_has_no_error():
    y = counts_in_one_group()
    fit = regress("poisson", "rate", "identity", y, "~ z")
    mean = y.sum() / Z.sum()
    assert fit.status == jf.Status.AT_BOUND
    assert_allclose(list(fit.params.values()), [0, mean], atol=1e-6)
    assert_allclose(list(fit.stderr.values()), [np.nan, np.sqrt(mean / Z.sum())], rtol=1e-5)


def test_the_interval_of_such_a_coefficient_begins_at_the_end_of_the_range():
    fit = regress("poisson", "rate", "identity", counts_in_one_group(), "~ z")
    interval = fit.confint(method="profile")["rate:Intercept"]
    assert_allclose(interval, [0, 3.841459 / 2 / (1 - Z).sum()], rtol=1e-3, atol=1e-6)


@pytest.mark.parametrize("others", [X < 0.7, 1], ids=["inside", "at the end"])
def test_a_group_without_events_still_has_no_optimum(others):
    with pytest.warns(jf.FitWarning):
        fit = regress("bernoulli", "p", "log", Z * others, "~ z")
    assert fit.status == jf.Status.NO_OPTIMUM


@pytest.mark.exhaustive
def test_the_constrained_maximum_has_a_derivative():
    model, samples, *_ = CASES["identity link on a mean count"]
    y = samples[np.argmax(regress(*model, samples).status == jf.Status.AT_BOUND)]

    def slope(weights):
        return regress(*model, y, weights=weights).params["rate:x"]

    weights, change = np.ones(60), 1e-3 * np.cos(np.arange(60))
    with jax.enable_x64():
        found = np.asarray(jax.jit(jax.grad(slope))(weights)) @ change
    assert_allclose(found, (slope(weights + change) - slope(weights - change)) / 2, rtol=1e-3)
