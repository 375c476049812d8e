"""Scenarios of tasks and calls that need more than one slot."""

from itertools import groupby

import pytest

from peermr_protocol import timing
from peermr_protocol.executor.executor import Executor
from peermr_protocol.records import messages
from peermr_protocol.records.spec import ONE_SLOT, Needs
from peermr_protocol.scheduler import placement
from tests.simulator.calls.client import CallingClient
from tests.simulator.jobs import JobPlan
from tests.simulator.scenes import every_try_of, finished, outcome, roles, running, started

GIB = 1 << 30
GPU = Needs(gpus=1)


def start(world, *sizes):
    """Each size is a node's slots and GPUs."""
    addresses = [f"n{number}" for number in range(len(sizes))]
    for slots, gpus in sizes:
        machine = world.add_machine(slots, addresses)
        machine.memory_bytes, machine.gpus = 8 * GIB, gpus
        machine.start()
    world.settle()
    return world.machines


def submit(world, needs, maps, seconds=1.0, **plan):
    return world.submit(JobPlan(maps, (0,), needs=(needs, needs), task_seconds=seconds, **plan))


def busiest(world, job, seconds):
    counts = []
    for _ in range(int(10 * seconds)):
        world.run_for(0.1)
        counts.append(running(world, job))
    return min(counts), max(counts)


@pytest.mark.parametrize("needs", [GPU, Needs(memory_bytes=5 * GIB)])
def test_no_slot_is_idle_while_a_task_waits_for_something_else(world, needs):
    start(world, (4, 1))
    heavy, light = submit(world, needs, 100), submit(world, ONE_SLOT, 200)
    world.run_for(3.0)
    assert (busiest(world, heavy, 3), busiest(world, light, 3)) == ((1, 1), (3, 3))


def test_jobs_share_slots_evenly_whatever_their_tasks_take(world):
    start(world, (16, 0))
    light = submit(world, ONE_SLOT, 500)
    world.run_for(1.0)
    wide = submit(world, Needs(cpus=4), 100)
    world.run_for(4.0)
    assert (busiest(world, wide, 3), busiest(world, light, 3)) == ((2, 2), (8, 8))


def test_small_tasks_fill_the_node_between_two_that_need_all_of_it(world):
    start(world, (8, 0))
    whole, light = submit(world, Needs(cpus=8), 20, 2.0), submit(world, ONE_SLOT, 99, 2.0)
    world.run_for(30.0)
    assert len(finished(world, job=light.id)) > 6 * len(finished(world, job=whole.id)) > 30


def test_room_is_not_kept_for_ever_behind_a_task_that_runs_for_hours(world):
    start(world, (4, 0))
    submit(world, ONE_SLOT, 1, 40.0)
    world.run_for(1.0)
    whole, light = submit(world, Needs(cpus=4), 1), submit(world, ONE_SLOT, 200)
    world.run_for(timing.KEEP_ROOM_SECONDS + 3)
    assert busiest(world, light, 10) == (3, 3)
    assert outcome(world, whole, within_seconds=90).state == "succeeded"


def test_a_large_task_outwaits_small_ones_that_are_long(world):
    start(world, (4, 0))
    client = CallingClient(world)
    for _ in range(4):
        client.submit(30, seconds=6 * timing.KEEP_ROOM_SECONDS)
        world.run_for(1.5 * timing.KEEP_ROOM_SECONDS)
    whole = submit(world, Needs(cpus=4), 1)
    assert outcome(world, whole, 30 * timing.KEEP_ROOM_SECONDS).state == "succeeded"


def test_two_jobs_take_turns_at_a_gpu_and_do_not_swap_at_each_task(world):
    start(world, (4, 1))
    for job in [submit(world, GPU, 20, 2.0), submit(world, GPU, 20, 2.0)]:
        assert outcome(world, job).state == "succeeded"
    assert 6 < len(list(groupby(each.attempt.job for each in started(world)))) < 16


def test_calls_that_wait_for_a_gpu_hold_up_no_others(world):
    start(world, (2, 1), (2, 0))
    client = CallingClient(world)
    slow = client.submit(100, needs=GPU, seconds=1.0)
    quick = client.submit(30, seconds=0.1)
    world.run_until(lambda: not any(call.is_open for call in quick), 2.0)
    assert {machine.address for call in slow for _, machine in call.runs} == {"n0"}


