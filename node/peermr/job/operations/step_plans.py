"""From a dataset's steps to their plans, which say only what kind each of them is."""

from msgspec.structs import replace

from peermr.job.operations.chain import (
    Chain,
    DropColumns,
    FlatMap,
    Map,
    MapBatches,
    Rename,
    Select,
    Take,
    calls_at_once,
    is_declared_slow,
)
from peermr.job.operations.describing import label_of
from peermr.job.operations.exchanges import (
    Aggregate,
    CountGroups,
    Distinct,
    Grouping,
    MapGroupBatches,
    MapGroups,
    Partition,
    ReduceGroups,
    Sort,
    functions_of_maps,
    goes_by_place,
)
from peermr.job.operations.origins import Operation
from peermr.job.operations.steps import DatasetInput, DatasetJob, DatasetStep
from peermr.plan.plans import Plan, StepInput, StepPlan
from peermr.plan.task_counts import FILLED_SLOTS, SLOTS_FOR_TABLES
from peermr_protocol.records.spec import ONE_SLOT

_FEW_ITEMS = 1000
_GROUP_REDUCERS = 8  # a function of whole groups may be slow, as one that fits a model to each is


def with_dataset_steps(plan: Plan, job: DatasetJob) -> Plan:
    """The plan with the dataset's steps in place of its stand-ins."""
    last = job.dataset_steps[-1].exchange
    return replace(
        plan,
        steps=tuple(map(_step_plan, job.dataset_steps)),
        partition_by=last.columns if isinstance(last, Partition) else (),
    )


def _step_plan(step: DatasetStep) -> StepPlan:
    exchange = step.exchange
    operations = [operation for each in step.inputs for operation in each.chain]
    return StepPlan(
        inputs=tuple(_step_input(step, each) for each in step.inputs),
        label=label_of(step),
        runs_users_code=any(operation.functions() for operation in step.operations()),
        has_mapper=True,
        has_combiner=isinstance(exchange, CountGroups | ReduceGroups | Aggregate | Distinct),
        has_reducer=exchange is not None,
        reducers=step.reducers,
        has_quick_reduces=not _calling(step.after) and not hasattr(exchange, "function"),
        least_reducers=_GROUP_REDUCERS if isinstance(exchange, MapGroups | MapGroupBatches) else 1,
        keeps_its_reducers=True,
        only_gathers=isinstance(exchange, Partition),
        sends_tables=exchange is not None,
        sends_by_place=goes_by_place(exchange),
        map_needs=step.map_needs,
        reduce_needs=step.reduce_needs,
        total_order=isinstance(exchange, Sort),
        sorts_values=isinstance(exchange, Grouping) and exchange.order_by is not None,
        calls_at_once=max(map(calls_at_once, operations), default=1),
    )


def _step_input(step: DatasetStep, given: DatasetInput) -> StepInput:
    calling = _calling(given.chain)
    if step.exchange is not None and functions_of_maps(step.exchange):
        calling.append(step.exchange)
    # After either of these, nobody knows how many items there are.
    first = next((each for each in given.chain if isinstance(each, FlatMap | MapBatches)), None)
    batch_items = (isinstance(first, MapBatches) and first.batch_size) or 0
    source = given.source
    known_items = None if isinstance(source, int) else source.known_items
    number, name = (source, None) if isinstance(source, int) else (None, source.name)
    is_on_columns = step.map_needs == ONE_SLOT and all(map(_works_on_columns, calling))
    slots = 1 if not calling else SLOTS_FOR_TABLES if is_on_columns else FILLED_SLOTS
    return StepInput(
        number, name, given.whole, slots, batch_items, known_items, _needs_few(given.chain)
    )


def _needs_few(chain: Chain) -> bool:
    """Whether it has a small limit, and nothing before that which may leave items out."""
    first = next((e for e in chain if not isinstance(e, Map | Select | DropColumns | Rename)), None)
    return isinstance(first, Take) and first.count <= _FEW_ITEMS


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
    return [operation for operation in chain if operation.functions()]
