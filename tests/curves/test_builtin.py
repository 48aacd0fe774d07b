"""Each nonlinear built-in, with no start, on random truths in mixed units."""

import jax
import numpy as np
import pytest
from numpy import exp, pi, sin
from numpy.testing import assert_allclose
from scipy.special import voigt_profile
from support import assert_same_fit, quietly

import jaxfit as jf

COUNT = 200
SIZE, LEVEL, CENTRE, ANGLE = (1, 9), (-5, 5), (2, 8), (-pi, pi)
# Each formula, written out again, with the ranges of its parameters in canonical form.
MODELS = {
    "power": (lambda x, A, B: A * x**B, [SIZE, (-3, 3)]),
    "sinusoid": (lambda x, A, B, C, D: A * sin(B * x + C) + D, [SIZE, (0.7, 12), ANGLE, LEVEL]),
    "exponential": (lambda x, A, B: A * B**x, [SIZE, (0.4, 2.5)]),
    "natural_exponential": (lambda x, A, B: A * exp(B * x), [(-9, -1), (-1, 1)]),
    "gaussian": (
        lambda x, A, B, C, D: A * exp(-((x - B) ** 2) / C**2) + D,
        [LEVEL, CENTRE, (0.4, 2), LEVEL],
    ),
    "normalized_gaussian": (
        lambda x, S, M: exp(-((x - M) ** 2) / (2 * S**2)) / (S * np.sqrt(2 * pi)),
        [(0.3, 3), CENTRE],
    ),
    "logistic": (lambda x, A, B, C: A / (1 + exp(-B * x + C)), [SIZE, (1, 2), (3, 8)]),
    "weibull": (
        lambda x, a, b, c: c * (x / a) ** (b - 1) * exp(-((x / a) ** b)),
        [CENTRE, (1, 5), SIZE],
    ),
    "exponential_decay": (
        lambda x, amplitude, tau, offset: amplitude * exp(-x / tau) + offset,
        [LEVEL, (0.5, 8), LEVEL],
    ),
    "double_exponential": (
        lambda x, amplitude1, tau1, amplitude2, tau2, offset: (
            amplitude1 * exp(-x / tau1) + amplitude2 * exp(-x / tau2) + offset
        ),
        [(5, 9), (0.3, 0.5), (2, 4), (3, 4), LEVEL],
    ),
    "michaelis_menten": (lambda x, vmax, km: vmax * x / (km + x), [SIZE, (0.2, 10)]),
    "dose_response": (
        lambda x, bottom, top, ec50, hill: bottom + (top - bottom) / (1 + (ec50 / x) ** hill),
        [LEVEL, (20, 90), (1, 4), (-4, -1.5)],
    ),
    "lorentzian": (
        lambda x, height, center, hwhm, offset: height / (1 + ((x - center) / hwhm) ** 2) + offset,
        [LEVEL, CENTRE, (0.3, 2), LEVEL],
    ),
    "voigt": (
        lambda x, area, center, sigma, gamma, offset: (
            area * voigt_profile(x - center, sigma, gamma) + offset
        ),
        [SIZE, (4, 6), (0.4, 0.7), (0.2, 0.4), LEVEL],
    ),
    "damped_sinusoid": (
        lambda x, amplitude, decay, omega, phase, offset: (
            amplitude * exp(-decay * x) * sin(omega * x + phase) + offset
        ),
        [SIZE, (0.05, 0.6), (2, 10), ANGLE, LEVEL],
    ),
    "gaussian_2d": (
        lambda x, amplitude, x0, y0, sigma, offset: (
            amplitude * exp(-((x["x"] - x0) ** 2 + (x["y"] - y0) ** 2) / (2 * sigma**2)) + offset
        ),
        [LEVEL, (2, 5), (2, 5), (0.8, 1.8), LEVEL],
    ),
}
POSITIVE = {"S", "hwhm", "sigma", "omega"}


def scattered(rng):
    """An x for each dataset: uneven, and in no order."""
    return rng.permuted(np.linspace(0.2, 10, 64) + rng.uniform(-0.07, 0.07, (COUNT, 64)), axis=1)


