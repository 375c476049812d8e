"""Scenarios of an output in which one task finds no keys, and the others do."""

import pytest
from msgspec.structs import replace

from peermr_protocol.records.attempts import Terms
from tests.simulator.jobs import JobPlan
from tests.simulator.scenes import finished, outcome, repeated, roles
from tests.simulator.worker import SimulatedWorker

PLACES = [{}, {"on_s3": True}, {"claim_visible": False, "input_visible": False}]


@pytest.fixture(autouse=True)
def first_part_has_no_keys(monkeypatch):
    write_part, start, orders = SimulatedWorker._write_part, SimulatedWorker.start, {}

    def starting(worker, effect):
        orders[effect.order.attempt.id] = effect.order
        start(worker, effect)

    def writing(worker, store, attempt, content):
        terms = Terms("", b"keys", "always")
        if attempt.index == 0 and not orders[attempt.id].findings:
            terms = Terms("", b"no keys", "if_agreed")
        return replace(write_part(worker, store, attempt, content), terms=terms)

    monkeypatch.setattr(SimulatedWorker, "start", starting)
    monkeypatch.setattr(SimulatedWorker, "_write_part", writing)


@pytest.mark.parametrize("place", PLACES, ids=["folder", "s3", "blocks"])
@pytest.mark.parametrize(("reducers", "task"), [(3, "reduce-0"), (0, "map-0")])
def test_only_the_task_without_keys_runs_again(world, place, reducers, task):
    world.start_cluster(3)
    job = world.submit(JobPlan(4, (reducers,), **place))
    assert outcome(world, job).state == "succeeded"
    assert repeated(finished(world)) == [task]


@pytest.mark.parametrize("place", PLACES, ids=["folder", "s3", "blocks"])
@pytest.mark.parametrize("receipts", [3, 4])
def test_the_next_coordinator_does_not_take_the_part_without_keys(world, place, receipts):
    world.start_cluster(3)
    job = world.submit(JobPlan(4, (3,), **place))
    world.run_until(lambda: len(finished(world, "reduce")) == receipts)
    roles(world)[0].crash()
    assert outcome(world, job).state == "succeeded"
    assert "reduce-0" in repeated(finished(world))


@pytest.mark.parametrize("place", PLACES, ids=["folder", "s3", "blocks"])
@pytest.mark.parametrize(("reducers", "finishing"), [(1, "needless"), (3, "needed")])
def test_a_finishing_stage_runs_only_if_parts_differ(world, place, reducers, finishing):
    world.start_cluster(3)
    job = world.submit(JobPlan(4, (reducers,), finishing=finishing, **place))
    world.run_until(lambda: len(finished(world, "reduce")) == reducers)
    if finishing == "needed":
        roles(world)[0].crash()
    assert outcome(world, job).state == "succeeded"
    finishers = {each.attempt.index for each in finished(world) if each.attempt.stage}
    assert finishers == ({0, 1, 2} if finishing == "needed" else set())
