"""A bootstrap inside a caller's trace: the same schemes, with random numbers from a JAX key."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxfit.distributions.observations import Kinds
from jaxfit.inference.bootstrap import Replicates
from jaxfit.inference.noise import take_apart
from jaxfit.inference.replicates import population, scheme_for
from jaxfit.inference.resampling import Arrays, Jackknife
from jaxfit.inference.source import BLOCK, Source
from jaxfit.inputs.datasets import Datasets
from jaxfit.solver.status import Status

# Above this mean, JAX's Poisson numbers have the wrong variance.
_LARGE_MEAN = 1e4


class _Generator:
    """What the schemes use of NumPy's generator. Each draws once."""

    def __init__(self, key: Array) -> None:
        self.key = key

    def random(self, shape: tuple[int, ...]) -> Array:
        return jax.random.uniform(self.key, shape)

    def standard_normal(self, shape: tuple[int, ...]) -> Array:
        return jax.random.normal(self.key, shape)

    def poisson(self, mean: Array, shape: tuple[int, ...]) -> Array:
        mean, z = lax.stop_gradient(mean), self.standard_normal(shape)
        small = jax.random.poisson(self.key, jnp.minimum(mean, _LARGE_MEAN), shape)
        return jnp.where(
            mean > _LARGE_MEAN, jnp.round(mean + jnp.sqrt(mean) * z + (z * z - 1) / 6), small
        )

    def multinomial(self, total: Array, shares: Array, count: int) -> Array:
        total, shares = lax.stop_gradient((total, shares))
        return jax.random.multinomial(
            self.key, jnp.full(count, total), jnp.tile(shares, (count, 1))
        )


def bootstrap_in_trace(source: Source, n: int, kind: str, block: Any, seed: Any) -> Replicates:
    """Fit `n` replicates of each dataset, and its jackknife, which XLA drops if it is unused."""
    _check(source, kind, seed)
    key = seed if _is_key(seed) else jax.random.key(seed)
    count, around = len(source.estimates.status), population(source, kind)
    parts = take_apart(around, np.arange(count)) if source.kind.curve and kind != "case" else None

    def drawn(row: Array, number: Array) -> Arrays:
        own = jax.tree.map(lambda array: array[row], parts)
        draw = scheme_for(around, row, source.points(row), own, kind, block)
        return draw(_Generator(jax.random.fold_in(jax.random.fold_in(key, row), number)), 1)

    def jackknife(row: Array) -> Jackknife:
        return Jackknife(source.points(row), source.kind.curve is None)

    weights: Any = jax.vmap(lambda row: jackknife(row).weights)(jnp.arange(count))
    size = min(max(BLOCK // source.datasets.longest, 1), count * n)
    found = _fit_all(source, drawn, n, size)
    without = _fit_all(
        source, lambda row, k: jackknife(row).without(k[None]), weights.shape[1], size
    )
    return found._replace(jackknife=(without.values, weights))


def _fit_all(
    source: Source, make: Callable[[Array, Array], Arrays], n: int, size: int
) -> Replicates:
    """Make and fit `n` replicates of each dataset, in blocks of a size."""
    count, length = len(source.estimates.status), source.datasets.longest

    def fit_block(index: Array) -> Replicates:
        rows, numbers = jnp.divmod(jnp.minimum(index * size + jnp.arange(size), count * n - 1), n)
        fitted = source.found[rows]
        changed = jax.vmap(make)(rows, numbers)
        arrays = source.rows_of(rows) | {
            name: jnp.where(fitted[:, None], array[:, 0], np.nan) for name, array in changed.items()
        }
        found = source.call(rows, Datasets(arrays, (size,), np.array(length))).solve_in_trace()
        status = jnp.where(fitted, found.status, source.estimates.status[rows])
        ok = status[:, None] <= Status.AT_BOUND
        values, cov = (
            jnp.where(ok, found.values, np.nan),
            jnp.where(ok[..., None], found.cov, np.nan),
        )
        return Replicates(values, cov, status)

    blocks = lax.map(fit_block, jnp.arange(-(-count * n // size)))
    return jax.tree.map(
        lambda a: a.reshape(-1, *a.shape[2:])[: count * n].reshape(count, n, *a.shape[2:]), blocks
    )


def _is_key(seed: Any) -> bool:
    return isinstance(seed, jax.Array) and (
        seed.ndim > 0 or jax.dtypes.issubdtype(seed.dtype, jax.dtypes.prng_key)
    )


def _check(source: Source, kind: str, seed: Any) -> None:
    arrays = source.datasets.arrays
    if not isinstance(seed, jax.Array | int | np.integer):
        raise TypeError(
            "under jit or vmap a bootstrap needs a JAX key, as in seed=jax.random.key(0)"
        )
    if source.datasets.ragged:
        raise ValueError("under jit or vmap a bootstrap needs datasets of one length: pad with NaN")
    if (
        source.kind.sample
        and kind == "parametric"
        and (Kinds.of(arrays).censored or "weights" in arrays)
    ):
        raise ValueError(
            "under jit or vmap, a parametric replicate cannot reproduce censoring or a table of "
            'counts. Use kind="case".'
        )
