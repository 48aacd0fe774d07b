"""Curves through counts, by maximum likelihood."""

from builtins import object as Setting  # PORT
from builtins import object as Survey  # PORT
from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import gammaln

from jaxfit.arrays.backend import barrier, epsilon
from jaxfit.arrays.linalg import norm, reciprocal
from jaxfit.arrays.sums import sums
from jaxfit.curves.squares import Linearized, Squares
from jaxfit.expressions.elementary import log
from jaxfit.inputs.dataset import Dataset
from jaxfit.solver.local import Level


class Poisson(Squares):
    """Half the deviance, with the expected information as its curvature."""

    def __init__(self, setting: Setting, data: Dataset) -> None:
        super().__init__(setting, data)
        self.weights, self._inverse = self.root**2, reciprocal(self.curve.y)

    def survey(self) -> Survey:
        """Counts have a unit of their own."""
        found, curve = super().survey(), self.curve
        rounding = epsilon() ** 2 * sums([curve.root**2 * curve.y])[0]
        return found._replace(size=jnp.ones_like(found.size), rounding=lax.stop_gradient(rounding))

    @property
    def _stiffness(self) -> float:
        """A zero count keeps the curve from going negative by a spring this stiff."""
        return epsilon() ** -0.6

    def _half_deviance(self, mean: Array) -> Array:
        y = self.curve.y
        terms = mean - y - y * log(jnp.where(y > 0, mean * self._inverse, 1))
        return self.curve.keep(
            self.weights * (terms + self._stiffness * jnp.minimum(mean, 0) ** 2 / 2)
        )

    def _variance(self, mean: Array) -> Array:
        return jnp.maximum(mean, 1 / self._stiffness)

    def _slope(self, mean: Array) -> Array:
        # A zero count beside a zero mean adds nothing. Any other makes the deviance infinite.
        ratio = self.curve.y * reciprocal(mean)
        return 1 - ratio + self._stiffness * jnp.minimum(mean, 0)

    def fitted(self, params: Sequence[Array] | Array) -> Array:
        return self.curve.values(params)

    def influence(self, fitted: Array) -> Array:
        return self.curve.keep(self.weights * self._slope(fitted))

    def linearize(self, params: Array, scale: Array | None) -> Linearized:
        mean, columns = self.curve.slopes(self.curve.values, params)
        mean = barrier(mean)
        variance = self._variance(mean)
        root = barrier(self.curve.keep(self.root / jnp.sqrt(variance)))
        value, expected = sums(
            [self._half_deviance(mean), self.curve.keep(self.weights * variance)]
        )
        # If the curve fades to nothing, so do the gains, without any optimum coming nearer.
        level = Level(value, jnp.minimum(expected / self.count, 1), self.rounding)
        columns = [self.curve.whiten(column, root) for column in columns]
        return Linearized(columns, self.curve.whiten(self._slope(mean) * variance, root), level)

    def weigh(self, params: Array, level: Level) -> Array:
        return self.curve.keep(1 / jnp.sqrt(self._variance(self.curve.values(params))))

    def loss(self, params: Array, level: Level) -> Array:
        return self._half_deviance(self.curve.values(params))

    def on_limit(self, params: Array) -> Array:
        """Where a zero count holds the curve at zero, the parameter that moves it most there."""
        mean, columns = self.curve.slopes(self.curve.values, params)
        slopes = jnp.stack([self.curve.keep(column) for column in columns])
        reach = (jnp.abs(slopes) * (mean < 0)).max(axis=1) * reciprocal(norm(slopes))
        return (reach > 0) & (reach == reach.max())

    def statistics(self, params: Array, level: Level) -> dict[str, Array]:
        y = self.curve.y
        saturated = y * log(jnp.where(y > 0, y, 1)) - y - gammaln(y + 1)
        # This is zero, and gives the log-likelihood its derivative in a zero count.
        mean = self.curve.values(params)
        edge = (y - lax.stop_gradient(y)) * log(jnp.where((y == 0) & (mean > 0), mean, 1))
        loglik = (self.weights * (saturated + edge)).sum() - level.value
        return self.report(params, 2 * level.value, 2 * level.value, loglik)
