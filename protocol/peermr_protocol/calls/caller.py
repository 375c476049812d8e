"""A client's decisions about its calls: what to send, and what to send again."""

from collections import deque
from collections.abc import Callable, Iterable
from itertools import count, groupby
from operator import attrgetter

from peermr_protocol import timing
from peermr_protocol.batching import full_batch_size
from peermr_protocol.calls import frames
from peermr_protocol.calls.queue import CallQueue, Listener, Mishaps, QueuedCall, Setup
from peermr_protocol.calls.stream import StreamEnd
from peermr_protocol.records import calls as said
from peermr_protocol.records.attempts import Failure
from peermr_protocol.records.calls import InputBytes, OutputBytes
from peermr_protocol.records.messages import Message, Next, Status
from peermr_protocol.records.needs import lacked_memory, places, shortfall
from peermr_protocol.records.spec import ONE_SLOT, Needs
from peermr_protocol.records.status import NodeInfo


class _Line:
    """The calls that have the same needs. Those that wait for a GPU hold up no others."""

    def __init__(self, listener: Listener, needs: Needs, now: float) -> None:
        self.needs = needs
        self.queue = CallQueue(listener)
        self.flights = 0
        self.places = 0  # how many of its batches the cluster can hold at once
        self.nodes: frozenset[str] = frozenset()  # those that can be given its calls
        self.had_places_at = now


