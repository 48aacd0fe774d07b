"""Least squares as an `Objective`, and what the other losses share with it."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax

from jaxfit.arrays.backend import Array, barrier, epsilon, stop_gradient, xp
from jaxfit.arrays.columns import join, shared, stack
from jaxfit.arrays.linalg import (
    diag,
    diagonal,
    factorize,
    in_basis,
    inverse_root,
    norm,
    orthogonalize,
    reciprocal,
    square_root,
    transpose,
)
from jaxfit.arrays.sums import (
    all_of,
    cross,
    gram,
    greatest,
    maxima,
    product,
    sums,
    symmetric,
    total,
)
from jaxfit.curves.curve import Curve
from jaxfit.inputs.dataset import broken, data_status
from jaxfit.solver.local import Factored, Level, Quadratic
from jaxfit.solver.objective import Objective
from jaxfit.solver.state import Report
from jaxfit.solver.status import Status


class Linearized(NamedTuple):
    """A least-squares problem in the step, with the objective's gradient and curvature."""

    columns: Sequence[Array]
    residual: Array
    level: Level | None = None
    """None if the objective is half the sum of the squares of `residual`."""


class Squares(Objective):
    """Half the sum of squared residuals, in units of the largest weighted observation.

    Those units keep squares in range, for data of any size. Another loss is a function of the
    `fitted` values, and gives its own `loss`, `loss_slopes` and `linearize`.
    """

    def __init__(self, curve: Curve) -> None:
        spec, data = curve.spec, curve.data
        self.curve, self.spec, self.start, self.box = curve, spec, data.start, data.box
        self.reverse_only = spec.program.reverse_only
        self.regular = shared([i in spec.structure.linear for i in range(len(data.start))])

        self.size, self.rounding = stop_gradient(self.measure())
        """The unit of the residuals, and the rounding in the sum of their squares."""
        self.root = barrier(curve.root * (1 / self.size))
        self.per_objective = 0.5 / self.size**2
        self.count, faults = sums([curve.used, broken(data.points, spec.rules)])
        self.dof = self.count - len(self.start)

        # Without a spare point there is nothing to estimate the noise from.
        status = data_status(data, faults, self.dof >= (0 if spec.absolute else 1))
        # An eager call has refused these values already, but a traced one cannot.
        tau, scale = (data.extras.get(name, [0.5])[0] for name in ("tau", "loss_scale"))
        sound = (tau > 0) & (tau < 1) & (scale > 0) & (scale < xp.inf)
        if curve.mixing is not None:
            sound = sound & xp.isfinite(curve.mixing).all((0, 1))
        self.status = xp.where(sound, status, Status.INVALID_DATA)

    def measure(self) -> tuple[Array, Array]:
        """The unit of the residuals, and the rounding of a sum of squares in it."""

        def sizes(curve: Curve) -> Array:
            # Rounding in y is relative, which on the log scale is absolute.
            return abs(curve.whiten(abs(curve.target) + (self.spec.errors == "log")))

        largest = greatest(self.curve.map_blocks(lambda curve: maxima([sizes(curve)])[0]))
        size = xp.where(largest > 0, largest, 1)
        (energy,) = self.curve.sum_blocks(lambda curve: sums([(sizes(curve) * (1 / size)) ** 2]))
        return size, epsilon() ** 2 * energy

    def _over_blocks(self, gather: Callable, function: Callable, *others: Any) -> Any:
        """`function(objective, *others)` for each block, gathered by a method of `Curve`."""

        def run(curve: Curve, size: Array, *others: Any) -> Any:
            return function(self.replace(curve=curve, root=curve.root * (1 / size)), *others)

        # The other losses have a scale or a level that depends on all the points.
        if self.curve.in_blocks and type(self) is Squares:
            return gather(self.curve, run, self.size, *others)
        found = function(self, *others)
        return found if gather is Curve.sum_blocks else jax.tree.map(lambda a: a[None], found)

    def fitted(self, params: Array, degree: int = 0) -> list[Array]:
        """What the objective depends on the parameters through, and its derivatives."""
        return self.curve.residuals(params, self.root, degree)

    def loss(self, fitted: Array, level: Level | None) -> Array:
        """What each observation adds to the objective. Without a level, any scale is its own."""
        return xp.square(fitted) / 2

    def loss_slopes(self, fitted: Array, level: Level | None) -> tuple[Array, Any]:
        """The first and the second derivative of that, at a constant scale."""
        return fitted, 1.0

    def linearize(self, params: Array, scale: Array | None) -> Linearized:
        residual, *columns = self.fitted(params, 1)
        return Linearized(columns, residual)

    def step_weights(self, fitted: Array, level: Level) -> Any:
        """What `linearize` multiplies the squared derivatives of the `fitted` values by."""
        return 1.0

    def level(self, squares: Array) -> Level:
        """The level of a sum of squared residuals."""
        return Level(squares / 2, squares / xp.maximum(self.dof, 1), self.rounding)

    def value(self, params: Array) -> Array:
        def add(part: Squares, params: Array) -> Array:
            return sums([part.loss(part.fitted(params)[0], None)])[0]

        return self._over_blocks(Curve.sum_blocks, add, params)

    def expand(self, params: Array, scale: Array | None) -> Quadratic:
        def multiply(part: Squares, params: Array) -> tuple[Array, Level | None]:
            columns, residual, level = part.linearize(params, scale)
            return gram([*columns, residual]), level

        products, level = self._over_blocks(Curve.sum_blocks, multiply, params)
        curvature, level = products[:-1, :-1], level or self.level(products[-1, -1])
        return Quadratic(level, products[-1, :-1], curvature, xp.sqrt(diagonal(curvature)))

    def factor(self, params: Array, scale: Array | None) -> Any:
        def triangle(part: Squares, params: Array) -> tuple[Array, Level | None]:
            columns, residual, level = part.linearize(params, scale)
            left, upper, norms = factorize(columns, residual)
            upper = join([upper[:, :-1] * norms, upper[:, -1:]], 1)
            return join([upper, join([0 * norms, norm(left[-1:])])[None]]), level

        # The triangles of the blocks, one after another, have the inner products of the whole.
        triangles, level = self._over_blocks(Curve.map_blocks, triangle, params)
        *columns, residual = transpose(triangles.reshape(-1, *triangles.shape[2:]))
        _, upper, norms = factorize(columns, residual)
        gradient = norms * total(upper[:, :-1] * upper[:, -1:])
        level = jax.tree.map(lambda a: a[0], level) or self.level(total(xp.square(residual)))
        convex = xp.ones_like(level.value, bool)
        return Factored(level, gradient, transpose(upper[:, :-1]), upper[:, -1], norms, convex)

    def curvature_along(self, params: Array, step: Array, level: Level) -> Array:
        def add(part: Squares, params: Array, step: Array) -> Array:
            before, after = (part.fitted(point)[0] for point in (params, params + step))
            return sums([part.step_weights(before, level) * xp.square(after - before)])[0]

        return self._over_blocks(Curve.sum_blocks, add, params, step)

    def gradient(self, params: Array, held: Array) -> Array:
        fitted, *columns = self.fitted(params, 1)
        influence = self.loss_slopes(fitted, None)[0]
        return stack(sums([column * influence for column in columns]))

    def curvature(self, params: Array, basis: Array) -> tuple[Level, Array]:
        columns, residual, level = self.linearize(params, None)
        products = gram([*product(transpose(basis), stack(columns)), residual])
        return level or self.level(products[-1, -1]), products[:-1, :-1]

    def variance(self, params: Array, level: Level) -> Array:
        return self.size**-2 if self.spec.absolute else level.dispersion

    def covariance_root(self, params: Array, level: Level, root: Array, penalty: Any = 0) -> Array:
        deviation = xp.sqrt(self.variance(params, level))
        if self.spec.stderr is None:
            return root * deviation

        # Along the columns of `root` the curvature is near the identity, whatever the conditioning.
        size, spare = len(params), diag(all_of(root == 0).astype(root.dtype))
        fitted, *rest = self.fitted(params, 2 if self.spec.stderr == "hessian" else 1)
        moves, (slope, second) = (
            product(transpose(root), stack(rest[:size])),
            self.loss_slopes(fitted, level),
        )
        if self.spec.stderr == "hessian":
            hessian = cross(list(moves), list(moves * second)) + penalty + spare
            hessian = hessian + in_basis(symmetric(sums([a * slope for a in rest[size:]])), root)
            inverse, pivots = inverse_root(hessian)
            return xp.where(all_of(pivots > 0), product(root, inverse) * deviation, xp.nan)

        # The HC3 form, which keeps its coverage in small samples and at points of high leverage.
        whitened = moves * square_root(self.step_weights(fitted, level))
        slack = 1 - total(xp.square(whitened))
        # A point that the curve must pass through shows none of its noise; the others' stands in.
        scores = xp.where(
            slack > epsilon() ** 0.5, moves * slope * reciprocal(slack), whitened * deviation
        )
        lengths = norm(scores)
        upper = orthogonalize(scores * reciprocal(lengths)[:, None], size)[1]
        return product(root, transpose(upper * lengths))

    def statistics(self, params: Array, level: Level) -> Report:
        curve, rss = self.curve, 2 * level.value * self.size**2
        if self.spec.absolute:
            loglik = -(rss + self.count * math.log(2 * math.pi)) / 2
        else:
            log_variance = xp.log(2 * level.value / self.count) + 2 * xp.log(self.size)
            loglik = -self.count * (log_variance + math.log(2 * math.pi) + 1) / 2
        unweighted = not curve.weighted and curve.mixing is None and self.spec.errors == "additive"
        found = self.report(
            params,
            rss,
            rss,
            loglik + curve.sum_blocks(Curve.log_weight),
            rss if unweighted else None,
        )
        return found | self.weighting_bias(params, level)

    def weighting_bias(self, params: Array, level: Level) -> Report:
        """For weights by y, the statistic of how many standard errors they have moved the curve.

        A point that falls low gains weight, which acts as an offset of the second order in its
        residual. The bias is the part of those offsets that the parameters can follow.
        """
        if not self.spec.y_power:
            return {}
        residuals, *columns = self.fitted(params, 1)
        heights = self.root * (1 if self.spec.errors == "log" else self.curve.y)
        influence = self.loss_slopes(residuals, level)[0]
        offsets = self.spec.y_power * residuals * influence * reciprocal(heights)
        followed = factorize(*stop_gradient((columns, offsets)))[1][:, -1]
        bias = square_root(total(followed**2) * reciprocal(Squares.variance(self, params, level)))
        return {"weighting_bias": stop_gradient(bias)}

    def report(
        self, params: Array, objective: Array, rss: Array, loglik: Array, squares: Array = None
    ) -> Report:
        """The statistics of a curve. `squares` is the unweighted sum of squared residuals of y."""
        curve = self.curve
        if squares is None:
            squares = curve.sum_blocks(Curve.unweighted_squares, params)

        def moments(curve: Curve, top: Array) -> list[Array]:
            offsets = curve.keep(curve.y - top)
            return sums([offsets, offsets**2])

        # Measured from one of the values, the spread takes one pass and loses no digits.
        tops = curve.map_blocks(lambda curve: maxima([xp.where(curve.used, curve.y, -xp.inf)])[0])
        first, second = curve.sum_blocks(moments, stop_gradient(greatest(tops)))
        spread = second - first**2 / self.count
        return {
            "objective": objective,
            "loglik": loglik,
            "n_obs": self.count.astype(xp.int32),
            "rss": rss,
            "rmse": square_root(squares / self.count),
            "r2": xp.where(spread > 0, 1 - squares * reciprocal(spread), xp.nan),
        }
