"""Long tables of pandas, polars and pyarrow, held against the same data as arrays."""

import io
import pickle
import subprocess
import sys

import jax
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from support import PEAK, START, X, assert_same_fit, peaks

import jaxfit as jf

KINDS = {
    "pandas": lambda frame: frame,
    "nullable": lambda frame: frame.convert_dtypes(),
    "arrow-backed": lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
    "polars": pl.from_pandas,
    "pyarrow": lambda frame: pa.Table.from_pandas(frame, preserve_index=False),
}
every_kind = pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)


def as_pandas(frame):
    return frame if isinstance(frame, pd.DataFrame) else frame.to_pandas()


def lines(lengths=(40, 64, 33, 50), shuffle=True):
    rng = np.random.default_rng(0)
    group = np.repeat(np.arange(len(lengths)), lengths)
    t = rng.uniform(0, 5, len(group))
    frame = pd.DataFrame({"plate": 2 - group // 2, "well": np.array(["B", "A"])[group % 2], "t": t})
    frame["id"] = frame["well"] + frame["plate"].astype(str)
    frame["v"] = (1 + group) * t + 5 + rng.normal(size=len(t))
    return frame.sample(frac=1, random_state=0) if shuffle else frame


def polyfits(frame, by):
    groups = frame.dropna(subset=["t", "v"]).groupby(by, sort=False)
    return np.array([np.polyfit(group["t"], group["v"], 1) for _, group in groups])


def values(fit):
    return np.stack(list(fit.params.values()), axis=-1)


@every_kind
@pytest.mark.parametrize("by", ["id", ["plate", "well"]])
def test_ragged_groups_in_any_order_give_a_frame_of_the_same_kind(kind, by):
    frame = lines()
    frame.iloc[[50, 90], frame.columns.get_loc("v")] = np.nan
    table = kind(frame)
    fit = jf.fit_curve("linear", "t", "v", data=table, by=by)
    assert_allclose(values(fit), polyfits(frame, by))

    found, keys = fit.to_frame(), np.atleast_1d(by).tolist()
    assert type(found) is type(table)
    found = as_pandas(found)
    assert list(found) == [*keys, "A", "B", "A_stderr", "B_stderr", "status"]
    expected = as_pandas(table)[keys].drop_duplicates().reset_index(drop=True)
    pd.testing.assert_frame_equal(found[keys], expected)
    assert_array_equal(found["B_stderr"], fit.stderr["B"])
    assert list(found["status"]) == ["OK"] * 4


def test_equal_groups_are_the_array_of_them():
    y = peaks(5)
    table = {"x": np.repeat(X, 5), "y": y.T.ravel(), "well": np.tile(list("edcba"), 64)}
    fit = jf.fit_curve(PEAK, "x", "y", data=table, by="well", start=START)
    assert_same_fit(fit, jf.fit_curve(PEAK, X, y, start=START), 0)
    loose = jf.fit_curve(PEAK, table["x"], table["y"], by=table["well"], start=START)
    assert list(loose.to_frame()["group"]) == list("edcba")


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.DataFrame])
def test_one_long_group_among_many_in_any_layout(kind):
    # Padded to the longest, the values would take 24 GB.
    rng = np.random.default_rng(0)
    keys = np.arange(3001).repeat([40] * 3000 + [1_000_000])
    v = rng.normal(keys)
    for rows in (np.roll(np.arange(len(v)), 1_060_020), rng.permutation(len(v))):
        table = kind({"key": keys[rows] + 2**60, "v": v[rows]})
        found = as_pandas(jf.fit_distribution("normal", "v", data=table, by="key").to_frame())
        expected = as_pandas(table).groupby("key", sort=False)["v"].mean()
        assert_array_equal(found["key"], expected.index)
        assert_allclose(found["mean"], expected)


@every_kind
def test_keys_survive_indexing_and_pickling(kind):
    frame = lines(shuffle=False)
    fit = jf.fit_curve("linear", "t", "v", data=kind(frame), by=["plate", "well"])
    part = pickle.loads(pickle.dumps(fit[::-1][[True, False, True, True]]))
    assert as_pandas(part.to_frame())["well"].tolist() == ["A", "A", "B"]
    assert "plate=2, well=A" in repr(part[1])
    assert_array_equal(part[1].residuals, fit.residuals[1])
    assert fit.sel(plate=1, well="B").params["A"] == fit.params["A"][2]
    assert_array_equal(fit.sel(well="A").params["A"], fit.params["A"][1::2])
    assert len(fit[:0].to_frame()) == 0
    assert part.to_xarray()["plate"].values.tolist() == [1, 2, 2]
    picked = fit.sel(plate=[1, 2], well=["A", "B"])
    assert_array_equal(picked.params["A"], fit.params["A"][::-1])
    with pytest.raises(TypeError, match=r"fit\.params"):
        fit["A"]
    with pytest.raises(KeyError, match="Did you mean 'A'"):
        fit.sel(well="a")


