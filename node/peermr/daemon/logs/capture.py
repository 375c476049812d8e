"""Turns what an attempt prints into its task log, within bounds.

The head of a log is written as it comes. Past that only the tail is kept, in memory, and it is
written when the attempt ends.
"""

import asyncio
import logging
import zlib
from collections import Counter
from pathlib import Path

from peermr.daemon.concurrency import Threads
from peermr.daemon.logs.task_logs import append_log, read_logs
from peermr.net.routes import LogPiece
from peermr_protocol.records.attempts import Attempt

log = logging.getLogger(__name__)

HEAD_BYTES = 256 << 10
TAIL_BYTES = 64 << 10
JOB_BYTES = 16 << 20  # on each node; failed attempts may add as much again
_FILE_BYTES = 4096  # what even the shortest file takes
_FAILURE_LINES = 10
_FAILURE_CHARACTERS = 2000
# A crash dump lists the user's frames first, and would otherwise end in ours alone.
_OUR_DUMP_LINES = (
    f'  File "{Path(__file__).parents[2]}/',
    '  File "<frozen runpy>"',
    "Extension modules: ",
)


class LogFolder:
    def __init__(self, path: Path, node: str | None) -> None:
        """`node` is this node's address if others may write to the same folder."""
        self._path = path
        self._writer = f"{zlib.crc32((node or '').encode()):08x}"
        self._thread = Threads(1)  # keeps appends in order, and a slow folder to itself
        self._pending: dict[Attempt, bytearray] = {}
        self._writing: asyncio.Future[None] | None = None
        self.job_bytes: Counter[str] = Counter()

    def append(self, attempt: Attempt, data: bytes) -> None:
        self.job_bytes[attempt.job] += len(data)
        self._pending.setdefault(attempt, bytearray()).extend(data)
        if self._writing is None:
            self._write_pending()

    async def read(self, job: str, task: str | None, cursors: dict[str, int]) -> list[LogPiece]:
        await self.flush()
        return await self._thread.run(read_logs, self._path, job, task, cursors, self._writer)

    async def flush(self) -> None:
        """Wait until all that was appended before is written."""
        for _ in range(2):  # what is being written, and then what waits behind it
            if self._writing is not None:
                await asyncio.wait([self._writing])

    def _write_pending(self, _: object = None) -> None:
        self._writing = None
        if self._pending:
            pending, self._pending = self._pending, {}
            self._writing = self._thread.run(self._write, pending)
            self._writing.add_done_callback(self._write_pending)

    def _write(self, pending: dict[Attempt, bytearray]) -> None:
        for attempt, data in pending.items():
            try:
                append_log(self._path, attempt, self._writer, bytes(data))
            except OSError as error:
                log.warning("lost part of the log of task %s: %s", attempt.task, error)


class AttemptLog:
    def __init__(self, folder: LogFolder, attempt: Attempt) -> None:
        self._folder = folder
        self._attempt = attempt
        self._tail = bytearray()
        self._size = 0
        self._head_size = 0

    def add(self, data: bytes) -> None:
        if not data:
            return
        if self._head_size == self._size and (job_room := self._job_room(JOB_BYTES)) > 0:
            head = data[: min(HEAD_BYTES - self._head_size, job_room)]
            self._append(head)
            self._head_size += len(head)
            if len(head) < len(data):
                self._append(b"\n[peermr: this log is too long to keep whole]\n")
        self._size += len(data)
        self._tail += data
        del self._tail[:-TAIL_BYTES]

    def close(self, *, failed: bool) -> None:
        unwritten = self._size - self._head_size
        if unwritten and self._job_room(2 * JOB_BYTES if failed else JOB_BYTES) > 0:
            if unwritten > TAIL_BYTES:
                self._append(b"[peermr: %d bytes left out]\n" % (unwritten - TAIL_BYTES))
            self._append(bytes(self._tail[-unwritten:]))

    def last_lines(self) -> str:
        printed = self._tail.decode(errors="replace").splitlines()
        lines = [line for line in printed if line and not line.startswith(_OUR_DUMP_LINES)]
        return "\n".join(lines[-_FAILURE_LINES:])[-_FAILURE_CHARACTERS:]

    def _job_room(self, limit_bytes: int) -> int:
        return limit_bytes - self._folder.job_bytes[self._attempt.job]

    def _append(self, data: bytes) -> None:
        if not self._head_size:
            self._folder.job_bytes[self._attempt.job] += _FILE_BYTES
        self._folder.append(self._attempt, data)
