"""The invariants. Each is checked at the very step that could break it."""

import hashlib
import json
from typing import NamedTuple

from peermr_protocol import timing


class Sighting(NamedTuple):
    at: float
    machine: object
    attempt: object


class Referee:
    def __init__(self, world):
        self._world = world
        self.started = []
        self.finished = []
        self.stored = set()  # the jobs that have reached some node's disk
        self.outcomes = {}  # by job: the state, and who first told of it
        self.published = {}  # by job: the counters of the run that its output shows
        self._outputs = {}  # by path: the files last seen there
        self._publishers = {}  # by path: the job that published there last

    def on_start(self, machine, attempt):
        self.started.append(Sighting(self._world.clock.now, machine, attempt))
        assert len(machine.worker.running) <= machine.slots, f"{machine} exceeds its slots"

    def on_finish(self, machine, attempt):
        self.finished.append(Sighting(self._world.clock.now, machine, attempt))

    def on_accepted(self, job_id):
        assert job_id in self.outcomes or job_id in self.stored, (
            f"job {job_id} was accepted before any node had stored it"
        )

    def on_refusal(self, job, refusal):
        assert self._rivals(job) and not job.plan.overwrite, f"job {job.id} was refused: {refusal}"

    def on_status(self, status, witness):
        self._on_outcome(status.id, status, witness)

    def on_verdict(self, job_id, verdict, witness):
        self._on_outcome(job_id, verdict, witness)

    def _on_outcome(self, job_id, outcome, witness):
        job = self._world.jobs[job_id]
        self._agree(job, outcome.state, witness)
        if outcome.state == "succeeded":
            assert job_id in self.published, f"job {job_id} succeeded before it was published"
            counters = outcome.tally.counters
            assert counters == self.published[job_id], f"{counters} count more than the winners"
        elif outcome.state == "cancelled":
            overwritten = any(rival.plan.overwrite for rival in self._rivals(job))
            assert job.may_be_cancelled or overwritten, f"nobody cancelled job {job_id}"
        else:
            assert self._may_fail(job, outcome.failure), f"{job_id} failed: {outcome.failure}"

    def _agree(self, job, state, witness):
        first, first_witness = self.outcomes.setdefault(job.id, (state, witness))
        assert state == first, (
            f"job {job.id} has two outcomes: {first} ({first_witness}) and {state} ({witness})"
        )

    def _may_fail(self, job, failure):
        if failure.blame == "node":
            return any(machine.has_been_ill for machine in self._world.machines)
        if failure.blame == "input":
            return failure.message == "bad input"
        return job.mishaps[failure.task] >= timing.MAX_CHARGE // 2

    def _rivals(self, job):
        return [j for j in self._world.jobs.values() if j is not job and j.output == job.output]

    def on_disk_change(self, path):
        for output in dict.fromkeys(job.output for job in self._world.jobs.values()):
            files, before = self._world.disk.peek(output), self._outputs.get(output)
            if files != before:
                self._outputs[output] = None if files is None else dict(files)
                if files is None:
                    self._on_set_aside(self._publishers[output], path)
                else:
                    self._on_published(output, files)

    def _on_set_aside(self, owner, path):
        movers = [job for job in self._rivals(owner) if f".{job.id}.staging/" in path]
        assert (
            movers and movers[0].plan.overwrite and movers[0].claim.number > owner.claim.number
        ), f"the output of job {owner.id} was moved to {path}"
        self._agree(movers[0], "succeeded", "the old output")

    def _on_published(self, output, files):
        assert "_SUCCESS" in files, f"{output} shows half an output"
        success = json.loads(files["_SUCCESS"])
        job = self._world.jobs[success["job"]]
        assert job.id not in self.published, f"the output of job {job.id} changed"
        names = sorted(files.keys() - {"_SUCCESS"})
        assert [(part["name"], part["sha256"]) for part in success["parts"]] == [
            (name, hashlib.sha256(files[name]).hexdigest()) for name in names
        ], f"_SUCCESS does not describe {output}"
        self.published[job.id] = job.judge([files[name] for name in names])
        assert success["counters"] == self.published[job.id], "counters count more than the winners"
        self._agree(job, "succeeded", "the output")
        earlier = self._publishers.get(output)
        assert earlier is None or (job.plan.overwrite and job.claim.number > earlier.claim.number)
        self._publishers[output] = job

    def unrest(self):
        """What keeps a healed cluster from being at rest, if anything does."""
        world = self._world
        if any(machine.is_restarting for machine in world.machines):
            return "a machine is restarting"
        machines = [machine for machine in world.machines if machine.process.alive]
        views = {machine: machine.node.coordinator for machine in machines}
        if None in views.values() or len(set(views.values())) > 1:
            return f"no agreement on a coordinator: {views}"
        for machine in machines:
            others = {other.address for other in machines if other is not machine}
            if set(machine.node.peers) != others:
                return f"{machine} has the roster {machine.node.peers}"
            folder, worker = machine.folder, machine.worker
            if jobs := machine.live_jobs | folder.specs.keys():
                return f"{machine} has jobs that do not end: {sorted(jobs)}"
            files = [*folder.outputs, *folder.receipts, *folder.unfinished, *worker.regions]
            if left := [*files, *worker.running]:
                return f"{machine} still has {left}"
            if folder.outcomes.keys() != machines[0].folder.outcomes.keys():
                return f"{machine} and {machines[0]} know different outcomes"
        for job in world.jobs.values():
            if not job.client.is_done:
                return f"{job.client} still waits, at {job.client.status}"
            if job.id in machines[0].folder.outcomes and self._has_staging(job):
                return f"job {job.id} has ended but is not retired"
        return None

    def _has_staging(self, job):
        parent, _, name = job.output.rpartition("/")
        control = self._world.disk.peek(f"{parent}/.peermr/{name}")
        return any(name.endswith(f".{job.id}.staging") for name in control)
