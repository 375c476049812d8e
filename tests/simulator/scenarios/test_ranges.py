"""Scenarios of many cheap maps: ranges, few workers for tiny inputs, and joined parts."""

from collections import Counter

import pytest

from peermr_protocol import timing
from peermr_protocol.records.status import IdleSlots
from tests.simulator.clock import sleep
from tests.simulator.jobs import JobPlan
from tests.simulator.scenes import (
    every_try_of,
    finished,
    first_try_of,
    outcome,
    repeated,
    roles,
    running,
    started,
)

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
        sleep(0.005 * (attempt.index < 2))

    plan = JobPlan(64, (1,), mishap=slow_at_first, task_seconds=0.0002, split_bytes=100)
    job, most = world.submit(plan), 0
    while not job.client.outcome:
        world.run_for(0.001)
        most = max(most, running(world, job))
    assert most == 2


@pytest.mark.parametrize("seconds", [0.1, 1.0])
def test_tiny_maps_that_are_slow_soon_fill_every_slot(world, seconds):
    world.start_cluster(8, slots=4)
    job = world.submit(JobPlan(64, (1,), task_seconds=seconds, split_bytes=100))
    world.run_until(lambda: started(world))
    world.run_until(lambda: running(world, job) == 32, within_seconds=0.2)


def test_many_maps_on_few_slots_make_few_files(world):
    world.start_cluster(1, slots=2)
    status = outcome(world, world.submit(JobPlan(64, (2,), task_seconds=0.05)))
    assert (status.maps.done, status.attempts.started) == (64, 66)
    assert len({at.attempt for fetch in world.fetches for at in fetch.locations}) <= 12


def test_a_range_that_turns_out_slow_shares_its_rest(world):
    world.start_cluster(4, slots=1)

    def slow_neighbours(machine, attempt):
        sleep(1.0 * (attempt.kind == "map" and 500 <= attempt.index < 512))

    outcome(
        world, world.submit(JobPlan(1000, (1,), mishap=slow_neighbours, backups=False, **QUICK))
    )
    maps = finished(world, "map")
    assert not repeated(maps)
    assert maps[-1].at - maps[0].at < 4.5  # one slot would take 12 s


def test_a_new_job_does_not_wait_for_whole_ranges(world):
    world.start_cluster(1, slots=2)
    world.submit(JobPlan(1000, (1,), task_seconds=0.02))
    world.run_until(lambda: len(started(world)) > 6)
    job, since = world.submit(JobPlan(1, (0,))), world.clock.now
    world.run_until(lambda: started(world, job=job.id))
    assert world.clock.now - since < timing.RANGE_SECONDS / 2


@pytest.mark.parametrize("mishap", ["raise", "die"])
def test_only_the_map_that_fails_is_blamed(world, mishap):
    world.start_cluster(1, slots=1)
    status = outcome(
        world, world.submit(JobPlan(40, mishap=every_try_of("map-20", mishap), **QUICK))
    )
    assert (status.state, status.failure.task) == ("failed", "map-20")
    assert len(started(world, index=20)) == status.attempts.failed
    assert mishap == "die" or repeated(started(world)) == ["map-20"]


def test_maps_that_went_with_their_worker_know_that_they_run_again(world):
    world.start_cluster(1, slots=1)
    status = outcome(
        world, world.submit(JobPlan(40, mishap=first_try_of("map-20", "die"), **QUICK))
    )
    runs = Counter(s.attempt.index for s in started(world, "map"))
    assert runs[19] == 2
    for index, count in runs.items():
        assert [s.attempt.number for s in started(world, "map", index=index)] == [*range(count)]
    assert status.attempts.started == len(started(world))


def test_a_slow_map_is_stopped_only_once_for_those_that_it_holds_back(world):
    world.start_cluster(2, slots=1)

    def holds_the_gil(machine, attempt):  # the simulator delivers nothing after every fourth map
        sleep(10.0 * (attempt.task == "map-21"))

    status = outcome(world, world.submit(JobPlan(40, mishap=holds_the_gil, **QUICK)))
    assert status.state == "succeeded"
    assert len(started(world, "map", index=21)) <= 3  # the third is its own backup


def test_maps_that_are_given_back_count_once_among_the_local_ones(world):
    world.start_cluster(4, slots=1)
    plan = JobPlan(40, task_seconds=0.5, split_bytes=100, input_visible=False)
    assert outcome(world, world.submit(plan)).attempts.block_maps == 40


def test_a_map_that_kills_its_node_is_found_in_its_range(world):
    world.start_cluster(3, slots=1)
    plan = JobPlan(40, mishap=every_try_of("map-20", "poison"), task_seconds=0.05)
    failure = outcome(world, world.submit(plan), within_seconds=600).failure
    assert (failure.blame, failure.task) == ("died", "map-20")


def test_a_timeout_is_for_each_map_and_not_for_its_range(world):
    world.start_cluster(1, slots=1)
    status = outcome(world, world.submit(JobPlan(100, task_seconds=0.02, task_timeout_seconds=0.2)))
    assert (status.state, status.attempts.failed) == ("succeeded", 0)


def test_a_range_outlives_its_coordinator(world):
    world.start_cluster(2, slots=1)
    coordinator, other = roles(world)
    job = world.submit(JobPlan(200, task_seconds=0.05, backups=False))
    world.run_until(lambda: sum(s.machine is other for s in started(world)) == 5)
    coordinator.crash()
    assert outcome(world, job).state == "succeeded"
    assert not repeated(s for s in started(world, "map") if s.machine is other)


@pytest.mark.parametrize("random", [(), ("map",)])
def test_lost_maps_may_run_again_in_other_ranges(world, random):
    world.start_cluster(3, slots=1)
    lost = roles(world)[1]
    job = world.submit(JobPlan(90, (12,), task_seconds=0.05, random=random))
    world.run_until(lambda: len(finished(world, "reduce")) >= 3)
    before = {(at.index, len(at.maps)) for fetch in world.fetches for at in fetch.locations}
    lost.crash()
    assert outcome(world, job).state == "succeeded"
    assert {(at.index, len(at.maps)) for fetch in world.fetches for at in fetch.locations} - before
    # Equal digests keep the finished parts good.
    redone = repeated(s for s in finished(world, "reduce") if s.machine is not lost)
    assert bool(redone) == bool(random)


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
