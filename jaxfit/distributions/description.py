"""The description of a fit to samples: which problem each is, and which passes it takes."""

from builtins import object as Pass  # PORT
from builtins import object as Plan  # PORT
from dataclasses import dataclass, replace
from typing import Any

from jaxfit.distributions.coordinates import Warping
from jaxfit.distributions.exact import ClosedForm, Sharpened
from jaxfit.distributions.likelihood import SampleProblem
from jaxfit.distributions.matching import Matching
from jaxfit.distributions.ranks import ProbabilityPlot, Spacings
from jaxfit.distributions.setting import Setting
from jaxfit.inputs.dataset import Dataset, Rule

METHODS: dict[str, type[SampleProblem]] = {
    "mle": SampleProblem,
    "moments": Matching,
    "population_moments": Matching,
    "lmoments": Matching,
    "spacings": Spacings,
    "probability_plot": ProbabilityPlot,
    "cdf": ProbabilityPlot,
}


@dataclass(frozen=True)
class SampleFit:
    """A `Description` for the scheduler."""

    setting: Setting
    search: bool | None

    @property
    def problem(self) -> type[SampleProblem]:
        setting = self.setting
        if setting.method != "mle":
            return METHODS[setting.method]
        if setting.structure.family.exact and setting.unconstrained and not any(setting.kinds):
            return ClosedForm
        return Sharpened if setting.has_corners else SampleProblem

    @property
    def plan(self) -> Plan:
        if self.problem in (ClosedForm, Sharpened, Matching):
            return Plan(Pass.DIRECT, Pass.DONE)
        exhaustive = isinstance(self.setting.coordinates, Warping)
        first = 8 if any(self.setting.kinds) else 6
        first = 12 if self.setting.structure.regressed and not self.setting.started else first
        return Plan(Pass.FAST, search=self.search, round=first, guesses=True, exhaustive=exhaustive)

    @property
    def effort(self) -> int:
        """Smaller tiles wait less for their slowest fit, which pays where a point is much work."""
        setting, kinds = self.setting, self.setting.kinds
        each_point = (kinds.censored and not setting.one_limit) or setting.method != "mle"
        return 8 if setting.structure.family.slow_tails and (each_point or kinds.truncated) else 1

    def iterative(self, penalised: bool) -> "SampleFit":
        """The same fit by a smooth descent, for a penalty or an optimiser."""
        setting = self.setting
        if self.problem is Matching:
            raise ValueError(
                f"method={setting.method!r} solves equations: it takes no solver or penalty"
            )
        if setting.has_corners:
            raise ValueError(
                f"the {setting.structure.family.name} likelihood has corners, and an exact solver "
                "of its own, so it takes no solver or penalty"
            )
        held = setting.bounded or penalised or self.problem is ClosedForm
        return replace(self, setting=replace(setting, bounded=held))

    def rules(self, points: dict[str, Any], fixed: Any) -> list[Rule]:
        return self.setting.rules(points, fixed)

    def __call__(self, data: Dataset) -> SampleProblem:
        return self.problem(self.setting, data)
