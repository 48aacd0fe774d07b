"""Ways to spare a large batch of curves some work, which only a plain call can take."""

from dataclasses import replace
from typing import Any

import numpy as np

from jaxfit.batch.rows import Rows
from jaxfit.batch.schedule import Job, Solution
from jaxfit.solver.passes import PASSES, Pass
from jaxfit.solver.status import Status

# Datasets searched in a round. Their solutions are the candidates for all the others, which are
# cheap to try if they share x and costly if not.
SCOUTS = {True: 128, False: 32}
# Reuse goes on for as long as it settles this share of the datasets that are left.
_WORTHWHILE = 0.1


def run_curves(job: Job, solution: Solution) -> None:
    """Take a batch of curves through its passes."""
    description: Any = job.description
    shared = not any(isinstance(a, Rows) for name, a in job.data.points.items() if name != "y")
    if description.direct and shared and not description.setting.y_power:
        _share_factorization(job, solution)
    elif "exemplars" in job.data.extras:
        _reuse_searches(job, solution)
    solution.run(job)


def _share_factorization(job: Job, solution: Solution) -> None:
    """Solve as if no y were missing, so that one QR serves all; then again for the NaN results."""
    description: Any = job.description
    hopeful = replace(description, setting=replace(description.setting, complete=True))
    solution.run(job._replace(description=hopeful), skip=set(PASSES) - {Pass.DIRECT})
    solution.state.next[solution.state.next == Pass.CAREFUL] = Pass.DIRECT


def _reuse_searches(job: Job, solution: Solution) -> None:
    """Search a few datasets, start the rest from what they found, and repeat for poor fits."""
    state, exemplars = solution.state, job.data.extras["exemplars"]
    nonlinear = list(job.description.setting.structure.nonlinear)  # type: ignore[attr-defined]
    while len(
        waiting := np.flatnonzero((state.next == Pass.SEARCH) & (state.searches == 0))
    ) > 3 * len(exemplars):
        # Not evenly spaced, which could fall in step with the rows of an image.
        scouts = np.random.default_rng(0).choice(waiting, len(exemplars), replace=False)
        solution.run(job, among=np.bincount(scouts, minlength=job.count) > 0)
        found = scouts[state.status[scouts] <= Status.AT_BOUND]
        if not len(found):
            return
        exemplars[:] = state.params[np.resize(found, len(exemplars))][:, nonlinear]
        rest = np.setdiff1d(waiting, scouts, assume_unique=True)
        solution.restart(job, rest, Pass.GUESS)
        # What the fast pass cannot settle from a borrowed start is better started again.
        skipped = {Pass.SEARCH, Pass.CAREFUL} - {job.description.plan.descent}
        solution.run(job, skip=skipped)
        poor = rest[state.next[rest] != Pass.DONE]
        # A poor fit's own search begins afresh, so that it ends as it would alone.
        solution.restart(job, poor, Pass.SEARCH)
        if len(poor) > (1 - _WORTHWHILE) * len(rest):
            return
