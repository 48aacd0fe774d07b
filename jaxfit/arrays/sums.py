"""Sums over the observations, where a fit spends most of its time."""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_derivatives import SymbolicZero

from jaxfit.arrays.backend import Array, barrier, for_xla_cpu, on_host, xp
from jaxfit.arrays.columns import stack

# XLA's CPU backend gives each sum its own pass over memory. A reduction of several arrays over
# a short axis is the exception: it is unrolled and vectorised as one loop. Folding the
# observations in eight, for eight sums at a time, halves the time of an iteration. With more
# of either the loop is no longer unrolled, and is five times slower.
FOLD = 8
_SUMS_PER_LOOP = 8
# A long vector is folded a stretch at a time, onto values this far apart. Those a large power of
# two apart would compete for one set of the cache, which is five times slower.
_STRIDE = 16

# Past this many parameters, code with an array per derivative takes too long to compile.
FEW_PARAMETERS = 10
# Past this many, a matrix library is quicker than array operations over a batch.
MANY_PARAMETERS = 64


def total(array: Array, axis: int = 0) -> Array:
    """The sum along one axis. For a short axis, XLA's own is up to thirty times slower."""
    return np.add.reduce(array, axis) if on_host() else _reduce(array, axis, lax.add, jnp.sum)


def greatest(array: Array, axis: int = 0) -> Array:
    """The maximum along one axis, likewise."""
    return np.maximum.reduce(array, axis) if on_host() else _reduce(array, axis, lax.max, jnp.max)


def any_of(flags: Array) -> Array:
    """Whether any flag along the first axis is set."""
    return flags.any(0) if on_host() else _reduce(flags, 0, lax.bitwise_or, jnp.any)


def all_of(flags: Array) -> Array:
    """Whether every flag along the first axis is set."""
    return flags.all(0) if on_host() else _reduce(flags, 0, lax.bitwise_and, jnp.all)


def _reduce(array: Array, axis: int, combine: Callable, whole: Callable) -> Array:
    array = jnp.asarray(array)
    if for_xla_cpu() and 0 < array.shape[axis] <= FEW_PARAMETERS + 2:
        return reduce(combine, jnp.unstack(array, axis=axis))
    return whole(array, axis)


def sums(terms: Sequence[Array]) -> list[Array]:
    """The sum over the points of each of several arrays. Flags count as numbers."""
    if on_host():
        # NumPy adds up such columns one row after another, which float32 has too few digits for.
        return [np.add.reduce(term, 0, np.float64) for term in terms]
    terms = [jnp.asarray(term, float) for term in terms]
    return _folded(terms, lax.add) if for_xla_cpu() else [term.sum(0) for term in terms]


def maxima(terms: Sequence[Array]) -> list[Array]:
    """The largest value over the points in each of several arrays."""
    return _folded(terms, lax.max) if for_xla_cpu() else [term.max(0) for term in terms]


def gram(columns: Sequence[Array]) -> Array:
    """The matrix of inner products, over the points, of some arrays."""
    if for_xla_cpu() and len(columns) <= FEW_PARAMETERS + 1:
        stored = barrier(list(columns))
        return symmetric(sums([a * b for i, a in enumerate(stored) for b in stored[: i + 1]]))
    if on_host() and len(columns) > FEW_PARAMETERS:
        rows = datasets_first(columns)
        return np.ascontiguousarray((rows @ rows.swapaxes(1, 2)).transpose(1, 2, 0))
    matrix = stack(columns)
    return product(matrix, matrix.swapaxes(0, 1))


def datasets_first(rows: Sequence[np.ndarray]) -> np.ndarray:
    """A contiguous matrix for each dataset, as BLAS takes it. One row at a time stays in cache."""
    length, count = np.broadcast_shapes(*(row.shape for row in rows))
    matrices = np.empty((count, len(rows), length), np.result_type(*rows))
    for index, row in enumerate(rows):
        matrices[:, index] = row.T
    return matrices


def cross(left: Sequence[Array], right: Sequence[Array]) -> Array:
    """The inner product of each of some arrays with each of some others."""
    if for_xla_cpu() and len(left) * len(right) <= FEW_PARAMETERS**2:
        left, right = barrier((list(left), list(right)))
        products = barrier(stack(sums([one * other for one in left for other in right])))
        return products.reshape(len(left), len(right), -1)
    return product(stack(left), stack(right).swapaxes(0, 1))


