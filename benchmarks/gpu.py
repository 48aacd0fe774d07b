"""Large jobs on an accelerator, beside the same machine's CPU cores.

`gpu:peaks:long` runs only the jobs whose name has one of those words.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from curves import CASES, PEAK
from harness import check, duration, header, rounded, row, table, timed
from peaks import with_optimistix

import jaxfit as jf
from jaxfit.batch.runner import cores

COUNT, CHECKED = 1_000_000, 500
# Gpufit's own benchmark: a round Gaussian on 5 x 5 pixels.
GRID = dict(zip("uv", np.indices((5, 5)).reshape(2, -1) * 1.0, strict=True))
SPOT = "a*exp(-((u - u0)^2 + (v - v0)^2)/(2*s^2)) + c"


def curves(case, count, model=None, **options):
    """With a built-in `model`, or the expression as one, there are no start values."""
    y, starts = case.simulate(count)
    y, start = y.astype(options.get("dtype")), None if model else case.named(starts)
    return partial(jf.fit_curve, model or case.expression, case.x, y, start=start, **options)


def spots(count):
    rng = np.random.default_rng(0)
    truth = np.array([500, 2, 2, 1, 10]) + rng.uniform(-0.5, 0.5, (count, 5)) * [0, 1, 1, 0, 0]
    a, u0, v0, s, c = truth.T[..., None]
    y = a * np.exp(-((GRID["u"] - u0) ** 2 + (GRID["v"] - v0) ** 2) / (2 * s**2)) + c
    y = (y + rng.normal(0, 5, y.shape)).astype(np.float32)
    starts = (truth * rng.uniform(0.8, 1.2, truth.shape)).T
    start = dict(zip(("a", "u0", "v0", "s", "c"), starts, strict=True))
    return partial(jf.fit_curve, SPOT, GRID, y, start=start, dtype="float32")


def long_curve(length):
    case = PEAK._replace(x=np.linspace(-5, 5, length))
    y, starts = case.simulate(1)
    return partial(jf.fit_curve, case.expression, case.x, y[0], start=case.named(starts[0]))


def censored(family, count):
    rng = np.random.default_rng(0)
    lives, ends = 5 * rng.weibull(2, (count, 100)), rng.uniform(2, 12, (count, 100))
    return partial(
        jf.fit_distribution, family, np.minimum(lives, ends), right_censored=lives > ends
    )


def maxima(count):
    return partial(jf.fit_distribution, "gev", np.random.default_rng(0).gumbel(size=(count, 50)))


DECAY = CASES["decay with offset"]
JOBS = {
    "1,000,000 peaks": partial(curves, PEAK, COUNT),
    "1,000,000 peaks, float32": partial(curves, PEAK, COUNT, dtype="float32"),
    "1,000,000 spots of 5 x 5 pixels, float32": partial(spots, COUNT),
    "1,000,000 peaks, built-in, no start": partial(curves, PEAK, COUNT, "gaussian"),
    "200,000 decays, expression, no start": partial(curves, DECAY, 200_000, DECAY.expression),
    "200,000 peaks, Huber's loss": partial(curves, PEAK, 200_000, loss="huber"),
    "one long curve of 10,000,000 points": partial(long_curve, 10_000_000),
    "500,000 censored Weibull samples of 100": partial(censored, "weibull", 500_000),
    "50,000 censored gamma samples of 100": partial(censored, "gamma", 50_000),
    "500,000 GEV samples of 50": partial(maxima, 500_000),
}


def main(*parts):
    print(f"{', '.join(device.device_kind for device in jax.local_devices())}; {cores()} cores\n")
    if jax.default_backend() == "cpu":
        print("There is no accelerator.")
        return
    if not parts or "jit" in parts:
        under_jit()
        print()
    header("job", "accelerator", "CPU cores", "ratio", "first call")
    for name, make in JOBS.items():
        if any(part in name for part in parts or [""]):
            row(name, *compare(make()))


def compare(call):
    there = timed(call, 3)
    with jax.default_device("cpu"):
        here = timed(call, 3)
    check(there.result, *map(np.atleast_2d, table(here.result)), within=0.02, share=0.9999)
    ratio = f"{rounded(here.warm / there.warm, 2)}x"
    return duration(there.warm), duration(here.warm), ratio, duration(there.first)


@jax.enable_x64()
def under_jit():
    """The peaks with their data and results left on the device, against optimistix and scipy."""
    y, starts = PEAK.simulate(COUNT)
    looped = timed(lambda: PEAK.scipy_loop(y[:CHECKED], starts[:CHECKED]), 3)
    y, starts = jnp.asarray(y), jnp.asarray(starts)

    @jax.jit
    def ours(y, starts):
        return jf.fit_curve(PEAK.expression, PEAK.x, y, start=PEAK.named(starts), search=False)

    header("1,000,000 peaks", "time", "first call")
    timings = [
        timed(lambda call=call: jax.block_until_ready(call(y, starts)), 3)
        for call in (ours, with_optimistix)
    ]
    fit = jax.tree.map(np.asarray, timings[0].result)
    check(fit, *looped.result)
    check(fit, *map(np.asarray, timings[1].result))
    for name, timing in zip(("jaxfit under `jit`", "optimistix under `jit`"), timings, strict=True):
        row(name, duration(timing.warm), duration(timing.first))
    row("loop over scipy, scaled up", duration(looped.warm * COUNT / CHECKED), "")
