"""`Study`, the result of a simulation study."""

from dataclasses import dataclass
from typing import Any

from jaxfit.inputs.options import require
from jaxfit.report.display import Summarised, Summary
from jaxfit.report.summaries import of_study


@dataclass(frozen=True, eq=False, repr=False)
class Study(Summarised):
    """The figures of a simulation study."""

    _rows: tuple[dict[str, Any], ...]
    _level: float

    def to_frame(self) -> Any:
        """A pandas frame with a row for each scenario and parameter.

        `mean`, `median`, `bias` and `mse` count the `n_ok` fits that are ok. `coverage` counts the
        `n_intervals` of those that have an interval. The `share_` columns count all `replicates`.
        """
        import pandas as pd

        return pd.DataFrame(list(self._rows))

    def plot(self, figures: Any = None, ax: Any = None, *, parameters: Any = None) -> Any:
        """Draw figures against n, a row of panels for each parameter, and return the axes.

        `figures` are by default "mean", "bias" and "mse". The others are "median", "coverage",
        "share_ok" and "share_at_bound". A band spans two Monte Carlo errors on each side.
        """
        require("matplotlib", "plot")
        from jaxfit.report.plots.studies import study

        return study(self._rows, self._level, figures, ax, parameters)

    def _summary(self) -> Summary:
        return of_study(self._rows)
