"""Wald and profile intervals, for the parameters or for functions of them."""

from typing import Any, NamedTuple

import numpy as np

from jaxfit.inference.estimates import Estimates
from jaxfit.inference.kind import Kind
from jaxfit.inference.profile import profile_ends
from jaxfit.inference.source import Source
from jaxfit.inference.targets import Target, linked_parameters
from jaxfit.inference.wald import critical_value, wald_intervals

_UNLINK: dict[str, Any] = {"identity": np.asarray, "log": np.exp, "inverse": np.reciprocal}


class Interval(NamedTuple):
    """An estimate, and the ends of its interval."""

    estimate: Any
    lower: Any
    upper: Any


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


def profile_of(source: Source, target: Target, level: float) -> tuple[Any, Any]:
    """The profile intervals of a target."""
    _check_smooth(target)
    critical, batch = _critical(source, level), (*source.shape, target.size)
    values, cov = (
        a.reshape(*source.shape, *a.shape[1:])
        for a in (source.estimates.values, source.estimates.cov)
    )
    ends = profile_ends(
        source, target, critical, target.errors(values, cov).reshape(len(critical), target.size)
    )
    return ends[..., 0].reshape(batch), ends[..., 1].reshape(batch)


def profile_of_parameters(source: Source, level: float) -> tuple[Any, Any]:
    """Each is walked on the scale on which the solver moves it, so that it can reach its limits."""
    kind, found, free = source.kind, source.estimates, list(source.kind.layout.free)
    domains = kind.sample.setting.structure.domains if kind.sample else {}
    links = [
        domains[name].solver_link if name in domains else "identity" for name in kind.layout.names
    ]
    target, critical = linked_parameters(links, free), _critical(source, level)
    errors = target.errors(found.values, found.cov)
    linked = profile_ends(source, target, critical, errors, np.array(links)[free] == "log")

    ends = np.repeat(found.values[..., None], 2, axis=-1)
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
    ends = ends.reshape(*source.shape, *ends.shape[1:])
    return ends[..., 0], ends[..., 1]


def _critical(source: Source, level: float) -> np.ndarray:
    if not source.kind.is_likelihood:
        raise ValueError(
            "a profile needs a likelihood, and this method or loss has none. Use fit.bootstrap()."
        )
    dof = source.kind.degrees_of_freedom(source.estimates.statistics)
    return np.broadcast_to(critical_value(level, dof), len(source.estimates.status))


def _check_smooth(target: Target) -> None:
    if not target.smooth:
        raise ValueError("the quantiles of counts move in steps, so they need fit.bootstrap()")
