"""The rows of a Parquet file as dicts.

The rows count as spread evenly over the file's bytes, so that any range of bytes stands for some of
them. Planning moves the cuts to where row groups begin.
"""

import io
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import accumulate, pairwise
from typing import Any

import pyarrow
import pyarrow.parquet

from peermr.errors import InputError, shorten
from peermr.formats.interface import Batch, InputFile

_READ_BYTES = 256 << 10  # for each column at a time; without it, a row group is read whole
_MAX_BATCH_ROWS = 2048
_CUT_ANYWHERE_BYTES = 4 << 20  # in so small a file, a task may decode rows only to pass over them


class ParquetTable:
    def __init__(self, given: InputFile) -> None:
        self._given = given
        self._size = given.file.seek(0, io.SEEK_END)
        with self._explaining():
            self._file = pyarrow.parquet.ParquetFile(
                given.file,
                buffer_size=_READ_BYTES,
                pre_buffer=False,
                page_checksum_verification=True,
            )
            self.schema = self._chosen_columns(self._file.schema_arrow)
            metadata = self._file.metadata
            self._groups = [metadata.row_group(n) for n in range(metadata.num_row_groups)]
        self._first_rows = list(accumulate((group.num_rows for group in self._groups), initial=0))

    def find_borders(self, start: int, cuts: list[int]) -> list[int]:
        rows = self._first_rows[-1]
        if not rows or sum(group.total_byte_size for group in self._groups) < _CUT_ANYWHERE_BYTES:
            return cuts
        places = [first * self._size // rows for first in self._first_rows]
        nearest = (
            min(places[max(n - 1, 0) : n + 1], key=lambda at: abs(at - cut))
            for cut in cuts
            for n in [bisect_left(places, cut)]
        )
        return sorted({place for place in nearest if start < place < self._size})

    def read(self, start: int, end: int) -> Iterator[Batch]:
        low, high = (-(-at * self._first_rows[-1] // self._size) for at in (start, end))
        for index, (first, last) in enumerate(pairwise(self._first_rows)):
            if first >= high or last <= max(low, first):
                continue
            for batch in self._batches(index):
                begin, stop = max(low, first), min(high, first + batch.num_rows)
                if begin < stop:
                    yield range(begin, stop), self._as_dicts(batch[begin - first : stop - first])
                first += batch.num_rows
                if first >= high:
                    return

    def _batches(self, index: int) -> Iterator[Any]:
        group, columns = self._groups[index], self._given.options.columns
        row_bytes = group.total_byte_size // group.num_rows + 1
        rows = min(self._given.batch_bytes // row_bytes + 1, _MAX_BATCH_ROWS)
        with self._explaining():
            names = None if columns is None else self.schema.names
            for batch in self._file.iter_batches(rows, [index], names, use_threads=False):
                # A long value that repeats is stored once, so the sizes in the file may mislead.
                step = batch.num_rows * self._given.batch_bytes // (batch.nbytes + 1) * 2 + 1
                yield from (batch.slice(at, step) for at in range(0, batch.num_rows, step))

    def _as_dicts(self, batch: Any) -> list[dict[str, Any]]:
        try:
            rows: list[dict[str, Any]] = batch.to_pylist()
        except (ValueError, OverflowError, pyarrow.ArrowException) as error:
            advice = f"{self._given.flag('--columns', 'a,b')} reads only the columns that it names"
            message = f"a value has no Python form ({error}); {advice}"
            raise InputError(message, self._given.path) from None
        return rows

    def _chosen_columns(self, schema: Any) -> Any:
        times = Counter(schema.names)
        for name in self._given.options.columns or schema.names:
            if times[name] != 1:
                problem = "several columns" if times[name] else "no column"
                known = shorten(", ".join(schema.names), 300)
                message = f"the file has {problem} named {name!r}; its columns are {known}"
                raise InputError(message, self._given.path)
        names = dict.fromkeys(self._given.options.columns or schema.names)
        return pyarrow.schema([schema.field(name) for name in names])

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except (pyarrow.ArrowException, OSError) as error:
            if isinstance(error, MemoryError) or getattr(error, "errno", None):
                raise
            cause = " ".join(str(error).split())
            message = f"the file is damaged, or is not in Parquet format ({cause})"
            raise InputError(message, self._given.path) from None
