"""A wrong call raises, naming what is wrong and what would be right."""

import numpy as np
import pytest
from support import PEAK, START, X, peaks

import jaxfit as jf

Y = peaks(3)
RAGGED = [X[:5], X[:7]]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"x": X[:-1]}, r"x has shape \(63,\).*y's shape \(3, 64\)"),
        ({"x": np.stack([X, X]), "y": Y[0]}, r'several predictors pass a dict, as in \{"x1"'),
        ({"sigma": np.ones(3)}, r"sigma\[\.\.\., None\]"),
        ({"sigma": np.ones((2, 3, 64))}, "sigma has shape"),
        ({"y": 3.0}, "y must have an axis"),
        ({"y": Y[:0]}, "no datasets"),
        ({"y": Y.astype(str)}, "y must hold real numbers"),
        ({"y": Y + 0j}, "not complex128"),
        ({"y": np.array([1, "2", None] * 2, object), "x": X[:6]}, "item 1 is '2'"),
        ({"y": np.arange(64).astype("datetime64[s]")}, "Convert times to numbers"),
        ({"y": RAGGED}, "x must be a list with the same lengths"),
        ({"y": RAGGED, "x": RAGGED[::-1]}, r"x\[0\] has 7 values; y\[0\] has 5"),
        (
            {"start": {"Mu": 1}},
            "start: unknown parameter 'Mu'. Did you mean 'mu'.*'a', 'mu', 's', 'c'",
        ),
        ({"start": [1, 2, 3, 4]}, "start must be a dict.*'a', 'mu'"),
        ({"start": {"a": [1, 2]}}, r"start\['a'\] has shape \(2,\).*\(3,\)"),
        ({"start": {"a": np.inf}}, r"start\['a'\] is infinite"),
        ({"bounds": {"a": 0}}, "must be a pair"),
        ({"bounds": {"a": (2, 1)}}, "bounds of 'a' leave no values"),
        (
            {"bounds": {"a": ([0, 0, 3], None)}},
            r"start\['a'\] lies outside its bounds for dataset \[2\]",
        ),
        ({"fixed": {"z": 1}}, "fixed: unknown parameter 'z'"),
        ({"loss": "hubber"}, "Did you mean 'huber'.*'tukey'"),
        ({"errors": "relative"}, "'additive', 'log', 'poisson'"),
        ({"weights": "1/x"}, r"'1/y', '1/y\^2'"),
        ({"dtype": "int32"}, "'float64', 'float32'"),
        ({"search": "yes"}, "None, False, True"),
        ({"sigma": 1, "weights": 1}, "only one of sigma, covariance and weights"),
        ({"absolute_sigma": True}, "needs sigma"),
        ({"errors": "poisson", "sigma": 1}, "sets the variances"),
        ({"loss": "quantile"}, "tau=0.9"),
        ({"loss": "quantile", "tau": 1}, "tau must lie between 0 and 1"),
        ({"loss_scale": 1}, "loss_scale is for"),
        ({"covariance": np.ones(64)}, r"must have shape \(64, 64\)"),
        ({"p0": START}, "unknown keyword 'p0'.*'start'"),
        ({"model": "gausian"}, "unknown model 'gausian'. Did you mean 'gaussian'"),
        ({"model": "michaelis-menten"}, "Did you mean 'michaelis_menten'"),
        ({"model": "gaussian + a*x"}, r'Model\("gaussian"\) \+'),
        ({"model": "2x"}, r"write 2\*x"),
        ({"model": "a*sin^2(x)"}, r"sin\(x\)\^2"),
        ({"model": "gaussian + liner"}, "Did you mean 'linear'"),
        ({"model": "a*exp(-t/tau)", "start": None}, "does not use x"),
        ({"model": "a*tmie", "x": {"time": X}, "start": None}, "Did you mean 'tmie'"),
        ({"model": "gaussian_2d", "start": None}, "takes 2 predictor"),
        ({"model": "2*x", "start": None}, "no parameters"),
        ({"model": X}, r"fit_curve\(model, x, y\)"),
        ({"model": lambda x, a: a * x[:5], "start": None}, r"returns shape \(5,\) for 64 points"),
    ],
)
def test_wrong_curve_calls(changes, message):
    with pytest.raises((TypeError, ValueError), match=message):
        jf.fit_curve(**{"model": PEAK, "x": X, "y": Y, "start": START} | changes)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"family": "weibul"}, "Did you mean 'weibull'.*'poisson'"),
        ({"right_censored": [0, 2, 1]}, r"right_censored must hold booleans.*2 at \[1\]"),
        ({"right_censored": [0, 1]}, "right_censored has shape"),
        ({"method": "guess"}, "'mle'"),
        ({"fixed": {"k": 1}}, "'scale', 'shape'"),
        ({"fixed": {"shape": -1}}, r"fixed\['shape'\] must be positive"),
    ],
)
def test_wrong_distribution_calls(changes, message):
    with pytest.raises((TypeError, ValueError), match=message):
        jf.fit_distribution(**{"family": "weibull", "sample": [1, 2, 3]} | changes)


def test_wrong_likelihood_calls():
    with pytest.raises(ValueError, match="needs a start value for 'b'"):
        jf.fit_likelihood(lambda obs, a, b: -((obs - a) ** 2) * b, X, start={"a": 0})
    with pytest.raises(ValueError, match="one value for each observation"):
        jf.fit_likelihood(lambda obs, a: -((obs - a) ** 2).sum(), X, start={"a": 0})
    with pytest.raises(ValueError, match="weights must broadcast"):
        jf.fit_likelihood(
            lambda obs, a: -((obs - a) ** 2), X, start={"a": 0}, weights=np.ones((2, 64))
        )


def test_a_covariance_of_too_many_points_is_refused_before_it_is_copied():
    x, covariance = np.arange(20_000.0), np.broadcast_to(np.float32(1), (20_000, 20_000))
    with pytest.raises(ValueError, match="20,000 points is too large: the limit is 4,000"):
        jf.fit_curve("linear", x, x, covariance=covariance)
    with pytest.raises(ValueError, match="20,000 points is too large: the limit is 4,000"):
        jf.curve_fit(lambda x, a: a * x, x, x, sigma=covariance)
