"""Every family on 30,000 samples of 50, against a loop over scipy's `fit` or a NumPy formula."""

import warnings

import numpy as np
from formulas import FORMULAS
from harness import header, rate, row, table, timed
from peers import COUNTS, PEERS, known, loglik
from scipy import stats

import jaxfit as jf

COUNT, SIZE, LOOPED = 30_000, 50, 40

# scipy's distribution, what it must hold fixed, and the way from its parameters to ours.
SCIPY = {
    "logistic": (stats.logistic, {}, lambda *p: p),
    "cauchy": (stats.cauchy, {}, lambda *p: p),
    "student_t": (stats.t, {}, lambda df, loc, scale: (loc, scale, df)),
    "weibull": (stats.weibull_min, {"floc": 0}, lambda k, _, scale: (scale, k)),
    "weibull3": (stats.weibull_min, {}, lambda k, loc, scale: (scale, k, loc)),
    "loglogistic": (stats.fisk, {"floc": 0}, lambda k, _, scale: (scale, k)),
    "gamma": (stats.gamma, {"floc": 0}, lambda k, _, scale: (k, scale)),
    "pearson3": (stats.pearson3, {}, lambda skew, mean, sd: (mean, sd, skew)),
    "beta": (stats.beta, {"floc": 0, "fscale": 1}, lambda a, b, *_: (a, b)),
    "gumbel": (stats.gumbel_r, {}, lambda *p: p),
    "gev": (stats.genextreme, {}, lambda c, loc, scale: (loc, scale, -c)),
    "genpareto": (stats.genpareto, {"floc": 0}, lambda c, _, scale: (scale, c)),
}


def against_formula(family, x, ours):
    """The formula gives what a fit does: estimates, standard errors and the log-likelihood."""
    theirs = timed(lambda: FORMULAS[family](x))
    (params, errors), fit = table(ours.result), ours.result
    np.testing.assert_allclose(params.T, theirs.result[0], 1e-7, 1e-12)
    np.testing.assert_allclose(
        errors[fit.status == 0].T, np.array(theirs.result[1])[:, fit.status == 0], 1e-7
    )
    np.testing.assert_allclose(fit.loglik, theirs.result[2], 1e-7, 1e-9)
    return f"{theirs.warm / ours.warm:.2g}x NumPy"


def against_scipy(family, x, ours):
    peer, fixed, convert = SCIPY[family]
    with warnings.catch_warnings(action="ignore"):
        theirs = timed(lambda: [convert(*peer.fit(row, **fixed)) for row in x[:LOOPED]], repeats=2)
    fit, reached = ours.result[:LOOPED], loglik(family, np.transpose(theirs.result), x[:LOOPED])
    # Where scipy has run into an infinite density, its higher value is no maximum.
    assert np.mean((fit.loglik > reached - 1e-6)[fit.ok]) >= 0.95
    ratio = theirs.warm / LOOPED / (ours.warm / COUNT)
    return f"{float(f'{ratio:.2g}'):,.0f}x scipy"


def censored(family, x, limits, count):
    seen, flags = np.minimum(x, limits)[:count], (x > limits)[:count]
    ours = timed(
        lambda: jf.fit_distribution(family, seen, right_censored=flags, **known(family)), 2
    )
    fit = ours.result[:500]
    expected = loglik(family, fit.params.values(), seen[:500], np.where(flags, np.inf, seen)[:500])
    np.testing.assert_allclose(fit.loglik[fit.ok], expected[fit.ok], 1e-5, 1e-6)
    return rate(count, ours.warm)


def main(*families):
    header("family", "fits/s", "ok", "speed", "first call", "one limit", "random limits")
    for family in families or PEERS:
        rng, peer = np.random.default_rng(0), PEERS[family]
        frozen = peer.frozen(*(truth[:, None] for truth in peer.truths(rng, COUNT)))
        x = frozen.rvs(size=(COUNT, SIZE), random_state=rng).astype(
            int if family in COUNTS else float
        )
        ours = timed(lambda x=x, family=family: jf.fit_distribution(family, x, **known(family)))
        against = against_formula if family in FORMULAS else against_scipy
        speed = against(family, x, ours) if family in FORMULAS | SCIPY else ""
        # These censor a quarter and a third of the values.
        limits = frozen.ppf(0.75), frozen.rvs(size=(2, COUNT, SIZE), random_state=rng).max(axis=0)
        count = COUNT // 10 if jf.families[family].slow_tails else COUNT
        rates = [censored(family, x, *both) for both in zip(limits, (COUNT, count), strict=True)]
        ok = f"{ours.result.ok.mean():.1%}"
        row(f"`{family}`", rate(COUNT, ours.warm), ok, speed, f"{ours.first:.1f} s", *rates)
