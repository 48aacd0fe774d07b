"""The commonest call in a loop: a model given as text, one x and one y.

It may have starts, bounds and fixed values, but no other option. Text cannot change between calls,
so all but the numbers is taken from an earlier one.
"""

from typing import Any

import numpy as np

from jaxfit.batch.settings import precision
from jaxfit.batch.slots import slots
from jaxfit.batch.tiles import devices
from jaxfit.curves.call import guesses_in_order
from jaxfit.curves.model import resolve
from jaxfit.curves.options import USUAL
from jaxfit.fit.request import Request, Solved
from jaxfit.inference.small import ready_for
from jaxfit.inputs.arrays import are_numbers, is_plain
from jaxfit.inputs.datasets import Datasets
from jaxfit.inputs.parameters import read_parameters

_slot = slots(256)


def solve_usual(model: Any, x: Any, y: Any, start: Any, bounds: Any, fixed: Any) -> Solved | None:
    """The fit, or None for any other call."""
    plain = type(model) is str and is_plain(x) and is_plain(y)
    if not (plain and x.shape == y.shape == (y.size,) and are_numbers([start, bounds, fixed])):
        return None
    formula = resolve(model, None, start, fixed)
    datasets = Datasets({"x": x, "y": y}, (), np.array(len(y)))
    given = read_parameters(formula.names, (), start, bounds, fixed, formula.limits)
    slot = _slot(model, len(y), given.form, guesses_in_order(datasets, given), devices(0)[0])
    with precision(float):
        if slot:
            ready, kind, consts = slot[0]
            estimates = ready.solve(datasets, given, consts, {})
            return estimates and Solved(kind, estimates, datasets, given)
        request = Request(formula, datasets, USUAL, {}, None, start, bounds, fixed)
        solved, traced = request.solve(), request.trace(len(y))
        if first := ready_for(request.task(), traced, np.dtype(float)):
            slot.append((first, solved.kind, traced.consts))
        return solved
