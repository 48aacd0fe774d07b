"""From what the user calls a family to one that is ready to be compiled."""

from collections.abc import Callable
from dataclasses import fields, replace
from typing import Any

import jax
import jax.numpy as jnp

from jaxfit.batch.meshes import tracing_without_mesh
from jaxfit.batch.settings import precision
from jaxfit.distributions.families import FAMILIES
from jaxfit.distributions.family import Family
from jaxfit.distributions.sample import Sample
from jaxfit.expressions.user import UserFunction
from jaxfit.graphs.graph import digest_of
from jaxfit.inputs.options import choose

_OF_A_VALUE = ("logpdf", "logcdf", "logsf", "tails", "quantile")
_OF_THE_PARAMETERS = ("moments", "lmoments")
_OF_A_SAMPLE = ("guess", "exact")


def resolve_family(family: Any) -> Family:
    """A built-in family by name, or the user's with an identity for what it computes now."""
    if not isinstance(family, Family):
        return FAMILIES[choose("family", family, FAMILIES)]
    if family.builtin:
        return family
    given: dict[str, Any] = {
        name: function if isinstance(function, UserFunction) else UserFunction(function)
        for name in (*_OF_A_VALUE, *_OF_THE_PARAMETERS, *_OF_A_SAMPLE)
        if (function := getattr(family, name)) is not None
    }
    with precision(float), tracing_without_mesh():
        digests = {name: _digest(family, name, function) for name, function in given.items()}
    settings = {f.name: getattr(family, f.name) for f in fields(family) if f.init}
    settings |= {"parameters": tuple(family.parameters.items()), "support": family.values}
    settings["dispersion"] = family.dispersion is not None and tuple(family.dispersion.items())
    return replace(family, **given).identified(tuple((settings | digests).values()))


def unchanged(family: Family) -> Family:
    """A resolved family, if its functions still compute what they did."""
    if resolve_family(family) != family:
        raise RuntimeError(f"a function of {family.name}, or a value that it uses, has changed")
    return family


def _digest(family: Family, name: str, function: Callable) -> str:
    scalar: Any = jax.ShapeDtypeStruct((), jnp.result_type(float))
    vector = scalar.update(shape=(16,))
    count = len(family.names)
    args: list[Any] = [scalar] * (count + (name in _OF_A_VALUE))
    if name in _OF_A_SAMPLE:
        args = [Sample(vector, vector, vector, scalar, vector if family.trials else None)]
    closed, result = jax.make_jaxpr(lambda *args: function(*args), return_shape=True)(*args)
    wanted = {"tails": 2, "moments": 4, "guess": count}.get(
        name, 1 if name in _OF_A_VALUE else None
    )
    shapes = [leaf.shape for leaf in jax.tree.leaves(result)]
    listed = isinstance(result, tuple | list)
    if wanted and (shapes != [()] * wanted or listed != (wanted > 1 or name == "guess")):
        form = f"a tuple of {wanted} numbers" if wanted > 1 or name == "guess" else "one number"
        raise TypeError(f"{name} of {family.name} must return {form}")
    return digest_of(closed)
