"""A long table, cut into a dataset for each value of some keys."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from jaxfit.inputs.arrays import is_traced, numbers
from jaxfit.inputs.ragged import Ragged
from jaxfit.inputs.series import as_series, decoded, is_reordered, make_frame, narwhals, take_rows
from jaxfit.inputs.spelling import Spellings
from jaxfit.inputs.tables import Labels, Table, plain
from jaxfit.inputs.text import printable
from jaxfit.labelled.cubes import is_xarray
from jaxfit.labelled.ordering import gather, order_rows


class Groups(Table):
    """The groups are in order of first appearance, and the rows of each in the table's order.

    `observed` are the arguments that hold the observations, by name.
    """

    def __init__(self, data: Any, by: Any, observed: Mapping[str, Any]) -> None:
        super().__init__(data)
        keys = {name: decoded(column) for name, column in self._keys(by).items()}
        columns = list(keys.values())
        self._size, library = len(columns[0]), str(columns[0].implementation)
        if not self._size:
            raise ValueError("there are no datasets to fit: the table has no rows")
        self._order, self._lengths = order_rows(columns)
        heads = self._heads(keys)
        blank = np.array([self._inspect(name, column) for name, column in heads.items()])
        if blank.any():
            self._drop_empty_rows(blank, list(keys), observed)
            heads = self._heads(keys)
        self.legend = replace(
            self.legend, whole=self._lengths.shape, keys=make_frame(heads, library), library=library
        )

    def per_point(self, value: Any, name: str) -> Any:
        array = self._arranged(self._numbers(value, name), name)
        if not name.startswith("x") or isinstance(array, Ragged) or is_traced(array):
            return array
        # An x that the groups share lets them share work too.
        shared = array.ndim and (array[-1] == array[0]).all() and (array == array[0]).all()
        return array[0] if shared else array

    def per_dataset(self, value: Any, name: str) -> Any:
        if is_xarray(value) and value.ndim:
            if own := [key for key in self.legend.key_names if key in value.coords]:
                value = value.to_dataframe(name).reset_index().set_index(own)[name]
            elif value.indexes:
                value = value.to_series()
        if (series := as_series(value)) is None:
            return super().per_dataset(value, name)
        index, keys = narwhals().maybe_get_index(series), self.legend.key_names
        is_keyed = index is not None and set(index.names) <= set(keys) and index.is_unique
        if len(series) == self._size and not is_keyed:
            return self._constant(value, name)
        return value if index is None else self._aligned(value, name)

    def covariate(self, name: str) -> Any:
        column = super().covariate(name)
        values = self._arranged(plain(column), printable(name))
        return column._replace(values=values) if isinstance(column, Labels) else values

    def _keys(self, by: Any) -> dict[Any, Any]:
        """The key columns by name, as narwhals' series of one library."""
        import pandas as pd

        listed = isinstance(by, list | tuple)
        if listed and not by:
            raise ValueError("by must name at least one column")
        several = listed and (np.ndim(by[0]) > 0 or (self._given and self._are_names(by)))
        given = list(by) if several else [by]
        if not isinstance(self._data, Mapping) and all(np.ndim(key) == 0 for key in given):
            return {key: self.column(key) for key in given}
        columns = {}
        for place, key in enumerate(given):
            column = self.column(key) if np.ndim(key) == 0 else key
            self.check_index(column, "by")
            name = key if np.ndim(key) == 0 else getattr(key, "name", None)
            if name in (None, ""):
                name = "group" if len(given) == 1 else f"group_{place}"
            while name in columns:  # As the year and the month of one column of dates would be.
                name = f"{name}_{place}"
            if np.ndim(column) != 1:
                raise ValueError(f"by needs a key for each row, but {name!r} is no vector")
            columns[name] = as_series(column if hasattr(column, "to_numpy") else pd.Series(column))
        if len({len(column) for column in columns.values()}) > 1:
            raise ValueError("the keys in by differ in length")
        if isinstance(self._data, Mapping):
            library = next(iter(columns.values())).implementation
        else:
            library = self._data.implementation
        return {
            name: c
            if c.implementation == library
            else narwhals().new_series(name, decoded(c).to_numpy(), backend=library)
            for name, c in columns.items()
        }

    def _are_names(self, by: Sequence) -> bool:
        """Whether a list names columns, and is not itself a key for each row."""
        return len(by) <= len(self.names) or by[0] in self.names

    def _heads(self, keys: Mapping[Any, Any]) -> dict[Any, Any]:
        """The keys of each group, from its first row."""
        starts = np.cumsum(self._lengths) - self._lengths
        rows = starts if self._order is None else self._order[starts]
        return {name: take_rows(column.to_native(), rows) for name, column in keys.items()}

    def _inspect(self, name: Any, column: Any) -> np.ndarray:
        """Which keys are missing or blank. Those that read alike are noted among the doubts."""
        import pandas as pd

        blank = pd.isna(values := np.asarray(column))
        if values.dtype.kind not in "OUST":
            return blank
        # Only pandas reads an empty cell of text as a null.
        spellings = Spellings(np.where(blank, "", values.astype(object, copy=False)).tolist())
        if alike := spellings.lookalikes():
            self.doubts.append(
                f"in {name!r}, the keys {alike}, and are fitted apart. If they are one, clean the "
                "column."
            )
        return blank | spellings.blank

    def _drop_empty_rows(self, blank: np.ndarray, names: list, observed: Mapping) -> None:
        """A row without a key must hold no observation, as a spreadsheet's empty rows do not."""
        order = np.arange(self._size) if self._order is None else self._order
        keyless = np.repeat(blank.any(axis=0), self._lengths)
        holds = np.zeros(self._size, bool)
        for name, value in observed.items():
            values = self._numbers(self.find(value, name), name)
            holds |= values == values if values.ndim else False
        if len(lost := np.flatnonzero(keyless & holds[order])):
            first = lost[order[lost].argmin()]
            group = np.searchsorted(np.cumsum(self._lengths), first, "right")
            raise ValueError(
                f"the key {names[blank[:, group].argmax()]!r} is missing in row {order[first]}, "
                f"and {len(lost):,} of {self._size:,} rows have an observation but no key. Fill "
                "the key in (forward, if it is written only where it changes), or drop those rows."
            )
        self._order, self._lengths = order[~keyless], self._lengths[~blank.any(axis=0)]

    def _numbers(self, value: Any, name: str) -> Any:
        return self._checked(numbers(value, name), name)

    def _checked(self, array: Any, name: str) -> Any:
        if isinstance(array, Ragged) or array.shape not in ((), (self._size,)):
            found = "vectors" if isinstance(array, Ragged) else f"shape {array.shape}"
            raise ValueError(
                f"with by=, {name} must be a number or have one for each of the {self._size:,} "
                f"rows, but it has {found}"
            )
        return array

    def _sorted(self, array: Any) -> Any:
        return array if self._order is None else gather(array, self._order)

    def _arranged(self, array: Any, name: str) -> Any:
        """A matrix if the groups are of one length, as that is fitted faster, or a `Ragged`."""
        if not self._checked(array, name).ndim:
            return array
        values, lengths = self._sorted(array), self._lengths
        if not len(lengths) or lengths.min() < lengths.max():
            return Ragged.split(values, lengths)
        return values.reshape(len(lengths), -1)

    def _extremes(self, column: Any, name: str) -> tuple[np.ndarray, ...]:
        values = self._sorted(self._numbers(column, name))
        starts = np.cumsum(self._lengths) - self._lengths
        return tuple(end.reduceat(values, starts) for end in (np.fmin, np.fmax))

    def _aligned(self, series: Any, name: str) -> Any:
        """A pandas series by its index, for `groupby` sorts where `by` does not."""
        import pandas as pd

        keys, index = self.legend.key_indexes(), series.index
        levels = list(index.names)
        if levels == [None] and len(keys) == 1:
            # 0, 1, 2 in any order may be keys, or places among the sorted keys or in the batch.
            (key,) = keys.values()
            places = pd.RangeIndex(len(index))
            is_bare = index.equals(places) or is_reordered(places, index)
            levels = levels if is_bare and not index.equals(key) else list(keys)
        if not set(levels) <= keys.keys():
            raise ValueError(
                f"{name} is matched by its index, which must be named for the keys, {list(keys)}. "
                "For values in the order of the batch, give its .to_numpy()."
            )
        if not index.is_unique:
            raise ValueError(f"{name} has several values for {index[index.duplicated()][0]!r}")
        wanted = [keys[level] for level in levels]
        places = index.get_indexer(
            pd.MultiIndex.from_arrays(wanted) if len(wanted) > 1 else wanted[0]
        )
        if len(absent := np.flatnonzero(places < 0)):
            raise ValueError(f"{name} has no value for {self.legend.texts(absent[:1])[0]}")
        return numbers(series, name)[places]
