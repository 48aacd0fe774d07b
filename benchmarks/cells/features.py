"""Each way to fit, for one dataset and for a batch."""

from functools import partial

import harness
import jax.numpy as jnp
import numpy as np
import pandas as pd
from curves import PEAK
from formulas import FORMULAS
from lifelines import WeibullAFTFitter
from scipy import optimize, special, stats

import jaxfit as jf
from cells import Cell, Peer, at_counts, loop, same_fits, unbatched
from cells.jobs import GROWTH, SIZE, START, curve_loop, growth, maxima, scipy_curve, with_errors

X = GROWTH.x


def fit_growth(y, start=START, **options):
    return partial(jf.fit_curve, GROWTH.expression, X, unbatched(y), start=start, **options)


def same_estimates(fit, answers):
    """For a peer whose errors are defined otherwise."""
    same_fits(fit, [answer[:1] for answer in answers], within=0.05, share=0.98)


def bounded(count):
    y = growth(count)
    ours = fit_growth(y, bounds={"a": (0, 10), "b": (0, None), "k": (0, 2)})
    return Cell(ours, [curve_loop(y, bounds=(0, [10, np.inf, 2]))])


def weighted(count):
    y, sigma = growth(count), np.linspace(0.03, 0.1, len(X))
    return Cell(fit_growth(y, sigma=sigma), [curve_loop(y, sigma=sigma)])


def built_in_without_start(count):
    y = PEAK.simulate(count)[0]

    def gaussian(x, height, centre, width, offset):
        return height * np.exp(-(((x - centre) / width) ** 2)) + offset

    def guess_and_fit(y):
        low, top = y.min(), y.argmax()
        height = y[top] - low
        width = (y - low).sum() * (PEAK.x[1] - PEAK.x[0]) / height / np.pi**0.5
        start = {"A": height, "B": PEAK.x[top], "C": width, "D": low}
        return scipy_curve(y, PEAK.x, gaussian, start)

    ours = partial(jf.fit_curve, PEAK.builtin, PEAK.x, unbatched(y))
    return Cell(ours, [loop("a guess, scipy", guess_and_fit, y)])


def expression_without_start(count):
    y = growth(count)
    from_ones = partial(scipy_curve, start=dict.fromkeys(START, 1.0))
    return Cell(fit_growth(y, start=None), [loop("scipy from ones", from_ones, y)])


def robust(count):
    y, rng = growth(count), np.random.default_rng(1)
    y += (rng.random(y.shape) < 0.05) * rng.normal(0, 1, y.shape)
    peer = curve_loop(y, method="trf", loss="soft_l1", f_scale=0.1)
    return Cell(fit_growth(y, loss="soft_l1", loss_scale=0.1), [peer], same_estimates)


def poisson(count):
    y = np.random.default_rng(1).poisson(100 * GROWTH.simulate(count, noise=0)[0])
    start = START | {"a": 300.0}

    def deviances(p, y):
        mean = GROWTH.function(X, *p)
        return np.sign(mean - y) * np.sqrt(2 * np.abs(special.kl_div(y, mean)))

    def least_deviance(y):
        found = optimize.leastsq(deviances, list(start.values()), (y,), full_output=True)
        return with_errors(*found[:2])

    peer = loop("scipy's `leastsq`", least_deviance, y)
    return Cell(fit_growth(y, start, errors="poisson"), [peer], same_estimates)


def cubic(count):
    y = growth(count)

    def polyfit():
        params, cov = np.polyfit(X, y.T, 3, cov=True)
        return params.T, np.sqrt(np.diagonal(cov))

    def pseudoinverse():
        design = np.vander(X, 4)
        inverse = np.linalg.pinv(design)
        params = y @ inverse.T
        residuals = params @ design.T
        residuals -= y
        variance = np.einsum("ij,ij->i", residuals, residuals) / (len(X) - 4)
        return params, np.sqrt(np.outer(variance, (inverse**2).sum(axis=1)))

    return Cell(
        partial(jf.fit_curve, "cubic", X, unbatched(y)),
        [Peer("`polyfit`", polyfit), Peer("NumPy's `pinv`", pseudoinverse)],
        lambda fit, answers: harness.check(fit, *answers, within=1e-6),
    )


def fit_family(family, samples, **options):
    return partial(jf.fit_distribution, family, unbatched(samples), **options)


def closed_form(family, count):
    samples = maxima(count)
    if family == "bernoulli":
        samples = (samples > np.median(samples, axis=1, keepdims=True) + 0.1).astype(int)

    def formula():
        params, errors, _ = FORMULAS[family](samples)
        return np.transpose(params), np.transpose(errors)

    return Cell(
        fit_family(family, samples),
        [Peer("NumPy", formula)],
        lambda fit, answers: harness.check(fit, *answers, within=1e-6),
    )


