"""Noting the tasks of which loading the job again took a large share.

A job loads at the top of its file, and also later: in an `init` hook, or on first use. A thread
finds the later part by looking at the stacks now and then, which costs a record nothing.
"""

import math
import sys
import threading
import time
from collections import defaultdict
from traceback import walk_stack

from peermr.job.loading import LoadedJob
from peermr.job.variables.remembering import loading_lines
from peermr.notes import note

_INTERVAL_SECONDS = 0.02
_SLOW_SECONDS = 0.05
_LARGE_SHARE = 0.25


class SlowLoads:
    def __init__(self, loaded: LoadedJob) -> None:
        self._lines = loading_lines(loaded.job, loaded.params)
        self._seconds = defaultdict[str, float](float)  # in the running task, by what was loaded
        self._least_seconds = math.inf  # of all tasks, which says most on a busy machine
        self._stopped = threading.Event()
        self._thread: threading.Thread | None = None

    def start(self) -> None:
        self._seconds.clear()
        self._stopped.clear()
        if self._lines:
            self._thread = threading.Thread(target=self._look, args=[time.monotonic()], daemon=True)
            self._thread.start()

    def stop(self) -> None:
        self._stopped.set()
        if self._thread is not None:
            self._thread.join()
        self._least_seconds = min(self._least_seconds, sum(self._seconds.values()))

    def note(self, top_seconds: float, task_seconds: float) -> None:
        if top_seconds + self._least_seconds >= max(_LARGE_SHARE * task_seconds, _SLOW_SECONDS):
            is_later = self._least_seconds > top_seconds
            slowest = max(self._seconds, key=self._seconds.__getitem__) if is_later else None
            note("slow_loads", 1, slowest and f"`{slowest}`")

    def _look(self, before: float) -> None:
        while not self._stopped.wait(_INTERVAL_SECONDS):
            now = time.monotonic()
            if name := self._loading():
                self._seconds[name] += now - before
            before = now

    def _loading(self) -> str | None:
        frames = (each for top in sys._current_frames().values() for each in walk_stack(top))
        names = (self._lines.get((frame.f_code.co_filename, line)) for frame, line in frames)
        return next(filter(None, names), None)
