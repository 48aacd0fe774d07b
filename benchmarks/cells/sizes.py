"""From 5 to 10,000,000 points, and from 1 to 50 parameters."""

from functools import partial

import numpy as np

import jaxfit as jf
from cells import Cell, at_counts, loop, unbatched
from cells.jobs import GROWTH, START, maxima, scipy_curve, scipy_gumbel

SPECTRUM = np.linspace(0, 1, 500)


def curve_cell(expression, function, x, y, start):
    one = partial(scipy_curve, x=x, function=function, start=start)
    ours = partial(jf.fit_curve, expression, x, unbatched(y), start=start)
    return Cell(ours, [loop("scipy", one, y, most=max(1, 40_000 // len(x) // len(start)))])


def long_curve(points, count):
    # Five points have to be where the curve bends, to determine it.
    case = GROWTH._replace(x=np.linspace(1, 9, points))
    return curve_cell(case.expression, case.function, case.x, case.simulate(count)[0], START)


def long_sample(points, count):
    samples = maxima(count, points)
    ours = partial(jf.fit_distribution, "gumbel", unbatched(samples))
    return Cell(ours, [loop("scipy", scipy_gumbel, samples)])


def noisy(curve, count):
    return curve + np.random.default_rng(0).normal(0, 0.02, (count, len(curve)))


def one_rate(count):
    y = noisy(np.exp(-3 * SPECTRUM), count)
    return curve_cell("exp(-k*x)", lambda x, k: np.exp(-k * x), SPECTRUM, y, {"k": 2.5})


def lines(x, c, d, *rest):
    height, centre, width = np.reshape(rest, (-1, 3, 1)).swapaxes(0, 1)
    return c + d * x + (height / (1 + ((x - centre) / width) ** 2)).sum(axis=0)


def spectrum(size, count):
    """Lorentzian lines on a slope."""
    rng, expression = np.random.default_rng(0), "c + d*x"
    truth, start = [0.5, 0.3], {"c": 0.45, "d": 0.35}
    for i in range(size):
        height, centre, width = rng.uniform(1, 2), (i + 0.5) / size, rng.uniform(0.1, 0.2) / size
        expression += f" + h{i}/(1 + ((x - m{i})/w{i})^2)"
        truth += [height, centre, width]
        start |= {f"h{i}": 1.15 * height, f"m{i}": centre + 0.3 * width, f"w{i}": 0.85 * width}
    return curve_cell(expression, lines, SPECTRUM, noisy(lines(SPECTRUM, *truth), count), start)


CELLS = {
    **at_counts("curve of 5 points", partial(long_curve, 5), 1, 3_000),
    **at_counts("curve of 10,000 points", partial(long_curve, 10_000), 1, 30),
    **at_counts("curve of 1,000,000 points", partial(long_curve, 1_000_000), 1),
    **at_counts("curve of 10,000,000 points", partial(long_curve, 10_000_000), 1),
    **at_counts("Gumbel of 5 points", partial(long_sample, 5), 1),
    **at_counts("Gumbel of 10,000 points", partial(long_sample, 10_000), 1),
    **at_counts("Gumbel of 10,000,000 points", partial(long_sample, 10_000_000), 1),
    **at_counts("1 parameter, 500 points", one_rate, 1, 300),
    **at_counts("11 parameters, 500 points", partial(spectrum, 3), 1, 300),
    **at_counts("50 parameters, 500 points", partial(spectrum, 16), 1, 300),
}
