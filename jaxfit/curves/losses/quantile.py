"""Quantile regression and least absolute deviations, solved exactly."""

import math
from statistics import NormalDist
from typing import Any

import numpy as np
from jax.scipy import special

from jaxfit.arrays.backend import Array, finfo, xp
from jaxfit.arrays.columns import stack
from jaxfit.arrays.linalg import diag, eliminate, factorize, transpose
from jaxfit.arrays.selection import order_statistic
from jaxfit.arrays.sums import all_of, cross, maxima, product, sums
from jaxfit.curves.curve import Curve
from jaxfit.curves.losses.squares import Squares
from jaxfit.expressions.elementary import exp, or_numpy
from jaxfit.solver.local import Level
from jaxfit.solver.piecewise import Piecewise
from jaxfit.solver.state import Report

QUANTILE_LOSSES = ("absolute", "quantile")


@or_numpy(np.vectorize(lambda p: NormalDist().inv_cdf(p) if 0 < p < 1 else math.nan))
def _normal_quantile(probability: Array) -> Array:
    return special.ndtri(probability)


def check_loss(residuals: Array, tau: Array) -> Array:
    """tau times a residual above the curve, and 1 - tau times one below."""
    return xp.maximum(tau * residuals, (tau - 1) * residuals)


class Quantile(Squares):
    """The sum of the check losses."""

    def __init__(self, curve: Curve) -> None:
        if curve.model.safely:
            raise NotImplementedError(
                f"a fit with loss={curve.spec.loss!r} has no derivative: its optimum lies at a "
                'corner, and jumps as the data move. Use loss="huber" or "soft_l1".'
            )
        super().__init__(curve)
        self.tau = curve.data.extras["tau"][0]

    def loss(self, fitted: Array, level: Level | None) -> Array:
        return check_loss(-fitted, self.tau)

    def loss_slopes(self, fitted: Array, level: Level | None) -> tuple[Array, Any]:
        return (fitted > 0) - self.tau, 0.0

    def step_weights(self, fitted: Array, level: Level) -> Array:
        return 1 / level.dispersion

    def factor(self, params: Array, scale: Array | None) -> Piecewise:
        errors, *columns = self.fitted(params, 1)
        basis, upper, norms = factorize(columns, errors)
        (value,) = sums([self.loss(errors, None)])
        rounding = xp.sqrt(self.rounding * self.count)
        dispersion = xp.maximum(value, rounding) / self.dof + float(finfo().tiny) ** 0.5
        return Piecewise(
            Level(value, dispersion, rounding),
            errors,
            basis[:-1],
            transpose(upper[:, :-1]),
            norms / xp.sqrt(dispersion),
            -self.tau,
            1 - self.tau,
        )

    def covariance_root(self, params: Array, level: Level, root: Array, penalty: Any = 0) -> Array:
        """tau (1 - tau) over the squared density of the errors at that quantile.

        For the sandwich, Powell's (1991) kernel weighs each point by its own residual.
        """
        errors, *columns = self.fitted(params, 1 if self.spec.stderr else 0)
        sparsity, bandwidth = self._sparsity(-errors, level)
        root, deviation = root / xp.sqrt(level.dispersion), xp.sqrt(self.tau * (1 - self.tau))
        if self.spec.stderr is None:
            return root * deviation * sparsity
        whitened = product(transpose(root), stack(columns))
        kernel = self.curve.keep(exp(-xp.square(errors / (bandwidth * sparsity)) / 2))
        # The kernel says only where the density is higher. Its mean is better known from ranks.
        kernel = kernel * (self.count / (sparsity * sums([kernel])[0]))
        bread = cross(list(whitened * kernel), list(whitened))
        bread = bread + diag(all_of(root == 0).astype(root.dtype))
        return transpose(eliminate(bread, transpose(root))[0]) * deviation

    def _sparsity(self, residuals: Array, level: Level) -> tuple[Array, Array]:
        """One over that density, from two order statistics; and Hall and Sheather's bandwidth."""
        tau, size, z = self.tau, len(self.start), _normal_quantile(self.tau)
        squared_density = xp.exp(-(z**2)) / (2 * math.pi)
        bandwidth = (1.96**2 * 1.5 * squared_density / (2 * z**2 + 1) / self.count) ** (1 / 3)
        # The fit passes through as many points as it has parameters; they are no sample of errors.
        residuals = xp.where(self.curve.used, residuals, xp.inf)
        through = abs(residuals) <= order_statistic(abs(residuals), size - 1.0)
        # Shifted to be positive. Of tied residuals, only as many as parameters are left out.
        through &= xp.cumsum(through, 0) <= size
        (depth,) = maxima([-residuals])
        shifted = xp.where(through, xp.inf, residuals + depth)
        centre, half = tau * (self.dof + 1) - 1, xp.maximum(bandwidth * (self.dof + 1), 1)
        ends = [xp.clip(end, 0, self.dof - 1) for end in (centre - half, centre + half)]
        low, high = (order_statistic(shifted, end, depth) for end in ends)
        sparsity = (high - low) * (self.dof + 1) / (ends[1] - ends[0])
        # Ties, or a single spare point, leave only the Laplace distribution's estimate.
        laplace = level.dispersion / (tau * (1 - tau))
        return xp.where(sparsity > 1e-6 * level.dispersion, sparsity, laplace), bandwidth

    def statistics(self, params: Array, level: Level) -> Report:
        value, tau = level.value * self.size, self.tau
        rss = sums([xp.square(self.fitted(params)[0])])[0] * self.size**2
        loglik = self.count * (xp.log(tau * (1 - tau) * self.count / value) - 1)
        objective = 2 * value if self.spec.loss == "absolute" else value
        return self.report(params, objective, rss, loglik + self.curve.log_weight())
