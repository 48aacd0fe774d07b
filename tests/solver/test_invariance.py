"""Answers do not depend on neighbours, units or offsets."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import PEAK, START, X, assert_close, assert_same_fit, peaks

import jaxfit as jf


def test_a_dataset_is_the_same_alone_and_among_any_neighbours():
    y = peaks(300)
    y[1], y[2], y[3, 10], y[4, 3:], y[5, ::2] = np.nan, 2.0, np.inf, np.nan, np.nan
    y[6], y[7] = 0, peaks() * 1e300
    with pytest.warns(jf.FitWarning) as caught:
        fit = jf.fit_curve(PEAK, X, y, start=START)
    assert len(caught) == 1
    assert caught[0].filename == __file__
    assert str(caught[0].message).startswith(f"{(~fit.ok).sum()} of 300 fits are not ok")
    names = [jf.Status(status).name for status in fit.status[:7]]
    assert names == [
        "OK",
        "TOO_FEW_POINTS",
        "UNIDENTIFIED",
        "INVALID_DATA",
        "TOO_FEW_POINTS",
        "OK",
        "UNIDENTIFIED",
    ]
    assert np.isnan(fit.params["a"][[1, 3, 4]]).all()
    assert np.isnan(fit.stderr["s"][2])
    assert_allclose(fit.params["c"][2], 2)
    for index in (0, 5, 299):
        assert_same_fit(fit[index], jf.fit_curve(PEAK, X, y[index], start=START), 1e-12)
    assert_same_fit(fit[8:], jf.fit_curve(PEAK, X, y[:7:-1], start=START)[::-1], 0)


def test_rescaling_and_shifting():
    x_unit, y_unit = (grid.ravel() for grid in np.meshgrid(*[10.0 ** np.arange(-12, 13, 4)] * 2))
    shift = np.where(np.arange(len(x_unit)) % 2, 0, 1e9 * x_unit)
    units = {"a": y_unit, "mu": x_unit, "s": x_unit, "c": y_unit}
    start = {name: START[name] * unit + shift * (name == "mu") for name, unit in units.items()}
    fit = jf.fit_curve(
        PEAK, X * x_unit[:, None] + shift[:, None], peaks() * y_unit[:, None], start=start
    )
    plain = jf.fit_curve(PEAK, X, peaks(), start=START)
    assert (fit.status == jf.Status.OK).all()
    for name, unit in units.items():
        back = (fit.params[name] - shift * (name == "mu")) / unit
        assert_allclose(back[shift == 0], plain.params[name], 1e-11)
        # A shift of 1e9 rounds x in its seventh digit.
        assert_allclose(back, plain.params[name], atol=5e-7)
        assert_allclose(fit.stderr[name] / unit, plain.stderr[name], 2e-6)
    assert (fit.iterations[shift == 0] == plain.iterations).all()


def test_an_offset_in_y():
    plain = jf.fit_curve(PEAK, X, peaks(), start=START)
    fit = jf.fit_curve(PEAK, X, peaks() + 1e9, start=START | {"c": 1e9 + 0.8})
    assert_close(fit.params, plain.params | {"c": plain.params["c"] + 1e9}, 0, 1e-6)
    assert_close(fit.stderr, plain.stderr, 1e-5)
    assert_allclose(fit.r2, plain.r2, 1e-7)


def test_a_shift_that_makes_two_parameters_all_but_collinear():
    y = np.sin(0.8 * X + 0.3) + peaks() - peaks(noise=0)
    model, fixed = "a*sin(w*x + p)", {"a": 1.0}
    plain = jf.fit_curve(model, X, y, start={"w": 0.81, "p": 0.3}, fixed=fixed)
    fit = jf.fit_curve(model, X + 1e9, y, start={"w": 0.81, "p": 0.3 - 0.81e9}, fixed=fixed)
    assert fit.status == jf.Status.OK
    assert_allclose(
        [fit.params["w"], fit.stderr["w"]], [plain.params["w"], plain.stderr["w"]], 1e-5
    )
