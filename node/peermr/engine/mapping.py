"""Running a step's mapper over a task's inputs, and skipping the records that it fails on."""

import pickle
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import IO, Any

from peermr.engine.failures import is_records_fault
from peermr.engine.position import Position
from peermr.engine.sort.collector import (
    BATCH_BYTES,
    BATCH_PAIRS,
    Collector,
    as_pair,
    as_pairs,
    yields_of,
)
from peermr.engine.sort.pairs import Pairs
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

    def skip_unreadable(self, error: InputError) -> None:
        if len(self.skipped) >= self._skips:
            raise self._noted(error)
        self.skipped.append(SkippedRecord(error.path or "", error.offset, summarize(error)))

    def _counted(self, pairs: Iterable[Any]) -> Iterator[Arguments]:
        for pair in pairs:
            record = as_pair(pair)
            self.records += 1
            self._position.at_record(record)
            yield record
            self._position.leave_record()

    def _map_each(self, records: Iterator[Arguments]) -> None:
        mapper = self._step.mapper
        if not self._skips:
            self._collector.feed(records if mapper is None else yields_of(mapper, records))
            return
        for record in records:
            if (error := self._attempt(mapper or _identity, record)) is not None:
                self._skip(error)

    def _map_together(
        self, batch_mapper: Callable[..., Any], keys: list[Any], values: list[Any]
    ) -> None:
        self._position.at_batch(keys[0], values[0], len(keys))
        if not self._skips:
            self._collector.feed(as_pairs(batch_mapper(keys, values)))
        elif self._attempt(batch_mapper, (keys.copy(), values.copy())) is not None:
            for key, value in self._position.follow_records(keys, values):
                if (error := self._attempt(batch_mapper, ([key], [value]))) is not None:
                    self._skip(error)

    def _attempt(self, function: Callable[..., Any], call: Arguments) -> Exception | None:
        """Collect all of a call's pairs and counts, or none of them and return its error."""
        collector = self._collector
        # Flushing early leaves room, so that an ordinary record's pairs never have to be held.
        if len(collector.batch.keys) > BATCH_PAIRS // 2 or collector.weight > BATCH_BYTES // 2:
            collector.flush()
        batch, size, weight = collector.batch, len(collector.batch.keys), collector.weight
        sink, held = collector.sink, _HeldBatches(self._scratch)
        collector.sink = held.add
        counts: dict[str, int | float] = {}
        outer_counts = task_context.count_into(counts)
        try:
            collector.feed(as_pairs(function(*call)))
        except Exception as error:
            held.discard()
            if not is_records_fault(error):
                raise
            collector.batch, collector.weight = batch.slice(0, size), weight
            return error
        finally:
            collector.sink = sink
            task_context.count_into(outer_counts)
        for name, amount in counts.items():
            task_context.count(name, amount)
        for held_batch, held_weight in held.release():
            collector.restore(held_batch)
            sink(held_batch, held_weight)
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


class _HeldBatches:
    """A record's pairs while it may yet fail: on disk, since there may be any number."""

    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self._file: IO[bytes] | None = None
        self._count = 0

    def add(self, batch: Pairs, weight: int) -> None:
        if self._file is None:
            self._file = tempfile.TemporaryFile(dir=self._scratch)  # noqa: SIM115
        pickle.dump((batch, weight), self._file)
        self._count += 1

    def release(self) -> Iterator[tuple[Pairs, int]]:
        if self._file is not None:
            with self._file as file:
                file.seek(0)
                for _ in range(self._count):
                    yield pickle.load(file)

    def discard(self) -> None:
        if self._file is not None:
            self._file.close()