def test_keys_keep_their_types_and_stay_out_of_jit():
    frame = lines(shuffle=False)
    frame["well"] = pd.Categorical(frame["well"], ["C", "A", "B"])
    frame["plate"] = pd.to_datetime(frame["plate"], unit="D").dt.tz_localize("Asia/Tokyo")
    fit = jf.fit_curve("linear", "t", "v", data=frame.set_index("plate"), by=["plate", "well"])
    assert list(fit.to_frame().dtypes[:2]) == list(frame.dtypes[:2])
    assert_array_equal(fit.sel(plate="1970-01-02").params["A"], fit.params["A"][2:])
    assert fit.to_xarray()["plate"].dtype == frame["plate"].dtype
    other = jf.fit_curve("linear", "t", "v", data=frame, by="id")
    assert jax.tree.structure(fit) == jax.tree.structure(other)


def test_keys_that_have_one_name_stay_apart():
    frame = lines()
    when = pd.to_datetime(frame["id"].map({"B2": "2020-1", "A2": "2020-2", "B1": "2021-1"}))
    when = when.fillna(pd.Timestamp("2021-2"))
    fit = jf.fit_curve("linear", "t", "v", data=frame, by=[when.dt.year, when.dt.month])
    assert_allclose(values(fit), polyfits(frame, "id"))
    assert list(fit.to_frame())[:2] == ["id", "id_1"]


@pytest.mark.parametrize("kind", [pl.Int64, pl.Decimal(38, 0)])
def test_large_keys_stay_apart_beside_a_null(kind):
    frame = lines()
    table = pl.from_pandas(frame).with_columns(pl.col("id").rank("dense").cast(kind) + 2**60)
    table = pl.concat([table, table.clear(1)])
    for data in (table, table.to_arrow()):
        fit = jf.fit_curve("linear", "t", "v", data=data, by="id")
        assert_allclose(values(fit), polyfits(frame, "id"))


def test_series_in_different_orders_are_refused():
    frame = lines([64])
    t, v = frame["t"], frame["v"].sort_index()
    for x, y, options in [(t, v, {}), ("t", "v", {"data": {"t": t, "v": v}})]:
        with pytest.raises(ValueError, match="y has the index of x in another order"):
            jf.fit_curve("linear", x, y, **options)
    with pytest.raises(ValueError, match="index of by in another order"):
        jf.fit_distribution("normal", v, by=frame["id"])
    later = jf.fit_curve("linear", t, frame["v"].set_axis(frame.index + 1))
    assert_allclose(values(later), np.polyfit(t, frame["v"], 1))


def test_the_index_of_a_table_can_be_its_predictor():
    frame = lines([64]).set_index("t")
    fit = jf.fit_curve("linear", frame.index, "v", data=frame)
    assert_allclose(values(fit), np.polyfit(frame.index, frame["v"], 1))


def test_a_plain_batch_goes_by_its_positions():
    fit = jf.fit_curve(PEAK, X, peaks(2, 3), start=START)
    found = fit[fit.params["a"] == fit.params["a"][1, 2]].to_frame()
    assert found.iloc[0, :3].tolist() == [1, 2, fit.params["a"][1, 2]]
    assert list(found)[:2] == ["dataset_0", "dataset_1"]
    assert fit[:, 1:].to_xarray()["dataset_1"].values.tolist() == [1, 2]
    assert list(jf.fit_curve(PEAK, X, peaks(), start=START).to_frame())[:2] == ["a", "mu"]


def test_a_parameter_named_as_a_key_loses_neither():
    frame = lines().rename(columns={"id": "A"})
    fit = jf.fit_curve("linear", "t", "v", data=frame, by="A")
    assert set(fit.to_frame()["A"]) == set(frame["A"])
    assert_array_equal(fit.to_frame()["A_fit"], fit.params["A"])


