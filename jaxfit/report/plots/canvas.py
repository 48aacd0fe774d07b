"""Axes, colours and labels."""

import inspect
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

from jaxfit.inputs.options import not_among
from jaxfit.inputs.text import printable

GUIDE: dict[str, Any] = {"color": "0.55", "linewidth": 0.8, "zorder": 1}
"""The look of a line to judge the data by."""
_LONGEST = 64
# How far intervals may stretch an axis, in multiples of the range of what is drawn on it.
_ROOM = 3
# More points than this are stored as an image in a vector format.
_MANY = 2000


def literal(text: Any) -> str:
    """A user's text as matplotlib must be given it to draw it as it is."""
    text = printable(str(text))
    text = text if len(text) <= _LONGEST else text[: _LONGEST - 3] + "..."
    # Dollar signs would start mathtext, and a legend skips what begins with an underscore.
    return " " * text.startswith("_") + text.replace("$", r"\$")


@contextmanager
def tidily() -> Iterator[None]:
    """A plot that fails closes the figures that it has opened, or a notebook would show them."""
    before = set(plt.get_fignums())
    try:
        yield
    except Exception:
        for number in set(plt.get_fignums()) - before:
            plt.close(number)
        raise


def panels(
    ax: Any,
    count: int,
    columns: int | None = None,
    size: tuple[float, float] = (3.4, 2.8),
    **options: Any,
) -> tuple[Any, list[Axes]]:
    """The axes to return, and the `count` of them to draw on. Without `ax` they are new."""
    if ax is None:
        columns = columns or (count if count <= 3 else math.ceil(count**0.5))
        rows = math.ceil(count / columns)
        if count > 1:
            options.setdefault("figsize", (size[0] * columns + 0.4, size[1] * rows + 0.3))
        ax = plt.subplots(rows, columns, layout="constrained", **options)[1]
        for spare in np.ravel(ax)[count:]:
            spare.set_visible(False)
    flat = list(np.ravel(ax))
    if not all(isinstance(one, Axes) for one in flat):
        raise TypeError(f"ax must be matplotlib axes, not a {type(flat[0]).__name__}")
    if len(flat) < count:
        raise ValueError(f"this plot needs {count} axes, and ax holds {len(flat)}")
    return ax, flat[:count]


def check_options(kind: str, options: Mapping[str, Any], *takers: Callable) -> None:
    """Refuse an option that is not keyword-only in one of the functions."""
    listed = (p for taker in takers for p in inspect.signature(taker).parameters.values())
    known = [p.name for p in listed if p.kind == p.KEYWORD_ONLY]
    for name in options.keys() - known:
        raise TypeError(f"plot({kind!r}): {not_among('option', name, known)}")


def plain_ticks(axis: Any) -> None:
    """Mark a log axis in plain numbers, at 2 and 5 too if it spans few decades."""

    def minor(value: float, _: Any) -> str:
        low, high = np.sort(axis.get_view_interval())
        marked = high < 3 * low or (high < 300 * low and f"{value:e}"[0] in "25")
        return f"{value:g}" if marked else ""

    axis.set_major_formatter("{x:g}")
    axis.set_minor_formatter(minor)


def date_ticks(axis: Any) -> None:
    """Mark an axis of dates briefly enough for a small panel."""
    locator = AutoDateLocator(minticks=3, maxticks=7)
    axis.set_major_locator(locator)
    axis.set_major_formatter(ConciseDateFormatter(locator))


def add_legend(ax: Axes) -> None:
    """Add one, if there is anything to name."""
    if ax.get_legend_handles_labels()[0]:
        ax.legend(loc="best", frameon=False, fontsize="small")


@dataclass
class Pen:
    """Draws the parts of one fit in one colour. Each part has its role as its `gid`."""

    ax: Axes
    color: Any = None
    label: str | None = None
    """With one, the fitted line alone is in the legend, under that name."""
    shows_data: bool = True

    def __post_init__(self) -> None:
        if self.color is None:
            # Only by drawing can the next colour of the cycle be had.
            (probe,) = self.ax.plot([], [])
            self.color = probe.get_color()
            probe.remove()

    def role(self, gid: str, words: str | None = None) -> dict[str, Any]:
        """The keywords for a part, which `words` name in the legend."""
        if self.label is not None:
            words = literal(self.label) if gid == "fit" else None
        return {"gid": gid, "label": words, "color": self.color}

    def points(self, x: Any, y: Any, words: str | None = "data", gid: str = "data") -> None:
        """The more there are, the smaller. A solid cloud is pale, so that a line shows on it."""
        if self.shows_data:
            size = float(np.clip(16 / max(len(y), 1) ** 0.3, 1.2, 5))
            look: dict[str, Any] = {"markersize": size, "markeredgewidth": 0}
            look |= self.role(gid, words)
            if len(y) > _MANY:
                look |= {"color": 0.45 + 0.55 * np.array(to_rgb(self.color)), "rasterized": True}
            self.ax.plot(x, y, "o", alpha=0.6, **look)

    def line(self, x: Any, y: Any, words: str | None = "fit", **look: Any) -> None:
        if np.isfinite(y).any():
            self.ax.plot(x, y, linewidth=1.8, zorder=3, **look, **self.role("fit", words))

    def band(self, x: Any, lower: Any, upper: Any, words: str | None) -> None:
        self._spans(self.ax.fill_between, x, lower, upper, "band", words, alpha=0.18, linewidth=0)

    def bars(self, x: Any, lower: Any, upper: Any) -> None:
        self._spans(self.ax.vlines, x, lower, upper, "interval", None, linewidth=1)

    def _spans(
        self, draw: Callable, x: Any, lower: Any, upper: Any, gid: str, words: Any, **look: Any
    ) -> None:
        """Draw intervals about what is drawn already. An end that is far off leaves the picture."""
        low, high = self.ax.dataLim.intervaly
        if low > high or np.isnan([lower, upper]).any(axis=0).all():
            return
        room = _ROOM * (high - low if high > low else abs(high) or 1)
        # A few points may lie close together, so the usual interval is given room too.
        widths = np.subtract(upper, lower)
        if (finite := np.isfinite(widths)).any():
            room = max(room, _ROOM * np.min(widths[finite]))
        shown = low - room, high + room
        ends = np.clip([lower, upper], low - 1e3 * room, high + 1e3 * room)
        draw(x, *ends, **look, **self.role(gid, words))
        self.ax.dataLim.intervaly = np.clip(self.ax.dataLim.intervaly, *shown)
        self.ax.autoscale_view()
