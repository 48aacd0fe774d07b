"""How far fitted distributions are from their samples: distances, and quantile residuals."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxfit.arrays.sums import maxima, sums
from jaxfit.distributions.fitted import View
from jaxfit.distributions.observations import Points
from jaxfit.distributions.ordered import Presorted, is_bare, ordered, product_limit
from jaxfit.distributions.spec import SampleSpec
from jaxfit.expressions.elementary import exp
from jaxfit.inference.empirical import OneSided
from jaxfit.inputs.datasets import Datasets
from jaxfit.inputs.mapping import map_datasets
from jaxfit.special.normal import z_score


class Distances(NamedTuple):
    """Distances between the fitted and the empirical distribution. They come with no p-values:
    the usual tables do not hold for parameters that were estimated."""

    ks: Any
    """Kolmogorov and Smirnov's D."""
    cvm: Any
    """Cramer and von Mises's W^2."""
    ad: Any
    """Anderson and Darling's A^2."""


def distances(
    setting: SampleSpec, datasets: Datasets, values: np.ndarray, paddable: bool = True
) -> tuple[Distances, Any]:
    """The `Distances` of each dataset, and whether its censoring allows them."""
    if not is_bare(datasets.arrays):
        return map_datasets(_OfCensored(setting), datasets, values, paddable=paddable)
    presorted = Presorted(datasets.arrays, datasets.shape, datasets.lengths)
    return map_datasets(_OfOrdered(setting), presorted, values, paddable=paddable), True


@dataclass(frozen=True)
class _OfOrdered:
    """The textbook's sums, for a complete sample in rising order with any missing values last."""

    setting: SampleSpec

    def __call__(self, points: Points, values: Array, _: Any) -> Distances:
        view = View.of(self.setting, points, values)
        logcdf, logsf = view.tails(view.seen.lower)
        used, (size,) = view.weights > 0, sums([view.weights])
        middle = (jnp.arange(len(used)) + 0.5) / size
        gap = jnp.where(used, exp(logcdf) - middle, 0)
        logs = jnp.where(used, middle * logcdf + (1 - middle) * logsf + 0.5, 0)
        squares, logs = sums([gap * gap, logs])
        found = maxima([jnp.abs(gap)])[0] + 0.5 / size, squares + 1 / (12 * size), -2 * logs
        return Distances(*(jnp.where(jnp.isnan(values).any(), jnp.nan, a) for a in found))


@dataclass(frozen=True)
class _OfCensored:
    """The `Distances` of one dataset, and whether its censoring allows them.

    Each observation is taken through its own distribution, which under the fit makes it uniform.
    """

    setting: SampleSpec

    def __call__(self, points: Points, values: Array, _: Any) -> tuple[Distances, Array]:
        view = View.of(self.setting, points, values)
        side = OneSided.of(view)
        tails = view.tails(side.x)
        logcdf, logsf = (jnp.where(side.mirrored, *pair) for pair in (tails[::-1], tails))
        _, weights, _, events, logcdf, logsf = ordered(
            jnp.nan_to_num(logcdf - logsf),
            view.weights,
            side.events == 0,
            side.events,
            logcdf,
            logsf,
            ties=True,
        )
        # The empirical CDF is level between each pair of neighbouring ends.
        used = weights > 0
        logcdf = jnp.hstack([-jnp.inf, jnp.where(used, logcdf, 0), 0])
        logsf = jnp.hstack([0, jnp.where(used, logsf, -jnp.inf), -jnp.inf])
        level, u = jnp.append(0, -jnp.expm1(product_limit(weights, events))), jnp.exp(logcdf)
        # Beyond a last value that is censored it is unknown.
        known = jnp.append(used, False) | (level == 1)

        def change(logs: Array, factor: Array) -> Array:
            return jnp.where((factor > 0) & (logs[1:] != logs[:-1]), factor * jnp.diff(logs), 0)

        first, last = u[:-1] - level, u[1:] - level
        weighted = change(logcdf, level**2) - change(logsf, (1 - level) ** 2) - jnp.diff(u)
        cvm, ad = (
            weights.sum() * jnp.where(known, a, 0).sum()
            for a in ((last**3 - first**3) / 3, weighted)
        )
        ks = jnp.maximum(jnp.abs(first), jnp.where(known, jnp.abs(last), 0))
        ks = jnp.where(jnp.append(True, used), ks, 0).max()
        return Distances(
            *(jnp.where(jnp.isnan(values).any(), jnp.nan, a) for a in (ks, cvm, ad))
        ), side.holds


@dataclass(frozen=True)
class QuantileResiduals:
    """Dunn and Smyth's quantile residuals for one dataset, whose points include `uniform`."""

    setting: SampleSpec

    def __call__(self, points: Points, values: Array, _: Any) -> Array:
        view, share = View.of(self.setting, points, values), points["uniform"]
        (lower, upper), discrete = view.seen[:2], view.term.family.values.discrete
        tails = view.tails(upper)
        if discrete or self.setting.kinds.censored:
            below = view.tails(lower - discrete * (lower == upper))
            pairs = zip(below, tails, strict=True)
            logcdf, logsf = (
                jnp.logaddexp(a + jnp.log1p(-share), b + jnp.log(share)) for a, b in pairs
            )
            tails = logcdf, logsf
        return jnp.where(view.weights > 0, z_score(*tails), jnp.nan)
