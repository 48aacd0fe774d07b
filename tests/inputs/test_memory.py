"""A call reads the caller's arrays where they lie, and never writes to them."""

import tracemalloc

import jax
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import PEAK, START, X, assert_same_fit, peak, peaks, quietly

import jaxfit as jf
from jaxfit.batch.runner import threads

FORMS = {
    "plain": lambda y, _: y,
    "fortran": lambda y, _: np.asfortranarray(y),
    "strided": lambda y, _: np.repeat(y, 2, axis=1)[:, ::2],
    "frames": lambda y, _: y.T.copy().reshape(len(y.T), 50, -1).transpose(1, 2, 0),
    "float32": lambda y, _: y.astype(np.float32),
    "mapped": lambda y, path: np.save(path, y) or np.load(path, mmap_mode="r"),
}
CALLS = {
    "curve": lambda y: jf.fit_curve("linear", np.arange(y.shape[-1]), y),
    "sample": lambda y: jf.fit_distribution("normal", y),
}


@pytest.fixture(scope="module")
def large():
    """32 MB of whole numbers, which every type holds exactly."""
    return np.random.default_rng(0).integers(100, size=(4000, 1024)).astype(float)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("call", CALLS)
def test_a_large_array_is_never_copied_whole(call, form, large, tmp_path):
    y = FORMS[form](large, tmp_path / "y.npy")
    with jax.default_device("cpu"):
        expected = CALLS[call](large)
    y.flags.writeable = False
    tracemalloc.start()
    try:
        # Each thread holds a chunk, and an accelerator's is half of this array.
        with threads(1), jax.default_device("cpu"):
            fit = CALLS[call](y)
        most = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert most < large.nbytes / 2
    assert_same_fit(fit[fit.ok], expected)


def test_no_argument_is_changed():
    y = peaks(3)
    y[0, 5], y[1] = np.nan, np.inf
    x, start, censored = X[::-1].copy(), np.array(list(START.values())), y > 3
    starts = {name: np.full(3, value) for name, value in START.items()}
    arrays = [x, y, start, censored, *starts.values()]
    before = [array.copy() for array in arrays]
    with quietly():
        curves = jf.fit_curve(PEAK, x, y, start=starts)
        curves.predict(x)
        jf.curve_fit(peak, x, y[2], start)
        jf.fit_distribution("exponential", y, right_censored=censored)
    for array, copy in zip(arrays, before, strict=True):
        assert_array_equal(array, copy)
        assert array.flags.writeable
