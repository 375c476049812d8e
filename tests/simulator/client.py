"""A job's client: the real Follower, in a process that can be interrupted, or die at any step."""

import math
from contextlib import suppress

from peermr.client.cluster.following import Follower
from peermr.client.observer import Observer
from peermr.client.outputs.resuming import take_over
from peermr.errors import LostTouch, NodeError, Refused
from peermr.storage.output.holders import is_abandoned
from peermr_protocol.records import messages
from peermr_protocol.records.attempts import Verdict
from peermr_protocol.records.spec import Claim
from tests.simulator.clock import Process, sleep
from tests.simulator.stores.surroundings import ControlC, SimulatedSurroundings, run_to_end


class Client(Observer):
    def __init__(self, world, job):
        self._world = world
        self._job = job
        self.is_refused = self.is_accepted = self.has_collected = False
        self.status = None  # the job's, as last heard
        self.error = None  # with which the last command ended
        self.uploads = 0
        self._wants_cancel = self._has_begun_to_claim = self._has_claimed = False
        self.has_submitted = False
        self._steps_left = math.inf if job.plan.client_steps is None else job.plan.client_steps
        self._begin(self._run)
        self.first_process = self.process

    @property
    def is_done(self):
        return not self.process.alive

    @property
    def is_claiming(self):
        return self._has_begun_to_claim and self._job.claim is None and self.first_process.alive

    @property
    def outcome(self):
        return self.status if self.status and self.status.state != "running" else None

    def crash(self):
        self.process.kill()
        self._around.line.close()

    def come_back(self):
        """`peermr wait` or `peermr cancel`, which unlike `run` have no spec to submit again."""
        if self.is_done:
            self._begin(self._take_up)

    def cancel(self):
        """Ctrl-C if the job's first client still waits, and else `peermr cancel`."""
        self._job.may_be_cancelled = self._wants_cancel = True
        if self.first_process.alive:
            self._around.line.interrupt()
        else:
            self.crash()
            self.come_back()

    def cancel_in_store(self):
        """What the nodes of a client that has died do, if they were its own."""

        def conclude():
            with suppress(NodeError):
                decided = self._world.open_output(self._job.claim).conclude(Verdict("cancelled"))
                if self.has_submitted:  # or no node has the job, to tell anyone of its end
                    self._world.referee.on_verdict(self._job.id, decided, self)

        if self._has_claimed:  # until then no node knows the claim, and another may follow it
            self._job.may_be_cancelled = True
            Process(self._world.clock).spawn(conclude)

    def take_step(self):
        self._steps_left -= 1
        if self._steps_left == -1:
            self._world.note(self, "dies")
            self.crash()
            sleep(0.0)  # from which a dead process never wakes

    def _begin(self, command):
        self.process = Process(self._world.clock)
        self._around = SimulatedSurroundings(self._world, self, self._job)
        self.process.spawn(self._execute, command, Follower(self._around, self))

    def _execute(self, command, follower):
        self.error = None
        try:
            if status := run_to_end(command(follower)):
                self.on_job(status)
        except (Refused, LostTouch) as error:
            self._world.note(self, f"says: {error}")
            self.error = error
        except ControlC:
            self._world.note(self, "is interrupted with nothing to clean up, or a second time")
        self.crash()

    async def _run(self, follower):
        job, line = self._job, self._around.line
        status = None
        while not (isinstance(status, messages.Status) and status.settled):
            status = await line.receive()
        self._around.see_nodes(status)
        job.make_spec(self._world.clock.now, self._draft())
        try:
            return await follower.run(
                job.spec, self._claim, status.jobs, detach=job.plan.detach, owned=job.plan.temporary
            )
        except ControlC:
            return await follower.interrupt()
        except Refused as refusal:
            self.is_refused = True
            if job.claim is None:
                self._world.referee.on_refusal(job, refusal)
            raise

    def _draft(self):
        job = self._job
        owner = "it" if job.plan.temporary else None
        return Claim(job.id, job.output, 0, "client", owner=owner)

    def _claim(self, states):
        job, world = self._job, self._world
        self._has_begun_to_claim = True

        def is_holder_gone(claim):
            is_gone = is_abandoned(world.holders, states, claim)
            world.jobs[claim.job].may_be_cancelled |= bool(is_gone)
            return is_gone

        store = world.open_output(self._draft())
        job.claim = store.acquire(overwrite=job.plan.overwrite, is_abandoned=is_holder_gone)
        job.make_spec(world.clock.now, job.claim)
        if job.plan.resumes:
            job.spec = take_over(job.spec, job, world.open_output(job.claim))
        self._has_claimed = True
        return job.spec

    async def _take_up(self, follower):
        return await follower.take_up(self._job.id, cancel=self._wants_cancel)

    def on_accepted(self):
        self.is_accepted = True
        self._world.referee.on_accepted(self._job.id)

    def on_rejected(self):
        self._job.may_be_cancelled = True

    def on_job(self, job):
        self.status = job
        self.has_collected |= job.offer is not None
        if self.outcome:
            self._world.referee.on_status(job, self)

    on_abandoned = on_job

    def __repr__(self):
        return f"{self._job.id}'s client"
