"""xarray's objects as a batch: matched by the names of their axes, with the observations last."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from jaxfit.inputs.arrays import broadcasts_to, is_lazy, numbers
from jaxfit.inputs.legend import unnamed_axes
from jaxfit.inputs.options import not_among, require
from jaxfit.inputs.series import is_reordered, narwhals, refuse_text
from jaxfit.inputs.tables import Table, typed
from jaxfit.inputs.text import printable
from jaxfit.labelled.arguments import map_arrays, observed

POINTS = "observation"
"""What the last axis of a bare array is called."""


def is_xarray(value: Any) -> bool:
    """Whether it is a DataArray or a Dataset, without importing xarray."""
    return hasattr(type(value), "coords") and hasattr(type(value), "isel")


def _is_pandas(value: Any) -> bool:
    return narwhals().dependencies.is_pandas_series(value)


def with_named_axes(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments of a call on bare dask arrays as DataArrays that broadcast as they would."""
    xr, leads = require("xarray", "xarray"), observed(arguments)
    shape = np.broadcast_shapes(*map(np.shape, leads.values()))
    sizes = dict(zip((*unnamed_axes(len(shape) - 1), POINTS), shape, strict=True))

    def named(value: Any, name: str) -> Any:
        if isinstance(value, str) or not (own := np.shape(value)):
            return value
        if not broadcasts_to(own, shape):
            raise ValueError(f"{name} has shape {own}, which does not broadcast to {shape}")
        array = xr.DataArray(value, dims=list(sizes)[-len(own) :])
        return array.squeeze([d for d, size in array.sizes.items() if size < sizes[d]], drop=True)

    return map_arrays(arguments, named, lambda value, _: value)


