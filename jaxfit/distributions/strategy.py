"""Closed forms on the host. For a sum or two, handing the data to XLA costs more than the work."""

from typing import Any

import numpy as np

from jaxfit.batch.job import Job
from jaxfit.batch.rows import Rows
from jaxfit.batch.schedule import Solution
from jaxfit.distributions.exact import ClosedForm
from jaxfit.distributions.family import Family
from jaxfit.distributions.sample import HostSamples
from jaxfit.inputs.arrays import namespace
from jaxfit.solver.status import Status

# The values in a block, which with its few temporaries should stay in the cache.
_BLOCK = 1 << 18


def run_samples(job: Job, solution: Solution) -> None:
    """Take a batch of samples through its passes."""
    description: Any = job.description
    family, sample = description.setting.structure.family, job.data.points.get("sample")
    bare = description.problem is ClosedForm and len(job.data.points) == 1 and not family.trials
    if (
        bare
        and family.identity == family.name
        and isinstance(sample, Rows)
        and namespace(sample.array) is np
    ):
        size = max(_BLOCK // job.width, 1)
        for first in range(0, job.count, size):
            rows = slice(first, min(first + size, job.count))
            with np.errstate(all="ignore"):
                _settle(family, sample.take(rows), rows, solution)
    solution.run(job)


def _settle(family: Family, x: np.ndarray, rows: slice, solution: Solution) -> None:
    """Record the plainly regular fits in a block. Any other is left for the passes to judge."""
    support, dtype = family.values, solution.state.params.dtype
    # An infinite value needs no looking for: it leaves no sound error below.
    if not x.size or not support.contains(x.min()):
        return
    if support.high < np.inf and not support.contains(x.max()):
        return
    if support.discrete and x.dtype.kind == "f" and (x != np.floor(x)).any():
        return
    assert family.exact is not None
    found = family.exact(HostSamples.of(x.astype(float, copy=False)))
    if found.loglik is None:
        return
    params, stderr = (np.array(part, dtype) for part in (found.params, found.stderr))
    held = np.array([name == family.edge for name in family.names])
    sound = (stderr > 1e3 * np.finfo(dtype).eps * np.abs(params)) & (stderr < np.inf)
    cov = stderr[:, None] * stderr * np.eye(len(held), dtype=dtype)[..., None]
    report = {"stderr": stderr.T, "cov": cov.T, "n_obs": np.full(len(x), x.shape[1], dtype)}
    report |= {
        "objective": -np.asarray(found.loglik, dtype),
        "loglik": np.asarray(found.loglik, dtype),
    }
    status = Status.AT_BOUND if held.any() else Status.OK
    solution.settle(rows, sound[~held].all(axis=0), status, params.T, report)
