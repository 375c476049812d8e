"""Scenarios of a job that stops early and is run again with --resume."""

from dataclasses import replace

import pytest

from tests.simulator.jobs import JobPlan
from tests.simulator.scenes import every_try_of, finished, outcome, roles, started

PLACES = [{}, {"on_s3": True}, {"claim_visible": False, "input_visible": False}]


def fail_in_last_reducer(world, **settings):
    """Returns the plan of the mended job."""
    plan = JobPlan(6, (3, 3), sampled=(1,), output="out", resumes="program", **settings)
    failed = world.submit(replace(plan, mishap=every_try_of("s3-reduce-2", "raise")))
    assert outcome(world, failed).keeps_work
    world.settle()
    return plan


def tasks_of(sightings, job):
    return sorted(s.attempt.task for s in sightings if s.attempt.job == job.id)


@pytest.mark.parametrize("place", PLACES, ids=["folder", "s3", "blocks"])
def test_a_mended_job_runs_only_the_task_that_failed(world, place):
    world.start_cluster(3)
    job = world.submit(fail_in_last_reducer(world, random=("map", "reduce"), **place))
    notes = outcome(world, job).tally.notes
    assert tasks_of(started(world), job) == ["s3-reduce-2"]
    assert (notes["reused_maps"].count, notes["reused_reduces"].count) == (9, 5)


def test_a_kept_random_map_that_is_lost_makes_its_reducers_run_again(world):
    world.start_cluster(3, slots=1)
    plan = fail_in_last_reducer(world, random=("map",))
    roles(world)[1].folder.kept.clear()
    job = world.submit(plan)
    assert outcome(world, job).state == "succeeded"
    assert tasks_of(finished(world, "reduce"), job) == [f"s3-reduce-{n}" for n in range(3)]


def test_work_with_other_keys_is_not_reused(world):
    world.start_cluster(3)
    job = world.submit(replace(fail_in_last_reducer(world), resumes="another input"))
    assert outcome(world, job).tally.notes == {}


def test_a_job_that_loses_its_output_while_it_takes_over_kept_parts_is_cancelled(world):
    world.start_cluster(1, slots=1)
    plan = JobPlan(maps=6, reducers=(0,), output="out", resumes="program")
    first = world.submit(plan)
    world.run_until(lambda: len(finished(world)) == 3)
    first.client.cancel()
    world.settle()
    second = world.submit(plan)

    def hold_its_first_receipt(operation, path, process):
        if process is second.client.process and ".receipt" in path and second.id in path:
            world.disk.before_operation = None
            process.pause()
            world.after(10.0, process.resume)
            world.submit(JobPlan(output="out", overwrite=True))

    world.disk.before_operation = hold_its_first_receipt
    assert outcome(world, second).state == "cancelled"
