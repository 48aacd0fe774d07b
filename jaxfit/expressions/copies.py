"""Copies of a user's functions that find other modules in place of those that they refer to."""

import types
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

Change = Callable[[Any, dict], Any]
"""Gives what is to be found in place of a value. It hands on the dict of the copies so far."""

_LIBRARIES = ("jax", "numpy", "scipy", "jaxfit")


def referring_to(change: Change, value: Any, seen: dict) -> Any:
    """A user's function with its globals and its closure changed, or any other value as it is."""
    if isinstance(value, partial):
        return partial(change(value.func, seen), *value.args, **value.keywords)
    if isinstance(value, types.MethodType):
        return types.MethodType(change(value.__func__, seen), value.__self__)
    if type(value) is not types.FunctionType or str(value.__module__).split(".")[0] in _LIBRARIES:
        return value
    return seen[value] if value in seen else _copy(change, value, seen)


def _copy(change: Change, function: types.FunctionType, seen: dict) -> Callable:
    scope, originals = dict(function.__globals__), function.__closure__ or ()
    cells = tuple(types.CellType() for _ in originals)
    copy = types.FunctionType(
        function.__code__, scope, function.__name__, function.__defaults__, cells
    )
    copy.__kwdefaults__, seen[function] = function.__kwdefaults__, copy
    for name in _global_names(function.__code__) & scope.keys():
        scope[name] = change(scope[name], seen)
    for cell, original in zip(cells, originals, strict=True):
        cell.cell_contents = change(original.cell_contents, seen)
    return copy


@lru_cache(maxsize=256)
def _global_names(code: types.CodeType) -> frozenset[str]:
    nested = (const for const in code.co_consts if isinstance(const, types.CodeType))
    return frozenset(code.co_names).union(*map(_global_names, nested))
