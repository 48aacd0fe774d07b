"""How often the default 95% intervals hold the truth, over families, curves and derived quantities.

Each cell gives the lowest and the highest percentage among its quantities, over the ok fits. An end
that is NaN is a miss. Words after colons choose the rows whose names hold them.
"""

from functools import partial

import numpy as np
from harness import header, row

import jaxfit as jf

COUNT = 4000
TRUTHS = {
    "normal": {"mean": 5, "sd": 2},
    "lognormal": {"meanlog": 1, "sdlog": 0.8},
    "logistic": {"loc": 3, "scale": 2},
    "laplace": {"loc": 3, "scale": 2},
    "cauchy": {"loc": 3, "scale": 2},
    "gumbel": {"loc": 30, "scale": 8},
    "exponential": {"rate": 0.2},
    "rayleigh": {"scale": 3},
    "weibull": {"scale": 100, "shape": 1.7},
    "loglogistic": {"scale": 10, "shape": 3},
    "gamma": {"shape": 2.5, "scale": 4},
    "inverse_gaussian": {"mean": 2, "shape": 6},
    "beta": {"a": 2, "b": 5},
    "fwe": {"mu": 0.21, "sigma": 0.25},
    "pareto": {"scale": 2, "shape": 3},
    "poisson": {"rate": 3.3},
    "geometric": {"p": 0.3},
    "bernoulli": {"p": 0.23},
    "negative_binomial": {"mean": 8, "size": 2},
}
SHAPED = {
    "student_t": {"loc": 0, "scale": 1, "df": 4},
    "gev": {"loc": 100, "scale": 30, "shape": 0.1},
    "genpareto": {"scale": 10, "shape": 0.2},
    "pearson3": {"mean": 100, "sd": 30, "skew": 0.8},
    "logpearson3": {"mean": 3, "sd": 0.2, "skew": -0.3},
    "weibull3": {"scale": 100, "shape": 3, "loc": 10},
}
IRREGULAR = [
    ("weibull3", {"scale": 100, "shape": 1.1, "loc": 10}),
    ("weibull3", {"scale": 100, "shape": 1.5, "loc": 10}),
    ("gev", {"loc": 100, "scale": 30, "shape": -0.6}),
]
P = np.array([0.1, 0.99])


def of_parameters(fit, truth):
    return {name: (truth[name], *ends) for name, ends in fit.confint().items() if name in truth}


def of_numbers(name, truth, interval):
    return {
        f"{name}[{i}]": (value, interval.lower[:, i], interval.upper[:, i])
        for i, value in enumerate(truth)
    }


def sample(family, truth, n, rng, censor=None):
    """The parameters and, for a continuous family, the quantiles at `P`."""
    true = jf.distribution(family, **truth)
    x, options = true.sample(COUNT * n, seed=rng).reshape(COUNT, n), {}
    if censor:
        limit = censor(true, x, rng)
        x, options = np.minimum(x, limit), {"right_censored": x > limit}
    fit = jf.fit_distribution(family, x, **options)
    found = of_parameters(fit, truth)
    if not true.family.values.discrete:
        found |= of_numbers("quantile", true.quantile(P), fit.quantile_interval(P))
    return fit, found


def at_a_time(true, x, rng):
    return true.quantile(0.1)


