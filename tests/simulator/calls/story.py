"""A story of jobs and faults, in which clients also make calls, and are hurt in their turn."""

import math
from contextlib import ExitStack
from unittest import mock

from peermr.errors import ClusterUnreachable
from peermr_protocol import timing
from peermr_protocol.records import messages
from tests.simulator.calls.client import CallingClient
from tests.simulator.stores.environments import NO_INDEX
from tests.simulator.story import Story

# With these, small calls fill their windows and batches, and take many messages.
_SMALL_LIMITS = {"CALL_MESSAGE_BYTES": 1000, "MAX_WINDOW_BYTES": 3000, "MAX_BATCH_BYTES": 4000}


class CallStory(Story):
    flag = " --calls"

    def tell(self):
        world, random = self._world, self._random
        for _ in range(random.choice([1, 1, 2, 3])):
            client = CallingClient(world)
            for _ in range(random.randint(1, 5)):
                client.process.after(random.random() * self._seconds, self._call, client)
            for _ in range(random.randint(0, 3)):
                world.after(random.random() * self._seconds, self._hurt, client)
        with ExitStack() as patches:
            if random.random() < 0.7:
                patches.enter_context(mock.patch.multiple(timing, **_SMALL_LIMITS))
            super().tell()
            self._expect_all_results()

    def _add_machine(self):
        machine = super()._add_machine()
        machine.lacks_package = self._random.random() < 0.3
        return machine

    def _call(self, client):
        random = self._random
        setup = random.choice("fgh")
        for _ in range(random.randint(1, 4)):
            seconds, most = random.choice([(1e-5, 300), (1e-3, 100), (0.1, 12), (3.0, 4)])
            size = random.choice([0, 0, 0, 700, 10_000])
            calls = client.submit(
                random.randint(1, 5 if size else most),
                setup,
                self._some_package(),
                self._some_needs(),
                seconds=seconds,
                payload_bytes=random.choice([0, size]),
                result_bytes=random.choice([0, size]),
                prints=random.random() < 0.3,
            )
            odd = random.choice(calls)
            odd.kills_workers = random.choice([0, 0, 0, 1, math.inf])
            odd.lacks_memory = self._has_needs
            for call in random.choice([(), (), (), [odd], calls[:20]]):
                call.needs_package = True

    def _hurt(self, client):
        world, random = self._world, self._random
        if not client.process.responsive:
            return
        some = random.sample(client.calls, int(random.random() * len(client.calls)))
        match random.choice(["cancel", "cancel", "abandon", "pause", "break", "break", "end"]):
            case "cancel":
                for call in some:
                    call.cancel()
            case "abandon":
                client.abandon(random.choice([some, client.calls]))
            case "pause":
                client.pause(random.choice([1, 10, 40]) * random.random())
            case "break" if client.end:
                world.network.reset(client.end)
            case "end":
                random.choice([client.close, client.crash, lambda: client.crash(power_cut=True)])()

    def _expect_all_results(self):
        world = self._world

        def holds_no_slot():
            if len(world.coordinators) != 1 or world.referee.unrest():
                return False
            status = world.coordinators[0].answer(messages.Watch())
            running = any(m.batches.running for m in world.machines if m.process.alive)
            return not (running or any(node.busy_slots for node in status.nodes))

        world.run_until(lambda: not any(c.process.pauses for c in world.callers), 60.0, 0.25)
        world.run_until(lambda: all(c.is_done for c in world.callers), 600.0, 0.25, "the calls")
        world.run_until(holds_no_slot, 90.0, 0.5, "the calls' slots to be free")
        for call in world.calls.values():
            if call.error is not None and not isinstance(call.error, ClusterUnreachable):
                may_fail = call.kills_workers == math.inf or NO_INDEX in str(call.error)
                fit = (m for m in world.machines if m.process.alive and m.could_hold(call.needs))
                may_fail |= "offers" in str(call.error) and all(m.disk_hangs for m in fit)
                assert may_fail, f"{call} failed: {call.error}"
