"""Scenarios with nodes that can dial but not be dialled, as behind NAT."""

import pytest

from peermr_protocol.cluster.coordinator import Coordinator
from peermr_protocol.records import messages
from peermr_protocol.scheduler.block_index import BlockIndex
from tests.simulator.faults import Faults
from tests.simulator.jobs import JobPlan
from tests.simulator.scenes import every_try_of, finished, outcome, repeated, roles, started
from tests.simulator.story import expect_failure

SHARED = {}
APART = {"input_visible": False, "claim_visible": False}
either_way = pytest.mark.parametrize("disk", [SHARED, APART], ids=["shared disk", "no shared disk"])


def start(world, slots, hidden):
    """One machine for each number of slots. Those at the `hidden` places are so from the start."""
    addresses = [f"n{number}" for number in range(len(slots))]
    world.network.hidden.update(addresses[number] for number in hidden)
    for count in slots:
        world.add_machine(count, addresses).start()
    world.settle(within_seconds=15)
    return world.machines


def problems(world):
    status = roles(world)[0].answer(messages.Watch())
    return {node.address for node in status.nodes if node.problem and not node.answers_requests}


@either_way
@pytest.mark.parametrize("hidden", [[0], [2], [0, 1]])
def test_a_job_ends_even_before_they_are_known_to_be_hidden(world, hidden, disk):
    start(world, [2, 2, 2], hidden)
    job = world.submit(JobPlan(12, (12, 3), backups=False, **disk))
    assert outcome(world, job, within_seconds=90).state == "succeeded"
    world.run_until(lambda: problems(world) == {f"n{number}" for number in hidden}, 12)


@either_way
def test_a_hidden_node_does_the_tasks_that_nobody_fetches_from_and_none_is_repeated(world, disk):
    *_, hidden = start(world, [1, 1, 1], [2])
    world.run_until(lambda: problems(world))
    job = world.submit(JobPlan(6, (6, 0), task_seconds=1.0, **disk))
    assert outcome(world, job, within_seconds=12).state == "succeeded"
    tasks = {(s.attempt.stage, s.attempt.kind) for s in finished(world) if s.machine is hidden}
    assert tasks == {(0, "reduce"), (1, "map")}
    assert repeated(started(world)) == []


@either_way
def test_hidden_nodes_do_all_the_work_for_one_that_has_no_slots(world, disk):
    start(world, [0, 2, 2], [1, 2])
    assert outcome(world, world.submit(JobPlan(8, (4, 2), **disk))).state == "succeeded"


def test_a_job_does_not_wait_until_the_dial_to_a_new_node_has_failed(world):
    world.start_cluster(2)
    world.network.hidden.add("n2")
    world.add_machine(2, ["n0"]).start()
    world.settle()
    job = world.submit(JobPlan(12, (3,)))
    world.run_until(lambda: started(world))
    assert outcome(world, job, within_seconds=3).state == "succeeded"


def test_a_hidden_node_that_lacks_the_files_is_benched_with_the_cause(world):
    *_, hidden = start(world, [1, 1], [1])
    hidden.sees_shared_disk = False
    world.run_until(lambda: problems(world))
    status = outcome(world, world.submit(JobPlan(6, (0,))))
    assert status.state == "succeeded"
    assert status.benched["n1"].startswith("it cannot be dialled")


def test_a_node_that_is_hidden_only_later_passes_its_parts_on(world):
    *_, hidden = world.start_cluster(3)
    job = world.submit(JobPlan(6, (0,), task_seconds=2.0, **APART))
    world.run_until(lambda: any(sighting.machine is hidden for sighting in started(world)))
    world.network.hide(hidden)
    assert outcome(world, job, within_seconds=50).state == "succeeded"
    assert repeated(started(world)) == []


def test_a_task_that_always_fails_does_not_wait_to_be_tried_on_a_hidden_node(world):
    start(world, [1, 1], [1])
    world.run_until(lambda: problems(world))
    job = world.submit(JobPlan(mishap=every_try_of("map-0", "raise")))
    assert outcome(world, job, within_seconds=20).state == "failed"


def test_a_hidden_node_is_last_in_the_line_of_succession(world):
    hidden, *_ = start(world, [1, 1, 1, 1], [0])
    world.run_until(lambda: problems(world))
    world.run_for(1)
    hidden.log.clear()
    roles(world)[0].crash()
    world.settle(within_seconds=1)
    assert not any("coordinating" in line for line in hidden.log)


def test_a_coordinator_that_becomes_hidden_hands_over(world):
    first, second = world.start_cluster(2)
    world.network.hide(first)
    world.run_until(lambda: world.coordinators == [second], within_seconds=15)
    world.settle(within_seconds=1)


def test_a_coordinator_that_opened_all_its_links_notices_when_it_becomes_hidden(world):
    first = world.add_machine(1, ["n1"])
    first.start()
    world.run_for(2)
    second = world.add_machine(1, [])
    world.network.hidden.add(first.address)
    second.start()
    world.settle()
    world.network.hidden.clear()
    world.run_for(15)
    assert world.coordinators == [second]
    world.network.hide(second)
    world.run_until(lambda: world.coordinators == [first], within_seconds=45)


def test_a_coordinator_that_has_only_dialled_stays_if_it_can_be_dialled(world):
    first = world.add_machine(1, ["n1"])
    first.start()
    world.run_for(2)
    world.add_machine(1, []).start()
    world.settle()
    coordinator = roles(world)[0]
    world.run_for(30)
    assert world.coordinators == [coordinator]
    assert not any("handing over" in line for m in world.machines for line in m.log)


def draw_only_firewalls(monkeypatch):
    monkeypatch.setattr(Faults, "_KINDS", (Faults._hide,) * 5)


def test_if_parts_are_only_ever_fetched_a_job_never_ends(monkeypatch):
    monkeypatch.setattr(BlockIndex, "sources", BlockIndex.holders)
    draw_only_firewalls(monkeypatch)
    expect_failure("jobs that do not end")


def test_if_no_coordinator_hands_over_no_client_gets_in(monkeypatch):
    monkeypatch.setattr(Coordinator, "choose_heir", lambda coordinator: None)
    draw_only_firewalls(monkeypatch)
    expect_failure("a node that cannot be dialled coordinates")


def test_a_part_is_passed_on_when_all_its_holders_turn_out_to_be_hidden(world):
    machines = world.start_cluster(6)
    job = world.submit(JobPlan(1, (0,), detach=True, **APART))
    world.run_for(30)
    (status,) = roles(world)[0].answer(messages.Watch(job.id)).jobs
    (block, *_), *_ = (part.blocks for part in status.offer.parts)
    holders = [machine for machine in machines if block in machine.folder.blocks]
    if (coordinator := roles(world)[0]) not in holders:
        coordinator.crash()
    for holder in holders:
        world.network.hide(holder)
    world.run_for(30)
    job.client.come_back()
    assert outcome(world, job, within_seconds=90).state == "succeeded"
