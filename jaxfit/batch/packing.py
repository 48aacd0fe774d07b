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
    code: str
    rows: int | slice
    shape: tuple[int, ...]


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
        types = tuple((a.shape[:-1], "f" if a.dtype.kind == "f" else a.dtype.char) for a in leaves)
        groups: dict[str, list] = {}
        for leaf, (_, code) in zip(leaves, types, strict=True):
            group = _group(code)
            dtype = finfo().dtype if group == "f" else group
            groups.setdefault(group, []).append(leaf.reshape(-1, count).astype(dtype))
        return cls((structure, types), {k: xp.concatenate(parts) for k, parts in groups.items()})

    def columns(self) -> Any:
        """The tree, from `arrays` with the datasets last."""
        arrays, places = self._by_type(), _places(self.layout[1])
        parts = [arrays[code][index] for code, index, _ in places]
        return self.layout[0].unflatten(
            a.reshape(*at.shape, -1) if len(at.shape) > 1 else a
            for a, at in zip(parts, places, strict=True)
        )

    def rows(self) -> Any:
        """The tree, from `arrays` with the datasets first. In NumPy it is made of views."""
        arrays = self._by_type()
        return self.layout[0].unflatten(
            arrays[code][:, index].reshape(-1, *shape) if len(shape) > 1 else arrays[code][:, index]
            for code, index, shape in _places(self.layout[1])
        )

    def _by_type(self) -> dict[str, Array]:
        if (small := self.arrays.get("b")) is None:
            return self.arrays
        return self.arrays | {
            "?": small.view(bool) if isinstance(small, np.ndarray) else small != 0
        }


def _group(code: str) -> str:
    """The array that holds a type, both by NumPy's codes. Flags go with the bytes."""
    return "b" if code == "?" else code


@lru_cache(maxsize=256)
def _places(types: tuple) -> list[_Place]:
    places, ends = [], dict[str, int]()
    for shape, code in types:
        first = ends.get(_group(code), 0)
        ends[_group(code)] = last = first + math.prod(shape)
        places.append(_Place(code, slice(first, last) if shape else first, shape))
    return places
