"""The objectives of the fits as pure functions, to be terms in a loss of your own.

Each gives a value for each observation, and every argument broadcasts with the others, so a network
may give each observation parameters of its own. A missing observation gives zero, with no gradient.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxfit.batch.elementwise import map_elements
from jaxfit.curves.losses.quantile import QUANTILE_LOSSES, check_loss
from jaxfit.curves.losses.robust import ROBUST
from jaxfit.curves.options import Noise
from jaxfit.distributions.call import sample_arrays
from jaxfit.distributions.checks import sample_rules
from jaxfit.distributions.distribution import distribution
from jaxfit.distributions.family import Family
from jaxfit.distributions.observations import Kinds, observe
from jaxfit.distributions.terms import Term
from jaxfit.expressions.backward import Function, backward_safe
from jaxfit.inputs.arrays import is_traced, numbers
from jaxfit.inputs.dataset import broken, explain, present
from jaxfit.inputs.parameters import refuse
from jaxfit.inputs.tables import Table

__all__ = ["loglik", "residual_loss"]


def loglik(
    family: str | Family,
    sample: Any,
    params: Mapping[str, Any],
    *,
    right_censored: Any = None,
    left_censored: Any = None,
    truncate: tuple[Any, Any] | None = None,
    weights: Any = None,
) -> Any:
    """The log-likelihood of each observation. `fit_distribution` maximises their sum.

    >>> -loglik("weibull", hours, {"scale": scale, "shape": 2.0}, right_censored=running).mean()

    `params` has all of the family's parameters, and the keywords are those of `fit_distribution`.
    An invalid value raises, or under a trace gives NaN.
    """
    if not isinstance(params, Mapping):
        raise TypeError("params must be a dict by parameter name, as fit.params is")
    member = distribution(family, **params)
    masks = {"right_censored": right_censored, "left_censored": left_censored}
    leads, observed = sample_arrays(sample, masks, truncate)
    given = {**leads, **observed, "weights": weights}
    _check_indexes({**given, **params})
    points = {name: numbers(array, name) for name, array in given.items() if array is not None}
    term = _Loglik(member.family, tuple(points))
    arrays = [*points.values(), *member.params.values()]
    found, invalid = map_elements(term, *arrays)
    if not is_traced(invalid) and np.any(invalid):
        whole, values = term.split([a.ravel() * 1.0 for a in np.broadcast_arrays(*arrays)])
        with np.errstate(all="ignore"):
            raise ValueError(explain(whole, term.rules(whole, values), True))
    return found


def _check_indexes(arguments: Mapping[str, Any]) -> None:
    """Refuse series that pandas would pair by their labels, and not by position as here."""
    table = Table(None)
    for name, value in arguments.items():
        table.check_index(value, name)


@dataclass(frozen=True)
class _Loglik:
    """Of one observation's arrays and then the parameters. Also says whether it is invalid."""

    family: Family
    names: tuple[str, ...]

    def __call__(self, *arrays: Array) -> tuple[Array, Array]:
        points, values = self.split(arrays)
        invalid, used = broken(points, lambda points: self.rules(points, values)), present(points)
        allowed = jnp.all(
            jnp.stack([d.allows(v) for d, v in zip(self.family.domains, values, strict=True)])
        )
        (value,) = _safe(self)(list(arrays), [])
        return jnp.where(invalid | (used & ~allowed), jnp.nan, jnp.where(used, value, 0)), invalid

    def value(self, arrays: list[Array], _: list) -> list[Array]:
        points, values = self.split(arrays)
        natives = [d.native(v) for d, v in zip(self.family.domains, values, strict=True)]
        term, seen = Term(self.family, Kinds.of(points)), observe(points, self.family.values)
        return [points.get("weights", 1) * term(seen, arrays[0], *natives)]

    def split(self, arrays: Any) -> tuple[dict[str, Any], Any]:
        return dict(zip(self.names, arrays, strict=False)), arrays[len(self.names) :]

    def rules(self, points: dict[str, Any], values: Any) -> list:
        trials = {
            n: v for n, v in zip(self.family.names, values, strict=True) if n == self.family.trials
        }
        return sample_rules(self.family, points, trials, ())


@lru_cache(maxsize=64)
def _safe(term: _Loglik) -> Function:
    return backward_safe(term.value)


def residual_loss(
    y: Any, curve: Any, loss: str = "squared", *, loss_scale: Any = None, tau: Any = None
) -> Any:
    """The loss of each y about a curve's value. `fit_curve` minimises their sum.

    >>> residual_loss(y, network(x), "huber", loss_scale=0.1).mean()

    The keywords are those of `fit_curve`, but a robust loss needs its `loss_scale`.
    """
    Noise(None, None, False, None, "additive", loss, loss_scale, tau, None).check()
    if loss in ROBUST and loss_scale is None:
        raise ValueError(
            f"loss={loss!r} needs loss_scale, the residual at which it departs from squares"
        )
    name, given, top = ("tau", tau, 1) if tau is not None else ("loss_scale", loss_scale, np.inf)
    setting = numbers(1 if given is None else given, name)
    refuse(~((setting > 0) & (setting < top)), f"{name} must lie between 0 and {top}", "element")
    _check_indexes({"y": y, "curve": curve, name: given})
    return map_elements(_Loss(loss, top), numbers(y, "y"), numbers(curve, "curve"), setting)


@dataclass(frozen=True)
class _Loss:
    name: str
    top: float

    def __call__(self, y: Array, curve: Array, setting: Array) -> Array:
        value = self._value(jnp.where(jnp.isnan(y), 0, y - curve), setting)
        return jnp.where((setting > 0) & (setting < self.top), value, jnp.nan)

    def _value(self, residual: Array, setting: Array) -> Array:
        if self.name in ROBUST:
            return ROBUST[self.name].value(jnp.square(residual / setting)) * setting**2
        if self.name in QUANTILE_LOSSES:
            return check_loss(residual, setting) if self.name == "quantile" else jnp.abs(residual)
        return jnp.square(residual)
