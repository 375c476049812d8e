import pytest

from peermr.job.as_plan import plan_of
from peermr.job.definition import Job, Step
from peermr.plan.stages import filling_maps, wants_many_maps
from tests.support.engine import stages_of


def same(key, value):
    yield key, value


def quiet_hook():
    pass


def yielding_hook():
    yield None, "header"


def stages(*steps, maps=64, **options):
    planned = stages_of(Job(steps=steps), maps, 2, **{"parts": 1, "later_maps": None} | options)
    return tuple((stage.maps, stage.reducers, stage.kind) for stage in planned)


def test_a_step_with_no_reducer_joins_its_maps_into_the_parts_that_it_always_had():
    assert stages(Step(mapper=same)) == ((64, 1, "joining"),)
    assert stages(Step(mapper=same), maps=3, parts=4) == ((3, 0, "step"),)
    assert stages(Step(mapper=same), parts=None) == ((64, 0, "step"),)


def test_later_steps_fill_the_slots_too():
    planned = stages(
        Step(reducer=same, reducers=5), Step(mapper=same), Step(mapper=same, reducer=same)
    )
    assert planned == ((64, 5, "step"), (65, 5, "joining"), (65, 2, "step"))


def test_a_later_step_with_no_mapper_is_not_cut():
    assert stages(Step(reducer=same), Step(reducer=same))[1] == (2, 2, "step")


def test_hooks_see_a_whole_part_where_the_user_chose_the_parts():
    numbering = Step(mapper=same, mapper_init=quiet_hook)
    assert stages(Step(reducer=same, reducers=1), numbering)[1] == (1, 0, "step")
    assert stages(Step(reducer=same), numbering)[1] == (64, 2, "joining")


@pytest.mark.parametrize(
    ("step", "many"),
    [
        ({}, True),
        ({"mapper_init": quiet_hook}, True),
        ({"mapper_init": yielding_hook}, False),
        ({"mapper_final": quiet_hook}, False),
        ({"mapper_final": yielding_hook, "reducer": same}, True),
    ],
)
def test_a_small_input_is_not_cut_finely_if_each_map_may_add_to_the_output(step, many):
    plan = plan_of(Job(mapper=same, **step))
    assert wants_many_maps(plan, plan.steps[0]) == many


@pytest.mark.parametrize(
    ("concurrency", "input_bytes", "maps"),
    [
        (None, 0, 64),
        (4, 0, 64),
        (50, 100_000, 4),
        (50, 500_000, 8),
        (50, 50 << 20, 64),
        (999, 0, 1),
    ],
)
def test_maps_that_overlap_their_calls_are_few_enough_to_have_calls_to_overlap(
    concurrency, input_bytes, maps
):
    step = Step(mapper=same, concurrency=concurrency)
    assert filling_maps(plan_of(Job(steps=[step])).steps[0], input_bytes) == maps
    assert stages(Step(reducer=same, reducers=1), step, input_bytes=input_bytes)[1][0] == maps


def test_a_combiner_needs_few_reducers_where_no_user_sees_their_parts():
    job = Job(steps=[Step(combiner=same, reducer=same)] * 2)
    assert [stage.reducers for stage in stages_of(job, 64, 64)] == [8, 64]
