"""Linear algebra for a small matrix in each dataset, as array operations over the batch.

A matrix is `(rows, columns, datasets)`. A call to LAPACK costs microseconds for each matrix, more
than a whole fit may take, so it is kept for rare stages and for very many parameters.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import jax
import numpy as np
from jax import lax

from jaxfit.arrays.backend import Array, barrier, epsilon, for_xla_cpu, on_host, stop_gradient, xp
from jaxfit.arrays.columns import join, positions, shared, spread, stack, width
from jaxfit.arrays.loops import for_each
from jaxfit.arrays.sums import FEW_PARAMETERS, MANY_PARAMETERS, greatest, product, sums, total


def rank_tolerance() -> float:
    """A unit vector this close to the span of others differs from it by rounding alone."""
    return 200 * epsilon()


def reciprocal(value: Array) -> Array:
    """1 / value for positive values, else zero."""
    positive = value > 0
    return xp.where(positive, 1 / (value if on_host() else xp.where(positive, value, 1)), 0)


def square_root(value: Array) -> Array:
    """The root of a value that is not negative. At zero its derivative is zero, not infinite."""
    if on_host():
        return np.sqrt(value)
    return xp.where(value == 0, 0, xp.sqrt(xp.where(value == 0, 1, value)))


def norm(matrix: Array) -> Array:
    """The Euclidean length of each row, where the squares might overflow."""
    largest = greatest(abs(stop_gradient(matrix)), 1)
    return largest * square_root(total(xp.square(matrix * reciprocal(largest)[:, None]), 1))


def identity(size: int) -> np.ndarray:
    """The identity matrix, the same for every dataset."""
    return shared(np.eye(size))


def diag(vector: Array) -> Array:
    """The matrix with this diagonal."""
    return xp.where(np.eye(len(vector), dtype=bool)[..., None], vector, xp.zeros((), vector.dtype))


def diagonal(matrix: Array) -> Array:
    if for_xla_cpu() and len(matrix) <= FEW_PARAMETERS + 2:
        return stack([matrix[k, k] for k in range(min(matrix.shape[:2]))])
    return matrix.diagonal().T


def transpose(matrix: Array) -> Array:
    return matrix.swapaxes(0, 1)


def apply(matrix: Array, vector: Array) -> Array:
    """matrix @ vector."""
    return total(matrix * vector, 1)


def outer_square(root: Array) -> Array:
    """root @ root.T."""
    return product(root, transpose(root))


def in_basis(matrix: Array, basis: Array) -> Array:
    """basis.T @ matrix @ basis."""
    return product(transpose(basis), product(matrix, basis))


def for_each_row(size: int, step: Callable[[Any, Any], Any], state: Any) -> Any:
    """`state = step(k, state)` for each k: written out if that is short, and else a loop."""
    if size > FEW_PARAMETERS:
        return for_each(size, step, spread(state, width(state)))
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
    size, index = len(matrix), positions(len(matrix))
    if on_host() and size > FEW_PARAMETERS:
        with suppress(np.linalg.LinAlgError):
            return _eliminate_definite(matrix, right, True if free is None else free, above)
    work = join([matrix, right], 1)
    if free is not None:
        work = xp.where(free[:, None], work, 0)

    def clear_column(k: Any, state: tuple[Array, Array]) -> tuple[Array, Array]:
        work, pivots = state
        pivot, here = work[k, k], index == k
        row = work[k] * reciprocal(abs(pivot))
        factors = work[:, k] if above else xp.where(index > k, work[:, k], 0)
        work = xp.where(here[:, None], row, work - factors[:, None] * row)
        return barrier(work), xp.where(here, pivot, pivots)

    work, pivots = for_each_row(size, clear_column, (barrier(work), xp.zeros_like(work[:, 0])))
    return work[:, size:], pivots


def _eliminate_definite(matrix: Array, right: Array, free: Any, above: bool) -> tuple[Array, Array]:
    """`eliminate` by LAPACK, which refuses a matrix that is not positive definite."""
    squares = np.where(free, diagonal(matrix), 0).T
    shrink = np.where(squares == 0, 0, squares**-0.5)[..., None]
    scaled = np.multiply(matrix.transpose(2, 0, 1), shrink, order="C")
    scaled *= shrink.swapaxes(1, 2)
    if not np.isfinite(scaled).all():
        raise np.linalg.LinAlgError
    np.einsum("bkk->bk", scaled)[:] = 1
    lower = np.linalg.cholesky(scaled)
    roots = np.einsum("bkk->bk", lower)
    system = scaled if above else lower * roots[:, None]
    solution = shrink * np.linalg.solve(system, shrink * right.transpose(2, 0, 1))
    return solution.transpose(1, 2, 0), (squares * roots**2).T


def inverse_root(curvature: Array, free: Array | None = None) -> tuple[Array, Array]:
    """A matrix with root @ root.T the inverse of the free part of `curvature`, and the pivots."""
    size = len(curvature)
    if size > MANY_PARAMETERS and free is None:
        lower = cholesky(curvature)
        return transpose(solve_lower(lower, identity(size))), diagonal(lower) ** 2
    lower, pivots = eliminate(curvature, identity(size), free, above=False)
    return barrier(transpose(lower) * xp.sqrt(abs(pivots))), pivots


def solve(matrix: Array, right: Array) -> Array:
    """Solve a system whose matrix is near enough to the identity to need no exchange of rows."""
    if len(matrix) > MANY_PARAMETERS:
        return matrixwise(xp.linalg.solve, matrix, right)
    return eliminate(matrix, right)[0]


def orthogonalize(rows: Array, count: int) -> tuple[Array, Array]:
    """Modified Gram-Schmidt on the first `count` rows, which are about one long or zero.

    Returns (q, r) with rows = r.T @ q[:count] + what is left, which is q[count:]. Later rows
    are right-hand sides, and least squares solved so is as stable as with Householder's QR. A row
    that depends on those before it gets a zero in q and on the diagonal of r.
    """
    index = positions(len(rows))

    def project_out(k: Any, state: tuple[Array, Array]) -> tuple[Array, Array]:
        work, upper = state
        (products,) = sums([transpose(work * work[k])])
        length = square_root(products[k])
        inverse = xp.where(length <= rank_tolerance(), 0, reciprocal(length))
        unit, shares = work[k] * inverse, xp.where(index >= k, products * inverse, 0)
        work = xp.where((index == k)[:, None], unit, work - shares[:, None] * unit)
        return work, xp.where((index[:count] == k)[:, None], shares, upper)

    upper = xp.zeros((count, len(rows), rows.shape[-1]), rows.dtype)
    return for_each(count, project_out, (xp.asarray(rows), upper))


def factorize(columns: Any, residual: Array) -> tuple[Array, Array, Array]:
    """QR of the columns scaled to unit length, with the residual carried along: (q, r, lengths)."""
    matrix = stack(columns)
    norms = norm(matrix)
    rows = join([matrix * reciprocal(norms)[:, None], residual[None]])
    return *orthogonalize(rows, len(matrix)), norms


def back_substitute(upper: Array, right: Array) -> Array:
    """Solve a triangular system for each column of `right`. A zero pivot gives a zero unknown."""
    size = len(upper)
    upper, right = spread((upper, right), width(upper, right))

    def solve_row(step: Any, solution: Array) -> Array:
        k = size - 1 - step
        value = (right[k] - total(upper[k][:, None] * solution)) * reciprocal(upper[k, k])
        return xp.where((positions(size) == k)[:, None], value, solution)

    return for_each(size, solve_row, xp.zeros_like(right))


def matrixwise(function: Callable, *matrices: Array) -> Any:
    """A function of `xp.linalg` for each dataset's matrices, which must be finite."""
    first = [xp.moveaxis(matrix, -1, 0) for matrix in spread(matrices, width(matrices))]
    # XLA hands a batch of matrices to its own threads, which would keep the runner to one.
    found = lax.map(lambda one: function(*one), first) if for_xla_cpu() else function(*first)
    return jax.tree.map(lambda array: xp.moveaxis(array, 0, -1), found)


