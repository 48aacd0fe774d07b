"""Models written as Python functions."""

import math
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import jax.numpy as jnp
import numpy as np
import pytest
import scipy.integrate
import scipy.special
from jax.experimental.ode import odeint
from numpy import exp
from numpy.testing import assert_allclose
from scipy.stats import norm
from support import assert_close, scipy_fit

import jaxfit as jf

X = np.linspace(0, 4, 32)
NOISE = np.random.default_rng(0).normal(0, 0.02, 32)


def helper(t, rate):
    return exp(-rate * t)


def accumulates(x, a, b):
    y = np.zeros(len(x))
    for weight, column in zip(np.array([a, b]), [np.sqrt(np.asarray(x)), x], strict=True):
        y += weight * column
    y[x > 3] = 0
    return y


class Shapes:
    def wave(self, x, a, b):
        return a * np.sin(x) + b


def with_setting(x, a, b, kernel=(0.25, 0.5, 0.25)):
    return np.convolve(a * np.cos(x) + b, np.array(kernel), "same")


# Linear in a and b, so that each takes the cheapest code to compile.
STYLES = {
    "helper": lambda x, a, b: a * helper(x, 2) + b,
    "math": lambda x, a, b: a * np.tanh(x) / math.sqrt(2 * math.pi) + b * math.e,
    "scipy": lambda x, a, b: a * scipy.special.erf(x) + b * norm.pdf(x, 1, 2),
    "mixed": lambda x, a, b: a * np.exp(-jnp.sqrt(x)) + b * jnp.cos(np.abs(x - 1)),
    "pieces": lambda x, a, b: np.where(x < 2, a, b * np.clip(x, 0, 3)),
    "frozen": lambda x, a, b: np.sum([a * norm(1, 2).cdf(x), b * x], axis=0),
    "masked": lambda x, a, b: a + b * np.divide(1, x, out=np.zeros_like(x), where=x > 0),
    "polyval": lambda x, a, b: np.polyval((a, b), x),
    "accumulates": accumulates,
    "method": Shapes().wave,
    "partial": partial(lambda x, a, b, power: a * np.power(x, power) + b, power=1.5),
    "setting": with_setting,
}


@pytest.mark.parametrize("style", STYLES)
def test_functions_written_for_scipy(style):
    function = STYLES[style]
    y = function(X, 2.0, 0.5) + NOISE
    design = np.transpose([function(X, 1.0, 0.0), function(X, 0.0, 1.0)])
    assert_allclose(
        list(jf.fit_curve(function, X, y).params.values()), np.linalg.lstsq(design, y)[0]
    )


def branches(x, a):
    if a > 0:
        return a * x
    return -x


def changes_a_view(x, a):
    y = a * np.exp(x)
    view = y[:2]
    view *= 2
    return y


def changes_a_second_name(x, a):
    total = base = a * x
    total += 1
    return total * base


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (branches, r"Replace `if` with np.where(.|\n)*if a > 0:"),
        (lambda x, a: a * x[x > 1], r"Use np.where\(x > 0"),
        (lambda x, a: float(a) * x, "as a Python number"),
        (lambda x, a: scipy.special.j0(a * x), "no counterpart of j0"),
        (changes_a_view, "change in place"),
        (lambda x, a: changes_a_second_name(x, a), "change in place"),
        (lambda x, a: x + math.remainder(a, 4), "no counterpart of remainder"),
        (lambda x, a: a * x if isinstance(x, np.ndarray) else a + x, "type of x"),
        (lambda x, a: scipy.integrate.odeint(lambda y, _: -a * y, 1, x)[:, 0], "experimental.ode"),
    ],
)
def test_what_cannot_be_traced_says_what_to_change(function, message):
    with pytest.raises(TypeError, match=message):
        jf.fit_curve(function, X, X, start={"a": 1})


def test_a_cast_to_whole_numbers_is_not_overlooked():
    fit = jf.fit_curve(lambda x, a, b: a * x.astype(int) + b, X, 2 * np.floor(X) + NOISE)
    assert_allclose(list(fit.params.values()), np.polyfit(np.floor(X), 2 * np.floor(X) + NOISE, 1))