class _Flight:
    """A batch that is under way."""

    def __init__(self, id: str, line: _Line, calls: list[QueuedCall], window_bytes: int) -> None:
        self.id = id
        self.line = line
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

    @property
    def unfinished(self) -> list[QueuedCall]:
        return [*(call for call, _ in self.unfit), *self.calls]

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
    """One client's calls. After each use, its driver sends what `take_messages` gives."""

    def __init__(
        self, client: str, name: str, listener: Listener, error: Callable[[str], Exception]
    ) -> None:
        """`error` makes the exception of a call that cannot be run."""
        self._client = client
        self._name = name
        self._listener = listener
        self._error = error
        self._lines: dict[Needs, _Line] = {}
        self._flights: dict[str, _Flight] = {}
        self._numbers = count()
        self._outbox: list[Message] = []
        self._has_link = False
        self._is_wary = False  # a call may be killing nodes, so one batch is under way at a time
        self._coordinator: object = None
        self.nodes: list[NodeInfo] = []  # those that are alive
        self._hung: set[str] = set()
        self.slots = 0
        self.knows_nodes = False
        self._done = 0
        self._now = self._heard_at = self._pulse_at = 0.0
        self._sought_since = 0.0

    @property
    def has_calls(self) -> bool:
        return bool(self._flights) or any(line.queue for line in self._lines.values())

    @property
    def is_out_of_patience(self) -> bool:
        """Whether it has looked for a coordinator for long enough."""
        return self._now - self._sought_since > timing.CALLER_SEARCH_SECONDS

    @property
    def is_link_silent(self) -> bool:
        return self._has_link and self._now - self._heard_at > timing.CALLER_PATIENCE_SECONDS

    def places(self, needs: Needs) -> int:
        """How many such calls the cluster can run at once."""
        return self.slots if needs == ONE_SLOT else sum(places(node, needs) for node in self.nodes)

    def appetite(self, setup: Setup) -> int:
        """How many unfinished calls keep all slots busy."""
        slots = max(self.places(setup.needs), 1)
        return 4 * slots * full_batch_size(setup.seconds_each)

    def submit(self, calls: Iterable[QueuedCall]) -> None:
        for setup, own in groupby(calls, attrgetter("setup")):
            self._line(setup.needs).queue.add(own)

    def drop_unwanted(self) -> None:
        """Stop the batches whose calls are all wanted no more, those without a slot first."""
        for flight in reversed(list(self._flights.values())):
            self._drop_if_unwanted(flight)

    def fail_all(self, error: Callable[[], Exception]) -> None:
        for line in list(self._lines.values()):
            self._fail_line(line, error)

    def on_link(self, status: Status) -> None:
        """A new link is open, and this is its coordinator's first status."""
        self._has_link = True
        for line in self._lines.values():
            line.had_places_at = self._now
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
        """The link has closed, or a search for a coordinator begins anew."""
        self._has_link, self._sought_since = False, self._now

    def on_heard(self) -> None:
        self._heard_at = self._now

    def on_tick(self, seconds: float) -> None:
        """`seconds` have passed. A stall of this process does not count against the cluster."""
        self._now += min(seconds, timing.STALL_SECONDS)
        if self._has_link and self._now >= self._pulse_at:
            self._pulse_at = self._now + timing.HEARTBEAT_SECONDS
            sent = sum(len(flight.calls) for flight in self._flights.values())
            queued = sum(len(line.queue) for line in self._lines.values())
            self._outbox += [said.CallCounts(queued + sent, self._done), Next()]
        for line in list(self._lines.values()):
            self._check_places(line)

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
                case said.Lost():
                    self._on_lost(flight, message)

    def take_messages(self) -> list[Message]:
        for line in self._lines.values() if self._has_link else ():
            most = timing.BATCHES_PER_SLOT * line.places
            while line.queue and line.flights < most and not (self._is_wary and self._flights):
                if calls := line.queue.take_batch(line.places):
                    self._launch(line, calls)
        messages, self._outbox = self._outbox, []
        return messages if self._has_link else []

    def _on_status(self, status: Status) -> None:
        if status.settled:
            self.nodes = [node.info for node in status.nodes if node.alive and node.info]
            self._hung = {node.address for node in status.nodes if node.is_hung}
            self.slots, self.knows_nodes = sum(node.slots for node in self.nodes), True
            for line in self._lines.values():
                self._measure(line)

    def _line(self, needs: Needs) -> _Line:
        if needs not in self._lines:
            lines = self._lines.items()
            self._lines = {each: line for each, line in lines if line.queue or line.flights}
            self._lines[needs] = _Line(self._listener, needs, self._now)
            self._measure(self._lines[needs])
        return self._lines[needs]

    def _measure(self, line: _Line) -> None:
        line.places = self.places(line.needs)
        line.nodes = frozenset(n.address for n in self.nodes if places(n, line.needs)) - self._hung

    def _check_places(self, line: _Line) -> None:
        seconds = self._now - line.had_places_at
        if line.nodes or not (self._has_link and (line.queue or line.flights)):
            line.had_places_at = self._now
            return
        sound = [node for node in self.nodes if node.slots and node.address not in self._hung]
        if line.places and not sound:  # all disks hang, and may answer again
            line.had_places_at = self._now
        elif seconds > (timing.LARGE_NODE_SECONDS if self.slots else timing.GRACE_SECONDS):
            cause = self.slots and shortfall(sound or self.nodes, line.needs)
            text = cause or "no node of the cluster has a slot for the call"
            self._fail_line(line, lambda: self._error(text))

    def _fail_line(self, line: _Line, error: Callable[[], Exception]) -> None:
        for flight in reversed(list(self._flights.values())):
            if flight.line is line:
                self._drop(flight)
        for call in line.queue.take_all():
            self._fail(call, error())

    def _land(self, flight: _Flight) -> None:
        del self._flights[flight.id]
        flight.line.flights -= 1

    def _launch(self, line: _Line, calls: list[QueuedCall]) -> None:
        first, setup = calls[0], calls[0].setup
        self._is_wary = _is_suspect(first)
        # It may be only some of its calls that no node can run.
        if line.nodes <= setup.unfit or self._now > setup.unfit_until:
            setup.unfit = frozenset()
        avoid = setup.unfit
        if first.mishaps and first.mishaps.unfit:
            avoid = first.mishaps.unfit
            if line.nodes <= avoid:
                for call in calls:
                    self._give_up(call, _mishaps_of(call).refusal)
                return
        share = timing.CALLER_WINDOW_BYTES // (timing.BATCHES_PER_SLOT * self.slots)
        window_bytes = min(max(share, timing.CALL_MESSAGE_BYTES), timing.MAX_WINDOW_BYTES)
        id = f"{self._client}-{next(self._numbers)}"
        flight = self._flights[id] = _Flight(id, line, calls, window_bytes)
        line.flights += 1
        payloads = [call.payload for call in calls]
        flight.write([setup.id.encode(), setup.data if setup.is_new else b"", *payloads])
        setup.is_new = False
        late_seconds = 2 * len(calls) * (setup.seconds_each or 0.0) + timing.LATE_MARGIN_SECONDS
        data, nodes = flight.next_bytes(), tuple(sorted(avoid))
        limits = len(calls), late_seconds, window_bytes
        holds = line.needs, first.mishaps is not None and first.mishaps.runs_alone
        self._outbox.append(
            said.Batch(id, self._client, data, *limits, nodes, setup.libraries, *holds)
        )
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
                self._on_lost(flight, said.Lost(flight.id))
            return
        if message.printed:
            self._listener.on_printed(message.printed)
        self._on_frames(flight, flight.reader.read(message.data))
        if message.kept is not None:
            flight.setup.seconds_each = message.seconds / max(message.kept, 1)
            surplus = min(flight.answered + len(flight.calls) - message.kept, len(flight.calls))
            self._take_back(flight, [flight.calls.pop() for _ in range(surplus)][::-1])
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
        self._land(flight)
        calls, failure = flight.calls, end.failure or Failure("died", "its worker gave no result")
        if flight.answered:
            flight.setup.seconds_each = seconds / flight.answered
        if failure.blame == "node":
            flight.unfit += [(call, f"node {end.node}: {failure.message}") for call in calls]
        elif calls:
            suspect = calls.popleft()
            self._take_back(flight, list(calls))
            mishaps = _mishaps_of(suspect)
            mishaps.deaths += 1
            mishaps.kills += failure.was_killed
            mishaps.runs_alone |= lacked_memory(failure, mishaps.kills)
            if mishaps.deaths < timing.MAX_CALL_DEATHS:
                flight.line.queue.put_back([suspect])
            else:
                cause = f"the last time on node {end.node}: {failure.message}"
                cause += "; `task_memory=` declares what a call needs" * mishaps.runs_alone
                self._give_up(suspect, f"the call lost its worker {mishaps.deaths} times; {cause}")
        for call, refusal in flight.unfit:
            mishaps = _mishaps_of(call)
            mishaps.unfit, mishaps.refusal = mishaps.unfit | {end.node}, refusal
        if flight.unfit:
            flight.setup.unfit |= {end.node}
            flight.setup.unfit_until = self._now + timing.UNFIT_SECONDS
            flight.line.queue.put_back([call for call, _ in flight.unfit])

    def _on_lost(self, flight: _Flight, lost: said.Lost) -> None:
        self._land(flight)
        calls = flight.unfinished
        if not lost.may_have_run:
            flight.setup.seconds_each = None
            self._take_back(flight, calls)
            return
        for call in calls:
            _mishaps_of(call).losses += lost.may_be_the_cause and not flight.is_cut_off
            self._is_wary |= _is_suspect(call)
        if len(calls) == 1 and (losses := _mishaps_of(calls[0]).losses) >= timing.MAX_LOSSES:
            self._give_up(calls[0], f"the call lost its node {losses} times, and may be the cause")
        else:
            flight.line.queue.put_back(calls)

    def _take_back(self, flight: _Flight, calls: list[QueuedCall]) -> None:
        """Queue again the calls that a batch has not begun."""
        flight.line.queue.put_back(calls)
        if fresh := [call for call in calls if call.mishaps is None and call.is_wanted]:
            self._listener.on_back(fresh)

    def _drop_if_unwanted(self, flight: _Flight) -> None:
        if flight.calls and not any(call.is_wanted for call in flight.calls):
            self._drop(flight)

    def _drop(self, flight: _Flight) -> None:
        self._land(flight)
        self._outbox.append(said.DropBatch(flight.id))
        calls = flight.unfinished
        for call in calls:
            _mishaps_of(call)
        flight.line.queue.put_back(calls)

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
    return call.mishaps is not None and call.mishaps.losses >= timing.LOSSES_BEFORE_SUSPECT


def _mishaps_of(call: QueuedCall) -> Mishaps:
    call.mishaps = call.mishaps or Mishaps()
    return call.mishaps
