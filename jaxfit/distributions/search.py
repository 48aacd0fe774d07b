"""Where to start again when a fit to a sample has failed."""

from builtins import object as Expand  # PORT
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxfit.arrays.backend import epsilon
from jaxfit.arrays.sums import sums
from jaxfit.distributions.coordinates import Linked, Warped
from jaxfit.solver.local import Box, clip
from jaxfit.solver.newton import minimize

_CANDIDATES = 256
_MOST_TILTS, _ITERATIONS = 90, 30
# By how much a stride may be shortened, to stop at a kink.
_FINER = 4
# A profile that has risen this far above its lowest point has no better maximum ahead.
_HOPELESS = 10.0


def best_candidate(
    terms: Callable[[Array], Array], coordinates: Linked, start: Array
) -> tuple[Array, Array]:
    """The best of a start and many points made from the sample's own scales, and its objective."""
    sample, domains = coordinates.sample, coordinates.spec.structure.family.domains
    (mean, sd), (lowest, highest) = sample.mean_sd(), sample.extremes()
    log_mean, log_sd = sample.mean_sd(jnp.log(jnp.abs(sample.values) + 1e-6 * sd * (lowest <= 0)))
    one = jnp.ones_like(mean)
    median = sample.median()
    typical = sample._replace(values=jnp.abs(sample.values - median)).median()
    sizes = jnp.stack([one, sd, jnp.abs(mean), jnp.exp(log_mean), log_sd, (sd / mean) ** 2])
    sizes = jnp.concatenate([sizes, 1 / sizes, typical * jnp.ones(3, one.dtype)])
    centres = jnp.stack([0 * one, median, mean, lowest - sd, highest + sd, log_mean, 0 * one, mean])
    spreads = jnp.stack([one, typical / 2, highest - lowest, sd, sd, log_sd, one / 10, 0 * one])

    observed = sample.values[jnp.argsort(sample.weights == 0)]

    def candidate(best: Array, pick: Array, noise: Array, keep: Array) -> Array:
        natives = []
        for domain, k, z in zip(domains, pick, noise, strict=True):
            if domain.low < 0:
                # Half of the locations are at observations.
                own = observed[k // 2 % (sample.weights > 0).sum()] + z * typical / 20
                other = centres[k // 2 % len(centres)] + z * spreads[k // 2 % len(centres)]
                natives.append(jnp.where(k % 2, own, other))
            else:
                size = sizes[k % len(sizes)] * jnp.exp(z)
                natives.append(size / (1 + size) if domain.high == 1 else size)
        return clip(jnp.where(keep, best, coordinates.start(natives)), coordinates.box)

    def consider(state: tuple[Array, Array], draw: tuple) -> tuple[tuple[Array, Array], None]:
        point = candidate(state[0], *draw)
        (value,) = sums([terms(point)])
        better = (value < state[1]) & (value > -jnp.inf)
        return (jnp.where(better, point, state[0]), jnp.where(better, value, state[1])), None

    rng, shape = np.random.default_rng(0), (_CANDIDATES, len(domains))
    # The first is the start itself. Later ones change only some of the best point so far.
    owners = [variable for variable, _ in coordinates.columns]
    keep = rng.random(shape)[:, owners] < np.linspace(-0.2, 0.7, _CANDIDATES)[:, None]
    keep[keep.all(axis=1)], keep[0] = False, True
    draws = (
        rng.integers(1 << 30, size=shape, dtype=np.int32),
        rng.normal(size=shape).astype(mean.dtype),
    )
    return lax.scan(consider, (start, jnp.inf * one), (*draws, keep))[0]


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


def scan_tilts(
    expand: Expand, coordinates: Warped, failed: Array, kinks: Array | None
) -> tuple[Array, Array]:
    """Walk the profile of the tilt outward on each side, and return its lowest local minimum.

    Also returns whether there is one. If the profile could not be computed, that is the point at
    which the descent `failed`, since nothing has been ruled out. The walk also stops at the
    `kinks`, where the end passes a censoring limit and the profile may turn sharply.
    """
    warp, box = coordinates.warp, coordinates.box
    top, bottom = coordinates.exact
    first, last = box.lower[-1], box.upper[-1]

    def station(tilt: Array, correction: Array) -> _Station:
        rough = warp.at_tilt(coordinates.sample, tilt)[0]
        held = Box(box.lower.at[-1].set(tilt), box.upper.at[-1].set(tilt))
        end = minimize(expand, rough + correction, held, _ITERATIONS)
        value = jnp.where(end.converged, end.local.level.value, jnp.nan)
        moved = jnp.where(end.converged, end.params - rough, 0)
        return _Station(end.params, value, end.local.gradient[-1], moved)

    def stride(tilt: Array, side: Array) -> Array:
        longest = 0.6 + 0.12 * jnp.abs(tilt)
        if kinks is None:
            return longest
        ahead = side * (kinks - tilt)
        return jnp.clip(jnp.where(ahead > 1e-6, ahead, longest).min(), longest / _FINER, longest)

    def advance(state: _Scan) -> _Scan:
        before = state.last.point[-1]
        tilt = jnp.where(state.fresh, 0, before + state.side * stride(before, state.side))
        here = station(
            jnp.clip(tilt, first, last), jnp.where(state.fresh, 0, state.last.correction)
        )
        point, value = _minimum_between(state.last, here)
        better = ~state.fresh & (value < state.best_value)
        lowest = jnp.fmin(jnp.where(state.fresh, jnp.inf, state.lowest), here.value)

        xi = here.point[-1] * jnp.exp(here.point[-2])
        # With an infinite density at an exact value, moving the end toward it always gains.
        singular = warp.threshold.is_singular(xi) & jnp.where(xi < 0, top, bottom)
        at_end = coordinates.endless(here.point) & (~state.fresh | (state.side < 0))
        turn = (
            at_end | (singular & (here.slope * state.side < 0)) | (here.value > lowest + _HOPELESS)
        )
        return _Scan(
            here,
            jnp.where(turn, state.side - 2, state.side),
            turn,
            lowest,
            jnp.where(better, point, state.best),
            jnp.where(better, value, state.best_value),
            state.sound | jnp.isfinite(here.value),
            state.steps + 1,
        )

    zero, yes = jnp.zeros_like(first), jnp.ones((), bool)
    blank = _Station(jnp.zeros_like(failed), zero, zero, jnp.zeros_like(failed))
    start = _Scan(blank, zero + 1, yes, zero, failed, zero + jnp.inf, ~yes, jnp.int32(0))
    most = _MOST_TILTS if kinks is None else _MOST_TILTS * _FINER
    end = lax.while_loop(lambda s: (s.side >= -1) & (s.steps < most), advance, start)
    return end.best, (end.best_value < jnp.inf) | ~end.sound


def _minimum_between(one: _Station, other: _Station) -> tuple[Array, Array]:
    """The local minimum of the cubic through two stations, whose value is NaN if there is none.

    A maximum and a minimum often lie close together, and the slopes alone would miss the pair.
    """
    length, rise = other.point[-1] - one.point[-1], other.value - one.value
    first, second = one.slope * length, other.slope * length
    square, cube = 3 * rise - 2 * first - second, first + second - 2 * rise
    bend = jnp.sqrt(square**2 - 3 * cube * first)
    # Far out the profile may level off, and rounding makes minima of its own.
    share = jnp.where(bend > 1e-5 + 1e2 * epsilon() * abs(one.value), -first / (square + bend), -1)
    # On a level profile the data leave the tilt open, which is for the diagnosis to say.
    level = (jnp.abs(first) + jnp.abs(second) < 1e-8) & (jnp.abs(one.point[-1]) < 1) & (length != 0)
    share = jnp.where(level, 0, jnp.where((share >= 0) & (share <= 1), share, jnp.nan))
    value = one.value + share * (first + share * (square + share * cube))
    return one.point + share * (other.point - one.point), value
