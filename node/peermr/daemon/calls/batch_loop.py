"""A worker's side of a batch: it runs the calls in order, for as long as it gets tickets."""

import socket
import time
from collections.abc import Callable
from functools import cached_property, partial
from typing import TYPE_CHECKING

from peermr.daemon.calls.pipes import WorkerPipes
from peermr.daemon.workers.channel import BatchRan, PipeFilled, WantsPipes
from peermr.daemon.workers.seat import Seat
from peermr.errors import Unfit
from peermr_protocol.calls import frames

if TYPE_CHECKING:
    from peermr.engine.calls.runner import CallRunner


class BatchLoop:
    def __init__(self, seat: Seat, channel: socket.socket, after_call: Callable[[], None]) -> None:
        self._seat = seat
        self._channel = channel
        self._after_call = after_call
        self._runner: CallRunner | None = None

    @cached_property
    def _pipes(self) -> WorkerPipes:
        self._seat.send(WantsPipes())
        return WorkerPipes(self._channel, partial(self._seat.send, PipeFilled()))

    def run(self) -> BatchRan:
        pipes = self._pipes
        setup, data, *payloads = frames.read_list(pipes.read)
        run, tell = self._set_up(setup.decode(), data).run, partial(pipes.write, frames.TOLD)
        payloads.reverse()
        began_at = time.perf_counter()
        while True:
            try:
                kind, outcome = frames.RESULT, run(payloads.pop(), tell)
            except Unfit as unfit:
                kind, outcome = frames.UNFIT, unfit.outcome
            self._after_call()
            pipes.write(kind, outcome)
            if not (payloads and pipes.take_ticket()):
                return BatchRan(time.perf_counter() - began_at)

    def _set_up(self, setup: str, data: bytes) -> "CallRunner":
        seat = self._seat
        if self._runner is None:
            from peermr.engine.calls.runner import CallRunner  # which jobs need not wait for

            self._runner = CallRunner(seat.scratch, seat.slot, seat.environment)
            seat.until_program_ends.callback(self._close)
        if self._runner.has(setup):
            self._runner.use(setup, None)
            return self._runner
        if not data:
            self._pipes.write(frames.WANTS_SETUP, b"")
            seat.send(PipeFilled())
            (data,) = frames.read_list(self._pipes.read)
        self._runner.use(setup, data)
        return self._runner

    def _close(self) -> None:
        runner, self._runner = self._runner, None
        if runner is not None:
            runner.close()
