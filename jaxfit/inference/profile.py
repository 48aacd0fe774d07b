"""Profile-likelihood intervals for a batch: each end is one more row of work."""

from typing import Any

import jax
import numpy as np

from jaxfit.batch.rows import Rows
from jaxfit.batch.runner import map_rows
from jaxfit.batch.settings import precision
from jaxfit.inference.source import BLOCK, Source
from jaxfit.inference.targets import Target
from jaxfit.inference.task import jobs
from jaxfit.inference.walk import ProfileEnd, Reach
from jaxfit.solver.status import Status

# An end that lies this far away on a log scale is open.
_FAR_LOG = 30.0


def profile_ends(
    source: Source, target: Target, critical: np.ndarray, errors: np.ndarray, logs: Any = False
) -> np.ndarray:
    """The ends, of shape (datasets, numbers, 2). `logs` marks the numbers that are logarithms."""
    kind, found, size = source.kind, source.estimates, target.size
    variance = np.full(len(critical), kind.variance(found.statistics) if kind.curve else 0.5)
    ends = np.full((len(critical), size, 2), np.nan, source.dtype)
    grid = Reach(
        np.array([-1, 1]),
        critical[:, None, None],
        variance[:, None, None],
        errors[..., None],
        np.where(logs, _FAR_LOG, np.inf)[..., None],
    )
    inputs = {
        k: np.broadcast_to(a, (*source.shape, size)).reshape(-1, size, 1)
        for k, a in target.inputs.items()
    }

    stiff = np.broadcast_to(_ill_conditioned(source)[:, None, None], ends.shape)
    for careful in (False, True):
        wanted = np.argwhere(source.found[:, None, None] & np.isnan(ends) & (careful | ~stiff))
        parts = -(-len(wanted) * source.datasets.longest // BLOCK)
        for part in np.array_split(wanted, min(parts, len(wanted))) if len(wanted) else ():
            index = tuple(part.T)
            own = jax.tree.map(
                lambda a, at=index: np.broadcast_to(a, ends.shape)[at], (grid, inputs)
            )
            ends[index] = _run(source, target, index[0], own, careful)
    return ends


def _ill_conditioned(source: Source) -> np.ndarray:
    """Which fits the plain curvature would lose too many digits on."""
    free = list(source.kind.layout.free)
    errors, cov = source.estimates.stderr[:, free], source.estimates.cov[:, free][:, :, free]
    with np.errstate(all="ignore"):
        correlation = cov / errors[:, None] / errors[..., None]
    correlation = np.where(np.isfinite(correlation), correlation, np.eye(len(free)))
    weak = np.linalg.eigvalsh(correlation)[:, 0] < np.finfo(source.dtype).eps ** 0.4
    return weak | (source.estimates.status == Status.UNIDENTIFIED)


def _run(source: Source, target: Target, rows: np.ndarray, own: Any, careful: bool) -> np.ndarray:
    task, ends = source.task(rows, source.repeated(rows)), np.empty(len(rows))
    with precision(source.dtype):
        traced = task.trace and task.trace(task.datasets.longest)
        for group, job in jobs(task, traced, source.dtype):
            chosen = slice(None) if group.rows is None else group.rows
            arguments = jax.tree.map(lambda a, at=chosen: Rows(a[at], dtype=source.dtype), own)
            function = ProfileEnd(job.description, source.kind.layout, target.function, careful)
            work = job.row_bytes * (32 if careful else 4)
            ends[chosen] = map_rows(
                function, (job.data, *arguments, target.consts), job.count, work
            )
    return ends
