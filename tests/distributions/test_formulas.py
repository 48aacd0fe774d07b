"""The text of a formula: never run, and never read as another model than was meant."""

import random
import re
import warnings

import formulaic
import numpy as np
import pandas as pd
import pytest
from formulaic.materializers import FormulaMaterializer
from numpy.testing import assert_allclose

import jaxfit as jf

RNG = np.random.default_rng(0)
ODD = ["__a", "name0_", "b')#", '`"\\', "{0}", "(10, 20]", "print(6*7)", "\x1b[2J"]
TABLE = pd.DataFrame(
    {
        "x": RNG.uniform(1, 3, 64),
        "z": RNG.uniform(1, 3, 64),
        "print(6*7)": RNG.uniform(1, 3, 64),
        "g": np.resize(["b", "a", "c"], 64),
        "h": np.repeat(["u", "v"], 32),
        "flag": np.arange(64) % 2 == 0,
        "odd": np.resize(ODD, 64),
        "y": RNG.normal(size=64),
    }
)


def normal(formula, table=TABLE):
    return jf.fit_distribution("normal", "y", data=table, formulas={"mean": formula})


def refused(formula):
    """An unknown parameter ends a call after its columns are made, and before it compiles."""
    with pytest.raises((TypeError, ValueError)) as refusal:
        jf.fit_distribution("normal", "y", data=TABLE, formulas={"mean": formula}, fixed={"?": 0})
    return refusal


def names(formula):
    return str(refused(formula).value).partition("unknown parameter '?'. The choices are ")[2]


def escaped(text):
    return "'" + "".join(c if c.isalnum() else f"\\x{ord(c):02x}" for c in text) + "'"


@pytest.mark.parametrize(
    "formula",
    [
        "g*h*x - g:h:x",
        "0 + g/x + h",
        "g*(g + x) + (h)^2",
        "flag/x",
        "(g + h + x)^2 - 1",
        "x %in% g + h:(1 + z)",
        "x/h + {x + z} + C(g, contr.sum):poly(z, 2)",
        "C(g, contr.helmert(scale=True), levels=['c', 'a', 'b']) + bs(x, df=4)",
        "C(g, {'slope': [-1, 0, 1]}) + scale(z, ddof=0):h",
    ],
)
def test_the_coefficients_are_those_of_formulaic(formula):
    expected = [f"mean:{name}" for name in formulaic.model_matrix(formula, TABLE)]
    assert names(formula) == ", ".join(map(repr, [*expected, "sd"])) + "."


def test_any_text_can_be_a_level_and_the_baseline():
    means = TABLE.groupby("odd")["y"].mean()
    for base in ODD:
        fit = normal(f"~ C(odd, contr.treatment({escaped(base)}))")
        expected = {
            f"mean:C(odd, contr.treatment({base!r}))[T.{level}]": mean - means[base]
            for level, mean in means.drop(base).items()
        }
        assert {name: fit.params[name] for name in fit.names[1:-1]} == pytest.approx(expected)
    assert_allclose(fit.predict({"odd": ODD}).params["mean"], means[ODD])


def test_a_spline_names_the_range_that_it_was_fitted_on():
    table = TABLE.assign(y=TABLE.y.mask(TABLE.x > 2.9))
    top = f"{TABLE.x[TABLE.x <= 2.9].max():g}"
    with pytest.raises(
        ValueError, match=rf"x holds 2.9.*bs\(x, df=4\) was fitted from .* to {top}"
    ):
        normal("~ bs(x, df=4)", table).predict(table)


def test_an_interval_is_named_by_its_text():
    table = TABLE.assign(age=pd.cut(10 * TABLE.x, [10, 20, 25, 30]))
    fit = normal("~ C(age, contr.treatment('(20, 25]'))", table)
    assert fit.names[1] == "mean:C(age, contr.treatment('(20, 25]'))[T.(10, 20]]"
    assert_allclose(fit.params["mean:Intercept"], TABLE.y[(TABLE.x > 2) & (TABLE.x <= 2.5)].mean())


@pytest.mark.parametrize(
    ("formula", "meant"),
    [
        *((f"~ g + {meant} + h", meant) for meant in ("1/x", "x^2", "x**2", "2*x", "x/2", "x/z")),
        *((meant, meant) for meant in ("x - 3", "x + 2", "x - z", "-x", "x*x", "x:x", "2:x")),
        *((meant, meant) for meant in ("1/(x + 273.15)", "(x + 1)^2", "(x - 1)**2", "log(x)^2")),
        *((meant, meant) for meant in ("x^-1", "x^0.5", "x^(1/2)", "2^x", "x^z", "(x*z)^2")),
        *((meant, meant) for meant in ("x*(1 - x)", "z/(1 + x)", "z*(1 + x)", "1e-3*x", "x*-z")),
    ],
)
def test_arithmetic_is_not_read_as_another_model(formula, meant):
    with pytest.raises(ValueError, match=re.escape(f"For arithmetic write I({meant}).")):
        normal(formula)
    assert names(f"0 + I({meant.replace(':', '*')})").count("mean:") == 1


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("~ open(x)", "open.* is not allowed"),
        ("~ I(x.real)", "not allowed"),
        ("~ {[x for x in x]}", "not allowed"),
        ("~ poly(x, print(1))", "must be plain values"),
        ("~ C(g, contr.treatment(print(1)))", "must be plain values"),
        ("~ C(g, contr.treatment.mro())", "must be plain values"),
        ("~ center(x, _state={'center': 0})", "settings in .* are wrong"),
        ("~ C(g, contr.treatment('B'))", "unknown baseline 'B'. Did you mean 'b'"),
        ("~ scale(x, center=[[1], [2]])", "must be one number"),
        ("~ bs(x, knots=[2j])", "must be plain values"),
        ("~ log(center(x))", "not allowed"),
        ("~ g*x - z", "no such term before it. Leave that out"),
        ("~ xx", "unknown column 'xx'. Did you mean 'x'"),
        ("~ (x + g)^50", "up to order"),
        ("y ~ x", "one right-hand side"),
        ("~ x +", "cannot read"),
        ("~ x > 2", r"'>' is not expected.*inside I\("),
        ("(" * 2000 + "x" + ")" * 2000, "nested too deep"),
        ("~ {x + z} + `x + z`", "2 columns .* are called 'x . z'"),
        ("~ scale(0*x)", "infinite or undefined"),
    ],
    ids=lambda text: text[:40],
)
def test_what_is_no_formula_is_refused(formula, message, capsys):
    with pytest.raises(ValueError, match=message):
        normal(formula, TABLE.assign(**{"x + z": 1.0}))
    assert not capsys.readouterr().out


