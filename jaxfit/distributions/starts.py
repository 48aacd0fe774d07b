"""A family's start values, for use outside a fit."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxfit.arrays.backend import Array, xp
from jaxfit.batch.tiles import Columnwise
from jaxfit.distributions.call import check_trials, read_structure
from jaxfit.distributions.estimators.likelihood import SampleLikelihood
from jaxfit.distributions.estimators.search import guess
from jaxfit.distributions.family import Family
from jaxfit.distributions.observations import Kinds
from jaxfit.distributions.resolve import resolve_family
from jaxfit.distributions.spec import SampleSpec
from jaxfit.inputs.dataset import Dataset
from jaxfit.inputs.datasets import read_datasets
from jaxfit.inputs.mapping import map_datasets
from jaxfit.inputs.parameters import Layout
from jaxfit.inputs.tables import Table
from jaxfit.solver.status import Status


@dataclass(frozen=True)
class _Start(Columnwise):
    spec: SampleSpec

    def __call__(self, points: dict[str, Array], none: Array, _: Any) -> Array:
        objective = SampleLikelihood(self.spec, Dataset(points, none, None, none[:0], (), {}))
        start = objective.coordinates.leave(guess(objective))
        return xp.where(objective.status == Status.OK, start, xp.nan)


def start_values(family: str | Family, sample: Any, *, trials: Any = None) -> dict[str, Any]:
    """The rough estimates from which a fit would begin, or NaN for a sample that has no fit."""
    chosen = resolve_family(family)
    check_trials(chosen, trials, None)
    structure = read_structure(chosen, None, None, Table(None), trials is not None)[0]
    datasets, names = read_datasets({"sample": sample, "trials": trials}, "sample"), structure.names
    spec = SampleSpec(
        structure, Layout(names, tuple(range(len(names)))), Kinds(), frozenset(), False
    )
    found = map_datasets(_Start(spec), datasets, np.full((*datasets.shape, len(names)), np.nan))
    return {name: found[..., index][()] for index, name in enumerate(names)}
