"""Datasets that are mere noise end early, and those with a signal do not."""

import numpy as np
import pytest
from support import PEAK, START, X, assert_same_fit, peak, quietly, scipy_fit

import jaxfit as jf

NOISE = np.random.default_rng(0).normal(size=(200, len(X)))


def test_noise_is_given_up_early_and_shows_no_errors():
    with quietly():
        fit = jf.fit_curve(PEAK, X, 5 + NOISE, start=START)
        again = jf.fit_curve(PEAK, X, (5 + NOISE)[150:], start=START)
    assert_same_fit(fit[150:], again)
    assert np.mean(fit.iterations < 50) > 0.9
    given_up = fit[(fit.status == jf.Status.UNIDENTIFIED) & (fit.iterations < 50)]
    assert len(given_up.status) > 50
    assert np.isnan(list(given_up.stderr.values())).all()
    assert (given_up.r2 > -0.01).all()


def test_a_faint_peak_far_from_its_start_is_not_taken_for_noise():
    rng = np.random.default_rng(1)
    mu, s = rng.uniform(-4, 4, (200, 1)), np.geomspace(0.1, 2, 200)[:, None]
    shape = peak(X, 1, mu, s, 0)
    # Each stands nine standard errors above the background.
    truth = 9 * shape / (shape.std(axis=1, keepdims=True) * len(X) ** 0.5)
    with quietly():
        fit = jf.fit_curve(PEAK, X, truth + NOISE, start={"a": 1, "mu": 90, "s": 0.5, "c": 0})
    assert not (fit.status == jf.Status.UNIDENTIFIED).any()
    assert np.mean(fit.rss <= (NOISE**2).sum(axis=1)) >= 0.99


def test_a_crawl_along_a_valley_without_end_is_cut_short():
    with quietly():
        fit = jf.fit_curve(PEAK, X, 5 - 0.1 * X**2 - 0.001 * X**4 + 0.01 * NOISE[:8], start=START)
    assert (fit.status == jf.Status.NO_OPTIMUM).all()
    assert (fit.iterations < 500).all()


@pytest.mark.exhaustive
def test_a_peak_that_a_guess_finds_in_noise_is_not_ok():
    y = np.vstack([NOISE, NOISE + peak(X, 4, 1, 1, 0)])
    with quietly():
        fit = jf.fit_curve("gaussian", X, y)
    noise = fit[:200][fit.status[:200] == jf.Status.UNIDENTIFIED]
    assert len(noise.status) > 180
    assert np.isnan(list(noise.stderr.values())).all()
    assert fit.ok[200:].all()


@pytest.mark.exhaustive
def test_curve_fit_goes_on_to_an_optimum_as_scipy_does():
    with quietly():
        fit = jf.fit_curve(PEAK, X, 5 + NOISE, start=START)
        plain = jf.fit_curve(PEAK, X, 5 + NOISE, start=START, search=False)
    row = np.flatnonzero((fit.status == jf.Status.UNIDENTIFIED) & plain.ok)[0]
    popt, pcov = jf.curve_fit(peak, X, 5 + NOISE[row], list(START.values()))
    params, stderr = scipy_fit(peak, X, 5 + NOISE[row], dict(zip(START, popt, strict=True)))
    np.testing.assert_allclose(popt, list(params.values()), 1e-3)
    np.testing.assert_allclose(np.sqrt(np.diag(pcov)), list(stderr.values()), 1e-2)


@pytest.mark.exhaustive
def test_a_quick_wave_of_known_frequency_is_not_taken_for_noise():
    x = np.arange(64.0)
    y = np.exp(-x / 100) * np.sin(1.9 * x) + 0.02 * NOISE[0]
    fit = jf.fit_curve("a*exp(-x/tau)*sin(1.9*x)", x, y, start={"a": 1, "tau": 0.01})
    assert abs(fit.params["tau"] - 100) < 4 * fit.stderr["tau"]


def test_a_start_does_not_come_back_from_noise():
    with quietly():
        fit = jf.fit_curve(PEAK, X, 5 + NOISE, start=START | {"mu": 90})
    assert not (fit.params["mu"] == 90).any()


@pytest.mark.exhaustive
@pytest.mark.parametrize("share", [0.5, 1])
def test_a_batch_without_starts_tells_noise_from_peaks_as_single_fits_do(share):
    rng = np.random.default_rng(2)
    heights = np.where(np.arange(600) < 600 * share, 0, 4)[:, None]
    y = peak(X, heights, rng.uniform(-3, 3, (600, 1)), 1, 5) + rng.normal(size=(600, len(X)))
    with quietly():
        fit = jf.fit_curve(PEAK, X, y)
        alone = [jf.fit_curve(PEAK, X, row).status for row in y[::20]]
    noise = fit[heights[:, 0] == 0]
    assert np.mean(noise.status == jf.Status.UNIDENTIFIED) > 0.95
    # The few that fail a test of noise end on a spike, beside a baseline that has its error.
    assert np.mean(np.isnan(noise.stderr["c"])) > 0.95
    assert np.isnan(noise[~noise.ok].stderr["s"]).all()
    assert fit.ok[heights[:, 0] > 0].all()
    assert np.mean(fit.status[::20] == alone) > 0.9
