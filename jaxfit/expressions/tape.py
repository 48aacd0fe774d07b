"""What a function does to its arguments, noted down a hundred times faster than JAX traces it.

A function is run at every call, as anything that it refers to may have changed. If it only applies
ufuncs to its arguments and to plain numbers, and does so as it did before, its old trace holds.
"""

import dis
from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache, partial
from types import CodeType
from typing import Any, NoReturn

import jax.numpy as jnp
import numpy as np

from jaxfit.expressions.copies import global_names, is_users, references, referring_to

_ELEMENTWISE = (np.where, np.clip, np.sinc, np.zeros_like, np.ones_like, np.full_like)


class Tape:
    """The steps of one run of a function of so many arguments."""

    def __init__(self, function: Callable, users: Sequence[Callable], count: int) -> None:
        self.steps: list[Hashable] = [None] * count
        self.uses_jax = self.refused = self.asked_type = False
        self.key: Hashable = None
        """Equal for runs that compute the same thing, or None if the tape cannot tell."""
        self.hides_errors = False
        """Whether a NumPy function was refused something, caught the error, and went on."""
        try:
            result = function(*[_Value(self, place) for place in range(count)])
            found = references(None, {})
            for user in users:
                references(user, found)
        except Exception:
            return  # If the fault is the function's own, the trace will meet it again.
        self.hides_errors = self.refused and not self.uses_jax
        codes = tuple(value.__code__ for value in found.values() if is_users(value))
        if self.refused or self.asked_type or any(_eludes(code, self.uses_jax) for code in codes):
            return
        if type(result) is _Value and result._tape is self:
            self.key = count, tuple(self.steps), result._place, codes, self.uses_jax

    def refuse(self, error: type[Exception] = TypeError) -> NoReturn:
        self.refused = True
        raise error("this cannot be put on a tape")


def for_tape(function: Callable, argument: Any) -> Callable | None:
    """The function as it is to be run on this argument, if that is one of a tape's."""
    return _without_jax(argument._tape, function, {}) if type(argument) is _Value else None


def _without_jax(tape: Tape, value: Any, seen: dict) -> Any:
    """jax.numpy takes no stand-in for an array, so a function that uses it is given NumPy."""
    if id(jnp) not in references(value, {}):
        return value
    tape.uses_jax = True
    if value is jnp:
        return _LikeJax(tape)
    return referring_to(partial(_without_jax, tape), value, seen)


@lru_cache(maxsize=256)
def _eludes(code: CodeType, copied: bool) -> bool:
    """Whether it may call `type`, which no stand-in notices, or assign a global that is a copy."""
    if "type" in global_names(code):
        return True
    return copied and any(i.opname == "STORE_GLOBAL" for i in dis.get_instructions(code))


class _LikeJax:
    """The ufuncs and constants of NumPy, as jax.numpy's."""

    def __init__(self, tape: Tape) -> None:
        self._tape = tape

    def __getattr__(self, name: str) -> Any:
        found = vars(np).get(name)
        if isinstance(found, float):
            return found
        if not isinstance(found, np.ufunc) and found not in _ELEMENTWISE:
            self._tape.refuse(AttributeError)
        # Even on plain numbers it is only noted, since JAX's rules for those are not NumPy's.
        return partial(_Value(self._tape, -1)._note, found)


class _Value(np.lib.mixins.NDArrayOperatorsMixin):
    """Stands for an array, and notes what is done to it."""

    __slots__ = ("_place", "_tape")

    def __init__(self, tape: Tape, place: int) -> None:
        self._tape, self._place = tape, place

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **keywords: Any) -> Any:
        out = keywords.pop("out", None)
        if method != "__call__" or (out and out[0] is not args[0]):
            self._refuse()
        return self._note(ufunc, *args, in_place=bool(out), **keywords)

    def __array_function__(self, function: Callable, _: Any, args: tuple, keywords: dict) -> Any:
        if function not in _ELEMENTWISE:
            self._refuse()
        return self._note(function, *args, **keywords)

    def _note(self, function: Callable, *args: Any, in_place: bool = False, **keywords: Any) -> Any:
        tape, step = self._tape, [function, in_place]
        if keywords:
            self._refuse()
        for arg in args:
            if type(arg) is _Value and arg._tape is tape:
                step.append(arg._place)
            elif isinstance(arg, float | int | np.number):
                step.append((arg, repr(arg)))  # The text tells 1 from 1.0, and 0.0 from -0.0.
            else:
                self._refuse()
        tape.steps.append(tuple(step))
        return _Value(tape, len(tape.steps) - 1)

    def _refuse(self, *args: Any, **keywords: Any) -> NoReturn:
        self._tape.refuse()

    __array__ = __bool__ = __float__ = __index__ = __len__ = __iter__ = __getitem__ = _refuse

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        self._tape.refuse(AttributeError)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """`isinstance` asks for this. What the function does next may not be what it does else."""
        self._tape.asked_type = True
        return _Value
