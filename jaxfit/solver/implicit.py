"""How a finished fit changes with its data, by the implicit function theorem.

At an optimum the gradient E(params, data) is zero, and stays so as the data move. So
d params = -inverse(dE/d params) dE/d data, with the whole Hessian. Nothing here looks at the
iterations that led to the optimum.
"""

from builtins import object as Problem  # PORT
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxfit.arrays.changes import change_in, differentiable_if, is_real
from jaxfit.arrays.linalg import product, solve
from jaxfit.arrays.sums import FEW_PARAMETERS, total
from jaxfit.solver.diagnosis import inverse_root
from jaxfit.solver.objective import summarise
from jaxfit.solver.state import Report
from jaxfit.solver.status import Status


class Optimum(NamedTuple):
    """What a derivative needs of the fit of one dataset."""

    params: Array
    status: Array
    report: Report


Describe = Callable[[Any], Problem]


def inverse_hessian(describe: Describe, data: Any, found: Optimum) -> Array:
    """That of the objective at the optimum, in the coordinates of its `_basis`."""
    problem, (basis, held, spare) = _problem(describe, data, found), _basis(found)
    if problem.explicit:
        return basis
    params = differentiable_if(found.status <= Status.AT_BOUND, found.params)
    hessian = problem.hessian(params, basis, held) + spare
    hessian += problem.penalty.in_basis(params, basis)[1] if problem.penalty else 0
    return solve(hessian, jnp.eye(len(hessian), dtype=hessian.dtype))


def tangents(
    describe: Describe, data: Any, changes: Any, found: Optimum, inverse: Array
) -> tuple[Array, Report]:
    """The changes in the solver's parameters and in the report, for some changes in the data.

    `changes` has the structure of `data`, with None for an array that stays as it is. The result is
    linear in them, and can be transposed. It is zero, in every order, for a fit that is not ok.
    """
    if explicit := _problem(describe, data, found).explicit:
        # On a limit of its family, such as a rate of zero, an estimate stays there.
        inside = jnp.isfinite(found.report["stderr"]).any()
        found = found._replace(status=jnp.where(inside, found.status, Status.UNIDENTIFIED))
    ok, (basis, held, _) = found.status <= Status.AT_BOUND, _basis(found)

    def equations(data: Any) -> Array:
        problem = _problem(describe, data, found)
        params = _placed(problem, found.params, held)
        terms = problem.equations(params, held)
        few = len(params) <= FEW_PARAMETERS
        totals = jnp.stack([t.sum() for t in terms]) if few else jnp.asarray(terms).sum(axis=1)
        return totals + problem.penalty.gradient(params) if problem.penalty else totals

    def results(data: Any, params: Array) -> tuple[Array, Report]:
        problem = _problem(describe, data, found)
        return _closed_form(problem) if explicit else _report(problem, params, found)

    move = None
    if not explicit:
        push = jnp.where(held, 0, change_in(equations, (data,), (changes,)))
        move = -total(basis * total(inverse * total(basis.T * push)))
    moves, report = change_in(results, (data, found.params), (changes, move))

    def kept(change: Array, value: Array) -> Array:
        return jnp.where(ok & jnp.isfinite(value), change, 0)

    floats = (name for name in report if is_real(found.report[name]))
    return kept(moves, found.params), {k: kept(report[k], found.report[k]) for k in floats}


def _problem(describe: Describe, data: Any, found: Optimum) -> Problem:
    ok = found.status <= Status.AT_BOUND
    return describe(differentiable_if(ok, data)).differentiable(found.report)


def _basis(found: Optimum) -> tuple[Array, Array, Array]:
    """Directions in which the Hessian is near the identity, so that a curve's conditioning is not
    squared; the parameters that none of them moves; and a diagonal one for each that is zero.

    Any basis gives the same result, so it needs no derivative.
    """
    basis = lax.stop_gradient(found.report["root"])
    return basis, (basis == 0).all(axis=1), jnp.diag((basis == 0).all(axis=0))


def _placed(problem: Problem, params: Array, held: Array) -> Array:
    """A parameter that a bound holds moves with that bound, and with nothing else."""
    if problem.box is None:
        return params
    lower, upper = problem.box
    on_lower, on_upper = held & (params <= lower), held & (params >= upper)
    return jnp.where(on_lower, lower, jnp.where(on_upper, upper, params))


def _closed_form(problem: Problem) -> tuple[Array, Report]:
    found = problem.solve()
    return found.params, summarise(problem, *found[:2], found.root, found.determined, 0)


def _report(problem: Problem, params: Array, found: Optimum) -> tuple[Array, Report]:
    """The report again, as a smooth function of the parameters and the data."""
    basis, held, spare = _basis(found)
    params = _placed(problem, params, held)
    inside = differentiable_if(jnp.isfinite(found.report.get("params", params)), params)
    level, curvature = problem.curvature(inside, basis)
    if problem.penalty:
        level = problem.penalty.raised(level, inside)
        curvature += problem.penalty.in_basis(inside, basis)[1]
    level = jax.tree.map(lambda value: differentiable_if(value != 0, value), level)
    root = jnp.where(held[:, None], 0, product(basis, inverse_root(curvature + spare, None)[0]))
    return params, summarise(problem, inside, level, root, jnp.isfinite(found.report["stderr"]), 0)
