"""Running a bootstrap, and the intervals that its replicates give.

Arrays have a row for each dataset, then any replicates, then the numbers that are estimated.
"""

import importlib
import os
import sys
from typing import Any, NamedTuple

import numpy as np

from jaxfit.batch.progress import Progress
from jaxfit.inference.replicates import Plan, fit_replicates, plans
from jaxfit.inference.resampling import Jackknife
from jaxfit.inference.source import Source
from jaxfit.inputs.arrays import namespace
from jaxfit.inputs.options import entropy_of
from jaxfit.solver.status import Status


class Replicates(NamedTuple):
    """NaN for a fit that is not ok."""

    values: Any
    cov: Any
    status: Any
    jackknife: tuple[Any, Any] | None = None
    """What `run_jackknife` gives, if it could not wait until it is needed."""


def check_count(n: Any, what: str, least: int, bytes_each: int) -> int:
    """A number of replicates that is enough, and whose results fit in memory."""
    if isinstance(n, bool) or not isinstance(n, int | np.integer) or n < least:
        raise ValueError(f"{what} must be a whole number from {least} up, not {n!r}")
    if sys.platform == "win32":
        return int(n)  # It promises no memory that it lacks, so NumPy will refuse soon enough.
    needed, memory = int(n) * bytes_each, os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    if needed > memory / 2:
        raise MemoryError(
            f"the results of {n:,} replicates would take {needed / 2**30:,.0f} GiB of the "
            f"{memory / 2**30:,.0f} here. Ask for fewer, or take a part of the batch at a time."
        )
    return int(n)


def check_tails(count: int, level: float) -> None:
    """Each end of an interval must have some replicate beyond it."""
    needed = int(np.ceil(2 / (1 - level) - 1 - 1e-9))
    if count < needed:
        raise ValueError(
            f"{count:,} replicates are too few for a {level:.6g} interval. It takes {needed:,} "
            f"at the least, and some {50 * (needed + 1):,} for steady ends."
        )


def run_bootstrap(
    source: Source, n: int, kind: str, block: Any, seed: Any, progress: Any
) -> Replicates:
    """Fit `n` replicates of each dataset."""
    count, size = source.estimates.values.shape
    entropy = entropy_of(seed)
    values, cov = (np.full((count, n, *[size] * k), np.nan, source.dtype) for k in (1, 2))
    status = np.repeat(source.estimates.status[:, None], n, axis=1)
    with Progress(int(source.found.sum()) * n, progress) as bar:
        for rows, numbers, _, found in fit_replicates(
            source, plans(source, kind, n, block), entropy, bar
        ):
            status[rows, numbers], ok = found.status, found.status <= Status.AT_BOUND
            at = rows[ok], numbers[ok]
            values[at], cov[at] = found.values[ok], found.cov[ok]
    return Replicates(values, cov, status)


def run_jackknife(source: Source) -> tuple[np.ndarray, np.ndarray]:
    """The estimates without each individual, and how often each counts."""
    count, size = source.estimates.values.shape
    length = min(source.datasets.longest, Jackknife.MOST)
    values, weights = (
        np.full((count, length, size), np.nan, source.dtype),
        np.zeros((count, length)),
    )

    def plan(row: int) -> Plan:
        points = source.points(row)
        scheme = Jackknife(points, source.kind.curve is None)
        weights[row, : scheme.size] = scheme.weights
        return Plan(row, points, scheme, scheme.size)

    planned = map(plan, np.flatnonzero(source.found).tolist())
    for rows, numbers, _, found in fit_replicates(source, planned, [0], Progress(0, False)):
        values[rows, numbers] = np.where(
            found.status[:, None] <= Status.AT_BOUND, found.values, np.nan
        )
    return values, weights


def acceleration(left_out: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Efron's a: a sixth of the skewness of the estimate, as the jackknife sees it."""
    xp = namespace(left_out)
    weights = xp.where(xp.isfinite(left_out), weights[..., None], 0)
    left_out = xp.where(weights > 0, left_out, 0)
    influence = (weights * left_out).sum(1, keepdims=True) / weights.sum(
        1, keepdims=True
    ) - left_out
    influence /= xp.abs(xp.where(weights > 0, influence, 0)).max(axis=1, keepdims=True)
    square, cube = ((weights * influence**k).sum(axis=1) for k in (2, 3))
    return xp.nan_to_num(cube / square**1.5 / 6)


def percentiles(replicates: np.ndarray, shares: Any) -> np.ndarray:
    """Those of the replicates that are not NaN, interpolated. `shares` has the two ends first."""
    xp = namespace(replicates)
    ordered, last = xp.sort(replicates, axis=1), (~xp.isnan(replicates)).sum(axis=1) - 1
    # The k-th of n values has k / (n + 1) of their distribution below it.
    place = xp.clip(xp.nan_to_num(shares * (last + 2) - 1), 0, xp.maximum(last, 0))
    low, high = (
        xp.take_along_axis(ordered, rounded(place).astype(int).swapaxes(0, 1), 1).swapaxes(0, 1)
        for rounded in (xp.floor, xp.ceil)
    )
    share = place % 1
    return xp.where(
        xp.isnan(shares), np.nan, xp.where(low == high, low, low * (1 - share) + high * share)
    )


def bca_shares(
    estimate: np.ndarray, replicates: np.ndarray, a: np.ndarray, shares: np.ndarray
) -> np.ndarray:
    """The percentiles that stand in for `shares` once bias and acceleration are allowed for."""
    xp = namespace(replicates)
    # Imported late: scipy's takes longer than all of jaxfit.
    special = importlib.import_module("scipy.special" if xp is np else "jax.scipy.special")
    ndtr, ndtri = special.ndtr, special.ndtri
    count = (~xp.isnan(replicates)).sum(axis=1)
    # Replicates of counts tie with the estimate, but for the solver's rounding.
    ties = xp.isclose(
        replicates, estimate[:, None], rtol=np.finfo(estimate.dtype).eps ** 0.8, atol=0
    )
    below = ((replicates < estimate[:, None]) & ~ties).sum(axis=1) + ties.sum(axis=1) / 2
    bias = ndtri(xp.clip(below, 0.5, count - 0.5) / count)
    z = bias + ndtri(shares)
    return ndtr(bias + z / xp.maximum(1 - a * z, 1e-9))
