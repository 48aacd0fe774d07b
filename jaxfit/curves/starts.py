"""What a curve fit does about start values, local optima and equal optima."""

from typing import Any

from jaxfit.solver.objective import Strategy


def with_starts_and_checks(strategy: Strategy, spec: Any) -> Strategy:
    return strategy
