"""A checked call, and the jobs that it makes."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from jaxfit.batch.job import Job
from jaxfit.expressions.program import Traced
from jaxfit.inference.tuning import Tuning
from jaxfit.inputs.datasets import Datasets, Group
from jaxfit.inputs.parameters import Parameters


class Task(NamedTuple):
    """A checked call."""

    datasets: Datasets
    parameters: Parameters
    trace: Callable[[int], Traced] | None
    """Traces the user's function, if there is one, for a length and in the present precision."""
    job: Callable[[Group, Any, Any], Job]
    """Makes the job for a group, in a floating-point type."""
    extras: Any = None
    """Any other arrays of the call."""
    paddable: bool = True
    tuning: Tuning | None = None


def jobs(task: Task, traced: Any, dtype: Any, snug: bool = False) -> Iterator[tuple[Group, Job]]:
    """A job for each group of datasets of one padded length."""
    pointwise = traced is None or traced.program.pointwise
    for group in task.datasets.groups(pointwise and task.paddable, dtype, snug):
        own = (
            task.trace(group.width)
            if task.trace and task.datasets.ragged and not pointwise
            else traced
        )
        job = task.job(group, own, dtype)
        if task.tuning:
            job = task.tuning.apply(
                job, task.parameters.layout, _minibatch(task, group, job, dtype)
            )
        yield group, job


def _minibatch(task: Task, group: Group, job: Job, dtype: Any) -> Job | None:
    """The job, as it is for so few observations."""
    size = task.tuning and task.tuning.solver and task.tuning.solver.minibatch
    if not size or task.trace is None:
        return job if size else None
    try:
        return task.job(group, task.trace(size), dtype)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"the function fails on a minibatch of {size} observations. If it closes over an array "
            "with a row for each, pass the row numbers among the observations, and index it by them"
        ) from error
