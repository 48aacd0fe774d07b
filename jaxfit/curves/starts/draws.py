"""Drawing candidates for the nonlinear parameters from the data's own scales and spectrum."""

import math
from collections.abc import Sequence
from functools import cached_property, reduce
from typing import Any

import numpy as np

from jaxfit.arrays.backend import Array, finfo, xp
from jaxfit.arrays.columns import (
    as_candidates,
    as_columns,
    as_float,
    pick,
    repeat,
    shared,
    stack,
    width,
)
from jaxfit.arrays.sums import maxima, sums
from jaxfit.curves.starts.outline import Outline, first_above, real_nodes
from jaxfit.curves.starts.sites import Kind, Site, features_of, fractions_of, sharpness, sites_of
from jaxfit.expressions.elementary import exp, log
from jaxfit.expressions.jet import Jet

# The uniform numbers of one parameter: a point, an amount, a sign and a way of using them.
CHOICES = 4
# For each link, the values at which a parameter enters its term as 1, 2 and -1.
_TRIALS = {None: (1, 2, -1), "exp": (0, math.log(2), 0), "log": (math.e, math.e**2, 1 / math.e)}


def uniforms(indices: Array, size: int) -> Array:
    """`size` scattered numbers in (0, 1) for each index, on a new first axis.

    They are a hash of the index: the same for every dataset, with no random state.
    """
    steps = np.array(np.random.default_rng(0).integers(1 << 32, size=size) | 1, np.uint32)
    words = (indices.astype(np.uint32) + np.uint32(1)) * steps.reshape(-1, *[1] * indices.ndim)
    words = (words ^ (words >> 15)) * np.uint32(0x2C1B3C6D)
    return (as_float(words >> 9) + 0.5) / (1 << 23)


def even_choices(count: int, size: int) -> np.ndarray:
    """The choices of so many candidates for `size` parameters, as a Halton sequence.

    The smallest bases, which spread the most evenly, go to the choices that matter most.
    """
    primes = [n for n in range(2, 40 * size) if all(n % k for k in range(2, math.isqrt(n) + 1))]
    ranked = [(0, 0), *((i, 1) for i in reversed(range(size)))]
    ranked += [(i, c) for c in (0, 3, 2) for i in range(size) if (i, c) != (0, 0)]
    if size == 1:
        ranked = [(0, 1), (0, 2), (0, 3), (0, 0)]
    choices, rng = np.zeros((size, CHOICES, count)), np.random.default_rng(0)
    for place, base in zip(ranked, primes, strict=False):
        index, digits = np.arange(count), rng.permutation(base)
        for power in range(1, 13):
            index, digit = np.divmod(index, base)
            choices[place] += (digits[digit] + 0.5 * (power == 12)) / float(base) ** power
    return shared(np.clip(choices, 1e-4, 1 - 1e-4))


