"""Variable projection: for any values of the nonlinear parameters, solve for the linear ones."""

from builtins import object as anyone  # PORT
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxfit.arrays.backend import epsilon
from jaxfit.arrays.linalg import eliminate, reciprocal
from jaxfit.arrays.sums import gram, maxima, sums, symmetric, total
from jaxfit.curves.outline import Outline
from jaxfit.curves.structure import Structure
from jaxfit.expressions.elementary import log
from jaxfit.solver.local import Box, Level, Quadratic, clip

# Roundings added to the diagonal, so that columns which depend on each other can be solved for.
_RIDGE = 32


class Projection:
    """Least squares on an outline, as a function of the nonlinear parameters alone."""

    def __init__(
        self, outline: Outline, structure: Structure, box: Box | None, y: Array | None = None
    ) -> None:
        self.outline, self.curve, self.structure = outline, outline.curve, structure
        self.y = outline.y if y is None else y
        self.linear, self.nonlinear = (
            np.array(i, int) for i in (structure.linear, structure.nonlinear)
        )
        self._order = np.argsort(structure.linear + structure.nonlinear)
        self._size = len(structure.linear)
        self.box, self.counts = box, self.curve.setting.errors == "poisson"
        self._box = box and Box(box.lower[self.linear], box.upper[self.linear])
        self.rounding = epsilon() ** 2 * sums([self._weigh(self.y) ** 2])[0]

    def near(self, params: Array) -> "Projection":
        """With the weights that rank curves like this one as the loss would. It may be NaN."""
        if not self.counts:
            return self
        return Projection(Outline(self.curve, params), self.structure, self.box)

    def join(
        self, linear: Sequence[Array] | Array, nonlinear: Sequence[Array] | Array
    ) -> list[Array]:
        both = [*linear, *nonlinear]
        return [both[i] for i in self._order]

    def residuals(self, params: Sequence[Array] | Array) -> Array:
        return self._weigh(self.curve.values(params) - self.y)

    def misfit(self, params: Array) -> Array:
        """The sum of squares, or for counts the deviance, whose weights favour no one curve."""
        if not self.counts:
            return jnp.square(self.residuals(params)).sum()
        y, values = self.y, self.curve.values(params)
        # Least squares may dip below zero, from where the real descent has yet to lift the curve.
        mean = jnp.maximum(values, jnp.minimum(y, 1) / 20)
        terms = mean - y + (mean - values) - y * log(jnp.where(y > 0, mean / y, 1))
        return 2 * self.curve.keep(self.curve.root**2 * terms).sum()

    def solve(self, nonlinear: Array) -> tuple[Array, Array]:
        """All the parameters, and their sum of squares."""
        linear, squares, *_ = self._solve(nonlinear)
        return jnp.stack(self.join(linear, nonlinear)), squares

    def screen(self, candidates: Array, shared: bool) -> Array:
        """The sum of squares of each candidate, infinite where the model is not finite.

        If the candidates and x are `shared` by a batch, its sums are matrix products.
        """
        squares = (
            self._screen_shared(candidates) if shared else jax.vmap(self._solve)(candidates)[1]
        )
        return jnp.where(jnp.isfinite(squares), squares, jnp.inf)

    def expand(self, nonlinear: Array, scale: Array | None) -> Quadratic:
        """The curvature that is left once the linear parameters follow (Kaufman's form)."""
        linear, _, free, columns = self._solve(nonlinear)
        residual, slopes = self.curve.slopes(
            lambda p: self.residuals(self.join(linear, p)), nonlinear
        )
        products, size = gram([*columns, *slopes, residual]), self._size
        left = products[size:, size:]
        if size:
            explained, _ = eliminate(
                self._ridged(products[:size, :size]), products[:size, size:], free
            )
            left = left - total(products[:size, size:, None] * explained[:, None, :], 0)
        squares = products[-1, -1]
        unit = squares / jnp.maximum(self.outline.count - len(self._order), 1)
        norms = jnp.sqrt(jnp.abs(jnp.diagonal(left)[:-1]))
        return Quadratic(
            Level(squares / 2, unit, self.rounding), left[-1, :-1], left[:-1, :-1], norms
        )

    def lift(self, params: Array) -> Array:
        """Raise a curve that dips to zero or below, as far as its linear parameters can do that."""
        if not self._size:
            return params
        values = self.curve.values(params)
        lowest = self.outline.span_of(values)[0]
        floor = self.outline.span_of(self.y, self.curve.used & (self.y > 0))[0] / 4
        raised = Projection(
            self.outline, self.structure, self.box, self.curve.keep(values + floor - lowest)
        )
        return jnp.where(lowest > 0, params, raised.solve(params[self.nonlinear])[0])

    def _weigh(self, vector: Array) -> Array:
        return self.curve.keep(self.outline.root * vector)

    def _basis(self, nonlinear: Array) -> tuple[Array, Sequence[Array]]:
        """The model with its linear parameters at zero, and what each of them multiplies."""
        zeros = jnp.zeros(self._size, nonlinear.dtype)
        if not self._size:
            return self.curve.values(nonlinear), []
        return self.curve.slopes(
            lambda linear: self.curve.values(self.join(linear, nonlinear)), zeros
        )

    def _solve(self, nonlinear: Array) -> tuple[Array, Array, Array | None, list[Array]]:
        offset, columns = self._basis(nonlinear)
        target = self._weigh(self.y - offset)
        if not self._size:
            return nonlinear[:0], sums([target**2])[0], None, []
        columns = [self._weigh(column) for column in columns]
        # exp(k x) in calendar years has a square that overflows.
        shrink = reciprocal(jnp.stack(maxima([jnp.abs(column) for column in columns])))
        columns = [column * factor for column, factor in zip(columns, shrink, strict=True)]
        linear, free = self._coefficients(gram([*columns, target]), shrink)
        # On a high baseline, the sum that the normal equations give has lost every digit.
        left = target - sum(map(jnp.multiply, columns, linear * reciprocal(shrink)))
        return linear, sums([left**2])[0], free, columns

    def _screen_shared(self, candidates: Array) -> Array:
        """Each inner product is an array over the candidates, so the rest is one loop over them."""
        offsets, columns = jax.vmap(self._basis)(candidates)
        undefined = ~jnp.isfinite(jnp.stack([*columns, offsets])).all(axis=0)
        offsets, *columns = (jnp.where(undefined, 0, each) for each in (offsets, *columns))
        shrink = [reciprocal(jnp.abs(column).max(axis=1)) for column in columns]
        columns = [column * factor[:, None] for column, factor in zip(columns, shrink, strict=True)]
        weights, y = self.outline.root**2, self.y
        rows = [[(a * b) @ weights for b in columns[: i + 1]] for i, a in enumerate(columns)]
        energy = jnp.broadcast_to(sums([weights * y**2])[0], len(candidates))
        with_y = [*(column @ (weights * y) for column in columns), energy]

        def with_what_is_left(with_y: list[Array]) -> list[Array]:
            """Those with y less the offset."""
            less = [(column * offsets) @ weights for column in columns]
            own = 2 * offsets @ (weights * y) - offsets**2 @ weights
            less.append(jnp.where(undefined.astype(y.dtype) @ weights > 0, -jnp.inf, own))
            return list(map(jnp.subtract, with_y, less))

        # Most models have no part that a linear parameter does not multiply.
        needed = anyone((offsets != 0).any() | undefined.any())
        rows.append(lax.cond(needed, with_what_is_left, list, with_y))
        if self._box is None or not self._size:
            return _unexplained(rows)
        return jax.vmap(self._unexplained_in_box)(rows, jnp.stack(shrink, axis=1))

    def _unexplained_in_box(self, rows: list[list[Array]], shrink: Array) -> Array:
        products = symmetric([entry for row in rows for entry in row])
        scaled = self._coefficients(products, shrink)[0] * reciprocal(shrink)
        fitted = total(self._ridged(products[:-1, :-1]) * scaled)
        return products[-1, -1] - total(scaled * (2 * products[:-1, -1] - fitted))

    def _coefficients(self, products: Array, shrink: Array) -> tuple[Array, Array | None]:
        """Solve the normal equations within the bounds: the parameters, and which are free."""
        matrix, right, free = self._ridged(products[:-1, :-1]), products[:-1, -1], None
        scaled = eliminate(matrix, right[:, None])[0][:, 0]
        linear = clip(scaled * shrink, self._box)
        if self._box is not None:
            free = linear == scaled * shrink
            held = jnp.where(free, 0, linear * reciprocal(shrink))
            scaled = (
                held + eliminate(matrix, (right - total(matrix * held))[:, None], free)[0][:, 0]
            )
            linear = clip(jnp.where(free, scaled * shrink, linear), self._box)
        return linear, free

    def _ridged(self, matrix: Array) -> Array:
        identity = np.eye(self._size, dtype=matrix.dtype)
        return matrix * (1 + _RIDGE * epsilon() * identity)


def _unexplained(rows: list[list[Array]]) -> Array:
    """The sum of squares that a regression leaves, from the lower triangle of inner products.

    `eliminate` would stack them in small matrices, which XLA is slow to lay out for each candidate.
    """
    while len(rows) > 1:
        (pivot,), *rest = rows
        inverse = reciprocal(pivot * (1 + _RIDGE * epsilon()))
        rows = [
            [
                entry - row[0] * inverse * other[0]
                for entry, other in zip(row[1:], rest, strict=False)
            ]
            for row in rest
        ]
    return rows[0][0]
