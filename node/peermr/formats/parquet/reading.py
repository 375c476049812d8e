"""The rows of a Parquet file, with the columns that its footer and its folders add.

The rows count as spread evenly over the file's bytes, so that any range of bytes stands for some of
them. Planning moves the cuts to where row groups begin, unless a group is a large share of the job.
A group can be decoded only from its start, so a worker's next task goes on where the last stopped.
One that many maps share is decoded for them by a scan (decoded.py).
"""

import io
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import accumulate, chain, pairwise
from operator import attrgetter
from typing import Any, NamedTuple

import pyarrow

from peermr.errors import InputError, shorten
from peermr.formats.arrow.from_python import to_array
from peermr.formats.arrow.rows import are_same, rows_from
from peermr.formats.arrow.to_python import to_values
from peermr.formats.interface import Batch, InputFile, ItemBatch, nearest_borders
from peermr.formats.parquet.decoding import Decoder
from peermr.formats.parquet.folder_columns import columns_as_written
from peermr.formats.parquet.int96 import add_nanoseconds, has_nanoseconds
from peermr.formats.parquet.pandas_index import with_index
from peermr.formats.parquet.spans import INTERVAL_MARK, is_span, to_spans

_CUT_ANYWHERE_BYTES = 4 << 20  # in so small a file, a task may decode rows only to pass over them

# Where a column's values come from: a name in the file, a range, or one Arrow scalar for all rows.
_Origin = Any


class Columns(NamedTuple):
    """Some rows, as Arrow holds them."""

    numbers: range
    arrays: list[Any]
    finer: dict[str, Any]  # by name: the columns of INT96 times once more, in nanoseconds


def rows_of(given: InputFile, schema: Any, columns: Columns) -> Batch:
    (numbers, arrays, finer), names = columns, schema.names
    try:
        rows = rows_from(names, list(map(_values_of, schema, arrays)), len(numbers))
        for name, fine in finer.items():
            add_nanoseconds(rows, name, arrays[names.index(name)], fine)
    except InputError as error:
        advice = f"{given.flag('--columns', 'a,b')} reads only the columns that it names"
        raise InputError(f"{error.message}; {advice}", given.path) from None
    return numbers, rows


def _values_of(field: Any, array: Any) -> list[Any]:
    values = to_values(field.name, array)
    return to_spans(field, values) if is_span(field) else values


def table_of(given: InputFile, schema: Any, columns: Columns) -> ItemBatch:
    """An Arrow batch, or else rows: for spans, and for INT96 times that no one unit holds."""
    numbers, arrays, finer = columns
    if numbers and any(map(is_span, schema)):
        return rows_of(given, schema, columns)
    if any(has_nanoseconds(arrays[schema.names.index(name)], finer[name]) for name in finer):
        return rows_of(given, schema, columns)
    if not arrays:  # only this way does a batch with no columns get a length
        return numbers, pyarrow.record_batch([pyarrow.nulls(len(numbers))], [""]).select([])
    if given.coded:
        arrays = list(map(_with_words_of, arrays, schema.types))
        return numbers, pyarrow.RecordBatch.from_arrays(arrays, schema.names)
    return numbers, pyarrow.record_batch(arrays, schema=schema)


def _with_words_of(array: Any, kind: Any) -> Any:
    """A column that was asked for as a dictionary has small strings, whatever its own are."""
    if array.type == kind or array.type.value_type == kind:
        return array
    return array.cast(pyarrow.dictionary(array.type.index_type, kind))


class _Paused(NamedTuple):
    """The decoding of a row group, where a range of rows ended."""

    group: int
    first: int  # the number of the first row in `batch`
    batch: tuple[Any, Any]
    rest: Iterator[tuple[Any, Any]]


