"""Printed summaries and warnings."""

from collections.abc import Sequence

import numpy as np

from jaxfit.inputs.text import printable
from jaxfit.report.statuses import Advice, meaning, tally
from jaxfit.report.summaries import Summary
from jaxfit.solver.status import Status


def as_text(summary: Summary) -> str:
    """Lines for a terminal, with no control character of the caller's."""
    verdicts = [f"{v.head}: {v.words}" if v.words else v.head for v in summary.verdicts]
    foot = [f"  {line}" for line in summary.foot]
    table = _table([list(map(printable, row)) for row in summary.table])
    return "\n".join(map(printable, [summary.head, *verdicts, *table, *foot]))


def failures(status: np.ndarray, advice: Advice) -> str:
    """A count of the fits that are not ok, by status."""
    counts = tally(status, Status.UNIDENTIFIED)
    lines = [f"{kind.name}: {meaning(kind, advice)}" for kind in counts]
    if np.ndim(status) == 0:
        return f"1 of 1 fits is not ok. {lines[0]}."
    total = f"{sum(counts.values()):,} of {np.size(status):,} fits are not ok; see fit.status."
    return "\n  ".join([total, *map("{:,} {}".format, counts.values(), lines)])


def lost_replicates(status: np.ndarray, datasets: int, remedy: str) -> str:
    """The warning for the datasets, a row each, that have lost enough replicates to bias them."""
    lost = (status > Status.AT_BOUND).mean(axis=-1)
    counts = ", ".join(f"{n:,} {k.name}" for k, n in tally(status, Status.UNIDENTIFIED).items())
    where = f"in {len(lost):,} of {datasets:,} datasets, up to " if datasets > 1 else ""
    return (
        f"{where}{lost.max():.1%} of the replicates are not ok ({counts}). They are "
        f"left out, which biases errors and intervals. Use {remedy}."
    )


def _table(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  " + "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])])
        for row in rows
    ]
