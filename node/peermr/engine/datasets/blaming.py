"""Naming the operation and the item that an error is from, or skipping that item."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

from peermr.engine.datasets.batches import Batch, Table, is_table, lists_of
from peermr.engine.failures import is_records_fault
from peermr.engine.position import Position
from peermr.engine.side_outputs.skipped_files import SkippedFiles
from peermr.engine.side_outputs.skipped_records import SkipList
from peermr.job import scopes, task_info
from peermr.job.operations.origins import Operation
from peermr.job.scopes import CallScope
from peermr.job.task_info import TaskInfo
from peermr_protocol.records.attempts import SkippedRecord

_NO_ITEM: Any = object()
_IS_NAMED = "_peermr_has_named_it"


class Spot(NamedTuple):
    """Where an item is from: its file, and what `peermr.task()` says there."""

    path: str | None
    info: TaskInfo
    offsets: Sequence[Any] | None = None
    number: int = 0  # of its own among them

    @property
    def offset(self) -> int | None:
        is_known = self.offsets is not None and self.number < len(self.offsets)
        return self.offsets[self.number] if self.offsets is not None and is_known else None

    def after(self, items: int) -> "Spot":
        return self._replace(number=self.number + items)


class Faults:
    """Handles one task's errors: it names their operation and item, or skips that item."""

    def __init__(self, position: Position, skipped: SkipList) -> None:
        self.position, self.skipped = position, skipped
        self.skips = bool(skipped.limit)
        self._attempt = scopes.attempt
        self._files: SkippedFiles | None = None
        self._skipped_by: dict[int, Operation] = {}  # by the record's number
        self._table: Table = None
        self._offsets: Sequence[Any] | None = None

    def __enter__(self) -> None:
        self._files = SkippedFiles(self._attempt.output_dir) if self.skips else None

    def __exit__(self, *_: object) -> None:
        if self._files is not None:
            self._files.close()

    @contextmanager
    def blaming(self, operation: Operation | None) -> Iterator[None]:
        """Add the operation to an error's message, unless it has one. With None, it gets none."""
        try:
            yield
        except (Exception, SystemExit) as error:
            self._name(operation, error)
            raise

    def blamed(self, operation: Operation | None, batches: Iterable[Batch]) -> Iterator[Batch]:
        with self.blaming(operation):
            yield from batches

    def on_error(self, operation: Operation) -> Callable[[Exception, Any], None]:
        """The core's callback for an error at an item. It raises, unless the item is skipped."""
        return partial(self._fail_at, operation)

    def skip_or_raise(self, operation: Operation, error: Exception) -> None:
        """Skip the item at the task's position, or raise its error."""
        self._name(operation, error)
        if self.is_skippable(error) and self.skipped.has_room_for(error):
            self._skipped_by[len(self.skipped.records)] = operation
            self.skipped.skip_current(error)
        elif isinstance(error, StopIteration):  # it would end the iterator that it passed through
            raise RuntimeError("a function raised StopIteration") from error
        else:
            raise error

    def skipped_in_order(self, operations: Iterable[Operation]) -> tuple[SkippedRecord, ...]:
        """The skipped items, in an order that does not depend on timing.

        Each operation meets its own in order. With calls in flight, how far it runs ahead of the
        next one varies, so they are then listed by operation.
        """
        records = self.skipped.records
        if not self.position.has_calls_in_flight:
            return tuple(records)
        ranks = {id(operation): rank for rank, operation in enumerate(operations)}
        rank_of = {number: ranks.get(id(by), -1) for number, by in self._skipped_by.items()}
        return tuple(
            records[n] for n in sorted(range(len(records)), key=lambda n: rank_of.get(n, -1))
        )

    def is_skippable(self, error: Exception) -> bool:
        may_be = self.skips and isinstance(error, Exception)  # `sys.exit` is no item's fault
        return may_be and is_records_fault(error) and self._attempt.fault is None

    def undoable(self, function: Callable[[Any], Any]) -> Callable[[Any], Any]:
        """Wrap a function, so that a call whose item is skipped leaves no count, emit or file."""
        if (files := self._files) is None:
            return function
        attempt, scope = self._attempt, CallScope(self._attempt, None)

        def call(item: Any) -> Any:
            nonlocal scope
            if task_info.output_dir_is_known:
                files.begin_only_call()
            # A new scope for each item would take as long as a quick function does.
            own, outer, attempt.only_call = scope, attempt.only_call, scope
            try:
                result = function(item)
            except Exception as error:
                own.is_bound = True
                self.drop(own, error, was_alone=True)
                raise
            finally:
                attempt.only_call = outer
                if own.is_bound:
                    own.close()
                    scope = CallScope(attempt, None)
            if own.counters or own.deferred:
                own.keep()
            return result

        return call

    def drop(self, call: CallScope, error: Exception, *, was_alone: bool) -> None:
        """Remove the files of a call that has failed, if its item may be skipped."""
        if self._files is not None and self.is_skippable(error):
            try:
                self._files.remove(call, error, was_alone=was_alone)
            except Exception as refusal:
                self._attempt.fail(refusal)

    def here(self, offsets: Sequence[Any] | None = None) -> Spot:
        """The spot of the last item. Given a table's `offsets`, that of its first row."""
        offsets = [self.position.offset()] if offsets is None else offsets
        return Spot(self.position.path, self._attempt.info, offsets)

    def go_to(self, spot: Spot, item: Any = _NO_ITEM) -> None:
        """Make `peermr.task()` and the next error name this spot and item."""
        self._attempt.info = self._attempt.shared_info = spot.info
        self.position.return_to((spot.path, False, None))
        if item is not _NO_ITEM:
            self.position.follow(lambda: (spot.offset, "", item))

    @contextmanager
    def elsewhere(self) -> Iterator[None]:
        """Come back to the current place afterwards, unless there is an error."""
        place, info = self.position.pinned(), self._attempt.info
        yield
        self.position.return_to(place)
        self._attempt.info = self._attempt.shared_info = info

    def place_table(self, table: Table, offsets: Sequence[Any] | None) -> None:
        """Say where in the current file the rows of the table that is on its way lie."""
        self._table, self._offsets = table, offsets

    def offsets_of(self, table: Table) -> Sequence[Any] | None:
        return self._offsets if table is self._table else None

    def items_of(self, batch: Batch) -> Iterable[Any]:
        """As `rows_of`, with the position following a table's rows."""
        return chain.from_iterable(self._followed(batch)) if is_table(batch) else batch

    def _followed(self, table: Table) -> Iterator[Iterator[Any]]:
        offsets, start = self.offsets_of(table), 0
        for rows in lists_of(table):
            own = None if offsets is None else offsets[start : start + len(rows)]
            rest, start = self.position.follow_items(own, rows), start + len(rows)
            self.position.gauge.follow_slice(rest, start, len(table))
            yield rest
            self.position.leave_record()

    def _fail_at(self, operation: Operation, error: Exception, item: Any) -> None:
        with self.elsewhere():
            self.go_to(self.here(), item)
            self.skip_or_raise(operation, error)

    def _name(self, operation: Operation | None, error: BaseException) -> None:
        if type(error) is RuntimeError and isinstance(error.__cause__, StopIteration):
            error = error.__cause__  # which is the one that is shown
        if operation is not None and _IS_NAMED not in vars(error):
            error.add_note(f"(in {operation.origin})")
        vars(error)[_IS_NAMED] = True
