"""Scenarios of whose fault it is: the task's, a node's, or nobody's."""

import pytest

from peermr_protocol import timing
from tests.simulator.jobs import JobPlan
from tests.simulator.scenes import every_try_of, finished, first_try_of, outcome, roles, started


def tries(world, task):
    return [sighting for sighting in started(world) if sighting.attempt.task == task]


@pytest.mark.parametrize("mishap", ["raise", "die"])
def test_a_task_that_failed_once_is_tried_on_another_node(world, mishap):
    world.start_cluster(3)
    status = outcome(world, world.submit(JobPlan(mishap=first_try_of("map-1", mishap))))
    assert (status.state, status.attempts.failed) == ("succeeded", 1)
    first, second = tries(world, "map-1")
    assert first.machine is not second.machine


@pytest.mark.parametrize("nodes", [1, 3])
@pytest.mark.parametrize("task", ["map-1", "reduce-1"])
def test_a_broken_task_fails_the_job_after_errors_on_two_nodes(world, nodes, task):
    world.start_cluster(nodes)
    status = outcome(world, world.submit(JobPlan(mishap=every_try_of(task, "raise"))))
    assert (status.state, status.failure.task) == ("failed", task)
    assert len(tries(world, task)) == timing.MAX_CHARGE // 2
    assert len({sighting.machine for sighting in tries(world, task)}) >= min(nodes, 2)
    world.settle(within_seconds=1)


def test_a_node_on_which_every_task_raises_does_not_fail_the_job(world):
    bad, *_ = world.start_cluster(3)
    plan = JobPlan(maps=30, reducers=(10,), mishap=lambda m, attempt: "raise" if m is bad else None)
    assert outcome(world, world.submit(plan)).state == "succeeded"


def test_bad_input_is_not_tried_again(world):
    world.start_cluster(3)
    status = outcome(world, world.submit(JobPlan(mishap=every_try_of("map-1", "bad input"))))
    assert (status.state, len(tries(world, "map-1"))) == ("failed", 1)


def test_a_task_that_times_out_is_stopped_and_tried_again(world):
    world.start_cluster(1, slots=1)
    plan = JobPlan(task_timeout_seconds=1.0, mishap=first_try_of("map-0", "hang"))
    assert outcome(world, world.submit(plan), within_seconds=3).state == "succeeded"


def test_a_task_that_always_times_out_fails_the_job(world):
    world.start_cluster(2)
    plan = JobPlan(task_timeout_seconds=1.0, mishap=every_try_of("map-0", "hang"))
    failure = outcome(world, world.submit(plan), within_seconds=6).failure
    assert (failure.blame, failure.task) == ("timeout", "map-0")


@pytest.mark.parametrize("role", [0, 1], ids=["coordinator", "follower"])
@pytest.mark.parametrize(
    ("illness", "reason"),
    [({"is_full": True}, "No space left"), ({"sees_shared_disk": False}, "cannot see the claim")],
)
def test_an_ill_node_is_benched_and_named(world, role, illness, reason):
    world.start_cluster(3)
    ill = roles(world)[role]
    vars(ill).update(illness)
    status = outcome(world, world.submit(JobPlan(maps=30, reducers=(6,))), within_seconds=3)
    assert status.state == "succeeded"
    assert list(status.benched) == [ill.address]
    assert reason in status.benched[ill.address]
    assert sum(sighting.machine is ill for sighting in started(world)) <= ill.slots


def test_the_job_fails_when_every_node_is_benched(world):
    machines = world.start_cluster(3)
    job = world.submit(JobPlan(maps=30))
    world.run_until(lambda: finished(world))
    for machine in machines:
        machine.is_full = machine.has_been_ill = True
    assert "no node is left" in outcome(world, job, within_seconds=2).failure.message


@pytest.mark.parametrize(("away", "state"), [(0.5, "succeeded"), (2, "failed")])
def test_a_benched_survivor_waits_a_while_for_the_others(world, away, state):
    healthy, ill = world.start_cluster(2)
    job = world.submit(JobPlan(maps=30))
    world.run_until(lambda: finished(world))
    ill.is_full = ill.has_been_ill = True
    healthy.crash()
    world.after(away * timing.GRACE_SECONDS, healthy.start)
    assert outcome(world, job).state == state


def test_the_client_ends_a_job_that_no_node_can_commit(world):
    for machine in world.start_cluster(2):
        machine.sees_shared_disk, machine.has_been_ill = False, True
    job = world.submit(JobPlan())
    assert "cannot see the claim" in outcome(world, job, within_seconds=2).failure.message
    assert job.client.has_collected


