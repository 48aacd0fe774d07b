"""The estimates of a whole batch."""

from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap

from jaxfit.inputs.options import choose
from jaxfit.report.naming import Grid, Scale, grid
from jaxfit.report.plots.canvas import Pen, date_ticks, literal, panels
from jaxfit.report.plots.spread import histogram
from jaxfit.report.statuses import tally
from jaxfit.report.subject import Subject
from jaxfit.solver.status import Status

_STATUS_COLORS = ["#a6d8b0", "#f0d060", "#e68a2e", "#cc3311", "#882255", "#999999", "#222222"]
_MOST_TICKS, _MOST_BARS = 24, 400


def parameter_map(
    subject: Subject, ax: Any, *, parameters: Any = None, show: str = "params", cmap: Any = None
) -> Any:
    """Each parameter along the batch's one axis, or over its two. A fit that is not ok is a gap."""
    names, cells = subject.parameters(parameters), _grid(subject)
    scales = cells.scales
    errors = choose("show", show, ("params", "stderr")) == "stderr"
    if bars := len(scales) == 1 and not errors and cells.rows.size <= _MOST_BARS:
        ends = subject.ends(0.95, subject.usual_method).reshape(2, cells.rows.size, -1)
    if len(scales) == 1:
        axes, each = panels(ax, len(names), 1, (6, 1.6), sharex=True)
    else:
        axes, each = panels(ax, len(names), size=(3.6, 2.8))
    for name, one in zip(names, each, strict=True):
        values = subject.column("stderr" if errors else "values", name).ravel()
        title = literal(name) + " stderr" * errors
        if len(scales) == 2:
            _colour_map(one, scales, cells.arrange(values), cmap)
            one.set_title(title)
            continue
        pen, x = Pen(one), _mark(one.xaxis, scales[0])
        pen.points(x, values, None, "estimates")
        if bars:
            own = np.where(np.isnan(values), np.nan, ends[..., subject.fit.names.index(name)])
            pen.bars(x, *own)
        one.set_ylabel(title)
        if ax is None:
            one.label_outer()
    return axes


def status_map(subject: Subject, ax: Any) -> Any:
    """Where in the batch each status occurs."""
    cells, status = _grid(subject), subject.fit.status
    scales = cells.scales
    axes, (one,) = panels(ax, 1)
    counts = tally(status)
    names = [f"{kind.name} ({count:,})" for kind, count in counts.items()]
    places = np.searchsorted(list(counts), status.ravel())
    if len(scales) == 1:
        Pen(one).points(_mark(one.xaxis, scales[0]), places, None, "status")
        one.set_yticks(range(len(names)), names)
        return axes
    colours = ListedColormap([_STATUS_COLORS[kind] for kind in counts])
    mesh = _mesh(one, scales, cells.arrange(places), cmap=colours, vmin=-0.5, vmax=len(names) - 0.5)
    one.figure.colorbar(mesh, ax=one).set_ticks(range(len(names)), labels=names)
    return axes


def estimates(subject: Subject, ax: Any, *, parameters: Any = None, bins: Any = None) -> Any:
    """A histogram of each parameter, over the fits that are ok."""
    names, status = subject.parameters(parameters), subject.fit.status
    axes, each = panels(ax, len(names))
    for name, one in zip(names, each, strict=True):
        histogram(Pen(one), subject.column("values", name)[status <= Status.AT_BOUND], bins)
        one.set(xlabel=literal(name), ylabel="datasets")
    each[0].set_title(f"{subject.fit.ok.sum():,} of {status.size:,} fits are ok", size="medium")
    return axes


def _grid(subject: Subject) -> Grid:
    """Without its axes of one dataset, whose cells would have no width."""
    scales, rows = grid(subject.legend)
    if len(long := [scale for scale in scales if len(scale.values) > 1]) > 2:
        raise ValueError(
            f"a map has room for two axes, and the batch has shape {subject.fit.shape}: take a "
            'plane, as in fit[0].plot("map")'
        )
    return Grid(long or scales[-1:], np.atleast_1d(rows.squeeze()))


def _colour_map(ax: Axes, scales: list[Scale], values: np.ndarray, cmap: Any) -> None:
    # A few wild estimates must not take up all the colours.
    known = values[np.isfinite(values)]
    low, high = np.quantile(known, [0.01, 0.99], method="nearest") if known.size else (0, 1)
    below, above = (known < low).any(), (known > high).any()
    extend = "both" if below and above else "min" if below else "max" if above else "neither"
    colours = colormaps.get_cmap(cmap).with_extremes(bad="0.8")
    mesh = _mesh(ax, scales, values, cmap=colours, vmin=low, vmax=high)
    ax.figure.colorbar(mesh, ax=ax, extend=extend)


def _mesh(ax: Axes, scales: list[Scale], values: np.ndarray, **look: Any) -> Any:
    y, x = _mark(ax.yaxis, scales[0], True), _mark(ax.xaxis, scales[1], True)
    # Without coordinates the first row is at the top, as in an image.
    ax.yaxis.set_inverted(np.array_equal(y, np.arange(len(y))))
    return ax.pcolormesh(x, y, values, shading="nearest", rasterized=True, gid="map", **look)


def _mark(axis: Any, scale: Scale, ordered: bool = False) -> np.ndarray:
    """Label an axis, and give each dataset's place on it."""
    values = scale.values
    axis.set_label_text(literal(scale.name))
    if values.dtype.kind in "iufM":
        rises = values[1:] > values[:-1]
        if not ordered or rises.all() or (values[1:] < values[:-1]).all():
            if values.dtype.kind in "iu":
                axis.get_major_locator().set_params(integer=True)
            if values.dtype.kind == "M":
                date_ticks(axis)
            return values
    step = -(-len(values) // _MOST_TICKS)
    turned = axis is axis.axes.xaxis and sum(len(str(v)) for v in values[::step]) > 40
    places = np.arange(len(values))
    axis.set_ticks(places[::step], list(map(literal, values[::step])), rotation=90 * turned)
    return places
