"""Quantile regression and least absolute deviations, solved exactly."""

from builtins import object as singly  # PORT
from typing import Self

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import ndtri
from jax.scipy.stats import norm

from jaxfit.arrays.selection import order_statistic
from jaxfit.curves.squares import Squares, factorize
from jaxfit.solver.local import Level
from jaxfit.solver.piecewise import Piecewise

QUANTILE_LOSSES = ("absolute", "quantile")


def check_loss(residuals: Array, tau: Array) -> Array:
    """tau times a residual above the curve, and 1 - tau times one below."""
    return jnp.maximum(tau * residuals, (tau - 1) * residuals)


class Quantile(Squares):
    """The sum of the check losses."""

    @property
    def tau(self) -> Array:
        return self.curve.data.extras["tau"][0]

    def factor(self, params: Array, scale: Array | None) -> Piecewise:
        errors, columns = self.curve.slopes(self.residuals, params)
        basis, upper, norms = factorize(columns, errors)
        value = check_loss(-errors, self.tau).sum()
        rounding = jnp.sqrt(self.rounding * self.count)
        unit = jnp.maximum(value, rounding) / self.dof + jnp.finfo(value.dtype).tiny ** 0.5
        return Piecewise(
            Level(value, unit, rounding),
            errors,
            basis[:-1],
            upper[:, :-1].T,
            norms / jnp.sqrt(unit),
            -self.tau,
            1 - self.tau,
        )

    def differentiable(self, report: dict[str, Array]) -> Self:
        raise NotImplementedError(
            f"a fit with loss={self.setting.loss!r} has no derivative: its optimum lies at a "
            'corner, and jumps as the data move. Use loss="huber" or "soft_l1".'
        )

    def weigh(self, params: Array, level: Level) -> Array:
        return 1 / jnp.sqrt(level.dispersion)

    def covariance_root(self, params: Array, level: Level, root: Array) -> Array:
        """tau (1 - tau) over the squared density of the errors at that quantile.

        For the sandwich, Powell's (1991) kernel weighs each point by its own residual.
        """
        sparsity, width = self._sparsity(params, level)
        root = root / jnp.sqrt(level.dispersion)
        if self.stderr is None:
            return root * jnp.sqrt(self.tau * (1 - self.tau)) * sparsity
        errors, columns = self.curve.slopes(self.residuals, params)
        whitened = jnp.stack(columns).T @ root
        kernel = norm.pdf(errors, scale=width * sparsity)
        # The kernel says only where the density is higher. Its mean is better known from ranks.
        kernel = kernel / (sparsity * self.curve.keep(kernel).sum()) * self.count
        bread = whitened.T * kernel @ whitened + jnp.diag((root == 0).all(axis=0))
        return root @ singly(jnp.linalg.inv, bread) * jnp.sqrt(self.tau * (1 - self.tau))

    def _sparsity(self, params: Array, level: Level) -> tuple[Array, Array]:
        """One over that density, from two order statistics; and Hall and Sheather's width."""
        tau, size = self.tau, len(params)
        z = ndtri(tau)
        width = (1.96**2 * 1.5 * norm.pdf(z) ** 2 / (2 * z**2 + 1) / self.count) ** (1 / 3)
        # The fit passes through as many points as it has parameters; they are no sample of errors.
        residuals = jnp.where(self.curve.used, -self.residuals(params), jnp.inf)
        sizes, zero = jnp.abs(residuals), 0 * level.dispersion
        through = sizes <= order_statistic(sizes, zero + size - 1, zero)
        # Shifted to be positive. Of tied residuals, only as many as parameters are left out.
        through &= jnp.cumsum(through) <= size
        shifted = jnp.where(through, jnp.inf, residuals - residuals.min())
        centre, half = tau * (self.dof + 1) - 1, jnp.maximum(width * (self.dof + 1), 1)
        ends = jnp.clip(jnp.stack([centre - half, centre + half]), 0, self.dof - 1)
        low, high = jax.vmap(order_statistic, (None, 0, None))(shifted, ends, -residuals.min())
        sparsity = (high - low) * (self.dof + 1) / (ends[1] - ends[0])
        # Ties, or a single spare point, leave only the Laplace distribution's estimate.
        sparsity = jnp.where(
            sparsity > 1e-6 * level.dispersion, sparsity, level.dispersion / (tau * (1 - tau))
        )
        return sparsity, width

    def statistics(self, params: Array, level: Level) -> dict[str, Array]:
        value, tau = level.value * self.size, self.tau
        rss = jnp.square(self.residuals(params)).sum() * self.size**2
        loglik = self.count * (jnp.log(tau * (1 - tau) * self.count / value) - 1)
        objective = 2 * value if self.setting.loss == "absolute" else value
        return self.report(params, objective, rss, loglik + self.curve.log_weight())