def product(left: Array, right: Array) -> Array:
    """The matrix product, for each dataset."""
    (rows, inner, count), (_, columns, others) = left.shape, right.shape
    if for_xla_cpu() and inner <= FEW_PARAMETERS + 2:
        return total(left[:, :, None] * right, 1)
    if count == 1:
        return (left[..., 0] @ right.reshape(inner, -1)).reshape(rows, columns, others)
    if on_host() and rows * columns <= FEW_PARAMETERS**2:
        return np.einsum("ijb,jkb->ikb", left, right)
    first = [array.transpose(2, 0, 1) for array in (left, right)]
    return xp.matmul(*(map(np.ascontiguousarray, first) if on_host() else first)).transpose(1, 2, 0)


def symmetric(triangle: Sequence[Array]) -> Array:
    """The symmetric matrix with this lower triangle, read row by row."""
    size = math.isqrt(2 * len(triangle))
    pairs = (sorted((i, j)) for i in range(size) for j in range(size))
    entries = [triangle[high * (high + 1) // 2 + low] for low, high in pairs]
    return barrier(stack(entries)).reshape(size, size, -1)


def _folded(terms: Sequence[Array], combine: Callable) -> list[Array]:
    """Arrays of one shape are reduced together."""
    groups: dict[tuple, list[int]] = {}
    for index, term in enumerate(terms):
        groups.setdefault(term.shape, []).append(index)
    found: dict[int, Array] = {}
    for group in groups.values():
        found |= zip(group, _fold([jnp.asarray(terms[i]) for i in group], combine), strict=True)
    return [found[index] for index in range(len(terms))]


@partial(jax.custom_jvp, nondiff_argnums=(1,))
def _fold(terms: list[Array], combine: Callable) -> list[Array]:
    neutral = np.array(0 if combine is lax.add else -np.inf, terms[0].dtype)

    def together(arrays: list[Array], axis: int) -> list[Array]:
        results = []
        for index in range(0, len(arrays), _SUMS_PER_LOOP):
            group = arrays[index : index + _SUMS_PER_LOOP]
            first = [neutral] * len(group)
            if len(group) > 1:
                results += lax.reduce(group, first, lambda a, b: list(map(combine, a, b)), (axis,))
            else:
                # XLA would hand the reduction of one array to a library, at ten times the cost.
                results.append(reduce(combine, jnp.unstack(group[0], axis=axis)))
        return results

    batch = terms[0].shape[1:]
    # Folding again and again also keeps the rounding of a long sum small.
    while (length := len(terms[0])) > FOLD:
        fold = next((k for k in range(FOLD, FOLD // 2 - 1, -1) if length % k == 0), FOLD)
        if extra := -length % fold:
            ends = [(0, extra, 0)] + [(0, 0, 0)] * len(batch)
            terms = barrier([lax.pad(term, neutral, ends) for term in terms])
        stride = max(_STRIDE // math.prod(batch), 1)
        shape = (fold, -1) if length % (2 * fold * stride) else (-1, fold, stride)
        terms = together([term.reshape(*shape, *batch) for term in terms], len(shape) - 2)
        terms = barrier([term.reshape(-1, *batch) for term in terms])
    return together(terms, 0)


@partial(_fold.defjvp, symbolic_zeros=True)
def _fold_jvp(combine: Callable, primals: tuple, tangents: tuple) -> tuple:
    """JAX's rule for a reduction of several arrays is a tree of slices, which is slow both ways."""
    results = _fold(*primals, combine)

    def change(term: Array, result: Array, tangent: Any) -> Any:
        if isinstance(tangent, SymbolicZero):
            return SymbolicZero(jax.typeof(result).to_tangent_aval())
        return tangent.sum(0) if combine is lax.add else mean_where(term == result, tangent)

    return results, list(map(change, *primals, results, *tangents))


def mean_where(chosen: Array, values: Array) -> Array:
    """The mean of some values. Ties for a maximum or a median share its derivative in this way."""
    return xp.where(chosen, values, 0).sum(0) / xp.maximum(chosen.sum(0), 1).astype(values.dtype)
