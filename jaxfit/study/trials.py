"""Drawing and fitting the replicates of a study, a block at a time."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxfit.batch.progress import Progress
from jaxfit.batch.rows import bucket
from jaxfit.inference.source import BLOCK
from jaxfit.result.warning import quietly
from jaxfit.study.censoring import Censoring
from jaxfit.study.figures import summarise
from jaxfit.study.worlds import Drawing


class _Outcome(NamedTuple):
    """That of one scenario, for some replicates, which are on the last axis."""

    estimates: dict[str, np.ndarray]
    ends: dict[str, np.ndarray]
    status: np.ndarray
    censored: np.ndarray


@dataclass(frozen=True)
class Trials:
    """A checked study. A scenario is one scheme of censoring with one method."""

    world: Any
    truth: Mapping[str, float]
    schemes: list[Censoring]
    methods: Mapping[str, Mapping[str, Any]]
    replicates: int
    level: float
    interval: str

    def rows(self, n: int, width: int, rng: np.random.Generator, bar: Progress) -> Iterator[dict]:
        """The figures of every scenario, for datasets of n observations padded to a width."""
        blocks = -(-self.replicates * width // BLOCK)
        # All the blocks have one shape, and the last is cut short after its fit.
        each = max(-(-self.replicates // blocks), 2)
        counts = [min(each, self.replicates - first) for first in range(0, self.replicates, each)]
        drawing = Drawing(rng, (each, width), n)
        found = [list(self._outcomes(drawing, count, bar)) for count in counts]
        scenarios = itertools.product(self.schemes, self.methods)
        for (scheme, method), parts in zip(scenarios, zip(*found, strict=True), strict=True):
            for figures in self._figures(parts):
                yield {"n": n, "censoring": scheme.label, "method": method} | figures

    def _outcomes(self, drawing: Drawing, count: int, bar: Progress) -> Iterator[_Outcome]:
        """Those of the scenarios in turn, all on the same new block of datasets."""
        data, y = self.world.draw(drawing)
        censors = any(scheme.label for scheme in self.schemes)
        ordered = np.sort(y) if censors else y
        for scheme in self.schemes:
            seen, censored = y, np.zeros((count, 1), bool)
            if censors:
                whole = self.world.family.values.discrete
                seen, censored = scheme.apply(y, ordered, drawing, whole)
            # With a mask throughout, all the shares use the same compiled code.
            masks = {"right_censored": censored} if censors else {}
            shares = np.count_nonzero(censored[:count], axis=1) / drawing.n
            for options in self.methods.values():
                with quietly():
                    fit = self.world.fit(data, seen, {**masks, **options, "progress": False})[
                        :count
                    ]
                    ends = fit.confint(self.level, self.interval)
                free = [fit.names[slot] for slot in fit._kind.layout.free]
                estimates = {name: fit.params[name] for name in free}
                yield _Outcome(estimates, {k: np.array(ends[k]) for k in free}, fit.status, shares)
                bar.add(count)

    def _figures(self, parts: Iterable[_Outcome]) -> list[dict]:
        whole = jax.tree.map(lambda *arrays: np.concatenate(arrays, axis=-1), *parts)
        return [
            {"parameter": name}
            | summarise(value, whole.estimates[name], whole.ends[name], whole.status)
            | {"censored": whole.censored.mean()}
            for name, value in self.truth.items()
            if name in whole.estimates
        ]


def padded_width(size: int, largest: int, replicates: int) -> int:
    """Few widths for many sizes: the largest's, halved for as long as the size fits."""
    width = bucket(largest, replicates)
    while size <= width // 2 and width > 64:
        width //= 2
    return bucket(width, replicates)
