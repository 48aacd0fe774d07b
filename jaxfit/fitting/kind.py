"""What all the fits of one call have in common, and how to make the same fit to other data."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import numpy as np

from jaxfit.curves.call import curve_spec
from jaxfit.curves.fitted import FittedCurve
from jaxfit.curves.options import Noise
from jaxfit.distributions.call import has_one_limit
from jaxfit.distributions.estimators.custom import LikelihoodSpec
from jaxfit.distributions.fitted import FittedLikelihood, FittedSample
from jaxfit.distributions.observations import Kinds
from jaxfit.distributions.ordered import Presorted, is_bare
from jaxfit.distributions.resolve import unchanged
from jaxfit.distributions.spec import SampleSpec
from jaxfit.fitting.call import Call
from jaxfit.fitting.tuning import LOST, Tuning
from jaxfit.inputs.datasets import Datasets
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

    def call(self, datasets: Datasets, parameters: Parameters, extras: Mapping, dtype: Any) -> Call:
        """The same fit to other data, from start values that are to be trusted."""
        tuning = self.tuning and self.tuning.for_refits()
        if self.curve and self.noise:
            options = self.noise, False, datasets, parameters, "covariance" in extras
            specify = partial(curve_spec, self.curve.formula, *options)
            trace = partial(self.curve.traced_for, dtype=dtype)
            return Call(specify, datasets, parameters, trace, extras, tuning)
        if self.sample:
            unchanged(self.sample.setting.structure.family)
            changes: Any = {"kinds": Kinds.of(datasets.arrays), "started": True, "search": None}
            return sample_call(
                replace(self.sample.setting, **changes), datasets, parameters, tuning
            )
        if self.likelihood is None:
            raise ValueError("a fit_likelihood leaves its function behind when it is pickled")
        written = partial(LikelihoodSpec, layout=self.layout, inputs=self.likelihood.inputs)
        return Call(written, datasets, parameters, self.likelihood.traced_for, tuning=tuning)


def sample_call(
    spec: SampleSpec, datasets: Datasets, parameters: Parameters, tuning: Tuning | None
) -> Call:
    """The fit of a family to a batch of samples."""
    worthwhile = spec.structure.family.slow_tails and not spec.structure.regressed
    one_limit = worthwhile and spec.method == "mle" and has_one_limit(datasets)
    spec = replace(spec, one_limit=one_limit, bare=is_bare(datasets.arrays))
    if spec.sorts and spec.bare:
        datasets = Presorted(datasets.arrays, datasets.shape, datasets.lengths)
    # Padding lets compiled code be shared, and would only slow NumPy down.
    paddable = datasets.ragged or not spec.is_light
    return Call(lambda _: spec, datasets, parameters, tuning=tuning, paddable=paddable)
