"""What makes a family of distributions."""

import inspect
import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxfit.batch.runner import per_dataset
from jaxfit.distributions.domains import DOMAINS, SUPPORTS, TRIALS, Domain, Support
from jaxfit.distributions.sample import Sample
from jaxfit.distributions.threshold import Threshold
from jaxfit.inputs.options import choose
from jaxfit.special.incomplete import with_ends
from jaxfit.special.normal import Tails
from jaxfit.special.series import log_complement

BUILT_IN: dict[str, "Family"] = {}
"""Filled by `jaxfit.distributions.families`."""


class Exact(NamedTuple):
    """A maximum of the likelihood in closed form, with estimates that are uncorrelated."""

    params: Sequence[Array]
    stderr: Sequence[Array]
    """NaN for a parameter on a bound."""
    loglik: Array | None = None
    """If there is a quicker way to it than the sum of `logpdf`."""


@dataclass(frozen=True, eq=False, repr=False)
class Family:
    """A family of distributions, as pure functions of one value and then the parameters.

    >>> lomax = Family(
    ...     "lomax",
    ...     {"scale": "positive", "a": "positive"},
    ...     logpdf=lambda x, scale, a: np.log(a / scale) - (a + 1) * np.log1p(x / scale),
    ...     logsf=lambda x, scale, a: -a * np.log1p(x / scale),
    ...     support="nonnegative",
    ... )

    All that is not given is worked out from `logpdf` and one tail. These functions are the
    definition, and check nothing: evaluate a family through `jaxfit.distribution`.
    """

    name: str
    parameters: Mapping[str, str]
    """In order, each with its range: "real", "positive", "nonnegative" or "probability"."""
    logpdf: Callable[..., Any]
    """The log density, or the log probability of a count."""
    _: KW_ONLY
    logcdf: Callable[..., Any] | None = None
    logsf: Callable[..., Any] | None = None
    tails: Callable[..., Any] | None = None
    """Gives `logcdf` and `logsf` together, where they share their work."""
    support: str | tuple[float, float] = "real"
    """A name in `SUPPORTS`, or the two ends of an open interval."""
    guess: Callable[[Sample], Sequence[Any]] | None = None
    quantile: Callable[..., Any] | None = None
    moments: Callable[..., Sequence[Any]] | None = None
    """Gives the mean, variance, skewness and excess kurtosis, from the parameters alone."""
    lmoments: Callable[..., Sequence[Any]] | None = None
    """Gives as many of l1, l2, t3 and t4 as determine the parameters."""
    exact: Callable[[Sample], Exact] | None = None
    """The maximum for a sample with no censoring or truncation."""
    symmetric: bool = False
    """Whether the first parameter is a centre of symmetry, so that odd moments add nothing."""
    dispersion: Mapping[str, float] | None = None
    """The powers of the parameters whose product measures the spread at a given location. Empty if
    the location decides the spread, and None if that is not known."""
    has_mean: bool = True
    rivals: bool = False
    """Whether, with its scale held, the likelihood can have a maximum at each cluster of values."""
    extremes: Callable[[Sample], Sequence[Sequence[Any]]] | None = None
    """Good fits with the last parameter at 0 and at 1, near either of which may lie a rival."""
    ridge: Callable[[Sample], Array] | None = None
    """Whether a whole curve of parameters is the maximum for a complete sample."""
    slow_tails: bool = False
    """Whether a tail takes far longer than the density, as an integral does."""
    collapses: bool = False
    """Whether, with all parameters free, it can put all its probability on any one value."""
    edge: str | None = None
    """A parameter below which there is no probability."""
    threshold: Threshold | None = None
    """For a family with a moving end, at which its likelihood is unbounded."""
    smoothed: Callable[..., Any] | None = None
    """For a `logpdf` with a corner or a cliff at its first parameter: `smoothed(x, blur, *params)`
    is smooth, and tends to it as the blur goes to zero."""
    log10_of: "Family | None" = None
    """The family that the logarithms follow, if the moments to be matched are theirs."""
    identity: Hashable = field(default=None, init=False)
    """Families with the same one compute the same, and share compiled code. It is set by
    `identified`, and a copy made by `dataclasses.replace` has none."""

    def __post_init__(self) -> None:
        if not isinstance(self.parameters, Mapping) or not self.parameters:
            raise TypeError('parameters must be a dict such as {"loc": "real", "sd": "positive"}')
        object.__setattr__(self, "parameters", dict(self.parameters))
        for name, domain in self.parameters.items():
            choose(f"range for {name!r}:", domain, DOMAINS)
        for function in filter(
            inspect.isfunction, (self.logpdf, self.logcdf, self.logsf, self.quantile)
        ):
            taken = tuple(inspect.signature(function).parameters)[1:]
            if set(taken) == set(self.names) and taken != self.names:
                raise ValueError(f"a function takes the parameters as {taken}, not as {self.names}")
        if not self.values.low < self.values.high:
            raise ValueError(f"support must be (low, high) with low < high, not {self.support}")

    def identified(self, identity: Hashable) -> "Family":
        """A copy with this identity."""
        copy = replace(self)
        object.__setattr__(copy, "identity", identity)
        return copy

    def __hash__(self) -> int:
        return hash(self.identity or id(self))

    def __eq__(self, other: object) -> bool:
        same = isinstance(other, Family) and self.identity and self.identity == other.identity
        return self is other or bool(same)

    def __getstate__(self) -> dict[str, Any]:
        # A built-in family travels by name, since its functions cannot be pickled.
        return {"name": self.name} if self.builtin else vars(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(vars(BUILT_IN[state["name"]]) if len(state) == 1 else state)

    def __repr__(self) -> str:
        return f"{self.name}({', '.join(self.names)})"

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self.parameters)

    @property
    def domains(self) -> tuple[Domain, ...]:
        return tuple(DOMAINS[domain] for domain in self.parameters.values())

    @cached_property
    def values(self) -> Support:
        if isinstance(self.support, str):
            return SUPPORTS[choose("support", self.support, SUPPORTS)]
        low, high = (
            side if end is None else float(end)
            for end, side in zip(self.support, (-math.inf, math.inf), strict=True)
        )
        return Support(f"values between {low:g} and {high:g}, both excluded", low, high)

    @property
    def builtin(self) -> bool:
        """Whether this is one of jaxfit's own, unchanged."""
        return self.identity == self.name

    @property
    def trials(self) -> str | None:
        """The parameter that is a number of trials, and is never estimated."""
        return next((n for n, d in zip(self.names, self.domains, strict=True) if d == TRIALS), None)

    def of_samples(self, name: str, sample: Sample) -> Any:
        """The result of `guess`, or of another function of a sample, for a batch of samples."""
        if self.builtin:
            return getattr(self, name)(sample)
        return per_dataset(_OfSample(self, name), sample, size=len(sample.values))

    def log_density(self, x: Array, *params: Array) -> Array:
        """`logpdf` at any x."""
        found = self.logpdf(self.values.safe(x), *params)
        return jnp.where(self.values.contains(x), found, -jnp.inf)

    def log_tails(self, x: Array, *params: Array) -> Tails:
        """The log probabilities of a value up to x, and of a greater one, at any x."""
        support = self.values
        x = jnp.floor(x) if support.discrete else x
        found = self._own_tails(support.safe(x), *params)
        return with_ends(found, support.none_up_to(x), x >= support.high)

    def _own_tails(self, *args: Array) -> Tails:
        if self.tails:
            return self.tails(*args)
        lower, upper = (f and jnp.asarray(f(*args), float) for f in (self.logcdf, self.logsf))
        if lower is None and upper is None:
            raise ValueError(
                f"this needs the probabilities of {self.name}: give its Family a logcdf or a logsf"
            )
        return (
            log_complement(upper) if lower is None else lower,
            log_complement(lower) if upper is None else upper,
        )


@dataclass(frozen=True)
class _OfSample:
    family: Family
    name: str

    def __call__(self, sample: Sample) -> Any:
        return jax.tree.map(jnp.asarray, getattr(self.family, self.name)(sample))
