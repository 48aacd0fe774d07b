"""The same passes under a caller's jit and vmap."""

import jax
import jax.numpy as jnp
import numpy as np
from numpy.testing import assert_allclose
from support import PEAK, START, X, assert_close, assert_same_fit, peaks, quietly

import jaxfit as jf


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
    assert_allclose(np.asarray(interval)[:, ::4], np.array(plain.confint()["a"])[:, ::4])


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