def finite(matrix: Array) -> Array:
    """With zeros in place of what LAPACK would refuse."""
    return xp.where(xp.isfinite(matrix), matrix, 0)


def eigh(matrix: Array) -> tuple[Array, Array]:
    """The ascending eigenvalues of a symmetric matrix, and its eigenvectors as columns."""
    return matrixwise(lambda one: tuple(xp.linalg.eigh(one)), finite(matrix))


def svd(matrix: Array) -> tuple[Array, Array, Array]:
    """The thin singular value decomposition, (u, s, v.T)."""
    return matrixwise(lambda one: tuple(xp.linalg.svd(one, full_matrices=False)), finite(matrix))


def cholesky(matrix: Array) -> Array:
    """The lower factor of a large matrix, or NaN if that is not positive definite."""
    if not on_host():
        return matrixwise(xp.linalg.cholesky, matrix)
    lower = np.full_like(matrix, np.nan)
    for column in range(matrix.shape[-1]):
        try:
            lower[..., column] = np.linalg.cholesky(matrix[..., column])
        except np.linalg.LinAlgError:
            continue
    return lower


def solve_lower(lower: Array, right: Array, transposed: bool = False) -> Array:
    """Solve a large triangular system, or the one of its transpose."""
    if on_host():
        import scipy.linalg as library  # Imported late: few fits need it.
    else:
        import jax.scipy.linalg as library  # type: ignore[no-redef]

    def solve_one(lower: Array, right: Array) -> Array:
        return library.solve_triangular(lower, right, int(transposed), True, check_finite=False)

    each = np.vectorize(solve_one, signature="(n,n),(n,k)->(n,k)") if on_host() else solve_one
    return matrixwise(each, lower, right)
