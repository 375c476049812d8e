"""Calls under one fault at a time."""

import math
from unittest import mock

import pytest

from peermr.errors import ClusterUnreachable
from peermr_protocol import events, timing
from peermr_protocol.records import calls as said
from peermr_protocol.records import messages
from tests.simulator.calls.client import CallingClient
from tests.simulator.jobs import JobPlan
from tests.simulator.scenes import outcome, roles, running

MB = 1 << 20


@pytest.fixture
def client(world):
    return CallingClient(world)


def finish(world, calls, within_seconds=120.0):
    """Their states, once all have ended."""
    world.run_until(lambda: not any(call.is_open for call in calls), within_seconds)
    return {call.state for call in calls}


def await_runs(world, calls, count):
    world.run_until(lambda: sum(len(call.runs) for call in calls) >= count)


def busy_slots(world):
    return sum(len(m.batches.running) for m in world.machines if m.process.alive)


def add_to_a_coordinator_without_slots(world, slots):
    for own_slots in (0, slots):
        (machine := world.add_machine(own_slots, ["n0"])).start()
        world.settle()
    return machine


def test_quick_calls_go_in_large_batches_and_run_once(world, client):
    world.start_cluster(3)
    calls = client.submit(20_000)
    assert finish(world, calls, 5.0) == {"done"}
    assert {len(call.runs) for call in calls} == {1}
    assert max(client.batches) == timing.MAX_BATCH_CALLS
    assert len(client.batches) < 200


def test_slow_calls_fill_64_slots_and_most_can_still_be_cancelled(world, client):
    world.start_cluster(4, slots=16)
    calls = client.submit(500, seconds=10.0)
    world.run_for(2.0)
    assert busy_slots(world) == 64
    assert sum(call.cancel() for call in calls) == 500 - 2 * 64
    assert finish(world, calls, 21.0) == {"done", "cancelled"}


def test_idle_slots_take_slow_calls_from_a_batch_that_has_begun(world, client):
    world.start_cluster(3)
    finish(world, client.submit(2000))
    began_at = world.clock.now
    before, slow, after = client.submit(500), client.submit(12, seconds=1.0), client.submit(488)
    assert finish(world, before + slow + after) == {"done"}
    assert world.clock.now - began_at < 2.0 + 0.3
    assert max(call.ended_at for call in before) - began_at < 0.2
    assert {len(call.runs) for call in client.calls} == {1}


def test_slow_calls_that_were_taken_for_quick_ones_can_soon_be_cancelled_again(world, client):
    world.start_cluster(1, slots=1)
    finish(world, client.submit(2000))
    calls = client.submit(400, seconds=5.0)
    world.run_for(1.0)
    assert sum(call.cancel() for call in calls) == 400 - 2
    finish(world, calls)


def test_no_more_is_heard_of_the_abandoned_calls_of_a_batch_that_goes_on(world, client):
    world.start_cluster(1, slots=1)
    calls = client.submit(200, seconds=0.001)
    await_runs(world, calls, 20)
    client.abandon(calls[::2])
    assert finish(world, calls) == {"done", "abandoned"}
    assert {len(call.runs) for call in calls[1::2]} == {1}


def test_calls_and_a_job_share_the_slots_evenly(world, client):
    world.start_cluster(2)
    job = world.submit(JobPlan(maps=60, task_seconds=1.0, backups=False))
    world.run_until(lambda: running(world, job) == 4)
    client.submit(100, seconds=0.7)
    world.run_for(3.0)
    shares = []
    for _ in range(50):
        world.run_for(0.1)
        shares.append(busy_slots(world))
    assert 1.8 < sum(shares) / len(shares) < 2.2
    (status,) = roles(world)[0].answer(messages.Watch()).callers
    assert (status.id, status.done + status.unfinished) == (client.name, 100)
    assert status.slots and status.done
    assert outcome(world, job).state == "succeeded"


def test_calls_that_take_turns_with_a_jobs_long_tasks_keep_their_large_batches(world, client):
    world.start_cluster(1, slots=1)
    job = world.submit(JobPlan(maps=60, task_seconds=3.0, backups=False))
    world.run_until(lambda: running(world, job))
    assert finish(world, client.submit(3000), 60.0) == {"done"}


