"""Letting a call on arrays take `data=`, `by=` and `dim=`."""

import functools
import inspect
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, ParamSpec, TypeVar

import numpy as np

from jaxfit.batch.meshes import outside_mesh
from jaxfit.curves.model import names_in
from jaxfit.fitting.call import UnfitError
from jaxfit.inputs.arrays import is_lazy, is_traced
from jaxfit.inputs.dataset import used_values
from jaxfit.inputs.datasets import label_arrays, read_datasets
from jaxfit.inputs.options import check_keywords
from jaxfit.inputs.tables import Table
from jaxfit.inputs.times import Clock
from jaxfit.labelled.arguments import are_plain, map_arrays, observed
from jaxfit.labelled.cubes import POINTS, Cube, is_xarray, with_named_axes
from jaxfit.labelled.groups import Groups
from jaxfit.labelled.lazy import fit_lazily
from jaxfit.result.warning import doubt

P = ParamSpec("P")
R = TypeVar("R")

_NO_TABLE = Table(None)


def labelled(function: Callable[P, R]) -> Callable[P, R]:
    """Turn the columns and DataArrays among a call's arguments into the arrays of a batch.

    The function finds a `Table` in its `data`, and hands that to `finish`. An unknown keyword is
    told the known ones.
    """
    signature = inspect.signature(function)

    @functools.wraps(function)
    def call(*args: P.args, **keywords: P.kwargs) -> Any:
        check_keywords(function.__name__, keywords, signature.parameters)
        if are_plain(args[1:], keywords):
            return function(*args, **keywords, data=_NO_TABLE)  # type: ignore[arg-type]
        arguments: Any = signature.bind(*args, **keywords).arguments
        data, by, dim = (arguments.pop(name, None) for name in ("data", "by", "dim"))
        if not is_xarray(data) and any(map(is_lazy, observed(arguments).values())):
            arguments, dim = with_named_axes(arguments), dim or POINTS
        table = _open(data, by, dim, arguments)
        given, arguments = arguments, _resolve(arguments, table)
        try:
            if isinstance(table, Cube) and table.lazy:
                fit: Any = fit_lazily(call, arguments, table)
            else:
                with outside_mesh():
                    fit = function(**arguments | {"data": table})  # type: ignore[call-arg]
        except UnfitError as error:
            if columns := [f"{role} is {name!r}" for role, name in table.legend.columns.items()]:
                error.args = (f"{error} Here {', '.join(columns)}, and rows count from 0.",)
            raise
        if not table.partial:
            doubt([*table.doubts, *_columns_as_parameters(given, table)], stacklevel=2)
        return fit

    return call


def _open(data: Any, by: Any, dim: Any, arguments: Mapping[str, Any]) -> Table:
    if isinstance(data, Table):
        return data
    values = observed(arguments)
    if is_xarray(data) or any(map(is_xarray, values.values())):
        if by is not None:
            raise TypeError("by= groups the rows of a table. With xarray, name an axis by dim=.")
        return Cube(data, dim, values, arguments.get("x"))
    if dim is not None:
        raise TypeError(
            "dim= names an axis of an xarray DataArray. An array has its observations on the last "
            "axis, and a table is grouped by by=."
        )
    return Table(data) if by is None else Groups(data, by, values)


def _resolve(arguments: Mapping[str, Any], table: Table) -> dict[str, Any]:
    """The arguments as arrays. The table's legend learns what they were."""
    x: Any = arguments.get("x")
    columns, clocks, times, looked_up = {}, {}, {}, set()
    predictors = {f"x[{key!r}]": key for key in x} if isinstance(x, Mapping) else {"x": None}
    if _lists_columns(x, table):
        raise TypeError(f"give several predictors as a dict, as in { {name: name for name in x} }")
    for name, value in observed(arguments).items():
        if _lists_columns(value, table):
            raise TypeError(
                f"{name} must be one column. To fit several, melt them into one, and name the "
                "column that tells them apart as by=."
            )

    def per_point(value: Any, name: str) -> Any:
        is_rule = name == "weights" and isinstance(value, str) and value.startswith("1/")
        if is_rule and "x" in arguments and value not in table.names:
            return value
        if isinstance(column := _column_of(value), str):
            columns[name] = column
        if isinstance(value, str):
            looked_up.add(name)
        value = table.find(value, name)
        if name in predictors and (clock := Clock.of(value)):
            clocks[predictors[name]], times[name] = clock, value
            value = clock.numbers(value, name)
        return table.per_point(value, name)

    arrays = map_arrays(arguments, per_point, table.per_dataset)
    for name, value in times.items():
        key = predictors[name]
        if clocks[key].origin is not None and (days := _first_used(arrays, name)):
            clocks[key] = clocks[key].later_by(days)
            counted = table.per_point(clocks[key].numbers(value, name), name)
            arrays["x"] = counted if key is None else arrays["x"] | {key: counted}
    if isinstance(table, Cube) and is_xarray(arrays.get("covariance")):
        arrays["covariance"] = table.covariance(arrays["covariance"])
    table.legend = replace(
        table.legend, columns=columns, looked_up=frozenset(looked_up), clocks=clocks
    )
    return arrays


def _first_used(arguments: Mapping[str, Any], name: str) -> float:
    """The least value, from 0 up, of a predictor among the observations of a curve that count."""
    given = {role: arguments.get(role) for role in ("y", "sigma", "weights")}
    given = {role: value for role, value in given.items() if not isinstance(value, str)}
    given |= label_arrays(arguments["x"], "x")[1]
    if any(map(is_lazy, given.values())):
        return 0.0
    datasets = read_datasets(given, "y")
    # Most often the first dataset has the earliest date, and the others need no look.
    several = datasets.count > 1 and not is_traced(datasets.arrays)
    for part in [datasets.take(np.array(0)), datasets] if several else [datasets]:
        least = used_values(part, [name])[0].values.min(initial=np.inf)
        if least == 0:
            break
    return float(least) if least < np.inf else 0.0


def _columns_as_parameters(arguments: Mapping[str, Any], table: Table) -> list[str]:
    """A warning for each name in an expression that is a column's.

    None is needed if the parameter is fixed, or takes its start from that column.
    """
    if "model" not in arguments or not (columns := table.names):
        return []
    names, x = names_in(arguments["model"]), arguments["x"]
    lone = "x" if "x" in names else table.legend.columns.get("x")
    names -= set(x) if isinstance(x, Mapping) else {lone}
    if isinstance(fixed := arguments.get("fixed"), Mapping):
        names -= set(fixed)
    if isinstance(start := arguments.get("start"), Mapping):
        names -= {name for name, value in start.items() if _column_of(value) == name}
    return [
        f"{name!r} is a column, but the expression fits it as a parameter, with one value for all "
        f"the rows. To use the column, add it to a dict of predictors, as in x={{{name!r}: "
        f"{name!r}, ...}}. If a parameter is meant, rename it."
        for name in columns
        if name in names
    ]


def _lists_columns(value: Any, table: Table) -> bool:
    listed = isinstance(value, list | tuple) and len(value) > 0
    return listed and all(isinstance(name, str) and name in table.names for name in value)


def _column_of(value: Any) -> Any:
    """The name of a column, given as such or as a series or a DataArray."""
    if isinstance(value, str):
        return value
    return (
        (value.name or None)
        if hasattr(value, "to_numpy") and hasattr(type(value), "name")
        else None
    )
