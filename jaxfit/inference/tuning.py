"""What a caller adds to any kind of fit: an optimiser, and a penalty."""

from builtins import object as Pass  # PORT
from builtins import object as Plan  # PORT
from builtins import object as Problem  # PORT
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxfit.batch.graph import digest_of
from jaxfit.batch.job import Job
from jaxfit.expressions.program import Program, Traced
from jaxfit.inference.targets import trace_by_name
from jaxfit.inputs.arrays import is_traced
from jaxfit.inputs.dataset import Dataset, Rule
from jaxfit.inputs.parameters import Layout
from jaxfit.solver.optimiser import Solver, descend
from jaxfit.solver.penalty import Penalty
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
        extras, description = dict(job.data.extras), self._iterative(job)
        if self.penalty:
            extras["penalty"] = self.penalty.consts, np.array(self.strength, job.start.row_dtype)
        if part:
            if "covariance" in extras:
                raise ValueError("a minibatch needs independent observations, so not covariance=")
            extras["minibatch"] = part.data.consts
        tuned = Tuned(
            description,
            layout,
            self.penalty.program if self.penalty else None,
            self._iterative(part) if part else None,
            self.identity,
            self.solver,
        )
        return replace(job, description=tuned, data=job.data._replace(extras=extras))

    def _iterative(self, job: Job) -> Any:
        description: Any = job.description
        return description.iterative(self.penalised)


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
    """A `Description` that adds to another."""

    base: Any
    layout: Layout
    penalty: Program | None
    part: Any
    """The description of a minibatch."""
    identity: tuple | None
    """Stands for the solver in comparisons."""
    solver: Solver | None = field(compare=False)

    @property
    def setting(self) -> Any:
        return self.base.setting

    @property
    def plan(self) -> Plan:
        # A penalty may tell apart the optima that would otherwise be equal.
        plan: Plan = self.base.plan._replace(tidy=self.base.plan.tidy and not self.penalty)
        if self.solver is None or plan.closed:
            return plan
        first = Pass.OPTIMISE if plan.first == plan.descent else plan.first
        return plan._replace(first=first, descent=Pass.OPTIMISE)

    def rules(self, points: dict[str, Any], fixed: Any) -> list[Rule]:
        return self.base.rules(points, fixed)

    def __call__(self, data: Dataset) -> Problem:
        problem = self._penalised(data)
        if self.solver:
            problem.optimise = lambda start: self._optimise(data, start)
        return problem

    def _penalised(self, data: Dataset) -> Problem:
        problem, program = self.base(data), self.penalty

        def value(params: Array) -> Array:
            assert program is not None
            values = self.layout.joined(problem.leave(params), data.fixed)
            consts, strength = data.extras["penalty"]
            return problem.per_objective * strength * program.alone([], values, consts)

        if program:
            problem.penalise(Penalty(value))
        return problem

    def _optimise(self, data: Dataset, start: Array) -> tuple[Array, Array]:
        whole, solver = self._penalised(data).differentiable({}), self.solver
        assert solver is not None

        def mean(problem: Problem, value: Array) -> Array:
            return value / (problem.per_objective * jnp.maximum(problem.count, 1))

        def objective(params: Array, key: Array) -> Array:
            if solver.minibatch is None:
                return mean(whole, whole.value(params))
            length = len(next(iter(data.points.values())))
            rows = jax.random.randint(key, (solver.minibatch,), 0, length)
            points = {name: array[rows] for name, array in data.points.items()}
            part = self.part(data._replace(points=points, consts=data.extras["minibatch"]))
            value = mean(part, part.differentiable({}).value(part.enter(whole.leave(params))))
            return value + mean(whole, whole.penalty.value(params)) if whole.penalty else value

        return descend(solver, objective, start, whole.box, whole.status == Status.OK)
