"""What a user's function refers to, and copies of it that find other modules in their place."""

import types
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any

Change = Callable[[Any, dict], Any]
"""Gives what is to be found in place of a value. It hands on the dict of the copies so far."""

LIBRARIES = ("jax", "jaxfit", "numpy", "scipy")


def references(value: Any, found: dict[int, Any]) -> dict[int, Any]:
    """Add by identity a value, and all that a user's function reaches by globals and closures."""
    if id(value) not in found:
        found[id(value)] = value
        if isinstance(value, partial | types.MethodType):
            references(value.func if isinstance(value, partial) else value.__func__, found)
        elif is_users(value):
            for name in global_names(value.__code__):
                references(value.__globals__.get(name), found)
            for cell in value.__closure__ or ():
                with suppress(ValueError):  # A name that has not been assigned yet.
                    references(cell.cell_contents, found)
    return found


def referring_to(change: Change, value: Any, seen: dict) -> Any:
    """A user's function with its globals and its closure changed, or any other value as it is."""
    if isinstance(value, partial):
        return partial(change(value.func, seen), *value.args, **value.keywords)
    if isinstance(value, types.MethodType):
        return types.MethodType(change(value.__func__, seen), value.__self__)
    if not is_users(value):
        return value
    return seen[value] if value in seen else _copy(change, value, seen)


def is_users(value: Any) -> bool:
    """Whether this is a Python function from outside the libraries."""
    is_function = type(value) is types.FunctionType
    return is_function and str(value.__module__).partition(".")[0] not in LIBRARIES


@lru_cache(maxsize=256)
def global_names(code: types.CodeType) -> tuple[str, ...]:
    """The names that some code may look up, with those of the functions inside it."""
    nested = (const for const in code.co_consts if isinstance(const, types.CodeType))
    return tuple(sorted(set(code.co_names).union(*map(global_names, nested))))


class _Scope(dict):
    """Some globals changed, and the rest as they are when they are read."""

    def __init__(self, original: dict) -> None:
        # Python reads these without asking for what is missing.
        for name in ("__builtins__", "__name__", "__package__"):
            if name in original:
                self[name] = original[name]
        self._original = original

    def __missing__(self, name: str) -> Any:
        return self._original[name]


def _copy(change: Change, function: types.FunctionType, seen: dict) -> Callable:
    scope, originals = _Scope(function.__globals__), function.__closure__ or ()
    # A cell that holds data is shared, so that the copy sees and makes the same changes.
    cells = tuple(types.CellType() if _is_code(c.cell_contents) else c for c in originals)
    copy = types.FunctionType(
        function.__code__, scope, function.__name__, function.__defaults__, cells
    )
    copy.__kwdefaults__, copy.__dict__ = function.__kwdefaults__, function.__dict__
    seen[function] = copy
    for name in global_names(function.__code__):
        if _is_code(value := function.__globals__.get(name)):
            scope[name] = change(value, seen)
    for cell, original in zip(cells, originals, strict=True):
        if cell is not original:
            cell.cell_contents = change(original.cell_contents, seen)
    return copy


def _is_code(value: Any) -> bool:
    return callable(value) or isinstance(value, types.ModuleType)
