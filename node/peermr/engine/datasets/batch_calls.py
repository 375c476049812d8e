"""Calling the function of a `map_batches`, which may be a class."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from peermr.core.items import take_items
from peermr.engine.datasets.batches import Batch, is_table
from peermr.engine.datasets.formats.given import ColumnsBefore, Piece, check_libraries, given_as
from peermr.engine.datasets.formats.returned import batches_in
from peermr.engine.datasets.overlapping import Overlap, needs_loop
from peermr.engine.lifetimes.per_worker import per_worker
from peermr.job.definition import Job, is_async
from peermr.job.operations.chain import MapBatches
from peermr.job.operations.exchanges import MapGroupBatches
from peermr.job.operations.origins import Function, class_of

if TYPE_CHECKING:
    from peermr.engine.datasets.task import DatasetTask

# For each load of a job, by the id of its class. To find one anew takes a digest of the class.
_instances: WeakKeyDictionary[Job, dict[int, Any]] = WeakKeyDictionary()


class BatchFunction:
    """The function of a `map_batches`. Of a class, it calls the worker's one instance."""

    def __init__(self, task: "DatasetTask", operation: MapBatches | MapGroupBatches) -> None:
        check_libraries(operation.batch_format)
        self._task = task
        self._format = operation.batch_format
        self.has_awaited = False
        self.function = self._instance_or(operation.function)

    def call(self, *pieces: Piece) -> Iterator[Batch]:
        """What the function makes of one batch, which is these lists and tables together."""
        result, before = self.start(pieces)
        if needs_loop(result):
            self.has_awaited = True
            return iter(self._on_loop(lambda: result, partial(gathered, before)))
        return batches_in(result, before)

    def start(self, pieces: Sequence[Piece]) -> tuple[Any, ColumnsBefore]:
        """Call the function. It gives the raw result, and the columns that went in."""
        if self._task.faults.skips:  # they may be given again, and must then be as they were
            pieces = [p if is_table(p) else take_items(iter(p), len(p), 1 << 62)[0] for p in pieces]
        given, before = given_as(self._format, pieces)
        return self.function(given), before

    def _instance_or(self, function: Function) -> Function:
        if (kind := class_of(function)) is None:
            return function
        bound = function if isinstance(function, partial) else partial(kind)
        made = _instances.setdefault(self._task.job, {})
        if id(function) not in made:
            make = partial(_maker_of(kind), *bound.args, **bound.keywords)
            with self._task.faults.elsewhere():
                self._task.position.enter(None)
                # An async class may make a client's session, which needs the loop.
                on_loop = is_async(kind.__call__)
                made[id(function)] = self._on_loop(make, _alone)[0] if on_loop else make()
        return made[id(function)]  # type: ignore[no-any-return]

    def _on_loop(self, function: Callable[[], Any], gather: Callable[[Any], Any]) -> list[Any]:
        with Overlap(self._task.faults, 1, in_threads=False) as overlap:
            return overlap.run(function, gather)


def gathered(before: ColumnsBefore, result: Any) -> tuple[list[Batch], int]:
    """All the batches in a result, and about their bytes."""
    batches = list(batches_in(result, before))
    sizes = (b.nbytes if is_table(b) else take_items(iter(b), 1, 1)[1] * len(b) for b in batches)
    return batches, sum(sizes)


def _alone(result: Any) -> tuple[list[Any], int]:
    return [result], 0


def _maker_of(kind: type) -> Function:
    """A `per_worker` maker of instances. Under the class's name, it replaces older versions."""

    def make(*arguments: Any, **keywords: Any) -> Any:
        return kind(*arguments, **keywords)

    make.__module__, make.__qualname__ = kind.__module__, kind.__qualname__
    return per_worker(make)
