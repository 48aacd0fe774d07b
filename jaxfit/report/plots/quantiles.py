"""Ordered observations against where a fit puts them."""

from typing import Any

import numpy as np
from scipy.special import betaincinv, ndtri

from jaxfit.inputs.options import check_level, choose
from jaxfit.report.plots.canvas import Pen, literal, plain_ticks
from jaxfit.report.plots.observed import censoring, is_discrete, ranked
from jaxfit.report.plots.paper import PAPERS, USUAL, rule
from jaxfit.report.subject import Subject

_GRID = 128


def qq(subject: Subject, pen: Pen, *, positions: Any = None) -> None:
    """The observations against the fitted quantiles."""
    x, p = ranked(subject, positions)
    fitted = subject.fit.quantile(p)
    pen.points(fitted, x)
    _diagonal(pen, fitted)
    pen.ax.set(xlabel="fitted quantile", ylabel=literal(subject.y_name))


def residuals(subject: Subject, pen: Pen, *, level: float = 0.95, seed: Any = 0) -> None:
    """Quantile residuals against normal scores, in the band that holds each with some chance."""
    z, level = subject.fit.quantile_residuals(seed=seed)[subject.used], check_level(level)
    if np.isnan(z).all():
        return
    order = np.argsort(z)
    counts = subject.points.get("weights", np.ones(len(z)))[order]
    n, rank = counts.sum(), np.cumsum(counts) - counts / 2 + 0.5
    scores = ndtri((rank - 0.5) / n)
    pen.points(scores, z[order])
    _diagonal(pen, scores)
    pen.ax.set(xlabel="normal score", ylabel="quantile residual")
    if (counts != 1).any() and (is_discrete(subject) or censoring(subject)):
        # A whole count of individuals then shares one random residual, which no band allows for.
        return
    # The probability of the value of some rank follows a beta distribution.
    shown = np.unique(np.searchsorted(scores, np.linspace(scores[0], scores[-1], _GRID)))
    tails = np.array([[1 - level], [1 + level]]) / 2
    lower, upper = ndtri(betaincinv(rank[shown], n + 1 - rank[shown], tails))
    pen.band(scores[shown], lower, upper, f"{100 * level:g}% pointwise band")


def probability(
    subject: Subject, pen: Pen, *, paper: str | None = None, positions: Any = None
) -> None:
    """The fitted CDF and the plotting positions, on probability paper."""
    paper = choose(
        "paper", paper or USUAL.get(subject.sample.setting.structure.family.name, "normal"), PAPERS
    )
    sheet, (x, p) = PAPERS[paper], ranked(subject, positions)
    if sheet.xscale == "log" and (x < 0).any():
        raise ValueError(f'{paper} paper has no place for negative values: use paper="normal"')
    rule(pen.ax, sheet)
    pen.points(x, p)
    low, high = np.nanmin([*p, 0.02]) / 2, 1 - (1 - np.nanmax([*p, 0.98])) / 2
    grid = sheet.probability(np.linspace(sheet.variate(low), sheet.variate(high), _GRID))
    line = subject.fit.quantile(grid)
    drawn = line > (0 if sheet.xscale == "log" else -np.inf)
    pen.line(line[drawn], grid[drawn])
    pen.ax.set(xlabel=literal(subject.y_name), ylabel="cumulative probability")


def return_level(
    subject: Subject,
    pen: Pen,
    *,
    longest: float | None = None,
    level: float = 0.95,
    method: str | None = None,
    positions: Any = None,
) -> None:
    """The level that is exceeded once in each period, with its interval."""
    (x, p), ax = ranked(subject, positions), pen.ax
    if longest is None:
        longest = 10 ** np.ceil(np.log10(2 / (1 - np.nanmax([*p, 0.98]))))
    if not longest > 2:
        raise ValueError(f"longest must be a period greater than 2, not {longest!r}")
    # The curve bends sharply as the period nears one.
    periods = 1 + np.geomspace(np.nanmin([*p, 0.1]), longest - 1, _GRID // 2)
    found = subject.fit.return_level(periods, level, method or subject.usual_method)
    ax.set_xscale("log")
    pen.points(1 / (1 - p), x)
    pen.line(periods, found.estimate)
    pen.band(periods, found.lower, found.upper, f"{100 * level:g}% confidence band")
    plain_ticks(ax.xaxis)
    ax.set(xlabel="return period", ylabel=literal(subject.y_name))


def _diagonal(pen: Pen, x: np.ndarray) -> None:
    if (x := x[np.isfinite(x)]).size:
        pen.line([x.min(), x.max()], [x.min(), x.max()])
