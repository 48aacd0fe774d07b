"""Methods that work on the ordered sample: spacings, and least squares on a probability plot."""

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import ndtri

from jaxfit.arrays.sums import FOLD, maxima, sums
from jaxfit.distributions.likelihood import SampleProblem
from jaxfit.distributions.observations import Observed
from jaxfit.distributions.ordered import ordered, product_limit
from jaxfit.distributions.terms import Term
from jaxfit.solver.local import Level

POSITIONS = {
    "cunnane": 0.4,
    "weibull": 0.0,
    "hazen": 0.5,
    "blom": 0.375,
    "gringorten": 0.44,
    "median": 0.3,
}
"""The a of the plotting position (i - a) / (n + 1 - 2a)."""


class Spacings(SampleProblem):
    """The maximum product of spacings: each exact value stands for the interval down to the next.

    Tied values share one spacing, so the objective stays bounded. Censored values keep their own
    probabilities.
    """

    def objective(self) -> tuple[Term, Observed, Array, Array]:
        seen, support = self.observed, self.family.values
        exact = seen.lower == seen.upper
        key, weights, lower, upper = ordered(
            jnp.where(exact, seen.lower, jnp.inf), self.weights, *seen[:2]
        )
        floor = jnp.maximum(seen.low, support.low)
        before = jnp.append(floor, key[:-1])
        before = jnp.maximum(lax.cummax(jnp.where(before < key, before, -jnp.inf)), floor)
        lower = jnp.where(key < jnp.inf, before, lower)

        (largest,) = maxima([jnp.where(exact, seen.lower, -jnp.inf)])
        last = jnp.maximum(largest, seen.low), seen.high, (largest < seen.high).astype(key.dtype)
        # Whole folds are added, of which one place has weight.
        spare = jnp.zeros(FOLD - 1, key.dtype)
        lower, upper = (
            jnp.concatenate([jnp.where(weights > 0, ends, end), end + spare, end[None]])
            for ends, end in zip((lower, upper), last, strict=False)
        )
        kinds = self.setting.kinds._replace(between=True)
        weights = jnp.concatenate([weights, spare, last[2][None]])
        return Term(self.family, kinds), Observed(lower, upper, *seen[2:]), spare[0], weights


class ProbabilityPlot(SampleProblem):
    """Least squares between plotting positions and the fitted probabilities, or their z-scores.

    Tied values take consecutive ranks. Right-censored ones are not plotted, and raise the ranks of
    the later values by Johnson's rule.
    """

    per_objective = 0.5

    def objective(self) -> tuple[Term, Observed, Array, Array]:
        seen, a, on_z = self.observed, self.setting.position, self.setting.method != "cdf"
        x, weights, upper = ordered(seen.lower, self.weights, seen.upper, ties=True)
        # The counts are whole numbers, with no derivative.
        weights, size = lax.stop_gradient((weights, self.count + 1))
        events = jnp.where(x == upper, weights, 0)
        last = size * -jnp.expm1(product_limit(weights, events, 1))
        before = jnp.append(jnp.zeros_like(size), last[:-1])
        stride = (last - before) / jnp.maximum(events, 1)

        def add(k: Array, totals: tuple[Array, Array]) -> tuple[Array, Array]:
            position = (before + (k + 1) * stride - a) / (size - 2 * a)
            target = jnp.where(k < events, ndtri(position) if on_z else position, 0)
            return totals[0] + target, totals[1] + target * target

        most = jnp.where(self.status == 0, maxima([events])[0], 0).astype(jnp.int32)
        total, squares = lax.fori_loop(0, most, add, (jnp.zeros_like(x), jnp.zeros_like(x)))
        # A count of equal values pulls as one value does toward the mean of their positions.
        target = total / jnp.maximum(events, 1)
        (self._within_ties,) = sums([squares - total * target])
        x = jnp.where(events > 0, x, maxima([jnp.where(events > 0, x, -jnp.inf)])[0])
        term = Term(self.family, self.setting.kinds, "z" if on_z else "cdf")
        return term, Observed(x, x, *seen[2:]), target, events

    def statistics(self, params: Array, level: Level) -> dict[str, Array]:
        squares = 2 * level.value + self._within_ties
        return super().statistics(params, level) | {"objective": squares}