def gamma(count):
    samples = maxima(count)
    peer = loop("scipy", lambda sample: (stats.gamma.fit(sample, floc=0)[::2],), samples)
    return Cell(fit_family("gamma", samples), [peer])


def lmoments(count):
    samples = maxima(count)

    def hosking():
        """With his approximation to the shape, which is good to 0.001."""
        rank = np.arange(SIZE)
        weights = np.stack(
            [rank**0, rank / (SIZE - 1), rank * (rank - 1) / (SIZE - 1) / (SIZE - 2)]
        )
        b0, b1, b2 = weights @ np.sort(samples).T / SIZE
        c = (2 * b1 - b0) / (3 * b2 - b0) - np.log(2) / np.log(3)
        k = 7.8590 * c + 2.9554 * c**2
        factor = special.gamma(1 + k)
        scale = (2 * b1 - b0) * k / (1 - 2**-k) / factor
        return np.transpose([b0 - scale * (1 - factor) / k, scale, -k])

    def check(fit, params):
        assert np.isclose(next(harness.table(fit)), params, 0.002, 0.002).mean() > 0.995

    return Cell(fit_family("gev", samples, method="lmoments"), [Peer("NumPy", hosking)], check)


def censored_weibull(obs, scale, shape, xp=jnp):
    power = shape * xp.log(obs["time"] / scale)
    return (1 - obs["running"]) * (xp.log(shape) - xp.log(obs["time"]) + power) - xp.exp(power)


def censored(own, count):
    rng = np.random.default_rng(0)
    life, end = 10 * rng.weibull(1.5, (count, SIZE)), rng.uniform(5, 25, (count, SIZE))
    time, running, start = np.minimum(life, end), life > end, {"scale": 8.0, "shape": 1.0}

    def bfgs(time, running):
        def objective(logs):
            return -censored_weibull({"time": time, "running": running}, *np.exp(logs), np).sum()

        return (np.exp(optimize.minimize(objective, np.log(list(start.values()))).x),)

    if own:
        observations = {"time": unbatched(time), "running": unbatched(running)}
        ours = partial(jf.fit_likelihood, censored_weibull, observations, start=start)
    else:
        ours = fit_family("weibull", time, right_censored=unbatched(running))
    return Cell(ours, [loop("scipy's BFGS", bfgs, time, running, most=20)])


def regression(rows, count):
    rng, shape, formula = np.random.default_rng(0), (count, rows), "age + load + treated"
    age, load = rng.uniform(30, 80, shape), rng.normal(size=shape)
    treated, end = rng.integers(0, 2, shape), rng.uniform(50, 600, shape)
    life = np.exp(6 - 0.02 * age - 0.3 * load + 0.5 * treated) * rng.weibull(1.4, shape)
    columns = {"time": np.minimum(life, end), "age": age, "load": load, "treated": treated}

    def lifelines(failed, *values):
        frame = pd.DataFrame(dict(zip(columns, values, strict=True), failed=failed))
        fit = WeibullAFTFitter().fit(frame, "time", "failed", formula=formula)
        params, errors = fit.params_.to_numpy().copy(), fit.standard_errors_.to_numpy().copy()
        params[-1] = np.exp(params[-1])
        errors[-1] *= params[-1]
        return params, errors

    data = {name: unbatched(column) for name, column in {**columns, "running": life > end}.items()}
    options = {"right_censored": "running", "data": data, "formulas": {"scale": formula}}
    return Cell(
        partial(jf.fit_distribution, "weibull", "time", **options),
        [loop("lifelines", lifelines, life <= end, *columns.values(), most=2)],
        partial(same_fits, within=0.05),
    )


CELLS = {
    **at_counts("bounds", bounded, 1, 3_000),
    **at_counts("`sigma`", weighted, 1, 3_000),
    **at_counts("built-in peak, no start", built_in_without_start, 1, 3_000),
    **at_counts("expression, no start", expression_without_start, 1, 3_000),
    **at_counts("`soft_l1` loss", robust, 1, 3_000),
    **at_counts("Poisson errors", poisson, 1, 3_000),
    **at_counts("cubic", cubic, 1, 100_000),
    **at_counts("normal", partial(closed_form, "normal"), 1, 100_000),
    **at_counts("exponential", partial(closed_form, "exponential"), 100_000),
    **at_counts("Bernoulli", partial(closed_form, "bernoulli"), 100_000),
    **at_counts("gamma", gamma, 1, 3_000),
    **at_counts("GEV by L-moments", lmoments, 1, 100_000),
    **at_counts("censored Weibull", partial(censored, False), 1, 3_000),
    **at_counts("`fit_likelihood`", partial(censored, True), 1, 3_000),
    **at_counts("Weibull regression, 200 rows", partial(regression, 200), 1, 3_000),
    **at_counts("Weibull regression, 1,000,000 rows", partial(regression, 1_000_000), 1),
}
