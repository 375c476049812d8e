"""The `items` input format."""

import io
import pickle
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from peermr.core.rules import CorruptData
from peermr.errors import InputError, NodeError
from peermr.formats.chunks import read_chunk, read_sealed
from peermr.formats.interface import BATCH_ROWS, Batch, InputFile, InputFormat, ItemBatch
from peermr.formats.items import START, VERSION, TableRows
from peermr_protocol.records.spec import ReadOptions

_BATCH_ITEMS = 8192


@dataclass(frozen=True)
class _Index:
    size: int
    count: int
    firsts: list[int]
    offsets: list[int]

    def first_from(self, offset: int) -> int:
        """The number of the first item that begins at this offset or after it."""
        return -(-offset * self.count // self.size)


class ItemsInput(InputFormat):
    takes_any_bytes = True

    def can_split(self, path: str, options: ReadOptions) -> bool:
        return True

    def find_borders(self, given: InputFile, start: int, cuts: list[int]) -> list[int]:
        """Drop the cuts that would leave a task with no item."""
        with _explained(given.path):
            index = _read_index(given)
        by_number = {index.first_from(cut): cut for cut in cuts}
        least = index.first_from(start)
        return [cut for number, cut in by_number.items() if least < number < index.count]

    def read(self, given: InputFile, start: int, end: int) -> Iterator[Batch]:
        batches = _read(given, start, end, tables=False, pandas_times=True)
        return ((list(numbers), items) for numbers, items in batches)

    def read_items(self, given: InputFile, start: int, end: int) -> Iterator[Batch]:
        return _read(given, start, end, tables=False)

    def read_tables(self, given: InputFile, start: int, end: int) -> Iterator[ItemBatch]:
        return _read(given, start, end, tables=True)


def _read(
    given: InputFile, start: int, end: int, *, tables: bool, pandas_times: bool = False
) -> Iterator[ItemBatch]:
    """A dataset wants no `pandas_times`: its rows are the same, wherever they leave the table."""
    with _explained(given.path):
        index = _read_index(given)
        number, stop = index.first_from(start), min(index.first_from(end), index.count)
        if tables and not index.count and not start and index.offsets:
            given.file.seek(index.offsets[0])
            if isinstance(stored := pickle.loads(read_chunk(given.file)), TableRows):
                yield (), _batch_of(given, stored)
        while number < stop:
            chunk = bisect_right(index.firsts, number) - 1
            given.file.seek(index.offsets[chunk])
            first, stored = index.firsts[chunk], pickle.loads(read_chunk(given.file))
            cut = slice(number - first, stop - first)
            if not isinstance(stored, TableRows):
                batches = _unpickled(stored[cut])
            elif tables:
                batches = iter([_batch_of(given, stored)[cut]])
            else:
                dtypes = stored.pandas_times if pandas_times else {}
                batches = _rows(_batch_of(given, stored)[cut], dtypes)
            for items in batches:
                yield range(number, number + len(items)), items
                number += len(items)


def _unpickled(stored: range | list[bytes]) -> Iterator[Any]:
    for start in range(0, len(stored), _BATCH_ITEMS):
        some = stored[start : start + _BATCH_ITEMS]
        yield list(some if isinstance(some, range) else map(pickle.loads, some))


def _batch_of(given: InputFile, stored: TableRows) -> Any:
    try:
        from peermr.formats.arrow.batches import unpack
    except ModuleNotFoundError:
        raise NodeError(
            "the items travel as an Arrow table, and this Python lacks pyarrow; "
            "install peermr[parquet], or add pyarrow to the job's requirements"
        ) from None
    batch = unpack(stored.batch)
    return batch.select(given.options.needed_of(batch.schema.names))


def _rows(batch: Any, pandas_times: dict[str, bytes]) -> Iterator[Any]:
    from peermr.formats.arrow.frames import pandas_cells
    from peermr.formats.arrow.rows import rows_from
    from peermr.formats.arrow.to_python import to_values

    def cells_of(name: str, array: Any) -> list[Any]:
        if name in pandas_times:
            return pandas_cells(array.to_pandas().astype(pickle.loads(pandas_times[name])))
        return to_values(name, array)

    names = batch.schema.names
    for start in range(0, len(batch), BATCH_ROWS):
        few = batch[start : start + BATCH_ROWS]
        yield rows_from(names, list(map(cells_of, names, few.columns)), len(few))


def _read_index(given: InputFile) -> _Index:
    size = given.file.seek(0, io.SEEK_END)
    given.file.seek(0)
    version, offset = read_sealed(given.file, START)
    if version != VERSION:
        raise InputError(f"items of version {version}, where this peermr reads {VERSION}")
    given.file.seek(offset)
    return _Index(size, *pickle.loads(read_chunk(given.file)))


@contextmanager
def _explained(path: str) -> Iterator[None]:
    try:
        yield
    except CorruptData as error:
        raise InputError(f"this temporary file is damaged: {error}", path) from error
    except (ImportError, AttributeError) as error:
        raise InputError(
            f"an item is of a class that the job cannot import ({error}); define it in a module "
            "that the job imports too",
            path,
        ) from error
