"""The first answer: each job in a new process, after the import, with nothing cached on disk.

Times are in units of `import jax` in the same process, which is about a second. The calls after
the first of a group follow it in its process. `first:gev` runs the groups with that word.
"""

import json
import subprocess
import sys
import time
import warnings

import numpy as np

RUNS = 3
RNG = np.random.default_rng(7)
X = np.linspace(0.2, 12, 47)
# Neither model is among the built-in ones, or in any other benchmark.
PULSE = "h*(x/t)^k*exp(k*(1 - x/t)) + b"
PULSE_START = {"h": 9.0, "t": 3.5, "k": 2.5, "b": 0.5}
BUMP = "h/cosh((x - m)/w) + b"
FAMILIES = "normal lognormal weibull gamma gumbel gev logistic loglogistic exponential rayleigh"


def pulse(x, h, t, k, b):
    return h * (x / t) ** k * np.exp(k * (1 - x / t)) + b


def bump(x, h, m, w, b):
    return h / np.cosh((x - m) / w) + b


def curves(model, low, high, count):
    """Noisy curves, and the sum of squares that the truth leaves of each."""
    truth = RNG.uniform(low, high, (count, len(low)))
    noise = RNG.normal(0, 0.3, (count, len(X)))
    return model(X, *truth.T[..., None]) + noise, (noise**2).sum(axis=1)


def pulses(count):
    return curves(pulse, [7, 2.5, 2, 0], [12, 4.5, 4, 1], count)


def bumps(count):
    return curves(bump, [5, 3, 0.5, 0], [10, 9, 1.5, 2], count)


def at_optimum(fit, squares):
    """Require nearly every fit to be ok, and at least as good as the truth."""
    good = np.mean(fit.ok & (fit.rss <= squares))
    assert good >= 0.995, f"only {good:.1%} of the fits are at their optimum"


def scipy_loop(y):
    from scipy.optimize import curve_fit

    start = list(PULSE_START.values())
    began = time.perf_counter()
    for row in y:
        np.sqrt(np.diag(curve_fit(pulse, X, row, start)[1]))
    return time.perf_counter() - began


def one_curve(jf, timed):
    (y,), squares = pulses(1)

    def fit(model=PULSE, x=X, y=y, start=PULSE_START, **options):
        return jf.fit_curve(model, x, y, start=start, **options)

    found = timed("one small curve with a start", 0.3, fit)
    at_optimum(found, squares)
    timed("then with a bound", None, lambda: fit(bounds={"k": (0, None)}))
    timed("then with a fixed value", None, lambda: fit(fixed={"b": 0.5}))
    timed("then with sigma", None, lambda: fit(sigma=1 + X / 10))
    renamed = {name.replace("b", "base"): value for name, value in PULSE_START.items()}
    timed("then with a parameter renamed", None, lambda: fit(f"{PULSE}ase", start=renamed))
    timed("then with three points fewer", None, lambda: fit(x=X[3:], y=y[3:]))
    timed("its predict", 0.3, lambda: found.predict(np.linspace(0, 12, 200)))
    timed("its profile intervals", 0.3, lambda: found.confint(method="profile"))
    timed("its confidence band", 0.3, lambda: found.confidence_band(np.linspace(0.2, 12, 200)))


def function(jf, timed):
    (y,), squares = pulses(1)
    job = "the same as a NumPy function"
    at_optimum(timed(job, 0.3, lambda: jf.fit_curve(pulse, X, y, start=PULSE_START)), squares)


def built_in(jf, timed):
    (y,), _ = bumps(1)
    assert timed("a built-in model, no start", 0.3, lambda: jf.fit_curve("lorentzian", X, y)).ok


def expression(jf, timed):
    (y,), squares = bumps(1)
    at_optimum(timed("an expression, no start", 0.6, lambda: jf.fit_curve(BUMP, X, y)), squares)


