"""What the estimators share: making fits, of which none may fail unnoticed."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, validate_data

from jaxfit.inputs.arrays import numbers
from jaxfit.report.statuses import failures
from jaxfit.result import Fit
from jaxfit.result.warning import quietly, warn


class HoldsFit(BaseEstimator):
    """An estimator whose `result_` is a `Fit` that is ok."""

    result_: Fit

    @property
    def params_(self) -> dict[str, Any]:
        """The estimates, by name."""
        check_is_fitted(self)
        return self.result_.params

    @property
    def stderr_(self) -> dict[str, Any]:
        """Their standard errors."""
        check_is_fitted(self)
        return self.result_.stderr

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "result_")

    def _forget(self) -> None:
        """Drop any earlier fit, which a failure must not leave in use."""
        self.__dict__.pop("result_", None)

    def _hold(self, fit: Fit, each: str = "") -> None:
        if failure := failure_of(fit, each):
            raise ValueError(failure)
        self.result_ = fit


def validated(estimator: Any, *arrays: Any, **options: Any) -> Any:
    """X and any y, as doubles."""
    return validate_data(estimator, *map(_unmasked, arrays), dtype=float, **options)


def _unmasked(array: Any) -> Any:
    """With NaN for what is masked. scikit-learn would drop the mask and keep the value."""
    return numbers(array, "a masked array") if np.ma.isMaskedArray(array) else array


def fit_with(
    estimator: Any, call: Callable, *args: Any, without: Sequence[str], **more: Any
) -> Fit:
    """Make a public call with the estimator's parameters as its keywords, all but some."""
    keywords = {k: v for k, v in estimator.get_params(deep=False).items() if k not in without}
    with quietly():
        fit = call(*args, **keywords, **more, progress=False)
    if lines := fit._concerns:
        warn("\n".join(lines), stacklevel=3)
    return fit


def failure_of(fit: Fit, each: str = "") -> str | None:
    """Why some fits are not ok, if any is not. `each` is what a dataset of the batch is in X."""
    if np.all(fit.ok):
        return None
    message = failures(np.asarray(fit.status), fit._kind.advice).replace("; see fit.status", "")
    return f"{each} {np.argmin(fit.ok)} of X is the first to fail. {message}" if each else message


def check_sample_weight(weights: Any, count: int) -> np.ndarray | None:
    """One weight for each row of X, or None."""
    if weights is None:
        return None
    weights = np.asarray(_unmasked(weights), float)
    if weights.shape not in ((), (count,)):
        raise ValueError(f"sample_weight has shape {weights.shape}, but X has {count} rows")
    if not (np.isfinite(weights) & (weights >= 0)).all() or not weights.any():
        raise ValueError("each sample_weight must be finite and not negative, and not all be zero")
    return np.broadcast_to(weights, count)


def column_names(estimator: Any) -> list[str]:
    """Those of the frame that was fitted, or x0, x1, ... for an array."""
    numbered = (f"x{i}" for i in range(estimator.n_features_in_))
    return list(getattr(estimator, "feature_names_in_", numbered))
