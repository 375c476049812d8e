"""Running a step's mapper over a task's inputs, and skipping the records that it fails on."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from peermr.engine.extras import emitting
from peermr.engine.failures import is_records_fault
from peermr.engine.position import Position
from peermr.engine.sort import Collector, as_pair
from peermr.errors import InputError
from peermr.job import task_context
from peermr.job.definition import Step
from peermr.job.tracebacks import summarize
from peermr_protocol.records.attempts import SkippedRecord

Arguments = tuple[Any, Any]


class Mapper:
    """`skips` is how many bad records the task may leave out."""

    def __init__(
        self, step: Step, collector: Collector, position: Position, skips: float, scratch: Path
    ) -> None:
        self._step = step
        self._collector = collector
        self._position = position
        self._skips = skips
        self._scratch = scratch
        self.skipped: list[SkippedRecord] = []
        self.records = 0

    def map_batch(self, keys: Sequence[Any], values: Sequence[Any]) -> None:
        self.records += len(values)
        if (batch_mapper := self._step.batch_mapper) is None:
            self._map_each(self._position.follow_records(keys, list(values)))
            return
        size = self._step.batch_size
        for start in range(0, len(values), size):
            end = start + size
            self._map_together(batch_mapper, list(keys[start:end]), list(values[start:end]))

    def map_stream(self, pairs: Iterable[Any]) -> None:
        """Map what the user's reader yields. It is not read ahead, as its records may be huge."""
        records = self._counted(pairs)
        if self._step.batch_mapper is None:
            self._map_each(records)
            return
        while batch := list(islice(records, self._step.batch_size)):
            keys, values = [key for key, _ in batch], [value for _, value in batch]
            self._map_together(self._step.batch_mapper, keys, values)
            self._position.leave_record()

    def run_hook(self, hook: Callable[[], Any]) -> None:
        self._collector.feed(hook())

    def in_turn(self, action: Callable[[], None]) -> None:
        """Do this once the records so far have been mapped. Only slow calls make that later."""
        action()

    def finish(self) -> None:
        """Wait until the records so far have been mapped."""

    def close(self) -> None:
        """Give up the calls that are in flight."""

    def skip_unreadable(self, error: InputError) -> None:
        if len(self.skipped) >= self._skips:
            raise self._noted(error)
        self.skipped.append(SkippedRecord(error.path or "", error.offset, summarize(error)))

    def _counted(self, pairs: Iterable[Any]) -> Iterator[Arguments]:
        for pair in self._until_the_reader_fails(pairs):
            record = as_pair(pair)
            self.records += 1
            self._position.at_record(record)
            yield record
            self._position.leave_record()

    def _until_the_reader_fails(self, pairs: Iterable[Any]) -> Iterator[Any]:
        """The rest of such a file counts as one bad record."""
        before = self.records
        try:
            yield from pairs
        except Exception as error:
            if not is_records_fault(error):
                raise
            if len(self.skipped) >= self._skips:
                self._noted(error)
                raise
            cause = f"the reader failed: {summarize(error)}"
            if kept := self.records - before:
                cause += f" (records that it had read, and that are kept: {kept:,})"
            self.skipped.append(SkippedRecord(self._position.path or "", None, cause))

    def _map_each(self, records: Iterator[Arguments]) -> None:
        mapper = self._step.mapper
        if not self._skips:
            if mapper is None:
                self._collector.feed(records)
            else:
                self._collector.map(mapper, records)
            return
        for record in records:
            if (error := self._attempt(mapper or _identity, record)) is not None:
                self._skip(error)

    def _map_together(
        self, batch_mapper: Callable[..., Any], keys: list[Any], values: list[Any]
    ) -> None:
        self._position.at_batch(keys[0], values[0], len(keys))
        if not self._skips:
            self._collector.feed(batch_mapper(keys, values))
        elif self._attempt(batch_mapper, (keys.copy(), values.copy())) is not None:
            self._map_one_by_one(batch_mapper, keys, values)

    def _map_one_by_one(
        self, batch_mapper: Callable[..., Any], keys: list[Any], values: list[Any]
    ) -> None:
        for key, value in self._position.follow_records(keys, values):
            if (error := self._attempt(batch_mapper, ([key], [value]))) is not None:
                self._skip(error)

    def _attempt(self, function: Callable[..., Any], call: tuple[Any, ...]) -> Exception | None:
        """Collect all of a call's pairs, emits and counts, or none of them and return its error."""
        collector = self._collector
        collector.begin(self._scratch)
        emitting.hold_back()
        counts: dict[str, int | float] = {}
        outer_counts = task_context.count_into(counts)
        try:
            collector.feed(function(*call))
        except Exception as error:
            collector.rollback()
            emitting.release(keep=False)
            if not is_records_fault(error):
                raise
            return error
        finally:
            task_context.count_into(outer_counts)
        for name, amount in counts.items():
            task_context.count(name, amount)
        emitting.release(keep=True)
        collector.commit()
        return None

    def _skip(self, error: Exception) -> None:
        if len(self.skipped) >= self._skips:
            raise self._noted(error)
        offset, record = self._position.find()
        cause = summarize(error) + ("" if offset is not None else f" (record: {record})")
        self.skipped.append(SkippedRecord(self._position.path or "", offset, cause))

    def _noted(self, error: Exception) -> Exception:
        if self._skips:
            error.add_note(f"(one more bad record than --skip-bad-records {self._skips} allows)")
        return error


def _identity(key: Any, value: Any) -> list[Arguments]:
    return [(key, value)]