class ParquetTable:
    def __init__(self, given: InputFile) -> None:
        self._given = given
        self._paused: _Paused | None = None
        self._size = given.file.seek(0, io.SEEK_END)
        with self._explaining():
            self._decoder = Decoder(given)
            metadata = self._decoder.metadata
            self._groups = [metadata.row_group(n) for n in range(metadata.num_row_groups)]
            self._first_rows = list(accumulate((g.num_rows for g in self._groups), initial=0))
            self._intervals = self._decoder.interval_columns()
            self._origins = self._chosen(self._all_columns())

    @property
    def schema(self) -> Any:
        return pyarrow.schema(map(self._field, self._origins, self._origins.values()))

    @property
    def row_bytes(self) -> float:
        return self._size / max(int(self._first_rows[-1]), 1)

    @property
    def is_inside_group(self) -> bool:
        return self._paused is not None

    def read_from(self, given: InputFile) -> None:
        """Go on with the same file, which has been opened again."""
        batching = attrgetter("batch_bytes", "batch_rows", "coded")
        if batching(given) != batching(self._given):
            self._paused = None  # a map's batches must not depend on what its worker ran before
        self._given = given
        self._decoder.read_from(given)

    def find_borders(self, start: int, cuts: list[int]) -> list[int]:
        rows = self._first_rows[-1]
        if not rows or sum(group.total_byte_size for group in self._groups) < _CUT_ANYWHERE_BYTES:
            return cuts
        places = [first * self._size // rows for first in self._first_rows]
        return nearest_borders(places, cuts, range(start, self._size))

    def read(self, start: int, end: int) -> Iterator[Batch]:
        return map(partial(rows_of, self._given, self.schema), self.columns(start, end))

    def read_tables(self, start: int, end: int) -> Iterator[ItemBatch]:
        schema, found = self.schema, self.columns(start, end)
        if not start and not self._first_rows[-1]:
            found = iter([Columns(range(0), [pyarrow.nulls(0, kind) for kind in schema.types], {})])
        return map(partial(table_of, self._given, schema), found)

    def columns(self, start: int, end: int) -> Iterator[Columns]:
        for numbers, arrays, finer in self._batches(self._origins.values(), start, end):
            stored = () if finer is None else finer.schema.names
            origins = self._origins.items() if stored else ()
            yield Columns(
                numbers,
                arrays,
                {name: finer[at] for name, at in origins if isinstance(at, str) and at in stored},
            )

    def read_table(self) -> Any:
        """All of a part that peermr wrote."""
        stored = self._decoder.read_whole()
        arrays = [
            _array_of(origin, stored, range(len(stored))) for origin in self._origins.values()
        ]
        schema = pyarrow.schema(self.schema, self._decoder.schema.metadata)
        return pyarrow.table(arrays, schema=schema)

    def _batches(
        self, origins: Collection[_Origin], start: int, end: int
    ) -> Iterator[tuple[range, list[Any], Any]]:
        """The rows' numbers, their columns, and their INT96 columns in nanoseconds, if any."""
        low, high = (-(-at * self._first_rows[-1] // self._size) for at in (start, end))
        names = [origin for origin in origins if isinstance(origin, str)]
        ends = enumerate(pairwise(self._first_rows))
        groups = [group for group, (first, last) in ends if max(low, first) < min(high, last)]
        if not groups:
            return
        paused, self._paused = self._paused, None
        if paused and paused.group == groups[0] and paused.first <= low:
            first, again = paused.first, [paused.batch]
            later = self._decoder.batches(groups[1:], names)
            rest = chain(paused.rest, later) if groups[1:] else paused.rest
        else:
            first, again = self._first_rows[groups[0]], []
            rest = self._decoder.batches(groups, names)
        with self._explaining():
            for stored, finer in chain(again, rest):
                if first + len(stored) <= low:
                    first += len(stored)
                    continue
                # Its values may be longer than the file's sizes showed, so it may be cut again.
                step = len(stored) * self._given.batch_bytes // (stored.nbytes + 1) * 2 + 1
                stop = min(high, first + len(stored))
                for at in range(max(low, first), stop, step):
                    rows = range(at, min(at + step, stop))
                    cut = slice(rows.start - first, rows.stop - first)
                    few = stored[cut]
                    arrays = [_array_of(origin, few, rows) for origin in origins]
                    yield rows, arrays, None if finer is None else finer[cut]
                if stop == high:
                    if high < self._first_rows[groups[-1] + 1]:
                        self._paused = _Paused(groups[-1], first, (stored, finer), rest)
                    return
                first += len(stored)

    def _field(self, name: str, origin: _Origin) -> Any:
        if isinstance(origin, str):
            field = self._decoder.schema.field(origin).with_name(name)
            return field.with_metadata(INTERVAL_MARK) if origin in self._intervals else field
        return pyarrow.field(name, pyarrow.int64() if isinstance(origin, range) else origin.type)

    def _all_columns(self) -> dict[str, _Origin]:
        schema, rows = self._decoder.schema, self._first_rows[-1]
        own = columns_as_written(self._decoder.metadata, schema.names)
        own = own or with_index(schema, rows, self._are_equal)
        added = self._given.folder_columns
        return own | {name: to_array(name, [added[name]])[0] for name in added if name not in own}

    def _are_equal(self, one: _Origin, other: _Origin) -> bool:
        for _, (these, those), _ in self._batches([one, other], 0, self._size):
            if not (these.equals(those) or are_same(to_values(one, these), to_values(one, those))):
                return False
        return True

    def _chosen(self, origins: dict[str, _Origin]) -> dict[str, _Origin]:
        options = self._given.options
        chosen = options.columns or origins
        # What is left out or renamed, as an unnamed index is, can still be asked for.
        choices = {name: name for name in self._decoder.schema.names} | origins
        for name in chosen:
            origin = choices.get(name)
            is_repeated = (
                isinstance(origin, str) and self._decoder.schema.get_field_index(origin) < 0
            )
            if origin is None or is_repeated:
                problem = "several columns" if is_repeated else "no column"
                known = shorten(", ".join(origins), 300)
                raise InputError(f"the file has {problem} named {name!r}; its columns are {known}")
        return {name: choices[name] for name in options.needed_of(chosen)}

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            error.path = error.path or self._given.path
            raise
        except (pyarrow.ArrowException, OSError) as error:
            if isinstance(error, MemoryError) or getattr(error, "errno", None):
                raise
            cause = " ".join(str(error).split())
            message = f"the file is damaged, or is not in Parquet format ({cause})"
            raise InputError(message, self._given.path) from None


def _array_of(origin: _Origin, stored: Any, rows: range) -> Any:
    if isinstance(origin, str):
        return stored[origin]
    if isinstance(origin, range):
        return to_array("", origin[rows.start : rows.stop])
    return pyarrow.repeat(origin, len(rows))
