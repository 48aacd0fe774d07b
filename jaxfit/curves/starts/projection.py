"""Variable projection: for any values of the nonlinear parameters, solve for the linear ones."""

from collections.abc import Sequence
from itertools import combinations_with_replacement

import numpy as np

from jaxfit.arrays.backend import Array, barrier, epsilon, on_host, xp
from jaxfit.arrays.columns import Batched, as_candidates, as_columns, join, repeat, stack, width
from jaxfit.arrays.linalg import apply, diagonal, eliminate, identity, reciprocal, transpose
from jaxfit.arrays.sums import gram, maxima, product, sums
from jaxfit.curves.curve import Params
from jaxfit.curves.starts.outline import Outline
from jaxfit.expressions.elementary import log
from jaxfit.solver.local import Box, Level, Quadratic, clip

# Roundings added to the diagonal, so that columns which depend on each other can be solved for.
_RIDGE = 32
# On the host, candidates are screened in slices whose arrays have about this many values.
_SLICE = 1 << 16


def rows(array: Array, chosen: Sequence[int]) -> Array:
    """Some entries of a vector of parameters."""
    return array[np.array(chosen, int)]


def limits_of(box: Box | None, chosen: Sequence[int]) -> Box | None:
    """The bounds of some of the parameters."""
    return box and Box(*(rows(end, chosen) for end in box))


def project_out(vector: Array, column: Array, basis: list[Array]) -> tuple[Array, Array]:
    """A vector less its part along what a column adds to an orthonormal basis, and that unit."""
    column = barrier(column * barrier(reciprocal(maxima([abs(column)])[0])))
    for unit in basis:
        column = barrier(column - unit * sums([unit * column])[0])
    squares, overlap = sums([column**2, column * vector])
    inverse = xp.where(squares > epsilon(), 1 / squares, 0)
    share, scale = barrier((overlap * inverse, xp.sqrt(inverse)))
    # A column that is not finite adds nothing.
    column = xp.where(scale > 0, column, 0)
    return barrier((vector - column * xp.where(scale > 0, share, 0), column * scale))


