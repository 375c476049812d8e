"""A worker process: it runs one client's programs, one after another, as its node sends them."""

import os
import socket
import sys
from contextlib import suppress

import msgspec

from peermr.daemon.data.data_folder import DataFolder
from peermr.daemon.workers.channel import Begin, End, ToWorker, Unloaded, WorkerOrder
from peermr.daemon.workers.job_attempts import JobAttempts
from peermr.daemon.workers.seat import Seat
from peermr.formats.compression import codec_in

# Both prepare what they need at their first use, which takes milliseconds. Done here, in the fork
# server, that is not repeated in every worker.
msgspec.msgpack.Decoder(ToWorker)
codec_in(b"")


class Worker:
    def __init__(self, channel: socket.socket, folder: DataFolder, number: int) -> None:
        self._seat = Seat(channel, folder)
        self._pid = os.getpid()
        self._job: JobAttempts | None = None

    def serve(self) -> None:
        """Returns if a program has left the process unfit for another."""
        while True:
            match self._seat.receive():
                case Begin() as begin:
                    self._begin(begin)
                case WorkerOrder() as work:
                    assert self._job is not None
                    self._answer(self._job.run(work))
                case End():
                    self._job = None
                    if not self._seat.end():
                        return
                    self._answer(Unloaded())

    def _begin(self, begin: Begin) -> None:
        self._seat.begin(begin)
        if begin.spec is not None:
            self._job = JobAttempts(begin.spec, self._seat)
            self._seat.until_program_ends.callback(self._job.close)

    def _answer(self, answer: object) -> None:
        if os.getpid() != self._pid:  # it must not answer for this worker, or take its next task
            raise RuntimeError("a process that the job forked did not end with os._exit")
        flush_output()
        self._seat.send(answer)


def flush_output() -> None:
    """Get what the task printed into its log before the node hears that it ended."""
    for stream in (sys.stdout, sys.stderr):
        # User code may have closed or replaced either.
        with suppress(OSError, ValueError, AttributeError):
            stream.flush()
