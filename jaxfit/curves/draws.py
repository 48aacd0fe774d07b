"""Drawing values of the nonlinear parameters from the data's own scales and spectrum."""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxfit.curves.outline import Outline
from jaxfit.curves.sites import Kind, Site, sites_of
from jaxfit.curves.structure import Structure
from jaxfit.expressions.elementary import exp, log
from jaxfit.solver.local import Box

_CHOICES = 4


def uniforms(indices: Array, size: int, dtype: np.dtype) -> Array:
    """Scattered numbers in (0, 1), for each index and each of `size` parameters.

    A hash of the index: the same for every dataset, with no random state.
    """
    rng = np.random.default_rng(0)
    steps = np.array(rng.integers(1 << 32, size=(size, _CHOICES + 1)) | 1, np.uint32)
    words = (indices.astype(np.uint32)[:, None, None] + 1) * steps
    words = (words ^ (words >> 15)) * np.uint32(0x2C1B3C6D)
    return ((words >> 9).astype(dtype) + 0.5) / (1 << 23)


class Drawer:
    """Turns uniform numbers into parameters. `signal` is what is still to be explained."""

    def __init__(
        self, outline: Outline, structure: Structure, box: Box | None, signal: Array
    ) -> None:
        self.outline, self.curve, self.structure, self.box = outline, outline.curve, structure, box
        self.sites = sites_of(structure)
        used, power = outline.used, jnp.square(signal / jnp.abs(signal).max())
        # Features are sought as often where the signal is as anywhere at all.
        self._chances = jnp.cumsum(used / outline.count + jnp.nan_to_num(power / power.sum()))
        self._ends = [jnp.argmax(jnp.where(used, sign * outline.x, -jnp.inf)) for sign in (-1, 1)]
        self._low, self._high = outline.span_of(outline.x)
        low, high = outline.span_of(outline.y)
        self._height = jnp.where(high > low, high - low, jnp.abs(high))
        if any(site.kind == Kind.ANGLE for site in self.sites):
            transform, self._step = outline.spectrum(signal / jnp.abs(signal).max(), 4)
            # Up to the Nyquist frequency of the mean spacing, and more rarely to four times that.
            share = np.where(np.arange(len(transform)) <= len(transform) // 4, 1, 0.2)
            self._peaks = jnp.cumsum(jnp.abs(transform) ** 4 * share.astype(signal.dtype))

    def draw(self, given: Array, choices: Array) -> Array:
        """Values for the nonlinear parameters that are NaN in `given`, from their uniforms."""
        outputs = [site for site in self.sites if site.kind == Kind.OUTPUT]
        if not outputs:
            return self._settle(given, choices, jnp.ones((), given.dtype))
        # Parameters such as those of 1 / (a + b x) share one scale, which only y can tell.
        index, probes = self.structure.nonlinear.index(outputs[0].param), self._probes(choices[0])

        def height(size: Array) -> Array:
            params = self._all(self._settle(given, choices, size))
            return jnp.ptp(self._read(probes, params, [outputs[0].term])[0])

        heights = jax.vmap(height)(jnp.array([1, 2], given.dtype))
        size = _power_law(heights, self._height * _log_uniform(choices[index, 1], 0.3, 3))
        return self._settle(given, choices, size)

    def _settle(self, given: Array, choices: Array, size: Array) -> Array:
        values = jnp.ones_like(given)
        for site in self.sites:
            index = self.structure.nonlinear.index(site.param)
            own = choices[index]
            value = (
                size * _sign(own[2], 0.25)
                if site.kind == Kind.OUTPUT
                else self._at(site, values, own)
            )
            value = jnp.where(jnp.isfinite(value), value, self._blind(own))
            value = jnp.where(
                jnp.isnan(given[index]), self._inside(value, site.param, own[1]), given[index]
            )
            values = jnp.where(np.arange(len(given)) == index, value, values)
        return values

    def _at(self, site: Site, values: Array, choices: Array) -> Array:
        """The value that gives a site's term the size that it asks for."""
        if site.kind == Kind.UNKNOWN:
            return self._blind(choices)
        _, amount, side, mode = choices[:_CHOICES]
        trials = {
            None: (1, 2, -1),
            "exp": (0, math.log(2), 0),
            "log": (math.e, math.e**2, 1 / math.e),
        }
        probes = self._probes(choices)

        def terms_at(value: Array) -> list[Array]:
            params = self._all(values)
            params[site.param] = value
            return self._read(probes, params, [site.term, site.other])

        terms, others = jax.vmap(terms_at)(jnp.array(trials[site.link], values.dtype))
        odd = (terms[0] * terms[2] < 0).any()
        stretch = _log_uniform(amount, 0.2, self.outline.count)

        def unlink(size: Array, sign: Array | int) -> Array:
            signed = size * jnp.where(odd, sign, 1)
            return {None: signed, "exp": log(size), "log": exp(signed)}[site.link]

        if site.kind == Kind.BALANCE:
            ratios = site.cancels * others[0] / terms[0]
            meets = _power_law(terms[:2], others[0]) * jnp.where(odd, jnp.sign(ratios), 1)
            return unlink(
                *_around(jnp.where(others[0] == 0, 0, meets), choices, self.outline.count)
            )
        if site.kind == Kind.EXPONENT:
            return unlink(_power_law(terms[:2, 0], _log_uniform(amount, 0.2, 6)), _sign(side, 0.3))
        if site.kind == Kind.BASE:
            return unlink(
                _power_law(terms[:2, 0], exp(_sign(side, 0.5) * stretch / jnp.ptp(others[0]))), 1
            )
        spreads = jnp.ptp(terms[:2], axis=1)
        if site.kind == Kind.ANGLE:
            # Beside a phase that cannot follow, the negated frequency is another wave.
            sign = 1 if site.other == site.term else _sign(side, 0.5)
            return unlink(_power_law(spreads, self._turn(choices)), sign)
        # Either the term changes by some widths over the data, or it is about one at some point.
        across = _power_law(spreads, stretch * jnp.where(mode < 0.15, stretch, 1))
        there = _power_law(terms[:2, 2], _log_uniform(amount, 0.3, 5))
        size = jnp.where(
            (mode < 0.6) & (jnp.abs(log(spreads[1] / spreads[0])) > 0.01), across, there
        )
        return unlink(size, _sign(side, 0.35))

    def _turn(self, choices: Array) -> Array:
        """The angle that a wave turns through over the data."""
        spectral = (
            (_pick(self._peaks, choices[0]) + choices[1] - 0.5)
            * self._step
            * (self._high - self._low)
        )
        # A few points at uneven x can tell apart waves far shorter than their mean spacing.
        most = np.pi * jnp.maximum(self.outline.count, 32)
        return jnp.where(choices[3] < 0.75, spectral, _log_uniform(choices[1], 0.2, most))

    def _blind(self, choices: Array) -> Array:
        """A value of the size of x, its inverse, y or one, for a parameter with no site."""
        span, x = self._high - self._low, self.outline.x[self._probes(choices)[2]]
        size = _log_uniform(choices[1], 0.02, 5) * _sign(choices[2], 0.2)
        options = jnp.stack([span * size, 0.2 / (span * size), self._height * size, 2 * size, x])
        return options[(choices[3] * len(options)).astype(jnp.int32)]

    def _inside(self, value: Array, param: int, amount: Array) -> Array:
        if self.box is None:
            return value
        lower, upper = self.box.lower[param], self.box.upper[param]
        mirrored = jnp.where(value < lower, lower + (lower - value), upper - (value - upper))
        value = jnp.where((value >= lower) & (value <= upper), value, mirrored)
        return jnp.where(
            (value >= lower) & (value <= upper), value, lower + amount * (upper - lower)
        )

    def _probes(self, choices: Array) -> Array:
        """The two ends of the data, a point that the draw chose, and another."""
        return jnp.stack(
            [*self._ends, _pick(self._chances, choices[0]), _pick(self._chances, 1 - choices[0])]
        )

    def _all(self, nonlinear: Array) -> list[Array]:
        params = [jnp.ones((), nonlinear.dtype)] * len(self.structure.layout.free)
        for param, value in zip(self.structure.nonlinear, nonlinear, strict=True):
            params[param] = value
        return params

    def _read(self, probes: Array, params: Sequence[Array], nodes: Sequence[int]) -> list[Array]:
        """The values of some nodes at a few points."""
        program, data = self.structure.program, self.curve.data
        merged = self.structure.layout.merge(params, data.fixed)
        if program.pointwise:
            return program.bind([x[probes] for x in self.curve.inputs], data.consts, nodes)(merged)
        arrays = program.bind(self.curve.inputs, data.consts, nodes)(merged)
        return [array.real.ravel()[probes % array.size] for array in arrays]


def _around(meets: Array, choices: Array, count: Array) -> tuple[Array, Array]:
    """(size, sign) for meeting the other term within the data or beyond, or being as big."""
    first, last, chosen = meets[:3]
    _, amount, side, mode = choices[:_CHOICES]
    within = chosen + (amount - 0.5) * (last - first) / count
    beyond = jnp.where(side < 0.5, first, last) + _sign(side, 0.5) * (last - first) * _log_uniform(
        amount, 0.01, 10
    )
    alike = chosen * _log_uniform(amount, 0.03, 20) * _sign(side, 0.7)
    value = jnp.where(
        (mode < 0.35) | (first == last), alike, jnp.where(mode < 0.55, beyond, within)
    )
    value = jnp.where(jnp.isfinite(value), value, alike)
    return jnp.abs(value), jnp.sign(value)


def _power_law(at_one_and_two: Array, wanted: Array) -> Array:
    """Where a power of a positive value, known at one and at two, has the size wanted."""
    one, two = jnp.abs(at_one_and_two)
    ratio = jnp.abs(wanted) / one
    # A plain multiple keeps every digit, which a location on an axis of timestamps needs.
    return jnp.where(two == 2 * one, ratio, exp(log(ratio) * math.log(2) / log(two / one)))


def _pick(cumulative: Array, uniform: Array) -> Array:
    return jnp.searchsorted(cumulative[:-1], uniform * cumulative[-1])


def _log_uniform(uniform: Array, low: float, high: Array | float) -> Array:
    return low * exp(uniform * jnp.log(high / low))


def _sign(uniform: Array, negative: float) -> Array:
    return jnp.where(uniform < negative, -1, 1).astype(uniform.dtype)
