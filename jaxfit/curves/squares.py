"""Least squares as a `Problem`, and what the other losses share with it."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxfit.curves.curve import Curve, Setting
from jaxfit.curves.noise import only_noise
from jaxfit.curves.starts import CurveProblem
from jaxfit.expressions.derivatives import triangle
from jaxfit.inputs.dataset import Dataset, broken, data_status
from jaxfit.solver.linalg import (
    epsilon,
    norm,
    orthogonalize,
    product,
    reciprocal,
    singly,
    square_root,
)
from jaxfit.solver.local import Factored, Level, Quadratic
from jaxfit.solver.penalty import Penalty
from jaxfit.solver.status import Status
from jaxfit.solver.sums import FEW_PARAMETERS, cross, gram, maxima, once, sums, symmetric, total


class Linearized(NamedTuple):
    """A least-squares problem in the step, with the objective's gradient and curvature."""

    columns: Sequence[Array]
    residual: Array
    level: Level | None = None
    """None if the objective is half the sum of the squares of `residual`."""


class Survey(NamedTuple):
    """What a fit needs to know of the data as a whole."""

    size: Array
    """The unit of the residuals."""
    points: Array
    faults: Array
    rounding: Array
    total_squares: Array
    """Of y about its mean, unweighted."""


class Squares(CurveProblem):
    """Half the sum of squared residuals, in units of the largest weighted observation.

    Those units keep squares in range, for data of any size.
    """

    def __init__(self, setting: Setting, data: Dataset) -> None:
        super().__init__(setting, data)
        curve, self.absolute, self.stderr = self.curve, setting.absolute, setting.stderr
        self.size, self.count, faults, self.rounding, self.total_squares = self.survey()
        self.root = once(curve.root * (1 / self.size))
        self.per_objective = 0.5 / self.size**2
        self.dof = self.count - len(self.start)

        # Without a spare point there is nothing to estimate the noise from.
        enough = self.dof >= (0 if self.absolute else 1)
        self.status = data_status(data, faults, enough)
        # A plain call has refused these values already, but a traced one cannot.
        tau, scale = (data.extras.get(name, np.array([0.5])) for name in ("tau", "loss_scale"))
        sound = ((tau > 0) & (tau < 1) & (scale > 0) & (scale < np.inf))[0]
        if curve.mixing is not None:
            sound &= jnp.isfinite(curve.mixing).all()
        self.status = jnp.where(sound, self.status, Status.INVALID_DATA)

    def over_points(self, function: Callable, *shared: Any, combine: Callable = jnp.sum) -> Any:
        """`function(curve, *shared)`, whose results for parts of the data would `combine` so."""
        return function(self.curve, *shared)

    def survey(self) -> Survey:
        def sizes(curve: Curve) -> Array:
            # Rounding in y is relative, which on the log scale is absolute.
            return curve.whiten(jnp.abs(curve.target) + (self.setting.errors == "log"))

        def extremes(curve: Curve) -> list[Array]:
            return maxima([jnp.abs(sizes(curve)), jnp.where(curve.used, curve.y, -jnp.inf)])

        def totals(curve: Curve, size: Array, top: Array) -> list[Array]:
            # Measured from one of the values, the spread takes one pass and loses no digits.
            offsets = curve.keep(curve.y - top)
            flags = curve.used, broken(curve.data.points, self.setting.rules)
            counted = [flag.astype(top.dtype) for flag in flags]
            return sums([*counted, (sizes(curve) * (1 / size)) ** 2, offsets, offsets**2])

        # No result depends on the choice of these two.
        largest, top = lax.stop_gradient(self.over_points(extremes, combine=jnp.max))
        size = jnp.where(largest > 0, largest, 1)
        count, faults, energy, first, second = self.over_points(totals, size, top)
        rounding = epsilon(top.dtype) ** 2 * lax.stop_gradient(energy)
        return Survey(size, count, faults, rounding, second - first**2 / count)

    def residuals(self, params: Sequence[Array] | Array) -> Array:
        return self.curve.residuals(params, self.root)

    def linearize(self, params: Array, scale: Array | None) -> Linearized:
        residual, columns = self.curve.slopes(self.residuals, params)
        return Linearized(columns, residual)

    def level(self, squares: Array) -> Level:
        """The level of a sum of squared residuals."""
        return Level(squares / 2, squares / jnp.maximum(self.dof, 1), self.rounding)

    def products(self, params: Array, scale: Array | None) -> tuple[Array, Level | None]:
        """The inner products of the columns and the residual of `linearize`, and its level."""
        columns, residual, level = self.linearize(params, scale)
        return gram([*columns, residual]), level

    def reduced(self, params: Array, scale: Array | None) -> Linearized:
        """Vectors with those inner products, which may be shorter than the data."""
        return self.linearize(params, scale)

    def expand(self, params: Array, scale: Array | None) -> Quadratic:
        products, level = self.products(params, scale)
        curvature = products[:-1, :-1]
        level = level or self.level(products[-1, -1])
        local = Quadratic(level, products[-1, :-1], curvature, jnp.sqrt(jnp.diagonal(curvature)))
        return self.penalty.added_to_quadratic(local, params) if self.penalty else local

    def factor(self, params: Array, scale: Array | None) -> Any:
        columns, residual, level = self.reduced(params, scale)
        _, upper, norms = factorize(columns, residual)
        gradient = norms * total(upper[:, :-1] * upper[:, -1:], 0)
        level = level or self.level(jnp.square(residual).sum())
        local = Factored(level, gradient, upper[:, :-1].T, upper[:, -1], norms, jnp.ones((), bool))
        return self.penalty.added_to_factored(local, params) if self.penalty else local

    def bend(self, params: Array, step: Array, level: Level) -> Array:
        def squares(curve: Curve, ends: Array, size: Array) -> Array:
            before, after = jax.vmap(curve.linked)(ends)
            change = curve.whiten(after - before, curve.root * (1 / size))
            return jnp.square(self.weigh(params, level) * change).sum()

        bend = self.over_points(squares, jnp.stack([params, params + step]), self.size)
        return bend + self.penalty.bend(params, step) if self.penalty else bend

    def value(self, params: Array) -> Array:
        level = lax.stop_gradient(self.linearize(params, None).level) or self.level(self.rounding)
        (value,) = sums([self.loss(params, level)])
        return value + self.penalty.value(params) if self.penalty else value

    def only_noise(self, params: Array, sound: Array) -> Array:
        # The baseline knows nothing of correlated errors, or of what a penalty or optimiser finds.
        if self.penalty or self.optimise or self.curve.mixing is not None:
            return jnp.zeros((), bool)
        return only_noise(self.curve, params, sound)

    def penalise(self, penalty: Penalty) -> None:
        """The size of the errors still takes a spare point to estimate."""
        status = self.status
        super().penalise(penalty)
        self.status = self.status if self.absolute else status

    def fitted(self, params: Sequence[Array] | Array) -> Array:
        """What the objective depends on the parameters through."""
        return self.residuals(params)

    def influence(self, fitted: Array) -> Array:
        """The derivative of the objective in each of those."""
        return fitted

    def equations(self, params: Array, held: Array) -> Sequence[Array]:
        fitted, columns = self.curve.slopes(self.fitted, params)
        influence = self.influence(fitted)
        return [column * influence for column in columns]

    def hessian(self, params: Array, basis: Array, held: Array) -> Array:
        """Only the slopes of the model need the basis before they are summed, which saves work."""
        if self.reverse_only or len(params) > FEW_PARAMETERS:
            return super().hessian(params, basis, held)
        fitted, columns, bends = triangle(self.fitted, list(params))
        influence, respond = jax.linearize(self.influence, fitted)
        moves = [sum(map(jnp.multiply, columns, direction)) for direction in basis.T]
        second = symmetric(sums([bend * influence for bend in bends]))
        return cross(moves, list(map(respond, moves))) + product(basis.T, product(second, basis))

    def curvature(self, params: Array, basis: Array) -> tuple[Level, Array]:
        columns, residual, level = self.linearize(params, None)
        products = gram([*product(basis.T, jnp.stack(columns)), residual])
        return level or self.level(products[-1, -1]), products[:-1, :-1]

    def differentiable(self, report: dict[str, Array]) -> Self:
        self.curve.bind_safely()
        return self

    def weigh(self, params: Array, level: Level) -> Array | float:
        """What `linearize` multiplies the derivatives of the residuals by."""
        return 1.0

    def loss(self, params: Array, level: Level) -> Array:
        """What each observation adds to the objective."""
        return jnp.square(self.residuals(params)) / 2

    def variance(self, params: Array, level: Level) -> Array:
        """What the inverse curvature is multiplied by to give the covariance."""
        return self.size**-2 if self.absolute else level.unit

    def covariance_root(self, params: Array, level: Level, root: Array) -> Array:
        if self.stderr is None:
            return root * jnp.sqrt(self.variance(params, level))

        def loss_at(move: Array) -> Array:
            return self.loss(params + (root * move).sum(axis=1), level)

        # Along the columns of `root` the curvature is near the identity, whatever the conditioning.
        differentiate = jax.jacrev if self.reverse_only else jax.jacfwd
        origin, spare = jnp.zeros_like(params), jnp.diag((root == 0).all(axis=0))
        if self.stderr == "hessian":
            hessian = differentiate(differentiate(lambda move: loss_at(move).sum()))(origin)
            hessian += self.penalty.in_basis(params, root)[1] if self.penalty else 0
            inverse = singly(lambda h: jnp.linalg.inv(jnp.linalg.cholesky(h)), hessian + spare)
            return root @ inverse.T * jnp.sqrt(self.variance(params, level))
        scores = differentiate(loss_at)(origin)
        # The HC3 form, which keeps its coverage in small samples and at points of high leverage.
        whitened = jnp.stack(self.linearize(params, level.scale).columns).T @ root
        slack = 1 - jnp.square(whitened).sum(axis=1, keepdims=True)
        # A point that the curve must pass through shows none of its noise; the others' stands in.
        pooled = whitened * jnp.sqrt(self.variance(params, level))
        scores = jnp.where(slack > epsilon(slack.dtype) ** 0.5, scores * reciprocal(slack), pooled)
        return root @ singly(lambda rows: jnp.linalg.qr(rows)[1], jnp.vstack([scores, spare])).T

    def statistics(self, params: Array, level: Level) -> dict[str, Array]:
        rss = 2 * level.value * self.size**2
        if self.absolute:
            loglik = -(rss + self.count * math.log(2 * math.pi)) / 2
        else:
            log_variance = jnp.log(2 * level.value / self.count) + 2 * jnp.log(self.size)
            loglik = -self.count * (log_variance + math.log(2 * math.pi) + 1) / 2
        plain = not self.curve.weighted and self.curve.setting.errors == "additive"
        loglik += self.over_points(Curve.log_weight)
        found = self.report(params, rss, rss, loglik, rss if plain else None)
        return found | self.weighting_bias(params, level)

    def weighting_bias(self, params: Array, level: Level) -> dict[str, Array]:
        """For weights by y, the statistic of how many standard errors they have moved the curve.

        A point that falls low gains weight, which acts as an offset of the second order in its
        residual. The bias is the part of those offsets that the parameters can follow.
        """
        if not self.setting.y_power:
            return {}
        residuals, columns = self.curve.slopes(self.residuals, params)
        heights = self.root * (1 if self.setting.errors == "log" else self.curve.y)
        offsets = self.setting.y_power * residuals * self.influence(residuals) * reciprocal(heights)
        followed = factorize(*lax.stop_gradient((columns, offsets)))[1][:, -1]
        variance = self.size**-2 if self.absolute else level.unit
        bias = square_root(total(followed**2) * reciprocal(variance))
        return {"weighting_bias": lax.stop_gradient(bias)}

    def report(
        self,
        params: Array,
        objective: Array,
        rss: Array,
        loglik: Array,
        squares: Array | None = None,
    ) -> dict[str, Array]:
        """The statistics of a curve. `squares` is the unweighted sum of squared residuals of y."""
        if squares is None:
            squares = self.over_points(Curve.plain_squares, params)
        return {
            "objective": objective,
            "loglik": loglik,
            "n_obs": self.count.astype(jnp.int32),
            "rss": rss,
            "rmse": square_root(squares / self.count),
            "r2": jnp.where(
                self.total_squares > 0, 1 - squares * reciprocal(self.total_squares), jnp.nan
            ),
        }


def factorize(columns: Sequence[Array], residual: Array) -> tuple[Array, Array, Array]:
    """QR of the columns scaled to unit length, with the residual carried along: (q, r, lengths)."""
    matrix = jnp.stack(columns)
    norms = norm(matrix)
    basis, upper = orthogonalize(
        jnp.vstack([matrix * reciprocal(norms)[:, None], residual]), len(matrix)
    )
    return basis, upper, norms
