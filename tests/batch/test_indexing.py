"""Indexing in a model gives the same values whether NumPy or JAX evaluates it."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxfit.batch.rows import Rows
from jaxfit.batch.runner import map_rows
from jaxfit.batch.settings import precision

CASES = {
    "rows": lambda a, i: a[i],
    "columns": lambda a, i: a[:, i],
    "elements": lambda a, i: a[i, i[::-1]],
    "filled": lambda a, i: jnp.take(a, i, axis=1),
    "along an axis": lambda a, i: jnp.take_along_axis(a, jnp.stack([i] * 4), 1),
    "diagonal": lambda a, i: jnp.diagonal(a),
    "sorted": lambda a, i: jnp.searchsorted(jnp.sort(a[0]), a[1]),
    "interpolated": lambda a, i: jnp.interp(a[1], jnp.sort(a[0]), a[2]),
    "added": lambda a, i: a[0].at[i].add(a[1, :3], mode="drop"),
    "added to rows": lambda a, i: a.at[i].add(a[:3], mode="clip"),
    "set": lambda a, i: a.at[1:3, i[0]].set(0),
    "mapped": lambda a, i: jax.vmap(lambda row, k: row.at[k].add(1))(a[:3], i),
}


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("varies", [(True, True), (True, False), (False, True)])
def test_indexing(name, varies):
    rng = np.random.default_rng(0)
    arrays = rng.normal(size=(6, 4, 5)), rng.integers(-7, 7, (6, 3))
    arrays = [a if flag else a[0] for a, flag in zip(arrays, varies, strict=True)]
    rows = tuple(Rows(a) if flag else a for a, flag in zip(arrays, varies, strict=True))
    with precision(np.float64):
        expected = jax.jit(jax.vmap(CASES[name], [0 if flag else None for flag in varies]))(*arrays)
        np.testing.assert_allclose(map_rows(CASES[name], rows, 6, 8), expected, rtol=1e-14)
