"""NumPy runs small jobs with no compilation, and gives the answers that compiled code does."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.scipy import special
from numpy.testing import assert_allclose
from support import PEAK, START, X, assert_same_fit, compilations, peak, peaks

import jaxfit as jf
from jaxfit.batch import host

SAMPLE = np.random.default_rng(0).gamma(4, 3, 60)


def test_a_first_answer_and_its_variations_compile_nothing():
    renamed = {name.replace("mu", "centre"): value for name, value in START.items()}
    with compilations() as seen:
        for y in (peaks(), peaks(3000)):
            fits = [
                jf.fit_curve(PEAK, X, y, start=START),
                jf.fit_curve(peak, X, y, start=START),
                jf.fit_curve(PEAK, X, y, start=START, bounds={"s": (0, 9)}),
                jf.fit_curve(PEAK, X, y, start=START, fixed={"c": 1}),
                jf.fit_curve(PEAK, X, y, start=START, sigma=1 + X**2 / 50),
                jf.fit_curve(PEAK.replace("mu", "centre"), X, y, start=renamed),
                jf.fit_curve(PEAK, X[3:], y[..., 3:], start=START),
                jf.fit_curve(PEAK, X, y),
                jf.fit_curve("gaussian", X, y),
            ]
            assert all(np.all(fit.ok) for fit in fits)
    assert not seen


def test_what_follows_a_small_fit_compiles_nothing():
    with compilations() as seen:
        curve, sample = jf.fit_curve(PEAK, X, peaks()), jf.fit_distribution("gev", SAMPLE)
        found = [curve.predict(X), curve.confidence_band(X), sample.return_level(100), sample.gof()]
        found += [fit.confint(method="profile") for fit in (curve, sample)]
        found.append(curve.bootstrap(2000, seed=0).confint())
        jf.compare(["normal", "gamma", "weibull", "student_t", "pearson3"], SAMPLE)
    assert not seen
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(found))


def test_a_loop_is_compiled_once_and_keeps_its_answer():
    model, y = "a/cosh((x - mu)/s) + c", peaks(3000)
    with compilations() as seen:
        first = jf.fit_curve(model, X, y, start=START)
        assert_same_fit(jf.fit_curve(model, X, y, start=START), first, 0)
        assert not seen
        for _ in range(4):
            assert_same_fit(jf.fit_curve(model, X, y, start=START), first, 1e-6)
    assert len(seen) == 1


def _loop(x, k):
    return lax.while_loop(lambda s: s[0] < x, lambda s: (s[0] + 1, s[1] * k), (-3.0, 1.0))[1]


def _scan(x, k):
    last, all_ = lax.scan(lambda c, w: (c * k + w * x, c), x, jnp.arange(3.0), reverse=True)
    return last + all_[0] - 2 * all_[2]


OPERATIONS = {
    "powers": lambda x, k: (
        (k * x) ** 3 + (k + x * x) ** -2 + jnp.abs(x) ** k + lax.rsqrt(k + x * x)
    ),
    "angles": lambda x, k: (
        jnp.arctan2(x, k) + jnp.tanh(k * x) + jnp.arcsinh(k * x) + jnp.sinc(k * x)
    ),
    "rounding": lambda x, k: k * (x % 0.7 + x // 0.9 + jnp.round(x) + lax.round(x) + jnp.sign(x)),
    "whole numbers": lambda x, k: k * ((3 * x).astype(int) // 2 + lax.div(x.astype(int), 2)),
    "out of range": lambda x, k: (
        k * ((4 / jnp.round(x)).astype(int).clip(-9, 9) + (90 * x).astype("uint8"))
    ),
    "by zero": lambda x, k: k * (7 // x.astype(int) + lax.rem(7, x.astype(int))),
    "complex powers": lambda x, k: (1 / (1 + (1j * x) ** k) + k * (6 + x) ** (1 + 2j)).real,
    "special": lambda x, k: special.erf(k * x) + special.gammaln(k + x * x) + special.i0e(k * x),
    "complex": lambda x, k: jnp.abs(1 / (1 + 1j * k * x)) + jnp.exp(1j * k * x).imag,
    "choices": lambda x, k: jnp.clip(k * x, -2, 3) + jnp.select([x < 0, x < 2], [k, k * x], 1),
    "while": _loop,
    "scan": _scan,
    "switch": lambda x, k: lax.switch((x + 2).astype(int), [jnp.sin, jnp.cos, jnp.exp], k),
    "small arrays": lambda x, k: jnp.sort(jnp.stack([x, k, k * x]))[::-1].cumsum()[1],
    "index": lambda x, k: jnp.array([k, 2.0, k * k])[jnp.argmax(jnp.array([x, 1.0, -x]))],
    "products": lambda x, k: jnp.tanh(
        jnp.arange(6.0).reshape(2, 3).T @ jnp.array([k, x]) / 9
    ).sum(),
}


@pytest.mark.parametrize("name", OPERATIONS)
def test_numpy_computes_what_jax_does(name):
    """The values are those of JAX, and so are the slopes, which the standard error shows."""
    operation = OPERATIONS[name]
    with jax.enable_x64():
        both = jax.jit(jax.vmap(lambda x: jax.jvp(lambda k: operation(x, k), (1.3,), (1.0,))))
        y, slopes = map(np.asarray, both(X))
    options = {"start": {"k": 1.29}, "sigma": 1.0, "absolute_sigma": True}
    with compilations() as seen:
        fit = jf.fit_curve(lambda x, k: jnp.vectorize(operation)(x, k), X, y, **options)
        assert_allclose(fit.predict(X), y, 1e-7, 1e-7)
    assert_allclose(fit.stderr["k"], (slopes @ slopes) ** -0.5, 1e-6)
    assert not seen


def test_an_operation_that_numpy_lacks_is_compiled_by_itself():
    def model(x, a, k):
        return a * special.gammainc(k, jnp.exp(x / 2))

    with jax.enable_x64():
        y = np.asarray(model(X, 2.0, 1.5))
    fit = jf.fit_curve(model, X, y, start={"a": 1, "k": 1})
    assert_allclose([fit.params["a"], fit.params["k"]], [2, 1.5], 1e-7)


def test_compiled_code_gives_the_same_answers(monkeypatch):
    y = peaks(40, noise=0.3)
    y[1, ::3] = np.nan
    lives = np.random.default_rng(1).weibull(1.5, (40, 30))
    calls = [
        lambda: jf.fit_curve(PEAK, X, y[:2], start=START, bounds={"a": (0, 2.9)}),
        lambda: jf.fit_curve("gaussian", X, y),
        lambda: jf.fit_distribution("weibull", lives.clip(max=1.2), right_censored=lives > 1.2),
    ]
    monkeypatch.setattr(host, "WORTH_COMPILING", np.inf)
    in_numpy = [call() for call in calls]
    monkeypatch.setattr(host, "WORTH_COMPILING", 0)
    for call, expected in zip(calls, in_numpy, strict=True):
        assert_same_fit(call(), expected, 1e-6)
