"""A sample, as a family sees it when it makes start values."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxfit.arrays.selection import split_at
from jaxfit.arrays.sums import maxima, sums


class Sample(NamedTuple):
    """One sample. A censored value stands at its limit, and an interval at its middle."""

    values: Array
    weights: Array
    """Zero for a missing value, in whose place a real one is repeated."""
    events: Array
    """The weights of the values that are not right-censored, and zero for those that are."""
    size: Array
    """The sum of the weights."""
    trials: Any = None

    @property
    def xp(self) -> Any:
        """The array library, for a formula that serves `HostSamples` too."""
        return jnp

    def means(self, *arrays: Any) -> list[Array]:
        """The weighted mean of each of some arrays, which have a value for each observation."""
        # In a user's function that calls NumPy, the fields are stand-ins for arrays.
        weights, size = jnp.asarray(self.weights), jnp.asarray(self.size)
        return [total / size for total in sums([weights * jnp.asarray(a) for a in arrays])]

    def mean(self, of: Any = None) -> Array:
        """The weighted mean of the values, or of some function of them."""
        return self.means(self.values if of is None else of)[0]

    def per_event(self, exposure: Array) -> Array:
        """The total of some exposure, for each value that is not right-censored."""
        total, events = sums([self.weights * exposure, self.events])
        return total / events

    def mean_sd(self, of: Any = None) -> tuple[Array, Array]:
        """Likewise, the mean and the standard deviation."""
        xp = self.xp
        values = xp.asarray(self.values if of is None else of)
        rough = self.mean(values)
        centred = values - rough
        rest, square = self.means(centred, centred * centred)
        return rough + rest, xp.sqrt(xp.maximum(square - rest**2, 0))

    def shape(self, of: Any = None) -> tuple[Array, Array, Array, Array]:
        """Likewise, the mean, standard deviation, skewness and excess kurtosis."""
        values = jnp.asarray(self.values if of is None else of)
        mean, sd = self.mean_sd(values)
        z = (values - mean) * (1 / sd)
        third, fourth = self.means(z**3, z**4)
        return mean, sd, third, fourth - 3

    def lowest(self) -> Array:
        """The smallest value."""
        return self.extremes()[0]

    def extremes(self) -> tuple[Array, Array]:
        """The smallest and the largest value."""
        lowest, highest = maxima([-jnp.asarray(self.values), jnp.asarray(self.values)])
        return -lowest, highest

    def median(self) -> Array:
        """The median, halfway between the two middle values if there are two."""
        values, weights, size = map(jnp.asarray, (self.values, self.weights, self.size))
        lowest = self.lowest()
        sizes = jnp.where(weights > 0, values - lowest, jnp.inf)
        low, high = split_at(sizes, size / 2, self.mean() - lowest, weights)
        return lowest + (low + high) / 2


class HostSamples(Sample):
    """Complete, unweighted samples in NumPy, as columns, so that their means broadcast."""

    @classmethod
    def of(cls, rows: np.ndarray) -> "HostSamples":
        arrays: Any = rows.T, np.ones(rows.shape[1]), None, float(rows.shape[1])
        return cls(*arrays)

    @property
    def xp(self) -> Any:
        return np

    def means(self, *arrays: Any) -> list[Any]:
        return [np.einsum("ij->j", array) / self.size for array in arrays]

    def lowest(self) -> Any:
        return self.values.min(axis=0)

    def median(self) -> Any:
        ordered, size = np.sort(self.values.T).T, len(self.values)
        return (ordered[(size - 1) // 2] + ordered[size // 2]) / 2