class Cube(Table):
    """The observations' coordinates, and the variables of any Dataset, are its columns.

    `given` are the arguments that hold the observations, by name.
    """

    def __init__(self, data: Any, dim: Any, given: Mapping[str, Any], x: Any) -> None:
        self._xr = require("xarray", "xarray")
        if not isinstance(data, self._xr.Dataset | Mapping | None):
            raise TypeError(f"with xarray, data must be a Dataset, not a {type(data).__name__}")
        source: Any = {} if data is None else data
        columns = {name: source[name] for name in getattr(source, "variables", source)}
        objects = [list(columns.values())] if isinstance(source, self._xr.Dataset) else []
        for name, value in given.items():
            if isinstance(value, self._xr.DataArray):
                own = dict(value.coords)
                columns = own | columns
                objects.append([value, *own.values()])
            elif is_xarray(value):
                raise TypeError(f"{name} must be a DataArray. Name a variable, with data=dataset.")
        super().__init__(columns)
        leads = [a for n, v in given.items() if is_xarray(a := self.find(v, n))]
        if not leads:
            raise TypeError("with a Dataset as data, name the variable to fit, or give a DataArray")
        self._lead = max(leads, key=lambda lead: lead.ndim)
        # The parts of one object need no aligning, which takes longer than a small fit.
        self._lined_up = next((o for o in objects if any(a is self._lead for a in o)), [])
        self._core = self._core_dims(dim, x)
        self.sizes = {d: n for d, n in self._lead.sizes.items() if d not in self._core}
        self.length = math.prod(self._lead.sizes[d] for d in self._core)
        self.lazy = any(is_lazy(lead.data) for lead in leads)
        coords = self._lead.coords.to_dataset().drop_dims(self._core, errors="ignore")
        self.legend = replace(
            self.legend, whole=tuple(self.sizes.values()), coords=coords, dims=tuple(self.sizes)
        )

    def column(self, name: Any) -> Any:
        if name not in self.names:
            raise ValueError(not_among("coordinate or variable", name, self.names))
        return super().column(name)

    def per_point(self, value: Any, name: str) -> Any:
        if _is_pandas(value) and set(value.index.names) <= set(self._lead.dims):
            value = value.to_xarray()
        array = self.arranged(value if is_xarray(value) else numbers(value, name), name)
        if is_lazy(array):
            numbers(np.empty(0, array.dtype), name)
            return array
        if isinstance(array, np.ndarray):
            refuse_text(array, name, self.legend.library)
        return numbers(array, name)

    def per_dataset(self, value: Any, name: str) -> Any:
        value, axes = self.find(value, name), tuple(self.sizes)
        if _is_pandas(value) and axes:
            levels = axes if value.index.names == [None] and len(axes) == 1 else value.index.names
            if not set(levels) <= set(axes):
                raise ValueError(f"the index of {name} must be named for the batch's axes, {axes}")
            value = value.rename_axis(list(levels)).to_xarray()
        return self._along(value, name, axes) if is_xarray(value) else value

    def covariate(self, name: str) -> Any:
        return typed(self.arranged(self.column(name), printable(name)), printable(name))

    def covariance(self, value: Any) -> Any:
        """A DataArray's matrices, with the two axes that the batch lacks last."""
        pair = [d for d in value.dims if d not in self.sizes]
        if len(pair) != 2:
            raise ValueError(f"covariance needs two axes besides the batch's, not {pair}")
        for axis in pair if len(self._core) == 1 else ():
            if axis in value.indexes:
                points = self._xr.DataArray(value.indexes[axis].rename(self._core[0]))
                self._along(points, "covariance", self._core)
        return self._along(
            value, "covariance", (*self.sizes, *pair) if value.ndim > 2 else (*pair,)
        )

    def arranged(self, value: Any, name: str) -> Any:
        """The array with the batch's axes and then one of observations, each in full or as 1."""
        lead = self._lead
        if not is_xarray(value):
            shape = np.shape(value)
            if not shape or (len(shape) == len(self._core) == 1 and shape[0] == self.length):
                return value
            if len(shape) != lead.ndim or not broadcasts_to(shape, lead.shape):
                raise ValueError(
                    f"{name} has shape {shape}. Give a DataArray, a number, a vector along "
                    f"{self._core[0]!r} or an array shaped as the observations are, {lead.shape}."
                )
            single = tuple(axis for axis, size in enumerate(shape) if size == 1)
            dims = [d for axis, d in enumerate(lead.dims) if axis not in single]
            value = self._xr.DataArray(np.squeeze(value, single), dims=dims)
        array = self._along(value, name, (*self.sizes, *self._core))
        batch, core = array.shape[: len(self.sizes)], array.shape[len(self.sizes) :]
        if len(core) > 1:
            whole = tuple(lead.sizes[d] for d in self._core)
            array = np.broadcast_to(array, batch + whole).reshape(*batch, self.length)
        return array if value.dims else array.reshape(())

    def _along(self, value: Any, name: str, dims: tuple) -> Any:
        """A DataArray's values on these axes."""
        if strange := [d for d in value.dims if d not in dims]:
            raise ValueError(f"{name} may vary along {dims}, but it has the axis {strange[0]!r}")
        if not any(value is own for own in self._lined_up):
            self._check_lined_up(value, name)
        data = value.variable.transpose(*dims, missing_dims="ignore").data
        data = data if self.lazy and is_lazy(data) else np.asarray(data)
        return data[tuple(slice(None) if d in value.dims else None for d in dims)]

    def _check_lined_up(self, value: Any, name: str) -> None:
        try:
            self._xr.align(self._lead, value, join="exact", copy=False)
        except ValueError as error:
            raise ValueError(f"{name} does not line up with the observations: {error}") from None
        # xarray compares indexes only, and only those that both have. A bare batch counts from 0.
        for key, theirs in value.coords.items():
            if theirs.ndim == 1 and (key in self._lead.coords or key in self.sizes):
                ours = self._lead[key]
                if ours.ndim == 1 and is_reordered(ours.to_index(), theirs.to_index()):
                    raise ValueError(f"{name} has the observations' {key!r} in another order")

    def _core_dims(self, dim: Any, x: Any) -> tuple:
        """The axes that hold each dataset's observations."""
        dims = self._lead.dims
        if dim is None:
            along = self.find(x, "x")
            if is_xarray(along) and along.ndim == 1:
                dim = along.dims
            elif len(dims) == 1:
                dim = dims
            else:
                raise TypeError(f"say which of {dims} holds the observations, as dim=")
        core = tuple(dict.fromkeys(dim)) if isinstance(dim, list | tuple) and dim else (dim,)
        for name in core:
            if name not in dims:
                raise ValueError(not_among("dim", name, dims))
        return core
