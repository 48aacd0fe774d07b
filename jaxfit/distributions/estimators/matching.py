"""The methods of moments and of L-moments."""

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, partial, reduce
from typing import TYPE_CHECKING, Any

import jax.numpy as jnp
import numpy as np

from jaxfit.arrays.backend import Array, epsilon, stop_gradient, xp
from jaxfit.arrays.columns import Batched, as_float, positions, shared, spread, stack, width
from jaxfit.arrays.linalg import apply, diag, diagonal, identity, outer_square
from jaxfit.arrays.loops import for_each, iterate
from jaxfit.arrays.sums import all_of, any_of, sums, total
from jaxfit.batch.elementwise import map_elements
from jaxfit.distributions.domains import TRIALS, Domain
from jaxfit.distributions.estimators.jets import Function, vector_jet
from jaxfit.distributions.estimators.likelihood import SampleLikelihood
from jaxfit.distributions.estimators.search import guess
from jaxfit.distributions.family import Family
from jaxfit.distributions.ordered import ordered
from jaxfit.distributions.properties import lmoments, moments
from jaxfit.distributions.sample import Sample
from jaxfit.expressions.jet import orders
from jaxfit.inputs.dataset import Dataset
from jaxfit.solver.local import Box, Level, Quadratic, clip, holding, is_exact
from jaxfit.solver.newton import minimize
from jaxfit.solver.objective import Diagnosis, Objective
from jaxfit.solver.status import Status
from jaxfit.special.series import log10

if TYPE_CHECKING:
    from jaxfit.distributions.spec import SampleSpec

_ITERATIONS, _TAMINGS = 100, 12
_PAIRS = 32
# Above the error of moments that are found by quadrature.
_UNCHANGED = 1e-5


def sample_moments(sample: Sample, population: bool) -> list[Array]:
    """The mean, standard deviation, skewness and excess kurtosis, with the usual corrections."""
    mean, sd, skewness, kurtosis = sample.shape()
    if population:
        return [mean, sd, skewness, kurtosis]
    n = sample.size
    return [
        mean,
        sd * xp.sqrt(n / (n - 1)),
        skewness * xp.sqrt(n * (n - 1)) / (n - 2),
        ((n + 1) * kurtosis + 6) * (n - 1) / ((n - 2) * (n - 3)),
    ]


def sample_lmoments(sample: Sample) -> list[Array]:
    """The unbiased l1 and l2, and the ratios t3 and t4."""
    mean, n = sample.mean(), sample.size
    x, weights = ordered(sample.values - mean, sample.weights)
    x, upto = xp.where(weights > 0, x, 0), xp.cumsum(weights, 0)

    def within(count: Array, size: int) -> Array:
        """The chance that all of a subsample are among so many of the smallest."""
        return reduce(operator.mul, ((count - k) / (n - k) for k in range(size)))

    # Each is the expected largest of a subsample, over its size.
    b0, b1, b2, b3 = sums(
        [x * (within(upto, r) - within(upto - weights, r)) / r for r in (1, 2, 3, 4)]
    )
    scale = 2 * b1 - b0
    return [
        mean + b0,
        scale,
        (6 * (b2 - b1) + b0) / scale,
        (20 * b3 - 30 * b2 + 12 * b1 - b0) / scale,
    ]


def _matched(spec: "SampleSpec") -> tuple[int, ...]:
    """The moments to match, counted from zero: the lowest that free parameters can change."""
    family = spec.structure.family
    idle: Sequence[bool] = False, False, family.symmetric, False
    free = tuple(not spec.is_fixed(place) for place in range(len(family.names)))
    # With nothing held, a built-in family's declared symmetry tells all.
    if not (family.builtin and all(free)):
        idle = _constant_moments(family.log10_of or family, free)
    return tuple(sorted(sorted(range(4), key=idle.__getitem__)[: len(spec.layout.free)]))


@lru_cache(maxsize=128)
def _constant_moments(family: Family, free: tuple[bool, ...]) -> tuple[bool, ...]:
    """For the mean, sd, skewness and kurtosis, whether the `free` parameters leave it unchanged.

    It compares pairs of members of the family that differ in just those parameters.
    """
    shares = np.random.default_rng(0).random((len(free), 2, _PAIRS))
    natives = (
        domain.native(_scattered(domain, both if varies else both[:1]))
        for domain, varies, both in zip(family.domains, free, shares, strict=True)
    )
    found = np.array(map_elements(partial(moments, family), *natives))
    with np.errstate(all="ignore"):
        found[1] = np.sqrt(found[1])
        change = np.abs(found[:, 0] - found[:, 1])
        change[:2] /= found[1].min(axis=0)
    exists = np.isfinite(change) & np.isfinite(found[1]).all(axis=0)
    # A majority decides, since the quadrature loses digits for a few extreme members.
    same = (exists & (change < _UNCHANGED)).sum(axis=1)
    return tuple((2 * same > exists.sum(axis=1)).tolist())


def _scattered(domain: Domain, shares: np.ndarray) -> np.ndarray:
    """Moderate values in a parameter's range, from uniform numbers."""
    if domain == TRIALS:
        return np.ceil(1 + 20 * shares)
    if domain.high < np.inf:
        return 0.1 + 0.8 * shares
    return 4 * shares - 2 if domain.low < 0 else 0.2 * 100**shares


@dataclass(frozen=True)
class _FamilyMoments:
    family: Family
    natives: Function
    linear: bool
    matched: tuple[int, ...]

    def __call__(self, inputs: Sequence[Array], variables: Sequence[Array]) -> list[Array]:
        family, natives = self.family.log10_of or self.family, self.natives(inputs, variables)
        if self.linear:
            found = lmoments(family, natives, self.matched[-1] + 1)
        else:
            mean, variance, *ratios = moments(family, *natives)
            found = mean, jnp.sqrt(variance), *ratios
        return [found[k] for k in self.matched]


