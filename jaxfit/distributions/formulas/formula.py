"""The terms of a formula in Wilkinson's notation, such as "~ a*b + log(c)"."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any, NamedTuple

from jaxfit.distributions.formulas.factors import QUOTED, Factor, read_factor
from jaxfit.inputs.text import printable

MOST_COLUMNS = 200
"""The columns of a fit's formulas together. Each is an array of its own in the compiled code."""
_LONGEST, _HIGHEST_POWER = 5_000, 6
_NUMBER = r"(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?(?![\w.])"
_TOKEN = re.compile(
    rf"(?P<number>{_NUMBER})|(?P<code>[\w.]+\(|\{{)|(?P<column>[\w.]+|`[^`]+`)|\*\*|%in%|\S"
)
_BRACKET = re.compile(rf"{QUOTED}|(?P<opens>[(\[{{])|(?P<closes>[)\]}}])")

Term = tuple[Factor, ...]
"""A product of factors. The intercept has none."""
_Terms = dict[frozenset[Factor], Term]
_INTERCEPT: _Terms = {frozenset(): ()}


def read_formula(
    text: Any, columns: Collection[str], is_category: Callable[[Factor], bool] = lambda _: True
) -> list[Term]:
    """The terms of a right-hand side, with those of fewer factors first.

    An operator that is likely to be meant as arithmetic, as in "~ 1/T" or "~ x^2", is refused.
    """
    if not isinstance(text, str) or len(text) > _LONGEST:
        raise ValueError(f'a formula is a string of up to {_LONGEST:,} characters, as "~ a + b"')
    try:
        return sorted(_Parser(text, columns, is_category).formula().values(), key=len)
    except SyntaxError as error:
        raise ValueError(f"cannot read the formula {text!r}: {printable(error.msg)}") from None
    except (RecursionError, MemoryError):
        raise ValueError(f"cannot read the formula {text!r:.80}: it is nested too deep") from None


class _Token(NamedTuple):
    kind: str | None
    """"number", "column" or "code", or None for an operator."""
    text: str
    start: int


def _tokens(text: str) -> Iterator[_Token]:
    """A call, or anything in braces, is one token. An empty one marks the end."""
    end = 0
    while found := _TOKEN.search(text, end):
        end = _closing(text, found.start()) if found.lastgroup == "code" else found.end()
        yield _Token(found.lastgroup, text[found.start() : end], found.start())
    yield _Token(None, "", len(text))


def _closing(text: str, start: int) -> int:
    """The place just after the bracket that closes the first one from `start` on."""
    depth = 0
    for found in _BRACKET.finditer(text, start):
        depth += (found.lastgroup == "opens") - (found.lastgroup == "closes")
        if not depth:
            return found.end()
    raise SyntaxError("a bracket is never closed")