def test_an_expression_may_use_the_name_of_the_column():
    frame = lines([64])
    fit = jf.fit_curve("A*t + B", "t", "v", data=frame)
    line = np.polyfit(frame["t"], frame["v"], 1)
    for x in (frame["t"], {"t": frame["t"]}, frame, pl.from_pandas(frame)):
        assert_allclose(fit.predict(x), np.polyval(line, frame["t"]))


def test_weights_are_a_rule_or_a_column():
    frame = lines().assign(**{"1/var": lambda f: 1 / f["v"]})
    with pytest.warns(jf.FitWarning, match="weights by the observed y"):
        column = jf.fit_curve("linear", "t", "v", data=frame[:64], weights="1/var")
    with pytest.warns(jf.FitWarning, match="weights by the observed y"):
        rule = jf.fit_curve("linear", "t", "v", data=frame[:64], weights="1/y")
    assert_same_fit(rule, column)


def test_values_for_each_group_come_from_columns_and_series():
    frame = lines()
    frame["number"] = frame.groupby("id").ngroup()
    frame["floor"] = frame.groupby("id")["v"].transform("min")
    offsets = frame.groupby(["plate", "well"])["v"].min()
    expected = frame.groupby("id", sort=False)["v"].min()

    def fit(offset, by=("plate", "well")):
        return jf.fit_curve("linear", "t", "v", data=frame, by=by, fixed={"B": offset})

    for offset in ("floor", offsets, expected.to_numpy(), pl.Series(frame["floor"])):
        assert_array_equal(fit(offset).params["B"], expected)
    # These keys are labels of the table's rows too.
    assert_array_equal(fit(frame["floor"], "number").params["B"], expected)
    for offset, by, message in [
        ("t", "id", "'t' runs from"),
        (offsets[1:], ["plate", "well"], "no value for plate=1, well=A"),
        (expected.iloc[[0, 0, 1]], "id", "several values"),
        (expected.sort_index().reset_index(drop=True), "id", "named for the keys"),
        (pd.Series(dict(enumerate(expected.sort_index()))), "number", "named for the keys"),
    ]:
        with pytest.raises(ValueError, match=message):
            fit(offset, by)


@every_kind
def test_censoring_and_intervals_by_name(kind):
    frame = lines(shuffle=False).assign(
        late=lambda f: f["v"] > 9, hours=lambda f: f["v"].clip(0, 9)
    )
    frame["upper"] = frame["hours"].where(~frame["late"], np.inf)
    frame["late"] = frame["late"].astype("boolean")
    frame.loc[3, ["hours", "upper", "late"]] = None
    groups = frame.dropna().groupby("id", sort=False)
    rate = groups["late"].agg(lambda late: (~late).sum()).to_numpy(float) / groups["hours"].sum()
    with np.errstate(invalid="ignore"):  # pandas 2 tries infinity as an integer.
        options = {"data": kind(frame), "by": "id"}
    fit = jf.fit_distribution("exponential", "hours", right_censored="late", **options)
    assert_allclose(fit.params["rate"], rate, 1e-6)
    fit = jf.fit_distribution("exponential", jf.Intervals("hours", "upper"), **options)
    assert_allclose(fit.params["rate"], rate, 1e-6)


def test_formulas_in_groups():
    frame = lines().assign(side=lambda f: np.where(np.sin(50 * f["t"]) > 0, "up", "down"))
    formulas = {"mean": "~ log(t) + side"}
    fit = jf.fit_distribution("normal", "v", data=pl.from_pandas(frame), by="id", formulas=formulas)
    for i, (_, group) in enumerate(frame.groupby("id", sort=False)):
        design = np.c_[np.ones(len(group)), np.log(group["t"]), group["side"] == "up"]
        assert_allclose(values(fit)[i, :3], np.linalg.lstsq(design, group["v"])[0], atol=1e-5)


@every_kind
def test_frames_of_comparisons_and_bootstraps(kind):
    frame = lines(shuffle=False)
    frame.loc[0, "v"] = -1
    table = kind(frame)
    with pytest.warns(jf.FitWarning, match="1 of 8"):
        ranked = jf.compare(["exponential", "normal"], "v", data=table, by="id")
    assert type(ranked.to_frame()) is type(table)
    found = as_pandas(ranked.to_frame())
    assert found["id"].tolist() == ["B2", "B2", "A2", "A2", "B1", "B1", "A1", "A1"]
    assert found["rank"].isna().tolist() == [False, True] + [False] * 6
    v = frame["v"][:40]
    assert_allclose(found["loglik"][0], stats.norm.logpdf(v, v.mean(), v.std(ddof=0)).sum())
    assert_array_equal(jf.compare(ranked.fits).aic, ranked.aic)

    boot = ranked.fits["normal"][2:].bootstrap(5, seed=0)
    assert type(boot.to_frame()) is type(table)
    found = as_pandas(boot.to_frame())
    assert list(found) == ["id", "replicate", "mean", "sd", "status"]
    assert found.iloc[7, :3].tolist() == ["A1", 2, boot.params["mean"][1, 2]]
    assert boot.to_xarray()["sd"].sel(id="A1", replicate=2) == boot.params["sd"][1, 2]


