"""A checked call: tracing its functions, making a job of each group of datasets, and solving."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxfit.batch.job import Job
from jaxfit.batch.progress import Progress
from jaxfit.batch.schedule import solve_on_host
from jaxfit.batch.settings import precision, usual_rules
from jaxfit.batch.traced import solve_traced
from jaxfit.expressions.program import Traced
from jaxfit.fitting.estimates import Estimates, collect
from jaxfit.fitting.tuning import Tuning
from jaxfit.inputs.arrays import is_traced
from jaxfit.inputs.dataset import explain, make_job, present
from jaxfit.inputs.datasets import Datasets, Group
from jaxfit.inputs.options import choose, read_dtype
from jaxfit.inputs.parameters import Parameters
from jaxfit.solver.status import Status


class UnfitError(ValueError):
    """A single dataset has too few observations, or invalid ones."""

    def __init__(self, message: str, status: Status = Status.INVALID_DATA) -> None:
        super().__init__(message)
        self.status = status


class Call(NamedTuple):
    """What is to be fitted, and to which data."""

    specify: Callable[[Any], Any]
    """Gives the `Spec` of the fit, from the program of the user's function if there is one."""
    datasets: Datasets
    parameters: Parameters
    trace: Callable[[int], Traced] | None = None
    """Traces that function for a length, in the present precision."""
    extras: Mapping[str, Any] = {}
    """The arrays of the call that are not per observation."""
    tuning: Tuning | None = None
    paddable: bool = True
    traced: Any = None
    """The function as it was traced for the longest dataset, once it has been."""

    def with_traces(self) -> "Call":
        """With the user's function and any penalty traced, in the present precision."""
        traced = self.trace and self.trace(max(self.datasets.longest, 1))
        return self._replace(
            traced=traced, tuning=self.tuning and self.tuning.traced(self.parameters.layout)
        )

    def jobs(self, dtype: Any, snug: bool = False) -> Iterator[tuple[Group, Job]]:
        """A job for each group of datasets of one padded length."""
        traced = self.traced or self.with_traces().traced
        pointwise = traced is None or traced.program.pointwise
        paddable = pointwise and self.paddable and "covariance" not in self.extras
        for group in self.datasets.groups(paddable, dtype, snug):
            if self.trace and self.datasets.ragged and not pointwise:
                traced = self.trace(group.width)
            job = self._job(group, traced, dtype)
            if self.tuning:
                job = self.tuning.apply(job, self.parameters.layout, self._minibatch(group, dtype))
            yield group, job

    def solve_on_host(self, dtype: Any, bar: Progress) -> Estimates:
        """Fit every dataset, in the present precision."""
        parts = []
        for group, job in self.jobs(dtype):
            parts.append((group.rows, *solve_on_host(job, bar)))
        estimates = collect(parts, self.datasets.shape, self.parameters)
        if not self.datasets.shape and estimates.status >= Status.TOO_FEW_POINTS.value:
            raise UnfitError(_refusal(self, job, estimates), Status(int(estimates.status)))
        return estimates

    @usual_rules()
    def solve_in_trace(self) -> Estimates:
        """Fit every dataset inside the caller's trace, in JAX's present precision."""
        jobs = self.jobs(jnp.result_type(float), snug=True)
        parts = [(group.rows, *solve_traced(job)) for group, job in jobs]
        return collect(parts, self.datasets.shape, self.parameters)

    def _job(self, group: Group, traced: Traced | None, dtype: Any) -> Job:
        spec, consts = self.specify(traced and traced.program), traced.consts if traced else ()
        return make_job(
            spec, group, self.datasets.shape, self.parameters, consts, dtype, self.extras
        )

    def _minibatch(self, group: Group, dtype: Any) -> Job | None:
        """The job as it is for the few observations that a step of the optimiser sees, if any."""
        if not (size := self.tuning and self.tuning.solver and self.tuning.solver.minibatch):
            return None
        try:
            return self._job(group, self.trace(size) if self.trace else None, dtype)
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"the function fails on a minibatch of {size} observations. If it closes over an "
                "array with a row for each, pass the row numbers among the observations, and "
                "index it by them"
            ) from error


def solve(call: Call, dtype: Any, progress: bool | None) -> tuple[Call, Estimates]:
    """Fit every dataset: on the host, or inside the caller's trace if anything is traced.

    The call comes back with its functions as they were traced for the estimates.
    """
    choose("progress", progress, (None, False, True))
    datasets, eager_dtype = call.datasets, read_dtype(dtype)
    if not datasets.count:
        raise ValueError(f"there are no datasets to fit: the batch has shape {datasets.shape}")
    callers = jax.dtypes.canonicalize_dtype(float)
    if not is_traced(datasets.arrays, call.parameters, call.extras):
        with precision(eager_dtype):
            traced = _traced_eagerly(call, callers)
            if not _closes_over_traced(traced):
                with Progress(datasets.count, progress) as bar:
                    return traced, traced.solve_on_host(eager_dtype, bar)

    if dtype is not None and eager_dtype != callers:
        raise ValueError(
            f"under jit or vmap a fit follows JAX's precision, so dtype cannot be {eager_dtype}"
        )
    traced = call.with_traces()
    return traced, traced._replace(datasets=datasets.gathered()).solve_in_trace()


def _traced_eagerly(call: Call, callers: Any) -> Call:
    """A network of traced float32 weights may not run in float64, and will not have to."""
    try:
        return call.with_traces()
    except (TypeError, ValueError) as error:
        with precision(callers):
            traced = call.with_traces()
        if not _closes_over_traced(traced):
            error.add_note(f'It can be traced in {callers}: pass dtype="{callers}" to fit in that.')
            raise
        return traced


def _closes_over_traced(call: Call) -> bool:
    functions = call.traced, call.tuning and call.tuning.penalty
    return any(own and own.consts and is_traced(own.consts) for own in functions)


def _refusal(call: Call, job: Job, estimates: Estimates) -> str:
    """Why a single dataset cannot be fitted."""
    dtype, length = job.start.row_dtype, call.datasets.longest
    with np.errstate(all="ignore"):
        points = {
            name: np.broadcast_to(a, length).astype(dtype)
            for name, a in call.datasets.arrays.items()
        }
        if estimates.status == Status.INVALID_DATA:
            fixed = call.parameters.fixed
            return explain(points, job.spec.rules(points, fixed), np.isfinite(fixed).all())
    missing, free = np.flatnonzero(~present(points)), len(call.parameters.layout.free)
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
