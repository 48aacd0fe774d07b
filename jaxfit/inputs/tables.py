"""Columns by name, from a dict of arrays or any data frame."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxfit.inputs.arrays import is_traced, numbers
from jaxfit.inputs.legend import Legend
from jaxfit.inputs.options import not_among
from jaxfit.inputs.ragged import Ragged
from jaxfit.inputs.series import (
    as_series,
    declared_order,
    index_of,
    is_reordered,
    narwhals,
    refuse_text,
    series_values,
    unwrapped,
)
from jaxfit.inputs.text import printable


class Labels(NamedTuple):
    """A column of categories."""

    values: Any
    """An array or a `Ragged` of objects, with NaN or None for what is missing."""
    order: tuple | None = None
    """The categories in their declared order: empty if they have none, and None for plain text."""


def plain(column: Any) -> Any:
    """A column's values, without any order of categories."""
    return column.values if isinstance(column, Labels) else column


class Table:
    """The caller's `data`. Its subclasses arrange the columns as a batch.

    It is `partial` if the call fits only one block of a batch.
    """

    def __init__(self, data: Any, partial: bool = False) -> None:
        self.partial = partial
        self.doubts: list[str] = []
        """Warnings of input that may not be meant as it is."""
        self._given, self._data = data is not None, _opened(data)
        self._first_indexes: dict[str, tuple[str, Any]] = {}
        is_frame = not isinstance(self._data, Mapping)
        self.legend = Legend(library=str(self._data.implementation) if is_frame else "pandas")

    @property
    def names(self) -> list[Any]:
        return list(self._data.keys() if isinstance(self._data, Mapping) else self._data.columns)

    def column(self, name: Any) -> Any:
        """A column as the table holds it."""
        if not self._given:
            raise ValueError(f"{name!r} names a column, so the table must be given as data=")
        if name not in self.names:
            raise ValueError(not_among("column", name, self.names) + _misread(self.names))
        return self._data[name] if isinstance(self._data, Mapping) else self._data.get_column(name)

    def find(self, value: Any, name: str) -> Any:
        """The column that a string names, or else the value itself."""
        if not isinstance(value, str):
            self.check_index(value, name)
            return value
        column = self.column(value)
        if not isinstance(self._data, Mapping):
            return column
        self.check_index(column, name)
        if isinstance(column, np.ndarray):
            refuse_text(column, f"{name} (the column {value!r})", self.legend.library)
        series = as_series(column)
        return column if series is None else series.alias(value)

    def per_point(self, value: Any, name: str) -> Any:
        """What was found for an argument, in the form that a call without a table takes."""
        return unwrapped(value, name)

    def per_dataset(self, value: Any, name: str) -> Any:
        """Likewise, for an argument that has one value for each dataset."""
        if (index := index_of(value)) is not None:
            self._check_order("datasets", index, name)
        return self._constant(value, name) if isinstance(value, str) and self._given else value

    def lookup(self, value: Any, name: str) -> Any:
        """The numbers of a column, or of anything else with a value for each observation."""
        return self.per_point(self.find(value, name), name)

    def covariate(self, name: str) -> Any:
        """An array or a `Ragged` of numbers, or `Labels`."""
        self.check_index(column := self.column(name), printable(name))
        return typed(column, printable(name))

    def _constant(self, value: Any, name: str) -> np.ndarray:
        """The one value that a column has in each dataset, in all of its rows or only in some."""
        low, high = self._extremes(self.find(value, name), name)
        if len(varying := np.flatnonzero(low < high)[:1]):
            column = f"the column {value!r}" if isinstance(value, str) else "it"
            where = f" for {self.legend.texts(varying)[0]}" if self.legend.labelled else ""
            raise ValueError(
                f"{name} needs one value for each dataset, but {column} runs from "
                f"{low.flat[varying[0]]:g} to {high.flat[varying[0]]:g}{where}"
            )
        return low

    def _extremes(self, column: Any, name: str) -> tuple[np.ndarray, ...]:
        """The least and the greatest value of a column in each dataset."""
        values = np.atleast_1d(numbers(column, name)).astype(float)
        return tuple(end.reduce(values, axis=-1, initial=np.nan) for end in (np.fmin, np.fmax))

    def check_index(self, value: Any, name: str) -> None:
        """pandas would align a series with the table or with another, where this goes by rows."""
        if hasattr(value, "columns") and narwhals().dependencies.is_pandas_dataframe(value):
            self._check_order("datasets", value.index, name)
            self._check_order("points", value.columns, name)
        if (theirs := index_of(value)) is None:
            return
        is_frame = not isinstance(self._data, Mapping)
        if is_frame and (ours := narwhals().maybe_get_index(self._data)) is not None:
            if len(ours) == len(theirs) and not ours.equals(theirs):
                raise ValueError(
                    f"{name} has another index than the table. Make it a column to align it, or "
                    "give its .to_numpy() to take it row by row."
                )
            return
        self._check_order("points", theirs, name)

    def _check_order(self, axis: str, theirs: Any, name: str) -> None:
        """Hold an index against the first that was given for the points, or for the datasets."""
        first, ours = self._first_indexes.setdefault(axis, (name, theirs))
        # Other labels are no sign of a mistake: a series may be fitted to its own past.
        if is_reordered(ours, theirs):
            raise ValueError(
                f"{name} has the index of {first} in another order. Reindex one like the "
                "other to align them, or give its .to_numpy() to take it row by row."
            )