def test_a_task_that_nodes_were_lost_under_runs_alone(world):
    world.start_cluster(4)
    coordinator, *_ = roles(world)
    company = []

    def kill_two_followers(machine, attempt):
        if attempt.task != "map-1" or machine is coordinator:
            return None
        company.append(len(machine.worker.running) - 1)
        return "poison" if len(company) <= timing.LOSSES_BEFORE_ALONE else None

    coordinator.is_full = True  # so that only the followers work
    job = world.submit(JobPlan(maps=200, mishap=kill_two_followers))
    world.run_until(lambda: len(company) > timing.LOSSES_BEFORE_ALONE)
    alone = tries(world, "map-1")[-1]
    while alone.attempt.id in alone.machine.worker.running:
        assert len(alone.machine.worker.running) == 1
        world.run_for(0.01)
    assert outcome(world, job).state == "succeeded"


@pytest.mark.parametrize("nodes", [1, 2, 4])
def test_a_task_that_kills_every_node_it_runs_on_ends_the_job(world, nodes):
    world.start_cluster(nodes)
    job = world.submit(JobPlan(maps=8, mishap=every_try_of("map-1", "poison")))
    status = outcome(world, job, within_seconds=300)
    assert (status.state, status.failure.task) == ("failed", "map-1")


def test_restarts_on_purpose_are_not_held_against_a_task(world):
    (machine,) = world.start_cluster(1)
    job = world.submit(JobPlan(maps=1, task_seconds=5.0))
    for _ in range(timing.MAX_LOSSES + 2):
        world.run_until(lambda: machine.worker.running)
        machine.leave()
        machine.start()
    assert outcome(world, job).state == "succeeded"


def outage(world, seconds, machines=None):
    """A mishap: for that long, the store answers no task of these machines."""
    until = world.clock.now + seconds
    return lambda machine, attempt: (
        "store" if world.clock.now < until and machine in (machines or world.machines) else None
    )


@pytest.mark.parametrize("nodes", [1, 3])
def test_an_outage_of_a_minute_blames_nobody_and_costs_only_time(world, nodes):
    world.start_cluster(nodes)
    job = world.submit(JobPlan(mishap=outage(world, 60)))
    world.run_for(30)
    assert (job.client.status.waiting_for, job.client.status.benched) == ("store", {})
    status = outcome(world, job, within_seconds=30 + 2 * timing.MAX_BACK_OFF_SECONDS)
    assert (status.state, status.benched, status.waiting_for) == ("succeeded", {}, None)
    assert status.attempts.failed < 2 * nodes * 25


def test_an_input_that_never_answers_fails_the_job_in_time(world):
    world.start_cluster(3)
    job = world.submit(JobPlan(mishap=every_try_of("map-1", "store")))
    status = outcome(world, job, within_seconds=timing.STORE_PATIENCE_SECONDS + 10)
    assert (status.failure.blame, status.failure.task) == ("store", "map-1")


def test_nodes_that_alone_cannot_reach_the_store_do_not_fail_the_job(world):
    world.start_cluster(3, slots=1)
    _, *cut_off = roles(world)
    long = timing.STORE_PATIENCE_SECONDS * 2
    mishap = outage(world, 1e9, cut_off)
    for machine in cut_off:
        machine.slowness = 1 / long
    job = world.submit(JobPlan(2, (0,), task_seconds=long, mishap=mishap))
    assert outcome(world, job, within_seconds=3 * long).state == "succeeded"


@pytest.mark.parametrize("claim_visible", [True, False])
def test_the_only_map_gets_a_backup_when_it_hangs(world, claim_visible):
    world.start_cluster(3)
    plan = JobPlan(1, (1,), claim_visible=claim_visible, mishap=first_try_of("map-0", "hang"))
    status = outcome(world, world.submit(plan), within_seconds=timing.FIRST_BACKUP_SECONDS + 2)
    assert (status.state, status.attempts.backups) == ("succeeded", 1)


@pytest.mark.parametrize(("nodes", "backups"), [(1, 0), (4, 1)])
def test_a_long_only_map_gets_one_backup_at_most_and_none_on_its_own_node(world, nodes, backups):
    world.start_cluster(nodes)
    status = outcome(world, world.submit(JobPlan(1, (0,), task_seconds=90.0)))
    assert status.attempts.backups == backups
