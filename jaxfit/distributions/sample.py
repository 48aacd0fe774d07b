"""Fitting a family to a sample that may be right-censored."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxfit.distributions.family import Family, Sample
from jaxfit.distributions.problem import Likelihood, LikelihoodProblem
from jaxfit.expressions.program import Traced, trace
from jaxfit.inputs.dataset import Dataset, Rule, common_rules
from jaxfit.solver.local import clip
from jaxfit.solver.passes import Pass, Plan
from jaxfit.solver.status import Status


def trace_family(family: Family, censored: bool) -> Traced:
    """The log-likelihood of one observation, in the present precision."""
    return _trace_family(family, censored, jnp.result_type(float))


@lru_cache(maxsize=128)
def _trace_family(family: Family, censored: bool, dtype: Any) -> Traced:
    def with_censoring(x: Array, flag: Array, *params: Array) -> Array:
        return jnp.where(flag > 0, family.logsf(x, *params), family.logpdf(x, *params))

    return trace(
        with_censoring if censored else family.logpdf, 1 + censored, len(family.names), None
    )


@dataclass(frozen=True)
class SampleFit(Likelihood):
    """The description of a distribution fit."""

    family: Family
    bounded: bool
    """Whether the caller gave bounds."""
    search: bool | None

    @property
    def plan(self) -> Plan:
        # After a given start, "searching" means trying the family's own.
        return Plan(Pass.GUESS, search=self.search)

    def rules(self, points: dict[str, Any]) -> list[Rule]:
        support = self.family.support
        message = (
            f"is outside the support: {self.family.name} takes {support.words}. Choose another "
            "family, or replace the value with NaN to leave it out."
        )
        outside = Rule("sample", ~support.contains(points["sample"]), message)
        return [*common_rules(points), outside]

    def __call__(self, data: Dataset) -> "SampleProblem":
        return SampleProblem(self, data)


class SampleProblem(LikelihoodProblem):
    """A likelihood with start values from its family, and the cases known to have no optimum."""

    regular = True

    def __init__(self, description: SampleFit, data: Dataset) -> None:
        super().__init__(description, data)
        self.family = description.family
        values, *flags = self.inputs
        exact = jnp.where(flags[0] > 0, 0, self.weights) if flags else self.weights
        self.sample = Sample(values, self.weights, exact)
        lowest = jnp.where(exact > 0, values, jnp.inf).min()
        endless = jnp.isinf(lowest) & self._may_grow(self.family.lengthens)
        if self.family.collapses and not description.bounded and not self.layout.fixed:
            endless |= lowest >= values.max()
        self.status = jnp.where(
            (self.status == Status.OK) & endless, Status.NO_OPTIMUM, self.status
        )

    def _may_grow(self, name: str) -> Array | bool:
        free = [self.layout.names[i] for i in self.layout.free]
        return name in free and (self.box is None or jnp.isinf(self.box.upper[free.index(name)]))

    def guess(self) -> Array:
        return jnp.where(jnp.isnan(self.start), self._own_start(), self.start)

    def search(self, params: Array, hold: Array) -> tuple[Array, Array, Array]:
        return self._own_start(), self._own_start(), jnp.ones((), bool)

    def _own_start(self) -> Array:
        values = self.family.guess(self.sample)
        start = jnp.stack([values[i] for i in self.layout.free])
        # A sample without spread or without events suggests nothing, yet with bounds or fixed
        # values it may have an optimum.
        positive = jnp.array(
            [self.layout.names[i] in self.family.positive for i in self.layout.free]
        )
        open_end = jnp.array(
            [self.layout.names[i] not in self.family.limits for i in self.layout.free]
        )
        usable = jnp.isfinite(start) & ~(positive & open_end & (start <= 0))
        return clip(jnp.where(usable, start, 1), self.box)