class Projection(Batched):
    """Least squares on an outline, as a function of the nonlinear parameters alone."""

    def __init__(self, outline: Outline) -> None:
        self.outline, self.spec, self.box = outline, outline.spec, outline.curve.data.box
        self.active = None
        """Marks the linear parameters that take part, if not all do. The others are zero."""

    @property
    def linear(self) -> tuple[int, ...]:
        return self.spec.structure.linear

    @property
    def nonlinear(self) -> tuple[int, ...]:
        return self.spec.structure.nonlinear

    def near(self, params: Array) -> "Projection":
        """With the weights that rank curves like this one as the loss would. It may be NaN."""
        if self.spec.errors != "poisson":
            return self
        root = self.outline.weights_for(xp.maximum(self.outline.curve.values(params), 0.2))
        return self.replace(outline=self.outline.replace(root=root))

    def onto(self, y: Array) -> "Projection":
        """The same for other values of y."""
        return self.replace(outline=self.outline.replace(y=self.outline.curve.keep(y)))

    def merge(self, linear: Params | None, nonlinear: Params) -> list[Array]:
        """All the free parameters. Without linear ones, those are zero."""
        both = [*([xp.zeros(1)] * len(self.linear) if linear is None else linear), *nonlinear]
        return [both[i] for i in np.argsort(self.linear + self.nonlinear)]

    def misfit(self, params: Array) -> Array:
        """The sum of squares, or for counts the deviance, whose weights favour no one curve."""
        curve, y = self.outline.curve, self.outline.y
        if self.spec.errors != "poisson":
            return sums([xp.square(self.outline.residuals(params))])[0]
        values = curve.values(params)
        # Least squares may dip below zero, from where the real descent has yet to lift the curve.
        mean = xp.maximum(values, xp.minimum(y, 1) / 20)
        terms = mean - y + (mean - values) - y * log(xp.where(y > 0, mean / y, 1))
        return 2 * sums([curve.keep(curve.root**2 * terms)])[0]

    def solve(self, nonlinear: Array) -> Array:
        """All the parameters."""
        return stack(self.merge(self._solve(nonlinear)[0], nonlinear))

    def expand(self, nonlinear: Array, scale: Array | None) -> Quadratic:
        """The curvature that is left once the linear parameters follow (Kaufman's form)."""
        outline, size = self.outline, len(self.linear)
        linear, free, columns, residual = self._solve(nonlinear)
        slopes = self._slopes(outline.curve.model, self.merge(linear, nonlinear), self.nonlinear)
        products = gram([*columns, *map(outline.weigh, slopes), residual])
        left = products[size:, size:]
        if size:
            explained, _ = eliminate(_ridged(products[:size, :size]), products[:size, size:], free)
            left = left - product(products[size:, :size], explained)
        squares, spare = products[-1, -1], outline.count - size - len(nonlinear)
        level = Level(squares / 2, squares / xp.maximum(spare, 1), outline.rounding)
        return Quadratic(level, left[-1, :-1], left[:-1, :-1], xp.sqrt(abs(diagonal(left)[:-1])))

    def usable(self, params: Array) -> Array:
        """A start within the bounds, and raised above zero if the loss needs that."""
        outline = self.outline
        if self.linear and self.spec.errors != "additive":
            values = outline.curve.values(params)
            lowest = outline.span_of(values)[0]
            floor = outline.span_of(outline.y, outline.used & (outline.y > 0))[0] / 4
            raised = self.onto(values + floor - lowest).solve(rows(params, self.nonlinear))
            params = xp.where(lowest > 0, params, raised)
        return clip(params, self.box)

    def beyond(self, nonlinear: Array, held: Sequence[int]) -> tuple[list[Array], Array]:
        """An orthonormal basis of some linear parameters' columns, and what they leave of y."""
        target = self.outline.y
        if self.spec.structure.offset == frozenset():
            offset = self.outline.curve.values(self.merge(None, nonlinear))
            target = target - xp.where(xp.isfinite(offset), offset, 0)
        return self.without(nonlinear, held, [], self.outline.weigh(target))

    def without(
        self, nonlinear: Array, held: Sequence[int], basis: list[Array], left: Array
    ) -> tuple[list[Array], Array]:
        """A basis and what it leaves, once the columns of some linear parameters have joined it."""
        for column in self._slopes(self.outline.curve.model, self.merge(None, nonlinear), held):
            left, unit = project_out(left, self.outline.weigh(column), basis)
            basis = [*basis, unit]
        return basis, barrier(left)

    def screen(
        self, candidates: Sequence[Array], heights: Sequence[int], basis: list[Array], left: Array
    ) -> tuple[Array, Array]:
        """For each candidate, the sum of squares that some linear parameters leave, and the first.

        The nonlinear parameters are `(candidates, datasets)`, and `basis` and `left` come from
        `beyond`. The sum is infinite where the model is not finite. If the datasets share x and
        the candidates, the model is evaluated once for them all, and the sums are matrix products.
        """
        curve, root = self.outline.curve, self.outline.root
        count, many = width(candidates, curve.model, curve.data.fixed), len(candidates[0])
        weights, vectors = root**2, [root * vector for vector in (*basis, left)]
        size = max(_SLICE // max(curve.length * count, width(left) // 2), 1) if on_host() else many
        slices = (
            [row[first : first + size] for row in candidates] for first in range(0, many, size)
        )
        found = [self._screen(part, heights, count, weights, vectors) for part in slices]
        gains, first = (join(parts) for parts in zip(*found, strict=True))
        squares = sums([left**2])[0] - gains
        return barrier((xp.where(xp.isfinite(squares), squares, xp.inf), first))

    def _screen(
        self, candidates: list, heights: Sequence[int], count: int, weights: Array, vectors: list
    ) -> tuple[Array, Array]:
        curve, many = self.outline.curve, len(candidates[0])
        model, fixed = repeat((curve.model, curve.data.fixed), many)
        params = self.merge(None, [as_columns(row, count) for row in candidates])
        found = self._slopes(model, params, heights, fixed)
        if self.active is not None:
            active = rows(repeat(self.active, many), [self.linear.index(i) for i in heights])
            found = [xp.where(on, column, 0) for on, column in zip(active, found, strict=True)]
        if shaped := bool(self.spec.structure.offset):
            found.append(model.values(self.spec.layout.merge(params, fixed)))
        columns, sizes, faults = [], [], np.False_
        for column in as_candidates(found, many, count):
            finite = xp.isfinite(column)
            column, faults = xp.where(finite, column, 0), faults | ~finite
            sizes.append(abs(column).max(0))
            columns.append(column * reciprocal(sizes[-1]))
        if not columns:
            return (xp.zeros((many, 1)),) * 2

        # The columns' inner products with what is left, and with each other beyond the basis.
        *along, right = ([_inner(column, vector) for column in columns] for vector in vectors)
        matrix = {}
        for i, j in combinations_with_replacement(range(len(columns)), 2):
            whole = _inner(columns[i] * columns[j], weights) * (1 + _RIDGE * epsilon() * (i == j))
            matrix[i, j] = matrix[j, i] = whole - sum(part[i] * part[j] for part in along)
        box = limits_of(self.box, heights)
        ends = (
            [(box.lower[i] * sizes[i], box.upper[i] * sizes[i]) for i in range(len(heights))]
            if box
            else []
        )
        shares = _regress(matrix, right, sizes[-1:] if shaped else [], ends)
        gains = sum(
            share * (2 * right[i] - sum(matrix[i, j] * other for j, other in enumerate(shares)))
            for i, share in enumerate(shares)
        )
        if on_host() and not np.any(faults):
            return gains, shares[0]
        return xp.where(_inner(faults.astype(weights.dtype), weights) > 0, xp.nan, gains), shares[0]

    def _slopes(
        self, model: Array, params: list[Array], among: Sequence[int], fixed: Array = None
    ) -> list[Array]:
        """The model's derivatives in some parameters, without the work for its value."""
        layout, fixed = self.spec.layout, self.outline.curve.data.fixed if fixed is None else fixed
        wanted = tuple((layout.free[i],) for i in among)
        return list(model.derivatives(layout.merge(params, fixed), wanted)) if wanted else []

    def _solve(self, nonlinear: Array) -> tuple[Array, Array | None, list[Array], Array]:
        """The linear parameters, which of them are free, their columns, and the residuals."""
        outline, params = self.outline, self.merge(None, nonlinear)
        if self.spec.structure.offset is None:
            columns, target = self._slopes(outline.curve.model, params, self.linear), outline.y
        else:
            offset, columns = outline.curve.slopes(params, self.linear)
            target = outline.y - offset
        target, columns = outline.weigh(target), list(map(outline.weigh, columns))
        if not columns:
            return nonlinear[:0], None, [], -target
        if self.active is not None:
            columns = [xp.where(on, a, 0) for on, a in zip(self.active, columns, strict=True)]
        # exp(k x) in calendar years has a square that overflows.
        shrink = reciprocal(stack(maxima([abs(column) for column in columns])))
        columns = [column * factor for column, factor in zip(columns, shrink, strict=True)]
        linear, free = self._coefficients(gram([*columns, target]), shrink)
        # On a high baseline, the sum that the normal equations give has lost every digit.
        fitted = sum(map(xp.multiply, columns, linear * reciprocal(shrink)))
        if self.active is not None:
            linear = xp.where(self.active, linear, 0)
        return linear, free, columns, fitted - target

    def _coefficients(self, products: Array, shrink: Array) -> tuple[Array, Array | None]:
        """Solve the normal equations within the bounds: the parameters, and which are free."""
        matrix, right = _ridged(products[:-1, :-1]), products[:-1, -1]
        unbounded = eliminate(matrix, right[:, None])[0][:, 0] * shrink
        if (box := limits_of(self.box, self.linear)) is None:
            return unbounded, None
        linear = clip(unbounded, box)
        free = linear == unbounded
        held = xp.where(free, 0, linear * reciprocal(shrink))
        scaled = eliminate(matrix, (right - apply(matrix, held))[:, None], free)[0][:, 0]
        return clip(xp.where(free, scaled * shrink, linear), box), free


def _ridged(matrix: Array) -> Array:
    return matrix * (1 + _RIDGE * epsilon() * identity(len(matrix)))


def _inner(columns: Array, vector: Array) -> Array:
    """The inner product of each candidate's column with its dataset's vector."""
    if columns.shape[-1] == 1:
        return barrier(xp.matmul(*barrier((transpose(columns[..., 0]), vector))))
    if on_host():
        return np.einsum("pcd,pd->cd", columns, np.broadcast_to(vector, columns[:, 0].shape))
    return sums([columns * vector[:, None]])[0]


def _regress(matrix: dict, right: list[Array], known: list[Array], ends: list) -> list[Array]:
    """Solve normal equations whose last unknown may be `known`, and clip each of the others.

    The entries are separate arrays: XLA is slow to lay out a small matrix for each candidate.
    """
    size, matrix, right = len(right), dict(matrix), list(right)
    unknown = range(size - len(known))
    inverses, shares = [], list(known)
    for k in unknown:
        inverses.append(reciprocal(matrix[k, k]))
        for i in unknown[k + 1 :]:
            factor = matrix[k, i] * inverses[k]
            right[i] = right[i] - factor * right[k]
            matrix.update({(i, j): matrix[i, j] - factor * matrix[k, j] for j in range(i, size)})
    for k in reversed(unknown):
        later = sum(matrix[k, j] * share for j, share in enumerate(shares, k + 1))
        share = (right[k] - later) * inverses[k]
        shares.insert(0, xp.fmin(xp.fmax(share, ends[k][0]), ends[k][1]) if ends else share)
    return shares