def test_failures_are_named_by_their_keys():
    frame = lines(shuffle=False)
    frame.loc[45, "v"] = np.inf
    with pytest.warns(jf.FitWarning, match="Not ok: plate=2, well=A$") as caught:
        jf.fit_curve("linear", "t", "v", data=frame, by=["plate", "well"])
    assert caught[0].filename == __file__
    with pytest.raises(ValueError, match=r"y\[45\] = inf.*y is 'v'"):
        jf.fit_curve("linear", "t", "v", data=frame[:64])


@every_kind
@pytest.mark.parametrize(("key", "blank"), [("id", None), ("id", " "), ("plate", np.nan)])
def test_a_row_without_a_key_is_refused_unless_it_is_empty(kind, key, blank):
    frame = lines(shuffle=False).astype({"plate": float})
    frame.loc[[70, 99], key] = blank
    with pytest.raises(ValueError, match=f"'{key}' is missing in row 70, and 2 of 187 rows"):
        jf.fit_curve("linear", "t", "v", data=kind(frame), by=[key, "well"])
    frame.loc[[70, 99], "v"] = np.nan
    fit = jf.fit_curve("linear", "t", "v", data=kind(frame), by=[key, "well"])
    assert_allclose(values(fit), polyfits(frame, [key, "well"]))


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["1", '"0,1"'], """row 1 is the text '0,1'.*decimal=","\\.$"""),
        (['"1,234"', "2"], "decimal=.*thousands=','"),
        (['"1,234.5"', "2"], "'1,234.5'. If ',' separates thousands"),
        (["1", "2", "n.d."], r"row 2 is the text 'n.d.'.*na_values=\['n.d.'\]"),
        (["mV", "1", "2"], r"row 0 is the text 'mV'.*skiprows=\[1\]"),
        (["1", "<0.5"], "censored"),
        (["1 mV", "2 mV"], "Remove any unit"),
        (["2024-01-31", "2024-02-01"], "parse_dates"),
    ],
)
def test_text_is_never_taken_for_numbers(cells, message):
    frame = pd.read_csv(io.StringIO("\n".join(["t,v", *(f"1,{cell}" for cell in cells)])))
    for by in (None, "t"):
        with pytest.raises(TypeError, match=f"column 'v'.*{message}"):
            jf.fit_curve("linear", "t", "v", data=frame, by=by)


def test_text_in_other_places():
    frame = pl.read_csv(io.StringIO("t,v\n1,1\n2,n/a\n3,2"))
    with pytest.raises(TypeError, match=r"column 'v'.*row 1.*null_values=\['n/a'\]"):
        jf.fit_distribution("normal", frame["v"])
    with pytest.raises(TypeError, match="Every cell reads as a number"):
        jf.fit_distribution("normal", "v", data={"v": np.array(["1", "2"])})
    for formula in ("~ v", "~ log(v)"):
        with pytest.raises(TypeError, match=r"column 'v'.*row 1 is the text 'n/a'"):
            jf.fit_distribution("normal", "t", data=frame, formulas={"mean": formula})


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"y": "V"}, "unknown column 'V'. Did you mean 'v'"),
        ({"by": ["plate", "wel"]}, "Did you mean 'well'"),
        ({"by": []}, "at least one"),
        ({"data": None, "by": None}, "must be given as data="),
        ({"data": pd.DataFrame({"id;t;v": ["a;1;2"]})}, "the separator ';'"),
        ({"data": pd.DataFrame({"Run 7": [1], "Unnamed: 1": [2]})}, "lines above its header"),
        ({"data": lines()[:0]}, "no rows"),
        ({"data": pl.from_pandas(lines()).lazy()}, "Collect"),
        ({"data": "plate.csv"}, "data must be a data frame"),
        ({"x": ["t", "plate"]}, "as a dict"),
        ({"y": ["v", "plate"]}, "y must be one column"),
        ({"by": None, "fixed": {"B": "plate"}}, "'plate' runs from 1 to 2$"),
        ({"sigma": np.ones(4)}, "one for each of the 187 rows"),
        ({"sigma": lines()["t"].sort_index()}, "another index"),
        ({"dim": "t"}, "axis of an xarray"),
    ],
)
def test_wrong_calls(changes, message):
    call = {"model": "linear", "x": "t", "y": "v", "data": lines(), "by": "id"}
    with pytest.raises((TypeError, ValueError), match=message):
        jf.fit_curve(**call | changes)


