"""Fits that are ok but may mislead get one warning, and sound ones get none."""

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import PEAK, START, X, peaks, quietly

import jaxfit as jf
from jaxfit.sklearn import CurveRegressor

RNG = np.random.default_rng(0)
WAVE, ASTRAY = "a*sin(w*x + p)", {"a": 1, "w": 1, "p": 0}
SIGNAL = 2 * np.sin(np.array([[1.1], [3.0]]) * X + 0.5) + RNG.normal(0, 0.1, (2, 64))


def only_warning(call, *args, **options):
    with pytest.warns(jf.FitWarning) as caught:
        fit = call(*args, **options)
    (warning,) = caught
    assert warning.filename == __file__
    return fit, str(warning.message)


def test_a_start_that_misses_a_clear_signal_is_kept_and_doubted():
    rows = RNG.permutation(64)
    for x, y in ((X, SIGNAL[1]), (X[rows], np.where(rows % 5, SIGNAL[1, rows], np.nan))):
        fit, said = only_warning(jf.fit_curve, WAVE, x, y, start=ASTRAY)
        assert said.startswith("the fit from the given start leaves most of a clear signal")
        assert fit.ok
        assert abs(fit.params["w"] - 3) > 0.5


def test_a_batch_gets_one_warning_for_failures_and_concerns():
    y = np.vstack([SIGNAL, np.full(64, np.nan)])
    lazy = jf.fit_curve(WAVE, X, da.from_array(y, chunks=(2, 64)), start=ASTRAY)
    for _, said in (
        only_warning(jf.fit_curve, WAVE, X, y, start=ASTRAY),
        only_warning(jf.fit_curve, WAVE, [X, X[:60], X], [y[0], y[1, :60], y[2]], start=ASTRAY),
        only_warning(lazy.compute),
    ):
        assert "1 of 3 fits are not ok" in said
        assert "In 1 of 3 datasets" in said
        assert "=1), the fit from the given start" in said


def test_the_adapters_pass_on_a_missed_signal():
    def wave(x, a, w, p):
        return a * np.sin(w * x + p)

    assert "clear signal" in only_warning(jf.curve_fit, wave, X, SIGNAL[1], [1, 1, 0])[1]
    regressor = CurveRegressor(WAVE, start=ASTRAY)
    assert "clear signal" in only_warning(regressor.fit, X[:, None], SIGNAL[1])[1]


def test_noise_and_faint_signals_that_are_fitted_raise_no_alarm():
    noise = RNG.normal(size=(3000, 64))
    with quietly():
        faint = peaks(3000, noise=1.3)
        faint = faint[jf.fit_curve(PEAK, X, faint, start=START).ok]
    assert np.mean(jf.fit_curve(PEAK, X, faint, start=START).r2 < 0.5) > 0.5
    jf.fit_curve(WAVE, X, noise + 0.8 * np.sin(X), start=ASTRAY)


def test_fractions_under_poisson_errors():
    counts = RNG.poisson(100 + 10 * X, (2, 64))
    _, said = only_warning(jf.fit_curve, "linear", X, counts / [[1], [60]], errors="poisson")
    assert said.startswith('In 1 of 2 datasets (dataset=1), y has fractions, but errors="poisson"')
    # With its exposure as the weight, a rate is the count.
    rates = jf.fit_curve("linear", X, counts / 60, errors="poisson", weights=60)
    whole = jf.fit_curve("linear", X, counts * 1.0, errors="poisson")
    assert_allclose(60 * rates.stderr["A"], whole.stderr["A"], 1e-6)
    _, said = only_warning(jf.compare, ["linear", "A*x + B"], X, counts / 60, errors="poisson")
    assert said.count("fractions") == 1


@pytest.mark.parametrize(("weights", "power"), [("1/y", 0.5), ("1/y^2", 1)])
def test_weights_by_y_are_doubted_when_their_bias_exceeds_the_error(weights, power):
    mean = 100 + 5 * X
    noise = 100 * (mean / 100) ** power * RNG.normal(size=(1000, 64)) / (2 * power)

    def bias(fit):
        return (100 - fit.params["B"].mean()) / fit.stderr["B"].mean()

    assert 0.4 < bias(jf.fit_curve("linear", X, mean + 0.07 * noise, weights=weights)) < 0.7
    fit, said = only_warning(jf.fit_curve, "linear", X, mean + 0.19 * noise, weights=weights)
    assert 1.3 < bias(fit) < 2
    assert "of 1,000 datasets" in said
    assert int(said.split()[1].replace(",", "")) > 980
    assert "bias the fit by more than its standard error" in said