@pytest.mark.parametrize("name", MODELS)
def test_fits_as_well_as_the_truth_in_any_units(name):
    function, ranges = MODELS[name]
    rng = np.random.default_rng(0)
    x = scattered(rng)
    # B^x cannot hold a B for tiny units of x, and a density's units follow from those of x.
    x_unit = 10 ** rng.uniform(-2 if name == "exponential" else -9, 9, (COUNT, 1))
    y_unit = 1 / x_unit if name == "normalized_gaussian" else 10 ** rng.uniform(-9, 9, (COUNT, 1))
    scaled = x * x_unit
    if name == "gaussian_2d":
        x = dict(zip("xy", np.divmod(np.arange(64.0), 8), strict=True))
        scaled = {key: value * x_unit for key, value in x.items()}
    truth = function(x, *(rng.uniform(*ends, (COUNT, 1)) for ends in ranges)) * y_unit
    y = truth + 0.02 * np.ptp(truth, axis=1, keepdims=True) * rng.standard_normal(truth.shape)

    with quietly():
        fit = jf.fit_curve(name, scaled, y)

    assert (fit.rss <= ((y - truth) ** 2).sum(axis=1)).mean() >= 0.995
    assert fit.ok.mean() >= 0.98
    params = {key: value[:, None] for key, value in fit.params.items()}
    assert fit.names == function.__code__.co_varnames[1:]
    assert_allclose(
        ((y - function(scaled, **params)) ** 2).sum(axis=1)[fit.ok], fit.rss[fit.ok], 1e-5
    )
    assert_canonical(name, fit[fit.ok].params)


def test_missing_values_between_the_points_hide_no_alias():
    rng = np.random.default_rng(0)
    x = rng.permuted(np.tile(np.linspace(0, 10, 64), (COUNT, 1)), axis=1)
    frequency, every = rng.uniform(0.5, 3, (COUNT, 1)), rng.integers(1, 5, (COUNT, 1))
    y = sin(frequency * x + rng.uniform(*ANGLE, (COUNT, 1))) + rng.normal(0, 0.05, x.shape)
    gapped = np.where(np.round(x * 6.3) % every == 0, y, np.nan)
    assert_allclose(jf.fit_curve("sinusoid", x, gapped).params["B"], frequency[:, 0], atol=0.1)


def test_a_peak_is_guessed_across_missing_values():
    rng = np.random.default_rng(0)
    x = scattered(rng)
    y = exp(-((x - rng.uniform(*CENTRE, (COUNT, 1))) ** 2)) + rng.normal(0, 0.02, x.shape)
    gapped = np.where(x.argsort().argsort() % 2, y, np.nan)
    last = np.isnan(gapped).argsort(kind="stable")
    closed = [np.take_along_axis(array, last, 1) for array in (gapped * 0 + x, gapped)]
    fit, expected = jf.fit_curve("gaussian", x, gapped), jf.fit_curve("gaussian", *closed)
    assert_same_fit(fit, expected, 1e-6)
    assert (fit.iterations == expected.iterations).mean() > 0.95


def test_a_close_fit_to_a_handful_of_points_is_not_trusted():
    rng = np.random.default_rng(0)
    x = scattered(rng)
    truth = 3 * exp(-(((x - rng.uniform(*CENTRE, (COUNT, 1))) / 1.5) ** 2))
    y = truth + rng.normal(0, 0.03, x.shape)
    y[:, 5:] = np.nan
    with quietly():
        fit = jf.fit_curve("gaussian", x, y)
    assert fit.ok.mean() > 0.5
    assert (fit.rss <= np.nansum((y - truth) ** 2, axis=1))[fit.ok].all()


def assert_canonical(name, params):
    extra = {"gaussian": "C", "sinusoid": "AB", "damped_sinusoid": ["amplitude"]}.get(name, "")
    for key in POSITIVE.union(extra) & params.keys():
        assert (params[key] > 0).all(), key
    if "sinusoid" in name:
        assert (np.abs(params.get("phase", params.get("C"))) <= pi).all()
    for low, high in (("tau1", "tau2"), ("bottom", "top")):
        assert low not in params or (params[low] < params[high]).all()


def test_a_weak_signal_gets_the_best_of_its_optima():
    rng = np.random.default_rng(0)
    x = scattered(rng)
    y = 0.1 * np.sqrt(x) + rng.standard_normal(x.shape)
    with quietly():
        fit = jf.fit_curve("power", x, y)
    columns = x[:, None] ** np.linspace(-8, 30, 381)[:, None]
    explained = (columns @ y[..., None])[..., 0] ** 2 / (columns**2).sum(axis=-1)
    assert fit.ok.mean() > 0.3
    assert (fit.rss <= (y**2).sum(axis=1) - explained.max(axis=1) + 0.01)[fit.ok].all()


def test_a_saturation_curve_does_not_meet_an_outlier_with_its_pole():
    rng = np.random.default_rng(0)
    x = scattered(rng)
    y = 3 * x / (2 + x) + 0.05 * rng.standard_normal(x.shape)
    y[:, 0] += rng.normal(0, 30, COUNT)
    with quietly():
        fit = jf.fit_curve("michaelis_menten", x, y)
    pole = -fit.params["km"]
    assert fit.ok.mean() > 0.5
    assert ((pole < x.min(axis=1)) | (pole > x.max(axis=1)))[fit.ok].all()


