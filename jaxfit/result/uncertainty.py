"""How sure a fit is."""

from typing import Any

import jax

from jaxfit.inference.bootstrap import check_count, run_bootstrap
from jaxfit.inference.intervals import Interval, default_ends
from jaxfit.inference.keyed import bootstrap_in_trace
from jaxfit.inference.profile import likelihood_ends, profile_ends
from jaxfit.inference.replicates import choose_kind, lacks_order
from jaxfit.inference.source import Source
from jaxfit.inference.targets import Target
from jaxfit.inference.wald import prediction_ends, wald_ends
from jaxfit.inputs.arrays import is_traced, numbers
from jaxfit.inputs.options import choose
from jaxfit.inputs.parameters import refuse
from jaxfit.result.base import Estimated
from jaxfit.result.bootstrap import UNORDERED_BLOCKS, Bootstrap
from jaxfit.result.derived import Derived
from jaxfit.result.warning import warn

_REPLICATES = 2000


class UncertainResult(Estimated, Derived):
    """The part of `Fit` that gives intervals."""

    def bootstrap(
        self,
        n: int = _REPLICATES,
        *,
        seed: Any = None,
        kind: str | None = None,
        block: int | None = None,
        progress: bool | None = None,
    ) -> Bootstrap:
        """Fit `n` replicates of each dataset, each starting from that dataset's fit.

        Args:
            seed: A whole number, a NumPy generator or a JAX key, which may be traced.
            kind: "case" (the default for samples), "parametric", "residual", "wild" or "block".
                For curves the default is "wild" for each dataset of 50 points or more and
                "residual" for a smaller one, but "parametric" for counts, a covariance or
                `absolute_sigma`, and "case" for the absolute and quantile losses.
            block: The length of the runs of kind="block", which for a curve follow x. By default
                the cube root of each dataset's size.
        """
        progress = choose("progress", progress, (None, False, True))
        found = self._bootstrap(n, seed, kind, block, progress)
        # Half of one tail of a 95% interval.
        found._warn_of_failures(0.0125, 2)
        return found

    def _bootstrap(self, n: Any, seed: Any, kind: Any, block: Any, progress: Any) -> Bootstrap:
        source = Source.of(
            self._kind, self._estimates, self._datasets("bootstrap"), self._constants
        )
        source = source.in_trace() if is_traced(self._estimates, seed) else source
        kind, (count, size) = choose_kind(source, kind, block), source.estimates.values.shape
        # The bytes that one replicate of the whole batch keeps: estimates and covariances.
        each = count * (size + 1) * size * source.dtype.itemsize
        n = check_count(n, "the number of replicates", 2, each)
        if kind == "block" and lacks_order(source):
            warn(UNORDERED_BLOCKS, stacklevel=3)
        if source.traced:
            found = bootstrap_in_trace(source, n, kind, block, seed)
        else:
            found = run_bootstrap(source, n, kind, block, seed, progress)
        return Bootstrap(
            self, kind, jax.tree.map(lambda a: a.reshape(self.shape + a.shape[1:]), found)
        )

    def prediction_band(self, x: Any, level: float = 0.95, *, sigma: Any = None) -> Interval:
        """A curve at x, with an interval for one new observation at each point.

        A fit with `sigma`, `weights` as an array or `covariance` needs the `sigma` of the new
        points, on the same scale. The noise of a count follows from its mean.
        """
        noise, arrays = self._kind.noise, self._datasets("prediction_band").arrays
        if noise is None or noise.loss != "squared":
            raise ValueError('a prediction band needs the fit of a curve with loss="squared"')
        weighted = bool({"sigma", "weights"} & arrays.keys()) or "covariance" in self._constants
        if (sigma is None) == (weighted and not self._kind.counts):
            raise ValueError(
                "give sigma= for the new points if, and only if, the fit had one for each"
            )
        relative = 1.0 if sigma is None else numbers(sigma, "sigma")
        refuse(relative <= 0, "sigma must be positive", "element")

        def ends(target: Target, level: float, _: None) -> tuple[Any, Any]:
            mean = target.values(self._usable_values)
            return prediction_ends(self._kind, self._estimates, target, mean, relative, level)

        return self._interval(lambda: self._at(x), level, None, ends)

    @property
    def _fit(self) -> Estimated:
        return self

    def _ends(self, target: Target | None, level: float, method: str | None) -> tuple[Any, Any]:
        method = choose("method", method or "auto", ("auto", "wald", "profile", "bootstrap"))
        if method == "bootstrap":
            n = max(_REPLICATES, int(100 / (1 - level)))
            return self._bootstrap(n, 0, None, None, None)._ends(target, level, None)
        if method == "profile":
            return likelihood_ends(self._source("a profile"), target, level, profile_ends)
        if method == "auto" and (source := self._source_for_default(target)):
            lower, upper, withheld = default_ends(source, target, level)
            if withheld:
                warn(withheld, stacklevel=4 if target else 3)
            return lower, upper
        return wald_ends(self._kind, self._estimates, target, level)

    def _source_for_default(self, target: Target | None) -> Source | None:
        """The fit with its data and its model, or None where it has not both."""
        traced = is_traced(self._estimates, target and (target.inputs, target.consts))
        if traced or self._data is None or not self._kind.has_functions:
            return None
        try:
            source = self._source("an interval")
            source.check_unchanged()
        except RuntimeError as error:
            warn(f"These are Wald's intervals, as a profile cannot be made: {error}", stacklevel=4)
            return None
        return source
