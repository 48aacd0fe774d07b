"""Simulation studies, against what theory says."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxfit as jf


def test_the_exponential_rate():
    study = jf.simulation_study("exponential", {"rate": 2}, n=[10, 60], replicates=20_000, seed=0)
    frame = study.to_frame()
    n = frame["n"]
    assert (np.abs(frame["bias"] - 2 / (n - 1)) < 3 * frame["bias_mcse"]).all()
    assert (np.abs(frame["mse"] - 4 * (n + 2) / (n - 1) / (n - 2)) < 3 * frame["mse_mcse"]).all()
    assert frame["coverage"].between(0.935, 0.955).all()
    assert (frame["share_ok"] == 1).all()
    assert "20,000 replicates" in repr(study)


def test_three_kinds_of_censoring_and_which_fits_count():
    def frame(**options):
        return jf.simulation_study(
            "exponential", {"rate": 1}, n=10, replicates=4000, seed=0, **options
        ).to_frame()

    assert_allclose(frame(censoring=[0, 0.3])["censored"], [0, 0.3])
    timed = frame(censor_at=[0.1, jax.random.exponential])
    assert_allclose(timed["censored"], [np.exp(-0.1), 0.5], 0.02)
    assert_allclose(timed["share_no_optimum"][0], np.exp(-1), 0.06)
    assert timed["n_ok"][0] == round(4000 * timed["share_ok"][0])


def test_a_regression_with_drawn_and_fixed_covariates():
    truth = {"mean:Intercept": 1, "mean:x": 2, "mean:z": -1, "sd": 0.5}
    covariates = {"x": jax.random.uniform, "z": np.arange(64) % 2}
    options = {"formulas": {"mean": "~ x + z"}, "covariates": covariates}
    frame = (
        jf.simulation_study("normal", truth, n=64, seed=0, **options)
        .to_frame()
        .set_index("parameter")
    )
    assert list(frame.index) == list(truth)
    assert_allclose(frame["mse"][["mean:x", "mean:z"]], [0.25 * 12 / 61, 0.25 * 4 / 63], 0.15)


def test_methods_side_by_side_for_a_curve():
    methods = {"free": {}, "known": {"fixed": {"a": 1}}}
    study = jf.simulation_study(
        "a + b*x", {"a": 1, "b": 2}, n=64, x=(0, 1), noise=0.1, methods=methods, seed=0
    )
    frame, x = study.to_frame().query("parameter == 'b'"), np.linspace(0, 1, 64)
    assert list(frame["method"]) == ["free", "known"]
    assert_allclose(frame["mse"], [0.01 / 64 / x.var(), 0.01 / (x @ x)], 0.15)


@pytest.mark.parametrize(
    ("truth", "options", "message"),
    [
        ({"rat": 1}, {}, "Did you mean 'rate'"),
        ({"rate": -1}, {}, "must be positive"),
        ({"rate": 1}, {"censoring": 30}, "a share"),
        ({"rate": 1}, {"replicates": 0}, "from 2 up"),
    ],
)
def test_wrong_studies(truth, options, message):
    with pytest.raises(ValueError, match=message):
        jf.simulation_study("exponential", truth, n=10, **options)


def test_a_transform_learns_from_the_covariates_of_one_dataset():
    truth = {"mean:Intercept": 0, "mean:poly(x, 1)[1]": 0, "sd": 1}
    options = {"n": 49, "formulas": {"mean": "~ poly(x, 1)"}, "replicates": 4000, "seed": 0}
    study = jf.simulation_study("normal", truth, covariates={"x": np.arange(49)}, **options)
    # The column has a length of one, so the slope's variance is that of the noise.
    assert_allclose(study.to_frame()["mse"][1], 1, 0.08)
    with pytest.raises(ValueError, match="poly have no fixed meaning"):
        jf.simulation_study("normal", truth, covariates={"x": jax.random.uniform}, **options)
