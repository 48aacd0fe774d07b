"""Finished fits with all that they were made from, so that they can be made again."""

import math
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxfit.batch.progress import Progress
from jaxfit.batch.settings import precision
from jaxfit.distributions.resolve import unchanged
from jaxfit.fitting.call import Call
from jaxfit.fitting.estimates import Estimates
from jaxfit.fitting.kind import Kind
from jaxfit.inputs.datasets import Datasets
from jaxfit.inputs.parameters import Parameters
from jaxfit.solver.local import Box
from jaxfit.solver.status import Status

BLOCK = 1 << 21
"""The observations, in all, of the datasets that are made and fitted at one time."""


@dataclass(frozen=True, eq=False)
class Source:
    """The batch is flattened: a dataset is a row."""

    kind: Kind
    shape: tuple[int, ...]
    estimates: Estimates
    datasets: Datasets
    constants: dict[str, Any]
    """Bounds and a curve's extras: shared by all the datasets, or with a row for each."""

    @classmethod
    def of(cls, kind: Kind, estimates: Estimates, datasets: Datasets, constants: dict) -> "Source":
        shape = datasets.shape

        def flat(array: Any) -> np.ndarray:
            return np.reshape(array, (datasets.count, *np.shape(array)[len(shape) :]))

        own = {name: a if is_shared(name, a) else flat(a) for name, a in constants.items()}
        return cls(kind, shape, jax.tree.map(flat, estimates), datasets, own)

    @property
    def dtype(self) -> np.dtype:
        return self.estimates.values.dtype

    @property
    def traced(self) -> bool:
        return isinstance(self.estimates.status, jax.Array)

    @property
    def found(self) -> np.ndarray:
        """Which fits have reached an optimum."""
        return self.estimates.status <= Status.UNIDENTIFIED

    def unflatten(self, array: np.ndarray) -> np.ndarray:
        """An array with a row for each dataset, in the shape of the batch."""
        return array.reshape(self.shape + array.shape[1:])

    def check_unchanged(self) -> None:
        """Raise `RuntimeError` if the model no longer computes what was fitted."""
        if self.kind.sample:
            unchanged(self.kind.sample.setting.structure.family)
        elif self.kind.curve:
            with precision(self.dtype):
                for length in np.unique(self.datasets.lengths)[:1].tolist():
                    self.kind.curve.traced_for(max(length, 1), self.dtype)

    def points(self, row: Any) -> dict[str, Any]:
        """The arrays of one dataset, each at its full length."""
        if self.traced:
            length = self.datasets.longest
            return {
                k: jnp.broadcast_to(a, length).astype(float) for k, a in self.rows_of(row).items()
            }
        one = self.datasets.take(np.array(row) if self.shape else None)
        return {
            k: np.broadcast_to(np.asarray(a, float), one.longest) for k, a in one.arrays.items()
        }

    def rows_of(self, rows: Any) -> dict[str, Any]:
        """The arrays of some datasets of a dense batch. One that they all share stays as it is."""

        def pick(array: Any) -> Any:
            if math.prod(array.shape[:-1]) == 1:
                return array.reshape(-1)
            return jnp.broadcast_to(array, (*self.shape, array.shape[-1])).reshape(
                -1, array.shape[-1]
            )[rows]

        return {name: pick(array) for name, array in self.datasets.arrays.items()}

    def in_trace(self) -> "Source":
        """The same with JAX arrays, in the caller's precision."""
        estimates, constants = jax.tree.map(jnp.asarray, (self.estimates, self.constants))
        return replace(self, estimates=estimates, constants=constants)

    def repeated(self, rows: np.ndarray) -> Datasets:
        """A batch of these datasets. A lone dataset is not copied."""
        return self.datasets.take(rows) if self.shape else replace(self.datasets, shape=rows.shape)

    def constants_of(self, rows: Any) -> dict[str, Any]:
        rows = rows if self.shape else 0
        return {name: a if is_shared(name, a) else a[rows] for name, a in self.constants.items()}

    def call(self, rows: Any, datasets: Datasets) -> Call:
        """The fit to datasets that stem from some rows, each starting from its own row's fit."""
        layout, values, extras = (
            self.kind.layout,
            self.estimates.values[rows],
            self.constants_of(rows),
        )
        box = Box(extras.pop("lower"), extras.pop("upper")) if "lower" in extras else None
        if "resolution" in self.estimates.statistics:
            extras["resolution"] = self.estimates.statistics["resolution"][rows][:, None]
        start, fixed = (values[:, list(slots)] for slots in (layout.free, layout.fixed))
        parameters = Parameters(
            layout, start, box, fixed if layout.fixed else np.zeros(0), True, ()
        )
        return self.kind.call(datasets, parameters, extras, self.dtype)

    def refit(self, rows: np.ndarray, datasets: Datasets, bar: Progress) -> Estimates:
        """The estimates for such datasets, which are padded already."""
        with precision(self.dtype):
            return self.call(rows, datasets)._replace(paddable=False).solve_on_host(self.dtype, bar)


def is_shared(name: str, constant: np.ndarray) -> bool:
    """Whether a constant has no axes of the batch."""
    return constant.ndim == (2 if name == "covariance" else 1)
