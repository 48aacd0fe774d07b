"""Models: a built-in name, an expression or a function, and sums of them."""

import re
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import jax
import numpy as np

from jaxfit.curves.builtin import BUILTINS, BuiltinTerm
from jaxfit.expressions.parser import MAX_LENGTH, parse
from jaxfit.expressions.program import Traced, trace
from jaxfit.expressions.user import Example, UserFunction, flatten, trace_user
from jaxfit.inputs.arrays import is_traced
from jaxfit.inputs.datasets import Keys
from jaxfit.inputs.options import not_among
from jaxfit.inputs.parameters import names_of


class Model:
    """A model as an object, so that models can be added: `Model("gaussian") + "a*x"`.

    In a sum, each built-in term's parameters take its name as a prefix, numbered if it repeats
    (`gaussian1_A`, `linear_B`), and only one constant offset is kept among those terms. Expressions
    and functions keep their own names, and share a parameter if they use the same name.
    """

    def __init__(self, model: "ModelLike") -> None:
        self.terms: tuple[str | Callable, ...]
        if isinstance(model, Model):
            self.terms = model.terms
        elif isinstance(model, str):
            self.terms = _split(model)
        elif callable(model):
            self.terms = (model.pyfunc if isinstance(model, np.vectorize) else model,)
        else:
            raise TypeError(
                "the model must be a built-in name, an expression or a function, "
                f"not a {type(model).__name__}; the call is fit_curve(model, x, y)"
            )

    def __add__(self, other: "ModelLike") -> "Model":
        total = Model(self)
        total.terms += Model(other).terms
        return total

    def __radd__(self, other: "ModelLike") -> "Model":
        return Model(other) + self

    def __repr__(self) -> str:
        return " + ".join(
            t if isinstance(t, str) else getattr(t, "__name__", type(t).__name__)
            for t in self.terms
        )


ModelLike = str | Callable | Model


def names_in(model: ModelLike) -> set[str]:
    """The predictors and parameters that its expressions spell out."""
    texts = [term for term in Model(model).terms if isinstance(term, str) and term not in BUILTINS]
    return {name for text in texts for name in parse(text).names}


@dataclass(frozen=True)
class _Term:
    source: str | Callable
    names: tuple[tuple[str, str | None], ...]
    """Each of its parameters, with its name in the whole model, or None if it is left out."""

    def __call__(self, x: Any, values: Mapping[str, Any]) -> Any:
        own = {name: 0.0 if outer is None else values[outer] for name, outer in self.names}
        if not isinstance(self.source, str):
            return self.source(x, *own.values())
        columns = x if isinstance(x, dict) else {"x": x}
        if builtin := BUILTINS.get(self.source):
            columns = dict(zip(builtin.predictors, columns.values(), strict=True))
        return parse(builtin.formula if builtin else self.source).evaluate(columns | own)


@dataclass(frozen=True)
class Formula:
    """A model with its predictors and parameters named."""

    title: str
    terms: tuple[_Term, ...]
    keys: Keys

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple({outer: None for term in self.terms for _, outer in term.names if outer})

    @cached_property
    def builtin(self) -> str | None:
        """The name of the built-in model, if it is just one."""
        source = self.terms[0].source
        return (
            source
            if len(self.terms) == 1 and isinstance(source, str) and source in BUILTINS
            else None
        )

    @cached_property
    def builtins(self) -> tuple[BuiltinTerm, ...]:
        """Its terms that are built-in models."""
        return tuple(
            BuiltinTerm(t.source, tuple((own, self.names.index(n)) for own, n in t.names if n))
            for t in self.terms
            if isinstance(t.source, str) and t.source in BUILTINS
        )

    @cached_property
    def limits(self) -> dict[str, tuple[float, float]]:
        """Bounds that hold whatever the caller's."""
        return {
            dict(term.names)[name] or "": limit
            for term in self.terms
            if isinstance(term.source, str) and term.source in BUILTINS
            for name, limit in BUILTINS[term.source].limits
        }

    def __call__(self, x: Any, *params: Any) -> Any:
        values = dict(zip(self.names, params, strict=True))
        first, *rest = (term(x, values) for term in self.terms)
        return sum(rest, first)

    def check_order(self, x: Any) -> None:
        """Refuse a dict that leaves in doubt which of a built-in model's predictors is which.

        They are matched with the sorted keys, since JAX sorts a dict that crosses a transformation.
        """
        for term in self.terms:
            builtin = BUILTINS.get(term.source) if isinstance(term.source, str) else None
            if not builtin or len(builtin.predictors) == 1 or self.keys is None:
                continue
            pairs = zip(self.keys, builtin.predictors, strict=True)
            unlike = {key.lower() for key, own in pairs if key.lower() != own}
            in_order = tuple(x) == self.keys and not is_traced(x)
            if unlike and (not in_order or unlike & set(builtin.predictors)):
                raise ValueError(
                    f"the keys {', '.join(map(repr, x))} do not say which predictor of "
                    f'{term.source!r} is which. Call them {{"x": ..., "y": ...}}.'
                )

    def trace(self, length: int, example: Example = lambda: None) -> Traced:
        """The program for datasets of a length, in the present precision."""
        if all(isinstance(term.source, str) for term in self.terms):
            return _trace_text(self, jax.enable_x64.value)
        users = [term.source for term in self.terms if isinstance(term.source, UserFunction)]
        traced = trace_user(self, users, self.keys, len(self.names), length, example)
        if traced.shape not in ((), (1,), (length,)):
            raise ValueError(
                f"the model returns shape {traced.shape} for {length} points. Write it for one "
                "dataset, with one value for each point."
            )
        return traced


