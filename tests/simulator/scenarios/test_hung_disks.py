"""Scenarios with a node whose own disk does not answer, for a while or for good."""

import pytest

from peermr_protocol import timing
from peermr_protocol.cluster.submissions import Submissions
from peermr_protocol.executor.problems import Problems
from peermr_protocol.records import messages
from tests.simulator.faults import Faults
from tests.simulator.jobs import JobPlan
from tests.simulator.scenes import finished, outcome, repeated, roles, started
from tests.simulator.story import expect_failure

either_node = pytest.mark.parametrize("hung", [0, 1], ids=["coordinator", "follower"])


def problems(world):
    status = roles(world)[0].answer(messages.Watch())
    return {node.address: node.problem for node in status.nodes if node.problem}


@either_node
def test_a_job_is_accepted_and_the_status_names_the_node_until_its_disk_answers(world, hung):
    machine = world.start_cluster(2)[hung]
    machine.disk_hangs = True
    job = world.submit(JobPlan(task_seconds=100.0, detach=True))
    world.run_until(lambda: job.client.is_accepted, timing.ACCEPT_SECONDS + 1)
    world.run_until(lambda: problems(world), timing.DISK_STALLED_SECONDS)
    assert "does not answer" in problems(world)[machine.address]

    later = world.submit(JobPlan(detach=True))
    world.run_until(lambda: later.client.is_accepted, within_seconds=0.5)
    machine.mend_disk()
    world.run_until(lambda: not problems(world), within_seconds=0.5)


@either_node
@pytest.mark.parametrize("claim_visible", [True, False])
@pytest.mark.parametrize("kind", ["map", "reduce"])
def test_a_job_without_backups_ends_though_a_disk_hangs_under_it(world, hung, claim_visible, kind):
    machine = world.start_cluster(2)[hung]
    job = world.submit(JobPlan(12, (12,), backups=False, claim_visible=claim_visible))
    world.run_until(lambda: any(each.machine is machine for each in finished(world, kind)))
    machine.disk_hangs = True
    assert outcome(world, job, timing.DISK_HUNG_SECONDS + 10).state == "succeeded"


@pytest.mark.parametrize(("size", "seconds"), [(2, 20), (1, 200)])
def test_a_disk_that_answers_at_last_costs_only_time(world, size, seconds):
    machine = world.start_cluster(size)[-1]
    job = world.submit(JobPlan(12, (4,), backups=False))
    world.run_until(lambda: machine.folder.outputs)
    machine.disk_hangs = True
    world.after(seconds, machine.mend_disk)
    assert outcome(world, job, seconds + 10).state == "succeeded"
    assert repeated(started(world)) == []


def test_a_job_fails_when_one_disk_hangs_and_the_other_node_cannot_run_it(world):
    hung, blind = world.start_cluster(2)
    hung.disk_hangs, blind.sees_shared_disk, blind.has_been_ill = True, False, True
    status = outcome(world, world.submit(JobPlan()), timing.DISK_HUNG_SECONDS + 5)
    assert "no node is left" in status.failure.message


def test_a_job_is_refused_when_every_disk_hangs(world):
    for machine in world.start_cluster(2):
        machine.disk_hangs = True
    job = world.submit(JobPlan(detach=True))
    world.run_until(lambda: job.client.is_done, timing.DISK_HUNG_SECONDS + 5)
    assert "disks of their data folders do not answer" in str(job.client.error)


def test_if_every_node_must_store_a_job_a_hung_disk_keeps_all_jobs_out(monkeypatch):
    reply = Submissions._reply

    def wait_for_all(submissions, job, submission):
        return None if submission.waiting_for else reply(submissions, job, submission)

    monkeypatch.setattr(Submissions, "_reply", wait_for_all)
    monkeypatch.setattr(Problems, "on_tick", lambda problems: None)
    monkeypatch.setattr(Faults, "_KINDS", (Faults._hang_disk,) * 5)
    expect_failure("waiting for the job to be accepted")
