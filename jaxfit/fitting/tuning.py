"""What a caller adds to any kind of fit: an optimiser, and a penalty."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxfit.arrays.backend import Array
from jaxfit.arrays.columns import Batched, join
from jaxfit.arrays.linalg import apply, diagonal, in_basis, transpose
from jaxfit.batch.job import Job, Purpose
from jaxfit.batch.runner import per_dataset
from jaxfit.distributions.estimators.objective import LikelihoodObjective
from jaxfit.expressions.program import Program, Traced
from jaxfit.expressions.user import trace_by_name
from jaxfit.graphs.graph import digest_of
from jaxfit.inputs.arrays import is_traced
from jaxfit.inputs.dataset import Dataset, Rule
from jaxfit.inputs.parameters import Layout
from jaxfit.solver.local import Level
from jaxfit.solver.objective import Diagnosis, Objective, Strategy
from jaxfit.solver.optimiser import Solver, descend
from jaxfit.solver.penalty import Penalised, raised
from jaxfit.solver.state import Descent
from jaxfit.solver.status import Status


@dataclass(frozen=True, eq=False)
class Tuning:
    """The `solver` and `penalty` of a call."""

    solver: Solver | None = None
    function: Callable | None = None
    """The penalty as it was given."""
    penalty: Traced | None = None
    """The same, as it was when the fit was made."""
    lost: bool = False
    """Whether there was a penalty, which a pickle or a JAX transformation has left behind."""
    identity: tuple | None = None
    """What the optimiser computes, so that the same one made again shares compiled code."""
    strength: float = 1.0
    """What multiplies the penalty."""

    def traced(self, layout: Layout) -> "Tuning":
        """The same, for use in the present precision."""
        penalty = trace_by_name(self.function, layout) if self.function else self.penalty
        if penalty and penalty.shape != ():
            raise ValueError(f"penalty must return one number, not shape {penalty.shape}")
        identity = _identity(self.solver, len(layout.free)) if self.solver else None
        return replace(self, penalty=penalty, identity=identity)

    @property
    def penalised(self) -> bool:
        return bool(self.function or self.penalty or self.lost)

    def for_refits(self) -> "Tuning | None":
        """A refit starts near its optimum, so it needs no optimiser."""
        if self.lost:
            raise ValueError("a fit leaves its penalty behind when it is pickled: fit again")
        return Tuning(penalty=self.penalty) if self.penalised else None

    def __reduce__(self) -> tuple:
        # Neither JAX's operations nor an optimiser can be pickled.
        return Tuning, (None, None, None, self.penalised)

    def apply(self, job: Job, layout: Layout, part: Job | None) -> Job:
        """The job with these additions. `part` is that for a minibatch."""
        extras = dict(job.data.extras)
        if self.penalty:
            extras["penalty"] = self.penalty.consts, np.array(self.strength, job.start.row_dtype)
        if part:
            if "covariance" in extras:
                raise ValueError("a minibatch needs independent observations, so not covariance=")
            extras["minibatch"] = part.data.consts
        tuned = Tuned(
            job.spec.iterative(self.penalised),
            layout,
            self.penalty.program if self.penalty else None,
            part.spec.iterative(self.penalised) if part else None,
            self.identity,
            self.solver,
        )
        return replace(job, spec=tuned, data=job.data._replace(extras=extras))


LOST = Tuning(lost=True)


def read_tuning(solver: Any, penalty: Any) -> Tuning | None:
    """Check the two keywords."""
    if penalty is not None and not callable(penalty):
        raise TypeError('penalty must be a function of the parameters, as in lambda p: p["a"] ** 2')
    if solver is None and penalty is None:
        return None
    return Tuning(solver if isinstance(solver, Solver | None) else Solver(solver), penalty)


def _identity(solver: Solver, size: int) -> tuple:
    closed = jax.make_jaxpr(
        lambda start: descend(solver, lambda params, _: jnp.square(params).sum(), start, None)
    )(jax.ShapeDtypeStruct((size,), jnp.result_type(float)))
    if is_traced(closed.consts):
        raise TypeError(
            "an optimiser's settings cannot be traced. The optimum does not depend on them"
        )
    return digest_of(closed), solver.minibatch


@dataclass(frozen=True)
class Tuned:
    """The specification of another fit, with an optimiser or a penalty."""

    base: Any
    layout: Layout
    penalty: Program | None
    part: Any
    """The specification of a minibatch."""
    identity: tuple | None
    """Stands for the solver in comparisons."""
    solver: Solver | None = field(compare=False)

    @property
    def effort(self) -> int:
        return self.base.effort

    @property
    def strategy(self) -> Strategy:
        strategy: Strategy = self.base.strategy
        if self.penalty:
            # It may tell apart optima that would be equal, and determine what noise would not.
            strategy = strategy._replace(is_canonical=None, canonicalise=None, is_noise=None)
        if self.solver is None:
            return strategy
        if strategy.descent == Descent.EXACT:
            return strategy._replace(solve=partial(self._optimise_and_solve, strategy.solve))
        return strategy._replace(descent=Descent.OPTIMISER, optimise=self._optimise)

    def objective(self, data: Dataset, purpose: Purpose = Purpose.FIT) -> Objective:
        objective = self.base.objective(data, purpose)
        if self.penalty:
            penalty = _Penalty(self.penalty, self.layout, objective, data)
            kind = _PenalisedLikelihood if objective.likelihood else Penalised
            objective = kind(objective, penalty)
        return objective.replace(dataset=data) if self.solver else objective

    def rules(self, points: dict[str, Any], fixed: Any = None) -> list[Rule]:
        """What the values must keep to."""
        return self.base.rules(points, fixed)

    def _optimise(self, objective: Any, start: Array) -> tuple[Array, Array]:
        assert self.solver is not None
        work = max(map(len, objective.dataset.points.values())) * self.solver.steps
        return per_dataset(_Optimiser(self), objective.dataset, start, size=work)

    def _optimise_and_solve(self, solve: Any, objective: Objective) -> Diagnosis:
        start, steps = self._optimise(objective, objective.start)
        found = solve(objective, start)
        return found._replace(iterations=found.iterations + steps)


@dataclass(frozen=True)
class _Optimiser:
    """The descent by the caller's optimiser, as a JAX function of one dataset."""

    spec: Tuned

    def __call__(self, arrays: Dataset, start: Array) -> tuple[Array, Array]:
        data, solver = jax.tree.map(lambda array: array[..., None], arrays), self.spec.solver
        whole: Any = self.spec.objective(data, Purpose.DERIVATIVE)
        assert solver is not None

        def mean(objective: Objective, value: Array) -> Array:
            return (value / (objective.per_objective * jnp.maximum(objective.count, 1)))[0]

        def value_at(vector: Array, key: Array) -> Array:
            params = vector[:, None]
            if solver.minibatch is None:
                return mean(whole, whole.value(params))
            length = max(map(len, data.points.values()))
            rows = jax.random.randint(key, (solver.minibatch,), 0, length)
            points = {name: array[rows] for name, array in data.points.items()}
            drawn = data._replace(points=points, consts=data.extras["minibatch"])
            part = self.spec.part.objective(drawn, Purpose.DERIVATIVE)
            value = mean(part, part.value(part.coordinates.enter(whole.coordinates.leave(params))))
            return value + mean(whole, whole.penalty.value(params)) if self.spec.penalty else value

        box = jax.tree.map(lambda end: end[:, 0], whole.box)
        return descend(solver, value_at, start, box, (whole.status == Status.OK)[0])


