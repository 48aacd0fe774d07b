"""Start values, bounds and fixed values, by parameter name."""

import inspect
import math
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxfit.batch.slots import slots
from jaxfit.inputs.arrays import NUMBERS, are_numbers, broadcasts_to, namespace, numbers
from jaxfit.inputs.options import not_among
from jaxfit.inputs.trees import Tree
from jaxfit.solver.local import Box

ByName = Mapping[str, Any] | None
_OPEN = -np.inf, np.inf
_slot = slots(64)


@dataclass(frozen=True)
class Layout:
    """The names of all parameters, and which of them the solver sees."""

    names: tuple[str, ...]
    free: tuple[int, ...]
    trees: tuple[Tree, ...] = ()
    """The form of each of the user's parameters, unless they are all numbers."""

    @cached_property
    def fixed(self) -> tuple[int, ...]:
        return tuple(sorted(set(range(len(self.names))) - set(self.free)))

    @cached_property
    def order(self) -> np.ndarray:
        """Where each parameter stands among the free ones followed by the fixed ones."""
        return np.argsort(self.free + self.fixed)

    @cached_property
    def anonymous(self) -> "Layout":
        """The same places under numbers, for code that another set of names may share."""
        return Layout(tuple(map(str, range(len(self.names)))), self.free)

    def by_name(self, array: Any) -> dict[str, Any]:
        """An array whose last axis holds all the parameters, as the user names them."""
        if not self.trees:
            return {name: array[..., index][()] for index, name in enumerate(self.names)}
        ends = np.cumsum([0, *(tree.size for tree in self.trees)])
        spans = zip(self.trees, ends, ends[1:], strict=False)
        return {tree.name: tree.build(array[..., first:last]) for tree, first, last in spans}

    def joined(self, free: Any, fixed: Any) -> Any:
        """As `merge`, but one vector."""
        return jnp.concatenate([free, fixed])[self.order] if self.fixed else free

    def merge(self, free: Sequence[Any] | Any, fixed: Sequence[Any] | Any) -> list[Any]:
        """All the parameters of one dataset, in the order of `names`."""
        both = [*free, *fixed]
        return [both[i] for i in self.order]


class Parameters(NamedTuple):
    """Arrays whose last axis runs over the free (or fixed) parameters, after any batch axes."""

    layout: Layout
    start: Any
    """NaN where there is none."""
    box: Box | None
    fixed: Any
    started: bool
    """Whether there are any start values."""
    missing: tuple[int, ...]
    """The free parameters that lack a start value in some dataset."""
    refused: Any = None
    """Under a trace, the datasets for whose values a plain call would have raised an error."""

    @property
    def form(self) -> Hashable:
        """What compiled code may depend on."""
        return self.layout, self.started, self.missing, self.box is None

    def refusing(self, conditions: Iterable[Any]) -> "Parameters":
        """With the datasets refused too for which any of some traced conditions holds."""
        marks = [wrong[..., None] for wrong in conditions if namespace(wrong) is not np]
        marks += [] if self.refused is None else [self.refused]
        return self._replace(refused=_stack(marks).max(axis=-1, keepdims=True) if marks else None)


