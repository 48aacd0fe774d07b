"""Simulation studies: how an estimator behaves when the truth is known."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxfit.batch.progress import Progress
from jaxfit.batch.rows import bucket
from jaxfit.inference.bootstrap import check_count
from jaxfit.inference.source import BLOCK
from jaxfit.inputs.options import check_level, choose, entropy_of, require
from jaxfit.report.html import as_html
from jaxfit.report.summaries import of_study
from jaxfit.report.text import as_text
from jaxfit.result.warning import quietly
from jaxfit.study.figures import summarise
from jaxfit.study.worlds import CurveWorld, Drawing, SampleWorld


@dataclass(frozen=True, eq=False, repr=False)
class Study:
    """The figures of a simulation study."""

    _rows: tuple[dict[str, Any], ...]
    _level: float

    def to_frame(self) -> Any:
        """A pandas frame with a row for each scenario and parameter.

        `mean`, `median`, `bias` and `mse` count the `n_ok` fits that are ok. `coverage` counts the
        `n_intervals` of those that have an interval. The `share_` columns count all `replicates`.
        """
        import pandas as pd

        return pd.DataFrame(list(self._rows))

    def plot(self, figures: Any = None, ax: Any = None, *, parameters: Any = None) -> Any:
        """Draw figures against n, a row of panels for each parameter, and return the axes.

        `figures` are by default "mean", "bias" and "mse". The others are "median", "coverage",
        "share_ok" and "share_at_bound". A band spans two Monte Carlo errors on each side.
        """
        require("matplotlib", "plot")
        from jaxfit.report.plots.studies import study

        return study(self._rows, self._level, figures, ax, parameters)

    def __repr__(self) -> str:
        return as_text(of_study(self._rows))

    def _repr_html_(self) -> str:
        return as_html(of_study(self._rows))


class _Censoring(NamedTuple):
    label: Any
    share: float = 0.0
    times: Any = None

    def apply(
        self, y: np.ndarray, ordered: np.ndarray, drawing: Drawing, whole: bool
    ) -> tuple[Any, Any]:
        """What is seen of some samples, and which of that is censored."""
        if self.times is None:
            place = (1 - self.share) * (drawing.n - 1)
            low, high = ordered[:, [math.floor(place)]], ordered[:, [math.ceil(place)]]
            limits = np.where(high > low, low + place % 1 * (high - low), low)
        else:
            limits = drawing.of(self.times, "censor_at")
        limits = np.floor(limits) if whole else limits
        return np.minimum(y, limits), y > limits


class _Outcome(NamedTuple):
    """That of one scenario, for some replicates, which are on the last axis."""

    estimates: dict[str, np.ndarray]
    ends: dict[str, np.ndarray]
    status: np.ndarray
    censored: np.ndarray


def simulation_study(
    family: Any,
    truth: Mapping[str, float],
    *,
    n: int | Iterable[int],
    censoring: Any = None,
    censor_at: Any = None,
    replicates: int = 1000,
    seed: Any = None,
    covariates: Mapping[str, Any] | None = None,
    x: Any = None,
    noise: Any = None,
    methods: Any = None,
    level: float = 0.95,
    interval: str = "wald",
    progress: bool | None = None,
    **options: Any,
) -> Study:
    """Draw datasets from a truth, fit each, and report how the estimates and intervals behave.

    >>> simulation_study("weibull", {"scale": 1, "shape": 2}, n=[20, 100], censoring=[0, 0.3])
    >>> simulation_study("a*exp(-k*x)", {"a": 3, "k": 1}, n=20, x=(0, 5), noise=0.1)

    Args:
        family: A family, or with `x` a curve model.
        truth: The value of every parameter or coefficient.
        n: The sizes of the datasets.
        censoring: Shares. Each sample is cut at its own quantile, and censored on the right there.
        censor_at: In place of that, times: each a number, or for random censoring a sampler.
        covariates: For `formulas=`. By name, a sampler `(key, shape)` or fixed values.
        x: For a curve: (low, high) for even steps, fixed values, a sampler, or a dict of these.
        noise: For a curve: the standard deviation of normal noise, or a sampler.
        methods: What to compare on the same datasets: names of methods or, for a curve, of losses;
            or a dict from a label to the options of a fit.
        interval: The "wald" or "profile" intervals, at `level`, are those whose coverage counts.
        options: For every `fit_distribution` or `fit_curve`, such as `formulas`. The fits start
            from the truth, unless these hold another `start` or `start=None`.
    """
    level, interval = check_level(level), choose("interval", interval, ("wald", "profile"))
    options.setdefault("start", truth)
    sizes = [check_count(size, "n", 1, 64) for size in _listed(n)]
    world, schemes = (
        _world(family, truth, covariates, x, noise, options),
        _schemes(censoring, censor_at),
    )
    if isinstance(world, CurveWorld) and (censoring is not None or censor_at is not None):
        raise ValueError("censoring is for a family, not for a curve")
    if not isinstance(methods, Mapping):
        default = options.get("method", "mle") if x is None else options.get("loss", "squared")
        methods = {name: world.named(name) for name in _listed(methods or default)}
    # Arrays with a value for each point have no place for padding.
    given = {
        key for own in (options, *methods.values()) for key, value in own.items() if np.ndim(value)
    }
    paddable = x is None or (world.paddable and not given & {"sigma", "weights", "covariance"})
    scenarios = list(itertools.product(schemes, methods))
    replicates = check_count(replicates, "replicates", 2, 32 * len(truth) * len(scenarios))
    entropy, censors, rows = entropy_of(seed), any(scheme.label for scheme in schemes), []

    def outcomes(drawing: Drawing, count: int) -> Iterator[_Outcome]:
        data, y = world.draw(drawing)
        ordered = np.sort(y) if censors else y
        for scheme in schemes:
            seen, censored = y, np.zeros((count, 1), bool)
            if censors:
                seen, censored = scheme.apply(y, ordered, drawing, world.family.values.discrete)
            # With a mask throughout, all the shares use the same compiled code.
            masks = {"right_censored": censored} if censors else {}
            for own in methods.values():
                with quietly():
                    fit = world.fit(data, seen, {**masks, **own, "progress": False})[:count]
                    ends = fit.confint(level, interval)
                free = [fit.names[slot] for slot in fit._kind.layout.free]
                shares = np.count_nonzero(censored[:count], axis=1) / drawing.n
                yield _Outcome(
                    {k: fit.params[k] for k in free},
                    {k: np.array(ends[k]) for k in free},
                    fit.status,
                    shares,
                )
                bar.add(count)

    with Progress(len(sizes) * len(scenarios) * replicates, progress) as bar:
        for size in sizes:
            width = _width(size, max(sizes), replicates) if paddable else size
            blocks = -(-replicates * width // BLOCK)
            each, rng = max(-(-replicates // blocks), 2), np.random.default_rng([*entropy, size])
            counts = [min(each, replicates - first) for first in range(0, replicates, each)]
            found = [list(outcomes(Drawing(rng, (each, width), size), count)) for count in counts]
            for (scheme, method), parts in zip(scenarios, zip(*found, strict=True), strict=True):
                rows += _rows(
                    {"n": size, "censoring": scheme.label, "method": method}, truth, parts
                )
    return Study(tuple(rows), level)


def _world(family: Any, truth: Any, covariates: Any, x: Any, noise: Any, options: dict) -> Any:
    if x is not None:
        if covariates is not None:
            raise ValueError(
                'for several predictors give x as a dict, as in {"x1": ..., "x2": ...}'
            )
        return CurveWorld(family, truth, x, noise, options)
    if noise is not None:
        raise ValueError("noise is for a curve, which also needs x=")
    return SampleWorld(family, truth, covariates or {}, options)


def _schemes(censoring: Any, censor_at: Any) -> list[_Censoring]:
    if censor_at is None:
        shares = [float(share) for share in _listed(0 if censoring is None else censoring)]
        if not all(0 <= share < 1 for share in shares):
            raise ValueError("censoring is a share, from 0 up to but not including 1")
        return [_Censoring(share, share) for share in shares]
    if censoring is not None:
        raise ValueError("give censoring or censor_at, not both")
    return [
        _Censoring(f"random {index + 1}" if callable(times) else f"at {times:g}", times=times)
        for index, times in enumerate(_listed(censor_at))
    ]


def _listed(values: Any) -> list[Any]:
    found = (
        list(values) if isinstance(values, Iterable) and not isinstance(values, str) else [values]
    )
    if not found:
        raise ValueError("a study needs at least one size, one censoring and one method")
    return found


def _width(size: int, largest: int, replicates: int) -> int:
    """Few widths for many sizes: the largest's, halved for as long as the size fits."""
    width = bucket(largest, replicates)
    while size <= width // 2 and width > 64:
        width //= 2
    return bucket(width, replicates)


def _rows(
    keys: dict[str, Any], truth: Mapping[str, float], parts: Iterable[_Outcome]
) -> list[dict]:
    whole = jax.tree.map(lambda *arrays: np.concatenate(arrays, axis=-1), *parts)
    return [
        {**keys, "parameter": name}
        | summarise(truth[name], whole.estimates[name], whole.ends[name], whole.status)
        | {"censored": whole.censored.mean()}
        for name in truth
        if name in whole.estimates
    ]
