"""Time and memory as the number of peaks grows."""

import jax
from curves import PEAK
from harness import check, header, peak_bytes, rate, row, timed

import jaxfit as jf


def main():
    y, starts = PEAK.simulate(1_000_000)
    expected = PEAK.scipy_loop(y[:1], starts[:1])
    # Everything from here on counts as overhead: JAX's runtime and its compiler too.
    before = peak_bytes()
    header("datasets", "warm call", "fits/s", "memory beyond input and result")
    for count in (1, 1_000, 10_000, 100_000, 1_000_000):

        def call(count=count):
            fit = jf.fit_curve(PEAK.expression, PEAK.x, y[:count], start=PEAK.named(starts[:count]))
            check(fit[:1], *expected)
            return sum(leaf.nbytes for leaf in jax.tree.leaves(fit))

        timing = timed(call)
        extra = (peak_bytes() - before - timing.result) / 2**20
        row(
            f"{count:,}",
            f"{timing.warm * 1e3:,.1f} ms",
            rate(count, timing.warm),
            f"{extra:.0f} MiB",
        )
