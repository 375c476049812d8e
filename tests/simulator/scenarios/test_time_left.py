"""A job's steps and its time left, as its client is told them."""

from dataclasses import replace
from itertools import pairwise

import pytest

from tests.simulator.jobs import JobPlan, Read
from tests.simulator.scenes import every_try_of, outcome, roles
from tests.simulator.world import World


@pytest.fixture
def world():
    with World(1) as world:
        world.start_cluster(2)
        yield world


def plan_of(maps, *steps, reducers=None, **settings):
    """Each step is the seconds of one of its maps, and of one of its reducers."""

    def seconds_of(attempt):
        is_added = attempt.stage_kind == "sampling"
        return 0.05 if is_added else steps[attempt.step][attempt.kind == "reduce"] or 0.02

    counts = (maps if reducers is None else reducers,) * len(steps)
    return JobPlan(maps, counts, seconds_of=seconds_of, split_bytes=100, **settings)


def follow(world, plan, at_seconds=0.0, then=lambda: None):
    """For each half second: the share of the job's time that has passed, the seconds that it really
    had left, and its status.
    """
    job, seen, start = world.submit(plan), [], world.clock.now
    while not job.client.outcome:
        world.run_for(0.5)
        if at_seconds and world.clock.now - start >= at_seconds:
            at_seconds = then() and 0.0
        seen.append((world.clock.now - start, job.client.status))
    assert job.client.outcome.state == "succeeded"
    whole = seen[-1][0] - 0.25
    return [(at / whole, whole - at, status) for at, status in seen[:-1] if status]


def worst_factor(seen, first, last):
    factors = [status.seconds_left / left for at, left, status in seen if first <= at <= last]
    return max(max(factors), 1 / min(factors))


EVEN = {
    "many short maps": plan_of(40, *[(0.6, 0)] * 3, reducers=40),
    "one round of long maps": plan_of(4, *[(8, 0)] * 3),
    "long reducers": plan_of(4, *[(0, 8)] * 3),
    "a round and a half": plan_of(6, *[(4, 0)] * 3),
    "maps and reducers": plan_of(8, *[(2, 2)] * 3),
    "in turn": plan_of(4, (0, 8), (8, 0), (4, 4)),
    "no reducers": plan_of(8, *[(4, 0)] * 3, reducers=0),
    "one task": plan_of(1, *[(8, 0)] * 3),
    "tasks that tell nothing": plan_of(4, *[(8, 0)] * 3, is_paced=False),
    "sorted": plan_of(8, *[(2, 2)] * 3, sampled=(1, 2)),
    "a join": plan_of(4, (8, 0), (8, 0), (4, 0), reads={1: (Read(None),), 2: (Read(0), Read(1))}),
}


@pytest.mark.parametrize("name", EVEN)
def test_the_time_left_of_an_even_job_is_right_and_falls_steadily(world, name):
    seen = follow(world, EVEN[name])
    assert worst_factor(seen, 0.45, 0.65) < 1.5
    told = [status.seconds_left for at, _, status in seen if at > 0.4]
    assert max(abs(before - 0.5 - after) for before, after in pairwise(told)) < 2.5


def test_there_is_an_estimate_long_before_the_first_task_ends(world):
    seen = follow(world, plan_of(4, (20, 0)))
    assert seen[0][2].seconds_left is None
    early = [each for each in seen if not each[2].maps.done]
    assert worst_factor(early, 0.1, 0.6) < 1.5
    assert early[-1][2].by_step[0].share > 0.5


@pytest.mark.parametrize("is_paced", [True, False])
def test_long_reducers_keep_the_estimate_and_a_bar_that_only_grows(world, is_paced):
    seen = follow(world, plan_of(4, (3, 20), is_paced=is_paced))
    shares = [status.by_step[0].share for _, _, status in seen]
    assert shares == sorted(shares)
    assert max(status.by_step[0].share for at, _, status in seen if at < 0.3) < 0.7
    assert all(status.seconds_left is not None for at, _, status in seen if at > 0.2)


def test_steps_that_run_no_users_code_add_little(world):
    plan = plan_of(8, (6, 0), (0, 0), (0, 0), own_steps=(1, 2))
    assert worst_factor(follow(world, plan), 0.2, 0.7) < 1.5


def test_a_step_that_will_read_little_adds_little(world):
    plan = replace(plan_of(80, (1, 0), (0, 0), reducers=2), split_bytes=4 << 20)
    assert worst_factor(follow(world, plan), 0.2, 0.6) < 1.5


def test_it_follows_the_nodes_that_come_and_go(world):
    plan, grow = plan_of(24, *[(2, 0)] * 3), lambda: world.add_machine(4, ["n0"]).start()
    assert worst_factor(follow(world, plan, 14, grow), 0.7, 0.85) < 1.5
    assert worst_factor(follow(world, plan, 7, world.machines[-1].leave), 0.35, 0.85) < 1.5


@pytest.mark.parametrize("step", [(2, 0), (0, 2)], ids=["maps", "reducers"])
def test_a_new_coordinator_has_an_estimate_too(world, step):
    world.add_machine(2, ["n0"]).start()
    world.settle()
    seen = follow(world, plan_of(24, *[step] * 3), 12, roles(world)[0].crash)
    assert worst_factor(seen, 0.5, 0.85) < 1.5


def test_kept_steps_are_not_taken_for_quick_ones(world):
    plan = plan_of(4, *[(8, 0)] * 3, output="out", resumes="program")
    failed = outcome(world, world.submit(replace(plan, mishap=every_try_of("s2-map-0", "raise"))))
    assert [step.state for step in failed.by_step] == ["done", "stopped", "waiting"]
    world.settle()
    assert worst_factor(follow(world, plan), 0.2, 0.8) < 1.5


def test_each_step_has_its_own_progress_and_names_its_tasks(world):
    seen = follow(world, plan_of(4, *[(8, 0)] * 3, sampled=(1, 2)))
    begun = next(status for _, _, status in seen if status.step == 2)
    assert [step.state for step in begun.by_step] == ["done", "done", "running"]
    assert [step.records for step in begun.by_step] == [4, 4, 0]
    assert begun.by_step[2].share < 0.1
    assert [step.seconds for step in begun.by_step] == pytest.approx([9, 9, 0], abs=1.5)
    names = {each.attempt.task for each in world.referee.started if not each.attempt.index}
    later = {f"s{step}-{kind}-0" for step in (2, 3) for kind in ("sample", "map", "reduce")}
    assert names == {"map-0", "reduce-0", *later}
