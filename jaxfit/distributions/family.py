"""What makes a family of distributions."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array


class Sample(NamedTuple):
    """One sample, for a family to take start values from. A missing value has weight zero."""

    values: Array
    weights: Array
    exact: Array
    """The weights of the values that are not censored, and zero for those that are."""

    def mean(self, values: Array) -> Array:
        """The weighted mean of something, censored observations included."""
        return (self.weights * values).sum() / self.weights.sum()

    def moments(self, values: Array) -> tuple[Array, Array]:
        """The weighted mean and standard deviation of something."""
        mean = self.mean(values)
        return mean, jnp.sqrt(self.mean(jnp.square(values - mean)))


class Support(NamedTuple):
    """The values that a family can take."""

    words: str
    contains: Callable[[Any], Any]


REAL = Support("finite values", lambda x: x == x)
POSITIVE = Support("positive values", lambda x: x > 0)
COUNTS = Support("whole numbers from zero up", lambda x: (x >= 0) & (x == x // 1))


@dataclass(frozen=True, eq=False)
class Family:
    """A family of distributions, as pure functions of one value and the parameters."""

    name: str
    names: tuple[str, ...]
    logpdf: Callable[..., Array]
    """The log density, or log probability of a count. NaN for parameters that are not allowed."""
    logsf: Callable[..., Array]
    """The log probability of a greater value."""
    guess: Callable[[Sample], tuple[Array, ...]]
    lengthens: str
    """A parameter whose growth moves all the probability past any value."""
    support: Support = REAL
    positive: tuple[str, ...] = ()
    """The parameters whose intervals are made on the log scale."""
    limits: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    """Ends of a parameter's range at which an optimum can lie."""
    collapses: bool = False
    """Whether, with all parameters free, it can put all its probability on any one value."""
