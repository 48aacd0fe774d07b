"""The public calls that against.py makes, by name.

Each gives arrays in nested dicts and tuples. A part that is a function is called on its own, so
that an error in it is one more answer. The data owe nothing to jaxfit, and intervals name their
method, since the default may differ between versions.
"""

import pickle
from collections.abc import Callable
from functools import partial

import dask.array as da
import jax
import numpy as np
import optax
import pandas as pd
import polars as pl
import xarray as xr
from scipy import special, stats

import jaxfit as jf
from jaxfit.objectives import loglik, residual_loss
from jaxfit.sklearn import CurveRegressor

X = np.linspace(0.2, 6, 40)
NOISE = np.random.default_rng(0).normal(size=(6, 40))
SHARES = np.random.default_rng(1).uniform(size=(6, 40))
DECAY, START = "a*exp(-k*x) + c", {"a": 2.5, "k": 1, "c": 0.5}
CALLS: dict[str, Callable] = {}


def decay(x, a, k, c):
    return a * np.exp(-k * x) + c


def bump(centre, width):
    return np.exp(-(((X - centre) / width) ** 2))


def noisy(curve):
    return curve + 0.02 * np.abs(curve).max() * NOISE


Y = noisy(decay(X, 3, 0.8, 1))
LIVES = stats.weibull_min.ppf(SHARES, 1.7, scale=10)


def figures(fit):
    """What any fit says. One that failed stopped at no place in particular."""

    def if_ok(array):
        return np.where(fit.ok, array, np.nan) if np.shape(array) == fit.shape else array

    values = {"params": fit.params, "loglik": fit.loglik, "objective": fit.objective}
    return {
        "names": list(fit.names),
        "status": np.asarray(fit.status),
        "n_obs": fit.n_obs,
        "stderr": fit.stderr,
        **jax.tree.map(if_ok, values),
        "wald": partial(fit.confint, method="wald"),
    }


def fits(group, function, cases):
    """Add a call for each case, which is a pair of arguments and keywords."""

    def call(arguments, keywords):
        return figures(function(*arguments, **keywords))

    CALLS.update({f"{group}/{name}": partial(call, *case) for name, case in cases.items()})


def named(name):
    """Add the decorated function as a call."""
    return partial(CALLS.setdefault, name)


CURVES = {
    "constant": 3 + 0 * X,
    "linear": 2 * X + 1,
    "cubic": X**3 - 7 * X**2 + 4 * X + 9,
    "power": 2 * X**0.6,
    "inverse": 3 / X,
    "sinusoid": 2 * np.sin(3 * X + 0.5) + 1,
    "exponential": 2 * 1.4**X,
    "natural_exponential": 2 * np.exp(-X / 2),
    "logarithmic": 1 + 2 * np.log10(X),
    "gaussian": 3 * bump(2.5, 0.8) + 1,
    "normalized_gaussian": stats.norm.pdf(X, 3, 0.7),
    "logistic": 4 * special.expit(2 * X - 5),
    "weibull": 3 * stats.weibull_min.pdf(X, 2, scale=2),
    "exponential_decay": decay(X, 3, 0.8, 1),
    "double_exponential": decay(X, 9, 3, 1) + decay(X, 3, 0.4, 0),
    "michaelis_menten": 3 * X / (0.7 + X),
    "dose_response": 1 + 4 / (1 + (2 / X) ** 3),
    "lorentzian": 3 / (1 + ((X - 3) / 0.5) ** 2) + 1,
    "voigt": 3 * special.voigt_profile(X - 3, 0.4, 0.3) + 1,
    "damped_sinusoid": 2 * np.exp(-X / 3) * np.sin(4 * X + 1) + 1,
    "gaussian + gaussian + linear": 3 * bump(2, 0.5) + 2 * bump(4, 0.6) + X / 4 + 1,
    "a*tanh(b*(x - c))": 2 * np.tanh(1.5 * (X - 3)),
    "a*x^b*exp(-x/c)": 2 * X**1.5 * np.exp(-X / 1.2),
    "(a + b*x)/(1 + c*x^2)": (1 + 2 * X) / (1 + X**2 / 2),
}
fits("curve", jf.fit_curve, {model: ((model, X, noisy(y)), {}) for model, y in CURVES.items()})

