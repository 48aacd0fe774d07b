"""Dates count in days since the earliest, and durations in seconds."""

import datetime
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import jaxfit as jf

DAYS = np.arange(64)[::-1]
DATES = np.datetime64("2024-03-01") + DAYS.astype("m8[D]")
LATER = np.timedelta64(10, "D")
Y = 2 * DAYS + 7 + np.sin(DAYS)
LINE = np.polyfit(DAYS, Y, 1)
ZONED = pd.DatetimeIndex(DATES, tz="UTC").tz_convert("Europe/Paris")


@pytest.mark.parametrize(
    "x",
    [
        DATES,
        DATES.astype("M8[ns]"),
        np.ma.array(DATES, mask=False),
        DATES.tolist(),
        pd.DatetimeIndex(DATES),
        pd.Series(DATES.tolist()),
        pd.Series(DATES.astype("M8[ns]"), dtype="category"),
        pl.Series(DATES),
        pa.array(DATES),
        xr.DataArray(DATES.astype("M8[s]")),
        ZONED,
        list(ZONED),
        pl.from_pandas(pd.Series(ZONED)),
    ],
    ids=lambda x: type(x).__name__,
)
def test_dates(x):
    fit = pickle.loads(pickle.dumps(jf.fit_curve("linear", x, Y)))
    assert_allclose(list(fit.params.values()), LINE)
    assert fit.time_origin == np.datetime64("2024-03-01")
    assert_allclose(fit.predict(x[:5]), np.polyval(LINE, DAYS[:5]))


@pytest.mark.parametrize("kind", [np.asarray, pd.Series, pl.Series, pa.array, np.ndarray.tolist])
def test_durations(kind):
    fit = jf.fit_curve("linear", kind((1000 * DAYS).astype("m8[ms]")), Y)
    assert_allclose(list(fit.params.values()), LINE)
    assert_allclose(fit.predict(datetime.timedelta(minutes=1)), np.polyval(LINE, 60))
    assert fit.time_origin is None


def test_dates_as_objects_may_begin_with_a_gap():
    fit = jf.fit_curve("linear", pd.Series([np.nan, *DATES[1:].tolist()]), Y)
    assert_allclose(list(fit.params.values()), np.polyfit(DAYS[1:], Y[1:], 1))


def test_groups_share_an_origin_and_a_missing_date_is_a_missing_observation():
    table = pd.DataFrame({"day": DATES, "y": Y})
    later = table.assign(day=DATES + LATER, site="later")
    table = pd.concat([later, table.assign(site="first"), pd.DataFrame({"y": [1e9], "site": "x"})])
    with pytest.warns(jf.FitWarning, match="site=x"):
        fit = jf.fit_curve("linear", "day", "y", data=table, by="site")[:2]
    assert_allclose(fit.params["B"], np.polyval(LINE, [-10, 0]))
    noon = np.datetime64("2024-03-21T12")
    for moment in (noon, pd.Timestamp(noon), noon.item()):
        assert_allclose(fit.predict(moment), np.polyval(LINE, [10.5, 20.5]))
    assert_allclose(fit.confidence_band([noon]), fit.confidence_band([20.5]))
    assert fit.to_xarray().attrs == {"x_units": "days since 2024-03-01"}
    ragged = jf.fit_curve("linear", [DATES[:40] + LATER, DATES], [Y[:40], Y])
    assert ragged.time_origin == DATES.min()


def test_times_of_another_kind_are_refused():
    fit = jf.fit_curve("linear", DATES, Y)
    for x, message in [(ZONED, "has a time zone"), (DATES - DATES[0], "the fit had dates")]:
        with pytest.raises(TypeError, match=message):
            fit.predict(x)
    with pytest.raises(TypeError, match="Only the x of a curve"):
        jf.fit_distribution("normal", pd.Series(DATES - DATES[0]))


@pytest.mark.parametrize("start", ["2024-03-01", "2024-03-01T07:00:00.000001"])
def test_rows_that_do_not_count_leave_the_origin_alone(start):
    origin = np.datetime64(start, "us")
    dates = np.append(origin - np.array([9000, 7], "m8[h]"), origin + DAYS[2:].astype("m8[D]"))
    y, weights = np.append([np.nan, 0], Y[2:]), np.append([1, 0], np.ones(62))
    table = pd.DataFrame({"t": dates, "y": y, "w": weights, "k": 0})
    late = table.assign(k=1, y=table.y.mask(table.t == origin))
    pair = np.array([late.y, y])
    for arguments, options in [
        ((dates, y), {"weights": weights}),
        (({"t": dates}, y), {"sigma": np.where(weights, 1, np.nan)}),
        ((dates, pair), {"weights": weights}),
        (("t", "y"), {"data": pd.concat([late[1:], table]), "by": "k", "weights": "w"}),
        (("t", xr.DataArray(pair, {"t": dates}, ("k", "t"))), {"weights": weights}),
    ]:
        fit = jf.fit_curve("linear", *arguments, **options)
        assert fit.time_origin in (origin, {"t": origin})
        found = [np.ravel(value)[-1] for value in fit.params.values()]
        assert_allclose(found, np.polyfit(DAYS[2:], Y[2:], 1))
