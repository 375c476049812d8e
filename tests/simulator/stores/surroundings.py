"""The surroundings that the real Follower has in the simulator.

Its coroutines never suspend here. Where one would wait, the simulated thread that runs it sleeps.
"""

import math
from collections import deque

from msgspec.structs import replace

from peermr.errors import BlockUnavailable, ClusterUnreachable
from peermr_protocol.records import bulk, messages
from peermr_protocol.records.resuming import with_work, work_of
from peermr_protocol.records.spec import BLOCK_COPIES, Source
from tests.simulator.clock import sleep, this_thread
from tests.simulator.jobs import blocks_of, content_of

SILENCE_SECONDS = 3.0
RETRY_SECONDS = 0.2


class ControlC(BaseException):
    pass


def run_to_end(coroutine):
    try:
        coroutine.send(None)
    except StopIteration as end:
        return end.value
    raise AssertionError("the client waits for something that is not in its surroundings")


class SimulatedHolders:
    """The notes in the state folder of the one machine that all clients run on."""

    def __init__(self, world):
        self._world = world
        self._notes = {}

    def begin_submitting(self, job):
        self._notes[job] = "submitting"

    def end_submitting(self, job):
        self._notes.pop(job, None)

    def give_up(self, job):
        self._notes[job] = "given up"

    def is_given_up(self, claim):
        return self._notes.get(claim.job) == "given up" or (claim.owner and self._has_died(claim))

    def died_submitting(self, claim):
        return self._notes.get(claim.job) == "submitting" and self._has_died(claim)

    def _has_died(self, claim):
        return not self._world.jobs[claim.job].client.first_process.alive


class SimulatedLine:
    """A link to whichever node coordinates. Its open requests are repeated to each new one."""

    address = "client"

    def __init__(self, world, client):
        self._world = world
        self._client = client
        self.process = client.process
        self.patience_seconds = math.inf
        self.deadline = math.inf
        self.is_interrupted = False
        self._requests = {messages.Watch: messages.Watch()}
        self._end = self._listener = None
        self._inbox = deque()
        self._heard_at = 0.0

    async def ask(self, request):
        self._client.take_step()
        self._client.has_submitted |= isinstance(request, messages.Submit)
        self._requests[type(request)] = request
        self._send(request)

    def withdraw(self, kind):
        self._requests.pop(kind, None)

    async def receive(self):
        self._client.take_step()
        reply = self._next_message() if self._end else None
        if reply is None or isinstance(reply, messages.Redirect):
            reply = self._find(reply and reply.coordinator)
        if isinstance(reply, messages.Status):
            self._send(messages.Next())
        elif isinstance(reply, messages.Accepted):
            self._client.on_accepted()
        elif isinstance(reply, messages.Rejected):
            self._client.on_rejected()
        return reply

    def _find(self, address):
        world, began_at = self._world, self._world.clock.now
        untried = []  # a real client asks every node, so it never keeps picking a silent one
        while True:
            if self._end and address is None:
                sleep(RETRY_SECONDS)
            self.close()
            self._inbox.clear()
            if address is None:
                untried = untried or [machine.address for machine in world.machines]
                untried.remove(address := world.random.choice(untried))
            self._end = world.network.dial(self, None, address)
            self._send(self._requests[messages.Watch])
            reply = self._next_message()
            if isinstance(reply, messages.Status):
                for kind, request in self._requests.items():
                    if kind is not messages.Watch:
                        self._send(request)
                return reply
            if world.clock.now - began_at > self.patience_seconds:
                self.close()
                raise ClusterUnreachable("no node coordinates")
            address = getattr(reply, "coordinator", None)

    def _send(self, message):
        if self._end and self._end.is_open:
            self._world.network.send(self._end, message)

    def _next_message(self):
        self._heard_at = self._world.clock.now
        while not self._inbox and self._end.is_open and not self.is_interrupted:
            seconds = min(self._heard_at + SILENCE_SECONDS, self.deadline) - self._world.clock.now
            if seconds <= 1e-9:
                break
            self._listener = this_thread()
            sleep(seconds)
            self._listener = None
        if self.is_interrupted:
            self.is_interrupted = False
            raise ControlC
        if self._world.clock.now >= self.deadline - 1e-9:
            raise TimeoutError
        return self._inbox.popleft() if self._inbox else None

    def interrupt(self):
        self.is_interrupted = True
        self._wake()

    def close(self):
        if self._end:
            self._world.network.close(self._end)

    def on_message(self, end, message):
        self._inbox.append(message)
        self._wake()

    def on_heard(self, end):
        self._heard_at = self._world.clock.now

    def on_closed(self, end, reason):
        self.on_message(end, None)

    def _wake(self):
        if self._listener:
            self._listener.wake()


