"""A client that makes calls: the real Caller, and the invariants of what it tells its program."""

from dataclasses import dataclass, field
from hashlib import shake_128

from peermr.errors import CallFailed, ClusterUnreachable
from peermr_protocol import timing
from peermr_protocol.calls.caller import Caller
from peermr_protocol.calls.queue import QueuedCall, Setup
from peermr_protocol.records import messages
from peermr_protocol.records.calls import Detach
from peermr_protocol.records.spec import ONE_SLOT, Code, Needs
from tests.simulator.calls.batches import UNFIT
from tests.simulator.clock import Process
from tests.simulator.stores.environments import packages

_DIAL_SECONDS = 0.1
_WATCH = messages.Watch(nodes_only=True)


@dataclass(eq=False, repr=False)
class FakeCall:
    """What a call does, and what became of it."""

    seconds: float = 1e-5
    payload_bytes: int = 0
    result_bytes: int = 0
    kills_workers: float = 0  # this many times
    lacks_memory: bool = False  # which is how it does that
    kills_node: bool = False
    needs_package: bool = False
    prints: bool = False

    name: bytes = b""
    needs: Needs = ONE_SLOT
    state: str = "waiting"  # or "left", "cancelled", "abandoned", "done", "unfit", "failed"
    runs: list = field(default_factory=list)  # each a time and a machine
    refusals: set = field(default_factory=set)  # the machines that lacked its package
    deaths: int = 0
    ended_at: float | None = None
    error: Exception | None = None

    def __repr__(self):
        return self.name.decode()

    @property
    def payload(self):
        return self.name + shake_128(self.name).digest(self.payload_bytes)

    @property
    def result(self):
        """With no pattern that could hide pieces in the wrong order."""
        return shake_128(self.name).digest(8 + self.result_bytes)

    @property
    def is_open(self):
        return self.state in ("waiting", "left")

    def on_begun(self, machine):
        assert self.state not in ("waiting", "cancelled"), f"{self} runs, though it is {self.state}"
        self.runs.append((machine.world.clock.now, machine))

    def cancel(self):
        """As `Future.cancel` does."""
        if self.state == "waiting":
            self.state = "cancelled"
        return self.state == "cancelled"


