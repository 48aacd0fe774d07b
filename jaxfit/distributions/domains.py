"""The values that observations and parameters can take, and the links that free a parameter."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax.numpy as jnp

from jaxfit.arrays.backend import Array, xp
from jaxfit.inputs.arrays import namespace
from jaxfit.special.inverse import inside
from jaxfit.special.normal import ndtr, ndtri
from jaxfit.special.series import expit, expm1, log1p

INF = math.inf


class Support(NamedTuple):
    """The values that a family can take, whatever its parameters."""

    words: str
    low: float = -INF
    high: float = INF
    closed: bool = False
    """Whether the ends themselves are possible."""
    discrete: bool = False

    def contains(self, x: Any) -> Any:
        if not self.closed:
            return (x > self.low) & (x < self.high)
        within = (x >= self.low) & (x <= self.high) & (x < INF)
        return within & (x == namespace(x).floor(x)) if self.discrete else within

    def safe(self, x: Array) -> Array:
        """x, with a harmless stand-in for any impossible value."""
        return jnp.where(self.contains(x), x, self.low if self.closed else inside(*self[1:3]))

    def none_up_to(self, x: Any) -> Any:
        """Whether there is no probability at or below x."""
        return x < self.low if self.discrete else x <= self.low


SUPPORTS = {
    "real": Support("finite values"),
    "positive": Support("positive values", 0),
    "nonnegative": Support("values from zero up", 0, closed=True),
    "unit": Support("values between 0 and 1, both excluded", 0, 1),
    "counts": Support("whole numbers from zero up", 0, closed=True, discrete=True),
    "positive_counts": Support("whole numbers from one up", 1, closed=True, discrete=True),
    "binary": Support("the values 0 and 1", 0, 1, closed=True, discrete=True),
}


@dataclass(frozen=True)
class Link:
    """A monotonic map from a parameter to a scale on which it is modelled or solved for."""

    name: str
    forward: Callable[[Array], Array] = field(compare=False)
    inverse: Callable[[Array], Array] = field(compare=False)

    def __reduce__(self) -> tuple:
        return _link, (self.name,)


LINKS = {
    link.name: link
    for link in (
        Link("identity", lambda value: value, lambda eta: eta),
        Link("log", lambda value: xp.log(value), lambda eta: xp.exp(eta)),
        Link("inverse", lambda value: 1 / value, lambda eta: 1 / eta),
        Link("logit", lambda p: xp.log(p) - log1p(-p), expit),
        Link("probit", ndtri, ndtr),
        Link("cloglog", lambda p: xp.log(-log1p(-p)), lambda eta: -expm1(-xp.exp(eta))),
    )
}


def _link(name: str) -> Link:
    return LINKS[name]


class Domain(NamedTuple):
    """The values that a parameter can take."""

    words: str
    low: float
    high: float
    link: str
    """For formulas, and for Wald intervals."""
    solver_link: str
    """An optimum can lie on those ends that this link leaves finite."""

    @property
    def reciprocal(self) -> bool:
        """Whether the family's functions take 1 / value, in which they are smooth at infinity."""
        return self.solver_link == "inverse"

    def native(self, value: Any) -> Any:
        """A value as the family's functions take it, or the other way round."""
        return 1 / value if self.reciprocal else value

    def allows(self, value: Any) -> Any:
        low = value >= self.low if self.solver_link == "identity" else value > self.low
        within = low & (value <= self.high) & ((abs(value) < INF) | self.reciprocal)
        return within & (value == namespace(value).floor(value)) if self == TRIALS else within


TRIALS = Domain("a whole number from zero up", 0, INF, "identity", "identity")
DOMAINS = {
    "real": Domain("finite", -INF, INF, "identity", "identity"),
    "positive": Domain("positive", 0, INF, "log", "log"),
    "nonnegative": Domain("zero or positive", 0, INF, "log", "identity"),
    "probability": Domain("between 0 and 1", 0, 1, "logit", "identity"),
    "reciprocal": Domain("positive", 0, INF, "log", "inverse"),
    "trials": TRIALS,
}
