"""What a call of `fit_curve` asks for, once its model and arrays have been read."""

from typing import Any, NamedTuple

from jaxfit.curves.call import predictor_names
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
    noise: Noise
    extras: dict[str, Any]
    search: bool | None
    start: ByName
    bounds: ByName
    fixed: ByName

    def trace(self, length: int) -> Traced:
        datasets = self.datasets
        return self.formula.trace(
            length, lambda: datasets.example(predictor_names(datasets.arrays))
        )

    def task(self) -> Task:
        formula, datasets = self.formula, self.datasets
        parameters = read_parameters(
            formula.names, datasets.shape, self.start, self.bounds, self.fixed, formula.limits
        )
        return curve_task(
            formula, self.trace, self.noise, self.search, datasets, parameters, self.extras
        )
