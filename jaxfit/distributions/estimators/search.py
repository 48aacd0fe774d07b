"""Where a fit to a sample starts, when its optimum is in doubt, and where it starts again."""

from typing import Any, NamedTuple

import numpy as np

from jaxfit.arrays.backend import Array, epsilon, xp
from jaxfit.arrays.columns import (
    as_candidates,
    as_columns,
    as_float,
    join,
    pick,
    positions,
    repeat,
    shared,
    spread,
    stack,
    width,
)
from jaxfit.arrays.linalg import transpose
from jaxfit.arrays.loops import for_each, iterate, update
from jaxfit.arrays.sums import all_of, any_of, sums
from jaxfit.distributions.estimators.coordinates import Linked, Warped
from jaxfit.distributions.estimators.likelihood import SampleLikelihood
from jaxfit.distributions.estimators.review import has_no_optimum
from jaxfit.distributions.sample import Sample
from jaxfit.solver.diagnosis import certify
from jaxfit.solver.local import clip, holding
from jaxfit.solver.newton import minimize
from jaxfit.solver.status import Status

_CANDIDATES = 256
_FEW_VALUES, _RIVAL_ITERATIONS = 12, 40
# About what a censored value tells of a shape, against an exact one.
_CENSORED_WORTH = 0.25
_MOST_TILTS, _TILT_ITERATIONS = 90, 30
# By how much a stride may be shortened, to stop at a kink.
_FINER = 4
# A profile that has risen this far above its lowest point has no better maximum ahead.
_HOPELESS = 10.0


def guess(objective: SampleLikelihood) -> Array:
    """The caller's start values, and the rest from the sample."""
    if not objective.spec.started:
        return own_start(objective)
    start = objective.coordinates.enter(objective.start)
    return update(any_of(xp.isnan(start)), _completed, start, objective)


def _completed(start: Array, objective: SampleLikelihood) -> Array:
    own, coordinates = own_start(objective), objective.coordinates
    given = ~xp.isnan(objective.start)
    if isinstance(coordinates, Linked):
        return xp.where(given, start, own)
    mixed = coordinates.enter(xp.where(given, objective.start, coordinates.leave(own)))
    # A start may leave some observation outside the support.
    return xp.where(any_of(xp.isnan(mixed)), own, mixed)


def own_start(objective: SampleLikelihood) -> Array:
    """A start from the sample alone."""
    coordinates, family, sample = objective.coordinates, objective.family, objective.sample
    if isinstance(coordinates, Warped):
        # Values that are heaped at a limit would suggest a shape that is not there.
        return coordinates.warp.start(_scaled_sample(objective), not objective.spec.kinds.censored)
    natives = family.of_samples("guess", sample) if family.guess else [0.5] * len(family.names)
    start = coordinates.start(natives, sample)
    # A sample without spread or without events suggests nothing, yet with bounds or fixed values
    # it may have an optimum.
    start = clip(xp.where(xp.isfinite(start), start, 1), objective.box)
    return start if family.guess else best_candidate(objective, start)[0]


def doubts(objective: SampleLikelihood, params: Array, origin: Array) -> Any:
    """Whether an optimum may be only a local one."""
    spec, coordinates = objective.spec, objective.coordinates
    if isinstance(coordinates, Warped):
        # A maximum with an infinite density beside it may well have a rival.
        return coordinates.is_singular(params) | _is_scantily_censored(objective)
    if spec.method == "cdf":
        # An outlier's pull is bounded, so one that has led the start astray leaves a minimum.
        return objective.value(params) > 0.1
    if _has_extremes(objective):
        # From a lone maximum, the objective rises faster than this on the way to either.
        starts, here = _extremes(objective), objective.value(params)
        near = [objective.value(s) - here < 1.5 * (s[-1] - params[-1]) ** 2 - 1e-9 for s in starts]
        # Those starts take limits for values, so they say little if few values are known.
        few = _closed(objective).size < xp.minimum(objective.sample.size, _FEW_VALUES)
        return any_of(stack(near)) | few
    held = spec.layout.fixed or spec.bounded
    return bool(objective.family.rivals and held and not spec.started)


def search(
    objective: SampleLikelihood, params: Array, hold: Array, failed: Array
) -> tuple[Array, Array, Array]:
    """A new start, twice, and whether to descend from it."""
    if isinstance(objective.coordinates, Warped):
        point, found = _scan_tilts(objective, params)
        if objective.spec.kinds.censored:
            # The walk only interpolates and may step over a maximum, so finish both and compare.
            (own, _), values = _finished(objective, [params, point])
            stays = (values[0] < values[1]) & ~objective.coordinates.is_singular(own)
            point, found = xp.where(stays, own, point), stays | found
        return point, point, found
    point, value = best_candidate(objective, own_start(objective))
    if _has_extremes(objective):
        for end, reached in zip(*_finished(objective, _extremes(objective)), strict=True):
            point, value = xp.where(reached < value, end, point), xp.minimum(reached, value)
    # A given start may have led astray, however low the objective is where it ended.
    astray = failed & ~all_of(xp.isnan(objective.start))
    return point, point, astray | ~(objective.value(params) <= value + 1e-9)


