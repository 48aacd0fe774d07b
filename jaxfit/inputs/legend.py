"""What the caller calls the datasets of a batch, and its variables."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from jaxfit.inputs.options import not_among
from jaxfit.inputs.series import narwhals, take_rows
from jaxfit.inputs.text import printable
from jaxfit.inputs.times import Clock


@dataclass(frozen=True, eq=False)
class Legend:
    """The labels of a batch as it was fitted, and which part of that batch is meant now."""

    whole: tuple[int, ...] = ()
    """The shape of the batch that was fitted."""
    keys: Any = None
    """A data frame with a row for each group, if the batch came of `by=`."""
    coords: Any = None
    """An xarray Dataset of coordinates alone, if it came of `dim=`."""
    dims: tuple = ()
    """The axes of those coordinates, in the order of the batch."""
    library: str = "pandas"
    """The library of the caller's data frame."""
    columns: Mapping[str, str] = field(default_factory=dict)
    """For "x", "y", "sample" and the like, the name of the column or variable, if it had one."""
    looked_up: frozenset[str] = frozenset()
    """Those that were given by name. Any other may be computed from the column it is named for."""
    clocks: Mapping[str | None, Clock] = field(default_factory=dict)
    """For predictors that were times: by key, or under None for a lone x."""
    rows: np.ndarray | None = None
    """The places in the flattened batch of a part of it."""
    picks: tuple | None = None
    """Its positions along each axis of that batch, unless it was picked across the axes."""

    @property
    def shape(self) -> tuple[int, ...]:
        return self.whole if self.rows is None else self.rows.shape

    @property
    def labelled(self) -> bool:
        """Whether the datasets have anything but their positions to go by."""
        return self.keys is not None or bool(self.dims)

    @property
    def key_names(self) -> list[Any]:
        return [] if self.keys is None else self._frame.columns

    @property
    def whole_axes(self) -> tuple:
        if len(self.key_names) == 1:
            return tuple(self.key_names)
        return self.dims or unnamed_axes(len(self.whole))

    @property
    def axes(self) -> tuple:
        """The names of the axes of the batch, or of the part."""
        if self.rows is None:
            return self.whole_axes
        if self.picks is None:
            return unnamed_axes(self.rows.ndim, "point")
        return tuple(a for a, at in zip(self.whole_axes, self.picks, strict=True) if _is_axis(at))

    @cached_property
    def places(self) -> np.ndarray:
        """Each dataset's place in the flattened batch that was fitted."""
        whole = np.arange(math.prod(self.whole)) if self.rows is None else self.rows
        return whole.reshape(self.shape)

    def __getitem__(self, index: tuple) -> "Legend":
        picks = tuple(map(range, self.whole)) if self.rows is None else self.picks
        picks = None if picks is None else _narrowed(picks, index)
        return replace(self, rows=np.asarray(self.places[index]), picks=picks)

    def key_frame(self, places: np.ndarray) -> Any:
        """narwhals' frame of the keys of some of the groups, in their own types."""
        return narwhals().maybe_reset_index(self._frame[places])

    def key_arrays(self, places: np.ndarray) -> dict[Any, Any]:
        """The `key_columns` for `make_frame`, where the keys of groups keep their own types."""
        if self.keys is None:
            return {name: array.flatten() for name, array in self.key_columns(places).items()}
        names = self.keys.column_names if self.library == "pyarrow" else self.keys.columns
        return {name: take_rows(self.keys[name], places) for name in names}

    def key_columns(self, places: np.ndarray) -> dict[Any, np.ndarray]:
        """The keys, coordinates or positions of some of the datasets."""
        if self.keys is not None:
            return {
                column.name: column.to_numpy() for column in self.key_frame(places).iter_columns()
            }
        if not self.whole:
            return {}
        positions = dict(zip(self.whole_axes, np.unravel_index(places, self.whole), strict=True))
        for_all = {
            name: np.broadcast_to(
                np.asarray(c.data)[tuple(map(positions.get, c.dims))], places.shape
            )
            for name, c in (self.coords.coords.items() if self.dims else ())
        }
        return positions | for_all

    def key_indexes(self) -> dict[Any, Any]:
        """Those of all the datasets, as pandas' indexes. Dates keep their time zone."""
        import pandas as pd

        places = self.places.ravel()
        found = {
            name: pd.Index(values, tupleize_cols=False)
            for name, values in self.key_columns(places).items()
        }
        for name, kind in ({} if self.keys is None else self._frame.schema).items():
            if zone := getattr(kind, "time_zone", None):
                found[name] = pd.to_datetime(found[name], utc=True).tz_convert(zone)
        return found

    def texts(self, places: np.ndarray) -> list[str]:
        """A label for each of some datasets, as "plate=2, well=A1"."""
        if self.keys is not None:
            columns = {c.name: _cells(c) for c in self.key_frame(places).iter_columns()}
        else:
            found = self.key_columns(places)
            columns = {axis: _readable(found[axis]) for axis in self.whole_axes}
        return [
            printable(", ".join(f"{name}={column[i]!s}" for name, column in columns.items()))
            for i in range(len(places))
        ]

    def find(self, wanted: Mapping[str, Any]) -> tuple:
        """The index of the datasets that have some keys or coordinates."""
        columns, chosen = self.key_indexes(), np.ones(self.shape, bool)
        for name, value in wanted.items():
            chosen &= _matches(columns, name, value).reshape(self.shape)
        if not chosen.any():
            raise KeyError(f"no dataset has all of {dict(wanted)}")
        if self.keys is not None and wanted.keys() == columns.keys() and chosen.sum() == 1:
            return tuple(np.argwhere(chosen)[0].tolist())
        first = dict(zip(self.axes, np.argwhere(chosen)[0].tolist(), strict=True))
        index = tuple(first[axis] if axis in wanted else slice(None) for axis in self.axes)
        whole_axes = chosen[index].all() and chosen[index].size == chosen.sum()
        return index if whole_axes else (chosen,)

    def find_each(self, name: str, values: Iterable) -> tuple:
        """The index of the datasets that have one of several values of a key, in that order."""
        columns = self.key_indexes()
        found = [np.flatnonzero(_matches(columns, name, value)) for value in values]
        index = np.unravel_index(np.concatenate([np.zeros(0, int), *found]), self.shape)
        if name not in self.axes:
            return index
        axis = self.axes.index(name)
        # One line of datasets along the axis has each position once.
        on_line = np.delete(index, axis, 0).sum(axis=0) == 0
        return (*[slice(None)] * axis, index[axis][on_line])

    @property
    def _frame(self) -> Any:
        return narwhals().from_native(self.keys, eager_only=True)


