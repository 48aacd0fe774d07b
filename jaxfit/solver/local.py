"""Models of the objective around one point, each of which can propose a step."""

from typing import Any, NamedTuple, Protocol

from jaxfit.arrays.backend import Array, barrier, epsilon, xp
from jaxfit.arrays.columns import join, shared
from jaxfit.arrays.linalg import (
    apply,
    back_substitute,
    diag,
    diagonal,
    eliminate,
    identity,
    norm,
    orthogonalize,
    rank_tolerance,
    reciprocal,
    transpose,
)
from jaxfit.arrays.loops import update
from jaxfit.arrays.sums import all_of, any_of, greatest, total


class Box(NamedTuple):
    """Bounds on the parameters, infinite where open."""

    lower: Array
    upper: Array


class Level(NamedTuple):
    """The value of an objective, with the yardsticks that judge a change in it."""

    value: Array
    dispersion: Array
    """Twice the rise in the value that a move of one standard error causes."""
    rounding: Array
    """A predicted gain that the rounding of the data could account for."""
    scale: Any = None
    """For an objective that adapts to its residuals, the scale that it used."""
    comparable: Any = None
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
        return 10 * epsilon()

    def floor(self, params: Array) -> Array:
        return _floor(self, params)

    def propose(self, params: Array, ridge: Array, box: Box | None) -> Step:
        return _propose(self, params, ridge, box)

    def extended(self, residuals: Array, slopes: Array) -> "Quadratic":
        """The model with half the squares of more residuals added, each with a row of slopes."""
        return self._replace(
            level=self.level._replace(value=self.level.value + total(residuals**2) / 2),
            gradient=self.gradient + total(residuals[:, None] * slopes),
            curvature=self.curvature + total(slopes[:, None] * slopes[:, :, None]),
            norms=xp.hypot(self.norms, norm(transpose(slopes))),
        )

    def solve(self, ridge: Array, free: Array | None) -> tuple[Array, Array]:
        """The damped step in the free parameters, and whether the damping hardly changed it."""
        added = ridge**2
        solution, pivots = eliminate(self.curvature + diag(added), -self.gradient[:, None], free)
        return barrier(solution[:, 0]), all_of((added <= 0.1 * pivots) | (pivots == 0))

    def curvature_along(self, step: Array) -> Array:
        return total(step * apply(self.curvature, step))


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
        return rank_tolerance() ** 2 / 100

    def floor(self, params: Array) -> Array:
        return _floor(self, params)

    def propose(self, params: Array, ridge: Array, box: Box | None) -> Step:
        return _propose(self, params, ridge, box)

    def extended(self, residuals: Array, slopes: Array) -> "Factored":
        """The model with half the squares of more residuals added, each with a row of slopes."""
        norms = xp.hypot(self.norms, norm(transpose(slopes)))
        columns = join([self.columns * self.norms[:, None], transpose(slopes)], 1)
        return self._replace(
            level=self.level._replace(value=self.level.value + total(residuals**2) / 2),
            gradient=self.gradient + total(residuals[:, None] * slopes),
            columns=columns * reciprocal(norms)[:, None],
            residual=join([self.residual, residuals]),
            norms=norms,
        )

    def solve(self, ridge: Array, free: Array | None) -> tuple[Array, Array]:
        """The damped step in the free parameters, and whether the damping hardly changed it."""
        size = len(ridge)
        columns = self.columns if free is None else self.columns * free[:, None]
        # Dependent columns go first: under damping, the rounding noise in them would be fitted.
        _, upper = orthogonalize(join([columns, self.residual[None]]), size)
        pivots = diagonal(upper)
        kept = join([pivots > 0, shared([True])])
        relative = xp.where(pivots > 0, ridge * reciprocal(self.norms), 0)
        damping = identity(size + 1)[:, :size] * relative
        _, upper = orthogonalize(join([transpose(upper) * kept[:, None], damping], 1), size)
        step = -back_substitute(upper[:, :size], upper[:, size:])[:, 0] * reciprocal(self.norms)
        return step, all_of(relative <= 0.3 * pivots)

    def curvature_along(self, step: Array) -> Array:
        return total(xp.square(total((self.norms * step)[:, None] * self.columns)))


def is_exact(squares: Array, rounding: Array) -> Array:
    """Whether a sum of squared residuals, or a rise in one, is within a hundred roundings."""
    return squares <= 1e4 * rounding


def pinned(params: Array, direction: Array, box: Box) -> Array:
    """Which parameters sit on a bound that stops them from moving in this direction."""
    return ((params <= box.lower) & (direction < 0)) | ((params >= box.upper) & (direction > 0))


def clip(params: Array, box: Box | None) -> Array:
    """The nearest point within the bounds."""
    return params if box is None else xp.minimum(xp.maximum(params, box.lower), box.upper)


def within(params: Array, box: Box | None) -> Array:
    """Whether a point is within the bounds. One with a NaN is not."""
    return all_of(clip(params, box) == params)


def holding(held: Array, params: Array, box: Box | None) -> Box:
    """The bounds, closed in on the present values of the parameters that are `held`."""
    return Box(*(xp.where(held, params, end) for end in box or (-xp.inf, xp.inf)))


def _floor(local: Any, params: Array) -> Array:
    return local.level.rounding + total(xp.square(epsilon() * params * local.norms))


def _propose(local: Quadratic | Factored, params: Array, ridge: Array, box: Box | None) -> Step:
    if box is None:
        step, undamped = local.solve(ridge, None)
        gain = -total(local.gradient * step)
        return Step(params + step, gain, gain - local.curvature_along(step) / 2, undamped)

    free = ~pinned(params, -local.gradient, box) & (box.lower < box.upper)
    step, undamped = local.solve(ridge, free)
    gain = -total(local.gradient * step)
    # Correlation can send a parameter through the bound that its own gradient points away from.
    blocked = pinned(params, step, box)
    step = update(any_of(blocked), _solve_again, step, local, ridge, free & ~blocked)
    target = _stop_at_bound(params, step, box)
    move = target - params
    predicted = -total(local.gradient * move) - local.curvature_along(move) / 2
    return Step(target, gain, predicted, undamped)


def _solve_again(_: Array, local: Quadratic | Factored, ridge: Array, free: Array) -> Array:
    return local.solve(ridge, free)[0]


def _stop_at_bound(params: Array, step: Array, box: Box) -> Array:
    """Shorten a step to land exactly on the first bound that it meets. Clipping would turn it."""
    ahead = xp.where(step < 0, box.lower, box.upper)
    reach = xp.where((step != 0) & (ahead != params), (ahead - params) / step, xp.inf)
    share = xp.minimum(-greatest(-reach), 1)
    return clip(xp.where(reach <= share, ahead, params + share * step), box)
