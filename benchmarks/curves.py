"""The simulated curves that several benchmarks fit, and the scipy loop to hold them against."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.optimize import curve_fit


class Case(NamedTuple):
    expression: str
    function: Callable
    x: np.ndarray
    ranges: dict[str, tuple[float, float]]
    builtin: str | None = None
    """A built-in model with the same curves."""

    def simulate(self, count, noise=0.02, seed=0):
        """y, with noise relative to each curve's range, and starts that are 15% off either way."""
        rng = np.random.default_rng(seed)
        truth = np.stack([rng.uniform(*ends, count) for ends in self.ranges.values()], axis=1)
        y = np.empty((count, len(self.x)))
        for first in range(0, count, 10_000):
            curves = self.function(self.x, *truth[first : first + 10_000].T[..., None])
            spread = noise * np.ptp(curves, axis=1, keepdims=True)
            y[first : first + 10_000] = curves + spread * rng.standard_normal(curves.shape)
        return y, truth * (1 + 0.15 * rng.choice([-1, 1], truth.shape))

    def named(self, starts):
        return dict(zip(self.ranges, starts.T, strict=True))

    def scipy_loop(self, y, starts, **options):
        """Estimates and standard errors, one dataset at a time."""
        fits = [
            curve_fit(self.function, self.x, *pair, **options)
            for pair in zip(y, starts, strict=True)
        ]
        return np.array([p for p, _ in fits]), np.sqrt([np.diag(cov) for _, cov in fits])


CASES = {
    "Gaussian peak": Case(
        "a*exp(-(x - mu)^2/(2*s^2)) + c",
        lambda x, a, mu, s, c: a * np.exp(-((x - mu) ** 2) / (2 * s**2)) + c,
        np.linspace(-5, 5, 64),
        {"a": (1, 5), "mu": (-2, 2), "s": (0.6, 1.5), "c": (0.5, 1)},
        "gaussian",
    ),
    "decay with offset": Case(
        "a*exp(-x/tau) + c",
        lambda x, a, tau, c: a * np.exp(-x / tau) + c,
        np.linspace(0, 10, 100),
        {"a": (1, 5), "tau": (0.5, 4), "c": (0.5, 1)},
        "exponential_decay",
    ),
    "Michaelis-Menten": Case(
        "v*x/(k + x)",
        lambda x, v, k: v * x / (k + x),
        np.linspace(0.2, 10, 24),
        {"v": (1, 5), "k": (0.5, 4)},
        "michaelis_menten",
    ),
    "dose-response": Case(
        "low + (high - low)/(1 + (x/ec50)^h)",
        lambda x, low, high, ec50, h: low + (high - low) / (1 + (x / ec50) ** h),
        np.logspace(-2, 2, 16),
        {"low": (5, 15), "high": (80, 110), "ec50": (0.2, 4), "h": (0.8, 2)},
        "dose_response",
    ),
    "Lorentzian": Case(
        "a/(1 + ((x - mu)/w)^2) + c",
        lambda x, a, mu, w, c: a / (1 + ((x - mu) / w) ** 2) + c,
        np.linspace(-5, 5, 128),
        {"a": (1, 5), "mu": (-2, 2), "w": (0.5, 1.5), "c": (0.5, 1)},
        "lorentzian",
    ),
    "Weibull curve": Case(
        "c*(x/a)^(b - 1)*exp(-(x/a)^b)",
        lambda x, c, a, b: c * (x / a) ** (b - 1) * np.exp(-((x / a) ** b)),
        np.linspace(0.1, 20, 50),
        {"c": (2, 6), "a": (6, 12), "b": (1.5, 3)},
        "weibull",
    ),
    "sinusoid": Case(
        "a*sin(w*x + p) + c",
        lambda x, a, w, p, c: a * np.sin(w * x + p) + c,
        np.linspace(-3, 3, 64),
        {"a": (1, 5), "w": (1.5, 3.5), "p": (0.3, 2), "c": (0.5, 1)},
        "sinusoid",
    ),
    "damped sinusoid": Case(
        "a*exp(-k*x)*sin(w*x + p) + c",
        lambda x, a, k, w, p, c: a * np.exp(-k * x) * np.sin(w * x + p) + c,
        np.linspace(0, 6, 80),
        {"a": (1, 5), "k": (0.3, 0.6), "w": (2, 3), "p": (0.3, 1.5), "c": (0.5, 1)},
        "damped_sinusoid",
    ),
    "two peaks": Case(
        "a*exp(-((x - m)/s)^2) + b*exp(-((x - n)/t)^2) + c",
        lambda x, a, m, s, b, n, t, c: (
            a * np.exp(-(((x - m) / s) ** 2)) + b * np.exp(-(((x - n) / t) ** 2)) + c
        ),
        np.linspace(-5, 5, 96),
        {
            "a": (2, 5),
            "m": (-2.5, -1.5),
            "s": (0.7, 1.2),
            "b": (2, 5),
            "n": (1.5, 2.5),
            "t": (0.7, 1.2),
            "c": (0.5, 1),
        },
    ),
}
PEAK = CASES["Gaussian peak"]
