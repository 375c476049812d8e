"""From a job's functions to its plan, which says only what kind each of them is."""

import inspect

from peermr.job.definition import Job, is_dataset
from peermr.job.stream_job import StreamJob
from peermr.plan.needs import only_to_load
from peermr.plan.plans import Plan, StepInput, StepPlan


def plan_of(job: Job) -> Plan:
    plan = Plan(
        steps=tuple(_step_plan(job, index) for index in range(len(job.steps))),
        reducers=job.reducers,
        runs_commands=isinstance(job, StreamJob),
        has_reader=job.reader is not None,
        has_writer=job.writer is not None,
        input_format=job.input_format,
        output_format=job.output_format,
        output_compression=job.output_compression,
        output_suffix=job.output_suffix,
        output_schema=job.output_schema,
        constants=job.memory.constants,
    )
    if is_dataset(job):
        from peermr.job.operations.step_plans import with_dataset_steps

        return with_dataset_steps(plan, job)
    return plan


def _step_plan(job: Job, index: int) -> StepPlan:
    """The first step reads the files, and each other step the one before it."""
    step = job.steps[index]
    has_final = step.mapper_final is not None
    init = step.mapper_init
    hooks_yield = has_final or inspect.isgeneratorfunction(init) or inspect.isasyncgenfunction(init)
    reader = job.reader if index == 0 else None
    in_maps = step.mapper, step.batch_mapper, step.mapper_init, step.mapper_final, step.combiner
    maps_call = any(map(callable, (*in_maps, reader, step.partitioner, step.sort_values)))
    only_sorts = step.reducer is not None and not maps_call
    return StepPlan(
        inputs=(StepInput(index - 1 if index else None),),
        has_mapper=step.mapper is not None or step.batch_mapper is not None,
        has_combiner=step.combiner is not None,
        has_reducer=step.reducer is not None,
        has_map_hooks=has_final or step.mapper_init is not None,
        reducers=step.reducers,
        total_order=step.total_order,
        sorts_values=step.sort_values is not False,
        orders_by_code=callable(step.partitioner) or callable(step.sort_values),
        calls_at_once=step.calls_at_once,
        records_per_call=1 if step.batch_mapper is None else step.batch_size,
        # Shell commands such as `wc -l` and `tail -n +2` show where a task begins and ends.
        shows_its_tasks=isinstance(job, StreamJob) or (step.reducer is None and hooks_yield),
        # Whoever writes a `mapper_final` has reckoned with several maps.
        remembers_in="" if has_final else job.memory.mappers.get(index, ""),
        needs_fresh_loads=index in job.memory.steps,
        scatters=index in job.memory.scattering,
        map_needs=only_to_load(step.needs) if only_sorts else step.needs,
        reduce_needs=step.needs,
    )