def names_of(function: Callable, start: Any, fixed: Any) -> tuple[str, ...]:
    """The parameters of `function(data, a, b, ...)`. The keys of `start` name any `*params`."""
    listed = list(inspect.signature(function).parameters.values())
    positional = [p for p in listed if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    names = []
    for parameter in positional[1:]:
        # A default that is no number, such as an array or a flag, marks a setting.
        if parameter.default is not parameter.empty and type(parameter.default) not in (int, float):
            break
        names.append(parameter.name)
    if any(p.kind == p.VAR_POSITIONAL for p in listed):
        given = [*_by_name(start, "start", None), *_by_name(fixed, "fixed", None)]
        if fixed and set(fixed) - set(start or ()) - set(names):
            raise ValueError("for a function of *params, start must name them all, fixed ones too")
        names += [name for name in dict.fromkeys(given) if name not in names]
    if not names:
        raise ValueError(
            "the function has no parameters to fit: write it as f(data, a, b, ...), or for "
            "f(data, *params) name them in order with start={...}"
        )
    return tuple(names)


def read_parameters(
    names: tuple[str, ...],
    shape: tuple[int, ...],
    start: Any,
    bounds: Any,
    fixed: Any,
    limits: Mapping[str, tuple[float, float]] | None = None,
    trees: Sequence[Tree] = (),
) -> Parameters:
    """Check and stack the caller's values. `limits` are bounds that hold in any case."""
    arguments = names, shape, start, bounds, fixed, limits, trees
    given = {} if start is None else start
    flat = all(tree.is_number for tree in trees)
    if type(given) is not dict or not flat or not are_numbers([bounds, fixed]):
        return _read(*arguments)
    if not all(v is None or (type(v) in NUMBERS and math.isfinite(v)) for v in given.values()):
        return _read(*arguments)
    # Reading takes as long as a small fit, and in a loop mostly the start values alone change.
    named = tuple((name, value is None) for name, value in given.items())
    if not (slot := _slot(names, shape, named, repr((bounds, fixed, limits)))):
        slot.append(_read(*arguments))
    found = slot[0]
    values = np.array([given.get(names[index]) for index in found.layout.free], float)
    if found.box and np.count_nonzero((values < found.box.lower) | (values > found.box.upper)):
        return _read(*arguments)
    return Parameters(found.layout, values, *found[2:])


def _read(
    names: tuple[str, ...],
    shape: tuple[int, ...],
    start: Any,
    bounds: Any,
    fixed: Any,
    limits: Mapping[str, tuple[float, float]] | None,
    trees: Sequence[Tree],
) -> Parameters:
    forms = {tree.name: tree for tree in trees if not tree.is_number}

    def read(value: Any, what: str, name: str) -> Any:
        """The numbers of one parameter, on a last axis."""
        label = f"{what}[{name!r}]"
        return forms[name].flatten(value, label) if name in forms else _value(value, label, shape)

    start, fixed = (
        {name: read(value, what, name) for name, value in _by_name(given, what, names).items()}
        for given, what in ((start, "start"), (fixed, "fixed"))
    )
    ranges = {
        name: tuple(read(end, "bounds", name) for end in _range(name, pair))
        for name, pair in _by_name(bounds, "bounds", names).items()
    }
    for name, limit in (limits or {}).items():
        (low, high), xp = np.array(limit)[:, None], namespace(*ranges.get(name, ()))
        lower, upper = ranges.get(name, (low, high))
        ranges[name] = xp.maximum(lower, low), xp.minimum(upper, high)
    conflicts = _refuse_conflicts(start, ranges, fixed)

    free = [name for name in names if name not in fixed]
    if not free:
        raise ValueError("every parameter is fixed, so there is nothing to fit")
    owners = [(n, own) for n in names for own in (forms[n].names if n in forms else [n])]
    places = tuple(index for index, (name, _) in enumerate(owners) if name not in fixed)
    bounded = free if ranges.keys() & free else []
    ends = [ranges.get(n) or [read(end, "bounds", n) for end in _OPEN] for n in bounded]
    starts = [start[name] if name in start else read(np.nan, "start", name) for name in free]
    return Parameters(
        Layout(tuple(own for _, own in owners), places, tuple(trees) if forms else ()),
        _stack(starts),
        Box(*map(_stack, zip(*ends, strict=True))) if bounded else None,
        _stack([fixed[name] for name in names if name in fixed]),
        started=bool(start.keys() & free),
        missing=tuple(np.flatnonzero(np.concatenate(list(map(_gaps, starts)))).tolist()),
    ).refusing(conflicts)


def _refuse_conflicts(start: dict, ranges: dict, fixed: dict) -> Any:
    """Raise for values that contradict each other. Returns where they do, for a trace."""
    conflicts = {f"start[{name!r}] is infinite": abs(v) == np.inf for name, v in start.items()}
    for name, (lower, upper) in ranges.items():
        conflicts[f"the bounds of {name!r} leave no values between them"] = ~(lower <= upper)
        what, value = (
            ("fixed", fixed[name]) if name in fixed else ("start", start.get(name, np.nan))
        )
        conflicts[f"{what}[{name!r}] lies outside its bounds"] = (value < lower) | (value > upper)
    conflicts = {
        problem: wrong.any(axis=-1)
        for problem, wrong in conflicts.items()
        if namespace(wrong) is not np or wrong.any()
    }
    for problem, wrong in conflicts.items():
        refuse(wrong, problem)
    return conflicts.values()


def _by_name(values: Any, what: str, names: tuple[str, ...] | None) -> dict[str, Any]:
    if values is None:
        return {}
    if not isinstance(values, Mapping):
        known = f" The parameters are {', '.join(map(repr, names))}." if names else ""
        raise TypeError(
            f"{what} must be a dict by parameter name, not a {type(values).__name__}.{known}"
        )
    for name in values:
        if names is not None and name not in names:
            raise ValueError(f"{what}: {not_among('parameter', name, names)}")
    return {name: value for name, value in values.items() if value is not None or names is None}


def _value(value: Any, label: str, shape: tuple[int, ...]) -> Any:
    array = numbers(value, label)
    if not broadcasts_to(array.shape, shape):
        raise ValueError(
            f"{label} has shape {array.shape}, which does not broadcast to the batch's {shape}"
        )
    return array[..., None]


def _range(name: str, pair: Any) -> tuple[Any, Any]:
    if isinstance(pair, str | Mapping) or not hasattr(pair, "__len__") or len(pair) != 2:
        raise ValueError(
            f"bounds[{name!r}] must be a pair (lower, upper), with None for an open end"
        )
    lower, upper = (side if end is None else end for end, side in zip(pair, _OPEN, strict=True))
    return lower, upper


def _gaps(values: Any) -> np.ndarray:
    """Which numbers are NaN in some dataset, as far as can be known."""
    if namespace(values) is not np:
        return np.zeros(values.shape[-1], bool)
    return np.isnan(values).any(axis=tuple(range(values.ndim - 1)))


def refuse(wrong: Any, problem: str, each: str = "dataset") -> None:
    """Raise if a condition holds for any dataset. Under a trace it cannot be known."""
    if namespace(wrong) is np and np.count_nonzero(wrong):
        where = f" for {each} {np.argwhere(wrong)[0].tolist()}" if np.ndim(wrong) else ""
        raise ValueError(problem + where)


def _stack(values: Sequence[Any]) -> Any:
    if not values:
        return np.zeros(0)
    xp, shape = namespace(*values), np.broadcast_shapes(*(value.shape[:-1] for value in values))
    parts = [
        v if v.shape[:-1] == shape else xp.broadcast_to(v, shape + v.shape[-1:]) for v in values
    ]
    return xp.concatenate(parts, axis=-1, dtype=float)
