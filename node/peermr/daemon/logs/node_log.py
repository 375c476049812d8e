"""The node's own log, for its operator."""

import logging
import os
import queue
import threading
from contextlib import suppress
from logging.handlers import QueueHandler, RotatingFileHandler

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


class _StderrHandler(QueueHandler):
    """Writes in a thread, so that a full pipe or a paused terminal cannot freeze the node.

    `QueueListener` would not do as that thread: it waits for stderr without a limit at exit.
    """

    def __init__(self) -> None:
        self._records: queue.Queue[logging.LogRecord] = queue.Queue(_QUEUED_LINES)
        super().__init__(self._records)
        self._dropped = 0
        threading.Thread(target=self._write, daemon=True).start()

    def enqueue(self, record: logging.LogRecord) -> None:
        if self._dropped:
            record.msg = f"[{self._dropped} lines left out: stderr was not read]\n{record.msg}"
        try:
            super().enqueue(record)
            self._dropped = 0
        except queue.Full:
            self._dropped += 1

    def flush(self) -> None:
        """`logging` calls this at exit."""
        written = self._records.all_tasks_done  # as in `Queue.join`, which has no timeout
        with written:
            written.wait_for(lambda: not self._records.unfinished_tasks, _FLUSH_SECONDS)

    def _write(self) -> None:
        while True:
            data = f"{self._records.get().msg}\n".encode(errors="backslashreplace")
            # Past `sys.stderr`, whose lock a blocked thread would still hold at exit.
            with suppress(OSError):
                while data:
                    data = data[os.write(_STDERR, data) :]
            self._records.task_done()