class _Penalty(Batched):
    """The user's function of the reported parameters, as a `Penalty`."""

    def __init__(self, program: Program, layout: Layout, base: Objective, data: Dataset) -> None:
        self.program, self.layout, self.coordinates = program, layout, base.coordinates
        self.fixed, (self.consts, strength) = data.fixed, data.extras["penalty"]
        self.factor = base.per_objective * strength

    def value(self, params: Array) -> Array:
        return self._results(params, False)[0]

    def derivatives(self, params: Array) -> tuple[Array, Array, Array]:
        value, gradient, hessian = self._results(params, True)
        if self.layout.fixed:
            free = np.array(self.layout.free)
            gradient, hessian = gradient[free], hessian[free][:, free]
        return value, *self.coordinates.pull(params, gradient, hessian)

    def _results(self, params: Array, derivatives: bool) -> list[Array]:
        values = self.coordinates.leave(params)
        if self.layout.fixed:
            values = join([values, self.fixed])[self.layout.order]
        function = _OfValues(self.program, derivatives)
        found = per_dataset(function, values, self.consts, size=len(values) ** (1 + derivatives))
        return [self.factor * array for array in found]


@dataclass(frozen=True)
class _OfValues:
    """A penalty on one dataset's parameters, and perhaps its gradient and Hessian."""

    program: Program
    derivatives: bool

    def __call__(self, values: Array, consts: tuple) -> list[Array]:
        value = partial(self.program.alone, [], consts=consts)
        more = (jax.grad, jax.hessian) if self.derivatives else ()
        return [value(values), *(differentiate(value)(values) for differentiate in more)]


class _PenalisedLikelihood(Penalised, LikelihoodObjective):
    """The penalty joins the exact Hessian before that is made positive, which the sum may be."""

    base: Any
    expand, factor = LikelihoodObjective.expand, LikelihoodObjective.factor

    @property
    def undefined_on_bounds(self) -> bool:  # type: ignore[override]
        return self.base.undefined_on_bounds

    def derivatives(self, params: Array) -> tuple[Level, Array, Array]:
        level, gradient, hessian = self.base.derivatives(params)
        value, slope, curvature = self.penalty.derivatives(params)
        return raised(level, value), gradient + slope, hessian + curvature

    def in_basis(self, params: Array, basis: Array) -> tuple[Level, Array, Array, Array]:
        level, gradient, hessian, scatter = self.base.in_basis(params, basis)
        value, slope, curvature = self.penalty.derivatives(params)
        slope, curvature = apply(transpose(basis), slope), in_basis(curvature, basis)
        scatter = scatter + abs(diagonal(curvature))
        return raised(level, value), gradient + slope, hessian + curvature, scatter

    def unbounded(self, params: Array) -> Any:
        return self.base.unbounded(params)

    def support_end(self, params: Array) -> tuple[Array, Array, Array]:
        return self.base.support_end(params)
