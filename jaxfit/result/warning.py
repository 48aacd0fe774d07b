"""Warning of fits that are not ok, or that may mislead."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_QUIET = ContextVar("quiet", default=False)


class FitWarning(UserWarning):
    """Some fits are not ok, or may mislead."""


def warn(message: str, stacklevel: int) -> None:
    """Give a `FitWarning`, unless this thread is inside `quietly`."""
    if not _QUIET.get():
        warnings.warn(message, FitWarning, stacklevel=stacklevel + 1)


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
