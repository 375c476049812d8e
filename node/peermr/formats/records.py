"""The `records` format: pairs with their types intact, between steps and between jobs.

    "peermr records\\n"
    u8 version
    chunks, each of one of these kinds:
        pairs, as core/plain/values.py encodes them
        an Arrow IPC stream of one batch, whose rows are the pairs (None, row)
    a chunk of the number of pairs, pickled, which shows that the file is whole

In version 1, a chunk of pairs was a pickle of two lists: the keys, and the values. Version 2
lacks the tags from GLOBAL on, and has pickles in their place. Neither has Arrow batches.

Reading a file may unpickle values, so it must come from someone who may run code on the reader's
machine.
"""

import io
import pickle
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from importlib.util import find_spec
from itertools import chain, pairwise, repeat, starmap
from operator import is_not
from types import ModuleType
from typing import IO, TYPE_CHECKING, Any

from msgspec.structs import replace

from peermr.core.rules import PICKLE_PROTOCOL, CorruptData
from peermr.core.sorting import decode_pairs, encode_pairs
from peermr.errors import InputError, NodeError
from peermr.formats.chunks import make_chunk, read_chunk, skip_chunk
from peermr.formats.interface import (
    BATCH_BYTES,
    WHOLE_FILE,
    Batch,
    InputFile,
    InputFormat,
    ItemBatch,
    OutputFormat,
    OutputPart,
    Stored,
    Write,
    WriteOptions,
    Writer,
)
from peermr.stored_pickles import StoredUnpickler
from peermr_protocol.records.spec import Layout, ReadOptions

if TYPE_CHECKING:
    from peermr.formats.arrow.batches import Recutter

_MAGIC = b"peermr records\n"
_VERSION = 3
_CHUNK_PAIRS = 8192
ARROW_START = b"\xff"
TABLE_BYTES = 2 << 20  # in one chunk
TABLE_ROWS = 1 << 16


class RecordsInput(InputFormat):
    def can_split(self, path: str, options: ReadOptions) -> bool:
        return "://" not in path  # each task steps through the chunks before its range

    def read(self, given: InputFile, start: int, end: int) -> Iterator[Batch]:
        return as_pairs(read_stored(given, start, end))

    def read_items(self, given: InputFile, start: int, end: int) -> Iterator[Batch]:
        return starmap(partial(_as_items, given), self.read(given, start, end))

    def read_tables(self, given: InputFile, start: int, end: int) -> Iterator[ItemBatch]:
        for batch in read_stored(given, start, end):
            yield _as_items(given, *batch) if type(batch) is tuple else ([None] * len(batch), batch)


class RecordsOutput(OutputFormat):
    suffix = ".records"
    printable = False
    takes_encoded = True
    takes_tables = True
    next_input = "records"

    def open_writer(self, write: Write, options: WriteOptions) -> Writer:
        return RecordsWriter(write)

    def read_back(self, part: OutputPart) -> Iterator[tuple[Any, Any]]:
        return chain.from_iterable(starmap(zip, as_pairs(self.read_batches(part))))

    def read_batches(self, part: OutputPart) -> Iterator[Stored]:
        with part.open() as file:
            yield from _read_whole(file, part.path, part.modules)


class RecordsWriter(Writer):
    def __init__(self, write: Write) -> None:
        self._write = write
        self._count = 0
        self._has_keys = False
        self._recutter: Recutter | None = None
        self._empty: Any = None  # the first table with no rows, which shows the columns
        write(_MAGIC + bytes([_VERSION]))

    def write(self, keys: list[Any], values: list[Any]) -> None:
        for start in range(0, len(keys), _CHUNK_PAIRS):
            end = start + _CHUNK_PAIRS
            self.write_encoded(*encoded(keys[start:end], values[start:end]))

    def write_encoded(self, data: bytes, count: int, has_keys: bool) -> None:
        self._write_tables(self._recutter.flush() if self._recutter else ())
        self._write_chunk(data)
        self._count += count
        self._has_keys = self._has_keys or has_keys

    def write_table(self, batch: Any) -> None:
        from peermr.formats.arrow.batches import Recutter

        self._recutter = self._recutter or Recutter(TABLE_BYTES, TABLE_ROWS)
        self._write_tables(self._recutter.add(batch))
        self._count += len(batch)
        if not self._count and self._empty is None:
            self._empty = batch

    def close(self) -> None:
        if self._recutter:
            self._write_tables(self._recutter.flush() if self._count else [self._empty])
        self._write_chunk(pickle.dumps(self._count, PICKLE_PROTOCOL))

    def describe(self, layout: Layout) -> Layout:
        return replace(layout, keyless=0 if self._has_keys else self._count)

    def _write_tables(self, batches: Iterable[Any]) -> None:
        for batch in batches:
            from peermr.formats.arrow.batches import pack

            self._write_chunk(pack(batch))

    def _write_chunk(self, payload: bytes) -> None:
        # Never compressed: the bytes would then depend on the version of lz4.
        self._write(b"".join(make_chunk(payload)))


def encoded(keys: list[Any], values: list[Any]) -> tuple[bytes, int, bool]:
    """The content of a chunk of pairs, their number, and whether some key is not None."""
    return encode_pairs(keys, values), len(keys), any(map(is_not, keys, repeat(None)))


