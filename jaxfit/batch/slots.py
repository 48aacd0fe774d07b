"""A bounded memory for values that take more to make than their keys hold."""

from collections.abc import Callable
from functools import lru_cache


def slots(size: int) -> Callable[..., list]:
    """A function from a key to a list, which is empty until the caller puts a value there."""
    return lru_cache(size)(lambda *key: [])
