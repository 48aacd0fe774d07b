"""Formulas on the parameters of a family."""

import pickle

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats
from support import assert_close, assert_same_fit

import jaxfit as jf

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "x": RNG.uniform(1, 3, 64),
        "dose mg": RNG.uniform(1, 9, 64),
        "g": RNG.choice(["b", "a", "c"], 64),
        "noise": RNG.normal(size=64),
    }
).assign(y=lambda t: 2 * t.x + (t.g == "c") + 0.3 * t.noise)
X, NOISE = TABLE["x"].to_numpy(), TABLE["noise"].to_numpy()


def normal(formula, table=TABLE):
    return jf.fit_distribution("normal", "y", data=table, formulas={"mean": formula})


def assert_least_squares(fit, columns, y):
    design = np.column_stack(list(columns.values())).astype(float)
    line, (squares,), *_ = np.linalg.lstsq(design, y)
    errors = np.sqrt(np.diag(np.linalg.inv(design.T @ design)) * squares / len(y))
    assert fit.names == (*(f"mean:{label}" for label in columns), "sd")
    assert_allclose(list(fit.params.values())[:-1], line, 1e-7)
    assert_allclose(list(fit.stderr.values())[:-1], errors, 1e-6)


def test_categories_interactions_and_arithmetic():
    t, one = TABLE, np.ones(64)
    fit = normal("~ g*x + I((x + 1)^2) + np.log(`dose mg`)")
    columns = {"Intercept": one, "g[T.b]": t.g == "b", "g[T.c]": t.g == "c", "x": t.x}
    columns |= {"I((x + 1) ** 2)": (t.x + 1) ** 2, "np.log(`dose mg`)": np.log(t["dose mg"])}
    columns |= {f"g[T.{level}]:x": (t.g == level) * t.x for level in "bc"}
    assert_least_squares(fit, columns, t.y)
    ordered = t.assign(g=pd.Categorical(t.g, ["c", "unused", "b", "a"]))
    assert_least_squares(normal("0 + g", ordered), {f"g[{k}]": t.g == k for k in "cba"}, t.y)


def test_categories_in_any_container():
    codes, text = np.arange(64) % 3, np.array(list("abc"))[np.arange(64) % 3]
    expected = normal("0 + g", {"y": TABLE.y[1:], "g": text[1:]})
    hidden = np.arange(64) == 0
    columns = {
        "g": [
            pd.Categorical(np.where(hidden, np.nan, codes)),
            np.ma.array(text, mask=hidden),
            [np.nan, *text[1:]],
        ],
        "C(g)": [np.where(hidden, np.nan, codes)],
    }
    for term, column in [(key, one) for key, some in columns.items() for one in some]:
        fit = normal(f"0 + {term}", {"y": TABLE.y, "g": column})
        assert_allclose(list(fit.params.values()), list(expected.params.values()))
    assert fit.names[1] == "mean:C(g)[1]"
    with pytest.raises(ValueError, match="outside of the nominated levels"):
        normal("C(g, levels=['a', 'c'])")
    with pytest.raises(ValueError, match="given as data="):
        jf.fit_distribution("normal", X, formulas={"mean": "~ x"})


def test_prediction_keeps_what_the_fit_learnt():
    fit = pickle.loads(pickle.dumps(normal("~ center(x) + C(g, contr.treatment('b'))")))
    level, slope, a, c, sd = fit.params.values()
    rows = fit.predict({"x": [5, 6, np.nan], "g": ["c", "a", "a"]})
    mean = level + slope * (np.array([5, 6, np.nan]) - X.mean()) + [c, a, a]
    assert_close(rows.params, {"mean": mean, "sd": sd})
    assert_allclose(rows.quantile(0.9), stats.norm.ppf(0.9, mean, sd))
    assert_allclose(fit.logpdf(TABLE.y).sum(), fit.loglik)
    with pytest.raises(ValueError, match="g holds 'd', a category that the fit has not seen"):
        fit.predict({"x": [1], "g": ["d"]})


