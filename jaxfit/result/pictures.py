"""How results show themselves: as text, as HTML in a notebook, and in plots."""

from functools import partial
from typing import Any

import jax
import numpy as np

from jaxfit.inputs.arrays import is_traced
from jaxfit.inputs.options import require
from jaxfit.report.html import as_html
from jaxfit.report.naming import heading, label
from jaxfit.report.subject import Subject
from jaxfit.report.summaries import Summary, of_bootstrap, of_fit
from jaxfit.report.text import as_text
from jaxfit.result.base import Estimated


class Pictured(Estimated):
    """The part of `Fit` that shows it."""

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

    def __repr__(self) -> str:
        return as_text(_summary(self))

    def _repr_html_(self) -> str:
        return as_html(_summary(self))


class PicturedBootstrap:
    """The part of `Bootstrap` that shows it."""

    def plot(
        self: Any,
        ax: Any = None,
        *,
        parameters: Any = None,
        level: float = 0.95,
        method: str | None = None,
        dataset: Any = None,
        bins: Any = None,
    ) -> Any:
        """Draw each parameter's replicates with its estimate and interval, and return the axes.

        `level` and `method` are those of `confint`. A batch has a row of panels for each dataset,
        or for those at the index `dataset`.
        """
        require("matplotlib", "plot")
        from jaxfit.report.plots.spread import bootstrap

        return bootstrap(Subject(self.fit), self, ax, parameters, level, method, dataset, bins)

    def __repr__(self) -> str:
        return as_text(_bootstrap_summary(self))

    def _repr_html_(self) -> str:
        return as_html(_bootstrap_summary(self))


def _summary(fit: Any) -> Summary:
    kind, leaves = fit._kind, jax.tree.leaves(fit._estimates)
    if is_traced(leaves) or not all(hasattr(leaf, "__array__") for leaf in leaves):
        return Summary(f"Fit({kind.title}, traced)")
    estimates = jax.tree.map(np.asarray, fit._estimates)
    legend = fit._legend
    title, name = heading(legend, kind.title), partial(label, legend)
    found = of_fit(title, kind.layout, estimates, kind.advice, name)
    return found._replace(foot=[*found.foot, *map(str.strip, fit._time_notes)])


def _bootstrap_summary(boot: Any) -> Summary:
    if is_traced(boot):
        return Summary(f"Bootstrap({boot.fit._kind.title}, traced)")
    boot = jax.tree.map(np.asarray, boot) if boot.fit._data is None else boot
    fit = boot.fit
    figures = boot._flat(fit._usable_values), *boot._bias_and_stderr
    title = heading(fit._legend, fit._kind.title)
    return of_bootstrap(title, boot.kind, fit.names, boot.status, figures, boot._remedy)
