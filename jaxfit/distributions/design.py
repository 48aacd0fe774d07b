"""The columns that a formula makes of a table."""

import math
import operator
import re
import threading
import warnings
from dataclasses import dataclass, field
from functools import partial, reduce
from typing import Any

import numpy as np

from jaxfit.batch.elementwise import map_elements
from jaxfit.distributions.factors import Factor, read_formula
from jaxfit.expressions.parser import parse
from jaxfit.inputs.arrays import is_traced, namespace, numbers
from jaxfit.inputs.ragged import Ragged, flat
from jaxfit.inputs.series import refuse_text
from jaxfit.inputs.tables import Labels, Table, plain
from jaxfit.inputs.text import explain_text, is_misread

INTERCEPT = "Intercept"
# The warnings filters belong to the whole process, so one thread at a time may change them.
_FILTERS = threading.Lock()


@dataclass(frozen=True)
class Design:
    """A formula, with what it has learnt from the rows that it was fitted to."""

    terms: tuple[tuple[Factor, ...], ...]
    encoding: "_Encoding | None" = None
    """None if every column is a plain product of numbers."""

    @classmethod
    def learn(cls, text: Any, table: Table) -> tuple["Design", dict[str, Any]]:
        """The design of a formula, and its columns."""
        terms = tuple(read_formula(text, table.names))
        values = _factor_values(terms, table)
        _refuse_misread(values, table)
        bare = all(f.transform == "{}" and _is_dense_number(v) for f, v in values.items())
        design = cls(terms, None if bare else _Encoding(terms))
        return design, design._columns(values)

    def columns(self, table: Table) -> dict[str, Any]:
        """The columns by label, with NaN in a row that lacks a value. The intercept's is None."""
        return self._columns(_factor_values(self.terms, table))

    def _columns(self, values: dict[Factor, Any]) -> dict[str, Any]:
        if self.encoding:
            return self.encoding.columns(values)
        return {
            ":".join(f.text for f in term) or INTERCEPT: _product([values[f] for f in term], term)
            for term in self.terms
        }


def _product(parts: list[Any], term: tuple[Factor, ...]) -> Any:
    if not parts:
        return None
    arrays = [numbers(part, factor.text) for part, factor in zip(parts, term, strict=True)]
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


def _factor_values(terms: tuple[tuple[Factor, ...], ...], table: Table) -> dict[Factor, Any]:
    factors = dict.fromkeys(factor for term in terms for factor in term)
    columns = {name: table.covariate(name) for factor in factors for name in factor.columns}
    arrays = {name: plain(column) for name, column in columns.items()}
    shapes = {name: a.shape for name, a in arrays.items() if not isinstance(a, Ragged)}
    try:
        np.broadcast_shapes(*shapes.values())
    except ValueError:
        raise ValueError(f"the shapes of the covariates do not broadcast: {shapes}") from None
    for name in {name for factor in factors if factor.expression for name in factor.columns}:
        if isinstance(columns[name], Labels):
            refuse_text(_as_given(table, name), f"the column {name!r}", table.legend.library)
    return {f: _evaluate(f, [columns[name] for name in f.columns]) for f in factors}


def _refuse_misread(values: dict[Factor, Any], table: Table) -> None:
    """Numbers that were read as text would become a category each."""
    for factor, value in values.items():
        if isinstance(value, Labels) and not value.order and not factor.transform.startswith("C("):
            name = factor.columns[0]
            if is_misread(cells := _as_given(table, name)):
                raise TypeError(
                    f"the column {name!r} is mostly numbers, but "
                    f"{explain_text(cells, table.legend.library)} For categories write C({name})."
                )


def _as_given(table: Table, name: str) -> np.ndarray:
    """The cells of a column in the table's own order, before any grouping."""
    return np.ravel(flat(plain(Table.covariate(table, name))))


def _evaluate(factor: Factor, columns: list[Any]) -> Any:
    if factor.expression is None:
        return columns[0]
    columns = list(map(plain, columns))
    ragged = _ragged_among([c for c in columns if isinstance(c, Ragged) or c.ndim])
    arrays = list(map(numbers, map(flat, columns), factor.columns))
    found = _undefined_as_infinite(map_elements(_Arithmetic(factor.expression), *arrays), arrays)
    return ragged.with_values(found) if ragged else found


