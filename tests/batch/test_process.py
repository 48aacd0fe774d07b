"""The cache on disk, `fork` and pickles, each of which needs a process of its own."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
import support
from numpy.testing import assert_allclose
from support import START, X, peak, peaks

import jaxfit as jf

SCRIPT = """
import os, signal, sys, jax, numpy, jaxfit as jf

def constant():
    return jf.fit_curve("constant", [0, 1, 2], [1, 2, 6])

def large():
    return jf.fit_curve("constant", 0, numpy.ones((4000, 1000)))

def in_child(*uses):
    if not os.fork():
        signal.alarm(100)
        for use in uses:
            try:
                use()
                print("ran", flush=True)
            except RuntimeError as error:
                print("refused" if "forked" in str(error) else error, flush=True)
        os._exit(0)
    os.wait()

events = []
jax.monitoring.register_event_listener(lambda event, **_: events.append(event))
jf.cache_compilations(sys.argv[1])
in_child(lambda: jf.distribution("exponential", rate=1).quantile(0.5))
assert jax.config.jax_num_cpu_devices == -1
jax.devices()
in_child(constant)
fit = constant()
assert all(large().ok.all() for _ in range(3))
assert abs(fit.params["C"] - 3) < 1e-9
in_child(
    constant,
    lambda: jf.curve_fit(lambda x, a: a * x, [0, 1, 2], [1, 2, 6]),
    lambda: jf.distribution("exponential", rate=1).quantile(0.5),
    lambda: fit.predict([3, 4]),
)
print(any(event.endswith("cache_hits") for event in events))
"""


def test_a_later_process_finds_the_cache_and_one_forked_after_jax_ran_is_refused(tmp_path):
    command = [sys.executable, "-c", SCRIPT, str(tmp_path)]
    for cached in ("False", "True"):
        words = subprocess.check_output(command, text=True, timeout=300).split()
        assert words == ["ran", *["refused"] * 5, cached]


ARRIVAL = """
import pickle, sys

curve, sample = pickle.load(sys.stdin.buffer)
pickle.dump((curve.cov, curve.residuals, sample.cdf(2.0), repr(sample)), sys.stdout.buffer)
"""


@pytest.mark.exhaustive
def test_fits_of_functions_without_names_arrive_in_another_process():
    family = jf.Family(
        "own",
        {"rate": "positive"},
        lambda x, rate: np.log(rate) - rate * x,
        logsf=lambda x, rate: -rate * x,
        support="nonnegative",
        guess=lambda sample: (1.0,),
    )
    y, two = peaks(2), 2
    curve = jf.fit_curve(
        lambda x, a, mu, s, c: a * np.exp(-((x - mu) ** 2) / (two * s**2)) + c, X, y, start=START
    )
    sample = jf.fit_distribution(family, [1, 3])
    cov, residuals, cdf, text = pickle.loads(
        subprocess.check_output(
            [sys.executable, "-c", ARRIVAL], input=pickle.dumps((curve, sample)), timeout=120
        )
    )
    assert_allclose(cov, curve.cov, 0)
    assert_allclose(y - residuals, peak(X, **{k: v[:, None] for k, v in curve.params.items()}))
    assert_allclose(cdf, 1 - np.exp(-1), 1e-6)
    assert text == repr(sample)


def test_a_pickle_whose_function_has_changed_keeps_its_estimates(monkeypatch):
    fit = jf.fit_curve(peak, X, peaks(2), start=START)
    saved = pickle.dumps(fit)
    monkeypatch.setattr(support, "peak", lambda x, a, mu, s, c: a * x + mu * s + c)
    arrived = pickle.loads(saved)
    for copy in (arrived, pickle.loads(pickle.dumps(arrived))):
        assert_allclose(copy.params["mu"], fit.params["mu"], 0)
        with pytest.raises(RuntimeError, match="has changed since the fit"):
            copy.predict(X)
