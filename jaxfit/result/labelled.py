"""A fit beside the keys or coordinates of its datasets."""

from typing import Any, Self

import jax
import numpy as np

from jaxfit.fitting.estimates import Estimates, any_failed
from jaxfit.inference.concerns import Concern
from jaxfit.inputs.arrays import is_traced
from jaxfit.inputs.legend import Legend
from jaxfit.inputs.text import printable
from jaxfit.report.frames import Columns, to_dataset, to_frame
from jaxfit.report.statuses import CONCERNS, failures
from jaxfit.result.base import Estimated
from jaxfit.result.warning import warn
from jaxfit.solver.status import Status

# The datasets that a warning names.
_NAMED = 5


class LabelledResult(Estimated):
    """The part of `Fit` that knows what the caller's data were called."""

    def to_frame(self) -> Any:
        """A row for each dataset: its keys, each parameter, `<name>_stderr`, and the status's name.

        It is a pandas frame, unless the data came in another kind.
        """
        return to_frame(self._legend, self._columns, self._estimates.status)

    def to_xarray(self) -> Any:
        """A Dataset with those columns as its variables, and the status as its number."""
        return to_dataset(self._legend, self._columns, self._estimates.status, {})

    def sel(self, /, **keys: Any) -> Self:
        """The fits with some keys or coordinates, as in `fit.sel(well="A1")`.

        A list picks several, in its own order.
        """
        if not self.shape:
            raise TypeError("the fit of a single dataset has no others to be picked from")
        keys = {k: np.asarray(v.data)[()] if hasattr(v, "dims") else v for k, v in keys.items()}
        lists = [k for k, value in keys.items() if not isinstance(value, tuple) and np.ndim(value)]
        part: Any = self
        for name in reversed(lists):
            part = part[part._legend.find_each(name, keys.pop(name))]
        return part[part._legend.find(keys)] if keys else part

    @property
    def time_origin(self) -> Any:
        """The date from which an x of dates is counted in days, or None. By key for a dict x."""
        origins = {key: clock.origin for key, clock in self._legend.clocks.items()}
        return origins.get(None, origins or None)

    @property
    def _columns(self) -> Columns:
        found, names = self._estimates, list(enumerate(self.names))
        return [
            *((name, found.values[..., i]) for i, name in names),
            *((f"{name}_stderr", found.stderr[..., i]) for i, name in names),
            ("status", found.status),
        ]

    @property
    def _time_notes(self) -> list[str]:
        return [printable(f"  {key or 'x'} is in {at}") for key, at in self._legend.clocks.items()]

    def _part(self, index: tuple) -> tuple[Estimates, Legend | None]:
        """The estimates and the labels at an index of the batch."""
        if text := next((i for i in index if isinstance(i, str)), None):
            raise TypeError(
                f"a fit is indexed by position, not by {text!r}. Use fit.params[name] for a "
                "parameter, and fit.sel(key=value) for a dataset."
            )
        self._estimates.status[index]  # Only the batch's own axes may be indexed.

        def take(array: Any) -> Any:
            return array[(*index, *[slice(None)] * (array.ndim - len(self.shape)))]

        legend = None if is_traced(index) else self._legend[index]
        return jax.tree.map(take, self._estimates), legend

    def _warn_of_failures(self, stacklevel: int) -> None:
        """Give one warning for all the fits that are not ok, and for all concerns."""
        status = self._estimates.status
        if isinstance(status, jax.core.Tracer):
            return
        lines = self._concerns
        if any_failed(status):
            message = failures(status, self._kind.advice)
            if self._legend.labelled and self.shape:
                message += f"\n  Not ok: {self._first_of(status > Status.AT_BOUND)}"
            lines = [message, *lines]
        if lines:
            warn("\n".join(lines), stacklevel=stacklevel + 1)

    @property
    def _concerns(self) -> list[str]:
        """A line for each `Concern` about these fits."""
        flags = self._estimates.statistics.get("concerns", 0)
        if not np.count_nonzero(flags):
            return []
        lines = []
        for concern in Concern:
            if count := np.count_nonzero(marked := flags & concern.value):
                words = CONCERNS[concern]
                if self.shape:
                    where = f"In {count:,} of {marked.size:,} datasets"
                    words = f"{where} ({self._first_of(marked)}), {words}"
                lines.append(words)
        return lines

    def _first_of(self, marked: np.ndarray) -> str:
        """The names of the first few of some datasets."""
        legend, rows = self._legend, np.flatnonzero(marked)
        named = "; ".join(legend.texts(legend.places.ravel()[rows[:_NAMED]]))
        return named + "; ..." * (len(rows) > _NAMED)
