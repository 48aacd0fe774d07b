"""Custom models without start values."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import voigt_profile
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
    # A few datasets are unlike all the rest.
    a[::250], s[::250] = 1e6, 0.12
    y, squares = noisy(peak(X, a, mu, s, 1), rng)
    fit = jf.fit_curve(PEAK, X, y)
    assert (fit.rss <= squares).all()
    assert (fit.params["s"] > 0).all()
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


def test_a_clear_peak_near_the_edge_is_not_fitted_as_a_dip():
    rng = np.random.default_rng(0)
    a, mu, s = (rng.uniform(*ends, (600, 1)) for ends in [(2, 3), (2.5, 4), (1.2, 1.8)])
    noise = rng.normal(0, 0.3, (600, len(X)))
    fit = jf.fit_curve(PEAK, X, peak(X, a, mu * rng.choice([-1, 1], mu.shape), s, 0) + noise)
    assert fit.ok.mean() > 0.99
    assert (fit.rss <= (noise**2).sum(axis=1))[fit.ok].all()


def test_no_answer_depends_on_the_batch_or_the_units():
    y = peak(X, 1, -2, 0.6, 0) + np.random.default_rng(0).normal(0, 0.5, (150, len(X)))
    with quietly():
        fit = jf.fit_curve(PEAK, X, y)
        own_x = jf.fit_curve(PEAK, np.tile(X, (60, 1)), y[:60])
        scaled = jf.fit_curve(PEAK, 3e-7 * X, 7e9 * y[:60])
        alone = [jf.fit_curve(PEAK, X, row).status for row in y[:8]]
    assert 0.2 < fit.ok.mean() < 0.95
    assert list(fit.status[:8]) == alone
    for other, unit in ((own_x, 1), (scaled, 3e-7)):
        assert list(other.status) == list(fit.status[:60])
        assert_allclose(other[other.ok].params["mu"] / unit, fit[:60][other.ok].params["mu"], 1e-4)


def four_peaks(x, a, m, s, b, n, t, c, o, u, d, p, v, level, slope):
    terms = (a, m, s), (b, n, t), (c, o, u), (d, p, v)
    return sum(h * np.exp(-(((x - at) / w) ** 2)) for h, at, w in terms) + level + slope * x


SHAPES = {
    "gaussian": lambda d: np.exp(-(d**2) / 2),
    "lorentzian": lambda d: 1 / (1 + d**2),
    "voigt": lambda d: 2.6 * voigt_profile(d, 0.7, 0.4),
}


@pytest.mark.parametrize(
    ("shape", "signs", "model"),
    [
        ("gaussian", [1] * 5, None),
        ("gaussian", [-1] * 4, four_peaks),
        ("lorentzian", [1, -1, 1], None),
        pytest.param("gaussian", [1] * 8, None, marks=pytest.mark.exhaustive),
        pytest.param("voigt", [1] * 3, None, marks=pytest.mark.exhaustive),
    ],
)
def test_overlapping_peaks_on_a_slope_fit_as_well_as_the_truth(shape, signs, model):
    rng, x, size = np.random.default_rng(0), np.linspace(0, 100, 200), (6, len(signs), 1)
    centres = np.cumsum(rng.uniform(7, 10, size), axis=1)
    centres += 50 - centres.mean(axis=1, keepdims=True)
    heights = rng.uniform(0.3, 1, size) * np.array(signs)[:, None]
    truth = (heights * SHAPES[shape]((x - centres) / rng.uniform(2, 3.5, size))).sum(axis=1)
    noise = rng.normal(0, 0.01, truth.shape)
    with quietly():
        model = model or " + ".join([shape] * len(signs) + ["linear"])
        fit = jf.fit_curve(model, x, truth + 0.1 + 0.001 * x + noise)
    assert (fit.rss <= (noise**2).sum(axis=1)).all()


def by_where(x, knot, level, left, right):
    return level + np.where(x < knot, left, right) * (x - knot)


def by_pieces(x, knot, level, left, right):
    sides = [lambda v: level + left * (v - knot), lambda v: level + right * (v - knot)]
    return np.piecewise(x, [x < knot], sides)


def by_mask(x, knot, level, left, right):
    return level + left * x + right * (x - knot) * (x > knot)


def least_squares_over(designs, y):
    """For each row of y, the least sum of squares that any of some design matrices leaves."""
    bases = np.linalg.qr(designs)[0]
    return (y**2).sum(axis=1) - ((bases.mT @ y.T) ** 2).sum(axis=1).max(axis=0)


@pytest.mark.parametrize(
    "model", ["a + b*x + c*max(x - k, 0)", "a + b*x + c*abs(x - k)", by_where, by_pieces, by_mask]
)
def test_a_breakpoint_is_found_however_it_is_written(model):
    rng = np.random.default_rng(0)
    x = np.sort(rng.uniform(0, 10, 40))
    y = x - 2 * np.maximum(x - rng.uniform(3, 7, (40, 1)), 0) + rng.normal(0, 0.5, (40, 40))
    knots = np.r_[x[1:-1], np.linspace(x[1], x[-2], 2000)][:, None]
    designs = np.stack(np.broadcast_arrays(1, x, np.maximum(x - knots, 0)), axis=-1)
    fit = jf.fit_curve(model, x, y)
    assert fit.ok.all()
    assert (fit.rss <= least_squares_over(designs, y) * (1 + 1e-6)).all()


def test_a_jump_falls_in_the_best_gap():
    rng, x = np.random.default_rng(0), np.linspace(0, 10, 200)
    y = (x > rng.uniform(1, 9, (30, 1))) + rng.normal(0, 0.4, (30, len(x)))
    designs = np.stack(np.broadcast_arrays(1.0, x > x[:-1, None]), axis=-1)
    with quietly():
        fit = jf.fit_curve(lambda x, k, low, high: np.where(x < k, low, high), x, y)
    assert_allclose(fit.rss, least_squares_over(designs, y))
    # Anywhere within that gap fits as well.
    assert (fit.status == jf.Status.UNIDENTIFIED).all()


def test_complex_values_inside_a_real_model():
    def response(f, gain, f0, q):
        return gain * np.abs(1 / (1 + 2j * q * (f - f0) / f0))

    rng, f = np.random.default_rng(0), 5e9 + np.linspace(-1e6, 1e6, 101)
    y, squares = noisy(response(f, 0.02, 5e9 + rng.uniform(-6e5, 6e5, (10, 1)), 3e4), rng)
    fit = jf.fit_curve(response, f, y)
    assert fit.ok.all()
    assert (fit.rss <= squares).all()


def test_absent_peaks_leave_the_others_their_errors():
    rng, x, places = np.random.default_rng(0), np.linspace(0, 100, 300), np.linspace(15, 85, 5)
    heights = rng.uniform(0.5, 2, (40, 5)) * (rng.random((40, 5)) > 0.2)
    y = heights @ np.exp(-(((x - places[:, None]) / 2) ** 2)) + rng.normal(0, 0.03, (40, len(x)))
    model = " + ".join(f"a{i}*exp(-((x - m{i})/s{i})^2)" for i in range(5)) + " + c"
    start, bounds = {"c": 0}, {}
    for i, place in enumerate(places):
        start |= {f"a{i}": 1, f"m{i}": place + 0.5, f"s{i}": 2.5}
        bounds |= {f"a{i}": (0, None), f"m{i}": (place - 3, place + 3), f"s{i}": (0.5, 5)}
    with quietly():
        fit = jf.fit_curve(model, x, y, start=start, bounds=bounds)
    found, errors = (np.stack([a[f"a{i}"] for i in range(5)], 1) for a in (fit.params, fit.stderr))
    assert (np.abs(found - heights) < 5 * errors)[heights > 0].all()
    assert (fit.status <= jf.Status.UNIDENTIFIED).all()


def test_unlike_peaks_each_find_their_own_place():
    rng = np.random.default_rng(0)
    first = rng.choice([3, 7], (20, 1))
    truth = np.exp(-2 * (T - first) ** 2) + 1 / (1 + ((T - 10 + first) / 0.5) ** 2)
    y, squares = noisy(truth, rng)
    assert (jf.fit_curve("gaussian + lorentzian", T, y).rss <= squares).all()


def test_a_jump_in_a_long_dataset_falls_in_its_gap():
    x = np.linspace(0, 10, 20_000)
    y, squares = noisy(1.0 * (x > np.array([[3.217], [6.5]])), np.random.default_rng(0))
    with quietly():
        fit = jf.fit_curve(lambda x, k, low, high: np.where(x < k, low, high), x, y)
    assert (fit.rss <= squares).all()


def test_dips_in_a_continuum_that_multiplies_them():
    rng = np.random.default_rng(0)
    dips = (rng.uniform(0.2, 0.5, (10, 1)) * np.exp(-3 * (T - at) ** 2) for at in (2, 4, 6, 8))
    y, squares = noisy(3 * (1 - sum(dips)), rng)
    model = "k*(1" + "".join(f" - a{i}*exp(-((x - m{i})/s{i})^2)" for i in range(4)) + ")"
    assert (jf.fit_curve(model, T, y).rss <= squares).all()


@pytest.mark.parametrize("threshold", [0, np.inf], ids=["compiled", "numpy"])
def test_a_long_dataset_in_any_order_is_searched(monkeypatch, threshold):
    monkeypatch.setattr("jaxfit.batch.host.WORTH_COMPILING", threshold)
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, 3000)
    y = 3 * np.exp(-x / 2) + 1 + rng.normal(0, 0.05, len(x))
    fit = jf.fit_curve("exponential_decay", x, y, search=True)
    assert fit.ok
    assert abs(fit.params["tau"] - 2) < 4 * fit.stderr["tau"]
