"""The estimators, in scikit-learn's own checks and in its tools."""

import importlib
import pickle
import sys

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

import jaxfit as jf
from jaxfit.sklearn import (
    CurveRegressor,
    CurveTransformer,
    DensityEstimator,
    DistributionTransformer,
)

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame({"dose": RNG.uniform(1, 5, 30), "heat": RNG.normal(size=30)})
Y = 2 * TABLE["dose"] + 1 + RNG.normal(0, 0.1, 30)
TIMES = np.linspace(0, 1, 10)
RISING = np.arange(20) % 2
ROWS = np.outer(RISING, TIMES) + RNG.normal(0, 0.05, (20, 10))

# One column of the checks' data is used, and models with closed forms, so that little is compiled.
CHECKED = [
    CurveRegressor(features=[0]),
    DensityEstimator(),
    CurveTransformer("constant"),
    DistributionTransformer(fixed={"sd": 1}),
]


@estimator_checks.parametrize_with_checks(CHECKED)
def test_estimator_checks(estimator, check):
    """All apply but that of the array API, which is not claimed, and which skips itself."""
    name, estimator = check.func.__name__, clone(estimator)
    if name == "check_regressors_train":
        # It asks for a good score, and only this column of its data says anything of y.
        estimator.set_params(features=[4])
    if name == "check_estimators_pickle" and isinstance(estimator, CurveTransformer):
        # Its NaNs leave one row a single point, which is too few for any curve.
        estimator.set_params(on_failure="nan")
    check(estimator)


@pytest.mark.parametrize("estimator", CHECKED, ids=lambda estimator: type(estimator).__name__)
def test_checks_of_names_and_frames(estimator):
    """Those that scikit-learn runs on its own estimators, beyond the list for others'."""
    names = ["check_dataframe_column_names_consistency"]
    if hasattr(estimator, "transform"):
        names += [
            "check_get_feature_names_out_error",
            "check_transformer_get_feature_names_out",
            "check_transformer_get_feature_names_out_pandas",
            "check_set_output_transform",
        ]
    for name in names:
        getattr(estimator_checks, name)(type(estimator).__name__, clone(estimator))


def test_a_regressor_takes_predictors_by_name():
    weights = RNG.uniform(0.5, 2, 30)
    expected = LinearRegression().fit(TABLE, Y, weights)
    for X, model in ((TABLE, "a*dose + b*heat + c"), (TABLE.to_numpy(), "a*x0 + b*x1 + c")):
        found = CurveRegressor(model).fit(X, Y, weights)
        assert_allclose(list(found.params_.values()), [*expected.coef_, expected.intercept_])
        assert_allclose(pickle.loads(pickle.dumps(found)).predict(X), expected.predict(TABLE))


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (CurveRegressor("a*dose + b*heet"), "does not use every predictor"),
        (CurveRegressor("a*dose + b*heat", features=["dose"]), "'heat', which features leaves out"),
        (CurveRegressor("a*x + heat", features=["dose"]), "'heat', which features leaves out"),
        (CurveRegressor(features=["does"]), "Did you mean 'dose'"),
        (CurveRegressor(features=[2]), "unknown column 2"),
        (CurveTransformer(x=TIMES), r"x has shape \(10,\)"),
        (CurveTransformer("cubic"), r"2 feature\(s\), too few for 4"),
        (CurveTransformer(on_failure="ignore"), "unknown on_failure"),
        (DistributionTransformer(fixed={"sigma": 1}), "unknown parameter 'sigma'"),
    ],
)
def test_wrong_settings_are_refused_by_fit(estimator, message):
    with pytest.raises(ValueError, match=message):
        estimator.fit(TABLE, Y)


def test_a_grid_search_chooses_the_model_in_a_pipeline():
    pipeline = make_pipeline(StandardScaler(), CurveRegressor(features=["dose"]))
    grid = {"curveregressor__model": ["proportional", jf.Model("linear")]}
    search = GridSearchCV(pipeline.set_output(transform="pandas"), grid, cv=3).fit(TABLE, Y)
    assert search.best_index_ == 1
    assert_allclose(search.predict(TABLE), np.polyval(np.polyfit(TABLE.dose, Y, 1), TABLE.dose))


