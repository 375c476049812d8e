"""`--profile`: where a task's time goes, by looking at its stack a thousand times a second.

Time counts for the innermost of the user's functions, and so includes the libraries that it called.
"""

import dis
import os
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from types import CodeType, FrameType
from typing import Self

from peermr.job.tracebacks import is_users_code

CALL_THREADS = "peermr-call"  # how the names begin of the threads that run slow calls

_INTERVAL_SECONDS = 0.001
_RESUME = dis.opmap["RESUME"]


class Profiler:
    """Watches the thread that enters it, from that frame inwards, and the threads of slow calls."""

    def __init__(self) -> None:
        self._seconds: defaultdict[str, float] = defaultdict(float)
        self._ended = threading.Event()
        self._thread = threading.Thread(target=self._watch, name="peermr-profiler", daemon=True)

    def __enter__(self) -> Self:
        self._task_thread = threading.get_ident()
        self._outer_frames = set(_outwards(sys._getframe()))
        self._switch_seconds = sys.getswitchinterval()
        sys.setswitchinterval(_INTERVAL_SECONDS)
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def stop(self) -> dict[str, float]:
        """The seconds in each function."""
        self._ended.set()
        self._thread.join()
        sys.setswitchinterval(self._switch_seconds)
        return dict(self._seconds)

    def _watch(self) -> None:
        last = time.monotonic()
        while not self._ended.wait(_INTERVAL_SECONDS):
            frames, now = sys._current_frames(), time.monotonic()
            calls = [t.ident for t in threading.enumerate() if t.name.startswith(CALL_THREADS)]
            for thread in (self._task_thread, *calls):
                if name := self._function_in(frames.get(thread or 0)):
                    self._seconds[name] += now - last
            last = now

    def _function_in(self, innermost: FrameType | None) -> str | None:
        # A thread stops for us as a function begins or resumes. Until then, its caller ran.
        if innermost and innermost.f_code.co_code[innermost.f_lasti] == _RESUME:
            innermost = innermost.f_back
        for frame in _outwards(innermost):
            if frame in self._outer_frames:
                break
            if name := _name_of(frame.f_code):
                return name
        return None


def _name_of(code: CodeType) -> str | None:
    """None for a library's function, and for a comprehension, which is part of its function."""
    if not is_users_code(code.co_filename) or code.co_name.endswith(("comp>", "<genexpr>")):
        return None
    name = code.co_qualname.rpartition("<locals>.")[2]
    return f"{name} ({os.path.basename(code.co_filename)}:{code.co_firstlineno})"


def _outwards(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back
