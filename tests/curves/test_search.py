"""Custom models without start values."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import PEAK, X, assert_close, assert_same_fit, peak, peaks, quietly

import jaxfit as jf

T = np.linspace(0, 10, 64)
CUSTOM = {
    "a*exp(-(x/t)^b) + c": (
        lambda a, t, b: a * np.exp(-((T / t) ** b)) + 1,
        [(1, 9), (1, 6), (0.6, 3)],
    ),
    "a*sin(2*pi*x/period + p) + b*x": (
        lambda w, p, b: 2 * np.sin(w * T + p) + b * T,
        [(1, 14), (-4, 4), (-1, 1)],
    ),
}


def noisy(truth, rng):
    y = truth + 0.02 * np.ptp(truth, axis=-1, keepdims=True) * rng.standard_normal(truth.shape)
    return y, ((y - truth) ** 2).sum(axis=-1)


@pytest.mark.parametrize("model", CUSTOM)
def test_fits_as_well_as_the_truth_in_any_units(model):
    rng, (function, ranges) = np.random.default_rng(0), CUSTOM[model]
    x_unit, y_unit = 10 ** rng.uniform(-9, 9, (2, 300, 1))
    y, squares = noisy(function(*(rng.uniform(*ends, (300, 1)) for ends in ranges)) * y_unit, rng)
    with quietly():
        fit = jf.fit_curve(model, T * x_unit, y)
    assert (fit.rss <= squares).mean() >= 0.99
    if "period" in model:
        params = fit[fit.ok].params
        assert (params["a"] > 0).all()
        assert (params["period"] > 2 * T[1] * x_unit[fit.ok, 0]).all()
        assert (np.abs(params["p"]) <= np.pi).all()


def test_a_mixed_batch_gets_the_answers_that_its_datasets_get_alone():
    rng = np.random.default_rng(0)
    a, mu, s = (rng.uniform(*ends, (1500, 1)) for ends in [(-5, 5), (-4, 4), (0.2, 1.5)])
    # A few datasets are unlike any that the first searches are likely to meet.
    a[::250], s[::250] = 1e6, 0.12
    y, squares = noisy(peak(X, a, mu, s, 1), rng)
    fit = jf.fit_curve(PEAK, X, y)
    assert (fit.rss <= squares).all()
    assert (fit.params["s"] > 0).all()
    # So few datasets are each searched on their own.
    assert_same_fit(fit[::25], jf.fit_curve(PEAK, X, y[::25]), 1e-6)


def test_starts_are_respected_unless_a_search_is_asked_for():
    y = peak(X, 2, -3, 0.4, 0) + peak(X, 4, 3, 0.4, 0) + peaks(2, noise=0.02) - peaks(noise=0)
    # One dataset has every start, and the other only a centre.
    start = {"a": [2, np.nan], "mu": -2.9, "s": [-0.5, np.nan], "c": [0, np.nan]}
    with pytest.warns(jf.FitWarning, match="In 2 of 2 datasets.*most of a clear signal"):
        fit = jf.fit_curve(PEAK, X, y, start=start)
    assert_allclose(fit.params["mu"], -3, atol=0.05)
    assert list(np.sign(fit.params["s"])) == [-1, 1]
    full = {"a": 2, "mu": -2.9, "s": 0.5, "c": 0}
    assert_allclose(jf.fit_curve(PEAK, X, y[0], start=full, search=True).params["mu"], 3, atol=0.05)


def test_two_peaks_on_a_line_come_in_order():
    rng = np.random.default_rng(0)
    y, squares = noisy(
        peak(X, 2, 2, 0.5, 1) + peak(X, 3, -1.5, 0.4, 0) + 0.2 * X + np.zeros((20, 1)), rng
    )
    fit = jf.fit_curve("gaussian + gaussian + linear", X, y)
    assert (fit.rss <= squares).all()
    expected = {
        **{"gaussian1_A": 3, "gaussian1_B": -1.5, "gaussian1_C": 0.4 * 2**0.5},
        **{"gaussian2_A": 2, "gaussian2_B": 2, "gaussian2_C": 0.5 * 2**0.5},
        **{"linear_A": 0.2, "linear_B": 1},
    }
    assert fit.names == tuple(expected)
    assert_close(fit.params, expected, 0.12)


def test_a_long_dataset_with_many_cycles_within_bounds():
    rng = np.random.default_rng(0)
    x = np.sort(rng.uniform(0, 100, 8000))
    y = 2 * np.cos(61.7 * x + 1) + rng.normal(0, 1, len(x))
    fit = jf.fit_curve("a*cos(w*x + p)", x, y, bounds={"a": (None, 0), "w": (0, 500)})
    assert_close(fit.params, {"a": -2, "w": 61.7}, 0.02)


def test_search_false_needs_starts():
    with pytest.raises(ValueError, match="search=False needs start values for 'mu', 's'"):
        jf.fit_curve(PEAK, X, peaks(), search=False)


@pytest.mark.exhaustive
def test_a_wave_with_a_set_phase():
    rng = np.random.default_rng(0)
    # Half of the datasets have each x four times.
    x = np.where(np.arange(60)[:, None] % 2, T, np.repeat(T[::4], 4))
    truth = np.sin(rng.uniform(2, 18, (60, 1)) * rng.choice([-1, 1], (60, 1)) * x + 1)
    y, squares = noisy(truth, rng)
    with quietly():
        assert (jf.fit_curve("a*sin(w*x + 1)", x, y).rss <= squares).all()


@pytest.mark.exhaustive
def test_a_wave_through_a_few_repeated_places():
    x = np.repeat(1.25 * np.arange(1, 9), 4)
    # Near half a cycle for each step, a second optimum leaves small and patternless residuals.
    y, squares = noisy(
        np.sin(np.linspace(2.49, 2.53, 8)[:, None] * x + 1), np.random.default_rng(0)
    )
    with quietly():
        assert (jf.fit_curve("sinusoid", x, y, fixed={"C": 1}).rss <= squares).all()


@pytest.mark.exhaustive
def test_a_wave_with_gaps_of_any_pattern():
    i, frequency = np.arange(64), np.linspace(0.5, 3, 60)
    two_runs = 0.4 * T + 4 * (i >= 32)
    patterns = [
        (T, i % 3 == 0),
        (T, np.isin(i % 5, [0, 2])),
        (T[i // 3 * 3], i % 3 < 2),
        (two_runs, (i % 2 == 1) == (i < 32)),
    ]
    x, kept = (np.tile(arrays, (15, 1)) for arrays in zip(*patterns, strict=True))
    y, _ = noisy(np.sin(frequency[:, None] * x + 1), np.random.default_rng(0))
    fit = jf.fit_curve("a*sin(w*x + p)", x, np.where(kept, y, np.nan))
    assert_allclose(fit.params["w"], frequency, atol=0.05)


@pytest.mark.exhaustive
def test_a_wave_may_turn_fully_between_points_that_lie_on_a_finer_grid():
    days = np.cumsum(np.tile([3.0, 4, 5, 3], 6))
    y, _ = noisy(np.sin(2.2 * days + 1), np.random.default_rng(0))
    assert_allclose(jf.fit_curve("a*sin(w*x + 1)", days, y).params["w"], 2.2, 1e-3)


@pytest.mark.exhaustive
def test_a_bound_on_the_amplitude_leaves_the_phase_canonical():
    phases = np.linspace(-3, 3, 40)
    y, _ = noisy(-2 * np.sin(1.3 * T + phases[:, None]), np.random.default_rng(0))
    fit = jf.fit_curve("sinusoid", T, y, bounds={"A": (None, 0)})
    assert_allclose(fit.params["C"], phases, atol=0.06)


@pytest.mark.exhaustive
def test_a_spare_decay_goes_where_it_helps_most():
    x = np.linspace(0, 10, 33)[1:]
    y = np.repeat([7, 5, 4, 3, 2, 1, 0, -1, 0, -1], [1, 1, 1, 2, 2, 6, 16, 1, 1, 1]).astype(float)
    # Two falling terms have an optimum too, which leaves more than this pair does.
    columns = np.column_stack([np.exp(-x / 1.3838), np.exp(x / 0.5505), np.ones_like(x)])
    fit = jf.fit_curve("double_exponential", x, y)
    assert fit.rss <= np.linalg.lstsq(columns, y)[1][0]


@pytest.mark.exhaustive
def test_candidates_for_counts_are_ranked_by_their_likelihood():
    x = np.linspace(0, 10, 33)[1:]
    left = [4, 5, 5, 6, 6, 3, 2, 0, 1, 4, 6, 5, 8, 3, 6, 15]
    right = [10, 3, 12, 1, 3, 2, 1, 6, 3, 0, 3, 2, 3, 6, 2, 2]
    # Weights from a curve that dips to the zero at 2.5 count against every curve that does not.
    fit = jf.fit_curve("exponential_decay + gaussian", x, left + right, errors="poisson")
    assert_close(fit.params, {"gaussian_A": 6.996, "gaussian_B": 4.998, "gaussian_C": 1.069}, 0.01)
