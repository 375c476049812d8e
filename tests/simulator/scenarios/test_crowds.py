"""Elections among many nodes, and among nodes that share too few cores."""

import math

import pytest

from peermr_protocol import timing
from peermr_protocol.cluster import role
from peermr_protocol.cluster.election import Election
from tests.simulator.clock import Process
from tests.simulator.cpu import Cpu
from tests.simulator.jobs import JobPlan
from tests.simulator.scenes import outcome, roles, started
from tests.simulator.world import World


@pytest.fixture
def world():
    with World() as world:
        world.clock.max_steps = 2_000_000
        yield world


def add_crowd(world, size, seed=None):
    """In the order of their addresses. Each joins all the others, or only the seed'th."""
    addresses = [f"n{number:04}" for number in range(size)]
    join = addresses if seed is None else [addresses[seed]]
    return [world.add_machine(1, join, address) for address in addresses]


def start_crowd(world, size, seed=None):
    for machine in add_crowd(world, size, seed):
        machine.start()
    world.settle()
    return world.machines


def occupy(world, workers):
    processes = [Process(world.clock) for _ in range(workers)]
    for process in processes:
        world.cpu.keep_busy(process)
    return processes


def said(world, words):
    return sum(words in line for machine in world.machines for line in machine.log)


def candidacies(world):
    return said(world, "coordinating in term")


def kill_three_coordinators_on_two_cores(world, busy_workers=0):
    start_crowd(world, 64)
    job = world.submit(JobPlan(maps=400, reducers=(2,), task_seconds=4.0))
    world.run_for(1.0)
    world.cpu = Cpu(world.clock, cores=2)
    workers = occupy(world, busy_workers)
    for _ in range(3):
        stood, killed_at = candidacies(world), world.clock.now
        roles(world)[0].crash()
        world.run_for(10.0 if busy_workers else 5.0)
        assert candidacies(world) - stood <= 3, "an election storm"
        assert started(world)[-1].at > killed_at + 1.0
    for process in workers:
        process.kill()
    return job


@pytest.mark.parametrize("busy_workers", [0, 64])
def test_a_crowd_on_two_cores_fails_over_calmly(world, busy_workers, monkeypatch):
    monkeypatch.setattr(timing, "STRAGGLER_MARGIN_SECONDS", 60.0)
    job = kill_three_coordinators_on_two_cores(world, busy_workers)
    assert said(world, "no answer for") == 0
    assert outcome(world, job).state == "succeeded"


class AskEverybody(Election):
    """Each node asks 32 others at once, and stands unless one ahead of it answers in time."""

    def _next_in_line(self):
        return self._first_unasked() if len(self._asked) < 32 else None


def test_with_every_node_asking_many_the_same_crowd_storms(world, monkeypatch):
    monkeypatch.setattr(role, "Election", AskEverybody)
    monkeypatch.setattr(timing, "LAG_FACTOR", 0.0)
    monkeypatch.setattr(timing, "HANDSHAKE_SECONDS", 0.0)
    monkeypatch.setattr(timing, "DIAL_SECONDS", timing.SILENCE_SECONDS)
    with pytest.raises(AssertionError, match="an election storm"):
        kill_three_coordinators_on_two_cores(world)


@pytest.mark.parametrize("seed", [None, 0, 40], ids=["all join all", "the first", "one"])
def test_a_crowd_that_starts_at_once_on_two_cores_has_few_candidates(world, seed):
    world.cpu = Cpu(world.clock, cores=2)
    occupy(world, 16)
    for machine in add_crowd(world, 64, seed):
        delay_seconds = world.random.uniform(8.0, 14.0)
        world.after(delay_seconds, machine.start, delay_seconds)
    world.run_for(14.0)
    world.settle(within_seconds=5.0)
    assert candidacies(world) <= 3


def test_a_thousand_nodes_fail_over_with_two_dials_each(world):
    machines = add_crowd(world, 1000, seed=0)
    for machine in machines:
        machine.start()
    world.run_until(lambda: len(machines[-1].node.peers) == 999, every_seconds=0.25)
    world.settle()
    stood, dials = candidacies(world), world.dials.total()
    machines[0].crash()
    world.settle(within_seconds=1.0)
    assert candidacies(world) - stood == 1
    # One to the new coordinator, and one from it, which checks the node's address.
    assert world.dials.total() - dials <= 2 * 1000


@pytest.mark.parametrize("power_cut", [False, True], ids=["refusing", "silent"])
def test_survivors_cross_a_long_stretch_of_dead_nodes_in_few_dials(world, power_cut):
    machines = start_crowd(world, 200, seed=0)
    stood, dials = candidacies(world), world.dials.total()
    for machine in machines[:100]:
        machine.crash(power_cut=power_cut)
    world.settle(within_seconds=20.0 if power_cut else 1.0)
    assert candidacies(world) - stood <= 3
    assert world.dials.total() - dials <= 25 * 100


