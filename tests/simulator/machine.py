"""A machine that runs the real state machine, and performs its effects as the daemon would."""

import itertools
import math
from collections import deque
from dataclasses import dataclass, field

from peermr_protocol import events, timing
from peermr_protocol.node import Node
from peermr_protocol.records.status import NodeInfo
from tests.simulator import cpu
from tests.simulator.calls.batches import SimulatedBatches
from tests.simulator.clock import Process, sleep
from tests.simulator.stores.environments import SimulatedBuilds
from tests.simulator.worker import SimulatedWorker

WRITE_SECONDS = 0.003

_TICK = events.Tick()


@dataclass
class SimulatedFolder:
    """What outlasts a restart."""

    specs: dict = field(default_factory=dict)
    outcomes: dict = field(default_factory=dict)
    members: tuple = ()
    outputs: dict = field(default_factory=dict)  # by attempt id: the MapOutput and its content
    receipts: dict = field(default_factory=dict)
    unfinished: dict = field(default_factory=dict)  # by job
    blocks: dict = field(default_factory=dict)  # by id: whether it is sound
    environments: set = field(default_factory=set)

    def clear_jobs(self, is_over):
        self.outputs = {id: o for id, o in self.outputs.items() if not is_over(o[0].attempt.job)}
        self.receipts = {id: r for id, r in self.receipts.items() if not is_over(r.attempt.job)}
        self.unfinished = {job: at for job, at in self.unfinished.items() if not is_over(job)}

    def load(self):
        self.clear_jobs(lambda job: job not in self.specs)
        return events.Saved(
            tuple(self.specs.values()),
            tuple(self.outcomes.values()),
            self.members,
            tuple(output for output, _ in self.outputs.values()),
            tuple(self.receipts.values()),
            tuple(self.blocks),
            tuple(attempt for attempts in self.unfinished.values() for attempt in attempts),
        )


