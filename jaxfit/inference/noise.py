"""Replicates of a curve: the fitted values plus new noise."""

from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from jaxfit.arrays.backend import xp
from jaxfit.arrays.linalg import factorize
from jaxfit.arrays.sums import sums, total
from jaxfit.batch.job import Purpose, Spec
from jaxfit.batch.runner import map_rows
from jaxfit.batch.settings import precision
from jaxfit.batch.stacked import map_traced
from jaxfit.batch.tiles import Columnwise
from jaxfit.curves.call import predictor_names
from jaxfit.inference.resampling import Arrays, Draw, Used
from jaxfit.inference.source import Source
from jaxfit.inputs.dataset import Dataset
from jaxfit.solver.penalty import unpenalised

BY_SIZE = "residual or wild"
"""The kind that is "residual" for a dataset of under `FEW` points, and "wild" for any other."""
# With fewer points than this, a parameter may rest on one or two residuals, which say little of the
# noise there. Pooling them all covers better.
FEW = 50


class Parts(NamedTuple):
    """A fitted dataset taken apart."""

    fitted: Any
    """On the scale where the errors add."""
    root: Any
    """The roots of the weights."""
    residuals: Any
    """Made independent and alike, and enlarged by as much as fitting has shrunk them."""


@dataclass(frozen=True)
class _TakeApart(Columnwise):
    spec: Spec
    purpose: Purpose

    def __call__(self, data: Dataset) -> Parts:  # type: ignore[override]
        curve = unpenalised(self.spec.objective(data, self.purpose)).curve
        fitted, *columns = curve.linked(data.start, 1)
        residuals = curve.whiten(curve.target - fitted)
        basis = factorize(list(map(curve.whiten, columns)), residuals)[0][:-1]
        # One less the leverage: the share of its noise that a point's residual still shows.
        slack = 1 - total(xp.square(basis))
        # A point that the curve must pass through shows none of its noise; the others' stands in.
        squares, spare = sums([xp.square(residuals), curve.keep(slack)])
        pooled = xp.sqrt(squares / xp.maximum(spare, 1))
        enlarged = xp.where(slack > 1e-6, residuals / xp.sqrt(xp.maximum(slack, 1e-6)), pooled)
        return Parts(fitted, curve.root, enlarged)


def take_apart(source: Source, rows: np.ndarray) -> Any:
    """The `Parts` of some datasets: a list of them, or under a trace, stacked."""
    call = source.call(rows, source.repeated(rows))
    found: dict[int, Parts] = {}
    with nullcontext() if source.traced else precision(source.dtype):
        for group, job in call.jobs(source.dtype):
            function = _TakeApart(job.spec, Purpose.DERIVATIVE if source.traced else Purpose.FIT)
            work = function, (job.data,), job.count, job.row_bytes
            if source.traced:
                return map_traced(*work)
            places = range(len(rows)) if group.rows is None else group.rows.tolist()
            found |= dict(zip(places, map(Parts, *map_rows(*work)), strict=True))
    return [found[place] for place in range(len(rows))]


def with_noise(
    source: Source, row: int, points: Arrays, parts: Parts, kind: str, block: int | None
) -> Draw:
    """The "residual", "wild", "block" or "parametric" scheme, or `BY_SIZE`."""
    noise, used = source.kind.noise, Used(points)
    assert noise is not None
    xp, places = used.xp, used.places
    fitted, root, residuals = (xp.asarray(part, float)[places] for part in parts)
    real, covariance, colour = used.mask[places], source.constants_of(row).get("covariance"), None
    if covariance is not None:
        own = covariance[places[:, None], places]
        colour = xp.linalg.cholesky(xp.where(real & real[:, None], own, xp.eye(used.width))).T
    # A curve through a quantile must stay that quantile of the noise.
    centred = residuals - used.total(residuals) / used.size * (noise.loss == "squared")
    statistics = {name: array[row] for name, array in source.estimates.statistics.items()}
    sd, root = xp.sqrt(source.kind.variance(statistics)), xp.where(real, root, 1)
    if kind == BY_SIZE and xp is np:
        kind = "residual" if used.size < FEW else "wild"
    order = _series_order(source, points, used, residuals) if kind == "block" else None

    def errors(rng: Any, count: int, kind: str) -> np.ndarray:
        if kind == BY_SIZE:
            few, many = (errors(rng, count, each) for each in ("residual", "wild"))
            return xp.where(used.size < FEW, few, many)
        if kind == "parametric":
            return sd * rng.standard_normal((count, used.width))
        if kind == "wild":
            return xp.copysign(residuals, rng.random((count, used.width)) - 0.5)
        if order is None:
            return centred[used.pick(rng, count)]
        return centred[order][used.pick(rng, count, block)][:, xp.argsort(order)]

    def draw(rng: Any, count: int) -> Arrays:
        if source.kind.counts:
            y = rng.poisson(xp.maximum(fitted, 0) * root**2, (count, used.width)) / root**2
        else:
            added = errors(rng, count, kind)
            y = fitted + (added / root if colour is None else added @ colour)
        return {"y": used.placed(xp.exp(y) if noise.errors == "log" else y, points["y"])}

    return draw


def _series_order(source: Source, points: Arrays, used: Used, residuals: Any) -> Any:
    """Indices into `used.places`, in order of x if there is just one and the model is pointwise."""
    xp, names = used.xp, predictor_names(points)
    if len(names) > 1 or not source.kind.pointwise:
        return xp.arange(used.width)
    # Points with one x are shuffled by the digits of their residuals. To sort them by value would
    # make neighbours alike, and to leave them would make the result depend on the order of rows.
    spread = xp.sqrt(used.total(residuals**2))
    digits = 1e4 * residuals / xp.where(spread > 0, spread, 1) % 1
    return xp.lexsort((digits, points[names[0]][used.places], ~used.mask[used.places]))
