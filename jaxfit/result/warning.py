"""Warning of fits that are not ok, or that may mislead."""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_QUIET = ContextVar("quiet", default=False)
_DOUBTS: ContextVar[list[str] | None] = ContextVar("doubts", default=None)


class FitWarning(UserWarning):
    """Some fits are not ok, or may mislead."""


def warn(message: str, stacklevel: int) -> None:
    """Give a `FitWarning`, unless this thread is inside `quietly`."""
    if not _QUIET.get():
        warnings.warn(message, FitWarning, stacklevel=stacklevel + 1)


def doubt(messages: Iterable[str], stacklevel: int) -> None:
    """Warn of input that may not be meant as it is, even inside `quietly`.

    These are no FitWarnings, which a caller may well ignore.
    """
    if (gathered := _DOUBTS.get()) is not None:
        gathered.extend(messages)
        return
    for message in dict.fromkeys(messages):
        warnings.warn(message, UserWarning, stacklevel=stacklevel + 1)


@contextmanager
def each_doubt_once(stacklevel: int) -> Iterator[None]:
    """For a call that makes several fits to the same input."""
    gathered: list[str] = []
    token = _DOUBTS.set(gathered)
    try:
        yield
    finally:
        _DOUBTS.reset(token)
    doubt(gathered, stacklevel + 2)


@contextmanager
def quietly() -> Iterator[None]:
    """For a call that makes fits of its own, and reports their failures in its own way.

    `warnings.catch_warnings` would silence other threads too, and if two overlap, for good.
    """
    token = _QUIET.set(True)
    try:
        yield
    finally:
        _QUIET.reset(token)
