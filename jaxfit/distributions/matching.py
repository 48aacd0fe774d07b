"""The methods of moments and of L-moments."""

import math
from collections.abc import Callable, Sequence
from functools import reduce

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxfit.arrays.backend import epsilon
from jaxfit.arrays.sums import sums, total
from jaxfit.distributions.coordinates import Linked
from jaxfit.distributions.invariants import constant_moments
from jaxfit.distributions.likelihood import SampleProblem
from jaxfit.distributions.ordered import ordered
from jaxfit.distributions.properties import lmoments, moments
from jaxfit.distributions.sample import Sample
from jaxfit.solver.local import Box, Level, Quadratic, clip
from jaxfit.solver.newton import minimize
from jaxfit.solver.objective import Diagnosis
from jaxfit.solver.status import Status
from jaxfit.special.series import log10

_ITERATIONS, _TAMINGS = 100, 12


def sample_moments(sample: Sample, population: bool) -> list[Array]:
    """The mean, standard deviation, skewness and excess kurtosis, with the usual corrections."""
    mean, sd, skewness, kurtosis = sample.shape()
    if population:
        return [mean, sd, skewness, kurtosis]
    n = sample.size
    return [
        mean,
        sd * jnp.sqrt(n / (n - 1)),
        skewness * jnp.sqrt(n * (n - 1)) / (n - 2),
        ((n + 1) * kurtosis + 6) * (n - 1) / ((n - 2) * (n - 3)),
    ]


def sample_lmoments(sample: Sample) -> list[Array]:
    """The unbiased l1 and l2, and the ratios t3 and t4."""
    mean, n = sample.mean(), sample.size
    x, weights = ordered(sample.values - mean, sample.weights)
    x, upto = jnp.where(weights > 0, x, 0), lax.cumsum(weights)

    def within(count: Array, size: int) -> Array:
        """The chance that all of a subsample are among so many of the smallest."""
        return reduce(jnp.multiply, ((count - k) / (n - k) for k in range(size)))

    # Each is the expected largest of a subsample, over its size.
    b0, b1, b2, b3 = sums(
        [x * (within(upto, r) - within(upto - weights, r)) / r for r in (1, 2, 3, 4)]
    )
    spread = 2 * b1 - b0
    return [
        mean + b0,
        spread,
        (6 * (b2 - b1) + b0) / spread,
        (20 * b3 - 30 * b2 + 12 * b1 - b0) / spread,
    ]


