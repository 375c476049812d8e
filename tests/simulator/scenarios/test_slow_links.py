"""Scenarios with a link that is slow, but moves."""

import pytest
from msgspec.structs import replace

from peermr_protocol import events, timing
from peermr_protocol.node import Node
from peermr_protocol.records.attempts import Tally
from tests.simulator.faults import Faults
from tests.simulator.jobs import JobPlan
from tests.simulator.scenes import every_try_of, outcome, repeated, roles, started
from tests.simulator.story import expect_failure
from tests.simulator.world import World

MEGABIT = 125_000  # bytes a second
CODE = {"code_bytes": 12_000_000}
INPUT = {"input_visible": False, "claim_visible": False, "block_bytes": 12_000_000 // 16}


def seconds_for(world, plan):
    began_at = world.clock.now
    assert outcome(world, world.submit(plan), within_seconds=600).state == "succeeded"
    return world.clock.now - began_at


def losses(world):
    return [line for machine in world.machines for line in machine.log if "no answer for" in line]


def check_that_a_slow_node_adds_little(world, size, slow, plan):
    with World() as without:
        without.start_cluster(size - 1, slots=1)
        seconds_without = seconds_for(without, plan)
    machines = world.start_cluster(size, slots=1)
    world.network.bandwidth.limit(machines[slow].address, MEGABIT)
    assert seconds_for(world, plan) <= 1.2 * seconds_without


@pytest.mark.parametrize("size", [2, 5])
@pytest.mark.parametrize("slow", [0, -1], ids=["coordinator", "follower"])
@pytest.mark.parametrize("carried", [CODE, INPUT], ids=["code", "input"])
def test_a_slow_node_adds_little_to_a_job_that_carries_much(world, size, slow, carried):
    plan = JobPlan(16, task_seconds=1.5 * (size - 1), backups=False, **carried)
    check_that_a_slow_node_adds_little(world, size, slow, plan)
    assert repeated(started(world)) == losses(world) == []


@pytest.mark.parametrize("size", [2, 4])
@pytest.mark.parametrize("slow", [0, -1], ids=["coordinator", "follower"])
@pytest.mark.parametrize("reducers", [1, 4])
def test_a_slow_node_adds_little_to_a_job_that_shuffles_much(world, size, slow, reducers):
    region_bytes = 24_000_000 // 16 // reducers
    plan = JobPlan(16, (reducers,), task_seconds=1.5 * (size - 1), region_bytes=region_bytes)
    check_that_a_slow_node_adds_little(world, size, slow, plan)


@pytest.mark.parametrize(
    "settings", [{"task_seconds": 30.0}, {"backups": False}], ids=["long maps", "no backups"]
)
def test_map_output_crosses_a_slow_link_if_making_it_again_is_slower_or_forbidden(world, settings):
    _, slow = world.start_cluster(2, slots=1)
    world.network.bandwidth.limit(slow.address, MEGABIT)
    seconds_for(world, JobPlan(4, (2,), region_bytes=500_000, **settings))
    assert repeated(started(world, "map")) == []


def test_a_slow_node_helps_once_it_has_the_code(world):
    _, slow = world.start_cluster(2, slots=1)
    world.network.bandwidth.limit(slow.address, MEGABIT)
    seconds_for(world, JobPlan(100, task_seconds=2.0, **CODE))
    first = next(sighting.at for sighting in started(world) if sighting.machine is slow)
    assert first > CODE["code_bytes"] / MEGABIT


@pytest.mark.parametrize("slow", [0, 1])
def test_neither_acceptance_nor_a_failure_waits_for_a_slow_node(world, slow):
    machines = world.start_cluster(2)
    world.network.bandwidth.limit(machines[slow].address, MEGABIT)
    job = world.submit(JobPlan(task_seconds=2.0, mishap=every_try_of("map-0", "raise"), **CODE))
    world.run_until(lambda: job.client.is_accepted, within_seconds=8)
    assert outcome(world, job, within_seconds=12).state == "failed"


def test_a_spec_that_takes_a_minute_to_arrive_loses_no_node_and_holds_up_no_task(world):
    coordinator, slow = world.start_cluster(2)
    ballot = coordinator.node.ballot
    world.network.bandwidth.limit(slow.address, up=MEGABIT, down=4000)
    assert seconds_for(world, JobPlan(code_bytes=240_000, backups=False)) < 2
    world.settle(within_seconds=90)
    assert (losses(world), slow.node.ballot) == ([], ballot)


def test_a_client_on_a_slow_link_submits_a_large_spec_and_hears_the_end_at_once(world):
    world.start_cluster(1)
    world.network.bandwidth.limit("client", up=8000, down=1500)
    job = world.submit(JobPlan(task_seconds=20.0, code_bytes=200_000))
    world.run_until(lambda: job.id in world.referee.outcomes)
    assert outcome(world, job, within_seconds=2).state == "succeeded"


def test_orders_overtake_the_history_that_a_joiner_is_sent(world):
    (coordinator,) = world.start_cluster(1, slots=1)
    ended = outcome(world, world.submit(JobPlan()))
    heavy = replace(ended, tally=Tally({f"counter-{n}": n for n in range(1000)}))
    history = tuple(replace(heavy, id=f"old{n}") for n in range(200))
    coordinator.folder.outcomes |= {each.id: each for each in history}
    coordinator.crash()
    coordinator.start()
    world.referee.on_status = lambda status, witness: None  # it knows none of those jobs
    joiner = world.add_machine(1, [coordinator.address])
    world.network.bandwidth.limit(joiner.address, MEGABIT)
    joiner.start()
    world.submit(JobPlan(maps=100))
    world.run_until(lambda: any(each.machine is joiner for each in started(world)), 3)
    assert len(joiner.folder.outcomes) < 50
    world.run_until(lambda: joiner.folder.outcomes.keys() >= {each.id for each in history})


def test_a_reducer_that_gathers_slowly_is_taken_over(world):
    plan = JobPlan(maps=1, reducers=(4,), region_bytes=10_000_000, backups=False)
    _, slow = world.start_cluster(2)
    world.network.bandwidth.limit(slow.address, MEGABIT)
    assert seconds_for(world, plan) < 5
    assert repeated(started(world)) == []


@pytest.mark.parametrize("size", [2, 3])
def test_a_node_that_was_cut_off_does_not_take_the_cluster_when_it_returns(world, size):
    coordinator, cut_off, *_ = world.start_cluster(size)
    ballot = coordinator.node.ballot
    world.network.cut([cut_off.address], [*world.network.hosts, "client"])
    world.run_until(lambda: len(world.coordinators) == 2)
    world.network.heal()
    world.settle()
    assert (roles(world)[0], cut_off.node.ballot) == (coordinator, ballot)


def test_a_coordinator_that_was_cut_off_does_not_take_a_job_back_from_its_client(world):
    cut_off, other = world.start_cluster(2)
    job = world.submit(JobPlan(task_seconds=60.0))
    world.run_until(lambda: job.client.is_accepted)
    world.network.cut([cut_off.address], [other.address, "client"])
    world.run_for(30)
    world.network.heal()
    world.settle()
    assert roles(world)[0] is other


def test_if_code_travels_in_the_spec_and_only_whole_messages_count_nodes_are_lost(monkeypatch):
    handle = Node._on_event

    def ignore_pieces(node, event):
        if not isinstance(event, events.Heard):
            handle(node, event)

    monkeypatch.setattr(Node, "_on_event", ignore_pieces)
    monkeypatch.setattr(timing, "BULK_BYTES", 1 << 30)
    monkeypatch.setattr(Faults, "_KINDS", (Faults._throttle,) * 5)
    expect_failure("a living node was taken for dead")