def _opened(data: Any) -> Any:
    if data is None or isinstance(data, Mapping):
        return data or {}
    if isinstance(data, np.ndarray) and data.dtype.names:
        return {name: data[name] for name in data.dtype.names}
    nw = narwhals()
    if nw.dependencies.is_pandas_dataframe(data):
        index = data.index
        levels = [name for name in index.names if name is not None and name not in data.columns]
        data = data.reset_index(levels).set_axis(index) if levels else data
    frame = nw.from_native(data, pass_through=True)
    if not isinstance(frame, nw.DataFrame):
        lazy = " Collect a lazy frame first." * isinstance(frame, nw.LazyFrame)
        raise TypeError(
            "data must be a data frame, a dict of arrays or an xarray Dataset, not a "
            f"{type(data).__name__}.{lazy}"
        )
    return frame


def _misread(names: list[Any]) -> str:
    """What the names of the columns say of how the file was read."""
    texts = list(map(str, names))
    for separator in ";\t|,":
        if len(texts) == 1 and separator in texts[0]:
            return f" The table has one column: give read_csv the separator {separator!r}."
    blank = sum(text.startswith(("Unnamed: ", "_duplicated_")) or not text for text in texts)
    titled = len(texts) == 1 and not texts[0].isidentifier()
    if titled or 2 * blank >= max(len(texts), 1):
        return " If the file has lines above its header, have read_csv skip them (skiprows)."
    return ""


def typed(column: Any, name: str) -> Any:
    """A covariate as numbers, or if it holds text or categories, as `Labels`."""
    if is_traced(column):
        return column
    if (series := as_series(column)) is not None:
        column = series_values(series)
        if series.dtype in (narwhals().Categorical, narwhals().Enum):
            return Labels(column.astype(object), declared_order(series))
    elif isinstance(column, list | tuple):
        if len({np.shape(row) for row in column}) > 1:
            rows = [typed(row, name) for row in column]
            joined = Ragged(map(plain, rows))
            labels = [row for row in rows if isinstance(row, Labels)]
            return Labels(joined, labels[0].order) if labels else joined
        # Left to itself, NumPy would make the text "nan" of a missing label.
        column = np.array(column, object)
    array = np.asanyarray(unwrapped(column, name))
    if array.dtype.kind in "UST" or (
        array.dtype == object and any(isinstance(v, str) for v in array.flat)
    ):
        return Labels(np.ma.filled(np.ma.asarray(array, object), np.nan))
    return numbers(array, name)
