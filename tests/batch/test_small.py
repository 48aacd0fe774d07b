"""Single fits in a loop, none of which may be misled by the call before."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from support import PEAK, START, X, assert_close, compilations, peak, peaks, scipy_fit

import jaxfit as jf


def test_each_call_has_its_own_data_start_and_length():
    y, fits = peaks(3), []
    cases = [(y[0], 64, START), (y[1], 50, START | {"mu": 1}), (y[2], 64, START | {"a": 4})]
    for values, length, start in cases:
        fits.append(jf.fit_curve(PEAK, X[:length], values[:length], start=start))
    for fit, (values, length, start) in zip(fits, cases, strict=True):
        params, stderr = scipy_fit(peak, X[:length], values[:length], start)
        assert_close(fit.params, params, 1e-5)
        assert_close(fit.stderr, stderr, 1e-5)
        assert fit.n_obs == length


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        ({"start": {"A": 1, "B": 9.0}}, r"start\['B'\] lies outside"),
        ({"start": {"A": np.inf, "B": 0.0}}, "is infinite"),
        ({"start": {"A": 1, "B": 0.0, "C": None}}, "unknown parameter 'C'"),
        ({"y": np.r_[np.inf, X[1:]]}, r"y\[0\] = inf"),
        ({"y": X * np.nan}, "too few"),
    ],
)
def test_a_later_call_is_checked_as_the_first_was(changed, message):
    call = {"y": peaks(), "start": {"A": 1, "B": 0.0}, "bounds": {"B": (-5, 5)}}
    assert jf.fit_curve("linear", X, **call).ok
    with pytest.raises(ValueError, match=message):
        jf.fit_curve("linear", X, **call | changed)


def test_other_bounds_and_fixed_values_count():
    y = 2 * X + 1 + 1e-3 * np.cos(X)
    for top in (0.5, 0.25):
        fit = jf.fit_curve("linear", X, y, start={"A": 0, "B": 0}, bounds={"B": (-5, top)})
        assert fit.params["B"] == top
    for held in (3, 4):
        assert jf.fit_curve("linear", X, y, fixed={"A": held}).params["A"] == held


def test_shuffled_points_after_sorted_ones():
    y, order = peaks(), np.random.default_rng(0).permutation(64)
    fit = jf.fit_curve("gaussian", X, y)
    assert_close(jf.fit_curve("gaussian", X[order], y[order]).params, fit.params)


def test_a_function_is_followed_when_what_it_refers_to_changes():
    settings = {"wave": np.cos}

    def guarded(x):
        try:
            return settings["wave"](x) * len(x) / 64
        except TypeError:
            return x

    models = [
        lambda x, a: a * settings["wave"](x),
        lambda x, a: a * guarded(x),
        lambda x, a: a * (jnp.cos(x) if settings["wave"] is np.cos else jnp.sin(x)),
    ]
    for model in models:
        for wave in (np.cos, np.sin):
            settings["wave"] = wave
            fit = jf.fit_curve(model, X, 2 * wave(X) + 1e-9 * X)
            assert_allclose(fit.params["a"], 2)


@pytest.mark.parametrize(("xp", "expected"), [(np, 1), (jnp, 2)])
def test_a_change_in_place_means_what_it_does_in_the_library_used(xp, expected):
    def model(x, a):
        y = other = xp.cos(x)
        other *= 2
        return a * y

    assert_allclose(jf.fit_curve(model, X, 2 * np.cos(X) + 1e-9 * X).params["a"], expected)


@pytest.mark.usefixtures("compiled")
def test_a_numpy_function_compiles_nothing_for_a_similar_length():
    jf.fit_curve(peak, X, peaks(), start=START)
    with compilations() as seen:
        for length in (41, 50, 63):
            assert jf.fit_curve(peak, X[-length:], peaks()[-length:], start=START).ok
    assert not seen


SETTINGS, GAIN = {}, 1.0


def _synchronise():
    global GAIN
    GAIN = SETTINGS["gain"]


def _by_helper(xp):
    def model(x, a):
        _synchronise()
        return a * GAIN * xp.cos(x)

    return model


def _by_attribute(xp):
    def model(x, a):
        model.gain = SETTINGS["gain"]
        return a * getattr(model, "gain", 1.0) * xp.cos(x)

    return model


def _by_closure(xp):
    gain = 1.0

    def update():
        nonlocal gain
        gain = SETTINGS["gain"]

    return lambda x, a: (update(), a * gain * xp.cos(x))[1]


def _by_first_choice(xp):
    def model(x, a):
        try:
            return a * SETTINGS["gain"] * xp.cos(xp.asarray(x))
        except (AttributeError, TypeError):
            return a * xp.cos(x)

    return model


@pytest.mark.parametrize("xp", [np, jnp])
@pytest.mark.parametrize("make", [_by_helper, _by_attribute, _by_closure, _by_first_choice])
def test_every_way_to_a_setting_is_followed(make, xp):
    model = make(xp)
    for SETTINGS["gain"] in (3.0, 6.0, 3.0):
        fit = jf.fit_curve(model, X, 6 * np.cos(X) + 1e-9 * X)
        assert_allclose(fit.params["a"], 6 / SETTINGS["gain"])


@pytest.mark.parametrize(
    "is_array", [lambda x: isinstance(x, np.ndarray), lambda x: type(x) is np.ndarray]
)
def test_a_function_that_asks_for_a_type_is_checked_at_every_call(is_array):
    def model(x, a):
        return a * 3.0 * np.cos(np.maximum(x, floor) if is_array(x) else x)

    floor = -9.0
    assert jf.fit_curve(model, X, peaks()).ok
    floor = 1.0
    with pytest.raises(TypeError, match="other values when traced"):
        jf.fit_curve(model, X, peaks())


def test_the_sign_of_a_zero_counts():
    for zero, expected in ((0.0, 2), (-0.0, -2)):
        fit = jf.fit_curve(lambda x, a: a * np.copysign(x, zero), X, 2 * abs(X) + 1e-9 * X)  # noqa: B023
        assert_allclose(fit.params["a"], expected)


def test_each_sample_has_its_own_values_flags_and_length():
    rng = np.random.default_rng(0)
    for length in (50, 41, 50):
        sample, flags = rng.weibull(2, length), rng.random(length) < 0.3
        fit = jf.fit_distribution("weibull", sample, right_censored=flags)
        censored = stats.CensoredData.right_censored(sample, flags)
        shape, _, scale = stats.weibull_min.fit(censored, floc=0)
        assert_close(fit.params, {"shape": shape, "scale": scale}, 1e-3)
    with pytest.raises(ValueError, match=r"sample\[0\] = -"):
        jf.fit_distribution("weibull", -sample, right_censored=flags)


def test_a_batch_of_one_keeps_its_axes():
    starts = {name: np.full((1, 1), value) for name, value in START.items()}
    alone = jf.fit_curve(PEAK, X, peaks(), start=START)
    batch = jf.fit_curve(PEAK, X, peaks()[None, None], start=starts)
    assert batch.cov.shape == (1, 1, 4, 4)
    assert_close(batch[0, 0].params, alone.params)
    with pytest.warns(jf.FitWarning):
        assert not jf.fit_curve(PEAK, X, X[None] * np.nan, start=START).ok


def test_values_for_each_dataset_are_checked_against_each_batch():
    y, fixed = 2 * X + np.cos(X), {"B": (0.0, 1.0)}
    assert jf.fit_curve("linear", X, [y, y], fixed=fixed).ok.all()
    with pytest.raises(ValueError, match=r"fixed\['B'\] has shape \(2,\)"):
        jf.fit_curve("linear", X, y, fixed=fixed)


def test_the_precision_holds_if_the_global_setting_changes_meanwhile():
    def model(x, a):
        jax.config.update("jax_enable_x64", False)
        return a * np.cos(x)

    jax.config.update("jax_enable_x64", True)
    assert jf.fit_curve(model, X, peaks()).cov.dtype == np.float64
