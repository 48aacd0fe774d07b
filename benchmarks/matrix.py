"""Each feature, interface and size, beside the fastest peer for it.

`matrix:table:bootstrap` runs only the cells whose section or name has one of those words.
"""

import sys
import time
import traceback
import warnings

import numpy as np
from cells import features, inference, interfaces, limits, sizes
from harness import duration, header, rounded, row

ROUNDS, ROUND_SECONDS, ENOUGH_SECONDS = 5, 0.06, 2.0


def calls_for(seconds, call):
    """The time of each call, in as many as fill some seconds."""
    times = []
    while sum(times) <= seconds:
        began = time.perf_counter()
        call()
        times.append(time.perf_counter() - began)
    return times


def side_by_side(calls):
    """The median seconds of each call. They take turns, so that a slow spell hits them alike."""
    times = [[] for _ in calls]
    for _ in range(ROUNDS):
        for call, taken in zip(calls, times, strict=True):
            if sum(taken) < ENOUGH_SECONDS:
                taken += calls_for(ROUND_SECONDS, call)
    return [np.median(taken) for taken in times]


def race(cell):
    """A cell's columns, and how it loses, if it does."""
    began = time.perf_counter()
    answer = cell.ours()
    first = time.perf_counter() - began
    for peer in cell.peers:
        cell.check(answer, peer.call())
    del answer
    ours, *parts = side_by_side([cell.ours, *(peer.call for peer in cell.peers)])
    theirs, name = min(
        (part / peer.share, peer.name) for part, peer in zip(parts, cell.peers, strict=True)
    )
    columns = duration(ours), name, duration(theirs), f"{rounded(theirs / ours, 2)}x"
    loss = f"{ours / theirs:.1f} times as long as {name}" if ours > theirs else None
    return (*columns, duration(first)), loss


def hold(figures):
    """Likewise for figures that have a limit in place of a peer."""
    found = ", ".join(f"{rounded(value, 3)} {unit}" for value, unit in figures.values)
    over = any(value > figures.limit for value, _ in figures.values)
    return (found, figures.limit), f"{found}, over the limit of {figures.limit}" if over else None


RACE = race, ("jaxfit", "fastest peer", "its time", "jaxfit's speed", "first call")
# The limits come first: a new process begins with the peak memory of this one.
SECTIONS = {
    "limits": (limits.CELLS, hold, ("measured", "at most")),
    "interfaces": (interfaces.CELLS, *RACE),
    "sizes": (sizes.CELLS, *RACE),
    "features": (features.CELLS, *RACE),
    "inference": (inference.CELLS, *RACE),
}


def main(*parts):
    warnings.simplefilter("ignore", RuntimeWarning)  # The peers overflow on their way.
    losses, failures = {}, []
    for section, (cells, measure, columns) in SECTIONS.items():
        names = [name for name in cells if any(p in f"{section} {name}" for p in parts or [""])]
        if names:
            header(section, *columns)
        for name in names:
            try:
                figures, losses[name] = measure(cells[name]())
            except Exception:  # Whatever it is, the other cells are still worth having.
                traceback.print_exc()
                failures.append(name)
                figures = ["FAILED"] + [""] * (len(columns) - 1)
            row(name, *figures)
        if names:
            print()
    if not losses and not failures:
        sys.exit(f"no cell has any of {parts} in its name")
    lost = [f"- {name}: {loss}" for name, loss in losses.items() if loss]
    print(f"jaxfit loses {len(lost)} of {len(losses)} cells.\n", *lost, sep="\n")
    if failures:
        sys.exit(f"failed: {'; '.join(failures)}")