CURVE_OPTIONS = {
    "start": {},
    "partial_start": {"start": {"k": 1}},
    "search": {"search": True},
    "fixed": {"fixed": {"c": 1}, "start": {"a": 2.5, "k": 1}},
    "bounds": {"bounds": {"c": (0, 0.95)}},
    "sigma": {"sigma": 0.05 + X / 50},
    "absolute_sigma": {"sigma": 0.05 + X / 50, "absolute_sigma": True},
    "covariance": {"covariance": np.exp(-4 * np.abs(X[:, None] - X))},
    "weights": {"weights": 1 + X},
    "weights_by_y": {"weights": "1/y^2"},
    "log": {"errors": "log"},
    **{loss: {"loss": loss} for loss in ("absolute", "huber", "soft_l1", "cauchy", "tukey")},
    "quantile": {"loss": "quantile", "tau": 0.7},
    **{kind: {"stderr": kind} for kind in ("hessian", "sandwich")},
    "penalty": {"penalty": lambda p: 0.1 * p["a"] ** 2},
    "optax": {"solver": optax.adam(0.05)},
    "float32": {"dtype": "float32"},
}
fits(
    "option",
    partial(jf.fit_curve, start=START),
    {name: ((DECAY, X, Y), options) for name, options in CURVE_OPTIONS.items()}
    | {
        "poisson": (
            (DECAY, X, stats.poisson.ppf(SHARES, decay(X, 30, 0.8, 5))),
            {"errors": "poisson"},
        )
    },
)

FAMILIES = {
    "normal": stats.norm(5, 2),
    "logistic": stats.logistic(5, 2),
    "laplace": stats.laplace(5, 2),
    "cauchy": stats.cauchy(5, 2),
    "student_t": stats.t(3, 5, 2),
    "gumbel": stats.gumbel_r(5, 2),
    "gev": stats.genextreme(-0.1, 100, 30),
    "genpareto": stats.genpareto(0.2, 0, 3),
    "pearson3": stats.pearson3(0.7, 10, 2),
    "logpearson3": stats.lognorm(0.5, 1, 20),
    "lognormal": stats.lognorm(0.5, 0, 20),
    "exponential": stats.expon(0, 3),
    "weibull": stats.weibull_min(1.7, 0, 10),
    "weibull3": stats.weibull_min(2.5, 4, 10),
    "rayleigh": stats.rayleigh(0, 3),
    "gamma": stats.gamma(2.5, 0, 3),
    "loglogistic": stats.fisk(3, 0, 5),
    "inverse_gaussian": stats.invgauss(0.5, 0, 6),
    "pareto": stats.pareto(3, 0, 2),
    "fwe": stats.weibull_min(2, 0, 1.5),
    "beta": stats.beta(2, 4),
    "bernoulli": stats.bernoulli(0.3),
    "geometric": stats.geom(0.3),
    "poisson": stats.poisson(4),
    "negative_binomial": stats.nbinom(2, 0.2),
}
for family, peer in FAMILIES.items():
    values, limit = peer.ppf(SHARES), peer.ppf(0.8)
    fits("family", jf.fit_distribution, {family: ((family, values), {})})
    censored = (family, np.minimum(values, limit)), {"right_censored": values > limit}
    fits("censored", jf.fit_distribution, {family: censored})

