"""Putting the rows of a long table in order of their groups, in less time than the fits take."""

from collections.abc import Callable
from typing import Any

import numpy as np

from jaxfit.batch.runner import cores, in_parallel
from jaxfit.inputs.series import narwhals

# The fewest rows that are worth a thread, and a look for runs; and those that the look takes in.
_PART, _FEW, _GLANCE = 1 << 19, 1 << 16, 1 << 12


def order_rows(keys: list[Any]) -> tuple[np.ndarray | None, np.ndarray]:
    """The rows in order of their groups, or None if they are so already, and the groups' sizes.

    Groups are in order of first appearance, and a missing key counts as any other.
    """
    size = len(keys[0])
    if size < _FEW or _changes([column.head(_GLANCE) for column in keys]).mean() > 0.25:
        return _sort(_codes(keys))
    # Where the keys come in runs, only the first of each needs looking up.
    starts = np.flatnonzero(_changes(keys))
    codes, lengths = _codes([column[starts] for column in keys]), np.diff(starts, append=size)
    return (None, lengths) if codes[-1] == len(codes) - 1 else _sort(codes.repeat(lengths))


def gather(values: Any, order: np.ndarray) -> Any:
    """`values[order]`, on every core."""
    if not isinstance(values, np.ndarray):
        return values[order]
    values, found = np.ascontiguousarray(values), np.empty(len(order), values.dtype)
    _in_parts(lambda rows: values.take(order[rows], out=found[rows], mode="clip"), len(order))
    return found


def _changes(keys: list[Any]) -> np.ndarray:
    """Which rows may have another key than the one before."""
    changed = np.zeros(len(keys[0]), bool)
    changed[0] = True
    for column in keys:
        changed[1:] |= (column[1:] != column[:-1]).fill_null(True).to_numpy().astype(bool)
    return changed


def _codes(keys: list[Any]) -> np.ndarray:
    """The number of each row's group."""
    first, *rest = (_numbered(_hashable(column)) for column in keys)
    for codes in rest:
        first = _numbered(first * (codes.max() + 1) + codes)
    return first


def _numbered(column: Any) -> np.ndarray:
    """Each value's place among the distinct ones."""
    import pandas as pd

    column = column if isinstance(column, pd.Series) else pd.Series(column, copy=False)
    if len(_parts(len(column))) == 1:
        return column.factorize(use_na_sentinel=False)[0]
    parts = _in_parts(lambda rows: column.iloc[rows].factorize(use_na_sentinel=False), len(column))
    distinct = [values for _, values in parts]
    common, _ = distinct[0].append(distinct[1:]).factorize(use_na_sentinel=False)
    renamed = np.split(common, np.cumsum(list(map(len, distinct))))
    later = (gather(new, codes) for new, (codes, _) in zip(renamed[1:], parts[1:], strict=False))
    return np.concatenate([parts[0][0], *later])


def _hashable(column: Any) -> Any:
    """A column in the form that pandas numbers fastest. Python's strings are the slowest."""
    nw = narwhals()
    if column.implementation.is_pandas_like():
        return column.to_native()
    if column.implementation.is_polars():
        column = column.cast(nw.Categorical) if column.dtype == nw.String else column
        column = nw.from_native(column.to_native().to_physical(), series_only=True)
    # As floats with NaN, large whole numbers would run together. Decimals are too wide for NumPy.
    if column.dtype.is_integer() and (column.null_count() or column.dtype == nw.Int128):
        return column.rank("dense").fill_null(0).to_numpy()
    return column.to_numpy() if column.implementation.is_polars() else column.to_pandas()


def _sort(codes: np.ndarray) -> tuple[np.ndarray | None, np.ndarray]:
    if (codes[1:] >= codes[:-1]).all():
        return None, np.bincount(codes)
    count = int(codes.max()) + 1
    if not len(codes) % count and codes[count - 1] == count - 1:
        # A table made from a wide one goes through all the groups in turn, again and again.
        rounds = codes.reshape(-1, count)
        if (rounds == rounds[0]).all():
            order = rounds[0][:, None] + np.arange(0, len(codes), count)
            return order.ravel(), np.full(count, len(rounds))
    # Sorting the code and the row as one number is several times faster than a stable argsort.
    bits, packed = len(codes).bit_length(), np.empty(len(codes), np.int64)

    def pack(rows: slice) -> None:
        np.left_shift(codes[rows], bits, out=packed[rows])
        packed[rows] |= np.arange(rows.start, rows.stop)

    _in_parts(pack, len(codes))
    _split_by_size(packed, _parts(len(codes)))
    _in_parts(lambda rows: packed[rows].sort(), len(codes))
    lengths = np.diff(np.searchsorted(packed, np.arange(count + 1) << bits))
    packed &= (1 << bits) - 1
    return packed, lengths


def _split_by_size(values: np.ndarray, parts: list[slice]) -> None:
    """Leave in each part the values that a sort would. NumPy is fast only at one cut a time."""
    if half := len(parts) // 2:
        first = parts[0].start
        values[first : parts[-1].stop].partition(parts[half].start - first)
        _split_by_size(values, parts[:half])
        _split_by_size(values, parts[half:])


def _parts(rows: int) -> list[slice]:
    count = max(min(cores(), rows // _PART), 1)
    return [slice(rows * i // count, rows * (i + 1) // count) for i in range(count)]


def _in_parts(work: Callable[[slice], Any], rows: int) -> list[Any]:
    """The results for consecutive parts of some rows."""
    parts = _parts(rows)
    return in_parallel(work, parts, len(parts))
