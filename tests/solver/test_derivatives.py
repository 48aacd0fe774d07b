"""Derivatives through a fit, against finite differences of plain calls and against formulas."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import PEAK, START, X, peaks, quietly

import jaxfit as jf

RNG = np.random.default_rng(0)
LIVES = 3 * RNG.weibull(2, (3, 32))
LINE = 1 + 2 * X + RNG.standard_t(3, len(X))


@pytest.fixture(autouse=True)
def _float64():
    with jax.enable_x64(), quietly():
        yield


def figures(fit):
    """A number from each of the estimates, the errors and the log-likelihood."""
    parts = (jax.tree.leaves(part) for part in (fit.params, fit.stderr, fit.loglik))
    return jnp.array([sum(jnp.nansum(a) * (i + 1) for i, a in enumerate(part)) for part in parts])


def assert_differences_agree(fit, *arrays, forward=False, rtol=1e-5):
    """Along one random direction. Returns the whole Jacobians."""
    arrays = [np.asarray(a, float) for a in arrays]
    rng = np.random.default_rng(1)
    moves = [np.nan_to_num(a * rng.normal(size=a.shape)) for a in arrays]
    after, before = (
        figures(fit(*(a + step * move for a, move in zip(arrays, moves, strict=True))))
        for step in (1e-6, -1e-6)
    )

    def function(*arrays):
        return figures(fit(*arrays))

    slopes = jax.jit(jax.jacrev(function, range(len(arrays))))(*arrays)
    found = sum((s * m).reshape(3, -1).sum(axis=1) for s, m in zip(slopes, moves, strict=True))
    assert_allclose(found, (after - before) / 2e-6, rtol, 1e-7)
    if forward:
        assert_allclose(jax.jit(lambda: jax.jvp(function, arrays, moves)[1])(), found, 1e-9)
    return slopes


@pytest.mark.exhaustive
def test_a_batch_of_curves_in_every_input_with_bounds_and_failures():
    y = peaks(5)
    y[0, 7], y[1], y[2], y[3, 0] = np.nan, np.nan, 0.0, np.inf
    y[4] = y[4] + 2 * np.exp(-(X**2) / 2)

    def fit(x, y, sigma, top):
        bounds = {"a": (None, top)}
        found = jf.fit_curve(PEAK, x, y, sigma=sigma, start=START, bounds=bounds, search=False)
        assert isinstance(found.status, jax.Array) or list(found.status) == [0, 5, 2, 6, 1]
        return found[::4]

    slopes = assert_differences_agree(fit, X, y, 1 + X**2 / 9, 4.0, forward=True)
    assert_array_equal(slopes[1][:, 1:4], 0)
    assert_array_equal(slopes[1][:, 0, 7], 0)


def test_fits_that_are_not_ok_pass_back_exact_zeros_and_leave_the_others_alone():
    y = peaks(5)

    @jax.jit
    @jax.grad
    def slopes(y):
        fit = jf.fit_curve(PEAK, X, y, start=START, search=False)
        return figures(fit).sum() + jnp.nansum(fit.predict(X[:3]) ** 2)

    sound = np.array(slopes(y))
    y[1], y[2], y[3, 0] = np.nan, 2.0, np.inf
    sound[1:4] = 0
    assert_array_equal(slopes(y), sound)


def test_fixed_and_closed_over_values_of_a_model_that_is_singular_at_a_zero_dose():
    dose = np.append(0, np.logspace(-1, 1, 15))
    y = 3 / (1 + dose**1.5) + RNG.normal(0, 0.05, 16)

    def fit(h, drift):
        def model(x, a, k, h):
            return a / (1 + (x / k) ** (h + drift[0])) + jnp.tanh(drift[1] * x) / 9

        return jf.fit_curve(model, dose, y, fixed={"h": h}, start={"a": 2, "k": 1}, search=False)

    assert_differences_agree(fit, 1.4, [0.1, 0.3])


def test_a_censored_likelihood_in_its_values_and_counts():
    def fit(lives, counts):
        options = {"right_censored": LIVES > 3.5, "weights": counts, "search": False}
        return jf.fit_distribution("weibull", lives, **options)

    assert_differences_agree(fit, LIVES, 1 + RNG.random(32), forward=True)


@pytest.mark.parametrize("family", ["lognormal", "laplace", "pareto"])
def test_closed_forms(family):
    assert_differences_agree(lambda lives: jf.fit_distribution(family, lives), LIVES)


def test_an_estimate_on_a_limit_of_its_family_has_a_zero_gradient():
    counts = np.array([[0.0] * 4, [0, 1, 2, 5]])
    slopes = jax.grad(lambda k: figures(jf.fit_distribution("poisson", k))[:2].sum())(counts)
    assert_allclose(slopes, [[0] * 4, [1 / 4 + 1 / (8 * 8**0.5)] * 4])


def test_a_robust_loss_whose_scale_follows_the_data():
    assert_differences_agree(lambda y: jf.fit_curve("linear", X, y, loss="huber"), LINE, rtol=1e-3)


def test_second_derivatives_and_those_in_a_prior_match_the_formula():
    def rate(total, prior):
        def loglik(t, rate):
            return jnp.log(rate) - rate * t

        lives = LIVES[0] / LIVES[0].sum() * total
        fit = jf.fit_likelihood(
            loglik, lives, start={"rate": 1}, penalty=lambda p: prior * p["rate"]
        )
        return fit.params["rate"]

    totals = np.array([20.0, 50.0])
    found = jax.jit(jax.vmap(jax.hessian(lambda both: rate(*both))))(np.c_[totals, [3, 1]])
    assert_allclose(found, (64 / (totals + np.array([3, 1])) ** 3)[:, None, None] * np.ones((2, 2)))


def test_second_derivatives_of_a_batch_and_the_first_of_its_intervals_beside_a_failure():
    y = np.stack([LINE, np.nan * X])

    def fit(w):
        return jf.fit_curve(lambda x, a: a * w[0] * x, X, y)

    def ends(w):
        found = fit(w)
        scaled = found.confint(of=lambda p: p["a"] * w[0])[1] + found.confidence_band(1.0).upper
        return jnp.nansum(found.confint()["a"][1] + scaled)

    bend = jax.jit(jax.hessian(lambda w: jnp.nansum(fit(w).params["a"])))(np.ones(1))
    assert_allclose(bend, 2 * X @ LINE / (X @ X))
    assert_allclose(
        jax.jit(jax.grad(ends))(np.ones(1)), -fit(np.ones(1)).confint(method="wald")["a"][1][0]
    )


def test_a_polynomial_in_years_is_differentiated_to_full_precision():
    years, y = 2000 + X, LINE + X**2
    found = jax.jacrev(lambda y: jf.fit_curve("a + b*x + c*x^2", years, y).predict(years[:2]))(y)
    design = np.vander(X, 3)
    assert_allclose(found, design[:2] @ np.linalg.pinv(design), atol=1e-7)


def test_a_model_that_can_only_be_differentiated_backward():
    @jax.custom_vjp
    def square(a):
        return a * a

    square.defvjp(lambda a: (a * a, a), lambda a, change: (2 * a * change,))

    def root_of_slope(y):
        fit = jf.fit_curve(lambda x, a: square(a) * x, X, y, start={"a": 1}, search=False)
        return fit.params["a"]

    with jax.numpy_rank_promotion("raise"):
        value, slopes = jax.jit(jax.value_and_grad(root_of_slope))(LINE)
    assert_allclose(slopes, X / (X @ X) / (2 * value), 1e-5)


def test_a_loss_with_corners_says_that_it_has_no_derivative():
    with pytest.raises(NotImplementedError, match=r"no derivative.*huber"):
        jax.make_jaxpr(jax.grad(lambda y: jf.fit_curve("linear", X, y, loss="absolute").rss))(LINE)


@pytest.mark.exhaustive
@pytest.mark.parametrize("size", [12, 70])
def test_a_ridge_regression_of_many_parameters_in_its_data_and_its_penalty(size):
    design, y = RNG.normal(size=(150, size)), RNG.normal(size=(2, 150))

    def first(y, strength):
        fit = jf.fit_likelihood(
            lambda y, b: -((y - design @ b) ** 2) / 2,
            y,
            start={"b": np.zeros(size)},
            penalty=lambda p: strength * (p["b"] ** 2).sum() / 2,
        )
        return fit.params["b"][1, 0]

    in_y, in_strength = jax.jit(jax.grad(first, (0, 1)))(y, 2.0)
    inverse = np.linalg.inv(design.T @ design + 2 * np.eye(size))
    assert_allclose(in_y, [0 * y[0], design @ inverse[0]], 1e-6, 1e-9)
    assert_allclose(in_strength, -inverse[0] @ inverse @ design.T @ y[1], 1e-6)
