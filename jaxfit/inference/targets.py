"""Functions of a fit's parameters, for which intervals are wanted."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pickle import dumps, loads
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxfit.arrays.backend import epsilon, finfo, using_jax, xp
from jaxfit.arrays.changes import differentiable_if
from jaxfit.arrays.columns import Batched, stack
from jaxfit.arrays.linalg import finite, reciprocal, square_root
from jaxfit.arrays.sums import total
from jaxfit.batch.rows import Rows
from jaxfit.batch.runner import map_rows
from jaxfit.batch.settings import precision
from jaxfit.batch.stacked import map_traced
from jaxfit.curves.fitted import FittedCurve
from jaxfit.distributions.domains import LINKS
from jaxfit.distributions.fitted import FittedSample
from jaxfit.distributions.properties import quantile
from jaxfit.distributions.structure import Structure
from jaxfit.expressions.jet import Jet, orders
from jaxfit.expressions.program import Program, Traced, trace
from jaxfit.expressions.user import trace_by_name
from jaxfit.inputs.arrays import broadcasts_to, is_traced, namespace, numbers
from jaxfit.inputs.datasets import label_arrays
from jaxfit.inputs.parameters import Layout
from jaxfit.solver.objective import Objective

# A second difference of this many standard errors moves an end by a tenth of its distance.
_NONLINEAR = 0.4


class Target(NamedTuple):
    """Some numbers for each dataset, each a smooth function of all the fit's parameters."""

    function: Callable[[Sequence[Array], dict[str, Array], tuple], Array]
    """Hashable. It takes the parameters, one value of each input, and the `consts`."""
    inputs: dict[str, Any]
    """Their last axis runs over the numbers, and any others broadcast to the batch."""
    shape: tuple[int, ...]
    """That of the numbers of one dataset."""
    consts: tuple = ()
    positive: bool = False
    smooth: bool = True
    is_curve: bool = False
    """Whether the numbers are values of the fitted curve."""
    linear_only: bool = False
    """Whether a number has no error unless it is nearly linear over two standard errors."""

    @property
    def size(self) -> int:
        return int(np.prod(self.shape, dtype=int))

    def traced(self, layout: Layout, dtype: Any) -> Traced:
        """The function as a pointwise program of the inputs and all the parameters."""
        names, consts = tuple(self.inputs), dumps(self.consts)
        return _trace_target(self.function, names, len(layout.names), consts, dtype)

    def check_smooth(self) -> None:
        if not self.smooth:
            raise ValueError("the quantiles of counts move in steps, so they need fit.bootstrap()")

    def values(self, params: Any, extra_axes: int = 0) -> Any:
        """Its values, on a last axis. `params` may have `extra_axes` after the batch's."""
        return self._map(_Value(self.function), extra_axes, params)

    def errors(self, params: Any, cov: Any, extra_axes: int = 0) -> Any:
        """Likewise, its standard errors by the delta method."""
        return self._map(_Error(self.function, self.linear_only), extra_axes, params, cov)

    def _map(self, function: Callable, extra_axes: int, *arrays: Any) -> Any:
        dtype, shape = arrays[0].dtype, (*arrays[0].shape[:-1], self.size)
        library = namespace(*arrays)

        def rows(array: Any, own: int) -> Rows:
            whole = namespace(array).broadcast_to(array, shape + array.shape[array.ndim - own :])
            return Rows(whole, len(shape), None, dtype)

        spread = [
            rows(library.expand_dims(a, len(shape) - 1), a.ndim - len(shape) + 1) for a in arrays
        ]
        inputs = {
            k: rows(a[(..., *[None] * extra_axes, slice(None))], 0) for k, a in self.inputs.items()
        }
        arguments, count = (*spread, inputs, self.consts), int(np.prod(shape))
        if not count:
            return np.zeros(shape, dtype)
        if library is not np or is_traced(self.inputs, self.consts):
            return map_traced(function, arguments, count, 8).reshape(shape)
        with precision(dtype):
            return map_rows(function, arguments, count, 8, alone=False).reshape(shape)


