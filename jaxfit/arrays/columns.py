"""Selecting, repeating and joining the datasets of arrays, and of trees of arrays."""

from collections.abc import Sequence
from copy import copy
from typing import Any, Self, TypeVar

import jax
import numpy as np

from jaxfit.arrays.backend import Array, finfo, on_host, xp

Tree = TypeVar("Tree")


class Batched:
    """An immutable object whose arrays all have the datasets on their last axis.

    It is a pytree of its attributes, so `take` and `repeat` apply to it as a whole. Attributes that
    are no arrays hold for every dataset. Keep lists of indices as tuples.
    """

    def __init_subclass__(cls) -> None:
        def flatten(self: Batched) -> tuple[tuple, tuple]:
            return tuple(vars(self).values()), tuple(vars(self))

        def unflatten(names: tuple, values: Any) -> Batched:
            made = object.__new__(cls)
            vars(made).update(zip(names, values, strict=True))
            return made

        jax.tree_util.register_pytree_node(cls, flatten, unflatten)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in vars(self):
            raise AttributeError(f"{name} is set already")
        vars(self)[name] = value

    def replace(self, **changes: Any) -> Self:
        """A copy with other values for some attributes."""
        changed = copy(self)
        vars(changed).update(changes)
        return changed


def _width(leaf: Any) -> int:
    shape = getattr(leaf, "shape", None)
    return shape[-1] if type(shape) is tuple and shape else 1


def width(*trees: Any) -> int:
    """The number of datasets."""
    return max(map(_width, jax.tree.leaves(trees)), default=1)


def take(tree: Tree, columns: Array) -> Tree:
    """Some of the datasets. What they all share stays as it is."""
    return jax.tree.map(lambda a: a.take(columns, -1) if _width(a) > 1 else a, tree)


def repeat(tree: Tree, times: int) -> Tree:
    """All the datasets, and then all of them again, so many times: one for each candidate."""
    return jax.tree.map(lambda a: xp.concatenate([a] * times, -1) if _width(a) > 1 else a, tree)


def as_columns(candidates: Array, count: int) -> Array:
    """An array of shape (..., candidates, datasets) as one for `repeat`ed datasets."""
    *core, times, _ = candidates.shape
    return xp.broadcast_to(candidates, (*core, times, count)).reshape(*core, times * count)


def as_candidates(tree: Tree, times: int, count: int) -> Tree:
    """The inverse of `as_columns`, for each array of a tree."""
    wide = spread(tree, times * count)
    return jax.tree.map(lambda array: array.reshape(*array.shape[:-1], times, count), wide)


def spread(tree: Tree, count: int) -> Tree:
    """With a column for each of `count` datasets, also in the arrays that they share."""

    def widen(leaf: Any) -> Array:
        array = xp.asarray(leaf)
        if array.shape[-1:] == (count,):
            return array
        return xp.broadcast_to(array, (*array.shape[:-1], count))

    return jax.tree.map(widen, tree)


def choose(condition: Array, one: Tree, other: Tree) -> Tree:
    """For each dataset, the arrays of one tree or of the other."""
    return jax.tree.map(lambda a, b: xp.where(condition, a, b), one, other)


def pick(array: Array, index: Array, axis: int = 0) -> Array:
    """For each dataset, the entries at its own `index` along an axis.

    The axes of the index take the place of that one and of the datasets, which must follow it.
    """
    if array.shape[-1] == 1:
        return xp.take(array[..., 0], index, axis)
    return array[(*[slice(None)] * (axis % array.ndim), index, np.arange(array.shape[-1]))]


def stack(arrays: Sequence[Any]) -> Array:
    """Arrays that broadcast together, along a new first axis."""
    if not on_host():
        return xp.stack(xp.broadcast_arrays(*arrays))
    # NumPy's own functions take ten times as long for small arrays.
    shapes = {getattr(array, "shape", ()) for array in arrays}
    if len(shapes) == 1:
        return np.array(arrays)
    whole = np.empty((len(arrays), *np.broadcast_shapes(*shapes)), np.result_type(*arrays))
    for index, array in enumerate(arrays):
        whole[index] = array
    return whole


def join(arrays: Sequence[Array], axis: int = 0) -> Array:
    """Arrays one after another along an axis, whether or not the datasets share them."""
    count = max(array.shape[-1] for array in arrays)
    return xp.concatenate([a if a.shape[-1] == count else spread(a, count) for a in arrays], axis)


def shared(values: Any, dtype: Any = None) -> np.ndarray:
    """Numbers that are the same for every dataset. Real ones take the type of the fit."""
    array = np.asarray(values, dtype)[..., None]
    return array.astype(finfo().dtype) if array.dtype.kind == "f" else array


def positions(size: int) -> np.ndarray:
    """0, 1, ... size - 1, the same for every dataset."""
    return np.arange(size, dtype=np.int32)[:, None]


def as_float(array: Any) -> Array:
    """Flags, counts or a number, in the floating-point type of the fit."""
    return xp.asarray(array, finfo().dtype)
