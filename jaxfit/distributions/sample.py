"""Samples, as a family sees them when it makes start values."""

from typing import Any, NamedTuple

from jaxfit.arrays.backend import Array, on_host, xp
from jaxfit.arrays.selection import split_at
from jaxfit.arrays.sums import maxima, sums


class Sample(NamedTuple):
    """A censored value stands at its limit, and an interval at its middle.

    A user's family is given one sample, as vectors. A built-in one is given a batch of them, with
    the datasets on a second axis.
    """

    values: Array
    weights: Array
    """Zero for a missing value, in whose place a real one is repeated."""
    events: Array
    """The weights of the values that are not right-censored, and zero for those that are."""
    size: Array
    """The sum of the weights."""
    trials: Any = None

    def means(self, *arrays: Any) -> list[Array]:
        """The weighted mean of each of some arrays, which have a value for each observation."""
        # In a user's function that calls NumPy, the fields are stand-ins for arrays.
        weights, size = xp.asarray(self.weights), xp.asarray(self.size)
        if on_host() and not weights.ndim:
            return [weights * total / size for total in sums(arrays)]
        return [total / size for total in sums([weights * xp.asarray(a) for a in arrays])]

    def mean(self, of: Any = None) -> Array:
        """The weighted mean of the values, or of some function of them."""
        return self.means(self.values if of is None else of)[0]

    def per_event(self, exposure: Array) -> Array:
        """The total of some exposure, for each value that is not right-censored."""
        total, events = sums([self.weights * exposure, self.events])
        return total / events

    def mean_sd(self, of: Any = None) -> tuple[Array, Array]:
        """Likewise, the mean and the standard deviation."""
        values = xp.asarray(self.values if of is None else of)
        rough = self.mean(values)
        centred = values - rough
        rest, square = self.means(centred, centred * centred)
        return rough + rest, xp.sqrt(xp.maximum(square - rest**2, 0))

    def shape(self, of: Any = None) -> tuple[Array, Array, Array, Array]:
        """Likewise, the mean, standard deviation, skewness and excess kurtosis."""
        values = xp.asarray(self.values if of is None else of)
        mean, sd = self.mean_sd(values)
        z = (values - mean) * (1 / sd)
        square = z * z
        third, fourth = self.means(square * z, square * square)
        return mean, sd, third, fourth - 3

    def lowest(self) -> Array:
        """The smallest value."""
        return self.values.min(0) if on_host() else self.extremes()[0]

    def extremes(self) -> tuple[Array, Array]:
        """The smallest and the largest value."""
        lowest, highest = maxima([-xp.asarray(self.values), xp.asarray(self.values)])
        return -lowest, highest

    def median(self) -> Array:
        """The median, halfway between the two middle values if there are two."""
        values, weights, size = map(xp.asarray, (self.values, self.weights, self.size))
        if values.ndim == 1:
            return Sample(values[:, None], weights[:, None], None, size[None]).median()[0]
        if on_host():
            # NumPy sorts, for which the values may have any sign.
            present = xp.where(weights > 0, values, xp.inf) if weights.ndim else values
            low, high = split_at(present, size / 2, weights=weights)
            return low / 2 + high / 2
        lowest = self.lowest()
        sizes = xp.where(weights > 0, values - lowest, xp.inf)
        low, high = split_at(sizes, size / 2, self.mean() - lowest, weights)
        return lowest + (low + high) / 2
