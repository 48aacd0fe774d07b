"""A log-likelihood that the user wrote: its tracing, its objective and its strategy."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxfit.arrays.backend import Array, barrier, epsilon, xp
from jaxfit.arrays.columns import Batched, as_candidates, as_columns, join, repeat, stack, width
from jaxfit.arrays.linalg import diagonal, identity
from jaxfit.arrays.sums import FEW_PARAMETERS, MANY_PARAMETERS, all_of, sums
from jaxfit.batch.job import Purpose
from jaxfit.batch.runner import per_dataset
from jaxfit.distributions.estimators.objective import LikelihoodObjective
from jaxfit.expressions.jet import Jet, orders
from jaxfit.expressions.program import Program, Traced
from jaxfit.expressions.user import UserFunction, trace_user
from jaxfit.inputs.arrays import namespace
from jaxfit.inputs.dataset import Dataset, Rule, common_rules
from jaxfit.inputs.datasets import Keys
from jaxfit.inputs.parameters import Layout
from jaxfit.solver.dense import Dense, diagnose_dense
from jaxfit.solver.local import Level
from jaxfit.solver.newton import minimize
from jaxfit.solver.objective import Diagnosis, Strategy
from jaxfit.solver.state import Descent
from jaxfit.solver.status import Status

# The columns of a Hessian that are made at once. Each holds a few copies of the observations.
_COLUMNS = 32
_DENSE_ITERATIONS = 50

Terms = Callable[[Array], Array]
"""From the free parameters of one dataset to what each observation adds to the objective."""


def trace_loglik(loglik: Callable, keys: Keys, layout: Layout, length: int) -> Traced:
    """Trace a user's log-likelihood."""
    user, count = UserFunction(loglik), len(layout.names)
    packed = count > (FEW_PARAMETERS if layout.trees else MANY_PARAMETERS)

    def function(data: Any, *params: Any) -> Any:
        if packed or layout.trees:
            vector: Any = params[0] if packed else namespace(*params).stack(params)
            params = tuple(layout.by_name(vector).values())
        return user(data, *params)

    traced = trace_user(function, [user], keys, count, length, packed=packed)
    if traced.shape != (length,):
        raise ValueError(
            f"loglik must return one value for each observation, shape ({length},), not shape "
            f"{traced.shape}. Leave out any sum, and write it for one dataset."
        )
    return traced


def is_wide(layout: Layout) -> bool:
    """Whether there are too many parameters for Newton's method to make the whole descent."""
    return len(layout.free) > MANY_PARAMETERS


@dataclass(frozen=True)
class LikelihoodSpec:
    """All that the fit of a user's log-likelihood is, but its numbers."""

    program: Program
    layout: Layout
    inputs: tuple[str, ...]
    """The names of the arrays that the program takes."""

    @property
    def effort(self) -> int:
        return len(self.layout.free) if self.program.packed else 1

    @property
    def strategy(self) -> Strategy:
        if is_wide(self.layout):
            return Strategy(Descent.EXACT, solve=_solve_densely)
        return Strategy(
            corners=self.program.has_corners,
            is_canonical=_has_signs_of_start,
            canonicalise=_with_signs_of_start,
        )

    def objective(self, data: Dataset, purpose: Purpose = Purpose.FIT) -> "CustomLikelihood":
        return CustomLikelihood(self, data, safely=purpose == Purpose.DERIVATIVE)

    def iterative(self, penalised: bool) -> "LikelihoodSpec":
        """The same fit by a smooth descent, which it is already."""
        return self

    def rules(self, points: dict[str, Any], fixed: Any = None) -> list[Rule]:
        """What the values must keep to."""
        return common_rules(points)


class CustomLikelihood(LikelihoodObjective):
    """A likelihood of which nothing is known but its program."""

    undefined_on_bounds = True

    def __init__(self, spec: LikelihoodSpec, data: Dataset, safely: bool) -> None:
        program, size = spec.program, len(spec.layout.free)
        points, self.status = self.survey(data, common_rules, size, program.pointwise)
        inputs = [points[name] for name in spec.inputs]
        self.spec, self.box, self.safely = spec, data.box, safely
        self.arrays = _Arrays(inputs, data.consts, data.fixed, self.weights)
        few = size <= FEW_PARAMETERS and not (program.packed or program.reverse_only)
        self.jet = Jet(program, inputs, data.consts, safely) if few and program.pointwise else None
        """For so few parameters, each derivative is an array of its own."""

    def terms(self, params: Array) -> Array:
        return self._partials(params, 0)[0] if self.jet else self._each(_terms, params)

    def gradient(self, params: Array, held: Array) -> Array:
        if self.jet:
            return stack(sums(self._partials(self.off_bounds(params), 1)[1:]))
        return self._each(_gradient, self.off_bounds(params))

    def derivatives(self, params: Array) -> tuple[Level, Array, Array]:
        if not self.jet:
            return self.in_basis(params, identity(len(params)))[:3]
        terms, *rest = self._partials(params, 2)
        return self.summed(terms, rest[: len(params)], rest[len(params) :])

    def in_basis(self, params: Array, basis: Array) -> tuple[Level, Array, Array, Array]:
        function = _by_columns if self.spec.program.packed else _at_once
        value, size, gradient, hessian, scatter = self._each(function, params, basis)
        return self.level(value, size), gradient, hessian, scatter

    def _partials(self, params: Array, degree: int) -> list[Array]:
        assert self.jet is not None
        layout = self.spec.layout
        merged = layout.merge(params, self.arrays.fixed)
        found = self.jet.derivatives(merged, orders(layout.free, degree))
        return barrier([-self.weights * xp.where(self.used, array, 0) for array in found])

    def _each(self, function: Callable, *arguments: Array) -> Any:
        size = len(self.weights) * min(max(array[..., 0].size for array in arguments), _COLUMNS)
        bound = _OfDataset(function, self.spec, self.safely)
        return per_dataset(bound, self.arrays, *arguments, size=size)


