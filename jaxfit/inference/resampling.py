"""Ways to make replicates of one dataset.

Each scheme takes the dataset and gives a function `draw(rng, count)` of the arrays that change,
with a row for each replicate. It uses its random numbers row by row, so the replicates are the same
however many are drawn at a time.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from jaxfit.inputs.arrays import namespace
from jaxfit.inputs.dataset import present

Arrays = dict[str, Any]
Draw = Callable[[Any, int], Arrays]


class Used:
    """The observations that count. Under a trace their number is unknown, and `places` has more."""

    def __init__(self, points: Arrays) -> None:
        self.mask = present(points)
        self.xp = xp = namespace(self.mask)
        self.size = self.mask.sum()
        self.places = np.flatnonzero(self.mask) if xp is np else xp.argsort(~self.mask)
        self.width = len(self.places)

    def total(self, values: Any) -> Any:
        """The sum of some values, one for each of `places`."""
        return self.xp.where(self.mask[self.places], values, 0).sum()

    def pick(self, rng: Any, count: int, block: int | None = 1) -> Any:
        """For each replicate, indices into `places`, in runs of `block`: by default a cube root."""
        xp, steps = self.xp, np.arange(self.width)
        run = xp.minimum(block or xp.round(self.size ** (1 / 3)).astype(int), self.size)
        runs, choices = -(-self.width // run) if xp is np else self.width, self.size - run + 1
        starts = xp.minimum((rng.random((count, runs)) * choices).astype(int), choices - 1)
        return starts if block == 1 else starts[:, steps // run] + steps % run

    def placed(self, values: Any, original: Any) -> Any:
        """Rows of values for the observations that count. The missing ones stay as they are."""
        if self.xp is np and self.width == len(original):
            return values
        return self.xp.where(self.mask, values[:, self.mask.cumsum() - 1], original)


def cases(points: Arrays, counted: bool, block: int | None = 1) -> Draw:
    """Observations with all that belongs to them. If `counted`, the weights are individuals."""
    used = Used(points)
    if counted and "weights" in points:
        counts = whole_counts(points)[used.places]

        def individuals(rng: Any, count: int) -> Arrays:
            drawn = rng.multinomial(counts.sum(), counts / counts.sum(), count)
            return {"weights": used.placed(drawn, points["weights"])}

        return individuals

    own = {name: array[used.places] for name, array in points.items()}

    def rows(rng: Any, count: int) -> Arrays:
        picks = used.pick(rng, count, block)
        return {name: used.placed(own[name].take(picks), a) for name, a in points.items()}

    return rows


def whole_counts(points: Arrays) -> Any:
    """How many individuals each observation stands for. Under a trace, a fraction makes all NaN."""
    xp = namespace(*points.values())
    counts = xp.where(present(points), points.get("weights", 1), 0)
    if xp is not np:
        return xp.where((counts % 1).any(), np.nan, counts)
    if (counts % 1).any():
        raise ValueError(
            "weights are counts, and must be whole numbers for their individuals to be drawn"
        )
    return counts.astype(np.int64)


class Jackknife:
    """The dataset less one individual, for each. In a long one, less each of some random groups."""

    MOST = 1000

    def __init__(self, points: Arrays, counted: bool) -> None:
        self.points, used = points, Used(points)
        self.counts = whole_counts(points) if counted else used.mask.astype(int)
        self.size = min(used.width, self.MOST)
        self.exact = self.size == used.width
        self.places = used.mask.cumsum() - 1
        if not self.exact:
            self.places = np.random.default_rng(0).permutation(len(used.mask))
        self.weights = self.counts[used.places] if self.exact else np.ones(self.size)
        """How many times each replicate counts."""
        self._target = (
            "weights" if "weights" in points else "y" if "y" in points else next(iter(points))
        )
        self._counted, self._done = counted and "weights" in points, 0

    def __call__(self, rng: Any, count: int) -> Arrays:
        self._done += count
        return self.without(np.arange(self._done - count, self._done))

    def without(self, numbers: Any) -> Arrays:
        """Some of the replicates."""
        groups, xp = numbers[:, None], namespace(self.counts)
        if self.exact:
            removed = (self.places == groups) & (self.counts > 0)
        else:
            removed = (self.counts + (self.places + groups) % self.size) // self.size
        if self._counted:
            return {"weights": self.counts - removed}
        # Both ends of an interval go, or the one that is left would be an error.
        names = {self._target} | ({"lower", "upper"} & self.points.keys())
        return {name: xp.where(removed > 0, np.nan, self.points[name]) for name in names}
