"""What a program finds in its worker: the channel to the node, a slot and a folder."""

import os
import select
import socket
import threading
from collections import deque
from contextlib import ExitStack
from pathlib import Path

from peermr.daemon.data.data_folder import DataFolder, remove
from peermr.daemon.workers.channel import LENGTH, Begin, Borrow, Lent, StartOver, ToWorker, frame
from peermr.engine.warm import origins
from peermr.engine.warm.process import WarmProcess
from peermr.errors import BlockUnavailable, InputError
from peermr.job.environment import Environment
from peermr.job.sharing.stored import GONE, forget_freed, read_from_node
from peermr_protocol import wire
from peermr_protocol.records.spec import JobSpec

_TIDY_SECONDS = 0.5


class Seat:
    def __init__(self, channel: socket.socket, folder: DataFolder) -> None:
        self.folder = folder
        self.slot = 0
        self.scratch = Path()
        """Its folder. All programs get the same path, since a `per_worker` result may hold it."""
        self.environment: Environment = {}
        self.until_program_ends = ExitStack()
        self._spec: JobSpec | None = None
        self._process: WarmProcess | None = None
        self._channel = channel
        self._readable = select.poll()
        self._readable.register(channel, select.POLLIN)
        self._early: deque[ToWorker] = deque()  # came while a block was awaited
        self._reading = threading.Lock()  # a task's threads may borrow too
        self._writing = threading.Lock()
        # A job may fork while the gauge's thread is writing.
        os.register_at_fork(after_in_child=lambda: setattr(self, "_writing", threading.Lock()))
        read_from_node(folder.blocks, self._fetch)

    def begin(self, begin: Begin) -> None:
        self.slot, self.environment = begin.slot, begin.environment
        self._spec = begin.spec
        self.scratch = self.folder.workers / begin.scratch
        if begin.spec is None or begin.spec.client:
            self._process = self._process or WarmProcess(self._start_over)
            self._process.begin(begin.environment)

    def end(self) -> bool:
        """Unload the program. Returns whether the process is fit for another."""
        self.until_program_ends.close()
        remove(self.scratch)
        origins.take_away()
        return self._process is not None and self._process.end()

    def send(self, record: object) -> None:
        data = frame(record)
        with self._writing:
            self._channel.sendall(data)

    def has_message(self, within_seconds: float = 0.0) -> bool:
        return bool(self._early or self._readable.poll(within_seconds * 1000))

    def receive(self) -> ToWorker:
        """The node's next message. While it waits, it frees what memory it can."""
        while self._process is not None and not self.has_message(_TIDY_SECONDS):
            keeps_values = forget_freed()
            self._process.collect()
            if not keeps_values:
                break
        with self._reading:
            return self._early.popleft() if self._early else self._read_message()

    def borrow(self, block: str, *, to_map: bool = False) -> bytes:
        with self._reading:
            self.send(Borrow(block, to_map))
            while not isinstance(answer := self._read_message(), Lent):
                self._early.append(answer)
        if answer.data is None:
            raise BlockUnavailable(f"no node could supply block {block}")
        return answer.data

    def _fetch(self, block: str) -> None:
        try:
            self.borrow(block, to_map=True)
        except BlockUnavailable:
            if self._spec is None or block in self._spec.shared:
                raise
            raise InputError(GONE) from None  # it came in an input, and nobody will send it again

    def _start_over(self) -> None:
        self.send(StartOver())
        os._exit(0)

    def _read_message(self) -> ToWorker:
        message: ToWorker = wire.unpack(
            self._read(*LENGTH.unpack(self._read(LENGTH.size))), ToWorker
        )
        return message

    def _read(self, size: int) -> bytes:
        pieces = []
        while size:
            pieces.append(piece := self._channel.recv(size, socket.MSG_WAITALL))
            if not piece:
                os._exit(0)  # the node is gone, or done with this worker
            size -= len(piece)
        return b"".join(pieces)
