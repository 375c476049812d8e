"""One seed's story: build a cluster, give it jobs, hurt it, heal it, and demand that they end."""

from dataclasses import replace
from random import Random

from peermr_protocol.records.spec import ONE_SLOT, Needs
from tests.simulator.cpu import Cpu
from tests.simulator.faults import Faults
from tests.simulator.jobs import JobPlan, random_reads
from tests.simulator.stores.faults import StoreFaults
from tests.simulator.world import World

SLOW_LINK_BYTES_PER_SECOND = 125_000
LARGE_CODE_BYTES = 2_000_000
MAX_HANDOVERS = 8


def run_seed(seed, transcript=None, story=None):
    """Returns the world as it ended. AssertionError, with how to replay it, if anything broke."""
    story = story or Story
    with World(seed, transcript) as world:
        try:
            story(world).tell()
        except Exception as error:
            raise AssertionError(
                f"seed {seed} failed at {world.clock.now:.3f} s: {type(error).__name__}: {error}\n"
                f"replay it with: python -m tests.simulator --seeds {seed} --transcript{story.flag}"
            ) from error
    return world


def expect_failure(symptom, seeds=2000, story=None, first=0):
    """For tests that break a rule on purpose, to show that the stories would notice.

    It prints the seed that did. Give that as `first` if the search takes long.
    """
    for seed in range(first, first + seeds):
        try:
            run_seed(seed, story=story)
        except AssertionError as error:
            assert f"python -m tests.simulator --seeds {seed} " in str(error)
            if symptom in str(error):
                print(f"seed {seed} showed {symptom!r}")
                return
    raise AssertionError(f"no seed showed {symptom!r}")


def needs_within(random, machine):
    memory_bytes = machine.memory_bytes * random.choice([0, 1, 2, 3, 4]) // 4
    return Needs(random.randint(1, machine.slots), memory_bytes, random.randint(0, machine.gpus))


