"""The node's own log, for its operator."""

import logging
import os
import queue
import threading
from contextlib import suppress

from peermr.daemon.config import NodeConfig

_FILE_BYTES = 8 << 20
_QUEUED_LINES = 1000
_FLUSH_SECONDS = 1.0
_STDERR = 2


def start_log(config: NodeConfig) -> None:
    handler: logging.Handler
    if config.log_file is None:
        handler = _StderrHandler()
    else:
        from logging.handlers import RotatingFileHandler

        handler = RotatingFileHandler(config.log_file, maxBytes=_FILE_BYTES, backupCount=1)
    layout = "%(asctime)s.%(msecs)03d %(levelname)-7s %(message)s"
    handler.setFormatter(_OperatorFormat(layout, "%Y-%m-%d %H:%M:%S"))
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    # Ours alone: at debug level, other libraries log credentials.
    logging.getLogger("peermr").setLevel(config.log_level.upper())


class _OperatorFormat(logging.Formatter):
    """Job names and peers' words get into messages, and must not steer a terminal."""

    def formatMessage(self, record: logging.LogRecord) -> str:
        line = super().formatMessage(record)
        return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line)


class _StderrHandler(logging.Handler):
    """Writes in a thread, so that a full pipe or a paused terminal cannot freeze the node."""

    def __init__(self) -> None:
        super().__init__()
        self._lines: queue.Queue[str] = queue.Queue(_QUEUED_LINES)
        self._dropped = 0
        self._writer = threading.Thread(target=self._write, daemon=True)

    def emit(self, record: logging.LogRecord) -> None:
        if self._writer.ident is None:  # only now: the heap is set up before any thread starts
            self._writer.start()
        gap = f"[{self._dropped} lines left out: stderr was not read]\n" if self._dropped else ""
        try:
            self._lines.put_nowait(f"{gap}{self.format(record)}\n")
            self._dropped = 0
        except queue.Full:
            self._dropped += 1

    def flush(self) -> None:
        """`logging` calls this at exit."""
        written = self._lines.all_tasks_done  # as in `Queue.join`, which has no timeout
        with written:
            written.wait_for(lambda: not self._lines.unfinished_tasks, _FLUSH_SECONDS)

    def _write(self) -> None:
        while True:
            data = self._lines.get().encode(errors="backslashreplace")
            # Past `sys.stderr`, whose lock a blocked thread would still hold at exit.
            with suppress(OSError):
                while data:
                    data = data[os.write(_STDERR, data) :]
            self._lines.task_done()
