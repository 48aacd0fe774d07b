"""Checking the options of a curve fit that say how residuals count."""

import operator
from typing import Any, NamedTuple

import numpy as np

from jaxfit.curves.losses.quantile import QUANTILE_LOSSES
from jaxfit.curves.losses.robust import ROBUST
from jaxfit.inputs.arrays import broadcasts_to, is_traced, numbers
from jaxfit.inputs.datasets import Datasets
from jaxfit.inputs.options import choose

_WEIGHTINGS = {"1/y": 1, "1/y^2": 2, "1/y**2": 2}
# A fit holds about ten matrices of this size, which at the limit is 1.3 GB.
_MOST_CORRELATED = 4000


class Noise(NamedTuple):
    """The caller's options on the errors of y and on the loss."""

    sigma: Any
    covariance: Any
    absolute_sigma: bool
    weights: Any
    errors: str
    loss: str
    loss_scale: Any
    tau: Any
    stderr: str | None

    @property
    def y_power(self) -> int:
        """The power of y that divides the weights."""
        named = isinstance(self.weights, str)
        return _WEIGHTINGS[choose("weights", self.weights, _WEIGHTINGS)] if named else 0

    @property
    def is_usual(self) -> bool:
        return all(map(operator.is_, self, USUAL))

    def bare(self) -> "Noise":
        """The options without their arrays, which are with the data or among the `extras`."""
        if self.is_usual:
            return self
        weights = self.weights if self.y_power else None
        return self._replace(
            sigma=None, covariance=None, weights=weights, loss_scale=None, tau=None
        )

    def check(self) -> None:
        """Raise for an unknown choice, or for options that contradict each other."""
        if self.is_usual:
            return
        choose("loss", self.loss, ("squared", *QUANTILE_LOSSES, *ROBUST))
        choose("errors", self.errors, ("additive", "log", "poisson"))
        choose("stderr", self.stderr, (None, "hessian", "sandwich"))
        choose("absolute_sigma", self.absolute_sigma, (False, True))
        given = [
            name for name in ("sigma", "covariance", "weights") if getattr(self, name) is not None
        ]
        unweighted = self.sigma is None and self.covariance is None and not self.y_power
        conflicts = {
            f"give only one of sigma, covariance and weights, not {' and '.join(given)}": len(given)
            > 1,
            "absolute_sigma=True needs sigma, covariance or weights": self.absolute_sigma
            and not given,
            'absolute_sigma=True needs loss="squared": the others estimate their own scale': (
                self.absolute_sigma and self.loss != "squared"
            ),
            'errors="poisson" sets the variances and the loss: leave out sigma, covariance, loss '
            "and weighting by y": self.errors == "poisson"
            and (self.loss != "squared" or not unweighted),
            'loss="quantile" and tau go together, as in loss="quantile", tau=0.9': (
                (self.loss == "quantile") != (self.tau is not None)
            ),
            f"loss_scale is for the losses {', '.join(ROBUST)}": (
                self.loss_scale is not None and self.loss not in ROBUST
            ),
            f"loss={self.loss!r} has no Hessian, so stderr must be None or 'sandwich'": (
                self.loss in QUANTILE_LOSSES and self.stderr == "hessian"
            ),
        }
        for message, holds in conflicts.items():
            if holds:
                raise ValueError(message)

    def extras(self, datasets: Datasets) -> dict[str, Any]:
        """The arrays that are not per observation, each with an axis or two after the batch's."""
        found = {}
        if self.loss in QUANTILE_LOSSES:
            found["tau"] = _between(0.5 if self.tau is None else self.tau, "tau", 1, datasets)
        if self.loss_scale is not None:
            found["loss_scale"] = _between(self.loss_scale, "loss_scale", np.inf, datasets)
        if self.covariance is not None:
            found["covariance"] = _covariance(self.covariance, datasets)
        return found


USUAL = Noise(None, None, False, None, "additive", "squared", None, None, None)


def _between(value: Any, name: str, top: float, datasets: Datasets) -> Any:
    array = numbers(value, name)
    if not broadcasts_to(array.shape, datasets.shape):
        raise ValueError(
            f"{name} has shape {array.shape}, which does not fit the batch's {datasets.shape}"
        )
    if not is_traced(array) and not ((array > 0) & (array < top)).all():
        raise ValueError(f"{name} must lie between 0 and {top}, both excluded")
    return array[..., None]


def check_correlated(points: int) -> None:
    """Refuse a covariance of too many points."""
    if points > _MOST_CORRELATED:
        raise ValueError(
            f"a covariance of {points:,} points is too large: the limit is {_MOST_CORRELATED:,}. "
            "For independent errors give a vector as sigma. For a long series, fit without the "
            'covariance, and take the errors from fit.bootstrap(kind="block").'
        )


def _covariance(value: Any, datasets: Datasets) -> Any:
    if datasets.ragged:
        raise ValueError("covariance needs datasets of one length; pad them with NaN")
    check_correlated(datasets.longest)
    matrix, square = numbers(value, "covariance"), (datasets.longest,) * 2
    if matrix.shape[-2:] != square or not broadcasts_to(matrix.shape[:-2], datasets.shape):
        raise ValueError(
            f"covariance has shape {matrix.shape}, and must have shape {square}, after any axes of "
            "the batch. For independent errors use sigma."
        )
    return matrix
