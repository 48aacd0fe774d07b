"""What a sample says of its distribution with no family assumed, and how far a fit is from that."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxfit.distributions.fitted import View
from jaxfit.distributions.observations import Points
from jaxfit.distributions.ordered import ordered, product_limit
from jaxfit.distributions.spec import SampleSpec
from jaxfit.special.normal import z_score


class Empirical(NamedTuple):
    """The empirical distribution, which under censoring is Kaplan and Meier's."""

    x: Any
    """The observations in rising order, and then NaN for the missing ones."""
    cdf: Any
    """P(X <= x), which holds up to the next x."""
    sf: Any


class Distances(NamedTuple):
    """Distances between the fitted and the empirical distribution. They come with no p-values:
    the usual tables do not hold for parameters that were estimated."""

    ks: Any
    """Kolmogorov and Smirnov's D."""
    cvm: Any
    """Cramer and von Mises's W^2."""
    ad: Any
    """Anderson and Darling's A^2."""


class _OneSided(NamedTuple):
    """A sample censored on one side, mirrored if need be so that this is the right."""

    x: Array
    events: Array
    mirrored: Array
    holds: Array

    @classmethod
    def of(cls, view: View) -> "_OneSided":
        lower, upper, low, high = view.seen
        support, exact = view.term.family.values, lower == upper
        left = ~exact & (lower <= low) & (upper < high)
        right = ~exact & (upper >= high)
        mirrored = left.any()
        holds = (exact | jnp.where(mirrored, left, right)).all()
        x = jnp.where(left, upper, jnp.maximum(lower, support.low - support.discrete))
        return cls(x, jnp.where(exact, view.weights, 0), mirrored, holds)


@dataclass(frozen=True)
class Estimate:
    """The `Empirical` of one dataset, and at each point whether its censoring allows one."""

    setting: SampleSpec

    def __call__(self, points: Points, values: Array, _: Any) -> tuple[Empirical, Array]:
        view = View.of(self.setting, points, values)
        side = _OneSided.of(view)
        sign = jnp.where(side.mirrored, -1, 1)
        # A count of at most c may be c itself, so it says nothing of the share that is.
        later = (side.events == 0) ^ (side.mirrored & view.term.family.values.discrete)
        x, weights, _, events = ordered(sign * side.x, view.weights, later, side.events, ties=True)
        varying = [end.ndim > 0 for end in view.seen[2:]]
        holds = side.holds & ~jnp.where(side.mirrored, varying[0], varying[1])
        late = self._late(view, side, x) if any(varying) else 0
        logsf = jnp.append(0, product_limit(weights, events, late=late))
        # Mirrored, the probability up to a value is the survival just before it.
        after, before = (logsf[jnp.searchsorted(x, x, side=s)] for s in ("right", "left"))
        cdf = jnp.where(side.mirrored, jnp.exp(before), -jnp.expm1(after))
        sf = jnp.where(side.mirrored, -jnp.expm1(before), jnp.exp(after))
        count, index = (weights > 0).sum(), jnp.arange(len(x))
        order = jnp.where(side.mirrored, count - 1 - index, index)
        found = (jnp.where(index < count, array[order], jnp.nan) for array in (sign * x, cdf, sf))
        return Empirical(*found), jnp.broadcast_to(holds, x.shape)

    def _late(self, view: View, side: _OneSided, x: Array) -> Array:
        """The weight of the observations whose truncation keeps them from being at risk at x."""
        entry = jnp.where(side.mirrored, -view.seen.high, view.seen.low)
        included = side.mirrored | ((entry == side.x) & (side.events > 0))
        entry = jnp.where(included, jnp.nextafter(entry, -jnp.inf), entry)
        entry, weights = ordered(entry, view.weights)
        return jnp.append(lax.cumsum(weights, reverse=True), 0)[jnp.searchsorted(entry, x)]


@dataclass(frozen=True)
class Measure:
    """The `Distances` of one dataset, and whether its censoring allows them.

    Each observation is taken through its own distribution, which under the fit makes it uniform.
    """

    setting: SampleSpec

    def __call__(self, points: Points, values: Array, _: Any) -> tuple[Distances, Array]:
        view = View.of(self.setting, points, values)
        side = _OneSided.of(view)
        tails = view.tails(side.x)
        logcdf, logsf = (jnp.where(side.mirrored, *pair) for pair in (tails[::-1], tails))
        _, weights, _, events, logcdf, logsf = ordered(
            jnp.nan_to_num(logcdf - logsf),
            view.weights,
            side.events == 0,
            side.events,
            logcdf,
            logsf,
            ties=True,
        )
        # The empirical CDF is level between each pair of neighbouring ends.
        used = weights > 0
        logcdf = jnp.hstack([-jnp.inf, jnp.where(used, logcdf, 0), 0])
        logsf = jnp.hstack([0, jnp.where(used, logsf, -jnp.inf), -jnp.inf])
        level, u = jnp.append(0, -jnp.expm1(product_limit(weights, events))), jnp.exp(logcdf)
        # Beyond a last value that is censored it is unknown.
        known = jnp.append(used, False) | (level == 1)

        def change(logs: Array, factor: Array) -> Array:
            return jnp.where((factor > 0) & (logs[1:] != logs[:-1]), factor * jnp.diff(logs), 0)

        first, last = u[:-1] - level, u[1:] - level
        weighted = change(logcdf, level**2) - change(logsf, (1 - level) ** 2) - jnp.diff(u)
        cvm, ad = (
            weights.sum() * jnp.where(known, a, 0).sum()
            for a in ((last**3 - first**3) / 3, weighted)
        )
        ks = jnp.maximum(jnp.abs(first), jnp.where(known, jnp.abs(last), 0))
        ks = jnp.where(jnp.append(True, used), ks, 0).max()
        return Distances(
            *(jnp.where(jnp.isnan(values).any(), jnp.nan, a) for a in (ks, cvm, ad))
        ), side.holds


@dataclass(frozen=True)
class Residuals:
    """Dunn and Smyth's quantile residuals for one dataset, whose points include `uniform`."""

    setting: SampleSpec

    def __call__(self, points: Points, values: Array, _: Any) -> Array:
        view, share = View.of(self.setting, points, values), points["uniform"]
        (lower, upper), discrete = view.seen[:2], view.term.family.values.discrete
        tails = view.tails(upper)
        if discrete or self.setting.kinds.censored:
            below = view.tails(lower - discrete * (lower == upper))
            pairs = zip(below, tails, strict=True)
            logcdf, logsf = (
                jnp.logaddexp(a + jnp.log1p(-share), b + jnp.log(share)) for a, b in pairs
            )
            tails = logcdf, logsf
        return jnp.where(view.weights > 0, z_score(*tails), jnp.nan)
