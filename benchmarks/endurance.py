"""Memory over ten thousand calls, each with a model that was made anew."""

import gc
import time

import jax
import numpy as np
import psutil
from harness import header, row

import jaxfit as jf

X = np.linspace(0, 5, 64)
Y = 3 * np.exp(-X / 2) + np.random.default_rng(0).normal(0, 0.01, len(X))


def same_code(_):
    return lambda x, a, k: a * np.exp(-k * x)


def closed_over_number(unit):
    return lambda x, a, k: a * np.exp(-k * unit * x)


def closed_over_array(unit):
    units = np.full(len(X), unit)
    return lambda x, a, k: a * np.exp(-k * units * x)


def literal_in_text(unit):
    return f"a*exp(-k*{unit!r}*x)"


def resident_mib():
    gc.collect()
    return psutil.Process().memory_info().rss / 2**20


def endure(make, calls, compiled):
    """Growth is counted over the second half of the calls, by when the caches have filled."""
    expected = jf.fit_curve(same_code(1), X, Y, start={"a": 3, "k": 0.5}).params["k"]
    before, began, marks = len(compiled), time.perf_counter(), [resident_mib()]
    for half in np.array_split(np.linspace(1.1, 1.3, calls), 2):
        for unit in half.tolist():
            fit = jf.fit_curve(make(unit), X, Y, start={"a": 3, "k": 0.5})
            rate = fit.params["k"] * (1 if make is same_code else unit)
            assert fit.ok
            assert abs(rate / expected - 1) < 1e-6, "the fit is not that of the latest model"
        marks.append(resident_mib())
    each, (first, second) = (time.perf_counter() - began) / calls, np.diff(marks)
    name = make.__name__.replace("_", " ")
    row(
        name,
        len(compiled) - before,
        f"{each * 1e3:.1f} ms",
        f"{first:.1f} MiB",
        f"{second:.1f} MiB",
    )
    assert second < 20, "memory keeps growing"


def main(calls=10_000):
    compiled = []

    def listen(event, duration, **_):
        if event.endswith("backend_compile_duration"):
            compiled.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    header("model", "compilations", "a call", "growth in the first half", "in the second")
    for make in (same_code, closed_over_number, closed_over_array, literal_in_text):
        endure(make, int(calls), compiled)
