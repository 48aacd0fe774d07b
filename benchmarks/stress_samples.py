"""Troublesome samples for a family, and the best that a multistart makes of them."""

import numpy as np
from multistart import nelder_mead
from peers import COUNTS, PEERS, TRIALS, known

import jaxfit as jf

TROUBLES = ("none", "units", "offsets", "ties", "constants", "outliers", "tiny n")
CENSORING = ("heavy censoring", "intervals", "censored, tiny n")
POINTS, STARTS = 32, 6
LARGEST = {"bernoulli": 1, "binomial": TRIALS, "beta": 1}


def located(family):
    """Marks the parameter that follows a shift of the values, if there is one."""
    peer = PEERS[family]
    powers = peer.powers or [0] * len(peer.ranges)
    return np.array([p == 1 and ends[0] < 0 for p, ends in zip(powers, peer.ranges, strict=True)])


def generate(family, rng, count, censored=False):
    """Arrays with a row for each sample, whose values lie in (lower, upper]."""
    peer, trouble = PEERS[family], np.resize(CENSORING if censored else TROUBLES, count)
    has = {kind: trouble[:, None] == kind for kind in (*TROUBLES, *CENSORING)}
    whole, real = family in COUNTS, located(family).any()

    def some(share, width=1):
        return rng.random((count, width)) < share

    def decades(low, high):
        return 10 ** rng.uniform(low, high, (count, 1))

    unit = np.where(has["units"] | (censored & some(0.3)), decades(-30, 30), 1)
    unit = unit if peer.powers else np.ones_like(unit)
    truth = np.array(peer.in_unit(peer.truths(rng, count), unit[:, 0])).T
    frozen = peer.frozen(*truth.T[..., None])
    x, one, other = frozen.rvs(size=(3, count, POINTS), random_state=rng).astype(float)
    spread = np.diff(np.quantile(x, [0.2, 0.8], axis=1), axis=0).T + whole

    step = np.ceil(spread * decades(-1, 0)) if whole else spread * decades(-1, 0.2)
    tied = np.ceil(x / step) * step
    x = np.where(has["ties"] & (tied < LARGEST.get(family, np.inf)), tied, x)
    x = np.where(has["constants"] & some(np.where(some(0.5), 1, 0.9), POINTS), x[:, :1], x)
    far = decades(0.5, 6) * rng.uniform(1, 1.2, x.shape)
    wild = x + spread * far * np.where(some(0.5), 1, -1) if real else x * far
    if not (real or whole):
        wild = np.where(some(0.5) | (family == "beta"), x / far, wild)
    wild = np.minimum(np.ceil(wild), LARGEST.get(family, np.inf)) if whole else wild
    x = np.where(has["outliers"] & (np.arange(POINTS) < rng.integers(1, 7, (count, 1))), wild, x)
    shift = has["offsets"] * (family not in LARGEST) * np.ceil(spread * decades(1, 9))
    x, truth = x + shift, truth + shift * located(family)

    lower, upper = _censor(x, one, other, has, rng) if censored else (x, x)
    few = rng.integers(0, truth.shape[1] + 7, (count, 1))
    missing = (has["tiny n"] | has["censored, tiny n"]) & (np.arange(POINTS) >= few)
    lower, upper = (np.where(missing, np.nan, end) for end in (lower, upper))
    return {"trouble": trouble, "lower": lower, "upper": upper, "truth": truth, "unit": unit[:, 0]}


