"""New points for a fit, given in any form that its own data could have had."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxfit.inputs.datasets import Keys
from jaxfit.inputs.legend import Legend
from jaxfit.inputs.series import narwhals
from jaxfit.inputs.tables import Table
from jaxfit.report.frames import to_dataset


def read_x(x: Any, keys: Keys, legend: Legend) -> Any:
    """The predictors of a curve as numbers: from a table, from dates, or by named axes."""
    if legend.columns and narwhals().dependencies.is_into_dataframe(x):
        x = _columns(Table(x), keys, legend)
    if isinstance(x, Mapping):
        return {key: _numbers(value, key, legend) for key, value in x.items()}
    x, column = _numbers(x, None, legend), legend.columns.get("x")
    # The expression may have called a lone x by the name of its column.
    return {column: x} if keys == (column,) else x


def _columns(table: Table, keys: Keys, legend: Legend) -> Any:
    """Those of the same names as the fit took its predictors from."""

    def find(role: str) -> Any:
        given = role if role in legend.columns else "x"
        if given not in legend.looked_up:
            raise ValueError(
                f"the fit's {role} was given as values and not by name, so it may have been "
                "computed from a column. Give values here too, not a frame."
            )
        return table.find(legend.columns[given], role)

    return {key: find(f"x[{key!r}]") for key in keys} if keys else find("x")


def _numbers(x: Any, key: str | None, legend: Legend) -> Any:
    clock = legend.clocks.get(key) or legend.clocks.get(None)
    return on_axes(clock.numbers(x, "x") if clock else x, legend)


def on_axes(x: Any, legend: Legend) -> Any:
    """A DataArray by the names of its axes. Any that the batch lacks holds the points."""
    if not legend.dims or not hasattr(x, "dims"):
        return x
    points = [d for d in x.dims if d not in legend.axes]
    if len(points) > 1:
        raise ValueError(f"x may have one axis of points besides the batch's, not {points}")
    batch = to_dataset(legend, [], None, {})
    for axis in set(batch.indexes) & set(x.indexes):
        if not batch.indexes[axis].equals(x.indexes[axis]):
            raise ValueError(f"x has other coordinates along {axis!r} than the fit")
    values = np.asarray(x.transpose(*legend.axes, *points, missing_dims="ignore"))
    index = (*(slice(None) if axis in x.dims else None for axis in legend.axes), ...)
    return (values[index] if points else values[index][..., None]) if x.dims else values
