"""What is asked of a finished fit. Neither side is charged for that fit."""

from functools import partial

import lmfit
import numpy as np
from numpy.testing import assert_allclose
from scipy import stats

import jaxfit as jf
from cells import Cell, Peer, at_counts, loop, unbatched
from cells.jobs import GROWTH, SIZE, START, growth, maxima, scipy_curve

X, REPLICATES = GROWTH.x, 2_000
NEW_X = np.linspace(0, 12, 200)


def fitted_growth(count):
    y = growth(count)
    return y, jf.fit_curve(GROWTH.expression, X, unbatched(y), start=START)


def fitted_family(family, count):
    samples = maxima(count)
    return samples, jf.fit_distribution(family, unbatched(samples))


def close(*axes, **tolerances):
    """A check of an array with some axes before the batch's, against a peer's first datasets."""

    def check(ours, theirs):
        ours = np.array(list(ours.values()) if isinstance(ours, dict) else ours)
        ours = np.moveaxis(ours.reshape(*axes, -1), -1, 0)
        assert_allclose(ours[: len(theirs)], theirs, **tolerances)

    return check


def wald(count):
    _, fit = fitted_growth(count)
    params, errors = (np.reshape(list(p.values()), (3, -1)).T for p in (fit.params, fit.stderr))

    def formula():
        reach = stats.t.ppf(0.975, len(X) - 3) * errors
        return np.stack([params - reach, params + reach], axis=-1)

    return Cell(
        partial(fit.confint, method="wald"), [Peer("NumPy, scipy's t", formula)], close(3, 2)
    )


def predict(count):
    _, fit = fitted_growth(count)
    params = [np.asarray(value)[..., None] for value in fit.params.values()]
    peer = Peer("NumPy", partial(GROWTH.function, NEW_X, *params))
    return Cell(partial(fit.predict, NEW_X), [peer], assert_allclose)


def lmfit_results(y):
    return [lmfit.Model(GROWTH.function).fit(one, x=X, **START) for one in y[:3]]


def with_lmfit(ask, y):
    results = lmfit_results(y)
    return Peer("lmfit", lambda: list(map(ask, results)), len(results) / len(y))


def band(count):
    y, fit = fitted_growth(count)

    def check(ours, reach):
        _, lower, upper = np.reshape(ours, (3, count, -1))[:, : len(reach)]
        assert_allclose((upper - lower) / 2, reach, 0.02)

    peer = with_lmfit(lambda result: result.eval_uncertainty(x=NEW_X, sigma=0.95), y)
    return Cell(partial(fit.confidence_band, NEW_X, method="wald"), [peer], check)


def profile(count):
    y, fit = fitted_growth(count)

    def ends(result):
        found = lmfit.conf_interval(result, result, sigmas=[0.95])
        return [[found[name][end][1] for end in (0, 2)] for name in START]

    return Cell(
        partial(fit.confint, method="profile"), [with_lmfit(ends, y)], close(3, 2, rtol=1e-3)
    )


def curve_bootstrap(count):
    _, fit = fitted_growth(count)
    first, looped, rng = fit[0] if count > 1 else fit, 200, np.random.default_rng(0)
    curve, residuals = first.predict(X), first.residuals

    def refits():
        replicates = curve + rng.choice(residuals, (looped, len(X)))
        return [np.std([scipy_curve(y, start=first.params)[0] for y in replicates], axis=0)]

    return Cell(
        lambda: fit.bootstrap(REPLICATES, seed=0).stderr,
        [Peer("scipy", refits, looped / REPLICATES / count)],
        close(3, rtol=0.25),
    )


def normal_bootstrap(count):
    samples, fit = fitted_family("normal", count)

    def estimates(sample, axis):
        return np.array([sample.mean(axis), sample.std(axis)])

    def bca(sample):
        found = stats.bootstrap((sample,), estimates, n_resamples=REPLICATES, rng=0)
        return np.transpose(found.confidence_interval)

    return Cell(
        lambda: fit.bootstrap(REPLICATES, seed=0).confint(method="bca"),
        [loop("scipy's `bootstrap`", bca, samples, most=10)],
        close(2, 2, rtol=0.1),
    )


def gof(count):
    samples, fit = fitted_family("gumbel", count)
    loc, scale = (np.reshape(value, (-1, 1)) for value in fit.params.values())

    def formulas():
        logcdf = -np.exp((loc - np.sort(samples)) / scale)
        cdf, middle = np.exp(logcdf), (np.arange(SIZE) + 0.5) / SIZE
        gaps = cdf - middle
        ks = np.abs(gaps).max(axis=1) + 0.5 / SIZE
        cvm = (gaps**2).sum(axis=1) + 1 / 12 / SIZE
        ad = -SIZE - 2 * (logcdf + np.log1p(-cdf)[:, ::-1]) @ middle
        return np.transpose([ks, cvm, ad])

    def ours():
        found = fit.gof()
        return found.ks, found.cvm, found.ad

    return Cell(ours, [Peer("NumPy", formulas)], close(3, rtol=1e-6))


def pvalues(family, peer, most, count):
    samples, fit = fitted_family(family, count)

    def theirs():
        return stats.goodness_of_fit(peer, samples[0], n_mc_samples=most, rng=0).pvalue

    return Cell(
        lambda: fit.gof_pvalues(999, seed=0)["ad"],
        [Peer("scipy's `goodness_of_fit`", theirs, most / 999 / count)],
        lambda ours, theirs: assert_allclose(np.ravel(ours)[0], theirs, atol=2 / most**0.5),
    )


def quantiles(count):
    _, fit = fitted_family("gamma", count)
    shape, scale = (np.asarray(value)[..., None] for value in fit.params.values())
    levels = np.array([0.5, 0.9, 0.99])
    peer = Peer("scipy", partial(stats.gamma.ppf, levels, shape, scale=scale))
    return Cell(partial(fit.quantile, levels), [peer], assert_allclose)


def compare(count):
    samples = maxima(count)
    peers = {
        "normal": (stats.norm, {}),
        "lognormal": (stats.lognorm, {"floc": 0}),
        "gamma": (stats.gamma, {"floc": 0}),
        "gumbel": (stats.gumbel_r, {}),
    }

    def criteria(sample):
        return [
            4 + 2 * peer.nnlf(peer.fit(sample, **held), sample) for peer, held in peers.values()
        ]

    return Cell(
        lambda: jf.compare(list(peers), unbatched(samples)).aic.T,
        [loop("scipy", criteria, samples)],
        close(4, rtol=1e-6),
    )


CELLS = {
    **at_counts("Wald intervals", wald, 1, 3_000),
    **at_counts("`predict`, 200 points", predict, 1, 3_000),
    **at_counts("confidence band, 200 points", band, 1, 3_000),
    **at_counts("gamma quantiles", quantiles, 1, 3_000),
    **at_counts("profile intervals", profile, 1, 3_000),
    **at_counts("curve, bootstrap of 2,000", curve_bootstrap, 1, 30),
    **at_counts("normal, BCa bootstrap of 2,000", normal_bootstrap, 1, 30),
    **at_counts("Gumbel, `gof`", gof, 1, 3_000),
    **at_counts("normal, `gof_pvalues`", partial(pvalues, "normal", stats.norm, 999), 1),
    **at_counts("Gumbel, `gof_pvalues`", partial(pvalues, "gumbel", stats.gumbel_r, 199), 1),
    **at_counts("`compare` of four families", compare, 1, 3_000),
}
