"""One small dataset, in a call that is like an earlier one but for its numbers.

Making and scheduling a job take longer than such a fit, so the job is remembered.
"""

from typing import Any

import jax
import numpy as np

from jaxfit.batch.job import Job, first_state
from jaxfit.batch.rows import only_row
from jaxfit.batch.single import single_for
from jaxfit.batch.slots import slots
from jaxfit.batch.tiles import devices
from jaxfit.expressions.program import Traced
from jaxfit.inference.estimates import Estimates, collect
from jaxfit.inference.task import Task, jobs
from jaxfit.inputs.dataset import Dataset
from jaxfit.inputs.datasets import Datasets
from jaxfit.inputs.parameters import Parameters
from jaxfit.solver.local import Box
from jaxfit.solver.status import Status

_LONGEST = 1 << 14
_slot = slots(64)


class Ready:
    """A job's passes, without its numbers."""

    def __init__(self, job: Job, device: Any) -> None:
        data = jax.tree.map(only_row, job.data)
        state = first_state(job.description.plan, data.start, np)
        self._single = single_for(job.description, data, state, device)
        self._state, self._dtype = self._single.pack(state), data.start.dtype
        self._blank = np.full(job.width, np.nan, self._dtype)

    def solve(
        self, datasets: Datasets, given: Parameters, consts: tuple, extras: dict
    ) -> Estimates | None:
        """The estimates, or None to leave it to the general way to refuse these data."""
        points, length, flat = {}, datasets.longest, self._flat
        for name, array in datasets.arrays.items():
            points[name] = self._blank.copy()
            points[name][:length] = array
        start, box, packed = flat(given.start), given.box, self._state.copy()
        packed[: len(start)] = start
        extras = {name: flat(array) for name, array in extras.items()}
        # What `make_job` would make of them.
        data = Dataset(
            points, start, box and Box(*map(flat, box)), flat(given.fixed), consts, extras
        )
        state, report = self._single.run(data, packed)
        if state.status.item() >= Status.TOO_FEW_POINTS:
            return None
        return collect([(None, state, report)], datasets.shape, given)

    def _flat(self, array: Any) -> Any:
        return np.asarray(array, self._dtype).ravel()


def ready_for(task: Task, traced: Traced | None, dtype: np.dtype) -> Ready | None:
    """That of a plain call, if it has just one small dataset."""
    datasets = task.datasets
    if datasets.count != 1 or not 0 < datasets.longest <= _LONGEST or not task.paddable:
        return None
    if any(type(a) is not np.ndarray for a in datasets.arrays.values()) or not (key := task.key()):
        return None
    program, device = traced.program if traced else None, devices(0)[0]
    width = datasets.width(program is None or program.pointwise)
    slot = _slot(key, program, task.parameters.form, tuple(datasets.arrays), width, dtype, device)
    if not slot:
        ((_, job),) = jobs(task, traced, dtype)
        slot.append(Ready(job, device))
    return slot[0]