@lru_cache(maxsize=256)
def _trace_text(formula: Formula, double: bool) -> Traced:
    return trace(flatten(formula, formula.keys), len(formula.keys or "x"), len(formula.names), None)


def resolve(model: ModelLike, keys: Keys, start: Any, fixed: Any) -> Formula:
    """Name the parameters of a model for these predictors."""
    if isinstance(model, str):
        return _resolve_text(model, keys)
    return _resolve(Model(model), keys, start, fixed)


@lru_cache(maxsize=256)
def _resolve_text(text: str, keys: Keys) -> Formula:
    return _resolve(Model(text), keys, None, None)


def _resolve(model: Model, keys: Keys, start: Any, fixed: Any) -> Formula:
    known = {
        i: BUILTINS[t] for i, t in enumerate(model.terms) if isinstance(t, str) and t in BUILTINS
    }
    # A polynomial's constant is the natural one to keep.
    kept = min(
        (i for i in known if known[i].offset), key=lambda i: bool(known[i].guess), default=None
    )
    seen: Counter[str] = Counter()
    terms = []
    for index, source in enumerate(model.terms):
        names = _names(source, keys, start, fixed)
        outer: list[str | None] = list(names)
        if isinstance(source, str) and index in known and len(model.terms) > 1:
            seen[source] += 1
            prefix = f"{source}{seen[source]}" if model.terms.count(source) > 1 else source
            dropped = None if index == kept else BUILTINS[source].offset
            outer = [None if name == dropped else f"{prefix}_{name}" for name in names]
        callable_ = source if isinstance(source, str) else UserFunction(source)
        terms.append(_Term(callable_, tuple(zip(names, outer, strict=True))))
    formula = Formula(repr(model), tuple(terms), keys)
    if len(terms) == 1 and not formula.builtin and isinstance(source, str):
        _require_predictor(source, keys)
    if not formula.names:
        raise ValueError(f"the model {formula.title!r} has no parameters to fit")
    return formula


@lru_cache(maxsize=256)
def _split(text: str) -> tuple[str, ...]:
    """The built-in models that a text adds up, or else the text as one expression."""
    words = tuple(word.strip() for word in text.split("+"))
    if all(word in BUILTINS for word in words):
        return words
    for word in words:
        spelt = re.sub(r"[\s-]+", "_", word.lower())
        alone = re.fullmatch(r"[^\W\d]\w*", word) and word != "x"
        among_models = len(words) == 1 or (
            all(re.fullmatch(r"\w{3,}", other) for other in words) and BUILTINS.keys() & set(words)
        )
        if word not in BUILTINS and (
            (alone and among_models) or (spelt != word.lower() and spelt in BUILTINS)
        ):
            raise ValueError(f"{not_among('model', word, BUILTINS)} Or write an expression in x.")
    outermost = text
    while (inner := re.sub(r"\([^()]*\)", "#", outermost)) != outermost and len(text) <= MAX_LENGTH:
        outermost = inner
    for term in map(str.strip, outermost.split("+")):
        if term in BUILTINS and term != "constant":
            raise ValueError(
                f"in an expression, {term!r} would be just a parameter. Rename it, or add the "
                f'built-in model as jaxfit.Model("{term}") + "...".'
            )
    parse(text)
    return (text,)


def _names(source: str | Callable, keys: Keys, start: Any, fixed: Any) -> tuple[str, ...]:
    if not isinstance(source, str):
        return names_of(source, start, fixed)
    if source not in BUILTINS:
        return tuple(name for name in parse(source).names if name not in (keys or ("x",)))
    builtin = BUILTINS[source]
    if len(keys or "x") != len(builtin.predictors):
        form = "an array" if len(builtin.predictors) == 1 else 'a dict such as {"x": ..., "y": ...}'
        raise ValueError(
            f"the model {source!r} takes {len(builtin.predictors)} predictor(s): x must be {form}"
        )
    listed = builtin.names.split() or parse(builtin.formula).names
    return tuple(name for name in listed if name not in builtin.predictors)


def _require_predictor(text: str, keys: Keys) -> None:
    names = parse(text).names
    unused = [key for key in keys or ("x",) if key not in names]
    if keys is None and unused:
        raise ValueError(
            f"the expression {text!r:.80} does not use x, so all of {', '.join(names)} would be "
            'parameters. Call the predictor x, or name it with a dict, as in {"t": times}.'
        )
    if unused:
        # A misspelt predictor would otherwise be fitted as a parameter.
        raise ValueError(
            f"the expression does not use every predictor: {not_among('name', unused[0], names)}"
        )
