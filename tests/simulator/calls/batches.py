"""One life of a machine's batches: fake calls behind the real frames, tickets and pauses."""

import math

from peermr_protocol import events, timing
from peermr_protocol.calls import frames
from peermr_protocol.records.attempts import Failure
from tests.simulator.clock import sleep, this_thread
from tests.simulator.stores.environments import NO_INDEX

UNFIT = b"a package is missing"
START_SECONDS = 0.005  # of a client's first batch on a machine
_YIELD_SECONDS = 0.002  # quick calls share a step of the clock
_FOR_EVER_SECONDS = 1e6


class SimulatedBatches:
    def __init__(self, machine):
        self.machine = machine
        self.running = {}  # by id
        self.setups = set()

    def perform(self, effect):
        if isinstance(effect, events.StartBatch):
            self.running[effect.batch.id] = _Run(self, effect.batch)
            self.machine.world.referee.check_slots(self.machine)
        elif run := self.running.get(effect.batch):
            match effect:
                case events.FeedBatch(_, data, count):
                    run.add_input(data, count)
                case events.PauseBatch(_, is_paused):
                    run.is_paused = is_paused
                    run.look_in(0.0)
                case events.KillBatch():
                    self.running.pop(effect.batch).thread.cancel()


class _Run:
    def __init__(self, batches, batch):
        self._batches, self.batch = batches, batch
        self._machine = machine = batches.machine
        self._clock, self._node = machine.world.clock, machine.process
        self._began_at = self._clock.now
        self._input = bytearray(batch.data)
        self._output, self._printed = bytearray(), bytearray()
        self._tickets = batch.calls - 1
        self._kept = self._failure = self._waiter = None
        self._look_at = math.inf
        self.is_paused = self._has_ended = False
        self.thread = machine.worker.process.spawn(self._work)
        self._node.after(batch.late_seconds, self._give_back)

    # In the node

    def add_input(self, data, count):
        self._input += data
        self._wake()
        if count is not None:
            self._node.after(0.0, self._machine.feed, events.BatchFed(self.batch.id, count))

    def look_in(self, seconds):
        if self._clock.now + seconds < self._look_at:
            self._look_at = self._clock.now + seconds
            self._node.after(seconds, self._send)

    def _give_back(self):
        if self._tickets and not self._has_ended:
            self._kept, self._tickets = self.batch.calls - self._tickets, 0
            self._send()

    def _send(self):
        self._look_at, id, size = math.inf, self.batch.id, timing.CALL_MESSAGE_BYTES
        while id in self._batches.running and not self.is_paused:
            if not (self._output or self._printed or self._kept or self._has_ended):
                break
            data, printed, kept = bytes(self._output[:size]), bytes(self._printed), self._kept
            del self._output[:size]
            self._printed, self._kept = bytearray(), None
            if is_last := self._has_ended and not self._output:
                del self._batches.running[id]
            seconds, failure = self._clock.now - self._began_at, self._failure if is_last else None
            self._machine.feed(
                events.BatchOutput(id, seconds, data, printed, kept, is_last, failure)
            )
        self._wake()

    def _wake(self):
        if self._waiter:
            self._waiter.wake()

    # In the worker

    def _wait_until(self, condition):
        while not condition():
            self._waiter = this_thread()
            sleep(_FOR_EVER_SECONDS)
            self._waiter = None

    def _read(self, size):
        self._wait_until(lambda: len(self._input) >= size)
        data = bytes(self._input[:size])
        del self._input[:size]
        return data

    def _write(self, kind, data):
        self._output += frames.FRAME_HEAD.pack(kind, len(data)) + data
        is_full = len(self._output) > timing.CALL_MESSAGE_BYTES
        self.look_in(0.0 if is_full or kind == frames.WANTS_SETUP else timing.LINGER_SECONDS)
        self._wait_until(lambda: len(self._output) <= timing.CALL_MESSAGE_BYTES)

    def _work(self):
        setup, data, *payloads = frames.read_list(self._read)
        if self.batch.packages not in (None, *self._machine.folder.environments):
            assert self._machine.builds.has_failed, "a batch comes before its build"
            for payload in payloads:
                self._call_of(payload).refusals.add(self._machine)
            self._failure, self._has_ended = Failure("node", NO_INDEX), True
            self.look_in(0.0)
            return
        assert len(payloads) == self.batch.calls
        if setup not in self._batches.setups:
            if not data:
                self._write(frames.WANTS_SETUP, b"")
                (data,) = frames.read_list(self._read)
            assert data.startswith(setup), "a worker got another setup"
            self._machine.await_disk()
            self._batches.setups.add(setup)
            sleep(START_SECONDS)
        self._owed_seconds = 0.0
        while self._call(payloads.pop(0)) and self._tickets:
            self._tickets -= 1
        sleep(self._owed_seconds)
        self._has_ended = True
        self.look_in(0.0)

    def _call_of(self, payload):
        return self._machine.world.calls[payload[: payload.index(b".") + 1]]

    def _call(self, payload):
        """Returns whether the worker lives."""
        call = self._call_of(payload)
        assert payload == call.payload, f"the arguments of {call} changed on their way"
        if call.needs_package and self._machine.lacks_package:
            call.refusals.add(self._machine)
            self._write(frames.UNFIT, UNFIT)
            return True
        call.on_begun(self._machine)
        if call.prints:
            self._printed += call.name + b"\n"
            self.look_in(timing.LINGER_SECONDS)
        self._owed_seconds += call.seconds * self._machine.slowness
        if self._owed_seconds >= _YIELD_SECONDS:
            sleep(self._owed_seconds)
            self._owed_seconds = 0.0
        if call.kills_node:
            self._machine.world.after(0.0, self._machine.crash_and_restart)
            sleep(_FOR_EVER_SECONDS)
        if call.deaths < call.kills_workers:
            call.deaths += 1
            self._failure = Failure(
                "died", "the worker was killed", lacked_memory=call.lacks_memory
            )
            return False
        self._write(frames.RESULT, call.result)
        return True
