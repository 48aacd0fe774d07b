"""The estimates of a fit, and the figures that go with them."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import jax
import numpy as np

from jaxfit.fitting.estimates import Estimates
from jaxfit.fitting.kind import Kind
from jaxfit.inference.source import Source, is_shared
from jaxfit.inputs.arrays import is_traced, namespace
from jaxfit.inputs.datasets import Datasets
from jaxfit.inputs.keeping import Kept
from jaxfit.inputs.legend import Legend
from jaxfit.solver.status import Status


@dataclass(frozen=True, eq=False, repr=False)
class Estimated:
    """What every kind of fit has."""

    _kind: Kind
    _estimates: Estimates
    _data: Kept | None = field(default=None)
    _rows: np.ndarray | None = None
    """Which of the kept datasets these fits are, if not all."""
    _labels: Legend | None = None
    """None after a JAX transformation, which may have changed the batch."""

    def __post_init__(self) -> None:
        for array in jax.tree.leaves(self._estimates):
            if isinstance(array, np.ndarray):
                array.setflags(write=False)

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
    def n_params(self) -> int:
        """The number of parameters that were estimated. A curve's noise level may be one."""
        return len(self._kind.layout.free) + self._kind.estimates_noise

    @property
    def aic(self) -> Any:
        """Akaike's criterion."""
        return 2 * self.n_params - 2 * self.loglik

    @property
    def aicc(self) -> Any:
        """That with its correction for small samples. NaN with too few observations for it."""
        xp, spare = namespace(self.loglik), self.n_obs - self.n_params - 1
        spare = xp.where(spare > 0, spare, np.nan).astype(self.loglik.dtype)
        return self.aic + 2 * self.n_params * (self.n_params + 1) / spare

    @property
    def bic(self) -> Any:
        """The Bayesian criterion."""
        xp = namespace(self.loglik)
        return (
            self.n_params * xp.log(xp.maximum(self.n_obs, 1)).astype(self.loglik.dtype)
            - 2 * self.loglik
        )

    @cached_property
    def _legend(self) -> Legend:
        """What the datasets and the variables are called."""
        return self._labels or Legend(self.shape)

    def _by_name(self, array: Any) -> dict[str, Any]:
        return self._kind.layout.by_name(array)

    def _statistic(self, name: str) -> Any:
        if name not in self._estimates.statistics:
            needs = "a robust loss" if name == "loss_scale" else "a curve"
            raise AttributeError(f"{name} belongs to the fit of {needs}, not to this one")
        return self._estimates.statistics[name][()]

    def _datasets(self, name: str) -> Datasets:
        """The observations of these fits."""
        if self._data is None:
            raise ValueError(
                f"{name} needs the data, which a fit drops in a JAX transformation, and a fit of "
                "dask arrays never holds. Fit the part that you want as plain arrays."
            )
        return self._data.datasets().take(self._rows)

    @property
    def _constants(self) -> dict[str, Any]:
        """Those of the call that belong to these fits."""
        assert self._data is not None
        found, places = {}, self._data.places
        for name, array in self._data.constants.items():
            own = array.shape[-2 if name == "covariance" else -1 :]
            if not is_shared(name, array):
                array = np.broadcast_to(array, places.shape + own)
                if self._rows is not None:
                    array = array[np.unravel_index(self._rows, places.shape)]
            found[name] = array
        return found

    def _source(self, name: str) -> Source:
        return Source.of(self._kind, self._estimates, self._eager_datasets(name), self._constants)

    @property
    def _usable_values(self) -> Any:
        """The estimates, with NaN where no optimum was found."""
        values, status = self._estimates.values, self._estimates.status
        return namespace(values).where(
            status[..., None] > Status.UNIDENTIFIED.value, np.nan, values
        )

    @property
    def _undetermined(self) -> Any:
        """The parameters that the data leave open."""
        stderr, status = self._estimates.stderr, self._estimates.status
        return (stderr != stderr) & (status[..., None] == Status.UNIDENTIFIED.value)

    def _eager_datasets(self, name: str) -> Datasets:
        if is_traced(self._estimates):
            raise TypeError(f"{name} needs a plain fit, not one inside jit or vmap")
        return self._datasets(name)
