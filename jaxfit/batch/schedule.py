"""Taking the datasets of a batch through their stages, from the host."""

import threading
from collections.abc import Callable

import jax
import numpy as np

from jaxfit.batch.host import foreseen_work
from jaxfit.batch.job import Advance, Job, first_states, weight_of
from jaxfit.batch.packing import Packed
from jaxfit.batch.progress import Progress
from jaxfit.batch.rows import Rows, Selection
from jaxfit.batch.runner import run_chunks
from jaxfit.solver.driver import Marks, solve
from jaxfit.solver.stages import Stage
from jaxfit.solver.state import Report, State


def solve_on_host(job: Job, progress: Progress) -> tuple[State, Report]:
    """The state and the report of each dataset, when its stages are done."""
    scheduler = _Scheduler(job, progress)
    solve(job.spec.strategy, scheduler)
    return scheduler.state, scheduler.report.rows()


class _Scheduler:
    """Gathers the datasets that need a stage, so that one which none needs costs nothing."""

    def __init__(self, job: Job, progress: Progress) -> None:
        start = np.asarray(job.start.take(slice(0, job.count)), job.start.row_dtype)
        self._states = first_states(start, job.spec.strategy)
        self.state: State = self._states.rows()
        self.report = Packed((), {})
        """Empty until a stage has given one."""
        self._job, self._progress, self._lock = job, progress, threading.Lock()
        self._unfinished = job.count
        self._stages: set[Stage] = set()
        self._foreseen = foreseen_work(job.spec, job.data, job.count * job.row_bytes)

    def run(self, stage: Stage, where: Marks) -> None:
        if not self._unfinished:
            return
        job, (rows,) = self._job, where(self.state).nonzero()
        if not len(rows):
            return
        run_chunks(
            Advance(stage, job.spec),
            (job.data, jax.tree.map(Rows, self._states)),
            self._in_order(rows),
            job.row_bytes,
            self._store,
            weight=weight_of(stage, job.width),
            foreseen=0 if stage in self._stages else self._foreseen,
            alone=job.count == 1,
            light=job.spec.strategy.light,
        )
        self._stages.add(stage)
        self._unfinished = job.count - int(np.count_nonzero(self.state.finished))

    def repeat(self, steps: Callable[[], None], where: Marks) -> None:
        while self._unfinished and np.count_nonzero(where(self.state)):
            steps()

    def _in_order(self, rows: np.ndarray) -> range | np.ndarray:
        """Those that have taken longest share the first tiles, as they may take longest again."""
        if len(rows) == self._job.count:
            return range(len(rows))
        return rows[np.argsort(-self.state.iterations[rows], kind="stable")]

    def _store(self, rows: Selection, result: tuple[Packed, Packed]) -> None:
        (states, report), count = result, self._job.count
        pairs = [(self._states, states)]
        if report.arrays:
            with self._lock:
                if not self.report.arrays:
                    self.report = jax.tree.map(
                        lambda a: np.empty((count, a.shape[1]), a.dtype), report
                    )
            pairs.append((self.report, report))
        for whole, part in pairs:
            for name, array in part.arrays.items():
                whole.arrays[name][rows] = array
        self._progress.add(int(np.count_nonzero(self.state.finished[rows])))
