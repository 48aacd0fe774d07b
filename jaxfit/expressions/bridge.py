"""Tracing functions that were written with NumPy.

Their arguments are wrapped so that NumPy hands each operation over, wherever it is called from.
NumPy has no such hook for `np.array`, nor has `math`, so a copy of the function is also given
stand-ins for those modules. The original is never changed.
"""

import operator
import types
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import special, stats

from jaxfit.expressions.copies import referring_to
from jaxfit.expressions.voigt import voigt

_ALIASES = {"voigt_profile": voigt, "psi": special.digamma, "lgamma": special.gammaln}
# Functions that make an array without asking their arguments how, which a model may then fill.
_CREATORS = {name + like for name in ("zeros", "ones", "empty", "full") for like in ("", "_like")}
_CONVERTERS = {
    "array",
    "asarray",
    "asanyarray",
    "linspace",
    "sum",
    "prod",
    "mean",
    "max",
    "min",
    "dot",
    "polyval",
}
_TAKE_LISTS = {
    "getitem",
    "select",
    "block",
    "concatenate",
    "stack",
    "hstack",
    "vstack",
    "column_stack",
    "reshape",
    "pad",
}
_SOLVERS = {"odeint", "solve_ivp", "quad", "fsolve", "brentq"}


class UnsupportedError(TypeError):
    """An operation that has no counterpart in JAX."""


@jax.tree_util.register_pytree_node_class
class Wrapped(np.lib.mixins.NDArrayOperatorsMixin):
    """A traced array that NumPy's functions and in-place operators accept."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def tree_flatten(self) -> tuple[tuple, None]:
        return (self.value,), None

    @classmethod
    def tree_unflatten(cls, _: None, leaves: tuple) -> "Wrapped":
        return cls(*leaves)

    def __jax_array__(self) -> Any:
        return jnp.asarray(self.value)

    def __array__(self, *args: Any, **keywords: Any) -> np.ndarray:
        return np.asarray(self.value, *args, **keywords)

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *args: Any, out: Any = None, **keywords: Any
    ) -> Any:
        function = _counterpart(ufunc.__name__, jnp, special)
        where = keywords.pop("where", True) if method == "__call__" else True
        result = _apply(
            function if method == "__call__" else getattr(function, method), *args, **keywords
        )
        if where is not True:
            result = _apply(jnp.where, where, result, out[0] if out else np.nan)
        # As in NumPy, `y += ...` changes an array for all who hold it, but not a number.
        if out is not None and isinstance(out[0], Wrapped) and np.ndim(out[0].value):
            out[0].value = result.value
            return out[0]
        return result

    def __array_function__(self, function: Callable, _: Any, args: tuple, keywords: dict) -> Any:
        module = getattr(
            jnp,
            function.__module__.partition(".")[2] or "",
            jnp if function.__module__ == "numpy" else None,
        )
        return _apply(_counterpart(function.__name__, module), *args, **keywords)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        found = getattr(jnp.asarray(self.value), name)
        return partial(_apply, found) if callable(found) else wrap(found)

    def __getitem__(self, index: Any) -> Any:
        return _apply(operator.getitem, jnp.asarray(self.value), index)

    def __setitem__(self, index: Any, values: Any) -> None:
        array, (index, values) = jnp.asarray(self.value), unwrap((index, values))
        is_mask = isinstance(index, jax.Array) and index.dtype == bool
        self.value = jnp.where(index, values, array) if is_mask else array.at[index].set(values)

    def __len__(self) -> int:
        return len(self.value)

    def __iter__(self) -> Any:
        return map(Wrapped, self.value)

    def __bool__(self) -> bool:
        return bool(self.value)

    def __float__(self) -> float:
        return float(self.value)


def wrap(values: Any) -> Any:
    """Wrap every JAX array in some values."""
    return _map(lambda v: Wrapped(v) if isinstance(v, jax.Array) else v, values)


def unwrap(values: Any) -> Any:
    return _map(lambda v: v.value if isinstance(v, Wrapped) else v, values)


def call_bridged(function: Callable, *args: Any) -> Any:
    """Call a function that uses NumPy on traced arguments."""
    return unwrap(_translate(function, {})(*wrap(args)))


def _map(function: Callable, values: Any) -> Any:
    return jax.tree.map(function, values, is_leaf=lambda value: isinstance(value, Wrapped))


def _counterpart(name: str, *modules: Any) -> Any:
    for found in (_ALIASES.get(name), *(getattr(module, name, None) for module in modules)):
        if found is not None:
            return found
    raise UnsupportedError(f"JAX has no counterpart of {name}")


def _piecewise(x: Any, condlist: Any, funclist: Any, *args: Any) -> Any:
    """NumPy's `piecewise` as selections, which keep a model pointwise and show its breakpoints."""
    x, listed = jnp.asarray(x), isinstance(condlist, list | tuple)
    conditions = condlist if listed or jnp.ndim(condlist) > x.ndim else [condlist]
    if len(funclist) - len(conditions) not in (0, 1):
        raise ValueError("piecewise takes a function for each condition, and may take one more")
    pieces = [call_bridged(f, x, *args) if callable(f) else f for f in funclist]
    result = pieces[-1] if len(pieces) > len(conditions) else 0.0
    for condition, piece in zip(conditions, pieces, strict=False):
        result = jnp.where(condition, piece, result)
    return result