@dataclass(frozen=True)
class _Value:
    function: Callable

    def __call__(self, params: Array, inputs: dict[str, Array], consts: tuple) -> Array:
        known = ~jnp.isnan(params).any()
        value = self.function(list(params), inputs, differentiable_if(known, consts))
        return jnp.where(known, value, jnp.nan)


@dataclass(frozen=True)
class _Error:
    function: Callable
    linear_only: bool

    def __call__(self, params: Array, cov: Array, inputs: dict[str, Array], consts: tuple) -> Array:
        # A fit that has no errors must not put NaN into the gradient of what the others share.
        consts = differentiable_if(
            jnp.isfinite(params).all() & (jnp.diagonal(cov) > 0).any(), consts
        )
        slopes = jax.jacfwd(lambda params: self.function(list(params), inputs, consts))(params)
        # A parameter that is fixed, or that does not matter, needs no error of its own.
        moves = (slopes != 0) & (jnp.diagonal(cov) != 0)
        used = moves & moves[:, None]
        terms = jnp.where(used, slopes * jnp.nan_to_num(cov) * slopes[:, None], 0)
        # Where the terms all but cancel, what is left of them is rounding.
        sound = terms.sum() >= 300 * epsilon() * jnp.abs(terms).sum()
        sound &= (jnp.isfinite(cov) | ~used).all()
        error = square_root(jnp.abs(terms.sum()))
        if self.linear_only:
            move = 2 * jnp.where(used, cov * slopes, 0).sum(axis=1) * reciprocal(error)
            low, middle, high = (
                self.function(list(params + side * move), inputs, consts) for side in (-1, 0, 1)
            )
            sound &= jnp.abs(low + high - 2 * middle) <= _NONLINEAR * error
        return jnp.where(sound, error, jnp.nan)


@lru_cache(maxsize=32)
def _trace_target(function: Callable, names: tuple, size: int, consts: bytes, dtype: Any) -> Traced:
    def flat(*args: Array) -> Array:
        return function(args[len(names) :], dict(zip(names, args, strict=False)), loads(consts))

    with precision(dtype), using_jax(plainly=True):
        return trace(flat, len(names), size, None)


class Quantity(Batched):
    """One number of a target for each dataset, as array code in the solver's parameters."""

    def __init__(
        self, program: Program, layout: Layout, fixed: Array, inputs: list[Array], consts: tuple
    ) -> None:
        self.jet, self.layout, self.fixed = Jet(program, inputs, consts), layout, fixed

    def at(self, objective: Objective, params: Array) -> tuple[Array, Array]:
        """Its value and its gradient."""
        return linearised(objective, self._of_reported, params)

    def _of_reported(self, free: Array) -> tuple[Array, Array]:
        wanted = orders(self.layout.free, 1)
        found = stack(self.jet.derivatives(self.layout.merge(free, self.fixed), wanted))[:, 0]
        return found[0], found[1:]


def linearised(objective: Objective, function: Callable, params: Array) -> tuple[Array, Array]:
    """A value and its gradient in the solver's parameters, from those in the reported ones.

    They are taken just inside the bounds. On a bound a parameter is a constant, and on a limit such
    as df = infinity a slope is 0 * inf.
    """
    inner, coordinates = params, objective.coordinates
    if (box := objective.box) is not None:
        nudge = 4 * epsilon() * abs(params) + finfo().tiny ** 0.25
        inner = params + nudge * (params <= box.lower) - nudge * (params >= box.upper)
    value, slopes = function(coordinates.leave(inner))
    slopes = finite(coordinates.pull(inner, slopes)[0])
    return value + total(xp.where(inner == params, 0, slopes * (params - inner))), slopes


@dataclass(frozen=True)
class _Linked:
    links: tuple[str, ...]

    def __call__(self, params: Sequence[Array], inputs: dict[str, Array], consts: tuple) -> Array:
        linked = [LINKS[name].forward(p) for name, p in zip(self.links, params, strict=True)]
        return jnp.stack(linked)[inputs["index"].astype(int)]


