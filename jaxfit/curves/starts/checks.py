"""Judging a curve by its residuals: is it only a local optimum, or are the data only noise?"""

from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from jaxfit.arrays.backend import Array, barrier, xp
from jaxfit.arrays.columns import as_candidates, as_columns, as_float, repeat, shared, stack, width
from jaxfit.arrays.linalg import apply, diag, diagonal, eliminate, reciprocal
from jaxfit.arrays.loops import for_each
from jaxfit.arrays.sums import all_of, any_of, gram, greatest, maxima, sums, total
from jaxfit.curves.builtin import by_name, lone_builtin
from jaxfit.curves.curve import Params
from jaxfit.curves.starts.outline import Outline, real_nodes, shifted
from jaxfit.curves.starts.projection import Projection, project_out, rows
from jaxfit.curves.starts.sites import fractions_of, peaks_of, switches_of, unlike_peaks
from jaxfit.curves.structure import MOVES_VALUES, SUMS
from jaxfit.solver.local import is_exact

# The standard deviations at which residuals are not noise, which a normal score exceeds once in
# 2,000 times. A false alarm costs a search, which is as much as a hundred fits.
_ALARM = 3.3
# The variances that a curve must explain to be a signal. The best peak in 64 values of noise
# explains as many about once in a hundred times.
_SIGNAL = 18
# One rate has too little choice to find much in noise, so a sound fit's errors mean what they say.
# It is given up only if it explains less than two standard errors.
_SIGNAL_OF_ONE = 4
# Below this many, noise may have shaped a curve, so that another basin could be better.
_CLEAR_SIGNAL = 60
# At uneven x, a wave of a wrong frequency can take up most of a true one.
_CLEAR_WAVE = 200
# The variances that a step up or down for some stretch may explain, beyond the most that is usual.
_STRETCH = 12
# With fewer spare points than this, a pattern would not show.
_FEW_POINTS = 12
# With fewer points, in all or for each nonlinear parameter, a missed curve could pass for noise.
_FEWEST_POINTS, _POINTS_PER_PARAMETER = 32, 10
# The cosines between two peaks beyond which they may stand for others: a dip that shapes a hump,
# or a narrow peak on the shoulder of a wide one.
_ENTANGLED = -0.2, 0.4
# Residuals below this share of what the strongest term explains are a mere imperfection.
_SLIGHT = 0.05
# The most steps of a grid that are looked for between the closest points.
_FINEST = 8
# The chance of a wrong basin that is put up with, to spare a small dataset its search.
_CHANCE = 3e-5
# What these make of x rises and falls a few times only. A wave or a sawtooth can look like noise.
_GENTLE = MOVES_VALUES | SUMS | {
    *("input", "mul", "div", "integer_pow", "pow", "square", "sqrt", "rsqrt", "abs", "max", "min"),
    *("exp", "expm1", "log", "log1p", "log_size", "tanh", "logistic", "atan", "erf", "erfc"),
    *("lt", "le", "gt", "ge", "select_n"),
}  # fmt: skip


def is_white(series: Array, count: Array, fitted: int = 0, waves: bool = False) -> Array:
    """Whether neighbours are as unrelated as in noise, which fails once or twice in 1,000 times.

    The series is in order of x, with `count` values and then zeros. It is what a fit of `fitted`
    parameters has left. With `waves`, neighbours that are opposite count as readily as like ones.
    """
    # A wave of four points to the cycle shows only between second neighbours.
    lagged = [series * shifted(series, lag) for lag in (1, 2)[: 1 + waves]]
    mean, squares, *products = sums([series, series**2, *lagged])
    # A quantile's residuals are not centred on zero.
    offset, root = mean**2 / count, xp.sqrt(count)
    # Fitting makes neighbouring residuals less alike, which would hide a pattern.
    scores = (stack(products) - offset) / (squares - offset) * root + fitted / root
    return all_of((scores < _ALARM) & (scores > -(1 if waves else 2) * _ALARM))


