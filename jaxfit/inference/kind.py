"""What all the fits of one call have in common, and how to make the same fit to other data."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import numpy as np

from jaxfit.batch.job import Job
from jaxfit.curves.call import curve_job
from jaxfit.curves.fitted import FittedCurve
from jaxfit.curves.model import Formula
from jaxfit.curves.options import Noise
from jaxfit.distributions.call import has_one_limit
from jaxfit.distributions.custom import LikelihoodSpec
from jaxfit.distributions.fitted import FittedLikelihood, FittedSample
from jaxfit.distributions.observations import Kinds
from jaxfit.distributions.presorted import is_bare, presorted
from jaxfit.distributions.resolve import unchanged
from jaxfit.distributions.spec import SampleSpec
from jaxfit.expressions.program import Traced
from jaxfit.inference.task import Task
from jaxfit.inference.tuning import LOST, Tuning
from jaxfit.inputs.dataset import make_job
from jaxfit.inputs.datasets import Datasets, Group
from jaxfit.inputs.parameters import Layout, Parameters
from jaxfit.solver.status import Status


@jax.tree_util.register_pytree_node_class
@dataclass(frozen=True)
class Kind:
    """One of `curve`, `sample` and `likelihood` is set.

    As a pytree, its leaves are the traced values that a curve's function closed over.
    """

    title: str
    layout: Layout
    curve: FittedCurve | None = None
    noise: Noise | None = None
    """A curve's options, without their arrays."""
    sample: FittedSample | None = None
    likelihood: FittedLikelihood | None = None
    tuning: Tuning | None = None

    def tree_flatten(self) -> tuple[tuple, "Kind"]:
        # Only a refit needs the others, and the data for that do not cross a transformation.
        penalised = self.tuning and self.tuning.penalised
        static = replace(self, likelihood=None, tuning=LOST if penalised else None)
        if self.curve is None or self.curve.carried is None:
            return (), static
        return self.curve.traced.consts, replace(static, curve=self.curve.holding(()))

    @classmethod
    def tree_unflatten(cls, static: "Kind", consts: tuple) -> "Kind":
        return (
            replace(static, curve=static.curve.holding(consts))
            if static.curve and consts
            else static
        )

    @property
    def counts(self) -> bool:
        """Whether a curve's y are counts, so that its likelihood is one of probabilities."""
        return self.noise is not None and self.noise.errors == "poisson"

    @property
    def estimates_noise(self) -> bool:
        """Whether the size of the errors came from the residuals, at a degree of freedom."""
        return self.noise is not None and not (self.noise.absolute_sigma or self.counts)

    def degrees_of_freedom(self, statistics: Mapping[str, Any]) -> Any:
        """Those of Student's t, or None where the normal distribution serves."""
        return statistics["n_obs"] - len(self.layout.free) if self.estimates_noise else None

    def variance(self, statistics: Mapping[str, Any]) -> Any:
        """That of a curve's weighted residuals: estimated, or else known to be one."""
        dof = self.degrees_of_freedom(statistics)
        return np.ones(()) if dof is None else statistics["rss"] / (dof + (dof == 0))

    @property
    def is_likelihood(self) -> bool:
        """Whether the fit maximises a likelihood."""
        if self.noise:
            return self.noise.loss == "squared"
        return self.sample is None or self.sample.setting.method == "mle"

    @property
    def has_functions(self) -> bool:
        """False where a pickle has left a log-likelihood or a penalty behind."""
        lost = self.tuning is not None and self.tuning.lost
        return bool(self.curve or self.sample or self.likelihood) and not lost

    @property
    def pointwise(self) -> bool:
        """Whether each observation can be taken out of its place."""
        if self.curve:
            return self.curve.traced.program.pointwise
        return self.likelihood is None or self.likelihood.program.pointwise

    @property
    def links(self) -> list[str]:
        """For each parameter, the scale on which its intervals are about symmetric."""
        domains = self.sample.setting.structure.domains if self.sample else {}
        return [domains[name].link if name in domains else "identity" for name in self.layout.names]

    @property
    def advice(self) -> dict[Status, str]:
        """What to tell the user beside some statuses."""
        return self.sample.advice if self.sample else {}

    def task(self, datasets: Datasets, parameters: Parameters, extras: Mapping, dtype: Any) -> Task:
        """The same fit to other data, from start values that are to be trusted."""
        tuning = self.tuning and self.tuning.for_refits()
        return self._task(datasets, parameters, extras, dtype)._replace(tuning=tuning)

    def _task(
        self, datasets: Datasets, parameters: Parameters, extras: Mapping, dtype: Any
    ) -> Task:
        if self.curve and self.noise:
            trace = partial(self.curve.traced_for, dtype=dtype)
            return curve_task(
                self.curve.formula, trace, self.noise, False, datasets, parameters, extras
            )
        if self.sample:
            unchanged(self.sample.setting.structure.family)
            setting = replace(self.sample.setting, kinds=Kinds.of(datasets.arrays), started=True)
            return sample_task(setting, None, datasets, parameters)
        if self.likelihood is None:
            raise ValueError("a fit_likelihood leaves its function behind when it is pickled")
        return likelihood_task(
            self.likelihood.traced_for, self.likelihood.inputs, datasets, parameters
        )


def curve_task(
    formula: Formula,
    trace: Callable[[int], Traced],
    noise: Noise,
    search: bool | None,
    datasets: Datasets,
    parameters: Parameters,
    extras: Mapping[str, Any],
) -> Task:
    """The fit of a model to a batch of curves."""
    job = partial(curve_job, formula, noise, search, datasets, parameters, extras)

    paddable = "covariance" not in extras
    return Task(datasets, parameters, trace, job, extras, paddable)


def sample_task(
    setting: SampleSpec, search: bool | None, datasets: Datasets, parameters: Parameters
) -> Task:
    """The fit of a family to a batch of samples."""
    worthwhile = setting.structure.family.slow_tails and not setting.structure.regressed
    one_limit = worthwhile and setting.method == "mle" and has_one_limit(datasets)
    spec = replace(setting, one_limit=one_limit, search=search)

    def job(group: Group, _: None, dtype: Any) -> Job:
        if spec.sorts and is_bare(group.points):
            group = replace(group, points=presorted(group.points))
        made = make_job(spec, group, datasets.shape, parameters, (), dtype)
        return replace(made, effort=spec.effort)

    return Task(datasets, parameters, None, job)


def likelihood_task(
    trace: Callable[[int], Traced],
    inputs: tuple[str, ...],
    datasets: Datasets,
    parameters: Parameters,
) -> Task:
    """The fit of a user's log-likelihood to a batch."""

    def job(group: Group, traced: Traced, dtype: Any) -> Job:
        description = LikelihoodSpec(traced.program, parameters.layout, inputs)
        made = make_job(description, group, datasets.shape, parameters, traced.consts, dtype)
        return replace(made, effort=description.effort)

    return Task(datasets, parameters, trace, job)
