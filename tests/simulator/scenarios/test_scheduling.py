"""Scenarios of sharing slots, backup attempts and the shuffle."""

import pytest
from msgspec.structs import replace

from peermr_protocol.scheduler.map_outputs import MapOutputs
from peermr_protocol.scheduler.receipts import Receipts
from peermr_protocol.scheduler.stage_run import StageRun
from tests.simulator.jobs import JobPlan
from tests.simulator.scenes import (
    finished,
    first_try_of,
    outcome,
    repeated,
    roles,
    running,
    started,
)
from tests.simulator.test_seeds import expect_failure
from tests.simulator.worker import CORRUPT


@pytest.mark.parametrize("claim_visible", [True, False])
def test_a_healthy_job_runs_each_task_once(world, claim_visible):
    world.start_cluster(3)
    plan = JobPlan(20, (7, 0, 4), sampled=(0, 2), task_seconds=5.0, claim_visible=claim_visible)
    job = world.submit(plan)
    status = outcome(world, job)
    assert status.state == "succeeded"
    tasks = sum(stage.maps + stage.reducers for stage in job.stages)
    assert len(started(world)) == status.attempts.started == tasks
    assert (status.maps.done, status.reduces.done) == (34, 11)


def test_maps_and_reduces_fill_every_slot(world):
    world.start_cluster(3)
    job = world.submit(JobPlan(maps=6, reducers=(6,), task_seconds=1.0))
    for kind in ("map", "reduce"):
        world.run_until(lambda kind=kind: len(started(world, kind)) == 6)
        assert running(world, job) == 6


def test_work_never_waits_for_a_tick(world):
    world.start_cluster(3)
    world.network.delay_seconds = world.disk.operation_seconds = 0.0001
    job = world.submit(JobPlan(reducers=(2, 2), task_seconds=0.001))
    assert outcome(world, job, within_seconds=0.05).state == "succeeded"


@pytest.mark.parametrize("task", ["map-3", "reduce-1"])
def test_a_backup_beats_a_straggler_which_is_then_stopped(world, task):
    world.start_cluster(3)
    job = world.submit(JobPlan(maps=8, reducers=(4,), mishap=first_try_of(task, "hang")))
    status = outcome(world, job, within_seconds=5)
    assert (status.state, status.attempts.backups) == ("succeeded", 1)
    slow, backup = (s for s in started(world) if s.attempt.task == task)
    assert backup.machine is not slow.machine
    world.settle(within_seconds=1)


@pytest.mark.parametrize("task", ["map-3", "reduce-1"])
def test_a_backup_waits_for_another_node(world, task):
    (only,) = world.start_cluster(1, slots=4)
    job = world.submit(JobPlan(maps=8, reducers=(4,), mishap=first_try_of(task, "hang")))
    world.run_for(60)
    assert repeated(started(world)) == []
    world.add_machine(1, [only.address]).start()
    assert outcome(world, job, within_seconds=5).attempts.backups == 1


def test_a_slow_node_does_not_hold_the_job_up(world):
    machines = world.start_cluster(4)
    machines[2].slowness = 100
    job = world.submit(JobPlan(maps=24, reducers=(16,), task_seconds=1.0))
    assert outcome(world, job, within_seconds=20).state == "succeeded"


def test_jobs_share_the_slots_fairly(world):
    world.start_cluster(3, slots=4)
    jobs = []
    for _ in range(3):
        jobs.append(world.submit(JobPlan(maps=200)))
        world.run_for(0.5)
    for _ in range(10):
        world.run_for(0.1)
        assert all(3 <= running(world, job) <= 4 for job in jobs)


def test_max_parallel_holds_and_leaves_the_other_slots_to_others(world):
    world.start_cluster(3)
    limited = world.submit(JobPlan(maps=9, reducers=(5,), max_parallel=2))
    other = world.submit(JobPlan(maps=100))
    seen = set()
    while not limited.client.outcome:
        world.run_for(0.01)
        seen.add((running(world, limited), running(world, other)))
    assert max(seen) == (2, 4)


def test_a_cancel_stops_the_attempts_and_publishes_nothing(world):
    world.start_cluster(3)
    job = world.submit(JobPlan(task_seconds=100))
    world.run_until(lambda: started(world))
    job.client.cancel()
    assert outcome(world, job, within_seconds=1).state == "cancelled"
    world.settle(within_seconds=1)
    assert world.disk.peek(job.output) is None


def test_overwrite_ends_the_rival_job(world):
    world.start_cluster(3)
    first = world.submit(JobPlan(maps=1000, output="out"))
    world.run_until(lambda: finished(world))
    second = world.submit(JobPlan(output="out", overwrite=True))
    assert outcome(world, first, within_seconds=2).state == "cancelled"
    assert outcome(world, second).state == "succeeded"


@pytest.mark.parametrize("random", [(), ("map",)])
def test_a_mapper_lost_after_a_reducer_finished(world, random):
    world.start_cluster(3, slots=1)
    job = world.submit(JobPlan(maps=6, reducers=(12,), random=random))
    world.run_until(lambda: finished(world, "reduce"))
    first = finished(world, "reduce")[0].attempt.task
    world.run_for(0.01)
    lost = roles(world)[1]
    lost_maps = sorted(s.attempt.task for s in finished(world, "map") if s.machine is lost)
    lost.crash()
    assert outcome(world, job).state == "succeeded"
    assert repeated(finished(world, "map")) == lost_maps
    assert (first in repeated(finished(world))) == bool(random)


def test_a_corrupt_region_reruns_its_map(world):
    world.start_cluster(3)
    job = world.submit(JobPlan(maps=12, reducers=(4,)))
    folder = world.machines[1].folder
    world.run_until(lambda: folder.outputs, every_seconds=0.0001)
    id, (output, _) = next(iter(folder.outputs.items()))
    folder.outputs[id] = output, CORRUPT
    assert outcome(world, job).state == "succeeded"
    assert repeated(finished(world)) == [output.attempt.task]


def test_nodes_that_cannot_reach_each_other_fetch_through_the_coordinator(world):
    world.start_cluster(3)
    coordinator, one, other = roles(world)
    world.network.cut([one.address], [other.address])
    job = world.submit(JobPlan(maps=6, reducers=(6,), task_seconds=10.0))
    assert outcome(world, job).state == "succeeded"
    assert {fetch.via for fetch in world.fetches} == {None, coordinator.address}
    assert {sighting.machine for sighting in finished(world, "reduce")} >= {one, other}
    assert repeated(started(world)) == []


def test_without_the_digest_check_an_output_mixes_two_runs(monkeypatch):
    add, choose = Receipts._add_to_set, StageRun._choose_digest
    monkeypatch.setattr(
        Receipts, "_add_to_set", lambda self, receipt: add(self, replace(receipt, digest=""))
    )

    def choose_any_digest(self, **options):
        with monkeypatch.context() as patch:
            patch.setattr(MapOutputs, "digest", None)
            choose(self, **options)

    monkeypatch.setattr(StageRun, "_choose_digest", choose_any_digest)
    expect_failure("mixes two runs")


def test_without_rerunning_lost_map_output_a_job_never_ends(monkeypatch):
    monkeypatch.setattr(StageRun, "_lose_output", lambda self, work: None)
    expect_failure("jobs that do not end")
