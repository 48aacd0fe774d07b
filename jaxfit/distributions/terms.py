"""What one observation adds to the objective, under each method."""

from dataclasses import dataclass

import jax.numpy as jnp
from jax import Array

from jaxfit.arrays.backend import epsilon
from jaxfit.distributions.family import Family
from jaxfit.distributions.observations import Kinds, Observed
from jaxfit.special.normal import Tails, z_score
from jaxfit.special.series import log_complement


@dataclass(frozen=True)
class Term:
    """A function of one observation, a `target` and the family's parameters, to be maximised."""

    family: Family
    kinds: Kinds
    scale: str = "likelihood"
    """Or "smoothed", where the target is the blur; or "z" or "cdf", where it is a position."""
    one_limit: bool = False
    """Whether all the censored values are at the target, so that one tail serves them all."""

    def __call__(self, seen: Observed, target: Array, *params: Array) -> Array:
        if self.scale == "z":
            return -((z_score(*self.tails(seen.lower, seen, *params)) - target) ** 2) / 2
        if self.scale == "cdf":
            return -((jnp.exp(self.tails(seen.lower, seen, *params)[0]) - target) ** 2) / 2
        found = self._probability(seen, target, params)
        return found - self._window(seen, params) if self.kinds.truncated else found

    def tails(self, x: Array, seen: Observed, *params: Array) -> Tails:
        """The tails at x of the distribution that an observation was drawn from."""
        if not self.kinds.truncated:
            return self.family.log_tails(x, *params)
        low, here, high = (
            self.family.log_tails(end, *params)
            for end in (seen.low, jnp.clip(x, seen.low, seen.high), seen.high)
        )
        window = self._window(seen, params)
        below = between(low, here) if self.kinds.low else here[0]
        above = between(here, high) if self.kinds.high else here[1]
        return jnp.minimum(below - window, 0), jnp.minimum(above - window, 0)

    def _probability(self, seen: Observed, target: Array, params: tuple) -> Array:
        family, kinds, (lower, upper) = self.family, self.kinds, seen[:2]

        def density(x: Array) -> Array:
            if self.scale == "smoothed" and family.smoothed:
                return family.smoothed(x, target, *params)
            return family.logpdf(x, *params)

        if not kinds.censored:
            return density(lower)
        if not kinds.between:
            x = jnp.where(lower == -jnp.inf, upper, lower) if kinds.left else lower
            below, above = family.log_tails(target if self.one_limit else x, *params)
            tail = jnp.where(upper == jnp.inf, above, below) if kinds.left else above
            x = jnp.floor(x) if family.values.discrete else x
            return jnp.where(lower == upper, density(family.values.safe(x)), tail)
        ends = family.log_tails(lower, *params), family.log_tails(upper, *params)
        middle, mass = density(family.values.safe(lower / 2 + upper / 2)), between(*ends)
        if not family.values.discrete:
            # The difference of two tails loses as many digits as the midpoint rule gains.
            narrow = mass - jnp.minimum(ends[0][1], ends[1][0]) < jnp.log(epsilon()) / 2.7
            mass = jnp.where(narrow, middle + jnp.log(upper - lower), mass)
        return jnp.where(lower == upper, middle, mass)

    def _window(self, seen: Observed, params: tuple) -> Array:
        low, high = (self.family.log_tails(end, *params) for end in seen[2:])
        if self.kinds.low and self.kinds.high:
            return between(low, high)
        return low[1] if self.kinds.low else high[0]


def between(lower: Tails, upper: Tails) -> Array:
    """The log probability between two points, from whichever of their tails are smaller."""
    left = upper[0] < lower[1]
    whole, rest = jnp.where(left, upper[0], lower[1]), jnp.where(left, lower[0], upper[1])
    return whole + log_complement(jnp.where(rest < whole, rest - whole, 0))