class _Arrays(NamedTuple):
    inputs: list[Array]
    consts: tuple[Array, ...]
    fixed: Array
    weights: Array


@dataclass(frozen=True)
class _OfDataset:
    """`function(terms, program, *arguments)`, as a JAX function of one dataset."""

    function: Callable
    spec: LikelihoodSpec
    safely: bool

    def __call__(self, arrays: _Arrays, *arguments: Array) -> Any:
        program, layout = self.spec.program, self.spec.layout
        loglik = (program.bind_safely if self.safely else program.bind)(*arrays[:2])
        merge = layout.joined if program.packed else layout.merge

        def terms(params: Array) -> Array:
            values = loglik(merge(params, arrays.fixed))
            return -arrays.weights * jnp.where(arrays.weights != 0, values, 0)

        return self.function(terms, program, *arguments)


def _terms(terms: Terms, program: Program, params: Array) -> Array:
    return terms(params)


def _gradient(terms: Terms, program: Program, params: Array) -> Array:
    # Forward, a branch that is not taken may be infinite at no harm.
    differentiate: Callable = jax.grad if program.packed or program.reverse_only else jax.jacfwd
    return differentiate(lambda params: terms(params).sum())(params)


def _at_once(terms: Terms, program: Program, params: Array, basis: Array) -> tuple:
    """The sum of the terms, that of their sizes, and the derivatives of `in_basis`."""
    differentiate: Callable = jax.jacrev if program.reverse_only else jax.jacfwd

    def terms_at(move: Array) -> tuple[Array, Array]:
        return (terms(params + (basis * move).sum(1)),) * 2

    def gradient_at(move: Array) -> tuple[Array, tuple[Array, Array]]:
        slopes, values = differentiate(terms_at, has_aux=True)(move)
        return slopes.sum(0), (slopes, values)

    hessian, (slopes, values) = differentiate(gradient_at, has_aux=True)(jnp.zeros_like(basis[0]))
    return values.sum(), abs(values).sum(), slopes.sum(0), hessian, jnp.square(slopes).sum(0)


def _by_columns(terms: Terms, program: Program, params: Array, basis: Array) -> tuple:
    """As `_at_once`, with memory that does not grow as the square of the number of parameters."""
    gradient, curvature = jax.linearize(lambda point: _gradient(terms, program, point), params)
    values, slopes = jax.linearize(terms, params)

    def along(direction: Array) -> tuple[Array, Array]:
        return curvature(direction), jnp.square(slopes(direction)).sum()

    columns, scatter = lax.map(along, basis.T, batch_size=_COLUMNS)
    return values.sum(), abs(values).sum(), gradient @ basis, columns @ basis, scatter


class _Unmodified(Batched):
    """A likelihood whose Hessian is too large to be made positive by a loop over its rows."""

    def __init__(self, objective: LikelihoodObjective) -> None:
        self.objective = objective

    def expand(self, params: Array, scale: Array | None) -> Dense:
        level, gradient, hessian = self.objective.derivatives(self.objective.off_bounds(params))
        level = self.objective.on_bounds(level, params)
        return Dense(level, gradient, hessian, xp.sqrt(abs(diagonal(hessian))))


def _solve_densely(objective: LikelihoodObjective, start: Array = None) -> Diagnosis:
    """Finish by Newton's method, from where any optimiser has stopped."""
    limit = xp.where(objective.status == Status.OK, _DENSE_ITERATIONS, 0)
    start = objective.start if start is None else start
    return diagnose_dense(objective, minimize(_Unmodified(objective), start, objective.box, limit))


def _has_signs_of_start(objective: CustomLikelihood, params: Array) -> Array:
    return all_of(~(params * objective.start < 0))


def _with_signs_of_start(objective: CustomLikelihood, params: Array) -> Array:
    """Give a parameter the sign of its start, if the likelihood does not depend on it."""
    size, count = len(params), width(objective, params)
    points = join([params[:, None], params[:, None] * (1 - 2 * identity(size))], 1)
    terms = repeat(objective, size + 1).terms(as_columns(points, count))
    terms = as_candidates(terms, size + 1, count)
    here, others = terms[:, :1], terms[:, 1:]
    same = (abs(others - here) <= 64 * epsilon() * abs(here).max(0)).all(0)
    return xp.where(same & (params * objective.start < 0), -params, params)
