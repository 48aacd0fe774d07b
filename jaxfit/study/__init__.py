"""Simulation studies: how an estimator behaves when the truth is known."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from jaxfit.batch.progress import Progress
from jaxfit.inference.bootstrap import check_count
from jaxfit.inputs.options import check_level, choose, entropy_of
from jaxfit.study.censoring import Censoring, by_shares, by_times
from jaxfit.study.result import Study
from jaxfit.study.trials import Trials, padded_width
from jaxfit.study.worlds import CurveWorld, SampleWorld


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
        interval: The method of `confint` whose coverage at `level` is counted: "wald", "profile"
            or "auto".
        options: For every `fit_distribution` or `fit_curve`, such as `formulas`. The fits start
            from the truth, unless these hold another `start` or `start=None`.
    """
    level = check_level(level)
    interval = choose("interval", interval, ("wald", "profile", "auto"))
    options.setdefault("start", truth)
    sizes = [check_count(size, "n", 1, 64) for size in _listed(n)]
    world = _world(family, truth, covariates, x, noise, options)
    schemes = _schemes(censoring, censor_at)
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
    scenarios = len(schemes) * len(methods)
    replicates = check_count(replicates, "replicates", 2, 32 * len(truth) * scenarios)
    trials = Trials(world, truth, schemes, methods, replicates, level, interval)

    entropy = entropy_of(seed)
    rows: list[dict] = []
    with Progress(len(sizes) * scenarios * replicates, progress) as bar:
        for size in sizes:
            width = padded_width(size, max(sizes), replicates) if paddable else size
            rows += trials.rows(size, width, np.random.default_rng([*entropy, size]), bar)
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


def _schemes(censoring: Any, censor_at: Any) -> list[Censoring]:
    if censor_at is None:
        return by_shares(_listed(0 if censoring is None else censoring))
    if censoring is not None:
        raise ValueError("give censoring or censor_at, not both")
    return by_times(_listed(censor_at))


def _listed(values: Any) -> list[Any]:
    found = (
        list(values) if isinstance(values, Iterable) and not isinstance(values, str) else [values]
    )
    if not found:
        raise ValueError("a study needs at least one size, one censoring and one method")
    return found
