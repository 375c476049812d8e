"""What a call tells its client before it ends: its stderr, and reports on a bundle."""

import functools
import io
import os
import threading
from collections.abc import Callable
from typing import Any

from peermr.engine.calls.forms import STDERR

Tell = Callable[[bytes], None]


class Teller(io.RawIOBase):
    """The way to the running call's client. As a file, it is the stderr that Python code sees.

    A worker has one pipe for all of its output, and the client writes that to its stdout.
    """

    name = "<stderr>"

    def __init__(self) -> None:
        self.tell_client: Tell | None = None
        self.lock = threading.RLock()  # so that the call cannot end while another thread tells
        self._pid = os.getpid()

    def send(self, data: bytes) -> bool:
        if os.getpid() != self._pid:
            return False
        with self.lock:
            if self.tell_client is not None:
                self.tell_client(data)
            return self.tell_client is not None

    def write(self, data: Any) -> int:
        return len(data) if self.send(STDERR + data) else os.write(self.fileno(), data)

    def fileno(self) -> int:
        return 2

    def writable(self) -> bool:
        return True

    def close(self) -> None:
        """Stay open for later calls, whatever one does to `sys.stderr`."""

    def as_text(self) -> io.TextIOWrapper:
        return io.TextIOWrapper(self, "utf-8", "backslashreplace", line_buffering=True)


@functools.cache
def workers_teller() -> Teller:
    """The worker's one teller, since a log handler keeps the stderr that it found."""
    return Teller()