def weibull(jf, timed):
    sample = 40 * RNG.weibull(1.7, 60)
    fit = timed("a Weibull sample", 0.3, lambda: jf.fit_distribution("weibull", sample))
    assert fit.ok
    timed("its gof", 0.3, fit.gof)


def gev(jf, timed):
    sample = RNG.gumbel(100, 20, 60)
    fit = timed("a GEV sample", 0.6, lambda: jf.fit_distribution("gev", sample))
    assert fit.ok
    timed("its return levels, with intervals", 0.3, lambda: fit.return_level([10, 100]))


def batch(jf, timed):
    y, squares = pulses(3000)
    job = "3,000 curves with a start"
    fit = timed(
        job, lambda: scipy_loop(y) / 2, lambda: jf.fit_curve(PULSE, X, y, start=PULSE_START)
    )
    at_optimum(fit, squares)


def batch_without_start(jf, timed):
    y, squares = bumps(3000)
    at_optimum(timed("3,000 curves, no start", 1, lambda: jf.fit_curve(BUMP, X, y)), squares)


def bootstrap(jf, timed):
    (y,), _ = pulses(1)

    def job():
        return jf.fit_curve(PULSE, X, y, start=PULSE_START).bootstrap(2000, seed=0).confint()

    ends = timed("one fit, a bootstrap of 2,000 and its intervals", 0.5, job)
    assert all(low < high for low, high in ends.values())


def compare(jf, timed):
    sample = RNG.gamma(4, 3, 80)
    timed("compare of ten families", 2, lambda: jf.compare(FAMILIES.split(), sample))


def under_jit(jf, timed):
    import jax

    y, squares = pulses(100)
    fit = jax.jit(lambda y: jf.fit_curve(PULSE, X, y, start=PULSE_START))
    at_optimum(timed("under jit, with a start", 4, lambda: jax.block_until_ready(fit(y))), squares)


def loop(jf, timed):
    y, squares = pulses(10_000)

    def job():
        return [jf.fit_curve(PULSE, X, row, start=PULSE_START).rss for row in y]

    found = timed("a loop of 10,000 single fits", lambda: 2 * scipy_loop(y), job)
    assert np.mean(found <= squares) >= 0.995


GROUPS = [one_curve, function, built_in, expression, weibull, gev, batch, batch_without_start]
GROUPS += [bootstrap, compare, under_jit, loop]


def measure(name):
    """Run one group in this process, which must be new, and print a line of JSON for each job."""
    began = time.perf_counter()
    import jax

    unit, compiled = time.perf_counter() - began, []
    import jaxfit

    def listen(event, seconds, **_):
        if event.endswith("backend_compile_duration"):
            compiled.append(event)

    def timed(job, target, call):
        """A target is a number of units, None for no compilation, or gives a peer's seconds."""
        before, began = len(compiled), time.perf_counter()
        result = call()
        seconds = time.perf_counter() - began
        target = target() / unit if callable(target) else target
        print(json.dumps([job, seconds, seconds / unit, len(compiled) - before, target]))
        return result

    warnings.simplefilter("ignore", jaxfit.FitWarning)
    jax.monitoring.register_event_duration_secs_listener(listen)
    globals()[name](jaxfit, timed)


def main(*parts):
    from harness import duration, header, rounded, row

    header("job", "time", "in units", "compilations", "target", "met")
    for name in (group.__name__ for group in GROUPS):
        if not any(part in name for part in parts or [""]):
            continue
        command = [sys.executable, __file__, name]
        runs = [subprocess.check_output(command).splitlines() for _ in range(RUNS)]
        for lines in zip(*runs, strict=True):
            median = sorted(map(json.loads, lines), key=lambda line: line[2])[RUNS // 2]
            job, seconds, units, compilations, target = median
            met = compilations == 0 if target is None else units <= target
            goal = "no compilation" if target is None else rounded(target, 2)
            row(
                job,
                duration(seconds),
                rounded(units, 2),
                compilations,
                goal,
                "yes" if met else "no",
            )


if __name__ == "__main__":
    measure(sys.argv[1])
