"""What the fit of a distribution or a likelihood has."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from jaxfit.distributions.distribution import Distribution, Moments
from jaxfit.distributions.fitted import FittedSample, distribution_of
from jaxfit.distributions.resolve import unchanged
from jaxfit.inference.distances import Distances, QuantileResiduals, distances
from jaxfit.inference.empirical import Empirical, KaplanMeier, kernel_density
from jaxfit.inference.frequencies import Frequencies, frequencies
from jaxfit.inference.pvalues import bootstrap_pvalues, statistic_names
from jaxfit.inference.surface import loglik_at
from jaxfit.inputs.arrays import namespace, numbers
from jaxfit.inputs.mapping import map_datasets
from jaxfit.inputs.options import choose, entropy_of, uniforms
from jaxfit.inputs.ragged import Ragged
from jaxfit.result.base import Estimated
from jaxfit.result.points import on_axes

_ONE_SIDE = (
    "needs a sample that is censored on one side at most. For intervals, or censoring on both "
    "sides, use fit.quantile_residuals()."
)


class SampleResult(Estimated):
    """The part of `Fit` that belongs to distributions.

    The points of `logpdf`, `quantile` and their like lie on the last axis, and any other axes
    broadcast with the batch. They are those of the family's member, before any truncation, and NaN
    for a fit that has found no optimum.
    """

    @property
    def distribution(self) -> Distribution:
        """The fitted distributions: one for each dataset, or in a regression for each row."""
        sample = self._sample("distribution")
        points = self._datasets("distribution").arrays if sample.needs_data else {}
        values, structure = self._usable_values, sample.setting.structure
        if not structure.regressed:
            values = namespace(values).where(self._undetermined, np.nan, values)
        return distribution_of(structure, values, points, sample.varies)

    def logpdf(self, x: Any) -> Any:
        """The log density, or the log probability of a count."""
        return self._at_points("logpdf", x)

    def pdf(self, x: Any) -> Any:
        """The density, or the probability of a count."""
        return self._at_points("pdf", x)

    def logcdf(self, x: Any) -> Any:
        """ln P(X <= x)."""
        return self._at_points("logcdf", x)

    def cdf(self, x: Any) -> Any:
        """P(X <= x)."""
        return self._at_points("cdf", x)

    def logsf(self, x: Any) -> Any:
        """ln P(X > x)."""
        return self._at_points("logsf", x)

    def sf(self, x: Any) -> Any:
        """P(X > x), the survival function."""
        return self._at_points("sf", x)

    def hazard(self, x: Any) -> Any:
        """The density over P(X >= x)."""
        return self._at_points("hazard", x)

    def quantile(self, p: Any) -> Any:
        """The smallest x with P(X <= x) >= p."""
        return self._at_points("quantile", p)

    def moments(self) -> Moments:
        """The mean, variance, skewness and excess kurtosis."""
        return self.distribution.moments()

    def sample(self, n: int | None = None, *, seed: Any = None) -> Any:
        """Random values from `distribution`."""
        return self.distribution.sample(n, seed=seed)

    def gof(self, *, pool: bool | None = None) -> Distances | Frequencies:
        """Goodness of fit: `Distances` for a continuous family, and `Frequencies` for counts.

        `pool` says whether the tests of counts join cells that expect fewer than five. By default
        they do if the table is too sparse for the chi-square distribution.
        """
        setting, datasets = self._sample("gof").setting, self._eager_datasets("gof")
        choose("pool", pool, (None, False, True))
        if setting.structure.family.values.discrete:
            return frequencies(setting, datasets, self._usable_values, pool)
        found, holds = distances(setting, datasets, self._usable_values)
        if not np.all(holds | ~self.ok):
            raise ValueError(f"gof {_ONE_SIDE}")
        return found

    def gof_pvalues(
        self, n: int = 999, *, seed: Any = None, progress: bool | None = None
    ) -> dict[str, Any]:
        """The p-values of the statistics of `gof`, by name, from `n` parametric replicates.

        Each is censored and truncated as the sample was, and is fitted anew. `n_replicates` is the
        number whose fits were ok, and that the p-values count.
        """
        names, found = statistic_names(self._sample("gof").setting), self.gof()
        pvalues, counted = bootstrap_pvalues(self._source("gof"), found, n, seed, progress)
        columns = zip((*names, "n_replicates"), (*pvalues.T, counted), strict=True)
        return {name: column.reshape(self.shape)[()] for name, column in columns}

    def quantile_residuals(self, *, seed: Any = 0) -> Any:
        """The z-score of each observation under its distribution: standard normal if that is right.

        A count or a censored value stands for a range of probability, within which one is drawn.
        """
        setting = self._sample("quantile_residuals").setting
        datasets = self._eager_datasets("quantile_residuals")
        # A stream of their own, or they would repeat the numbers that a sample was drawn with.
        seed = entropy_of(seed)
        if datasets.ragged:
            flat = uniforms(seed, (datasets.lengths.sum(),))
            shares = Ragged(np.split(flat, np.cumsum(datasets.lengths)[:-1]))
        else:
            shares = uniforms(seed, (*datasets.shape, datasets.longest))
        datasets = replace(datasets, arrays={**datasets.arrays, "uniform": shares})
        return map_datasets(
            QuantileResiduals(setting), datasets, self._usable_values, per_point=True
        )

    def empirical(self) -> Empirical:
        """The empirical distribution of the sample, which under censoring is Kaplan and Meier's."""
        setting, datasets = self._sample("empirical").setting, self._eager_datasets("empirical")
        values = np.asarray(self._estimates.values)
        found, holds = map_datasets(KaplanMeier(setting), datasets, values, per_point=True)
        if not all(np.all(row) for row in (holds if datasets.ragged else [holds])):
            raise ValueError(
                f"empirical {_ONE_SIDE} Any truncation that varies must be on the other side."
            )
        return found

    def kde(self, bandwidth: Any = None) -> Any:
        """scipy's `gaussian_kde` of one uncensored sample.

        `bandwidth` is "scott" (the default), "silverman", or a multiple of the standard deviation.
        """
        self._sample("kde")
        if self.shape:
            raise ValueError("kde needs one dataset, as fit[i] is")
        return kernel_density(self._source("kde").points(0), bandwidth)

    def loglik_at(self, params: Mapping[str, Any]) -> Any:
        """The log-likelihood at other values of some parameters, with the rest as they are.

        The values broadcast with each other. Their last axis holds the points of a grid, and any
        other axes broadcast with the batch.
        """
        model = self._kind.likelihood or self._sample("loglik_at")
        datasets = self._eager_datasets("loglik_at")
        for tree in self._kind.layout.trees if isinstance(params, Mapping) else ():
            if tree.name in params and not tree.is_number:
                flat = tree.flatten(params[tree.name], tree.name)
                params = {k: v for k, v in params.items() if k != tree.name}
                params |= dict(zip(tree.names, flat, strict=True))
        own = dict(zip(self.names, np.moveaxis(self._estimates.values, -1, 0), strict=True))
        return loglik_at(model, datasets, own, params)

    def _at_points(self, method: str, x: Any) -> Any:
        x = on_axes(x, self._legend)
        found, shape, varies = self.distribution, numbers(x, "x").shape, self._sample("x").varies
        if varies and shape[-1:] not in ((), (1,), found.shape[-1:]):
            raise ValueError(
                f"each of the {found.shape[-1]} observations has its own distribution, so give "
                "one point for each, or several for all of them as a column, of shape (m, 1)"
            )
        return getattr(found.with_axis() if shape and not varies else found, method)(x)

    def _sample(self, name: str) -> FittedSample:
        if self._kind.sample is None:
            raise AttributeError(f"{name} belongs to the fit of a distribution, not to this one")
        unchanged(self._kind.sample.setting.structure.family)
        return self._kind.sample