class Pattern(NamedTuple):
    """What the residuals of a fit look like."""

    structured: Array
    """Whether they may be more than noise."""
    weak: Array
    """Whether the curve explains so little that noise could have shaped it."""
    left: Array
    """Their share of the variance."""


def residual_pattern(outline: Outline, residuals: Array) -> Pattern:
    """Judge the weighted residuals of a fit."""
    size, waves = len(outline.spec.layout.free), bool(outline.spec.structure.angles)
    residuals, weights, spare = barrier(residuals), outline.root**2, outline.count - size
    centred = weights * outline.centred
    squares, weight, first, second = sums(
        [residuals**2, weights, centred, centred * outline.centred]
    )
    variation = second - first**2 / weight
    white = is_white(outline.sort(residuals), outline.count, size, waves)
    structured = ~is_exact(squares, outline.rounding) & (~white | (spare < _FEW_POINTS))
    weak = (variation - squares) * spare < (_CLEAR_WAVE if waves else _CLEAR_SIGNAL) * squares
    return Pattern(structured, weak, squares / variation)


def is_doubtful(outline: Outline, params: Array) -> Array:
    """Whether an optimum may be only a local one."""
    builtin = lone_builtin(outline.spec)
    structured, weak, left = residual_pattern(outline, outline.residuals(params))
    if builtin and builtin.simple:
        # The chance that a wrong basin comes so close is about that share to half the spare points.
        structured &= ~(left <= xp.minimum(0.01, _CHANCE ** (2 / (outline.count - len(params)))))
    doubted = structured | weak | sparse_wave(outline) | is_spurious(outline, params)
    doubted |= _has_a_break(outline, params) | bool(unlike_peaks(outline.spec.structure))
    if len(outline.spec.structure.terms) > 1:
        doubted |= judge_terms(outline, params).doubtful
    for fraction in fractions_of(outline.spec.structure):
        doubted |= (params[fraction] < 0) | (params[fraction] > 1)
    if builtin and builtin.doubtful:
        doubted |= builtin.doubtful(outline, by_name(outline, params))
    return doubted


def _has_a_break(outline: Outline, params: Array) -> Array:
    """Whether the formula changes among the points. Each gap between them is then a basin."""
    switches, found = switches_of(outline.spec.structure), xp.zeros(1, bool)
    nodes = sorted(set().union(*switches))
    if not nodes:
        return found
    values = real_nodes(outline.curve.model, outline.curve.merged(params), nodes)
    for switch in switches:
        difference = reduce(xp.subtract, [values[nodes.index(node)] for node in switch])
        if len(difference) == len(outline.x):
            low, high = outline.span_of(difference)
            found = found | ((low < 0) & (high > 0))
    return found


def sparse_wave(outline: Outline) -> Array:
    """Whether the points are so few that waves of many frequencies pass close to them all."""
    if not outline.spec.structure.angles:
        return xp.zeros(1, bool)
    places = outline.count
    if len(outline.curve.inputs) == 1:
        # A repeat at the same x does nothing to tell one frequency from another.
        x = outline.sort(outline.x)
        places = 1 + sums([outline.neighbours(x, 1) != x])[0]
    return places - len(outline.spec.layout.free) < _FEW_POINTS


class Terms(NamedTuple):
    """How each term of a sum fares."""

    strengths: Array
    """The variances that it explains, beyond what the others could to first order."""
    sizes: Array
    """The variances that it explains by itself."""
    misfits: Array
    """The mean square of the residuals where it lies."""
    scales: Array
    """For each parameter, the change that would alter its term by as much as there is of it."""
    doubtful: Array
    """Whether one is so faint that it might serve better elsewhere, or two peaks are entangled."""


