"""The methods that make one dataset of another. None of them runs anything."""

from collections.abc import AsyncIterable, Awaitable, Callable, Iterable, Mapping, Sequence
from typing import (
    TYPE_CHECKING,
    Any,
    Generic,
    Literal,
    NoReturn,
    Self,
    TypeVar,
    Unpack,
    cast,
    overload,
)

from peermr.dataset import arguments as check
from peermr.dataset.actions import Runner, first_items
from peermr.dataset.explaining import explain, explain_as_html
from peermr.dataset.graph import Concatenation, DatasetNode, called_here
from peermr.dataset.grouped import GroupedDataset, Key, Row
from peermr.errors import Refused
from peermr.habits import OF_A_DATASET, called_as, no_attribute
from peermr.job.operations import chain, exchanges
from peermr.job.operations.origins import BatchFormat, Operation
from peermr.plan.needs import NeedsOptions, needs_given
from peermr.showing import show
from peermr_protocol.records.spec import MAX_REDUCERS, ONE_SLOT, Needs

if TYPE_CHECKING:
    from peermr.dataset.datasets import Dataset

T_co = TypeVar("T_co", covariant=True)
U = TypeVar("U")
K = TypeVar("K")


class Transformations(Generic[T_co]):
    """What `Dataset` and `AsyncDataset` share."""

    def __init__(self, runner: Runner, node: DatasetNode) -> None:
        self._runner = runner
        self._node = node

    def _of(self, node: DatasetNode) -> "Dataset[Any]":
        """It is of this one's class. `AsyncDataset` tells type checkers so."""
        return cast("Dataset[Any]", type(self)(self._runner, node))

    def _then(self, operation: Operation, needs: Needs = ONE_SLOT) -> "Dataset[Any]":
        return self._of(self._node.then(operation, needs))

    def _calling(
        self,
        kind: type[chain.ItemCalls],
        method: str,
        function: object,
        concurrency: int | None,
        needs: NeedsOptions,
    ) -> "Dataset[Any]":
        function = check.checked_item_function(method, function)
        concurrency = check.checked_concurrency(method, concurrency, function)
        operation = kind(origin=called_here(method), function=function, concurrency=concurrency)
        return self._then(operation, needs_given(method, needs))

    def _node_of(self, method: str, other: object) -> DatasetNode:
        if not isinstance(other, Transformations):
            raise Refused(
                f"{method} takes another dataset, not {show(other)}; "
                "make one with cluster.read or cluster.dataset"
            )
        return other._node

    @overload
    def map(
        self,
        function: Callable[[T_co], Awaitable[U]],
        *,
        concurrency: int | None = None,
        **needs: Unpack[NeedsOptions],
    ) -> "Dataset[U]": ...

    @overload
    def map(
        self,
        function: Callable[[T_co], U],
        *,
        concurrency: int | None = None,
        **needs: Unpack[NeedsOptions],
    ) -> "Dataset[U]": ...

    def map(
        self,
        function: Callable[[T_co], Any],
        *,
        concurrency: int | None = None,
        **needs: Unpack[NeedsOptions],
    ) -> Any:
        """What the function returns for each item, in order.

        Each task keeps `concurrency` calls in flight: by default 32 of an async function, and
        else one. `cpus`, `task_memory` and `gpus` say what such a task holds while it runs.

        >>> cluster.dataset(["to", "be"]).map(str.upper).collect()
        ['TO', 'BE']
        """
        return self._calling(chain.Map, "map", function, concurrency, needs)

    def flat_map(
        self,
        function: Callable[[T_co], Iterable[U] | AsyncIterable[U] | Awaitable[Iterable[U]]],
        *,
        concurrency: int | None = None,
        **needs: Unpack[NeedsOptions],
    ) -> "Dataset[U]":
        """All that the function returns or yields for each item. The keywords are as for `map`.

        >>> cluster.dataset(["to be", "or"]).flat_map(str.split).collect()
        ['to', 'be', 'or']
        """
        return self._calling(chain.FlatMap, "flat_map", function, concurrency, needs)

    def filter(
        self,
        function: Callable[[T_co], object],
        *,
        concurrency: int | None = None,
        **needs: Unpack[NeedsOptions],
    ) -> Self:
        """The items for which the function is true. The keywords are as for `map`.

        >>> cluster.dataset(range(7)).filter(lambda n: n % 3 == 0).collect()
        [0, 3, 6]
        """
        return cast(Self, self._calling(chain.Filter, "filter", function, concurrency, needs))

    @called_as('map_batches(functools.partial(Model, ...), batch_format="numpy", gpus=1)')
    def map_batches(
        self,
        function: Callable[..., Any],
        batch_size: int | None = None,
        batch_format: BatchFormat = "list",
        *,
        concurrency: int | None = None,
        **needs: Unpack[NeedsOptions],
    ) -> "Dataset[Any]":
        """The items of the batches that the function returns for batches of these.

        A batch is a list, or else an "arrow", "pandas" or "polars" table, or for "numpy" a dict of
        arrays. The function may return any of them. Only a task's last batch has fewer than
        `batch_size` items. Of a class, each worker makes one instance, and calls that.
        `functools.partial(Model, "small")` gives it arguments.

        >>> cluster.dataset([1, 2]).map_batches(lambda batch: [n * 10 for n in batch]).collect()
        [10, 20]
        >>> prices = cluster.dataset([{"cents": 250}, {"cents": 90}])
        >>> prices.map_batches(lambda df: df[df.cents > 100], batch_format="pandas").collect()
        [{'cents': 250}]
        """
        function = check.checked_batch_function("map_batches", function, may_be_async=True)
        if batch_size is not None:
            batch_size = check.checked_number("batch_size", batch_size, 1, 1 << 30)
        operation = chain.MapBatches(
            origin=called_here("map_batches"),
            function=function,
            batch_size=batch_size,
            batch_format=check.checked_choice("batch_format", batch_format, BatchFormat),
            concurrency=check.checked_concurrency("map_batches", concurrency, function),
        )
        return self._then(operation, needs_given("map_batches", needs))

    def select(self, *columns: str | Sequence[str]) -> "Dataset[Row]":
        """Rows of these columns alone, in this order. No others are read, where that can be helped.

        >>> cluster.dataset([{"a": 1, "b": 2, "c": 3}]).select("c", "a").collect()
        [{'c': 3, 'a': 1}]
        """
        names = check.checked_columns("select", columns)
        return self._then(chain.Select(origin=called_here("select"), columns=names))

    @called_as('drop("a", "b")')
    def drop(self, *columns: str | Sequence[str]) -> "Dataset[Row]":
        """Rows without these columns. A row need not have them.

        >>> cluster.dataset([{"a": 1, "b": 2}]).drop("a").collect()
        [{'b': 2}]
        """
        names = check.checked_columns("drop", columns)
        return self._then(chain.DropColumns(origin=called_here("drop"), columns=names))

    @called_as('rename(old="new")')
    def rename(self, names: Mapping[str, str] | None = None, /, **more: str) -> "Dataset[Row]":
        """Rows with other names for some columns, from old to new. A row need not have them.

        >>> cluster.dataset([{"id": 1, "b": 2}]).rename(id="user").collect()
        [{'user': 1, 'b': 2}]
        """
        takes = 'rename takes old="new", or a dict from old names to new ones'
        if not isinstance(names, Mapping | None):
            raise Refused(f"{takes}, not {show(names)}")
        pairs = {**(names or {}), **more}
        if not all(isinstance(name, str) for pair in pairs.items() for name in pair):
            raise Refused(f"{takes}, not {show(pairs)}")
        check.checked_columns("rename", pairs.values())
        return self._then(chain.Rename(origin=called_here("rename"), names=pairs))

    def limit(self, count: int) -> Self:
        """The first items, as a dataset. Each task stops once it has that many.

        >>> cluster.dataset(range(100)).limit(3).collect()
        [0, 1, 2]
        """
        count = check.checked_number("limit's count", count, 0)
        return cast(Self, self._of(first_items(self._node, count, called_here("limit"))))

    def union(self, *others: "Transformations[U]") -> "Dataset[T_co | U]":
        """These items, and then those of the others. Equal ones all stay.

        >>> cluster.dataset([1, 2]).union(cluster.dataset([2, 3])).collect()
        [1, 2, 2, 3]
        """
        parents = self._node, *(self._node_of("union", other) for other in others)
        return self._of(DatasetNode(Concatenation(origin=called_here("union")), parents))

    @overload
    def group_by(
        self, key: Callable[[T_co], K], *, order_by: Key[T_co] | None = None
    ) -> GroupedDataset[K, T_co]: ...

    @overload
    def group_by(
        self, key: str | Sequence[str], *, order_by: Key[T_co] | None = None
    ) -> GroupedDataset[Any, T_co]: ...

    @called_as('group_by("a"), group_by(["a", "b"]), or for totals of all rows group_by([])')
    def group_by(self, key: Key[T_co], *second: Any, order_by: Any = None) -> Any:
        """The items in groups, by a column, a list of columns or a function.

        Keys follow the rules of a job's keys. A group's items are in input order, or by `order_by`.
        With `[]` as the key, `aggregate` gives the totals of all rows.

        >>> cluster.dataset(["to", "be", "not"]).group_by(len).count().sort().collect()
        [(2, 2), (3, 1)]
        """
        if len(second) + (order_by is not None) > 1:
            raise Refused(f"group_by takes several columns as one list: {show([key, *second])}")
        order = check.checked_optional_key("group_by's order_by", second[0] if second else order_by)
        is_empty = isinstance(key, list | tuple) and not key
        checked = () if is_empty else check.checked_key("group_by's key", key)
        return GroupedDataset(self._then, checked, order, order_is_named=not second)

    @overload
    def join(
        self,
        other: "Transformations[Any]",
        on: str | Sequence[str],
        how: exchanges.JoinKind = "inner",
        broadcast: bool = False,
    ) -> "Dataset[Row]": ...

    @overload
    def join(
        self,
        other: "Transformations[U]",
        on: tuple[Callable[[T_co], object], Callable[[U], object]],
        how: Literal["inner"] = "inner",
        broadcast: bool = False,
    ) -> "Dataset[tuple[T_co, U]]": ...

    @overload
    def join(
        self,
        other: "Transformations[U]",
        on: tuple[Callable[[T_co], object], Callable[[U], object]],
        how: Literal["left"],
        broadcast: bool = False,
    ) -> "Dataset[tuple[T_co, U | None]]": ...

    @overload
    def join(
        self,
        other: "Transformations[U]",
        on: tuple[Callable[[T_co], object], Callable[[U], object]],
        how: Literal["outer"],
    ) -> "Dataset[tuple[T_co | None, U | None]]": ...

    @overload
    def join(
        self,
        other: "Transformations[U]",
        on: tuple[Callable[[T_co], object], Callable[[U], object]],
        how: Literal["semi", "anti"],
        broadcast: bool = False,
    ) -> Self: ...

    @overload
    def join(
        self,
        other: "Transformations[Any]",
        on: Callable[[Any], object],
        how: exchanges.JoinKind = "inner",
        broadcast: bool = False,
    ) -> "Dataset[Any]": ...

    @called_as('join(other, on="id"), after a rename if the names differ, or on=(f, g) for pairs')
    def join(
        self, other: Any, on: Any, how: exchanges.JoinKind = "inner", broadcast: bool = False
    ) -> Any:
        """Each item with each of the other's that has the same key. A null key matches nothing.

        On columns it gives merged rows, where a second column of one name ends in `_right`. With
        `on=(f, g)` it gives `(left, right)`. `how` may also be "left" or "outer", which keep items
        that match nothing, or "semi" or "anti", which only choose among these. With `broadcast`,
        every map reads all of the other dataset, and this one is not shuffled.

        >>> orders = cluster.dataset([{"user": 1, "cents": 250}, {"user": 2, "cents": 90}])
        >>> orders.join(cluster.dataset([{"user": 1, "name": "Ada"}]), on="user").collect()
        [{'user': 1, 'cents': 250, 'name': 'Ada'}]
        >>> cluster.dataset(["to", "not"]).join(cluster.dataset([-3]), on=(len, abs)).collect()
        [('not', -3)]
        """
        parents = self._node, self._node_of("join", other)
        left, right = check.checked_join_keys(on)
        if str(how) == "right":
            raise Refused('for a right join, swap the two datasets and use how="left"')
        how = check.checked_choice("join's how=", how, exchanges.JoinKind)
        if check.checked_switch("join's broadcast=", broadcast) and how == "outer":
            raise Refused("an outer join cannot be broadcast: no map knows what the others matched")
        join = exchanges.Join(origin=called_here("join"), left_key=left, right_key=right, how=how)
        return self._of(DatasetNode(join, parents, broadcast=broadcast))

    @called_as('distinct(), or distinct(["a", "b"])')
    def distinct(self, key: Key[T_co] | None = None) -> Self:
        """The first of all items that are equal, or that have the same key.

        >>> cluster.dataset(["to", "be", "not", "to"]).distinct(len).sort().collect()
        ['not', 'to']
        """
        checked = check.checked_optional_key("distinct's key", key)
        return cast(
            Self, self._then(exchanges.Distinct(origin=called_here("distinct"), key=checked))
        )

    @called_as('sort("a", descending=True), or sort(["a", "b"], descending=[True, False])')
    def sort(self, key: Key[T_co] | None = None, descending: bool | Sequence[bool] = False) -> Self:
        """The items in their own order, or in that of their keys. Equal ones keep theirs.

        For a list of columns, `descending` may be a list too.

        >>> cluster.dataset(["to", "not", "be"]).sort(len, descending=True).collect()
        ['not', 'to', 'be']
        """
        checked = check.checked_optional_key("sort's key", key)
        operation = exchanges.Sort(
            origin=called_here("sort"),
            key=checked,
            descending=check.checked_directions(descending, checked),
        )
        return cast(Self, self._then(operation))

    def shuffle(self, seed: int) -> Self:
        """The items in a random order, which is the same for the same seed and input.

        >>> numbers = cluster.dataset(range(20))
        >>> numbers.shuffle(7).collect() == numbers.shuffle(7).collect() != numbers.collect()
        True
        """
        seed = check.checked_number("shuffle's seed", seed, -1 << 63, (1 << 64) - 1)
        return cast(Self, self._then(exchanges.Shuffle(origin=called_here("shuffle"), seed=seed)))

    @called_as("repartition(8)")
    def repartition(self, n: int) -> Self:
        """The items in `n` parts, each of which has one task for the functions that follow.

        >>> len(cluster.dataset(range(100)).repartition(3).write("thirds").parts)
        3
        """
        n = check.checked_number("repartition's number of parts", n, 1, MAX_REDUCERS)
        return cast(
            Self, self._then(exchanges.Repartition(origin=called_here("repartition"), partitions=n))
        )

    def explain(self) -> str:
        """The steps of the job that would make these items, as text. It reads no input.

        >>> print(cluster.dataset(["to be"]).flat_map(str.split).distinct().map(len).explain())
        step 1
          read     dataset(1 item) -> flat_map(str.split)
          shuffle  distinct()
          then     map(len)
        """
        return explain(self._node)

    def __repr__(self) -> str:
        return f"<peermr.{type(self).__name__}\n{explain(self._node, brief=True)}>"

    def _repr_html_(self) -> str:
        return explain_as_html(self._node, f"peermr.{type(self).__name__}")

    if not TYPE_CHECKING:  # a type checker must go on reporting these mistakes

        def __getattr__(self, name):
            raise no_attribute(self, name, OF_A_DATASET)

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "a dataset cannot be used inside a task; join it, or collect() it and use that list"
        )
