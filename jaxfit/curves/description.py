"""The description of a curve fit: which problem each dataset is, and which passes it takes."""

from dataclasses import dataclass, replace
from typing import Any

from jaxfit.curves.curve import Setting
from jaxfit.curves.linear import Linear
from jaxfit.curves.long import Long
from jaxfit.curves.noise import shows_along_x
from jaxfit.curves.poisson import Poisson
from jaxfit.curves.quantile import Quantile
from jaxfit.curves.robust import ROBUST, MEstimate
from jaxfit.curves.squares import Squares
from jaxfit.inputs.dataset import Dataset, Rule
from jaxfit.solver.blocks import is_long
from jaxfit.solver.state import Pass, Plan

QUANTILE_LOSSES = ("absolute", "quantile")


@dataclass(frozen=True)
class CurveFit:
    """A `Description` for the scheduler."""

    setting: Setting
    bounded: bool
    """Whether anything but the data holds the parameters."""
    search: bool | None

    @property
    def direct(self) -> bool:
        """Whether the fit has a closed form."""
        return self.setting.plain and not self.bounded and not self.setting.structure.nonlinear

    @property
    def sifts(self) -> bool:
        """Whether its fits are given up where the data are mere noise."""
        setting = self.setting
        usual = setting.plain and self.search is None
        return usual and bool(setting.structure.linear) and shows_along_x(setting)

    @property
    def plan(self) -> Plan:
        setting = self.setting
        if self.direct:
            return Plan(Pass.DIRECT, Pass.CAREFUL)
        descent = Pass.CAREFUL if setting.loss in QUANTILE_LOSSES else Pass.FAST
        first = Pass.GUESS if setting.missing else descent
        if not setting.structure.nonlinear:
            return Plan(first, descent)
        if setting.guesses and not setting.builtin:
            first = Pass.SEARCH
        plan = Plan(first, descent, self.search, tidy=True, sifts=self.sifts)
        # The search minimises squares, so it can only stand in for a descent that does.
        plan = plan._replace(hurries=setting.plain and self.search is not False)
        # Squares mostly take six iterations, and a longer round would wait for the few that do not.
        return plan._replace(round=9) if setting.loss == "squared" else plan

    def iterative(self, penalised: bool) -> "CurveFit":
        """The same fit by a smooth descent, for a penalty or an optimiser."""
        if self.setting.loss in QUANTILE_LOSSES:
            raise ValueError(
                f"loss={self.setting.loss!r} has corners, and an exact solver of its own, so it "
                'takes no solver or penalty. Use loss="huber" or "soft_l1".'
            )
        return replace(self, bounded=True)

    def rules(self, points: dict[str, Any], fixed: Any = None) -> list[Rule]:
        return self.setting.rules(points)

    def __call__(self, data: Dataset) -> Squares:
        setting = self.setting
        if setting.errors == "poisson":
            return Poisson(setting, data)
        if setting.loss in ROBUST:
            return MEstimate(setting, data)
        if setting.loss in QUANTILE_LOSSES:
            return Quantile(setting, data)
        if self.direct:
            return Linear(setting, data)
        separable = setting.program.pointwise and "covariance" not in data.extras
        return (Long if separable and is_long(len(data.points["y"])) else Squares)(setting, data)
