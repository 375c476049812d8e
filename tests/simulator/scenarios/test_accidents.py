"""Scenarios of what may befall a job's staged parts, its claim and its coordinator's figures."""

from peermr_protocol import timing
from tests.simulator.jobs import JobPlan
from tests.simulator.scenes import finished, outcome, repeated, roles, started


def staging_of(world, job):
    return world.disk.peek(f"{job.control}/0.{job.id}.staging")


def zero(world, job, attempt):
    files, name = staging_of(world, job), f"{attempt.id}.part"
    files[name] = bytes(len(files[name]))


def test_a_part_that_is_zeroed_before_the_commit_is_made_again(world):
    world.start_cluster(1, slots=1)
    job = world.submit(JobPlan(2, (3,)))
    world.run_until(lambda: len(finished(world, "reduce")) == 2)
    first = finished(world, "reduce")[0].attempt
    zero(world, job, first)
    assert outcome(world, job).state == "succeeded"
    assert repeated(finished(world)) == [first.task]


def test_a_part_that_the_next_step_finds_missing_is_made_again(world):
    world.start_cluster(1, slots=1)
    job = world.submit(JobPlan(3, (0, 0)))
    world.run_until(lambda: len(finished(world)) == 2)
    first = finished(world)[0].attempt
    del staging_of(world, job)[f"{first.id}.part"]
    assert outcome(world, job).state == "succeeded"
    assert repeated(finished(world)) == [first.task]


def test_a_job_whose_claim_is_removed_ends_though_its_tasks_would_run_for_hours(world):
    world.start_cluster(3)
    job = world.submit(JobPlan(task_seconds=10_000.0, detach=True))
    world.run_until(lambda: started(world))
    job.has_lost_its_claim = True
    world.disk.peek("/shared/.peermr").clear()
    world.settle(within_seconds=timing.CLAIM_CHECK_SECONDS + timing.OFFER_SECONDS + 2)
    assert world.machines[0].folder.outcomes[job.id].failure.blame == "claim"


def test_the_shuffles_size_survives_a_failover_in_the_last_step(world):
    world.start_cluster(3)
    plan = JobPlan(6, (4, 2), task_seconds=1.0)
    undisturbed = outcome(world, world.submit(plan))
    job = world.submit(plan)
    world.run_until(lambda: started(world, job=job.id, stage=1))
    roles(world)[0].crash()
    assert outcome(world, job).shuffle_bytes == undisturbed.shuffle_bytes == 6 * 4 + 4 * 2
