"""Calls from several threads at once."""

import threading
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_equal
from support import PEAK, START, X, assert_same_fit, peak, peaks

import jaxfit as jf


def together(calls):
    """The result of each call, all of which begin at one moment."""
    barrier = threading.Barrier(len(calls))

    def run(call):
        barrier.wait()
        return call()

    with ThreadPoolExecutor(len(calls)) as pool:
        return list(pool.map(run, calls))


@pytest.mark.parametrize("threshold", [0, np.inf], ids=["compiled", "numpy"])
def test_threads_and_strict_global_settings_change_nothing(monkeypatch, threshold):
    monkeypatch.setattr("jaxfit.batch.host.WORTH_COMPILING", threshold)
    y = peaks(5000)
    expected = jf.fit_curve(PEAK, X, y, start=START)

    def work():
        with jax.numpy_rank_promotion("raise"), jax.debug_nans(True):
            return jf.fit_curve(PEAK, X, y, start=START)

    for fit in together([work] * 3):
        assert_same_fit(fit, expected, 0)
    assert jnp.zeros(1).dtype == jnp.float32


@pytest.mark.parametrize("threshold", [0, np.inf], ids=["compiled", "numpy"])
def test_every_kind_of_call_gives_what_it_does_alone(monkeypatch, threshold):
    monkeypatch.setattr("jaxfit.batch.host.WORTH_COMPILING", threshold)
    y = peaks(6)
    jf.fit_curve(PEAK, X, y, start=START)
    table = pd.DataFrame({"x": np.tile(X, 6), "y": y.ravel(), "well": np.repeat(range(6), 64)})

    def figures(fit):
        return fit.params, fit.cov, fit.status

    calls = [
        lambda: figures(jf.fit_curve(PEAK, X, y, start=START)),
        lambda: figures(jf.fit_curve(PEAK, X, y[::-1], start=START)),
        lambda: figures(jf.fit_curve("linear", "x", "y", data=table, by="well")),
        lambda: figures(jf.fit_distribution("normal", y)),
        # No other test has this model, so the threads meet in its first compilation.
        lambda: jf.curve_fit(lambda x, a: a * np.tanh(x), X, y[0]),
        lambda: jf.curve_fit(lambda x, a: a * np.tanh(x), X, y[1]),
    ]
    assert_equal(together(calls * 2), [call() for call in calls] * 2)


def test_a_call_that_silences_its_own_fits_does_not_silence_another_thread():
    y, outcomes = peaks(2), []

    def failing_fit():
        jf.fit_curve(PEAK, X, y * [[1], [np.nan]], start=START)

    def model(x, a, mu, s, c):
        if not outcomes:
            with ThreadPoolExecutor(1) as pool:
                outcomes.append(pool.submit(failing_fit))
        return peak(x, a, mu, s, c)

    jf.compare({"one": model, "other": PEAK}, X, y, start=START)
    with pytest.raises(jf.FitWarning, match="1 of 2"):
        outcomes[0].result()
