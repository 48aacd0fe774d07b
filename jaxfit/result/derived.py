"""Intervals for what follows from the parameters, which fits and bootstraps both give."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import numpy as np

from jaxfit.batch.settings import precision
from jaxfit.inference.intervals import Interval
from jaxfit.inference.targets import Target, of_curve, of_function, of_quantiles
from jaxfit.inputs.arrays import namespace, numbers
from jaxfit.inputs.options import check_level
from jaxfit.inputs.parameters import refuse
from jaxfit.result.base import Estimated
from jaxfit.result.points import read_x


class Derived(ABC):
    """For a fit, `method` is "auto" (the default), "wald", "profile" or "bootstrap". For a
    bootstrap it is "bca" (the default), "percentile", "basic" or "studentized"."""

    @property
    @abstractmethod
    def _fit(self) -> Estimated: ...

    @abstractmethod
    def _ends(self, target: Target | None, level: float, method: str | None) -> tuple[Any, Any]:
        """Those of a target or of the parameters, with the numbers on the last axis."""

    def confint(self, level: float = 0.95, method: str | None = None, *, of: Any = None) -> Any:
        """Confidence intervals, as {name: (lower, upper)}.

        With `of`, a function of a dict of one dataset's parameters, the (lower, upper) of that.
        A fit's default is the profile likelihood's interval, calibrated for small samples. It is
        Wald's where that is the same, and where the fit has no data, as under `jit`.
        """
        if of is not None:
            found = self._interval(lambda: of_function(of, self._fit._kind.layout), level, method)
            return found.lower, found.upper
        lower, upper = map(self._fit._by_name, self._ends(None, check_level(level), method))
        return {name: (lower[name], upper[name]) for name in lower}

    def quantile_interval(
        self,
        p: Any,
        level: float = 0.95,
        method: str | None = None,
        *,
        data: Any = None,
        trials: Any = None,
    ) -> Interval:
        """Quantiles of a fitted distribution, with their intervals. A regression needs `data`."""
        sample = self._fit._kind.sample
        if sample is None:
            raise AttributeError("quantiles belong to the fit of a distribution, not to this one")
        return self._interval(
            lambda: of_quantiles(sample, p, data, trials, self._fit.shape), level, method
        )

    def return_level(
        self, period: Any, level: float = 0.95, method: str | None = None, *, data: Any = None
    ) -> Interval:
        """The value that one observation in `period` exceeds: for annual maxima, so many years."""
        period = numbers(period, "period")
        refuse(~(period > 1), "period must be greater than 1", each="element")
        return self.quantile_interval(1 - 1 / period, level, method, data=data)

    def b_life(
        self, percent: Any, level: float = 0.95, method: str | None = None, *, data: Any = None
    ) -> Interval:
        """The age by which so many percent have failed: `b_life(10)` is the B10 life."""
        percent = numbers(percent, "percent")
        refuse(~((percent > 0) & (percent < 100)), "percent must lie between 0 and 100", "element")
        return self.quantile_interval(percent / 100, level, method, data=data)

    def confidence_band(self, x: Any, level: float = 0.95, method: str | None = None) -> Interval:
        """A curve at x, with an interval for its true value at each point."""
        return self._interval(lambda: self._at(x), level, method)

    def _at(self, x: Any) -> Target:
        """The values of the curve at x."""
        kind = self._fit._kind
        if kind.curve is None or kind.noise is None:
            raise AttributeError("a band belongs to the fit of a curve, not to this one")
        x = read_x(x, kind.curve.formula.keys, self._fit._legend)
        return of_curve(kind.curve, x, self._fit.shape)._replace(
            positive=kind.noise.errors == "log", is_curve=True
        )

    def _interval(
        self,
        make: Callable[[], Target],
        level: float,
        method: str | None,
        ends: Callable | None = None,
    ) -> Interval:
        """That of the target which `make` traces, by a method or by other `ends`."""
        values, level = self._fit._usable_values, check_level(level)
        with precision(values.dtype) if namespace(values) is np else nullcontext():
            target = make()
        found = target.values(values), *(ends or self._ends)(target, level, method)
        return Interval(*(array.reshape(self._fit.shape + target.shape)[()] for array in found))
