"""Keys, levels and names as people type them, and as `read_csv` leaves them."""

import io
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import jaxfit as jf

RNG = np.random.default_rng(0)
T = RNG.uniform(0, 5, 128)
TABLE = pd.DataFrame({"well": np.repeat(["A1", "B1"], 64), "t": T, "y": RNG.normal(2 * T + 3)})
KINDS = [pd.DataFrame, pl.from_pandas, pa.Table.from_pandas]


def regress(formula, table):
    return jf.fit_distribution("normal", "y", data=table, formulas={"mean": formula})


@pytest.mark.parametrize(
    ("one", "other", "cause"),
    [
        ("A1", "A1 ", "spaces"),
        ("A 1", "A\xa01", "spaces"),
        ("A1", "\ufeffA1", "invisible"),
        ("A1", "a1", "letter case"),
        ("\xe9", "e\u0301", "Unicode form"),
        ("5 \xb5M", "5 \u03bcM", "Unicode form"),
        ("7", "07", "number is written"),
        ("7", "7.0", "number is written"),
        ("1.5", "1.50", "number is written"),
        ("2024-1-5", "2024-01-05", "number is written"),
    ],
)
def test_labels_that_read_alike_are_fitted_apart_with_a_warning(one, other, cause):
    for kind in KINDS:
        table = kind(TABLE.assign(well=np.repeat([one, other], 64)))
        with pytest.warns(
            UserWarning, match=f"in 'well', the keys .* differ only .*{cause}"
        ) as said:
            assert jf.fit_curve("linear", "t", "y", data=table, by="well").shape == (2,)
        assert [warning.filename for warning in said] == [__file__]
        with pytest.warns(UserWarning, match=f"in well, the levels .* differ only .*{cause}"):
            assert len(regress("~ well", table).names) == 3
    regress(f"~ C(well, levels={[one, other]})", table)
    known = regress("~ well", TABLE.assign(well=np.repeat([one, "B1"], 64)))
    with pytest.raises(ValueError, match=f"has not seen.* differ only .*{cause}"):
        known.predict({"well": [other]})


def test_a_comparison_warns_of_keys_too_and_distinct_keys_pass():
    with pytest.warns(UserWarning, match="letter case") as said:
        jf.compare(["normal", "normal"], "y", data=TABLE.replace("B1", "a1"), by="well")
    assert [warning.filename for warning in said] == [__file__]
    spaced = ["1 11", "11 1"], ["1,05", "1,5"], [b"\x01", b"\x02"]
    for keys in (["1.1", "1.01"], ["10", "100"], ["A1", "A10"], ["-1", "1"], *spaced):
        table = TABLE.assign(well=pd.Series(np.repeat(keys, 64), dtype=object))
        assert jf.fit_distribution("normal", "y", data=table, by="well").shape == (2,)


def test_bytes_are_read_as_text_and_further_pairs_are_counted():
    def fit(*keys):
        return jf.fit_distribution("normal", TABLE.y.to_numpy(), by=np.repeat(keys, 32))

    with pytest.warns(UserWarning, match=r"b'a' and b'a ' differ .*spaces.*1 more pair reads"):
        fit(b"a", b"a ", b"b", b"B")
    with pytest.raises(ValueError, match="missing in row 96"):
        fit(b"a", b"b", b"c", b"")


def test_ids_are_not_taken_for_amounts():
    for ids in (["A1", "A2"], ["1A", "1B"], ["12ab3", "45ab3"], ["2024-001", "2024-002"]):
        assert regress("~ well", TABLE.assign(well=np.repeat(ids, 64))).ok


@pytest.mark.parametrize("blank", ["", " ", "\u200b"])
def test_a_blank_level_is_refused_unless_its_row_is_empty(blank):
    table = TABLE.assign(well=TABLE.well.mask(TABLE.index == 5, blank))
    with pytest.raises(ValueError, match="well has the blank level"):
        regress("~ well", table)
    with pytest.raises(ValueError, match="'well' is missing in row 5"):
        jf.fit_distribution("normal", "y", data=table, by="well")
    fit = regress("~ well", table.assign(y=TABLE.y.mask(TABLE.index == 5)))
    assert_allclose(fit.params["mean:Intercept"], TABLE.y[:64].drop(5).mean())


