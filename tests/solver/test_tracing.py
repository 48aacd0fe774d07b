"""The same passes under a caller's jit and vmap."""

import runpy
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import PEAK, START, X, assert_close, assert_same_fit, compilations, peaks, quietly

import jaxfit as jf

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_jit_of_vmap_gives_what_a_plain_call_gives():
    y = peaks(5)
    y[1], y[2], y[3, 0] = np.nan, 2.0, np.inf

    def fit_one(row):
        fit = jf.fit_curve(PEAK, X, row, start=START, search=False)
        return fit, fit.predict(X[:3]), fit.confint()["a"]

    with jax.enable_x64():
        traced, curves, interval = jax.jit(jax.vmap(fit_one))(y)
    with quietly():
        plain = jf.fit_curve(PEAK, X, y, start=START, search=False)
    assert isinstance(traced.cov, jax.Array)
    assert traced.names == ("a", "mu", "s", "c")
    traced = jax.tree.map(np.asarray, traced)
    assert list(traced.status) == list(plain.status)
    assert_same_fit(traced[::4], plain[::4])
    assert_allclose(np.asarray(curves), plain.predict(X[:3]))
    assert_allclose(
        np.asarray(interval)[:, ::4], np.array(plain.confint(method="wald")["a"])[:, ::4]
    )


def test_a_batch_of_samples_under_jit_follows_the_callers_float32():
    sample = np.random.default_rng(0).weibull(2, (300, 32)).astype(np.float32)
    traced = jax.jit(lambda x: jf.fit_distribution("weibull", x, right_censored=x > 1.2))(sample)
    plain = jf.fit_distribution("weibull", sample, right_censored=sample > 1.2)
    assert traced.cov.dtype == jnp.float32
    assert bool(traced.ok.all())
    assert_close(traced.params, plain.params, 1e-3)
    assert not jax.config.jax_enable_x64


def test_a_traced_value_that_the_model_closes_over():
    def slope(factor):
        return jf.fit_curve(lambda x, a: a * factor * x, X, 6 * X + np.sin(9 * X) ** 2).params["a"]

    assert_allclose(jax.vmap(slope)(jnp.array([1.0, 2.0, 3.0])), [6, 3, 2], 1e-5)


def test_a_fit_that_leaves_jit_keeps_what_its_model_closed_over():
    fit = jax.jit(lambda k: jf.fit_curve(lambda x, a: a * k * x, X, 6 * X + np.sin(9 * X) ** 2))(
        2.0
    )
    assert_allclose(fit.predict(np.array([1.0])), [6], 1e-5)


def test_nested_vmaps_and_scan_give_what_one_batch_gives():
    y, sigma = peaks(2, 3, 4), 1 + np.random.default_rng(0).random((3, 1, len(X)))

    def slopes(y, sigma):
        return jf.fit_curve("linear", X, y, sigma=sigma).params["A"]

    inner = jax.vmap(slopes)
    expected = slopes(y, sigma)
    assert_allclose(jax.vmap(inner, (0, None))(y, sigma), expected, 1e-3)
    assert_allclose(jax.lax.scan(lambda _, y: (0, inner(y, sigma)), 0, y)[1], expected, 1e-3)


def test_new_data_and_the_same_expression_again_compile_nothing():
    def slopes(y):
        return jax.grad(lambda y: jf.fit_curve("b*x + c", X, y).params["b"].sum())(y)

    slopes(peaks(3))
    with compilations() as seen:
        found = slopes(peaks(3, seed=1))
    assert not seen
    assert_allclose(found, np.tile(X / (X @ X), (3, 1)), 1e-4)


def test_what_a_plain_call_refuses_is_invalid_under_a_trace():
    def status(low, start):
        options = {"start": {"rate": start}, "bounds": {"rate": (low, 2)}, "search": False}
        return jf.fit_distribution("exponential", X + 6, **options).status

    found = jax.vmap(status)(jnp.array([0.0, 3, 0, -2]), jnp.array([1.0, 1, 5, -1]))
    assert list(found) == [jf.Status.OK] + 3 * [jf.Status.INVALID_DATA]


def test_a_bootstrap_from_a_traced_key_agrees_with_a_plain_one():
    y = 1 + 2 * X + np.random.default_rng(0).normal(0, 1, (2, len(X)))
    y[0, :9] = np.nan

    def resample(y, key):
        return jf.fit_curve("linear", X, y).bootstrap(4000, seed=key)

    traced = jax.jit(jax.vmap(resample))(y, jax.random.split(jax.random.key(0)))
    plain = resample(y, 0)
    assert traced.params["A"].shape == (2, 4000)
    assert_close(traced.stderr, plain.stderr, 0.05)
    for name, ends in plain.confint().items():
        assert (np.abs(np.array(traced.confint()[name]) - ends) < 0.25 * plain.stderr[name]).all()


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("options", "kind"),
    [
        ({}, None),
        ({}, "block"),
        ({"sigma": 9.0, "absolute_sigma": True}, None),
        ({"penalty": lambda p: 500 * p["A"] ** 2}, None),
    ],
)
def test_a_traced_bootstrap_chooses_its_scheme_as_a_plain_one_does(options, kind):
    rng = np.random.default_rng(0)
    y = 2 * X + (0.1 + X**2) * np.repeat(rng.normal(size=(2, 16)), 4, axis=1)
    y[0, 1::2], rows = np.nan, rng.permutation(64)

    def figures(y):
        boot = jf.fit_curve("linear", X[rows], y, **options).bootstrap(4000, seed=0, kind=kind)
        return boot.stderr["A"], boot.bias["A"]

    (error, bias), plain = jax.jit(figures)(y[:, rows]), figures(y[:, rows])
    assert_allclose(error, plain[0], 0.06)
    assert_allclose((bias - plain[1]) / error, 0, atol=0.1)


def test_a_traced_bootstrap_draws_the_individuals_of_a_table_of_counts():
    @jax.jit
    def error(key):
        fit = jf.fit_distribution("poisson", np.arange(5), weights=[109, 65, 22, 3, 1])
        return fit.bootstrap(4000, seed=key).stderr["rate"]

    assert_allclose(error(jax.random.key(0)), 0.055, 0.05)


def test_a_float32_recurrence_whose_weights_alone_are_traced():
    def slope(decay):
        def model(x, a):
            return a * jax.lax.scan(lambda h, x: (decay * h + x,) * 2, 0 * decay, x)[1]

        return jf.fit_curve(model, X, 3 * X + np.sin(9 * X) ** 2).params["a"]

    assert_allclose(jax.jit(slope)(jnp.float32(0)), 3, 1e-5)


def test_a_network_learns_through_a_fit():
    losses, weights = runpy.run_path(str(EXAMPLES / "fit_layer.py"))["train"](150)
    assert losses[-1] < losses[0] / 20
    assert weights["out"].dtype == jnp.float32
