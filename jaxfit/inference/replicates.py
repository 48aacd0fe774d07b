"""Making replicates a block at a time, and fitting each block as one more batch."""

from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from jaxfit.batch.progress import Progress
from jaxfit.batch.rows import bucket
from jaxfit.batch.settings import precision
from jaxfit.curves.call import predictor_names
from jaxfit.fitting.estimates import Estimates
from jaxfit.inference.noise import BY_SIZE, FEW, take_apart, with_noise
from jaxfit.inference.parametric import MOST_INDIVIDUALS, from_distribution, individuals
from jaxfit.inference.resampling import Arrays, Draw, cases
from jaxfit.inference.source import BLOCK, Source
from jaxfit.inputs.arrays import namespace
from jaxfit.inputs.dataset import present
from jaxfit.inputs.datasets import Datasets
from jaxfit.inputs.options import choose

KINDS = ("case", "parametric", "residual", "wild", "block")
# This share of a penalty shrinks nothing that the data determine, but still holds all the rest.
_FAINT = 1e-8


class Plan(NamedTuple):
    """The replicates of one dataset."""

    row: int
    points: Arrays
    draw: Draw
    size: int


class Block(NamedTuple):
    """Some replicates, and their fits."""

    rows: np.ndarray
    """The dataset that each stems from."""
    numbers: np.ndarray
    """Its number among that dataset's replicates."""
    datasets: Datasets
    estimates: Estimates


def choose_kind(source: Source, kind: str | None, block: int | None) -> str:
    """The scheme that was asked for, if it suits the fit, or else the one that suits it best."""
    fit, noise, arrays = source.kind, source.kind.noise, source.datasets.arrays
    correlated, quantile = "covariance" in source.constants, "tau" in source.constants
    obstacles: dict[str, dict[str, Any]] = {
        "case": {
            "errors that are correlated": correlated,
            "a function of the whole dataset": not fit.pointwise,
        },
        "parametric": {
            "a likelihood of your own": fit.likelihood,
            "this loss": noise and noise.loss != "squared",
        },
        "residual": {"anything but a curve": not noise, "counts": fit.counts},
        "wild": {"anything but a curve": not noise, "counts": fit.counts, "a quantile": quantile},
        "block": {"counts": fit.counts or (not noise and "weights" in arrays)},
    }
    suited = [name for name in KINDS if not any(obstacles[name].values())]
    longest = source.datasets.longest
    sizes = longest if source.traced else source.estimates.statistics["n_obs"]
    if block is not None and (kind != "block" or block not in range(1, longest)):
        raise ValueError(
            f'block is the length of the runs of kind="block", from 1 to {longest - 1}'
        )
    if kind is None:
        # A few independent residuals carry most of a correlated series, so signs are not enough.
        modelled = correlated or (noise and not fit.estimates_noise)
        if not modelled and "wild" in suited:
            return _kind_for_sizes(source)
        usual = ("parametric", "residual") if modelled else ("case", "residual")
        kind = next((name for name in usual if name in suited), "case")
    for obstacle, holds in obstacles[choose("kind", kind, KINDS)].items():
        if holds:
            raise ValueError(f"kind={kind!r} does not suit {obstacle}. This fit takes {suited}.")
    if fit.sample and kind == "parametric" and np.max(sizes, initial=0) > MOST_INDIVIDUALS:
        raise ValueError('the counts stand for too many individuals to draw them: use kind="case"')
    return kind


def lacks_order(source: Source) -> bool:
    """Whether a curve has several predictors, and some dataset's rows are sorted by none."""
    names = predictor_names(source.datasets.arrays)
    if source.traced or not source.kind.curve or not source.kind.pointwise or len(names) == 1:
        return False

    def is_sorted(points: Arrays) -> bool:
        steps = (np.diff(points[name][present(points)]) for name in names)
        return any((step < 0).any() != (step > 0).any() for step in steps)

    return not all(is_sorted(source.points(row)) for row in np.flatnonzero(source.found))


def _kind_for_sizes(source: Source) -> str:
    """`BY_SIZE`, or the one kind that it is known to come to for every dataset."""
    if source.traced:
        return "residual" if source.datasets.longest < FEW else BY_SIZE
    few = source.estimates.statistics["n_obs"][source.found] < FEW
    return "residual" if few.all() else BY_SIZE if few.any() else "wild"


