"""Start values for the built-in models, read off the data.

A guess lists a few candidates for the nonlinear parameters. The linear ones are solved for, and
the candidate that then fits best is the start.
"""

import math
from collections.abc import Callable
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from jaxfit.arrays.backend import Array, xp
from jaxfit.arrays.columns import as_float, pick
from jaxfit.arrays.sums import sums
from jaxfit.curves.starts.outline import Outline
from jaxfit.expressions.elementary import exp, log

Guess = Callable[[Outline], list[dict[str, Any]]]

# A Gaussian's full width at half its height, in standard deviations.
FWHM = 2 * math.sqrt(2 * math.log(2))


class Peak(NamedTuple):
    """A rough peak or dip."""

    centre: tuple[Array, ...]
    """For each predictor."""
    share: Array
    """Marks the points beyond half its height."""


def _peaks(outline: Outline, inputs: list[Array], y: Array, used: Array) -> list[Peak]:
    """The highest peak and the deepest dip."""
    low, high = outline.span_of(y, used)
    found, inverse = [], 1 / (high - low)
    for height in ((y - low) * inverse, (high - y) * inverse):
        top = xp.where(used, xp.maximum(height - 0.8, 0), 0)
        weight, *moments = sums([top, *(top * x for x in inputs)])
        found.append(Peak(tuple(m / weight for m in moments), used & (height > 0.5)))
    return found


def peak(centre: str, **widths: float) -> Guess:
    """For a peak or dip. Each named width is that multiple of the full width at half height."""

    def guess(outline: Outline) -> list[dict[str, Any]]:
        x, y = outline.sort(outline.x), outline.sort(outline.y)
        smooth = (outline.neighbours(y, -1) + 2 * y + outline.neighbours(y, 1)) / 4
        peaks, spacing = _peaks(outline, [x], smooth, outline.present), outline.spacing(x)
        fulls = sums([spacing * found.share for found in peaks])
        return [
            {centre: found.centre[0], **{name: full * factor for name, factor in widths.items()}}
            for found, full in zip(peaks, fulls, strict=True)
        ]

    return guess


def spot(outline: Outline) -> list[dict[str, Any]]:
    """For a round spot: its width from the share of the points above half its height."""
    inputs = list(map(outline.curve.keep, outline.curve.inputs))
    (left, right), (bottom, top) = map(outline.span_of, inputs)
    cell = (right - left) * (top - bottom) / (xp.sqrt(outline.count) - 1) ** 2
    return [
        {
            "x0": found.centre[0],
            "y0": found.centre[1],
            "sigma": 2 * xp.sqrt(sums([found.share])[0] * cell / np.pi) / FWHM,
        }
        for found in _peaks(outline, inputs, outline.y, outline.used)
    ]


def density(outline: Outline) -> list[dict[str, Any]]:
    """For a Gaussian of unit area, whose height gives its width too."""
    (first, _), (_, high) = peak("M", S=1 / FWHM)(outline), outline.span_of(outline.y)
    return [first, {"M": first["M"], "S": 1 / (math.sqrt(2 * math.pi) * high)}]


def density_through_top(outline: Outline, uniform: Array) -> dict[str, Array]:
    """One that passes through the highest point. With no free height, few other draws come near."""
    top, z = xp.argmax(xp.where(outline.used, outline.y, -xp.inf), 0), 6 * uniform - 3
    widths = exp(-z * z / 2) / (math.sqrt(2 * math.pi) * pick(outline.y, top))
    return {"S": widths, "M": pick(outline.x, top) - z * widths}


def _log_slope(outline: Outline, x: Array) -> Array:
    """The slope of ln |y| against x, weighted so that values lost in the noise do not count."""
    low, high = outline.span_of(outline.y)
    share = outline.y / xp.where(high > -low, high, low)
    usable = outline.used & (share > 0) & xp.isfinite(x)
    x = xp.where(usable, x - outline.span_of(x, usable)[1], 0)
    weight, logs = xp.where(usable, share**3, 0), log(xp.where(usable, share, 1))
    w, wx, wxx, wy, wxy = sums(
        [weight, weight * x, weight * x * x, weight * logs, weight * x * logs]
    )
    return (w * wxy - wx * wy) / (w * wxx - wx**2)


def power(outline: Outline) -> list[dict[str, Any]]:
    return [{"B": _log_slope(outline, log(outline.x))}]


def natural_exponential(outline: Outline) -> list[dict[str, Any]]:
    return [{"B": _log_slope(outline, outline.x)}]


def exponential(outline: Outline) -> list[dict[str, Any]]:
    return [{"B": exp(_log_slope(outline, outline.x))}]