def random_formula(rng):
    def text():
        return "".join(rng.choices([*ODD, *"'\"`\\()[]{},+#~^"], k=rng.randint(1, 3)))

    def setting():
        level = rng.choice([repr, escaped])(rng.choice([text(), *ODD]))
        values = [level, f"contr.treatment({level})", f"levels={ODD}", f"{{{level}: {[1, 2] * 4}}}"]
        return rng.choice([*values, "2", "df=4", f"df={level}", "contr.sum", "None", "[1, 'a']"])

    def factor():
        column = rng.choice(["x", "z", "g", "odd", "`print(6*7)`"])
        transform = rng.choice(["center", "scale", "poly", "bs", "cr", "cc", "C", "log", "I"])
        settings = "".join(f", {setting()}" for _ in range(rng.randint(0, 2)))
        return rng.choice([column, column, f"C(odd{settings})", f"{transform}({column}{settings})"])

    formula = factor()
    for _ in range(rng.randint(0, 2)):
        formula += rng.choice([" + ", " + ", ":", "*", "/", " - ", "^"]) + factor()
    if rng.random() < 0.3:
        cut = rng.randrange(len(formula))
        formula = formula[:cut] + text() + formula[cut + rng.randint(0, 1) :]
    return formula


def test_formulaic_is_given_only_generated_names(monkeypatch, capfd):
    given, get_model_matrix = [], FormulaMaterializer.get_model_matrix

    def spy(self, spec, **options):
        given.extend(factor for term in getattr(spec, "formula", spec) for factor in term.factors)
        return get_model_matrix(self, spec, **options)

    monkeypatch.setattr(FormulaMaterializer, "get_model_matrix", spy)
    breakout = ", ".join(map(escaped, ["(\\", '`"\\', "`'+str(print(6*7))+'", ")#"]))
    rng, accepted = random.Random(0), 0
    for formula in [f"~ C(g, {breakout})", *(random_formula(rng) for _ in range(1000))]:
        with warnings.catch_warnings():
            # Python's parser warns of an unknown escape in a string.
            warnings.filterwarnings("ignore", ".*invalid .*(escape|literal)")
            refusal = refused(formula)
        message = str(refusal.value)
        accepted += "unknown parameter" in message
        assert refusal.traceback[-1].path.is_relative_to(jf.__path__[0]), formula
        assert message.isprintable(), formula
    assert accepted > 150
    assert {factor.eval_method.value for factor in given} == {"lookup", "literal"}
    assert all(re.fullmatch(r"name\d+_|1", factor.expr) for factor in given)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("formulas", "message"),
    [
        ({"mean": "~ id"}, "id has 5,000 levels"),
        ({"mean": "~ C(number)"}, "number has 5,000 levels"),
        ({"mean": "~ a:b"}, "make 2,500 columns"),
        ({"mean": "~ a*x + b", "sd": "~ a + b"}, "make 248 columns"),
        ({"mean": "~ a:bs(x, df=5)"}, "make 250 columns"),
        ({"mean": "~ cr(x, df=1000000000)"}, "make 1,000,000,000 columns"),
        ({"mean": "~ bs(x, degree=5000)"}, "make 5,000 columns"),
        ({"mean": "~ poly(x, 200)"}, "make 201 columns"),
        ({"mean": "*".join(f"I(x + {i})" for i in range(40))}, "more than 200 terms"),
    ],
)
def test_too_many_columns_are_refused_before_they_are_made(formulas, message):
    number = np.arange(15_000) // 3
    table = {"id": np.char.add("id", number.astype(str)), "number": number, "x": np.sqrt(number)}
    table |= {"a": table["id"][3 * (number % 50)], "b": table["id"][3 * (number // 100)]}
    with pytest.raises(ValueError, match=message) as refusal:
        jf.fit_distribution("normal", np.sin(number), data=table, formulas=formulas)
    assert "limit" in str(refusal.value)


@pytest.mark.exhaustive
def test_the_most_columns_are_fitted():
    table = pd.DataFrame({"id": np.arange(600) // 3, "y": RNG.normal(size=600)})
    fit = normal("~ 0 + C(id)", table)
    assert_allclose(list(fit.params.values())[:-1], table.groupby("id")["y"].mean(), atol=1e-6)
