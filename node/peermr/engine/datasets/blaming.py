"""Naming the operation and the item that an error is from, or skipping that item."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import chain
from typing import Any

from peermr.engine.datasets.batches import Batch, Table, is_table, lists_of
from peermr.engine.failures import is_records_fault
from peermr.engine.position import Position
from peermr.errors import InputError
from peermr.job import scopes
from peermr.job.operations.origins import Operation
from peermr.job.tracebacks import summarize
from peermr_protocol.records.attempts import SkippedRecord


class Faults:
    """One task's. `skips` is how many bad items it may leave out."""

    def __init__(self, position: Position, skips: float) -> None:
        self.position = position
        self.skips = skips
        self.skipped: list[SkippedRecord] = []
        self._named: BaseException | None = None
        self._table: Table = None
        self._offsets: Sequence[Any] | None = None

    @contextmanager
    def blaming(self, operation: Operation | None) -> Iterator[None]:
        """Name it in an error that no operation before it has been named in. None names none."""
        try:
            yield
        except (Exception, SystemExit) as error:
            self._name(operation, error)
            raise

    def blamed(self, operation: Operation | None, batches: Iterable[Batch]) -> Iterator[Batch]:
        with self.blaming(operation):
            yield from batches

    def on_error(self, operation: Operation) -> Callable[[Exception, Any], None]:
        """For the core's loops: it raises the error, or returns if the item is skipped."""
        return partial(self._fail_at, operation)

    def skip_or_raise(self, operation: Operation, error: Exception) -> None:
        """For an error that the position's record is to blame for."""
        self._name(operation, error)
        if not self.may_skip(error):
            if isinstance(error, StopIteration):  # it would end the iterator that it passed through
                raise RuntimeError("a function raised StopIteration") from error
            raise error
        offset, record = self.position.find()
        cause = summarize(error) + ("" if offset is not None else f" (record: {record})")
        self.skipped.append(SkippedRecord(self.position.path or "", offset, cause))

    def may_skip(self, error: Exception) -> bool:
        if not self.skips or not is_records_fault(error) or scopes.attempt.fault is not None:
            return False
        if len(self.skipped) >= self.skips:
            error.add_note(f"(one more bad record than --skip-bad-records {self.skips} allows)")
        return len(self.skipped) < self.skips

    def skip_unreadable(self, error: InputError) -> None:
        if not self.may_skip(error):
            raise error
        self.skipped.append(SkippedRecord(error.path or "", error.offset, summarize(error)))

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
            yield self.position.follow_items(own, rows)
            self.position.leave_record()
            start += len(rows)

    def _fail_at(self, operation: Operation, error: Exception, item: Any) -> None:
        place = self.position.pinned()
        self.position.at_item(item, self.position.offset())
        self.skip_or_raise(operation, error)
        self.position.return_to(place)

    def _name(self, operation: Operation | None, error: BaseException) -> None:
        if type(error) is RuntimeError and isinstance(error.__cause__, StopIteration):
            error = error.__cause__  # which is the one that is shown
        if error is not self._named and operation is not None:
            error.add_note(f"(in {operation.origin})")
        self._named = error