@pytest.mark.parametrize("returns", [True, False])
def test_work_waits_for_the_only_node_that_can_hold_it_and_then_fails_by_name(world, returns):
    _, large = start(world, (2, 0), (2, 1))
    job, calls = submit(world, GPU, 6), CallingClient(world).submit(6, needs=GPU, seconds=1.0)
    world.run_for(2.0)
    large.crash()
    world.run_for(timing.LARGE_NODE_SECONDS - 5)
    assert "GPUS" in world.coordinators[0].answer(messages.Watch()).jobs[0].lacks_node
    if returns:
        large.start()
    ended = outcome(world, job, within_seconds=30)
    world.run_until(lambda: not any(call.is_open for call in calls), 30)
    if returns:
        assert {ended.state, *(call.state for call in calls)} == {"succeeded", "done"}
    else:
        assert "GPUS" in ended.failure.message
        assert "gpus=1" in str(calls[-1].error)


def test_work_fails_by_name_when_the_disk_of_its_only_large_node_hangs(world):
    _, large = start(world, (2, 0), (2, 1))
    job, calls = submit(world, GPU, 60), CallingClient(world).submit(60, needs=GPU, seconds=1.0)
    world.run_for(2.0)
    large.disk_hangs = True
    world.run_for(timing.DISK_HUNG_SECONDS + timing.LARGE_NODE_SECONDS)
    assert "GPUS" in outcome(world, job, 10).failure.message
    world.run_until(lambda: not calls[-1].is_open, 10)
    assert "gpus=1" in str(calls[-1].error)


def test_a_new_coordinator_knows_what_running_tasks_hold(world):
    start(world, (2, 1), (2, 1))
    job = submit(world, GPU, 4, 3.0)
    world.run_for(1.0)
    roles(world)[0].crash()
    assert outcome(world, job).state == "succeeded"


def test_the_referee_notices_a_report_that_leaves_that_out(world, monkeypatch):
    monkeypatch.setattr(Executor, "_held", lambda *_: ONE_SLOT)
    with pytest.raises(AssertionError, match="overfilled"):
        test_a_new_coordinator_knows_what_running_tasks_hold(world)


def test_a_job_ends_on_a_small_last_node_once_its_large_tasks_are_done(world):
    _, large = start(world, (2, 0), (1, 1))
    job = world.submit(JobPlan(2, (2,), needs=(GPU, Needs(cpus=2)), task_seconds=5.0))
    world.run_until(lambda: len(started(world, "reduce")) == 1, 300.0, 0.5)
    world.run_for(1.0)
    large.crash()
    assert outcome(world, job, 30).state == "succeeded"


def test_a_job_fails_with_the_reason_when_its_only_large_node_is_benched(world):
    _, large = start(world, (2, 0), (2, 1))
    large.is_full = large.has_been_ill = True
    assert "No space left" in outcome(world, submit(world, GPU, 2), 5).failure.message


def test_a_task_is_retried_on_the_only_node_that_can_hold_it(world):
    start(world, (2, 0), (2, 1))
    job = submit(world, GPU, 2, mishap=every_try_of("map-1", "raise"))
    assert outcome(world, job, 10).failure.task == "map-1"


def test_reducers_move_to_a_mapper_that_nobody_can_dial(world):
    world.network.hidden.add("n1")
    start(world, (2, 0), (2, 1))
    assert outcome(world, world.submit(JobPlan(needs=(GPU, ONE_SLOT))), 60).state == "succeeded"


@pytest.mark.parametrize(
    ("reduce_needs", "state"), [(ONE_SLOT, "succeeded"), (Needs(cpus=3), "failed")]
)
def test_maps_do_not_run_for_ever_on_the_only_node_that_can_hold_them(world, reduce_needs, state):
    world.network.hidden.add("n1")
    start(world, (3, 0), (2, 1))
    job = world.submit(JobPlan(1, (4,), needs=(GPU, reduce_needs)))
    assert outcome(world, job, 300).state == state
    assert len(started(world, "map")) == 1


def test_a_task_that_lacks_memory_even_alone_fails_with_advice(world):
    start(world, (4, 0))
    CallingClient(world).submit(1000, seconds=0.3)
    job = submit(world, ONE_SLOT, 8, mishap=every_try_of("map-1", "out of memory"))
    assert "alone on a node that offers 8G; with TASK_MEMORY" in outcome(world, job).failure.message


def test_the_referee_notices_a_task_that_is_not_left_alone(world, monkeypatch):
    monkeypatch.setattr(placement, "_held_by", lambda task, member: task.needs)
    with pytest.raises(AssertionError, match="should be alone"):
        test_a_task_that_lacks_memory_even_alone_fails_with_advice(world)
