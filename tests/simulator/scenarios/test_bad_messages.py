"""Whose fault an error is: a peer's costs its link, and this node's own stops it."""

import random
import traceback
from contextlib import suppress

import msgpack
import pytest

from peermr_protocol import events, timing, wire
from peermr_protocol.records import messages
from peermr_protocol.scheduler.scheduler import Scheduler
from peermr_protocol.wire import PeerError
from tests.simulator.jobs import JobPlan
from tests.simulator.scenes import outcome, roles
from tests.simulator.story import Story
from tests.simulator.world import World


def fail_with(error):
    def fail(*arguments, **options):
        raise error

    return fail


def test_an_error_in_the_scheduler_is_not_blamed_on_the_peer(world, monkeypatch):
    coordinator, _ = world.start_cluster(2)
    (link,) = (n for n, end in coordinator.links.items() if n < 0)
    monkeypatch.setattr(Scheduler, "on_message", fail_with(KeyError("ours")))
    with pytest.raises(KeyError, match="ours"):
        coordinator.feed(events.Received(link, messages.Pulse()))


def test_a_node_that_gives_itself_a_bad_order_does_not_blame_the_last_speaker(world, monkeypatch):
    coordinator, _ = world.start_cluster(2)
    (link,) = (n for n, end in coordinator.links.items() if n < 0)
    monkeypatch.setattr(Scheduler, "decide", fail_with(PeerError("ours")))
    with pytest.raises(PeerError, match="ours"):
        coordinator.feed(events.Received(link, messages.Pulse()))


def test_a_node_that_cannot_understand_its_coordinator_stays_out_and_says_why(world):
    coordinator, outdated, _ = world.start_cluster(3)
    ballot = coordinator.node.ballot
    world.network.garble = lambda host, message: (
        messages.Watch() if host is outdated and isinstance(message, messages.Entries) else message
    )
    dials = world.dials.total()
    job = world.submit(JobPlan(maps=40, task_seconds=1.0))
    assert outcome(world, job).state == "succeeded"
    assert {sighting.machine for sighting in world.referee.finished}.isdisjoint([outdated])
    assert (roles(world)[0], coordinator.node.ballot) == (coordinator, ballot)
    assert any("taking no part" in line and "has no place" in line for line in outdated.log)
    assert world.dials.total() - dials < 15 * (1 + world.clock.now / timing.STAY_OUT_SECONDS)


class Garbler:
    """Changes one value in some of the messages, or delivers an earlier one in their place."""

    def __init__(self, seed):
        self._random = random.Random(seed)
        self._earlier = []
        self._values = {int: [0, 1, 7, 10**6], float: [-1.0, 1e300], str: ["other"], list: [[]]}
        self.count = 0

    def __call__(self, host, message):
        chance = 0.005 if isinstance(message, messages.Heartbeat | messages.Pulse) else 0.05
        if host.address == "client" or self._random.random() > chance:
            return message
        self._earlier.append(message)
        self.count += 1
        if self._random.random() < 0.3:
            return self._random.choice(self._earlier)
        packed = msgpack.unpackb(wire.pack(message), strict_map_key=False)
        parent, key = self._random.choice(list(self._places(packed[1])))
        parent[key] = self._random.choice(self._values.get(type(parent[key]), [None]))
        with suppress(PeerError):
            return wire.unpack_message(msgpack.packb(packed))
        return message

    def _places(self, parent):
        for key, value in parent.items() if isinstance(parent, dict) else enumerate(parent):
            yield parent, key
            if isinstance(value, dict | list):
                yield from self._places(value)
            elif isinstance(value, str):
                self._values[str].append(value)


def garble_a_story(seed):
    """Returns the number of garbled messages. They may spoil a job, but must not stop a node."""
    with World(seed) as world:
        world.clock.max_steps = 4000
        world.network.garble = garbler = Garbler(seed)
        try:
            Story(world).tell()
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            if any(frame.name == "handle" for frame in frames):
                raise
    return garbler.count


def test_no_well_formed_message_stops_a_node():
    assert sum(map(garble_a_story, range(60))) > 300


def test_a_problem_of_a_node_is_shown_under_any_coordinator_until_it_ends(world):
    def problems():
        status = roles(world)[0].answer(messages.Watch())
        return {node.address: node.problem for node in status.nodes if node.problem}

    first, second, third = world.start_cluster(3)
    for machine in (second, third):
        machine.feed(events.ProblemChanged("no disk"))
    world.run_for(0.1)
    assert problems() == {"n1": "no disk", "n2": "no disk"}
    first.crash()
    world.settle()
    assert problems() == {"n1": "no disk", "n2": "no disk"}
    third.feed(events.ProblemChanged(None))
    world.run_for(0.1)
    assert problems() == {"n1": "no disk"}
