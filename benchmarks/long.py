"""One long dataset, and one with many parameters, against scipy and NLSQ.

NLSQ is timed if it is installed. It changes JAX's global settings, so it gets a process of its own.
"""

import importlib.util
import logging
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import numpy as np
from curves import CASES, Case
from harness import check, duration, header, peak_bytes, row, timed

import jaxfit as jf

MODELS = ["Gaussian peak", "decay with offset", "Weibull curve", "two peaks"]


def stretched(name, points):
    """A model, with one dataset of so many points and its start."""
    case = CASES[name]
    case = case._replace(x=np.linspace(case.x[0], case.x[-1], points))
    return case, *case.simulate(1)


def with_nlsq(name, points):
    import jax.numpy as jnp
    import nlsq

    logging.disable()
    case, y, starts = stretched(name, points)
    # The same formula, on the arrays that NLSQ traces.
    function = type(case.function)(case.function.__code__, {"np": jnp})
    fitter = nlsq.CurveFit()
    timing = timed(lambda: fitter.curve_fit(function, case.x, y[0], p0=starts[0]))
    params, _ = timing.result
    return timing._replace(result=np.asarray(params)[None])


def apart(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def against_scipy(case, y, starts, looped=1):
    """jaxfit's timing, and the seconds of scipy for as many datasets."""
    own = (y, starts) if len(y) > 1 else (y[0], starts[0])
    ours = timed(lambda: jf.fit_curve(case.expression, case.x, own[0], start=case.named(own[1])))
    theirs = timed(lambda: case.scipy_loop(y[:looped], starts[:looped]), 3)
    check(ours.result, *theirs.result, within=0.05)
    return ours, theirs.warm * len(y) / looped


def peers():
    header("1,000,000 points", "jaxfit", "x scipy", "x NLSQ", "first call")
    for name in MODELS:
        (ours, scipy), nlsq = against_scipy(*stretched(name, 10**6)), ""
        if importlib.util.find_spec("nlsq"):
            theirs = apart(with_nlsq, name, 10**6)
            check(ours.result, theirs.result, within=0.05)
            nlsq = f"{theirs.warm / ours.warm:.1f}"
        row(name, duration(ours.warm), f"{scipy / ours.warm:.1f}", nlsq, duration(ours.first))


def grown(kind, points):
    """The seconds of one fit, and the most memory that its process has held."""
    rng = np.random.default_rng(0)
    if kind == "peak":
        case, truth = CASES["Gaussian peak"], {"a": 3, "mu": 0.5, "s": 1, "c": 1}
        x, start = np.linspace(-5, 5, points), {k: 1.15 * v for k, v in truth.items()}
        y = rng.normal(case.function(x, **truth), 0.1)
        timing = timed(lambda: jf.fit_curve(case.expression, x, y, start=start), 3)
    else:
        truth, hours = {"scale": 1, "shape": 1.5}, np.minimum(rng.weibull(1.5, points), 1.2)
        running = hours == 1.2
        timing = timed(lambda: jf.fit_distribution("weibull", hours, right_censored=running), 3)
    fit = timing.result
    assert all(abs(fit.params[k] - value) < 5 * fit.stderr[k] for k, value in truth.items())
    return timing.warm, peak_bytes()


def growth():
    header("", "points", "time", "peak memory of the process")
    for kind in "peak", "censored Weibull":
        for points in 10**5, 10**6, 10**7:
            seconds, held = apart(grown, kind, points)
            row(kind, f"{points:,}", duration(seconds), f"{held / 1e9:.2f} GB")


def spectrum(peaks):
    """A sum of peaks on a sloping line, with 40 points to each."""
    terms = [f"a{i}*exp(-((x - m{i})/s{i})^2)" for i in range(peaks)]
    ranges = {"c": (0.5, 1), "b": (0.001, 0.01)}
    for i in range(peaks):
        ranges |= {f"a{i}": (2, 5), f"m{i}": (4 * i + 1.5, 4 * i + 2.5), f"s{i}": (0.6, 1)}

    def function(x, c, b, *rest):
        shapes = zip(rest[::3], rest[1::3], rest[2::3], strict=True)
        return c + b * x + sum(a * np.exp(-(((x - m) / s) ** 2)) for a, m, s in shapes)

    x = np.linspace(0, 4 * peaks, 40 * peaks)
    return Case(" + ".join(["c + b*x", *terms]), function, x, ranges)


def parameters():
    header("parameters", "points", "datasets", "jaxfit", "x scipy", "first call")
    for case in map(spectrum, (3, 6, 16)):
        for count in 1, 300:
            y, starts = case.simulate(count)
            # Fifteen per cent of a place would be the next peak's.
            starts[:, 3::3] = [np.mean(case.ranges[name]) for name in list(case.ranges)[3::3]]
            ours, scipy = against_scipy(case, y, starts, min(count, 10))
            sizes = len(case.ranges), len(case.x), count
            row(*sizes, duration(ours.warm), f"{scipy / ours.warm:.1f}", duration(ours.first))


def main(*names):
    for part in peers, growth, parameters:
        if not names or part.__name__ in names:
            part()
            print()