def test_a_density_is_the_product_of_its_columns():
    X = RNG.lognormal([0, 3], 1, (30, 2))
    X[4, 1] = np.nan
    search = GridSearchCV(DensityEstimator(), {"family": ["normal", "lognormal"]}, cv=3).fit(X)
    best, logs = search.best_estimator_, np.log(X)
    terms = stats.lognorm.logpdf(X, np.nanstd(logs, axis=0), 0, np.exp(np.nanmean(logs, axis=0)))
    assert_allclose(best.score_samples(X), np.nansum(terms, axis=1))
    assert_allclose(best.score(X, sample_weight=2), 2 * np.nansum(terms))
    drawn = best.sample(4000, random_state=0)
    assert_allclose(np.log(drawn).mean(axis=0), best.params_["meanlog"], atol=0.06)
    assert_array_equal(drawn, best.sample(4000, random_state=0))


def test_a_failed_fit_raises_and_leaves_no_earlier_one_behind():
    flat = TABLE.assign(dose=1.0)
    for estimator, message, method in (
        (CurveRegressor(features=["dose"]), "UNIDENTIFIED", "predict"),
        (DensityEstimator(), "column 0 of X(.|\n)*NO_OPTIMUM", "score_samples"),
    ):
        estimator.fit(TABLE, Y)
        with pytest.raises(ValueError, match=message):
            estimator.fit(flat, Y)
        with pytest.raises(NotFittedError):
            getattr(estimator, method)(TABLE)


def test_rows_become_named_features():
    frame = pd.DataFrame(ROWS, index=range(100, 120)).add_prefix("t")
    transformer = CurveTransformer("slope*x + level", x=TIMES, with_stderr=True)
    pipeline = make_pipeline(transformer, LogisticRegression()).set_output(transform="pandas")
    assert pickle.loads(pickle.dumps(pipeline.fit(frame, RISING))).score(frame, RISING) == 1
    found, line = transformer.transform(frame), stats.linregress(TIMES, ROWS[3])
    assert list(found) == ["slope", "level", "slope_stderr", "level_stderr"]
    assert_allclose(
        found.loc[103], [line.slope, line.intercept, line.stderr, line.intercept_stderr]
    )


def test_a_row_that_fails_is_an_error_or_else_nan_with_a_warning():
    rows = ROWS.copy()
    rows[2, 3], rows[5] = np.nan, 7
    with pytest.raises(ValueError, match=r"row 5 of X(.|\n)*1 NO_OPTIMUM"):
        DistributionTransformer().fit_transform(rows)
    transformer = DistributionTransformer(on_failure="nan")
    with pytest.warns(jf.FitWarning, match="row 5 of X"):
        found = transformer.fit_transform(rows)
    expected = np.c_[np.nanmean(rows, axis=1), np.nanstd(rows, axis=1)]
    expected[5] = np.nan
    assert_allclose(found, expected)
    assert transformer.fit_rows(rows).status[5] == jf.Status.NO_OPTIMUM


def test_a_missing_extra_names_its_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "sklearn", None)
    with pytest.raises(ModuleNotFoundError, match=r'pip install "\.\[sklearn\]"'):
        importlib.reload(sys.modules["jaxfit.adapters.sklearn"])


def test_masked_values_are_missing_ones():
    t = np.arange(8.0)
    rows = np.ma.masked_equal(np.where(t == 4, -999, [2 * t + 1, 3 * t]), -999)
    found = CurveTransformer("linear").fit_transform(rows)
    assert_allclose(found, [[2, 1], [3, 0]], atol=1e-12)
    with pytest.raises(ValueError, match="sample_weight must be finite"):
        CurveRegressor("linear").fit(t[:, None], t, sample_weight=np.ma.masked_equal(t + 1, 5))
    # As x, too, in a dask array or a dict.
    assert_allclose(jf.fit_curve("linear", da.from_array(rows[1]), t).params["A"], 1 / 3)
    with pytest.raises(RuntimeError):
        jf.curve_fit(lambda x, a: a * x["t"], {"t": rows[1]}, t)