def test_a_missing_covariate_is_a_missing_row_and_an_undefined_one_is_invalid():
    holes = TABLE.astype({"x": "Float64", "g": "string"})
    holes.loc[3, "x"], holes.loc[7, "g"] = pd.NA, pd.NA
    fit = normal("~ center(x) + g", holes)
    assert fit.n_obs == 62
    assert_same_fit(fit, normal("~ center(x) + g", TABLE.drop([3, 7])))
    first = np.flatnonzero(X < 2)[0]
    with pytest.raises(
        ValueError, match=rf"log\(x - 2\)\[{first}\] = inf is infinite or undefined"
    ):
        normal("~ log(x - 2) + g")


def test_collinear_terms_are_unidentified_and_a_far_origin_is_not():
    data = {"x": X + np.array([[0], [1e8], [0]]), "z": np.array([X**2, X**2, 3 * X])}
    y = np.tile(TABLE.y, (3, 1))
    with pytest.warns(jf.FitWarning, match="1 of 3 .*\n.*UNIDENTIFIED"):
        fit = jf.fit_distribution("normal", y, data=data, formulas={"mean": "~ x + z"})
    assert_allclose(fit.params["mean:x"][1], fit.params["mean:x"][0], 1e-5)
    assert_allclose(fit.stderr["mean:x"][1], fit.stderr["mean:x"][0], 1e-5)
    assert [name for name, error in fit[2].stderr.items() if np.isnan(error)] == [
        "mean:x",
        "mean:z",
    ]
    assert list(np.isnan(fit[2].predict({"x": [0, 1], "z": 0}).params["mean"])) == [False, True]


def test_logistic_regression_and_separation():
    flag = np.arange(64) < 10
    overlapping = X + NOISE > 2
    y = np.array([overlapping, X > 2, overlapping & ~flag, X > 0])
    with pytest.warns(jf.FitWarning, match="3 NO_OPTIMUM"):
        fit = jf.fit_distribution(
            "bernoulli", y, data={"x": X, "flag": flag}, formulas={"p": "x + flag"}
        )[0]
    design, p = np.column_stack([X**0, X, flag]), fit.distribution.params["p"]
    assert_allclose(design.T @ (y[0] - p), 0, atol=1e-9)
    assert_allclose(fit.cov, np.linalg.inv(design.T * (p * (1 - p)) @ design), 1e-6)


def test_another_link_with_trials():
    trials = RNG.integers(1, 30, 64)
    k = RNG.binomial(trials, stats.norm.cdf(X - 2))
    options = {"formulas": {"p": "~ x"}, "links": {"p": "probit"}}
    fit = jf.fit_distribution(
        "binomial", "k", trials="n", data={"k": k, "n": trials, "x": X}, **options
    )
    best = optimize.minimize(
        lambda b: -stats.binom.logpmf(k, trials, stats.norm.cdf(b[0] + b[1] * X)).sum(), [0, 0]
    )
    assert_allclose(list(fit.params.values()), best.x, 1e-5)
    assert_allclose(
        fit.predict({"x": [2]}, trials=1).moments().mean, stats.norm.cdf(best.x @ [1, 2]), 1e-5
    )


def test_an_offset_is_a_fixed_coefficient_in_a_ragged_batch():
    exposures = [1e6 * X[:n] for n in (40, 64)]
    k = [RNG.poisson(3e-6 * exposure) for exposure in exposures]
    fit = jf.fit_distribution(
        "poisson", k, data={"t": exposures}, formulas={"rate": "~ log(t)"}, fixed={"rate:log(t)": 1}
    )
    rates = [counts.sum() / exposure.sum() for counts, exposure in zip(k, exposures, strict=True)]
    assert_allclose(fit.params["rate:Intercept"], np.log(rates), 1e-10)


@pytest.mark.parametrize("family", ["laplace", "pareto"])
def test_a_corner_or_a_cliff_makes_a_linear_programme(family):
    design, eye = np.column_stack([X**0, X]), np.eye(64)
    if family == "laplace":
        y, name = 2 * X + NOISE, "loc"
        limits = [(None, None)] * 2 + [(0, None)] * 128
        best = optimize.linprog(
            [0, 0] + [1] * 128, A_eq=np.hstack([design, eye, -eye]), b_eq=y, bounds=limits
        )
    else:
        y, name = np.exp(X + np.abs(NOISE)), "scale"
        best = optimize.linprog(-design.sum(axis=0), design, np.log(y), bounds=(None, None))
    fit = jf.fit_distribution(family, y, data={"x": X}, formulas={name: "~ x"})
    assert_allclose(list(fit.params.values())[:2], best.x[:2], 1e-6, 1e-7)
    if family == "laplace":
        assert_allclose(
            fit.cov[:2, :2], np.linalg.inv(design.T @ design) * fit.params["scale"] ** 2, 0.02
        )
    else:
        assert fit.status == jf.Status.AT_BOUND


