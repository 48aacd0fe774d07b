"""A fit to a sample: its start, its search, its verdict and its report."""

from builtins import object as anyone  # PORT
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxfit.arrays.backend import epsilon
from jaxfit.arrays.linalg import norm
from jaxfit.arrays.sums import sums
from jaxfit.distributions.coordinates import Linked, Warped
from jaxfit.distributions.sample import Sample
from jaxfit.distributions.search import best_candidate, scan_tilts
from jaxfit.distributions.setting import Setting
from jaxfit.distributions.summing import SampleSum
from jaxfit.inputs.dataset import Dataset
from jaxfit.solver.diagnosis import certify
from jaxfit.solver.local import Factored, Level, Quadratic, clip
from jaxfit.solver.newton import minimize
from jaxfit.solver.objective import Diagnosis
from jaxfit.solver.status import Status

_FEW_VALUES, _RIVAL_ITERATIONS = 12, 40
# About what a censored value tells of a shape, against an exact one.
_CENSORED_WORTH = 0.25


class SampleProblem(SampleSum):
    """A `SampleSum`, with what its family knows of where to start and of what can go wrong."""

    def __init__(self, setting: Setting, data: Dataset) -> None:
        super().__init__(setting, data)
        self._ridge = None
        plain = setting.unconstrained and setting.method == "mle" and not setting.kinds.truncated
        if self.family.ridge and plain:
            exact = (self.observed.lower == self.observed.upper).all()
            self._ridge = exact & self.family.ridge(self.sample)

    def guess(self) -> Array:
        if not self.setting.started:
            return self._own_start()
        given = ~jnp.isnan(self.start)
        start = self.enter(self.start)

        def completed() -> Array:
            own = self._own_start()
            if isinstance(self.coordinates, Linked):
                return jnp.where(given, start, own)
            mixed = self.enter(jnp.where(given, self.start, self.leave(own)))
            # A start may leave some observation outside the support.
            return jnp.where(jnp.isnan(mixed).any(), own, mixed)

        return lax.cond(anyone(jnp.isnan(start).any()), completed, lambda: start)

    def _own_start(self) -> Array:
        coordinates = self.coordinates
        if isinstance(coordinates, Warped):
            # Values that are heaped at a limit would suggest a shape that is not there.
            return coordinates.warp.start(coordinates.sample, not self.setting.kinds.censored)
        start = coordinates.start(self._family_guess())
        # A sample without spread or without events suggests nothing, yet with bounds or fixed
        # values it may have an optimum.
        start = clip(jnp.where(jnp.isfinite(start), start, 1), self.box)
        return start if self.family.guess else best_candidate(self.terms, coordinates, start)[0]

    def _family_guess(self) -> list[Array]:
        values = (
            self.family.guess(self.sample) if self.family.guess else [0.5] * len(self.family.names)
        )
        return [jnp.asarray(value, self.weights.dtype) for value in values]

    def expand(self, params: Array, scale: Array | None, free: Any = None) -> Quadratic:
        local = super().expand(params, scale, free)
        if self.coordinates.reciprocals.any():
            local = self._leaning_to_limit(local, params)
        return local if self._ridge is None else local._replace(convex=local.convex & ~self._ridge)

    def _leaning_to_limit(self, local: Quadratic, params: Array) -> Quadratic:
        """Give a tie to the infinite value, as for counts whose variance is exactly their mean.

        The slope there is zero, and its rounding would choose between a bound and a size of 1e16.
        """
        eps, error = epsilon(), jnp.sqrt(local.level.dispersion)
        near = self.coordinates.reciprocals & (params * local.norms < eps**0.25 * error)
        lean = jnp.where(near & local.convex, eps**0.5 * error * local.norms, 0)
        return local._replace(gradient=local.gradient + lean)

    def on_limit(self, params: Array) -> Any:
        # The last step is taken after the verdict, and may be the one that reaches infinity.
        reciprocals = self.coordinates.reciprocals
        return reciprocals & (params == 0) if reciprocals.any() else False

    def factor(self, params: Array, scale: Array | None) -> Factored:
        local = super().factor(params, scale)
        if self._ridge is None:
            return local
        # Beside a bent ridge the curvature is slight, but never so slight as to prove it one.
        columns, residual = (jnp.where(self._ridge, 0, a) for a in (local.columns, local.residual))
        return local._replace(columns=columns, residual=residual, convex=local.convex | self._ridge)

    def search(self, params: Array, hold: Array) -> tuple[Array, Array, Array]:
        if isinstance(self.coordinates, Warped):
            but_tilt = np.arange(len(params)) < len(params) - 1
            expand, censored = partial(self.expand, free=but_tilt), self.setting.kinds.censored
            kinks = self.coordinates.tilts_at(jnp.hstack(self.seen[:2])) if censored else None
            point, found = scan_tilts(expand, self.coordinates, params, kinks)
            if censored:
                point, found = self._better_maximum(params, point, found)
            return point, point, found
        point, value = best_candidate(self.terms, self.coordinates, self._own_start())
        if self._has_extremes:
            ends = lax.map(
                lambda start: minimize(self.expand, start, self.box, _RIVAL_ITERATIONS),
                self._extremes(),
            )
            values = jnp.where(ends.converged, ends.local.level.value, jnp.inf)
            point = jnp.where(values.min() < value, ends.params[values.argmin()], point)
            value = jnp.minimum(values.min(), value)
        return point, point, ~(self.terms(params).sum() <= value + 1e-9)

    def _better_maximum(self, own: Array, rival: Array, found: Array) -> tuple[Array, Array]:
        """The walk only interpolates, and may step over a maximum, so finish both and compare."""

        def finish(start: Array) -> tuple[Array, Array]:
            diagnosis = certify(self, minimize(self.expand, start, self.box, _RIVAL_ITERATIONS))
            sound = (diagnosis.status == Status.OK) & ~self.endless(diagnosis)
            return diagnosis.params, jnp.where(sound, diagnosis.level.value, jnp.inf)

        ends, values = lax.map(finish, jnp.stack([own, rival]))
        stays = (values[0] < values[1]) & ~self._singular(ends[0])
        return jnp.where(stays, ends[0], rival), stays | found

    def _singular(self, params: Array) -> Array:
        """Whether the density is infinite at the moving end."""
        assert isinstance(self.coordinates, Warped)
        return self.coordinates.warp.threshold.is_singular(params[-1] * jnp.exp(params[-2]))

    def endless(self, diagnosis: Diagnosis) -> Any:
        lost = self.coordinates.endless(diagnosis.params)
        unheld = (self.box is None or self.setting.kinds.truncated) and not self.penalty
        if unheld and self.term.scale == "likelihood":
            # Probabilities that are all but one can only be approached, without end.
            inexact = self.family.values.discrete or (self.seen.lower < self.seen.upper).all()
            lost |= inexact & (diagnosis.level.value < 1e-4) & (diagnosis.status != Status.AT_BOUND)
        # A logarithm that is uncertain by thousands has slid onto a plateau on its way to infinity.
        errors = jnp.where(
            self.coordinates.logarithms & diagnosis.determined, norm(diagnosis.root), 0
        )
        level = (errors * jnp.sqrt(diagnosis.level.dispersion) > 1e4).any()
        return jnp.where(diagnosis.status == Status.OK, level, lost)

    def unbounded(self, params: Array) -> Any:
        lost = self.coordinates.endless(params)
        if isinstance(self.coordinates, Warped):
            xi, (top, bottom) = params[-1] * jnp.exp(params[-2]), self.coordinates.exact
            lost |= self._singular(params) & jnp.where(xi < 0, top, bottom)
        return lost

    def support_end(self, params: Array) -> tuple[Array, Array]:
        family, natives = self.family, self.coordinates.natives(params)
        if family.threshold:
            # The density goes as the power 1 / |xi| - 1 of the distance from the end.
            loc, scale, xi = map(jnp.mean, family.threshold.standard(*natives))
            abrupt = jnp.stack([sign * xi for sign in family.threshold.singular]).max()
            return loc - scale / xi, jnp.square(jnp.clip(abrupt, 0, 1))
        if family.edge:
            edge = jnp.mean(natives[family.names.index(family.edge)])
            return edge, jnp.ones_like(edge)
        return super().support_end(params)

    def drifts(self, before: Array, after: Array) -> Any:
        """Whether a predictor has gone far along a log or logit scale for next to no gain."""
        coordinates = self.coordinates
        if self.regular or self.penalty or isinstance(coordinates, Warped):
            return False
        links = map(coordinates.spec.link, coordinates.moving)
        pairs = zip(links, *map(coordinates.variables, (before, after)), strict=True)
        scaled = ("log", "logit", "probit", "cloglog")
        moves = [jnp.abs(a - b) for link, a, b in pairs if link and link.name in scaled]
        if not moves:
            return False
        far = jnp.stack([move.max() for move in moves]).max() > 8
        (gain,) = sums([self.terms(before) - self.terms(after)])
        return far & (gain < 0.05)

    def doubts(self, params: Array) -> Array:
        if isinstance(self.coordinates, Warped):
            # A maximum with an infinite density beside it may well have a rival.
            return self._singular(params) | self._scantily_censored()
        if self.setting.method == "cdf":
            # An outlier's pull is bounded, so one that has led the start astray leaves a minimum.
            return sums([self.terms(params)])[0] > 0.1
        if self._has_extremes:
            # From a lone maximum, the objective rises faster than this on the way to either.
            starts = self._extremes()
            here, *there = sums([self.terms(point) for point in (params, *starts)])
            near = jnp.stack(there) - here < 1.5 * (starts[:, -1] - params[-1]) ** 2 - 1e-9
            # Those starts take limits for values, so they say little if few values are known.
            known = self._closed().size
            return near.any() | (known < jnp.minimum(self.sample.size, _FEW_VALUES))
        held = self.setting.layout.fixed or self.setting.bounded
        return jnp.bool_(bool(self.family.rivals and held and not self.setting.started))

    def _scantily_censored(self) -> Any:
        """Whether so little is known that each limit which the end passes can leave a maximum."""
        if not self.setting.kinds.censored or self.setting.started:
            return False
        exact = self.observed.lower == self.observed.upper
        (worth,) = sums([self.sample.weights * jnp.where(exact, 1, _CENSORED_WORTH)])
        return worth < _FEW_VALUES

    @property
    def _has_extremes(self) -> bool:
        return bool(
            self.family.extremes and self.setting.unconstrained and not self.setting.started
        )

    def _extremes(self) -> Array:
        assert self.family.extremes is not None
        assert isinstance(self.coordinates, Linked)
        fits = [*self.family.extremes(self.sample)]
        if self.setting.kinds.censored:
            fits.append(self.family.extremes(self._closed())[-1])
        return jnp.stack(list(map(self.coordinates.start, fits)))

    def _closed(self) -> Sample:
        """The sample without the values that have an open end."""
        weights = self.sample.weights * jnp.isfinite(self.observed.upper - self.observed.lower)
        return self.sample._replace(weights=weights, size=sums([weights])[0])

    def reported(self, determined: Array) -> Array:
        return determined & determined.all() if isinstance(self.coordinates, Warped) else determined

    def covariance_root(self, params: Array, level: Level, root: Array) -> Array:
        if self.setting.method != "mle":
            return jnp.full_like(root, jnp.nan)
        return self.coordinates.leave_root(params, root)

    def statistics(self, params: Array, level: Level) -> dict[str, Array]:
        loglik = -level.value if self.setting.method == "mle" else self.loglik(params)
        return {
            "params": self.leave(params),
            "objective": level.value,
            "loglik": loglik,
            "n_obs": self.count,
        }
