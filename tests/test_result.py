"""What a `Fit` offers."""

import dataclasses
import pickle

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import PEAK, START, X, peak, peaks, quietly

import jaxfit as jf


@pytest.fixture(scope="module")
def fit():
    return jf.fit_curve(PEAK, X, peaks(2, 3), start=START)


def test_indexing(fit):
    assert (len(fit), fit[1].shape, fit[1, 2].shape, fit[fit.ok].shape) == (2, (3,), (), (6,))
    assert fit[1][2].status is jf.Status.OK
    assert isinstance(fit[1, 2].params["a"], float)
    assert_array_equal(fit[:, [2, 0]].cov, fit.cov[:, [2, 0]])
    assert_array_equal(fit[..., 1].params["s"], fit.params["s"][:, 1])
    with pytest.raises(IndexError):
        fit[0, 0, 0]
    with pytest.raises(TypeError, match="single dataset"):
        fit[0, 0][0]


def test_predict_broadcasts(fit):
    params = {name: value[..., None] for name, value in fit.params.items()}
    own = np.random.default_rng(0).normal(size=(2, 3, 5))
    assert_allclose(fit.predict(own), peak(own, **params))
    assert_allclose(fit.predict(0.5), peak(0.5, **params)[..., 0])
    assert_allclose(fit[0, 0].predict(own), peak(own, **fit[0, 0].params))
    with pytest.raises(ValueError, match=r"x has shape \(4, 5\).*\(2, 3\)"):
        fit.predict(np.ones((4, 5)))


def test_a_fit_is_immutable_and_survives_pickle_and_tree_map(fit):
    with pytest.raises(ValueError, match="read-only"):
        fit.params["a"][0] = 0
    with pytest.raises(dataclasses.FrozenInstanceError):
        fit.cov = None
    assert jax.tree.map(lambda leaf: leaf[0], fit).params.keys() == fit.params.keys()
    copy = pickle.loads(pickle.dumps(fit))
    assert_array_equal(copy.residuals, fit.residuals)


def test_changing_the_input_never_silently_changes_a_fit():
    small, large = peaks(3), peaks(20_000)
    kept, referred = (jf.fit_curve(PEAK, X, y, start=START) for y in (small, large))
    before = kept.residuals
    assert_allclose(referred[:3].residuals, before)
    small[:], large[[0, 1]] = 0, large[[1, 0]]
    assert_array_equal(kept.residuals, before)
    with pytest.raises(RuntimeError, match="y has been changed"):
        _ = referred.residuals


def test_wrong_intervals(fit):
    with pytest.raises(ValueError, match="between 0 and 1"):
        fit.confint(95)
    with pytest.raises(ValueError, match="'wald'"):
        fit.confint(method="magic")


def test_summary_of_one():
    fit = jf.fit_curve("linear", [0, 1, 2, 3], [1.0, 3.1, 4.9, 7.2])
    assert str(fit).splitlines() == [
        "linear, fitted to 4 observations",
        "OK",
        "  parameter  estimate  stderr",
        "  A             2.040   0.065",
        "  B              0.99    0.12",
        "  rss 0.042, rmse 0.10247, r2 0.997986, loglik 3.43701",
    ]


def test_summary_of_many_is_short():
    y = peaks(5000)
    y[:12] = np.nan
    with quietly():
        lines = str(jf.fit_curve(PEAK, X, y, start=START)).splitlines()
    assert lines[:2] == [f"{PEAK}, fitted to 5,000 datasets", "4,988 OK"]
    assert lines[2].startswith("12 TOO_FEW_POINTS: there are too few")
    assert len(lines) == 8
    assert_allclose(np.array(lines[4].split()[1:], float), [2.93, 3, 3.07, 0.04], atol=0.01)
