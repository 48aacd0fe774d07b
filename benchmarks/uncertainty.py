"""Large bootstraps and a simulation study, against loops over scipy."""

import runpy
import time
from pathlib import Path

import numpy as np
from harness import header, peak_bytes, row, timed
from scipy import optimize, stats

import jaxfit as jf

REPLICATES = 10_000


def report(job, ours, theirs, first):
    row(job, f"{ours:.3g} s", f"{theirs:,.0f} s", f"{float(f'{theirs / ours:.2g}'):,.0f}x", first)


def memory():
    fit = jf.fit_distribution("weibull", np.random.default_rng(0).weibull(2, (1000, 50)))
    before = peak_bytes()
    ours = timed(lambda: fit.bootstrap(2000, seed=0).confint(), 0)
    grown = (peak_bytes() - before) / 2**20
    lower, upper = ours.result["shape"]
    assert 0.9 < np.mean((lower < 2) & (upper > 2)) < 0.97
    held = 1000 * 2000 * (2 + 4) * 8 / 2**20
    job = "1,000 Weibull samples x 2,000 replicates, with BCa"
    return f"{job}: {ours.first:.1f} s, and {grown - held:,.0f} MiB beyond the result"


def weibull():
    x, looped = 10 * np.random.default_rng(0).weibull(2, 50), 1000
    fit = jf.fit_distribution("weibull", x)
    ours = timed(lambda: fit.bootstrap(REPLICATES, seed=0).confint(method="bca"))

    def shape(sample):
        return stats.weibull_min.fit(sample, floc=0)[0]

    theirs = timed(lambda: stats.bootstrap((x,), shape, n_resamples=looped, rng=0), 1)
    np.testing.assert_allclose(ours.result["shape"], theirs.result.confidence_interval, 0.05)
    each = theirs.warm / (looped + len(x))
    report(
        "10,000 replicates of a Weibull fit to 50 values, with BCa",
        ours.warm,
        each * REPLICATES,
        f"{ours.first:.1f} s",
    )


def scipy_fwe(rng, n, share, truth):
    """One replicate of the FWE study: BFGS with an analytic gradient, on the logarithms."""
    columns = [np.column_stack([np.ones(n), rng.random(n)])[:, : len(truth) // 2] for _ in range(2)]

    def parameters(b):
        return (np.exp(design @ part) for design, part in zip(columns, np.split(b, 2), strict=True))

    (mu, sigma), w = parameters(truth), np.log(rng.exponential(size=n))
    y = 2 * sigma / (np.sqrt(w * w + 4 * mu * sigma) - w)
    limit = np.quantile(y, 1 - share)
    y, event = np.minimum(y, limit), y <= limit

    def objective(b):
        mu, sigma = parameters(b)
        power, rate = mu * y - sigma / y, mu + sigma / y**2
        rest = event - np.exp(power)
        slopes = mu * (event / rate + rest * y), sigma * (event / rate / y**2 - rest / y)
        gradient = np.concatenate(
            [slope @ design for slope, design in zip(slopes, columns, strict=True)]
        )
        return np.exp(power).sum() - event @ (np.log(rate) + power), -gradient

    return optimize.minimize(objective, truth, jac=True, method="BFGS").x


def study():
    example = runpy.run_path(str(Path(__file__).parent.parent / "examples" / "fwe_study.py"))
    began = time.perf_counter()
    frame = example["study"]()
    ours, rng, seconds = time.perf_counter() - began, np.random.default_rng(0), []
    cells = [(n, share) for n in (30, 160, 290) for share in (0, 0.2, 0.4)]
    for truth, linked in ((example["PLAIN"], np.log), (example["REGRESSION"], np.array)):
        for n, share in cells:
            began = time.perf_counter()
            found = np.array(
                [scipy_fwe(rng, n, share, linked([*truth.values()])) for _ in range(400)]
            )
            seconds.append((time.perf_counter() - began) / 400)
            found = np.exp(found) if linked is np.log else found
            cell = (
                frame.query("n == @n and censoring == @share")
                .set_index("parameter")
                .loc[list(truth)]
            )
            # About half of scipy's estimates must lie below our median.
            assert (np.abs((found < cell["median"].to_numpy()).mean(axis=0) - 0.5) < 0.1).all()
    report("the FWE study, compilation included", ours, np.mean(seconds) * 3_480_000, "")
    return lambda: example["show"](frame)


def main():
    np.seterr(all="ignore")
    # First, while the process's peak memory is still its own.
    note = memory()
    header("job", "jaxfit", "peer", "ratio", "first call")
    weibull()
    show = study()
    print(f"\n{note}\n")
    show()
