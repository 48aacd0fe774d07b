"""`Fit`, the result of every kind of fit."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np

from jaxfit.curves.fitted import FittedCurve
from jaxfit.inference.estimates import Estimates
from jaxfit.inference.wald import wald_intervals
from jaxfit.inputs.arrays import is_traced, namespace
from jaxfit.inputs.keeping import Kept
from jaxfit.inputs.options import choose
from jaxfit.inputs.parameters import Layout
from jaxfit.report.text import summary
from jaxfit.solver.status import Status


class FitWarning(UserWarning):
    """Some fits are not ok."""


@dataclass(frozen=True)
class Kind:
    """What all the fits of one call have in common."""

    title: str
    layout: Layout
    positive: tuple[str, ...] = ()
    """The parameters whose intervals are made on the log scale."""
    estimates_noise: bool = False
    """Whether the size of the errors came from the residuals, which costs a degree of freedom."""
    curve: FittedCurve | None = None


@jax.tree_util.register_pytree_node_class
@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """The estimates for one dataset or a batch. Every array has the batch's axes first.

    A fit is immutable, is a JAX pytree, and is indexed as its batch is: `fit[3]`, `fit[fit.ok]`.
    """

    _kind: Kind
    _estimates: Estimates
    _data: Kept | None = field(default=None)
    _rows: np.ndarray | None = None
    """Which of the kept datasets these fits are, if not all."""

    def __post_init__(self) -> None:
        for array in jax.tree.leaves(self._estimates):
            if isinstance(array, np.ndarray):
                array.flags.writeable = False

    def tree_flatten(self) -> tuple[tuple[Estimates], Kind]:
        return (self._estimates,), self._kind

    @classmethod
    def tree_unflatten(cls, kind: Kind, children: tuple[Estimates]) -> "Fit":
        return cls(kind, *children)

    @property
    def names(self) -> tuple[str, ...]:
        """The parameters, in the order of `cov`."""
        return self._kind.layout.names

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the batch."""
        return np.shape(self._estimates.status)

    @property
    def params(self) -> dict[str, Any]:
        """The estimates, by name."""
        return self._by_name(self._estimates.values)

    @property
    def stderr(self) -> dict[str, Any]:
        """The standard errors, by name: zero if fixed, NaN where the status says there is none."""
        return self._by_name(self._estimates.stderr)

    @property
    def cov(self) -> Any:
        """The covariance of the estimates, of shape (..., p, p)."""
        return self._estimates.cov

    @property
    def status(self) -> Any:
        """A `Status` for one dataset, and an array of their values for a batch."""
        status = self._estimates.status
        return Status(int(status)) if namespace(status) is np and not self.shape else status

    @property
    def ok(self) -> Any:
        """Whether the status is `OK` or `AT_BOUND`."""
        return self._estimates.status <= Status.AT_BOUND.value

    @property
    def iterations(self) -> Any:
        """The passes over the data that the descents took, not counting any search."""
        return self._estimates.iterations[()]

    @property
    def objective(self) -> Any:
        """The value that was minimised."""
        return self._statistic("objective")

    @property
    def loglik(self) -> Any:
        """The log-likelihood, with all its constants. NaN for a loss that is no likelihood."""
        return self._statistic("loglik")

    @property
    def n_obs(self) -> Any:
        """The number of observations used, or the sum of a sample's counts."""
        return self._statistic("n_obs")

    @property
    def aic(self) -> Any:
        """Akaike's criterion. A noise level that was estimated counts as a parameter."""
        return 2 * self._estimated - 2 * self.loglik

    @property
    def bic(self) -> Any:
        """The Bayesian criterion, with the parameters counted as for `aic`."""
        xp = namespace(self.loglik)
        return (
            self._estimated * xp.log(xp.maximum(self.n_obs, 1)).astype(self.loglik.dtype)
            - 2 * self.loglik
        )

    @property
    def rss(self) -> Any:
        """The weighted sum of squared residuals on the scale of `errors`, or the deviance."""
        return self._statistic("rss")

    @property
    def rmse(self) -> Any:
        """The root of the mean squared residual of y, unweighted."""
        return self._statistic("rmse")

    @property
    def r2(self) -> Any:
        """The share of the variance of y that the curve explains, unweighted."""
        return self._statistic("r2")

    @property
    def r(self) -> Any:
        """The root of `r2`, and zero where that is negative."""
        xp = namespace(self.r2)
        return xp.sqrt(xp.maximum(self.r2, 0))

    @property
    def loss_scale(self) -> Any:
        """The size of weighted residual at which a robust loss departs from squares."""
        return self._statistic("loss_scale")

    @property
    def residuals(self) -> Any:
        """y less the curve, unweighted, in the shape of y."""
        curve = self._curve("residuals")
        if self._data is None:
            raise ValueError("a fit drops its data in a JAX transformation: use y - fit.predict(x)")
        return curve.residuals(self._data.datasets().take(self._rows), self._curve_params)

    def predict(self, x: Any) -> Any:
        """The fitted curves at x, whose last axis holds the points and whose others broadcast."""
        return self._curve("predict").predict(x, self._curve_params)

    def confint(self, level: float = 0.95, method: str = "wald") -> dict[str, tuple[Any, Any]]:
        """Confidence intervals, as {name: (lower, upper)}.

        They use Student's t where the noise was estimated from the residuals, and the log scale
        for the positive parameters of a distribution.
        """
        choose("method", method, ("wald",))
        kind, found = self._kind, self._estimates
        dof = found.statistics["n_obs"] - len(kind.layout.free) if kind.estimates_noise else None
        positive = np.isin(self.names, kind.positive)
        lower, upper = map(
            self._by_name, wald_intervals(found.values, found.stderr, positive, level, dof)
        )
        return {name: (lower[name], upper[name]) for name in self.names}

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("the fit of a single dataset has no length and cannot be indexed")
        return self.shape[0]

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator["Fit"]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, index: Any) -> "Fit":
        len(self)
        index = index if isinstance(index, tuple) else (index,)
        self._estimates.status[index]  # Only the batch's own axes may be indexed.

        def take(array: Any) -> Any:
            return array[(*index, *[slice(None)] * (array.ndim - len(self.shape)))]

        estimates = jax.tree.map(take, self._estimates)
        if self._data is None or is_traced(index):
            return Fit(self._kind, estimates)
        rows = self._data.places if self._rows is None else self._rows
        return Fit(self._kind, estimates, self._data, np.asarray(rows[index]))

    def __repr__(self) -> str:
        leaves = jax.tree.leaves(self._estimates)
        if is_traced(leaves) or not all(hasattr(leaf, "__array__") for leaf in leaves):
            return f"Fit({self._kind.title}, traced)"
        return summary(
            self._kind.title, self._kind.layout, jax.tree.map(np.asarray, self._estimates)
        )

    @property
    def _estimated(self) -> int:
        return len(self._kind.layout.free) + self._kind.estimates_noise

    @property
    def _curve_params(self) -> Any:
        return self._estimates.statistics.get("centred", self._estimates.values)

    def _by_name(self, array: Any) -> dict[str, Any]:
        return {name: array[..., index][()] for index, name in enumerate(self.names)}

    def _statistic(self, name: str) -> Any:
        if name not in self._estimates.statistics:
            needs = "a robust loss" if name == "loss_scale" else "a curve"
            raise AttributeError(f"{name} belongs to the fit of {needs}, not to this one")
        return self._estimates.statistics[name][()]

    def _curve(self, name: str) -> FittedCurve:
        if self._kind.curve is None:
            raise AttributeError(f"{name} belongs to the fit of a curve, not to this one")
        return self._kind.curve