def read_stored(given: InputFile, start: int, end: int) -> Iterator[Stored]:
    """The chunks of a range, in the form in which each was written. A table may have no rows."""
    file = given.file
    size = WHOLE_FILE if end == WHOLE_FILE else file.seek(0, io.SEEK_END)
    file.seek(0)
    if start == 0 and end >= size:
        return _read_whole(file, given.path, {})
    return _read_range(file, given.path, start, end, size)


def read_records(
    file: IO[bytes], path: str, modules: Mapping[str, ModuleType] | None = None
) -> Iterator[tuple[list[Any], list[Any]]]:
    """Yield batches of keys and values. Classes are sought in `modules` first, then imported."""
    return as_pairs(_read_whole(file, path, modules or {}))


def as_pairs(batches: Iterable[Stored]) -> Iterator[tuple[list[Any], list[Any]]]:
    """The rows of each table become pairs, a few at a time."""
    for batch in batches:
        if type(batch) is tuple:
            yield batch
            continue
        from peermr.formats.arrow.batches import in_slices
        from peermr.formats.arrow.to_python import to_rows

        for few in in_slices(batch, BATCH_BYTES, _CHUNK_PAIRS):
            yield [None] * len(few), to_rows(few)


def _as_items(given: InputFile, keys: Sequence[Any], values: Sequence[Any]) -> Batch:
    """A dataset's item is the pair, or the value if its key is None.

    A part has a layout if any pair of its output has a key. None is then a key like any other.
    """
    if given.layout:
        return keys, list(zip(keys, values, strict=True))
    if any(map(is_not, keys, repeat(None))):
        values = [v if k is None else (k, v) for k, v in zip(keys, values, strict=True)]
    return keys, values


def _read_whole(file: IO[bytes], path: str, modules: Mapping[str, ModuleType]) -> Iterator[Stored]:
    _check_start(file.read(len(_MAGIC) + 1), path)
    count = 0
    try:
        while type(content := _decode(read_chunk(file), path, modules)) is not int:
            count += len(content[0] if type(content) is tuple else content)
            yield content
        if content != count:
            raise CorruptData(f"it holds {count} pairs of {content}")
        if file.read(1):
            raise CorruptData("more data follows its end")
    except CorruptData as error:
        raise _damaged(path, error) from error


def _read_range(file: IO[bytes], path: str, start: int, end: int, size: int) -> Iterator[Stored]:
    """A chunk's pairs count as spread evenly over its bytes, so a range may hold part of a chunk.

    The first chunk also takes the bytes before it, and the last chunk of pairs those after it.
    """
    _check_start(file.read(len(_MAGIC) + 1), path)
    try:
        starts = [file.tell()]
        while starts[-1] < size and (len(starts) < 3 or starts[-2] < end):
            starts.append(skip_chunk(file))
        if starts[-1] >= size:
            file.seek(starts[max(len(starts) - 2, 0)])
            if type(_decode(read_chunk(file), path, {})) is not int:
                raise CorruptData("it is cut short")
            starts[-2:] = [size]
        borders = [0, *starts[1:]]
        for position, (first, last) in zip(starts, pairwise(borders), strict=False):
            if first < end and start < last:
                file.seek(position)
                share = partial(_share, start - first, end - first, last - first)
                if type(content := _decode(read_chunk(file), path, {}, share)) is int:
                    raise CorruptData("more data follows its end")
                if type(content) is not tuple or content[0]:
                    yield content
    except CorruptData as error:
        raise _damaged(path, error) from error


def _share(start: int, end: int, size: int, count: int) -> slice:
    """Of a chunk's pairs, those that count as lying in this range of its bytes."""
    return slice(*(max(-(-at * count // size), 0) for at in (start, end)))


def _damaged(path: str, error: CorruptData) -> InputError:
    return InputError(f"this records file is damaged: {error}", path)


def _check_start(start: bytes, path: str) -> None:
    if start[:-1] != _MAGIC:
        raise InputError("not a records file; --output-format records writes one", path)
    if not 1 <= start[-1] <= _VERSION:
        raise InputError(
            f"a records file of version {start[-1]}, where this peermr reads up to {_VERSION}", path
        )


def _decode(
    payload: bytes,
    path: str,
    modules: Mapping[str, ModuleType],
    share: Callable[[int], slice] | None = None,
) -> Any:
    """A chunk's keys and values, its table, or the number of pairs.

    No value's tag starts a pickle or an Arrow stream.
    """
    if payload.startswith(ARROW_START):
        if find_spec("pyarrow") is None:
            raise NodeError(f"{path} holds tables, which need pyarrow; install peermr[parquet]")
        from peermr.formats.arrow.batches import unpack

        batch = unpack(payload)
        return batch[share(len(batch))] if share else batch

    def loads(data: bytes) -> Any:
        return _Unpickler(data, modules).load()

    try:
        if not payload.startswith(pickle.PROTO):
            return decode_pairs(payload, loads, share)
        if type(content := loads(payload)) is tuple and share:
            return tuple(column[share(len(column))] for column in content)
        return content
    except (ImportError, AttributeError) as error:
        message = f"its pairs are of a class that cannot be imported here: {error}"
        raise InputError(message, path) from error


class _Unpickler(StoredUnpickler):
    def __init__(self, payload: bytes, modules: Mapping[str, ModuleType]) -> None:
        super().__init__(io.BytesIO(payload))
        self._modules = modules

    def find_class(self, module: str, name: str, /) -> Any:
        if module not in self._modules:
            return super().find_class(module, name)
        found = self._modules[module]
        for part in name.split("."):
            found = getattr(found, part)
        return found
