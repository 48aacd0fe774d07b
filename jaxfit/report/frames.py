"""Results as data frames and as xarray Datasets, beside their keys or coordinates."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from jaxfit.inputs.legend import Legend
from jaxfit.inputs.options import require
from jaxfit.inputs.series import make_frame, narwhals
from jaxfit.solver.status import Status

Columns = list[tuple[str, Any]]
"""Names and arrays. A parameter may be called anything, so a name may come twice."""

_STATUSES = np.array([status.name for status in Status], object)


def to_frame(legend: Legend, columns: Columns, status: Any, whole: Collection[str] = ()) -> Any:
    """The caller's kind of frame. Each array has the batch's axes, and all may have one more.

    The `whole` columns hold whole numbers or NaN, which becomes a null.
    """
    nw, extra = narwhals(), np.ndim(status) - len(legend.shape)
    places = np.repeat(legend.places.ravel(), np.shape(status)[-1] if extra else 1)
    arrays = legend.key_arrays(places)
    named = _distinct(columns, arrays)
    for name, array in named.items():
        values = _STATUSES[status] if array is status else array
        arrays[name] = np.broadcast_to(values, status.shape).flatten()
    native = make_frame(arrays, legend.library)
    whole = [name for name, (own, _) in zip(named, columns, strict=True) if own in whole]
    if not whole:
        return native
    frame = nw.from_native(native)
    if frame.implementation.is_pandas_like():
        return frame.to_native().astype(dict.fromkeys(whole, "Int64"))
    return frame.with_columns(nw.col(n).fill_nan(None).cast(nw.Int64) for n in whole).to_native()


def to_dataset(legend: Legend, columns: Columns, status: Any, inner: Mapping[str, Any]) -> Any:
    """An xarray Dataset. `inner` is the coordinate of any axis that follows the batch's."""
    dataset = _coordinates(legend)
    taken = {*dataset.coords, *legend.axes}
    inner = _distinct(list(inner.items()), taken)
    dims = (*legend.axes, *inner)
    # Flags as the CF conventions have them: text would be larger than all the rest together.
    flags = {"flag_values": list(map(int, Status)), "flag_meanings": " ".join(_STATUSES)}
    variables = {
        name: (
            dims,
            array if hasattr(array, "dask") else np.array(array),
            flags if array is status else {},
        )
        for name, array in _distinct(columns, {*taken, *inner}).items()
    }
    times = {f"{key or 'x'}_units": str(clock) for key, clock in legend.clocks.items()}
    return type(dataset)(
        variables, dataset.coords.assign(inner) if inner else dataset.coords, times
    )


def _coordinates(legend: Legend) -> Any:
    """A Dataset of the coordinates of a batch, or of the part of it that is meant."""
    xr = require("xarray", "xarray")
    axes, whole = legend.whole_axes, legend.whole
    if legend.keys is not None:
        keys = replace(legend, rows=None).key_indexes()
        keys = {name: k if getattr(k, "tz", None) else k.to_numpy() for name, k in keys.items()}
        dataset = xr.Dataset(coords={name: (axes, values) for name, values in keys.items()})
    else:
        dataset = xr.Dataset() if legend.coords is None else legend.coords
    if legend.rows is None:
        return dataset
    # Along an axis without coordinates, a part is known by its positions in the whole.
    bare = {a: np.arange(n) for a, n in zip(axes, whole, strict=True) if a not in dataset.coords}
    if legend.picks is None:
        positions = [xr.Variable(legend.axes, at) for at in np.unravel_index(legend.rows, whole)]
    else:
        positions = [np.asarray(at, int) for at in legend.picks]
    picked = dict(zip(axes, positions, strict=True))
    return dataset.assign_coords(bare).isel(picked)


def _distinct(columns: Columns, taken: Collection) -> dict[str, Any]:
    """The columns by name. One whose name is taken already gains "_fit"."""
    found: dict[str, Any] = {}
    for name, array in columns:
        while name in taken or name in found:
            name += "_fit"
        found[name] = array
    return found
