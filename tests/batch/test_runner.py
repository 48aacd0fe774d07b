"""Chunks, compiled shapes, progress and interruption."""

import _thread
import signal
from collections import OrderedDict

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import PEAK, START, X, assert_same_fit, compilations, peaks

import jaxfit as jf
from jaxfit.batch import host, kernels
from jaxfit.batch.progress import Progress


@pytest.mark.usefixtures("compiled")
def test_many_chunks_match_few():
    y = peaks(40_001)
    fit = jf.fit_curve(PEAK, X, y, start=START)
    assert fit.ok.all()
    assert_same_fit(fit[-20_000::1000], jf.fit_curve(PEAK, X, y[-20_000::1000], start=START), 0)


@pytest.mark.usefixtures("compiled")
def test_other_counts_and_similar_lengths_compile_nothing():
    jf.fit_curve(PEAK, X, peaks(2), start=START)
    with compilations() as seen:
        for count, length in [(3, 64), (700, 50), (129, 47)]:
            jf.fit_curve(PEAK, X[:length], peaks(count)[:, :length], start=START)
    assert not seen


@pytest.mark.usefixtures("compiled")
def test_old_code_gives_way_to_new(monkeypatch):
    monkeypatch.setattr(kernels, "_KEPT", OrderedDict())
    monkeypatch.setattr(kernels, "_MOST_LOOPS", 1)
    y = 2 * X + np.cos(X)
    fits = [jf.fit_curve(model, X, y) for model in ("constant", "proportional")]
    with compilations() as seen:
        jf.fit_curve("proportional", X, y)
        assert not seen
        assert_same_fit(jf.fit_curve("constant", X, y), fits[0], 0)
    assert len(seen) == 1


@pytest.mark.usefixtures("compiled")
def test_a_fresh_function_reuses_code_but_never_stale_values():
    background = np.zeros(64)

    def fit():
        return jf.fit_curve(lambda x, a: a * jnp.cos(x) + background, X, 2 * np.cos(X) + 1e-3 * X)

    first = fit()
    with compilations() as seen:
        background[:] = np.cos(X)
        second = fit()
    assert not seen
    np.testing.assert_allclose([first.params["a"], second.params["a"]], [2, 1])


@pytest.mark.parametrize(
    "model", [lambda k: lambda x, a: a * (k * x), lambda k: f"a*({k}*x)"], ids=["function", "text"]
)
@pytest.mark.usefixtures("compiled")
def test_another_number_in_a_model_takes_effect_without_a_compilation(model):
    def fit(factor):
        return jf.fit_curve(model(factor), X, X + np.cos(X))

    fits = {0.3: fit(0.3)}
    with compilations() as seen:
        fits |= {factor: fit(factor) for factor in (4, 1e9, np.int64(7))}
    assert not seen
    for factor, found in fits.items():
        np.testing.assert_allclose([found.params["a"], found.predict(3)], [1 / factor, 3])


@pytest.mark.parametrize("threshold", [0, np.inf], ids=["compiled", "numpy"])
def test_a_custom_derivative_never_keeps_stale_values(monkeypatch, threshold):
    monkeypatch.setattr(host, "WORTH_COMPILING", threshold)
    for factor in (1, 2):
        column = factor * X
        times = jax.custom_jvp(lambda a: a * column)  # noqa: B023
        times.defjvps(lambda change, *_: change * column)  # noqa: B023
        fit = jf.fit_curve(lambda x, a: times(a), X, X + np.cos(X), start={"a": 3})  # noqa: B023
        np.testing.assert_allclose(fit.params["a"], 1 / factor)


def test_progress_shows_only_on_request_when_nobody_watches(capsys):
    jf.fit_curve(PEAK, X, peaks(20_000), start=START)
    assert capsys.readouterr().err == ""
    jf.fit_curve(PEAK, X, peaks(20_000), start=START, progress=True)
    assert "/20000" in capsys.readouterr().err


@pytest.fixture
def _ctrl_c_interrupts():
    """A shell starts a background job with SIGINT ignored, and Python then leaves it so."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.usefixtures("_ctrl_c_interrupts")
def test_an_interrupt_drops_the_chunks_that_are_waiting(monkeypatch):
    chunks = []

    def add(self, count):
        chunks.append(count)
        if len(chunks) == 1:
            _thread.interrupt_main()

    monkeypatch.setattr(Progress, "add", add)
    with pytest.raises(KeyboardInterrupt):
        jf.fit_curve(PEAK, X, np.broadcast_to(peaks(), (2_000_000, 64)), start=START)
    assert sum(chunks) < 1_000_000
