"""`Dataset`: the methods that run one, and wait for it."""

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Literal, Self, TypeVar, Unpack, cast, overload

from peermr.client.options import StrPath
from peermr.client.reporting.python_caller import called_from_python
from peermr.client.result import Result
from peermr.dataset import actions, taking
from peermr.dataset.actions import DatasetOptions
from peermr.dataset.arguments import checked_number
from peermr.dataset.graph import called_here
from peermr.dataset.grouped import Key
from peermr.dataset.previews import preview
from peermr.dataset.transformations import Transformations
from peermr.habits import called_as

if TYPE_CHECKING:
    import pandas
    import pyarrow

    from peermr.client.api import JobHandle

T_co = TypeVar("T_co", covariant=True)
R = TypeVar("R")


class Dataset(Transformations[T_co]):
    """Items that a job will make when asked. It comes from `cluster.read` or `cluster.dataset`.

    A method that changes it gives a new dataset, and runs nothing. One that runs it takes the
    keywords of `Cluster.run` and the `files` of a `Job`, and raises as `run` does. Each run reads
    the input again, and uses the functions' globals as they are then.

    >>> words = cluster.dataset(["to be or", "not to be"]).flat_map(str.split)
    >>> words.group_by(str.lower).count().top(2, key=lambda pair: (pair[1], pair[0]))
    [('to', 2), ('be', 2)]
    """

    @called_from_python
    def _perform(self, action: actions.Action[R]) -> R:
        result = cast(Result, None)  # a generator is first sent None
        while True:
            try:
                launch = action.send(result)
            except StopIteration as end:
                return cast(R, end.value)
            result = launch.on(self._runner)

    def collect(self, **options: Unpack[DatasetOptions]) -> list[T_co]:
        """All the items, as a list.

        >>> cluster.dataset(["1", "two", "3"]).map(int).collect(skip_bad_records=1)
        [1, 3]
        """
        return self._perform(actions.collect(self._node, options))

    def __iter__(self) -> Iterator[T_co]:
        """Run it, and then read the stored items a few at a time.

        >>> sum(cluster.dataset(range(5)).map(abs))
        10
        """
        return actions.items_of(self.run())

    # With a `__len__` or `__getitem__` that gave advice, pandas and Arrow would no longer iterate.

    def take(self, n: int, **options: Unpack[DatasetOptions]) -> list[T_co]:
        """The first `n` items. Before any shuffle, it reads only what it needs.

        >>> cluster.dataset(range(100)).take(2)
        [0, 1]
        """
        n = checked_number("take's n", n, 0)
        return self._perform(taking.take(self._node, n, called_here("take"), options))

    def show(self, n: int = 20, **options: Unpack[DatasetOptions]) -> None:
        """Print the first `n` items. Rows are shown as a table.

        >>> cluster.dataset([{"name": "Ada", "cents": 250}, {"name": "Bo", "cents": 90}]).show()
        name   cents
        'Ada'  250
        'Bo'   90
        """
        print(preview(self.take(n, **options)))

    def to_pandas(self, **options: Unpack[DatasetOptions]) -> "pandas.DataFrame":
        """All the items as a DataFrame.

        >>> cluster.dataset([{"cents": 250}, {"cents": 90}]).to_pandas()
           cents
        0    250
        1     90
        """
        return self._perform(actions.to_pandas(self._node, options))

    def to_arrow(self, **options: Unpack[DatasetOptions]) -> "pyarrow.Table":
        """All the items as an Arrow table.

        >>> cluster.dataset([{"cents": 250}, {"cents": 90}]).to_arrow().to_pydict()
        {'cents': [250, 90]}
        """
        return self._perform(actions.to_arrow(self._node, options))

    def count(self, **options: Unpack[DatasetOptions]) -> int:
        """The number of items.

        >>> cluster.dataset(["to be", "or"]).flat_map(str.split).count()
        3
        """
        return self._perform(actions.count(self._node, called_here("count"), options))

    def reduce(
        self, function: Callable[[T_co, T_co], Any], **options: Unpack[DatasetOptions]
    ) -> T_co:
        """All the items combined into one by `function(a, b)`. ValueError if there are none.

        The function gets them in order, but in any nesting, so it must be associative.

        >>> cluster.dataset(["to", "be"]).reduce(lambda a, b: f"{a} {b}")
        'to be'
        """
        origin = called_here("reduce")
        return cast(T_co, self._perform(actions.reduce(self._node, function, origin, options)))

    def top(
        self, n: int, key: Key[T_co] | None = None, **options: Unpack[DatasetOptions]
    ) -> list[T_co]:
        """The `n` largest items, or those with the largest keys. The largest comes first.

        >>> cluster.dataset([3, -9, 5]).top(2, key=abs)
        [-9, 5]
        """
        return self._perform(actions.top(self._node, n, key, called_here("top"), options))

    def cache(self, **options: Unpack[DatasetOptions]) -> Self:
        """Run it now, and give a dataset of the stored items.

        They lie in this machine's temp folder until no dataset is left that uses them.

        >>> squares = cluster.dataset(range(4)).map(lambda n: n * n).cache()
        >>> squares.count(), squares.reduce(max)
        (4, 9)
        """
        node = self._perform(actions.cache(self._node, called_here("cache"), options))
        return type(self)(self._runner, node)

    def run(self, **options: Unpack[DatasetOptions]) -> Result:
        """Run it, for its counters, skipped records or effects. The pairs are `(None, item)`.

        >>> cluster.dataset(["to", "be"]).map(lambda word: peermr.count("words")).run().counters
        {'words': 2}
        """
        return self._perform(actions.run(self._node, options))

    @overload
    def write(
        self,
        path: StrPath | None = None,
        /,
        partition_by: str | Sequence[str] | None = None,
        *,
        output_schema: Any = None,
        detach: Literal[False] = False,
        **options: Unpack[DatasetOptions],
    ) -> Result: ...

    @overload
    def write(
        self,
        path: StrPath | None = None,
        /,
        partition_by: str | Sequence[str] | None = None,
        *,
        output_schema: Any = None,
        detach: Literal[True],
        **options: Unpack[DatasetOptions],
    ) -> "JobHandle": ...

    @called_as('write("out.parquet", partition_by="day", overwrite=True)')
    def write(
        self,
        path: StrPath | None = None,
        /,
        partition_by: str | Sequence[str] | None = None,
        **options: Any,
    ) -> "Result | JobHandle":
        """Write the items to a new folder or an s3:// URL, in the format that its name ends in.

        `partition_by` names the columns that become `key=value` folders. `output_schema` is as in
        a `Job`. With `detach`, a `JobHandle` comes back as soon as the nodes have the job.

        >>> rows = cluster.dataset([{"day": "mon", "cents": 250}, {"day": "tue", "cents": 90}])
        >>> rows.write("sales.parquet", partition_by="day").folders
        ['day=mon', 'day=tue']
        """
        origin = called_here("write")
        return self._perform(actions.write(self._node, path, partition_by, origin, options))
