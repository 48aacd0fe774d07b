"""Goodness-of-fit p-values by parametric bootstrap. Each replicate is fitted anew."""

from typing import Any

import numpy as np

from jaxfit.batch.progress import Progress
from jaxfit.distributions.spec import SampleSpec
from jaxfit.inference.bootstrap import check_count
from jaxfit.inference.distances import distances
from jaxfit.inference.frequencies import check_cells, frequency_tests
from jaxfit.inference.replicates import choose_kind, fit_replicates, plans
from jaxfit.inference.source import Source
from jaxfit.inputs.datasets import Datasets
from jaxfit.inputs.options import entropy_of
from jaxfit.solver.status import Status

# In all the tables of one dataset's replicates. So many take about a minute.
_MOST_CELLS = 100_000_000


def statistic_names(setting: SampleSpec) -> tuple[str, ...]:
    return ("pearson", "g2") if setting.structure.family.values.discrete else ("ks", "cvm", "ad")


def bootstrap_pvalues(
    source: Source, gof: Any, n: Any, seed: Any, progress: Any
) -> tuple[np.ndarray, np.ndarray]:
    """The p-values of the statistics in `gof`, a row for each dataset, and how many count."""
    assert source.kind.sample is not None
    setting, kind = source.kind.sample.setting, choose_kind(source, "parametric", None)
    n, entropy = check_count(n, "the number of replicates", 19, 0), entropy_of(seed)
    if setting.structure.family.values.discrete:
        check_cells(n * len(gof.values), _MOST_CELLS, "a dataset's replicates", "fewer of them")
    observed = np.stack([np.ravel(getattr(gof, name)) for name in statistic_names(setting)], -1)
    beyond, counted = np.zeros(observed.shape), np.zeros(len(observed), int)
    with Progress(int(source.found.sum()) * n, progress) as bar:
        for rows, _, datasets, found in fit_replicates(
            source, plans(source, kind, n, None), entropy, bar
        ):
            ok = found.status <= Status.AT_BOUND
            statistics = _statistics(setting, datasets, np.where(ok[:, None], found.values, np.nan))
            np.add.at(beyond, rows[ok], statistics[ok] >= observed[rows[ok]] * (1 - 1e-9))
            np.add.at(counted, rows[ok], 1)
    pvalues = (beyond + 1) / (counted[:, None] + 1)
    # A statistic that is infinite whatever the sample tells nothing.
    void = np.isnan(observed) | (counted[:, None] == 0) | (np.isinf(observed) & (pvalues == 1))
    return np.where(void, np.nan, pvalues), counted


def _statistics(setting: SampleSpec, datasets: Datasets, values: np.ndarray) -> np.ndarray:
    found: Any
    if setting.structure.family.values.discrete:
        found = frequency_tests(setting, datasets, values)
    else:
        found = distances(setting, datasets, values, paddable=False)[0]
    return np.stack([getattr(found, name) for name in statistic_names(setting)], axis=-1)
