"""Ways to spare a large batch of curves some work, which only a plain call can take."""

from dataclasses import replace
from typing import Any

import numpy as np

from jaxfit.batch.job import Job
from jaxfit.batch.progress import Progress
from jaxfit.batch.rows import Rows
from jaxfit.batch.schedule import Solution
from jaxfit.solver.passes import PASSES
from jaxfit.solver.state import Pass, Stage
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
    solution.run(replace(job, description=hopeful), skip=set(PASSES) - {Pass.DIRECT})
    solution.state.next[solution.state.next == Pass.CAREFUL] = Pass.DIRECT


def _reuse_searches(job: Job, solution: Solution) -> None:
    """Search a few datasets, start the rest from what they found, and repeat for poor fits."""
    state, size = solution.state, len(job.data.extras["exemplars"])
    while True:
        waiting = np.flatnonzero((state.next == Pass.SEARCH) & (state.stage == Stage.UNSEARCHED))
        if len(waiting) <= 3 * size:
            return
        # Not evenly spaced, which could fall in step with the rows of an image.
        scouts = np.random.default_rng(0).choice(waiting, size, replace=False)
        solution.run(job, among=_mask(scouts, job))
        # What fitted noise is as good a start as any for more noise.
        found = scouts[(state.status[scouts] <= Status.AT_BOUND) | state.noise[scouts]]
        if (
            len(found) < 2
            or not _same_axis(job, found)
            or _borrowing_misleads(job, solution, found)
        ):
            return
        rest = np.setdiff1d(waiting, scouts, assume_unique=True)
        poor = _borrow(job, solution, rest, state.params[found])
        # A poor fit's own search begins afresh, so that it ends as it would alone.
        solution.restart(job, poor, Pass.SEARCH)
        if len(poor) > (1 - _WORTHWHILE) * len(rest):
            return


def _borrow(job: Job, solution: Solution, rows: np.ndarray, params: np.ndarray) -> np.ndarray:
    """Fit some rows from the best of other rows' parameters. Returns those left in doubt."""
    description: Any = job.description
    exemplars, nonlinear = job.data.extras["exemplars"], description.setting.structure.nonlinear
    exemplars[:] = np.resize(params[:, nonlinear], exemplars.shape)
    solution.restart(job, rows, Pass.GUESS)
    # What the fast pass cannot settle from a borrowed start is better started again.
    solution.run(job, _mask(rows, job), {Pass.SEARCH, Pass.CAREFUL} - {description.plan.descent})
    return rows[solution.state.next[rows] != Pass.DONE]


def _borrowing_misleads(job: Job, solution: Solution, scouts: np.ndarray) -> bool:
    """Whether a scout, started from the others, would settle for less than its search found.

    That happens where a model has two optima that both leave nothing but noise.
    """
    trial = Solution(job, Progress(job.count, show=False))
    for lenders, borrowers in ((scouts[::2], scouts[1::2]), (scouts[1::2], scouts[::2])):
        poor = _borrow(job, trial, borrowers, solution.state.params[lenders])
        settled = np.setdiff1d(borrowers, poor)
        settled = settled[~trial.state.noise[settled]]
        borrowed, searched = (one.report["objective"][settled] for one in (trial, solution))
        noise = np.abs(searched) / solution.report["n_obs"][settled]
        if (
            (borrowed > searched + 0.05 * noise) & (solution.report["r2"][settled] < 1 - 1e-6)
        ).any():
            return True
    return False


def _same_axis(job: Job, scouts: np.ndarray) -> bool:
    """Whether x has about one range in all the scouts, without which starts do not carry over."""
    description: Any = job.description
    x = job.data.points[description.setting.predictors[0]]
    if not isinstance(x, Rows):
        return True
    values = x.take(scouts).astype(float)
    short, long = np.quantile(np.nanmax(values, axis=1) - np.nanmin(values, axis=1), [0.1, 0.9])
    return bool(long < 10 * short)


def _mask(rows: np.ndarray, job: Job) -> np.ndarray:
    return np.bincount(rows, minlength=job.count) > 0
