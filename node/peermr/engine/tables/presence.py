"""A row that lacks a column has a null there. A column that all rows lack is a mistake."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import chain
from typing import TYPE_CHECKING, Any

from peermr.engine.datasets.batches import Batch, is_table
from peermr.job.operations.chain import BroadcastJoin
from peermr.job.operations.origins import Operation
from peermr.showing import show
from peermr_protocol.records.attempts import Question

if TYPE_CHECKING:
    from peermr.engine.datasets.task import DatasetTask

_FOUND = Question(answers=("found",))


def no_column(name: str, found: Collection[Any]) -> str:
    """The message for a missing column. `found` is empty if none of the others was read."""
    return f"there is no column {name!r}" + (f" among {show(list(found))}" if found else "")


def expecting_columns(
    task: "DatasetTask", operation: Operation, names: Iterable[str], batches: Iterable[Batch]
) -> Iterator[Batch]:
    """The same batches. The job fails if the stage has rows, and one of these columns in none."""
    asker = operation.number if isinstance(operation, BroadcastJoin) else type(operation).__name__
    unseen = list(names)
    example: list[Any] | None = None  # the columns of the first row

    def see(columns: Collection[Any], *, is_row: bool) -> None:
        nonlocal example
        for name in [name for name in unseen if name in columns]:
            unseen.remove(name)
            task.ask(f"{asker} has {name!a}", _FOUND)
        if is_row and example is None:
            example = list(columns)

    def while_unseen(items: Iterable[Any]) -> Iterator[Any]:
        for item in items:
            if type(item) is dict or isinstance(item, Mapping):
                see(item, is_row=True)
            yield item
            if not unseen:
                return

    for batch in batches:
        if unseen and is_table(batch):
            see(batch.schema.names, is_row=len(batch) > 0)
        elif unseen and type(batch) is list:
            for _ in while_unseen(batch):
                pass
        elif unseen:
            batch = chain(while_unseen(items := iter(batch)), items)
        yield batch
    for name in unseen if example is not None else ():
        error = f"{no_column(name, example or ())} (in {operation.origin})"
        task.ask(f"{asker} has {name!a}", Question(error))