LOMAX = jf.Family(
    "lomax",
    {"scale": "positive", "a": "positive"},
    logpdf=lambda x, scale, a: np.log(a / scale) - (a + 1) * np.log1p(x / scale),
    logsf=lambda x, scale, a: -a * np.log1p(x / scale),
    support="nonnegative",
)
METHODS = ("moments", "population_moments", "lmoments", "spacings", "probability_plot", "cdf")
TABLE = pd.DataFrame(
    {
        "key": np.repeat(list("abcdef"), 40),
        "x": np.tile(X, 6),
        "y": Y.ravel(),
        "life": (LIVES * np.exp(-X / 5)).ravel(),
        "count": stats.poisson.ppf(SHARES, np.exp(X / 3)).ravel(),
    }
)
fits(
    "sample",
    jf.fit_distribution,
    {
        **{method: (("weibull", LIVES), {"method": method}) for method in METHODS},
        "gev_lmoments": (("gev", FAMILIES["gev"].ppf(SHARES)), {"method": "lmoments"}),
        "fixed_mean": (("pearson3", LIVES), {"method": "moments", "fixed": {"mean": 9}}),
        "left_censored": (("weibull", np.maximum(LIVES, 4)), {"left_censored": LIVES < 4}),
        "intervals": (("weibull", jf.Intervals(np.floor(LIVES), np.floor(LIVES) + 1)), {}),
        "truncated": (("weibull", np.where(LIVES > 3, LIVES, np.nan)), {"truncate": (3, None)}),
        "weights": (("weibull", LIVES), {"weights": np.ceil(X)}),
        "fixed": (("weibull", LIVES), {"fixed": {"shape": 2}}),
        "bounds": (("weibull", LIVES), {"bounds": {"shape": (1.8, None)}}),
        "binomial": (("binomial", stats.binom.ppf(SHARES, 9, 0.3)), {"trials": 9}),
        "own_family": ((LOMAX, stats.lomax.ppf(SHARES, 1.5)), {}),
        "regression": (("weibull", "life"), {"data": TABLE, "formulas": {"scale": "~ x + key"}}),
        "spline": (("poisson", "count"), {"data": TABLE, "formulas": {"rate": "~ bs(x, df=4)"}}),
        "no_spread": (("weibull", np.ones((2, 40))), {}),
        "no_failures": (("weibull", LIVES), {"right_censored": True}),
        "negative": (("weibull", LIVES - 2), {}),
    },
)
fits(
    "likelihood",
    jf.fit_likelihood,
    {
        "normal": (
            (lambda x, m, s: stats.norm.logpdf(x, m, s), LIVES),
            {"start": {"m": 8, "s": 4}},
        ),
        "vector": (
            (lambda o, w: -((o["y"] - w[0] - w[1] * o["x"]) ** 2) / 2, {"x": X, "y": Y[0]}),
            {"start": {"w": np.ones(2)}},
        ),
    },
)

CUBE = xr.DataArray(Y.T, {"t": X}, ("t", "row"))
DATES = np.datetime64("2024-03-01") + np.arange(40)
fits(
    "route",
    partial(jf.fit_curve, start=START),
    {
        "alone": ((DECAY, X, Y[0]), {}),
        "function": ((decay, X, Y), {}),
        "large": ((DECAY, X, np.tile(Y, (1000, 1))), {}),
        "missing": ((DECAY, X, np.where(SHARES < 0.2, np.nan, Y)), {}),
        "ragged": ((DECAY, [X, X[:25]], [Y[0], Y[1, :25]]), {}),
        "pandas": ((DECAY, "x", "y"), {"data": TABLE, "by": "key"}),
        "polars": ((DECAY, "x", "y"), {"data": pl.from_pandas(TABLE), "by": "key"}),
        "xarray": ((DECAY, "t", CUBE), {"dim": "t"}),
    },
)
fits(
    "edge",
    jf.fit_curve,
    {
        "dates": (("linear", DATES, Y), {}),
        "two_predictors": (("a*u + b*v", {"u": X, "v": np.sin(X)}, Y), {}),
        "tiny_units": (("exponential_decay", X * 1e-9, Y * 1e-12), {}),
        "calendar_years": (("quadratic", X + 2000, Y), {}),
        "long": (("exponential_decay", np.tile(X, 6000), np.tile(Y.ravel(), 1000)), {}),
        "noise": (("gaussian", X, NOISE), {}),
        "unidentified": (("a*b*x", X, noisy(X)), {"start": {"a": 1, "b": 2}}),
        "no_optimum": (("michaelis_menten", X, X / 2), {}),
        "too_few": (("quadratic", X[:2], Y[0, :2]), {}),
        "infinite": (("linear", X, np.where(SHARES > 0.99, np.inf, Y)), {}),
        "wrong_shape": (("linear", X[1:], Y), {}),
        "unknown_model": (("gausian", X, Y), {}),
        "unknown_parameter": (("linear", X, Y), {"start": {"Z": 1}}),
        "bad_syntax": (("a*(x", X, Y), {}),
        "crossed_bounds": (("linear", X, Y), {"bounds": {"A": (2, 1)}}),
    },
)


