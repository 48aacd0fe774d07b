"""The worked examples, the hard samples and the public data sets, with default settings."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from support import assert_close, cases, quietly, reference_cases

import jaxfit as jf

METHODS = {"sample_moments": "moments", "cunnane_z_least_squares": "probability_plot"}
HARD = {param.id: param.values[0] for param in cases("hard_samples.json", "family")}


def twice(values, open_end=None):
    """As a batch, which shares its compiled code with the other tests."""
    return np.tile([open_end if value is None else value for value in values], (2, 1))


def fit_case(case):
    if "data" in case:
        sample = twice(case["data"])
    else:
        sample = jf.Intervals(twice(case["lower"], -np.inf), twice(case["upper"], np.inf))
    method = case.get("method", "mle")
    with quietly():
        return jf.fit_distribution(
            case["family"],
            sample,
            right_censored=twice(case["censored"]) if "censored" in case else None,
            weights=case.get("weights"),
            truncate=case.get("truncate"),
            formulas=case.get("formulas"),
            data=case.get("covariates"),
            method=METHODS.get(method, method),
        )[0]


@pytest.mark.parametrize(
    "case",
    cases("worked_examples.json", "family")
    + cases("hard_samples.json", "family")
    + reference_cases("public_data.json", "family"),
)
def test_reference(case):
    fit, expect = fit_case(case), case["expect"]
    assert fit.status.name in expect.get("status", ["OK"])
    # The answers on bounds are given to six decimals, and one skew is zero.
    atol = 1e-6 if "outcome" in expect else 1e-9 * (case["name"] == "pearson3_zero_skew")
    assert_close(fit.params, expect.get("params", {}), 1e-7, atol)
    assert_close(fit.stderr, expect.get("stderr", {}), 1e-5)
    assert_close(fit.confint(method="wald"), expect.get("wald_log95", {}))
    for name in fit.names:
        lacks = "method" in case or not fit.ok or name in expect.get("no_stderr", ())
        assert np.isnan(fit.stderr[name]) == lacks
    for name in {"objective", "loglik", "aic", "bic"} & expect.keys():
        assert_allclose(getattr(fit, name), expect[name], 1e-8, atol, err_msg=name)
    if {"ks", "g2"} & expect.keys():
        found = fit.gof()._asdict()
        found["expected_counts"] = found.get("expected")
        assert_close(found, {name: expect[name] for name in found.keys() & expect.keys()})
    if "profile95" in expect:
        assert_close(fit.confint(method="profile"), expect["profile95"], 1e-7)
    if quantiles := expect.get("quantiles"):
        assert_allclose(fit.quantile(quantiles["p"]), quantiles["x"], 1e-7)
    if grid := expect.get("loglik_at"):
        found = fit.loglik_at({"p": [0, *grid["p"], 1]})
        assert_allclose(found, [-np.inf, *grid["loglik"], -np.inf], 1e-9)


def test_limits_are_reported_as_such():
    assert fit_case(HARD["negative_binomial_underdispersed"]).params["size"] == np.inf
    assert fit_case(HARD["fwe_mu_on_boundary"]).params["mu"] == 0
    ends = fit_case(HARD["bernoulli_all_zero"]).confint(method="profile")["p"]
    assert_allclose(ends, [0, -np.expm1(-stats.chi2.ppf(0.95, 1) / 80)], 1e-7)


def test_zeros_are_named_with_a_remedy():
    message = r"sample\[3\] = 0 .*gamma takes positive.*left_censored.*3 of 40 .* 3, 11, 25"
    with pytest.raises(ValueError, match=message):
        jf.fit_distribution("gamma", HARD["gamma_with_zeros"]["data"])


def test_an_unbounded_likelihood_points_to_methods_that_work():
    sample = twice(HARD["pearson3_skew_above_two"]["data"])
    with pytest.warns(jf.FitWarning, match='NO_OPTIMUM.*"lmoments".*"spacings"'):
        fit = jf.fit_distribution("pearson3", sample)
    assert "spacings" in repr(fit[0])
    assert np.isnan(fit.quantile(0.99)).all()
    assert (jf.fit_distribution("pearson3", sample, method="lmoments").params["skew"] > 2).all()
