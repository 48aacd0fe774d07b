"""How a finished fit changes with its data, by the implicit function theorem.

At an optimum the gradient E(params, data) is zero, and stays so as the data move. So
d params = -inverse(dE/d params) dE/d data, with the whole Hessian. Nothing here looks at the
iterations that led to the optimum. It is array code that only JAX runs.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax

from jaxfit.arrays.backend import Array, stop_gradient, xp
from jaxfit.arrays.changes import change_in, differentiable_if, is_real
from jaxfit.arrays.columns import as_float, spread, width
from jaxfit.arrays.linalg import apply, diag, identity, inverse_root, solve, transpose
from jaxfit.arrays.sums import all_of, any_of, product
from jaxfit.solver.objective import Diagnosis, Objective, summarise
from jaxfit.solver.state import Report
from jaxfit.solver.status import Status

Build = Callable[[Any], Objective]
"""Makes of some data an objective that is safe to differentiate backward."""


class Optimum(NamedTuple):
    """What a derivative needs of a fit."""

    params: Array
    status: Array
    report: Report


def inverse_hessian(build: Build, data: Any, found: Optimum) -> Array:
    """That of the objective at the optimum, in the coordinates of its `_basis`."""
    ok, (basis, held, spare) = found.status <= Status.AT_BOUND, _basis(found)
    objective = build(differentiable_if(ok, data))
    if objective.explicit:
        return basis
    hessian = objective.hessian(differentiable_if(ok, found.params), basis, held)
    return solve(hessian + spare, identity(len(basis)))


def tangents(
    build: Build,
    formula: Callable[[Any], Diagnosis] | None,
    data: Any,
    changes: Any,
    found: Optimum,
    inverse: Array,
) -> tuple[Array, Report]:
    """The changes in the solver's parameters and in the report, for some changes in the data.

    `changes` has the structure of `data`, with None for an array that stays as it is. The result is
    linear in them, and can be transposed. It is zero, in every order, for a fit that is not ok.
    `formula` is what solves an objective that is `explicit`.
    """
    ok, (basis, held, _) = found.status <= Status.AT_BOUND, _basis(found)
    if explicit := build(data).explicit:
        # On a limit of its family, such as a rate of zero, an estimate stays there.
        ok &= any_of(xp.isfinite(found.report["stderr"]))

    def gradient(data: Any) -> Array:
        objective = build(differentiable_if(ok, data))
        return objective.gradient(_placed(objective, found.params, held), held)

    def results(data: Any, params: Array) -> tuple[Array, Report]:
        objective = build(differentiable_if(ok, data))
        if explicit and formula:
            params, level, _, root, determined, *_ = formula(objective)
            return params, summarise(objective, params, level, root, determined, 0)
        params = _placed(objective, params, held)
        return params, _report(objective, params, found)

    move = None
    if not explicit:
        push = xp.where(held, 0, change_in(gradient, (data,), (changes,)))
        move = spread(-apply(basis, apply(inverse, apply(transpose(basis), push))), width(found))
    moves, report = change_in(results, (data, found.params), (changes, move))

    def kept(change: Array, value: Array) -> Array:
        return xp.where(ok & xp.isfinite(value), change, 0)

    floats = (name for name in report if is_real(found.report[name]))
    return kept(moves, found.params), {k: kept(report[k], found.report[k]) for k in floats}


def _basis(found: Optimum) -> tuple[Array, Array, Array]:
    """Directions in which the Hessian is near the identity, so that a curve's conditioning is not
    squared; the parameters that none of them moves; and a diagonal one for each that is zero.

    Any basis gives the same result, so it needs no derivative.
    """
    basis = stop_gradient(found.report["root"])
    return basis, all_of(transpose(basis) == 0), diag(as_float(all_of(basis == 0)))


def _placed(objective: Objective, params: Array, held: Array) -> Array:
    """A parameter that a bound holds moves with that bound, and with nothing else."""
    if objective.box is None:
        return params
    lower, upper = objective.box
    on_lower, on_upper = held & (params <= lower), held & (params >= upper)
    return xp.where(on_lower, lower, xp.where(on_upper, upper, params))


def _report(objective: Objective, params: Array, found: Optimum) -> Report:
    """The report again, as a smooth function of the parameters and the data."""
    basis, held, spare = _basis(found)
    params = differentiable_if(xp.isfinite(found.report["params"]), params)
    level, curvature = objective.curvature(params, basis)
    level = jax.tree.map(lambda value: differentiable_if(value != 0, value), level)
    root = xp.where(held[:, None], 0, product(basis, inverse_root(curvature + spare)[0]))
    return summarise(objective, params, level, root, xp.isfinite(found.report["stderr"]), 0)
