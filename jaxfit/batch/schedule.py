"""Taking every dataset of a batch through the passes that it needs."""

import threading
from collections.abc import Collection

import jax
import numpy as np

from jaxfit.batch.job import Advance, Job, first_state, pass_bytes
from jaxfit.batch.progress import Progress
from jaxfit.batch.rows import Rows, Selection, only_row
from jaxfit.batch.runner import on_device, run_chunks
from jaxfit.batch.single import single_for
from jaxfit.batch.tiles import devices
from jaxfit.solver.passes import PASSES
from jaxfit.solver.state import Pass, Report, State
from jaxfit.solver.status import Status


class Solution:
    """The states and reports of a batch on the host, filled in as its passes run."""

    def __init__(self, job: Job, progress: Progress) -> None:
        self.state = _host_state(job, slice(0, job.count))
        self.report: Report = {}
        self._progress, self._lock = progress, threading.Lock()

    def run(self, job: Job, among: np.ndarray | None = None, skip: Collection[Pass] = ()) -> None:
        """Run passes, on all rows or those of a mask, until only skipped ones are asked for."""
        if job.count == 1:
            if among is None or among[0]:
                self._run_single(job, skip)
            return
        passes = [which for which in PASSES if which not in skip]
        while True:
            # Earliest first, so that each later pass finds all its datasets waiting.
            asked = (self.state.next == which.value for which in passes)
            for which, mask in zip(passes, asked, strict=True):
                rows = np.flatnonzero(mask if among is None else mask & among)
                if len(rows):
                    self._run_pass(job, which, self._in_order(rows))
                    break
            else:
                return

    def restart(self, job: Job, rows: np.ndarray, first: Pass) -> None:
        """Forget all that was done for some rows."""
        for whole, part in zip(self.state, _host_state(job, rows), strict=True):
            whole[rows] = part
        self.state.next[rows] = first

    def settle(
        self, rows: slice, done: np.ndarray, status: Status, params: np.ndarray, report: Report
    ) -> None:
        """Record fits that were made outside the passes, for those of some rows that are `done`."""
        state = State(*(whole[rows] for whole in self.state))
        state.status[done], state.iterations[done], state.next[done] = status, 1, Pass.DONE
        self._store(rows, (state._replace(params=params), report))

    def _in_order(self, rows: np.ndarray) -> range | np.ndarray:
        """Those that have taken longest share the first tiles, as they may take longest again."""
        if len(rows) == len(self.state.next):
            return range(len(rows))
        return rows[np.argsort(-self.state.iterations[rows], kind="stable")]

    def _run_pass(self, job: Job, which: Pass, rows: range | np.ndarray) -> None:
        function = Advance(which, job.description)
        arguments = job.data, State(*map(Rows, self.state))
        work = pass_bytes(job.description.plan, which, job.row_bytes)
        run_chunks(function, arguments, rows, work, self._store)

    def _run_single(self, job: Job, skip: Collection[Pass]) -> None:
        if int(self.state.next[0]) in (Pass.DONE, *skip):
            return
        device, state = devices(job.row_bytes)[0], State(*(array[0] for array in self.state))
        data = jax.tree.map(lambda leaf: on_device(only_row(leaf), device), job.data)
        single = single_for(job.description, data, state, device)
        solved = single.run(data, single.pack(state), skip)
        self._store(slice(1), jax.tree.map(lambda array: array[None], solved))

    def _store(self, rows: Selection, result: tuple[State, Report]) -> None:
        state, report = result
        with self._lock:
            for name in report.keys() - self.report.keys():
                shape = (len(self.state.next), *report[name].shape[1:])
                self.report[name] = np.empty(shape, report[name].dtype)
        for whole, part in zip(self.state, state, strict=True):
            whole[rows] = part
        for name, part in report.items():
            self.report[name][rows] = part
        self._progress.add(int((state.next == Pass.DONE.value).sum()))


def _host_state(job: Job, rows: Selection) -> State:
    start = np.array(job.start.take(rows), job.start.row_dtype, order="C")
    return first_state(job.description.plan, start, np)
