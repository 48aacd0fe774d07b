"""Observed against expected frequencies, for a family of counts."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxfit.batch.rows import bucket
from jaxfit.distributions.fitted import View
from jaxfit.distributions.observations import Kinds, Observed, Points
from jaxfit.distributions.spec import SampleSpec
from jaxfit.distributions.terms import Term
from jaxfit.inputs.datasets import Datasets
from jaxfit.inputs.mapping import map_datasets

# A table is sparse if more than this many cells expect under five, or any expects under a half.
_SMALL_CELLS, _ENOUGH, _LEAST = 3, 5.0, 0.5
# Of one dataset's table, and of all those of a batch. Either takes under 2 GB.
_MOST_CELLS, _MOST_CELLS_IN_ALL = 2_000_000, 40_000_000


class Frequencies(NamedTuple):
    """How often each count was seen and expected, and tests of the difference."""

    values: Any
    """From the lowest possible count to the highest in the batch."""
    observed: Any
    expected: Any
    pearson: Any
    """Pearson's chi-square. The last cell that was seen takes in the upper tail."""
    g2: Any
    """The likelihood-ratio statistic."""
    df: Any
    """The cells, less one, less the parameters that were estimated. At zero there is no test."""
    pearson_pvalue: Any
    g2_pvalue: Any
    pooled: Any
    """Whether the tests joined neighbouring cells until each expected five."""


def frequencies(
    setting: SampleSpec, datasets: Datasets, values: Any, pool: bool | None
) -> Frequencies:
    """The tables and tests of a batch."""
    size = _table_size(setting, datasets, values)
    check_cells(size, _MOST_CELLS, "one dataset")
    check_cells(size * datasets.count, _MOST_CELLS_IN_ALL, "the batch", "a part of it at a time")
    return _frequencies(setting, datasets, values, pool, size, tables=True)


def frequency_tests(setting: SampleSpec, datasets: Datasets, values: Any) -> Frequencies:
    """The default tests alone. The tables are left empty, so the batch may be of any size."""
    size = _table_size(setting, datasets, values)
    # A replicate may reach higher than its sample did.
    check_cells(size, 4 * _MOST_CELLS, "one replicate")
    return _frequencies(setting, datasets, values, None, size, tables=False)


def check_cells(cells: int, limit: int, whose: str, remedy: str = "") -> None:
    """Refuse tables that are too large."""
    if cells > limit:
        raise ValueError(
            f"frequencies take a cell for every count up to the highest, which for {whose} makes "
            f"{cells:,}. That is too large a table: the limit is {limit:,}. Use "
            f'{remedy and remedy + ", "}fit.quantile_residuals() or fit.plot(kind="qq").'
        )


def _table_size(setting: SampleSpec, datasets: Datasets, values: Any) -> int:
    """The number of cells from the lowest possible count to the highest in the batch."""
    tops, holds = map_datasets(_Top(setting), datasets, values)
    fitted, lowest = ~np.isnan(values).any(axis=-1), setting.structure.family.values.low
    if not np.all(holds | ~fitted):
        raise ValueError(
            "frequencies need exact counts, or the one last class of right-censored ones. "
            "For other censoring use fit.quantile_residuals()."
        )
    return int(np.max(tops, initial=lowest, where=fitted) - lowest) + 1


def _frequencies(
    setting: SampleSpec, datasets: Datasets, values: Any, pool: bool | None, size: int, tables: bool
) -> Frequencies:
    from scipy.special import chdtrc  # Imported late: it takes longer than all of jaxfit.

    cells = setting.structure.family.values.low + np.arange(
        bucket(size, datasets.count), dtype=float
    )
    observed, expected, pearson, g2, groups, pooled, alike = map_datasets(
        _Tabulate(setting, pool, tables), datasets, values, cells, length=len(cells)
    )
    df = np.maximum(groups - 1 - len(setting.layout.free), 0)
    # Otherwise the statistics do not follow the chi-square distribution.
    valid = (df > 0) & alike & (setting.method == "mle")
    one, other = np.where(valid, chdtrc(df, np.maximum([pearson, g2], 0)), np.nan)
    table = cells[:size].astype(int), observed[..., :size], expected[..., :size]
    return Frequencies(*table, pearson, g2, df, one, other, pooled)


def _cells(view: View) -> Array:
    """The cell of each observation. A right-censored one is in that of all the greater counts."""
    lower, upper = view.seen[:2]
    return jnp.where(lower == upper, lower, lower + 1)


