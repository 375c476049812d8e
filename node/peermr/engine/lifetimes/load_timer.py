"""Timing what a task loads after the top of its file has run, such as a cached model."""

import sys
import threading
import time
from collections import defaultdict
from collections.abc import Mapping
from traceback import walk_stack

_INTERVAL_SECONDS = 0.02


class LoadTimer:
    """Looks at the threads' stacks now and then, which costs a record nothing.

    `lines` says what is loaded at each file and line.
    """

    def __init__(self, lines: Mapping[tuple[str, int], str]) -> None:
        self._lines = lines
        self._seconds = defaultdict[str, float](float)
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._look, args=[time.monotonic()], daemon=True)
        if lines:
            self._thread.start()

    def stop(self) -> Mapping[str, float]:
        """The seconds that each thing took to load."""
        self._stopped.set()
        if self._lines:
            self._thread.join()
        return self._seconds

    def _look(self, before: float) -> None:
        while not self._stopped.wait(_INTERVAL_SECONDS):
            now = time.monotonic()
            frames = (each for top in sys._current_frames().values() for each in walk_stack(top))
            names = (self._lines.get((frame.f_code.co_filename, line)) for frame, line in frames)
            if name := next(filter(None, names), None):
                self._seconds[name] += now - before
            del frames, names  # they hold the task's local variables
            before = now
