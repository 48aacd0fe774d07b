"""`Fit`, the result of every kind of fit."""

from collections.abc import Iterator
from dataclasses import FrozenInstanceError
from functools import partial
from typing import Any

import jax
import numpy as np

from jaxfit.fitting.estimates import Estimates
from jaxfit.fitting.kind import Kind
from jaxfit.inputs.arrays import is_traced
from jaxfit.inputs.datasets import Datasets
from jaxfit.inputs.keeping import keep
from jaxfit.inputs.legend import Legend
from jaxfit.inputs.options import require
from jaxfit.report.display import Summarised, Summary
from jaxfit.report.naming import heading, label
from jaxfit.report.subject import Subject
from jaxfit.report.summaries import of_fit
from jaxfit.result.curves import CurveResult
from jaxfit.result.labelled import LabelledResult
from jaxfit.result.points import read_x
from jaxfit.result.samples import SampleResult
from jaxfit.result.uncertainty import UncertainResult


@jax.tree_util.register_pytree_node_class
class Fit(CurveResult, SampleResult, UncertainResult, LabelledResult, Summarised):
    """The estimates for one dataset or a batch. Every array has the batch's axes first.

    A fit is immutable, is a JAX pytree, and is indexed as its batch is: `fit[3]`, `fit[fit.ok]`.
    """

    def tree_flatten(self) -> tuple[tuple[Estimates, Kind], None]:
        return (self._estimates, self._kind), None

    @classmethod
    def tree_unflatten(cls, _: None, children: tuple[Estimates, Kind]) -> "Fit":
        estimates, kind = children
        return cls(kind, estimates)

    def __reduce__(self) -> tuple:
        """A part of a batch takes only its own data along, and none that has been changed."""
        try:
            kept = self._datasets("a pickle"), self._constants
        except (ValueError, RuntimeError):
            return Fit, (self._kind, self._estimates, None, None, self._labels)
        return Fit._keeping, (self._kind, self._estimates, self._labels, *kept)

    @classmethod
    def _keeping(
        cls, kind: Kind, estimates: Estimates, labels: Legend, datasets: Datasets, constants: dict
    ) -> "Fit":
        return cls(kind, estimates, keep(datasets, constants), None, labels)

    def __setattr__(self, name: str, value: Any) -> None:
        raise FrozenInstanceError(f"cannot assign to {name!r}: a fit is immutable")

    def predict(self, x: Any, *, trials: Any = None) -> Any:
        """For curves, their values at x, whose last axis holds the points and whose others
        broadcast with the batch. For a regression, the `Distribution` of each row of a table."""
        if sample := self._kind.sample:
            if not sample.setting.structure.regressed:
                raise AttributeError(
                    "without formulas there is nothing to predict: use fit.distribution"
                )
            return sample.predict(self._usable_values, self._undetermined, x, trials)
        curve = self._curve("predict")
        return curve.predict(read_x(x, curve.formula.keys, self._legend), self._curve_params)

    def plot(self, kind: str | None = None, ax: Any = None, **options: Any) -> Any:
        """Draw the fit with matplotlib, and return the axes: one, or an array of several.

        Args:
            kind: By default the one that suits the fit. A curve has "curve" and "residuals". A
                distribution has "density", "cdf", "survival", "qq", "probability",
                "return_level", "rootogram", "residuals" and "likelihood". A single fit has
                "profile", and a batch has "map", "status" and "estimates".
            ax: Axes to draw on, one for each panel. A batch that is given just one has all its
                datasets drawn there.
            options: Those of the kind, such as `level`, `color` and `label`.
        """
        require("matplotlib", "plot")
        from jaxfit.report.plots.choice import plot

        if is_traced(self._estimates):
            raise TypeError("a plot needs a plain fit, not one inside jit or vmap")
        return plot(Subject(self), kind, ax, options)

    def _summary(self) -> Summary:
        kind, leaves = self._kind, jax.tree.leaves(self._estimates)
        if is_traced(leaves) or not all(hasattr(leaf, "__array__") for leaf in leaves):
            return Summary(f"Fit({kind.title}, traced)")
        estimates, legend = jax.tree.map(np.asarray, self._estimates), self._legend
        title, name = heading(legend, kind.title), partial(label, legend)
        found = of_fit(title, kind.layout, estimates, kind.advice, name)
        return found._replace(foot=[*found.foot, *map(str.strip, self._time_notes)])

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("the fit of a single dataset has no length and cannot be indexed")
        return self.shape[0]

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator["Fit"]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, index: Any) -> "Fit":
        len(self)
        index = index if isinstance(index, tuple) else (index,)
        estimates, legend = self._part(index)
        if self._data is None or legend is None:
            return Fit(self._kind, estimates, _labels=legend)
        rows = self._data.places if self._rows is None else self._rows
        return Fit(self._kind, estimates, self._data, np.asarray(rows[index]), legend)