@dataclass(frozen=True)
class _Top:
    """The highest cell of one dataset, and whether its censoring allows a table."""

    setting: SampleSpec

    def __call__(self, points: Points, values: Array, _: Any) -> tuple[Array, Array]:
        view = View.of(self.setting, points, values)
        cells, (lower, upper, _, high) = _cells(view), view.seen
        exact, last = lower == upper, cells == cells.max()
        return cells.max(), exact.all() | jnp.where(exact, ~last, last & (upper >= high)).all()


@dataclass(frozen=True)
class _Tabulate:
    """The table of one dataset, its two statistics, and what their p-values need."""

    setting: SampleSpec
    pool: bool | None
    keeps_table: bool

    def __call__(self, points: Points, values: Array, cells: Array) -> tuple[Array, ...]:
        view = View.of(self.setting, points, values)
        places = _cells(view)
        observed = (
            jnp.zeros_like(cells).at[(places - cells[0]).astype(int)].add(view.weights, mode="drop")
        )
        expected, alike = self._expected(view, cells)
        last, inner = cells == places.max(), cells < places.max()
        tail = jnp.maximum(
            view.weights.sum() - jnp.where(inner, expected, 0).sum(), expected @ last
        )
        censored = (view.seen.lower < view.seen.upper).any()
        expected = jnp.where(censored & ~inner, last * tail, expected)
        # For the tests, the last cell that was seen takes in all that is expected above it.
        closed = jnp.where(inner, expected, last * tail)

        possible = closed > 0
        sparse = ((closed < _ENOUGH) & possible).sum() > _SMALL_CELLS
        pooled = (
            sparse | ((closed < _LEAST) & possible).any()
            if self.pool is None
            else jnp.bool_(self.pool)
        )
        seen, due = _join(observed, closed, jnp.where(pooled, _ENOUGH, 0))
        pearson = jnp.where((due != 0) | (seen > 0), (seen - due) ** 2 / due, 0).sum()
        # The textbook's statistic leaves the tail out, which adds twice what is expected there.
        whole = pooled | ((tail - expected @ last >= _LEAST) & (self.pool is None))
        counted, mean = jnp.where(whole, seen, observed), jnp.where(whole, due, expected)
        g2 = 2 * jnp.where(counted > 0, counted * jnp.log(counted / mean), 0).sum()
        kept = slice(None if self.keeps_table else 0)
        unfit = jnp.where(jnp.isnan(values).any(), jnp.nan, 0)
        return (
            observed[kept],
            expected[kept] + unfit,
            pearson + unfit,
            g2 + unfit,
            (due > 0).sum(),
            pooled,
            alike,
        )

    def _expected(self, view: View, cells: Array) -> tuple[Array, Array]:
        """The expected frequencies, and whether all the observations have one distribution."""
        kinds = view.term.kinds
        term = Term(view.term.family, Kinds(low=kinds.low, high=kinds.high))
        low, high = view.seen.low, view.seen.high

        def chance(k: Array, low: Array, high: Array, *params: Array) -> Array:
            possible = (k > low) & (k <= high) & term.family.values.contains(k)
            return jnp.where(possible, jnp.exp(term(Observed(k, k, low, high), k, *params)), 0)

        varying = [array for array in (low, high, *view.natives) if array.ndim]
        if not varying:
            chances = jnp.vectorize(chance)(cells, low, high, *view.natives)
            return view.weights.sum() * chances, jnp.bool_(True)
        alike = jnp.stack([(array == array[0]).all() for array in varying]).all()
        return lax.map(lambda k: view.weights @ view.each(chance, k, low, high), cells), alike


def _join(observed: Array, expected: Array, least: Array) -> tuple[Array, Array]:
    """Add each run of cells into its last, closing a run once it and the rest expect enough."""
    rest = lax.cumsum(expected, reverse=True) - expected

    def add(run: Array, cell: Array) -> tuple[Array, Array]:
        run = run + cell[:2]
        closes = ((run[1] >= least) & (cell[2] >= least)) | (cell[2] <= 0)
        return jnp.where(closes, 0, run), jnp.where(closes, run, 0)

    cells = jnp.stack([observed, expected, rest], axis=1)
    _, joined = lax.scan(add, jnp.zeros_like(observed[:2]), cells)
    return joined[:, 0], joined[:, 1]
