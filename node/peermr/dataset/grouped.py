"""What `group_by` gives, and the types that it shares with a dataset's other methods."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeVar, Unpack

from peermr.dataset import arguments as check
from peermr.dataset.graph import called_here
from peermr.errors import Refused
from peermr.habits import OF_GROUPS, called_as, no_attribute
from peermr.job.operations import exchanges
from peermr.job.operations.origins import BatchFormat, ItemKey
from peermr.plan.needs import NeedsOptions, needs_given
from peermr_protocol.records.spec import ONE_SLOT, Needs

if TYPE_CHECKING:
    from peermr.dataset.datasets import Dataset

T = TypeVar("T")
U = TypeVar("U")
K_co = TypeVar("K_co", covariant=True)
T_co = TypeVar("T_co", covariant=True)

Row = dict[str, Any]
Key = str | Sequence[str] | Callable[[T], Any]
Aggregation = tuple[str | None, exchanges.AggregateKind] | Literal["count"]

_METHODS = "map_groups, count, reduce, aggregate or map_batches"


class GroupedDataset(Generic[K_co, T_co]):
    """A dataset's items in groups. Each method says what becomes of a group, and gives a dataset.

    The groups come in no order that you can rely on, though in the same one on every run.
    """

    def __init__(
        self, then: Callable[..., Any], key: ItemKey, order_by: ItemKey | None, order_is_named: bool
    ) -> None:
        self._then = then
        self._key = key
        self._order_by = order_by
        self._order_is_named = order_is_named

    def __repr__(self) -> str:
        return f"<peermr.GroupedDataset: go on with {_METHODS}>"

    if not TYPE_CHECKING:  # a type checker must go on reporting these mistakes

        def __getattr__(self, name):
            raise no_attribute(self, name, OF_GROUPS, f"{_METHODS} first")

        def __getitem__(self, index):
            raise TypeError(f"groups are no dataset yet; use {_METHODS} first")

    def _made(
        self, kind: type[exchanges.Grouping], method: str, needs: Needs = ONE_SLOT, **fields: Any
    ) -> "Dataset[Any]":
        fields = {"key": self._key, "order_by": self._order_by} | fields
        if fields["order_by"] != self._order_by and not self._order_is_named:
            raise Refused(
                f"group_by's second argument is order_by, which {method} has no use for; "
                'to group by several columns, write group_by(["a", "b"])'
            )
        if self._key == () and kind is not exchanges.Aggregate:
            raise Refused(f"only aggregate may follow group_by([]), and {method} needs a key")
        made: Dataset[Any] = self._then(kind(origin=called_here(method), **fields), needs)
        return made

    @called_as('map_groups(f) for f(key, items), or map_batches(f, batch_format="pandas")')
    def map_groups(
        self,
        function: Callable[[K_co, Iterator[T_co]], Iterable[U]],
        **needs: Unpack[NeedsOptions],
    ) -> "Dataset[U]":
        """All that `function(key, items)` yields. `items` is an iterator, so a group need not fit.

        >>> words = cluster.dataset(["to", "be", "not"]).group_by(len, order_by=str.lower)
        >>> words.map_groups(lambda length, items: ["+".join(items)]).sort().collect()
        ['be+to', 'not']
        """
        checked = check.checked_function("map_groups", function, "key", "items")
        needed = needs_given("map_groups", needs)
        return self._made(exchanges.MapGroups, "map_groups", needed, function=checked)

    def count(self) -> "Dataset[tuple[K_co, int]]":
        """`(key, number of items)` for each group.

        >>> cluster.dataset([{"user": 1}, {"user": 1}]).group_by("user").count().collect()
        [(1, 2)]
        """
        return self._made(exchanges.CountGroups, "count", order_by=None)

    def reduce(self, function: Callable[[T_co, T_co], Any]) -> "Dataset[tuple[K_co, T_co]]":
        """`(key, value)` for each group, whose items `function(a, b)` combines into one.

        The function also gets its own results, in any nesting, so it must be associative.

        >>> cluster.dataset(range(6)).group_by(lambda n: n % 2).reduce(max).sort().collect()
        [(0, 4), (1, 5)]
        """
        checked = check.checked_function("reduce", function, "a", "b")
        return self._made(exchanges.ReduceGroups, "reduce", function=checked)

    @called_as('aggregate(total=("cents", "sum"), rows="count")')
    def aggregate(self, /, **columns: Aggregation) -> "Dataset[Row]":
        """A row for each group, of the key's columns and these. A function's key is "key".

        Each keyword names a column and one of "sum", "min", "max", "mean" and "count", which pass
        over nulls as SQL does. "count" alone counts the rows.

        >>> orders = cluster.dataset([{"user": 1, "cents": 250}, {"user": 1, "cents": None}])
        >>> orders.group_by("user").aggregate(total=("cents", "sum"), orders="count").collect()
        [{'user': 1, 'total': 250, 'orders': 2}]
        """
        checked = check.checked_aggregates(self._key, columns)
        return self._made(exchanges.Aggregate, "aggregate", columns=checked, order_by=None)

    def map_batches(
        self,
        function: Callable[..., Any],
        batch_format: BatchFormat = "list",
        **needs: Unpack[NeedsOptions],
    ) -> "Dataset[Any]":
        """Like a dataset's `map_batches`, but each batch holds many whole groups.

        >>> orders = cluster.dataset([{"user": 1, "cents": 250}, {"user": 1, "cents": 90}])
        >>> def medians(frame):
        ...     return frame.groupby("user", as_index=False).median()
        >>> orders.group_by("user").map_batches(medians, batch_format="pandas").collect()
        [{'user': 1, 'cents': 170.0}]
        """
        return self._made(
            exchanges.MapGroupBatches,
            "map_batches",
            needs_given("map_batches", needs),
            function=check.checked_batch_function("map_batches", function),
            batch_format=check.checked_choice("batch_format", batch_format, BatchFormat),
        )
