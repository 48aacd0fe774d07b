"""From the arguments of a curve fit to its specification."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from jaxfit.curves.model import Formula
from jaxfit.curves.options import Noise
from jaxfit.curves.spec import CurveSpec
from jaxfit.expressions.program import Program
from jaxfit.inputs.arrays import is_traced, namespace
from jaxfit.inputs.datasets import Datasets
from jaxfit.inputs.parameters import Parameters
from jaxfit.inputs.ragged import Ragged, flat


def curve_spec(
    formula: Formula,
    noise: Noise,
    search: bool | None,
    datasets: Datasets,
    parameters: Parameters,
    correlated: bool,
    program: Program,
) -> CurveSpec:
    """That of a batch of curves, whose errors may be `correlated`."""
    predictors, y, layout = (
        predictor_names(datasets.arrays),
        datasets.arrays["y"],
        parameters.layout,
    )
    spec = CurveSpec(
        program,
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
        # For several predictors, the caller's order is as good as any.
        ascending=len(predictors) > 1
        or (bool(parameters.missing) and _ascends(datasets.arrays[predictors[0]])),
        complete=correlated and not is_traced(y) and bool(namespace(y).isfinite(y).all()),
    )
    if search is False and not formula.builtin and spec.guesses:
        lacking = (i for i in spec.missing if i in spec.structure.nonlinear)
        names = ", ".join(repr(layout.names[layout.free[i]]) for i in lacking)
        raise ValueError(f"search=False needs start values for {names}")
    return _first_like(spec)


@lru_cache(maxsize=256)
def _first_like(spec: CurveSpec) -> CurveSpec:
    """An equal specification from an earlier call, which has worked out its strategy already."""
    return spec


def predictor_names(arrays: Mapping[str, Any]) -> tuple[str, ...]:
    """Which of the arrays of a batch of curves are its x."""
    return tuple(name for name in arrays if name not in ("y", "sigma", "weights"))


def _ascends(x: Any) -> bool:
    """Whether a predictor is known to need no sorting."""
    if is_traced(values := flat(x)) or not values.ndim:
        return not values.ndim
    # NaN sorts last, as padding does.
    later = values[..., 1:]
    rises = (later >= values[..., :-1]) | (later != later)
    if isinstance(x, Ragged):
        rises |= np.isin(np.arange(1, len(values)), np.cumsum(x.lengths))
    return bool(rises.all())
