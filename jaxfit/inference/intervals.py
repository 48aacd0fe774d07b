"""Wald and profile intervals, for the parameters or for functions of them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jaxfit.inference.estimates import Estimates
from jaxfit.inference.kind import Kind
from jaxfit.inference.source import Source
from jaxfit.inference.targets import Target, linked_parameters, logarithm
from jaxfit.inference.wald import wald_intervals

_UNLINK: dict[str, Any] = {"identity": np.asarray, "log": np.exp, "inverse": np.reciprocal}


class Interval(NamedTuple):
    """An estimate, and the ends of its interval."""

    estimate: Any
    lower: Any
    upper: Any


def wald_ends(
    kind: Kind, estimates: Estimates, target: Target | None, level: float
) -> tuple[Any, Any]:
    """Wald's intervals of a target or of the parameters."""
    if target:
        return delta_ends(kind, estimates, target, level)
    dof = kind.degrees_of_freedom(estimates.statistics)
    return wald_intervals(estimates.values, estimates.stderr, kind.links, level, dof)


def delta_ends(
    kind: Kind, estimates: Estimates, target: Target, level: float, noise: Any = 0
) -> tuple[Any, Any]:
    """By the delta method, on the log scale for what is positive. `noise` is a further variance."""
    _check_smooth(target)
    values, errors = target.values(estimates.values), target.errors(estimates.values, estimates.cov)
    links = ["log" if target.positive else "identity"]
    with np.errstate(invalid="ignore"):  # Weights of 1/y give no variance to a curve below zero.
        errors = (errors**2 + noise) ** 0.5 if np.ndim(noise) or noise else errors
    return wald_intervals(
        values, errors, links, level, kind.degrees_of_freedom(estimates.statistics)
    )


def likelihood_ends(
    source: Source, target: Target | None, level: float, method: Callable
) -> tuple[Any, Any]:
    """The intervals of a target or of the parameters, by `profile_ends` or `calibrated_ends`."""
    size = target.size if target else len(source.kind.layout.names)
    if not source.datasets.count * size:
        ends = np.zeros((source.datasets.count, size, 2), source.dtype)
    elif target is None:
        ends = _of_parameters(source, level, method)
    else:
        _check_smooth(target)
        logs = target.positive and source.kind.sample is not None
        ends = method(source, logarithm(target) if logs else target, level, logs)
        with np.errstate(over="ignore"):
            ends = np.exp(ends) if logs else ends + 0.0
    return source.unflatten(ends[..., 0]), source.unflatten(ends[..., 1])


def _of_parameters(source: Source, level: float, method: Callable) -> np.ndarray:
    """Each is walked on the scale on which the solver moves it, so that it can reach its limits."""
    kind, free = source.kind, list(source.kind.layout.free)
    domains = kind.sample.setting.structure.domains if kind.sample else {}
    links = [
        domains[name].solver_link if name in domains else "identity" for name in kind.layout.names
    ]
    linked = method(source, linked_parameters(links, free), level, np.array(links)[free] == "log")

    ends = np.repeat(source.estimates.values[..., None], 2, axis=-1)
    bounds = source.constants.get("lower", -np.inf), source.constants.get("upper", np.inf)
    with np.errstate(divide="ignore", over="ignore"):
        for index, slot in enumerate(free):
            own = _UNLINK[links[slot]](linked[:, index] + 0.0)
            ends[:, slot] = own[:, ::-1] if links[slot] == "inverse" else own
    for side, bound in enumerate(bounds):
        # An end on a bound is that bound, to the last digit.
        on_bound = np.isclose(
            ends[:, free, side], bound, rtol=1e3 * np.finfo(source.dtype).eps, atol=0
        )
        ends[:, free, side] = np.where(on_bound, bound, np.clip(ends[:, free, side], *bounds))
    return ends


def _check_smooth(target: Target) -> None:
    if not target.smooth:
        raise ValueError("the quantiles of counts move in steps, so they need fit.bootstrap()")
