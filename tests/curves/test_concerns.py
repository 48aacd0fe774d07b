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


def test_a_missed_signal_is_seen_on_a_slope_and_in_few_points():
    model, start = f"{WAVE} + c + k*x", ASTRAY | {"c": 0}
    for slope in (0.8, 40):
        start["k"] = slope - 0.8
        fit, said = only_warning(jf.fit_curve, model, X, SIGNAL[1] + slope * X, start=start)
        assert fit.r2 > 0.5
        assert "clear signal" in said
    few = np.where(np.arange(64) < 24, np.sin(6.5 * X) + RNG.normal(0, 0.02, 64), np.nan)
    assert "clear signal" in only_warning(jf.fit_curve, WAVE, X, few, start=ASTRAY)[1]


def test_a_slight_misfit_and_a_pair_of_outliers_raise_no_alarm():
    model, start = f"{WAVE} + c + k*x", ASTRAY | {"c": 0, "k": 0}
    assert jf.fit_curve(model, X, np.sin(X) + 0.2 * np.sin(3 * X) + X, start=start).ok
    spiked = np.sin(X) + RNG.normal(0, 0.1, 64) + 6 * (np.arange(64) // 2 == 10)
    assert jf.fit_curve(model, X, spiked + X, start=start).ok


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


def test_arrays_of_weights_that_were_made_from_y_are_doubted_too():
    y = np.random.default_rng(1).poisson(12 + X, 64).astype(float)
    for made in ({"weights": 1 / y}, {"sigma": np.sqrt(y)}, {"sigma": 0.05 * y}):
        assert "weights by the observed y" in only_warning(jf.fit_curve, "linear", X, y, **made)[1]
    _, said = only_warning(jf.curve_fit, lambda x, a, b: a * x + b, X, y, sigma=np.sqrt(y))
    assert "weights by the observed y" in said
    ragged = [np.full(5, np.nan), y]
    _, said = only_warning(
        jf.fit_curve, "linear", [X[:5], X], ragged, sigma=list(map(np.sqrt, ragged))
    )
    assert "(dataset=1), weights by the observed y" in said
    jf.fit_curve("linear", X, y, sigma=np.sqrt(12 + X))
    jf.fit_curve("linear", X, y + 100, sigma=np.sqrt(y + 100))
