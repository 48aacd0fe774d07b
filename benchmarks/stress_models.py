"""Each curve in NumPy, as the columns that its linear parameters multiply."""

from typing import NamedTuple

import numpy as np
from numpy import exp, log, sin
from scipy.special import expit, voigt_profile


class Range(NamedTuple):
    """Of a nonlinear parameter for x from 0 to 10. Positive ranges are drawn on the log scale."""

    truths: tuple
    starts: tuple
    signed: bool = False
    """Whether a quarter of the draws are negated."""

    def draw(self, rng, shape, wide=False):
        ends = self.starts if wide else self.truths
        drawn = exp(rng.uniform(*log(ends), shape)) if ends[0] > 0 else rng.uniform(*ends, shape)
        return np.where(self.signed & (rng.random(shape) < 0.25), -drawn, drawn)


class Curve(NamedTuple):
    linear: str
    columns: object
    """From x and the nonlinear parameters. If none is linear, the one column is the curve."""
    ranges: dict = {}  # noqa: RUF012
    shifts: str = ""
    """The axes along which the model can follow a shift of the data."""
    allowed: object = None
    """From x, NaN where y is, and the nonlinear parameters: whether that curve is in the model."""
    counts: bool = False
    options: dict = {}  # noqa: RUF012
    """For `fit_curve`, which may name the model."""


PLACE, WIDTH = Range((2, 8), (-0.5, 10.5)), Range((0.4, 2), (0.15, 8))
TAU, RATE = Range((0.5, 6), (0.1, 40), True), Range((0.1, 0.8), (0.02, 5), True)
# Up to half a cycle for each step of an even x.
OMEGA, PHASE = Range((0.6, 6), (-9.9, 9.9)), Range((-3, 3), (-3.2, 3.2))
SLOPE, DECAY = Range((0.6, 4), (0.2, 12), True), Range((0.5, 6), (0.1, 40))


def polynomial(names):
    degree = len(names.split()) - 1
    return Curve(names, lambda x: [x**k for k in range(degree, -1, -1)], shifts="xy")


def bell(x, centre, width):
    return exp(-(((x - centre) / width) ** 2))


def _dose_response(x, ec50, hill):
    share = expit(hill * log(x / ec50))
    return [1 - share, share]


def _spot(x, x0, y0, sigma):
    """The two predictors are the real and imaginary parts of x."""
    return [exp(-((x.real - x0) ** 2 + (x.imag - y0) ** 2) / (2 * sigma**2)), 1]


