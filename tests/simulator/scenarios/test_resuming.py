"""Scenarios of a job that is run again, with --resume or --incremental."""

from dataclasses import replace

import pytest

from peermr.storage.output.kept import FORMAT_VERSION, MAX_STOPPED_RUNS, Index
from peermr_protocol import timing, wire
from tests.simulator.jobs import JobPlan
from tests.simulator.scenes import every_try_of, finished, outcome, started

PLACES = [{}, {"on_s3": True}, {"claim_visible": False, "input_visible": False}]


def fail_in_last_reducer(world, **settings):
    """Returns the plan of the mended job."""
    plan = JobPlan(6, (3, 3), sampled=(1,), output="out", resumes="program", **settings)
    failed = world.submit(replace(plan, mishap=every_try_of("s2-reduce-2", "raise")))
    assert outcome(world, failed).keeps_work
    world.settle()
    return plan


def kept_folders(world):
    control = "/shared/.peermr/out"
    return [f"{control}/{name}" for name in world.disk.peek(control) if name.endswith(".kept")]


def tasks_of(sightings, job):
    return sorted(s.attempt.task for s in sightings if s.attempt.job == job.id)


@pytest.mark.parametrize("place", PLACES, ids=["folder", "s3", "blocks"])
def test_a_mended_job_runs_only_the_task_that_failed(world, place):
    world.start_cluster(3)
    job = world.submit(fail_in_last_reducer(world, random=("map", "reduce"), **place))
    notes = outcome(world, job).tally.notes
    assert tasks_of(finished(world), job) == ["s2-reduce-2"]
    assert (notes["reused_maps"].count, notes["reused_reduces"].count) == (9, 5)


def test_a_kept_random_map_that_is_lost_makes_its_reducers_run_again(world):
    world.start_cluster(3, slots=1)
    plan = fail_in_last_reducer(world, random=("map",))
    (folder,) = kept_folders(world)
    index = wire.unpack(world.disk.peek(f"{folder}/index")[:-4], Index, FORMAT_VERSION)
    lost = next(each for each in index.work if each.attempt.task == "s2-map-1")
    world.disk.put(f"{folder}/{lost.part.name}.part", None)
    job = world.submit(plan)
    assert outcome(world, job).state == "succeeded"
    assert tasks_of(finished(world, "reduce"), job) == [f"s2-reduce-{n}" for n in range(3)]


def test_work_with_other_keys_is_not_reused(world):
    world.start_cluster(3)
    job = world.submit(replace(fail_in_last_reducer(world), resumes="another input"))
    assert outcome(world, job).tally.notes == {}


def test_work_that_does_not_fit_is_left_alone_up_to_a_bound(world):
    world.start_cluster(3)
    plan = fail_in_last_reducer(world)

    def slip(name):
        failing = replace(plan, resumes=name, mishap=every_try_of("reduce-0", "raise"))
        assert outcome(world, world.submit(failing)).keeps_work
        world.settle()

    for number in range(MAX_STOPPED_RUNS + 1):
        slip(f"slip{number}")
    assert len(kept_folders(world)) == MAX_STOPPED_RUNS
    fail_in_last_reducer(world)
    slip("another")
    job = world.submit(plan)
    assert outcome(world, job).state == "succeeded"
    assert tasks_of(finished(world), job) == ["s2-reduce-2"]
    assert kept_folders(world) == []


@pytest.mark.parametrize("place", PLACES[::2], ids=["folder", "blocks"])
@pytest.mark.parametrize(
    ("reducers", "repeated"),
    [((2,), ["map-4", "reduce-0", "reduce-1"]), ((0,), ["map-4"])],
)
def test_an_incremental_job_maps_only_what_has_changed(world, place, reducers, repeated):
    world.start_cluster(3)
    plan = JobPlan(6, reducers, output="out", resumes="program", incremental=True, **place)
    for edits, due in [((), None), ((4,), repeated), ((4,), [])]:
        if not plan.claim_visible:  # so that nothing but the store can help
            for machine in world.machines:
                machine.remove_blocks(list(machine.folder.blocks))
        job = world.submit(replace(plan, edits=edits, overwrite=True))
        assert outcome(world, job).state == "succeeded"
        world.settle()
        assert due is None or tasks_of(finished(world), job) == due
        (folder,) = kept_folders(world)
        assert len(world.disk.peek(folder)) == 1 + 6 + reducers[0]


def test_a_job_that_loses_its_output_while_it_takes_over_kept_parts_is_cancelled(world):
    world.start_cluster(1, slots=1)
    plan = JobPlan(maps=6, reducers=(0,), output="out", resumes="program")
    first = world.submit(plan)
    world.run_until(lambda: len(finished(world)) == 3)
    first.client.cancel()
    world.settle()
    second = world.submit(plan)

    def hold_its_first_part(operation, path, process):
        if process is second.client.process and "/kept-" in path and second.id in path:
            world.disk.before_operation = None
            process.pause()
            world.after(10.0, process.resume)
            world.submit(JobPlan(output="out", overwrite=True))

    world.disk.before_operation = hold_its_first_part
    assert outcome(world, second).state == "cancelled"


@pytest.mark.parametrize("holders", [(0,), (0, 3, 4)], ids=str)
def test_no_map_waits_for_a_hung_disk_in_search_of_its_kept_output(world, holders):
    hung, *_ = world.start_cluster(5)
    plan = JobPlan(6, (1,), output="out", resumes="program", claim_visible=False)
    assert outcome(world, world.submit(replace(plan, mishap=every_try_of("reduce-0", "raise"))))
    world.settle()
    (folder,) = kept_folders(world)
    for name in set(world.disk.peek(folder)) - {"index"}:  # so that the client uploads nothing
        world.disk.put(f"{folder}/{name}", None)
    blocks = [block for machine in world.machines for block in machine.folder.blocks]
    for machine in world.machines:
        machine.remove_blocks(list(machine.folder.blocks))
    for number in holders:
        world.machines[number].add_blocks(blocks)
    hung.disk_hangs = True
    assert outcome(world, world.submit(JobPlan())).state == "succeeded"  # which shows the hang
    world.run_for(timing.DISK_HUNG_SECONDS)

    status = outcome(world, world.submit(replace(plan, backups=False)), within_seconds=20.0)
    assert status.state == "succeeded"
    assert ("reused_maps" in status.tally.notes) == (len(holders) > 1)


@pytest.mark.parametrize("reducers", [0, 2])
@pytest.mark.parametrize("claim_visible", [True, False])
def test_a_kept_part_that_is_damaged_during_the_job_is_made_again(world, claim_visible, reducers):
    world.start_cluster(2)
    plan = JobPlan(3, (reducers,), output="out", resumes="program", claim_visible=claim_visible)
    last = "reduce-1" if reducers else "map-2"
    assert outcome(world, world.submit(replace(plan, mishap=every_try_of(last, "raise"))))
    world.settle()
    job = world.submit(plan)
    world.run_until(lambda: tasks_of(started(world), job))
    staging = f"{job.control}/{job.claim.number}.{job.id}.staging"
    for name in [name for name in world.disk.peek(staging) if name.startswith("kept-")]:
        world.disk.put(f"{staging}/{name}", b"edited")
    assert outcome(world, job, within_seconds=20.0).state == "succeeded"
    assert ("reduce-0" if reducers else "map-0") in tasks_of(finished(world), job)