def at_a_count(true, x, rng):
    return np.sort(x)[:, x.shape[1] // 10 - 1, None]


def at_random(true, x, rng):
    return true.quantile(rng.uniform(0, 0.4, x.shape))


def regression(family, parameter, rest, n, rng):
    """An intercept and two slopes."""
    data = {"u": np.linspace(-1, 1, n), "v": np.cos(np.arange(n) * 2.0)}
    eta = 0.5 + 0.8 * data["u"] - 0.4 * data["v"]
    value = {"mean": eta, "p": 1 / (1 + np.exp(-eta))}.get(parameter, np.exp(eta))
    y = jf.distribution(family, **{parameter: value}, **rest).sample(COUNT, seed=rng).T
    fit = jf.fit_distribution(family, y, data=data, formulas={parameter: "~ u + v"})
    return fit, of_parameters(
        fit, dict(zip(fit.names, [0.5, 0.8, -0.4, *rest.values()], strict=True))
    )


def survival(n, rng):
    fit = jf.fit_distribution("weibull", 100 * rng.weibull(1.7, (COUNT, n)))
    ages = np.array([20.0, 100, 250])
    lower, upper = fit.confint(of=lambda p: np.exp(-((ages / p["scale"]) ** p["shape"])))
    truth = np.exp(-((ages / 100) ** 1.7))
    return fit, {f"sf[{i}]": (truth[i], lower[:, i], upper[:, i]) for i in range(len(ages))}


def own_likelihood(n, rng):
    def loglik(x, mean, sd):
        return -np.log(sd) - ((x - mean) / sd) ** 2 / 2

    fit = jf.fit_likelihood(loglik, rng.normal(5, 2, (COUNT, n)), start={"mean": 5, "sd": 2})
    return fit, of_parameters(fit, {"mean": 5, "sd": 2})


def curve(model, function, truth, span, noise, n, rng, **options):
    """The parameters, and the curve at its ends and its middle."""
    x, at = span(n), span(3)
    mean = function(x, **truth)
    y = rng.poisson(mean, (COUNT, n)) if noise is None else rng.normal(mean, noise, (COUNT, n))
    fit = jf.fit_curve(model, x, y, **options)
    band = of_numbers("curve", function(at, **truth), fit.confidence_band(at))
    return fit, of_parameters(fit, truth) | band


def line(x, A, B):
    return A * x + B


def decay(x, amplitude, tau, offset):
    return amplitude * np.exp(-x / tau) + offset


def response(x, bottom, top, ec50, hill):
    return bottom + (top - bottom) / (1 + (ec50 / x) ** hill)


def between(low, high):
    return partial(np.linspace, low, high)


DECAY = "exponential_decay", decay, {"amplitude": 30, "tau": 2, "offset": 2}, between(0, 10)
RESPONSE = (
    "dose_response",
    response,
    {"bottom": 5, "top": 100, "ec50": 2e-7, "hill": 1.2},
    partial(np.geomspace, 5e-9, 1e-5),
)
SATURATION = (
    "michaelis_menten",
    lambda x, vmax, km: vmax * x / (km + x),
    {"vmax": 10, "km": 3},
    between(0.5, 6),
)
LINE = "linear", line, {"A": 2, "B": 0.3}, between(5, 6), 0.2
SMALL, LARGER = (5, 15, 100), (20, 30, 100)
WEIBULL = partial(sample, "weibull", TRUTHS["weibull"])
LOGNORMAL = partial(sample, "lognormal", TRUTHS["lognormal"])
GRID = {
    **{name: (SMALL, partial(sample, name, truth)) for name, truth in TRUTHS.items()},
    **{name: (LARGER, partial(sample, name, truth)) for name, truth in SHAPED.items()},
    **{
        f"{name}, shape {truth['shape']}": (LARGER, partial(sample, name, truth))
        for name, truth in IRREGULAR
    },
    "weibull, survival probabilities": (SMALL, survival),
    "weibull, 90% censored at a time": ((30, 50, 100), partial(WEIBULL, censor=at_a_time)),
    "weibull, 90% censored at a count": ((30, 50, 100), partial(WEIBULL, censor=at_a_count)),
    "lognormal, 80% censored at random": (LARGER, partial(LOGNORMAL, censor=at_random)),
    "normal regression": (SMALL, partial(regression, "normal", "mean", {"sd": 1})),
    "weibull regression": (SMALL, partial(regression, "weibull", "scale", {"shape": 2})),
    "poisson regression": (SMALL, partial(regression, "poisson", "rate", {})),
    "logistic regression": (LARGER, partial(regression, "bernoulli", "p", {})),
    "own normal likelihood": (SMALL, own_likelihood),
    "decay": (SMALL, partial(curve, *DECAY, 1.5)),
    "decay, counts": (SMALL, partial(curve, *DECAY, None, errors="poisson")),
    "decay, Huber's loss": ((10, 30, 100), partial(curve, *DECAY, 1.5, loss="huber")),
    "decay, sandwich": (SMALL, partial(curve, *DECAY, 1.5, stderr="sandwich")),
    "saturation": (SMALL, partial(curve, *SATURATION, 0.5)),
    "dose response": ((6, 8, 24), partial(curve, *RESPONSE, 7)),
    "line, intercept near its bound": (SMALL, partial(curve, *LINE, bounds={"B": (0, None)})),
    "line, absolute loss": (SMALL, partial(curve, *LINE, loss="absolute")),
}


def covered(fit, found):
    """The percentage for each quantity."""
    return {
        name: 100 * np.mean(((lower <= truth) & (truth <= upper))[fit.ok])
        for name, (truth, lower, upper) in found.items()
    }


def cell(simulate, n):
    fit, found = simulate(n, np.random.default_rng(n))
    shares, ok = covered(fit, found).values(), fit.ok.mean()
    return f"{n}: {min(shares):.1f}-{max(shares):.1f}" + f" ({ok:.0%} ok)" * bool(ok < 0.98)


def main(*words):
    header("problem", *["n: coverage"] * 3)
    for name, (sizes, simulate) in GRID.items():
        if not words or any(word in name for word in words):
            row(name, *(cell(simulate, n) for n in sizes))
