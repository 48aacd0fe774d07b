"""A curve through its data, and its residuals."""

from typing import Any

import numpy as np

from jaxfit.curves.call import predictor_names
from jaxfit.inputs.options import check_level, choose
from jaxfit.report.plots.canvas import GUIDE, Pen, date_ticks, literal
from jaxfit.report.subject import Subject

_FEWEST, _MOST = 400, 4000


def curve(
    subject: Subject,
    pen: Pen,
    *,
    band: str | None = "confidence",
    level: float = 0.95,
    method: str | None = None,
    xscale: str | None = None,
) -> None:
    """Data, curve and band. With several predictors, the data against the fitted values."""
    band, level = choose("band", band, ("confidence", "prediction", None)), check_level(level)
    fit, ax, y = subject.fit, pen.ax, subject.points["y"]
    x = _abscissa(subject, pen, xscale)
    ax.set_ylabel(literal(subject.y_name))
    _error_bars(subject, pen, x)
    pen.points(x, y)
    if len(_predictors(subject.points)) > 1:
        pen.line(np.sort(x), np.sort(x), "observed = fitted")
        return
    grid = _grid(subject, pen)
    if not grid.size:
        return
    order, keys = np.argsort(grid), _model(subject).formula.keys
    at, shown = {keys[0]: grid} if keys else grid, subject.as_given(grid[order])
    if not subject.found:
        pen.line(shown, fit.predict(at)[order], "where the solver stopped", linestyle=":")
        return
    pen.line(shown, fit.predict(at)[order])
    if band:
        ends = (
            fit.confidence_band(at, level, method)
            if band == "confidence"
            else fit.prediction_band(at, level)
        )
        pen.band(shown, ends.lower[order], ends.upper[order], f"{100 * level:g}% {band} band")


def residuals(subject: Subject, pen: Pen, *, xscale: str | None = None) -> None:
    """On the scale where the fit takes them to be alike."""
    points, noise = subject.points, subject.kind.noise
    assert noise is not None
    y, fitted = points["y"], _fitted(subject)
    with np.errstate(all="ignore"):
        values = np.log(y / fitted) if noise.errors == "log" else y - fitted
        variance = points.get("sigma", 1) ** 2 / points.get("weights", 1) * y**noise.y_power
        values = values / np.sqrt(variance * (fitted if subject.kind.counts else 1))
    words = "log residual" if noise.errors == "log" else "residual"
    weighted = noise.y_power or {"sigma", "weights"} & points.keys()
    words = "Pearson residual" if subject.kind.counts else "weighted " * bool(weighted) + words
    pen.ax.axhline(0, **GUIDE)
    pen.ax.set_ylabel(words)
    pen.points(_abscissa(subject, pen, xscale), values, None, "residuals")


def _model(subject: Subject) -> Any:
    return subject.kind.curve


def _predictors(points: dict[str, np.ndarray]) -> list[np.ndarray]:
    return [points[name] for name in predictor_names(points)]


def _fitted(subject: Subject) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        return subject.points["y"] - subject.fit.residuals[subject.used]


def _abscissa(subject: Subject, pen: Pen, xscale: str | None) -> np.ndarray:
    """Label and scale the horizontal axis, and give the data's places on it."""
    ax, (x, *others) = pen.ax, _predictors(subject.points)
    choose("xscale", xscale, (None, "linear", "log"))
    ax.set_xlabel("fitted value" if others else literal(subject.x_name))
    x = _fitted(subject) if others else x
    shown = x if others else subject.as_given(x)
    # Axes that have been drawn on, or scaled, are the caller's to keep.
    untouched = not np.isfinite(ax.dataLim.intervalx).any() and ax.get_xscale() == "linear"
    if xscale is None and untouched and not others and shown.dtype.kind == "f" and _is_series(x):
        xscale = "log"
    if xscale == "log" and (x <= 0).any() and (x > 0).any():
        # A control at a dose of zero keeps a place, to the left of the smallest dose.
        ax.set_xscale("symlog", linthresh=10 ** np.floor(np.log10(x[x > 0].min())), linscale=0.7)
    elif xscale:
        ax.set_xscale(xscale)
    if shown.dtype.kind == "M":
        date_ticks(ax.xaxis)
    return shown


def _is_series(x: np.ndarray) -> bool:
    """Whether the values span decades in about even ratios, as a series of dilutions does."""
    positive = np.unique(x[(x > 0) & (x < np.inf)])
    if (x < 0).any() or len(positive) < 4 or positive[-1] < 100 * positive[0]:
        return False
    return bool(np.median(positive) < 0.08 * positive[-1])


def _grid(subject: Subject, pen: Pen) -> np.ndarray:
    """Where to draw the curve: at even steps along the axis as it is scaled."""
    (x,) = _predictors(subject.points)
    if not _model(subject).traced.program.pointwise:
        # Such a model, a convolution for one, means something else on another grid.
        return _predictors(subject.arrays)[0]
    x, scale = x[np.isfinite(x)], pen.ax.xaxis.get_transform()
    x = x[x > 0] if pen.ax.get_xscale() == "log" else x
    if not x.size:
        return x
    low, high = scale.transform(np.array([x.min(), x.max()]))
    steps = np.linspace(low, high, np.clip(4 * len(x), _FEWEST, _MOST))
    return np.clip(scale.inverted().transform(steps), x.min(), x.max())


def _error_bars(subject: Subject, pen: Pen, x: np.ndarray) -> None:
    points, noise = subject.points, subject.kind.noise
    if "sigma" in points and noise and pen.shows_data:
        y, reach = points["y"], np.array([[-1], [1]]) * points["sigma"]
        ends = y * np.exp(reach) if noise.errors == "log" else y + reach
        pen.ax.vlines(x, *ends, linewidth=0.8, alpha=0.5, **pen.role("sigma"))