@named("route/dask")
def _():
    return figures(jf.fit_curve(DECAY, X, da.from_array(Y, (4, 40)), start=START).compute())


@named("route/pickle")
def _():
    return pickle.loads(pickle.dumps(jf.fit_curve(decay, X, Y, start=START))).predict(X)


@named("route/curve_fit")
def _():
    return jf.curve_fit(decay, X, Y, [2.5, 1, 0.5]), jf.curve_fit(decay, X, Y[0], bounds=(0, 2.9))


@named("route/sklearn")
def _():
    return CurveRegressor("exponential_decay").fit(X[:, None], Y[0]).predict(X[:, None])


def traced(call, data):
    """A fit under jit, and the gradient of the sum of its estimates."""

    def total(data):
        fit = call(data)
        return sum(value.sum() for value in fit.params.values()), fit

    with jax.enable_x64():
        (_, fit), slopes = jax.jit(jax.value_and_grad(total, has_aux=True))(data)
        return figures(jax.tree.map(np.asarray, fit)) | {"gradient": np.asarray(slopes)}


CALLS["jit/curve"] = partial(traced, partial(jf.fit_curve, DECAY, X, start=START), Y)
CALLS["jit/family"] = partial(traced, partial(jf.fit_distribution, "weibull"), LIVES)


@named("interval/curve")
def _():
    fit = jf.fit_curve(DECAY, X, Y, start=START)
    return {
        "profile": partial(fit.confint, method="profile"),
        "prediction_band": partial(fit.prediction_band, X[::9]),
        "statistics": (fit.rss, fit.r2, fit.aic, fit.bic, fit.residuals),
    } | {
        method: (
            partial(fit.confint, method=method, of=lambda p: p["a"] / p["k"]),
            partial(fit.confidence_band, X[::9], method=method),
        )
        for method in ("wald", "profile")
    }


def sample_intervals(family):
    fit = jf.fit_distribution(family, FAMILIES[family].ppf(SHARES))
    return {
        method: (
            partial(fit.confint, method=method),
            partial(fit.quantile_interval, [0.1, 0.99], method=method),
        )
        for method in ("wald", "profile")
    }


def bootstrap(fit, kind):
    boot = fit().bootstrap(400, seed=0, kind=kind)
    methods = ("percentile", "bca", "studentized")
    return {"stderr": boot.stderr} | {m: partial(boot.confint, method=m) for m in methods}


for family in ("normal", "weibull", "gamma", "gev"):
    CALLS[f"interval/{family}"] = partial(sample_intervals, family)
for kind in ("case", "wild", "residual", "parametric", "block"):
    curve = partial(jf.fit_curve, DECAY, X, Y[0], start=START)
    CALLS[f"bootstrap/curve_{kind}"] = partial(bootstrap, curve, kind)
for kind in ("case", "parametric"):
    sample = partial(jf.fit_distribution, "weibull", LIVES[0])
    CALLS[f"bootstrap/sample_{kind}"] = partial(bootstrap, sample, kind)


@named("after/family")
def _():
    fit = jf.fit_distribution("weibull", LIVES)
    gof = fit.gof()
    return {
        "functions": (fit.cdf(X), fit.hazard(X), fit.quantile([0.01, 0.5]), fit.moments()),
        "gof": (gof.ks, gof.cvm, gof.ad),
        "pvalues": partial(fit.gof_pvalues, 99, seed=0),
    }


@named("after/compare")
def _():
    return jf.compare(["weibull", "exponential", "lognormal"], LIVES).best


@named("after/ratio_test")
def _():
    restricted, full = (jf.fit_distribution(name, LIVES) for name in ("exponential", "weibull"))
    return jf.likelihood_ratio_test(restricted, full)


@named("after/objectives")
def _():
    return (
        loglik("weibull", LIVES, {"scale": 10, "shape": 2}, right_censored=LIVES > 12),
        residual_loss(Y, 2.0, "huber", loss_scale=0.1),
    )
