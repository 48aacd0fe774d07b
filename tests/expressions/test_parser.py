"""Expressions: their meaning, their errors, and that no text is ever run."""

import math
import random

import jax
import pytest

from jaxfit.expressions.parser import MAX_DEPTH, MAX_LENGTH, parse


def value(text, **names):
    with jax.enable_x64():
        return float(parse(text).evaluate(names))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a*x^2 + a", 20),
        ("-x^2", -9),
        ("a^x^a", 512),
        ("x**-a", 1 / 9),
        ("e^-a + ln(x) - log(x)", math.exp(-2)),
        ("log10(1e3)*pi/π", 3),
        (" a *\n.5e1 ", 10),
        ("where(x > a, min(a, x), 0) + (x <= a)", 2),
        ("gamma(x)", 2),
    ],
)
def test_values(text, expected):
    assert value(text, a=2.0, x=3.0) == pytest.approx(expected)


def test_names_keep_their_spelling_and_order():
    assert parse("lambda*exp(-µ*x) + gamma + E*I + N").names == (
        "lambda",
        "µ",
        "x",
        "gamma",
        "E",
        "I",
        "N",
    )


@pytest.mark.parametrize(
    ("text", "message", "place"),
    [
        ("a + 2x", r"write 2\*x", 6),
        ("(a)(x)", "operator is missing", 4),
        ("a*epx(x)", "Did you mean 'exp'", 3),
        ("a(x + 1)", r"write a\*\(", 1),
        ("a*x + e", "ambiguous", 7),
        ("a*np.exp(x)", "without a module", 5),
        ("y = a*x", "right-hand side", 3),
        ("a*(x + 1", "never closed", 3),
        ("a*x)", "never opened", 4),
        ("a*x +", "incomplete", 6),
        ("a * * x", "malformed", 5),
        ("sin(a, x)", "takes 1 argument", 1),
        ("a*exp", "is a function", 3),
        ("a*x²", r"x\^2", 3),
        ("a, x", "not arithmetic", 1),
        ("1e999*x", "too large", 1),
        ("__import__('os')", "not allowed", 12),
    ],
)
def test_errors_point_at_the_place(text, message, place):
    with pytest.raises(ValueError, match=message) as caught:
        parse(text)
    assert str(caught.value).splitlines()[-1] == " " * (3 + place) + "^"


@pytest.mark.parametrize(
    "text",
    [
        "x" + "+a" * MAX_LENGTH,
        "(" * 3000 + "x" + ")" * 3000,
        "-" * 5000 + "x",
        "x^" * 4000 + "x",
        "x" + "*a" * 4000,
    ],
)
def test_limits(text):
    with pytest.raises(ValueError, match=f"limit is {MAX_LENGTH:,}|more than {MAX_DEPTH} deep"):
        parse(text)


def test_random_arithmetic_means_what_it_does_in_python():
    rng = random.Random(0)

    def build(depth):
        if depth == 0:
            return rng.choice(["a", "x", "2.0", "0.5", "-a"])
        left, right = build(depth - 1), build(rng.randrange(depth))
        return rng.choice(
            [
                f"{left} + {right}",
                f"{left}-{right}",
                f"{left}*{right}",
                f"({left})/x",
                f"-({left})**2",
                f"sin({left})",
            ]
        )

    for _ in range(200):
        text = build(4)
        expected = eval(text, {"sin": math.sin, "a": 1.3, "x": 0.7})
        assert value(text.replace("**", "^"), a=1.3, x=0.7) == pytest.approx(expected, abs=1e-12)


def test_random_text_is_parsed_or_refused():
    rng = random.Random(0)
    pieces = [
        *"ax+-*/^(),.<>=[]{}'\"#\\:@%!_ \n\t\0é²１",
        "**",
        "exp",
        "e",
        "1",
        "1e",
        "if",
        "lambda",
        "not",
        "pi",
        "max",
    ]
    parsed = 0
    for _ in range(20_000):
        try:
            expression = parse("".join(rng.choices(pieces, k=rng.randrange(8))))
        except ValueError as error:
            assert "character" in str(error)  # noqa: PT017
            continue
        parsed += 1
        assert isinstance(value(expression.text, **dict.fromkeys(expression.names, 1.5)), float)
    assert parsed > 200
