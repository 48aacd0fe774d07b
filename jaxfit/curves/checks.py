"""Signs that an optimum may be only a local one."""

from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxfit.arrays.backend import barrier, epsilon
from jaxfit.arrays.sums import gram, maxima, sums
from jaxfit.curves.builtin import BUILTINS
from jaxfit.curves.outline import Outline
from jaxfit.curves.structure import Structure
from jaxfit.solver.diagnosis import inverse_root

# Standard deviations of the correlation between neighbouring residuals. A false alarm costs a
# search, which is as much as a hundred fits.
_ALARM = 2.8
# Noise alone lets a flexible curve explain up to about half this many variances.
_CLEAR_SIGNAL = 60
# At uneven x, a wave of a wrong frequency can take up most of a true one.
_CLEAR_WAVE = 200
# With fewer spare points than this, a pattern would not show.
_FEW_POINTS = 12
# The most steps of a grid that are looked for between the closest points.
_FINEST = 8
# The chance of a wrong basin that is put up with, to spare a small dataset its search.
_CHANCE = 3e-5
# The share of the variance that a start borrowed from another dataset may leave unexplained.
_NEAR = 0.2


class Pattern(NamedTuple):
    """What the residuals of a fit look like."""

    structured: Array
    """Whether they may be more than noise."""
    weak: Array
    """Whether the curve explains so little that noise could have shaped it."""
    left: Array
    """Their share of the variance."""


def residual_pattern(outline: Outline, residuals: Array, size: int, waves: bool) -> Pattern:
    """Judge the weighted residuals of a fit with `size` parameters."""
    ordered, weights = outline.sort(barrier(residuals)), outline.root**2
    # A wave of four points to the cycle shows only between second neighbours.
    lagged = [
        ordered * jnp.pad(ordered[lag:], (0, lag))[: len(ordered)] for lag in (1, 2)[: 1 + waves]
    ]
    centred = weights * outline.centred
    mean, squares, weight, first, second, *products = sums(
        [residuals, residuals**2, weights, centred, centred * outline.centred, *lagged]
    )
    count, spread = outline.count, second - first**2 / weight
    # A quantile's residuals are not centred on zero.
    offset = mean**2 / count
    scores = (jnp.stack(products) - offset) / (squares - offset) * jnp.sqrt(count)
    # Fitting makes neighbouring residuals a little less alike, which is no pattern.
    calm = (
        (scores < _ALARM) & (scores + size / jnp.sqrt(count) > -(1.2 if waves else 2) * _ALARM)
    ).all()
    exact = squares <= 1e4 * count * epsilon() ** 2
    structured = ~exact & (~calm | (count - size < _FEW_POINTS))
    weak = (spread - squares) * (count - size) < (_CLEAR_WAVE if waves else _CLEAR_SIGNAL) * squares
    return Pattern(structured, weak, squares / spread)


def too_close_for_chance(left: Array, spare: Array) -> Array:
    """Whether a simple curve that leaves this share of the variance must be in the right basin.

    The chance that a wrong one comes so close is about that share to half the spare points.
    """
    return left <= jnp.minimum(0.01, _CHANCE ** (2 / spare))


def sparse_wave(outline: Outline, structure: Structure) -> Array:
    """Whether the points are so few that waves of many frequencies pass close to them all."""
    if not structure.angles:
        return jnp.zeros((), bool)
    places = outline.count
    if len(outline.curve.inputs) == 1:
        # A repeat at the same x does nothing to tell one frequency from another.
        x = outline.sort(jnp.where(outline.used, outline.x, jnp.nan))
        places = places - (x[1:] == x[:-1]).sum()
    return places - len(structure.layout.free) < _FEW_POINTS


def faint_term(outline: Outline, structure: Structure, params: Array) -> Array:
    """Whether a sum has a term so unsure of its height that it might serve better elsewhere."""
    # Swapping two terms of one parameter each, as of two decays, gives nothing new.
    if len(structure.heights) < 2 or len(structure.nonlinear) < 3:
        return jnp.zeros((), bool)
    curve, index = outline.curve, np.array(structure.heights)
    residuals, columns = curve.slopes(
        lambda point: curve.keep(outline.root * (curve.values(point) - outline.y)), params
    )
    products = gram([*columns, residuals])
    spreads = jnp.square(inverse_root(products[:-1, :-1], None)[0][index]).sum(axis=1)
    noise = products[-1, -1] / (outline.count - len(params))
    return (params[index] ** 2 < _CLEAR_SIGNAL * spreads * noise).any()


def is_near(outline: Outline, squares: Array) -> Array:
    """Whether a start with this sum of squares leaves little but point-to-point noise."""
    steps = outline.root * (outline.neighbours(outline.y, 1) - outline.y)
    noise, spread = sums([steps**2 / 2, (outline.root * outline.centred) ** 2])
    return squares <= _NEAR * spread + jnp.minimum(1.5 * noise, 0.3 * spread)


def spurious(outline: Outline, structure: Structure, params: Sequence[Array] | Array) -> Array:
    """Whether these parameters are not what the model is meant to take, however well they fit."""
    builtin = BUILTINS.get(outline.curve.setting.builtin or "")
    if builtin is None or builtin.spurious is None:
        return _aliased(outline, structure, params)
    return builtin.spurious(outline, outline.curve.named(params))


def _aliased(outline: Outline, structure: Structure, params: Sequence[Array] | Array) -> Array:
    """Whether some wave turns by more than half a cycle in each step of the points' grid."""
    curve, found = outline.curve, jnp.zeros((), bool)
    if not structure.angles or len(curve.inputs) > 1:
        return found
    merged = structure.layout.merge(params, curve.data.fixed)
    gaps = outline.neighbours(outline.x, 1) - outline.x
    apart = outline.used & (gaps != 0)
    most = jnp.pi * _steps_in_least_gap(outline, gaps, apart)
    for angle in structure.program.bind(curve.inputs, curve.data.consts, structure.angles)(merged):
        if angle.shape == outline.x.shape:
            least, _ = outline.span_of(jnp.abs(outline.neighbours(angle, 1) - angle), apart)
            found = found | ((least > most) & apart.any())
    return found


def _steps_in_least_gap(outline: Outline, gaps: Array, apart: Array) -> Array:
    """Gaps of three and four days lie on a grid of one. Without a grid, the least is the step."""
    ratios = jnp.where(apart, gaps * (1 / outline.span_of(gaps, apart)[0]), 0)
    misses = maxima([jnp.abs(k * ratios - jnp.round(k * ratios)) for k in range(1, _FINEST + 1)])
    # Even x that have been rounded lie on a finer grid too, but barely tell an alias from a wave.
    even = (misses[0] < 0.26) & (outline.count > _FEW_POINTS)
    return jnp.where(even, 1, jnp.argmax(jnp.stack(misses) < 1e-3) + 1).astype(gaps.dtype)
