"""A sample as the plots need it: its steps, their plotting positions, and its truncation."""

from typing import Any, NamedTuple

import numpy as np

from jaxfit.distributions.call import read_position
from jaxfit.distributions.observations import HIGH, LOW, given_ends
from jaxfit.inference.empirical import turnbull
from jaxfit.report.subject import Subject

# Less than this share of one observation is what an iteration has left of nothing.
_TRACE = 1e-2


class Steps(NamedTuple):
    """An empirical distribution. It rises by `mass` to `cdf`, somewhere from `start` to `x`."""

    name: str
    start: np.ndarray
    x: np.ndarray
    cdf: np.ndarray
    mass: np.ndarray
    """Zero where all the observations are censored."""
    censored: np.ndarray
    """Whether any is."""

    @classmethod
    def of(cls, subject: Subject) -> "Steps":
        if not has_steps(subject):
            raise ValueError(
                "the observations differ in their covariates, trials or truncation, so there is "
                'no one distribution to draw: use plot("residuals")'
            )
        if censoring(subject) == "between":
            return cls._of_intervals(subject)
        found, (lower, upper) = subject.fit.empirical(), given_ends(subject.points)
        known = np.isfinite(found.x)
        x, first = np.unique(found.x[known], return_index=True)
        cdf, exact = found.cdf[known][first], lower == upper
        mass = np.diff(cdf, prepend=0) * np.isin(x, lower[exact])
        if not is_discrete(subject) and mass[0] > 0:
            # What is censored at the lowest value lies below it, and is no part of that step.
            weights = subject.points.get("weights", 1) * (upper == x[0])
            mass[0] *= (weights * exact).sum() / weights.sum()
        name = "empirical" if exact.all() else "Kaplan-Meier"
        return cls(name, x, x, cdf, mass, np.isin(x, [lower[~exact], upper[~exact]]))

    @classmethod
    def _of_intervals(cls, subject: Subject) -> "Steps":
        lower, upper = given_ends(subject.points)
        start, x, mass = turnbull(lower, upper, subject.points.get("weights", np.ones(len(lower))))
        (low, high), cdf = _limits(subject), np.minimum(np.cumsum(mass), 1)
        start, x = np.clip([start, x], low, high)
        # What lies in an open interval has no place on an axis. Only the level next to it has.
        cdf, mass = cdf - mass * np.isinf(x), mass * np.isfinite(x - start)
        start, x = np.where(np.isinf(start), x, start), np.where(np.isinf(x), start, x)
        return cls("Turnbull", start, x, cdf, mass, np.zeros(len(x), bool))

    def masses(self, edges: np.ndarray) -> np.ndarray:
        """The probability in each bin, with that of an interval spread evenly over it."""
        wide = self.start < self.x
        found = np.histogram(self.x[~wide], edges, weights=self.mass[~wide])[0]
        if not wide.any():
            return found
        levels = np.cumsum(self.mass[wide])
        at = np.ravel([self.start[wide], self.x[wide]], "F")
        corners = np.ravel([levels - self.mass[wide], levels], "F")
        return found + np.diff(np.interp(edges, at, corners))


def censoring(subject: Subject) -> str | None:
    """ "left" or "right" if all of it is on that side, else "between", or None without any."""
    lower, upper = given_ends(subject.points)
    sides = {None: lower > upper, "right": upper == np.inf, "left": lower == -np.inf}
    return next((k for k, side in sides.items() if (side == (lower < upper)).all()), "between")


def uneven(subject: Subject) -> set[str]:
    """The ends of the truncation that differ among the observations."""
    return {k for k, a in subject.points.items() if k in (LOW, HIGH) and (a != a[:1]).any()}


def has_steps(subject: Subject) -> bool:
    """Whether the observations have one distribution, and it can be estimated without a family."""
    allowed = {"left": {HIGH}, "between": set()}.get(censoring(subject) or "", {LOW})
    return not subject.sample.varies and uneven(subject) <= allowed


class Window(NamedTuple):
    """The fitted distribution within the truncation, where the empirical one estimates it."""

    fit: Any
    low: float
    high: float

    @classmethod
    def of(cls, subject: Subject) -> "Window":
        low, high = (subject.points.get(k, end) for k, end in ((LOW, -np.inf), (HIGH, np.inf)))
        return cls(subject.fit, np.min(low, initial=np.inf), np.max(high, initial=-np.inf))

    def between(self, lower: Any, upper: Any) -> np.ndarray:
        """The probability of (lower, upper], given that of the window."""
        ends = (np.clip(end, self.low, self.high) for end in (lower, upper))
        return self._mass(*ends) / self._mass(self.low, self.high)

    def pdf(self, x: np.ndarray) -> np.ndarray:
        inside = (x >= self.low) & (x <= self.high)
        return np.where(inside, self.fit.pdf(x), np.nan) / self._mass(self.low, self.high)

    def widened(self, p: np.ndarray) -> np.ndarray:
        """Probabilities within the window, as ones of the whole distribution."""
        below = 0 if self.low == -np.inf else self.fit.cdf(self.low)
        above = 1 if self.high == np.inf else self.fit.cdf(self.high)
        return below + p * (above - below)

    def _mass(self, lower: Any, upper: Any) -> np.ndarray:
        # The smaller tails keep their digits.
        fit, below = self.fit, self.fit.cdf(lower)
        return np.where(below < 0.5, fit.cdf(upper) - below, fit.sf(lower) - fit.sf(upper))


def ranked(subject: Subject, positions: Any) -> tuple[np.ndarray, np.ndarray]:
    """The exact values and the ends of intervals, with the probabilities at which to plot them.

    The middle of a step gives a rank: for a complete sample the plain one, for ties their mean.
    """
    steps, n, setting = Steps.of(subject), subject.fit.n_obs, subject.sample.setting
    own = positions is None and setting.method in ("probability_plot", "cdf")
    a = setting.position if own else read_position(positions, "cdf")
    rank = n * (steps.cdf - steps.mass / 2) + 0.5
    p = np.where(steps.start < steps.x, steps.cdf, (rank - a) / (n + 1 - 2 * a))
    shown = (steps.mass > _TRACE / n) & (p < 1 - _TRACE / n)
    return steps.x[shown], Window.of(subject).widened(p[shown])


def is_discrete(subject: Subject) -> bool:
    return subject.sample.setting.structure.family.values.discrete


def span(subject: Subject, low: float, high: float) -> np.ndarray:
    """A grid a little wider than a range, within the family's values and the truncation."""
    margin = 0.06 * (high - low or abs(high) or 1)
    low, high = np.clip([low - margin, high + margin], *_limits(subject))
    if is_discrete(subject):
        return np.unique(np.round(np.linspace(low, high, 1000)))
    return np.linspace(low, high, 400)


def _limits(subject: Subject) -> tuple[float, float]:
    support, window = subject.sample.setting.structure.family.values, Window.of(subject)
    return max(support.low, window.low), min(support.high, window.high)
