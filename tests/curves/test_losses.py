"""Losses other than squares: their optima against scipy, and their errors by simulation."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats
from support import PEAK, START, TRUTH, X, assert_close, peak, peaks, quietly

import jaxfit as jf


def tukey(z):
    inside = np.maximum(1 - z, 0)
    return np.array([(1 - inside**3) / 3, inside**2, -2 * inside])


def spiked(count):
    rng = np.random.default_rng(1)
    return peaks(count) + (rng.random((count, 64)) < 0.08) * rng.normal(0, 5, (count, 64))


def assert_covers(fit, truth, low=0.925, high=0.975):
    assert fit.ok.mean() > 0.995
    for name, (lower, upper) in fit[fit.ok].confint().items():
        assert low < np.mean((lower < truth[name]) & (truth[name] < upper)) < high, name


@pytest.mark.parametrize(
    ("loss", "tuning"), [("huber", 1.345), ("soft_l1", 1.287), ("cauchy", 2.385), ("tukey", 4.685)]
)
def test_robust_losses(loss, tuning):
    y = spiked(3000)
    with quietly():
        fit = jf.fit_curve(PEAK, X, y, start=START, loss=loss)
    assert_covers(fit, TRUTH)
    for one, row in zip(fit[:5], y, strict=False):
        sizes = np.sort(np.abs(row - peak(X, **one.params)))
        assert_allclose(one.loss_scale, tuning * np.median(sizes[4:]) / stats.norm.ppf(0.75), 1e-5)
        theirs = optimize.least_squares(
            lambda p, row=row: peak(X, *p) - row,
            list(TRUTH.values()),
            loss=tukey if loss == "tukey" else loss,
            f_scale=one.loss_scale,
            **dict.fromkeys(("xtol", "ftol", "gtol"), 1e-15),
        )
        assert_allclose(list(one.params.values()), theirs.x, 1e-6)
        assert_allclose(one.objective, 2 * theirs.cost, 1e-6)
    # The scale comes from the data, so units do not matter.
    start = START | {"a": 2.5e-9, "c": 0.8e-9}
    small = jf.fit_curve(PEAK, X, y[:5] * 1e-9, start=start, loss=loss)
    assert_allclose(small.params["a"], fit[:5].params["a"] * 1e-9, 1e-6)


def test_a_given_scale():
    y = spiked(1)[0]
    fit = jf.fit_curve("linear", X, y, loss="huber", loss_scale=0.5)
    tight = dict.fromkeys(("xtol", "ftol", "gtol"), 1e-15)
    theirs = optimize.least_squares(
        lambda p: p[0] * X + p[1] - y, [0, 0], loss="huber", f_scale=0.5, **tight
    )
    assert_allclose(list(fit.params.values()), theirs.x, 1e-6)


def test_gross_outliers_do_not_mislead_the_guess():
    y = peaks(200)
    y[np.arange(200)[:, None], np.random.default_rng(0).integers(64, size=(200, 3))] = 1e4
    with quietly():
        fit = jf.fit_curve("gaussian", X, y, loss="huber")
    assert np.mean(np.abs(fit.params["B"] - TRUTH["mu"]) < 0.1) >= 0.99


def test_linear_quantiles_are_those_of_the_linear_program():
    rng = np.random.default_rng(0)
    y, taus = 1 + X + rng.standard_t(2, (8, 64)), np.array([0.5, 0.1, 0.25, 0.9] * 2)
    upper = np.repeat([np.inf, 0.8], 4)
    fit = jf.fit_curve("quadratic", X, y, loss="quantile", tau=taus, bounds={"B": (None, upper)})
    for one, row, tau, top in zip(fit, y, taus, upper, strict=True):
        exact = optimize.linprog(
            np.r_[0, 0, 0, np.full(64, tau), np.full(64, 1 - tau)],
            A_eq=np.c_[np.vander(X, 3), np.eye(64), -np.eye(64)],
            b_eq=row,
            bounds=[(None, None), (None, top), (None, None)] + [(0, None)] * 128,
        )
        assert_allclose(one.objective, exact.fun, 1e-10)
        assert_allclose(list(one.params.values()), exact.x[:3], atol=1e-8)
        assert one.status == (jf.Status.AT_BOUND if np.isclose(exact.x[1], top) else jf.Status.OK)


def test_quantile_errors_cover():
    taus = np.repeat([0.5, 0.75], 1500)
    with quietly():
        fit = jf.fit_curve(PEAK, X, peaks(3000), start=START, loss="quantile", tau=taus)
    assert_covers(fit[:1500], TRUTH, 0.92, 0.98)
    assert_covers(fit[1500:], TRUTH | {"c": 1 + 0.1 * stats.norm.ppf(0.75)}, 0.91, 0.98)


def test_quantile_sandwich_covers_when_the_noise_grows():
    x = np.linspace(0, 1, 256)
    y = 1 + 2 * x + np.random.default_rng(0).normal(0, 0.1 + x, (1500, 256))
    assert_covers(
        jf.fit_curve("linear", x, y, loss="absolute", stderr="sandwich"),
        {"A": 2, "B": 1},
        0.91,
        0.985,
    )


def test_poisson_errors():
    truth = TRUTH | {"a": 30, "c": 2}
    y = np.random.default_rng(0).poisson(peak(X, **truth), (3000, 64))
    fit = jf.fit_curve("gaussian", X, y, errors="poisson")
    assert_covers(fit, {"A": 30, "B": 0.5, "C": 2**0.5, "D": 2})

    def mean(p):
        return p[0] * np.exp(-(((X - p[1]) / p[2]) ** 2)) + p[3]

    params = np.array(list(fit[0].params.values()))
    slopes = np.array([mean(params + 1e-20j * step).imag * 1e20 for step in np.eye(4)])
    assert_allclose(slopes @ (y[0] / mean(params) - 1), 0, atol=1e-5)
    assert_allclose(
        fit.cov[0], np.linalg.inv(slopes / mean(params) @ slopes.T), rtol=1e-5, atol=1e-9
    )
    assert_allclose(fit.loglik[0], stats.poisson.logpmf(y[0], mean(params)).sum())


def test_a_poisson_curve_that_a_zero_count_holds_at_zero_is_at_a_bound():
    x, y = np.arange(8.0), np.array([9, 8, 8, 5, 3, 1, 0, 0])
    fit = jf.fit_curve("linear", x, y, errors="poisson")
    slope = -y.sum() / (7 - x).sum()
    assert fit.status == jf.Status.AT_BOUND
    assert_close(fit.params, {"A": slope, "B": -7 * slope})


@pytest.mark.parametrize(
    ("options", "value", "message"),
    [
        (
            {"errors": "log"},
            0,
            r'y\[3\] = 0 is not positive, as errors="log" requires. Use additive',
        ),
        ({"weights": "1/y"}, -1, r"y\[3\] = -1 is not positive, as weighting by y requires"),
        ({"errors": "poisson"}, -2, r"y\[3\] = -2 is negative, and no count is. Fit raw counts"),
    ],
)
def test_values_that_a_loss_cannot_take(options, value, message):
    y = np.arange(1.0, 9)
    y[3] = value
    with pytest.raises(ValueError, match=message):
        jf.fit_curve("linear", np.arange(8), y, **options)


@pytest.mark.parametrize("loss", ["huber", "tukey"])
def test_rounded_readings_have_errors_that_cover(loss):
    rng = np.random.default_rng(5)
    noise, ramp = rng.normal(0.2, 0.5, (1500, 64)), 2 * np.arange(64)
    spikes = (rng.random(noise.shape) < 0.05) * rng.normal(0, 30, noise.shape)
    # Equal readings with outliers off their grid, and unequal ones that lie on one line.
    for y, truth in (
        (273.15 + 0.1 * (np.round(noise) + spikes), {"A": 0, "B": 273.17}),
        (np.round(ramp + noise), {"A": 12.6, "B": 63.2}),
    ):
        assert_covers(jf.fit_curve("linear", X, y, loss=loss), truth)


def test_the_bootstrap_of_rounded_readings_has_errors_of_the_same_size():
    y = np.round(np.random.default_rng(5).normal(5.1, 0.45, (8, 64)))
    fit = jf.fit_curve("linear", X, y, loss="huber")
    assert_close(fit.bootstrap(500, seed=0).stderr, fit.stderr, 0.25)


def test_exact_values_on_a_grid_are_not_taken_for_rounded_ones():
    y = 2.0 * np.arange(64) + 100 * (np.arange(64) % 9 == [[3], [5]])
    assert_close(jf.fit_curve("linear", X, y, loss="huber").params, {"A": 12.6, "B": 63}, 1e-10)
