"""The ways in which a study censors its samples."""

import math
from typing import Any, NamedTuple

import numpy as np

from jaxfit.study.worlds import Drawing


class Censoring(NamedTuple):
    """On the right: at each sample's own quantile, or at given `times`."""

    label: Any
    share: float = 0.0
    times: Any = None

    def apply(
        self, y: np.ndarray, ordered: np.ndarray, drawing: Drawing, whole: bool
    ) -> tuple[Any, Any]:
        """What is seen of some samples, and which of that is censored. Counts are `whole`."""
        if self.times is None:
            place = (1 - self.share) * (drawing.n - 1)
            low, high = ordered[:, [math.floor(place)]], ordered[:, [math.ceil(place)]]
            limits = np.where(high > low, low + place % 1 * (high - low), low)
        else:
            limits = drawing.of(self.times, "censor_at")
        limits = np.floor(limits) if whole else limits
        return np.minimum(y, limits), y > limits


def by_shares(shares: list[Any]) -> list[Censoring]:
    shares = [float(share) for share in shares]
    if not all(0 <= share < 1 for share in shares):
        raise ValueError("censoring is a share, from 0 up to but not including 1")
    return [Censoring(share, share) for share in shares]


def by_times(choices: list[Any]) -> list[Censoring]:
    """Each choice is a time, or a sampler of times."""
    return [
        Censoring(f"random {index + 1}" if callable(times) else f"at {times:g}", times=times)
        for index, times in enumerate(choices)
    ]
