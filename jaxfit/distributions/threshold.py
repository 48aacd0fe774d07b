"""Families with a moving end: the GEV, generalised Pareto, three-parameter Weibull, Pearson III.

Each is a fixed form seen through ln(1 + xi z) / xi, with z = (x - loc) / scale. Its end is where
1 + xi z = 0, and its likelihood grows without bound as that end meets an observation.

The `Warp` gives coordinates in which no step can cross an observation. The last of them, the
tilt, is ln((largest - end) / (smallest - end)): zero when the end is infinitely far away, and
infinite when it touches the sample. The others are the location and log scale of the warped values.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from jaxfit.arrays.backend import Array, xp
from jaxfit.arrays.columns import stack
from jaxfit.arrays.loops import for_each
from jaxfit.arrays.sums import any_of
from jaxfit.distributions.sample import Sample
from jaxfit.expressions.elementary import exp, log
from jaxfit.special.series import exp_ratio, log1p, log_ratio

Standard = tuple[Array, Array, Array]
"""loc, scale and xi."""

# Nearer than this, the gap between the end and an observation is mostly rounding.
FARTHEST_TILT = 24.0
_GUESS_STEPS = 3


@dataclass(frozen=True)
class Threshold:
    """How a family's parameters relate to the standard ones."""

    natural: Callable[[Array, Array, Array], Sequence[Array]]
    standard: Callable[..., Standard]
    base: Callable[[Sample, Array], Standard]
    """From warped values and their tilt: their loc and scale, and the xi that is left in them."""
    singular: tuple[int, ...]
    """The signs of xi at which, beyond |xi| = 1, the density is infinite at the end."""
    tilts: tuple[float, float] = (-FARTHEST_TILT, FARTHEST_TILT)
    anchored: bool = False
    """Whether loc is zero, and no parameter."""
    shape_index: int = -1
    """The place, among the family's parameters, of the one that sets xi."""

    def guess(self, sample: Sample) -> Sequence[Array]:
        """Start values that leave every observation inside the support."""
        warp = self.warp(*sample.extremes())
        return warp.parameters(warp.start(sample))

    def warp(self, lowest: Array, highest: Array) -> "Warp":
        lowest = xp.zeros_like(lowest) if self.anchored else lowest
        return Warp(self, lowest, highest - lowest)

    def is_singular(self, xi: Array) -> Array:
        """A descent may stall in the corner at |xi| = 1, so that counts too."""
        return any_of(stack([sign * xi > 0.999 for sign in self.singular]))


class Warp(NamedTuple):
    """The coordinates for some samples."""

    threshold: Threshold
    lowest: Array
    span: Array

    def parameters(self, point: Sequence[Array] | Array) -> Sequence[Array]:
        """The family's parameters at a point."""
        *centre, log_width, tilt = point
        middle, width = centre[0] if centre else xp.zeros_like(tilt), exp(log_width)
        unit = self.span * (1 / exp_ratio(tilt))
        loc = self.lowest + unit * middle * exp_ratio(tilt * middle)
        return self.threshold.natural(loc, unit * width * exp(tilt * middle), tilt * width)

    def point(self, params: Sequence[Array] | Array) -> Array:
        """The inverse. It is NaN if an observation lies outside the support."""
        loc, scale, xi = self.threshold.standard(*params)
        z = (self.lowest - loc) / scale
        reach = self.span / (scale * (1 + xi * z))
        length = reach * log_ratio(xi * reach)
        return self._join(-z * log_ratio(xi * z) / length, 1 / length, xi * length)

    def start(self, sample: Sample, tilts: bool = True) -> Array:
        """Tilt the values until they look like the family's fixed form, or else hardly at all."""

        def step(_: int, state: tuple[Array, Array]) -> tuple[Array, Array]:
            point, left = self.at_tilt(sample, state[0])
            moved = state[0] + xp.clip(xp.nan_to_num(left), -3, 3)
            return xp.clip(moved, self.threshold.tilts[0] + 0.2, None), point

        first = xp.full_like(self.span, max(self.threshold.tilts[0] + 1, 0))
        blank = self._join(first, first, first)
        return for_each(_GUESS_STEPS if tilts else 1, step, (first, blank))[1]

    def at_tilt(self, sample: Sample, tilt: Array) -> tuple[Array, Array]:
        """A rough best point with this tilt, and roughly how much more tilt the values ask for."""
        share = xp.clip((sample.values - self.lowest) * (1 / self.span), 0, 1)
        bent = log1p(share * (tilt * exp_ratio(tilt))) * (1 / tilt)
        warped = xp.where(abs(tilt) < 1e-8, share, bent)
        middle, width, xi = self.threshold.base(sample._replace(values=warped), tilt)
        return self._join(middle, width, tilt), xi / width

    def _join(self, middle: Array, width: Array, tilt: Array) -> Array:
        return stack([middle, log(width), tilt][self.threshold.anchored :])
