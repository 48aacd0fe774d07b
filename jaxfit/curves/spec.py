"""The specification of a curve fit: which objective it has, and which strategy."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from jaxfit.batch.job import Purpose
from jaxfit.curves.builtin import BuiltinTerm
from jaxfit.curves.curve import Curve
from jaxfit.curves.losses.linear import Linear
from jaxfit.curves.losses.poisson import Poisson
from jaxfit.curves.losses.quantile import QUANTILE_LOSSES, Quantile
from jaxfit.curves.losses.robust import ROBUST, MEstimate
from jaxfit.curves.losses.squares import Squares
from jaxfit.curves.starts.strategy import with_starts_and_checks
from jaxfit.curves.structure import Structure, structure_of
from jaxfit.expressions.program import Program
from jaxfit.inputs.arrays import namespace
from jaxfit.inputs.dataset import Dataset, Rule, common_rules
from jaxfit.inputs.parameters import Layout
from jaxfit.solver.objective import Strategy
from jaxfit.solver.state import Descent


@dataclass(frozen=True)
class CurveSpec:
    """All that the fit of a curve is, but its numbers and the names of its parameters."""

    program: Program
    layout: Layout
    predictors: tuple[str, ...]
    """The names of their arrays, in the order that the program takes them."""
    builtins: tuple[BuiltinTerm, ...]
    loss: str
    errors: str
    y_power: int
    """The weights are divided by this power of y."""
    absolute: bool
    """Whether the size of the errors is known."""
    stderr: str | None
    started: bool
    """Whether the caller gave any start values."""
    missing: tuple[int, ...]
    """The free parameters that lack a start value."""
    bounded: bool
    """Whether anything but the data holds the parameters."""
    search: bool | None
    """Whether to search always, never, or (None) after a failure or a doubt."""
    ascending: bool = False
    """Whether x is known to need no sorting."""
    complete: bool = False
    """Whether y is known to have no NaN, so that datasets can share the factor of a covariance."""
    tuned: bool = False
    """Whether there is a penalty or an optimiser."""

    @cached_property
    def structure(self) -> Structure:
        return structure_of(self.program, self.layout)

    @property
    def is_least_squares(self) -> bool:
        """Whether the objective is the sum of the squared residuals of y itself."""
        return (self.loss, self.errors) == ("squared", "additive")

    @property
    def guesses(self) -> bool:
        """Whether some nonlinear parameter lacks a start value."""
        return not set(self.missing).isdisjoint(self.structure.nonlinear)

    @property
    def effort(self) -> int:
        """The work for one point. That of a convolution grows in XLA as the square of the tile."""
        return 1 if self.program.pointwise else 16

    @property
    def kind(self) -> type[Squares]:
        """The class of the objective."""
        if self.errors == "poisson":
            return Poisson
        if self.loss != "squared":
            return MEstimate if self.loss in ROBUST else Quantile
        held = self.bounded or self.tuned
        return Squares if held or self.errors == "log" or self.structure.nonlinear else Linear

    def objective(self, data: Dataset, purpose: Purpose = Purpose.FIT) -> Squares:
        return self.kind(Curve(self, data, safely=purpose == Purpose.DERIVATIVE))

    @cached_property
    def strategy(self) -> Strategy:
        if self.kind is Linear:
            return Strategy(Descent.DIRECT, solve=Linear.solve, light=True)
        descent = Descent.CAREFUL if self.kind is Quantile else Descent.NEWTON
        strategy = Strategy(descent, review=Poisson.review if self.kind is Poisson else None)
        strategy = strategy._replace(corners=self.program.has_corners and self.kind is not Quantile)
        # Squares mostly take six iterations, and a longer round would wait for the few that do not.
        strategy = strategy._replace(round=9) if self.loss == "squared" else strategy
        return with_starts_and_checks(strategy, self)

    def iterative(self, penalised: bool) -> "CurveSpec":
        """The same fit by a smooth descent, for a penalty or an optimiser."""
        if self.loss in QUANTILE_LOSSES:
            raise ValueError(
                f"loss={self.loss!r} has corners, and an exact solver of its own, so it "
                'takes no solver or penalty. Use loss="huber" or "soft_l1".'
            )
        return replace(self, tuned=True)

    def rules(self, points: dict[str, Any], fixed: Any = None) -> list[Rule]:
        """What the values must keep to."""
        y, rules = points["y"], common_rules(points)
        if "sigma" in points:
            message = (
                "is not positive, which would give that point infinite weight. For counts, use "
                'errors="poisson" in place of sigma=sqrt(y).'
            )
            rules.append(Rule("sigma", points["sigma"] <= 0, message))
        if self.errors == "log" or self.y_power:
            needs = 'errors="log"' if self.errors == "log" else "weighting by y"
            message = (
                f"is not positive, as {needs} requires. Use additive errors with equal weights, "
                'errors="poisson" for counts, or replace it with NaN to leave it out.'
            )
            rules.append(Rule("y", y <= 0, message))
        if self.errors == "poisson":
            message = (
                "is negative, and no count is. Fit raw counts, with the background in the model."
            )
            rules.append(Rule("y", y < 0, message))
        for name in self.predictors:
            x = points[name]
            if not self.program.pointwise:
                message = (
                    "is missing, but this model uses all of x at once. Give x, and mark y as NaN."
                )
                rules.append(Rule(name, x != x, message, always=True))
            if x.dtype == np.float32:
                xp = namespace(x)
                span = xp.where(x == x, x, -np.inf).max(0) - xp.where(x == x, x, np.inf).min(0)
                message = (
                    "is too far from zero for float32 to tell the points apart. Subtract an origin."
                )
                rules.append(Rule(name, (span > 0) & (abs(x) > 1e4 * span), message))
        return rules
