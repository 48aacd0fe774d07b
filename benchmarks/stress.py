"""A million troublesome datasets for every model and family, and how many ok fits are wrong.

An ok fit is wrong if its objective is not what NumPy and scipy make of its estimates, if it is `OK`
with an estimate or error that is not finite, or if an independent multistart finds a better regular
optimum. A difference counts from 0.005 in log-likelihood, a tenth of a standard error, plus what
rounding could make. A regular optimum is one at which a descent settles with every parameter
determined. So a spike of unbounded likelihood is none, nor is a peak that narrows onto one point;
ok fits that only such a limit beats have a column of their own.

Parts are `curves`, `complete`, `censored`, or a model or family, as in stress:censored:gev. A
number is the size of each batch, and a folder (with a /) takes the data of the wrong fits.
"""

import multiprocessing
import warnings
import zlib
from pathlib import Path

import numpy as np
import stress_curves
import stress_samples
from harness import header, row
from peers import PEERS
from stress_models import CURVES

import jaxfit as jf

# Datasets in a batch, of which a censored one has a quarter, and the ok fits that are checked.
SIZE, CHECKED = 16_000, 500
MATERIAL = 0.005
# Seconds without an answer, after which a batch has hung or crashed.
PATIENCE = 1800
GROUPS = {"curves": CURVES, "complete": PEERS, "censored": PEERS}


def generate(group, name, size, rng):
    if group == "curves":
        return stress_curves.generate(name, rng, size)
    censored = group == "censored"
    return stress_samples.generate(name, rng, size // 4 if censored else size, censored)


def take(arrays, rows):
    return {name: array[rows] for name, array in arrays.items()}


def stress(batch):
    """The troubles of a batch, and which datasets are ok, checked, wrong, or beaten by a limit."""
    group, name, size, folder = batch
    kind = stress_curves if group == "curves" else stress_samples
    rng = np.random.default_rng(zlib.crc32(f"{group} {name}".encode()))
    with np.errstate(all="ignore"):
        data = generate(group, name, size, rng)
    with warnings.catch_warnings(action="error"):
        warnings.simplefilter("ignore", jf.FitWarning)
        fit = kind.fit(name, data)
    rows, flags = np.flatnonzero(fit.ok)[:CHECKED], np.zeros((3, len(fit.ok)), bool)
    with warnings.catch_warnings(action="ignore"):
        error, gains, regular = kind.judge(name, take(data, rows), fit[rows], rng)
    finite = np.isfinite([*fit.params.values(), *fit.stderr.values()]).all(axis=0)
    broken = (fit.status == jf.Status.OK) & ~finite
    checked, wrong, limited = flags
    checked[rows] = True
    wrong[rows] = ~(np.abs(error) < MATERIAL) | ((gains > MATERIAL) & regular).any(axis=1)
    limited[rows] = (gains > MATERIAL).any(axis=1) & ~wrong[rows]
    # This takes no multistart, so every fit is held to it.
    checked |= broken
    wrong |= broken
    if folder and wrong.any():
        np.savez(Path(folder) / f"{group} {name.replace('/', ':')}", **take(data, wrong))
    return data["trouble"], np.vstack([fit.ok, flags])


def tally(label, trouble, flags):
    ok, *counts = flags.sum(axis=1)
    row(
        label,
        trouble,
        f"{flags.shape[1]:,}",
        f"{ok / flags.shape[1]:.1%}",
        *map("{:,}".format, counts),
    )


def report(results):
    header("fits", "trouble", "datasets", "ok", "checked", "wrong", "beaten by a limit")
    for label, groups in (("curves", ["curves"]), ("families", ["complete", "censored"])):
        if own := [result for (group, *_), result in results.items() if group in groups]:
            troubles, flags = map(np.hstack, zip(*own, strict=True))
            for trouble in dict.fromkeys(troubles):
                tally(label, trouble, flags[:, troubles == trouble])
    tally("all", "", np.hstack([flags for _, flags in results.values()]))
    print()
    for (group, name, *_), (troubles, (_, _, wrong, _)) in results.items():
        if wrong.any():
            kinds = zip(*np.unique(troubles[wrong], return_counts=True), strict=True)
            print(f"- {group}, `{name}`:", "; ".join(f"{n} with {kind}" for kind, n in kinds))


def main(*names):
    size = next((int(name) for name in names if name.isdigit()), SIZE)
    folder = next((name for name in names if "/" in name and name not in CURVES), None)
    models = {name for name in names if name != folder and not name.isdigit()} - GROUPS.keys()
    if unknown := models - CURVES.keys() - PEERS.keys():
        raise SystemExit(f"stress has no part {unknown.pop()!r}")
    if folder:
        Path(folder).mkdir(parents=True, exist_ok=True)
    batches = [
        (group, name, size, folder)
        for group in [group for group in GROUPS if group in names] or GROUPS
        for name in GROUPS[group]
        if name in models or not models
    ]
    # Most of the time is tracing and compiling, which only processes can share out.
    with multiprocessing.get_context("spawn").Pool(maxtasksperchild=8) as pool:
        pending = {batch: pool.apply_async(stress, [batch]) for batch in batches}
        report({batch: result.get(PATIENCE) for batch, result in pending.items()})
