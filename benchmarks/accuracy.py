"""Every family over random truths, units and sizes: the likelihood reached, and Wald coverage."""

import warnings

import numpy as np
from harness import header, row
from peers import PEERS, known, loglik
from scipy import optimize

import jaxfit as jf

# Observations in a sample, samples, and those of them that scipy fits too.
SIZES = ((20, 2000, 25), (200, 2000, 10), (10_000, 1000, 2))
IRREGULAR = {
    "gev": ((0, 1, -0.5), (0, 1, -0.7), (0, 1, -0.9)),
    "weibull3": ((1, 2, 0), (1, 1.5, 0), (1, 1.1, 0)),
    "pearson3": ((0, 1, 1.41), (0, 1, -1.7), (0, 1, 1.9)),
}
REGULAR = {
    "gev": lambda truths: truths[2] > -0.4,
    "genpareto": lambda truths: truths[1] > -0.4,
    "weibull3": lambda truths: truths[1] > 2.3,
    "pearson3": lambda truths: abs(truths[2]) < 1.3,
}


def fit_random(family, truths, size, rng):
    frozen = PEERS[family].frozen(*(truth[:, None] for truth in truths))
    x = frozen.rvs(size=(len(truths[0]), size), random_state=rng).astype(float)
    return x, jf.fit_distribution(family, x, **known(family))


def coverage(fit, truths, among=True):
    shares = []
    for truth, (lower, upper) in zip(truths, fit.confint(method="wald").values(), strict=True):
        counted = among & ~np.isnan(lower)
        shares.append(
            f"{np.mean(((lower < truth) & (truth < upper))[counted]):.1%}" if counted.any() else "-"
        )
    return ", ".join(shares)


def is_regular(family, params):
    """Whether scipy's ascent has ended with a finite density at the end of the support."""
    last = params[-1]
    beyond = {"gev": last < -1, "genpareto": last < -1, "pearson3": abs(last) > 2}
    beyond |= {
        "logpearson3": beyond["pearson3"],
        "weibull3": len(params) == 3 and not 1 < params[1] < 300,
    }
    return not beyond.get(family, False)


def beaten(family, x, truth, fit):
    """Whether scipy, climbing from the truth, finds a regular maximum that the fit has missed."""

    def objective(relative):
        return np.nan_to_num(-loglik(family, truth * relative, x), nan=1e300, posinf=1e300)

    options = {"xatol": 1e-7, "fatol": 1e-9, "maxfev": 1500}
    best = optimize.minimize(objective, np.ones_like(truth), method="Nelder-Mead", options=options)
    return is_regular(family, truth * best.x) and not (fit.ok and fit.loglik > -best.fun - 1e-5)


def main(*families):
    warnings.simplefilter("ignore", RuntimeWarning)
    header("family", "ok at n = 20", "below the truth", "below scipy", "coverage at n = 10,000")
    for family in families or PEERS:
        rng, peer, ok, below, lost = np.random.default_rng(0), PEERS[family], [], 0, 0
        for size, count, climbs in SIZES:
            truths = peer.in_unit(peer.truths(rng, count), 10 ** rng.uniform(-9, 9, count))
            x, fit = fit_random(family, truths, size, rng)
            ok.append(fit.ok.mean())
            below += (fit.ok & (fit.loglik < loglik(family, truths, x) - 1e-7)).sum()
            chosen = [*range(climbs), *np.flatnonzero(~fit.ok)[:climbs]]
            lost += sum(beaten(family, x[i], np.array(truths)[:, i], fit[i]) for i in chosen)
        regular = REGULAR[family](truths) if family in REGULAR else True
        row(f"`{family}`", f"{ok[0]:.1%}", below, lost, coverage(fit, truths, regular))

    print()
    header("irregular truth", "n", "ok", "coverage among the ok fits")
    for family, members in IRREGULAR.items():
        for member, size in (
            (m, n) for m in members for n in (200, 10_000) if family in (families or PEERS)
        ):
            truths = [np.full(1000, float(value)) for value in member]
            _, fit = fit_random(family, truths, size, np.random.default_rng(0))
            row(f"`{family}{member}`", f"{size:,}", f"{fit.ok.mean():.1%}", coverage(fit, truths))
