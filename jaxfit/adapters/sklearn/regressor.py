"""`CurveRegressor`."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.utils.validation import check_is_fitted

from jaxfit.adapters.sklearn.fitting import (
    HoldsFit,
    check_sample_weight,
    column_names,
    fit_with,
    validated,
)
from jaxfit.api import fit_curve
from jaxfit.curves.model import ModelLike, names_in
from jaxfit.inputs.options import not_among
from jaxfit.inputs.parameters import ByName


class CurveRegressor(RegressorMixin, HoldsFit):
    """Predicts y from a curve in the columns of X. A fit that is not ok raises `ValueError`.

    >>> CurveRegressor("a*exp(-x/tau) + c").fit(X, y).params_["tau"]

    Args:
        model: As for `fit_curve`. One column is x. Several are predictors by their names, which
            for an array are x0, x1, and so on.
        features: The columns to use, by name or position. By default, all.

    The other parameters are keywords of `fit_curve`.

    Attributes:
        result_: The `Fit`, for intervals, bands and the rest.
        params_, stderr_: Its estimates and errors, by name.
    """

    def __init__(
        self,
        model: ModelLike = "linear",
        *,
        features: Sequence[str | int] | None = None,
        start: ByName = None,
        bounds: ByName = None,
        fixed: ByName = None,
        errors: str = "additive",
        loss: str = "squared",
        loss_scale: float | None = None,
        tau: float | None = None,
        search: bool | None = None,
    ) -> None:
        self.model, self.features = model, features
        self.start, self.bounds, self.fixed, self.search = start, bounds, fixed, search
        self.errors, self.loss, self.loss_scale, self.tau = errors, loss, loss_scale, tau

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the curve. `sample_weight` multiplies the squared residuals."""
        self._forget()
        X, y = validated(self, X, y, y_numeric=True, ensure_min_samples=2)
        weights, columns = check_sample_weight(sample_weight, len(y)), self._choose_columns()
        x = _predictors(X, columns)
        fit = fit_with(
            self, fit_curve, self.model, x, y, without=("model", "features"), weights=weights
        )
        self._hold(fit)
        self._columns = columns
        return self

    def predict(self, X: Any) -> np.ndarray:
        """The curve at each row."""
        check_is_fitted(self)
        X = validated(self, X, reset=False)
        return self.result_.predict(_predictors(X, self._columns))

    def _choose_columns(self) -> int | dict[str, int]:
        """The place in X of x, or of each predictor."""
        names = column_names(self)
        wanted = range(len(names)) if self.features is None else self.features
        places = [_place(f, names) for f in ([wanted] if isinstance(wanted, str | int) else wanted)]
        spelt = names_in(self.model)
        lone = len(places) == 1 and (names[places[0]] not in spelt or "x" in spelt)
        if lone and not hasattr(self, "feature_names_in_"):
            # Without names from the user, x0 is the centre of a peak, and no column.
            spelt -= {names[places[0]]}
        # Taken for a parameter, the name of a column would be fitted without a word.
        for name in spelt & set(names) - {"x" if lone else names[place] for place in places}:
            raise ValueError(f"the model uses the column {name!r}, which features leaves out")
        if lone:
            return places[0]
        return {names[place]: place for place in places}


def _place(feature: Any, names: list[str]) -> int:
    if isinstance(feature, int | np.integer) and -len(names) <= feature < len(names):
        return int(feature) % len(names)
    if feature not in names:
        raise ValueError(f"features: {not_among('column', feature, names)}")
    return names.index(feature)


def _predictors(X: np.ndarray, columns: int | dict[str, int]) -> Any:
    if isinstance(columns, int):
        return X[:, columns]
    return {name: X[:, place] for name, place in columns.items()}