def test_calls_make_room_for_a_task_that_must_run_alone(world, client):
    world.start_cluster(1, slots=3)
    await_runs(world, [client.submit(seconds=20.0 + n)[0] for n in range(3)], 3)
    job = world.submit(JobPlan(maps=1, task_seconds=2.0))
    for _ in range(timing.LOSSES_BEFORE_ALONE):
        (doomed := world.add_machine(1, ["n0"])).start()
        world.run_until(lambda: running(world, job))
        world.run_for(0.1)
        doomed.crash()
    calls = client.submit(30, seconds=5.0)
    assert outcome(world, job).state == "succeeded"
    assert calls[-1].is_open
    assert finish(world, calls) == {"done"}


def test_two_clients_share_the_slots_evenly(world, client):
    world.start_cluster(2)
    first = client.submit(100, seconds=1.0)
    world.run_for(1.5)
    second = CallingClient(world).submit(20, seconds=1.0)
    finish(world, second)
    assert 20 <= sum(call.state == "done" for call in first) <= 32


@pytest.mark.parametrize("fault", ["crash", "power cut", "freeze"])
def test_only_the_lost_coordinators_own_calls_run_again(world, client, fault):
    world.start_cluster(3)
    coordinator = roles(world)[0]
    calls = client.submit(6, seconds=8.0, result_bytes=3 * MB)
    await_runs(world, calls, 6)
    if fault == "freeze":
        coordinator.pause(60.0)
    else:
        coordinator.crash(power_cut=fault == "power cut")
    assert finish(world, calls) == {"done"}
    assert [len(call.runs) for call in calls] == [1 + (c.runs[0][1] is coordinator) for c in calls]


def test_calls_end_on_the_last_node(world, client):
    *doomed, last = world.start_cluster(4)
    calls = client.submit(1200, seconds=0.02)
    for machine in doomed:
        world.run_for(1.0)
        machine.crash()
    assert finish(world, calls) == {"done"}
    assert calls[-1].runs[-1][1] is last


def test_calls_outlast_the_restart_of_the_only_node(world, client):
    (machine,) = world.start_cluster(1)
    calls = client.submit(10, seconds=1.0)
    await_runs(world, calls, 3)
    machine.crash_and_restart()
    assert finish(world, calls) == {"done"}


def test_a_broken_link_of_the_client_repeats_no_call(world, client):
    world.start_cluster(2)
    calls = client.submit(4, seconds=5.0, payload_bytes=5 * MB)
    world.run_until(lambda: busy_slots(world) == 4, every_seconds=0.001)
    world.network.reset(client.end)
    assert finish(world, calls) == {"done"}
    assert (client.links, {len(call.runs) for call in calls}) == (2, {1})


def test_results_that_were_on_their_way_when_a_link_broke_arrive_whole(world, client):
    slow = add_to_a_coordinator_without_slots(world, 1)
    world.network.bandwidth.limit(slow.address, 2 * MB)
    (call,) = client.submit(result_bytes=10 * MB)
    await_runs(world, [call], 1)
    world.run_for(1.0)
    world.network.reset(client.end)
    client.pause(0.3)
    assert finish(world, [call]) == {"done"}
    assert (client.links, len(call.runs)) == (2, 1)


def test_a_link_that_keeps_breaking_is_not_blamed_on_a_call(world, client):
    world.start_cluster(1, slots=1)
    calls = client.submit(2, seconds=30.0)
    for _ in range(timing.MAX_LOSSES + 1):
        world.run_for(1.0)
        world.network.reset(client.end)
    assert finish(world, calls) == {"done"}


def test_a_call_that_kills_its_worker_fails_alone(world, client):
    world.start_cluster(2)
    calls = client.submit(3000)
    killer, unlucky = calls[1500], calls[1502]
    killer.kills_workers, unlucky.kills_workers = math.inf, timing.MAX_CALL_DEATHS - 1
    finish(world, calls)
    assert [call for call in calls if call.state != "done"] == [killer]
    assert "lost its worker 4 times" in str(killer.error)
    assert [call for call in calls if len(call.runs) > 1] == [killer, unlucky]


@pytest.mark.parametrize(("nodes", "slots"), [(1, 2), (3, 1)])
def test_a_call_that_kills_its_node_fails_alone(world, client, nodes, slots):
    world.start_cluster(nodes, slots=slots)
    calls = client.submit(149) + client.submit(seconds=10.0) + client.submit(150)
    calls[150].kills_node = True
    finish(world, calls, 300.0)
    assert [call for call in calls if call.state != "done"] == [calls[150]]
    assert "lost its node" in str(calls[150].error)


