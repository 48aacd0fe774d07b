"""Curves through counts, by maximum likelihood."""

import math

import numpy as np
from jax.scipy import special

from jaxfit.arrays.backend import Array, barrier, epsilon, stop_gradient, xp
from jaxfit.arrays.columns import stack
from jaxfit.arrays.linalg import norm, reciprocal
from jaxfit.arrays.sums import any_of, greatest, maxima, sums
from jaxfit.curves.curve import Curve
from jaxfit.curves.losses.squares import Linearized, Squares
from jaxfit.expressions.elementary import log, or_numpy
from jaxfit.solver.local import Level
from jaxfit.solver.objective import Diagnosis
from jaxfit.solver.state import Report
from jaxfit.solver.status import Status


def _log_factorial_on_host(counts: np.ndarray) -> np.ndarray:
    """Counts take few values, and importing scipy would take longer than a fit."""
    values, places = np.unique(np.clip(counts, 0, 1e300), return_inverse=True)
    return np.array([math.lgamma(value + 1) for value in values.tolist()])[places]


@or_numpy(_log_factorial_on_host)
def _log_factorial(counts: Array) -> Array:
    return special.gammaln(counts + 1)


def _stiffness() -> float:
    """A zero count keeps the curve from going negative by a spring this stiff."""
    return epsilon() ** -0.6


class Poisson(Squares):
    """Half the deviance, with the expected information as its curvature."""

    def __init__(self, curve: Curve) -> None:
        super().__init__(curve)
        self.weights, self._inverse = self.root**2, reciprocal(curve.y)

    def measure(self) -> tuple[Array, Array]:
        """Counts have a unit of their own."""
        rounding = epsilon() ** 2 * sums([self.curve.root**2 * self.curve.y])[0]
        return xp.ones_like(rounding[:1]), rounding

    def fitted(self, params: Array, degree: int = 0) -> list[Array]:
        """The mean counts."""
        return list(map(self.curve.keep, self.curve.linked(params, degree)))

    def loss(self, fitted: Array, level: Level | None) -> Array:
        y = self.curve.y
        terms = fitted - y - y * log(xp.where(y > 0, fitted * self._inverse, 1))
        return self.weights * (terms + _stiffness() * xp.minimum(fitted, 0) ** 2 / 2)

    def loss_slopes(self, fitted: Array, level: Level | None) -> tuple[Array, Array]:
        second = self.curve.y * reciprocal(fitted) * reciprocal(fitted) + _stiffness() * (
            fitted < 0
        )
        return self.weights * self._slope(fitted), self.weights * second

    def _slope(self, mean: Array) -> Array:
        # A zero count beside a zero mean adds nothing. Any other makes the deviance infinite.
        return 1 - self.curve.y * reciprocal(mean) + _stiffness() * xp.minimum(mean, 0)

    def _variance(self, mean: Array) -> Array:
        return xp.maximum(mean, 1 / _stiffness())

    def step_weights(self, fitted: Array, level: Level) -> Array:
        return self.weights / self._variance(fitted)

    def linearize(self, params: Array, scale: Array | None) -> Linearized:
        mean, columns = self.curve.slopes(params)
        mean = barrier(self.curve.keep(mean))
        variance = self._variance(mean)
        root = barrier(self.root / xp.sqrt(variance))
        value, expected = sums([self.loss(mean, None), self.weights * variance])
        # If the curve fades to nothing, so do the gains, without any optimum coming nearer.
        level = Level(value, xp.minimum(expected / self.count, 1), self.rounding)
        columns = [self.curve.whiten(column, root) for column in columns]
        return Linearized(columns, root * self._slope(mean) * variance, level)

    def review(self, diagnosis: Diagnosis, began: Array | None) -> Diagnosis:
        """Where a zero count holds the curve at zero, the parameter that moves it most is held."""
        mean, *columns = self.fitted(diagnosis.params, 1)
        pressed = stack(maxima([abs(column) * (mean < 0) for column in columns]))
        reach = pressed * reciprocal(norm(stack(columns)))
        held = (reach > 0) & (reach == greatest(reach))
        limited = (diagnosis.status == Status.OK) & any_of(held)
        return diagnosis._replace(
            status=xp.where(limited, Status.AT_BOUND, diagnosis.status),
            determined=diagnosis.determined & ~held,
        )

    def statistics(self, params: Array, level: Level) -> Report:
        y = self.curve.y
        saturated = y * log(xp.where(y > 0, y, 1)) - y - _log_factorial(y)
        if self.curve.model.safely:
            # This is zero, and gives the log-likelihood its derivative in a zero count.
            (mean,) = self.fitted(params)
            saturated += (y - stop_gradient(y)) * log(xp.where((y == 0) & (mean > 0), mean, 1))
        loglik = sums([self.weights * saturated])[0] - level.value
        return self.report(params, 2 * level.value, 2 * level.value, loglik)