CURVES = {
    "constant": polynomial("C"),
    "proportional": Curve("A", lambda x: [x]),
    "linear": polynomial("A B"),
    "quadratic": polynomial("A B C"),
    "cubic": polynomial("A B C D"),
    "quartic": polynomial("A B C D F"),
    "quintic": polynomial("A B C D F G"),
    "inverse": Curve("A", lambda x: [1 / x]),
    "inverse_square": Curve("A", lambda x: [1 / x**2]),
    "logarithmic": Curve("A B", lambda x: [1, np.log10(x)], shifts="y"),
    "natural_logarithmic": Curve("A B", lambda x: [1, log(x)], shifts="y"),
    "power": Curve("A", lambda x, b: [x**b], {"B": Range((0.3, 3), (0.1, 15), True)}),
    "exponential": Curve("A", lambda x, b: [b**x], {"B": Range((0.4, 2), (0.02, 50))}),
    "natural_exponential": Curve("A", lambda x, b: [exp(b * x)], {"B": RATE}),
    "sinusoid": Curve("A D", lambda x, b, c: [sin(b * x + c), 1], {"B": OMEGA, "C": PHASE}, "xy"),
    "gaussian": Curve("A D", lambda x, b, c: [bell(x, b, c), 1], {"B": PLACE, "C": WIDTH}, "xy"),
    "normalized_gaussian": Curve(
        "",
        lambda x, s, m: [bell(x, m, s * 2**0.5) / (s * (2 * np.pi) ** 0.5)],
        {"S": WIDTH, "M": PLACE},
        "x",
        lambda x, s, m: s > 0,
    ),
    "logistic": Curve(
        "A",
        lambda x, b, c: [expit(b * x - c)],
        {"B": Range((0.8, 2), (-4, 4)), "C": Range((3, 7), (-20, 20))},
        "x",
    ),
    "weibull": Curve(
        "c",
        lambda x, a, b: [(x / a) ** (b - 1) * exp(-((x / a) ** b))],
        {"a": Range((2, 7), (0.5, 15)), "b": Range((0.8, 5), (0.4, 20))},
        allowed=lambda x, a, b: b >= 0,
    ),
    "exponential_decay": Curve(
        "amplitude offset", lambda x, tau: [exp(-x / tau), 1], {"tau": TAU}, "y"
    ),
    "double_exponential": Curve(
        "amplitude1 amplitude2 offset",
        lambda x, fast, slow: [exp(-x / fast), exp(-x / slow), 1],
        {"tau1": Range((0.3, 1), (0.1, 5)), "tau2": Range((2, 6), (0.5, 40))},
        "y",
    ),
    "michaelis_menten": Curve(
        "vmax",
        lambda x, km: [x / (km + x)],
        {"km": DECAY},
        allowed=lambda x, km: (-km < np.nanmin(x, axis=1)) | (-km > np.nanmax(x, axis=1)),
    ),
    "dose_response": Curve(
        "bottom top", _dose_response, {"ec50": Range((1, 6), (0.3, 15)), "hill": SLOPE}, "y"
    ),
    "lorentzian": Curve(
        "height offset",
        lambda x, centre, width: [1 / (1 + ((x - centre) / width) ** 2), 1],
        {"center": PLACE, "hwhm": WIDTH},
        "xy",
    ),
    "voigt": Curve(
        "area offset",
        lambda x, centre, sigma, gamma: [voigt_profile(x - centre, abs(sigma), abs(gamma)), 1],
        {"center": PLACE, "sigma": Range((0.3, 1), (0.1, 4)), "gamma": Range((0.2, 1), (0.05, 4))},
        "xy",
    ),
    "damped_sinusoid": Curve(
        "amplitude offset",
        lambda x, decay, omega, phase: [exp(-decay * x) * sin(omega * x + phase), 1],
        {"decay": Range((0.05, 0.5), (-0.3, 1)), "omega": OMEGA, "phase": PHASE},
        "y",
    ),
    "gaussian_2d": Curve(
        "amplitude offset",
        _spot,
        {"x0": PLACE, "y0": PLACE, "sigma": Range((1, 2.5), (0.5, 8))},
        "xy",
    ),
    "a*sin(w*x)": Curve("a", lambda x, w: [sin(w * x)], {"w": OMEGA}),
    "sinusoid with a fixed phase": Curve(
        "A D",
        lambda x, b: [sin(b * x + 1), 1],
        {"B": OMEGA},
        "y",
        options={"model": "sinusoid", "fixed": {"C": 1}},
    ),
    "a*sin(w*x + p) + b*sin(v*x + q)": Curve(
        "a b",
        lambda x, w, p, v, q: [sin(w * x + p), sin(v * x + q)],
        {"w": OMEGA, "p": PHASE, "v": OMEGA, "q": PHASE},
        "x",
    ),
    "a*tanh((x - m)/w) + c": Curve(
        "a c", lambda x, m, w: [np.tanh((x - m) / w), 1], {"m": PLACE, "w": WIDTH}, "xy"
    ),
    "exponential_decay + gaussian": Curve(
        "exponential_decay_amplitude exponential_decay_offset gaussian_A",
        lambda x, tau, b, c: [exp(-x / tau), 1, bell(x, b, c)],
        {"exponential_decay_tau": DECAY, "gaussian_B": PLACE, "gaussian_C": WIDTH},
        counts=True,
        options={"errors": "poisson"},
    ),
}
