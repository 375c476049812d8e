"""The ways to run a dataset, written once for `Cluster` and `AsyncCluster`.

Each is an action: a generator that yields the jobs it needs, is sent their results, and returns
the answer. So it runs nothing itself, and whoever drives it may block or await.
"""

import dataclasses
from collections.abc import Callable, Generator, Iterator, Sequence
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar, cast

from peermr.client.in_memory import tables
from peermr.client.inputs import ReadInput
from peermr.client.options import Input, RunOptions, StrPath
from peermr.client.result import Result
from peermr.dataset import arguments as check
from peermr.dataset.columns import columns_of_sources
from peermr.dataset.graph import DatasetNode
from peermr.dataset.planning import plan_steps
from peermr.errors import Refused
from peermr.job.operations.chain import ChainOperation, CountItems, Fold, Tabulate, Take, Top
from peermr.job.operations.exchanges import Partition, Repartition
from peermr.job.operations.origins import Origin
from peermr.job.operations.steps import DatasetJob, ReadSource

if TYPE_CHECKING:
    import pandas
    import pyarrow

T = TypeVar("T")

Runner = Callable[..., Any]
"""The `run` of a `Cluster` or an `AsyncCluster`."""


class DatasetOptions(RunOptions, total=False):
    """The keywords of the methods that run a dataset."""

    files: Sequence[StrPath]  # side files, as for a `Job`


class Launch(NamedTuple):
    """The arguments of one call of a `Runner`."""

    job: DatasetJob
    inputs: Sequence[Input]
    options: RunOptions

    def on(self, runner: Runner) -> Any:
        return runner(self.job, *self.inputs, **self.options)


Action = Generator[Launch, Result, T]


def launch_of(node: DatasetNode, options: RunOptions, **settings: Any) -> Launch:
    """Plan a dataset into a job and its inputs. `settings` are those of a `Job`."""
    if options.get("range") is not None:
        raise Refused("a dataset has its inputs already; use cluster.dataset(range(n))")
    # A bad record in a file that is read twice would be skipped, and counted, twice.
    steps, files = plan_steps(
        node,
        may_read_twice=not options.get("skip_bad_records"),
        incremental=bool(options.get("incremental")),
    )
    columns = columns_of_sources(steps)
    inputs = [
        dataclasses.replace(each, name=name, needed=columns[name][0], expected=columns[name][1])
        for name in files
        for each in files[name]
    ]
    of_run: Any = dict(options)
    return Launch(DatasetJob(steps, files=of_run.pop("files", ()), **settings), inputs, of_run)


def run(node: DatasetNode, options: RunOptions) -> Action[Result]:
    """Run it into a temporary output, in which the items keep their types."""
    for name in (
        "output",
        "output_format",
        "output_compression",
        "detach",
        "resume",
        "incremental",
    ):
        if options.get(name):
            raise Refused(f"`{name}` is for a dataset's write() alone")
    if node.stored is not None and not options:
        return node.stored
    return (yield launch_of(node, options))


def items_of(result: Result) -> Iterator[Any]:
    return result._values()


def collect(node: DatasetNode, options: RunOptions) -> Action[list[Any]]:
    return list(items_of((yield from run(node, options))))


def to_pandas(node: DatasetNode, options: RunOptions) -> Action["pandas.DataFrame"]:
    result = yield from run(_tabulated(node, "to_pandas"), options)
    return tables.to_pandas(result._all_batches(), of_items=True)


def to_arrow(node: DatasetNode, options: RunOptions) -> Action["pyarrow.Table"]:
    result = yield from run(_tabulated(node, "to_arrow"), options)
    return tables.to_arrow(result._all_batches(), of_items=True)


def _tabulated(node: DatasetNode, method: str) -> DatasetNode:
    """Have the tasks make the tables, if the client has pyarrow to read them."""
    if node.stored is not None or find_spec("pyarrow") is None:
        return node
    return node.then(Tabulate(origin=Origin(method)))


def cache(node: DatasetNode, origin: Origin, options: RunOptions) -> Action[DatasetNode]:
    result = yield from run(node, options)
    return DatasetNode(ReadSource(origin=origin), files=(ReadInput(result),), stored=result)


def count(node: DatasetNode, origin: Origin, options: RunOptions) -> Action[int]:
    if node.stored is not None and not options:
        return len(node.stored)
    return sum((yield from collect(node.then(CountItems(origin=origin)), options)))


def reduce(node: DatasetNode, function: object, origin: Origin, options: RunOptions) -> Action[Any]:
    fold = Fold(origin=origin, function=check.checked_function("reduce", function, "a", "b"))
    values = yield from collect(_over_all(node, fold), options)
    if not values:
        raise ValueError("reduce() of a dataset that has no items")
    return values[0]


def top(
    node: DatasetNode, n: object, key: object, origin: Origin, options: RunOptions
) -> Action[list[Any]]:
    n, key = check.checked_number("top's n", n, 0), check.checked_optional_key("top's key", key)
    return (yield from collect(_over_all(node, Top(origin=origin, count=n, key=key)), options))


def first_items(node: DatasetNode, count: int, origin: Origin) -> DatasetNode:
    return _over_all(node, Take(origin=origin, count=count))


def _over_all(node: DatasetNode, operation: ChainOperation) -> DatasetNode:
    """Run the operation in each task, and then once more on all their results, in order."""
    gathered = node.then(operation).then(Repartition(origin=operation.origin, partitions=1))
    return gathered.then(operation)


def write(
    node: DatasetNode,
    path: StrPath | None,
    partition_by: object,
    origin: Origin,
    options: dict[str, Any],
) -> Action[Result]:
    output, schema = options.pop("output", path), options.pop("output_schema", None)
    if output is None or path not in (None, output):
        raise Refused("write needs one output: a new folder, or an s3:// URL")
    if partition_by is not None:
        columns = check.checked_columns("partition_by", [partition_by])
        node = node.then(Partition(origin=origin, columns=columns))
    all_options = cast(RunOptions, options | {"output": output})
    return (yield launch_of(node, all_options, output_schema=schema))
