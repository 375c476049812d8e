"""From what users declare to the needs of each stage."""

from types import ModuleType

import pytest

import peermr
from peermr.job.as_plan import plan_of
from peermr.job.definition import job_from_module
from peermr.plan.stages import plan_stages
from peermr_protocol.records.spec import Needs

ALL = {"cpus": 2, "task_memory": "1G", "gpus": 1}
NEEDS, TO_LOAD = Needs(2, 1 << 30, 1), Needs(memory_bytes=1 << 30)


def function(key, value):
    yield key, value


def needs_by_stage(job):
    stages = plan_stages(plan_of(job), {(0, None): (0, 4)}, 2)
    return [(each.kind, each.map_needs, each.reducers and each.reduce_needs) for each in stages]


def test_only_tasks_that_call_a_function_hold_cores_and_gpus():
    both = peermr.Job(mapper=function, reducer=function, total_order=True, **ALL)
    assert needs_by_stage(both) == [("sampling", NEEDS, 0), ("step", NEEDS, NEEDS)]
    assert needs_by_stage(peermr.Job(reducer=function, **ALL)) == [("step", TO_LOAD, NEEDS)]


def test_a_jobs_needs_are_for_the_steps_that_set_none():
    steps = [peermr.Step(mapper=function), peermr.Step(mapper=function, cpus=1, gpus=0)]
    assert [step.needs for step in peermr.Job(steps=steps, **ALL).steps] == [NEEDS, TO_LOAD]


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("CPUS", 0.5, "CPUS must be a whole number from 1"),
        ("GPUS", [0, 1], "GPUS must be a whole number from 0"),
        ("GPUS", True, "GPUS must be a whole number"),
        ("TASK_MEMORY", 16, "TASK_MEMORY 16 is 16 bytes; the least is 1M"),
        ("TASK_MEMORY", "lots", "TASK_MEMORY must be a size such as"),
    ],
)
def test_a_bad_setting_is_refused_with_the_way_to_keep_the_name(name, value, cause):
    module = ModuleType("job")
    vars(module).update({"mapper": function, name: value})
    with pytest.raises(peermr.Refused, match=f"(?s){cause}.*call it `_{name}`"):
        job_from_module(module)
