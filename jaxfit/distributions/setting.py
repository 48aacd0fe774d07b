"""What is known of a fit to samples before any tracing."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from jax import Array

from jaxfit.distributions.checks import sample_rules
from jaxfit.distributions.coordinates import Linking, Warping
from jaxfit.distributions.observations import (
    HIGH,
    LOW,
    Kinds,
    Points,
    given_ends,
)
from jaxfit.distributions.structure import Structure
from jaxfit.inputs.dataset import Rule
from jaxfit.inputs.parameters import Layout


@dataclass(frozen=True)
class Setting:
    """All that a fit to samples depends on but the numbers."""

    structure: Structure
    layout: Layout
    kinds: Kinds
    flat: frozenset[str]
    """The arrays that have one value for a whole dataset."""
    bounded: bool
    """Whether bounds or a penalty hold the parameters."""
    method: str = "mle"
    position: float = 0.0
    """The a of the plotting position (i - a) / (n + 1 - 2a)."""
    started: bool = False
    one_limit: bool = False
    """Whether each dataset is censored at one value, and that is worth making use of."""

    @property
    def unconstrained(self) -> bool:
        """Whether every member of the family is open to the fit."""
        held = {self.layout.names[i] for i in self.layout.fixed} - {self.structure.family.trials}
        return not (held or self.bounded or self.structure.regressed)

    @property
    def trials_vary(self) -> bool:
        """Whether each observation has its own number of trials."""
        return any(not part.slots for part in self.structure.parts) and "trials" not in self.flat

    @property
    def has_corners(self) -> bool:
        """Whether the likelihood is not smooth in a free parameter. A lone cliff is a bound."""
        family, first = self.structure.family, self.structure.parts[0]
        moves = any(slot in self.layout.free for slot in first.slots)
        return bool(family.smoothed and moves and (first.link or not family.edge))

    @property
    def coordinates(self) -> Linking | Warping:
        family = self.structure.family
        keeps_inside = self.method in ("mle", "spacings", "probability_plot")
        if family.threshold and self.unconstrained and keeps_inside:
            return Warping(family.threshold)
        bounded = not family.threshold or self.is_fixed(family.threshold.shape)
        return Linking(self.structure, self.layout, self.method == "mle" and bounded)

    def is_fixed(self, place: int) -> bool:
        """Whether the family's parameter at this place is held at one value, or is given."""
        part = self.structure.parts[place]
        return not part.link and all(slot in self.layout.fixed for slot in part.slots)

    def held(self, fixed: Any) -> dict[str, Any]:
        """The fixed values of one dataset, by name."""
        return {self.layout.names[slot]: fixed[i] for i, slot in enumerate(self.layout.fixed)}

    def rules(self, points: dict[str, Any], fixed: Any) -> list[Rule]:
        rules = sample_rules(self.structure.family, points, self.held(fixed), self.flat)
        if "weights" in points and self.method in ("lmoments", "probability_plot", "cdf"):
            message = f"must be a whole number: method={self.method!r} ranks the individuals."
            rules.append(Rule("weights", points["weights"] % 1 != 0, message))
        if self.method == "probability_plot":
            x, support = given_ends(points)[0], self.structure.family.values
            at_end = (
                (x == support.low)
                | (x == points.get(LOW, np.nan))
                | (x == points.get(HIGH, np.nan))
            )
            message = 'is at an end of the distribution, and has no z-score. Use method="cdf".'
            rules.append(Rule("sample", at_end & (points.get("right_censored", 0) == 0), message))
        return rules

    def flatten(self, points: Points) -> dict[str, Array]:
        """A scalar for each array that is the same throughout, so that its work is done once."""
        return {k: a[0] if k in self.flat - {"lower", "upper"} else a for k, a in points.items()}
