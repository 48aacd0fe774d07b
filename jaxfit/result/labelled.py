"""A fit beside the keys or coordinates of its datasets."""

from collections.abc import Mapping
from typing import Any, Self

import jax
import numpy as np

from jaxfit.inference.estimates import Estimates
from jaxfit.inputs.arrays import is_traced
from jaxfit.inputs.legend import Legend
from jaxfit.inputs.series import narwhals
from jaxfit.inputs.tables import Table
from jaxfit.report.frames import Columns, to_dataset, to_frame
from jaxfit.report.text import failures
from jaxfit.result.base import Estimated
from jaxfit.result.warning import warn
from jaxfit.solver.status import Status

# The failed datasets that a warning names.
_NAMED = 5


class LabelledResult(Estimated):
    """The part of `Fit` that knows what the caller's data were called."""

    def to_frame(self) -> Any:
        """A row for each dataset: its keys, each parameter, `<name>_stderr`, and the status's name.

        It is a pandas frame, unless the data came in another kind.
        """
        return to_frame(self._legend, self._columns, self._estimates.status)

    def to_xarray(self) -> Any:
        """A Dataset with those columns as its variables, and the status as its number."""
        return to_dataset(self._legend, self._columns, self._estimates.status, {})

    def sel(self, /, **keys: Any) -> Self:
        """The fits with some keys or coordinates, as in `fit.sel(well="A1")`.

        A list picks several, in its own order.
        """
        if not self.shape:
            raise TypeError("the fit of a single dataset has no others to be picked from")
        keys = {k: np.asarray(v.data)[()] if hasattr(v, "dims") else v for k, v in keys.items()}
        lists = [k for k, value in keys.items() if not isinstance(value, tuple) and np.ndim(value)]
        part: Any = self
        for name in reversed(lists):
            part = part[part._legend.find_each(name, keys.pop(name))]
        return part[part._legend.find(keys)] if keys else part

    @property
    def time_origin(self) -> Any:
        """The date from which an x of dates is counted in days, or None. By key for a dict x."""
        origins = {key: clock.origin for key, clock in self._legend.clocks.items()}
        return origins.get(None, origins or None)

    @property
    def _columns(self) -> Columns:
        found, names = self._estimates, list(enumerate(self.names))
        return [
            *((name, found.values[..., i]) for i, name in names),
            *((f"{name}_stderr", found.stderr[..., i]) for i, name in names),
            ("status", found.status),
        ]

    @property
    def _time_notes(self) -> list[str]:
        return [f"  {key or 'x'} is in {clock}" for key, clock in self._legend.clocks.items()]

    def _part(self, index: tuple) -> tuple[Estimates, Legend | None]:
        """The estimates and the labels at an index of the batch."""
        if text := next((i for i in index if isinstance(i, str)), None):
            raise TypeError(
                f"a fit is indexed by position, not by {text!r}. Use fit.params[name] for a "
                "parameter, and fit.sel(key=value) for a dataset."
            )
        self._estimates.status[index]  # Only the batch's own axes may be indexed.

        def take(array: Any) -> Any:
            return array[(*index, *[slice(None)] * (array.ndim - len(self.shape)))]

        legend = None if is_traced(index) else self._legend[index]
        return jax.tree.map(take, self._estimates), legend

    def _warn_of_failures(self, stacklevel: int) -> None:
        status, legend = self._estimates.status, self._legend
        if not len(failed := np.flatnonzero(status > Status.AT_BOUND)):
            return
        message = failures(status, self._kind.advice)
        if legend.labelled and self.shape:
            named = "; ".join(legend.texts(legend.places.ravel()[failed[:_NAMED]]))
            message += f"\n  Not ok: {named}{'; ...' * (len(failed) > _NAMED)}"
        warn(message, stacklevel=stacklevel + 1)

    def _new_x(self, x: Any) -> Any:
        """New points of a curve, in any form that the fit took, as arrays of numbers."""
        legend, keys = self._legend, self._kind.curve.formula.keys if self._kind.curve else None
        if legend.columns and narwhals().dependencies.is_into_dataframe(x):
            table = Table(x)
            roles = {key: f"x[{key!r}]" if key else "x" for key in keys or [None]}
            found = {
                key: table.find(legend.columns.get(role, legend.columns.get("x", key or "x")), role)
                for key, role in roles.items()
            }
            x = found.get(None, found)
        if isinstance(x, Mapping):
            clocks = {key: legend.clocks.get(key) or legend.clocks.get(None) for key in x}
            return {key: _numbers(value, clocks[key], legend) for key, value in x.items()}
        x = _numbers(x, legend.clocks.get(None), legend)
        # The expression may have called a lone x by the name of its column.
        return {keys[0]: x} if keys == (legend.columns.get("x"),) else x  # type: ignore[index]


def _numbers(x: Any, clock: Any, legend: Legend) -> Any:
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
