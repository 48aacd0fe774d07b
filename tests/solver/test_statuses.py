"""Bounds, and every way in which a fit can end."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import least_squares
from support import PEAK, START, X, assert_close, peak, peaks, scipy_fit

import jaxfit as jf


def test_random_boxes_against_scipy():
    rng, count = np.random.default_rng(0), 60
    centre = np.array(list(START.values())) + rng.normal(0, 0.15, (count, 4))
    lower, upper = (
        centre - rng.uniform(0, 0.5, (count, 4)),
        centre + rng.uniform(0, 0.7, (count, 4)),
    )
    # Starts on a bound, which the fit may have to leave, and inside, from where it may reach one.
    start = np.choose(rng.integers(3, size=(count, 4)), [lower, centre, upper])
    y = peaks(count)
    bounds = {name: (lower[:, i], upper[:, i]) for i, name in enumerate(START)}
    fit = jf.fit_curve(PEAK, X, y, start=dict(zip(START, start.T, strict=True)), bounds=bounds)
    params, stderr = (np.transpose(list(part.values())) for part in (fit.params, fit.stderr))
    held = (params == lower) | (params == upper)
    assert (np.isnan(stderr) == held).all()
    assert (fit.status == np.where(held.any(axis=1), jf.Status.AT_BOUND, jf.Status.OK)).all()
    assert fit.ok.all()
    for i in range(count):
        tight = dict.fromkeys(("xtol", "ftol", "gtol"), 1e-15)
        theirs = least_squares(
            lambda p, i=i: peak(X, *p) - y[i], centre[i], bounds=(lower[i], upper[i]), **tight
        )
        assert_allclose(params[i], theirs.x, atol=1e-6)


def test_errors_of_the_others_are_those_with_the_bound_parameter_held():
    bounds = {name: (np.full(2, -9), np.full(2, 0.9 if name == "c" else 9)) for name in START}
    fit = jf.fit_curve(PEAK, X, peaks(2), start=START, bounds=bounds)[0]
    free = {name: START[name] for name in ("a", "mu", "s")}
    params, stderr = scipy_fit(lambda x, a, mu, s: peak(x, a, mu, s, 0.9), X, peaks(2)[0], free)
    assert_close(fit.params, params | {"c": 0.9})
    # The parameter on its bound was estimated, and so costs a degree of freedom.
    assert_close(fit.stderr, {name: error * np.sqrt(61 / 60) for name, error in stderr.items()})


def test_steps_out_of_the_domain_are_rejected_and_a_start_there_is_no_result():
    x = np.linspace(1, 5, 16)
    y = np.tile(np.sqrt(x - 0.999), (2, 1))
    with pytest.warns(jf.FitWarning, match="1 NOT_CONVERGED"):
        fit = jf.fit_curve("sqrt(x - b)", x, y, start={"b": [-50, 3]}, search=False)
    assert list(fit.status) == [jf.Status.OK, jf.Status.NOT_CONVERGED]
    assert_allclose(fit.params["b"], [0.999, np.nan])
    assert np.isnan(fit.rss[1])


def test_saturation_fitted_to_a_curve_that_bends_upward_has_no_optimum():
    x = np.linspace(1, 5, 16)
    with pytest.warns(jf.FitWarning, match="NO_OPTIMUM"):
        fit = jf.fit_curve(
            "v*x/(k + x)",
            x,
            x + 0.1 * x**2,
            start={"v": 5, "k": 2},
            bounds={"k": (0, None)},
            search=False,
        )
    assert np.isnan(list(fit.stderr.values())).all()


def test_too_few_points():
    with pytest.raises(
        ValueError, match=r"too few observations: 2 \(1 are NaN.*index 1\) for 2 free"
    ):
        jf.fit_curve("linear", [1, 2, 3], [1, np.nan, 4])
    exact = jf.fit_curve("linear", [0, 1], [1, 3], sigma=0.5, absolute_sigma=True)
    assert_close(exact.params, {"A": 2, "B": 1})
    assert_close(exact.stderr, {"A": 0.5 * 2**0.5, "B": 0.5})
