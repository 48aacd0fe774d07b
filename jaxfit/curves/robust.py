"""M-estimators: losses that give outliers less weight than squares do."""

from builtins import object as Setting  # PORT
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxfit.arrays.backend import barrier
from jaxfit.arrays.linalg import reciprocal, square_root
from jaxfit.arrays.selection import order_statistic
from jaxfit.arrays.sums import sums
from jaxfit.curves.resolution import resolution
from jaxfit.curves.squares import Linearized, Squares
from jaxfit.inputs.dataset import Dataset
from jaxfit.solver.local import Level

_NORMAL_QUARTILE = 0.6744897501960817


class Robust(NamedTuple):
    """A loss of z, the squared residual in units of the loss's scale. Near zero it is z."""

    value: Callable[[Array], Array]
    weight: Callable[[Array], Array]
    """Its derivative."""
    curvature: Callable[[Array], Array]
    """Half its second derivative in the residual."""
    tuning: float
    """The scale, in standard deviations, that is 95% efficient under normal errors."""
    redescends: bool = False


def _inside(z: Array) -> Array:
    return jnp.maximum(1 - z, 0)


ROBUST = {
    "huber": Robust(
        lambda z: jnp.where(z <= 1, z, 2 * jnp.sqrt(jnp.maximum(z, 1)) - 1),
        lambda z: 1 / jnp.sqrt(jnp.maximum(z, 1)),
        lambda z: (z <= 1).astype(z.dtype),
        1.345,
    ),
    "soft_l1": Robust(
        lambda z: 2 * z / (jnp.sqrt(1 + z) + 1),
        lambda z: 1 / jnp.sqrt(1 + z),
        lambda z: 1 / ((1 + z) * jnp.sqrt(1 + z)),
        1.287,
    ),
    "cauchy": Robust(
        jnp.log1p, lambda z: 1 / (1 + z), lambda z: (1 - z) / (1 + z) ** 2, 2.385, redescends=True
    ),
    "tukey": Robust(
        lambda z: jnp.where(z < 1, z * (1 - z * (1 - z / 3)), 1 / 3),
        lambda z: _inside(z) ** 2,
        lambda z: _inside(z) * (1 - 5 * z),
        4.685,
        redescends=True,
    ),
}


class MEstimate(Squares):
    """A robust loss, whose scale follows the median residual unless the caller gave one."""

    def __init__(self, setting: Setting, data: Dataset) -> None:
        super().__init__(setting, data)
        curve = self.curve
        if "loss_scale" in data.extras:
            return
        # A bootstrap's replicates are off the grid of their dataset, and are given its step.
        given = data.extras.get("resolution")
        self._step = resolution(curve.y, curve.used, self.count) if given is None else given[0]
        steps = self.root * self._step
        steps = steps * reciprocal(curve.y) if setting.errors == "log" else steps
        self._steps = barrier(steps if curve.mixing is None else steps * jnp.diagonal(curve.mixing))
        """The residual that one step of rounded readings makes at each point, or zero."""
        self._per_step = barrier(reciprocal(self._steps))

    @property
    def robust(self) -> Robust:
        return ROBUST[self.setting.loss]

    def _scale(self, residuals: Array, before: Array | None) -> Array:
        if "loss_scale" in self.curve.data.extras:
            return self.curve.data.extras["loss_scale"][0] / self.size
        sizes = jnp.where(self.curve.used, self._sizes(residuals), jnp.inf)
        # A fit can make as many residuals vanish as it has parameters, so the median skips those.
        middle, factor = (
            (self.count + len(self.start) - 1) / 2,
            self.robust.tuning / _NORMAL_QUARTILE,
        )
        median = order_statistic(sizes, middle, 0 * middle if before is None else before / factor)
        return jnp.maximum(factor * median, 16 * jnp.sqrt(self.rounding))

    def _sizes(self, residuals: Array) -> Array:
        """Their absolute values, but for rounded readings at least half a step.

        A curve through most of such readings would have a median residual of zero. Exact values
        can lie on a grid too, so the floor holds only as far as the readings within three steps
        of the curve scatter by the variance of rounding, a twelfth.
        """
        steps = jnp.abs(residuals) * self._per_step
        (scatter,) = sums([jnp.clip(jnp.minimum(steps, 3 - steps), 0, 1) ** 2])
        floor = jnp.minimum(12 * scatter / self.count, 1) / 2
        return jnp.maximum(jnp.abs(residuals), floor * self._steps)

    def _weights(self, z: Array) -> Array:
        # The true curvature converges fast, and a share of the weight keeps it positive.
        return jnp.maximum(self.robust.curvature(z), self.robust.weight(z) / 16)

    def _squared(self, residuals: Array, scale: Array) -> Array:
        return jnp.square(residuals * reciprocal(scale))

    def linearize(self, params: Array, scale: Array | None) -> Linearized:
        residuals, columns = self.curve.slopes(self.residuals, params)
        residuals = barrier(residuals)
        own = self._scale(residuals, scale)
        before = own if scale is None else scale
        z = self._squared(residuals, own)
        root, influence = barrier(square_root(self._weights(z))), residuals * self.robust.weight(z)
        value, comparable, spread = sums(
            [
                self.robust.value(z),
                self.robust.value(self._squared(residuals, before)),
                influence**2,
            ]
        )
        unit = spread / jnp.maximum(self.dof, 1)
        level = Level(value * own**2 / 2, unit, self.rounding, own, comparable * before**2 / 2)
        return Linearized(
            [root * column for column in columns], influence * reciprocal(root), level
        )

    def influence(self, fitted: Array) -> Array:
        return fitted * self.robust.weight(self._squared(fitted, self._scale(fitted, None)))

    def weigh(self, params: Array, level: Level) -> Array:
        return jnp.sqrt(self._weights(self._squared(self.residuals(params), level.scale)))

    def loss(self, params: Array, level: Level) -> Array:
        return (
            self.robust.value(self._squared(self.residuals(params), level.scale))
            * level.scale**2
            / 2
        )

    def variance(self, params: Array, level: Level) -> Array:
        """Huber's (1981) formula for the weighted curvature, with his small-sample factor."""
        z = self._squared(self.residuals(params), level.scale)
        bends = self.curve.keep(self.robust.curvature(z))
        weights = bends if self.stderr == "hessian" else self.curve.keep(self._weights(z))
        bend, square, weight = (part / self.count for part in sums([bends, bends**2, weights]))
        factor = 1 + len(params) / self.count * (square / bend**2 - 1)
        return factor * level.dispersion * weight / bend**2

    def statistics(self, params: Array, level: Level) -> dict[str, Array]:
        rss = jnp.square(self.residuals(params)).sum() * self.size**2
        found = self.report(
            params, 2 * level.value * self.size**2, rss, jnp.full_like(rss, jnp.nan)
        )
        if "loss_scale" not in self.curve.data.extras:
            found["resolution"] = self._step
        return found | self.weighting_bias(params, level) | {"loss_scale": level.scale * self.size}
