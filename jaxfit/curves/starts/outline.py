"""Datasets prepared for finding start values: in order of x, without spikes, as least squares."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxfit.arrays.backend import Array, barrier, epsilon, on_host, xp
from jaxfit.arrays.columns import Batched, as_float, join, pick, positions, shared, spread, width
from jaxfit.arrays.linalg import diagonal, reciprocal
from jaxfit.arrays.loops import branch, for_each
from jaxfit.arrays.sums import maxima, sums
from jaxfit.curves.curve import Curve, Params

# Candidates are judged on this many of the points at most.
_MOST_POINTS = 1024


class Outline(Batched):
    """Weighted least squares that stands in for any loss while start values are sought.

    Its arrays are in the caller's order. `sort` gives them in order of x, with the missing points
    last, so that a point's neighbours are the nearest ones that count.
    """

    def __init__(self, curve: Curve) -> None:
        self.curve, self.spec, self.used, self.x = curve, curve.spec, curve.used, curve.inputs[0]
        self.by_x = None if curve.spec.ascending else xp.argsort(self.x, axis=0, stable=True)
        (self.count,) = sums([self.used])
        used, index = self.along_x(self.used), positions(curve.length)
        # To close gaps takes a gather for each dataset, which a batch without any is spared.
        self.has_gaps = (used[1:] & ~used[:-1]).any()
        self.sources = branch(
            self.has_gaps,
            lambda: first_above(xp.cumsum(used, 0, dtype=np.int32), index),
            lambda: spread(index, width(used)),
        )
        self.y = curve.y if self.spec.loss == "squared" else self._despiked(curve.y)
        self.centred = curve.keep(self.y - sums([self.y])[0] / self.count)
        self.root = self.weights_for(self.y + 1)
        """The roots of the weights, in units of the largest weighted value."""

    def weights_for(self, mean: Array) -> Array:
        """The roots of the weights. Those of counts depend on their means."""
        curve, root = self.curve, self.curve.root
        if self.spec.errors == "log":
            root = root * reciprocal(self.y)
        elif self.spec.errors == "poisson":
            root = root / xp.sqrt(xp.where(xp.isfinite(mean), mean, self.y + 1))
        if curve.mixing is not None:
            root = curve.keep(root / xp.sqrt(diagonal(curve.data.extras["covariance"])))
        (largest,) = maxima([abs(root * self.y)])
        return barrier(root * barrier(1 / xp.where(largest > 0, largest, 1)))

    def weigh(self, vector: Array) -> Array:
        return self.curve.keep(self.root * vector)

    def residuals(self, params: Params) -> Array:
        return self.weigh(self.curve.values(params) - self.y)

    @property
    def rounding(self) -> Array:
        """The most that the rounding of y can add to a sum of squares."""
        return self.count * epsilon() ** 2

    @property
    def present(self) -> Array:
        """Marks the points that count, once they are sorted."""
        return positions(self.curve.length) < self.count

    def span_of(self, vector: Array, among: Array | None = None) -> tuple[Array, Array]:
        """The least and the greatest value at the points that count, or among some."""
        among = self.used if among is None else among
        low, high = maxima([xp.where(among, -vector, -xp.inf), xp.where(among, vector, -xp.inf)])
        return -low, high

    def along_x(self, vector: Array) -> Array:
        """A vector in order of x, with the missing points in their places."""
        if self.by_x is None:
            return vector
        vector = xp.asarray(vector)
        return vector[self.by_x[:, 0]] if width(self.by_x) == 1 else pick(vector, self.by_x)

    def sort(self, vector: Array) -> Array:
        """A vector in order of x, with zeros for the missing points, which come last."""
        along = spread(self.along_x(vector), width(vector, self.sources, self.by_x))
        closed = branch(self.has_gaps, lambda: pick(along, self.sources), lambda: along)
        return xp.where(self.present, closed, xp.zeros((), closed.dtype))

    def neighbours(self, ordered: Array, offset: int) -> Array:
        """In a sorted vector, each point's neighbour some places on, or itself if there is none."""
        places = positions(len(ordered)) + offset
        return xp.where((places >= 0) & (places < self.count), shifted(ordered, offset), ordered)

    def spacing(self, ordered: Array) -> Array:
        """The stretch of a sorted axis that each point stands for."""
        halves = (self.neighbours(ordered, 1) - self.neighbours(ordered, -1)) / 2
        return xp.where(self.present, halves, 0)

    def spectrum(self, signal: Array, fineness: int) -> tuple[Array, Array]:
        """The Fourier transform of a signal at any x, from the least on, and its frequency step.

        Each point goes to the nearest node of a grid that is `fineness` times as fine as the mean
        spacing, and is exact for even x. The step is at most a quarter of a cycle over the range.
        """
        low, high = self.span_of(self.x)
        spacing = (high - low) / (fineness * xp.maximum(self._grid_steps(), 1))
        nodes = xp.nan_to_num(self.curve.keep(xp.round((self.x - low) * reciprocal(spacing))))
        size = 4 * fineness * len(signal)
        grid = _binned(signal, xp.clip(nodes, 0, size - 1).astype(np.int32), size)
        return xp.fft.rfft(grid).T, 2 * np.pi / (size * spacing)

    def thinned(self) -> "Outline":
        """One point from each of many stretches of x. Uneven picks keep waves from aliasing."""
        curve, data = self.curve, self.curve.data
        if curve.length <= _MOST_POINTS or not self.spec.program.pointwise:
            return self
        jitter = np.random.default_rng(0).random(_MOST_POINTS)
        ranks = shared((np.arange(_MOST_POINTS) + jitter) / _MOST_POINTS) * self.count
        picks = pick(self.sort(positions(curve.length)), ranks.astype(np.int32))
        points = {name: pick(array, picks) for name, array in data.points.items()}
        extras = {name: value for name, value in data.extras.items() if name != "covariance"}
        return Outline(Curve(self.spec, data._replace(points=points, extras=extras)))

    def _grid_steps(self) -> Array:
        """Those from the first point to the last. Only regular gaps make the grid coarser."""
        places = xp.where(self.present, as_float(self.sources), 0)
        steps = self.neighbours(places, 1) - places
        least, _ = self.span_of(steps, steps > 0)
        regular = (xp.round(steps / least) * least == steps).all(0)
        return sums([steps])[0] / xp.where(regular, least, 1)

    def _despiked(self, y: Array) -> Array:
        """Hampel's filter: a value far from the median of five neighbours becomes that median."""
        y, window = self.sort(y), []
        for offset, beyond in ((-2, 4), (-1, 3), (1, -3), (2, -4)):
            # At an end, look further the other way.
            near = self.neighbours(y, offset)
            window.append(xp.where(near == y, self.neighbours(y, beyond), near))
        median = _median_of_five(y, *window)
        scatter = _median_of_five(*(abs(value - median) for value in (y, *window)))
        cleaned = xp.where(abs(y - median) > 5 * scatter, median, y)
        ranks = xp.maximum(xp.cumsum(self.along_x(self.used), 0) - 1, 0)
        if self.by_x is not None:
            ranks = pick(ranks, xp.argsort(self.by_x, axis=0))
        return self.curve.keep(pick(cleaned, ranks))


