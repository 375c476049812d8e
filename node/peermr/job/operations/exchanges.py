"""The operations that need a shuffle. A step has at most one, between its maps and its reduces."""

from typing import Literal

from msgspec import Struct

from peermr.job.operations.origins import BatchFormat, Function, ItemKey, Operation

AggregateKind = Literal["sum", "min", "max", "mean", "count"]
JoinKind = Literal["inner", "left", "outer", "semi", "anti"]
RIGHT_SUFFIX = "_right"


class Grouping(Operation, frozen=True, kw_only=True):
    """A `group_by`, with what is done to each group. Its origin is that of the latter."""

    key: ItemKey
    order_by: ItemKey | None = None


class MapGroups(Grouping, frozen=True, kw_only=True):
    function: Function  # f(key, items) yields items


class CountGroups(Grouping, frozen=True, kw_only=True):
    """Items `(key, count)`."""


class ReduceGroups(Grouping, frozen=True, kw_only=True):
    """Items `(key, value)`."""

    function: Function  # f(a, b), of items and of its own results


class AggregateColumn(Struct, frozen=True):
    name: str  # in the result
    column: str | None  # None: "count" counts the rows
    kind: AggregateKind


class Aggregate(Grouping, frozen=True, kw_only=True):
    """Rows of the key's columns and these. A function's key is the column "key"."""

    columns: tuple[AggregateColumn, ...]


class MapGroupBatches(Grouping, frozen=True, kw_only=True):
    function: Function  # or a class; it gets batches that each hold many whole groups
    batch_format: BatchFormat = "list"


class Distinct(Operation, frozen=True, kw_only=True):
    key: ItemKey | None = None  # None: the item itself


class Join(Operation, frozen=True, kw_only=True):
    """A join: of merged rows if its keys are columns, and of pairs if they are functions."""

    left_key: ItemKey
    right_key: ItemKey
    how: JoinKind = "inner"
    named: tuple[tuple[str, ...], ...] = ((), ())  # each side's columns, if known without a row


class Sort(Operation, frozen=True, kw_only=True):
    key: ItemKey | None = None  # None: the item itself
    descending: bool | tuple[bool, ...] = False  # for all of the key, or for each column


class Shuffle(Operation, frozen=True, kw_only=True):
    seed: int


class Repartition(Operation, frozen=True, kw_only=True):
    """The items, dealt evenly into partitions. A single partition keeps their order."""

    partitions: int


class Partition(Operation, frozen=True, kw_only=True):
    """The rows go to the `key=value` folders of these columns. No operation comes after it."""

    columns: tuple[str, ...]


ExchangeOperation = (
    MapGroups
    | CountGroups
    | ReduceGroups
    | Aggregate
    | MapGroupBatches
    | Distinct
    | Join
    | Sort
    | Shuffle
    | Repartition
    | Partition
)


def functions_of_maps(exchange: ExchangeOperation) -> list[Function]:
    """Those of its functions that maps may call: all but one that gets whole groups."""
    of_groups = exchange.function if isinstance(exchange, MapGroups | MapGroupBatches) else None
    return [function for function in exchange.functions() if function is not of_groups]


def goes_by_place(exchange: ExchangeOperation | None) -> bool:
    """Whether an item's partition follows from its map's place among the maps."""
    if isinstance(exchange, Repartition):
        return exchange.partitions > 1
    return isinstance(exchange, Sort | Shuffle)
