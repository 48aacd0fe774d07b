"""Models of the objective around one point, each of which can propose a step."""

from typing import Any, NamedTuple, Protocol

import jax.numpy as jnp
from jax import Array

from jaxfit.solver.linalg import (
    back_substitute,
    eliminate,
    epsilon,
    norm,
    orthogonalize,
    rank_tolerance,
    reciprocal,
)
from jaxfit.solver.sums import once, total


class Box(NamedTuple):
    """Bounds on the parameters, infinite where open."""

    lower: Array
    upper: Array


class Level(NamedTuple):
    """The value of an objective, with the yardsticks that judge a change in it."""

    value: Array
    unit: Array
    """Twice the rise in the value that a move of one standard error causes."""
    rounding: Array
    """A predicted gain that the rounding of the data could account for."""
    scale: Any = None
    """For an objective that adapts to its residuals, the scale that it used."""
    comparable: Array | None = None
    """For such an objective, its value under the scale of the point before."""


class Step(NamedTuple):
    """A proposed move."""

    target: Array
    gain: Array
    """Minus the slope along the whole step, before bounds cut it: zero only at an optimum."""
    predicted: Array
    """The fall in the value that the model expects at the target."""
    undamped: Array
    """Whether the damping had next to no effect, in every direction."""


class Local(Protocol):
    """What the Newton loop needs of a model."""

    @property
    def level(self) -> Level: ...
    @property
    def gradient(self) -> Array: ...
    @property
    def norms(self) -> Array:
        """Roots of the curvature along each parameter."""

    @property
    def least_damping(self) -> float: ...
    def floor(self, params: Array) -> Array:
        """A gain too small to tell from rounding, in the data or the parameters."""

    def propose(self, params: Array, ridge: Array, box: Box | None) -> Step:
        """Minimise the model plus half the sum of (ridge * step)^2."""


class Quadratic(NamedTuple):
    """Gradient and curvature as they are. Quick, but the conditioning of a curve is squared."""

    level: Level
    gradient: Array
    curvature: Array
    norms: Array
    convex: Any = None
    """False where the true curvature is not positive, and this one only points downhill."""

    @property
    def least_damping(self) -> float:
        return 10 * epsilon(self.norms.dtype)

    def floor(self, params: Array) -> Array:
        return _floor(self, params)

    def propose(self, params: Array, ridge: Array, box: Box | None) -> Step:
        return _propose(self, params, ridge, box)

    def pulled(self, residual: Array, slopes: Array) -> "Quadratic":
        """The model with half the square of one more residual added."""
        return self._replace(
            level=self.level._replace(value=self.level.value + residual**2 / 2),
            gradient=self.gradient + residual * slopes,
            curvature=self.curvature + slopes * slopes[:, None],
            norms=jnp.hypot(self.norms, slopes),
        )

    def solve(self, ridge: Array, free: Array | None) -> tuple[Array, Array]:
        damped = self.curvature + jnp.diag(ridge**2)
        solution, pivots = eliminate(damped, -self.gradient[:, None], free)
        return once(solution[:, 0]), ((ridge**2 <= 0.1 * pivots) | (pivots == 0)).all()

    def bend(self, step: Array) -> Array:
        return total(step * total(self.curvature * step))


class Factored(NamedTuple):
    """The model |residual + (norms * step) @ columns|^2 / 2, with a unit row per parameter."""

    level: Level
    gradient: Array
    columns: Array
    residual: Array
    norms: Array
    convex: Array

    @property
    def least_damping(self) -> float:
        return rank_tolerance(self.norms.dtype) ** 2 / 100

    def floor(self, params: Array) -> Array:
        return _floor(self, params)

    def propose(self, params: Array, ridge: Array, box: Box | None) -> Step:
        return _propose(self, params, ridge, box)

    def pulled(self, residual: Array, slopes: Array) -> "Factored":
        """The model with half the square of one more residual added."""
        return self.extended(residual[None], slopes[None])

    def extended(self, residuals: Array, slopes: Array) -> "Factored":
        """Likewise for several, each with a row of slopes."""
        norms = jnp.hypot(self.norms, norm(slopes.T))
        columns = jnp.hstack([self.columns * self.norms[:, None], slopes.T])
        return self._replace(
            level=self.level._replace(value=self.level.value + total(residuals**2) / 2),
            gradient=self.gradient + total(residuals[:, None] * slopes, 0),
            columns=columns * reciprocal(norms)[:, None],
            residual=jnp.append(self.residual, residuals),
            norms=norms,
        )

    def solve(self, ridge: Array, free: Array | None) -> tuple[Array, Array]:
        size = len(ridge)
        columns = self.columns if free is None else self.columns * free[:, None]
        # Dependent columns go first: under damping, the rounding noise in them would be fitted.
        _, upper = orthogonalize(jnp.vstack([columns, self.residual]), size)
        pivots = jnp.diagonal(upper)
        kept = jnp.append(pivots > 0, True)
        relative = jnp.where(pivots > 0, ridge * reciprocal(self.norms), 0)
        stacked = jnp.hstack([upper.T * kept[:, None], jnp.eye(size + 1, size) * relative])
        _, upper = orthogonalize(stacked, size)
        step = -back_substitute(upper[:, :size], upper[:, size]) * reciprocal(self.norms)
        return step, (relative <= 0.3 * pivots).all()

    def bend(self, step: Array) -> Array:
        return total(jnp.square(total((self.norms * step)[:, None] * self.columns, 0)))


def pinned(params: Array, direction: Array, box: Box) -> Array:
    """Which parameters sit on a bound that stops them from moving in this direction."""
    return ((params <= box.lower) & (direction < 0)) | ((params >= box.upper) & (direction > 0))


def clip(params: Array, box: Box | None) -> Array:
    """The nearest point within the bounds."""
    return params if box is None else jnp.clip(params, box.lower, box.upper)


def within(params: Array, box: Box | None) -> Array:
    """Whether a point is within the bounds. One with a NaN is not."""
    return (clip(params, box) == params).all()


def _floor(local: Any, params: Array) -> Array:
    return local.level.rounding + jnp.square(epsilon(params.dtype) * params * local.norms).sum()


def _propose(local: Quadratic | Factored, params: Array, ridge: Array, box: Box | None) -> Step:
    if box is None:
        step, undamped = local.solve(ridge, None)
        gain = -(local.gradient * step).sum()
        return Step(params + step, gain, gain - local.bend(step) / 2, undamped)
    free = ~pinned(params, -local.gradient, box) & (box.lower < box.upper)
    step, undamped = local.solve(ridge, free)
    gain = -(local.gradient * step).sum()
    # Correlation can send a parameter through the bound that its own gradient points away from.
    step, _ = local.solve(ridge, free & ~pinned(params, step, box))
    target = _stop_at_bound(params, step, box)
    move = target - params
    return Step(target, gain, -(local.gradient * move).sum() - local.bend(move) / 2, undamped)


def _stop_at_bound(params: Array, step: Array, box: Box) -> Array:
    """Shorten a step to land exactly on the first bound that it meets. Clipping would turn it."""
    ahead = jnp.where(step < 0, box.lower, box.upper)
    reach = jnp.where((step != 0) & (ahead != params), (ahead - params) / step, jnp.inf)
    share = jnp.minimum(reach.min(), 1)
    return clip(jnp.where(reach <= share, ahead, params + share * step), box)
