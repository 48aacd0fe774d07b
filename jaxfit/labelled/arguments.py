"""The arguments of the public calls that hold arrays, by what their axes mean."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from jaxfit.distributions.observations import Intervals
from jaxfit.inputs.arrays import are_numbers

Change = Callable[[Any, str], Any]
"""It takes a value, and the name that errors call it by."""

OBSERVED = ("y", "sample", "observations")
_PER_POINT = (*OBSERVED, "x", "sigma", "weights", "right_censored", "left_censored", "trials")
_PER_DATASET = ("start", "fixed", "tau", "loss_scale")
_DICTS = ("x", "observations", "start", "fixed", "bounds")
_ARRAYS = {*_PER_POINT, *_PER_DATASET, "bounds", "truncate"}


def map_arrays(arguments: Mapping[str, Any], per_point: Change, per_dataset: Change) -> dict:
    """The arguments, with each array or column name in them changed. None stays None."""

    def changed(name: str, value: Any) -> Any:
        if name == "truncate":
            return _pair(per_point, value, name)
        if name == "bounds":
            return _each(lambda pair, name: _pair(per_dataset, pair, name), value, name)
        if name in _PER_POINT:
            return _each(per_point, value, name)
        return _each(per_dataset, value, name) if name in _PER_DATASET else value

    return {name: changed(name, value) for name, value in arguments.items()}


def observed(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The arrays or column names of the observations themselves."""
    found: dict[str, Any] = {}
    for name in OBSERVED:
        _each(lambda value, name: found.setdefault(name, value), arguments.get(name), name)
    return found


def are_plain(arrays: Iterable[Any], keywords: Mapping[str, Any]) -> bool:
    """Whether a call has only numbers and NumPy arrays of them, so that nothing is looked up."""
    if "data" in keywords or "by" in keywords or "dim" in keywords:
        return False
    given = [keywords[name] for name in _ARRAYS.intersection(keywords)]
    return are_numbers([*arrays, *given], or_arrays=True)


def _each(change: Change, value: Any, name: str) -> Any:
    if isinstance(value, Intervals):
        return Intervals(_each(change, value.lower, "lower"), _each(change, value.upper, "upper"))
    if isinstance(value, Mapping) and name in _DICTS:
        return {key: _each(change, part, f"{name}[{key!r}]") for key, part in value.items()}
    return None if value is None else change(value, name)


def _pair(change: Change, pair: Any, name: str) -> Any:
    """What is no pair is left for the call to refuse."""
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        return pair
    return tuple(_each(change, end, f"{name}[{side}]") for side, end in enumerate(pair))