def _censor(x, one, other, has, rng):
    """At one limit that hides 50 to 97% of a sample, or at two inspections of each value."""
    ordered, rows = np.sort(one), np.arange(len(x))[:, None]
    rank, side = rng.integers(0, POINTS // 2, (len(x), 1)), rng.random((len(x), 1))
    heavy, first, last = has["heavy censoring"], np.minimum(one, other), np.maximum(one, other)
    first = np.where(heavy, ordered[rows, np.where(side < 0.7, rank, -1 - rank)], first)
    last = np.where(heavy, first, last)
    lower = np.where(x > last, last, np.where(x > first, first, -np.inf))
    upper = np.where(x <= first, first, np.where(x <= last, last, np.inf))
    seen = rng.random(x.shape) < np.where(side < 0.3, 0, side - 0.3)
    exact = np.where(heavy, (x <= first) == (side < 0.7), seen)
    return np.where(exact, x, lower), np.where(exact, x, upper)


def fit(family, data):
    censored = data["trouble"][0] in CENSORING
    sample = jf.Intervals(data["lower"], data["upper"]) if censored else data["lower"]
    return jf.fit_distribution(family, sample, **known(family))


def loglik(family, params, lower, upper):
    """As `peers.loglik`, but asking scipy only for what each value needs, and in logarithms."""
    terms = np.zeros(lower.shape)

    def at(method, mask, ends):
        if not mask.any():
            return 0
        return getattr(PEERS[family].frozen(*params[np.nonzero(mask)[0]].T), method)(ends[mask])

    exact, right, left = lower == upper, upper == np.inf, lower == -np.inf
    terms[exact] = at("logpmf" if family in COUNTS else "logpdf", exact, lower)
    terms[right], terms[left] = at("logsf", right, lower), at("logcdf", left, upper)
    if family == "gamma":
        huge = exact & (params[:, :1] > 1e6)
        terms[huge] = _narrow_gamma(lower[huge], *params[np.nonzero(huge)[0]].T)
    if (inside := (lower < upper) & ~right & ~left).any():
        terms[inside] = np.log(at("sf", inside, lower) - at("sf", inside, upper))
        low = inside & ~(terms > -15)
        terms[low] = np.fmax(terms[low], np.log(at("cdf", low, upper) - at("cdf", low, lower)))
    return terms.sum(axis=1)


def _narrow_gamma(x, shape, scale):
    """The log density by Stirling's series. At a shape of 1e14, scipy's is out by whole units."""
    y = (x / scale - shape) / shape
    return (
        shape * (np.log1p(y) - y) + np.log(shape / (2 * np.pi)) / 2 - np.log(x) - 1 / (12 * shape)
    )


def is_regular(family, params, gap):
    """False on the way to a spike of unbounded likelihood, or to a limit outside the family."""
    last = params[:, -1]
    if family in ("gev", "genpareto"):
        return (last > -0.999) & (last < 5)
    if family in ("pearson3", "logpearson3"):
        return np.abs(last) < 1.999
    if family == "weibull3":
        return (params[:, 1] > 1.001) & (params[:, 1] < 300)
    return params[:, 1] > 1e-4 * gap if family in ("cauchy", "student_t") else np.True_


def climb(family, starts, lower, upper):
    """From each start: where it ends, the log-likelihood, and whether it has settled."""
    positive = np.array([ends[0] > 0 for ends in PEERS[family].ranges])
    steps = np.where(located(family), starts[:, [positive.argmax()]], 0.5)

    def params(rows, points):
        moved = starts[rows] + steps[rows] * points
        return np.where(positive, starts[rows] * np.exp(points), moved)

    def objective(rows, points):
        found = -loglik(family, params(rows, points), lower[rows], upper[rows])
        return np.where(np.isfinite(found), found, np.inf)

    points, values, settled = nelder_mead(objective, *starts.shape)
    return params(np.arange(len(starts)), points), -values, settled


def _starts(family, data, answer, rng):
    """The answer, the truth, and random points at which the likelihood is not zero."""
    peer, count, tries = PEERS[family], len(answer), 4 * STARTS
    lower, upper, unit = (np.repeat(data[k], tries, axis=0) for k in ("lower", "upper", "unit"))
    drawn = np.array(peer.in_unit(peer.truths(rng, count * tries), unit)).T
    drawn *= np.where([ends[0] > 0 for ends in peer.ranges], rng.lognormal(0, 1.2, drawn.shape), 1)
    ends = np.where(np.isfinite(lower), lower, upper)
    chosen = ends[np.arange(len(ends)), rng.integers(np.isfinite(ends).sum(axis=1))]
    if family == "weibull3":
        chosen = np.nanmin(ends, axis=1) - drawn[:, 0] * rng.random(len(ends))
    drawn = np.where(located(family), chosen[:, None], drawn).reshape(count, tries, -1)
    drawn[:, 0], drawn[:, 1] = np.clip(answer, -1e300, 1e300), data["truth"]
    possible = np.isfinite(loglik(family, drawn.reshape(len(ends), -1), lower, upper))
    order = np.argsort(~possible.reshape(count, tries), axis=1, kind="stable")[:, :STARTS]
    return drawn[np.arange(count)[:, None], order].reshape(count * STARTS, -1)


def judge(family, data, found, rng):
    """In log-likelihood: the error of the objective, and the gains of the multistart's ends."""
    params, count = np.stack(list(found.params.values()), axis=1), len(data["lower"])
    lower, upper = (np.repeat(data[key], STARTS, axis=0) for key in ("lower", "upper"))
    ends, values, settled = climb(family, _starts(family, data, params, rng), lower, upper)
    gaps = np.diff(np.sort(np.where(np.isfinite(lower), lower, upper)))
    regular = settled & is_regular(family, ends, np.where(gaps > 0, gaps, np.inf).min(axis=1))
    # At extreme estimates, scipy's own rounding can be more than a material difference.
    nudged = (params * (1 + 1e-15 * k) for k in range(0, -8, -1))
    own = np.array([loglik(family, near, data["lower"], data["upper"]) for near in nudged])
    unit = 1 + 600 * np.nan_to_num(np.ptp(own, axis=0), posinf=0)
    gains = (values.reshape(count, -1) + found.objective[:, None]) / unit[:, None]
    error = (own[0] + found.objective) / unit
    return error, gains, regular.reshape(count, -1)
