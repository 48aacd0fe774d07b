"""The objective of a fit to samples, censored, truncated and regressed as they may be."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import jax.numpy as jnp
import numpy as np

from jaxfit.arrays.backend import Array, barrier, epsilon, finfo, xp
from jaxfit.arrays.blocks import sum_blocks
from jaxfit.arrays.columns import join, shared, stack
from jaxfit.arrays.linalg import diagonal, transpose
from jaxfit.arrays.sums import cross, maxima, product, sums, symmetric
from jaxfit.batch.job import Purpose
from jaxfit.distributions.estimators.coordinates import Linked, Linking, Warped, Warping
from jaxfit.distributions.estimators.jets import jet_of
from jaxfit.distributions.estimators.objective import LikelihoodObjective
from jaxfit.distributions.family import Family
from jaxfit.distributions.observations import Observed, observe
from jaxfit.distributions.sample import Sample
from jaxfit.distributions.terms import Term
from jaxfit.expressions.jet import Jet, orders
from jaxfit.inputs.dataset import Dataset
from jaxfit.solver.local import Factored, Level, Quadratic
from jaxfit.solver.state import Report

if TYPE_CHECKING:
    from jaxfit.distributions.spec import SampleSpec

# Up to here each second derivative is its own array. Beyond, matrix products are quicker.
_FEW_COEFFICIENTS = 7
# The blur that lets a profile pass over the corners of a likelihood.
_PROFILE_BLUR = 1e-4


def least_blur() -> float:
    """The smoothing that is left in an optimum at a corner or at a wall."""
    return 1e-8 if finfo().bits == 64 else 1e-3


@dataclass(frozen=True)
class _Summand:
    """A `Term` in the variables. Smoothing adds a logarithmic barrier at each of the walls."""

    term: Term
    natives: Linking | Warping

    def __call__(self, inputs: Sequence[Array], variables: Sequence[Array]) -> Array:
        seen, target = Observed(*inputs[:4]), inputs[4]
        value = self.term(seen, target, *self.natives(inputs[5:], variables))
        if self.term.scale == "smoothed":
            for clearance in self.natives.clearances(variables):
                value += target * jnp.log(clearance)
        return value


@dataclass(frozen=True)
class _SupportEnd:
    family: Family
    natives: Linking | Warping

    def __call__(self, inputs: Sequence[Array], variables: Sequence[Array]) -> Array:
        family, natives = self.family, self.natives(inputs, variables)
        if family.threshold is None:
            return natives[family.names.index(family.edge)]
        loc, scale, xi = family.threshold.standard(*natives)
        return loc - scale / xi


class SampleLikelihood(LikelihoodObjective):
    """A sum of `Term`s.

    Their derivatives are taken in the family's few parameters, and spread over the coefficients.
    """

    checks_fixed = True
    coordinates: Linked | Warped
    ridge: Any = None
    """Whether a whole curve of parameters is known to be the maximum."""

    def __init__(self, spec: "SampleSpec", data: Dataset, purpose: Purpose = Purpose.FIT) -> None:
        self.spec, self.safely = spec, purpose == Purpose.DERIVATIVE
        family, natives = spec.structure.family, spec.coordinates
        rules = partial(spec.rules, fixed=data.fixed)
        points, status = self.survey(data, rules, len(spec.layout.free), True)
        points = spec.flatten(points)
        self.observed = observe(points, family.values)
        self.trials = points.get("trials", spec.held(data.fixed).get(family.trials or ""))
        self.status = self.checked(status, data)

        term, seen, target, self.term_weights = self.summands()
        if isinstance(natives, Warping):
            self.coordinates = Warped(natives, seen, bool(family.log10_of), self.safely)
        else:
            snug = purpose != Purpose.PROFILE and not family.threshold
            self.coordinates = Linked(natives, data, points, seen, snug)
        self.box = self.coordinates.box()
        # Under truncation a parameter can cease to matter, as a location does far from the window.
        self.regular = not (spec.structure.regressed or spec.kinds.truncated)
        rough = spec.method == "mle" and bool(spec.has_corners or natives.walls)
        self.smoothed = rough and purpose != Purpose.FIT
        if self.smoothed:
            term = Term(family, spec.kinds, "smoothed")
            target = shared(_PROFILE_BLUR if spec.has_corners else least_blur())
        self.jet = self._bind(term, seen, target)

        if family.ridge and spec.unconstrained and spec.method == "mle":
            complete = (seen.lower == seen.upper).all(0) & (not spec.kinds.truncated)
            self.ridge = complete & family.of_samples("ridge", self.sample)

    @property
    def family(self) -> Family:
        return self.spec.structure.family

    @property
    def sample(self) -> Sample:
        """One typical value for each observation."""
        (lower, upper), weights, support = self.observed[:2], self.weights, self.family.values
        if not self.spec.kinds.censored:
            return Sample(lower, weights, weights, self.count, self.trials)
        middle = xp.where(xp.isinf(upper), lower, lower / 2 + upper / 2)
        middle = xp.where(xp.isinf(lower), upper, middle)
        # A limit at the end of the support tells nothing.
        telling = support.contains(xp.ceil(middle) if support.discrete else middle)
        (largest,) = maxima([xp.where(telling, middle, -xp.inf)])
        values, weights = xp.where(telling, middle, largest), weights * telling
        events = xp.where(upper < xp.inf, weights, 0)
        return Sample(values, weights, events, sums([weights])[0], self.trials)

    def checked(self, status: Array, data: Dataset) -> Array:
        """The status, with what the method knows to have no answer."""
        return self.spec.known_failures(status, data.fixed, *self.observed[:2])

    def summands(self) -> tuple[Term, Observed, Array, Array]:
        """What is summed, over which observations, with what targets and weights."""
        term = Term(self.family, self.spec.kinds, one_limit=self.spec.one_limit)
        (lower, upper), target = self.observed[:2], shared(0.0)
        if term.one_limit:
            limits = upper if self.spec.kinds.left else lower
            (target,) = maxima([xp.where(lower < upper, limits, -xp.inf)])
        return term, self.observed, target, self.weights

    def blurred(self, amount: Array) -> Self:
        """The likelihood with its corners rounded, and with a barrier at its walls."""
        term = Term(self.family, self.spec.kinds, "smoothed")
        return self.replace(jet=self._bind(term, self.observed, amount), smoothed=True)

    def _bind(self, term: Term, seen: Observed, target: Array) -> Jet:
        natives, inputs = self.spec.coordinates, [*seen, target, *self.coordinates.inputs]
        return jet_of(_Summand(term, natives), inputs, natives.variables, self.safely)

    def pointwise(self, params: Array, degree: int = 2) -> list[Array]:
        """Each observation's `Term` and its derivatives in the variables, as `orders` has them."""
        variables = self.coordinates.variables(params)
        found = self.jet.derivatives(variables, orders(range(len(variables)), degree))
        # Fused into the sums, they make a loop too long for XLA to vectorise.
        return list(map(barrier, found))

    def terms(self, params: Sequence[Array] | Array) -> Array:
        return -self.term_weights * self.jet.values(self.coordinates.variables(params))

    @property
    def _divisible_length(self) -> int:
        return 0 if self.safely else len(self.term_weights)

    def value(self, params: Array) -> Array:
        return sum_blocks(LikelihoodObjective.value, self, self._divisible_length, params)

    def gradient(self, params: Array, held: Array) -> Array:
        slopes = [-self.term_weights * slope for slope in self.pointwise(params, 1)[1:]]
        return stack(sums([_along(slopes[k], column) for k, column in self.coordinates.columns]))

    def derivatives(self, params: Array) -> tuple[Level, Array, Array]:
        def add(part: SampleLikelihood, params: Array) -> tuple[Array, ...]:
            return part.spread(part.pointwise(params))

        value, size, gradient, hessian = sum_blocks(add, self, self._divisible_length, params)
        return self.level(value, size), gradient, hessian

    def spread(self, found: Sequence[Array]) -> tuple[Array, Array, Array, Array]:
        """The sums of the `pointwise` terms and of their sizes, the gradient and the Hessian."""
        columns, weights = self.coordinates.columns, -self.term_weights
        terms, slopes, second = weights * found[0], found[1:], partial(self._second, found)
        weighted = [(k, _along(weights, column)) for k, column in columns]
        scores = [one * slopes[k] for k, one in weighted]
        if len(columns) <= _FEW_COEFFICIENTS:
            seconds = [
                _along(one * second(k, m), other)
                for index, (k, one) in enumerate(weighted)
                for m, other in columns[: index + 1]
            ]
            value, size, *totals = sums([terms, abs(terms), *scores, *seconds])
            return value, size, stack(totals[: len(columns)]), symmetric(totals[len(columns) :])
        blocks = [
            cross(
                [one for m, one in weighted if m == k],
                [_along(second(k, m), other) for m, other in columns],
            )
            for k in range(self.spec.coordinates.variables)
        ]
        return *sums([terms, abs(terms)]), sums([transpose(stack(scores))])[0], join(blocks)

    def _second(self, found: Sequence[Array], one: int, other: int) -> Array:
        low, high = sorted((one, other))
        return found[1 + self.spec.coordinates.variables + high * (high + 1) // 2 + low]

    def in_basis(self, params: Array, basis: Array) -> tuple[Level, Array, Array, Array]:
        def add(part: SampleLikelihood, params: Array, basis: Array) -> list[Array]:
            found, weights, moves = part.pointwise(params), -part.term_weights, part._moves(basis)

            def along_moves(changes: Sequence[Array]) -> Array:
                return sum(move * (weights * c) for move, c in zip(moves, changes, strict=False))

            slopes, variables = transpose(along_moves(found[1:])), range(len(moves))
            bent = [along_moves([part._second(found, k, m) for m in variables]) for k in variables]
            hessian = sum(
                product(move, transpose(change))
                if move.shape[1] > 1
                else move * sums([transpose(change)])[0]
                for move, change in zip(moves, bent, strict=True)
            )
            terms = weights * found[0]
            return [*sums([terms, abs(terms), slopes, slopes * slopes]), hessian]

        found = sum_blocks(add, self, self._divisible_length, params, basis)
        value, size, slope, scatter, hessian = found
        if self.smoothed and self.spec.coordinates.walls:
            # A barrier has curvature without much slope, and yet it is no ridge.
            scatter = xp.maximum(scatter, abs(diagonal(hessian)))
        return self.level(value, size), slope, hessian, scatter

    def _moves(self, basis: Array) -> list[Array]:
        """For each variable, its change along each column of a basis, at each point."""
        owners, columns = zip(*self.coordinates.columns, strict=True)
        moves = []
        for k in range(self.spec.coordinates.variables):
            (own,) = np.nonzero(np.equal(owners, k))
            design = stack([shared([1.0]) if columns[i] is None else columns[i] for i in own])
            moves.append(product(transpose(basis[own]), design))
        return moves

    def expand(self, params: Array, scale: Array | None, free: Any = None) -> Quadratic:
        local = super().expand(params, scale, free)
        if (reciprocals := self.spec.coordinates.marks("inverse")).any():
            # A tie goes to the infinite value, as for counts whose variance is exactly their mean.
            # The slope there is zero, and its rounding would choose between a bound and 1e16.
            eps, error = epsilon(), xp.sqrt(local.level.dispersion)
            near = reciprocals & (params * local.norms < eps**0.25 * error)
            lean = xp.where(near & local.convex, eps**0.5 * error * local.norms, 0)
            local = local._replace(gradient=local.gradient + lean)
        return local if self.ridge is None else local._replace(convex=local.convex & ~self.ridge)

    def factor(self, params: Array, scale: Array | None) -> Factored:
        local = super().factor(params, scale)
        if self.ridge is None:
            return local
        # Beside a curved ridge the curvature is slight, but never so slight as to prove it one.
        columns, residual = (xp.where(self.ridge, 0, a) for a in (local.columns, local.residual))
        return local._replace(columns=columns, residual=residual, convex=local.convex | self.ridge)

    def unbounded(self, params: Array) -> Any:
        lost = self.coordinates.touches(params, self.observed)
        if isinstance(self.coordinates, Warped):
            return lost | self.coordinates.is_drawn_in(params)
        return lost

    def support_end(self, params: Array) -> tuple[Array, Array, Array]:
        family, coordinates, sample = self.family, self.coordinates, self.sample
        if not (family.threshold or family.edge):
            return super().support_end(params)
        variables = coordinates.variables(params)
        function = _SupportEnd(family, self.spec.coordinates)
        jet = jet_of(function, coordinates.inputs, len(variables), self.safely)
        end, *slopes = jet.derivatives(variables, orders(range(len(variables)), 1))
        end, *gradient = sample.means(end, *(_along(slopes[k], c) for k, c in coordinates.columns))
        if not family.threshold:
            return end, stack(gradient), xp.ones_like(end)
        # The density goes as the power 1 / |xi| - 1 of the distance from the end.
        xi = sample.mean(family.threshold.standard(*coordinates.natives(params))[2])
        abrupt = stack([sign * xi for sign in family.threshold.singular]).max(0)
        return end, stack(gradient), xp.square(xp.clip(abrupt, 0, 1))

    def loglik(self, params: Array) -> Array:
        """The log-likelihood, whatever the objective is."""
        jet = self._bind(Term(self.family, self.spec.kinds), self.observed, shared(0.0))
        values = jet.values(self.coordinates.variables(params))
        return sums([xp.where(self.used, self.weights * values, 0)])[0]

    def covariance_root(self, params: Array, level: Level, root: Array, penalty: Any = 0) -> Array:
        return root if self.spec.method == "mle" else xp.full_like(root, xp.nan)

    def statistics(self, params: Array, level: Level) -> Report:
        loglik = -level.value if self.spec.method == "mle" else self.loglik(params)
        return {"objective": level.value, "loglik": loglik, "n_obs": self.count}


def _along(values: Array, column: Array | None) -> Array:
    return values if column is None else values * column
