"""Scenarios with no shared disk."""

import pytest

from peermr_protocol import timing
from peermr_protocol.records.spec import BLOCK_COPIES
from tests.simulator.jobs import JobPlan
from tests.simulator.scenes import finished, first_try_of, outcome, repeated, roles, started


def apart(**settings):
    return JobPlan(input_visible=False, claim_visible=False, **settings)


def holders(world, block):
    return [m for m in world.machines if m.process.alive and block in m.folder.blocks]


def test_on_six_nodes_nine_maps_in_ten_read_a_local_block(world):
    world.start_cluster(6)
    job = world.submit(apart(maps=75, task_seconds=1.0))
    status = outcome(world, job)
    maps = started(world, "map")
    local = sum(job.input_blocks[s.attempt.index] in s.machine.folder.blocks for s in maps)
    assert (status.attempts.block_maps, status.attempts.local_maps) == (len(maps), local)
    assert local >= 0.9 * len(maps)


def test_blocks_are_copied_again_after_each_loss(world):
    world.start_cluster(6)
    job = world.submit(apart(maps=60, task_seconds=30.0, detach=True))
    world.run_until(lambda: job.client.is_done)
    for _ in range(3):
        roles(world)[0].crash(wipe=True)
        world.run_until(
            lambda: all(len(holders(world, block)) >= BLOCK_COPIES for block in job.input_blocks),
            within_seconds=3,
        )
    assert max(len(holders(world, block)) for block in job.input_blocks) == BLOCK_COPIES


def test_a_block_with_no_copy_left_is_sent_again(world):
    world.start_cluster(5)
    job = world.submit(apart(maps=30, task_seconds=1.0, detach=True))
    world.run_until(lambda: job.client.is_done)
    for machine in holders(world, job.input_blocks[-1]):
        machine.crash(wipe=True)
    world.run_for(60)
    assert not finished(world, "reduce")
    uploads = job.client.uploads
    job.client.come_back()
    assert outcome(world, job).state == "succeeded"
    assert 0 < job.client.uploads - uploads < len(job.input_blocks)


def test_a_detached_result_waits_through_losses_to_be_collected(world):
    world.start_cluster(4)
    job = world.submit(apart(reducers=(3, 3), random=("map",), detach=True))
    world.run_for(5)
    for _ in range(3):
        roles(world)[0].crash(wipe=True)
        world.run_for(5)
    assert world.disk.peek(job.output) is None
    job.client.come_back()
    assert outcome(world, job).state == "succeeded"
    assert repeated(started(world)) == []


def test_a_part_with_no_sound_copy_left_is_made_again(world):
    world.start_cluster(3)
    job = world.submit(apart(random=("map",), detach=True))
    world.run_for(5)
    block = next(iter(world.machines[0].folder.receipts.values())).part.blocks[0]
    for machine in holders(world, block):
        machine.folder.blocks[block] = False
    job.client.come_back()
    assert outcome(world, job).state == "succeeded"
    assert repeated(finished(world, "reduce"))


def test_a_straggler_whose_block_is_lost_gets_no_backup(world):
    (machine,) = world.start_cluster(1)
    job = world.submit(apart(detach=True, mishap=first_try_of("map-0", "hang")))
    world.run_until(lambda: len(finished(world)) == 3)
    machine.remove_blocks([job.input_blocks[0]])
    world.add_machine(1, [machine.address]).start()
    world.run_for(10)
    assert repeated(started(world)) == []


def test_a_block_out_of_reach_is_asked_for_at_a_steady_pace(world):
    world.start_cluster(2)
    worker, holder = roles(world)
    holder.sees_shared_disk = False  # so it is benched
    job = world.submit(JobPlan(maps=8, input_visible=False, detach=True))
    world.run_until(lambda: started(world))
    world.network.choked.add(holder.address)
    worker.remove_blocks([job.input_blocks[7]])
    world.run_for(20)
    assert 5 < len(started(world, index=7)) <= 20 / timing.BLOCK_RETRY_SECONDS
    world.network.heal()
    job.client.come_back()
    assert outcome(world, job).state == "succeeded"


@pytest.fixture
def large_parts(monkeypatch):
    monkeypatch.setattr(timing, "LAST_PART_SECONDS_PER_BYTE", 1000.0)


def copies_of_parts(world, stage):
    receipts = {id: r for m in world.machines for id, r in m.folder.receipts.items()}
    parts = (r.part for r in receipts.values() if r.attempt.stage == stage)
    return {len(holders(world, part.blocks[0])) for part in parts}


def test_large_parts_of_the_last_step_are_copied_only_if_nobody_fetches_them(world, large_parts):
    world.start_cluster(3)
    world.submit(apart(reducers=(3, 3), detach=True))
    world.run_for(timing.MAX_LAST_PART_SECONDS / 2)
    assert (copies_of_parts(world, 0), copies_of_parts(world, 1)) == ({BLOCK_COPIES}, {1})
    world.run_for(timing.MAX_LAST_PART_SECONDS)
    assert copies_of_parts(world, 1) == {BLOCK_COPIES}


def test_a_part_that_is_lost_before_its_copies_is_made_again(world, large_parts):
    world.start_cluster(3)
    job = world.submit(apart(reducers=(6,), random=("map",), detach=True))
    world.run_for(timing.MAX_LAST_PART_SECONDS / 2)
    roles(world)[1].crash(wipe=True)
    job.client.come_back()
    assert outcome(world, job).state == "succeeded"
    assert repeated(finished(world, "reduce"))
