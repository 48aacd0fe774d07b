"""What NumPy does for samples sooner than XLA would: sorting them, and closed forms."""

from dataclasses import replace
from typing import Any

import numpy as np

from jaxfit.batch.job import Job
from jaxfit.batch.rows import Rows
from jaxfit.batch.runner import cores, in_parallel
from jaxfit.batch.schedule import Solution
from jaxfit.distributions.description import SampleFit
from jaxfit.distributions.domains import Support
from jaxfit.distributions.exact import ClosedForm
from jaxfit.distributions.family import Family
from jaxfit.distributions.presorted import is_bare, presorted
from jaxfit.distributions.sample import HostSamples
from jaxfit.solver.status import Status

# The values in a block, which with its few temporaries should stay in the cache.
_BLOCK = 1 << 18
_ON_RANKS = ("lmoments", "spacings", "probability_plot", "cdf")


def on_host(description: SampleFit, points: dict[str, Any]) -> bool:
    """Whether NumPy has any part in the fit of such samples."""
    setting, family = description.setting, description.setting.structure.family
    closed = description.problem is ClosedForm and family.builtin
    return (closed or setting.method in _ON_RANKS) and is_bare(points)


def run_samples(job: Job, solution: Solution) -> None:
    """Take a batch of samples through its passes."""
    description: Any = job.description
    setting, points = description.setting, job.data.points
    if on_host(description, points):
        if setting.method in _ON_RANKS:
            job = replace(job, data=job.data._replace(points=presorted(points)))
        else:
            _settle_all(setting.structure.family, points["sample"], job, solution)
    solution.run(job)


def _settle_all(family: Family, sample: Any, job: Job, solution: Solution) -> None:
    if family.trials or not isinstance(sample, Rows):
        return
    size = max(_BLOCK // job.width, 1)
    blocks = [slice(first, min(first + size, job.count)) for first in range(0, job.count, size)]
    in_parallel(lambda rows: _settle(family, sample.take(rows), rows, solution), blocks, cores())


class _WithGaps(HostSamples):
    """Samples with missing values, which have a weight of zero."""

    @classmethod
    def of(cls, rows: np.ndarray) -> "_WithGaps":
        missing = np.isnan(rows)
        first = np.take_along_axis(rows, missing.argmin(axis=1)[:, None], axis=1)
        weights = (~missing).T.astype(float)
        arrays: Any = np.where(missing, first, rows).T, weights, None, np.einsum("ij->j", weights)
        return cls(*arrays)

    def means(self, *arrays: Any) -> list[Any]:
        return [np.einsum("ij,ij->j", array, self.weights) / self.size for array in arrays]

    def median(self) -> Any:
        ordered = np.sort(np.where(self.weights > 0, self.values, np.inf).T)
        middle = np.transpose([self.size - 1, self.size]).astype(int) // 2
        return np.take_along_axis(ordered, middle, axis=1).mean(axis=1)


def _samples(support: Support, x: np.ndarray) -> HostSamples | None:
    """The samples of a block, unless some value is outside the support."""
    if not x.size:
        return None
    if np.isnan(x[0, -1]) and np.isnan(x[:, (length := np.isnan(x[0]).argmax()) :]).all():
        return _samples(support, np.ascontiguousarray(x[:, :length]))
    lowest = x.min()
    if gaps := np.isnan(lowest):
        lowest = np.fmin.reduce(x, axis=None)
    # An infinite value needs no looking for: it leaves no sound error.
    if not support.contains(lowest):
        return None
    if support.high < np.inf and not support.contains(np.fmax.reduce(x, axis=None)):
        return None
    if support.discrete and x.dtype.kind == "f" and (x > np.floor(x)).any():
        return None
    return (_WithGaps if gaps else HostSamples).of(x.astype(float, copy=False))


@np.errstate(all="ignore")
def _settle(family: Family, x: np.ndarray, rows: slice, solution: Solution) -> None:
    """Record the plainly regular fits in a block. Any other is left for the passes to judge."""
    if (samples := _samples(family.values, x)) is None:
        return
    assert family.exact is not None
    found, dtype = family.exact(samples), solution.state.params.dtype
    if found.loglik is None:
        return
    params, stderr = (np.array(part, dtype) for part in (found.params, found.stderr))
    held = np.array([name == family.edge for name in family.names])
    sound = (stderr > 1e3 * np.finfo(dtype).eps * np.abs(params)) & (stderr < np.inf)
    cov = stderr[:, None] * stderr * np.eye(len(held), dtype=dtype)[..., None]
    report = {"stderr": stderr.T, "cov": cov.T, "n_obs": np.full(len(x), samples.size, dtype)}
    report |= {
        "objective": -np.asarray(found.loglik, dtype),
        "loglik": np.asarray(found.loglik, dtype),
    }
    status = Status.AT_BOUND if held.any() else Status.OK
    solution.settle(rows, sound[~held].all(axis=0), status, params.T, report)
