"""Expressions such as "a*exp(-x/tau) + c", parsed by `ast` and checked against a whitelist.

The text is never executed: its tree is turned into calls of the functions listed here.
"""

import ast
import difflib
import keyword
import math
import operator
import re
import unicodedata
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NoReturn

import jax.numpy as jnp
from jax.scipy import special

from jaxfit.expressions.voigt import voigt

MAX_LENGTH = 10_000
MAX_DEPTH = 200

FUNCTIONS: dict[str, tuple[Callable, int]] = {
    **{
        name: (getattr(jnp, name), 1)
        for name in (
            *("exp", "expm1", "log", "log10", "log2", "log1p", "sqrt", "cbrt", "abs", "sign"),
            *("sin", "cos", "tan", "sinh", "cosh", "tanh", "sinc"),
            *("arcsin", "arccos", "arctan", "arcsinh", "arccosh", "arctanh"),
            *("asin", "acos", "atan", "asinh", "acosh", "atanh"),
        )
    },
    **{name: (getattr(special, name), 1) for name in ("erf", "erfc", "expit", "gamma", "gammaln")},
    **{name: (getattr(jnp, name), 2) for name in ("arctan2", "atan2", "minimum", "maximum")},
    "ln": (jnp.log, 1),
    "min": (jnp.minimum, 2),
    "max": (jnp.maximum, 2),
    "voigt": (voigt, 3),
    "where": (jnp.where, 3),
}
_CONSTANTS = {"pi": math.pi, "π": math.pi}
_OPERATORS: dict[type, Callable] = {
    ast.Add: jnp.add,
    ast.Sub: jnp.subtract,
    ast.Mult: jnp.multiply,
    ast.Div: jnp.divide,
    ast.Pow: jnp.power,
}
_COMPARISONS = {
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_WORD = r"[^\W\d]\w*"
_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_TOKEN = re.compile(rf"(?P<number>{_NUMBER})|(?P<word>{_WORD})|\*\*|[<>]=?|[-+*/^(),]|(?P<bad>\S)")

Evaluate = Callable[[Mapping[str, Any]], Any]


@dataclass(frozen=True)
class Expression:
    """A checked expression."""

    text: str
    names: tuple[str, ...]
    """Its variables, in order of first appearance."""
    evaluate: Evaluate


@lru_cache(maxsize=256)
def parse(text: str) -> Expression:
    """Parse an expression, or raise a ValueError that points at what is wrong with it."""
    if len(text) > MAX_LENGTH:
        raise ValueError(
            f"the expression has {len(text):,} characters; the limit is {MAX_LENGTH:,}"
        )
    parser = _Parser(text)
    evaluate = parser.build(parser.tree(), 0)
    return Expression(text, tuple(parser.names), evaluate)


class _Parser:
    def __init__(self, text: str) -> None:
        self.text = text
        self.names: dict[str, None] = {}
        self.tokens = list(_TOKEN.finditer(text))
        # Python reads a spelling with one stand-in for each token. That frees names such as
        # `lambda`, gives ^ the precedence of a power, and ties each column to a place in the text.
        self.source = "".join(self._stand_in(token).ljust(3) for token in self.tokens)

    def fail(self, column: int, problem: str) -> NoReturn:
        index = column // 3
        position = self.tokens[index].start() if index < len(self.tokens) else len(self.text)
        first = max(0, position - 60)
        shown = "".join(c if c.isprintable() else " " for c in self.text[first : position + 30])
        pointer = " " * (position - first) + "^"
        raise ValueError(f"{problem} (at character {position + 1})\n    {shown}\n    {pointer}")

    def _stand_in(self, token: re.Match) -> str:
        return {"number": "1", "word": "w", "bad": "?"}.get(
            token.lastgroup or "", token[0]
        ).replace("^", "**")

    def _token(self, node: ast.expr) -> str:
        return self.tokens[node.col_offset // 3][0]

    def tree(self) -> ast.expr:
        self._check_tokens()
        try:
            return ast.parse(self.source, mode="eval").body
        except SyntaxError as error:
            column = error.offset - 1 if error.offset else len(self.source)
            problem = "the expression is incomplete or malformed"
        except (RecursionError, MemoryError):
            column, problem = 0, f"the expression is nested more than {MAX_DEPTH} deep"
        self.fail(column, problem)

    def _check_tokens(self) -> None:
        opened: list[int] = []
        for index, token in enumerate(self.tokens):
            before = self.tokens[index - 1] if index else None
            if token.lastgroup == "bad":
                self.fail(3 * index, f"{token[0]!r} is not allowed.{_HINTS.get(token[0], '')}")
            if (
                before
                and before[0] in FUNCTIONS.keys() - _USUAL_PARAMETERS
                and token[0] in ("^", "**")
            ):
                self.fail(3 * index, f"write the power after the call, as in {before[0]}(x)^2")
            if before and _lacks_operator(before, token):
                self.fail(3 * index, f"an operator is missing: write {before[0]}*{token[0]}")
            if token[0] == "(":
                opened.append(index)
            elif token[0] == ")" and not opened:
                self.fail(3 * index, "this parenthesis was never opened")
            elif token[0] == ")":
                opened.pop()
            if len(opened) >= MAX_DEPTH:
                self.fail(3 * index, f"the expression is nested more than {MAX_DEPTH} deep")
        if opened:
            self.fail(3 * opened[-1], "this parenthesis is never closed")

    def build(self, node: ast.expr, depth: int) -> Evaluate:
        if depth > MAX_DEPTH:
            problem = f"the expression is nested more than {MAX_DEPTH} deep, or has as many terms"
            self.fail(node.col_offset, problem)

        def call(function: Callable, *operands: ast.expr) -> Evaluate:
            parts = [self.build(operand, depth + 1) for operand in operands]
            return lambda values: function(*[part(values) for part in parts])

        match node:
            case ast.Constant():
                return self._number(node, 1)
            case ast.UnaryOp(ast.USub(), ast.Constant() as number):
                return self._number(number, -1)
            case ast.Name():
                return self._name(node)
            case ast.UnaryOp(ast.USub(), operand):
                return call(jnp.negative, operand)
            case ast.UnaryOp(ast.UAdd(), operand):
                return self.build(operand, depth + 1)
            case ast.BinOp(ast.Name() as base, ast.Pow(), exponent) if self._token(base) == "e":
                return call(jnp.exp, exponent)
            case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                return call(_OPERATORS[type(op)], left, right)
            case ast.Compare(left, [op], [right]) if type(op) in _COMPARISONS:
                return call(
                    lambda a, b: jnp.where(_COMPARISONS[type(op)](a, b), 1.0, 0.0), left, right
                )
            case ast.Call(ast.Name() as name, args, []):
                return call(self._function(name, len(args)), *args)
        self.fail(node.col_offset, "this is not arithmetic on numbers, names and functions")

    def _number(self, node: ast.expr, sign: int) -> Evaluate:
        value = sign * float(self._token(node))
        if math.isinf(value):
            self.fail(node.col_offset, "this number is too large")
        return lambda values: value

    def _name(self, node: ast.Name) -> Evaluate:
        name = self._token(node)
        if name in _CONSTANTS:
            return lambda values: _CONSTANTS[name]
        if name == "e":
            self.fail(
                node.col_offset,
                "'e' is ambiguous here: write exp(1) for the constant, or rename the parameter",
            )
        if not name.isidentifier() or any(unicodedata.category(c) == "No" for c in name):
            self.fail(node.col_offset, f"{name!r} is not a name; write powers as x^2")
        if name in FUNCTIONS and name not in _USUAL_PARAMETERS:
            self.fail(node.col_offset, f"{name!r} is a function: write {name}(...)")
        if keyword.iskeyword(name) and name != "lambda":
            self.fail(node.col_offset, f"{name!r} cannot be the name of a parameter")
        self.names[name] = None
        return lambda values: values[name]

    def _function(self, node: ast.Name, count: int) -> Callable:
        name = self._token(node)
        if name not in FUNCTIONS:
            nearest = difflib.get_close_matches(name.lower(), FUNCTIONS, n=1)
            advice = f" Did you mean {nearest[0]!r}?" if nearest else ""
            self.fail(
                node.col_offset,
                f"{name!r} is not a function.{advice} For a product write {name}*(...). "
                f"The functions are {', '.join(sorted(FUNCTIONS))}",
            )
        function, expected = FUNCTIONS[name]
        if count != expected:
            self.fail(node.col_offset, f"{name} takes {expected} argument(s), not {count}")
        return function


# Functions whose names are also customary for parameters. Only a call means the function.
_USUAL_PARAMETERS = {"gamma", "min", "max", "sign"}
_HINTS = {
    "=": " Give the right-hand side only.",
    ".": " Write functions without a module, as exp(x).",
    "[": " Group with parentheses, and name each parameter.",
    "×": " Write * for a product.",
    "·": " Write * for a product.",
    "−": " Write the hyphen - for a minus.",
}


def _lacks_operator(before: re.Match, token: re.Match) -> bool:
    ends_value = before.lastgroup in ("number", "word") or before[0] == ")"
    opens_group = token[0] == "(" and before.lastgroup != "word"
    return ends_value and (token.lastgroup in ("number", "word") or opens_group)
