"""Whose fault an error is: a peer's costs its link, and this node's own stops it."""

import pytest

from peermr_protocol import events, timing
from peermr_protocol.records import messages
from peermr_protocol.scheduler.scheduler import Scheduler
from peermr_protocol.wire import PeerError
from tests.simulator.jobs import JobPlan
from tests.simulator.scenes import outcome, roles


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