class Matching(SampleProblem):
    """As many equations as there are free parameters, solved as least squares."""

    coordinates: Linked

    def _equations(self) -> tuple[Callable[[Array], Array], Array]:
        """By how much some parameters miss each moment, and the rounding in the sum of squares."""
        orders, wanted = self._orders(), self._of_sample()
        unit = jnp.where(wanted[1] > 0, wanted[1], jnp.where(wanted[0] != 0, jnp.abs(wanted[0]), 1))
        units = lax.stop_gradient(
            jnp.stack([unit if k < 2 else jnp.ones_like(unit) for k in orders])
        )
        target = jnp.stack([wanted[k] for k in orders])

        def misses(params: Array) -> Array:
            found = self._of_family(self.coordinates.natives(params), orders[-1] + 1)
            return (jnp.stack([found[k] for k in orders]) - target) / units

        return misses, jnp.square(30 * epsilon() * (1 + jnp.abs(target) / units)).sum()

    def equations(self, params: Array, held: Array) -> list[Array]:
        misses, kept = self._equations()[0], jnp.arange(len(params)) < len(params) - held.sum()
        slopes = jax.jacfwd(misses)(lax.stop_gradient(params))
        slopes = jnp.where(kept[:, None], lax.stop_gradient(slopes), 0)
        return list(slopes.T * jnp.where(kept, misses(params), 0))

    def curvature(self, params: Array, basis: Array) -> tuple[Level, Array]:
        zero = jnp.zeros((), params.dtype)
        return Level(zero, zero, zero), jnp.eye(len(params), dtype=params.dtype)

    def solve(self) -> Diagnosis:
        (misses, rounding), eps = self._equations(), epsilon()
        few = (self.status == Status.OK) & (self.count <= self._orders()[-1])
        self.status = jnp.where(few, Status.TOO_FEW_POINTS, self.status)

        def descend(params: Array, box: Box | None, kept: Array) -> tuple[Array, Level]:
            def expand(params: Array, scale: Array | None) -> Quadratic:
                slopes, miss = jax.jacfwd(lambda p: (misses(p),) * 2, has_aux=True)(params)
                slopes, miss = jnp.where(kept[:, None], slopes, 0), jnp.where(kept, miss, 0)
                curvature = total(slopes[:, :, None] * slopes[:, None, :], 0)
                level = Level(total(miss * miss) / 2, jnp.full_like(rounding, eps**0.6), rounding)
                gradient = total(slopes * miss[:, None], 0)
                return Quadratic(level, gradient, curvature, jnp.sqrt(jnp.diagonal(curvature)))

            end = minimize(expand, params, box, jnp.where(self.status == Status.OK, _ITERATIONS, 0))
            return end.params, end.local.level

        start = self._tamed(self.guess(), lambda params: jnp.isfinite(misses(params)).all())
        params, level, held = self._within_bounds(descend, start)
        if self.coordinates.reciprocals.any():
            # A moment that only rounding tells from that of the infinite value is met there.
            limit = clip(jnp.where(self.coordinates.reciprocals, 0, params), self.box)
            tied = total(misses(limit) ** 2) <= eps**1.5 + rounding
            params, held = jnp.where(tied, limit, params), held | (tied & (limit != params))
        solved = level.value <= eps + 1e4 * rounding
        status = jnp.where(
            solved, jnp.where(held.any(), Status.AT_BOUND, Status.OK), Status.NO_OPTIMUM
        )
        none = jnp.zeros_like(held)
        return Diagnosis(params, level, status, jnp.diag(~held).astype(params.dtype), none, none)

    def _within_bounds(self, descend: Callable, start: Array) -> tuple[Array, Level, Array]:
        """For each parameter that ends on a bound, the highest moment left is given up."""
        index, box = jnp.arange(len(start)), self.box
        if box is None:
            params, level = descend(start, None, index >= 0)
            return params, level, index < 0

        def stage(state: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], Level]:
            params, held = state
            fixed = Box(*(jnp.where(held, params, end) for end in box))
            params, level = descend(params, fixed, index < len(index) - held.sum())
            return (params, (params <= box.lower) | (params >= box.upper)), level

        (params, held), levels = lax.scan(stage, (start, index < 0), length=len(start) + 1)
        return params, jax.tree.map(lambda each: each[-1], levels), held

    def _tamed(self, start: Array, has_moments: Callable) -> Array:
        """Lighten the tail, which the last parameter governs, until the moments exist."""
        domain = self.family.domains[-1]

        def lighten(state: tuple[Array, Array]) -> tuple[Array, Array]:
            params, tries = state
            last = params[-1] + math.log(2) if domain.solver_link == "log" else params[-1] / 2
            return clip(params.at[-1].set(last), self.box), tries + 1

        def heavy(state: tuple[Array, Array]) -> Array:
            return ~has_moments(state[0]) & (state[1] < _TAMINGS) & (self.status == Status.OK)

        return lax.while_loop(heavy, lighten, (clip(start, self.box), jnp.int32(0)))[0]

    def _orders(self) -> list[int]:
        """The moments to match, counted from zero: the lowest that free parameters can change."""
        setting, family = self.setting, self.family
        idle: Sequence[bool] = False, False, family.symmetric, False
        free = tuple(not setting.is_fixed(place) for place in range(len(family.names)))
        # With nothing held, a built-in family's declared symmetry tells all, and compiles nothing.
        if not (family.builtin and all(free)):
            idle = constant_moments(family.log10_of or family, free)
        return sorted(sorted(range(4), key=idle.__getitem__)[: len(setting.layout.free)])

    def _of_sample(self) -> list[Array]:
        sample = self.sample
        sample = sample._replace(values=log10(sample.values)) if self.family.log10_of else sample
        if self.setting.method == "lmoments":
            return sample_lmoments(sample)
        return sample_moments(sample, self.setting.method == "population_moments")

    def _of_family(self, natives: Sequence[Array], count: int) -> Sequence[Array]:
        family = self.family.log10_of or self.family
        if self.setting.method == "lmoments":
            return lmoments(family, natives, count)
        mean, variance, *ratios = moments(family, *natives)
        return mean, jnp.sqrt(variance), *ratios

    def endless(self, diagnosis: Diagnosis) -> bool:
        return False
