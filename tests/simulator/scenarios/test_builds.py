"""Scenarios of nodes that must build an environment before they run a job or calls."""

import pytest

from peermr_protocol import timing
from peermr_protocol.records import messages
from tests.simulator.calls.client import CallingClient
from tests.simulator.jobs import JobPlan
from tests.simulator.scenes import outcome, roles, started
from tests.simulator.stores.environments import NO_INDEX


def start(world, *build_seconds):
    """The coordinator comes first."""
    world.start_cluster(len(build_seconds))
    for machine, seconds in zip(machines := roles(world), build_seconds, strict=True):
        machine.build_seconds = seconds
    return machines


def status(world):
    return world.coordinators[0].answer(messages.Watch())


def finish(world, calls, within_seconds):
    world.run_until(lambda: not any(call.is_open for call in calls), within_seconds)


def test_a_build_is_shown_and_holds_no_slot(world):
    machines = start(world, 20, 20, 20)
    job = world.submit(JobPlan(package="a"))
    world.run_for(2.0)
    seen = status(world)
    assert sorted(seen.jobs[0].building) == sorted(machine.address for machine in machines)
    assert [(node.builds, node.busy_slots) for node in seen.nodes] == [(1, 0)] * 3
    assert outcome(world, world.submit(JobPlan()), within_seconds=3).state == "succeeded"
    assert not started(world, job=job.id)
    ended = outcome(world, job)
    assert (ended.state, ended.building) == ("succeeded", ())


def test_a_build_is_outside_the_timeout_and_the_clock_for_backups(world):
    _, late, _ = start(world, 5, 10, 5)
    plan = JobPlan(package="a", maps=60, task_seconds=1.0, task_timeout_seconds=3.0)
    ended = outcome(world, world.submit(plan))
    assert (ended.state, ended.attempts.failed, ended.attempts.backups) == ("succeeded", 0, 0)
    assert any(sighting.machine is late for sighting in started(world))


@pytest.mark.parametrize("input_visible", [True, False])
def test_no_task_waits_for_a_node_that_builds(world, input_visible):
    quick, *_ = start(world, 1, 1e6, 1e6)

    def mishap(machine, attempt):
        return "raise" if attempt.number == 0 else None

    plan = JobPlan(package="a", input_visible=input_visible, mishap=mishap)
    assert outcome(world, world.submit(plan), within_seconds=10).state == "succeeded"
    assert {sighting.machine for sighting in started(world)} == {quick}
    world.settle()


def test_a_failed_build_benches_its_node_with_the_reason(world):
    _, bad, _ = start(world, 2, 1, 2)
    bad.has_index, bad.has_been_ill = False, True
    ended = outcome(world, world.submit(JobPlan(package="a")))
    assert (ended.state, ended.benched) == ("succeeded", {bad.address: NO_INDEX})


def test_a_job_fails_with_the_reason_once_all_builds_have_and_the_next_tries_again(world):
    for machine in (machines := start(world, 1, 2, 8)):
        machine.has_index, machine.has_been_ill = False, True
    job = world.submit(JobPlan(package="a"))
    world.run_for(7.0)
    assert job.client.outcome is None
    assert NO_INDEX in outcome(world, job, within_seconds=3).failure.message
    machines[0].has_index = True
    assert outcome(world, world.submit(JobPlan(package="a"))).state == "succeeded"


def test_builds_go_on_across_a_failover(world):
    coordinator, *others = start(world, 10, 10, 10)
    job = world.submit(JobPlan(package="a"))
    world.run_for(5.0)
    coordinator.crash()
    assert outcome(world, job, within_seconds=9).state == "succeeded"
    assert [machine.builds_begun for machine in others] == [1, 1]


def test_a_node_that_is_killed_in_its_build_begins_it_again(world):
    (only,) = start(world, 10)
    job = world.submit(JobPlan(package="a"))
    world.run_for(5.0)
    only.crash_and_restart()
    assert (outcome(world, job).state, only.builds_begun) == ("succeeded", 2)


def test_calls_go_to_the_nodes_that_have_built_and_others_pass_them(world):
    _, quick, bad = start(world, 1e6, 5, 1)
    bad.has_index = False
    client = CallingClient(world)
    calls = client.submit(2, package="a")
    finish(world, client.submit(1, "g"), 1.0)
    finish(world, calls, 7.0)
    assert {(call.state, machine) for call in calls for _, machine in call.runs} == {
        ("done", quick)
    }
    world.run_for(timing.UNUSED_BUILD_SECONDS + 1)
    assert [machine.builds.wanted for machine in world.machines] == [{}] * 3


def test_calls_fail_with_the_reason_once_all_builds_have(world):
    for machine in start(world, 1, 2):
        machine.has_index = False
    finish(world, calls := CallingClient(world).submit(3, package="a"), 5.0)
    assert all(NO_INDEX in str(call.error) for call in calls)
