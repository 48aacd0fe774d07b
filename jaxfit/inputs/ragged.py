"""Vectors of unequal lengths, stored end to end so that no step loops over them."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view


@dataclass(frozen=True, eq=False)
class _Cuts:
    lengths: np.ndarray

    @cached_property
    def starts(self) -> np.ndarray:
        return np.cumsum(self.lengths) - self.lengths


@jax.tree_util.register_pytree_node_class
class Ragged:
    """A vector for each dataset. It is read as a list of them is."""

    def __init__(self, parts: Iterable[Any]) -> None:
        parts = list(parts)
        xp: Any = jnp if any(isinstance(part, jax.Array) for part in parts) else np
        self.values = xp.concatenate(parts) if parts else np.zeros(0)
        self._cuts = _Cuts(np.array([len(part) for part in parts], int))

    @classmethod
    def split(cls, values: Any, lengths: np.ndarray) -> "Ragged":
        """The consecutive runs of a vector, which is not copied."""
        return cls.tree_unflatten(_Cuts(lengths), (values,))

    def tree_flatten(self) -> tuple[tuple[Any], _Cuts]:
        return (self.values,), self._cuts

    @classmethod
    def tree_unflatten(cls, cuts: _Cuts, children: tuple[Any]) -> "Ragged":
        made = object.__new__(cls)
        (made.values,), made._cuts = children, cuts
        return made

    @property
    def lengths(self) -> np.ndarray:
        return self._cuts.lengths

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, row: int | np.integer) -> Any:
        start = self._cuts.starts[row]
        return self.values[start : start + self.lengths[row]]

    def __iter__(self) -> Iterator[Any]:
        return (self[row] for row in range(len(self)))

    def locate(self, place: int) -> list[int]:
        """Which vector holds one of all the values, and where."""
        row = int(np.searchsorted(self._cuts.starts, place, "right")) - 1
        return [row, place - int(self._cuts.starts[row])]

    def with_values(self, values: Any) -> "Ragged":
        """Other values, cut at the same places."""
        return self.tree_unflatten(self._cuts, (values,))

    def take(self, rows: np.ndarray) -> "Ragged":
        """Some of the vectors."""
        cuts = _Cuts(self.lengths[rows])
        places = np.repeat(self._cuts.starts[rows] - cuts.starts, cuts.lengths)
        places += np.arange(len(places))
        return self.tree_unflatten(cuts, (self.values[places],))

    def padded(self, rows: np.ndarray, width: int, dtype: Any) -> Any:
        """Some of the vectors as the rows of a matrix, filled up with NaN."""
        starts, past = self._cuts.starts[rows], np.arange(width) >= self.lengths[rows, None]
        xp: Any = jnp if isinstance(self.values, jax.Array) else np
        # Each row is read at its full width, into the vectors that follow it, and then blanked.
        overruns = starts.max() + width > len(self.values)
        values = xp.pad(self.values, (0, width)) if overruns else self.values
        if xp is jnp:
            return jnp.where(past, np.nan, values[starts[:, None] + np.arange(width)]).astype(dtype)
        dense = sliding_window_view(values, width)[starts].astype(dtype, copy=False)
        np.putmask(dense, past, np.nan)
        return dense


def flat(array: Any) -> Any:
    """All the values of a `Ragged` in one vector, or an array as it is."""
    return array.values if isinstance(array, Ragged) else array


def each_value(function: Callable[[Any], Any], array: Any) -> Any:
    """Apply an elementwise function to an array or a `Ragged`."""
    found = function(flat(array))
    return array.with_values(found) if isinstance(array, Ragged) else found


def ragged_among(columns: list[Any]) -> Ragged | None:
    """One of some covariates if they are ragged, which all must then be alike."""
    first = next((column for column in columns if isinstance(column, Ragged)), None)
    if first and not all(np.array_equal(getattr(c, "lengths", ()), first.lengths) for c in columns):
        raise ValueError("the covariates of a ragged batch must be lists with the same lengths")
    return first
