"""xarray's objects, in memory and as dask arrays, held against the same data as arrays."""

import pickle
import sys

import dask.array
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from support import PEAK, START, X, assert_same_fit, compilations, peaks

import jaxfit as jf

Y = peaks(3, 4)
CUBE = xr.DataArray(
    Y,
    dims=("row", "col", "t"),
    coords={
        "row": ("row", [10.0, 20.0, 30.0], {"units": "mm"}),
        "t": X,
        "depth": (("row", "col"), np.arange(12).reshape(3, 4)),
        "run": "first",
    },
    name="signal",
).transpose("row", "t", "col")
SIGMA = xr.DataArray(np.random.default_rng(1).uniform(1, 2, (64, 4)), dims=("t", "col"))
FLOOR = xr.DataArray([0.9, 1.0, 1.1], dims="row")


def never(*args, **options):
    raise AssertionError("something was computed")


@pytest.fixture(scope="module")
def fit():
    return jf.fit_curve(PEAK, "t", CUBE, dim="t", start=START)


def test_a_cube_is_its_array_and_keeps_its_coordinates(fit):
    assert_same_fit(fit, jf.fit_curve(PEAK, X, Y, start=START), 0)
    found, frame = fit.to_xarray(), fit.to_frame()
    xr.testing.assert_identical(found.coords.to_dataset(), CUBE.sum("t").coords.to_dataset())
    assert list(frame) == ["row", "col", "depth", "run", *found.data_vars]
    assert found["mu_stderr"].dims == ("row", "col")
    assert_array_equal(found["mu_stderr"], fit.stderr["mu"])
    assert frame.iloc[6, :5].tolist() == [20, 2, 6, "first", fit.params["a"][1, 2]]
    assert found["status"].flag_meanings.split()[2] == jf.Status(2).name
    for x, y, options in [(CUBE["t"], CUBE, {}), (X, "signal", {"dim": "t"})]:
        again = jf.fit_curve(PEAK, x, y, data=CUBE.to_dataset(), start=START, **options)
        xr.testing.assert_identical(again.to_xarray(), found)


def test_the_points_of_a_fitted_distribution_go_by_axis_name():
    fit = jf.fit_distribution("normal", CUBE, dim="t")
    assert_allclose(fit.cdf(CUBE.mean("t").T), 0.5)


def test_coordinates_survive_indexing_and_pickling(fit):
    whole = fit.to_xarray().assign_coords(col=np.arange(4))
    for index in [1, (1, 2), (..., 0), (slice(1, None), [3, 0]), [True, False, True], slice(0)]:
        part = pickle.loads(pickle.dumps(fit[index]))
        expected = whole.isel(whole["a"]._item_key_to_dict(index))
        xr.testing.assert_identical(part.to_xarray(), expected)
    picked = fit[whole["depth"].values % 5 == 0][1:]
    assert picked.to_xarray()["depth"].values.tolist() == [5, 10]
    assert "row=20.0, col=1" in repr(picked[0])
    assert_array_equal(fit.sel(row=20).params["a"], fit.params["a"][1])
    found = fit.sel(col=[3, 0], row=CUBE["row"][::-2]).to_xarray()
    xr.testing.assert_identical(found, whole.sel(col=[3, 0], row=[30, 10]))
    assert fit.sel(row=30, col=1).params["a"] == fit.sel(depth=9).params["a"].item()