class CallingClient:
    address = "client"

    def __init__(self, world):
        self._world = world
        self.name = f"caller{len(world.callers)}"
        world.callers.append(self)
        self.process = Process(world.clock)
        self.calls = []
        self.printed = bytearray()
        self.batches = []  # the size of each
        self.links = 0
        self._queued = {}
        self._setups = {}
        self._caller = Caller(self.name, self.name, self, CallFailed)
        self.end = None
        self._dials = {}  # each end with when it was dialled
        self._ticked_at = world.clock.now
        self._seeks = False
        self._alive = set()  # the nodes, as last heard
        self.process.after(timing.CALLER_TICK_SECONDS, self._tick)

    def __repr__(self):
        return self.name

    @property
    def is_done(self):
        return not (self.process.alive and any(call.is_open for call in self.calls))

    def submit(self, count=1, setup="f", package=None, needs=ONE_SLOT, **behaviour):
        setup = setup if needs == ONE_SLOT else f"{setup} with {needs}"
        calls = [FakeCall(needs=needs, **behaviour) for _ in range(count)]
        if setup not in self._setups:
            id = f"{self.name}.{setup}"
            code = Code("pickle", "", {}, packages=packages(package)) if package else None
            self._setups[setup] = Setup(id, id.encode().ljust(3000), code, needs)
        for call in calls:
            call.name = f"call{len(self._world.calls)}.".encode()
            self._world.calls[call.name] = call
            self._queued[call] = QueuedCall(self._setups[setup], call.payload, call)
        self.calls += calls
        self._caller.submit(self._queued[call] for call in calls)
        self.process.after(0.0, self._post)
        return calls

    def abandon(self, calls):
        for call in calls:
            if call.is_open:
                call.state, self._queued[call].is_wanted = "abandoned", False
        self._caller.drop_unwanted()
        self._post()

    def close(self):
        if self.end:
            self._world.network.send(self.end, Detach())
        self.crash()

    def crash(self, *, power_cut=False):
        self._world.note(self, f"ends ({power_cut=})")
        self.process.kill()
        for end in () if power_cut else filter(None, (self.end, *self._dials)):
            self._world.network.close(end)

    def pause(self, seconds):
        self._world.note(self, f"pauses for {seconds:.2f} s")
        self.process.pause()
        self._world.after(seconds, self.process.resume)

    # As the Caller's listener

    def may_leave(self, queued):
        call = queued.ticket
        assert call.state in ("waiting", "cancelled"), f"{call} leaves when it is {call.state}"
        if call.state == "waiting":
            call.state = "left"
        return call.state == "left"

    def on_back(self, calls):
        for call in (queued.ticket for queued in calls):
            assert not call.runs, f"{call} has begun, and could now be cancelled"
            call.state = "waiting"

    def on_results(self, results):
        for queued, data in results:
            call = queued.ticket
            if data == UNFIT:
                able = {m for m in self._world.machines if m.address in self._alive} - call.refusals
                able = {machine for machine in able if machine.could_hold(call.needs)}
                assert not able, f"{call} failed for a package, and was not tried on {able}"
                self._end(call, "unfit")
            else:
                assert data == call.result and call.runs, f"{call} has a wrong result"
                assert not call.prints or call.name in self.printed, f"{call} printed unheard"
                self._end(call, "done")

    def on_told(self, call, data):
        raise AssertionError("no fake call tells anything")

    def on_printed(self, data):
        self.printed += data

    def on_failed(self, queued, error):
        call = queued.ticket
        if "lost its worker" in str(error):
            assert call.deaths >= timing.MAX_CALL_DEATHS, f"{call} is charged for another's deaths"
        if call.state != "cancelled":
            call.error = error
            self._end(call, "failed")

    def _end(self, call, state):
        assert call.is_open, f"{call} is {state} after it was {call.state}"
        call.state, call.ended_at = state, self._world.clock.now

    # The link

    def _post(self):
        for message in self._caller.take_messages():
            if calls := getattr(message, "calls", 0):
                self.batches.append(calls)
            self._world.network.send(self.end, message)
        if not (self.end or self._seeks) and self._caller.has_calls:
            self._seeks = True
            self._caller.on_link_lost()
            self._seek()

    def _seek(self):
        world, now = self._world, self._world.clock.now
        for end, at in list(self._dials.items()):
            if self.end or now - at > timing.DIAL_SECONDS:
                self._hang_up(end)
        if self.end:
            self._seeks = False
        elif self._caller.is_out_of_patience:
            self._seeks = False
            self._caller.fail_all(lambda: ClusterUnreachable("no node coordinates"))
        else:
            self._dial(world.random.choice(world.machines).address)
            self.process.after(_DIAL_SECONDS, self._seek)

    def _dial(self, address):
        if all(end.number != address for end in self._dials):
            end = self._world.network.dial(self, address, address)
            self._dials[end] = self._world.clock.now
            self._world.network.send(end, _WATCH)

    def _hang_up(self, end):
        self._world.network.close(end)
        self._dials.pop(end, None)
        if end is self.end:
            self.end = None
            self._caller.on_link_lost()

    def _tick(self):
        self.process.after(timing.CALLER_TICK_SECONDS, self._tick)
        self._caller.on_tick(self._world.clock.now - self._ticked_at)
        self._ticked_at = self._world.clock.now
        if self._caller.is_link_silent:
            self._hang_up(self.end)
        self._post()

    def on_message(self, end, message):
        is_status = isinstance(message, messages.Status)
        if is_status and message.settled and self.end in (end, None):
            self._alive = {
                node.address for node in message.nodes if node.alive and not node.is_hung
            }
        if end is self.end:
            self._caller.on_message(message)
        elif is_status and not self.end:
            self._world.note(self, f"attaches to {end.number}")
            del self._dials[end]
            self.end, self.links = end, self.links + 1
            self._caller.on_link(message)
        else:
            self._hang_up(end)
            if not self.end and message.coordinator:
                self._dial(message.coordinator)
        self._post()

    def on_heard(self, end):
        if end is self.end:
            self._caller.on_heard()

    def on_closed(self, end, reason):
        self._hang_up(end)
        self._post()