class Machine:
    def __init__(self, world, address, slots, join):
        self.world = world
        self.address = address
        self.slots = slots
        self.memory_bytes = self.gpus = 0
        self.join = join
        self.folder = SimulatedFolder()
        self.clock_error_seconds = 0.0
        self.slowness = 1.0
        self.is_powered = True
        self.is_full = False  # its own disk
        self.sees_shared_disk = True
        self.has_been_ill = False  # in either of these two ways
        self.disk_hangs = False  # its own
        self.lacks_package = False  # one that some calls need
        self.has_index = True  # without one, its builds fail
        self.build_seconds = 1.0
        self.builds_begun = 0
        self.is_restarting = False
        self.is_gone = False  # for good
        self.process = Process(world.clock)
        self.process.kill()
        self.node = self.worker = self.batches = self.builds = None
        self.links = {}
        self._writes = deque()
        self.live_jobs = set()
        self.log = []
        self._lives = itertools.count()

    def __repr__(self):
        return self.address

    @property
    def wall_time(self):
        return self.world.clock.now + self.clock_error_seconds

    def could_hold(self, *all_needs):
        """All at once. Worked out apart from the protocol's own sums."""
        return (
            sum(needs.cpus for needs in all_needs) <= self.slots
            and sum(needs.memory_bytes for needs in all_needs) <= self.memory_bytes
            and sum(needs.gpus for needs in all_needs) <= self.gpus
        )

    def start(self, delay_seconds=0.0):
        """`delay_seconds` is how long the start is said to have waited for a core."""
        if self.process.alive or self.is_gone:
            return
        self.world.note(self, "starts")
        self.process = Process(self.world.clock)
        self.is_powered, self.is_restarting = True, False
        self.worker = SimulatedWorker(self)
        self.batches = SimulatedBatches(self)
        self.builds = SimulatedBuilds(self)
        self._accepted = itertools.count(-1, -1)
        self._writes = deque()
        self.live_jobs = set(self.folder.specs)
        info = NodeInfo(
            self.address,
            f"{self.address}x{next(self._lives)}",
            self.slots,
            memory_bytes=self.memory_bytes,
            gpus=self.gpus,
        )
        self.node = Node(info, self.join, self.folder.load(), self.wall_time, delay_seconds)
        self.process.after(0.0, self._tick)

    def crash(self, *, power_cut=False, wipe=False):
        """After a power cut the links do not close: they go silent."""
        if not self.process.alive:
            return
        self.world.note(self, f"crashes ({power_cut=}, {wipe=})")
        for end in self.links.values():
            if not power_cut:
                self.world.network.reset(end)
        self._end_life()
        self.is_powered = not power_cut
        if wipe:
            self.folder = SimulatedFolder()

    def crash_and_restart(self):
        self.crash()
        self.is_restarting = True
        self.world.after(1.0, self.start)

    def leave(self):
        if self.process.responsive:
            self.world.note(self, "leaves")
            self.feed(events.Shutdown())
            for end in self.links.values():
                self.world.network.close(end)
            while self._writes and not self.disk_hangs:
                self._write()
            self._end_life()

    def _end_life(self):
        self.links, self.disk_hangs = {}, False
        self.process.kill()
        self.worker.process.kill()

    def recover(self):
        self.is_full, self.sees_shared_disk, self.has_index = False, True, True

    def mend_disk(self):
        self.disk_hangs = False
        for _ in self._writes:
            self.process.after(0.0, self._write)

    def await_disk(self, within_seconds=math.inf):
        """Block for as long as the disk hangs. Returns whether it answers."""
        deadline = self.world.clock.now + within_seconds
        while self.disk_hangs and self.world.clock.now < deadline:
            sleep(1.0)
        return not self.disk_hangs

    def pause(self, seconds, *, workers_too=True):
        self.world.note(self, f"pauses for {seconds:.2f} s ({workers_too=})")
        for process in (self.process, self.worker.process)[: 1 + workers_too]:
            process.pause()
            self.world.after(seconds, process.resume)

    def answer(self, request):
        """The reply to a client that makes one request, and hangs up."""
        link = next(self._accepted)
        effects = self.node.handle(events.Received(link, request), self.wall_time)
        for effect in effects:
            self._perform(effect)
        self.feed(events.LinkClosed(link))
        return next(e.message for e in effects if isinstance(e, events.Send) and e.link == link)

    # Blocks

    def add_blocks(self, ids):
        added = tuple(id for id in ids if id not in self.folder.blocks)
        self.folder.blocks.update(dict.fromkeys(ids, True))
        if added:
            self.feed(events.BlocksChanged(added=added))

    def remove_blocks(self, ids):
        for id in ids:
            del self.folder.blocks[id]
        self.feed(events.BlocksChanged(removed=tuple(ids)))

    def read_block(self, id):
        """Whether it is here and sound. Only reading it shows that it is not."""
        if self.folder.blocks.get(id) is False:
            self.remove_blocks([id])
        return id in self.folder.blocks

    # Events

    def accept(self, end):
        end.number = next(self._accepted)
        self.links[end.number] = end

    def on_connected(self):
        self._compute(cpu.HANDSHAKE_SECONDS, lambda: None)

    def on_message(self, end, message):
        self._compute(cpu.MESSAGE_SECONDS, self._receive, end, message)

    def on_heard(self, end):
        if end.number in self.links:
            self.feed(events.Heard(end.number))

    def on_closed(self, end, reason):
        self._compute(cpu.MESSAGE_SECONDS, self._lose, end, reason)

    def _compute(self, seconds, action, *arguments):
        if self.world.cpu:
            self.world.cpu.compute(self.process, seconds, action, *arguments)
        else:
            action(*arguments)

    def _receive(self, end, message):
        if end.number in self.links:
            end.has_spoken = True
            self.feed(events.Received(end.number, message))

    def _lose(self, end, reason):
        if self.links.pop(end.number, None):
            self.feed(events.LinkClosed(end.number, reason))

    def _tick(self):
        self.process.after(timing.TICK_SECONDS, self._compute, cpu.TICK_SECONDS, self._tick)
        rate = self.world.network.incoming_rate(self.address)
        self.feed(_TICK if rate is None else events.Tick(rate))

    def feed(self, event):
        effects = self.node.handle(event, self.world.clock.now + self.clock_error_seconds)
        if self.world.transcript:
            self.world.transcribe(self, event, effects)
        for effect in effects:
            self._perform(effect)

    # Effects

    def _perform(self, effect):
        network = self.world.network
        match effect:
            case events.Send(link, message):
                if end := self.links.get(link):
                    network.send(end, message)
            case events.Dial(link, address):
                self._compute(cpu.DIAL_SECONDS, lambda: None)
                self.world.dials[address] += 1
                self.links[link] = network.dial(self, link, address)
            case events.Close(link, complaint):
                assert not complaint or self.world.network.garble, f"{self}: {complaint}"
                if end := self.links.pop(link, None):
                    network.close(end)
            case events.Log(text):
                self.log.append(text)
            case events.StartBuild() | events.DropBuild():
                self.builds.perform(effect)
            case events.StartAttempt(spec, order):
                is_built = spec.code.packages in (None, *self.folder.environments)
                assert is_built or not order.attempt.takes_slot, "a task comes before its build"
                self.worker.start(effect)
            case (
                events.StartBatch() | events.FeedBatch() | events.PauseBatch() | events.KillBatch()
            ):
                self.batches.perform(effect)
            case events.CutRange(attempt):
                self.worker.cut(attempt)
            case events.Fetch():
                self.worker.fetch(effect)
            case events.FailAttempt(attempt, failure):
                self.process.after(0.0, self.feed, events.AttemptEnded(attempt.id, failure))
            case events.DropAttempt(attempt):
                self.worker.drop(attempt)
            case events.CopyBlocks(blocks):
                self.worker.copy(blocks)
            case events.GiveBlocks(node, blocks):
                self.worker.give(node, blocks)
            case _:
                if isinstance(effect, events.StoreSpec):
                    self.live_jobs.add(effect.spec.id)
                elif isinstance(effect, events.StoreOutcome):
                    self.live_jobs.discard(effect.outcome.id)
                    self.world.referee.on_status(effect.outcome, self)
                    self.worker.end_job(effect.outcome.id)
                self._writes.append(effect)
                self.process.after(self.world.random.random() * WRITE_SECONDS, self._write)

    def _write(self):
        """Writes to the ledger keep their order, and a crash loses those not yet done."""
        if self.disk_hangs or not self._writes:
            return
        folder = self.folder
        match self._writes.popleft():
            case events.CheckDisk():
                self.feed(events.DiskAnswered())
            case events.StoreSpec(spec) if self.is_full:
                self.feed(events.SpecStored(spec.id, "No space left on device"))
            case events.StoreSpec(spec):
                folder.specs[spec.id] = spec
                self.world.referee.stored.add(spec.id)
                self.feed(events.SpecStored(spec.id))
            case events.StoreOutcome(outcome):
                folder.outcomes[outcome.id] = outcome
                folder.specs.pop(outcome.id, None)
                folder.clear_jobs(lambda job: job == outcome.id)
            case events.ForgetOutcome(job):
                del folder.outcomes[job]
            case events.StoreMembers(members):
                folder.members = members
            case events.StoreReceipt(receipt):
                folder.receipts[receipt.attempt.id] = receipt
            case events.StoreUnfinished(job, attempts):
                folder.unfinished[job] = attempts
            case effect:
                raise AssertionError(f"the simulator does not know {effect}")
