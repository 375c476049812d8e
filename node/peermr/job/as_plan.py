"""From a job's functions to its plan, which says only what kind each of them is."""

import inspect

from peermr.job.definition import Job
from peermr.job.operations.chain import Chain, MapBatches, calls_at_once, is_declared_slow
from peermr.job.operations.describing import label_of
from peermr.job.operations.exchanges import (
    Aggregate,
    CountGroups,
    Distinct,
    Grouping,
    Partition,
    ReduceGroups,
    Sort,
    functions_of_maps,
)
from peermr.job.operations.origins import Operation
from peermr.job.operations.steps import DatasetInput, DatasetJob, DatasetStep
from peermr.job.stream_job import StreamJob
from peermr.plan.needs import only_to_load
from peermr.plan.plans import Plan, StepInput, StepPlan
from peermr.plan.task_counts import FILLED_SLOTS, SLOTS_FOR_TABLES
from peermr_protocol.records.spec import ONE_SLOT


def plan_of(job: Job) -> Plan:
    last = job.dataset_steps[-1].exchange if isinstance(job, DatasetJob) else None
    return Plan(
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
        partition_by=last.columns if isinstance(last, Partition) else (),
        constants=job.memory.constants,
    )


def _step_plan(job: Job, index: int) -> StepPlan:
    """But for a dataset's, the first step reads the files, and each other the one before it."""
    if isinstance(job, DatasetJob):
        return _dataset_step_plan(job.dataset_steps[index])
    step = job.steps[index]
    has_final = step.mapper_final is not None
    hooks_yield = has_final or inspect.isgeneratorfunction(step.mapper_init)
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


def _dataset_step_plan(step: DatasetStep) -> StepPlan:
    exchange = step.exchange
    links = [link for each in step.inputs for link in each.chain]
    return StepPlan(
        inputs=tuple(_dataset_input(step, each) for each in step.inputs),
        label=label_of(step),
        has_mapper=True,
        has_combiner=isinstance(exchange, CountGroups | ReduceGroups | Aggregate | Distinct),
        has_reducer=exchange is not None,
        reducers=step.reducers,
        has_quick_reduces=not _calling(step.after) and not hasattr(exchange, "function"),
        keeps_its_reducers=True,
        map_needs=step.map_needs,
        reduce_needs=step.reduce_needs,
        total_order=isinstance(exchange, Sort),
        sorts_values=isinstance(exchange, Grouping) and exchange.order_by is not None,
        calls_at_once=max(map(calls_at_once, links), default=1),
    )


def _dataset_input(step: DatasetStep, given: DatasetInput) -> StepInput:
    calling, batch_items = _calling(given.chain), 0
    if step.exchange is not None and functions_of_maps(step.exchange):
        calling.append(step.exchange)
    match calling:
        case [MapBatches(batch_size=int(size))]:
            batch_items = size
    source = given.source
    number, name = (source, None) if isinstance(source, int) else (None, source.name)
    is_on_columns = step.map_needs == ONE_SLOT and all(map(_works_on_columns, calling))
    slots = 1 if not calling else SLOTS_FOR_TABLES if is_on_columns else FILLED_SLOTS
    return StepInput(number, name, given.whole, slots, batch_items)


def _works_on_columns(operation: Operation) -> bool:
    """Whether it takes whole tables, and nothing that the user has declared says it is slow."""
    return (
        isinstance(operation, MapBatches)
        and operation.batch_format != "list"
        and operation.batch_size is None
        and not is_declared_slow(operation)
    )


def _calling(chain: Chain) -> list[Operation]:
    """Those of its operations that call a function of the user's."""
    return [link for link in chain if link.functions()]
