"""One batch's bytes, on their way to its worker and back."""

import asyncio
import os
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from peermr.daemon.calls.pipes import WIDE_BYTES, NodePipes
from peermr.daemon.workers.channel import BatchRan
from peermr.daemon.workers.worker_process import WorkerProcess
from peermr_protocol import events, timing
from peermr_protocol.records.attempts import Failure
from peermr_protocol.records.calls import Batch

_MAX_PRINTED_BYTES = 1 << 20  # that wait for the client. Then the worker waits too
_MESSAGE_BYTES = timing.CALL_MESSAGE_BYTES

Feed = Callable[[events.Event], None]


class BatchPump:
    def __init__(self, batch: Batch, feed: Feed) -> None:
        self._batch = batch
        self._feed = feed
        self._loop = asyncio.get_running_loop()
        self.has_begun = False
        self._began_at = time.monotonic()
        self._connected: tuple[NodePipes, WorkerProcess] | None = None
        self._input: deque[tuple[memoryview, int | None]] = deque([(memoryview(batch.data), None)])
        self._awaits_room = self._awaits_output = False
        self._output = bytearray()
        self._printed = bytearray()
        self._kept: int | None = None  # to be told
        self._may_send = asyncio.Event()
        self._may_send.set()
        self._late: asyncio.TimerHandle | None = None
        self._next_look: asyncio.TimerHandle | None = None

    @property
    def _has_news(self) -> bool:
        return bool(self._output or self._printed or self._kept)

    def connect(self, pipes: NodePipes, worker: WorkerProcess) -> None:
        self._connected, self.has_begun, self._began_at = (pipes, worker), True, time.monotonic()
        if self._batch.calls > 1:
            pipes.give_tickets(self._batch.calls - 1)
            self._late = self._loop.call_later(self._batch.late_seconds, self._give_back, pipes)
        self._write_input()
        self._look_soon()

    def disconnect(self) -> None:
        assert self._connected is not None
        pipes, worker = self._connected
        self._stop_looking()
        worker.read_output()
        if self._late is not None:
            self._late.cancel()
            pipes.take_tickets()  # a client may have counted its calls wrongly
        if self._awaits_room:
            self._loop.remove_writer(pipes.input)
        self._read_output(pipes)
        self._connected = None

    async def finish(self, end: BatchRan | Failure) -> None:
        seconds = end.seconds if isinstance(end, BatchRan) else time.monotonic() - self._began_at
        failure = end if isinstance(end, Failure) else None
        while True:
            await self._may_send.wait()
            if max(len(self._output), len(self._printed)) <= _MESSAGE_BYTES:
                self._send(seconds, is_last=True, failure=failure)
                return
            self._send(seconds)

    def add_input(self, data: bytes, count: int | None) -> None:
        self._input.append((memoryview(data), count))
        if not self._awaits_room:
            self._write_input()

    def add_printed(self, data: bytes) -> None:
        self._printed += data
        if len(self._printed) >= _MAX_PRINTED_BYTES and self._connected is not None:
            self._connected[1].hold_output()
        self._look_soon()

    def pause(self, is_paused: bool) -> None:
        if is_paused:
            self._may_send.clear()
        else:
            self._may_send.set()
            self._loop.call_soon(self.send_output)

    def send_output(self) -> None:
        """Pass on what there is, and see to it that the rest follows."""
        if self._connected is None:
            return
        pipes, worker = self._connected
        self._stop_looking()
        if not self._may_send.is_set():
            return
        is_open = True
        if not (self._output or self._printed):
            is_open = self._read_output(pipes)
            worker.read_output()
            worker.flush_output()  # all that was printed before those results
        if self._has_news:
            self._look_soon()
            while self._may_send.is_set() and self._has_news:
                self._send(time.monotonic() - self._began_at)
        elif is_open:
            self._awaits_output = True
            self._loop.add_reader(pipes.output, self.send_output)

    def _send(
        self, seconds: float, *, is_last: bool = False, failure: Failure | None = None
    ) -> None:
        printed = _take(self._printed)
        data = b"" if self._printed else _take(self._output)
        kept, self._kept = self._kept, None
        self._feed(
            events.BatchOutput(self._batch.id, seconds, data, printed, kept, is_last, failure)
        )

    def _read_output(self, pipes: NodePipes) -> bool:
        """Read as much as the pipe can hold. False if the worker has closed it."""
        with suppress(BlockingIOError):
            for _ in range(3 * WIDE_BYTES // _MESSAGE_BYTES):
                self._output += (data := os.read(pipes.output, _MESSAGE_BYTES))
                if len(data) < _MESSAGE_BYTES:
                    return bool(data)
        return True

    def _write_input(self) -> None:
        if self._connected is None:
            return
        descriptor = self._connected[0].input
        while self._input:
            view, count = self._input.popleft()
            try:
                view = view[os.write(descriptor, view) :]
            except BlockingIOError:
                pass
            except ConnectionError:  # the worker has died
                self._input.clear()
                break
            if view:
                self._input.appendleft((view, count))
                break
            if count is not None:
                self._loop.call_soon(self._feed, events.BatchFed(self._batch.id, count))
        if self._awaits_room != bool(self._input):
            self._awaits_room = not self._awaits_room
            if self._awaits_room:
                self._loop.add_writer(descriptor, self._write_input)
            else:
                self._loop.remove_writer(descriptor)

    def _give_back(self, pipes: NodePipes) -> None:
        if taken := pipes.take_tickets():
            self._kept = self._batch.calls - taken
            self.send_output()

    def _look_soon(self) -> None:
        if self._next_look is None and self._connected is not None:
            self._next_look = self._loop.call_later(timing.LINGER_SECONDS, self.send_output)

    def _stop_looking(self) -> None:
        if self._next_look is not None:
            self._next_look.cancel()
            self._next_look = None
        if self._awaits_output and self._connected is not None:
            self._awaits_output = False
            self._loop.remove_reader(self._connected[0].output)


def _take(buffer: bytearray) -> bytes:
    taken = bytes(buffer[:_MESSAGE_BYTES])
    del buffer[:_MESSAGE_BYTES]
    return taken
