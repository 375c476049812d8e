"""Scenarios of election and recovery. Times are simulated, so they are the same on any machine."""

import pytest

from peermr_protocol import timing
from tests.simulator.jobs import JobPlan
from tests.simulator.scenes import finished, outcome, repeated, roles, started


def test_nodes_started_in_any_order_agree_on_one_coordinator(world):
    addresses = [f"n{number}" for number in range(6)]
    for _ in addresses:
        world.after(world.random.random() * 3, world.add_machine(1, addresses).start)
    world.run_for(3)
    world.settle(within_seconds=timing.MAX_PROBE_SECONDS + 1)
    assert len(roles(world)[0].node.peers) == 5


@pytest.mark.parametrize(("kind", "count"), [("map", 10), ("reduce", 7)])
def test_failover_repeats_nothing_but_what_the_coordinator_took_with_it(world, kind, count):
    world.start_cluster(4)
    job = world.submit(JobPlan(maps=24, reducers=(16,), task_seconds=1.0))
    world.run_until(lambda: len(finished(world, kind)) >= count)
    world.run_for(0.05)  # for the last receipt to reach the disk
    coordinator, *_ = roles(world)
    done_before = {sighting.attempt.task for sighting in finished(world, "reduce")}
    coordinator.crash()

    assert outcome(world, job).state == "succeeded"
    assert repeated([s for s in started(world) if s.machine is not coordinator]) == []
    assert done_before.isdisjoint(repeated(started(world)))


@pytest.mark.parametrize(("fault", "limit_seconds"), [("crash", 1.0), ("freeze", 5.0)])
def test_work_is_given_out_again_soon_after_the_coordinator_is_lost(world, fault, limit_seconds):
    world.start_cluster(4)
    world.submit(JobPlan(maps=400, task_seconds=0.05))
    world.run_for(1.0)
    coordinator, *_ = roles(world)
    coordinator.crash() if fault == "crash" else coordinator.pause(1000)
    world.run_for(0.02)
    before = len(started(world))
    world.run_until(lambda: len(started(world)) > before, within_seconds=limit_seconds)


@pytest.mark.parametrize("kind", ["map", "reduce"])
def test_the_last_node_finishes_the_job(world, kind):
    world.start_cluster(5)
    job = world.submit(JobPlan(maps=20, reducers=(15,), random=("map",)))
    world.run_until(lambda: len(finished(world, kind)) >= 5)
    for machine in roles(world)[:-1]:
        machine.crash()
    assert outcome(world, job).state == "succeeded"


@pytest.mark.parametrize("operation", ["link", "create", "rename", "remove"])
def test_another_node_completes_a_commit(world, operation):
    world.start_cluster(3)
    job = world.submit(JobPlan())
    world.run_until(lambda: started(world, "reduce"))
    coordinator, *_ = roles(world)

    def kill(name, path, process):
        if name == operation and process is coordinator.process:
            coordinator.crash()

    world.disk.before_operation = kill
    assert outcome(world, job).state == "succeeded"
    assert not coordinator.process.alive
    assert repeated(started(world)) == []


@pytest.mark.parametrize("claim_visible", [True, False])
def test_a_restarted_cluster_resumes_where_it_was(world, claim_visible):
    machines = world.start_cluster(3)
    plan = JobPlan(maps=12, reducers=(18, 2), task_seconds=1.0, claim_visible=claim_visible)
    job = world.submit(plan)
    world.run_until(lambda: len(finished(world, "reduce")) >= 6)
    world.run_for(0.1)
    done_before = {sighting.attempt.task for sighting in finished(world)}
    for machine in machines:
        machine.crash(power_cut=True)
        world.after(1 + world.random.random(), machine.start)

    assert outcome(world, job).state == "succeeded"
    assert done_before.isdisjoint(repeated(started(world)))


def test_a_finished_step_outlives_every_node_that_worked_on_it(world):
    machines = world.start_cluster(2)
    job = world.submit(JobPlan(reducers=(2, 2), random=("map", "reduce")))
    world.run_until(lambda: started(world, stage=1))
    for machine in machines:
        machine.crash(wipe=True)
        machine.start()
    assert outcome(world, job).state == "succeeded"
    assert repeated(started(world, stage=0)) == []


