"""M-estimators: losses that give outliers less weight than squares do."""

from collections.abc import Callable
from typing import NamedTuple

from jaxfit.arrays.backend import Array, barrier, stop_gradient, xp
from jaxfit.arrays.linalg import diagonal, reciprocal, square_root
from jaxfit.arrays.selection import order_statistic
from jaxfit.arrays.sums import sums
from jaxfit.curves.curve import Curve
from jaxfit.curves.losses.resolution import resolution
from jaxfit.curves.losses.squares import Linearized, Squares
from jaxfit.solver.local import Level
from jaxfit.solver.state import Report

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
    return xp.maximum(1 - z, 0)


ROBUST = {
    "huber": Robust(
        lambda z: xp.where(z <= 1, z, 2 * xp.sqrt(xp.maximum(z, 1)) - 1),
        lambda z: 1 / xp.sqrt(xp.maximum(z, 1)),
        lambda z: (z <= 1).astype(z.dtype),
        1.345,
    ),
    "soft_l1": Robust(
        lambda z: 2 * z / (xp.sqrt(1 + z) + 1),
        lambda z: 1 / xp.sqrt(1 + z),
        lambda z: 1 / ((1 + z) * xp.sqrt(1 + z)),
        1.287,
    ),
    "cauchy": Robust(
        lambda z: xp.log1p(z),
        lambda z: 1 / (1 + z),
        lambda z: (1 - z) / (1 + z) ** 2,
        2.385,
        redescends=True,
    ),
    "tukey": Robust(
        lambda z: xp.where(z < 1, z * (1 - z * (1 - z / 3)), 1 / 3),
        lambda z: _inside(z) ** 2,
        lambda z: _inside(z) * (1 - 5 * z),
        4.685,
        redescends=True,
    ),
}


class MEstimate(Squares):
    """A robust loss, whose scale follows the median residual unless the caller gave one."""

    def __init__(self, curve: Curve) -> None:
        super().__init__(curve)
        if "loss_scale" in curve.data.extras:
            return
        # A bootstrap's replicates are off the grid of their dataset, and are given its step.
        given = curve.data.extras.get("resolution")
        self._step = resolution(curve.y, curve.used, self.count) if given is None else given[0]
        steps = self.root * self._step
        steps = steps * reciprocal(curve.y) if self.spec.errors == "log" else steps
        self._steps = barrier(steps if curve.mixing is None else steps * diagonal(curve.mixing))
        """The residual that one step of rounded readings makes at each point, or zero."""
        self._per_step = barrier(reciprocal(self._steps))

    @property
    def robust(self) -> Robust:
        return ROBUST[self.spec.loss]

    def _scale(self, residuals: Array, before: Array | None) -> Array:
        if "loss_scale" in self.curve.data.extras:
            return self.curve.data.extras["loss_scale"][0] / self.size
        sizes = xp.where(self.curve.used, self._sizes(residuals), xp.inf)
        # A fit can make as many residuals vanish as it has parameters, so the median skips those.
        middle = (self.count + len(self.start) - 1) / 2
        factor = self.robust.tuning / _NORMAL_QUARTILE
        median = order_statistic(sizes, middle, 0.0 if before is None else before / factor)
        return xp.maximum(factor * median, 16 * xp.sqrt(self.rounding))

    def _sizes(self, residuals: Array) -> Array:
        """Their absolute values, but for rounded readings at least half a step.

        A curve through most of such readings would have a median residual of zero. Exact values
        can lie on a grid too, so the floor holds only as far as the readings within three steps
        of the curve scatter by the variance of rounding, a twelfth.
        """
        steps = abs(residuals) * self._per_step
        (scatter,) = sums([xp.clip(xp.minimum(steps, 3 - steps), 0, 1) ** 2])
        floor = xp.minimum(12 * scatter / self.count, 1) / 2
        return xp.maximum(abs(residuals), floor * self._steps)

    def _weights(self, z: Array) -> Array:
        # The true curvature converges fast, and a share of the weight keeps it positive.
        return xp.maximum(self.robust.curvature(z), self.robust.weight(z) / 16)

    def _squared(self, residuals: Array, scale: Array) -> Array:
        return xp.square(residuals * reciprocal(scale))

    def linearize(self, params: Array, scale: Array | None) -> Linearized:
        residuals, *columns = self.fitted(params, 1)
        residuals = barrier(residuals)
        own = self._scale(residuals, scale)
        before = own if scale is None else scale
        z = self._squared(residuals, own)
        root, influence = barrier(square_root(self._weights(z))), residuals * self.robust.weight(z)
        losses = [self.robust.value(one) for one in (z, self._squared(residuals, before))]
        value, comparable, spread = sums([*losses, influence**2])
        value, comparable = value * own**2 / 2, comparable * before**2 / 2
        level = Level(value, spread / xp.maximum(self.dof, 1), self.rounding, own, comparable)
        columns = [root * column for column in columns]
        return Linearized(columns, influence * reciprocal(root), level)

    def step_weights(self, fitted: Array, level: Level) -> Array:
        return self._weights(self._squared(fitted, level.scale))

    def loss(self, fitted: Array, level: Level | None) -> Array:
        scale = level.scale if level else stop_gradient(self._scale(fitted, None))
        return self.robust.value(self._squared(fitted, scale)) * scale**2 / 2

    def loss_slopes(self, fitted: Array, level: Level | None) -> tuple[Array, Array]:
        z = self._squared(fitted, level.scale if level else self._scale(fitted, None))
        return fitted * self.robust.weight(z), self.robust.curvature(z)

    def variance(self, params: Array, level: Level) -> Array:
        """Huber's (1981) formula for the weighted curvature, with his small-sample factor."""
        z = self._squared(self.fitted(params)[0], level.scale)
        second = self.curve.keep(self.robust.curvature(z))
        weights = second if self.spec.stderr == "hessian" else self.curve.keep(self._weights(z))
        mean, square, weight = (part / self.count for part in sums([second, second**2, weights]))
        factor = 1 + len(params) / self.count * (square / mean**2 - 1)
        return factor * level.dispersion * weight / mean**2

    def statistics(self, params: Array, level: Level) -> Report:
        rss = sums([xp.square(self.fitted(params)[0])])[0] * self.size**2
        found = self.report(params, 2 * level.value * self.size**2, rss, xp.full_like(rss, xp.nan))
        if "loss_scale" not in self.curve.data.extras:
            found["resolution"] = self._step
        return found | self.weighting_bias(params, level) | {"loss_scale": level.scale * self.size}
