"""Least squares in closed form, for models that are linear in their parameters."""

import math
from dataclasses import replace
from functools import lru_cache

import jax.numpy as jnp
import numpy as np

from jaxfit.arrays.backend import Array, barrier, stop_gradient, xp
from jaxfit.arrays.columns import join, stack, width
from jaxfit.arrays.linalg import (
    apply,
    back_substitute,
    diagonal,
    identity,
    norm,
    orthogonalize,
    rank_tolerance,
    reciprocal,
)
from jaxfit.arrays.loops import update_few
from jaxfit.arrays.sums import all_of, cross, maxima, product, sums, total
from jaxfit.curves.curve import Curve
from jaxfit.curves.losses.squares import Squares
from jaxfit.curves.structure import MOVES_VALUES, Structure
from jaxfit.expressions.elementary import horner
from jaxfit.expressions.rewrite import whole_exponent
from jaxfit.inputs.dataset import Dataset
from jaxfit.solver.local import Level
from jaxfit.solver.objective import Diagnosis
from jaxfit.solver.state import Report
from jaxfit.solver.status import Status


class Linear(Squares):
    """Least squares that one step solves."""

    def solve(self) -> Diagnosis:
        """Solve by QR. What is singular or out of range is `NOT_CONVERGED`.

        Datasets that share x and weights, and lack no y, share one factorization.
        """
        spec, data = self.spec, self.curve.data
        others = [array for name, array in data.points.items() if name != "y"]
        shares = width(others, data.fixed, data.consts) == 1 < width(self.curve.used)
        if not shares or spec.y_power or self.curve.mixing is not None:
            return self._solve(self.curve)
        complete = Curve(replace(spec, complete=True), data)
        gaps = self.count < sums([complete.used])[0]

        def solve_apart(_: Diagnosis, data: Dataset) -> Diagnosis:
            curve = Curve(spec, data)
            return Linear(curve)._solve(curve)

        return update_few(gaps, solve_apart, self._solve(complete), data)

    def _solve(self, curve: Curve) -> Diagnosis:
        size, powers = len(self.start), polynomial_powers(self.spec.structure)
        offset, columns = curve.slopes(xp.zeros((size, 1), self.start.dtype))
        if powers:
            # Powers of calendar years are parallel to twelve digits; these are not.
            middle, half = _centred_axis(curve)
            columns = [((curve.inputs[0] - middle) * (1 / half)) ** k for k in range(size)]
        basis, root, regular = _orthonormalize(stack(list(map(curve.whiten, columns))))

        target = barrier(curve.whiten(curve.y - offset))
        shares = cross(list(basis), [target])[:, 0]
        residuals = (target - sum(map(xp.multiply, shares, basis))) * (1 / self.size)
        level = self.level(sums([residuals**2])[0])
        params, found = apply(root, shares), {}
        if powers:
            if size > 2:
                found["centred"] = join([stack([middle, 1 / half]), params])
            expansion = _substitution(size, -middle / half, 1 / half)[np.array(powers)]
            root, params = product(expansion, root), apply(expansion, params)

        ok = regular & xp.isfinite(level.value + total(params))
        status = xp.where(ok, Status.OK, Status.NOT_CONVERGED)
        solved, params = xp.broadcast_to(ok, params.shape), xp.where(ok, params, 0)
        return Diagnosis(params, level, status, root * self.size, solved, ~solved, statistics=found)

    def statistics(self, params: Array, level: Level) -> Report:
        """With, for a polynomial, the form that `centred_values` takes."""
        found, powers = super().statistics(params, level), polynomial_powers(self.spec.structure)
        if len(powers) < 3:
            return found
        middle, half = _centred_axis(self.curve)
        rising = stack([params[powers.index(k)] for k in range(len(powers))])
        coefficients = apply(_substitution(len(powers), middle, half), rising)
        return found | {"centred": join([stack([middle, 1 / half]), coefficients])}


def _orthonormalize(rows: Array) -> tuple[Array, Array, Array]:
    """A basis of some rows, the matrix with basis = root.T @ rows, and whether they are regular."""
    size, shrink = len(rows), reciprocal(norm(rows))
    # A second sweep makes the basis orthogonal to rounding, so it can be applied to y alone.
    basis, first = orthogonalize(rows * shrink[:, None], size)
    basis, second = orthogonalize(basis, size)
    upper = product(second, first)
    root = shrink[:, None] * back_substitute(upper, identity(size))
    return basis, root, all_of(diagonal(upper) > 1e3 * rank_tolerance())


def _centred_axis(curve: Curve) -> tuple[Array, Array]:
    """The middle of the range of x, and half its width."""
    x = stop_gradient(curve.inputs[0])
    below, high = maxima([xp.where(curve.used, sign * x, -xp.inf) for sign in (-1, 1)])
    return (high - below) / 2, xp.where(high + below > 0, (high + below) / 2, 1)


def _substitution(size: int, shift: Array, scale: Array) -> Array:
    """The matrix from the coefficients of powers of t to those of s, for t = shift + scale s."""
    terms = [
        [math.comb(k, j) * shift ** max(k - j, 0) * scale**j for k in range(size)]
        for j in range(size)
    ]
    return stack(list(map(stack, terms)))


def centred_values(inputs: list[Array], centred: Array, consts: tuple) -> Array:
    """A fitted polynomial at x. Its coefficients in x itself may have lost every digit of that."""
    # NaN is kept out of the arithmetic, where it would spoil a gradient.
    middle, shrink, *coefficients = jnp.nan_to_num(centred)
    values = horner((jnp.where(jnp.isnan(inputs[0]), 0, inputs[0]) - middle) * shrink, coefficients)
    return jnp.where(jnp.isnan(inputs[0]) | jnp.isnan(centred).any(), jnp.nan, values)


@lru_cache(maxsize=128)
def polynomial_powers(structure: Structure) -> tuple[int, ...]:
    """The power of x that each parameter multiplies. Empty unless the model is a polynomial."""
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
        return ()
    return tuple(terms[param] for param in whole)
