"""Transformers that turn each row into the parameters that fit it."""

from abc import ABC, abstractmethod
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from jaxfit.adapters.sklearn.fitting import failure_of, fit_with, validated
from jaxfit.api import fit_curve, fit_distribution
from jaxfit.curves.model import ModelLike, resolve
from jaxfit.distributions.family import Family
from jaxfit.distributions.resolve import resolve_family
from jaxfit.inputs.datasets import label_arrays, read_datasets
from jaxfit.inputs.options import choose
from jaxfit.inputs.parameters import ByName, read_parameters
from jaxfit.result import Fit
from jaxfit.result.warning import warn

_OWN = ("with_stderr", "on_failure")


class _RowTransformer(TransformerMixin, BaseEstimator, ABC):
    """Each row is a dataset of its own, so nothing is learnt from X but its columns."""

    start: ByName
    bounds: ByName
    fixed: ByName
    with_stderr: bool
    on_failure: str

    def fit(self, X: Any, y: Any = None) -> Self:
        """Check the settings against the columns of X."""
        validated(self, X, ensure_all_finite="allow-nan")
        choose("on_failure", self.on_failure, ("raise", "nan"))
        layout = read_parameters(self._names(), (), self.start, self.bounds, self.fixed).layout
        if self.n_features_in_ < len(layout.free):
            raise ValueError(
                f"X has {self.n_features_in_} feature(s), too few for {len(layout.free)} "
                "parameters: each row must hold a whole dataset"
            )
        self.names_ = tuple(layout.names[slot] for slot in layout.free)
        return self

    def transform(self, X: Any) -> np.ndarray:
        """The free parameters of each row, and after them any standard errors."""
        fit = self.fit_rows(X)
        if failure := failure_of(fit, "row"):
            if self.on_failure != "nan":
                raise ValueError(f'{failure}\nWith on_failure="nan", such rows become NaN.')
            warn(f"{failure}\nThose rows are NaN.", stacklevel=3)
        parts = (fit.params, fit.stderr) if self.with_stderr else (fit.params,)
        columns = np.stack([part[name] for part in parts for name in self.names_], axis=1)
        return np.where(fit.ok[:, None], columns, np.nan)

    def fit_rows(self, X: Any) -> Fit:
        """The whole `Fit` of the rows, with the status of each."""
        check_is_fitted(self, "names_")
        X = validated(self, X, ensure_all_finite="allow-nan", reset=False)
        return self._fit(X)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """The names of the free parameters, and then any `<name>_stderr`."""
        # For its checks that this is fitted, and that any names given are those of the input.
        OneToOneFeatureMixin.get_feature_names_out(self, input_features)
        errors = [f"{name}_stderr" for name in self.names_ if self.with_stderr]
        return np.array([*self.names_, *errors], object)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    @abstractmethod
    def _names(self) -> tuple[str, ...]:
        """Of all the parameters."""

    @abstractmethod
    def _fit(self, X: np.ndarray) -> Fit:
        """The batch of the rows."""


class CurveTransformer(_RowTransformer):
    """Turns each row of X, a curve at the points `x`, into the parameters of a model.

    >>> make_pipeline(CurveTransformer("exponential_decay", x=times), LogisticRegression())

    Args:
        model: As for `fit_curve`.
        x: The predictor at each column, or a dict of several. By default 0, 1, 2, and so on.
        with_stderr: Whether the standard errors follow the parameters.
        on_failure: For a row whose fit is not ok: "raise" a `ValueError`, or give "nan" and a
            `FitWarning`.

    The other parameters are keywords of `fit_curve`. NaN in X is a missing value.
    """

    def __init__(
        self,
        model: ModelLike = "linear",
        *,
        x: Any = None,
        start: ByName = None,
        bounds: ByName = None,
        fixed: ByName = None,
        sigma: Any = None,
        weights: Any = None,
        errors: str = "additive",
        loss: str = "squared",
        loss_scale: float | None = None,
        tau: float | None = None,
        search: bool | None = None,
        with_stderr: bool = False,
        on_failure: str = "raise",
    ) -> None:
        self.model, self.x, self.sigma, self.weights = model, x, sigma, weights
        self.start, self.bounds, self.fixed, self.search = start, bounds, fixed, search
        self.errors, self.loss, self.loss_scale, self.tau = errors, loss, loss_scale, tau
        self.with_stderr, self.on_failure = with_stderr, on_failure

    def _points(self) -> Any:
        return np.arange(self.n_features_in_) if self.x is None else self.x

    def _names(self) -> tuple[str, ...]:
        keys, arrays = label_arrays(self._points(), "x")
        read_datasets({**arrays, "a row": np.zeros(self.n_features_in_)}, "a row")
        return resolve(self.model, keys, self.start, self.fixed).names

    def _fit(self, X: np.ndarray) -> Fit:
        return fit_with(
            self, fit_curve, self.model, self._points(), X, without=("model", "x", *_OWN)
        )


class DistributionTransformer(_RowTransformer):
    """Turns each row of X, a sample, into the parameters of a family.

    `with_stderr` and `on_failure` are as for `CurveTransformer`, and the other parameters are
    those of `fit_distribution`. NaN in X is a missing value.
    """

    def __init__(
        self,
        family: str | Family = "normal",
        *,
        start: ByName = None,
        bounds: ByName = None,
        fixed: ByName = None,
        method: str = "mle",
        search: bool | None = None,
        with_stderr: bool = False,
        on_failure: str = "raise",
    ) -> None:
        self.family, self.method = family, method
        self.start, self.bounds, self.fixed, self.search = start, bounds, fixed, search
        self.with_stderr, self.on_failure = with_stderr, on_failure

    def _names(self) -> tuple[str, ...]:
        return resolve_family(self.family).names

    def _fit(self, X: np.ndarray) -> Fit:
        return fit_with(self, fit_distribution, self.family, X, without=("family", *_OWN))