def _finished(objective: SampleLikelihood, starts: list[Array]) -> tuple[Array, Array]:
    """The ends of descents from some starts, and the values of those that are optima."""
    times, count = len(starts), width(objective, starts)
    each, start = repeat(objective, times), as_columns(transpose(stack(starts)), count)
    diagnosis = certify(each, minimize(each, start, each.box, _RIVAL_ITERATIONS))
    sound = (diagnosis.status <= Status.AT_BOUND) & ~has_no_optimum(each, diagnosis)
    values = xp.where(sound, diagnosis.level.value, xp.inf)
    ends, values = as_candidates((diagnosis.params, values), times, count)
    return transpose(ends), values


def _is_scantily_censored(objective: SampleLikelihood) -> Any:
    """Whether so little is known that each limit which the end passes can leave a maximum."""
    if not objective.spec.kinds.censored or objective.spec.started:
        return False
    exact = objective.observed.lower == objective.observed.upper
    return sums([objective.sample.weights * xp.where(exact, 1, _CENSORED_WORTH)])[0] < _FEW_VALUES


def _has_extremes(objective: SampleLikelihood) -> bool:
    spec = objective.spec
    return bool(objective.family.extremes and spec.unconstrained and not spec.started)


def _extremes(objective: Any) -> list[Array]:
    family, sample = objective.family, objective.sample
    fits = [*family.of_samples("extremes", sample)]
    if objective.spec.kinds.censored:
        fits.append(family.of_samples("extremes", _closed(objective))[-1])
    return [objective.coordinates.start(fit, sample) for fit in fits]


def _closed(objective: SampleLikelihood) -> Sample:
    """The sample without the values that have an open end."""
    sample, seen = objective.sample, objective.observed
    weights = sample.weights * xp.isfinite(seen.upper - seen.lower)
    return sample._replace(weights=weights, size=sums([weights])[0])


def _scaled_sample(objective: Any) -> Sample:
    sample = objective.sample
    return sample._replace(values=objective.coordinates.scaled(sample.values))


