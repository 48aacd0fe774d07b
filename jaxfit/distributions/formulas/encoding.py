"""Coding the categories and transforms of a formula as columns, with formulaic.

formulaic would run a formula's text as Python. So its transforms are called here as functions, and
the formula that it is given only multiplies generated names. Levels get generated names too.
"""

import itertools
import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxfit.distributions.formulas.factors import Contrast, Factor
from jaxfit.distributions.formulas.formula import MOST_COLUMNS, Term
from jaxfit.inputs.options import not_among
from jaxfit.inputs.ragged import Ragged, each_value, flat, ragged_among
from jaxfit.inputs.spelling import Spellings
from jaxfit.inputs.text import printable

INTERCEPT = "Intercept"
# What formulaic's transforms raise for a setting of the wrong type or size.
_BAD_SETTING = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)
_LISTED = 20


class Variable(NamedTuple):
    """The values of a factor as numbers, with NaN for what is missing."""

    array: Any
    """For categories, the place of each among the labels."""
    labels: list | None = None
    order: Sequence | None = None
    """That of the categories, if their column declares one."""


class Encoding:
    """The levels, centres and knots that the datasets of a batch share.

    `used` has the values of each variable in the rows to learn them from.
    """

    def __init__(
        self,
        terms: Sequence[Term],
        variables: Mapping[Factor, Variable],
        used: Mapping[Factor, np.ndarray],
    ) -> None:
        self.levels = {
            factor: _choose_levels(factor, variable, used[factor])
            for factor, variable in variables.items()
            if variable.labels is not None
        }
        self._terms = terms
        self._states: dict[Factor, dict] = {factor: {} for factor in variables}
        self._spec: Any = None

    @property
    def width(self) -> int:
        """The number of columns, found without making them."""
        spanned: dict[frozenset[Factor], int] = {}
        for term in self._terms:
            # A category is absent from a column, or enters it by one of its contrasts.
            sizes = [max(len(self.levels[f]), 2) if f in self.levels else _width(f) for f in term]
            if math.prod(sizes) > MOST_COLUMNS:
                return math.prod(sizes)
            choices = [[(), (f,)] if f in self.levels else [(f,)] for f in term]
            for choice in itertools.product(*choices):
                part = frozenset(itertools.chain(*choice))
                spanned[part] = math.prod(
                    len(self.levels[f]) - 1 if f in self.levels else _width(f) for f in part
                )
        return sum(spanned.values())

    def columns(
        self, variables: Mapping[Factor, Variable], used: Mapping[Factor, np.ndarray]
    ) -> list[tuple[str, Any]]:
        """Each column with its label. The intercept's is None.

        The first call is the fit's, and the only one with any `used`. Its other rows have no
        observation, and are NaN where they lie beyond the levels or the range that were learnt.
        """
        arrays = {f: self._coded(f, v, used.get(f)) for f, v in variables.items()}
        cells, restore = _flatten(arrays)
        missing = np.any([np.isnan(array) for array in cells.values()], axis=0)
        sound = np.all([np.isfinite(array) for array in cells.values()], axis=0)
        names = _Names()
        try:
            with np.errstate(all="ignore"):
                encoded = self._encode({f: a[sound] for f, a in cells.items()}, used, names)
        except _BAD_SETTING as error:
            cause = printable(names.restore(str(error)))
            raise ValueError(f"cannot make the columns of the formula: {cause}") from None
        if all(f.settings.get("extrapolation") != "na" for f in cells):
            encoded = np.where(np.isnan(encoded), np.inf, encoded)
        matrix = np.tile(np.where(missing, np.nan, np.inf), (encoded.shape[1], 1))
        matrix[:, sound] = encoded.T
        return [
            (names.restore(label), None if label == INTERCEPT else restore(column))
            for label, column in zip(self._spec.column_names, matrix, strict=True)
        ]

    def _coded(self, factor: Factor, variable: Variable, used: np.ndarray | None) -> Any:
        """The numbers of a variable, or for categories the place of each among the levels."""
        if variable.labels is None:
            if used is None or factor.settings.get("extrapolation") != "raise":
                return variable.array
            low, high = used.min(), used.max()
            return each_value(
                lambda a: np.where(np.isfinite(a) & ((a < low) | (a > high)), np.nan, a),
                variable.array,
            )
        levels = self.levels[factor]
        places = _places(variable.labels, levels)
        if used is None and None in places:
            label = variable.labels[places.index(None)]
            alike = Spellings([label, *levels]).lookalikes(label)
            raise ValueError(
                f"{factor.text} holds {label!r}, a category that the fit has not seen. "
                + (f"{alike}." if alike else f"It knows {', '.join(map(repr, levels[:_LISTED]))}.")
            )
        table = np.array([*places, None], float)
        return each_value(
            lambda a: np.where(np.isinf(a), a, table[np.where(np.isfinite(a), a, -1).astype(int)]),
            variable.array,
        )

    def _encode(
        self,
        cells: dict[Factor, np.ndarray],
        used: Mapping[Factor, np.ndarray],
        names: "_Names",
    ) -> np.ndarray:
        import pandas as pd
        from formulaic import Formula

        rows, own = len(next(iter(cells.values()))), {f: names.add(f.name) for f in cells}
        context = {
            own[f]: self._category(f, values, names)
            if f in self.levels
            else self._transformed(f, values, used.get(f))
            for f, values in cells.items()
            if rows or f in self.levels
        }
        if not rows:
            return np.empty((0, len(self._spec.column_names)))
        products = (":".join(own[factor] for factor in term) or "1" for term in self._terms)
        matrix = (self._spec or Formula(" + ".join(["0", *products]))).get_model_matrix(
            pd.DataFrame(index=range(rows)), context=context, output="numpy", na_action="ignore"
        )
        self._spec = matrix.model_spec
        return np.asarray(matrix, float)

    def _transformed(self, factor: Factor, values: np.ndarray, used: np.ndarray | None) -> Any:
        from formulaic.transforms import TRANSFORMS

        if factor.transform is None:
            return values
        transform, state = TRANSFORMS[factor.transform], self._states[factor]
        if used is None and factor.settings.get("extrapolation") == "raise":
            low, high = state["lower_bound"], state["upper_bound"]
            if len(beyond := values[(values < low) | (values > high)]):
                raise ValueError(
                    f"{factor.text} holds {beyond[0]:g}, but {factor.name} was fitted from {low:g} "
                    f"to {high:g}, and rows without an observation do not widen that. Leave such "
                    "rows out, or give the spline a lower_bound and an upper_bound, or "
                    "extrapolation='extend' or 'na'."
                )
        # A transform fills its state from the first values that it is given.
        if used is not None and len(used) != len(values):
            transform(used, **factor.settings, _state=state)
        return transform(values, **factor.settings, _state=state)

    def _category(self, factor: Factor, places: np.ndarray, names: "_Names") -> Any:
        import pandas as pd
        from formulaic.transforms import C, ContrastsRegistry

        levels, coding = self.levels[factor], factor.settings.get("contrasts")
        aliases = [names.add(format(level)) for level in pd.Index(levels, tupleize_cols=False)]
        if isinstance(coding, Contrast):
            kind = getattr(ContrastsRegistry, coding.name)
            settings = dict(coding.settings)
            if "base" in settings and settings["base"] is not kind.base:
                if (place := _places([settings["base"]], levels)[0]) is None:
                    raise ValueError(not_among("baseline", settings["base"], levels))
                settings["base"] = aliases[place]
            coding = kind(**settings)
        elif isinstance(coding, dict):
            coding = {names.add(format(key)): weights for key, weights in coding.items()}
        elif not isinstance(coding, list | tuple | None):
            raise ValueError(f'in {factor.text}, give a contrast, such as contr.treatment("a")')
        values = pd.Categorical.from_codes(places.astype(int), aliases)
        spans = bool(factor.settings.get("spans_intercept", True))
        return C(values, coding, spans_intercept=spans)


