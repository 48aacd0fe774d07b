"""The specification of a fit to samples: which objective it has, and which strategy."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from jaxfit.arrays.backend import Array, xp
from jaxfit.arrays.sums import maxima
from jaxfit.batch.job import Purpose
from jaxfit.distributions.checks import sample_rules
from jaxfit.distributions.domains import DOMAINS
from jaxfit.distributions.estimators.coordinates import Linking, Warping
from jaxfit.distributions.estimators.exact import ClosedForm
from jaxfit.distributions.estimators.likelihood import SampleLikelihood
from jaxfit.distributions.estimators.matching import Matching
from jaxfit.distributions.estimators.ranks import ProbabilityPlot, Spacings
from jaxfit.distributions.estimators.review import review
from jaxfit.distributions.estimators.search import doubts, guess, search
from jaxfit.distributions.estimators.smoothing import review_at_walls, solve_at_corners
from jaxfit.distributions.observations import HIGH, LOW, Kinds, Points, given_ends
from jaxfit.distributions.structure import Structure
from jaxfit.inputs.dataset import Dataset, Rule
from jaxfit.inputs.parameters import Layout
from jaxfit.solver.objective import Strategy
from jaxfit.solver.state import Descent
from jaxfit.solver.status import Status

METHODS: dict[str, type[SampleLikelihood]] = {
    "mle": SampleLikelihood,
    "moments": Matching,
    "population_moments": Matching,
    "lmoments": Matching,
    "spacings": Spacings,
    "probability_plot": ProbabilityPlot,
    "cdf": ProbabilityPlot,
}


@dataclass(frozen=True)
class SampleSpec:
    """All that a fit to samples is, but its numbers."""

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
    search: bool | None = None
    """Whether to search always, never, or (None) after a failure or a doubt."""
    penalised: bool = False
    bare: bool = False
    """Whether there are only values, in NumPy."""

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

    @cached_property
    def coordinates(self) -> Linking | Warping:
        family = self.structure.family
        keeps_inside = self.method in ("mle", "spacings", "probability_plot")
        if family.threshold and self.unconstrained and keeps_inside:
            return Warping(family.threshold)
        bounded = not family.threshold or self.is_fixed(family.threshold.shape_index)
        return Linking(self.structure, self.layout, self.method == "mle" and bounded)

    @property
    def has_closed_form(self) -> bool:
        complete = self.method == "mle" and self.unconstrained and not any(self.kinds)
        return complete and self.structure.family.exact is not None

    @property
    def is_light(self) -> bool:
        """Whether a few passes over the values both check and fit them."""
        family = self.structure.family
        return self.has_closed_form and self.bare and family.builtin and not family.values.discrete

    @property
    def sorts(self) -> bool:
        """Whether the method works on the ordered sample."""
        return self.method not in ("mle", "moments", "population_moments")

    @property
    def effort(self) -> int:
        """Smaller tiles wait less for their slowest fit, which pays where a point is much work."""
        each_point = (self.kinds.censored and not self.one_limit) or self.method != "mle"
        return 8 if self.structure.family.slow_tails and (each_point or self.kinds.truncated) else 1

    def objective(self, data: Dataset, purpose: Purpose = Purpose.FIT) -> Any:
        if self.has_closed_form and purpose != Purpose.PROFILE:
            return ClosedForm(self, data, purpose)
        if purpose == Purpose.DERIVATIVE and self.method == "mle" and self.has_corners:
            family = self.structure.family
            raise NotImplementedError(
                f"this {family.name} fit has no derivative: its maximum lies at a corner of the "
                "likelihood, and jumps as the data move. Fix the parameter that has the corner, "
                f"{family.names[0]!r}, or use a smooth family."
            )
        return METHODS[self.method](self, data, purpose)

    @cached_property
    def strategy(self) -> Strategy:
        if self.has_closed_form:
            return Strategy(Descent.EXACT, solve=ClosedForm.solve, light=self.is_light)
        if METHODS[self.method] is Matching:
            return Strategy(Descent.EXACT, solve=Matching.solve)
        if self.method == "mle" and self.has_corners:
            return Strategy(Descent.EXACT, solve=solve_at_corners, review=review)
        usual = 8 if any(self.kinds) else 6
        walled = self.coordinates.walls and not self.penalised
        strategy = Strategy(
            round=12 if self.structure.regressed and not self.started else usual,
            guess=guess,
            review=review_at_walls if walled else review,
        )
        if self.search is False:
            return strategy
        return strategy._replace(
            doubts=doubts,
            search=search,
            always_searches=bool(self.search),
            exhaustive=isinstance(self.coordinates, Warping),
        )

    def iterative(self, penalised: bool) -> "SampleSpec":
        """The same fit by a smooth descent, for a penalty or an optimiser."""
        if METHODS[self.method] is Matching:
            raise ValueError(
                f"method={self.method!r} solves equations: it takes no solver or penalty"
            )
        if self.has_corners:
            raise ValueError(
                f"the {self.structure.family.name} likelihood has corners, and an exact solver "
                "of its own, so it takes no solver or penalty"
            )
        held = self.bounded or penalised or self.has_closed_form
        return replace(self, bounded=held, penalised=penalised)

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
        """One value for each array that is the same throughout, so that its work is done once."""
        return {k: a[0] if k in self.flat - {"lower", "upper"} else a for k, a in points.items()}

    def known_failures(self, status: Array, fixed: Array, lower: Array, upper: Array) -> Array:
        """The status, given the fixed values and the ends of the observations.

        Some samples have no optimum in a family that can move or narrow without limit.
        """
        family, support = self.structure.family, self.structure.family.values
        for name, value in self.held(fixed).items():
            domain = self.structure.domains.get(name, DOMAINS["real"])
            status = xp.where(domain.allows(value), status, Status.INVALID_DATA)
        if not self.unconstrained or not (self.kinds.censored or family.collapses):
            return status
        highest, lowest = maxima([lower, -upper])
        endless = (highest <= -lowest) & family.collapses
        if not support.discrete:
            endless |= (lowest == -xp.inf) | (highest == -xp.inf)
        elif support.high == xp.inf and not family.trials:
            endless |= lowest == -xp.inf
        return xp.where((status == Status.OK) & endless, Status.NO_OPTIMUM, status)