def _apply(function: Callable, *args: Any, **keywords: Any) -> Any:
    args, keywords = unwrap((args, keywords))
    if function is jnp.piecewise:
        function = _piecewise
    elif function is jnp.polyval:
        args = tuple(map(jnp.asarray, args))
    elif getattr(function, "__name__", "") not in _TAKE_LISTS:
        # NumPy takes a list for an array, and JAX does not.
        args = tuple(jnp.asarray(arg) if isinstance(arg, list) else arg for arg in args)
    return wrap(function(*args, **keywords))


def _either(original: Callable, name: str, *modules: Any) -> Callable:
    """A function that is the original on plain values, and its counterpart on traced ones."""

    def chosen(*args: Any, **keywords: Any) -> Any:
        if any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves((args, keywords))):
            return _apply(_counterpart(name, *modules), *args, **keywords)
        return original(*unwrap(args), **unwrap(keywords))

    return chosen


class _StandIn:
    """A module, or a scipy.stats distribution, whose functions accept traced values."""

    def __init__(self, original: Any, seen: dict) -> None:
        self._original, self._seen = original, seen

    def __call__(self, *params: Any, **keywords: Any) -> Any:
        """A distribution frozen at some parameters."""

        def method(name: str) -> Callable:
            return lambda x: getattr(self, name)(x, *params, **keywords)

        names = ("pdf", "logpdf", "pmf", "logpmf", "cdf", "logcdf", "sf", "logsf", "ppf")
        return types.SimpleNamespace(**{name: method(name) for name in names})

    def __getattr__(self, name: str) -> Any:
        original, found = self._original, getattr(self._original, name)
        if not isinstance(original, types.ModuleType):
            return _either(found, name, getattr(stats, original.name, None))
        if original is np and name in _CREATORS:
            return lambda *args, **keywords: Wrapped(
                unwrap(_either(found, name, jnp)(*args, **keywords))
            )
        if original is np and name in _CONVERTERS:
            return _either(found, "asarray" if name == "asanyarray" else name, jnp)
        if original is np and isinstance(found, np.ufunc):
            return _Ufunc(found)
        return _translate(found, self._seen)


class _Ufunc:
    """A ufunc that also takes the bare arrays that `jax.numpy` returns."""

    def __init__(self, ufunc: np.ufunc) -> None:
        self._ufunc = ufunc

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        return self._ufunc(*wrap(args), **keywords)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._ufunc, name)


def _translate(value: Any, seen: dict) -> Any:
    """What a function should find in place of a value that it refers to."""
    home = getattr(value, "__name__" if isinstance(value, types.ModuleType) else "__module__", None)
    package = home.partition(".")[0] if isinstance(home, str) else None
    if package == "scipy" and getattr(value, "__name__", "") in _SOLVERS:
        return _either(value, value.__name__)
    if isinstance(value, types.ModuleType):
        return value if package == "jax" else _StandIn(value, seen)
    if type(value).__module__.startswith("scipy.stats") and hasattr(value, "name"):
        return _StandIn(value, seen)
    if package == "math" and callable(value):
        # NumPy has these two names for other functions.
        homes = () if value.__name__ in ("remainder", "isclose") else (jnp, special)
        return _either(value, value.__name__, *homes)
    return referring_to(_translate, value, seen)
