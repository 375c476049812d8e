"""A story of endless work of all sizes on mixed nodes, in which nobody may starve."""

from itertools import pairwise

from peermr_protocol.records.spec import ONE_SLOT
from tests.simulator.calls.client import CallingClient
from tests.simulator.jobs import JobPlan
from tests.simulator.scenes import started
from tests.simulator.story import needs_within

HUNGER_SECONDS = 25.0  # with few rivals: room that is kept twice, and a failover
TURN_SECONDS = 12.0  # of each other rival: five ranges of maps


class CrowdingStory:
    flag = " --crowding"

    def __init__(self, world):
        self._world = world
        self._random = world.random

    def tell(self):
        world, random = self._world, self._random
        addresses = [f"n{number}" for number in range(random.randint(1, 3))]
        for _ in addresses:
            machine = world.add_machine(random.randint(2, 5), addresses)
            machine.memory_bytes, machine.gpus = random.choice([4, 8]) << 30, random.randint(0, 2)
            machine.start()
        world.settle()
        client, rivals = CallingClient(world), []
        for number in range(random.randint(2, 5)):
            needs = needs_within(random, random.choice(world.machines)) if number else ONE_SLOT
            rivals.append(random.choice([self._job, self._calls])(client, needs))
            world.run_for(random.random())
        began_at = world.clock.now
        most_seconds = max(HUNGER_SECONDS, TURN_SECONDS * (len(rivals) - 1))
        seconds = most_seconds + 10
        if random.random() < 0.7:
            world.after(random.random() * seconds, world.coordinators[0].crash_and_restart)
        world.run_for(seconds)
        for needs, starts in rivals:
            times = sorted([began_at, *(at for at in starts() if at > began_at), world.clock.now])
            hunger = max(later - earlier for earlier, later in pairwise(times))
            assert hunger < most_seconds, f"work with {needs} starved for {hunger:.0f} s"

    def _job(self, _, needs):
        seconds = self._random.choice([0.5, 1.0])
        job = self._world.submit(JobPlan(1100, (0,), needs=(needs, needs), task_seconds=seconds))
        return needs, lambda: (sighting.at for sighting in started(self._world, job=job.id))

    def _calls(self, client, needs):
        """Calls with the same needs are one line, and take their turns in order."""
        client.submit(1100, needs=needs, seconds=self._random.choice([0.53, 0.97]))
        own = [call for call in client.calls if call.needs == needs]
        return needs, lambda: (at for call in own for at, _ in call.runs)
