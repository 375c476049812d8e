"""Nodes that never return, and partitions that look like that for a long time."""

import pytest

from peermr_protocol import timing
from peermr_protocol.records import messages
from tests.simulator.jobs import JobPlan
from tests.simulator.scenes import outcome, roles
from tests.simulator.world import World


@pytest.fixture
def world(monkeypatch):
    monkeypatch.setattr(timing, "LONG_ABSENT_SECONDS", 10.0)
    monkeypatch.setattr(timing, "FORGET_SECONDS", 30.0)
    with World() as world:
        world.network.packs_messages = True
        yield world


def start_around_a_seed(world, size):
    for number in range(size):
        world.add_machine(1, ["n000"], f"n{number:03}").start()
    world.settle()
    return world.machines


def listed(world):
    status = roles(world)[0].answer(messages.Watch(nodes_only=True))
    return [node.address for node in status.nodes]


def dials_within(world, seconds):
    before = world.dials.copy()
    world.run_for(seconds)
    return world.dials - before


@pytest.mark.parametrize("power_cut", [False, True], ids=["refusing", "silent"])
def test_dead_nodes_are_dialled_ever_less_and_then_forgotten(world, power_cut):
    machines = start_around_a_seed(world, 103)
    world.run_for(3.0)  # for the coordinator to check each node's address
    for machine in machines[3:]:
        machine.crash(power_cut=power_cut)
    world.run_for(15.0)
    assert dials_within(world, 10.0).total() <= 1 + 10.0 / timing.SLOW_PROBE_SECONDS
    assert len(listed(world)) == 103
    world.run_for(10.0)
    assert listed(world) == ["n000", "n001", "n002"]
    assert machines[1].folder.members == ("n000", "n002")
    assert len(dials_within(world, 60.0)) == timing.KEPT_FORGOTTEN


def test_a_failover_does_not_keep_the_dead_any_longer(world):
    first, second, third, dead = start_around_a_seed(world, 4)
    dead.crash()
    world.run_for(20.0)
    first.crash()
    world.run_for(11.0)
    assert listed(world) == [first.address, second.address, third.address]


def test_a_node_that_returns_late_joins_and_brings_no_dead_ones_back(world):
    first, away, dead = start_around_a_seed(world, 3)
    world.run_for(1.0)
    away.crash()
    dead.crash()
    world.run_for(40.0)
    away.start()
    world.settle(within_seconds=1.0)
    assert listed(world) == [first.address, away.address]


def test_a_partition_heals_after_both_sides_forgot_each_other_and_their_seed_died(world):
    seed, *others = start_around_a_seed(world, 13)
    seed.crash()
    world.settle()
    addresses = [machine.address for machine in others]
    world.network.cut(addresses[:6], addresses[6:])
    world.run_for(60.0)
    assert [len(machine.folder.members) for machine in others] == [5] * 12
    world.network.heal()
    world.settle(within_seconds=3 * timing.SLOW_PROBE_SECONDS + timing.MAX_PROBE_SECONDS)


def test_a_node_that_is_forgotten_on_request_is_dialled_by_nobody_and_may_return(world):
    first, second, _, dead = world.start_cluster(4)
    dead.crash()
    world.run_for(1.0)
    assert first.answer(messages.Forget(dead.address)).refusal is None
    assert dead.address not in listed(world)
    world.run_for(0.1)
    first.crash()
    assert dead.address not in dials_within(world, 60.0)
    assert dead.address not in second.folder.members
    dead.start()
    world.settle(within_seconds=1.0)


def test_a_living_or_unknown_node_is_not_forgotten(world):
    coordinator, follower = world.start_cluster(2)
    for address, refusal in [("n0", "alive"), ("n1", "alive"), ("n9", "unknown")]:
        assert coordinator.answer(messages.Forget(address)).refusal == refusal
    assert listed(world) == [coordinator.address, follower.address]


@pytest.mark.parametrize("power_cut", [False, True], ids=["refusing", "silent"])
def test_no_job_or_election_waits_for_a_node_that_died_before(world, power_cut):
    dead, first, second, third = world.start_cluster(4)
    dead.crash(power_cut=power_cut)
    world.run_for(5.0)
    for machine in (first, second, third):
        machine.is_full = machine.has_been_ill = True
    third.is_full, third.sees_shared_disk = False, False
    job = world.submit(JobPlan())
    assert "no node is left" in outcome(world, job, timing.GRACE_SECONDS / 2).failure.message
    first.crash()
    world.run_for(0.1)
    assert second.answer(messages.Watch()).settled