class _Names:
    """Generated names, and the caller's texts that they stand for."""

    def __init__(self) -> None:
        self._texts: dict[str, str] = {}

    def add(self, text: str) -> str:
        self._texts[name := f"name{len(self._texts)}_"] = text
        return name

    def restore(self, text: str) -> str:
        return re.sub(r"name\d+_", lambda match: self._texts.get(match[0], match[0]), text)


def _choose_levels(factor: Factor, variable: Variable, used: np.ndarray) -> list:
    """The levels that the formula lists, or else those of the rows that are used, in order."""
    assert variable.labels is not None
    seen = [variable.labels[place] for place in np.flatnonzero(np.bincount(used.astype(int)))]
    if (listed := factor.settings.get("levels")) is not None:
        if not isinstance(listed, list | tuple) or not all(map(np.isscalar, listed)):
            raise ValueError(f"in {factor.text}, levels must be a list of categories")
        if None in (places := _places(seen, listed)):
            raise ValueError(
                f"{factor.text} meets {seen[places.index(None)]!r}, which is outside of the "
                "nominated levels"
            )
        return list(listed)
    if (blank := Spellings(seen).blank).any():
        raise ValueError(
            f"{factor.text} has the blank level {seen[blank.argmax()]!r} in a row with an "
            "observation. Make it null to leave those rows out, or give it a name."
        )
    if variable.order:
        return list(filter(set(seen).__contains__, variable.order))
    return sorted(seen, key=lambda level: (isinstance(level, str), level))


def _places(labels: Sequence, levels: Sequence) -> list[int | None]:
    """The place of each label among the levels. A formula spells an interval or a date as text."""
    by_text = {str(level): place for place, level in enumerate(levels)}
    by_value = {level: place for place, level in enumerate(levels)}
    return [by_value.get(label, by_text.get(str(label))) for label in labels]


def _width(factor: Factor) -> int:
    """The number of columns that a transform makes of a number."""
    df, knots, degree = (factor.settings.get(name) for name in ("df", "knots", "degree"))
    if not all(isinstance(n, int | None) for n in (df, degree)) or not isinstance(
        knots, list | tuple | None
    ):
        raise ValueError(f"in {factor.text}, df and degree are whole numbers, and knots is a list")
    least = degree if degree is not None else 2 if factor.transform == "cr" else 1
    return max(df or 1, len(knots or ()) + least)


def _flatten(arrays: dict[Factor, Any]) -> tuple[dict[Factor, np.ndarray], Callable]:
    """Every row of every dataset in one vector, and a function that undoes that."""
    ragged: Ragged | None = ragged_among(list(arrays.values()))
    if ragged:
        return {f: flat(array) for f, array in arrays.items()}, ragged.with_values
    shape = np.broadcast_shapes(*(array.shape for array in arrays.values()))
    cells = {f: np.broadcast_to(a, shape).reshape(math.prod(shape)) for f, a in arrays.items()}
    return cells, lambda column: column.reshape(shape)
