"""Which code runs each operation that the chain does not run itself. It is imported when used."""

from pkgutil import resolve_name
from typing import Any

from peermr.job.operations.origins import Operation

# By the name of the operation's class. An exchange is a subclass of `Exchange`. One in a chain
# is a function of the task, the operation and an iterator of batches, and gives another iterator.
_RUN_BY = {
    "MapBatches": "peermr.engine.datasets.map_batches:map_batches",
    "Tabulate": "peermr.engine.datasets.tabulating:tabulate",
    # Groups.
    "MapGroups": "peermr.engine.groups.whole_groups:MapGroupsExchange",
    "ReduceGroups": "peermr.engine.groups.whole_groups:ReduceGroupsExchange",
    "MapGroupBatches": "peermr.engine.groups.whole_groups:GroupBatchesExchange",
    "CountGroups": "peermr.engine.groups.aggregating:CountExchange",
    "Aggregate": "peermr.engine.groups.aggregating:AggregateExchange",
    "Distinct": "peermr.engine.groups.distinct:DistinctExchange",
    # Joins and orders.
    "Join": "peermr.engine.joins.exchange:Joining",
    "BroadcastJoin": "peermr.engine.joins.broadcast:broadcast_join",
    "Sort": "peermr.engine.ordering.sorting:sorting",
    "Top": "peermr.engine.ordering.top:top",
    "Shuffle": "peermr.engine.ordering.dealing:Shuffling",
    "Repartition": "peermr.engine.ordering.dealing:Repartitioning",
    # Outputs.
    "Partition": "peermr.engine.datasets.partitioning:PartitionExchange",
}


def runner_of(operation: Operation) -> Any:
    return resolve_name(_RUN_BY[type(operation).__name__])