@pytest.mark.parametrize(
    ("cells", "kind"),
    [
        (["5", "10"], "numbers"),
        (["5%", "10%"], "numbers"),
        (["85C", "105C"], "numbers"),
        (["5mg/L", "10mg/L"], "numbers"),
        (["2024-01", "2024-02"], "dates"),
        (["5 mg", "10 mg"], "numbers"),
        (["2024-01-05", "2024-02-05"], "dates"),
        (["5 Jan 2024", "5 Feb 2024"], "dates"),
    ],
)
def test_numbers_and_dates_held_as_text_are_mentioned(cells, kind):
    table = TABLE.assign(dose=np.repeat(cells, 64))
    with pytest.warns(UserWarning, match=rf"'dose' holds {kind} as text.*C\(dose\)"):
        regress("~ dose", table)
    regress("~ C(dose)", table)
    regress("~ dose", table.astype({"dose": "category"}))


def test_numbers_with_spaces_are_no_categories():
    table = pl.read_csv(io.StringIO("y,t\n1, 5\n2, 5\n3, 10\n5, 10"))
    with pytest.raises(TypeError, match=r"'t' is mostly numbers.*' 5'.*strip the spaces"):
        regress("~ t", table)


@pytest.mark.parametrize(
    "mask", [["no", "yes", "no"], ["0", "Y", "1"], ["failed", "running", "failed"], ["", "x", ""]]
)
def test_a_mask_of_words_is_told_to_be_booleans(mask):
    table = pd.DataFrame({"hours": [1.0, 2, 3], "running": mask})
    for given in ("running", mask, np.array(mask), pl.Series(mask)):
        with pytest.raises(TypeError, match=r"right_censored.*make booleans") as refusal:
            jf.fit_distribution("exponential", "hours", right_censored=given, data=table)
        assert "read_csv" not in str(refusal.value)
        assert all(repr(label) in str(refusal.value) for label in mask)


def test_other_text_is_not_told_to_be_booleans():
    table = TABLE.assign(well=np.repeat(["left", "right"], 64))
    for call, advice in [
        (lambda: jf.fit_distribution("normal", ["1.5", "2.5", "N", "3"]), "missing value"),
        (lambda: jf.fit_curve("linear", "well", "y", data=table), "'left', 'right'"),
        (lambda: regress("~ log(well)", table), "'left', 'right'"),
    ]:
        with pytest.raises(TypeError, match=advice) as refusal:
            call()
        assert "booleans" not in str(refusal.value)


def test_a_column_in_an_expression_is_not_fitted_unmentioned():
    table = TABLE.assign(mass=np.sin(T))
    with pytest.warns(UserWarning, match="'mass' is a column, but"):
        fit = jf.fit_curve("a*t + mass", "t", "y", data=table)
    assert_allclose(list(fit.params.values()), np.polyfit(T, TABLE.y, 1))
    with pytest.warns(UserWarning, match="'t' is a column, but"):
        jf.fit_curve("a*x + t", "t", "y", data=table)
    with pytest.warns(UserWarning, match="'mass' is a column, but"):
        jf.fit_curve("a*t + mass", "t", "y", data=table, start={"a": 1, "mass": 1})
    jf.fit_curve("a*t + mass", "t", "y", data=table.assign(mass=1.0), start={"mass": "mass"})
    assert jf.fit_curve("a*t + mass", {"t": "t", "mass": "mass"}, "y", data=table).names == ("a",)


def test_control_characters_do_not_reach_a_terminal():
    odd = "\x1b[2J\r\x07\x9b\u202e"
    table = TABLE.assign(well=TABLE.well + odd, y=TABLE.y.mask(TABLE.index == 0, np.inf))
    table = table.assign(day=pd.to_datetime(T, unit="D")).add_suffix(odd)
    well, t, y, day = table
    with warnings.catch_warnings(record=True, action="always") as caught:
        fit = jf.fit_curve("linear", {day: day}, y, data=table, by=well)
    formula = {"mean": f"~ `{well}`"}
    regression = jf.fit_distribution("normal", y, data=table[1:], formulas=formula)
    shown = [repr(fit), repr(fit[1]), repr(regression), str(caught[0].message)]
    for call in [
        lambda: fit.sel(**{well: "C1"}),
        lambda: regression.predict({well: ["C1"]}),
        lambda: jf.fit_curve(f"a*x{odd}", t, y, data=table),
        lambda: jf.fit_curve("linear", t, y, data=table, by=well, fixed={"B": t}),
        lambda: jf.fit_distribution("normal", T, data=table, formulas={"mean": f"log(-`{t}`)"}),
        lambda: jf.fit_distribution("normal", T, data=table, formulas={"mean": f"`{day}`"}),
        lambda: jf.fit_distribution("normal", T[1:], data=table, formulas=formula),
    ]:
        with pytest.raises((KeyError, TypeError, ValueError)) as refusal:
            call()
        shown.append(refusal.value.args[0])
    for text in shown:
        assert r"\x1b" in text
        assert text.replace("\n", "").isprintable()
    assert fit.to_frame()[well][0] == f"A1{odd}"
