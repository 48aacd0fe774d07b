"""The job for a batch of curves."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import jax

from jaxfit.batch.job import Job
from jaxfit.batch.rows import Rows
from jaxfit.curves.model import Formula
from jaxfit.curves.options import Noise
from jaxfit.curves.spec import CurveSpec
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
    y, layout = datasets.arrays["y"], parameters.layout
    spec = CurveSpec(
        traced.program,
        layout.anonymous,
        predictors,
        formula.builtins,
        noise.loss,
        noise.errors,
        noise.y_power,
        bool(noise.absolute_sigma) or noise.errors == "poisson",
        noise.stderr,
        parameters.started,
        parameters.missing,
        parameters.box is not None,
        search,
        ascending=bool(parameters.missing) and _ascends(group.points, predictors),
        complete="covariance" in extras
        and not is_traced(y)
        and bool(namespace(y).isfinite(y).all()),
    )
    if spec.guesses and search is False and not formula.builtin:
        lacking = (i for i in spec.missing if i in spec.structure.nonlinear)
        names = ", ".join(repr(layout.names[layout.free[i]]) for i in lacking)
        raise ValueError(f"search=False needs start values for {names}")
    job = make_job(spec, group, datasets.shape, parameters, traced.consts, dtype, extras)
    if "covariance" in extras and extras["covariance"].ndim > 2:
        # Each dataset brings a whole matrix into its tile.
        return replace(job, effort=max(group.width // 16, 1))
    # Above all for convolution, whose cost in XLA grows as the square of the tile.
    return job if traced.program.pointwise else replace(job, effort=16)


def predictor_names(arrays: Mapping[str, Any]) -> tuple[str, ...]:
    """Which of the arrays of a batch of curves are its x."""
    return tuple(name for name in arrays if name not in ("y", "sigma", "weights"))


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
