"""Least squares in closed form, for models that are linear in their parameters."""

import math
from builtins import object as Survey  # PORT
from functools import lru_cache
from typing import Any, Self

import jax.numpy as jnp
from jax import Array, lax, vmap

from jaxfit.arrays.backend import barrier
from jaxfit.arrays.linalg import back_substitute, norm, orthogonalize, rank_tolerance, reciprocal
from jaxfit.arrays.sums import maxima, sums, total
from jaxfit.curves.curve import Curve
from jaxfit.curves.squares import Squares
from jaxfit.curves.structure import MOVES_VALUES, Structure
from jaxfit.expressions.elementary import horner
from jaxfit.expressions.rewrite import whole_exponent
from jaxfit.inputs.dataset import broken
from jaxfit.solver.local import Level
from jaxfit.solver.objective import Diagnosis
from jaxfit.solver.status import Status


class Linear(Squares):
    """A problem that one step solves."""

    _centred: Array | None = None
    _axis: Any = (0, 1)

    def survey(self) -> Survey:
        """For a y taken to be complete, skip the checks on it: what is wrong will fail `solve`."""
        if not self.setting.complete:
            return super().survey()
        curve, one = self.curve, jnp.ones((), self.start.dtype)
        count = curve.used.sum(dtype=one.dtype)
        faults = broken(
            curve.data.points | {"y": jnp.ones_like(curve.root)}, self.setting.rules
        ).sum()
        (squares,) = sums([curve.keep(curve.y - sums([curve.y])[0] / count) ** 2])
        return Survey(one, count, faults, 0 * one, squares)

    def solve(self) -> Diagnosis:
        """Solve by QR. Where datasets share x and weights, only the products with y are their own.

        What is singular or out of range is `NOT_CONVERGED`, for the careful pass to look into.
        """
        curve, zeros = self.curve, jnp.zeros(self.start.shape, self.start.dtype)
        offset, columns = curve.slopes(curve.values, zeros)
        to_params = None
        if (powers := polynomial_powers(self.structure)) is not None:
            columns, to_params, axis = _centred_polynomial(curve, powers)
        matrix = jnp.stack([curve.whiten(column) for column in columns])
        shrink = reciprocal(norm(matrix))
        # A second sweep makes the basis orthogonal to rounding, so it can be applied to y alone.
        basis, first = orthogonalize(matrix * shrink[:, None], len(matrix))
        basis, second = orthogonalize(basis, len(matrix))
        upper = second @ first
        root = shrink[:, None] * vmap(back_substitute, (None, 0), 1)(
            upper, jnp.eye(len(upper), dtype=upper.dtype)
        )

        target = barrier(curve.whiten(curve.y - offset))
        shares = barrier(
            basis @ target if self.setting.complete else jnp.stack(sums(list(basis * target)))
        )
        residuals = (target - total(shares[:, None] * basis, 0)) * (1 / self.size)
        level = self.level(sums([residuals**2])[0])
        params = total(root * shares)
        if to_params is not None:
            self._centred = jnp.concatenate([axis, params])
            root, params = to_params @ root, total(to_params * params)
        regular = (jnp.diagonal(upper) > 1e3 * rank_tolerance(upper.dtype)).all()
        ok = regular & jnp.isfinite(level.value + total(params))
        if self.setting.complete:
            ok &= level.value > jnp.finfo(params.dtype).tiny ** 0.8
        status = jnp.where(ok, Status.OK, Status.NOT_CONVERGED)
        everywhere = jnp.broadcast_to(ok, params.shape)
        return Diagnosis(
            jnp.where(ok, params, 0), level, status, root * self.size, everywhere, ~everywhere
        )

    def statistics(self, params: Array, level: Level) -> dict[str, Array]:
        """With, for a polynomial, the form that `centred_values` takes."""
        found, powers = super().statistics(params, level), polynomial_powers(self.structure)
        if powers is None or len(powers) < 3:
            return found
        if self._centred is not None:
            return {**found, "centred": self._centred}
        (middle, shrink), degrees = self._axis, range(len(powers))
        coefficients = [
            sum(
                params[i] * math.comb(j, k) * middle ** (j - k)
                for i, j in enumerate(powers)
                if j >= k
            )
            / shrink**k
            for k in degrees
        ]
        return {**found, "centred": jnp.array([middle, shrink, *coefficients], params.dtype)}

    def differentiable(self, report: dict[str, Array]) -> Self:
        if "centred" in report:
            self._axis = lax.stop_gradient(report["centred"][:2])
        return super().differentiable(report)


def centred_values(inputs: list[Array], centred: Array, consts: tuple) -> Array:
    """A fitted polynomial at x. Its coefficients in x itself may have lost every digit of that."""
    # NaN is kept out of the arithmetic, where it would spoil a gradient.
    middle, shrink, *coefficients = jnp.nan_to_num(centred)
    values = horner((jnp.where(jnp.isnan(inputs[0]), 0, inputs[0]) - middle) * shrink, coefficients)
    return jnp.where(jnp.isnan(inputs[0]) | jnp.isnan(centred).any(), jnp.nan, values)


@lru_cache(maxsize=128)
def polynomial_powers(structure: Structure) -> tuple[int, ...] | None:
    """The power of x that each parameter multiplies, if the model is a whole polynomial."""
    program = structure.program
    # Each node as a list of terms (parameter or None, power of x), all with a coefficient of one.
    # The list is empty for anything else.
    forms: list[list[tuple[int | None, int]]] = []
    for index, node in enumerate(program.nodes):
        args = [forms[arg] for arg in node.args]
        form: list[tuple[int | None, int]] = []
        if node.op == "input":
            form = [(None, 1)]
        elif node.op == "param":
            form = [(param, 0) for param in structure.free_in(index)]
        elif node.op == "add" and all(args):
            form = args[0] + args[1]
        elif node.op == "mul":
            form = [(q if p is None else p, i + j) for p, i in args[0] for q, j in args[1]]
        elif node.op in ("integer_pow", "square") and len(args[0]) == 1:
            exponent = 2 if node.op == "square" else whole_exponent(node)
            form = [(p, i * exponent) for p, i in args[0]]
        elif node.op in MOVES_VALUES - {"neg"}:
            form = args[0]
        forms.append(form if len(form) <= len(structure.linear) else [])
    terms = dict(forms[program.output])
    whole = list(range(len(structure.linear)))
    if program.inputs > 1 or set(terms) != set(whole) or sorted(terms.values()) != whole:
        return None
    return tuple(terms[param] for param in whole)


def _centred_polynomial(curve: Curve, powers: tuple[int, ...]) -> tuple[list[Array], Array, Array]:
    """Powers of x mapped onto [-1, 1], what turns their coefficients into x's, and the map.

    Powers of calendar years are parallel to twelve digits; these are not.
    """
    (x,) = curve.inputs
    below, high = maxima([jnp.where(curve.used, sign * x, -jnp.inf) for sign in (-1, 1)])
    middle, shrink = (high - below) / 2, reciprocal((high + below) / 2)
    degrees = range(len(powers))
    expansion = [
        [math.comb(k, j) * (-middle * shrink) ** max(k - j, 0) * shrink**j for k in degrees]
        for j in powers
    ]
    return (
        [((x - middle) * shrink) ** k for k in degrees],
        jnp.array(expansion),
        jnp.stack([middle, shrink]),
    )
