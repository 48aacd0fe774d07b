"""One small curve, in a call that is like an earlier one but for its data and start values.

Reading the parameters and describing the job take longer than such a fit, so they are remembered.
"""

import math
from collections.abc import Hashable
from functools import lru_cache
from typing import Any

import jax
import numpy as np

from jaxfit.batch.job import first_state
from jaxfit.batch.rows import only_row
from jaxfit.batch.runner import precision
from jaxfit.batch.single import single_for
from jaxfit.batch.tiles import devices
from jaxfit.curves.call import ascends, predictor_names
from jaxfit.expressions.program import Traced
from jaxfit.fit.request import Request
from jaxfit.inference.estimates import Estimates, collect
from jaxfit.inference.solve import Task, jobs
from jaxfit.inputs.arrays import is_traced
from jaxfit.inputs.datasets import Datasets
from jaxfit.inputs.parameters import Parameters
from jaxfit.solver.status import Status

_LONGEST = 1 << 14


class _Ready:
    """A call's job, with room for other observations and start values."""

    def __init__(self, task: Task, traced: Traced, dtype: Any, device: Any) -> None:
        ((_, job),) = jobs(task, traced, dtype)
        description = job.description
        data, layout = jax.tree.map(only_row, job.data), task.parameters.layout
        self.parameters = task.parameters
        self._free = [layout.names[index] for index in layout.free]
        self._state = first_state(description.plan, data.start, np)
        self._single = single_for(description, data, self._state, device)
        self._data = data._replace(points=None, consts=None)
        self._blank = np.full((len(data.points), job.width), np.nan, dtype)

    def solve(self, datasets: Datasets, start: dict, consts: tuple) -> Estimates | None:
        """The estimates, unless these values are to be refused."""
        box, padded = self._data.box, self._blank.copy()
        points, length = dict(zip(datasets.arrays, padded, strict=True)), datasets.longest
        for name, array in datasets.arrays.items():
            points[name][:length] = array
        first = np.array([start.get(name, np.nan) for name in self._free], padded.dtype)
        if box and ((first < box.lower) | (first > box.upper)).any():
            return None
        data = self._data._replace(points=points, start=first, consts=consts)
        state, report = self._single.run(data, self._state._replace(params=first))
        if state.status.item() >= Status.TOO_FEW_POINTS:
            return None
        return collect([(None, state, report)], (), self.parameters)


def solve_small(request: Request, dtype: np.dtype) -> tuple[Estimates, Traced, Parameters] | None:
    """The fit, or None to leave it and any error to the general way."""
    if not _is_small(datasets := request.datasets):
        return None
    start, options = _numbers(request.start), _options(request)
    if start is None or options is None:
        return None
    with precision(dtype):
        try:
            traced = request.trace(datasets.longest)
        except (TypeError, ValueError):
            return None
        if traced.consts and is_traced(traced.consts):
            return None
        width, device = datasets.width(traced.program.pointwise), devices(0)[0]
        # Only a guess depends on the order of x.
        guesses = len(start) < len(request.formula.names)
        order = guesses and ascends(datasets.arrays, predictor_names(datasets.arrays))
        slot = _slot(traced.program, options, tuple(start), order, width, dtype, device)
        if not slot:
            slot.append(_Ready(request.task(), traced, dtype, device))
        estimates = slot[0].solve(datasets, start, traced.consts)
    return None if estimates is None else (estimates, traced, slot[0].parameters)


def _options(request: Request) -> Hashable | None:
    """What the job depends on besides the program and the data, if that is just some numbers."""
    formula, bounds, fixed = request.formula, _pairs(request.bounds), _numbers(request.fixed)
    if bounds is None or fixed is None or request.extras:
        return None
    # A misspelt name is an error even if its value is None.
    named = [*request.start] if type(request.start) is dict else []
    named += request.fixed or ()
    model = formula.title, formula.builtin, formula.names, tuple(request.datasets.arrays)
    return model, request.noise.bare(), request.search, tuple(named), repr((bounds, fixed))


@lru_cache(maxsize=32)
def _slot(*key: Hashable) -> list[_Ready]:
    return []


def _is_small(datasets: Datasets) -> bool:
    on_host = all(type(array) is np.ndarray for array in datasets.arrays.values())
    return on_host and not datasets.shape and 0 < datasets.longest <= _LONGEST


def _is_number(value: Any) -> bool:
    return isinstance(value, float | int | np.float32 | np.int32 | np.int64)


def _numbers(by_name: Any) -> dict[str, float] | None:
    """A dict without its Nones, if all else in it is a finite number."""
    if type(by_name) is not dict:
        return {} if by_name is None else None
    found = {name: value for name, value in by_name.items() if value is not None}
    return found if all(_is_number(v) and math.isfinite(v) for v in found.values()) else None


def _pairs(bounds: Any) -> tuple | None:
    """Bounds in a hashable form, if their ends are numbers or None."""
    if type(bounds) is not dict:
        return () if bounds is None else None
    for pair in bounds.values():
        if type(pair) not in (tuple, list) or not all(e is None or _is_number(e) for e in pair):
            return None
    return tuple((name, *pair) for name, pair in bounds.items())
