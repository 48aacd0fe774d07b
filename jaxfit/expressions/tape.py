"""What a function does to its arguments, noted down a hundred times faster than JAX traces.

A function is run at every call, as anything that it refers to may have changed. If it only applies
ufuncs to its arguments and to plain numbers, the list of those steps is all there is to know.
"""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NamedTuple, NoReturn

import jax.numpy as jnp
import numpy as np

from jaxfit.expressions.bridge import unwrap, wrap
from jaxfit.expressions.copies import referring_to

_ELEMENTWISE = (np.where, np.clip, np.sinc, np.zeros_like, np.ones_like, np.full_like)
# jax.numpy takes no stand-in for an array. These do, and a replay leads them back to it.
_LIKE_JAX = SimpleNamespace(
    **{
        name: value
        for name, value in vars(np).items()
        if name in vars(jnp) and (isinstance(value, np.ufunc | float) or name in ("where", "clip"))
    }
)


class Tape(NamedTuple):
    """A function of some arguments. Equal tapes compute the same thing."""

    steps: tuple[tuple[Callable, tuple, int | None], ...]
    """A function, its operands, and any value that it overwrites.

    An operand is a number with its type, or a position among the arguments followed by the steps.
    """
    result: int
    whole: bool
    """False if the function tried what a tape cannot hold, caught the error, and went on."""

    @property
    def overwrites(self) -> bool:
        return any(out is not None for _, _, out in self.steps)

    def replay(self, *args: Any) -> Any:
        """Do the same to traced arguments."""
        values = list(wrap(args))
        for function, operands, out in self.steps:
            inputs = [values[own] if isinstance(own, int) else own[0] for own in operands]
            values.append(function(*inputs) if out is None else function(*inputs, out=values[out]))
        return unwrap(values[self.result])


def record(function: Callable, count: int) -> Tape | None:
    """The tape of a function of so many arguments, or None if it does more than a tape can hold."""
    notes: list[Any] = [()] * count
    try:
        result = function(*[_Value(notes, place) for place in range(count)])
    except Exception:
        return None  # If the fault is the function's own, the trace will meet it again.
    if type(result) is not _Value or result._notes is not notes:
        return None
    return Tape(tuple(notes[count:]), result._place, None not in notes)


def is_recorded(value: Any) -> bool:
    return type(value) is _Value


def without_jax(value: Any, seen: dict) -> Any:
    """A function that finds NumPy's functions in jax.numpy. `seen` then holds that module."""
    if value is jnp:
        return seen.setdefault(jnp, _LIKE_JAX)
    return referring_to(without_jax, value, seen)


class _Value(np.lib.mixins.NDArrayOperatorsMixin):
    """Stands for an array, and notes what is done to it."""

    __slots__ = ("_notes", "_place")

    def __init__(self, notes: list[Any], place: int) -> None:
        self._notes, self._place = notes, place

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **keywords: Any) -> Any:
        out, plain = keywords.pop("out", None), method == "__call__" and ufunc.nout == 1
        if keywords or not plain or ufunc.signature or (out and out[0] is not self):
            self._refuse()
        return self._note(ufunc, args, self._place if out else None)

    def __array_function__(self, function: Callable, _: Any, args: tuple, keywords: dict) -> Any:
        if keywords or function not in _ELEMENTWISE:
            self._refuse()
        return self._note(function, args, None)

    def _note(self, function: Callable, args: tuple, out: int | None) -> "_Value":
        notes, operands = self._notes, []
        for arg in args:
            if type(arg) is _Value and arg._notes is notes:
                operands.append(arg._place)
            elif isinstance(arg, float | int | np.number):
                operands.append((arg, type(arg)))  # type: ignore[arg-type]
            else:
                self._refuse()
        notes.append((function, tuple(operands), out))
        return _Value(notes, len(notes) - 1)

    def _refuse(self, *args: Any, **keywords: Any) -> NoReturn:
        self._notes.append(None)
        raise TypeError("this cannot be put on a tape")

    __array__ = __bool__ = __float__ = __index__ = __len__ = __iter__ = __getitem__ = _refuse

    def __getattr__(self, name: str) -> NoReturn:
        if not name.startswith("_"):
            self._refuse()
        raise AttributeError(name)
