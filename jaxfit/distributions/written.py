"""The description of a fit of a user's log-likelihood, and the tracing of that."""

from builtins import object as Pass  # PORT
from builtins import object as Plan  # PORT
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from jaxfit.arrays.sums import FEW_PARAMETERS, MANY_PARAMETERS
from jaxfit.distributions.custom import CustomProblem
from jaxfit.distributions.packed import Packed, Wide
from jaxfit.expressions.program import Program, Traced
from jaxfit.expressions.user import UserFunction, trace_user
from jaxfit.inputs.arrays import namespace
from jaxfit.inputs.dataset import Dataset, Rule, common_rules
from jaxfit.inputs.datasets import Keys
from jaxfit.inputs.parameters import Layout


@dataclass(frozen=True)
class Likelihood:
    """A `Description` for the scheduler."""

    program: Program
    layout: Layout
    inputs: tuple[str, ...]
    """The arrays that the program takes."""

    @property
    def wide(self) -> bool:
        return is_wide(self.layout)

    @property
    def plan(self) -> Plan:
        return Plan(Pass.DIRECT, Pass.DONE) if self.wide else Plan(Pass.FAST, tidy=True)

    @property
    def effort(self) -> int:
        return len(self.layout.free) if self.program.packed else 1

    def iterative(self, penalised: bool) -> "Likelihood":
        return self

    def rules(self, points: dict[str, Any], fixed: Any = None) -> list[Rule]:
        return common_rules(points)

    def __call__(self, data: Dataset) -> CustomProblem:
        problem = Wide if self.wide else Packed if self.program.packed else CustomProblem
        return problem(self.program, self.layout, self.inputs, data)


def is_wide(layout: Layout) -> bool:
    """Whether there are too many parameters for Newton's method to make the whole descent."""
    return len(layout.free) > MANY_PARAMETERS


def trace_loglik(loglik: Callable, keys: Keys, layout: Layout, length: int) -> Traced:
    """Trace a user's log-likelihood."""
    user, count = UserFunction(loglik), len(layout.names)
    packed = count > (FEW_PARAMETERS if layout.trees else MANY_PARAMETERS)

    def function(data: Any, *params: Any) -> Any:
        if packed or layout.trees:
            stack: Any = params[0] if packed else namespace(*params).stack(params)
            params = tuple(layout.by_name(stack).values())
        return user(data, *params)

    traced = trace_user(function, [user], keys, count, length, packed=packed)
    if traced.shape != (length,):
        raise ValueError(
            f"loglik must return one value for each observation, shape ({length},), not shape "
            f"{traced.shape}. Leave out any sum, and write it for one dataset."
        )
    return traced
