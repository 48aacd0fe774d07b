"""What a call of `fit_curve` asks for, once its model and arrays have been read."""

from functools import partial
from typing import Any, NamedTuple

from jaxfit.curves.model import Formula
from jaxfit.curves.options import Noise
from jaxfit.expressions.program import Traced
from jaxfit.inference.kind import curve_task
from jaxfit.inference.solve import Task
from jaxfit.inputs.datasets import Datasets
from jaxfit.inputs.parameters import ByName, read_parameters


class Request(NamedTuple):
    formula: Formula
    datasets: Datasets
    predictors: tuple[str, ...]
    noise: Noise
    extras: dict[str, Any]
    search: bool | None
    start: ByName
    bounds: ByName
    fixed: ByName

    def trace(self, length: int) -> Traced:
        return self.formula.trace(length, partial(self.datasets.example, self.predictors))

    def task(self) -> Task:
        formula, datasets = self.formula, self.datasets
        parameters = read_parameters(
            formula.names, datasets.shape, self.start, self.bounds, self.fixed, formula.limits
        )
        return curve_task(
            formula, self.trace, self.noise, self.search, datasets, parameters, self.extras
        )