def unnamed_axes(count: int, word: str = "dataset") -> tuple[str, ...]:
    """Names for the axes of a plain array."""
    return (word,) if count == 1 else tuple(f"{word}_{i}" for i in range(count))


def _matches(columns: Mapping[Any, Any], name: str, value: Any) -> np.ndarray:
    """Which datasets have a key. Some must."""
    import pandas as pd

    if name not in columns:
        raise KeyError(not_among("key", name, columns))
    column, wanted = columns[name], value
    if dated := column.inferred_type in ("date", "datetime", "datetime64"):
        # As text, a date or a time without a zone is read in the zone of the keys.
        column, wanted = pd.DatetimeIndex(column), str(value)
    if isinstance(value, tuple):
        found = np.array([isinstance(key, tuple) and key == value for key in column], bool)
    else:
        found = np.asarray(column == wanted)
    if not found.any():
        known = column.unique()
        raise KeyError(
            not_among(printable(str(name)), value, list(known.astype(str) if dated else known))
        )
    return found


def _is_axis(positions: Any) -> bool:
    return isinstance(positions, range) or np.ndim(positions) > 0


def _narrowed(picks: tuple, index: tuple) -> tuple | None:
    """The positions that an index leaves, unless it mixes, moves or adds axes."""
    arrays = [i for i in index if i is not Ellipsis and not isinstance(i, slice)]
    if any(i is None or isinstance(i, bool | np.bool_) for i in arrays):
        return None
    if [np.ndim(i) for i in arrays] not in ([1], [0] * len(arrays)):
        return None
    at = next((n for n, i in enumerate(index) if i is Ellipsis), len(index))
    before, after = index[:at], index[at + 1 :]
    free = sum(map(_is_axis, picks)) - len(before) - len(after)
    each = iter((*before, *[slice(None)] * free, *after))

    def narrow(positions: Any, by: Any) -> Any:
        # A range keeps the cost of fit[i] from growing with the batch.
        return (np.asarray(positions) if np.ndim(by) else positions)[by]

    return tuple(narrow(at, next(each)) if _is_axis(at) else at for at in picks)


def _cells(column: Any) -> Any:
    """Python's own types would add digits to a short float, and midnight to a date."""
    is_naive = column.dtype == narwhals().Datetime and not column.dtype.time_zone
    return _readable(column.to_numpy()) if is_naive or column.dtype.is_float() else column.to_list()


def _readable(column: np.ndarray) -> Any:
    return np.datetime_as_string(column, "auto") if column.dtype.kind == "M" else column  # type: ignore[call-overload]
