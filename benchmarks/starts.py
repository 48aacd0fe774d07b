"""100,000 datasets with no start values, against the same batch with good ones."""

from curves import CASES
from harness import header, row, timed

import jaxfit as jf

COUNT = 100_000


def measure(name, case):
    y, starts = case.simulate(COUNT)
    given = timed(lambda: jf.fit_curve(case.expression, case.x, y, start=case.named(starts)), 3)
    cells = []
    for model in (case.builtin, case.expression):
        if model is None:
            cells += ["", ""]
            continue
        found = timed(lambda model=model: jf.fit_curve(model, case.x, y), 3)
        as_good = (found.result.rss <= given.result.rss * (1 + 1e-6)).mean()
        assert as_good >= 0.999, f"{model}: only {as_good:.2%} fit as well as from a good start"
        cells += [f"{found.warm / given.warm:.1f}x", f"{found.first:.0f} s"]
    row(name, f"{given.warm:.2f} s", *cells)


def main():
    header("model", "with starts", "built-in", "first call", "expression", "first call")
    for name, case in CASES.items():
        measure(name, case)
