"""Ordering tables by their keys, in bounded memory: sorted runs on disk, and their merge."""

import os
import tempfile
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any, Self

import pyarrow

from peermr.engine.tables.keys import ColumnKey, KeyBytes
from peermr.engine.tables.pieces import (
    MOST_TABLE_BYTES,
    common_schema,
    gathered,
    joined,
    plain,
    slices,
    widened,
)
from peermr.errors import InputError
from peermr.formats.arrow.batches import pack, unpack, weight
from peermr.formats.chunks import make_chunk, read_chunk

_FAN_IN = 32
_ROW_BYTES = 56  # what the core's sort takes for a row, beside its key
_LARGEST_BLOCK_BYTES = 4 << 20

_Run = tuple[int, int]  # where it starts and ends in the file


class TableSorter:
    """A stable sort, which takes about `memory_bytes`. What it spills goes when it is closed."""

    def __init__(self, key: ColumnKey, memory_bytes: int, scratch: Path) -> None:
        self._key, self._scratch = key, scratch
        self._limit_bytes = min(memory_bytes, 2 * MOST_TABLE_BYTES)
        self._block_bytes = min(self._limit_bytes // 16, _LARGEST_BLOCK_BYTES)
        # A merge holds up to two stored blocks of each run, and sorts them together.
        self._stored_bytes = min(self._limit_bytes // (2 * _FAN_IN), _LARGEST_BLOCK_BYTES)
        self._held: list[tuple[Any, KeyBytes]] = []
        self._bytes = 0
        self._runs: list[_Run] = []
        self._file: IO[bytes] | None = None
        self.has_rows = False
        self.rows = self.rows_given = 0
        self.schema: Any = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._held = []
        if self._file is not None:
            self._file.close()

    @property
    def has_spilled(self) -> bool:
        return self._file is not None

    def add(self, batch: Any) -> bool:
        """Take a table, or return False if the batch cannot be sorted with the others."""
        if isinstance(batch, list):
            return not batch
        table = plain(batch)
        if not len(table):
            self.schema = table.schema if self.schema is None else self.schema
            return True
        schema = common_schema(self.schema, table.schema) if self.has_rows else table.schema
        if schema is None:
            return False
        try:
            keys = self._key.encoded(table)
        except InputError:
            return False
        self.schema, self.has_rows = schema, True
        self.rows += len(table)
        self._held.append((table, keys))
        self._bytes += _cost(table, keys)
        if self._bytes >= self._limit_bytes:
            self._spill()
        return True

    def tables(self) -> Iterator[Any]:
        """All rows, in `schema`. One key's may go on in the next table. Call it once."""
        for table in self._all_merged() if self._runs else self._sorted_held():
            self.rows_given += len(table)
            yield table

    def _all_merged(self) -> Iterator[Any]:
        self._spill()
        runs = self._runs
        while len(runs) > _FAN_IN:
            runs = self._fewer(runs)
        return self._merged(runs)

    def _spill(self) -> None:
        if self._held:
            self._runs.append(self._written(self._sorted_held()))

    def _sorted_held(self) -> Iterator[Any]:
        held, self._held, self._bytes = self._held, [], 0
        return self._sorted(held)

    def _sorted(self, parts: list[tuple[Any, KeyBytes]]) -> Iterator[Any]:
        """Sort tables in memory. It empties the list, so that they are freed once joined."""
        if not parts:
            return
        order = KeyBytes.of_array(pyarrow.concat_arrays([k.array() for _, k in parts])).order()
        table = joined([widened(each, self.schema) for each, _ in parts])
        parts.clear()
        rows = max(1, len(table) * self._block_bytes // max(weight(table), 1))
        for start in range(0, len(table), rows):
            yield from slices(gathered(table, order[start : start + rows]), 2 * self._block_bytes)

    def _written(self, tables: Iterable[Any]) -> _Run:
        if self._file is None:
            self._scratch.mkdir(parents=True, exist_ok=True)
            self._file = tempfile.TemporaryFile(dir=self._scratch)  # noqa: SIM115
        start = end = self._file.seek(0, os.SEEK_END)
        for table in tables:
            rows = max(1, len(table) * self._stored_bytes // _cost(table, self._key.encoded(table)))
            for first in range(0, len(table), rows):
                self._file.seek(end)
                self._file.writelines(make_chunk(pack(table[first : first + rows], compress=True)))
                end = self._file.tell()
        return start, end

    def _read(self, run: _Run, blocks: int) -> Iterator[Any]:
        """A run's rows, so many stored blocks at a time."""
        assert self._file is not None
        place, end = run
        while place < end:
            tables: list[Any] = []
            self._file.seek(place)
            while place < end and len(tables) < blocks:
                tables.append(unpack(read_chunk(self._file)))
                place = self._file.tell()
            yield widened(joined(tables), self.schema)

    def _fewer(self, runs: list[_Run]) -> list[_Run]:
        """Merge neighbours, but no more of them than it takes to leave one merge."""
        merged: list[_Run] = []
        while len(runs) > 1 and (excess := len(merged) + len(runs) - _FAN_IN) > 0:
            count = min(excess + 1, _FAN_IN)
            merged.append(self._written(self._merged(runs[:count])))
            runs = runs[count:]
        return merged + runs

    def _merged(self, runs: list[_Run]) -> Iterator[Any]:
        """Each turn sorts what is read of all runs, up to the first row that may not be read."""
        blocks = max(_FAN_IN // len(runs) // 2, 1)
        heads = [_Head(self._read(run, blocks), self._key) for run in runs]
        while heads := [head for head in heads if head.fill()]:
            last, first = min((head.last, number) for number, head in enumerate(heads))
            parts = [
                head.take((bisect_right if number <= first else bisect_left)(head.keys, last))
                for number, head in enumerate(heads)
                if (head.first, number) <= (last, first)
            ]
            if len(parts) > 1:
                yield from self._sorted(parts)
            else:  # as with one large key, or an input that was in order
                yield from slices(parts[0][0], 2 * self._block_bytes)


class _Head:
    """What has been read of a run, and not yet merged."""

    def __init__(self, tables: Iterator[Any], key: ColumnKey) -> None:
        self._tables, self._key = tables, key
        self._table = next(tables)
        self._rows_read = len(self._table)
        self._set_keys(key.encoded(self._table))

    def _set_keys(self, keys: KeyBytes) -> None:
        self.keys = keys
        if len(keys):
            self.first, self.last = keys[0], keys[-1]

    def fill(self) -> bool:
        """Read on once half is merged, so that turns stay large. False at the run's end."""
        if 2 * len(self.keys) <= self._rows_read and (more := next(self._tables, None)) is not None:
            self._table, self._rows_read = joined([self._table, more]), len(more)
            self._set_keys(self._key.encoded(self._table))
        return len(self.keys) > 0

    def take(self, count: int) -> tuple[Any, KeyBytes]:
        taken = self._table[:count], self.keys.slice(0, count)
        self._table = self._table[count:]
        self._set_keys(self.keys.slice(count))
        return taken


def _cost(table: Any, keys: KeyBytes) -> int:
    """The memory for sorting it, during which both it and its keys are copied."""
    return 2 * weight(table) + 3 * keys.size + _ROW_BYTES * len(table)


def cut_at_keys(
    tables: Iterable[Any], key: ColumnKey, most_bytes: int
) -> Iterator[tuple[Any, bool]]:
    """Sorted tables again, each with whether it holds whole keys.

    If not, it is a piece of one key whose rows take more than `most_bytes`.
    """
    held: list[Any] = []  # the rows of the last key, which may go on
    last, size, most_bytes = b"", 0, min(most_bytes, MOST_TABLE_BYTES)
    for table in tables:
        if not len(table):
            continue
        keys = key.encoded(table)
        if going_on := bisect_right(keys, last):
            held.append(table[:going_on])
            size += weight(held[-1])
            if size > most_bytes:
                yield from ((piece, False) for piece in held)
                held = []
        if going_on < len(table):
            last = keys[-1]
            start = bisect_left(keys, last)
            if whole := [*held, *([table[going_on:start]] if going_on < start else [])]:
                held.clear()
                yield joined(whole), True
            held, size = [table[start:]], weight(table[start:])
    if held:
        yield joined(held), True
