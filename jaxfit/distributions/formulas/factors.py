"""One factor of a formula, such as `log(load)` or `bs(age, df=4)`.

Its text is parsed and never run. Arithmetic goes to the expression parser, and the settings of a
transform are read as literal values.
"""

import ast
import inspect
import re
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from jaxfit.expressions.parser import parse
from jaxfit.inputs.options import not_among
from jaxfit.inputs.text import printable

TRANSFORMS = ("C", "center", "scale", "standardize", "poly", "bs", "cr", "cc")
_CONTRASTS = ("treatment", "sum", "helmert", "diff", "poly", "SAS")
QUOTED = r"""`[^`]*`|'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
"""The pattern of a name in backticks, or of a string."""


class Contrast(NamedTuple):
    """A coding of categories, as `contr.treatment("b")` names it."""

    name: str
    settings: Mapping[str, Any]


@dataclass(frozen=True)
class Factor:
    """One variable of a formula."""

    name: str
    """What it is called in the names of coefficients."""
    columns: tuple[str, ...]
    expression: str | None = None
    """In c0, c1, ... for the columns, unless it is the first column as it stands."""
    transform: str | None = None
    settings: Mapping[str, Any] = field(default_factory=dict, compare=False)
    """The arguments of the transform after the first, by name, with their defaults."""

    @property
    def text(self) -> str:
        """What its values are called in messages: by their column, if they are one."""
        if self.expression:
            return printable(self.name)
        column = self.columns[0]
        return column if column.isidentifier() else printable(f"`{column}`")


def read_factor(code: str, columns: Collection[str]) -> Factor:
    """The factor that a call, or the text between braces, stands for."""
    tree, quoted = _parse(code)

    class Quote(ast.NodeTransformer):
        def visit_Name(self, node: ast.Name) -> ast.expr:
            return ast.Name(f"`{quoted[node.id]}`") if node.id in quoted else node

    name = ast.unparse(Quote().visit(_parse(code)[0]))
    match tree:
        case ast.Call(ast.Name(transform), [first, *rest], keywords) if transform in TRANSFORMS:
            from formulaic import transforms  # Imported late: it brings in pandas.

            function = transforms.TRANSFORMS[transform]
            settings = _settings(function, [ast.Constant(None), *rest], keywords, printable(name))
            del settings[next(iter(settings))]
            scalar = all(isinstance(value, int | float) for value in settings.values())
            if transform in ("scale", "standardize") and not scalar:
                raise ValueError(f"in {printable(name)}, each setting must be one number")
            factor = _arithmetic(name, first, quoted, columns)
            return replace(factor, transform=transform, settings=settings)
    return _arithmetic(name, tree, quoted, columns)


def _parse(code: str) -> tuple[ast.expr, dict[str, str]]:
    """The syntax tree, and by its stand-in there each name that was in backticks."""
    quoted: dict[str, str] = {}
    unused = "q" * (code.count("q") + 1)

    def respell(match: re.Match) -> str:
        if match[0][0] != "`":
            # Python's ^ binds less tightly than +.
            return "**" if match[0] == "^" else match[0]
        quoted[name := f"{unused}{len(quoted)}"] = match[0][1:-1]
        return f" {name} "

    return ast.parse(re.sub(rf"{QUOTED}|\^", respell, code).strip(), mode="eval").body, quoted


def _settings(
    function: Callable, args: list[ast.expr], keywords: list[ast.keyword], text: str
) -> dict[str, Any]:
    """The values of a call's arguments, by the names of the function's public parameters."""
    parameters = inspect.signature(function).parameters.values()
    signature = inspect.Signature([p for p in parameters if not p.name.startswith("_")])
    values = [_setting(node, text) for node in args]
    named = {keyword.arg or "**": _setting(keyword.value, text) for keyword in keywords}
    try:
        bound = signature.bind(*values, **named)
    except TypeError as error:
        raise ValueError(f"the settings in {text} are wrong: {error}") from None
    bound.apply_defaults()
    return dict(bound.arguments)


def _setting(node: ast.expr, text: str) -> Any:
    from formulaic.transforms import ContrastsRegistry

    call = node if isinstance(node, ast.Call) else ast.Call(node, [], [])
    match call.func:
        case ast.Attribute(ast.Name("contr"), name) if name in _CONTRASTS:
            coding = getattr(ContrastsRegistry, name)
            return Contrast(name, _settings(coding, call.args, call.keywords, text))
    if not any(isinstance(getattr(part, "value", None), complex) for part in ast.walk(node)):
        with suppress(ValueError, TypeError):
            return ast.literal_eval(node)
    raise ValueError(f"in {text}, the settings must be plain values")


def _arithmetic(name: str, tree: ast.expr, quoted: dict, columns: Collection[str]) -> Factor:
    """Rename the columns of an expression, and have the parser check the rest."""
    used: list[str] = []
    text = printable(name)

    class Rename(ast.NodeTransformer):
        def visit_Call(self, node: ast.Call) -> ast.expr:
            node.args = [self.visit(arg) for arg in node.args]
            match node:
                case ast.Call(ast.Name("I"), [only], []):
                    return only
                case ast.Call(ast.Attribute(ast.Name("np"), function)):
                    node.func = ast.Name(function)
            return node

        def visit_Name(self, node: ast.Name) -> ast.expr:
            column = quoted.get(node.id, node.id)
            if column not in columns:
                if node.id in ("pi", "π"):
                    return node
                raise ValueError(f"in {text}: {not_among('column', column, columns)}")
            used.append(column)
            return ast.Name(f"c{len(used) - 1}")

    renamed = Rename().visit(tree)
    if not used:
        raise ValueError(f"the term {text} uses no column")
    if isinstance(renamed, ast.Name):
        return Factor(name, tuple(used))
    try:
        parse(expression := ast.unparse(renamed))
    except ValueError as error:
        cause = re.split(r"\. | \(at character", str(error))[0]
        advice = (
            f"A term is arithmetic on columns, or one of {', '.join(TRANSFORMS)} applied to that"
        )
        raise ValueError(f"the term {text} is not allowed: {cause}. {advice}.") from None
    return Factor(name, tuple(used), expression)
