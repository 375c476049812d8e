"""From a job's steps to the stages that a cluster runs."""

from peermr.errors import Refused
from peermr.job.definition import Job
from peermr_protocol.records.spec import MAX_REDUCERS, Stage

# Every map reads every sample, and sampling is too brief to gain from more tasks.
_MAX_SAMPLING_TASKS = 4


def plan_stages(
    job: Job, maps: int, default_reducers: int, reducers: int | None = None
) -> tuple[Stage, ...]:
    """`reducers` is the user's `-r`.

    It overrides the job's REDUCERS, but not the number that one of several steps asks for: such a
    step (the last of a top-k, say) is right only with that number.
    """
    stages = []
    for index, step in enumerate(job.steps):
        own = step.reducers if len(job.steps) > 1 else None
        choices = (own, reducers, step.reducers, job.reducers, default_reducers)
        count = next(choice for choice in choices if choice is not None)
        if step.reducer is None:
            count = 0
        elif not 1 <= count <= MAX_REDUCERS:
            raise Refused(f"a job with a reducer needs 1 to {MAX_REDUCERS:,} reducers, not {count}")
        if step.total_order and count > 1:
            stages.append(Stage(index, min(maps, _MAX_SAMPLING_TASKS), 0, sampling=True))
        stages.append(Stage(index, maps, count))
        maps = stages[-1].parts
    return tuple(stages)
