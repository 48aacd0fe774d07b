"""The points of a dataset in order of x, with the missing ones out of the way."""

from builtins import object as anyone  # PORT

import jax.numpy as jnp
from jax import Array, lax


class Order:
    """A point's neighbours are the nearest ones that count, whatever is missing between them."""

    def __init__(self, x: Array, used: Array, ascending: bool) -> None:
        self._by_x = None if ascending else jnp.argsort(x)
        self._used = used = self._along(used)
        # To close gaps takes a gather for each dataset, which a tile without any is spared.
        self._has_gaps = anyone((used[1:] & ~used[:-1]).any())
        index = jnp.arange(len(x), dtype=jnp.int32)

        def permutations() -> tuple[Array, Array]:
            upto = jnp.cumsum(used, dtype=index.dtype)
            places = jnp.where(used, upto - 1, upto[-1] + index - upto)
            return places, jnp.empty_like(index).at[places].set(index, unique_indices=True)

        self._places, self._sources = lax.cond(self._has_gaps, permutations, lambda: (index, index))

    def sort(self, vector: Array) -> Array:
        """A vector of the points in order of x, with the missing ones last."""
        along = self._along(vector)
        return lax.cond(self._has_gaps, lambda: along[self._sources], lambda: along)

    def neighbours(self, vector: Array, offset: int) -> Array:
        """Each point's neighbour `offset` places on, or itself where there is none."""
        ends = (max(-offset, 0), max(offset, 0))
        window = slice(ends[1], ends[1] + len(vector))

        def shifted(vector: Array, used: Array) -> Array:
            return jnp.where(jnp.pad(used, ends)[window], jnp.pad(vector, ends)[window], vector)

        def across_gaps(vector: Array, used: Array) -> Array:
            return shifted(vector[self._sources], used[self._sources])[self._places]

        along = self._along(vector)
        return self._back(lax.cond(self._has_gaps, across_gaps, shifted, along, self._used))

    def steps(self, dtype: jnp.dtype) -> Array:
        """How many places on each point's next neighbour is. Zero for the last or a missing one."""
        ranks = self._back(jnp.arange(len(self._used), dtype=dtype))
        return jnp.where(self._back(self._used), self.neighbours(ranks, 1) - ranks, 0)

    def _along(self, vector: Array) -> Array:
        return vector if self._by_x is None else vector[self._by_x]

    def _back(self, vector: Array) -> Array:
        return vector if self._by_x is None else jnp.empty_like(vector).at[self._by_x].set(vector)
