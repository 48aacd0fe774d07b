"""One long dataset, against scipy and NLSQ.

NLSQ is timed if it is installed. It changes JAX's global settings, so it gets a process of its own.
"""

import importlib.util
import logging

import numpy as np
from curves import CASES
from harness import check, duration, header, in_new_process, row, timed

import jaxfit as jf

MODELS = ["Gaussian peak", "decay with offset", "Weibull curve", "two peaks"]
POINTS = 10**6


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


def main():
    header("1,000,000 points", "jaxfit", "x scipy", "x NLSQ", "first call")
    for name in MODELS:
        row(name, *race(name))


def race(name):
    (case, y, starts), nlsq = stretched(name, POINTS), ""
    ours = timed(lambda: jf.fit_curve(case.expression, case.x, y[0], start=case.named(starts[0])))
    scipy = timed(lambda: case.scipy_loop(y, starts), 3)
    check(ours.result, *scipy.result, within=0.05)
    if importlib.util.find_spec("nlsq"):
        theirs = in_new_process(with_nlsq, name, POINTS)
        check(ours.result, theirs.result, within=0.05)
        nlsq = f"{theirs.warm / ours.warm:.1f}"
    return duration(ours.warm), f"{scipy.warm / ours.warm:.1f}", nlsq, duration(ours.first)
