"""The columns of data frame libraries, as NumPy arrays."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxfit.inputs.text import explain_text

_MASKS = ("right_censored", "left_censored")


def narwhals() -> Any:
    import narwhals.stable.v2 as module  # Imported late, as most calls have no table.

    return module


def as_series(value: Any) -> Any:
    """A column of pandas, polars or pyarrow as narwhals' series, or None for anything else."""
    # narwhals takes long to find that a DataArray is no series.
    if not hasattr(value, "to_numpy") or hasattr(type(value), "dims"):
        return None
    nw, library = narwhals(), type(value).__module__.partition(".")[0]
    if library == "pandas" and np.ndim(value) == 1:
        import pandas as pd

        value = pd.Series(value, copy=False)
    elif library == "pyarrow" and hasattr(value, "buffers"):
        import pyarrow as pa  # type: ignore[import-untyped]

        value = pa.chunked_array([value])
    is_series = isinstance(value, nw.Series) or nw.dependencies.is_into_series(value)
    return nw.from_native(value, series_only=True) if is_series else None


def index_of(value: Any) -> Any:
    """That of a pandas series, wrapped or not, or None for anything else."""
    if not hasattr(value, "to_numpy"):
        return None
    nw = narwhals()
    native = nw.to_native(value, pass_through=True)
    return native.index if nw.dependencies.is_pandas_like_series(native) else None


def is_reordered(one: Any, other: Any) -> bool:
    """Whether two of pandas' indexes have the same labels in different orders."""
    alike = len(one) == len(other) and one.nlevels == other.nlevels
    return bool(alike and not one.equals(other) and one.isin(other).all() and other.isin(one).all())


def has_real_dtype(value: Any) -> bool:
    """Whether it holds NumPy's real numbers, so that narwhals need not take time to look at it."""
    return isinstance(dtype := getattr(value, "dtype", None), np.dtype) and dtype.kind in "biuf"


def take_rows(column: Any, rows: np.ndarray) -> Any:
    """Some rows of a library's own column, in its type and without an index."""
    if narwhals().dependencies.is_pandas_series(column):
        # From a bare array of objects, a frame would infer another type.
        objects = column.dtype == object
        return column.take(rows).reset_index(drop=True) if objects else column.array.take(rows)
    return narwhals().maybe_reset_index(as_series(column)[rows]).to_native()


def make_frame(columns: Mapping[Any, Any], library: str) -> Any:
    """A library's data frame, of NumPy's arrays and of what `take_rows` gives. It may keep them."""
    if library == "pandas":
        import pandas as pd

        return pd.DataFrame(columns, copy=False)
    return narwhals().from_dict(columns, backend=library).to_native()


def decoded(series: Any) -> Any:
    """pyarrow would give NumPy the last category for each null of a dictionary column."""
    nw = narwhals()
    if (
        series.implementation.is_pyarrow()
        and series.dtype == nw.Categorical
        and series.null_count()
    ):
        native = series.to_native()
        return as_series(native.cast(native.type.value_type)).alias(series.name)
    return series


def declared_order(series: Any) -> tuple:
    """The categories of a categorical column, or none if their order is that of some rows.

    polars' `Categorical`, and an Arrow dictionary that is not ordered, list them as they were met.
    """
    nw, native = narwhals(), series.to_native()
    if series.implementation.is_polars():
        declared = series.dtype == nw.Enum
    elif series.implementation.is_pyarrow():
        declared = native.type.ordered
    elif hasattr(native.dtype, "pyarrow_dtype"):
        return declared_order(as_series(native.array.__arrow_array__()))
    else:
        declared = True
    return tuple(series.cat.get_categories()) if declared else ()


def series_values(series: Any) -> np.ndarray:
    """Numbers, or else objects, with NaN for what is missing. Times stay times."""
    series = decoded(series)
    values, kind = series.to_numpy(), series.dtype
    if kind.is_temporal() or values.dtype.kind in "biuf":
        return values
    # As objects, NumPy's nanoseconds would be whole numbers.
    cells = np.array(series.to_list(), object) if values.dtype.kind in "mM" else values
    values = np.where(series.is_null().to_numpy(), np.nan, cells.astype(object))
    return values.astype(float) if kind.is_numeric() or kind == narwhals().Boolean else values


def refuse_text(values: np.ndarray, name: str, library: str) -> None:
    """Raise if a column that should hold numbers holds any text."""
    if values.dtype.kind in "OUT" and any(isinstance(cell, str) for cell in values.flat):
        cause = explain_text(values.ravel(), library, name.startswith(_MASKS))
        raise TypeError(f"{name} must hold real numbers, but {cause}")


def unwrapped(value: Any, name: str) -> Any:
    """A series that should hold numbers, or a torch tensor, as an array. Else the value itself."""
    if hasattr(value, "detach") and hasattr(value, "element_size"):
        # NumPy has no counterpart of the narrow floating-point types.
        narrow = value.is_floating_point() and value.element_size() < 4
        return (value.detach().float() if narrow else value.detach()).numpy()
    if has_real_dtype(value) and type(value).__module__.startswith("pandas"):
        return value.to_numpy()
    if (series := as_series(value)) is None:
        return value
    values = series_values(series)
    column = f" (the column {series.name!r})" if series.name not in (None, "", name) else ""
    refuse_text(values, name + column, str(series.implementation))
    return values
