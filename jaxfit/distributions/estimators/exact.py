"""The maximum of the likelihood in closed form, where the family has one."""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from jaxfit.arrays.backend import Array, on_host, xp
from jaxfit.arrays.columns import as_float, stack
from jaxfit.arrays.linalg import diag
from jaxfit.arrays.sums import all_of, any_of, sums
from jaxfit.batch.job import Purpose
from jaxfit.distributions.estimators.likelihood import SampleLikelihood
from jaxfit.distributions.estimators.objective import LikelihoodObjective
from jaxfit.distributions.sample import Sample
from jaxfit.inputs.dataset import Dataset, broken, data_status
from jaxfit.solver.local import Level
from jaxfit.solver.objective import Diagnosis
from jaxfit.solver.state import Report
from jaxfit.solver.status import Status

if TYPE_CHECKING:
    from jaxfit.distributions.spec import SampleSpec


class ClosedForm(LikelihoodObjective):
    """Complete samples, whose maximum is a formula in the reported parameters."""

    explicit = True
    box = None

    def __init__(self, spec: "SampleSpec", data: Dataset, purpose: Purpose = Purpose.FIT) -> None:
        self.spec, self.data, self.purpose, family = spec, data, purpose, spec.structure.family
        if spec.is_light and on_host():
            self._survey_extremes(data)
            return
        rules = partial(spec.rules, fixed=data.fixed)
        points, status = self.survey(data, rules, len(spec.layout.free), True)
        trials = points.get("trials", spec.held(data.fixed).get(family.trials or ""))
        self.sample = Sample(points["sample"], self.weights, self.weights, self.count, trials)
        self.status = spec.known_failures(status, data.fixed, *[points["sample"]] * 2)

    def _survey_extremes(self, data: Dataset) -> None:
        """A continuous support that holds the extremes of a sample holds all its values."""
        values = data.points["sample"]
        lowest, highest, weights = values.min(0), np.fmax.reduce(values), np.float64(1)
        self.start, count = data.start, np.full(lowest.shape, float(len(values)))
        if np.isnan(lowest).any():
            weights, lowest = as_float(values == values), np.fmin.reduce(values)
            values, count = np.fmax(values, lowest), sums([weights])[0]
        self.sample, self.count = Sample(values, weights, weights, count), count
        ends = stack([lowest, highest])
        faults = broken({"sample": ends}, partial(self.spec.rules, fixed=data.fixed)).sum(0)
        status = data_status(data, faults, count >= len(data.start))
        self.status = self.spec.known_failures(status, data.fixed, ends, ends)

    def solve(self) -> Diagnosis:
        family = self.spec.structure.family
        found = family.of_samples("exact", self.sample)
        params, stderr = stack(found.params), stack(found.stderr)
        domains = family.domains[1:] if family.trials else family.domains
        allowed = all_of(stack([d.allows(p) for d, p in zip(domains, params, strict=True)]))
        held = ~(stderr > 0)
        status = xp.where(any_of(held), Status.AT_BOUND, Status.OK)
        value = self.value(params) if found.loglik is None else -found.loglik
        return Diagnosis(
            xp.where(allowed, params, xp.nan),
            Level(value + 0, xp.ones_like(value), xp.zeros_like(value)),
            xp.where(allowed, status, Status.NO_OPTIMUM),
            diag(xp.where(held, 0, stderr)),
            ~held,
            xp.zeros_like(held),
        )

    def value(self, params: Array) -> Array:
        general = SampleLikelihood(self.spec, self.data, self.purpose)
        return general.value(general.coordinates.enter(params))

    def statistics(self, params: Array, level: Level) -> Report:
        return {"objective": level.value, "loglik": 0 - level.value, "n_obs": self.count}
