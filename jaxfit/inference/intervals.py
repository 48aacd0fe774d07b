"""The default intervals: the calibrated profile, or Wald's where that is exact or all there is."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from jaxfit.curves.losses.quantile import QUANTILE_LOSSES
from jaxfit.curves.structure import structure_of
from jaxfit.distributions.estimators.custom import is_wide
from jaxfit.distributions.observations import Points, given_ends
from jaxfit.inference.concerns import is_beyond_the_data
from jaxfit.inference.profile import calibrated_ends, likelihood_ends, probe
from jaxfit.inference.source import Source
from jaxfit.inference.targets import Target, linked_parameters
from jaxfit.inference.wald import wald_ends
from jaxfit.inputs.arrays import namespace
from jaxfit.inputs.dataset import present
from jaxfit.inputs.mapping import map_datasets
from jaxfit.solver.status import Status


class Interval(NamedTuple):
    """An estimate, and the ends of its interval."""

    estimate: Any
    lower: Any
    upper: Any


class Ends(NamedTuple):
    """The ends of intervals, with the numbers on the last axis."""

    lower: Any
    upper: Any
    withheld: str | None = None
    """Why some are NaN, where a fit has an estimate for which no interval would cover."""


def default_ends(source: Source, target: Target | None, level: float) -> Ends:
    """The intervals of a target, or of the parameters."""
    kind = source.kind
    if kind.sample and not kind.is_likelihood:
        method = kind.sample.setting.method
        reason = f'method={method!r} has no standard errors and no profile: use method="bootstrap"'
        return Ends(*_wald(source, target, level), f"There are no intervals, since {reason}.")
    if kind.noise and kind.noise.loss in QUANTILE_LOSSES:
        return _of_quantile_curves(source, target, level)
    if _cannot_be_profiled(source) or (target is None and _is_linear(source)):
        return Ends(*_wald(source, target, level))
    if "loss_scale" in source.estimates.statistics:
        # A robust objective can be compared only at one scale.
        scale = source.estimates.statistics["loss_scale"][:, None]
        source = replace(source, constants=source.constants | {"loss_scale": scale})

    wanted = in_range = _within_range(source)[:, None]
    ends: Any = np.nan
    if target and target.is_curve:
        ends = _wald(source, target._replace(linear_only=not _is_linear(source)), level)
        nonlinear = np.isnan(ends[0]).reshape(len(wanted), target.size)
        wanted = in_range & (nonlinear | _is_curved(source, level))
    profile = likelihood_ends(source, target, level, partial(calibrated_ends, wanted=wanted))
    ends = np.where(source.unflatten(wanted), profile, ends)
    if not in_range.all():
        ends = np.where(source.unflatten(in_range), ends, _wald(source, target, level))
    return Ends(ends[0], ends[1] if target else _below_the_sample(source, ends[1]))


def _cannot_be_profiled(source: Source) -> bool:
    """Whether a likelihood has too many parameters, or was traced for just one of its lengths."""
    kind = source.kind
    several_lengths = source.datasets.ragged and not kind.pointwise
    return bool(kind.likelihood) and (is_wide(kind.layout) or several_lengths)


def _is_linear(source: Source) -> bool:
    """Whether the model is linear and unconstrained, so that Wald's intervals are the profile's."""
    kind = source.kind
    if kind.curve is None or kind.noise is None or kind.noise.errors != "additive":
        return False
    held = "lower" in source.constants or (kind.tuning and kind.tuning.penalised)
    return not held and not structure_of(kind.curve.traced.program, kind.layout).nonlinear


def _within_range(source: Source) -> np.ndarray:
    """The fits whose errors are not so extreme that their squares could overflow in a walk."""
    errors, least = source.estimates.stderr, np.finfo(source.dtype).tiny ** 0.35
    extreme = (errors > 1 / least) | ((errors > 0) & (errors < least))
    return ~extreme.any(axis=1)


def _is_curved(source: Source, level: float) -> np.ndarray:
    """A column that marks the fits in which some parameter's end needs a walk.

    A curve has many points, and this one check of its objective stands for them all.
    """
    layout, rows = source.kind.layout, np.full(source.datasets.count, not _is_linear(source))
    parameters = linked_parameters(["identity"] * len(layout.names), layout.free)
    return (rows & np.isnan(probe(source, parameters, level, rows).end).any(axis=(1, 2)))[:, None]


def _wald(source: Source, target: Target | None, level: float) -> tuple[Any, Any]:
    """Wald's intervals, those of the parameters cut at their bounds."""
    ends = wald_ends(source.kind, source.estimates.map(source.unflatten), target, level)
    if target is None and "lower" in source.constants:
        free, size = list(source.kind.layout.free), ends[0].shape[-1]
        for end in (end.reshape(-1, size) for end in ends):
            end[:, free] = np.clip(
                end[:, free], source.constants["lower"], source.constants["upper"]
            )
    return ends


def _of_quantile_curves(source: Source, target: Target | None, level: float) -> Ends:
    """Wald's intervals, which need points on both sides of the curve and no bound in the way."""
    found = source.estimates
    beyond = is_beyond_the_data(source.kind, found, source.constants["tau"][..., 0], level)
    reasons = {
        "the quantile lies beyond the data: too few points are expected on one side of the curve. "
        "Give more points, or a tau nearer to a half": source.found & beyond,
        'a bound holds a parameter, which the errors of this loss leave out. Use method="bootstrap"'
        ", or widen the bound": (found.status == Status.AT_BOUND) & ~beyond,
    }
    none = source.unflatten(np.any(list(reasons.values()), axis=0))[..., None]
    withheld = " ".join(
        f"{f'{rows.sum():,} of {len(rows):,} fits have' if source.shape else 'The fit has'} "
        f"no intervals, since {reason}."
        for reason, rows in reasons.items()
        if rows.any()
    )
    lower, upper = (np.where(none, np.nan, end) for end in _wald(source, target, level))
    return Ends(lower, upper, withheld or None)


def _below_the_sample(source: Source, upper: np.ndarray) -> np.ndarray:
    """The upper ends, with that of a threshold no higher than the smallest observation."""
    sample, names = source.kind.sample, source.kind.layout.names
    edge = sample and sample.setting.structure.family.edge
    if edge in names and upper.size:
        smallest = map_datasets(_smallest, source.datasets, np.zeros((*source.shape, 1)))
        upper[..., names.index(edge)] = np.minimum(upper[..., names.index(edge)], smallest)
    return upper


def _smallest(points: Points, *_: Any) -> Any:
    upper = given_ends(points)[1]
    return namespace(upper).where(present(points), upper, np.inf).min()
