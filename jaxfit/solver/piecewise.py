"""The local model of a sum of absolute values, minimised exactly by an interior-point method."""

from typing import NamedTuple

from jaxfit.arrays.backend import Array, barrier, epsilon, xp
from jaxfit.arrays.columns import as_float, join, stack
from jaxfit.arrays.linalg import (
    apply,
    back_substitute,
    diag,
    diagonal,
    eliminate,
    identity,
    outer_square,
    rank_tolerance,
    reciprocal,
    transpose,
)
from jaxfit.arrays.loops import iterate
from jaxfit.arrays.sums import all_of, gram, maxima, sums, total
from jaxfit.solver.local import Box, Level, Step, clip

_ITERATIONS = 50
# The share of the way to the boundary that a step may go.
_BOLDNESS = 0.9995


class Piecewise(NamedTuple):
    """The model sum(max(high * e, low * e)) of the linearised errors e, with low < 0 < high.

    The derivatives of the errors are `basis.T @ columns.T * norms * sqrt(level.dispersion)`.
    """

    level: Level
    errors: Array
    basis: Array
    """Orthonormal rows."""
    columns: Array
    norms: Array
    low: Array
    high: Array

    @property
    def gradient(self) -> Array:
        """There is none at a kink, where the optimum lies."""
        return xp.full_like(self.norms, xp.nan)

    @property
    def residual(self) -> Array:
        return xp.zeros_like(self.norms)

    @property
    def least_damping(self) -> float:
        return rank_tolerance() ** 2 / 100

    def floor(self, params: Array) -> Array:
        moved = total(abs(params * self.norms)) * xp.sqrt(self.level.dispersion)
        return self.level.rounding + epsilon() * (moved + 64 * self.level.value)

    def propose(self, params: Array, ridge: Array, box: Box | None) -> Step:
        dispersion, pivots = self.level.dispersion, diagonal(self.columns)
        inverse = back_substitute(transpose(self.columns), identity(len(params)))
        # A move of u along the basis, in units of the mean loss, is a step of `to_step @ u`.
        to_step = inverse * (reciprocal(self.norms) * xp.sqrt(dispersion))[:, None]
        penalty = outer_square(transpose(ridge[:, None] * to_step)) / dispersion
        penalty = penalty + diag(as_float(pivots == 0))
        errors = self.errors / dispersion
        low, high = (xp.broadcast_to(a, (len(errors), len(a))) for a in (self.low, self.high))
        terms = _Terms(self.basis, errors, low, high)
        move = _interior_point(
            terms if box is None else _walled(terms, to_step, params, box), penalty
        )

        target = params + apply(to_step, move)
        if box is not None:
            near = epsilon() ** 0.5 * total(abs(to_step), 1)
            target = xp.where(target < box.lower + near, box.lower, target)
            target = clip(xp.where(target > box.upper - near, box.upper, target), box)
        after = errors + total(move[:, None] * self.basis)
        gain = dispersion * sums([terms.loss(errors) - terms.loss(after)])[0]
        undamped = all_of((ridge <= 0.3 * pivots * self.norms) | (pivots == 0))
        return Step(target, gain, gain, undamped)


class _Terms(NamedTuple):
    """The errors after a move u, `errors + u @ basis`, and the two slopes of the loss of each."""

    basis: Array
    errors: Array
    low: Array
    high: Array

    def loss(self, errors: Array) -> Array:
        return xp.maximum(self.high * errors, self.low * errors)


def _walled(terms: _Terms, to_step: Array, params: Array, box: Box) -> _Terms:
    """With the bounds as further errors, free on one side and too steep to pay for on the other."""
    count, shrink = len(terms.errors), reciprocal(xp.sqrt(total(xp.square(to_step), 1)))
    normals = transpose(to_step * shrink[:, None])
    gaps = join([(box.lower - params) * shrink, (params - box.upper) * shrink])
    remote, zero = ~(gaps > -1e4 * count), xp.zeros_like(gaps[:, :1])
    basis = xp.where(remote, 0, join([-normals, normals], 1))
    walls = basis, xp.where(remote, 0, gaps), zero, zero + 1e3 * count
    return _Terms(*(join(pair, -2) for pair in zip(terms, walls, strict=True)))


class _Point(NamedTuple):
    """Errors split into their positive and negative parts, and the room left to each dual."""

    move: Array
    positive: Array
    negative: Array
    above: Array
    below: Array

    def advanced(self, step: "_Point", length: Array) -> "_Point":
        return _Point(*(old + length * change for old, change in zip(self, step, strict=True)))

    def duality_gap(self) -> Array:
        return sums([self.positive * self.above + self.negative * self.below])[0]


_Iterate = tuple[_Point, Array, Array]
"""A point, its duality gap, and the iterations so far."""


def _interior_point(terms: _Terms, penalty: Array) -> Array:
    """The move u that minimises the sum of the losses, plus u @ penalty @ u / 2."""

    def unfinished(state: _Iterate, *_: object) -> Array:
        return (state[1] > 16 * epsilon() * len(errors)) & (state[2] < _ITERATIONS)

    _, errors, low, high = terms
    # Start each dual at zero where that is inside its range, since then it is nearly feasible.
    below = xp.where(low < 0, -low, 1 / (1 + abs(errors)))
    above = high - low - below
    margin = 0.5 / xp.maximum(above, 1)
    positive, negative = xp.maximum(errors, 0) + margin, xp.maximum(-errors, 0) + margin
    start = _Point(xp.zeros_like(penalty[0]), positive, negative, above, below)
    first = start, start.duality_gap(), xp.zeros(1, xp.int32)
    return iterate(_predict_and_correct, unfinished, first, terms, penalty)[0].move


def _predict_and_correct(state: _Iterate, terms: _Terms, penalty: Array) -> _Iterate:
    """One iteration of Mehrotra's method. The dual of each error lies between its two slopes."""
    (point, gap, iterations), rows = state, list(terms.basis)
    up, down = barrier((1 / point.above, 1 / point.below))
    weight = barrier(1 / (point.positive * up + point.negative * down))
    root = xp.sqrt(weight)
    inverse, _ = eliminate(gram([root * row for row in rows]) + penalty, identity(len(rows)))
    dual, split = terms.low + point.below, point.positive - point.negative

    def direction(aim_up: Array, aim_down: Array) -> tuple[_Point, Array]:
        """Newton's step toward these products of the parts and duals, and its length."""
        pull = barrier(weight * (split - aim_up * up + aim_down * down))
        force = dual + pull
        slope = stack(sums([row * force for row in rows])) + apply(penalty, point.move)
        move = barrier(-apply(inverse, slope))
        change = barrier(weight * total(move[:, None] * terms.basis) + pull)
        positive = (aim_up + point.positive * change) * up - point.positive
        negative = (aim_down - point.negative * change) * down - point.negative
        shrink = xp.maximum(-positive / point.positive, -negative / point.negative)
        (worst,) = maxima([xp.maximum(shrink, xp.maximum(change * up, -change * down))])
        length = _BOLDNESS / xp.maximum(worst, _BOLDNESS)
        return _Point(move, positive, negative, -change, change), length

    affine, length = direction(0.0, 0.0)
    aim = gap / (2 * len(dual)) * (point.advanced(affine, length).duality_gap() / gap) ** 3
    step = direction(aim - affine.positive * affine.above, aim - affine.negative * affine.below)
    new = point.advanced(*step)
    gap = new.duality_gap()
    sound = xp.isfinite(gap + total(new.move))
    return new._replace(move=xp.where(sound, new.move, point.move)), gap, iterations + 1
