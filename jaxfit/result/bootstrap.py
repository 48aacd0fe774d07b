"""`Bootstrap`, the replicates of a fit."""

import math
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import jax
import numpy as np

from jaxfit.distributions.fitted import FittedSample
from jaxfit.inference.bootstrap import (
    Replicates,
    acceleration,
    bca_shares,
    check_tails,
    percentiles,
    run_jackknife,
)
from jaxfit.inference.targets import Target
from jaxfit.inputs.arrays import is_traced, namespace
from jaxfit.inputs.options import choose, require
from jaxfit.report.display import Summarised, Summary
from jaxfit.report.frames import Columns, to_dataset, to_frame
from jaxfit.report.naming import heading
from jaxfit.report.statuses import lost_replicates
from jaxfit.report.subject import Subject
from jaxfit.report.summaries import of_bootstrap
from jaxfit.result.base import Estimated
from jaxfit.result.derived import Derived
from jaxfit.result.warning import warn
from jaxfit.solver.status import Status

METHODS = ("bca", "percentile", "basic", "studentized")
UNORDERED_BLOCKS = (
    "with several predictors the blocks follow the rows, which are sorted by none of them. Put the "
    "rows in the order of the series, if they are not."
)


@partial(jax.tree_util.register_dataclass, data_fields=["fit", "_found"], meta_fields=["kind"])
@dataclass(frozen=True, eq=False, repr=False)
class Bootstrap(Derived, Summarised):
    """Fits to replicates of each dataset. One that is not ok is NaN, and enters no figure."""

    fit: Any
    kind: str
    """The scheme. It is "residual or wild" where the size of each dataset chooses between those."""
    _found: Replicates
    """With the axes of the batch first."""

    @property
    def n(self) -> int:
        """The number of replicates of each dataset."""
        return self._replicates.status.shape[1]

    @property
    def params(self) -> dict[str, Any]:
        """The estimates by name, with the replicates on a last axis."""
        axis, xp = len(self._fit.shape), namespace(self._found.values)
        return jax.tree.map(
            lambda a: xp.moveaxis(a, axis, -1), self._by_name(self._replicates.values)
        )

    @property
    def status(self) -> np.ndarray:
        """Each replicate's. Where the fit itself found no optimum, that fit's."""
        return self._batched(self._replicates.status)

    @property
    def ok(self) -> np.ndarray:
        return self.status <= Status.AT_BOUND

    @property
    def n_failed(self) -> Any:
        """For each dataset, the replicates that are not ok."""
        return (~self.ok).sum(axis=-1)

    @property
    def stderr(self) -> dict[str, Any]:
        """The standard deviation of the replicates, by name."""
        return self._by_name(self._bias_and_stderr[1])

    @property
    def bias(self) -> dict[str, Any]:
        """Their mean, less the estimate."""
        return self._by_name(self._bias_and_stderr[0])

    def to_frame(self) -> Any:
        """A row for each dataset and replicate: keys, `replicate`, each parameter, `status`."""
        status = self.status
        columns = [("replicate", np.arange(self.n)), *self._columns, ("status", status)]
        return to_frame(self._fit._legend, columns, status)

    def to_xarray(self) -> Any:
        """A Dataset of the same, with `replicate` as its last axis."""
        status, inner = self.status, {"replicate": np.arange(self.n)}
        return to_dataset(self._fit._legend, [*self._columns, ("status", status)], status, inner)

    def plot(
        self,
        ax: Any = None,
        *,
        parameters: Any = None,
        level: float = 0.95,
        method: str | None = None,
        dataset: Any = None,
        bins: Any = None,
    ) -> Any:
        """Draw each parameter's replicates with its estimate and interval, and return the axes.

        `level` and `method` are those of `confint`. A batch has a row of panels for each dataset,
        or for those at the index `dataset`.
        """
        require("matplotlib", "plot")
        from jaxfit.report.plots.spread import bootstrap

        return bootstrap(Subject(self.fit), self, ax, parameters, level, method, dataset, bins)

    def _summary(self) -> Summary:
        if is_traced(self):
            return Summary(f"Bootstrap({self.fit._kind.title}, traced)")
        own = jax.tree.map(np.asarray, self) if self.fit._data is None else self
        fit = own.fit
        figures = own._flat(fit._usable_values), *own._bias_and_stderr
        title = heading(fit._legend, fit._kind.title)
        return of_bootstrap(title, own.kind, fit.names, own.status, figures, own._remedy)

    @property
    def _columns(self) -> Columns:
        values = self._batched(self._replicates.values)
        return [(name, values[..., i]) for i, name in enumerate(self._fit.names)]

    @property
    def _replicates(self) -> Replicates:
        """With a row for each dataset."""
        return jax.tree.map(self._flat, self._found)

    @property
    def _fit(self) -> Estimated:
        return self.fit

    @property
    def _remedy(self) -> str:
        kind, ways = self._fit._kind, []
        if kind.is_likelihood:
            ways.append('fit.confint(method="profile")')
        if kind.sample and kind.is_likelihood and kind.sample.setting.structure.family.threshold:
            ways.append('a bootstrap of a fit by method="lmoments" or "spacings"')
        elif self.kind == "case" and not kind.likelihood:
            ways.append('kind="parametric"' if kind.sample else 'kind="residual"')
        return " or ".join(ways) or "a simpler model, or bounds on its parameters"

    def _warn_of_failures(self, share: float, stacklevel: int) -> None:
        """Warn if more than some share of a dataset's replicates have failed."""
        if is_traced(self._found):
            return
        fitted = self.fit.status <= Status.UNIDENTIFIED
        if (biased := fitted & (self.n_failed > share * self.n)).any():
            message = lost_replicates(self.status[biased], np.size(biased), self._remedy)
            warn(message, stacklevel=stacklevel + 1)

    def _ends(self, target: Target | None, level: float, method: str | None) -> tuple[Any, Any]:
        method = choose(
            "method", method or ("percentile" if self.kind == "block" else "bca"), METHODS
        )
        check_tails(self.n, level)
        if method == "bca" and self.kind == "block":
            raise ValueError(
                'BCa takes the observations to be independent: use method="percentile"'
            )
        if method == "studentized" and self._fit._kind.sample and not self._fit._kind.is_likelihood:
            raise ValueError(
                'this method has no standard errors to studentize by: use method="bca"'
            )
        # Failures are no random part of the replicates: they would have lain in a tail.
        self._warn_of_failures((1 - level) / 4, 3)

        shares = np.array([1 - level, 1 + level])[:, None, None] / 2
        estimate = self._values(target, self._flat(self._fit._usable_values)[:, None])[:, 0]
        replicates = self._values(target, self._replicates.values)
        with np.errstate(all="ignore"):
            if method == "studentized":
                ends = self._studentized(target, estimate, replicates, shares)
            elif method == "bca":
                left_out, weights = self._jackknife
                a = acceleration(self._values(target, left_out), weights)
                ends = percentiles(replicates, bca_shares(estimate, replicates, a, shares))
            else:
                ends = percentiles(replicates, shares)
                ends = 2 * estimate - ends[::-1] if method == "basic" else ends
        if not is_traced(replicates):
            self._warn_of_gaps(replicates, (1 - level) / 4)
        if target and not target.smooth:
            ends = namespace(ends).floor(ends[0]), namespace(ends).ceil(ends[1])
        if (sample := self._fit._kind.sample) and sample.edge_slots.any():
            void = self._rests_on_edge(sample, target, estimate)
            ends = [namespace(end).where(void, np.nan, end) for end in ends]
        return self._batched(ends[0]), self._batched(ends[1])

    def _rests_on_edge(self, sample: FittedSample, target: Target | None, estimate: Any) -> Any:
        """Whether a threshold at the smallest value matters more to a number than all the rest.

        The true threshold is below that value, where no replicate can put it.
        """
        own, xp = self._fit._estimates.map(self._flat), namespace(estimate)
        held = (sample.edge_slots & xp.isnan(own.stderr))[:, None]
        values = own.values[:, None]
        lowest = values - sample.edge_reach(own.values, own.statistics["n_obs"])[:, None, None]
        moved = self._values(target, xp.where(held, lowest, values))[:, 0]
        others = self._values(target, xp.where(held, values, self._replicates.values))
        with np.errstate(invalid="ignore"):
            spread = xp.nansum((others - estimate[:, None]) ** 2, axis=1) / self.n
            return ~((moved == estimate) | ((moved - estimate) ** 2 <= spread))

    def _studentized(
        self, target: Target | None, estimate: Any, replicates: Any, shares: Any
    ) -> Any:
        """On the log scale for what is positive, where the ratio is more nearly a pivot."""
        own = self._flat(self._fit._estimates.values)[:, None], self._flat(self._fit.cov)[:, None]
        error, errors = (
            self._errors(target, *own)[:, 0],
            self._errors(target, *self._replicates[:2]),
        )
        positive = target.positive if target else np.array(self._fit._kind.links) == "log"
        centre, xp = estimate[:, None], namespace(replicates)
        ratios = (
            xp.where(positive, replicates * xp.log(replicates / centre), replicates - centre)
            / errors
        )
        # A replicate on a bound has no error. It lies beyond all the others, on its own side.
        ratios = xp.where(xp.isnan(ratios), xp.sign(replicates - centre) * np.inf, ratios)
        reach = xp.where(error == 0, 0, percentiles(ratios, shares)[::-1] * error)
        return xp.where(positive, estimate * xp.exp(-reach / estimate), estimate - reach)

    def _warn_of_gaps(self, replicates: np.ndarray, share: float) -> None:
        """Warn of a function that is undefined for some replicates, and of replicates all alike."""
        undefined = (np.isnan(replicates) & self._flat(self.ok)[..., None]).mean(axis=1)
        if undefined.max(initial=0) > share:
            message = (
                f"the function is NaN for up to {undefined.max():.1%} of the replicates. They are "
                "left out, which biases the interval."
            )
            warn(message, stacklevel=5)
        free = self._replicates.values[..., list(self._fit._kind.layout.free)]
        if flat := int((np.fmin.reduce(free, 1) == np.fmax.reduce(free, 1)).any(axis=1).sum()):
            message = (
                f"in {flat:,} of {len(free):,} datasets the replicates do not vary, as on a bound, "
                'so an interval has no width. Use fit.confint(method="profile").'
            )
            warn(message, stacklevel=4)

    @cached_property
    def _jackknife(self) -> tuple[np.ndarray, np.ndarray]:
        if self._found.jackknife is not None:
            return jax.tree.map(self._flat, self._found.jackknife)
        return run_jackknife(self._fit._source('method="bca"'))

    def _values(self, target: Target | None, values: np.ndarray) -> np.ndarray:
        return values if target is None else self._flat(target.values(self._batched(values), 1))

    def _errors(self, target: Target | None, values: np.ndarray, cov: np.ndarray) -> np.ndarray:
        if target is None:
            return cov.diagonal(axis1=-2, axis2=-1) ** 0.5
        return self._flat(target.errors(self._batched(values), self._batched(cov), 1))

    @property
    def _bias_and_stderr(self) -> tuple[Any, Any]:
        # NumPy's nanmean and nanstd would warn of a dataset whose replicates have all failed.
        values, xp = self._replicates.values, namespace(self._found.values)
        known = ~xp.isnan(values)
        count = known.sum(axis=1).astype(values.dtype)
        with np.errstate(all="ignore"):
            mean = xp.where(known, values, 0).sum(axis=1) / count
            squares = xp.square(xp.where(known, values - mean[:, None], 0)).sum(axis=1)
            stderr = xp.sqrt(squares / xp.where(count > 1, count - 1, np.nan))
            return mean - self._flat(self._fit._usable_values), stderr

    def _by_name(self, array: np.ndarray) -> dict[str, Any]:
        return self._fit._by_name(self._batched(array))

    def _batched(self, array: np.ndarray) -> np.ndarray:
        return array.reshape(self._fit.shape + array.shape[1:])

    def _flat(self, array: np.ndarray) -> np.ndarray:
        return array.reshape(math.prod(self._fit.shape), *array.shape[len(self._fit.shape) :])
