"""The local model of a sum of absolute values, minimised exactly by an interior-point method."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxfit.arrays.backend import barrier, epsilon
from jaxfit.arrays.linalg import back_substitute, eliminate, rank_tolerance, reciprocal
from jaxfit.arrays.sums import gram, maxima, sums, total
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
        return jnp.full_like(self.norms, jnp.nan)

    @property
    def residual(self) -> Array:
        return jnp.zeros_like(self.norms)

    @property
    def least_damping(self) -> float:
        return rank_tolerance(self.norms.dtype) ** 2 / 100

    def floor(self, params: Array) -> Array:
        moved = total(jnp.abs(params * self.norms)) * jnp.sqrt(self.level.dispersion)
        return self.level.rounding + epsilon() * (moved + 64 * self.level.value)

    def propose(self, params: Array, ridge: Array, box: Box | None) -> Step:
        size, unit = len(params), self.level.dispersion
        pivots = jnp.diagonal(self.columns)
        inverse = jax.vmap(back_substitute, (None, 0), 1)(
            self.columns.T, jnp.eye(size, dtype=params.dtype)
        )
        # A move of u along the basis, in units of the mean loss, is a step of `to_step @ u`.
        to_step = inverse * (reciprocal(self.norms) * jnp.sqrt(unit))[:, None]
        damped = ridge[:, None] * to_step
        penalty = total(damped[:, :, None] * damped[:, None, :], 0) / unit + jnp.diag(pivots == 0)
        errors = self.errors / unit
        low, high = (jnp.broadcast_to(slope, errors.shape) for slope in (self.low, self.high))
        rows: tuple[Array, ...] = self.basis, errors, low, high
        if box is not None:
            rows = tuple(
                map(jnp.hstack, zip(rows, _walls(to_step, params, box, len(errors)), strict=True))
            )
        move = _interior_point(penalty, *rows)

        target = params + total(to_step * move)
        if box is not None:
            near = jnp.sqrt(epsilon()) * total(jnp.abs(to_step))
            target = jnp.where(target < box.lower + near, box.lower, target)
            target = clip(jnp.where(target > box.upper - near, box.upper, target), box)
        after = errors + total(move[:, None] * self.basis, 0)
        gain = unit * (_loss(errors, low, high) - _loss(after, low, high)).sum()
        undamped = ((ridge <= 0.3 * pivots * self.norms) | (pivots == 0)).all()
        return Step(target, gain, gain, undamped)


def _loss(errors: Array, low: Array, high: Array) -> Array:
    return jnp.maximum(high * errors, low * errors)


def _walls(to_step: Array, params: Array, box: Box, count: int) -> tuple[Array, ...]:
    """The bounds as further errors, free on one side and too steep to pay for on the other."""
    lengths = jnp.sqrt(total(jnp.square(to_step)))
    normals = to_step * reciprocal(lengths)[:, None]
    gaps = jnp.concatenate([box.lower - params, params - box.upper]) * jnp.tile(
        reciprocal(lengths), 2
    )
    remote = ~(gaps > -1e4 * count)
    rows = jnp.where(remote, 0, jnp.vstack([-normals, normals]).T)
    return rows, jnp.where(remote, 0, gaps), jnp.zeros_like(gaps), jnp.full_like(gaps, 1e3 * count)


class _Point(NamedTuple):
    """Errors split into their positive and negative parts, and the room left to each dual."""

    move: Array
    positive: Array
    negative: Array
    above: Array
    below: Array


def _interior_point(penalty: Array, basis: Array, errors: Array, low: Array, high: Array) -> Array:
    """The u that minimises sum(loss(errors + u @ basis)) + u @ penalty @ u / 2.

    Mehrotra's predictor-corrector method. The dual of each error lies between its two slopes.
    """
    rows, count = list(basis), len(errors)
    enough = 16 * epsilon() * count

    def unfinished(state: tuple[_Point, Array, Array]) -> Array:
        return (state[1] > enough) & (state[2] < _ITERATIONS)

    def iterate(state: tuple[_Point, Array, Array]) -> tuple[_Point, Array, Array]:
        point, gap, iterations = state
        up, down = barrier((1 / point.above, 1 / point.below))
        weight = barrier(1 / (point.positive * up + point.negative * down))
        root = jnp.sqrt(weight)
        matrix = gram([root * row for row in rows]) + penalty
        inverse, _ = eliminate(matrix, jnp.eye(len(rows), dtype=errors.dtype))
        dual, split = low + point.below, point.positive - point.negative

        def direction(aim_up: Array | float, aim_down: Array | float) -> tuple[_Point, Array]:
            """Newton's step toward these products of the parts and duals, and its length."""
            pull = barrier(weight * (split - aim_up * up + aim_down * down))
            slope = jnp.stack(sums([row * (dual + pull) for row in rows])) + total(
                penalty * point.move
            )
            move = barrier(-total(inverse * slope))
            change = barrier(weight * total(move[:, None] * basis, 0) + pull)
            positive = (aim_up + point.positive * change) * up - point.positive
            negative = (aim_down - point.negative * change) * down - point.negative
            shrink = jnp.maximum(-positive / point.positive, -negative / point.negative)
            (worst,) = maxima([jnp.maximum(shrink, jnp.maximum(change * up, -change * down))])
            return _Point(move, positive, negative, -change, change), _BOLDNESS / jnp.maximum(
                worst, _BOLDNESS
            )

        def advanced(step: _Point, length: Array) -> tuple[_Point, Array]:
            new = _Point(*(old + length * change for old, change in zip(point, step, strict=True)))
            return new, sums([new.positive * new.above + new.negative * new.below])[0]

        affine, length = direction(0.0, 0.0)
        aim = gap / (2 * count) * (advanced(affine, length)[1] / gap) ** 3
        step = direction(aim - affine.positive * affine.above, aim - affine.negative * affine.below)
        new, new_gap = advanced(*step)
        sound = jnp.isfinite(new_gap + total(new.move))
        return new._replace(move=jnp.where(sound, new.move, point.move)), new_gap, iterations + 1

    # Start each dual at zero where that is inside its range, since then it is nearly feasible.
    below = jnp.where(low < 0, -low, 1 / (1 + jnp.abs(errors)))
    above = high - low - below
    margin = 0.5 / jnp.maximum(above, 1)
    positive, negative = jnp.maximum(errors, 0) + margin, jnp.maximum(-errors, 0) + margin
    start = _Point(jnp.zeros(len(rows), errors.dtype), positive, negative, above, below)
    gap = (positive * above + negative * below).sum()
    return lax.while_loop(unfinished, iterate, (start, gap, jnp.zeros((), jnp.int32)))[0].move
