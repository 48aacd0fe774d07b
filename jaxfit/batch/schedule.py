"""Taking the datasets of a batch through their stages, from the host."""

import threading
from collections.abc import Callable

import numpy as np

from jaxfit.batch.host import foreseen_work
from jaxfit.batch.job import Advance, Job, weight_of
from jaxfit.batch.progress import Progress
from jaxfit.batch.rows import Rows, Selection
from jaxfit.batch.runner import run_chunks
from jaxfit.solver.driver import Marks, first_state, is_finished, solve
from jaxfit.solver.stages import Stage
from jaxfit.solver.state import Report, State


def solve_on_host(job: Job, progress: Progress) -> tuple[State, Report]:
    """The state and the report of each dataset, when its stages are done."""
    scheduler = _Scheduler(job, progress)
    solve(job.spec.strategy, scheduler)
    return scheduler.state, scheduler.report


class _Scheduler:
    """Gathers the datasets that need a stage, so that one which none needs costs nothing."""

    def __init__(self, job: Job, progress: Progress) -> None:
        start = np.array(job.start.take(slice(0, job.count)), job.start.row_dtype, order="C")
        self.state = first_state(job.spec.strategy, start, np)
        self.report: Report = {}
        self._job, self._progress, self._lock = job, progress, threading.Lock()
        self._foreseen = foreseen_work(job.spec, job.data, job.count * job.row_bytes)

    def run(self, stage: Stage, where: Marks) -> None:
        job, rows = self._job, np.flatnonzero(where(self.state))
        if not len(rows):
            return
        run_chunks(
            Advance(stage, job.spec),
            (job.data, State(*map(Rows, self.state))),
            self._in_order(rows),
            job.row_bytes,
            self._store,
            weight=weight_of(stage),
            foreseen=self._foreseen,
            alone=job.count == 1,
        )

    def repeat(self, steps: Callable[[], None], where: Marks) -> None:
        while where(self.state).any():
            steps()

    def _in_order(self, rows: np.ndarray) -> range | np.ndarray:
        """Those that have taken longest share the first tiles, as they may take longest again."""
        if len(rows) == self._job.count:
            return range(len(rows))
        return rows[np.argsort(-self.state.iterations[rows], kind="stable")]

    def _store(self, rows: Selection, result: tuple[State, Report]) -> None:
        state, report = result
        with self._lock:
            for name in report.keys() - self.report.keys():
                shape = (self._job.count, *report[name].shape[1:])
                self.report[name] = np.empty(shape, report[name].dtype)
        for whole, part in zip(self.state, state, strict=True):
            whole[rows] = part
        for name, part in report.items():
            self.report[name][rows] = part
        if self._progress.shown:
            self._progress.add(int(is_finished(self._job.spec.strategy, state).sum()))
