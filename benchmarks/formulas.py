"""The closed forms in NumPy: estimates, standard errors and the log-likelihood of each row."""

import numpy as np
from peers import TRIALS
from scipy import special


def size(x):
    return x.shape[1]


def root(x):
    return size(x) ** 0.5


def normal(x):
    mean, sd = x.mean(1), x.std(1)
    return (
        (mean, sd),
        (sd / root(x), sd / root(x) / 2**0.5),
        -size(x) * np.log(sd * (2 * np.pi * np.e) ** 0.5),
    )


def lognormal(x):
    params, errors, value = normal(np.log(x))
    return params, errors, value - size(x) * params[0]


def laplace(x):
    loc = np.median(x, 1)
    scale = np.abs(x - loc[:, None]).mean(1)
    return (loc, scale), (scale / root(x), scale / root(x)), -size(x) * (np.log(2 * scale) + 1)


def exponential(x):
    rate = 1 / x.mean(1)
    return (rate,), (rate / root(x),), size(x) * (np.log(rate) - 1)


def rayleigh(x):
    scale = np.sqrt((x * x).mean(1) / 2)
    return (scale,), (scale / root(x) / 2,), np.log(x).sum(1) - size(x) * (2 * np.log(scale) + 1)


def inverse_gaussian(x):
    mean = x.mean(1)
    shape = 1 / ((1 / x).mean(1) - 1 / mean)
    value = (size(x) * (np.log(shape / 2 / np.pi) - 1) - 3 * np.log(x).sum(1)) / 2
    return (mean, shape), (np.sqrt(mean**3 / shape) / root(x), shape * 2**0.5 / root(x)), value


def pareto(x):
    scale = x.min(1)
    shape = 1 / (np.log(x).mean(1) - np.log(scale))
    return (
        (scale, shape),
        (np.nan * scale, shape / root(x)),
        size(x) * (np.log(shape / scale) - 1 - 1 / shape),
    )


def proportion(hits, trials):
    p = hits / trials
    value = special.xlogy(hits, p) + special.xlogy(trials - hits, 1 - p)
    return (p,), (np.sqrt(p * (1 - p) / trials),), value


def binomial(x):
    params, errors, value = proportion(x.sum(1), size(x) * TRIALS)
    ways = special.gammaln(TRIALS + 1) - special.gammaln(x + 1) - special.gammaln(TRIALS + 1 - x)
    return params, errors, value + ways.sum(1)


def poisson(x):
    rate = x.mean(1)
    value = size(x) * (special.xlogy(rate, rate) - rate) - special.gammaln(x + 1).sum(1)
    return (rate,), (np.sqrt(rate) / root(x),), value


FORMULAS = {
    **{f.__name__: f for f in (normal, lognormal, laplace, exponential, rayleigh)},
    **{f.__name__: f for f in (inverse_gaussian, pareto, binomial, poisson)},
    "bernoulli": lambda x: proportion(x.sum(1), size(x)),
    "geometric": lambda x: proportion(size(x), x.sum(1)),
}