class _Equations(Batched):
    """By how much a family misses the moments of some samples, as a problem of least squares."""

    kept: Any = True
    """Marks the equations that count."""

    def __init__(self, objective: "Matching") -> None:
        spec, sample, matched = objective.spec, objective.sample, _matched(objective.spec)
        if objective.family.log10_of:
            sample = sample._replace(values=log10(sample.values))
        if linear := spec.method == "lmoments":
            wanted = sample_lmoments(sample)
        else:
            wanted = sample_moments(sample, spec.method == "population_moments")
        unit = xp.where(wanted[1] > 0, wanted[1], xp.where(wanted[0] != 0, abs(wanted[0]), 1))
        self.units = stop_gradient(stack([unit if k < 2 else xp.ones_like(unit) for k in matched]))
        self.target = stack([wanted[k] for k in matched])
        self.rounding = total(xp.square(30 * epsilon() * (1 + abs(self.target) / self.units)))
        size = len(matched)
        function = _FamilyMoments(objective.family, spec.coordinates, linear, matched)
        self.jet = vector_jet(function, size, objective.coordinates.inputs, size, objective.safely)

    def misses(self, params: Array) -> Array:
        return (self.jet.values(list(params)) - self.target) / self.units

    def linearize(self, params: Array) -> tuple[Array, Array]:
        """The misses, and a row of their slopes for each parameter."""
        values, *slopes = self.jet.derivatives(list(params), orders(range(len(params)), 1))
        found = (values - self.target) / self.units, stack(slopes) / self.units
        return xp.where(self.kept, found[0], 0), xp.where(self.kept, found[1], 0)

    def expand(self, params: Array, scale: Array | None) -> Quadratic:
        misses, slopes = self.linearize(params)
        dispersion, curvature = xp.full_like(self.rounding, epsilon() ** 0.6), outer_square(slopes)
        level = Level(total(misses * misses) / 2, dispersion, self.rounding)
        return Quadratic(level, apply(slopes, misses), curvature, xp.sqrt(diagonal(curvature)))


class Matching(SampleLikelihood):
    """As many equations as there are free parameters."""

    hessian = Objective.hessian

    def checked(self, status: Array, data: Dataset) -> Array:
        status = super().checked(status, data)
        few = (status == Status.OK) & (self.count <= _matched(self.spec)[-1])
        return xp.where(few, Status.TOO_FEW_POINTS, status)

    def gradient(self, params: Array, held: Array) -> Array:
        misses, slopes = _Equations(self).replace(kept=_kept(held)).linearize(params)
        return apply(stop_gradient(slopes), misses)

    def curvature(self, params: Array, basis: Array) -> tuple[Level, Array]:
        zero = xp.zeros_like(params[0])
        return Level(zero, zero, zero), spread(identity(len(params)), width(params))

    def solve(self) -> Diagnosis:
        equations, box, eps = _Equations(self), self.box, epsilon()
        attempted = self.status == Status.OK
        start = self._tamed(equations, clip(guess(self), box), attempted)
        params, level, held = _descend(equations, start, box, xp.where(attempted, _ITERATIONS, 0))
        if (reciprocals := self.spec.coordinates.marks("inverse")).any():
            # A moment that only rounding tells from that of the infinite value is met there.
            limit = clip(xp.where(reciprocals, 0, params), box)
            tied = total(equations.misses(limit) ** 2) <= eps**1.5 + level.rounding
            params, held = xp.where(tied, limit, params), held | (tied & (limit != params))
        status = xp.where(any_of(held), Status.AT_BOUND, Status.OK)
        status = xp.where(is_exact(level.value - eps, level.rounding), status, Status.NO_OPTIMUM)
        none = xp.zeros_like(held)
        return Diagnosis(params, level, status, diag(as_float(~held)), none, none)

    def _tamed(self, equations: _Equations, start: Array, attempted: Array) -> Array:
        """Lighten the tail, which the last parameter governs, until the moments exist."""
        in_logs = self.family.domains[-1].solver_link == "log"
        last = positions(len(start)) == len(start) - 1

        def lighten(state: tuple, _: Any, box: Box | None, attempted: Array) -> tuple:
            params, tries = state
            lighter = params + math.log(2) if in_logs else params / 2
            return clip(xp.where(last, lighter, params), box), tries + 1

        def is_heavy(state: tuple, equations: _Equations, _: Any, attempted: Array) -> Array:
            exist = all_of(xp.isfinite(equations.misses(state[0])))
            return ~exist & (state[1] < _TAMINGS) & attempted

        first = start, shared(0, xp.int32)
        return iterate(lighten, is_heavy, first, equations, self.box, attempted)[0]


def _kept(held: Array) -> Array:
    """For each parameter that is held on a bound, the highest moment left is given up."""
    return positions(len(held)) < len(held) - held.sum(0)


def _descend(
    equations: _Equations, start: Array, box: Box | None, limit: Array
) -> tuple[Array, Level, Array]:
    """The solution, its level, and which parameters it has on a bound."""
    none = xp.zeros(start.shape, bool)
    if box is None:
        end = minimize(equations, start, None, limit)
        return end.params, end.local.level, none

    def stage(_: Any, state: tuple[Array, Level, Array]) -> tuple[Array, Level, Array]:
        params, _, held = state
        end = minimize(
            equations.replace(kept=_kept(held)), params, holding(held, params, box), limit
        )
        return end.params, end.local.level, (end.params <= box.lower) | (end.params >= box.upper)

    first = start, Level(*[xp.zeros_like(start[0])] * 3), none
    return for_each(len(start) + 1, stage, spread(first, width(equations, start, box)))