def test_derivatives_stay_finite_at_a_zero_dose_and_in_saturation():
    def model(x, *params):
        top, ec50, hill, edge = params
        with np.errstate(all="ignore"):
            return (
                top / (1 + (ec50 / x) ** hill)
                + 1 / (1 + np.exp(-400 * (x - edge)))
                + np.sqrt(ec50 * x)
            )

    x = np.sort(np.r_[X[:-3], 2.49, 2.5, 2.505])
    start, y = {"top": 3, "ec50": 1.2, "hill": 1.5, "edge": 2.499}, model(x, 2, 1, 2, 2.5) + NOISE
    fit, (params, stderr) = (
        jf.fit_curve(model, x, y, start=start, search=False),
        scipy_fit(model, x, y, start),
    )
    assert_close(fit.params, params)
    assert_close(fit.stderr, stderr, 1e-4)


def test_padding_never_reaches_a_model_that_is_not_pointwise():
    def centred(x, a):
        return a * (x - x.mean()) / len(x)

    xs = [X[:n] for n in (20, 27, 20)]
    fit = jf.fit_curve(centred, xs, [centred(x, 5) + 1e-9 * NOISE[: len(x)] for x in xs])
    assert_allclose(fit.params["a"], 5)
    assert_allclose(fit[0].predict(X[:5]), centred(X[:5], 5), atol=1e-7)
    with pytest.raises(ValueError, match=r"x\[0\] = nan is missing, but this model uses all of x"):
        jf.fit_curve(centred, np.r_[np.nan, X[1:]], X)


def test_an_overflow_in_one_convolution_stays_there():
    def model(x, a, tau):
        return a * np.convolve(np.exp(-x / tau), np.exp(-((x / tau) ** 2)))[: len(x)]

    x = X[::2]
    y = np.tile(model(x, 1.5, 2) + 1e-6 * NOISE[::2], (3, 1))
    with pytest.warns(jf.FitWarning, match="1 of 3"):
        fit = jf.fit_curve(model, x, y, start={"a": 1, "tau": [1.5, -1e-3, 2.5]}, search=False)
    assert_close(fit[::2].params, {"a": 1.5, "tau": 2})


def test_a_model_that_solves_a_system_does_not_deadlock_the_threads():
    def model(x, a):
        return a * jnp.linalg.solve(jnp.eye(32) + jnp.exp(-jnp.abs(x[:, None] - x)), jnp.cos(x))

    y = 2 * np.linalg.solve(np.eye(32) + np.exp(-np.abs(X[:, None] - X)), np.cos(X)) + 1e-9 * NOISE
    x, y = np.tile(X, (700, 1)), np.tile(y, (700, 1))
    assert_allclose(jf.fit_curve(model, x, y).params["a"], 2)
    with ThreadPoolExecutor(3) as pool:
        for fit in pool.map(lambda _: jf.fit_curve(model, x, y), range(3)):
            assert_allclose(fit.params["a"], 2)


def test_an_ode_solver_that_has_only_reverse_derivatives():
    def decay(t, first, rate):
        return odeint(lambda y, _: -rate * y, first, t, rtol=1e-11, atol=1e-11)

    start, y = {"first": 1.5, "rate": 1.0}, 2 * np.exp(-0.7 * X) + NOISE
    fit = jf.fit_curve(decay, X, y, start=start)
    params, stderr = scipy_fit(lambda t, first, rate: first * np.exp(-rate * t), X, y, start)
    assert_close(fit.params, params)
    assert_close(fit.stderr, stderr)


def test_models_of_every_kind_add_up():
    model = "k*x" + jf.Model("logarithmic") + (lambda x, w: w * np.sin(3 * x)) + "constant"
    fit = jf.fit_curve(
        model, X[1:], 2 * X[1:] + np.log10(X[1:]) + 3 * np.sin(3 * X[1:]) + 4 + 1e-9 * NOISE[1:]
    )
    assert fit.params == pytest.approx({"k": 2, "logarithmic_A": 4, "logarithmic_B": 1, "w": 3})