def judge_terms(outline: Outline, params: Array) -> Terms:
    terms, size = outline.spec.structure.terms, len(params)
    values, columns = outline.curve.slopes(params)
    residuals, columns = outline.weigh(values - outline.y), list(map(outline.weigh, columns))
    shapes = [sum((params[i] * columns[i] for i in term.heights), 0 * residuals) for term in terms]
    overlaps, misfits = gram(shapes), stack(sums([xp.square(a * residuals) for a in shapes]))
    energies = diagonal(overlaps)
    largest = stack(maxima([abs(column) for column in columns]))
    columns = [a * factor for a, factor in zip(columns, reciprocal(largest), strict=True)]
    products = gram([*columns, residuals])
    noise = xp.maximum(products[-1, -1], outline.rounding) / xp.maximum(outline.count - size, 1)

    # Each term is regressed on the derivatives in the parameters of all the others.
    count, many = width(products), len(terms)
    scaled = shared([[i in term.heights for term in terms] for i in range(size)])
    own = shared([[i in term.heights + term.params for term in terms] for i in range(size)])
    heights = as_columns(xp.where(scaled, (params * largest)[:, None], 0), count)
    matrix = repeat(products[:-1, :-1], many)
    right = apply(matrix, heights)
    shares, _ = eliminate(matrix, right[:, None], as_columns(~own, count))
    strengths = as_candidates(total(right * (heights - shares[:, 0])), many, count) / noise
    scales = xp.sqrt(total(xp.where(own, energies, 0), 1) / diagonal(products)[:-1]) / largest
    peaks = shared([term.heights[0] in peaks_of(outline.spec.structure) for term in terms])
    cosines = xp.where(peaks & peaks[:, None], overlaps - diag(energies), 0)
    cosines = cosines / xp.sqrt(energies * energies[:, None])
    entangled = any_of(any_of((cosines < _ENTANGLED[0]) | (cosines > _ENTANGLED[1])))
    doubtful = ~all_of(strengths > _CLEAR_SIGNAL) | entangled
    return Terms(strengths, energies / noise, misfits / energies, scales, doubtful)


def lacks_a_term(outline: Outline, params: Array) -> Array:
    """Whether a term of a sum has no signal, and the residuals hold none that it could have missed.

    They need not be white: no model is perfect, so a slight misfit of the other terms is allowed.
    """
    structured, weak, _ = residual_pattern(outline, outline.residuals(params))
    strengths = judge_terms(outline, params).strengths
    slight = outline.count < _SLIGHT * greatest(strengths)
    return (~structured | slight) & ~weak & any_of(strengths < _SIGNAL)


def of_absent_terms(outline: Outline, params: Array) -> Array:
    """Marks the nonlinear parameters of the terms that are fitted to nothing but noise."""
    structure = outline.spec.structure
    shapes = [{*term.params, *structure.shapes[term.heights[0]]} for term in structure.terms]
    faint = judge_terms(outline, params).sizes < _CLEAR_SIGNAL
    own = shared([[i in shape for i in range(len(params))] for shape in shapes])
    alone = any_of(own & faint[:, None]) & ~any_of(own & ~faint[:, None])
    return alone & lacks_a_term(outline, params)


def is_spurious(outline: Outline, params: Params) -> Array:
    """Whether these parameters are not what the model is meant to take, however well they fit."""
    builtin, structure = lone_builtin(outline.spec), outline.spec.structure
    if builtin and builtin.spurious:
        return builtin.spurious(outline, by_name(outline, params))
    if not structure.angles or len(outline.curve.inputs) > 1:
        return xp.zeros(1, bool)
    # A wave is an alias if it turns by more than half a cycle in each step of the points' grid.
    x = outline.sort(outline.x)
    gaps = outline.neighbours(x, 1) - x
    apart, found = gaps != 0, xp.zeros(1, bool)
    most = np.pi * _steps_in_least_gap(outline, gaps, apart)
    for angle in real_nodes(outline.curve.model, outline.curve.merged(params), structure.angles):
        if len(angle) == len(x):
            angle = outline.sort(angle)
            least, _ = outline.span_of(abs(outline.neighbours(angle, 1) - angle), apart)
            found = found | ((least > most) & (least < xp.inf))
    return found


