"""Replicates of a sample, drawn from its fitted distribution and then observed as it was."""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxfit.batch.elementwise import map_elements
from jaxfit.distributions.domains import Support
from jaxfit.distributions.family import Family
from jaxfit.distributions.fitted import FittedSample, distribution_of
from jaxfit.distributions.observations import HIGH, LOW, given_ends, observe
from jaxfit.distributions.properties import value_at
from jaxfit.inference.resampling import Arrays, Draw, whole_counts
from jaxfit.inputs.arrays import namespace

MOST_INDIVIDUALS = 1 << 25
_UNKNOWN = (
    "a parametric replicate must be observed as the sample was, but these {}, so how they arose is "
    'unknown. Use kind="case".'
)


def individuals(points: Arrays) -> Arrays:
    """A row for each individual that the counts stand for."""
    counts = whole_counts(points)
    return {name: np.repeat(a, counts) for name, a in points.items() if name != "weights"}


def from_distribution(sample: FittedSample, values: np.ndarray, points: Arrays) -> Draw:
    """The scheme for a dataset of `individuals`. Each keeps its covariates and its truncation."""
    member, size = (
        distribution_of(sample.setting.structure, values, points, True),
        len(next(iter(points.values()))),
    )
    xp = namespace(*points.values())
    # Under a trace the sample is known not to be censored.
    watch = _Watch(points, member.family.values) if xp is np else None

    def draw(rng: Any, count: int) -> Arrays:
        shares = rng.random((count, 1 + (len(watch.sides) if watch else 0), size))
        shares = xp.maximum(shares, np.finfo(shares.dtype).epsneg)
        if LOW in points or HIGH in points:
            ends = points.get(LOW, -np.inf), points.get(HIGH, np.inf)
            x = xp.clip(
                map_elements(
                    _Truncated(member.family), shares[:, 0], *ends, *member.params.values()
                ),
                *ends,
            )
        else:
            x = member.quantile(shares[:, 0])
        return watch(x, shares[:, 1:]) if watch else {"sample": x}

    return draw


@dataclass(frozen=True)
class _Truncated:
    family: Family

    def __call__(self, share: Array, low: Array, high: Array, *values: Array) -> Array:
        natives = [domain.native(v) for domain, v in zip(self.family.domains, values, strict=True)]
        below, above = (self.family.log_tails(end, *natives) for end in (low, high))
        logcdf, logsf = (
            jnp.logaddexp(a + jnp.log1p(-share), b + jnp.log(share))
            for a, b in zip(below, above, strict=True)
        )
        return value_at(self.family, (logcdf, logsf), *natives)


class _Watch:
    """How a sample was observed.

    A censored individual keeps its limit. The limit of any other is known only to lie beyond its
    value, and is drawn from Kaplan and Meier's estimate of the limits. This is the conditional
    bootstrap. If all share one limit, that is the one drawn.
    """

    def __init__(self, points: Arrays, support: Support) -> None:
        self.points, (lower, upper) = points, _open_ends(points, support)
        right, left = upper == np.inf, lower == -np.inf
        self.classes, self.inspections, self.sides = None, None, []
        if ((lower < upper) & ~right & ~left).any():
            self.classes = _classes(lower, upper)
        elif right.any() and left.any() and (right | left).all():
            # Each individual was looked at once, and found before or after its event.
            self.inspections = np.where(right, lower, upper)
        elif lower[right].min(initial=np.inf) < upper[left].max(initial=-np.inf):
            raise ValueError(_UNKNOWN.format("limits on the left and on the right overlap"))
        else:
            sides = (1, lower, right, points.get(LOW)), (-1, upper, left, points.get(HIGH))
            self.sides = [_Limits(*side, support.discrete) for side in sides if side[2].any()]

    def __call__(self, x: np.ndarray, shares: np.ndarray) -> Arrays:
        if self.classes is not None:
            place = np.clip(np.searchsorted(self.classes, x), 1, len(self.classes) - 1)
            return {"lower": self.classes[place - 1], "upper": self.classes[place]}
        right, left = np.zeros((2, *x.shape), bool)
        seen = x
        if self.inspections is not None:
            seen, right, left = self.inspections, x > self.inspections, x <= self.inspections
        for index, side in enumerate(self.sides):
            limit = side.draw(shares[:, index])
            beyond = (x > limit) if side.sign > 0 else (x <= limit) & ~right
            seen = np.where(beyond, limit, seen)
            right, left = (beyond, left) if side.sign > 0 else (right, beyond)
        if "lower" in self.points:
            return {"lower": np.where(left, -np.inf, seen), "upper": np.where(right, np.inf, seen)}
        masks = {"right_censored": right, "left_censored": left}
        return {"sample": seen} | {
            name: mask for name, mask in masks.items() if name in self.points
        }


def _open_ends(points: Arrays, support: Support) -> tuple[np.ndarray, np.ndarray]:
    """The ends as given, but open if every interval reaches an end of the support or truncation."""
    (lower, upper), seen = given_ends(points), observe(points, support)
    between = (-np.inf < lower) & (lower < upper) & (upper < np.inf)
    right = between & (seen.upper >= seen.high)
    left = between & (seen.lower <= seen.low) & ~right
    if (between & ~left & ~right).any():
        return lower, upper
    return np.where(left, -np.inf, lower), np.where(right, np.inf, upper)


def _classes(lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
    """The ends of the classes into which a sample was grouped."""
    ends = np.unique(np.concatenate([lower, upper, [-np.inf, np.inf]]))
    if (np.searchsorted(ends, upper) - np.searchsorted(ends, lower) != 1).any():
        raise ValueError(_UNKNOWN.format("intervals overlap, or mix with exact values"))
    return ends


class _Limits:
    """The censoring limits on one side, mirrored if need be so that it is the right."""

    def __init__(
        self, sign: int, values: np.ndarray, censored: np.ndarray, entries: Any, discrete: bool
    ) -> None:
        self.sign, self.values, self.censored = sign, sign * values, censored
        limits, counts = np.unique(self.values[censored], return_counts=True)
        # An exact value at a limit comes before it. But a count is above its own left limit.
        beyond = discrete and sign < 0
        exact = np.sort(self.values[~censored])
        later = len(exact) - np.searchsorted(exact, limits, "left" if beyond else "right")
        later += counts.sum() - np.cumsum(counts)
        if entries is not None:
            later -= len(values) - np.searchsorted(np.sort(sign * entries), limits, side="right")
        self.hazard = np.cumsum(np.log1p(counts / np.maximum(later, 1e-30)))
        passed = np.searchsorted(limits, self.values, "right" if beyond else "left")
        self.reached = np.append(0, self.hazard)[passed]
        self.limits = np.append(limits, np.inf)

    def draw(self, shares: np.ndarray) -> Any:
        drawn = self.limits[np.searchsorted(self.hazard, self.reached - np.log(shares), "right")]
        return self.sign * np.where(self.censored, self.values, drawn)
