"""A client's decisions about its calls: what to send, and what to send again."""

from collections import deque
from collections.abc import Callable, Iterable
from itertools import count

from peermr_protocol import timing
from peermr_protocol.batching import full_batch_size
from peermr_protocol.calls import frames
from peermr_protocol.calls.queue import CallQueue, Listener, Mishaps, QueuedCall, Setup
from peermr_protocol.calls.stream import StreamEnd
from peermr_protocol.records import calls as said
from peermr_protocol.records.attempts import Failure
from peermr_protocol.records.calls import InputBytes, OutputBytes
from peermr_protocol.records.messages import Message, Next, Status


class _Flight:
    """A batch that is under way."""

    def __init__(self, id: str, calls: list[QueuedCall], window_bytes: int) -> None:
        self.id = id
        self.setup = calls[0].setup
        self.calls = deque(calls)  # those without an answer; the first is the one that runs
        self.answered = 0
        self.is_cut_off = False  # by a break of the client's link, which its coordinator outlived
        self.unfit: list[tuple[QueuedCall, bytes | str]] = []
        self.stream: StreamEnd[InputBytes] = StreamEnd(window_bytes)
        self.reader = frames.FrameReader()
        self._unsent: deque[memoryview] = deque()

    @property
    def has_unsent(self) -> bool:
        return bool(self._unsent)

    def write(self, strings: list[bytes]) -> None:
        strings = [frames.list_head(strings), *strings]
        if sum(map(len, strings)) <= 2 * timing.MAX_BATCH_BYTES:  # a large one is not copied
            strings = [b"".join(strings)]
        self._unsent.extend(memoryview(string) for string in strings if string)

    def next_bytes(self) -> bytes:
        view = self._unsent.popleft()
        if len(view) > timing.CALL_MESSAGE_BYTES:
            self._unsent.appendleft(view[timing.CALL_MESSAGE_BYTES :])
        return bytes(view[: timing.CALL_MESSAGE_BYTES])