class Story:
    flag = ""  # of the command that replays it

    def __init__(self, world):
        self._world = world
        self._random = random = world.random
        self._seconds = random.choice([2, 5, 10, 20, 30])
        self._founders = [f"n{number}" for number in range(random.choice([1, 2, 3, 3, 3, 4, 5]))]
        self._all_join_all = random.random() < 0.6
        self._mishap_chance = random.choice([0, 0, 0.05, 0.2])
        self._ambush_chance = random.choice([0, 0.05, 0.3])
        self._building = Random(f"builds of {world.seed}")
        self._sizing = Random(f"needs of {world.seed}")
        self._has_needs = self._sizing.random() < 0.4
        self._has_packages = self._building.random() < 0.3
        self._faults = Faults(world, self._add_machine)
        self._store_faults = StoreFaults(world)

    def tell(self):
        world, random = self._world, self._random
        world.network.delay_seconds = random.choice([0.001, 0.01, 0.05])
        world.network.lag_chance = random.choice([0, 0, 0.01, 0.05])
        world.network.packs_messages = random.random() < 0.1
        world.disk.operation_seconds = random.choice([0.001, 0.01, 0.05])
        if random.random() < 0.1:
            world.cpu = Cpu(world.clock, cores=1, slowness=random.choice([1, 10, 40]))
        if random.random() < 0.5:
            world.disk.before_operation = self._faults.strike_at_the_disk
        self._store_faults.begin(self._seconds)
        for _ in self._founders:
            delay_seconds = random.choice([0, 0, 3]) * random.random()
            world.after(random.random() ** 3 * 2, self._add_machine().start, delay_seconds)
        self._submit()
        for _ in range(random.randint(0, 2 + self._seconds // 8)):
            world.after(random.random() * self._seconds * 0.8, self._submit)
        for _ in range(random.randint(1, 3 + self._seconds)):
            world.after(random.random() * self._seconds, self._faults.strike)
        world.run_for(self._seconds)

        self._heal()
        world.settle(within_seconds=600.0)  # one slot may be left with all the jobs
        if random.random() < 0.2:
            self._expect_calm()
        if any(map(self._is_impaired, world.machines)):
            self._expect_prompt_service()
        for job in world.jobs.values():
            if job.client.is_accepted and job.id not in world.referee.outcomes:
                assert self._faults.has_lost_a_disk, f"{job.id} was accepted and then forgotten"
        self._store_faults.expect_usable_names()

    def _heal(self):
        world, random = self._world, self._random
        world.note("all", "is healed")
        self._faults.stop()
        self._store_faults.stop()
        world.network.heal()
        world.network.lag_chance = 0.0
        # One sound machine is enough. The others may stay ill or, where any founder leads to the
        # rest, dead.
        keeper = random.choice(self._founders)
        for machine in world.machines:
            if machine.address == keeper or random.random() < 0.7:
                machine.recover()
            elif self._all_join_all and not (machine.process.alive or machine.is_restarting):
                machine.is_gone = self._faults.has_lost_a_disk = True
            self._mend_or_leave_impaired(machine, may_stay=machine.address != keeper)
            machine.slowness = 1.0
            machine.start()
        self._bring_clients_back()

    def _mend_or_leave_impaired(self, machine, *, may_stay):
        """A slow link, a firewall or a hung disk may stay for good, and must stop no job."""
        network = self._world.network
        stays = may_stay and self._random.random() < 0.7
        if not stays:
            network.bandwidth.lift(machine.address)
            machine.mend_disk()
        elif network.bandwidth.is_limited(machine.address):
            network.bandwidth.limit(machine.address, SLOW_LINK_BYTES_PER_SECOND)
        if not (stays and self._all_join_all):  # else it may be the only way to the others
            network.hidden.discard(machine.address)
        self._faults.has_lost_a_disk |= machine.disk_hangs

    def _is_impaired(self, machine):
        network, address = self._world.network, machine.address
        return (
            machine.disk_hangs or address in network.hidden or network.bandwidth.is_limited(address)
        )

    def _expect_prompt_service(self):
        """A new job with large code is accepted soon, loses no node, and needs no backup to end."""
        world = self._world
        world.run_for(15.0)  # for the last pauses to end
        world.settle()
        for machine in world.machines:
            machine.log.clear()
        plan = JobPlan(task_seconds=4.0, detach=True, backups=False, max_parallel=1)
        plan.code_bytes, plan.block_bytes = LARGE_CODE_BYTES, LARGE_CODE_BYTES // 2
        plan.claim_visible = self._random.random() < 0.5
        job = world.submit(plan)
        client = job.client
        # An output store that has stayed ill may delay it, or refuse it.
        world.run_until(lambda: job.id in world.referee.stored or client.is_done, 600.0, 0.1)
        # A coordinator may hand over meanwhile, even to a node that turns out to be hidden.
        for _ in range(MAX_HANDOVERS + 1):
            before = world.coordinators

            def has_news(before=before):
                return client.is_accepted or client.is_done or world.coordinators != before

            world.run_until(has_news, 15.0, what="the job to be accepted")
        assert client.is_accepted or client.is_done, "coordinators hand over without end"
        world.settle(within_seconds=200.0)
        silent = [
            line for machine in world.machines for line in machine.log if "answer for" in line
        ]
        assert not silent, f"a living node was taken for dead: {silent[0]}"

    def _bring_clients_back(self):
        """Only to the jobs that may need them. The others must end by themselves."""
        world = self._world
        machines = [machine for machine in world.machines if machine.process.alive]
        has_trouble = any(machine.has_been_ill for machine in machines)
        for job in world.jobs.values():
            has_blocks = job.input_blocks or job.code_blocks
            may_need_client = has_trouble or has_blocks or not job.plan.claim_visible
            if may_need_client and any(job.id in machine.live_jobs for machine in machines):
                job.client.come_back()
        world.after(2.0, self._bring_clients_back)

    def _expect_calm(self):
        """Once the last timers have run out, nobody is unseated and no link is left over."""
        world = self._world
        world.run_for(15.0)
        world.settle()
        (coordinator,) = world.coordinators
        ballot = coordinator.node.ballot
        world.run_for(5.0)
        assert coordinator.node.ballot == ballot, "a healed cluster changed its coordinator"

        def has_spare_links(machine):
            links = [end for end in machine.links.values() if end.has_spoken]
            due = len(machine.node.peers) if machine is coordinator else 1
            return sum(end.peer.host in world.machines for end in links) > due

        # A routine dial may be under way.
        world.run_until(
            lambda: not any(map(has_spare_links, world.machines)), 5.0, what="links to close"
        )

    def _add_machine(self):
        world, random = self._world, self._random
        join = self._founders
        if not self._all_join_all:
            join = [random.choice(world.machines).address] if world.machines else []
        machine = world.add_machine(random.randint(1, 3), join)
        machine.clock_error_seconds = random.choice([0, 0, -1000, 1000]) * random.random()
        machine.memory_bytes = self._sizing.choice([2, 4, 8]) << 30
        machine.gpus = self._sizing.choice([0, 0, 1, 2])
        machine.build_seconds = self._building.choice([0.01, 1, 5]) * self._building.random()
        if self._has_packages and self._building.random() < 0.2:
            machine.has_index, machine.has_been_ill = False, True
        return machine

    def _some_needs(self):
        """Those that at least one machine could hold."""
        random = self._sizing
        if not self._has_needs or random.random() < 0.3:
            return ONE_SLOT
        return needs_within(random, random.choice(self._world.machines))

    def _some_package(self):
        return self._building.choice([None, "a", "b"]) if self._has_packages else None

    def _submit(self):
        random = self._random
        steps = random.choice([1, 1, 1, 2, 3, 3])
        claim_visible = random.random() < 0.65
        plan = JobPlan(
            maps=random.randint(1, 7),
            reducers=tuple(random.choice([0, 1, 2, 3, 5, 9]) for _ in range(steps)),
            sampled=tuple(step for step in range(steps) if random.random() < 0.3),
            scanned=random.random() < 0.15,
            random=random.choice([(), (), ("map",), ("map",), ("reduce",), ("map", "reduce")]),
            task_seconds=min(self._seconds / steps * random.choice([0.02, 0.1, 0.2]), 2.0),
            shares=random.choice([1, 1, 2]),
            output=random.choice([None, "contested", "contested"]),
            overwrite=random.random() < 0.6,
            claim_visible=claim_visible,
            input_visible=random.random() < (0.8 if claim_visible else 0.2),
            detach=random.random() < 0.3,
            max_parallel=random.choice([None, None, None, 1, 3]),
            task_timeout_seconds=random.choice([None, None, None, 8.0]),
            block_bytes=random.choice([50_000, 200_000]),
            region_bytes=random.choice([1000, 1000, 100_000]),
            code_bytes=random.choice([0, 0, 0, 100_000, 400_000]),
            backups=random.random() < 0.8,
            package=self._some_package(),
            needs=(self._some_needs(), self._some_needs()),
        )
        if random.random() < 0.5:
            plan.reads = random_reads(random, steps)
        if random.random() < 0.3:  # quick maps, which run in ranges
            plan.maps, plan.task_seconds = random.randint(8, 30), random.choice([0.001, 0.01])
            plan.split_bytes = random.choice([100, plan.split_bytes])
        flaw = random.choice(["raise", "die", "bad input"]) if random.random() < 0.06 else None
        plan.mishap = lambda machine, attempt: self._mishap(plan, flaw, machine, attempt)
        self._store_faults.shape(plan)
        if not plan.temporary and random.random() < 0.25:
            plan.resumes = f"program{len(self._world.jobs)}"
            plan.output = plan.output or plan.resumes
            if not plan.on_s3 and self._sizing.random() < 0.5:
                plan.incremental = plan.overwrite = True
            self._world.after(
                random.random() * self._seconds / 3, self._resume, self._world.submit(plan)
            )
        else:
            self._world.submit(plan)

    def _resume(self, job):
        """Cancel a job, and run it again once its client has ended, perhaps on a changed input."""
        world, plan = self._world, job.plan
        is_published = job.id in world.referee.published
        if self._faults.is_stopped or (is_published and not plan.incremental):
            return
        if job.client.is_done and (job.may_be_cancelled or is_published):
            self._spoil_kept_work(job)
            edited = self._sizing.choices(range(plan.maps), k=self._sizing.choice([0, 0, 1, 2]))
            again = world.submit(replace(plan, client_steps=None, edits=(*plan.edits, *edited)))
            world.after(self._random.random() * self._seconds, self._resume, again)
            return
        if job.claim and not job.may_be_cancelled:
            job.client.cancel()
        world.after(0.2, self._resume, job)

    def _spoil_kept_work(self, job):
        random, store = self._sizing, self._world.store_of(job.output)
        for folder in [name for name in store.peek(job.control) or () if name.endswith(".kept")]:
            for name in list(store.peek(f"{job.control}/{folder}")):
                if random.random() < 0.03:
                    path = f"{job.control}/{folder}/{name}"
                    self._world.note(path, "is spoiled")
                    store.put(path, random.choice([None, bytes(len(store.peek(path)))]))

    def _mishap(self, plan, flaw, machine, attempt):
        random = self._random
        if flaw and attempt.index == 0 and attempt.kind == "map":
            return flaw
        if self._faults.is_stopped:
            return None
        if random.random() < self._ambush_chance:  # just as the task ends
            seconds = plan.task_seconds * random.uniform(0.8, 1.5)
            self._world.after(seconds, self._faults.strike, machine)
        if self._has_needs and self._sizing.random() < self._mishap_chance / 2:
            return "out of memory"
        if random.random() < self._mishap_chance:
            return random.choice(
                ["raise", "die", "store", "hang" if plan.task_timeout_seconds else "poison"]
            )
        return None
