"""The invariants. Each is checked at the very step that could break it."""

import hashlib
import json
from typing import NamedTuple

from peermr_protocol import timing
from tests.simulator.stores.store import TIMEOUT_SECONDS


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
        self.publishers = {}  # by path: the job that published there last
        self.silent_seconds = 0.0
        self.damaged_parts = 0

    def on_start(self, machine, attempt):
        self.started.append(Sighting(self._world.clock.now, machine, attempt))
        self.check_slots(machine)

    def check_slots(self, machine):
        busy = len(machine.worker.running) + len(machine.batches.running)
        assert busy <= machine.slots, f"{machine} exceeds its slots"
        held = [self._world.jobs[a.job].needs_of(a) for a in machine.worker.running.values()]
        held += [run.batch.needs for run in machine.batches.running.values()]
        assert machine.could_hold(*held), f"{machine} is overfilled with {held}"
        is_alone = machine.worker.runs_one_alone or any(
            run.batch.is_alone for run in machine.batches.running.values()
        )
        assert busy == 1 or not is_alone, f"{machine} runs more beside what should be alone"

    def on_finish(self, machine, attempt):
        self.finished.append(Sighting(self._world.clock.now, machine, attempt))

    def on_accepted(self, job_id):
        assert job_id in self.outcomes or job_id in self.stored, (
            f"job {job_id} was accepted before any node had stored it"
        )

    def on_refusal(self, job, refusal):
        store = self._world.store_of(job.output)
        is_taken = self._rivals(job) and (job.plan.on_s3 or not job.plan.overwrite)
        is_needless = job.plan.on_s3 and job.plan.overwrite
        is_ill = store.has_been_full or self._has_outlasted_patience()
        assert is_taken or is_needless or is_ill, f"job {job.id} was refused: {refusal}"

    def _has_outlasted_patience(self):
        return self.silent_seconds >= timing.STORE_PATIENCE_SECONDS - TIMEOUT_SECONDS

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
            is_exact = counters == self.published[job_id] or job.has_lost_its_claim
            assert is_exact, f"{counters} count more than the winners"
        elif outcome.state == "cancelled":
            overwritten = any(rival.plan.overwrite for rival in self._rivals(job))
            is_orphan = self._world.holders.is_given_up(job.claim) or job.has_lost_its_claim
            assert job.may_be_cancelled or overwritten or is_orphan, (
                f"nobody cancelled job {job_id}"
            )
        else:
            assert self._may_fail(job, outcome.failure), f"{job_id} failed: {outcome.failure}"

    def _agree(self, job, state, witness):
        first, first_witness = self.outcomes.setdefault(job.id, (state, witness))
        # Whoever removes the claims removes the referee. Only a success must still be true.
        assert state == first or job.has_lost_its_claim, (
            f"job {job.id} has two outcomes: {first} ({first_witness}) and {state} ({witness})"
        )

    def _may_fail(self, job, failure):
        if any(other.has_lost_its_claim for other in (job, *self._rivals(job))):
            return True
        if failure.blame == "node" and "no larger node" in failure.message:
            living = [m for m in self._world.machines if m.process.alive and not m.has_been_ill]
            living = [machine for machine in living if not machine.disk_hangs]
            has_room = all(any(m.could_hold(needs) for m in living) for needs in job.all_needs)
            return not has_room
        if failure.blame == "node":
            return any(machine.has_been_ill for machine in self._world.machines)
        if failure.blame == "input" and "space left" in failure.message:
            return self._world.store_of(job.output).has_been_full
        if failure.blame == "input":
            return failure.message in ("bad input", "no node coordinates")
        if failure.blame == "store" and self._has_outlasted_patience():
            return True
        if "no others offer" in failure.message:
            machines = self._world.machines
            return not all(m.could_hold(needs) for m in machines for needs in job.all_needs)
        if failure.blame == "part":
            return self.damaged_parts >= timing.MAX_DAMAGED_OUTPUTS
        return job.mishaps[failure.task] >= timing.MAX_CHARGE // 2

    def _rivals(self, job):
        return [j for j in self._world.jobs.values() if j is not job and j.output == job.output]

    def on_store_change(self, path):
        if "/.peermr/" in path and not path.endswith("/old"):
            return
        for output in dict.fromkeys(job.output for job in self._world.jobs.values()):
            files, before = self._world.store_of(output).peek(output), self._outputs.get(output)
            if output.startswith("s3://") and before is None and "_SUCCESS" not in (files or ()):
                continue  # there, the parts come first
            if files != before:
                self._outputs[output] = None if files is None else dict(files)
                if files is None:
                    self._on_set_aside(self.publishers[output], path)
                else:
                    self._on_published(output, files)

    def forget_output(self, output):
        del self._outputs[output], self.publishers[output]

    def _on_set_aside(self, owner, path):
        movers = [job for job in self._rivals(owner) if f".{job.id}.staging/" in path]
        assert movers and _replaces(movers[0], owner), f"job {owner.id}'s output went to {path}"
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
        earlier = self.publishers.get(output)
        assert earlier is None or _replaces(job, earlier)
        self.publishers[output] = job

    def unrest(self):
        """What keeps a healed cluster from being at rest, if anything does."""
        world = self._world
        if any(machine.is_restarting for machine in world.machines):
            return "a machine is restarting"
        machines = [machine for machine in world.machines if machine.process.alive]
        views = {machine: machine.node.coordinator for machine in machines}
        if None in views.values() or len(set(views.values())) > 1:
            return f"no agreement on a coordinator: {views}"
        hidden = world.network.hidden
        if hidden.issuperset(views.values()) and any(m.address not in hidden for m in machines):
            return f"a node that cannot be dialled coordinates: {views}"
        sound = min(machines, key=lambda machine: machine.disk_hangs, default=None)
        for machine in machines:
            others = {other.address for other in machines if other is not machine}
            if set(machine.node.peers) != others:
                return f"{machine} has the roster {machine.node.peers}"
            folder, worker = machine.folder, machine.worker
            if jobs := machine.live_jobs | (set() if machine.disk_hangs else folder.specs.keys()):
                return f"{machine} has jobs that do not end: {sorted(jobs)}"
            if ended := machine.builds.wanted.keys() & world.jobs.keys():
                return f"{machine} still keeps the environments of {sorted(ended)}"
            if machine.disk_hangs:
                continue
            files = [*folder.outputs, *folder.receipts, *folder.unfinished, *worker.regions]
            if left := [*files, *worker.running]:
                return f"{machine} still has {left}"
            if folder.outcomes.keys() != sound.folder.outcomes.keys():
                return f"{machine} and {sound} know different outcomes"
        for job in world.jobs.values():
            if not job.client.is_done:
                return f"{job.client} still waits, at {job.client.status}"
            if job.id in sound.folder.outcomes and self.has_staging(job):
                return f"job {job.id} has ended but is not retired"
        return None

    def has_staging(self, job):
        store = self._world.store_of(job.output)
        names = (name for name in store.peek(job.control) or () if f".{job.id}.staging" in name)
        # On S3 a late attempt may still leave a part, but staging is over once its marker is gone.
        return any(not job.plan.on_s3 or store.peek(f"{job.control}/{n}/open") for n in names)


def _replaces(job, earlier):
    is_later = job.claim.number > earlier.claim.number or earlier.has_lost_its_claim
    return job.plan.overwrite and is_later