def shifted(vector: Array, offset: int) -> Array:
    """The values some places on, and zero beyond the ends."""
    ends = xp.zeros_like(vector[: abs(offset)])
    return join([vector[offset:], ends] if offset > 0 else [ends, vector[:offset]])


def first_above(cumulative: Array, targets: Array) -> Array:
    """Where an ascending vector first exceeds each target, or else its last place, by bisection."""
    last = len(cumulative) - 1
    turns = max(last.bit_length(), 1)

    def halve(turn: Any, found: Array) -> Array:
        further = xp.minimum(found + (1 << (turns - 1 - turn)), last)
        return xp.where(pick(cumulative, xp.maximum(further - 1, 0)) <= targets, further, found)

    first = spread(xp.zeros(targets.shape, np.int32), width(cumulative, targets))
    return for_each(turns, halve, first)


def real_nodes(model: Array, params: Sequence[Array], wanted: Sequence[int]) -> list[Array]:
    """The values of some nodes of a `Jet`. A complex one is given as its modulus, with a sign."""
    return [
        abs(node) * xp.sign(node.real + node.imag) if node.dtype.kind == "c" else as_float(node)
        for node in model.nodes(params, wanted)
    ]


def _binned(values: Array, bins: Array, size: int) -> Array:
    """The sums of the values in each bin, with a row for each dataset."""
    count = width(values, bins)
    values, places = spread(values, count).ravel(), (bins + size * np.arange(count)).ravel()
    if on_host():
        return np.bincount(places, values, size * count).reshape(count, size)
    return xp.zeros(size * count, values.dtype).at[places].add(values).reshape(count, size)


def _median_of_five(a: Array, b: Array, c: Array, d: Array, e: Array) -> Array:
    low = xp.maximum(xp.minimum(a, b), xp.minimum(c, d))
    high = xp.minimum(xp.maximum(a, b), xp.maximum(c, d))
    return xp.clip(e, xp.minimum(low, high), xp.maximum(low, high))
