"""The ways in which a store and a client fail. Each seed draws a few, as with the other faults."""

from functools import partial

from peermr.errors import Refused
from peermr.storage.output import holders
from peermr_protocol.records.spec import Claim
from tests.simulator.clock import Process


class StoreFaults:
    def __init__(self, world):
        self._world = world
        self._random = random = world.random
        self._stores = world.disk, world.bucket
        self._kinds = random.sample(self._KINDS, random.choice([0, 0, 1, 1, 2, 3]))
        self._s3_chance = random.choice([0, 0, 0.5, 1])
        self._death_chance = random.choice([0, 0, 0, 0.5])
        self._damage_chance = random.choice([0, 0, 0, 0.15])
        self._is_stopped = False

    def begin(self, seconds):
        """Call it once the disk has its other settings."""
        world, random = self._world, self._random
        self._other_faults = world.disk.before_operation
        world.bucket.heeds_conditions_on_copies = random.random() < 0.5
        for store in self._stores:
            store.operation_seconds = world.disk.operation_seconds
            store.acts_when_silent = random.choice([0, 0.5, 1])
            store.before_operation = self._before_operation
        for _ in range(random.randint(1, 3) if self._kinds else 0):
            world.after(random.random() * seconds, self._strike)

    def shape(self, plan):
        """Choose a job's store, and the step at which its client dies, if it does."""
        random = self._random
        plan.on_s3 = random.random() < self._s3_chance
        # On S3, --overwrite is refused unless it meets an earlier claim.
        plan.overwrite &= not plan.on_s3 or any(
            (job.plan.on_s3, job.plan.output) == (True, plan.output or "")
            for job in self._world.jobs.values()
        )
        plan.temporary = not (plan.on_s3 or plan.output or plan.detach) and random.random() < 0.5
        if random.random() < self._death_chance:
            plan.client_steps = int(random.random() ** 2 * 40)

    def stop(self):
        """Outages run their course. A disk may stay full for good, and jobs must still end."""
        self._is_stopped = True
        self._world.bucket.is_full = False

    def expect_usable_names(self):
        """A job that no cluster is running must not keep the next one from its output."""
        world = self._world
        states = {id: state for id, (state, _) in world.referee.outcomes.items()}
        unfinished = [job for job in world.jobs.values() if world.referee.has_staging(job)]
        # One that was accepted and then forgotten may, for all a client knows, run elsewhere.
        excused = {job.output for job in unfinished if job.client.is_accepted}
        refusals = {}

        def claim(output):
            store = world.open_output(Claim("next", output, 0, "client"))
            is_abandoned = partial(holders.is_abandoned, world.holders, states)
            try:
                store.acquire(overwrite=False, is_abandoned=is_abandoned)
                refusals[output] = ""
            except Refused as refusal:
                refusals[output] = str(refusal)

        for output in sorted({job.output for job in unfinished} - excused):
            world.run_until(lambda: not any(store.outages for store in self._stores), 600, 0.5)
            world.disk.is_full = False
            Process(world.clock).spawn(claim, output)
            world.run_until(lambda output=output: output in refusals, every_seconds=0.1)
            assert "is writing" not in refusals[output], f"{output} is blocked: {refusals[output]}"

    def _before_operation(self, operation, path, process):
        if self._is_stopped:
            return
        if self._other_faults:
            self._other_faults(operation, path, process)
        is_crucial = operation in ("create", "rename", "copy") and not path.endswith(".part")
        if self._kinds and self._random.random() < (0.08 if is_crucial else 0.004):
            self._strike(path)
        if self._damage_chance and path.endswith(".receipt") and operation == "write":
            self._damage(path)

    def _strike(self, path=""):
        if not self._is_stopped and self._world.jobs:
            jobs = list(self._world.jobs.values())
            met = [job for job in jobs if f".{job.id}." in path or path.startswith(job.output)]
            job = self._random.choice(met or jobs)
            self._random.choice(self._kinds)(self, job, self._world.store_of(job.output))

    def _damage(self, receipt_path):
        """Before its receipt is whole, so that no commit can be under way with this part."""
        store = self._world.store_of(receipt_path)
        path = receipt_path.removesuffix(".receipt") + ".part"
        if self._random.random() < self._damage_chance and (data := store.peek(path)):
            self._world.note(path, "is damaged")
            store.put(path, bytes(len(data)))
            self._world.referee.damaged_parts += 1

    # The faults

    def _silence(self, job, store):
        # Few outlast a job's patience, because each of those costs as much as ten other seeds.
        is_long = self._random.random() < 0.01
        seconds = 260 if is_long else self._random.choice([0.05, 1, 4, 12]) * self._random.random()
        self._world.note(job.output, f"has a store that is silent for {seconds:.2f} s")
        self._world.referee.silent_seconds += seconds
        store.outages += 1
        self._world.after(seconds, lambda: setattr(store, "outages", store.outages - 1))

    def _fill(self, job, store):
        if job.claim is None and self._random.random() < 0.8:
            return  # most often, a refusal would be all that came of it
        self._world.note(job.output, "has a full store")
        store.is_full = True
        if self._random.random() < 0.7:
            self._world.after(self._random.random() * 5, setattr, store, "is_full", False)

    def _remove_claims(self, job, store):
        sharers = [other for other in self._world.jobs.values() if other.output == job.output]
        # A claim that is being made would then get a number that is out of turn.
        if store.peek(job.control) and not any(other.client.is_claiming for other in sharers):
            self._world.note(job.output, "has its claims removed")
            for other in sharers:
                other.has_lost_its_claim = True
            store.put(job.control, None)

    def _delete_output(self, job, store):
        """On S3 this is the only way to use a name again."""
        publisher = self._world.referee.publishers.get(job.output)
        if job.plan.on_s3 and publisher and publisher.client.outcome:
            self._world.note(job.output, "is deleted")
            self._world.referee.forget_output(job.output)
            store.put(job.output, None)

    _KINDS = (_silence, _silence, _silence, _fill, _remove_claims, _delete_output)
