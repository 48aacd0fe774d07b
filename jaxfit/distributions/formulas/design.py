"""The columns that formulas make of a table."""

import operator
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from jaxfit.batch.elementwise import map_elements
from jaxfit.distributions.checks import COLUMN
from jaxfit.distributions.formulas.encoding import INTERCEPT, Encoding, Variable
from jaxfit.distributions.formulas.factors import Factor
from jaxfit.distributions.formulas.formula import MOST_COLUMNS, Term, read_formula
from jaxfit.expressions.parser import parse
from jaxfit.inputs.arrays import is_traced, namespace, numbers
from jaxfit.inputs.dataset import used_values
from jaxfit.inputs.datasets import Datasets, read_together
from jaxfit.inputs.ragged import Ragged, each_value, flat, ragged_among
from jaxfit.inputs.series import as_series, narwhals, refuse_text
from jaxfit.inputs.spelling import Spellings
from jaxfit.inputs.tables import Labels, Table, plain
from jaxfit.inputs.text import explain_text, is_misread, printable, quantity_in


@dataclass(frozen=True)
class Design:
    """A formula, with what it has learnt from the rows that it was fitted to."""

    terms: tuple[Term, ...]
    encoding: Encoding | None = None
    """None if every column is a plain product of numbers."""
    doubts: tuple[str, ...] = ()
    """Warnings of levels that may not be meant as they are."""

    def columns(self, table: Table) -> dict[str, Any]:
        """The columns by label, with NaN in a row that lacks a value. The intercept's is None."""
        values = _factor_values(self.terms, table)
        if not self.encoding:
            return _products(self.terms, values)
        levels = self.encoding.levels
        variables = {f: _variable(f, value, f in levels) for f, value in values.items()}
        return dict(self.encoding.columns(variables, {}))


def learn_designs(
    formulas: Mapping[str, Any], table: Table, sample: Datasets
) -> dict[str, tuple[Design, dict[str, Any]]]:
    """By parameter, the design of its formula and its columns.

    Levels, centres and knots are learnt from the rows that the fit will use: those that have an
    observation in the sample, and a value for every factor of every formula.
    """

    def is_category(factor: Factor) -> bool:
        if factor.transform or factor.expression:
            return factor.transform == "C"
        (name,) = factor.columns
        column, series = table.covariate(name), as_series(table.column(name))
        # Booleans with nulls have become floats.
        flags = series is not None and series.dtype == narwhals().Boolean
        return isinstance(column, Labels) or flags or flat(column).dtype == bool

    terms = {k: tuple(read_formula(text, table.names, is_category)) for k, text in formulas.items()}
    values = {name: _factor_values(own, table) for name, own in terms.items()}
    variables = {name: _variables(own, table) for name, own in values.items() if _is_coded(own)}
    used = {}
    if variables:
        arrays = {f: value for own in values.values() for f, value in own.items()}
        arrays |= {f: variable.array for own in variables.values() for f, variable in own.items()}
        rows = read_together(sample.arrays, {_key(f): _finite(a) for f, a in arrays.items()})
        used = {name: _rows_to_learn(rows, own, table.partial) for name, own in variables.items()}
    encodings = {name: Encoding(terms[name], own, used[name]) for name, own in variables.items()}
    _check_width(terms, encodings)

    def learn(name: str) -> tuple[Design, dict[str, Any]]:
        if not (encoding := encodings.get(name)):
            return Design(terms[name]), _products(terms[name], values[name])
        design = Design(terms[name], encoding, _doubts(encoding, values[name]))
        return design, _by_label(encoding.columns(variables[name], used[name]))

    return {name: learn(name) for name in formulas}


def _is_coded(values: Mapping[Factor, Any]) -> bool:
    return any(f.transform or isinstance(v, Labels | Ragged) for f, v in values.items())