def _ragged_among(columns: list[Any]) -> Ragged | None:
    """One of the columns if they are ragged, which all must be alike."""
    first = next((column for column in columns if isinstance(column, Ragged)), None)
    if first and not all(np.array_equal(getattr(c, "lengths", ()), first.lengths) for c in columns):
        raise ValueError("the covariates of a ragged batch must be lists with the same lengths")
    return first


def _is_dense_number(value: Any) -> bool:
    return not isinstance(value, Labels | Ragged)


@dataclass(eq=False)
class _Encoding:
    """formulaic's coding of categories and transforms. The datasets of a batch share it."""

    terms: tuple[tuple[Factor, ...], ...]
    _spec: Any = None
    _levels: dict[Factor, list] = field(default_factory=dict)

    def columns(self, values: dict[Factor, Any]) -> dict[str, Any]:
        import pandas as pd
        from formulaic.errors import DataMismatchWarning, FormulaicError

        if is_traced(values):
            raise TypeError("under jit, a formula with categories or transforms needs plain arrays")
        cells, restore = _flatten(values)
        names = {factor: f"factor{index}_" for index, factor in enumerate(values)}
        missing = np.any([pd.isna(array) for array in cells.values()], axis=0)
        infinite = np.any(
            [a == np.inf for a in cells.values()] + [a == -np.inf for a in cells.values()], axis=0
        )
        sound = ~missing & ~infinite
        frame = pd.DataFrame({names[f]: self._typed(f, values[f], cells[f][sound]) for f in values})
        shown = partial(re.sub, r"factor(\d+)_", lambda match: list(values)[int(match[1])].text)
        try:
            encoded = self._encode(names, frame)
        except (FormulaicError, DataMismatchWarning) as error:
            raise ValueError(
                f"cannot make the columns of the formula: {shown(str(error))}"
            ) from None
        matrix = np.tile(np.where(missing, np.nan, np.inf), (len(self._spec.column_names), 1))
        matrix[:, sound] = encoded.T
        labels = map(shown, self._spec.column_names)
        pairs = zip(labels, matrix, strict=True)
        return {label: None if label == INTERCEPT else restore(column) for label, column in pairs}

    def _encode(self, names: dict[Factor, str], frame: Any) -> np.ndarray:
        from formulaic import Formula
        from formulaic.errors import DataMismatchWarning

        if frame.empty:
            if self._spec is None:
                raise ValueError("no row has a finite value for every covariate")
            return np.empty((0, len(self._spec.column_names)))
        products = [":".join(f.transform.format(names[f]) for f in t) or "1" for t in self.terms]
        maker = self._spec or Formula(" + ".join(["0", *products]))
        # formulaic would only warn of a value outside a list of levels, and code it as the first.
        with _FILTERS, warnings.catch_warnings(action="error", category=DataMismatchWarning):
            matrix = maker.get_model_matrix(frame, context={}, output="numpy", na_action="ignore")
        self._spec = matrix.model_spec
        return np.asarray(matrix)

    def _typed(self, factor: Factor, given: Any, values: np.ndarray) -> Any:
        import pandas as pd

        categorical = isinstance(given, Labels) or factor.transform.startswith("C(")
        if self._spec is None and categorical:
            seen = pd.unique(values).tolist()
            # A missing value turns whole numbers into floats, which must not change the names.
            seen = [int(v) if isinstance(v, float) and v.is_integer() else v for v in seen]
            order = getattr(given, "order", None) or sorted(
                seen, key=lambda v: (isinstance(v, str), v)
            )
            self._levels[factor] = [level for level in order if level in set(seen)]
        if factor not in self._levels:
            return numbers(values, factor.text).astype(float)
        codes = pd.Index(self._levels[factor]).get_indexer(values)
        if (codes < 0).any():
            raise ValueError(
                f"{factor.text} holds {values[codes < 0].tolist()[0]!r}, a category that the fit "
                f"has not seen. It knows {', '.join(map(repr, self._levels[factor][:20]))}."
            )
        return pd.Categorical.from_codes(codes, self._levels[factor])


def _flatten(values: dict[Factor, Any]) -> tuple[dict[Factor, np.ndarray], Any]:
    """Every row of every dataset in one vector, and a function that undoes that."""
    if ragged := _ragged_among(list(map(plain, values.values()))):
        return {f: np.asarray(plain(v).values) for f, v in values.items()}, ragged.with_values
    shape = np.broadcast_shapes(*(np.shape(plain(value)) for value in values.values()))
    cells = {
        f: np.broadcast_to(plain(v), shape).reshape(math.prod(shape)) for f, v in values.items()
    }
    return cells, lambda column: column.reshape(shape)