class Caller:
    """After each use, whoever drives it sends what `take_messages` gives."""

    def __init__(
        self, client: str, name: str, listener: Listener, error: Callable[[str], Exception]
    ) -> None:
        """`error` makes the exception of a call that cannot be run."""
        self._client = client
        self._name = name
        self._listener = listener
        self._error = error
        self._queue = CallQueue(listener)
        self._flights: dict[str, _Flight] = {}
        self._numbers = count()
        self._outbox: list[Message] = []
        self._has_link = False
        self._is_wary = False  # a call may be killing nodes, so one batch is under way at a time
        self._coordinator: object = None
        self._nodes: frozenset[str] = frozenset()  # those that can be given calls
        self.slots = 0
        self.knows_nodes = False
        self._done = 0
        self._now = self._heard_at = self._pulse_at = 0.0
        self._had_slots_at = self._sought_since = 0.0

    @property
    def has_calls(self) -> bool:
        return bool(self._queue or self._flights)

    @property
    def is_out_of_patience(self) -> bool:
        """Whether it has looked for a coordinator for long enough."""
        return self._now - self._sought_since > timing.CALLER_SEARCH_SECONDS

    @property
    def is_link_silent(self) -> bool:
        return self._has_link and self._now - self._heard_at > timing.CALLER_PATIENCE_SECONDS

    def appetite(self, setup: Setup) -> int:
        """How many unfinished calls keep all slots busy."""
        return 4 * max(self.slots, 1) * full_batch_size(setup.seconds_each, timing.MAX_BATCH_CALLS)

    def submit(self, calls: Iterable[QueuedCall]) -> None:
        self._queue.add(calls)

    def drop_unwanted(self) -> None:
        """Stop the batches whose calls are all wanted no more, those without a slot first."""
        for flight in reversed(list(self._flights.values())):
            self._drop_if_unwanted(flight)

    def fail_all(self, error: Callable[[], Exception]) -> None:
        for flight in reversed(list(self._flights.values())):
            self._drop(flight)
        for call in self._queue.take_all():
            self._fail(call, error())

    def on_link(self, status: Status) -> None:
        """There is a new link, on which a coordinator has sent this."""
        self._has_link, self._had_slots_at = True, self._now
        coordinator = (
            status.ballot,
            [n.info for n in status.nodes if n.address == status.ballot.node],
        )
        for flight in self._flights.values():
            flight.is_cut_off = coordinator == self._coordinator
        self._coordinator = coordinator
        self._outbox = [said.Attach(self._client, self._name, tuple(self._flights))]
        self._pulse_at = self._now
        self.on_message(status)

    def on_link_lost(self) -> None:
        """Also when a search begins anew."""
        self._has_link, self._sought_since = False, self._now

    def on_heard(self) -> None:
        self._heard_at = self._now

    def on_tick(self, seconds: float) -> None:
        """`seconds` have passed. A stall of this process does not count against the cluster."""
        self._now += min(seconds, timing.STALL_SECONDS)
        if self._has_link and self._now >= self._pulse_at:
            self._pulse_at = self._now + timing.HEARTBEAT_SECONDS
            sent = sum(len(flight.calls) for flight in self._flights.values())
            self._outbox += [said.CallCounts(len(self._queue) + sent, self._done), Next()]
        if self.slots or not (self._has_link and self.has_calls):
            self._had_slots_at = self._now
        elif self._now - self._had_slots_at > timing.GRACE_SECONDS:
            self.fail_all(lambda: self._error("no node of the cluster has a slot for the call"))

    def on_message(self, message: Message) -> None:
        self._heard_at = self._now
        if isinstance(message, Status):
            self._on_status(message)
        elif isinstance(message, said.ToCaller) and (flight := self._flights.get(message.batch)):
            match message:
                case OutputBytes():
                    self._on_bytes(flight, message)
                case said.InputTaken(_, taken):
                    flight.stream.on_taken(taken)
                    self._send_bytes(flight)
                case said.Resume():
                    flight.is_cut_off = False
                    self._answer(flight)
                    self._outbox += flight.stream.untaken
                case said.Lost(_, may_have_run):
                    self._on_lost(flight, may_have_run=may_have_run)

    def take_messages(self) -> list[Message]:
        most = timing.BATCHES_PER_SLOT * self.slots if self._has_link else 0
        while self._queue and len(self._flights) < (min(most, 1) if self._is_wary else most):
            if calls := self._queue.take_batch(self.slots):
                self._launch(calls)
        messages, self._outbox = self._outbox, []
        return messages if self._has_link else []

    def _on_status(self, status: Status) -> None:
        if status.settled:
            slots = [(node, node.info.slots) for node in status.nodes if node.alive and node.info]
            self._nodes = frozenset(node.address for node, n in slots if n and not node.is_hung)
            self.slots, self.knows_nodes = sum(n for _, n in slots), True

    def _launch(self, calls: list[QueuedCall]) -> None:
        first, setup = calls[0], calls[0].setup
        self._is_wary = _is_suspect(first)
        # It may be only some of its calls that no node can run.
        if self._nodes <= setup.unfit or self._now > setup.unfit_until:
            setup.unfit = frozenset()
        avoid = setup.unfit
        if first.record and first.record.unfit:
            avoid = first.record.unfit
            if self._nodes <= avoid:
                for call in calls:
                    self._give_up(call, _record(call).refusal)
                return
        share = timing.CALLER_WINDOW_BYTES // (timing.BATCHES_PER_SLOT * self.slots)
        window_bytes = min(max(share, timing.CALL_MESSAGE_BYTES), timing.MAX_WINDOW_BYTES)
        id = f"{self._client}-{next(self._numbers)}"
        flight = self._flights[id] = _Flight(id, calls, window_bytes)
        payloads = [call.payload for call in calls]
        flight.write([setup.id.encode(), setup.data if setup.is_new else b"", *payloads])
        setup.is_new = False
        late_seconds = 2 * len(calls) * (setup.seconds_each or 0.0) + timing.LATE_MARGIN_SECONDS
        data, nodes = flight.next_bytes(), tuple(sorted(avoid))
        limits = len(calls), late_seconds, window_bytes
        self._outbox.append(said.Batch(id, self._client, data, *limits, nodes, setup.libraries))
        self._send_bytes(flight)

    def _send_bytes(self, flight: _Flight) -> None:
        while flight.has_unsent and flight.stream.has_room:
            message = InputBytes(flight.id, flight.stream.sent, flight.next_bytes())
            flight.stream.on_sent(message)
            self._outbox.append(message)

    def _answer(self, flight: _Flight) -> None:
        self._outbox.append(said.OutputTaken(flight.id, flight.stream.received))

    def _on_bytes(self, flight: _Flight, message: OutputBytes) -> None:
        if not flight.stream.receive(message):
            if message.end:  # the node has forgotten what is missing
                self._on_lost(flight, may_have_run=True)
            return
        if message.printed:
            self._listener.on_printed(message.printed)
        self._on_frames(flight, flight.reader.read(message.data))
        if message.kept is not None:
            flight.setup.seconds_each = message.seconds / max(message.kept, 1)
            surplus = min(flight.answered + len(flight.calls) - message.kept, len(flight.calls))
            self._take_back([flight.calls.pop() for _ in range(surplus)][::-1])
        if message.end:
            self._on_end(flight, message.end, message.seconds)
            return
        if flight.stream.owes_answer():
            self._answer(flight)
        self._drop_if_unwanted(flight)

    def _on_frames(self, flight: _Flight, found: list[tuple[int, bytes]]) -> None:
        calls, results = flight.calls, []
        flight.answered += len(calls)
        for kind, data in found:
            if not calls:  # users' code has written to the worker's pipe
                break
            if kind == frames.RESULT:
                if (call := calls.popleft()).is_wanted:
                    results.append((call, data))
            elif kind == frames.UNFIT:
                flight.unfit.append((calls.popleft(), data))
            elif kind == frames.WANTS_SETUP:
                flight.write([flight.setup.data])
                self._send_bytes(flight)
            elif calls[0].is_wanted:
                self._listener.on_told(calls[0], data)
        flight.answered -= len(calls)
        if results:
            self._done += len(results)
            self._listener.on_results(results)

    def _on_end(self, flight: _Flight, end: said.BatchEnd, seconds: float) -> None:
        del self._flights[flight.id]
        calls, failure = flight.calls, end.failure or Failure("died", "its worker gave no result")
        if flight.answered:
            flight.setup.seconds_each = seconds / flight.answered
        if failure.blame == "node":
            flight.unfit += [(call, f"node {end.node}: {failure.message}") for call in calls]
        elif calls:
            suspect = calls.popleft()
            self._take_back(list(calls))
            record = _record(suspect)
            record.deaths += 1
            if record.deaths < timing.MAX_CALL_DEATHS:
                self._queue.put_back([suspect])
            else:
                cause = f"the last time on node {end.node}: {failure.message}"
                self._give_up(suspect, f"the call lost its worker {record.deaths} times; {cause}")
        for call, refusal in flight.unfit:
            record = _record(call)
            record.unfit, record.refusal = record.unfit | {end.node}, refusal
        if flight.unfit:
            flight.setup.unfit |= {end.node}
            flight.setup.unfit_until = self._now + timing.UNFIT_SECONDS
            self._queue.put_back([call for call, _ in flight.unfit])

    def _on_lost(self, flight: _Flight, *, may_have_run: bool) -> None:
        del self._flights[flight.id]
        calls = [*(call for call, _ in flight.unfit), *flight.calls]
        if not may_have_run:
            flight.setup.seconds_each = None
            self._take_back(calls)
            return
        for call in calls:
            _record(call).losses += not flight.is_cut_off
            self._is_wary |= _is_suspect(call)
        if len(calls) == 1 and (losses := _record(calls[0]).losses) >= timing.MAX_LOSSES:
            self._give_up(calls[0], f"the call lost its node {losses} times, and may be the cause")
        else:
            self._queue.put_back(calls)

    def _take_back(self, calls: list[QueuedCall]) -> None:
        """These have not begun in the batch that had them."""
        self._queue.put_back(calls)
        if fresh := [call for call in calls if call.record is None and call.is_wanted]:
            self._listener.on_back(fresh)

    def _drop_if_unwanted(self, flight: _Flight) -> None:
        if flight.calls and not any(call.is_wanted for call in flight.calls):
            self._drop(flight)

    def _drop(self, flight: _Flight) -> None:
        del self._flights[flight.id]
        self._outbox.append(said.DropBatch(flight.id))
        calls = [*(call for call, _ in flight.unfit), *flight.calls]
        for call in calls:
            _record(call)
        self._queue.put_back(calls)

    def _give_up(self, call: QueuedCall, refusal: bytes | str) -> None:
        if isinstance(refusal, str):
            self._fail(call, self._error(refusal))
        elif call.is_wanted:
            self._done += 1
            self._listener.on_results([(call, refusal)])

    def _fail(self, call: QueuedCall, error: Exception) -> None:
        if call.is_wanted:
            self._done += 1
            self._listener.on_failed(call, error)


def _is_suspect(call: QueuedCall) -> bool:
    return call.record is not None and call.record.losses >= timing.LOSSES_BEFORE_SUSPECT


def _record(call: QueuedCall) -> Mishaps:
    call.record = call.record or Mishaps()
    return call.record