def test_the_last_of_a_silent_crowd_stands_with_few_dials_open(world):
    *others, last = start_crowd(world, 64)
    job = world.submit(JobPlan(maps=4, task_seconds=1.0))
    world.run_for(0.5)
    for machine in others:
        machine.crash(power_cut=True)
    while last.node.coordinator != last.address:
        assert len(last.links) <= 1 + timing.MAX_UNANSWERED_ASKS
        assert world.clock.now < 10.0
        world.run_for(0.1)
    world.run_for(5.0)
    assert len(last.links) <= 1 + timing.MAX_OPEN_PROBES  # the one is the client's
    world.run_until(lambda: job.id in last.folder.outcomes)


def test_a_successor_that_is_slow_to_answer_is_dialled_once_and_not_passed_over(world):
    first, second, *others = start_crowd(world, 8)
    world.run_for(2.0)
    stood = candidacies(world)
    second.pause(0.9 * timing.ASK_SECONDS)
    first.crash()
    dials = world.dials[second.address]
    world.settle(within_seconds=3.0)
    assert (world.coordinators, candidacies(world) - stood) == ([second], 1)
    assert world.dials[second.address] - dials == len(others)


def test_a_frozen_successor_is_passed_over_and_later_unseats_nobody(world):
    first, second, third, *_ = start_crowd(world, 8)
    stood = candidacies(world)
    second.pause(8.0)
    first.crash()
    world.run_until(lambda: world.coordinators, within_seconds=1.5)
    world.run_for(8.0)
    world.settle()
    assert (world.coordinators, candidacies(world) - stood) == ([third], 1)


@pytest.mark.parametrize("seconds", [3.5, 4.0, 4.5, 5.0, 6.0, 8.0])
def test_a_coordinator_that_wakes_during_the_election_wins_or_yields_once(world, seconds):
    coordinator, *_ = start_crowd(world, 40)
    world.run_for(2.0)
    world.cpu = Cpu(world.clock, cores=2)
    occupy(world, 40)
    term = coordinator.node.ballot.term
    coordinator.pause(seconds)
    world.run_for(seconds)
    world.settle(within_seconds=15.0)
    assert roles(world)[0].node.ballot.term <= term + 1


@pytest.mark.parametrize(("lag_factor", "is_calm"), [(timing.LAG_FACTOR, True), (0.0, False)])
def test_a_coordinator_whose_stalls_grow_is_given_more_time(
    world, monkeypatch, lag_factor, is_calm
):
    monkeypatch.setattr(timing, "LAG_FACTOR", lag_factor)
    coordinator, *_ = start_crowd(world, 5)
    for seconds in (1.0, 1.5, 2.0, 2.3, 3.2, 3.5, 4.0):
        coordinator.pause(seconds)
        world.run_for(seconds + 0.6)
    assert (said(world, "lost coordinator") == 0) == is_calm


def test_patience_shrinks_again_when_the_load_has_ended(world):
    coordinator, *_ = start_crowd(world, 5)
    for _ in range(3):
        coordinator.pause(2.0)
        world.run_for(2.6)
    world.run_for(5 * timing.LAG_HALF_LIFE_SECONDS)
    coordinator.pause(math.inf)
    world.run_until(lambda: len(world.coordinators) == 2, within_seconds=4.0)


@pytest.mark.parametrize("seconds", [2.0, 4.0, 60.0])
def test_one_suspension_of_the_successor_does_not_slow_the_next_failover(world, seconds):
    coordinator, successor, *_ = start_crowd(world, 5)
    successor.pause(seconds)
    world.run_for(seconds + 0.5)
    coordinator.pause(math.inf)
    world.run_until(lambda: len(world.coordinators) == 2, within_seconds=4.0)


def test_the_first_in_line_starts_no_election_when_it_alone_is_cut_off(world):
    coordinator, successor, *_ = start_crowd(world, 20)
    stood = candidacies(world)
    world.network.cut([coordinator.address], [successor.address])
    world.run_for(30.0)
    assert candidacies(world) == stood
    coordinator.crash()
    world.settle(within_seconds=2.0)


def test_a_joiner_gets_past_a_seed_that_is_cut_off_from_the_coordinator(world):
    coordinator, seed, _ = start_crowd(world, 3)
    ballot = coordinator.node.ballot
    world.network.cut([coordinator.address], [seed.address])
    world.run_for(5.0)
    joiner = world.add_machine(1, [seed.address], "z")
    joiner.start()
    world.run_until(lambda: joiner.node.ballot == ballot, within_seconds=15.0)