def with_idle_rows(table):
    """The table behind rows that do not count, with other values and a level that sorts first."""
    idle = pd.DataFrame(
        {"x": [-50, 70, 90, 2], "g": ["A0", "A0", "b", ""], "y": [np.nan, 1, 1, np.nan]}
    )
    return pd.concat([idle.assign(w=[1, 0, 1, 1], noise=[0, 0, np.nan, 0]), table.assign(w=1)])


@pytest.mark.parametrize("formula", ["scale(x) + g", "poly(x, 3)", "bs(x, df=4) - 1"])
def test_rows_that_do_not_count_change_nothing(formula):
    options = {"formulas": {"mean": formula, "sd": "~ noise"}, "weights": "w"}
    table = TABLE[:60].assign(w=1)
    fit, expected = (
        jf.fit_distribution("normal", "y", data=data, **options)
        for data in (with_idle_rows(table), table)
    )
    assert_same_fit(fit, expected)
    assert_allclose(fit.predict(table).params["mean"], expected.predict(table).params["mean"])


def test_a_batch_learns_from_the_rows_that_count():
    options = {"formulas": {"mean": "~ scale(x) + g"}}
    alone = jf.fit_distribution("normal", "y", data=TABLE, **options)
    longer = with_idle_rows(TABLE).iloc[[0, *range(3, 68)]]
    y = np.tile(longer.y, (2, 1))
    long = pd.concat([longer.assign(k=0), TABLE.assign(k=1)[::-1]])
    for sample, more in [
        (y, {"data": longer[["x", "g"]].to_dict("list")}),
        (jf.Intervals(y, y), {"data": longer}),
        ("y", {"data": long, "by": "k"}),
    ]:
        fit = jf.fit_distribution("normal", sample, **options, **more)
        assert fit.names == alone.names
        for name in fit.names:
            assert_allclose(fit.params[name], alone.params[name], 1e-6)

    # Datasets with different values are pooled, whatever the column is called.
    holes = pd.concat([TABLE.assign(k=0, y=TABLE.y.mask(X > 2.5)), TABLE.assign(k=1)])
    fit = jf.fit_distribution("normal", "y", data=holes, by="k", **options)
    spread = holes.dropna().x.std() / TABLE.x.std()
    assert_allclose(fit.params["mean:scale(x)"][1], spread * alone.params["mean:scale(x)"])


def test_the_blocks_of_a_lazy_fit_share_their_transforms():
    y = np.tile(TABLE.y, (4, 1))
    y[:2, X > 2.5] = np.nan
    options = {"data": {"x": X}, "formulas": {"mean": "~ center(x)"}}
    lazy = jf.fit_distribution("normal", da.from_array(y, (2, 64)), **options)
    assert_same_fit(lazy.compute(), jf.fit_distribution("normal", y, **options))


def test_only_a_declared_order_sets_the_baseline():
    backward = TABLE[["g", "y"]].sort_values("g", ascending=False)
    frame, text = pl.from_pandas(backward), pa.array(backward.g.tolist())
    met = text.dictionary_encode()
    ordered = pa.DictionaryArray.from_arrays(met.indices, met.dictionary, ordered=True)
    for column, baseline in [
        (frame["g"].cast(pl.Categorical), "a"),
        (met, "a"),
        (pd.Series(pd.arrays.ArrowExtensionArray(met)), "a"),
        (frame["g"].cast(pl.Enum(["b", "c", "a"])), "b"),
        (pd.Categorical(backward.g, ["b", "c", "a"]), "b"),
        (ordered, "c"),
    ]:
        fit = normal("~ g", {"g": column, "y": frame["y"]})
        assert_allclose(fit.params["mean:Intercept"], TABLE.y[TABLE.g == baseline].mean())