class Drawer:
    """Turns uniform numbers into parameters, each of shape `(candidates, datasets)`.

    `signal` is what is still to be explained. Only a frequency or the scale of the output needs
    it. Unless `focused` on it, all else is drawn from x alone, so datasets that share x share that.
    """

    def __init__(self, outline: Outline, signal: Array, focused: bool) -> None:
        self.outline, self.curve, self.structure = outline, outline.curve, outline.spec.structure
        self.sites, self.box = sites_of(self.structure), outline.curve.data.box
        used = (
            outline.used if focused else reduce(xp.logical_and, map(xp.isfinite, self.curve.inputs))
        )
        (self._count,) = sums([used])
        self._signal, chances = signal / maxima([abs(signal)])[0], as_float(used) / self._count
        if focused:
            # Features are sought as often where the signal is as anywhere at all.
            chances = chances + xp.nan_to_num(self._signal**2 / sums([self._signal**2])[0])
        self._chances = xp.cumsum(outline.along_x(chances), 0)
        self._ends = [xp.argmax(xp.where(used, sign * outline.x, -xp.inf), 0) for sign in (-1, 1)]
        low, high = outline.span_of(outline.x, used)
        self._span = high - low

    def draw(self, given: Sequence[Array], choices: dict[int, Array]) -> list[Array]:
        """The nonlinear parameters: as `given`, or if that is NaN, from their `choices` if any."""
        sites = [site for site in self.sites if site.param in choices]
        output = next((site for site in sites if site.kind == Kind.OUTPUT), None)
        if output is None:
            return self._settle(sites, given, choices, 1.0)
        # Parameters such as those of 1 / (a + b x) share one scale, which only y can tell.
        own = choices[output.param]
        heights = [
            xp.ptp(self._read(self._probes(own), values, [output.term])[0], axis=0)
            for values in (self._settle(sites, given, choices, size) for size in (1.0, 2.0))
        ]
        size = _power_law(heights, self._height() * _log_uniform(own[1], 0.3, 3))
        return self._settle(sites, given, choices, size)

    def _settle(self, sites: list[Site], given: Sequence[Array], choices: dict, size: Any) -> list:
        values = [xp.where(xp.isnan(row), 1, row) for row in given]
        for site in sites:
            index, own = self.structure.nonlinear.index(site.param), choices[site.param]
            if site.kind == Kind.OUTPUT:
                value = size * _sign(own[2], 0.25)
            elif site.kind == Kind.UNKNOWN:
                value = self._blind(own, self._height())
            else:
                value = self._at(site, values, own)
            value = xp.where(xp.isfinite(value), value, self._blind(own, 1.0))
            if site.param in fractions_of(self.structure):
                value = xp.where(own[3] < 0.8, own[1], value)
            value = self._inside(value, site.param, own[1])
            values[index] = xp.where(xp.isnan(given[index]), value, given[index])
        return values

    def _at(self, site: Site, values: list[Array], choices: Array) -> Array:
        """The value that gives a site's term the size that it asks for."""
        _, amount, side, mode = choices
        index, probes = self.structure.nonlinear.index(site.param), self._probes(choices)
        trials = [*values[:index], shared(_TRIALS[site.link], float)[:, None], *values[index + 1 :]]
        read = self._read(probes[:, None], trials, [site.term, site.other])
        # A point at which a term is infinite, as a control is under a logarithm, tells of no size.
        telling = xp.isfinite(read[0][:, :1] + read[1][:, :1])
        terms, others = (xp.where(telling, a, xp.where(telling[2], a[2], a[3])) for a in read)
        (one, two, negated), other = terms.swapaxes(0, 1), others[:, 0]
        odd = (one * negated < 0).any(0)
        power = sharpness(self.structure, site)
        # How many times the range of x holds a feature. Peaks much wider than it are all alike.
        stretch = _log_uniform(amount, 0.7 if power > 1 else 0.2, self._count)

        def unlink(size: Array, sign: Any) -> Array:
            signed = xp.where(odd, size * sign, size)
            return signed if site.link is None else log(size) if site.link == "exp" else exp(signed)

        spreads = [xp.ptp(term, axis=0) for term in (one, two)]
        if site.kind == Kind.BALANCE and power > 1:
            # A width, as in 1 + (d / w)^2 or d^2 + w^2, where one side outgrows the other.
            if self.structure.varies(site.term):
                return unlink(_power_law(spreads, other[0] * stretch**power), 1)
            return unlink(_power_law((one[0], two[0]), xp.ptp(other, axis=0) / stretch**power), 1)
        if site.kind == Kind.BALANCE:
            sign = xp.where(odd, xp.sign(site.cancels * other / one), 1)
            meets = xp.where(other == 0, 0, _power_law((one, two), other) * sign)
            inside = site.param in features_of(self.structure)
            return unlink(*_around(meets, choices, self._count, inside, site.link == "log"))
        if site.kind == Kind.EXPONENT:
            size = _log_uniform(amount, 0.2, 6) * xp.where(mode < 0.2, stretch + 1, 1)
            return unlink(_power_law((one[0], two[0]), size), _sign(side, 0.3))
        if site.kind == Kind.BASE:
            size = exp(_sign(side, 0.5) * stretch / xp.ptp(other, axis=0))
            return unlink(_power_law((one[0], two[0]), size), 1)
        if site.kind == Kind.ANGLE:
            # Beside a phase that cannot follow, the negated frequency is another wave.
            sign = 1 if site.other == site.term else _sign(side, 0.5)
            return unlink(_power_law(spreads, self._turn(choices)), sign)
        if power > 1:
            return unlink(_power_law(spreads, stretch**power), _sign(side, 0.1))
        # Either the term changes by some widths over the data, or it is about one at some point.
        across = _power_law(spreads, stretch * xp.where(mode < 0.15, stretch, 1))
        there = _power_law((one[2], two[2]), _log_uniform(amount, 0.3, 5))
        scales = abs(log(spreads[1] / spreads[0])) > 0.01
        return unlink(xp.where((mode < 0.6) & scales, across, there), _sign(side, 0.35))

    @cached_property
    def _spectrum(self) -> tuple[Array, Array]:
        """The cumulative chances of the frequencies, which favour the signal's, and their step."""
        transform, step = self.outline.spectrum(self._signal, 4)
        # Up to the Nyquist frequency of the mean spacing, and more rarely to four times that.
        share = shared(np.where(np.arange(len(transform)) <= len(transform) // 4, 1, 0.2))
        return xp.cumsum(xp.square(transform.real**2 + transform.imag**2) * share, 0), step

    def _turn(self, choices: Array) -> Array:
        """The angle that a wave turns through over the data."""
        peaks, step = self._spectrum
        spectral = (as_float(_sample(peaks, choices[0])) + choices[1] - 0.5) * step * self._span
        # A few points at uneven x can tell apart waves far shorter than their mean spacing.
        most = np.pi * xp.maximum(self._count, 32)
        return xp.where(choices[3] < 0.75, spectral, _log_uniform(choices[1], 0.2, most))

    def _height(self) -> Array:
        low, high = self.outline.span_of(self.outline.y)
        return xp.where(high > low, high - low, abs(high))

    def _blind(self, choices: Array, height: Any) -> Array:
        """A value of the size of x, its inverse, a height or one, for a parameter with no site."""
        size = _log_uniform(choices[1], 0.02, 5) * _sign(choices[2], 0.2)
        value = pick(self.outline.x, self._point(choices[0]))
        for k, option in enumerate(
            [2 * size, height * size, 0.2 / (self._span * size), self._span * size]
        ):
            value = xp.where(choices[3] < (4 - k) / 5, option, value)
        return value

    def _inside(self, value: Array, param: int, amount: Array) -> Array:
        if self.box is None:
            return value
        lower, upper = self.box.lower[param], self.box.upper[param]
        mirrored = xp.where(value < lower, lower + (lower - value), upper - (value - upper))
        value = xp.where((value >= lower) & (value <= upper), value, mirrored)
        inside = (value >= lower) & (value <= upper)
        return xp.where(inside, value, lower + amount * (upper - lower))

    def _point(self, uniform: Array) -> Array:
        rank, by_x = _sample(self._chances, uniform), self.outline.by_x
        return rank if by_x is None else pick(by_x, rank)

    def _probes(self, choices: Array) -> Array:
        """The two ends of the data, a point that the draw chose, and another."""
        return stack([*self._ends, *self._point(stack([choices[0], 1 - choices[0]]))])

    def _read(self, probes: Array, nonlinear: list[Array], nodes: list[int]) -> list[Array]:
        """The values of some nodes at a few points, for candidates along any further axes."""
        curve, program, structure = self.curve, self.structure.program, self.structure
        # A parameter that the nodes do not see must not keep the datasets from sharing them.
        seen = set().union(*map(structure.free_in, nodes))
        given = {p: row for p, row in zip(structure.nonlinear, nonlinear, strict=True) if p in seen}
        count = width(probes, given, curve.model, curve.data.fixed)
        axes = np.broadcast_shapes(probes.shape[1:-1], *(row.shape[:-1] for row in given.values()))
        many = math.prod(axes)

        def flat(array: Array, lead: tuple[int, ...] = ()) -> Array:
            whole = xp.broadcast_to(array, (*lead, *axes, count))
            return as_columns(whole.reshape(*lead, many, count), count)

        one = xp.ones(1, finfo().dtype)
        params = [flat(given[p]) if p in given else one for p in range(len(structure.layout.free))]
        fixed, consts = repeat((curve.data.fixed, curve.data.consts), many)
        params, lead = structure.layout.merge(params, fixed), (len(probes),)
        if program.pointwise:
            inputs = [flat(pick(x, probes), lead) for x in curve.inputs]
            found = real_nodes(Jet(program, inputs, consts), params, nodes)
        else:
            # Any other choice of nodes would be another function to compile.
            every = sorted({node for site in self.sites for node in (site.term, site.other)})
            whole = real_nodes(repeat(curve.model, many), params, every)
            found = [whole[every.index(node)] for node in nodes]
            found = [pick(array, flat(probes, lead) % len(array)) for array in found]
        return [a.reshape(*lead, *axes, count) for a in as_candidates(found, many, count)]


def _around(
    meets: Array, choices: Array, count: Array, inside: bool, logarithms: bool
) -> tuple[Array, Array]:
    """(size, sign) for meeting the other term within the data or beyond, or being as big.

    A place that is expected `inside` the data is seldom drawn in the other ways. Among
    `logarithms` zero depends on the units, so there a like size is a like number under them.
    """
    (first, last, chosen, _), (_, amount, side, mode) = meets, choices
    mode = 0.3 + 2 * mode if inside else mode
    within = chosen + (amount - 0.5) * (last - first) / count
    reach = _sign(side, 0.5) * (last - first) * _log_uniform(amount, 0.01, 10)
    beyond = xp.where(side < 0.5, first, last) + reach
    factor = _log_uniform(amount, 0.03, 20)
    alike = chosen + log(factor) if logarithms else chosen * factor * _sign(side, 0.7)
    value = xp.where((mode < 0.35) | (first == last), alike, xp.where(mode < 0.55, beyond, within))
    value = xp.where(xp.isfinite(value), value, alike)
    return abs(value), xp.sign(value)


def _power_law(at_one_and_two: Sequence[Array], wanted: Array) -> Array:
    """Where a power of a positive value, known at one and at two, has the size wanted."""
    one, two = map(abs, at_one_and_two)
    ratio = abs(wanted) / one
    # A mere multiple keeps every digit, which a location on an axis of timestamps needs.
    return xp.where(two == 2 * one, ratio, exp(log(ratio) * math.log(2) / log(two / one)))


def _sample(cumulative: Array, uniform: Array) -> Array:
    return first_above(cumulative, uniform * cumulative[-1])


def _log_uniform(uniform: Array, low: float, high: Any) -> Array:
    return low * exp(uniform * xp.log(as_float(high / low)))


def _sign(uniform: Array, negative: float) -> Array:
    return as_float(xp.where(uniform < negative, -1, 1))
