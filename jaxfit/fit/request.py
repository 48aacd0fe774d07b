"""What a call of `fit_curve` asks for, once its model and arrays have been read."""

from typing import Any, NamedTuple

from jaxfit.curves.call import predictor_names
from jaxfit.curves.fitted import FittedCurve
from jaxfit.curves.model import Formula
from jaxfit.curves.options import Noise
from jaxfit.expressions.program import Traced
from jaxfit.inference.estimates import Estimates
from jaxfit.inference.kind import Kind, curve_task
from jaxfit.inference.solve import solve
from jaxfit.inference.task import Task
from jaxfit.inference.tuning import Tuning
from jaxfit.inputs.datasets import Datasets
from jaxfit.inputs.parameters import ByName, Parameters, read_parameters


class Solved(NamedTuple):
    """The first arguments of `finish`."""

    kind: Kind
    estimates: Estimates
    datasets: Datasets
    parameters: Parameters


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

    def solve(
        self, tuning: Tuning | None = None, dtype: Any = None, progress: bool | None = None
    ) -> Solved:
        task, length = self.task(), max(self.datasets.longest, 1)
        estimates, traced, tuning = solve(task, tuning, dtype, progress)
        centred, layout = "centred" in estimates.statistics, task.parameters.layout
        curve = FittedCurve(self.formula, traced, length, estimates.values.dtype, centred)
        kind = Kind(self.formula.title, layout, curve, self.noise.bare(), tuning=tuning)
        return Solved(kind, estimates, self.datasets, task.parameters)