def test_other_arrays_are_matched_by_the_names_of_their_axes():
    expected = jf.fit_curve(
        PEAK, X, Y, sigma=SIGMA.values.T, start=START, fixed={"c": FLOOR.values[:, None]}
    )
    for sigma, c in [(SIGMA, FLOOR), (SIGMA.values[None], pd.Series(FLOOR, CUBE.indexes["row"]))]:
        fit = jf.fit_curve(PEAK, "t", CUBE, sigma=sigma, start=START, fixed={"c": c})
        assert_same_fit(fit, expected, 0)
    assert_array_equal(fit.predict(SIGMA), expected.predict(SIGMA.values.T))

    with dask.config.set(scheduler=never):
        options = {"sigma": SIGMA.chunk(col=1), "start": START, "fixed": {"c": FLOOR.chunk()}}
        lazy = jf.fit_curve(PEAK, "t", CUBE.chunk(row=2, col=3), **options)
        options |= {"sigma": SIGMA.values.T, "fixed": {"c": FLOOR.chunk().data[:, None]}}
        bare = jf.fit_curve(PEAK, X, dask.array.from_array(Y, (2, 4, 64)), **options)
    assert_same_fit(lazy.compute(), expected)
    assert_same_fit(bare[1:, 2].compute(), expected[1:, 2])
    assert lazy[1:, 2].to_frame()["row"].tolist() == [20, 30]
    assert_same_fit(lazy.sel(row=[30, 10]).compute(), expected[::-2])
    with pytest.raises(ValueError, match="they differ in 'row'"):
        jf.compare([lazy.compute(), lazy[::-1].compute()])


def test_coordinates_keep_their_time_zone():
    days = pd.date_range("2024-03-01", periods=3, tz="Asia/Tokyo")
    fit = jf.fit_curve(PEAK, "t", CUBE.assign_coords(row=days), start=START)
    assert fit.sel(row="2024-03-02").to_frame()["row"].tolist() == [days[1]] * 4


def test_several_axes_of_observations():
    stack = xr.DataArray(Y.reshape(12, 8, 8), dims=("frame", "v", "u"))
    stack = stack.assign_coords(u=X[:8], v=X[:8] ** 2).transpose("u", "frame", "v")
    fit = jf.fit_curve("a*u + b*v", {"u": "u", "v": "v"}, stack, dim=["v", "u"])
    design = np.c_[np.tile(X[:8], 8), np.repeat(X[:8] ** 2, 8)]
    assert_allclose(list(fit.params.values()), np.linalg.lstsq(design, Y.reshape(12, 64).T)[0])


@pytest.mark.parametrize("chunks", [None, {"col": 3}])
def test_distributions_formulas_and_comparisons(chunks):
    cube = CUBE.chunk(chunks) if chunks else CUBE
    found = jf.fit_distribution("normal", cube, dim="t", formulas={"mean": "~ t"}).to_xarray()
    slopes = CUBE.polyfit("t", 1)["polyfit_coefficients"].sel(degree=1)
    assert_allclose(found["mean:t"], slopes, atol=1e-6)

    ranked = jf.compare(["normal", "exponential"], cube, dim="t").to_xarray()
    loglik = -64 * (np.log(CUBE.mean("t")) + 1)
    xr.testing.assert_allclose(ranked["loglik"].sel(name="exponential").drop_vars("name"), loglik)


def test_dask_input_stays_lazy_and_compiles_once():
    # Alone, the narrow blocks at the edges would be padded to another length than the others.
    y = peaks(65, 53)[..., 12:52]
    y[64, 52] = np.nan
    cube = xr.DataArray(y, dims=("row", "col", "t"), coords={"t": X[12:52]})
    with dask.config.set(scheduler=never):
        lazy = jf.fit_curve("linear", "t", cube.chunk(row=64, col=52), sigma=cube.chunk() * 0 + 1)
        found = lazy.to_xarray()
        assert found["A"].chunks == ((64, 1), (52, 1))
        assert "not computed" in repr(lazy)
        with pytest.raises(AttributeError, match=r"fit.compute\(\).predict"):
            lazy.predict(X)
    found["A"][:64, :52].compute()
    with compilations() as seen:
        slopes = found["A"][:, :52].values
    assert not seen
    assert_allclose(slopes.ravel(), np.polyfit(X[12:52], y[:, :52].reshape(-1, 40).T, 1)[0])
    with pytest.warns(jf.FitWarning, match="1 of 3,445 .*\n.*\n.*row=64, col=52"):
        assert_array_equal(lazy.compute().r2, lazy.r2)