def test_a_node_that_leaves_on_purpose_is_not_held_against_its_call(world, client, monkeypatch):
    monkeypatch.setattr(timing, "MAX_LOSSES", 1)
    world.start_cluster(1, slots=0)
    leaver = world.add_machine(1, ["n0"])
    leaver.start()
    calls = client.submit(seconds=5.0)
    world.run_until(lambda: calls[0].runs)
    leaver.leave()
    world.add_machine(1, ["n0"]).start()
    assert finish(world, calls, 30.0) == {"done"}
    assert len(calls[0].runs) == 2


def test_calls_go_to_the_node_that_has_their_package(world, client):
    *lacking, able = world.start_cluster(3)
    for machine in lacking:
        machine.lacks_package = True
    calls = client.submit(2000, needs_package=True)
    assert finish(world, calls, 5.0) == {"done"}
    assert sum(bool(call.refusals) for call in calls) < 1000 and len(client.batches) < 100
    calls = client.submit(20, needs_package=True, seconds=1.0)
    world.run_for(0.5)
    able.crash()
    assert finish(world, calls) == {"unfit"}


def test_a_node_gets_calls_again_some_time_after_its_package_was_installed(world, client):
    lacking, _ = world.start_cluster(2)
    lacking.lacks_package = True
    calls = client.submit(100, needs_package=True, seconds=1.0)
    world.run_for(3.0)
    lacking.lacks_package = False
    assert finish(world, calls, 200.0) == {"done"}
    assert any(call.runs[0][1] is lacking for call in calls)


def test_a_call_that_no_node_can_run_costs_its_neighbours_nothing(world, client):
    for machine in world.start_cluster(2):
        machine.lacks_package = True
    calls = client.submit(500)
    calls[250].needs_package = True
    finish(world, calls, 5.0)
    assert [call for call in calls if call.state != "done"] == [calls[250]]


def test_calls_fail_when_no_node_has_a_slot(world, client):
    world.start_cluster(2, slots=0)
    (call,) = client.submit()
    finish(world, [call], timing.GRACE_SECONDS + 2)
    assert "no node of the cluster has a slot" in str(call.error)


def test_a_call_that_waits_for_a_slot_fails_when_the_last_one_goes(world, client):
    last = add_to_a_coordinator_without_slots(world, 1)
    await_runs(world, CallingClient(world).submit(seconds=1000.0), 1)
    (call,) = client.submit()
    world.run_for(1.0)
    last.crash()
    finish(world, [call], timing.GRACE_SECONDS + 2)
    assert "no node of the cluster has a slot" in str(call.error)


def test_a_client_that_has_closed_is_sent_no_more_statuses(world, client):
    (machine,) = world.start_cluster(1)
    finish(world, client.submit())
    link = client.end.peer.number
    client.close()
    world.run_for(1.0)
    with mock.patch.object(machine, "_perform", wraps=machine._perform) as perform:
        outcome(world, world.submit(JobPlan()))
    sent = [call.args[0] for call in perform.mock_calls if isinstance(call.args[0], events.Send)]
    assert sent and all(effect.link != link for effect in sent)


@pytest.mark.parametrize(
    ("end", "seconds"),
    [
        (CallingClient.close, 0.1),
        (CallingClient.crash, timing.CALLER_RETURN_SECONDS + 0.3),
        (lambda client: client.crash(power_cut=True), timing.LONE_CALLER_SILENCE_SECONDS + 0.3),
        (lambda client: client.abandon(client.calls), 0.1),
    ],
)
def test_a_client_that_is_gone_frees_its_slots(world, client, end, seconds):
    world.start_cluster(2)
    await_runs(world, client.submit(20, seconds=1000.0), 4)
    end(client)
    world.run_until(lambda: not busy_slots(world), seconds)
    world.run_for(1.0)
    assert not any(node.busy_slots for node in roles(world)[0].answer(messages.Watch()).nodes)
    assert sum(len(call.runs) for call in client.calls) == 4


def test_a_client_that_dies_with_the_coordinator_frees_its_slots(world, client):
    world.start_cluster(3)
    await_runs(world, client.submit(20, seconds=1000.0), 6)
    client.crash()
    roles(world)[0].crash()
    world.run_until(lambda: not busy_slots(world), timing.LONE_CALLER_SILENCE_SECONDS + 5)


def test_a_busy_client_keeps_its_calls(world, client):
    world.start_cluster(2)
    calls = client.submit(4, seconds=30.0)
    await_runs(world, calls, 4)
    client.pause(timing.LONE_CALLER_SILENCE_SECONDS - 2)
    assert finish(world, calls) == {"done"}
    assert (client.links, {len(call.runs) for call in calls}) == (1, {1})


