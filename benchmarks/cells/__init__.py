"""The cells of the matrix. Each module has `CELLS`: by name, functions that set one up."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import harness

LOOPED = 100


class Peer(NamedTuple):
    name: str
    call: Callable
    share: float = 1.0
    """The part of the job that the call does."""


def same_fits(fit, answers, **tolerances):
    """For a peer that gives the estimates of each dataset, or its estimates and errors."""
    harness.check(fit, *zip(*answers, strict=True), **tolerances)


class Cell(NamedTuple):
    ours: Callable
    peers: list[Peer]
    check: Callable = same_fits
    """Takes what `ours` and a peer return, and raises if they differ."""


def loop(name, fit_one, *batches, most=LOOPED):
    """A peer that takes one dataset at a time. It is timed on the first of them."""
    rows = list(zip(*(batch[:most] for batch in batches), strict=True))
    return Peer(name, lambda: [fit_one(*each) for each in rows], len(rows) / len(batches[0]))


def unbatched(batch):
    """One dataset is passed as users pass it, with no batch axis."""
    return batch[0] if len(batch) == 1 else batch


def at_counts(name, set_up, *counts):
    """The cells of one job for several numbers of datasets."""
    return {f"{name} × {count:,}": partial(set_up, count) for count in counts}