def _lengths(outline: Outline, count: int) -> list[Array]:
    """Lengths in even ratios, from near the first step in x to beyond its whole range."""
    # From every x, whether or not its y is missing, so that a batch can share the result.
    known = xp.isfinite(outline.x)
    low, high = outline.span_of(outline.x, known)
    shortest = outline.span_of(outline.x, known & (outline.x > low))[0] - low
    shortest = xp.clip(2 * shortest, (high - low) * 1e-4, (high - low) / 16)
    return [shortest * (1.5 * (high - low) / shortest) ** (k / (count - 1)) for k in range(count)]


def decay(outline: Outline) -> list[dict[str, Any]]:
    lengths = _lengths(outline, 6)
    return [{"tau": tau} for tau in (*lengths, -lengths[2], -lengths[4])]


def two_decays(outline: Outline) -> list[dict[str, Any]]:
    return [{"tau1": fast, "tau2": slow} for fast, slow in combinations(_lengths(outline, 6), 2)]


def saturation(outline: Outline) -> list[dict[str, Any]]:
    return [{"km": length} for length in _lengths(outline, 6)]


def _steps(outline: Outline, x: Array, height: Array) -> list[tuple[Array, Array]]:
    """(midpoint, slope) of a rising and a falling logistic step, from the areas under `height`.

    The area under a unit step gives where it is, and that under u (1 - u) one over its slope.
    """
    usable = outline.used & xp.isfinite(x)
    low, high = outline.span_of(x, usable)
    spacing = outline.spacing(outline.sort(xp.clip(x, low, high)))
    height = outline.sort(xp.clip(height, 0, 1))
    length, area, soft = sums([spacing, spacing * height, spacing * height * (1 - height)])
    area, soft = area * (high - low) / length, xp.maximum(soft, length / outline.count / 4)
    return [(high - area, 1 / soft), (low + area, -1 / soft)]


def logistic(outline: Outline) -> list[dict[str, Any]]:
    low, high = outline.span_of(outline.y)
    share = outline.y / xp.where(high > -low, high, low)
    # The largest value is the plateau plus noise, or else the data stop short of the plateau.
    steps = [step for top in (0.96, 1.8) for step in _steps(outline, outline.x, share / top)]
    return [{"B": slope, "C": slope * middle} for middle, slope in steps]


def dose_response(outline: Outline) -> list[dict[str, Any]]:
    low, high = outline.span_of(outline.y)
    steps = _steps(outline, log(outline.x), (outline.y - low) / (high - low) * 1.06 - 0.03)
    return [{"ec50": exp(middle), "hill": slope} for middle, slope in steps]


def weibull(outline: Outline) -> list[dict[str, Any]]:
    """Read the curve as a density, and match the mean and spread of ln x."""
    low, high = outline.span_of(outline.y)
    x, share = outline.sort(outline.x), outline.sort(outline.y) / xp.where(high > -low, high, low)
    usable = (x > 0) & (share > 0.05)
    largest = outline.span_of(outline.x)[1]
    mass = xp.where(usable, share * outline.spacing(x), 0)
    logs = log(xp.where(usable, x / largest, 1))
    weight, first, second = sums([mass, mass * logs, mass * logs**2])
    shape = math.pi / xp.sqrt(6 * (second / weight - (first / weight) ** 2))
    scale = largest * exp(first / weight + np.euler_gamma / shape)
    # Data that stop before the tail understate both the scale and the spread.
    return [{"a": scale * a, "b": shape * b} for a, b in ((1, 1), (1, 0.75), (1.5, 0.65))]


def _wave(outline: Outline) -> tuple[Array, Array, Array]:
    """The angular frequency of the strongest wave, its phase at x = 0, and the range of x."""
    transform, step = outline.spectrum(
        outline.centred / outline.span_of(abs(outline.centred))[1], 1
    )
    # Nothing has a phase at the two ends, zero and the Nyquist frequency.
    strongest = xp.argmax(transform.real[1:-1] ** 2 + transform.imag[1:-1] ** 2, 0) + 1
    low, high = outline.span_of(outline.x)
    frequency = as_float(strongest) * step
    phase = xp.angle(pick(transform, strongest)) + np.pi / 2 - frequency * low
    return frequency, phase - 2 * np.pi * xp.round(phase / (2 * np.pi)), high - low


def sinusoid(outline: Outline) -> list[dict[str, Any]]:
    frequency, phase, span = _wave(outline)
    if outline.spec.structure.phases:
        return [{"B": frequency, "C": phase}]
    # A set phase pulls the best frequency off the spectrum's peak, and gives its sign a meaning.
    return [{"B": sign * frequency + turn / span} for sign in (1, -1) for turn in (-2, 0, 2)]


def damped_sinusoid(outline: Outline) -> list[dict[str, Any]]:
    frequency, phase, span = _wave(outline)
    return [{"decay": decays / span, "omega": frequency, "phase": phase} for decays in (1, 3, 9)]
