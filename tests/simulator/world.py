"""A whole cluster, its clients and its stores, driven by one seed."""

import random
from collections import Counter

from peermr.storage.output.folder import FolderOutput
from peermr.storage.output.s3 import S3Output
from peermr_protocol import events, timing
from peermr_protocol.records import calls, messages
from tests.simulator.client import Client
from tests.simulator.clock import Clock, Process
from tests.simulator.jobs import FakeJob
from tests.simulator.machine import Machine
from tests.simulator.network import Network
from tests.simulator.referee import Referee
from tests.simulator.stores.bucket import MemoryBucket
from tests.simulator.stores.disk import MemoryDisk
from tests.simulator.stores.surroundings import SimulatedHolders

SMALL_BLOCK_BYTES = 2000  # half a part

_ROUTINE = (
    *(events.Tick, events.Heard, events.CheckDisk, events.DiskAnswered),
    *(messages.Heartbeat, messages.Pulse, messages.Status, messages.Next, calls.CallCounts),
)


class World:
    def __init__(self, seed=0, transcript=None, chance=None):
        self.seed = seed
        self.random = chance or random.Random(seed)
        self.transcript = transcript
        """Called with a line for each thing that happens."""
        self.clock = Clock(self.random)
        self.network = Network(self.clock)
        self.referee = Referee(self)
        self.disk = MemoryDisk(self.random, self.referee.on_store_change)
        self.bucket = MemoryBucket(self.random, self.referee.on_store_change)
        self.holders = SimulatedHolders(self)
        self.machines = []
        self.jobs = {}
        self.callers = []
        self.calls = {}  # by name
        self.fetches = []
        self.block_sizes = {}  # of inputs and code
        self.dials = Counter()  # those of nodes, by the address dialled
        self.cpu = None
        """A `Cpu` that all nodes share. Without one, computing takes no time."""
        self.after = Process(self.clock).after

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.clock.close()

    def add_machine(self, slots, join, address=None):
        machine = Machine(self, address or f"n{len(self.machines)}", slots, join)
        self.machines.append(machine)
        self.network.hosts[machine.address] = machine
        return machine

    def start_cluster(self, size, slots=2):
        addresses = [f"n{number}" for number in range(size)]
        for _ in addresses:
            self.add_machine(slots, addresses).start()
        self.settle()
        return self.machines[:]

    def submit(self, plan):
        job = FakeJob(f"job{len(self.jobs)}", plan, self.jobs.values())
        self.note(job.id, f"is submitted: {job.stages}")
        self.jobs[job.id] = job
        self.block_sizes |= dict.fromkeys((*job.input_blocks, *job.code_blocks), plan.block_bytes)
        job.client = Client(self, job)
        return job

    def block_bytes(self, block):
        return self.block_sizes.get(block, SMALL_BLOCK_BYTES)

    def put_block(self, sender, address, block):
        """Send a node a block, as a client or another node does. Returns whether it was new."""
        host = self.network.call(sender.address, address)
        if not host or block in host.folder.blocks:
            return False
        has_arrived = self.network.carry(sender, host, self.block_bytes(block))
        is_written = has_arrived and host.await_disk(timing.DISK_STALLED_SECONDS)
        if is_written and host.process.responsive and not host.is_full:
            host.add_blocks([block])
            return True
        return False

    def store_of(self, path):
        return self.bucket if path.startswith("s3://") else self.disk

    def open_output(self, claim):
        store = self.store_of(claim.output)
        return (S3Output if store is self.bucket else FolderOutput)(store, claim)

    @property
    def coordinators(self):
        alive = (machine for machine in self.machines if machine.process.alive)
        return [machine for machine in alive if machine.node.coordinator == machine.address]

    def run_for(self, seconds):
        self.clock.run_to(self.clock.now + seconds)

    def run_until(self, condition, within_seconds=120.0, every_seconds=0.01, what="it"):
        deadline = self.clock.now + within_seconds
        while not condition():
            assert self.clock.now < deadline, f"still waiting for {what} after {within_seconds} s"
            self.run_for(every_seconds)

    def settle(self, within_seconds=120.0):
        """Demand that every job ends, one coordinator remains, and no shuffle data is left."""
        deadline = self.clock.now + within_seconds
        while unrest := self.referee.unrest():
            assert self.clock.now < deadline, f"no rest after {within_seconds} s: {unrest}"
            self.run_for(0.25)

    def note(self, who, text):
        if self.transcript:
            self.transcript(f"{self.clock.now:9.4f} {who} {text}")

    def transcribe(self, machine, event, effects):
        for item in (event, *effects):
            if isinstance(item, events.StartAttempt):
                self.note(machine, f"    StartAttempt({item.order.attempt})")
            elif not isinstance(getattr(item, "message", item), _ROUTINE):
                self.note(machine, f"{'' if item is event else '    '}{item!r:.400}")
