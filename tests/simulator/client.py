"""A job's client: it makes the real claim, submits, follows failovers, and serves offers."""

from collections import deque

from peermr.errors import NodeError, Refused
from peermr.storage.output.folder import FolderOutput
from peermr_protocol.records import messages
from peermr_protocol.records.attempts import Verdict
from peermr_protocol.records.spec import BLOCK_COPIES, Claim
from tests.simulator.clock import Process, sleep, this_thread
from tests.simulator.jobs import content_of

SILENCE_SECONDS = 3.0
RETRY_SECONDS = 0.2


class Client:
    address = "client"

    def __init__(self, world, job):
        self._world = world
        self._job = job
        self.is_refused = self.is_accepted = self.has_collected = False
        self.status = None  # the job's, as last heard
        self.uploads = 0
        self._wants_cancel = False
        self._end = self._listener = None
        self._inbox = deque()
        self._begin(self._submit)

    @property
    def is_done(self):
        return not self.process.alive

    @property
    def outcome(self):
        return self.status if self.status and self.status.state != "running" else None

    def crash(self):
        self.process.kill()
        if self._end:
            self._world.network.close(self._end)

    def come_back(self):
        """`peermr wait`, which unlike `run` has no spec to submit again."""
        if self.is_done:
            self._begin(self._follow)

    def cancel(self):
        self._job.may_be_cancelled = self._wants_cancel = True
        if self._end and not self.is_done:
            self._send(messages.Cancel(self._job.id))

    def cancel_in_store(self):
        """What an interrupted client does when the cluster does not answer in time."""
        if self._job.claim:
            self._job.may_be_cancelled = True
            Process(self._world.clock).spawn(self._conclude, Verdict("cancelled"))

    def _begin(self, action):
        self.process = Process(self._world.clock)
        self._spec = self._listener = None
        self.process.spawn(lambda: (action(), self.crash()))

    def _submit(self):
        job, plan = self._job, self._job.plan
        draft = FolderOutput(self._world.disk, Claim(job.id, job.output, 0, self.address))
        try:
            job.claim = draft.acquire(overwrite=plan.overwrite, is_abandoned=lambda claim: False)
        except Refused as refusal:
            self.is_refused = True
            self._world.referee.on_refusal(job, refusal)
            return
        job.make_spec(self._world.clock.now)
        self._spec = job.spec
        self._follow()

    def _follow(self):
        address = None
        while address is not True:
            if address is None and self._end:
                sleep(RETRY_SECONDS)
            address = address or self._world.random.choice(self._world.machines).address
            self._end = self._world.network.dial(self, None, address)
            self._inbox.clear()
            address = self._converse()
            self._world.network.close(self._end)

    def _converse(self):
        """Returns True when the client's work is over, or else whom to try next, if known."""
        id = self._job.id
        self._send(messages.Watch(id))
        submitted = False
        while reply := self._receive():
            match reply:
                case messages.Redirect(coordinator):
                    return coordinator
                case messages.Accepted():
                    self.is_accepted = True
                    self._world.referee.on_accepted(id)
                    if self._job.plan.detach:
                        return True
                case messages.Rejected():
                    self.is_refused = self._job.may_be_cancelled = True
                    self._conclude(Verdict("cancelled"))
                    return True
                case messages.Status(settled=True, nodes=nodes, jobs=jobs):
                    alive = [node.address for node in nodes if node.alive]
                    if jobs and self._on_status(jobs[0], alive):
                        return True
                    if not jobs and self._spec is None:
                        return True
                    if self._spec and not submitted and not (jobs and self.is_accepted):
                        submitted = True
                        if not self.is_accepted:
                            self._upload(self._job.input_blocks, alive)
                        self._send(messages.Submit(self._spec))
        return None

    def _on_status(self, status, alive):
        self.status = status
        if self.outcome:
            self._world.referee.on_status(status, self)
            return True
        if self._wants_cancel:
            self._send(messages.Cancel(status.id))
        if status.offer is not None:
            if verdict := self._collect(status.offer, alive):
                self._send(messages.Collected(status.id, verdict))
        elif status.missing_blocks:
            self._upload(status.missing_blocks, alive)
        # The statuses that came meanwhile are out of date.
        self._inbox = deque(m for m in self._inbox if not _shows_running_job(m))
        return False

    def _upload(self, blocks, alive):
        for block in blocks:
            first = self._job.input_blocks.index(block)
            for copy in range(min(BLOCK_COPIES, len(alive))):
                host = self._world.network.call(self.address, alive[(first + copy) % len(alive)])
                if host and not host.is_full and block not in host.folder.blocks:
                    self.uploads += 1
                    host.add_blocks([block])

    def _collect(self, offer, alive):
        store = FolderOutput(self._world.disk, self._job.claim)
        try:
            for part in offer.parts if store.survey().decision is None else ():
                if part.blocks:
                    if not all(self._download(block, alive) for block in part.blocks):
                        return None
                    with store.create_part(part.name) as writer:
                        writer.write(content_of(part.blocks))
                        writer.finish(part.records)
        except NodeError:
            pass  # staging is gone, and `conclude` will say why
        self.has_collected = True
        return self._conclude(offer)

    def _download(self, block, alive):
        hosts = (self._world.network.call(self.address, address) for address in alive)
        return any(host and host.read_block(block) for host in hosts)

    def _conclude(self, verdict):
        decided = FolderOutput(self._world.disk, self._job.claim).conclude(verdict)
        self._world.referee.on_verdict(self._job.id, decided, self)
        return decided

    def _send(self, message):
        if self._end.is_open:
            self._world.network.send(self._end, message)

    def _receive(self):
        if not self._inbox and self._end.is_open:
            self._listener = this_thread()
            sleep(SILENCE_SECONDS)
            self._listener = None
        return self._inbox.popleft() if self._inbox else None

    def on_message(self, end, message):
        self._inbox.append(message)
        if self._listener:
            self._listener.wake()

    def on_closed(self, end, reason):
        self.on_message(end, None)

    def __repr__(self):
        return f"{self._job.id}'s client"


def _shows_running_job(message):
    return isinstance(message, messages.Status) and any(j.state == "running" for j in message.jobs)
