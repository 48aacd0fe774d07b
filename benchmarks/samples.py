"""50,000 right-censored Weibull samples of 100, against a loop over scipy's `fit`."""

import numpy as np
from cells.features import censored_weibull
from harness import check, header, rate, row, timed
from scipy import stats

import jaxfit as jf

COUNT, LOOPED = 50_000, 40


def main():
    rng = np.random.default_rng(0)
    scale, shape = rng.uniform(5, 20, (COUNT, 1)), rng.uniform(0.8, 4, (COUNT, 1))
    lives, ends = (
        scale * rng.weibull(shape, (COUNT, 100)),
        scale * rng.uniform(0.5, 2.5, (COUNT, 100)),
    )
    times, censored = np.minimum(lives, ends), lives > ends

    def scipy_loop():
        data = map(stats.CensoredData.right_censored, times[:LOOPED], censored[:LOOPED])
        return np.array([stats.weibull_min.fit(sample, floc=0) for sample in data])[:, [2, 0]]

    def custom():
        observations = {"time": times, "running": censored}
        return jf.fit_likelihood(
            censored_weibull, observations, start={"scale": times.mean(axis=1), "shape": 1}
        )

    theirs = timed(scipy_loop, repeats=3)
    header("", "fits/s", "ratio", "first call")
    for name, call in {
        "`fit_distribution`": lambda: jf.fit_distribution(
            "weibull", times, right_censored=censored
        ),
        "`fit_likelihood`": custom,
    }.items():
        ours = timed(call)
        check(ours.result, theirs.result)
        ratio = theirs.warm / LOOPED / (ours.warm / COUNT)
        row(name, rate(COUNT, ours.warm), f"{round(ratio, -2):,.0f}x", f"{ours.first:.1f} s")
    row("scipy, with `CensoredData`", rate(LOOPED, theirs.warm), "", "")