def _steps_in_least_gap(outline: Outline, gaps: Array, apart: Array) -> Array:
    """Gaps of three and four days lie on a grid of one. Without a grid, the least is the step."""
    ratios = xp.where(apart, gaps * (1 / outline.span_of(gaps, apart)[0]), 0)
    misses = maxima([abs(k * ratios - xp.round(k * ratios)) for k in range(1, _FINEST + 1)])
    # Even x that have been rounded lie on a finer grid too, but barely tell an alias from a wave.
    even = (misses[0] < 0.26) & (outline.count > _FEW_POINTS)
    return as_float(xp.where(even, 1, xp.argmax(stack(misses) < 1e-3, 0) + 1))


def _shows_along_x(spec: Any) -> bool:
    """Whether any signal that a model could fit would show as a stretch of high or low values."""
    program = spec.program
    used = {node.op for index, node in enumerate(program.nodes) if program.inputs_of(index)}
    # The one built-in with a derivative of its own is a peak.
    known = {"custom_jvp_call", "pick"} if lone_builtin(spec) else set()
    return program.pointwise and len(spec.predictors) == 1 and used - known <= _GENTLE


def is_noise(outline: Outline, params: Array, sound: Array, searched: Array) -> Array:
    """The null-model test: neither a fit nor any stretch of the data stands out from the baseline.

    The baseline is what the model can be whatever its nonlinear parameters are: under a peak, the
    constant. Data that do not stand out from it say nothing of those parameters. A descent would
    follow a spike or a slope of the noise for hundreds of iterations, and a search find another.
    """
    spec, structure, count = outline.spec, outline.spec.structure, outline.count
    nonlinear, spare = len(structure.nonlinear), count - len(params)
    simple = sound & (nonlinear == 1)
    basis, left = Projection(outline).beyond(rows(params, structure.nonlinear), structure.baseline)
    # Many models reach a constant only in a limit, or as the sum of two terms. But a rate of zero
    # is a value like any other.
    level = xp.where(simple & (len(structure.heights) == 1), 0, outline.root)
    left = project_out(left, level, basis)[0]

    before, after = sums([left**2, outline.residuals(params) ** 2])
    noise = after / spare
    if spec.absolute:
        known = maxima([outline.root])[0] / maxima([outline.curve.root])[0]
        noise = xp.minimum(noise, known**2)
    gain = (before - after) / noise
    # A fit that is worse than the baseline has more descending to do.
    slight = (spare > 0) & (gain > -0.1) & (gain < xp.where(simple, _SIGNAL_OF_ONE, _SIGNAL))
    # Only a search can rule out a signal that would not show in the residuals.
    would_show = count >= max(_FEWEST_POINTS, _POINTS_PER_PARAMETER * nonlinear)
    slight &= (searched | (would_show & _shows_along_x(spec))) & ~is_exact(before, outline.rounding)
    left = outline.sort(left)
    return slight & is_white(left, count) & _is_level(outline, left)


def _is_level(outline: Outline, series: Array) -> Array:
    """Whether sorted residuals are as light-tailed as normal noise, and as level throughout."""
    root, count, length = outline.sort(outline.root), outline.count, len(series)
    sizes, squares, mean, weight = sums([abs(series), series**2, root * series, root**2])
    # A few tall peaks would swell the root mean square, and hide behind it.
    noise = sizes / count * (np.pi / 2) ** 0.5
    light = (1 - noise / xp.sqrt(squares / count)) / 0.27 * xp.sqrt(count) < _ALARM
    centred = mean**2 < 1e-4 * weight * noise**2

    def widen(power: Any, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        totals, weights, level = state
        variance = weights * xp.where(centred, 1 - weights / weight, 1)
        scores = xp.where(weights < 0.75 * weight, totals**2 * reciprocal(variance), 0)
        # The narrower the stretches, the more there are for chance to choose from.
        usual = 2 * xp.log(xp.maximum(count / (1 << power), 2))
        level = level & (maxima([scores])[0] < (usual + _STRETCH) * noise**2)
        return *(part + xp.roll(part, 1 << power, 0) for part in (totals, weights)), level

    return for_each((length - 1).bit_length(), widen, (root * series, root**2, light))[2]
