"""The operations that need no shuffle. A task runs a chain of them, and keeps the items' order."""

from peermr.job.definition import DEFAULT_ASYNC_CONCURRENCY, is_async
from peermr.job.operations.exchanges import Join
from peermr.job.operations.origins import BatchFormat, Function, ItemKey, Operation, class_of


class ItemCalls(Operation, frozen=True, kw_only=True):
    """A function that is called for each item. It may be async."""

    function: Function
    concurrency: int | None = None  # calls in flight in a task; None is as for a mapper


class Map(ItemCalls, frozen=True, kw_only=True):
    pass


class FlatMap(ItemCalls, frozen=True, kw_only=True):
    pass


class Filter(ItemCalls, frozen=True, kw_only=True):
    shows_columns: bool = False  # it tells a later join the columns, in case it leaves no row


class MapBatches(Operation, frozen=True, kw_only=True):
    function: Function  # or a class, of which each worker makes one instance
    batch_size: int | None = None  # None: the engine chooses
    batch_format: BatchFormat = "list"
    concurrency: int | None = None


class Select(Operation, frozen=True, kw_only=True):
    """Rows of these columns alone, in this order. A missing one is an error."""

    columns: tuple[str, ...]


class DropColumns(Operation, frozen=True, kw_only=True):
    """Rows without these columns. A missing one is passed over."""

    columns: tuple[str, ...]


class Rename(Operation, frozen=True, kw_only=True):
    """Rows with new names in the same places. A missing column is no error, but a clash is."""

    names: dict[str, str]  # from old to new


class BroadcastJoin(Operation, frozen=True, kw_only=True):
    """A join of the chain's items, on the left, with all of another input. It is only in maps."""

    join: Join  # never "outer"
    right: int  # the number of one of the step's inputs, which is `whole`
    number: int = 0  # among the step's broadcast joins; the inputs of a union share one

    def functions(self) -> list[Function]:
        return self.join.functions()


class Take(Operation, frozen=True, kw_only=True):
    """The task's first items. It fails on no item that comes after them."""

    count: int
    as_rows: bool = False  # they are wanted as Python values, so no table need be made


class Tabulate(Operation, frozen=True, kw_only=True):
    """The same items, as tables where columns hold them: the client is about to make one."""


class CountItems(Operation, frozen=True, kw_only=True):
    """One item for the task: how many it had."""


class Fold(Operation, frozen=True, kw_only=True):
    """One item for the task, as `functools.reduce` makes it, or none if it had none."""

    function: Function


class Top(Operation, frozen=True, kw_only=True):
    """The task's largest items, the largest first. Equal ones keep their order."""

    count: int
    key: ItemKey | None = None


ChainOperation = (
    Map
    | FlatMap
    | Filter
    | MapBatches
    | Select
    | DropColumns
    | Rename
    | BroadcastJoin
    | Take
    | Tabulate
    | CountItems
    | Fold
    | Top
)
Chain = tuple[ChainOperation, ...]


def calls_at_once(operation: ChainOperation) -> int:
    """How many calls of its function a task has in flight."""
    if not isinstance(operation, ItemCalls | MapBatches):
        return 1
    return operation.concurrency or (
        DEFAULT_ASYNC_CONCURRENCY if is_async(operation.function) else 1
    )


def is_declared_slow(operation: ChainOperation) -> bool:
    """Whether the user marked it as slow: its calls overlap, or it is a class, like a model."""
    is_model = isinstance(operation, MapBatches) and class_of(operation.function) is not None
    return is_model or calls_at_once(operation) > 1
