"""The likelihood along each parameter: with the others held, or profiled out."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.special import ndtr

from jaxfit.inference.profile import profile_ladder
from jaxfit.inference.wald import critical_value
from jaxfit.inputs.options import check_level
from jaxfit.report.plots.canvas import GUIDE, Pen, add_legend, literal, panels
from jaxfit.report.subject import Subject
from jaxfit.solver.status import Status

_LEVELS, _GRID = 10, 128


def likelihood(
    subject: Subject, ax: Any, *, parameters: Any = None, color: Any = None, label: Any = None
) -> Any:
    """The log-likelihood, with the other parameters at their estimates.

    `parameters` may be a dict from each name to the values at which to draw it.
    """
    fit, names = subject.fit, subject.parameters(parameters)
    grids = parameters if isinstance(parameters, Mapping) else _grids(subject, names)
    curves = [fit.loglik_at({name: grids[name]}) for name in names]
    axes, each = panels(ax, len(names), sharey=True)
    for name, values, one in zip(names, curves, each, strict=True):
        pen = Pen(one, color, label)
        pen.line(grids[name], values, None)
        one.plot(subject.estimate(name), fit.loglik, "o", **pen.role("estimate"))
        one.set(xlabel=literal(name), ylabel="log-likelihood")
        one.locator_params("x", nbins=4)
    add_legend(each[0])
    return axes


def profile(
    subject: Subject,
    ax: Any,
    *,
    parameters: Any = None,
    level: float = 0.95,
    color: Any = None,
    label: Any = None,
) -> Any:
    """The profile deviance, through the ends of the profile intervals of a ladder of levels."""
    fit, names, level = subject.fit, subject.parameters(parameters), check_level(level)
    if not subject.found:
        raise ValueError(f"a fit that is {fit.status.name} has no profile")
    dof = subject.kind.degrees_of_freedom(fit._estimates.statistics)
    # The level itself is a rung, with three above it.
    rungs = critical_value(level, None) * np.arange(1, _LEVELS + 1) / (_LEVELS - 3)
    levels = np.minimum(2 * ndtr(rungs) - 1, 1 - 1e-12)
    roots = np.array([critical_value(one, dof) for one in levels])
    ends = profile_ladder(fit._source("a profile"), levels)
    axes, each = panels(ax, len(names), sharey=True)
    for name, one in zip(names, each, strict=True):
        pen, estimate = Pen(one, color, label), subject.estimate(name)
        own = ends[:, fit.names.index(name)]
        pen.line(*_deviance(estimate, own, roots), "profile")
        one.axhline(critical_value(level, dof) ** 2, linestyle="--", **GUIDE)
        interval = own[_LEVELS - 4][np.isfinite(own[_LEVELS - 4])]
        role = pen.role("interval", f"{100 * level:g}% interval")
        one.vlines(interval, 0, roots[_LEVELS - 4] ** 2, linestyle=":", **role)
        one.set(xlabel=literal(name), ylabel="rise in deviance")
        one.locator_params("x", nbins=4)
    add_legend(each[0])
    return axes


def _deviance(estimate: float, ends: np.ndarray, roots: np.ndarray) -> tuple[Any, Any]:
    """A smooth curve through the ends, which is found in the signed root: that is nearly linear."""
    # An end that the next level does not pass is a bound, and lies lower than its level says.
    with np.errstate(invalid="ignore"):
        free = np.isfinite(ends[:-1]) & (np.diff(ends, axis=0) * [-1, 1] != 0)
    x = np.append(ends[:-1][free], estimate)
    signed = np.append((roots[:-1, None] * [-1, 1])[free], 0)[np.isfinite(x)]
    x, first = np.unique(x[np.isfinite(x)], return_index=True)
    signed = signed[first]
    if len(x) < 3:
        return x, signed**2
    # Hermite's cubic on each piece. Slopes within three times the chord's keep it monotone.
    t, chords = np.linspace(0, 1, 8, endpoint=False), np.diff(signed)[:, None]
    slopes, widths = np.gradient(signed, x, edge_order=2)[:, None], np.diff(x)[:, None]
    left, right = (np.clip(s * widths, 0, 3 * chords) - chords for s in (slopes[:-1], slopes[1:]))
    curve = signed[:-1, None] + t * (chords + (1 - t) * (left * (1 - t) - right * t))
    return np.append(x[:-1, None] + t * widths, x[-1]), np.append(curve, signed[-1]) ** 2


def _grids(subject: Subject, names: list[str]) -> dict[str, np.ndarray]:
    """Over a wide interval, or for a method that has none, over a share of the estimate."""
    ends, found = subject.ends(0.999, "wald"), {}
    if subject.fit.status == Status.AT_BOUND and subject.kind.is_likelihood:
        ends = subject.ends(0.999, "profile")
    for name in names:
        (lower, upper), value = ends[:, subject.fit.names.index(name)], subject.estimate(name)
        if value == np.inf:
            value, upper = 10 * abs(lower), 20 * abs(lower)
        if not np.isfinite(value):
            raise ValueError(f"{name} has no estimate: use parameters={{{name!r}: values}}")
        if not -np.inf < lower < upper < np.inf:
            lower, upper = value + (abs(value) or 1) * np.array([-0.5, 0.5])
        found[name] = np.linspace(lower, upper, _GRID)
    return found