def test_a_joiner_takes_work_and_does_not_unseat_the_coordinator(world):
    world.start_cluster(3)
    coordinator, follower, _ = roles(world)
    ballot = coordinator.node.ballot
    job = world.submit(JobPlan(maps=40))
    world.run_for(0.3)
    joiners = [world.add_machine(2, [follower.address], address) for address in ("a", "z")]
    for joiner in joiners:
        joiner.start()
    assert outcome(world, job).state == "succeeded"
    assert {machine.node.ballot for machine in world.machines} == {ballot}
    assert set(joiners) <= {sighting.machine for sighting in finished(world)}


def test_a_coordinator_that_wakes_late_changes_nothing(world):
    world.start_cluster(3)
    job = world.submit(JobPlan(maps=12, reducers=(3,), random=("map",)))
    world.run_until(lambda: started(world, "reduce"))
    sleeper, *others = roles(world)
    sleeper.pause(30)
    assert outcome(world, job, within_seconds=25).state == "succeeded"
    files, ballot = dict(world.disk.peek(job.output)), others[0].node.ballot

    world.settle()
    assert world.disk.peek(job.output) == files
    assert sleeper.node.ballot == ballot
    assert sleeper.folder.outcomes[job.id].state == "succeeded"


def test_a_stalled_node_does_not_blame_the_others(world):
    machines = world.start_cluster(3)
    ballot = machines[0].node.ballot
    for machine in machines:
        machine.pause(60)
    world.run_for(70)
    assert {machine.node.ballot for machine in machines} == {ballot}


def test_both_sides_of_a_partition_work_and_one_result_is_published(world):
    world.start_cluster(4)
    job = world.submit(JobPlan(maps=16, reducers=(4,), random=("map", "reduce"), task_seconds=2.0))
    world.run_for(0.5)
    world.network.cut(["n0", "n1"], ["n2", "n3"])
    world.run_for(6)
    assert len(world.coordinators) == 2
    assert outcome(world, job).state == "succeeded"
    world.network.heal()
    world.settle(within_seconds=timing.MAX_PROBE_SECONDS + 2)


def test_a_node_cut_from_the_coordinator_alone_starts_no_election(world):
    world.start_cluster(3)
    coordinator, _, outsider = roles(world)
    ballot = coordinator.node.ballot
    world.network.cut([coordinator.address], [outsider.address])
    assert outcome(world, world.submit(JobPlan(maps=12))).state == "succeeded"
    world.run_for(20)
    assert world.coordinators == [coordinator]
    assert coordinator.node.ballot == ballot


def test_a_node_that_was_away_deletes_its_shuffle_files(world):
    world.start_cluster(3)
    job = world.submit(JobPlan(maps=18))
    _, away, _ = roles(world)
    world.run_until(lambda: away.folder.outputs)
    away.leave()
    assert outcome(world, job).state == "succeeded"
    assert away.folder.outputs
    away.start()
    world.run_until(lambda: not away.folder.outputs, within_seconds=2)


def test_a_job_that_no_disk_can_hold_is_refused(world):
    for machine in world.start_cluster(2):
        machine.is_full = machine.has_been_ill = True
    job = world.submit(JobPlan(detach=True))
    world.settle()
    assert job.client.is_refused
    assert not job.client.is_accepted


def test_join_addresses_may_be_other_names_of_the_nodes(world):
    for number in range(3):
        machine = world.add_machine(1, ["alias0", "alias1", "alias2"])
        world.network.hosts[f"alias{number}"] = machine
        machine.start()
    world.settle(within_seconds=2)
    roles(world)[0].crash()
    world.settle(within_seconds=2)
    assert outcome(world, world.submit(JobPlan())).state == "succeeded"


def test_a_job_whose_outcome_was_forgotten_is_not_run_again(world, monkeypatch):
    monkeypatch.setattr(timing, "KEPT_OUTCOMES", 2)
    world.start_cluster(2)
    coordinator, away = roles(world)
    first = world.submit(JobPlan())
    world.run_until(lambda: away.folder.specs)
    away.crash()
    outcome(world, first)
    for _ in range(2):
        outcome(world, world.submit(JobPlan()))
    world.settle()
    assert first.id not in coordinator.folder.outcomes
    before = len(started(world))
    away.start()
    world.settle()
    assert len(started(world)) == before


def test_a_node_whose_address_leads_back_to_the_coordinator_works_and_is_warned(world):
    (coordinator,) = world.start_cluster(1)
    joiner = world.add_machine(1, [coordinator.address], "localhost")
    world.network.hosts["localhost"] = coordinator
    joiner.start()
    world.run_for(1.0)
    world.add_machine(1, [coordinator.address]).start()
    world.settle()
    assert any("node n0 answers there" in line for line in joiner.log)
