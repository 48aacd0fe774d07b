"""Profile-likelihood intervals for a batch: each end that is walked is one more row of work."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxfit.batch.job import Job
from jaxfit.batch.rows import Rows
from jaxfit.batch.runner import map_rows
from jaxfit.batch.settings import precision
from jaxfit.inference.calibration import calibrate, dispersion_powers
from jaxfit.inference.probe import Probe, Probed
from jaxfit.inference.source import BLOCK, Source
from jaxfit.inference.targets import Target
from jaxfit.inference.task import jobs
from jaxfit.inference.wald import critical_value
from jaxfit.inference.walk import ProfileEnd, Reach
from jaxfit.solver.status import Status

# An end that lies this far away on a log scale is open.
_FAR_LOG = 30.0


def profile_ends(source: Source, target: Target, level: float, logs: Any) -> np.ndarray:
    """The ends, of shape (datasets, numbers, 2). `logs` marks the numbers that are logarithms."""
    found, count = source.estimates, len(source.estimates.status)
    critical = critical_value(level, source.kind.degrees_of_freedom(found.statistics))
    values, cov = (a.reshape(*source.shape, *a.shape[1:]) for a in (found.values, found.cov))
    errors = target.errors(values, cov).reshape(count, target.size, 1)
    ends = np.full((count, target.size, 2), np.nan, source.dtype)
    wanted = source.has_profile[:, None, None]
    return _walk(source, target, Probed(ends, np.reshape(critical, (-1, 1, 1)), errors), wanted, logs)


def calibrated_ends(source: Source, target: Target, level: float, logs: Any) -> np.ndarray:
    """Likewise at calibrated critical values, with a walk only where normal theory is off."""
    kind, found, free = source.kind, source.estimates, list(source.kind.layout.free)
    powers, sandwich = dispersion_powers(kind), bool(kind.noise and kind.noise.stderr == "sandwich")
    arguments = found.cov[:, free][:, :, free], calibrate(source, level), _inputs(source, target)
    probed = _each_row(
        source,
        np.arange(len(found.status)),
        lambda job: Probe(job.description, kind.layout, target.function, powers, sandwich),
        arguments,
        target.consts,
        effort=1,
    )
    probed.end[~source.found] = np.nan
    return _walk(source, target, probed, source.has_profile[:, None, None], logs)


def _walk(source: Source, target: Target, known: Probed, wanted: Any, logs: Any) -> np.ndarray:
    """The `known` ends, with those walked that are NaN and `wanted`."""
    ends, layout = known.end, source.kind.layout
    side = np.array([-1, 1]) * np.where(known.critical < 0, -1, 1)
    farthest = np.where(logs, _FAR_LOG, np.inf)[..., None]
    grid = Reach(side, np.abs(known.critical), known.error, farthest)
    inputs = {name: array[..., None] for name, array in _inputs(source, target).items()}
    for careful in (False, True):
        index = np.nonzero(wanted & np.isnan(ends))
        if not careful:
            index = tuple(np.array(index)[:, ~_ill_conditioned(source, index[0])])
        if len(index[0]):
            ends[index] = _each_row(
                source,
                index[0],
                lambda job, c=careful: ProfileEnd(job.description, layout, target.function, c),  # type: ignore[misc]
                jax.tree.map(lambda a, at=index: np.broadcast_to(a, ends.shape)[at], (grid, inputs)),
                target.consts,
                effort=32 if careful else 4,
            )
    return ends


def _inputs(source: Source, target: Target) -> dict[str, np.ndarray]:
    """Those of a target, of shape (datasets, numbers)."""
    shape = (*source.shape, target.size)
    return {k: np.broadcast_to(a, shape).reshape(-1, target.size) for k, a in target.inputs.items()}


def _ill_conditioned(source: Source, rows: np.ndarray) -> np.ndarray:
    """Which of some fits the plain curvature would lose too many digits on."""
    free, found = list(source.kind.layout.free), source.estimates
    rows, which = np.unique(rows, return_inverse=True)
    errors, cov = found.stderr[rows][:, free], found.cov[rows][:, free][:, :, free]
    with np.errstate(all="ignore"):
        correlation = cov / errors[:, None] / errors[..., None]
    correlation = np.where(np.isfinite(correlation), correlation, np.eye(len(free)))
    weak = np.linalg.eigvalsh(correlation)[:, 0] < np.finfo(source.dtype).eps ** 0.4
    return (weak | (found.status[rows] == Status.UNIDENTIFIED))[which]


def _each_row(
    source: Source,
    rows: np.ndarray,
    make: Callable[[Job], Callable],
    arguments: tuple,
    consts: tuple,
    effort: int,
) -> Any:
    """The results of `make(job)(dataset, *arguments, consts)` for some rows, a block at a time.

    Each of the `arguments` has an element for each of the rows.
    """
    blocks = min(-(-len(rows) * source.datasets.longest // BLOCK), len(rows))
    places, parts = [], []
    for block in np.array_split(np.arange(len(rows)), blocks):
        task = source.task(rows[block], source.repeated(rows[block]))
        with precision(source.dtype):
            traced = task.trace and task.trace(task.datasets.longest)
            for group, job in jobs(task, traced, source.dtype):
                chosen = block if group.rows is None else block[group.rows]
                own = jax.tree.map(lambda a, at=chosen: Rows(a[at], dtype=source.dtype), arguments)
                work = effort * job.row_bytes
                parts.append(map_rows(make(job), (job.data, *own, consts), job.count, work))
                places.append(chosen)
    order = np.argsort(np.concatenate(places))
    return jax.tree.map(lambda *arrays: np.concatenate(arrays)[order], *parts)
