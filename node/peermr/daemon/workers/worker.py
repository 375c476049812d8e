"""A worker process: it runs one client's programs, one after another, as its node sends them."""

import os
import socket
import sys

import msgspec

from peermr.daemon.calls.batch_loop import BatchLoop
from peermr.daemon.data.data_folder import DataFolder
from peermr.daemon.workers.channel import (
    Begin,
    End,
    RunBatch,
    ToWorker,
    Unloaded,
    WorkerOrder,
    mark,
)
from peermr.daemon.workers.job_attempts import JobAttempts
from peermr.daemon.workers.seat import Seat
from peermr.engine.versions import count_later_imports
from peermr.formats.compression import codec_in

# Both prepare what they need at their first use, which takes milliseconds. Done here, in the fork
# server, that is not repeated in every worker.
msgspec.msgpack.Decoder(ToWorker)
codec_in(b"")
count_later_imports()


class Worker:
    def __init__(self, channel: socket.socket, folder: DataFolder) -> None:
        self._seat = Seat(channel, folder)
        self._pid = os.getpid()
        self._output = os.dup(1)  # users' code may point 1 elsewhere
        self._job: JobAttempts | None = None
        self._batches = BatchLoop(self._seat, channel, self._finish)

    def serve(self) -> None:
        """Do what the node says, until a program leaves the process unfit for another."""
        while True:
            match self._seat.receive():
                case Begin() as begin:
                    self._begin(begin)
                case WorkerOrder() as work:
                    assert self._job is not None
                    self._job.run(work, self._answer, self._mark)
                case RunBatch():
                    self._answer(self._batches.run())
                case End():
                    self._job = None
                    if not self._seat.end():
                        return
                    self._answer(Unloaded())

    def _begin(self, begin: Begin) -> None:
        if self._job is not None:
            self._job.take_job(begin)
            return
        self._seat.begin(begin)
        if begin.spec is not None:
            self._job = JobAttempts(begin.spec, self._seat)
            self._seat.until_program_ends.callback(self._job.close)
            if begin.origin is not None:
                self._job.load_ahead(begin.origin)

    def _answer(self, answer: object) -> None:
        self._finish()
        self._seat.send(answer)

    def _mark(self, attempt_id: str) -> None:
        self._finish()
        os.write(self._output, mark(attempt_id))

    def _finish(self) -> None:
        """Flush what users' code printed, before its result is sent."""
        if os.getpid() != self._pid:  # it must not answer for this worker, or take its next task
            raise RuntimeError("a process that users' code forked did not end with os._exit")
        flush_output()


def flush_output() -> None:
    """Get what the task printed into its log before the node hears that it ended."""
    for stream in (sys.stdout, sys.stderr):
        # User code may have closed or replaced either.
        try:  # noqa: SIM105 (`suppress` would cost more than a light call)
            stream.flush()
        except (OSError, ValueError, AttributeError):
            pass