def best_candidate(objective: Any, start: Array) -> tuple[Array, Array]:
    """The best of a start and many points made from the sample's own scales, and its objective."""
    sample, coordinates, domains = objective.sample, objective.coordinates, objective.family.domains
    (mean, sd), (lowest, highest) = sample.mean_sd(), sample.extremes()
    log_mean, log_sd = sample.mean_sd(xp.log(abs(sample.values) + 1e-6 * sd * (lowest <= 0)))
    one, median = xp.ones_like(mean), sample.median()
    typical = sample._replace(values=abs(sample.values - median)).median()
    sizes = stack([one, sd, abs(mean), xp.exp(log_mean), log_sd, (sd / mean) ** 2])
    sizes = join([sizes, 1 / sizes, stack([typical] * 3)])
    centres = stack([0 * one, median, mean, lowest - sd, highest + sd, log_mean, 0 * one, mean])
    spreads = stack([one, typical / 2, highest - lowest, sd, sd, log_sd, one / 10, 0 * one])
    order = xp.argsort(sample.weights == 0, axis=0, stable=True)
    observed = xp.take_along_axis(*spread((sample.values, order), width(sample)), 0)
    count = xp.maximum((sample.weights > 0).sum(0), 1)

    rng, shape = np.random.default_rng(0), (_CANDIDATES, len(domains))
    # The first is the start itself. Later ones change only some of the best point so far.
    owners = [variable for variable, _ in coordinates.columns]
    keep = rng.random(shape)[:, owners] < np.linspace(-0.2, 0.7, _CANDIDATES)[:, None]
    keep[keep.all(axis=1)], keep[0] = False, True
    picks, noise = rng.integers(1 << 30, size=shape, dtype=np.int32), rng.normal(size=shape)
    picks, noise, kept = xp.asarray(picks), as_float(noise), xp.asarray(shared(keep))

    def native(domain: Any, k: Array, z: Array) -> Array:
        if domain.low >= 0:
            size = sizes[k % len(sizes)] * xp.exp(z)
            return size / (1 + size) if domain.high == 1 else size
        # Half of the locations are at observations.
        own, row = pick(observed, k // 2 % count) + z * typical / 20, k // 2 % len(centres)
        return xp.where(k % 2, own, centres[row] + z * spreads[row])

    def consider(turn: Any, state: tuple[Array, Array]) -> tuple[Array, Array]:
        (best, least), natives = state, list(map(native, domains, picks[turn], noise[turn]))
        point = clip(xp.where(kept[turn], best, coordinates.start(natives, sample)), objective.box)
        value = objective.value(point)
        better = (value < least) & (value > -xp.inf)
        return xp.where(better, point, best), xp.where(better, value, least)

    return for_each(_CANDIDATES, consider, spread((start, xp.inf * one), width(objective, start)))


class _Station(NamedTuple):
    """The best point at one tilt."""

    point: Array
    value: Array
    slope: Array
    correction: Array
    """How far the point is from the rough one. It changes slowly with the tilt."""


class _Scan(NamedTuple):
    last: _Station
    side: Array
    fresh: Array
    lowest: Array
    best: Array
    best_value: Array
    sound: Array
    steps: Array


def _scan_tilts(objective: Any, failed: Array) -> tuple[Array, Array]:
    """Walk the profile of the tilt outward on each side, and return its lowest local minimum.

    Also returns whether there is one. If the profile could not be computed, that is the point at
    which the descent `failed`, since nothing has been ruled out. The walk also stops at the
    kinks, where the end passes a censoring limit and the profile may turn sharply.
    """
    kinks, most = None, _MOST_TILTS
    if objective.spec.kinds.censored:
        kinks, most = objective.coordinates.tilts_at(join(objective.observed[:2])), most * _FINER

    def running(scan: _Scan, *_: Any) -> Array:
        return (scan.side >= -1) & (scan.steps < most)

    zero = xp.zeros_like(failed[0])
    blank, no = _Station(xp.zeros_like(failed), zero, zero, xp.zeros_like(failed)), zero > 0
    start = _Scan(blank, zero + 1, ~no, zero, failed, zero + xp.inf, no, zero.astype(xp.int32))
    end = iterate(_next_tilt, running, start, objective, _scaled_sample(objective), kinks)
    return end.best, (end.best_value < xp.inf) | ~end.sound


def _next_tilt(scan: _Scan, objective: Any, sample: Sample, kinks: Array | None) -> _Scan:
    coordinates, box, before = objective.coordinates, objective.box, scan.last.point[-1]
    stride = 0.6 + 0.12 * abs(before)
    if kinks is not None:
        ahead = scan.side * (kinks - before)
        stride = xp.clip(xp.where(ahead > 1e-6, ahead, stride).min(0), stride / _FINER, stride)
    tilt = xp.clip(
        xp.where(scan.fresh, 0, before + scan.side * stride), box.lower[-1], box.upper[-1]
    )
    rough = coordinates.warp.at_tilt(sample, tilt)[0]
    here = _station(objective, rough, xp.where(scan.fresh, 0, scan.last.correction))

    point, value = _minimum_between(scan.last, here)
    better = ~scan.fresh & (value < scan.best_value)
    lowest = xp.fmin(xp.where(scan.fresh, xp.inf, scan.lowest), here.value)
    turn = coordinates.touches(here.point) & (~scan.fresh | (scan.side < 0))
    turn |= coordinates.is_drawn_in(here.point) & (here.slope * scan.side < 0)
    turn |= here.value > lowest + _HOPELESS
    return _Scan(
        here,
        xp.where(turn, scan.side - 2, scan.side),
        turn,
        lowest,
        xp.where(better, point, scan.best),
        xp.where(better, value, scan.best_value),
        scan.sound | xp.isfinite(here.value),
        scan.steps + 1,
    )


def _station(objective: SampleLikelihood, rough: Array, correction: Array) -> _Station:
    held = holding(positions(len(rough)) == len(rough) - 1, rough, objective.box)
    end = minimize(objective.replace(box=held), rough + correction, held, _TILT_ITERATIONS)
    value = xp.where(end.converged, end.local.level.value, xp.nan)
    moved = xp.where(end.converged, end.params - rough, 0)
    return _Station(end.params, value, end.local.gradient[-1], moved)


def _minimum_between(one: _Station, other: _Station) -> tuple[Array, Array]:
    """The local minimum of the cubic through two stations, whose value is NaN if there is none.

    A maximum and a minimum often lie close together, and the slopes alone would miss the pair.
    """
    length, rise = other.point[-1] - one.point[-1], other.value - one.value
    first, second = one.slope * length, other.slope * length
    square, cube = 3 * rise - 2 * first - second, first + second - 2 * rise
    root = xp.sqrt(square**2 - 3 * cube * first)
    # Far out the profile may level off, and rounding makes minima of its own.
    share = xp.where(root > 1e-5 + 1e2 * epsilon() * abs(one.value), -first / (square + root), -1)
    # On a level profile the data leave the tilt open, which is for the diagnosis to say.
    level = (abs(first) + abs(second) < 1e-8) & (abs(one.point[-1]) < 1) & (length != 0)
    share = xp.where(level, 0, xp.where((share >= 0) & (share <= 1), share, xp.nan))
    value = one.value + share * (first + share * (square + share * cube))
    return one.point + share * (other.point - one.point), value
