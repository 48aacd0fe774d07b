"""`pcov` and `infodict` by scipy's formulas, which differ from ours at bounds and under a loss."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxfit.adapters.scipy.data import Data
from jaxfit.adapters.scipy.losses import Loss
from jaxfit.adapters.scipy.options import Options
from jaxfit.adapters.scipy.solve import Outcome
from jaxfit.curves.call import predictor_names
from jaxfit.expressions.derivatives import jacobian
from jaxfit.expressions.program import Program
from jaxfit.inference.source import BLOCK
from jaxfit.inputs.mapping import map_datasets
from jaxfit.result import Fit
from jaxfit.solver.status import Status

_EPSILON = np.finfo(float).eps


def covariance_of(outcome: Outcome, data: Data, options: Options, absolute: bool) -> np.ndarray:
    """Infinite where there is none, and NaN where there is no fit."""
    fit, status = outcome.fit, outcome.status
    pcov, cost = np.array(fit.cov), np.array(fit.objective)
    redone = status <= Status.AT_BOUND if options.loss else status == Status.AT_BOUND.value
    for index, own, part in _blocks(redone, fit, data) if redone.any() else ():
        pcov[index], cost[index] = _linearized(own, part, options.loss)
    if not absolute:
        count = data.length if data.counted is True else data.counted.sum(axis=-1)
        spare = np.where(count > options.size, count - options.size, np.nan)
        pcov *= (cost / spare)[..., None, None]
    if not np.isfinite(pcov).all():
        pcov[~np.isfinite(pcov).all(axis=(-2, -1))] = np.inf
    pcov[~outcome.found] = np.nan
    return pcov


def residuals_of(outcome: Outcome, data: Data) -> np.ndarray:
    """The curves less the data, over the errors. NaN where there is no point, or no fit."""
    found = np.full(data.y.shape, np.nan)
    for index, fit, part in _blocks(outcome.found, outcome.fit, data):
        found[index] = np.where(part.counted, -part.residuals(fit), np.nan)
    return found


def factors_of(fit: Fit, data: Data, residuals: np.ndarray) -> dict[str, np.ndarray]:
    """The pivoted QR factors of one dataset's Jacobian, as MINPACK lays them out."""
    from scipy.linalg import qr  # Imported late, as few calls need it.

    slopes = _slopes(fit, data)
    basis, upper, order = qr(slopes, mode="economic", pivoting=True, check_finite=False)
    packed = np.pad(upper, [(0, data.length - len(upper)), (0, 0)])
    return {"fjac": packed.T, "ipvt": order, "qtf": np.nan_to_num(residuals) @ basis}


def _blocks(chosen: np.ndarray, fit: Fit, data: Data) -> Iterator[tuple]:
    """The index, fit and data of the chosen datasets, a few at a time to bound the memory."""
    places = np.argwhere(chosen)
    size = max(BLOCK // data.length ** (1 if data.covariance is None else 2), 1)
    for first in range(0, len(places), size):
        index = tuple(places[first : first + size].T)
        yield (index, fit[index], data.take(index)) if index else (index, fit, data)


def _linearized(fit: Fit, data: Data, loss: Loss | None) -> tuple[np.ndarray, Any]:
    """The inverse of the Gauss-Newton curvature, and the sum of the losses."""
    slopes = _slopes(fit, data)
    if loss is None:
        return _inverse_gram(slopes), fit.objective
    residuals = data.residuals(fit)
    roots = np.sqrt(np.maximum(loss.at("curvature", residuals), _EPSILON))
    cost = np.sum(loss.at("value", residuals), axis=-1, where=data.counted) * loss.scale**2
    return _inverse_gram(roots[..., None] * slopes), cost


def _inverse_gram(columns: np.ndarray) -> np.ndarray:
    """The inverse of J'J, without forming it. NaN where J lacks full rank."""
    with np.errstate(all="ignore"):
        upper = np.linalg.qr(np.where(np.isfinite(columns), columns, np.nan), mode="r")
        pivots = np.abs(np.diagonal(upper, axis1=-2, axis2=-1)) / np.linalg.norm(upper, axis=-2)
        regular = (pivots > _EPSILON * columns.shape[-2]).all(axis=-1)[..., None, None]
        root = np.linalg.inv(np.where(regular, upper, np.eye(columns.shape[-1])))
        return np.where(regular, root @ root.mT, np.nan)


@dataclass(frozen=True)
class _Slopes:
    program: Program
    predictors: tuple[str, ...]

    def __call__(self, points: dict[str, Array], params: Array, consts: tuple) -> Array:
        model = self.program.bind([points[name] for name in self.predictors], consts)
        return jnp.stack(jacobian(model, params, self.program.reverse_only)[1], axis=-1)


def _slopes(fit: Fit, data: Data) -> np.ndarray:
    """The Jacobian of the weighted residuals, of shape (..., points, parameters)."""
    (program, consts, _), datasets = fit._curve("pcov").traced, fit._datasets("pcov")
    predictors = predictor_names(datasets.arrays)
    slopes = map_datasets(
        _Slopes(program, predictors),
        datasets.only(predictors),
        fit._estimates.values,
        consts,
        per_point=True,
        paddable=program.pointwise,
    )
    return data.whiten(slopes)
