"""Timing, checking and printing."""

import multiprocessing
import resource
import sys
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple

import numpy as np

import jaxfit as jf

warnings.simplefilter("ignore", jf.FitWarning)


class Timing(NamedTuple):
    result: Any
    first: float
    warm: float


def timed(call, repeats=5):
    """The seconds of the first call, and the median of the later ones. Peers are timed alike."""
    seconds = []
    for _ in range(repeats + 1):
        began = time.perf_counter()
        result = call()
        seconds.append(time.perf_counter() - began)
    return Timing(result, seconds[0], float(np.median(seconds[1:] or seconds)))


def in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def peak_bytes():
    """The most memory that this process has held."""
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def table(fit):
    """Estimates and standard errors as arrays with a column for each parameter."""
    return (np.stack(list(part.values()), axis=-1) for part in (fit.params, fit.stderr))


def check(fit, params, stderr=None, within=0.01, share=0.995):
    """Require the peer's answers for the first datasets, to a share of a standard error."""
    ours, errors = (np.atleast_2d(part)[: len(params)] for part in table(fit))
    agree = (np.abs(ours - params) <= within * errors).all(axis=1)
    if stderr is not None:
        agree &= np.isclose(errors, stderr, rtol=within, atol=0).all(axis=1)
    assert agree.mean() >= share, f"only {agree.mean():.1%} of the answers agree"
    assert np.mean(fit.ok) >= share, f"only {np.mean(fit.ok):.1%} of the fits are ok"


def header(*columns):
    row(*columns)
    row(*["---"] * len(columns))


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def rate(count, seconds):
    return f"{float(f'{count / seconds:.3g}'):,.0f}"


def rounded(value, digits):
    return f"{float(f'{value:.{digits}g}'):,.12g}"


def duration(seconds):
    factor, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{rounded(factor * seconds, 3)} {unit}"
