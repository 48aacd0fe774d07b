"""A progress bar for long work."""

import sys
import threading
import time
from typing import Any

_DELAY_SECONDS = 2.0


class Progress:
    """Counts finished datasets, and shows them once the work has lasted a while.

    `show=None` shows the bar only to a person: in a terminal or a notebook.
    """

    def __init__(self, total: int, show: bool | None) -> None:
        self._total, self._done = total, 0
        self._bar: Any = None
        self._lock = threading.Lock()
        self._show = show or (show is None and total > 1 and _is_watched())
        self._due = time.monotonic() + (0 if show else _DELAY_SECONDS)

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._show = False
            if self._bar is not None:
                self._bar.close()

    def add(self, count: int) -> None:
        with self._lock:
            self._done += count
            if not self._show or time.monotonic() < self._due:
                return
            if self._bar is None:
                from tqdm import tqdm  # Imported late: most calls never need it.

                self._bar = tqdm(total=self._total, initial=self._done, unit=" fits", leave=False)
            self._bar.update(self._done - self._bar.n)


def _is_watched() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