class _Parser:
    """Recursive descent. From loose to tight the operators are + -, then * / %in%, then :, ^."""

    def __init__(
        self, text: str, columns: Collection[str], is_category: Callable[[Factor], bool]
    ) -> None:
        self.text, self.columns, self.is_category = text, columns, is_category
        self.tokens, self.place = list(_tokens(text)), 0
        self.factors: dict[int, Factor] = {}
        """Those that have been read, by their place in the text."""
        self.misuse = ""
        """Why an operator of the present summand seems to be meant as arithmetic."""

    @property
    def next(self) -> _Token:
        return self.tokens[self.place]

    def take(self, *operators: str) -> str:
        """Pass over the next token if it is one of these, and return it."""
        found = self.next.text if self.next.text in operators else ""
        self.place += bool(found)
        return found

    def formula(self) -> _Terms:
        self.take("~")
        terms = self.sum(outermost=True)
        if self.next.text in ("~", "|") or not (terms or self.next.text):
            raise ValueError(
                f'{self.text!r} must be one right-hand side with some term, as "~ a + b"'
            )
        if self.next.text:
            raise self.unexpected()
        return terms

    def sum(self, outermost: bool) -> _Terms:
        terms, previous = dict(_INTERCEPT) if outermost else {}, self.next.start
        while True:
            removes = False
            while sign := self.take("+", "-"):
                removes ^= sign == "-"
            first = self.next
            after = self.tokens[self.place + bool(first.text)].text
            alone = first.kind == "number" and after in ("+", "-", ")", "")
            if alone and (digit := self.take("0", "1")):
                part, removes = _INTERCEPT, removes ^ (digit == "0")
            else:
                part = self.product()
            if not removes:
                terms = _union(terms.values(), part.values())
            elif terms.keys() & part.keys() or (outermost and part is _INTERCEPT):
                terms = {key: term for key, term in terms.items() if key not in part}
            else:
                self.misused("- removes a term, and there is no such term before it")
            if outermost and self.misuse:
                advice = self.advice(previous if removes or alone else first.start)
                raise ValueError(f"in the formula {self.text!r}, {self.misuse}. {advice}")
            if self.next.text not in ("+", "-"):
                return terms
            previous = first.start

    def product(self) -> _Terms:
        left = self.interaction()
        while operator := self.take("*", "/", "%in%"):
            right = self.interaction()
            if operator == "*":
                left = _union(left.values(), right.values(), self.crossed(left, right).values())
                continue
            if operator == "%in%":
                left, right = right, left
            elif not self.has_category(left, right):
                self.misused("/ does not divide: a/b stands for a + a:b")
            parents = _union([_factors(left)])
            left = _union(left.values(), _products(parents, right))
        return left

    def interaction(self) -> _Terms:
        left = self.power()
        while self.take(":"):
            left = self.crossed(left, self.power())
        return left

    def power(self) -> _Terms:
        base = self.operand()
        if not self.take("^", "**"):
            return base
        start, misuse = self.place, self.misuse
        self.power()
        exponent = "".join(token.text for token in self.tokens[start : self.place]).strip("()")
        order, self.misuse = int(exponent) if exponent.isdecimal() else 0, misuse
        terms = base
        for _ in range(1, min(order, _HIGHEST_POWER)):
            terms = _union(_products(terms, base))
        idle = order > 1 and terms.keys() == base.keys() and not self.are_categories(_factors(base))
        if not order or frozenset() in base or idle:
            return self.misused("^ is no power: (a + b)^2 stands for a + b + a:b")
        if order > _HIGHEST_POWER:
            return self.misused(f"interactions go up to order {_HIGHEST_POWER}")
        return terms

    def operand(self) -> _Terms:
        if self.take("+", "-"):
            self.operand()
            return self.misused("a term has no sign")
        if self.take("("):
            terms = self.sum(outermost=False)
            if not self.take(")"):
                raise self.unexpected()
            return terms
        kind, text, start = self.next
        if kind is None:
            raise self.unexpected()
        self.place += 1
        if kind == "number":
            return self.misused(f"the number {text} is no term")
        if kind == "column":
            factor = Factor(text.strip("`"), (text.strip("`"),))
        else:
            factor = read_factor(text[1:-1] if text[0] == "{" else text, self.columns)
        self.factors[start] = factor
        return _union([(factor,)])

    def crossed(self, left: _Terms, right: _Terms) -> _Terms:
        """The product of each term on the left with each on the right."""
        shared = set(_factors(left)) & set(_factors(right))
        if min(len(left), len(right)) == 1 and not self.are_categories(shared):
            return self.misused("a term crossed with itself is that term, not its square")
        if frozenset() in left | right and not self.has_category(left, right):
            return self.misused("1 is the intercept, not a number")
        return _union(_products(left, right))

    def has_category(self, left: _Terms, right: _Terms) -> bool:
        return any(map(self.is_category, _factors(left | right)))

    def are_categories(self, factors: Iterable[Factor]) -> bool:
        return all(map(self.is_category, factors))

    def advice(self, start: int) -> str:
        """What to write in place of the text from `start` up to here."""
        if any(self.is_category(f) for place, f in self.factors.items() if place >= start):
            return "Leave that out, or put just the arithmetic, with no category, inside I(...)."
        return f"For arithmetic write I({printable(self.text[start : self.next.start].strip())})."

    def misused(self, reason: str) -> _Terms:
        """Note the first misuse. The error waits until the whole summand can be quoted."""
        self.misuse = self.misuse or reason
        return {}

    def unexpected(self) -> SyntaxError:
        if not self.next.text:
            return SyntaxError("it ends too soon")
        return SyntaxError(
            f"{self.next.text!r} is not expected at character {self.next.start + 1}. Put "
            "arithmetic inside I(...), and a name with spaces or signs in backticks."
        )


def _factors(terms: _Terms) -> Term:
    return tuple(dict.fromkeys(factor for term in terms.values() for factor in term))


def _products(left: _Terms, right: _Terms) -> Iterator[Term]:
    return (tuple(dict.fromkeys(a + b)) for a in left.values() for b in right.values())


def _union(*parts: Iterable[Term]) -> _Terms:
    """The distinct terms, each as it was first written."""
    terms: _Terms = {}
    for part in parts:
        for term in part:
            terms.setdefault(frozenset(term), term)
            if len(terms) > MOST_COLUMNS:
                raise ValueError(f"the formula has more than {MOST_COLUMNS} terms, the limit")
    return terms
