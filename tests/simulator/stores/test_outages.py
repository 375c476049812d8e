"""One fault of a store or a client at a time, at every step where it can begin."""

import itertools

import pytest

from peermr.errors import LostTouch
from peermr_protocol import timing
from tests.simulator.jobs import JobPlan
from tests.simulator.scenes import outcome
from tests.simulator.stores.faults import StoreFaults
from tests.simulator.world import World

SMALL = {"maps": 1, "reducers": (1,), "task_seconds": 0.01}


def silence_from(world, store, is_due, seconds):
    """Returns a list, which holds the first operation that got no answer."""
    met = []

    def begin(operation, path, process):
        if not met and is_due(operation, path):
            met.append((operation, path))
            store.outages, world.referee.silent_seconds = 1, seconds
            world.after(seconds, setattr, store, "outages", 0)

    store.before_operation = begin
    return met


@pytest.mark.parametrize(
    "plan", [{}, {"on_s3": True}, {"on_s3": True, "claim_visible": False}], ids=str
)
def test_an_outage_of_a_minute_costs_only_time_whichever_operation_it_begins_at(plan):
    for step in itertools.count():
        with World(step) as world:
            world.start_cluster(1)
            job = world.submit(JobPlan(**SMALL, **plan))
            store, operations = world.store_of(job.output), itertools.count()
            store.acts_when_silent = step % 2
            met = silence_from(world, store, lambda *_, n=step, c=operations: next(c) == n, 60)
            world.run_until(lambda job=job: job.client.is_done, every_seconds=1)
            assert (job.client.error, job.client.outcome.state) == (None, "succeeded"), met
            assert job.client.outcome.benched == {}
            assert not world.referee.has_staging(job)
        if not met:
            break
    assert step > 25


@pytest.mark.parametrize(
    ("operation", "ending", "state"),
    [("create", ".part", "failed"), ("copy", "part-00000", "succeeded")],
)
def test_in_a_longer_outage_the_client_says_that_it_does_not_know(world, operation, ending, state):
    world.start_cluster(1)
    job = world.submit(JobPlan(**SMALL, on_s3=True))
    seconds = 3 * timing.STORE_PATIENCE_SECONDS
    silence_from(world, world.bucket, lambda o, p: o == operation and p.endswith(ending), seconds)
    world.run_until(lambda: job.client.is_done, seconds, every_seconds=1)
    assert isinstance(job.client.error, LostTouch)
    assert "not known yet" in str(job.client.error)
    world.run_until(lambda: not world.bucket.outages, seconds, every_seconds=1)
    job.client.come_back()
    assert outcome(world, job).state == state
    assert not world.referee.has_staging(job)


@pytest.mark.parametrize("visible", [True, False])
def test_a_client_that_dies_at_any_step_leaves_a_job_that_ends_or_a_free_name(visible):
    for step in itertools.count():
        with World(step) as world:
            world.start_cluster(1)
            plan = JobPlan(**SMALL, input_visible=visible, claim_visible=visible, client_steps=step)
            job = world.submit(plan)
            world.run_for(1.0)
            if job.client.outcome:
                break
            job.client.come_back()
            world.settle()
            StoreFaults(world).expect_usable_names()
            assert not world.referee.has_staging(job)
    assert step > 5


@pytest.mark.parametrize("visible", [True, False])
def test_the_job_of_a_killed_client_ends_once_its_temporary_output_is_swept(world, visible):
    world.start_cluster(2)
    first = world.submit(JobPlan(task_seconds=1000, temporary=True, claim_visible=visible))
    world.run_until(lambda: world.referee.started)
    first.client.crash()
    first.has_lost_its_claim = True
    world.disk.put(first.control, None)
    second = world.submit(JobPlan(**SMALL))
    assert outcome(world, second, within_seconds=5).state == "succeeded"
    assert world.referee.outcomes[first.id][0] != "succeeded"


def test_overwrite_cancels_a_detached_job_whose_nodes_cannot_see_that(world):
    world.start_cluster(2)
    first = world.submit(JobPlan(output="same", claim_visible=False, detach=True))
    world.run_for(5.0)
    second = world.submit(JobPlan(output="same", claim_visible=False, overwrite=True))
    assert outcome(world, second).state == "succeeded"
    assert world.referee.outcomes[first.id][0] == "cancelled"
    world.settle()


@pytest.mark.parametrize("on_s3", [False, True])
def test_a_job_fails_and_frees_its_staging_on_a_store_that_stays_full(world, on_s3):
    world.start_cluster(2)
    job = world.submit(JobPlan(reducers=(9,), on_s3=on_s3))
    world.run_until(lambda: any(s.attempt.kind == "reduce" for s in world.referee.finished))
    world.store_of(job.output).is_full = True
    assert "no space left" in outcome(world, job).failure.message
    assert not world.referee.has_staging(job)
