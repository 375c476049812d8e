"""`map`, `flat_map` and `filter`: a function that is called for each item."""

import sys
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain, groupby
from operator import attrgetter
from typing import TYPE_CHECKING, Any

from peermr.core.items import filtered, flattened, mapped, take_items
from peermr.core.pairs import items_in
from peermr.engine.datasets.batches import Batch, is_table, lists_of
from peermr.engine.datasets.overlapping import DatasetCall, Overlap, Yielded, needs_loop
from peermr.engine.tables.batch_file import BatchFile
from peermr.errors import InputError
from peermr.job.definition import DEFAULT_ASYNC_CONCURRENCY, is_async
from peermr.job.operations.chain import Filter, FlatMap, ItemCalls, Map

if TYPE_CHECKING:
    from peermr.engine.datasets.task import DatasetTask

_LOOPS: dict[type, Any] = {Map: mapped, FlatMap: flattened, Filter: filtered}
_HELD_BYTES = 8 << 20  # of the items that a call has yielded while it may yet fail


class ItemCaller:
    """Runs one such operation. With `keeps_tables`, a filter leaves a table a table."""

    def __init__(self, task: "DatasetTask", operation: ItemCalls, *, keeps_tables: bool) -> None:
        self._task, self._faults, self._operation = task, task.faults, operation
        self._filters = isinstance(operation, Filter)
        self._keeps_tables = keeps_tables
        self._on_error = self._faults.on_error(operation)
        self._waiting: list[DatasetCall] = []  # the call that has shown the function to be async

    def results(self, batches: Iterator[Batch]) -> Iterator[Batch]:
        operation = self._operation
        on_loop, rest = is_async(operation.function), batches
        if not on_loop and (operation.concurrency or 1) == 1:
            function = operation.function
            if self._faults.skips and isinstance(operation, FlatMap):
                function = self._all_or_none
            function, loop = self._faults.undoable(function), _LOOPS[type(operation)]

            def run(items: Iterator[Any]) -> Any:
                return loop(function, items, self._on_error, self._on_async)

            for batch in batches:
                if self._filters and is_table(batch) and (self._keeps_tables or not len(batch)):
                    from peermr.engine.datasets.filtering import filter_table

                    left = yield from filter_table(self._faults, batch, run, self._waiting)
                else:
                    left = [iter(self._faults.items_of(batch))]
                    yield run(*left)
                if self._waiting:
                    on_loop, rest = True, chain(left, batches)
                    break
            else:
                return
        yield from self._overlapped(rest, on_loop)

    def _on_async(self, item: Any, result: Any) -> None:
        self._waiting.append(self._call(item, lambda: result))

    def _all_or_none(self, item: Any) -> Any:
        """Call a `flat_map`'s function to its end, so that a skipped item leaves no results."""
        result = self._operation.function(item)
        if type(result) is list or needs_loop(result):
            return result
        items = iter(items_in(result))
        first, weight = take_items(items, sys.maxsize, _HELD_BYTES)
        if weight < _HELD_BYTES:
            return first
        file = BatchFile(self._task.workspace.scratch)
        for few in lists_of(items):
            file.add(few)
        return chain(first, chain.from_iterable(file))

    def _overlapped(self, batches: Iterable[Batch], on_loop: bool) -> Iterator[Batch]:
        """Keep several calls in flight, across batches. It yields one batch for each file."""
        most = self._operation.concurrency or DEFAULT_ASYNC_CONCURRENCY
        overlap = Overlap(self._faults, most, in_threads=not on_loop)
        self._task.cleanup.enter_context(overlap)
        function, items = (
            self._operation.function,
            chain.from_iterable(map(self._items_of, batches)),
        )
        calls = (self._call(item, partial(function, item)) for item in items)
        ended = overlap.in_order(chain(self._waiting, calls))
        for _, of_file in groupby(ended, attrgetter("spot.path")):
            yield self._items_made(of_file)

    def _items_of(self, batch: Batch) -> Iterable[Any]:
        return chain.from_iterable(_one_by_one(iter(self._faults.items_of(batch))))

    def _items_made(self, calls: Iterator[DatasetCall]) -> Iterator[Any]:
        for call in calls:
            self._faults.go_to(call.spot, call.subject)
            if call.error is None:
                yield from call.made
            else:
                self._faults.skip_or_raise(self._operation, call.error)

    def _call(self, item: Any, function: Any) -> DatasetCall:
        return DatasetCall(function, partial(self._gather, item), self._faults.here(), item)

    def _gather(self, item: Any, result: Any) -> tuple[list[Any], int]:
        if isinstance(self._operation, FlatMap):
            return take_items(iter(items_in(result)), sys.maxsize, sys.maxsize)
        if isinstance(result, Yielded):
            raise InputError("the function yields, where it must return; use `flat_map`")
        if self._filters:
            return [item] if result else [], 0
        return take_items(iter([result]), 1, 1)


def _one_by_one(items: Iterator[Any]) -> Iterator[list[Any]]:
    """A copy of each item, since a generator may change one while its call waits."""
    while one := take_items(items, 1, 1)[0]:
        yield one
