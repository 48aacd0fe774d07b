"""The job for a batch of curves."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from jaxfit.batch.job import Job
from jaxfit.batch.rows import Rows
from jaxfit.curves.curve import Setting
from jaxfit.curves.description import CurveFit
from jaxfit.curves.model import Formula
from jaxfit.curves.options import Noise
from jaxfit.curves.strategy import SCOUTS
from jaxfit.expressions.program import Traced
from jaxfit.inputs.arrays import is_traced, namespace
from jaxfit.inputs.dataset import make_job
from jaxfit.inputs.datasets import Datasets, Group
from jaxfit.inputs.parameters import Parameters


def curve_job(
    formula: Formula,
    noise: Noise,
    search: bool | None,
    datasets: Datasets,
    parameters: Parameters,
    extras: Mapping[str, Any],
    group: Group,
    traced: Traced,
    dtype: Any,
) -> Job:
    """The job for one group of a batch of curves."""
    predictors = predictor_names(datasets.arrays)
    setting = Setting(
        traced.program,
        parameters.layout,
        predictors,
        formula.builtin,
        noise.loss,
        noise.errors,
        noise.y_power,
        bool(noise.absolute_sigma) or noise.errors == "poisson",
        noise.stderr,
        started=parameters.started,
        missing=parameters.missing,
    )
    if setting.guesses:
        if search is False and not formula.builtin:
            names = [
                parameters.layout.names[parameters.layout.free[i]]
                for i in setting.missing
                if i in setting.structure.nonlinear
            ]
            raise ValueError(f"search=False needs start values for {', '.join(map(repr, names))}")
        shares = not any(isinstance(group.points[name], Rows) for name in predictors)
        # A caller's vmap makes a batch of one dataset, and a concrete x is then common to all.
        shares |= (
            is_traced(datasets.arrays)
            and group.count == 1
            and not is_traced(datasets.only(predictors).arrays)
        )
        shares &= parameters.fixed.ndim == 1 and not setting.started
        shares &= parameters.box is None or all(end.ndim == 1 for end in parameters.box)
        setting = replace(setting, ascending=_ascends(group.points, predictors), shared=shares)
    description = CurveFit(setting, parameters.box is not None, search)
    y = datasets.arrays["y"]
    if (
        "covariance" in extras
        and not description.direct
        and not is_traced(y)
        and namespace(y).isfinite(y).all()
    ):
        # With nothing missing, one factor of the covariance serves every dataset.
        description = replace(description, setting=replace(setting, complete=True))
    job = make_job(description, group, datasets.shape, parameters, traced.consts, dtype, extras)
    if setting.guesses and not formula.builtin and not search and group.count > 1:
        job.data.extras["exemplars"] = np.zeros(
            (SCOUTS[setting.shared], len(setting.structure.nonlinear)), dtype
        )
    if "covariance" in extras and extras["covariance"].ndim > 2:
        # Each dataset brings a whole matrix into its tile.
        return replace(job, effort=max(group.width // 16, 1))
    # Above all for convolution, whose cost in XLA grows as the square of the tile.
    return job if traced.program.pointwise else replace(job, effort=16)


def predictor_names(arrays: Mapping[str, Any]) -> tuple[str, ...]:
    """Which of the arrays of a batch of curves are its x."""
    return tuple(name for name in arrays if name not in ("y", "sigma", "weights"))


def guesses_in_order(datasets: Datasets, parameters: Parameters) -> bool:
    """Whether there is a start to be guessed, from an x that needs no sorting."""
    return bool(parameters.missing) and _ascends(datasets.arrays, predictor_names(datasets.arrays))


def _ascends(points: Mapping[str, Any], predictors: tuple[str, ...]) -> bool:
    """Whether x is known to need no sorting. For several, the caller's order is as good as any."""
    if len(predictors) > 1:
        return True
    x = points[predictors[0]]
    array = x.array if isinstance(x, Rows) else x
    if isinstance(array, jax.core.Tracer):
        return False
    array = array if array.ndim else array[None]
    # NaN sorts last, as padding does.
    later = array[..., 1:]
    return bool(((later >= array[..., :-1]) | (later != later)).all())