class _Transfer:
    def __init__(self, process, work):
        self._is_done, self._error = False, None
        self.thread = process.spawn(self._run, work)

    def _run(self, work):
        try:
            run_to_end(work())
        except Exception as error:
            self._error = error
        self._is_done = True

    def done(self):
        return self._is_done

    def result(self):
        if self._error:
            raise self._error


class SimulatedSurroundings:
    host = "client"

    def __init__(self, world, client, job):
        self._world = world
        self._client = client
        self._job = job
        self.line = SimulatedLine(world, client)
        self.holders = world.holders
        self.open_output = world.open_output
        self._alive = []

    def now(self):
        return self._world.clock.now

    wall_time = now

    async def sleep(self, seconds):
        sleep(seconds)

    async def within(self, seconds, work):
        self.line.deadline = self.now() + seconds
        try:
            return await work
        finally:
            self.line.deadline = math.inf

    def start(self, transfer):
        return _Transfer(self.line.process, transfer)

    async def stop(self, transfer):
        transfer.thread.cancel()

    async def use_store(self, action):
        self._client.take_step()
        result = action()
        self._client.take_step()
        return result

    def see_nodes(self, status):
        self._alive = [
            node.address for node in status.nodes if node.alive and node.answers_requests
        ]

    def _quick_nodes(self):
        """A real client finds out by itself which are slow, and passes them over."""
        is_slow = self._world.network.bandwidth.is_limited
        return [address for address in self._alive if not is_slow(address)] or self._alive[:1]

    async def place_inputs(self, spec):
        job = self._job
        await self.upload(spec.sources, (*job.input_blocks, *job.code_blocks))
        if not spec.claim_visible and spec.keeping:
            job.spec = spec = with_work(spec, map(self._in_blocks, work_of(spec)))
        if job.code_blocks:
            job.spec = spec = bulk.outline(spec, job.code_blocks)
        return spec

    def _in_blocks(self, receipt):
        """The parts of the output need not go to the nodes."""
        part = receipt.part
        is_final = receipt.attempt.stage == len(self._job.stages) - 1 and not receipt.partitioning
        if is_final or not part.version:
            return receipt
        blocks = blocks_of(bytes.fromhex(part.version))
        for block in blocks:
            for address in self._quick_nodes()[:BLOCK_COPIES]:
                self._world.put_block(self.line, address, block)
        return replace(receipt, part=replace(part, blocks=blocks))

    def recall_sources(self, job):
        return list(self._job.spec.sources)

    def stored_sources(self, blocks):
        own = tuple(block for block in self._job.code_blocks if block in blocks)
        return [Source("code", self._job.plan.code_bytes, "", blocks=own)] if own else []

    def forget_sources(self, job):
        """They are kept with the job."""

    async def upload(self, sources, blocks):
        alive = self._quick_nodes()
        for first, block in enumerate((*self._job.input_blocks, *self._job.code_blocks)):
            for copy in range(min(BLOCK_COPIES, len(alive)) if block in blocks else 0):
                self._client.take_step()
                address = alive[(first + copy) % len(alive)]
                if address in self._alive:
                    self._client.uploads += self._world.put_block(self.line, address, block)

    async def download(self, store, offer):
        for part in offer.parts:
            if part.blocks and not part.version:
                if not all(map(self._fetch, part.blocks)):
                    raise BlockUnavailable(f"no node can supply part {part.name}")
                with store.create_part(part.name) as writer:
                    writer.write(content_of(part.blocks))
                    writer.finish(part.records)
        return offer

    def _fetch(self, block):
        self._client.take_step()
        hosts = (self._world.network.call(self.host, address) for address in self._alive)
        return any(host and not host.disk_hangs and host.read_block(block) for host in hosts)
