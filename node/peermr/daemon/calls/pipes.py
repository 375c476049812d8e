"""The three pipes that carry batches between a node and one of its workers.

input      a batch's bytes from its client (`peermr_protocol/calls/frames.py`)
output     its bytes for the client. A result is written the moment it is ready, but the node
           reads only now and then, so a quick call costs two system calls and wakes nobody.
tickets    one byte for each call but the first. The worker reads one before it begins a call,
           and the node takes the rest of a late batch back by reading them itself. So no call
           is both begun and given back, and a call that holds the GIL cannot be in the way.
"""

import os
import select
import socket
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress

from peermr_protocol import timing
from peermr_protocol.calls.frames import FRAME_HEAD

WIDE_BYTES = 256 << 10  # that the input or the output holds. Linux may double it
_COPIED_BYTES = 16 << 10  # a longer result is not joined to its head


class NodePipes:
    def __init__(self) -> None:
        with ExitStack() as opened:
            their_input, self.input = _wide_pipe(opened)
            self.output, their_output = _wide_pipe(opened)
            self._tickets, self._new_tickets = _pipe(opened)
            opened.pop_all()
        for descriptor in (self.input, self.output, their_output, self._tickets):
            os.set_blocking(descriptor, False)
        self._theirs = [their_input, their_output]

    def hand_over(self, send: Callable[[list[int]], None]) -> None:
        send([*self._theirs, self._tickets])
        while self._theirs:
            os.close(self._theirs.pop())

    def give_tickets(self, count: int) -> None:
        os.write(self._new_tickets, bytes(count))

    def take_tickets(self) -> int:
        with suppress(BlockingIOError):
            return len(os.read(self._tickets, timing.MAX_BATCH_CALLS))
        return 0

    def close(self) -> None:
        for descriptor in (
            self.input,
            self.output,
            self._tickets,
            self._new_tickets,
            *self._theirs,
        ):
            os.close(descriptor)


class WorkerPipes:
    def __init__(self, channel: socket.socket, on_full: Callable[[], None]) -> None:
        _, descriptors, _, _ = socket.recv_fds(channel, 1, 3)
        for descriptor in descriptors:
            os.set_inheritable(descriptor, False)
        incoming, self._output, self._tickets = descriptors
        self._input = open(incoming, "rb")  # noqa: SIM115 (for good)
        self._on_full = on_full
        self._writable = select.poll()
        self._writable.register(self._output, select.POLLOUT)
        self._writing = threading.Lock()

    def read(self, size: int) -> bytes:
        data = self._input.read(size)
        if len(data) < size:
            os._exit(0)  # the node is gone, or done with this worker
        return data

    def take_ticket(self) -> bool:
        try:
            return bool(os.read(self._tickets, 1))
        except BlockingIOError:
            return False

    def write(self, kind: int, data: bytes) -> None:
        """Write one frame. Any thread may."""
        head = FRAME_HEAD.pack(kind, len(data))
        with self._writing:
            if len(data) < _COPIED_BYTES:
                self._write(head + data)
            else:
                self._write(head)
                self._write(data)

    def _write(self, data: bytes | memoryview) -> None:
        while True:
            try:
                written = os.write(self._output, data)
            except BlockingIOError:
                written = 0
            if written == len(data):
                return
            data = memoryview(data)[written:]
            self._on_full()
            self._writable.poll()


def _wide_pipe(opened: ExitStack) -> tuple[int, int]:
    """A pair of sockets, since a user may have only a few pipes that hold more than 64 KiB."""
    reading, writing = map(opened.enter_context, socket.socketpair())
    writing.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, WIDE_BYTES)
    ends = reading.detach(), writing.detach()
    for end in ends:
        opened.callback(os.close, end)
    return ends


def _pipe(opened: ExitStack) -> tuple[int, int]:
    ends = os.pipe()
    for end in ends:
        opened.callback(os.close, end)
    return ends
