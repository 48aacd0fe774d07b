"""Curves through counts, by maximum likelihood."""

import jax.numpy as jnp
from jax import Array
from jax.scipy.special import gammaln

from jaxfit.curves.curve import Setting
from jaxfit.curves.squares import Linearized, Squares, Survey
from jaxfit.expressions.elementary import log
from jaxfit.inputs.dataset import Dataset
from jaxfit.solver.linalg import epsilon, norm, reciprocal
from jaxfit.solver.local import Level
from jaxfit.solver.sums import once, sums, total


class Poisson(Squares):
    """Half the deviance, with the expected information as its curvature."""

    def __init__(self, setting: Setting, data: Dataset) -> None:
        super().__init__(setting, data)
        self.weights, self._inverse = self.root**2, reciprocal(self.curve.y)

    def survey(self) -> Survey:
        """Counts have a unit of their own."""
        found, curve = super().survey(), self.curve
        rounding = epsilon(curve.y.dtype) ** 2 * sums([curve.root**2 * curve.y])[0]
        return found._replace(size=jnp.ones_like(found.size), rounding=rounding)

    def _half_deviance(self, mean: Array) -> Array:
        y = self.curve.y
        terms = mean - y - y * log(jnp.where(y > 0, mean * self._inverse, 1))
        return self.curve.keep(jnp.where(mean >= 0, self.weights * terms, jnp.nan))

    def linearize(self, params: Array, scale: Array | None) -> Linearized:
        mean, columns = self.curve.slopes(self.curve.values, params)
        mean = once(mean)
        root = once(self.root * jnp.sqrt(reciprocal(mean)))
        value, expected = sums([self._half_deviance(mean), self.curve.keep(self.weights * mean)])
        # If the curve fades to nothing, so do the gains, without any optimum coming nearer.
        level = Level(value, jnp.minimum(expected / self.count, 1), self.rounding)
        columns = [self.curve.whiten(column, root) for column in columns]
        return Linearized(columns, self.curve.whiten(mean - self.curve.y, root), level)

    def weigh(self, params: Array, level: Level) -> Array:
        return self.curve.keep(jnp.sqrt(reciprocal(self.curve.values(params))))

    def loss(self, params: Array, level: Level) -> Array:
        return self._half_deviance(self.curve.values(params))

    def on_limit(self, params: Array, root: Array) -> Array:
        """Where a zero count holds the curve at zero, the parameter that moves it most there."""
        mean, columns = self.curve.slopes(self.curve.values, params)
        slopes = jnp.stack([self.curve.keep(column) for column in columns])
        variance = total(jnp.square(total(root[:, :, None] * slopes[:, None, :], 0)), 0)
        holds = (mean < 1e-6) & (self.weights * variance > 0.9 * mean)
        reach = (jnp.abs(slopes) * holds).max(axis=1) * reciprocal(norm(slopes))
        return (reach > 0) & (reach == reach.max())

    def statistics(self, params: Array, level: Level) -> dict[str, Array]:
        y = self.curve.y
        saturated = y * log(jnp.where(y > 0, y, 1)) - y - gammaln(y + 1)
        loglik = (self.weights * saturated).sum() - level.value
        return self.report(params, 2 * level.value, 2 * level.value, loglik)
