"""Solving a batch: choosing the precision, tracing the function, and running each group."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxfit.batch.job import Job
from jaxfit.batch.progress import Progress
from jaxfit.batch.schedule import solve_on_host
from jaxfit.batch.settings import precision, usual_rules
from jaxfit.batch.traced import solve_traced
from jaxfit.expressions.program import Traced
from jaxfit.inference.estimates import Estimates, collect
from jaxfit.inference.task import Task, jobs
from jaxfit.inference.tuning import Tuning
from jaxfit.inputs.arrays import is_traced
from jaxfit.inputs.dataset import explain, present
from jaxfit.inputs.options import choose, read_dtype
from jaxfit.solver.status import Status


class UnfitError(ValueError):
    """A single dataset has too few observations, or invalid ones."""

    def __init__(self, message: str, status: Status = Status.INVALID_DATA) -> None:
        super().__init__(message)
        self.status = status


def solve(
    task: Task, tuning: Tuning | None, dtype: Any, progress: bool | None
) -> tuple[Estimates, Any, Tuning | None]:
    """Fit every dataset: on the host, or inside the caller's trace if anything is traced.

    With the estimates come the user's function and the tuning, as they were traced for them.
    """
    choose("progress", progress, (None, False, True))
    datasets, plain_dtype = task.datasets, read_dtype(dtype)
    if not datasets.count:
        raise ValueError(f"there are no datasets to fit: the batch has shape {datasets.shape}")
    length, callers = max(datasets.longest, 1), jax.dtypes.canonicalize_dtype(float)
    if not is_traced(datasets.arrays, task.parameters, task.extras):
        with precision(plain_dtype):
            traced, tuned = _trace_plainly(task, tuning, length, callers)
            if not _closes_over_traced(traced, tuned):
                task = task._replace(tuning=tuned) if tuned else task
                return _solve_with_bar(task, traced, plain_dtype, progress), traced, tuned
    if dtype is not None and plain_dtype != callers:
        raise ValueError(
            f"under jit or vmap a fit follows JAX's precision, so dtype cannot be {plain_dtype}"
        )
    traced, tuned = _trace(task, tuning, length)
    task = task._replace(tuning=tuned, datasets=datasets.gathered())
    return solve_in_trace(task, traced), traced, tuned


@usual_rules()
def solve_in_trace(task: Task, traced: Any) -> Estimates:
    """Fit every dataset inside the caller's trace, in JAX's present precision."""
    parts = [
        (group.rows, *solve_traced(job))
        for group, job in jobs(task, traced, jnp.result_type(float), snug=True)
    ]
    return collect(parts, task.datasets.shape, task.parameters)


def _trace_plainly(
    task: Task, tuning: Tuning | None, length: int, callers: Any
) -> tuple[Traced | None, Tuning | None]:
    """A network of traced float32 weights may not run in float64, and will not have to."""
    try:
        return _trace(task, tuning, length)
    except (TypeError, ValueError) as error:
        with precision(callers):
            traced, tuned = _trace(task, tuning, length)
        if not _closes_over_traced(traced, tuned):
            error.add_note(f'It can be traced in {callers}: pass dtype="{callers}" to fit in that.')
            raise
        return traced, tuned


def _trace(task: Task, tuning: Tuning | None, length: int) -> tuple[Traced | None, Tuning | None]:
    """The user's function and any penalty, in the present precision."""
    traced = task.trace(length) if task.trace else None
    return traced, tuning.traced(task.parameters.layout) if tuning else None


def _closes_over_traced(traced: Traced | None, tuning: Tuning | None) -> bool:
    return any(
        own and own.consts and is_traced(own.consts) for own in (traced, tuning and tuning.penalty)
    )


def _solve_with_bar(task: Task, traced: Traced | None, dtype: Any, progress: Any) -> Estimates:
    with Progress(task.datasets.count, progress) as bar:
        return solve_plain(task, traced, dtype, bar)


def solve_plain(task: Task, traced: Any, dtype: Any, bar: Progress) -> Estimates:
    """Fit every dataset on the host, in the present precision."""
    parts = []
    for group, job in jobs(task, traced, dtype):
        parts.append((group.rows, *solve_on_host(job, bar)))
    estimates = collect(parts, task.datasets.shape, task.parameters)
    if not task.datasets.shape and estimates.status >= Status.TOO_FEW_POINTS:
        raise UnfitError(_refusal(task, job, estimates), Status(int(estimates.status)))
    return estimates


def _refusal(task: Task, job: Job, estimates: Estimates) -> str:
    """Why a single dataset cannot be fitted."""
    dtype, length = job.start.row_dtype, task.datasets.longest
    with np.errstate(all="ignore"):
        points = {
            name: np.broadcast_to(a, length).astype(dtype)
            for name, a in task.datasets.arrays.items()
        }
        if estimates.status == Status.INVALID_DATA:
            fixed = task.parameters.fixed
            return explain(points, job.spec.rules(points, fixed), np.isfinite(fixed).all())
    missing, free = np.flatnonzero(~present(points)), len(task.parameters.layout.free)
    left_out = (
        f" ({len(missing)} are NaN or have zero weight, the first at index {missing[0]})"
        if len(missing)
        else ""
    )
    curves = (
        " A curve needs one point more than it has parameters, unless absolute_sigma=True or "
        'errors="poisson".'
    )
    return (
        f"too few observations: {length - len(missing)}{left_out} for {free} free parameters. "
        f"Give more data or fix some parameters.{curves if 'y' in points else ''}"
    )