def test_torch_tensors_are_arrays():
    torch = pytest.importorskip("torch")
    y = torch.tensor(peaks(2), requires_grad=True)
    for given in (y, y.bfloat16(), list(y)):
        exact = torch.stack(list(given)).detach().double().numpy()
        fit = jf.fit_curve(PEAK, torch.tensor(X), given, start=START | {"a": torch.tensor(2.5)})
        assert_same_fit(fit, jf.fit_curve(PEAK, X, exact, start=START), 0)


def test_importing_loads_no_table_or_plot_library():
    heavy = "{'pandas', 'narwhals', 'xarray', 'dask', 'matplotlib'}"
    script = f"import sys, jaxfit; assert not {heavy} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_keys_that_are_objects_stay_so():
    frame = lines(shuffle=False).astype({"id": object})
    found = jf.fit_distribution("normal", "v", data=frame, by="id").to_frame()
    assert found["id"].dtype == object


def test_groups_of_traced_values():
    keys, x = np.tile([7, 3], 10), np.arange(20.0)

    def slopes(y):
        table = {"key": keys, "x": x, "y": y}
        return jf.fit_curve("proportional", "x", "y", data=table, by="key").params["A"]

    assert_allclose(jax.jit(slopes)(keys * x + 1e-3 * np.cos(x)), [7, 3], 1e-3)


def test_a_null_in_a_dictionary_column_is_no_category():
    frame = lines().reset_index(drop=True)
    table = pa.Table.from_pandas(frame.assign(t=pd.Categorical(frame["t"].mask(frame.index == 3))))
    fit = jf.fit_curve("linear", "t", "v", data=table, by="id")
    assert_allclose(values(fit), polyfits(frame.assign(t=table["t"].to_pylist()), "id"))
    table = pa.Table.from_pandas(
        frame.assign(id=pd.Categorical(frame["id"].mask(frame.index == 3)))
    )
    with pytest.raises(ValueError, match="the key 'id' is missing in row 3"):
        jf.fit_curve("linear", "t", "v", data=table, by="id")


def test_a_computed_x_is_not_looked_up_by_the_name_that_it_kept():
    frame = lines()
    fit = jf.fit_curve("linear", frame["t"] / 60, "v", data=frame, by="id")
    with pytest.raises(ValueError, match="may have been computed from a column"):
        fit.predict(frame)


def test_labelled_values_for_the_datasets_are_never_taken_by_position():
    frame = lines(shuffle=False).assign(number=lambda rows: rows["id"].factorize()[0] ^ 2)
    lowest = frame.groupby("id")["v"].min()
    for fixed in (lowest.to_xarray(), lowest.to_xarray().swap_dims(id="row")):
        fit = jf.fit_curve("linear", "t", "v", data=frame, by="id", fixed={"B": fixed})
        assert_array_equal(fit.params["B"], lowest[frame["id"].unique()])

    sorted_rows = pd.Series([1.0, 2, 3, 4]).sort_values(ascending=False)
    with pytest.raises(ValueError, match="must be named for the keys"):
        jf.fit_curve("linear", "t", "v", data=frame, by="number", fixed={"B": sorted_rows})
    wide = pd.DataFrame(peaks(4), frame["id"].unique())
    with pytest.raises(ValueError, match="has the index of y in another order"):
        jf.fit_curve("linear", X, wide, fixed={"B": lowest})

    with pytest.raises(ValueError, match="in another order"):
        jf.fit_curve("linear", pd.Series(X)[::-1], wide)
    assert jf.fit_curve("linear", X, wide.set_axis([0] * 4), start={"A": sorted_rows}).ok.all()

    cube = xr.DataArray(peaks(4), {"id": ("row", wide.index)}, ("row", "x"))
    for fixed in (cube.min("x").sortby("id"), sorted_rows):
        with pytest.raises(ValueError, match="in another order"):
            jf.fit_curve("linear", X, cube, dim="x", fixed={"B": fixed})
