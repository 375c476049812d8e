"""Scenarios of many cheap maps: batches, few workers for tiny inputs, and joined parts."""

import pytest

from peermr_protocol import timing
from peermr_protocol.records.status import IdleSlots
from tests.simulator.clock import sleep
from tests.simulator.jobs import JobPlan
from tests.simulator.scenes import first_try_of, outcome, repeated, running, started

QUICK = {"task_seconds": 0.001, "split_bytes": 100}


def test_quick_maps_do_not_each_wait_for_the_coordinator(world):
    coordinator, _ = sorted(world.start_cluster(2, 1), key=lambda m: m not in world.coordinators)
    coordinator.is_full = True  # so that only the distant node works
    world.network.delay_seconds, world.disk.operation_seconds = 0.02, 0.0
    status = outcome(world, world.submit(JobPlan(200, (1,), **QUICK)), within_seconds=2)
    assert (status.state, status.attempts.started) == ("succeeded", len(started(world)))


def test_a_slow_map_does_not_hold_up_those_behind_it(world):
    world.start_cluster(2, slots=1)
    plan = JobPlan(100, (1,), mishap=first_try_of("map-20", "hang"), **QUICK)
    job = world.submit(plan)
    world.run_until(lambda: len(started(world, "map")) == 100, within_seconds=1)
    status = outcome(world, job)
    assert repeated(started(world)) == ["map-20"]
    assert [s.attempt.number for s in started(world, "map")] == [0] * 100 + [1]
    assert status.attempts.started == 102


def test_a_light_job_starts_few_workers(world):
    world.start_cluster(8, slots=4)
    world.network.delay_seconds = world.disk.operation_seconds = 0.0001

    def slow_at_first(machine, attempt):
        sleep(0.005 * (attempt.index < timing.TINY_MAP_SLOTS))

    job, most = world.submit(JobPlan(64, (1,), mishap=slow_at_first, **QUICK)), 0
    while not job.client.outcome:
        world.run_for(0.001)
        most = max(most, running(world, job))
    assert most == timing.TINY_MAP_SLOTS


@pytest.mark.parametrize("seconds", [0.016, 1.0])
def test_tiny_maps_that_are_slow_soon_fill_every_slot(world, seconds):
    world.start_cluster(8, slots=4)
    job = world.submit(JobPlan(64, (1,), task_seconds=seconds, split_bytes=100))
    world.run_until(lambda: started(world))
    world.run_until(lambda: running(world, job) == 32, within_seconds=0.2)


@pytest.mark.parametrize("claim_visible", [True, False])
def test_joining_is_not_shown_as_a_shuffle(world, claim_visible):
    world.start_cluster(3)
    plan = JobPlan(4, (2, 0), shares=8, claim_visible=claim_visible)
    status = outcome(world, world.submit(plan))
    assert (status.state, status.output_records) == ("succeeded", 2)
    assert (status.maps.done, status.reduces.done, status.shuffle.done) == (20, 2, 8)
    assert [step.shuffle_bytes for step in status.finished_steps] == [8, 0]


def test_the_outcome_names_the_tasks_that_left_slots_idle(world):
    world.start_cluster(4)
    idle = outcome(world, world.submit(JobPlan(8, (2,), task_seconds=5.0))).idle
    assert idle == IdleSlots(0, "reduce", 2, 8, idle.seconds)
    assert 4.0 <= idle.seconds <= 6.1
    assert outcome(world, world.submit(JobPlan(8, (8,), task_seconds=5.0))).idle is None
    assert outcome(world, world.submit(JobPlan(8, (2,), task_seconds=0.5))).idle is None