def test_a_silent_client_gives_way_to_another_and_then_goes_on(world, client):
    world.start_cluster(2)
    calls = client.submit(4, seconds=40.0)
    await_runs(world, calls, 4)
    client.pause(25.0)
    others = CallingClient(world).submit(100)
    assert finish(world, others, timing.CALLER_SILENCE_SECONDS + 1) == {"done"}
    assert finish(world, calls) == {"done"}


def test_results_wait_in_their_workers_for_a_client_that_does_not_read(world, client):
    world.start_cluster(2)
    calls = client.submit(4, seconds=1.0, result_bytes=20 * MB)
    await_runs(world, calls, 4)
    client.pause(10.0)
    world.run_for(9.0)
    unread = sum(len(getattr(message, "data", b"")) for message in client.end.arriving)
    assert MB < unread <= 4 * (timing.MAX_WINDOW_BYTES + timing.CALL_MESSAGE_BYTES)
    assert finish(world, calls) == {"done"}


def test_arguments_wait_with_their_client_while_their_call_has_no_slot(world, client):
    world.start_cluster(1, slots=1)
    await_runs(world, client.submit(seconds=5.0), 1)
    with mock.patch.object(world.network, "send", wraps=world.network.send) as send:
        calls = client.submit(payload_bytes=20 * MB)
        world.run_for(2.0)
    sent = sum(len(getattr(call.args[1], "data", b"")) for call in send.mock_calls)
    assert MB < sent <= timing.MAX_WINDOW_BYTES + 2 * timing.CALL_MESSAGE_BYTES
    assert finish(world, calls) == {"done"}


def test_large_calls_on_a_slow_link_hold_up_no_job_and_lose_no_node(world, client):
    slow = add_to_a_coordinator_without_slots(world, 4)
    world.network.bandwidth.limit(slow.address, 125_000)
    calls = client.submit(2, payload_bytes=3 * MB, result_bytes=3 * MB)
    world.run_for(2.0)
    assert outcome(world, world.submit(JobPlan(task_seconds=0.1)), 20.0).state == "succeeded"
    assert all(call.is_open for call in calls)
    assert finish(world, calls, 200.0) == {"done"}
    assert not [line for m in world.machines for line in m.log if "lost" in line]


def test_calls_leave_a_node_whose_disk_hangs(world, client):
    _, hung = world.start_cluster(2)
    hung.disk_hangs = True
    calls = client.submit(8, seconds=1.0)
    assert finish(world, calls, timing.DISK_HUNG_SECONDS + 5) == {"done"}
    assert not hung.batches.running


def test_calls_fail_a_minute_after_the_last_node_but_not_while_the_client_is_stalled(world, client):
    (machine,) = world.start_cluster(1)
    (call,) = client.submit(seconds=10.0)
    await_runs(world, [call], 1)
    machine.crash()
    world.run_for(1.0)
    client.pause(100.0)
    world.run_for(100.0 + timing.CALLER_SEARCH_SECONDS - 5)
    assert call.is_open
    finish(world, [call], 10.0)
    assert isinstance(call.error, ClusterUnreachable)


def test_a_hidden_node_runs_calls(world, client):
    *_, hidden = world.start_cluster(2)
    world.network.hide(hidden)
    world.settle()
    calls = client.submit(8, seconds=1.0, payload_bytes=MB, result_bytes=MB)
    assert finish(world, calls) == {"done"}
    assert any(call.runs[0][1] is hidden for call in calls)


@pytest.mark.parametrize("client_id", ["another", "caller0"])
def test_a_batch_that_is_not_new_or_not_its_senders_costs_the_link(world, client, client_id):
    (machine,) = world.start_cluster(1)
    await_runs(world, client.submit(seconds=10.0), 1)
    batch = said.Batch("caller0-0", client_id, b"", 1, 1.0, 1000)
    effects = machine.node.handle(events.Received(client.end.peer.number, batch), machine.wall_time)
    assert [type(effect) for effect in effects] == [events.Close]


def test_a_batch_with_the_id_of_another_clients_costs_the_link(world, client):
    (machine,) = world.start_cluster(1, slots=1)
    other = CallingClient(world)
    finish(world, other.submit())
    await_runs(world, client.submit(2, seconds=10.0), 1)
    batch = said.Batch("caller0-1", other.name, b"", 1, 1.0, 1000)
    effects = machine.node.handle(events.Received(other.end.peer.number, batch), machine.wall_time)
    assert [type(effect) for effect in effects] == [events.Close]
