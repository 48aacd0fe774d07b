"""One dataset as a problem sees it, and the rules that its values must keep."""

import operator
from collections.abc import Callable, Iterable, Mapping
from functools import reduce
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxfit.arrays.backend import Array, xp
from jaxfit.arrays.sums import maxima
from jaxfit.batch.job import Job, Spec
from jaxfit.batch.rows import Rows
from jaxfit.inputs.arrays import broadcast, is_traced
from jaxfit.inputs.datasets import Datasets, Group
from jaxfit.inputs.parameters import Parameters
from jaxfit.inputs.ragged import Ragged, flat
from jaxfit.solver.local import Box
from jaxfit.solver.status import Status


class Dataset(NamedTuple):
    """The arrays of some datasets. For an objective, they have the datasets on their last axis."""

    points: dict[str, Any]
    start: Any
    box: Box | None
    fixed: Any
    consts: tuple[Any, ...]
    """What the user's function closed over."""
    extras: dict[str, Any]


class Rule(NamedTuple):
    """Where an array holds values that cannot be fitted, and what to tell the user."""

    name: str
    broken: Any
    message: str
    always: bool = False
    """Whether it holds for the observations that are left out, too."""

    def where(self, points: Mapping[str, Any]) -> Any:
        return self.broken if self.always else self.broken & present(points)


def make_job(
    spec: Spec,
    group: Group,
    shape: tuple[int, ...],
    parameters: Parameters,
    consts: tuple[Any, ...],
    dtype: Any,
    extras: Mapping[str, Any] | None = None,
) -> Job:
    """Put a group's observations together with its parameters."""

    def share(array: Any, axes: int = 1) -> Any:
        return (
            array.astype(dtype) if array.ndim == axes else rows_of(array, group, shape, dtype, axes)
        )

    start = rows_of(parameters.start, group, shape, dtype)
    box, fixed = jax.tree.map(share, (parameters.box, parameters.fixed))
    extras = {**(extras or {}), "refused": parameters.refused}
    extras = {k: share(a, 1 + (k == "covariance")) for k, a in extras.items() if a is not None}
    data = Dataset(group.points, start, box, fixed, consts, extras)
    # With a covariance of its own, each dataset brings a whole matrix into its tile.
    matrices = group.width // 16 * isinstance(extras.get("covariance"), Rows)
    return Job(spec, data, start, group.count, group.width, max(spec.effort, matrices))


def rows_of(array: Any, group: Group, shape: tuple[int, ...], dtype: Any, axes: int = 1) -> Rows:
    """A group's rows of an array whose last `axes` belong to one dataset."""
    whole = broadcast(array, (*(shape or (1,)), *array.shape[-axes:]))
    if group.rows is not None:
        whole = whole[group.rows]
    return Rows(whole, whole.ndim - axes, None, dtype)


def present(points: Mapping[str, Any]) -> Any:
    """Which observations count: those with no NaN in any array, and no zero weight."""
    used = points["weights"] != 0 if "weights" in points else True
    for array in points.values():
        used = used & (array == array)
    return used


def used_values(datasets: Datasets, names: Iterable[str]) -> list[Ragged]:
    """Some arrays at the observations that count, as far as those that are not traced tell.

    Each dataset gives a vector. Datasets that share an array give one, of the values that any uses.
    """
    points = {k: np.asarray(flat(a)) for k, a in datasets.arrays.items() if not is_traced(a)}
    if datasets.ragged:
        for name, array in points.items():
            if not isinstance(datasets.arrays[name], Ragged):
                points[name] = np.broadcast_to(array, (datasets.count, 1)).repeat(datasets.lengths)
        used = present(points)
        counts = np.append(0, used.cumsum())[np.append(0, datasets.lengths.cumsum())]
        return [Ragged.split(points[name][used], np.diff(counts)) for name in names]
    used, found = present(points), []
    for name in names:
        array, own = (
            np.array(a, copy=None, ndmin=len(datasets.shape) + 1) for a in (points[name], used)
        )
        shared = tuple(axis for axis, size in enumerate(array.shape[:-1]) if size == 1)
        own = np.broadcast_to(own.any(shared, keepdims=True), (*array.shape[:-1], datasets.longest))
        found.append(Ragged.split(np.broadcast_to(array, own.shape)[own], own.sum(-1).ravel()))
    return found


def filled(points: Mapping[str, Array], used: Array) -> dict[str, Array]:
    """The arrays with a real observation in place of each missing one, lest 0 * NaN arise."""
    if len(points) == 1:
        # Finding a value is several times quicker than finding its place.
        return {
            k: xp.where(used, a, *maxima([xp.where(used, a, -np.inf)])) for k, a in points.items()
        }
    first = xp.argmax(used, 0, keepdims=True)
    return {k: xp.where(used, a, xp.take_along_axis(a, first, 0)) for k, a in points.items()}


def common_rules(points: Mapping[str, Any]) -> list[Rule]:
    """The rules for every kind of fit."""
    advice = "Replace it with NaN to leave that observation out."
    rules = [Rule(name, abs(a) == np.inf, f"is infinite. {advice}") for name, a in points.items()]
    if "weights" in points:
        message = "is negative. A weight must be positive, or zero to leave an observation out."
        rules.append(Rule("weights", points["weights"] < 0, message))
    return rules


def broken(points: dict[str, Any], rules: Callable[[dict[str, Any]], list[Rule]]) -> Array:
    """Which observations break a rule."""
    return reduce(operator.or_, (rule.where(points) for rule in rules(points)))


def data_status(data: Dataset, faults: Array, enough: Array, infinite: bool = False) -> Array:
    """`OK` if a fit can be attempted, else why not.

    `faults` is the number of `broken` points. With `infinite`, a fixed value may be so.
    """
    wrong = xp.isnan(data.fixed) if infinite else ~xp.isfinite(data.fixed)
    invalid = (faults > 0) | wrong.any(0) | (data.extras.get("refused", [0])[0] > 0)
    return xp.where(
        invalid, Status.INVALID_DATA, xp.where(enough, Status.OK, Status.TOO_FEW_POINTS)
    )


def explain(points: Mapping[str, np.ndarray], rules: Iterable[Rule], fixed_finite: bool) -> str:
    """Why one dataset is invalid, naming the first value that breaks a rule."""
    found = [(np.flatnonzero(rule.where(points)), rule) for rule in rules]
    found = [(where, rule) for where, rule in found if len(where)]
    if not found:
        problem = "covariance is not finite, symmetric and positive definite"
        return problem if fixed_finite else "a fixed value is NaN or infinite"
    where, rule = min(found, key=lambda pair: pair[0][0])
    indices = ", ".join(map(str, where[:5])) + ", ..." * (len(where) > 5)
    total = len(points[rule.name])
    others = f" ({len(where)} of {total} values are like this, at {indices}.)" * (len(where) > 1)
    return f"{rule.name}[{where[0]}] = {points[rule.name][where[0]]:g} {rule.message}{others}"
