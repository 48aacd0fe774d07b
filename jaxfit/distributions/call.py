"""From the arguments of `fit_distribution` and `fit_likelihood` to jobs."""

from collections.abc import Callable, Mapping
from typing import Any

from jaxfit.batch.schedule import Job
from jaxfit.distributions.family import Family
from jaxfit.distributions.problem import Likelihood
from jaxfit.distributions.sample import SampleFit
from jaxfit.expressions.program import Traced
from jaxfit.expressions.user import UserFunction, trace_user
from jaxfit.inputs.arrays import numbers
from jaxfit.inputs.dataset import make_job
from jaxfit.inputs.datasets import Datasets, Group, Keys, label_arrays, read_datasets
from jaxfit.inputs.parameters import Parameters, refuse


def read_observations(observations: Any, weights: Any) -> tuple[Keys, tuple[str, ...], Datasets]:
    """The keys of a dict of observations, the names of their arrays, and the batch."""
    keys, arrays = label_arrays(observations, "observations")
    alone = read_datasets(arrays, None)
    both = read_datasets({**alone.arrays, "weights": weights}, None)
    if both.shape != alone.shape or both.longest != alone.longest:
        shape = (*alone.shape, alone.longest)
        raise ValueError(f"weights must broadcast to the shape of the observations, {shape}")
    return keys, tuple(arrays), both


def trace_loglik(loglik: Callable, keys: Keys, params: int, length: int) -> Traced:
    """Trace a user's log-likelihood."""
    user = UserFunction(loglik)
    traced = trace_user(user, [user], keys, params, length)
    if traced.shape != (length,):
        raise ValueError(
            f"loglik must return one value for each observation, shape ({length},), not shape "
            f"{traced.shape}. Leave out any sum, and write it for one dataset."
        )
    return traced


def check_positive(family: Family, values: Mapping[str, Any] | None, what: str) -> None:
    """Refuse start or fixed values that no member of a family has."""
    for name, value in (values or {}).items():
        if name in family.positive and name not in family.limits and value is not None:
            refuse(numbers(value, name) <= 0, f"{what}[{name!r}] must be positive")


def likelihood_job(
    inputs: tuple[str, ...],
    datasets: Datasets,
    parameters: Parameters,
    group: Group,
    traced: Traced,
    dtype: Any,
) -> Job:
    """The job for one group of a batch, under a user's log-likelihood."""
    description = Likelihood(traced.program, parameters.layout, inputs)
    return make_job(description, group, datasets.shape, parameters, traced.consts, dtype)


def sample_job(
    family: Family,
    bounded: bool,
    search: bool | None,
    datasets: Datasets,
    parameters: Parameters,
    group: Group,
    traced: Traced,
    dtype: Any,
) -> Job:
    """The job for one group of a batch of samples."""
    inputs = tuple(name for name in ("sample", "right_censored") if name in group.points)
    search = None if search is not False and parameters.started else False
    description = SampleFit(traced.program, parameters.layout, inputs, family, bounded, search)
    return make_job(description, group, datasets.shape, parameters, traced.consts, dtype)
