"""From a job's steps to the stages that a cluster runs."""

import inspect

from peermr.errors import Refused
from peermr.job.definition import Job, Step
from peermr.job.stream_job import StreamJob
from peermr_protocol.records.spec import MAX_MAPS, MAX_REDUCERS, Stage

# Every map reads every sample, and a sample grows with the number of reducers.
_MIN_SAMPLING_TASKS = 4
_MAX_SAMPLING_TASKS = 16


def wants_many_maps(job: Job) -> bool:
    """Whether a small input may be cut finely for this job, to fill the slots.

    Shell commands such as `wc -l` and `tail -n +2` show where a task begins and ends.
    """
    first = job.steps[0]
    if isinstance(job, StreamJob) or _shows_its_tasks(first):
        return False
    return bool(job.reader or first.mapper or first.batch_mapper)


def plan_stages(
    job: Job,
    maps: int,
    default_reducers: int,
    reducers: int | None = None,
    *,
    parts: int | None = None,
    later_maps: int = 1,
) -> tuple[Stage, ...]:
    """`reducers` is the user's `-r`.

    It overrides the job's REDUCERS, but not the number that one of several steps asks for: such a
    step (the last of a top-k, say) is right only with that number.

    A first step with no reducer joins its maps into `parts` parts. A later step cuts each part of
    the step before it equally, so that it has at least `later_maps` maps.
    """
    stages = []
    inputs, parts_are_chosen = maps, False
    for index, step in enumerate(job.steps):
        if index:
            # Hooks may count on seeing a whole part, where the user has chosen the parts.
            keeps_parts = parts_are_chosen and (step.mapper_init or step.mapper_final)
            shares = min(-(-later_maps // inputs), MAX_MAPS // inputs)
            may_be_slow = step.mapper or step.batch_mapper
            is_cut = may_be_slow and not keeps_parts and not _shows_its_tasks(step)
            maps = inputs * shares if is_cut else inputs
        if step.reducer is None:
            count = inputs if index else min(parts or maps, maps)
            joins = count < maps and count <= MAX_REDUCERS
            maps = maps if joins else inputs
            stages.append(Stage(index, maps, count if joins else 0, joins=joins))
        else:
            own = step.reducers if len(job.steps) > 1 else None
            choices = (own, reducers, step.reducers, job.reducers)
            count = next((choice for choice in choices if choice is not None), default_reducers)
            parts_are_chosen = any(choice is not None for choice in choices)
            if not 1 <= count <= MAX_REDUCERS:
                raise Refused(
                    f"a job with a reducer needs 1 to {MAX_REDUCERS:,} reducers, not {count}"
                )
            if step.total_order and count > 1:
                tasks = min(max(count // 4, _MIN_SAMPLING_TASKS), _MAX_SAMPLING_TASKS, inputs)
                stages.append(Stage(index, tasks, 0, sampling=True))
            stages.append(Stage(index, maps, count))
        inputs = stages[-1].parts
    return tuple(stages)


def _shows_its_tasks(step: Step) -> bool:
    """Whether the step's output may hold a header or a total for each of its maps."""
    hooks_yield = step.mapper_final is not None or inspect.isgeneratorfunction(step.mapper_init)
    return step.reducer is None and hooks_yield
