"""One dataset as a line to look along: in order of x, and cleaned for guessing."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxfit.arrays.linalg import reciprocal
from jaxfit.arrays.sums import maxima, sums
from jaxfit.curves.curve import Curve
from jaxfit.curves.order import Order


class Outline:
    """Plain weighted least squares that stands in for any loss while start values are sought."""

    def __init__(self, curve: Curve, near: Array | None = None) -> None:
        """Counts are weighted by their own sizes, or better by the curve of parameters `near`."""
        self.curve, self.used, self.x = curve, curve.used, curve.inputs[0]
        self._order = Order(self.x, self.used, curve.setting.ascending)
        self.sort, self.neighbours = self._order.sort, self._order.neighbours
        self.y = curve.y if curve.setting.loss == "squared" else self._despiked(curve.y)
        self.count, total = sums([self.used.astype(self.y.dtype), self.y])
        self.centred = curve.keep(self.y - total / self.count)
        root = curve.root
        if curve.setting.errors == "log":
            root = root * reciprocal(self.y)
        elif curve.setting.errors == "poisson":
            mean = self.y + 1 if near is None else jnp.maximum(curve.values(near), 0.2)
            root = root / jnp.sqrt(jnp.where(jnp.isfinite(mean), mean, self.y + 1))
        if curve.mixing is not None:
            root = curve.keep(root / jnp.sqrt(jnp.diagonal(curve.data.extras["covariance"])))
        self.root = root * reciprocal(maxima([jnp.abs(root * self.y)])[0] + (self.y == 0).all())
        """The roots of the weights, in units of the largest weighted value."""

    def span_of(self, vector: Array, among: Array | None = None) -> tuple[Array, Array]:
        """The least and the greatest value at the points that count."""
        among = self.used if among is None else among
        low, high = maxima(
            [jnp.where(among, -vector, -jnp.inf), jnp.where(among, vector, -jnp.inf)]
        )
        return -low, high

    def widths(self, x: Array) -> Array:
        """The stretch of an axis that each point stands for."""
        return self.curve.keep(self.neighbours(x, 1) - self.neighbours(x, -1)) / 2

    def spectrum(self, signal: Array, fineness: int) -> tuple[Array, Array]:
        """The Fourier transform of a signal at any x, from the least on, and its frequency step.

        Each point goes to the nearest node of a grid that is `fineness` times as fine as the mean
        spacing, and is exact for even x. The step is at most a quarter of a cycle over the range.
        """
        low, high = self.span_of(self.x)
        spacing = (high - low) / (fineness * jnp.maximum(self._steps(), 1))
        nodes = self.curve.keep(jnp.round((self.x - low) * reciprocal(spacing))).astype(jnp.int32)
        grid = jnp.zeros(4 * fineness * len(signal), signal.dtype).at[nodes].add(signal)
        return jnp.fft.rfft(grid), 2 * np.pi / (len(grid) * spacing)

    def _steps(self) -> Array:
        """Those of the grid from the first point to the last. Only regular gaps make it coarser."""
        steps = self._order.steps(self.y.dtype)
        least, _ = self.span_of(steps, steps > 0)
        regular = (jnp.round(steps / least) * least == steps).all()
        return sums([steps])[0] / jnp.where(regular, least, 1)

    def _despiked(self, y: Array) -> Array:
        """Hampel's filter: a value far from the median of five neighbours becomes that median."""
        window = []
        for offset in (-2, -1, 1, 2):
            # At an end or a gap, look further the other way.
            near, far = (self.neighbours(y, k) for k in (offset, -offset - 2 * np.sign(offset)))
            window.append(jnp.where(near == y, far, near))
        median = _median_of_five(y, *window)
        spread = _median_of_five(*(jnp.abs(value - median) for value in (y, *window)))
        return self.curve.keep(jnp.where(jnp.abs(y - median) > 5 * spread, median, y))


def _median_of_five(a: Array, b: Array, c: Array, d: Array, e: Array) -> Array:
    low = jnp.maximum(jnp.minimum(a, b), jnp.minimum(c, d))
    high = jnp.minimum(jnp.maximum(a, b), jnp.maximum(c, d))
    return jnp.clip(e, jnp.minimum(low, high), jnp.maximum(low, high))
