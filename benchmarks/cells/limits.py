"""Figures that have a limit and no peer: compilations, a new process, and growth with the job."""

import subprocess
import sys
import tempfile
import time
from functools import partial
from typing import NamedTuple

import numpy as np
from harness import in_new_process, peak_bytes, timed
from support import compilations

import jaxfit as jf
from cells import interfaces, same_fits, sizes
from cells.jobs import GROWTH, START, growth, scipy_curve


class Figures(NamedTuple):
    values: list[tuple[float, str]]
    limit: float


def many_lengths():
    with compilations() as seen:
        for length in np.random.default_rng(0).permutation(np.arange(20, 420, 2)):
            case = GROWTH._replace(x=np.linspace(0, 10, length))
            y = case.simulate(1, seed=length)[0][0]
            same_fits(
                jf.fit_curve(case.expression, case.x, y, start=START), [scipy_curve(y, case.x)]
            )
    return Figures([(len(seen), "compilations")], 10)


def import_seconds(module):
    code = f"from time import perf_counter as now; t = now(); import {module}; print(now() - t)"
    return float(subprocess.check_output([sys.executable, "-c", code]))


def importing():
    ours, theirs = np.median([[*map(import_seconds, ("jaxfit", "jax"))] for _ in range(5)], axis=0)
    return Figures([(ours / theirs, "times `import jax`")], 1.3)


def first_fit_seconds(folder):
    y = growth(200_000)
    jf.cache_compilations(folder)
    began = time.perf_counter()
    fit = jf.fit_curve(GROWTH.expression, GROWTH.x, y, start=START)
    seconds = time.perf_counter() - began
    same_fits(fit, [scipy_curve(y[0])])
    return seconds


def disk_cache():
    with tempfile.TemporaryDirectory() as folder:
        cold, warm = (in_new_process(first_fit_seconds, folder) for _ in range(2))
    return Figures([(warm / cold, "of the cold time")], 0.5)


def tenfold(set_up, usual):
    """Memory is the growth of the process's peak, with the data and any compilation."""
    set_up(usual // 10).ours()
    before, costs = peak_bytes(), []
    for size in (usual, 10 * usual):
        timing = timed(set_up(size).ours, repeats=2)
        assert np.mean(timing.result.ok) > 0.995
        costs.append((timing.warm, peak_bytes() - before))
        del timing
    seconds, memory = np.divide(*costs[::-1])
    return Figures([(seconds, "times the time"), (memory, "times the memory")], 10)


GROWING = {
    "a curve of 1,000,000 points": (partial(sizes.long_curve, count=1), 1_000_000),
    "a table of 100,000 curves": (interfaces.curve_table, 100_000),
    "100,000 Gumbel samples": (interfaces.family_array, 100_000),
}
CELLS = {
    "a loop over 200 curves of as many lengths": partial(in_new_process, many_lengths),
    "`import jaxfit`": importing,
    "the first large job with a warm cache on disk": disk_cache,
    **{
        f"ten times {name}": partial(in_new_process, tenfold, *job) for name, job in GROWING.items()
    },
}
