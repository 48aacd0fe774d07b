"""What a plot is given of a fit."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from jaxfit.distributions.fitted import FittedSample
from jaxfit.fitting.kind import Kind
from jaxfit.inputs.dataset import present
from jaxfit.inputs.legend import Legend
from jaxfit.inputs.options import choose
from jaxfit.inputs.times import Clock
from jaxfit.report import naming
from jaxfit.solver.status import Status

_MOST_PARAMETERS = 25


@dataclass(frozen=True, eq=False)
class Subject:
    """A fit, whose public interface gives the statistics, with what that does not show."""

    fit: Any

    @property
    def kind(self) -> Kind:
        return self.fit._kind

    @property
    def legend(self) -> Legend:
        return self.fit._legend

    @property
    def title(self) -> str:
        return naming.heading(self.legend, self.kind.title)

    def part(self, row: int) -> "Subject":
        """The fit at a place in the flattened batch."""
        return Subject(self.fit[np.unravel_index(row, self.fit.shape)])

    def label(self, row: int) -> str:
        """Its name."""
        return naming.label(self.legend, row)

    @property
    def y_name(self) -> str:
        """That of a curve's response, or of a sample's values."""
        role, plain = ("y", "y") if self.kind.curve else ("sample", "value")
        return self.legend.columns.get(role, plain)

    @property
    def x_name(self) -> str:
        """That of a lone predictor, with the unit of durations or the zone of dates."""
        keys = self.kind.curve.formula.keys if self.kind.curve else None
        columns, clock = self.legend.columns, self._clock
        name = columns.get(f"x[{keys[0]!r}]", keys[0]) if keys else columns.get("x", "x")
        if clock and (clock.zoned or clock.origin is None):
            return f"{name} ({'UTC' if clock.zoned else clock.unit})"
        return name

    def as_given(self, x: np.ndarray) -> np.ndarray:
        """Values of a lone predictor, as dates if they were given as such."""
        if self._clock is None or self._clock.origin is None:
            return x
        return self._clock.origin + x * np.timedelta64(1, "D").astype("m8[us]")

    @property
    def _clock(self) -> Clock | None:
        return next(iter(self.legend.clocks.values()), None)

    @cached_property
    def arrays(self) -> dict[str, np.ndarray]:
        """Those of a single dataset, each at its full length."""
        return self.fit._source("a plot").points(0)

    @cached_property
    def used(self) -> np.ndarray:
        """Which of its observations count."""
        return present(self.arrays)

    @cached_property
    def points(self) -> dict[str, np.ndarray]:
        """Those observations."""
        return {name: array[self.used] for name, array in self.arrays.items()}

    @property
    def sample(self) -> FittedSample:
        assert self.kind.sample is not None
        return self.kind.sample

    @property
    def found(self) -> bool:
        """Whether a single fit has reached an optimum."""
        return self.fit.status <= Status.UNIDENTIFIED

    def parameters(self, wanted: Any) -> list[str]:
        """The names that an option asks for, by default the free ones. An array stands for all
        of its elements."""
        layout = self.kind.layout
        known = {name: [name] for name in layout.names}
        known |= {tree.name: list(tree.names) for tree in layout.trees if not tree.is_number}
        asked = chosen("parameter", wanted, known, [layout.names[i] for i in layout.free])
        names = [name for one in asked for name in known[one]]
        if not 0 < len(names) <= _MOST_PARAMETERS:
            raise ValueError(
                f"there is room for 1 to {_MOST_PARAMETERS} parameters, not {len(names):,}: choose "
                f"some, as in parameters=[{layout.names[0]!r}]"
            )
        return names

    def column(self, figure: str, name: str) -> np.ndarray:
        """The "values" or "stderr" of a parameter, with NaN where the fit is not ok."""
        array = getattr(self.fit._estimates, figure)[..., self.fit.names.index(name)]
        return np.where(self.fit.ok, array, np.nan)

    def estimate(self, name: str) -> float:
        """That of a single fit, whatever its status."""
        return float(self.fit._estimates.values[self.fit.names.index(name)])

    @property
    def usual_method(self) -> str:
        """That of `confint`, but without its warning for an estimator that has no intervals."""
        return "wald" if self.kind.sample and not self.kind.is_likelihood else "auto"

    def ends(self, level: float, method: str) -> np.ndarray:
        """The lower and upper ends of the intervals, with the parameters on the last axis."""
        return np.array(self.fit._ends(None, level, method))


def chosen(what: str, wanted: Any, known: Collection[str], default: Sequence[str]) -> list[str]:
    """The names that an option asks for: one, several, or with None the default."""
    if wanted is None:
        return list(default)
    names = wanted if isinstance(wanted, Iterable) and not isinstance(wanted, str) else [wanted]
    if not (found := [choose(what, name, known) for name in names]):
        raise ValueError(f"give at least one {what}")
    return found
