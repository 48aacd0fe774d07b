"""How much hard datasets and mere noise slow a batch of 100,000."""

import numpy as np
from curves import CASES
from harness import header, row, timed

import jaxfit as jf

COUNT = 100_000
NOISE = 0.05


def hard_peaks(case, y, starts, rng):
    """Kinds of hard dataset: the curves without their noise, and the starts."""

    def draw(low, high):
        return rng.uniform(low, high, (len(y), 1))

    astray = starts * [1, 0, 0.3, 1] - np.sign(starts[:, 1:2]) * [0, 4.5, 0, 0]
    return {
        "start in the wrong place": (y, astray),
        "peak beyond the data": (case.function(case.x, draw(1, 5), draw(5.5, 6.5), 1.2, 1), starts),
        "peak wider than the data": (case.function(case.x, draw(1, 5), 0, draw(8, 20), 1), starts),
        "one outlier": (1 + 3 * (np.abs(case.x - draw(-5, 5)) < 0.08), starts),
    }


def hard_decays(case, y, starts, rng):
    slopes, taus = (rng.uniform(*ends, (len(y), 1)) for ends in ((0.1, 0.3), (0.01, 0.03)))
    return {
        "start of the wrong sign": (y, starts * [1, -1, 1]),
        "straight line": (3 - slopes * case.x, starts),
        "decay within one step": (case.function(case.x, 3, taus, 1), starts),
    }


def batches(case, hard):
    """Batches by name: the rows that are changed, with their y and their starts."""
    rng, few = np.random.default_rng(1), np.arange(0, COUNT, 100)
    clean, starts = case.simulate(len(few), noise=0)
    kinds = {
        name: (curves + NOISE * rng.standard_normal(clean.shape), own)
        for name, (curves, own) in hard(case, clean, starts, rng).items()
    }
    kinds["constant"] = np.ones_like(clean), starts
    for name, kind in kinds.items():
        yield f"1%: {name}", few, *kind
    turns = np.arange(len(few))
    mixed = (
        np.stack(part)[turns % len(kinds), turns] for part in zip(*kinds.values(), strict=True)
    )
    yield "1%: all of those", few, *mixed
    half = rng.permutation(COUNT)[: COUNT // 2]
    yield "50%: noise", half, 1 + NOISE * rng.standard_normal((len(half), len(case.x))), None


def fits(case, y, starts):
    """With start values, as a built-in without them, and as an expression without them."""
    return [
        timed(lambda: jf.fit_curve(case.expression, case.x, y, start=case.named(starts)), 3),
        timed(lambda: jf.fit_curve(case.builtin, case.x, y), 1),
        timed(lambda: jf.fit_curve(case.expression, case.x, y), 1),
    ]


def faint_peaks():
    """The share of real peaks that are given up, by how far they stand above the noise."""
    case, rng, count = CASES["Gaussian peak"], np.random.default_rng(2), 4000
    centres, widths = (rng.uniform(*ends, (count, 1)) for ends in ((-3, 3), (0.5, 1.5)))
    shapes = case.function(case.x, 1, centres, widths, 0)
    shapes /= shapes.std(axis=1, keepdims=True) * len(case.x) ** 0.5
    header("standard errors", "built-in", "expression")
    for height in 0, 3, 4, 5, 6, 7, 8:
        y = 1 + height * shapes + rng.standard_normal(shapes.shape)
        found = (jf.fit_curve(model, case.x, y) for model in (case.builtin, case.expression))
        row(height, *(f"{np.mean(fit.status == jf.Status.UNIDENTIFIED):.1%}" for fit in found))
    print()


def main(*names):
    if not names or "faint" in names:
        faint_peaks()
    header("model", "trouble", "with starts", "built-in", "expression", "ok", "first call")
    for name, hard in ("Gaussian peak", hard_peaks), ("decay with offset", hard_decays):
        case = CASES[name]
        easy, easy_starts = case.simulate(COUNT)
        usual = fits(case, easy, easy_starts)
        row(name, "none", *(f"{one.warm:.2f} s" for one in usual), "", f"{usual[0].first:.1f} s")
        for trouble, rows, changed, own in batches(case, hard):
            if names and not any(word in trouble for word in names):
                continue
            y, starts, others = easy.copy(), easy_starts.copy(), np.ones(COUNT, bool)
            y[rows], starts[rows], others[rows] = changed, starts[rows] if own is None else own, 0
            found, ratios = fits(case, y, starts), []
            for one, other in zip(found, usual, strict=True):
                same = np.isclose(one.result.rss, other.result.rss, rtol=1e-6, atol=0)
                assert same[others].mean() > 0.9999, "the other datasets have changed"
                ratios.append(f"{one.warm / other.warm:.1f}x")
            ok = found[0].result.ok[rows].mean()
            row(name, trouble, *ratios, f"{ok:.0%}", f"{found[0].first:.1f} s")