def _variables(values: dict[Factor, Any], table: Table) -> dict[Factor, Variable]:
    _refuse_misread(values, table)
    return {
        f: _variable(f, v, f.transform == "C" or isinstance(v, Labels)) for f, v in values.items()
    }


def _key(factor: Factor) -> str:
    return f"{COLUMN}{printable(factor.name)}"


def _finite(array: Any) -> Any:
    return each_value(lambda a: namespace(a).where(abs(1.0 * a) < np.inf, a, np.nan), array)


def _rows_to_learn(
    rows: Datasets, factors: Mapping[Factor, Any], partial: bool
) -> dict[Factor, np.ndarray]:
    """The values of some factors in the rows that are used.

    If there are none, or other parts of the batch are unseen, every row that has them all counts.
    """
    keys = list(map(_key, factors))
    for known in [rows.only(keys)] if partial else [rows, rows.only(keys)]:
        if len((found := used_values(known, keys))[0].values):
            return {
                factor: _once_if_alike(values) if factor.transform else values.values
                for factor, values in zip(factors, found, strict=True)
            }
    raise ValueError("no row has a finite value for every covariate")


def _once_if_alike(values: Ragged) -> np.ndarray:
    """The values of all the datasets, or if they are the same in each, those of one."""
    lengths = values.lengths[values.lengths > 0]
    if len(lengths) > 1 and (lengths == lengths[0]).all():
        each = values.values.reshape(len(lengths), -1)
        first = np.sort(each[0])
        if (np.sort(each[-1]) == first).all() and (np.sort(each) == first).all():
            return first
    return values.values


def _check_width(terms: Mapping[str, tuple[Term, ...]], encodings: Mapping[str, Encoding]) -> None:
    width = sum(encodings[k].width if k in encodings else len(own) for k, own in terms.items())
    if width <= MOST_COLUMNS:
        return
    sizes = {f: len(levels) for one in encodings.values() for f, levels in one.levels.items()}
    cause = ""
    if sizes:
        largest = max(sizes, key=sizes.__getitem__)
        cause = (
            f" {largest.text} has {sizes[largest]:,} levels. Merge some, or give that column as "
            "by= to fit each level alone."
        )
    raise ValueError(
        f"the formulas would make {min(width, 10**15):,} columns or more, and the limit is "
        f"{MOST_COLUMNS}.{cause}"
    )


def _doubts(encoding: Encoding, values: Mapping[Factor, Any]) -> tuple[str, ...]:
    found = []
    for factor, levels in encoding.levels.items():
        if factor.settings.get("levels") is None and (alike := Spellings(levels).lookalikes()):
            found.append(
                f"in {factor.text}, the levels {alike}, and are fitted apart. If they are one, "
                "clean the column. If not, list them, as in C(column, levels=[...])."
            )
        elif _is_bare_text(factor, values[factor]) and (quantity := quantity_in(levels)):
            found.append(
                f"the column {factor.columns[0]!r} holds {quantity} as text, such as "
                f"{levels[0]!r:.60}, so each value is fitted as a category. For a slope, convert "
                f"it to numbers. For categories write C({factor.text})."
            )
    return tuple(found)


def _is_bare_text(factor: Factor, value: Any) -> bool:
    """Whether a factor is categorical only because its column holds text."""
    return isinstance(value, Labels) and value.order is None and factor.transform != "C"


def _refuse_misread(values: dict[Factor, Any], table: Table) -> None:
    """Numbers that were read as text would become a category each."""
    for factor, value in values.items():
        if _is_bare_text(factor, value) and is_misread(
            cells := _as_given(table, factor.columns[0])
        ):
            raise TypeError(
                f"the column {factor.columns[0]!r} is mostly numbers, but "
                f"{explain_text(cells, table.legend.library)} For categories write "
                f"C({factor.text})."
            )


