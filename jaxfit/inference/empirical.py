"""What a sample says of its distribution with no family assumed."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxfit.distributions.fitted import View
from jaxfit.distributions.observations import Points, given_ends
from jaxfit.distributions.ordered import ordered, product_limit
from jaxfit.distributions.spec import SampleSpec
from jaxfit.inputs.dataset import present
from jaxfit.inputs.options import choose

# In one dimension, either rule's bandwidth is (factor * n) ** -0.2 standard deviations.
_BANDWIDTHS = {"scott": 1, "silverman": 0.75}
# Turnbull's iteration ends when the log-likelihood per observation is this near its maximum.
_TOLERANCE, _MOST_ROUNDS = 1e-6, 5000


class Empirical(NamedTuple):
    """The empirical distribution, which under censoring is Kaplan and Meier's."""

    x: Any
    """The observations in rising order, and then NaN for the missing ones."""
    cdf: Any
    """P(X <= x), which holds up to the next x."""
    sf: Any


class OneSided(NamedTuple):
    """A sample censored on one side, mirrored if need be so that this is the right."""

    x: Array
    events: Array
    mirrored: Array
    holds: Array

    @classmethod
    def of(cls, view: View) -> "OneSided":
        lower, upper, low, high = view.seen
        support, exact = view.term.family.values, lower == upper
        left = ~exact & (lower <= low) & (upper < high)
        right = ~exact & (upper >= high)
        mirrored = left.any()
        holds = (exact | jnp.where(mirrored, left, right)).all()
        x = jnp.where(left, upper, jnp.maximum(lower, support.low - support.discrete))
        return cls(x, jnp.where(exact, view.weights, 0), mirrored, holds)


@dataclass(frozen=True)
class KaplanMeier:
    """The `Empirical` of one dataset, and at each point whether its censoring allows one."""

    setting: SampleSpec

    def __call__(self, points: Points, values: Array, _: Any) -> tuple[Empirical, Array]:
        view = View.of(self.setting, points, values)
        side = OneSided.of(view)
        sign = jnp.where(side.mirrored, -1, 1)
        # A count of at most c may be c itself, so it says nothing of the share that is.
        later = (side.events == 0) ^ (side.mirrored & view.term.family.values.discrete)
        x, weights, _, events = ordered(sign * side.x, view.weights, later, side.events, ties=True)
        varying = [end.ndim > 0 for end in view.seen[2:]]
        holds = side.holds & ~jnp.where(side.mirrored, varying[0], varying[1])
        late = self._late(view, side, x) if any(varying) else 0
        logsf = jnp.append(0, product_limit(weights, events, late=late))
        # Mirrored, the probability up to a value is the survival just before it.
        after, before = (logsf[_count_below(x, x, ties)] for ties in (True, False))
        cdf = jnp.where(side.mirrored, jnp.exp(before), -jnp.expm1(after))
        sf = jnp.where(side.mirrored, -jnp.expm1(before), jnp.exp(after))
        count, index = (weights > 0).sum(), jnp.arange(len(x))
        order = jnp.where(side.mirrored, count - 1 - index, index)
        found = (jnp.where(index < count, array[order], jnp.nan) for array in (sign * x, cdf, sf))
        return Empirical(*found), jnp.broadcast_to(holds, x.shape)

    def _late(self, view: View, side: OneSided, x: Array) -> Array:
        """The weight of the observations whose truncation keeps them from being at risk at x."""
        entry = jnp.where(side.mirrored, -view.seen.high, view.seen.low)
        included = side.mirrored | ((entry == side.x) & (side.events > 0))
        entry = jnp.where(included, jnp.nextafter(entry, -jnp.inf), entry)
        entry, weights = ordered(entry, view.weights)
        return jnp.append(lax.cumsum(weights, reverse=True), 0)[_count_below(entry, x, False)]


def turnbull(
    lower: np.ndarray, upper: np.ndarray, counts: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Turnbull's estimate: the intervals that can hold probability, and how much each holds.

    An observation lies in (lower, upper], or is exact if they are equal. Where within an interval
    its probability lies, the data do not say.
    """
    below = np.where(lower == upper, np.nextafter(lower, -np.inf), lower)
    (below, upper), which = np.unique([below, upper], axis=1, return_inverse=True)
    shares = np.bincount(which.ravel(), counts) / counts.sum()
    ends = np.unique([below, upper])
    innermost = np.isin(ends[:-1], below) & np.isin(ends[1:], upper)
    left, right = ends[:-1][innermost], ends[1:][innermost]
    first, last = np.searchsorted(left, below), np.searchsorted(right, upper, side="right")

    # Each round shares out every observation among its intervals, in proportion to their mass.
    size = len(left)
    mass = np.full(size, 1 / size)
    for _ in range(_MOST_ROUNDS):
        cdf = np.append(0, np.cumsum(mass))
        pull = shares / (cdf[last] - cdf[first])
        gain = np.cumsum(np.bincount(first, pull, size + 1) - np.bincount(last, pull, size + 1))
        mass = mass * gain[:size]
        if gain.max() < 1 + _TOLERANCE:
            break
    return np.where(np.nextafter(left, np.inf) == right, right, left), right, mass


def kernel_density(points: Points, bandwidth: Any) -> Any:
    """scipy's `gaussian_kde`, for one dataset whose weights are counts."""
    from scipy.stats import gaussian_kde  # Imported late: it takes longer than all of jaxfit.

    used, (lower, upper) = present(points), given_ends(points)
    if np.any(used & (lower < upper)):
        raise ValueError("kde needs a sample with no censoring: see empirical()")
    counts = np.broadcast_to(points.get("weights", 1), used.shape)[used]
    n = counts.sum()
    if isinstance(bandwidth, str | None):
        bandwidth = (
            _BANDWIDTHS[choose("bandwidth", bandwidth or "scott", _BANDWIDTHS)] * n
        ) ** -0.2
    if not 0 < float(bandwidth) < np.inf:
        raise ValueError(f"bandwidth must be positive and finite, not {bandwidth!r}")
    # scipy takes weights for reliabilities, so its variance has another divisor than n - 1.
    correction = np.sqrt((n - counts @ counts / n) / (n - 1))
    return gaussian_kde(lower[used], float(bandwidth) * correction, counts)


def _count_below(ascending: Array, values: Array, ties: bool) -> Array:
    """As `jnp.searchsorted`, which newer JAX traces to an operation that NumPy cannot look into."""
    size = len(ascending)

    def widen(count: Array, step: Array) -> tuple[Array, None]:
        last = ascending[jnp.minimum(count + step, size) - 1]
        below = (count + step <= size) & (last <= values if ties else last < values)
        return count + step * below, None

    steps = 1 << np.arange(size.bit_length(), dtype=np.int32)[::-1]
    return lax.scan(widen, jnp.zeros(len(values), jnp.int32), jnp.asarray(steps))[0]
