"""`DensityEstimator`."""

from typing import Any, Self

import numpy as np
from sklearn.base import DensityMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from jaxfit.adapters.sklearn.fitting import HoldsFit, check_sample_weight, fit_with, validated
from jaxfit.api import fit_distribution
from jaxfit.distributions.family import Family
from jaxfit.inputs.parameters import ByName


class DensityEstimator(DensityMixin, HoldsFit):
    """Fits a family to each column of X, and takes the columns as independent.

    NaN is a missing value. A fit that is not ok raises `ValueError`.

    >>> GridSearchCV(DensityEstimator(), {"family": ["gamma", "lognormal"]}).fit(X)

    The parameters are those of `fit_distribution`. Values by name may have one for each column.

    Attributes:
        result_: The `Fit`, a batch with a dataset for each column.
        params_, stderr_: Its estimates and errors, by name.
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
    ) -> None:
        self.family, self.method = family, method
        self.start, self.bounds, self.fixed, self.search = start, bounds, fixed, search

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit the family. `sample_weight` is the number of times that each row was observed."""
        self._forget()
        X = validated(self, X, ensure_all_finite="allow-nan", ensure_min_samples=2)
        weights = check_sample_weight(sample_weight, len(X))
        fit = fit_with(
            self, fit_distribution, self.family, X.T, without=["family"], weights=weights
        )
        self._hold(fit, "column")
        return self

    def score_samples(self, X: Any) -> np.ndarray:
        """The log density of each row, over the columns that it has values for."""
        check_is_fitted(self)
        X = validated(self, X, ensure_all_finite="allow-nan", reset=False)
        return np.sum(self.result_.logpdf(X.T), axis=0, where=~np.isnan(X.T))

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The log-likelihood of all the rows."""
        scores = self.score_samples(X)
        if (weights := check_sample_weight(sample_weight, len(scores))) is None:
            return float(scores.sum())
        return float(weights[weights > 0] @ scores[weights > 0])

    def sample(self, n_samples: int = 1, random_state: Any = None) -> np.ndarray:
        """Random rows from the fitted distributions."""
        check_is_fitted(self)
        seed = check_random_state(random_state).randint(1 << 31, size=4)
        return self.result_.sample(n_samples, seed=seed).T

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags
