"""The curve and the family that most cells fit."""

import numpy as np
from curves import Case
from scipy import optimize, stats

from cells import loop

GROWTH = Case(
    "a*exp(-b*exp(-k*x))",
    lambda x, a, b, k: a * np.exp(-b * np.exp(-k * x)),
    np.linspace(0, 10, 40),
    {"a": (2, 4), "b": (3, 6), "k": (0.5, 0.9)},
)
START = {"a": 3.0, "b": 4.5, "k": 0.7}
SIZE = 40


def growth(count):
    return GROWTH.simulate(count)[0]


def maxima(count, size=SIZE):
    """Gumbel samples, of positive values."""
    rng = np.random.default_rng(0)
    return rng.gumbel(rng.uniform(20, 30, (count, 1)), rng.uniform(2, 4, (count, 1)), (count, size))


def with_errors(params, cov):
    return params, np.sqrt(np.diagonal(cov, 0, -2, -1))


def scipy_curve(y, x=GROWTH.x, function=GROWTH.function, start=START, **options):
    return with_errors(*optimize.curve_fit(function, x, y, list(start.values()), **options))


def scipy_gumbel(sample):
    """scipy gives no standard errors of a distribution, and is not charged for any."""
    return (stats.gumbel_r.fit(sample),)


def curve_loop(y, **options):
    return loop("scipy", lambda one: scipy_curve(one, **options), y)
