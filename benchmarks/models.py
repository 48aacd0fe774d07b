"""Other models and lengths, 100,000 datasets each, against a loop over scipy's `curve_fit`."""

from curves import CASES
from harness import check, header, rate, row, timed

import jaxfit as jf

COUNT, LOOPED = 100_000, 1_000


def measure(name, case):
    y, starts = case.simulate(COUNT)
    ours = timed(lambda: jf.fit_curve(case.expression, case.x, y, start=case.named(starts)))
    theirs = timed(lambda: case.scipy_loop(y[:LOOPED], starts[:LOOPED]), repeats=3)
    check(ours.result, *theirs.result)
    ratio = theirs.warm / LOOPED / (ours.warm / COUNT)
    speeds = rate(COUNT, ours.warm), rate(LOOPED, theirs.warm)
    row(name, len(case.x), len(case.ranges), *speeds, f"{ratio:.0f}x", f"{ours.first:.1f} s")


def main():
    header("model", "points", "parameters", "fits/s", "scipy", "ratio", "first call")
    for name, case in list(CASES.items())[1:]:
        measure(name, case)