@pytest.mark.exhaustive
def test_a_density_through_four_points():
    rng, density = np.random.default_rng(0), MODELS["normalized_gaussian"][0]
    x = scattered(rng)
    truth = density(x, rng.uniform(0.8, 2, (COUNT, 1)), rng.uniform(2, 8, (COUNT, 1)))
    y = np.where(np.arange(64) < 4, truth + 0.002 * rng.standard_normal(x.shape), np.nan)
    with quietly():
        fit = jf.fit_curve("normalized_gaussian", x, y)
    assert fit.ok.mean() > 0.8
    assert (fit.params["S"] > 0)[fit.ok].all()
    assert (fit.rss <= np.nansum((y - truth) ** 2, axis=1))[fit.ok].all()


def test_a_dip_on_a_very_high_baseline_is_not_fitted_as_a_peak():
    rng = np.random.default_rng(0)
    x = scattered(rng)
    centres = rng.uniform(2, 3.5, (COUNT, 1))
    y = 0.02 * rng.standard_normal(x.shape) - 1 / (1 + ((x - centres) / 1.7) ** 2)
    low, high = (jf.fit_curve("lorentzian", x, y + level) for level in (0, 1e9))
    assert_allclose(high.params["center"], low.params["center"], 1e-3)
    assert_allclose(high.rss, low.rss, 1e-3)


def test_the_predictors_of_a_spot_are_never_swapped():
    u, v = np.divmod(np.arange(64.0), 8)
    z = 5 * np.exp(-((u - 3) ** 2 + (v - 5) ** 2) / 4) + 1e-3 * np.sin(u * v)
    for x in ({"y": v, "x": u}, {"Y": v, "X": u}, {"u": u, "v": v}):
        fit = jf.fit_curve("gaussian_2d", x, z)
        assert [fit.params["x0"], fit.params["y0"]] == pytest.approx([3, 5], abs=1e-3)
    for x in ({"lon": u, "lat": v}, {"t": v, "x": u}):
        with pytest.raises(ValueError, match="do not say which predictor"):
            jf.fit_curve("gaussian_2d", x, z)
    # jit sorts the keys, so their order says nothing.
    with pytest.raises(ValueError, match="do not say which predictor"):
        jax.jit(lambda x: jf.fit_curve("gaussian_2d", x, z))({"lon": u, "lat": v})


@pytest.mark.parametrize("length", [8, 16, 200])
@pytest.mark.parametrize("name", ["dose_response", "gaussian", "logistic"])
def test_flat_data_are_unidentified_at_any_length(name, length):
    x = np.geomspace(0.01, 10, length) if name == "dose_response" else np.linspace(1, 10, length)
    with quietly():
        fit = jf.fit_curve(name, x, np.random.default_rng(0).normal(100, 7, (COUNT, length)))
    assert np.mean(fit.status == jf.Status.UNIDENTIFIED) > 0.85
    assert np.mean(fit.status == jf.Status.NOT_CONVERGED) <= 0.01


def test_an_active_compound_of_eight_points_is_not_taken_for_flat():
    rng, dose = np.random.default_rng(0), 1e-5 / 3.0 ** np.arange(8)
    y = 100 / (1 + dose / 10 ** rng.uniform(-7, -6.3, (COUNT, 1))) + rng.normal(0, 4, (COUNT, 8))
    # This start is no better than a flat line.
    for start in (None, {"bottom": 0, "top": 100, "ec50": 1e30, "hill": -20}):
        with quietly():
            fit = jf.fit_curve("dose_response", dose, y, start=start)
        assert fit.ok.mean() > 0.95


def test_a_control_at_zero_dose_misleads_no_search_in_any_units():
    dose = np.array([0, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30])
    rng = np.random.default_rng(0)
    y = rng.normal(100, 4, (100, 10))
    y[50:] -= 15 * dose / (dose + 10 ** rng.uniform(-1.5, 0.5, (50, 1)))
    with quietly():
        fit, *others = (jf.fit_curve("dose_response", dose * unit, y) for unit in (1, 1e-7, 1e9))
    assert (fit.status[:50] == jf.Status.UNIDENTIFIED).mean() > 0.95
    for other in others:
        np.testing.assert_array_equal(other.ok, fit.ok)
        np.testing.assert_allclose(other.rss[fit.ok], fit.rss[fit.ok], 1e-6)
