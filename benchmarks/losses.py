"""20,000 peaks under each loss, against a loop over its scipy equivalent."""

import numpy as np
from curves import PEAK
from harness import check, header, rate, row, timed
from scipy.optimize import least_squares, minimize

import jaxfit as jf

COUNT, LOOPED = 20_000, 200
X, MODEL = PEAK.x, PEAK.function


def tukey(z):
    inside = np.maximum(1 - z, 0)
    return np.array([(1 - inside**3) / 3, inside**2, -2 * inside])


def robust(loss):
    """scipy cannot estimate the scale, so it is given the one that jaxfit found."""

    def peer(y, start, fit):
        return least_squares(lambda p: MODEL(X, *p) - y, start, loss=loss, f_scale=fit.loss_scale).x

    return peer


def quantile(tau):
    """scipy has no exact solver here; Nelder-Mead comes close. Objectives are compared."""

    def peer(y, start, fit):
        def objective(p):
            residuals = y - MODEL(X, *p)
            return np.maximum(tau * residuals, (tau - 1) * residuals).sum()

        found = minimize(objective, start, method="Nelder-Mead")
        return objective(list(fit.params.values())) / found.fun

    return peer


def squares(residuals):
    return lambda y, start, fit: (
        least_squares(lambda p: residuals(MODEL(X, *p), y), start, method="lm").x
    )


def deviance(mean, y):
    return np.sign(mean - y) * np.sqrt(2 * np.abs(mean - y - y * np.log(mean / y)))


def measure(name, y, starts, peer, **options):
    ours = timed(
        lambda: jf.fit_curve(PEAK.expression, X, y, start=PEAK.named(starts), **options), 3
    )
    fits = list(ours.result[:LOOPED])
    theirs = timed(lambda: list(map(peer, y, starts, fits)), 1)
    if options.get("loss") in ("absolute", "quantile"):
        # A nonlinear model can have two optima a hair apart; either method may find the worse.
        assert np.mean(np.array(theirs.result) <= 1 + 1e-9) >= 0.98
        assert max(theirs.result) < 1.001
    else:
        # Under Tukey's loss scipy often takes the whole peak for outliers from so rough a start.
        check(
            ours.result,
            np.array(theirs.result),
            within=0.05,
            share=0.3 if name == "tukey" else 0.98,
        )
    ratio = theirs.warm / LOOPED / (ours.warm / COUNT)
    row(
        name,
        rate(COUNT, ours.warm),
        rate(LOOPED, theirs.warm),
        f"{ratio:.0f}x",
        f"{ours.first:.1f} s",
    )


def main():
    rng = np.random.default_rng(1)
    y, starts = PEAK.simulate(COUNT)
    spiked = y + (rng.random(y.shape) < 0.05) * rng.normal(0, 2, y.shape)
    header("loss", "fits/s", "scipy", "ratio", "first call")
    for loss in ("huber", "soft_l1", "cauchy", "tukey"):
        measure(loss, spiked, starts, robust(tukey if loss == "tukey" else loss), loss=loss)
    measure("absolute", spiked, starts, quantile(0.5), loss="absolute")
    measure("quantile 0.8", spiked, starts, quantile(0.8), loss="quantile", tau=0.8)
    measure("weights 1/y", y, starts, squares(lambda f, y: (f - y) / np.sqrt(y)), weights="1/y")
    measure("log errors", y, starts, squares(lambda f, y: np.log(f / y)), errors="log")
    counts = rng.poisson(50 * PEAK.simulate(COUNT, noise=0)[0]).astype(float)
    measure("Poisson", counts, starts * [50, 1, 1, 50], squares(deviance), errors="poisson")
    covariance = 0.5 ** np.abs(np.subtract.outer(*[np.arange(len(X))] * 2))

    def correlated(y, start, fit):
        return PEAK.scipy_loop([y], [start], sigma=covariance)[0][0]

    measure("covariance", y, starts, correlated, covariance=covariance)
