"""The vectorised functions against NumPy and scipy."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import voigt_profile, wofz

import jaxfit as jf
from jaxfit.expressions import elementary
from jaxfit.expressions.voigt import faddeeva, voigt

RNG = np.random.default_rng(0)
EDGES = np.array([0, -0.0, 1, -1, np.inf, -np.inf, np.nan])


@pytest.fixture(autouse=True)
def float64():
    with jax.enable_x64(), np.errstate(all="ignore"):
        yield


@pytest.mark.parametrize(
    ("name", "x", "atol"),
    [
        (
            "exp",
            np.r_[RNG.uniform(-707.5, 709.7, 50_000), RNG.normal(size=50_000), 710, -746, 1e300],
            0,
        ),
        ("log", np.r_[10 ** RNG.uniform(-307, 308, 50_000), 1 + RNG.normal(0, 1e-3, 50_000)], 0),
        ("sin", np.r_[RNG.uniform(-1e5, 1e5, 50_000), 10 ** RNG.uniform(-300, 1, 50_000)], 1e-25),
        ("cos", np.r_[RNG.uniform(-1e5, 1e5, 50_000), RNG.normal(size=50_000)], 1e-25),
    ],
)
def test_values_are_good_to_three_ulp(name, x, atol):
    x = np.r_[x, EDGES]
    assert_allclose(jax.jit(getattr(elementary, name))(x), getattr(np, name)(x), 3 * 2.0**-52, atol)


def test_powers():
    base, exponent = (
        grid.ravel() for grid in np.meshgrid([0, 0.3, 1, 7, -2, np.inf], [0, 0.5, 2, 3, -1, -1.5])
    )
    found = elementary.power(base, elementary.log_size(base), exponent)
    assert_allclose(found, base**exponent, 1e-14)


def test_voigt_and_its_derivative():
    x, gamma = np.r_[0, 10 ** RNG.uniform(-3, 5, 5000)], np.r_[0, 10 ** RNG.uniform(-4, 4, 5000)]
    assert_allclose(voigt(x, 1.3, gamma), voigt_profile(x, 1.3, gamma), 1e-9)
    z = x + 1j * gamma
    step = 1e-4 * np.maximum(np.abs(z), 1)
    _, (real, imag) = jax.jvp(faddeeva, (x, gamma), (np.ones_like(x), 0 * x))
    assert_allclose(real + 1j * imag, (wofz(z + step) - wofz(z - step)) / (2 * step), 1e-6)


@pytest.mark.parametrize(
    "dtype", ["float64", pytest.param("float32", marks=pytest.mark.exhaustive)]
)
def test_every_function_of_an_expression_is_compiled_to_numpy_s_values(dtype):
    """XLA has vector code of its own for several, and which it takes depends on the options."""
    names = [
        *("exp", "expm1", "log", "log10", "log2", "log1p", "sqrt", "cbrt", "sin", "cos", "tan"),
        *("sinh", "cosh", "tanh", "arcsin", "arccos", "arcsinh", "arctanh"),
    ]
    x = np.linspace(0.1, 0.9, 256)
    # An arctangent changes how its whole program is compiled, so it has programs of its own.
    for text, expected in {
        " + ".join(f"{name}(x)" for name in names): sum(getattr(np, name)(x) for name in names),
        "arctan(x)": np.arctan(x),
        "arctan2(x, 1)": np.arctan(x),
    }.items():
        fit = jf.fit_curve(f"a + {text}", x, 2 + expected, dtype=dtype)
        assert_allclose(fit.params["a"], 2, 1e-5)
        assert_allclose(fit.predict(x), 2 + expected, 1e-5)
