import pytest

from peermr.job.definition import Job, Step
from peermr.job.stages import plan_stages, wants_many_maps
from peermr_protocol.records.spec import Stage


def same(key, value):
    yield key, value


def quiet_hook():
    pass


def yielding_hook():
    yield None, "header"


def stages(*steps, maps=64, **options):
    return plan_stages(Job(steps=steps), maps, 2, **{"parts": 1, "later_maps": 64} | options)


def test_a_step_with_no_reducer_joins_its_maps_into_the_parts_that_it_always_had():
    assert stages(Step(mapper=same)) == (Stage(0, 64, 1, joins=True),)
    assert stages(Step(mapper=same), maps=3, parts=4) == (Stage(0, 3, 0),)
    assert stages(Step(mapper=same), parts=None) == (Stage(0, 64, 0),)


def test_later_steps_fill_the_slots_too():
    planned = stages(
        Step(reducer=same, reducers=5), Step(mapper=same), Step(mapper=same, reducer=same)
    )
    assert planned == (Stage(0, 64, 5), Stage(1, 65, 5, joins=True), Stage(2, 65, 2))


def test_a_later_step_with_no_mapper_is_not_cut():
    assert stages(Step(reducer=same), Step(reducer=same))[1] == Stage(1, 2, 2)


def test_hooks_see_a_whole_part_where_the_user_chose_the_parts():
    numbering = Step(mapper=same, mapper_init=quiet_hook)
    assert stages(Step(reducer=same, reducers=1), numbering)[1] == Stage(1, 1, 0)
    assert stages(Step(reducer=same), numbering)[1] == Stage(1, 64, 2, joins=True)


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
    assert wants_many_maps(Job(mapper=same, **step)) == many