def linked_parameters(links: Sequence[str], slots: Sequence[int]) -> Target:
    """Some of the parameters themselves, each under a link."""
    return Target(_Linked(tuple(links)), {"index": np.array(slots)}, (len(slots),))


@dataclass(frozen=True)
class _Logarithm:
    function: Callable

    def __call__(self, params: Sequence[Array], inputs: dict[str, Array], consts: tuple) -> Array:
        return jnp.log(self.function(params, inputs, consts))


def logarithm(target: Target) -> Target:
    """The logarithms of a positive target's numbers."""
    return target._replace(function=_Logarithm(target.function), positive=False)


@dataclass(frozen=True)
class _Run:
    program: Program
    names: tuple[str, ...] = ()
    """Of the inputs that the program takes. Without any, the input is a place in its result."""

    def __call__(self, params: Sequence[Array], inputs: dict[str, Array], consts: tuple) -> Array:
        result = self.program.alone([inputs[name] for name in self.names], params, consts).ravel()
        return result[0] if self.names else result[inputs["index"].astype(int)]


def of_function(of: Any, layout: Layout) -> Target:
    """A user's function of a dict of the parameters of one dataset."""
    if not callable(of):
        raise TypeError('of must be a function of the parameters, as in lambda p: p["a"] / p["b"]')
    traced = trace_by_name(of, layout)
    index = np.arange(np.prod(traced.shape, dtype=int))
    return Target(_Run(traced.program), {"index": index}, traced.shape, traced.consts)


def of_curve(curve: FittedCurve, x: Any, batch: tuple[int, ...]) -> Target:
    """A curve's values at some points."""
    keys, arrays = label_arrays(x, "x")
    curve.check_keys(keys)
    inputs, shape = _points({name: numbers(a, name) for name, a in arrays.items()}, batch)
    program, consts, _ = curve.traced_for(max(shape, default=1), jnp.result_type(float))
    if program.pointwise:
        return Target(_Run(program, tuple(inputs)), inputs, shape, consts)
    if any(array.ndim > 1 for array in inputs.values()):
        raise ValueError("this model uses all of x at once, so a band needs one x for all datasets")
    whole: Any = [np.broadcast_to(array, shape).astype(curve.dtype) for array in inputs.values()]
    layout = Layout(curve.formula.names, ())
    return of_function(lambda p: program.bind(whole, consts)(list(p.values())), layout)


@dataclass(frozen=True)
class _Quantile:
    structure: Structure

    def __call__(self, params: Sequence[Array], inputs: dict[str, Array], consts: tuple) -> Array:
        return quantile(self.structure.family, inputs["p"], *self.structure.natives(params, inputs))


def of_quantiles(
    sample: FittedSample, p: Any, data: Any, trials: Any, batch: tuple[int, ...]
) -> Target:
    """Quantiles of a fitted distribution, or in a regression of those of some rows."""
    structure, p = sample.setting.structure, numbers(p, "p")
    if not is_traced(p) and not ((p > 0) & (p < 1)).all():
        raise ValueError("p must lie between 0 and 1")
    if structure.regressed and data is None:
        raise ValueError("in a regression, give the rows to predict for as data=")
    inputs, shape = _points({"p": p, **sample.new_points(data, trials)}, batch)
    support = structure.family.values
    return Target(_Quantile(structure), inputs, shape, (), support.low == 0, not support.discrete)


def _points(arrays: dict[str, Any], batch: tuple[int, ...]) -> tuple[dict[str, Any], tuple]:
    shape = np.broadcast_shapes(*(array.shape for array in arrays.values()))
    if not broadcasts_to(shape[:-1], batch):
        raise ValueError(
            f"the points have shape {shape}. They lie on the last axis, and any other axes must "
            f"broadcast to the batch's {batch}."
        )
    return {name: a if a.ndim else a[None] for name, a in arrays.items()}, shape[-1:]
