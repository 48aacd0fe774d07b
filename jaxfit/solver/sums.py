"""Sums over the observations, where a fit spends most of its time."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero

from jaxfit.solver.platform import on_cpu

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

_BARRIERS_DROPPED = ContextVar("barriers_dropped", default=False)


def once(values: Any) -> Any:
    """Have these values computed once. XLA would repeat the work in every loop that uses them."""
    # An accelerator computes a value again sooner than it reads it back.
    return lax.optimization_barrier(values) if on_cpu() else values


@contextmanager
def for_callers_jit() -> Iterator[None]:
    """Trace code that is compiled without the runner's options, where older JAX drops `once`."""
    token = _BARRIERS_DROPPED.set(jax.__version_info__ < (0, 12) and on_cpu())
    try:
        yield
    finally:
        _BARRIERS_DROPPED.reset(token)


def total(array: Array, axis: int = -1) -> Array:
    """A sum along one axis. Where some axis is short, XLA's own is up to thirty times slower."""
    return _reduce(array, axis % array.ndim, lax.add, 0)


def greatest(array: Array) -> Array:
    """The maximum along the last axis, likewise."""
    return _reduce(array, array.ndim - 1, lax.max, -np.inf)


def _reduce(array: Array, axis: int, combine: Callable, neutral: float) -> Array:
    short = FEW_PARAMETERS + 2
    if 0 < array.shape[axis] <= short:
        return reduce(combine, jnp.unstack(array, axis=axis))
    if (array.ndim, axis) == (2, 1) and len(array) <= short:
        return jnp.stack(_fold(_padded(list(array), neutral), combine, neutral))
    return lax.reduce(array, np.array(neutral, array.dtype), combine, (axis,))


def sums(terms: Sequence[Array]) -> list[Array]:
    """The sum of each of several vectors of one length."""
    return _fold(once(_padded(terms, 0)), lax.add, 0)


def maxima(terms: Sequence[Array]) -> list[Array]:
    """The largest value in each of several vectors of one length."""
    return _fold(_padded(terms, -np.inf), lax.max, -np.inf)


def gram(columns: Sequence[Array]) -> Array:
    """The matrix of inner products of some vectors."""
    if len(columns) > FEW_PARAMETERS + 1:
        matrix = jnp.stack(columns)
        return jnp.matmul(matrix, matrix.T, precision="highest")
    stored = once(_padded(columns, 0))
    if _BARRIERS_DROPPED.get():
        # XLA does not fuse across a join along the last axis, so that serves in their place.
        stored = list(jnp.concatenate(stored).reshape(len(stored), -1))
    products = [one * other for i, one in enumerate(stored) for other in stored[: i + 1]]
    return symmetric(_fold(products, lax.add, 0))


def cross(left: Sequence[Any], right: Sequence[Any]) -> Array:
    """The inner product of each of some vectors with each of some others."""
    left, right = once((_padded(left, 0), _padded(right, 0)))
    products = _fold([one * other for one in left for other in right], lax.add, 0)
    return once(jnp.stack(products)).reshape(len(left), len(right))


def symmetric(triangle: Sequence[Array]) -> Array:
    """The symmetric matrix with this lower triangle, read row by row."""
    size = math.isqrt(2 * len(triangle))
    pairs = (sorted(pair) for pair in np.ndindex(size, size))
    entries = [triangle[high * (high + 1) // 2 + low] for low, high in pairs]
    return once(jnp.stack(entries)).reshape(size, size)


def _fold_of(length: int) -> int:
    """How many times to fold a vector, so that if possible whole SIMD registers are left."""
    return next(
        (fold for fold in range(FOLD, FOLD // 2, -1) if length % (4 * fold) == 0),
        4 if length == 16 else FOLD,
    )


def _padded(vectors: Sequence[Array], neutral: float) -> list[Array]:
    extra = -len(vectors[0]) % _fold_of(len(vectors[0]))
    return [jnp.pad(v, (0, extra), constant_values=neutral) if extra else v for v in vectors]


@partial(jax.custom_jvp, nondiff_argnums=(1, 2))
def _fold(terms: list[Array], combine: Callable, neutral: float) -> list[Array]:
    def together(arrays: list[Array], axis: int) -> list[Array]:
        results = []
        for index in range(0, len(arrays), _SUMS_PER_LOOP):
            group = arrays[index : index + _SUMS_PER_LOOP]
            first = [np.array(neutral, array.dtype) for array in group]
            results += lax.reduce(group, first, lambda a, b: list(map(combine, a, b)), (axis,))
        return results

    if not on_cpu():
        return [lax.reduce(term, np.array(neutral, term.dtype), combine, (0,)) for term in terms]
    while True:
        fold = _fold_of(length := len(terms[0]))
        shape = (fold, -1) if length % (2 * fold * _STRIDE) else (-1, fold, _STRIDE)
        terms = together([term.reshape(shape) for term in terms], len(shape) - 2)
        terms = [term.ravel() for term in terms]
        # Folding again also keeps the rounding of a long sum small.
        if len(terms[0]) <= 4 * FOLD:
            return together(terms, 0)
        terms = once(_padded(terms, neutral))


@partial(_fold.defjvp, symbolic_zeros=True)
def _fold_jvp(combine: Callable, neutral: float, primals: tuple, tangents: tuple) -> tuple:
    """JAX's rule for a reduction of several arrays is a tree of slices, which is slow both ways."""
    results = _fold(*primals, combine, neutral)

    def change(term: Array, result: Array, tangent: Any) -> Any:
        if isinstance(tangent, SymbolicZero):
            return SymbolicZero(jax.typeof(result).to_tangent_aval())
        return tangent.sum() if combine is lax.add else mean_where(term == result, tangent)

    return results, list(map(change, *primals, results, *tangents))


def mean_where(chosen: Array, values: Array) -> Array:
    """The mean of some values. Ties for a maximum or a median share its derivative in this way."""
    return jnp.where(chosen, values, 0).sum() / jnp.maximum(chosen.sum(), 1).astype(values.dtype)