def _variable(factor: Factor, value: Any, categorical: bool) -> Variable:
    import pandas as pd

    if is_traced(value):
        raise TypeError("under jit, a formula with categories or transforms needs plain arrays")
    array = plain(value)
    if not categorical:
        return Variable(each_value(lambda a: np.asarray(numbers(a, factor.text), float), array))
    cells = np.asarray(flat(array))
    codes, labels = pd.factorize(cells.ravel())
    places = np.where(codes < 0, np.nan, codes).reshape(cells.shape)
    if cells.dtype.kind == "f":
        places = np.where(np.isinf(cells), np.inf, places)
    # A missing value turns whole numbers into floats, which must not change the names.
    labels = [int(v) if isinstance(v, float) and v.is_integer() else v for v in labels.tolist()]
    return Variable(each_value(lambda _: places, array), labels, getattr(value, "order", None))


def _by_label(columns: list[tuple[str, Any]]) -> dict[str, Any]:
    if not columns:
        raise ValueError("the formula makes no column")
    for label, count in Counter(label for label, _ in columns).items():
        if count > 1:
            raise ValueError(f"{count} columns of the formula are called {label!r}: rename one")
    return dict(columns)


def _products(terms: tuple[Term, ...], values: dict[Factor, Any]) -> dict[str, Any]:
    return _by_label(
        [
            (":".join(f.name for f in term) or INTERCEPT, _product([values[f] for f in term], term))
            for term in terms
        ]
    )


def _product(parts: list[Any], term: Term) -> Any:
    if not parts:
        return None
    arrays = [numbers(plain(part), f.text) for part, f in zip(parts, term, strict=True)]
    if len(arrays) == 1:
        return arrays[0]
    with np.errstate(all="ignore"):
        return _undefined_as_infinite(reduce(operator.mul, (1.0 * a for a in arrays)), arrays)


def _undefined_as_infinite(result: Any, sources: list[Any]) -> Any:
    """A NaN made from values that are there, as by log(-1), is a fault and not a missing value."""
    made = reduce(operator.and_, (source == source for source in sources), result != result)
    return namespace(result).where(made, np.inf, result)


@dataclass(frozen=True)
class _Arithmetic:
    expression: str

    def __call__(self, *columns: Any) -> Any:
        return parse(self.expression).evaluate({f"c{i}": c for i, c in enumerate(columns)})


def _factor_values(terms: tuple[Term, ...], table: Table) -> dict[Factor, Any]:
    factors = dict.fromkeys(factor for term in terms for factor in term)
    columns = {name: table.covariate(name) for factor in factors for name in factor.columns}
    arrays = {name: plain(column) for name, column in columns.items()}
    shapes = {name: a.shape for name, a in arrays.items() if not isinstance(a, Ragged)}
    try:
        np.broadcast_shapes(*shapes.values())
    except ValueError:
        raise ValueError(f"the shapes of the covariates do not broadcast: {shapes}") from None
    numeric = [f for f in factors if f.expression or f.transform not in (None, "C")]
    for name in {name for factor in numeric for name in factor.columns}:
        if isinstance(columns[name], Labels):
            refuse_text(_as_given(table, name), f"the column {name!r}", table.legend.library)
    return {f: _evaluate(f, [columns[name] for name in f.columns]) for f in factors}


def _as_given(table: Table, name: str) -> np.ndarray:
    """The cells of a column in the table's own order, before any grouping."""
    return np.ravel(flat(plain(Table.covariate(table, name))))


def _evaluate(factor: Factor, columns: list[Any]) -> Any:
    if factor.expression is None:
        return columns[0] if factor.transform in (None, "C") else plain(columns[0])
    columns = list(map(plain, columns))
    ragged = ragged_among([c for c in columns if isinstance(c, Ragged) or c.ndim])
    arrays = list(map(numbers, map(flat, columns), map(repr, factor.columns)))
    found = _undefined_as_infinite(map_elements(_Arithmetic(factor.expression), *arrays), arrays)
    return ragged.with_values(found) if ragged else found
