"""Linear algebra for small matrices, in plain array operations that vectorise over a batch.

A batched LAPACK call costs microseconds for each matrix, more than a whole fit may take.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike

from jaxfit.solver.platform import on_cpu
from jaxfit.solver.sums import FEW_PARAMETERS, MANY_PARAMETERS, greatest, once, total


def singly(function: Callable, *arrays: Any) -> Any:
    """Call a function on one dataset at a time, even under vmap, unless it is differentiated.

    For LAPACK, whose batched calls would keep the runner from using more than one thread. An
    accelerator has batched routines of its own.
    """
    if not on_cpu():
        return function(*arrays)
    sequential = jax.custom_jvp(jax.custom_batching.sequential_vmap(lambda *args: function(*args)))
    sequential.defjvp(partial(jax.jvp, function))
    return sequential(*arrays)


def epsilon(dtype: DTypeLike) -> float:
    """The relative spacing of floating-point numbers."""
    return float(jnp.finfo(dtype).eps)


def rank_tolerance(dtype: DTypeLike) -> float:
    """A unit vector this close to the span of others differs from it by rounding alone."""
    return 200 * epsilon(dtype)


def reciprocal(value: Array) -> Array:
    """1 / value for positive values, else zero."""
    return jnp.where(value > 0, 1 / jnp.where(value > 0, value, 1), 0)


def square_root(value: Array) -> Array:
    """The root of a value that is not negative. At zero its derivative is zero, not infinite."""
    return jnp.where(value == 0, 0, jnp.sqrt(jnp.where(value == 0, 1, value)))


def norm(rows: Array) -> Array:
    """Euclidean lengths along the last axis, where the squares might overflow."""
    largest = greatest(jnp.abs(lax.stop_gradient(rows)))
    return largest * square_root(total(jnp.square(rows * reciprocal(largest)[..., None])))


def for_each_row(size: int, step: Callable[[Any, Any], Any], state: Any) -> Any:
    """`state = step(k, state)` for each k: written out if that is short, and else a loop."""
    if size > FEW_PARAMETERS:
        return lax.fori_loop(0, size, step, state)
    for k in range(size):
        state = step(k, state)
    return state


def eliminate(
    matrix: Array, right: Array, free: Array | None = None, above: bool = True
) -> tuple[Array, Array]:
    """Solve a symmetric system for the free unknowns by Gauss-Jordan; the others are zero.

    Returns the solutions, a column for each of `right`, and the pivots. A negative pivot is
    replaced by its size, which makes the matrix positive definite, so a Newton step descends.
    Without `above` only the rows below a pivot are cleared: for matrix = L D L.T, that
    gives inverse(L D) @ right.
    """
    size = len(matrix)
    index = np.arange(size)

    def clear_column(k: int | Array, work: Array, pivots: Array) -> tuple[Array, Array]:
        pivot = work[k, k] if free is None else jnp.where(free[k], work[k, k], 0)
        row = work[k] * reciprocal(jnp.abs(pivot))
        factors = work[:, k] if above else jnp.where(index > k, work[:, k], 0)
        work = jnp.where((index == k)[:, None], row, work - factors[:, None] * row)
        return once(work), jnp.where(index == k, pivot, pivots)

    state = once(jnp.concatenate([matrix, right], axis=1)), jnp.zeros(size, matrix.dtype)
    state = for_each_row(size, lambda k, state: clear_column(k, *state), state)
    return state[0][:, size:], state[1]


def orthogonalize(rows: Array, count: int) -> tuple[Array, Array]:
    """Modified Gram-Schmidt on the first `count` rows, which are about one long or zero.

    Returns (q, r) with rows = r.T @ q[:count] + what is left, which is q[count:]. Later rows
    are right-hand sides, and least squares solved so is as stable as with Householder's QR. A row
    that depends on those before it gets a zero in q and on the diagonal of r.
    """
    index = np.arange(len(rows))

    def project_out(work: Array, k: Array) -> tuple[Array, Array]:
        products = total(work * work[k])
        length = jnp.sqrt(products[k])
        inverse = jnp.where(length <= rank_tolerance(rows.dtype), 0, 1 / length)
        unit, shares = work[k] * inverse, jnp.where(index >= k, products * inverse, 0)
        return jnp.where((index == k)[:, None], unit, work - shares[:, None] * unit), shares

    return lax.scan(project_out, rows, jnp.arange(count))


def back_substitute(upper: Array, right: Array) -> Array:
    """Solve a triangular system. An unknown with a zero on the diagonal is zero."""

    def solve_row(solution: Array, k: Array) -> tuple[Array, None]:
        value = (right[k] - total(upper[k] * solution)) * reciprocal(upper[k, k])
        return jnp.where(np.arange(len(right)) == k, value, solution), None

    return lax.scan(solve_row, jnp.zeros_like(right), jnp.arange(len(right)), reverse=True)[0]


def outer_square(root: Array) -> Array:
    """root @ root.T."""
    return product(root, root.T)


def product(left: Array, right: Array) -> Array:
    """left @ right: for small matrices, without a call to a matrix library."""
    if len(right) > MANY_PARAMETERS:
        return jnp.matmul(left, right, precision="highest")
    return total(left[:, None, :] * right.T[None, :, :])


def solve(matrix: Array, right: Array) -> Array:
    """Solve a system whose matrix is near enough to the identity to need no exchange of rows."""
    if len(matrix) > MANY_PARAMETERS:
        return jnp.linalg.solve(matrix, right)
    return eliminate(matrix, right)[0]
