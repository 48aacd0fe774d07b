"""Batches of any shape and type."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import PEAK, START, X, assert_same_fit, peaks

import jaxfit as jf


def test_a_batch_of_any_shape_and_strides():
    y = peaks(3, 4, 5)
    flat = jf.fit_curve(PEAK, X, y.reshape(-1, 64), start=START)
    cube = np.asfortranarray(y)
    cube.flags.writeable = False
    fit = jf.fit_curve(PEAK, X, cube, start=START | {"a": np.full((4, 1), 2.5)})
    assert (fit.shape, fit.cov.shape, fit.predict(X[:7]).shape) == (
        (3, 4, 5),
        (3, 4, 5, 4, 4),
        (3, 4, 5, 7),
    )
    assert_array_equal(fit.params["mu"].ravel(), flat.params["mu"])
    assert_allclose(fit[..., 2].residuals, flat.residuals.reshape(y.shape)[:, :, 2])


@pytest.mark.parametrize("dtype", [np.uint8, np.int64, np.float32, np.float16])
def test_other_types_are_fitted_in_float64(dtype):
    y = (peaks(2) * 50).astype(dtype)
    start = START | {"a": 130, "c": 40}
    fit = jf.fit_curve(PEAK, X, y, start=start)
    assert fit.cov.dtype == np.float64
    assert_same_fit(fit, jf.fit_curve(PEAK, X, y.astype(float), start=start), 0)


def test_nan_none_and_masks_are_missing():
    y, gaps = peaks(2), np.arange(64) % 9 == 0
    expected = jf.fit_curve(PEAK, X[~gaps], y[:, ~gaps], start=START)
    for x, data in [
        (X, np.where(gaps, np.nan, y)),
        (np.where(gaps, np.nan, X), y),
        (X, np.ma.masked_array(y, np.tile(gaps, (2, 1)))),
        (list(X), np.where(gaps, None, y).tolist()),
    ]:
        fit = jf.fit_curve(PEAK, x, data, start=START)
        assert_same_fit(fit, expected)
        assert (fit.n_obs == 56).all()


def test_ragged_lists():
    rng = np.random.default_rng(0)
    xs = [np.sort(rng.uniform(0, 5, n)) for n in (40, 5, 0, 64, 9, 33)]
    ys = [2 * x + rng.normal(size=len(x)) for x in xs]
    with pytest.warns(jf.FitWarning, match="1 TOO_FEW_POINTS"):
        fit = jf.fit_curve("linear", xs, ys, sigma=2.0)
    assert list(fit.n_obs) == [40, 5, 0, 64, 9, 33]
    residuals = fit.residuals
    for i in (0, 1, 3, 4, 5):
        line = np.polyfit(xs[i], ys[i], 1)
        assert_allclose(list(fit[i].params.values()), line)
        assert_allclose(residuals[i], ys[i] - np.polyval(line, xs[i]))
    assert_allclose(fit[4].residuals, residuals[4])


def test_several_predictors():
    x = {"volts": X, "heat": np.cos(X)}
    y = 2 * X - 3 * np.cos(X) + 1e-3 * np.sin(40 * X) ** 2
    for model in ("a*volts + b*heat", lambda x, a, b: a * x["volts"] + b * x["heat"]):
        fit = jf.fit_curve(model, x, y)
        assert_allclose(fit.predict({"volts": 1, "heat": [0, 1]}), [2, -1], 1e-3)


def test_predictors_and_parameters_may_have_the_names_of_keywords():
    predictors = dict(
        zip(("sigma", "weights", "y"), np.random.default_rng(0).normal(size=(3, 20)), strict=True)
    )
    y = np.random.default_rng(1).normal(size=20)
    fit = jf.fit_curve("lower*sigma + tau*weights + covariance*y", predictors, y)
    expected = np.linalg.lstsq(np.transpose(list(predictors.values())), y)[0]
    np.testing.assert_allclose(list(fit.params.values()), expected)
