"""Families of counts."""

import jax.numpy as jnp

from jaxfit.arrays.backend import Array, xp
from jaxfit.distributions.families.forms import Moments
from jaxfit.distributions.family import Exact, Family
from jaxfit.distributions.sample import Sample
from jaxfit.special.incomplete import beta_tails, beta_tails_from, gamma_tails, with_ends
from jaxfit.special.normal import Tails
from jaxfit.special.series import (
    deviance,
    log1p,
    log_binomial,
    log_deficit,
    log_peak,
    log_poisson,
    stirling,
)


def _times_log(count: Array, log: Array) -> Array:
    return xp.where(count > 0, count * log, 0)


def _inner_mean(sample: Sample) -> Array:
    """The mean, moved off zero unless every value is known to be zero."""
    return sample.mean(sample.values + (sample.events == 0))


def _proportion(hits: Array, trials: Array, loglik: bool) -> Exact:
    p = hits / trials
    total = _times_log(hits, xp.log(p)) + _times_log(trials - hits, xp.log1p(-p))
    return Exact((p,), (xp.sqrt(p * (1 - p) / trials),), total if loglik else None)


def _binomial_exact(sample: Sample) -> Exact:
    hits, trials = sample.means(sample.values, sample.trials)
    return _proportion(hits * sample.size, trials * sample.size, loglik=False)


def _binomial_guess(sample: Sample) -> tuple[Array, Array]:
    hits, trials = sample.means(sample.values, sample.trials)
    return trials, (hits + 0.5 / sample.size) / (trials + 1 / sample.size)


def _binomial_logpmf(k: Array, n: Array, p: Array) -> Array:
    return jnp.where(k <= n, log_binomial(k, jnp.maximum(n - k, 0), p, 1 - p), -jnp.inf)


def _binomial_tails(k: Array, n: Array, p: Array) -> Tails:
    tails = beta_tails(k + 1, jnp.maximum(n - k, 1), p, 1 - p)
    return with_ends(tails[::-1], k < 0, k >= n)


def _binomial_moments(n: Array | float, p: Array) -> Moments:
    variance = n * p * (1 - p)
    return n * p, variance, (1 - 2 * p) / jnp.sqrt(variance), (1 - 6 * p * (1 - p)) / variance


def _geometric_exact(sample: Sample) -> Exact:
    return _proportion(sample.size, sample.size * sample.mean(), loglik=True)


def _geometric_moments(p: Array) -> Moments:
    return 1 / p, (1 - p) / p**2, (2 - p) / jnp.sqrt(1 - p), 6 + p * p / (1 - p)


def _poisson_exact(sample: Sample) -> Exact:
    rate = sample.mean()
    return Exact((rate,), (xp.sqrt(rate / sample.size),))


def _negative_logpmf(k: Array, mean: Array, dispersion: Array) -> Array:
    """The Poisson log-probability of k at a mean that is drawn toward it, and what is left.

    Every term is smooth in the dispersion, 1 / size, down to zero.
    """
    spread, own = 1 + dispersion * mean, 1 + dispersion * k
    gap = (k - mean) / spread
    drawn = deviance(k, mean * own / spread) + dispersion * gap * gap * log_deficit(
        dispersion * gap
    )
    gammas = stirling(dispersion / own) - stirling(dispersion) - jnp.log(own) / 2
    return log_peak(k) - drawn + gammas


def _negative_tails(k: Array, mean: Array, dispersion: Array) -> Tails:
    """P(X > k) is the incomplete beta function I(x; k + 1, size), at x = mean / (mean + size)."""
    safe = jnp.where(mean > 0, mean, 1)
    odds, total = dispersion * safe, 1 + dispersion * (k + 1)
    front = jnp.log(k + 1) + _negative_logpmf(k + 1, safe, dispersion)
    mirrored = odds > 1
    size = 1 / jnp.where(mirrored, dispersion, 1)
    tails = beta_tails_from(
        front,
        mirrored,
        jnp.where(mirrored, size, k + 1),
        jnp.where(mirrored, size, safe) * total / (1 + odds),
        jnp.where(mirrored, 1, odds) / (1 + odds),
    )
    return with_ends(tails[::-1], k < 0, mean <= 0)


def _negative_guess(sample: Sample) -> tuple[Array, Array]:
    mean = _inner_mean(sample) + 0.1 / sample.size
    return mean, xp.maximum(sample.mean_sd()[1] ** 2 - mean, 0) / mean**2


def _negative_moments(mean: Array, dispersion: Array) -> Moments:
    variance = mean * (1 + dispersion * mean)
    skewness = (1 + 2 * dispersion * mean) / jnp.sqrt(variance)
    return mean, variance, skewness, 6 * dispersion + 1 / variance


FAMILIES = (
    Family(
        "bernoulli",
        {"p": "probability"},
        lambda k, p: jnp.where(k > 0, jnp.log(p), log1p(-p)),
        tails=lambda k, p: (log1p(-p), jnp.log(p)),
        support="binary",
        guess=lambda sample: _binomial_guess(sample._replace(trials=1))[1:],
        moments=lambda p: _binomial_moments(1, p),
        exact=lambda sample: _proportion(sample.size * sample.mean(), sample.size, loglik=True),
    ),
    Family(
        "binomial",
        {"n": "trials", "p": "probability"},
        _binomial_logpmf,
        tails=_binomial_tails,
        slow_tails=True,
        support="counts",
        guess=_binomial_guess,
        moments=_binomial_moments,
        exact=_binomial_exact,
    ),
    Family(
        "geometric",
        {"p": "probability"},
        lambda k, p: jnp.log(p) + _times_log(k - 1, log1p(-p)),
        logsf=lambda k, p: k * log1p(-p),
        support="positive_counts",
        guess=lambda sample: (1 / (_inner_mean(sample) + 0.5 / sample.size),),
        moments=_geometric_moments,
        exact=_geometric_exact,
    ),
    Family(
        "poisson",
        {"rate": "nonnegative"},
        log_poisson,
        tails=lambda k, rate: gamma_tails(k + 1, rate)[::-1],
        slow_tails=True,
        support="counts",
        guess=lambda sample: (_inner_mean(sample),),
        moments=lambda rate: (rate, rate, rate**-0.5, 1 / rate),
        exact=_poisson_exact,
    ),
    Family(
        "negative_binomial",
        {"mean": "nonnegative", "size": "reciprocal"},
        _negative_logpmf,
        tails=_negative_tails,
        slow_tails=True,
        support="counts",
        dispersion={"size": -1},
        guess=_negative_guess,
        moments=_negative_moments,
    ),
)
