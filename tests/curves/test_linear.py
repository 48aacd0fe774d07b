"""Models that are linear in their parameters."""

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import assert_same_fit

import jaxfit as jf

X = np.linspace(0.5, 4, 32)
DESIGNS = {
    "constant": ("C", [X**0]),
    "proportional": ("A", [X]),
    "linear": ("AB", [X, X**0]),
    "quadratic": ("ABC", np.vander(X, 3).T),
    "cubic": ("ABCD", np.vander(X, 4).T),
    "quartic": ("ABCDF", np.vander(X, 5).T),
    "inverse": ("A", [1 / X]),
    "inverse_square": ("A", [X**-2]),
    "logarithmic": ("AB", [X**0, np.log10(X)]),
    "natural_logarithmic": ("AB", [X**0, np.log(X)]),
    "u*sin(x) - v*x + 3": ("uv", [np.sin(X), -X]),
}


@pytest.mark.parametrize("model", DESIGNS)
def test_against_lstsq(model):
    names, columns = DESIGNS[model]
    design, y = np.transpose(columns), np.random.default_rng(0).normal(2, 1, (3, 32))
    fit = jf.fit_curve(model, X, y)
    params, squares, *_ = np.linalg.lstsq(design, y.T - 3 * ("+ 3" in model))
    assert fit.names == tuple(names)
    assert (fit.iterations == 1).all()
    assert_allclose(list(fit.params.values()), params, 1e-9)
    assert_allclose(
        fit.cov, squares[:, None, None] / (32 - len(names)) * np.linalg.inv(design.T @ design), 1e-7
    )
    assert_allclose(fit.r2, 1 - squares / 32 / y.var(axis=1), atol=1e-12)


def test_quintic_in_calendar_years():
    years = np.arange(1990.0, 2022)
    y = np.sin((years - 1990) / 6) + np.random.default_rng(0).normal(0, 0.05, 32)
    with mpmath.workdps(80):
        design = mpmath.matrix(
            [[mpmath.mpf(year) ** k for k in range(5, -1, -1)] for year in years]
        )
        inverse = (design.T * design) ** -1
        params = inverse * design.T * mpmath.matrix(y)
        curve = np.array(list(design * params), float)
        variances = np.array([inverse[k, k] for k in range(6)], float)
    fit = jf.fit_curve("quintic", years, y)
    assert fit.names == tuple("ABCDFG")
    assert_allclose(list(fit.params.values()), np.array(list(params), float), 1e-10)
    assert_allclose(fit.rss, ((y - curve) ** 2).sum(), 1e-10)
    assert_allclose(list(fit.stderr.values()), np.sqrt(variances * fit.rss / 26), 1e-10)
    assert_allclose(fit.predict(years), curve, atol=1e-10)


def test_bad_and_gappy_rows_among_good_ones():
    y = np.random.default_rng(0).normal(size=(5, 32))
    y[1, ::3], y[2, 5], y[3, 2:], y[4] = np.nan, np.inf, np.nan, 7
    with pytest.warns(jf.FitWarning, match="2 of 5"):
        fit = jf.fit_curve("linear", X, y)
    assert list(fit.status) == [0, 0, jf.Status.INVALID_DATA, jf.Status.TOO_FEW_POINTS, 0]
    assert np.isnan([fit.params["A"][2:4], fit.rss[2:4]]).all()
    kept = ~np.isnan(y[1])
    assert_allclose(list(fit[1].params.values()), np.polyfit(X[kept], y[1, kept], 1))
    assert_allclose(list(fit[4].params.values()), [0, 7], atol=1e-14)
    assert_same_fit(fit[0], jf.fit_curve("linear", X, y[[0, 0]])[0])


def test_one_x_value_leaves_a_line_unidentified():
    with pytest.warns(jf.FitWarning, match="UNIDENTIFIED"):
        fit = jf.fit_curve("linear", np.full(32, 2.0), X)
    assert np.isnan(list(fit.stderr.values())).all()
    assert_allclose(fit.predict(2.0), X.mean())
