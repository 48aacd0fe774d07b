"""Many small arrays as a few, one for each type.

Each array that goes to compiled code or comes back costs as much as an iteration of a small fit,
and each that is gathered or scattered is a loop to be compiled.
"""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxfit.arrays.backend import Array, finfo, xp
from jaxfit.arrays.columns import spread, width


class _Place(NamedTuple):
    group: str
    rows: slice
    shape: tuple[int, ...]
    is_flag: bool


@jax.tree_util.register_pytree_node_class
class Packed:
    """A tree of arrays. In its few `arrays`, the datasets may be on the last axis or the first."""

    def __init__(self, layout: tuple, arrays: dict[str, Array]) -> None:
        self.layout, self.arrays = layout, arrays

    def tree_flatten(self) -> tuple[tuple, tuple]:
        return (self.arrays,), self.layout

    @classmethod
    def tree_unflatten(cls, layout: tuple, children: tuple) -> "Packed":
        return cls(layout, *children)

    @classmethod
    def of(cls, tree: Any) -> "Packed":
        """From arrays with the datasets on their last axis."""
        count = width(tree)
        leaves, structure = jax.tree.flatten(spread(tree, count))
        types = tuple(
            (a.shape[:-1], finfo().dtype if a.dtype.kind == "f" else a.dtype) for a in leaves
        )
        groups: dict[str, list] = {}
        for leaf, place in zip(leaves, _places(types), strict=True):
            groups.setdefault(place.group, []).append(leaf.reshape(-1, count).astype(place.group))
        return cls(
            (structure, types), {name: xp.concatenate(parts) for name, parts in groups.items()}
        )

    def columns(self) -> Any:
        """The tree, from `arrays` with the datasets last."""
        return self._unpacked(lambda array, at: array[at.rows].reshape(*at.shape, array.shape[-1]))

    def rows(self) -> Any:
        """The tree, from `arrays` with the datasets first. In NumPy it is made of views."""
        return self._unpacked(lambda array, at: array[:, at.rows].reshape(len(array), *at.shape))

    def _unpacked(self, cut: Any) -> Any:
        structure, types = self.layout
        parts = [(cut(self.arrays[at.group], at), at.is_flag) for at in _places(types)]
        return structure.unflatten(
            [_as_flags(part) if is_flag else part for part, is_flag in parts]
        )


def _as_flags(array: Array) -> Array:
    return array.view(bool) if isinstance(array, np.ndarray) else array != 0


@lru_cache(maxsize=256)
def _places(types: tuple) -> list[_Place]:
    places, ends = [], dict[str, int]()
    for shape, dtype in types:
        group = "int8" if dtype == np.bool_ else dtype.name
        first = ends.get(group, 0)
        ends[group] = first + math.prod(shape)
        places.append(_Place(group, slice(first, ends[group]), shape, dtype == np.bool_))
    return places