def population(source: Source, kind: str) -> Source:
    """The fits that replicates are drawn around: for penalised ones, those without the shrinkage.

    Each replicate is fitted with the penalty, and would otherwise be shrunk twice.
    """
    fit, own = source.kind, source.estimates
    resamples = kind == "case" or (kind == "block" and not fit.curve)
    if resamples or not (fit.tuning and fit.tuning.penalised):
        return source
    rows = np.arange(len(own.status))
    call = source.call(rows, source.repeated(rows))
    call = call._replace(tuning=call.tuning and replace(call.tuning, strength=_FAINT))
    with nullcontext() if source.traced else precision(source.dtype):
        if source.traced:
            free = call.solve_in_trace()
        else:
            free = call.solve_on_host(source.dtype, Progress(0, False))
    # A descent that never moved reports NaN. One without an optimum still ends near the data.
    xp = namespace(free.values)
    moved = xp.isfinite(free.values).all(axis=-1)
    values = xp.where(moved[:, None], free.values, own.values)
    statistics = dict(own.statistics)
    if fit.curve:
        statistics["rss"] = xp.where(moved, free.statistics["rss"], statistics["rss"])
    return replace(source, estimates=own._replace(values=values, statistics=statistics))


def plans(source: Source, kind: str, count: int, block: int | None) -> Iterator[Plan]:
    """A plan for each dataset that has been fitted."""
    source = population(source, kind)
    fit, rows = source.kind, np.flatnonzero(source.found)
    size = max(BLOCK // max(source.datasets.longest, 1), 1)
    for some in np.split(rows, range(size, len(rows), size)) if len(rows) else ():
        parts = take_apart(source, some) if fit.curve and kind != "case" else None
        for index, row in enumerate(some.tolist()):
            points = source.points(row)
            points = individuals(points) if fit.sample and kind == "parametric" else points
            draw = scheme_for(source, row, points, parts and parts[index], kind, block)
            yield Plan(row, points, draw, count)


def scheme_for(
    source: Source, row: Any, points: Arrays, parts: Any, kind: str, block: int | None
) -> Draw:
    """How to draw the replicates of one dataset. A curve needs its `parts`, except for "case"."""
    fit = source.kind
    if parts:
        return with_noise(source, row, points, parts, kind, block)
    if fit.sample and kind == "parametric":
        return from_distribution(fit.sample, source.estimates.values[row], points)
    return cases(points, fit.curve is None, block if kind == "block" else 1)


def fit_replicates(
    source: Source, planned: Iterator[Plan], entropy: Any, bar: Progress
) -> Iterator[Block]:
    """Fit all the replicates. Each dataset has a stream of random numbers to itself."""
    paddable = source.kind.pointwise and "covariance" not in source.constants
    filling: _Filling | None = None
    for plan in planned:
        rng, done = np.random.default_rng([*entropy, plan.row]), 0
        width = len(next(iter(plan.points.values())))
        if paddable:
            # The shorter datasets of a ragged batch are padded more, so that they share blocks.
            width = bucket(width, BLOCK if width == source.datasets.longest else 0)
        while done < plan.size:
            if filling and (filling.width != width or not filling.room):
                yield filling.fit(source, bar)
                filling = None
            filling = filling or _Filling(width)
            count = min(plan.size - done, filling.room)
            filling.add(plan, done + np.arange(count), plan.draw(rng, count))
            done += count
    if filling:
        yield filling.fit(source, bar)


class _Filling:
    """A block that is being filled."""

    def __init__(self, width: int) -> None:
        self.width, self.room = width, max(BLOCK // width, 1)
        self.pieces: list[tuple[Plan, np.ndarray, Arrays]] = []

    def add(self, plan: Plan, numbers: np.ndarray, changed: Arrays) -> None:
        self.pieces.append((plan, numbers, plan.points | changed))
        self.room -= len(numbers)

    def fit(self, source: Source, bar: Progress) -> Block:
        rows = np.concatenate([np.full(len(numbers), plan.row) for plan, numbers, _ in self.pieces])
        arrays = {name: self._joined(name, len(rows)) for name in self.pieces[0][2]}
        datasets = Datasets(arrays, rows.shape, np.array(self.width))
        numbers = np.concatenate([piece[1] for piece in self.pieces])
        return Block(rows, numbers, datasets, source.refit(rows, datasets, bar))

    def _joined(self, name: str, count: int) -> np.ndarray:
        parts = [piece[2][name] for piece in self.pieces]
        shared = all(p.ndim == 1 and np.array_equal(p, parts[0], equal_nan=True) for p in parts)
        if len(parts) == 1 and parts[0].shape[-1] == self.width:
            return parts[0]
        whole, first = np.empty((1 if shared else count, self.width)), 0
        for (_, numbers, _), part in zip(self.pieces[: 1 if shared else None], parts, strict=False):
            rows = slice(first, first := first + len(numbers))
            whole[rows, : part.shape[-1]], whole[rows, part.shape[-1] :] = part, np.nan
        return whole