@pytest.mark.parametrize(
    "role",
    [
        "model",
        "family",
        *(pytest.param(r, marks=pytest.mark.exhaustive) for r in ("penalty", "loglik")),
    ],
)
def test_a_lazy_fit_refuses_a_function_that_has_changed_since_the_call(role):
    y, offset = CUBE.chunk(), 5.0

    def logpdf(x, mu):
        return -((x - offset - mu) ** 2) / 2

    calls = {
        "model": lambda: jf.fit_curve(lambda x, mu: mu + offset + 0 * x, "t", y),
        "penalty": lambda: jf.fit_curve(
            "constant", "t", y, penalty=lambda p: 64 * (p["C"] + 2 * offset) ** 2
        ),
        "family": lambda: jf.fit_distribution(
            jf.Family("own", {"mu": "real"}, logpdf, guess=lambda _: (0.0,)), y, dim="t"
        ),
        "loglik": lambda: jf.fit_likelihood(logpdf, y, dim="t", start={"mu": 0}),
    }
    lazy, offset = calls[role](), 7.0
    with pytest.raises(ValueError, match="has changed since the call"):
        lazy.compute()
    offset = 5.0
    (found,) = lazy.compute().params.values()
    assert_allclose(found, CUBE.mean("t") / (2 if role == "penalty" else 1) - 5, 1e-6)


def test_a_lazy_fit_keeps_the_arrays_of_its_call():
    x, covariance = X.copy(), np.eye(64)
    lazy = jf.fit_curve("linear", x, CUBE.chunk(), dim="t", covariance=covariance)
    x *= 2
    covariance[:9] *= 9
    slopes = CUBE.polyfit("t", 1)["polyfit_coefficients"].sel(degree=1)
    assert_allclose(lazy.compute().params["A"], slopes)


def test_a_stack_of_frames_is_cut_into_blocks_of_pixels(fit):
    with dask.config.set({"array.chunk-size": "2kB"}):
        found = jf.fit_curve(PEAK, "t", CUBE.chunk(t=1), start=START).to_xarray()
    assert found["a"].data.npartitions > 1
    xr.testing.assert_allclose(found.compute(), fit.to_xarray(), rtol=1e-9)


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"dim": "T"}, "unknown dim 'T'. Did you mean 't'"),
        ({"x": X, "dim": None}, "which of .* holds the observations"),
        ({"x": "tt"}, "unknown coordinate or variable 'tt'. Did you mean 't'"),
        ({"x": "run"}, "row 0 is the text 'first'"),
        ({"y": CUBE.to_dataset()}, "must be a DataArray"),
        ({"by": "row"}, "by dim="),
        ({"sigma": np.ones(4)}, "a vector along 't'"),
        ({"sigma": SIGMA.rename(col="band")}, "has the axis 'band'"),
        ({"sigma": CUBE.sortby("row", ascending=False)}, "sigma does not line up"),
        ({"covariance": xr.DataArray(np.eye(64), {"t": X, "u": -X})}, "covariance does not line"),
        ({"fixed": {"c": pd.Series(1.0, CUBE.indexes["row"][::-1])}}, "does not line up"),
        ({"fixed": {"c": pd.Series(np.ones(4))}}, "named for the batch's axes"),
        ({"fixed": {"c": SIGMA}}, "has the axis 't'"),
        ({"fixed": {"c": np.ones(3)}}, r"batch's \(3, 4\)"),
        ({"covariance": np.broadcast_to(1.0, (10**6, 10**6))}, "too large|must have shape"),
        ({"loss": "hubber"}, "Did you mean 'huber'"),
    ],
)
def test_wrong_calls_fail_at_once(changes, message, lazy):
    call = {"model": PEAK, "x": "t", "y": CUBE.chunk() if lazy else CUBE, "dim": "t"}
    with dask.config.set(scheduler=never), pytest.raises((TypeError, ValueError), match=message):
        jf.fit_curve(**call | changes)


def test_blocks_do_not_each_learn_their_own_categories():
    sides = xr.where(CUBE > 1, "up", "down")
    with pytest.raises(ValueError, match="side is a dask array or varies"):
        jf.fit_distribution(
            "normal", CUBE.chunk(), dim="t", data={"side": sides}, formulas={"mean": "~ side"}
        )


def test_a_missing_extra_is_named(fit, monkeypatch):
    monkeypatch.setitem(sys.modules, "xarray", None)
    with pytest.raises(ModuleNotFoundError, match=r'pip install ".\[xarray\]"'):
        fit.to_xarray()
