"""Methods that work on the ordered sample: spacings, and least squares on a probability plot."""

import numpy as np
from jax import lax

from jaxfit.arrays.backend import Array, on_host, stop_gradient, xp
from jaxfit.arrays.columns import join, shared
from jaxfit.arrays.loops import for_each
from jaxfit.arrays.sums import FOLD, maxima, sums
from jaxfit.distributions.estimators.likelihood import SampleLikelihood
from jaxfit.distributions.observations import Observed
from jaxfit.distributions.ordered import ordered, product_limit
from jaxfit.distributions.terms import Term
from jaxfit.solver.local import Level
from jaxfit.solver.state import Report
from jaxfit.solver.status import Status
from jaxfit.special.normal import ndtri

POSITIONS = {
    "cunnane": 0.4,
    "weibull": 0.0,
    "hazen": 0.5,
    "blom": 0.375,
    "gringorten": 0.44,
    "median": 0.3,
}
"""The a of the plotting position (i - a) / (n + 1 - 2a)."""


class Spacings(SampleLikelihood):
    """The maximum product of spacings: each exact value stands for the interval down to the next.

    Tied values share one spacing, so the objective stays bounded. Censored values keep their own
    probabilities.
    """

    def summands(self) -> tuple[Term, Observed, Array, Array]:
        seen, support = self.observed, self.family.values
        exact = seen.lower == seen.upper
        key, weights, lower, upper = ordered(
            xp.where(exact, seen.lower, xp.inf), self.weights, *seen[:2]
        )
        floor = xp.atleast_2d(xp.maximum(seen.low, support.low))
        before = join([floor, key[:-1]])
        running_maximum = np.maximum.accumulate if on_host() else lax.cummax
        before = xp.maximum(running_maximum(xp.where(before < key, before, -xp.inf), 0), floor)
        lower = xp.where(key < xp.inf, before, lower)

        (largest,) = maxima([xp.where(exact, seen.lower, -xp.inf)])
        # Whole folds are added, of which one place has weight.
        last = shared(np.arange(FOLD) == FOLD - 1, float)
        lower, upper = (
            join([xp.where(weights > 0, ends, end), end + 0 * last])
            for ends, end in ((lower, xp.maximum(largest, seen.low)), (upper, seen.high))
        )
        weights = join([weights, last * (largest < seen.high)])
        term = Term(self.family, self.spec.kinds._replace(between=True))
        return term, Observed(lower, upper, *seen[2:]), shared(0.0), weights


class ProbabilityPlot(SampleLikelihood):
    """Least squares between plotting positions and the fitted probabilities, or their z-scores.

    Tied values take consecutive ranks. Right-censored ones are not plotted, and raise the ranks of
    the later values by Johnson's rule.
    """

    per_objective = 0.5

    def summands(self) -> tuple[Term, Observed, Array, Array]:
        seen, a, on_z = self.observed, self.spec.position, self.spec.method != "cdf"
        x, weights, upper = ordered(seen.lower, self.weights, seen.upper, ties=True)
        # The counts are whole numbers, with no derivative.
        weights, size = stop_gradient((weights, self.count + 1))
        events = xp.where(x == upper, weights, 0)
        last = size * -xp.expm1(product_limit(weights, events, 1))
        before = join([shared([0.0]), last[:-1]])
        stride = (last - before) / xp.maximum(events, 1)

        def add(k: Array, totals: tuple[Array, Array]) -> tuple[Array, Array]:
            position = (before + (k + 1) * stride - a) / (size - 2 * a)
            target = xp.where(k < events, ndtri(position) if on_z else position, 0)
            return totals[0] + target, totals[1] + target * target

        most = xp.where(self.status == Status.OK, maxima([events])[0], 0).max().astype(xp.int32)
        total, squares = for_each(most, add, (xp.zeros_like(x), xp.zeros_like(x)))
        # A count of equal values pulls as one value does toward the mean of their positions.
        target = total / xp.maximum(events, 1)
        (self.within_ties,) = sums([squares - total * target])
        x = xp.where(events > 0, x, maxima([xp.where(events > 0, x, -xp.inf)])[0])
        term = Term(self.family, self.spec.kinds, "z" if on_z else "cdf")
        return term, Observed(x, x, *seen[2:]), target, events

    def statistics(self, params: Array, level: Level) -> Report:
        return super().statistics(params, level) | {"objective": 2 * level.value + self.within_ties}
