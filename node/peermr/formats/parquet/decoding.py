"""The columns that a Parquet file stores, as Arrow batches of a bounded size."""

import io
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import repeat
from operator import sub
from typing import Any, Literal
from weakref import WeakSet

import pyarrow
import pyarrow.parquet
from pyarrow import types

from peermr.formats.arrow.column_types import is_bytes, is_text
from peermr.formats.arrow.to_python import leaves_of
from peermr.formats.interface import InputFile
from peermr.formats.parquet.fetching import FetchedFile, Fetcher, place_of

_MAX_BATCH_BYTES = 8 << 20  # even if every value is as long as its column's longest
_PROBED_ROWS = 64
_FEW_VALUES = 20_000
_BYTES_PER_VALUE = 8
_WORDS = pyarrow.string(), pyarrow.large_string(), pyarrow.binary(), pyarrow.large_binary()
_CODED_BYTES = 4  # a string that is stored in full takes more than this
# The columns are read in turn, and share this much buffer. With none, a row group is read whole.
_BUFFERS_BYTES = 16 << 20
_LEAST_BUFFER_BYTES, _MOST_BUFFER_BYTES = 256 << 10, 4 << 20
_FOOTER_READ_BYTES = 64 << 10  # pyarrow reads this much of a file's end to find its footer
_SHARED_PREFIXES = "DELTA_BYTE_ARRAY"
_MICROSECONDS: dict[str, Any] = {"coerce_int96_timestamp_unit": "us"}  # see int96.py
_CHECKED = {"pre_buffer": False, "page_checksum_verification": True}


class Decoder:
    def __init__(self, given: InputFile) -> None:
        self._given = given
        self._fetchers: WeakSet[Fetcher] = WeakSet()  # of the readings under way
        self._in_memory = None  # a small file, which then needs no fetcher and no second reader
        if given.file.seek(0, io.SEEK_END) <= _FOOTER_READ_BYTES:
            given.file.seek(0)
            self._in_memory = pyarrow.BufferReader(given.file.read())
        file = self._in_memory or given.file
        self._whole = pyarrow.parquet.ParquetFile(file, **_MICROSECONDS, **_CHECKED)
        self.metadata, self.schema = self._whole.metadata, self._whole.schema_arrow
        self._tops = [path[0] for path in self._whole.reader.column_paths]  # of each leaf

    def read_from(self, given: InputFile) -> None:
        """Go on with the same file, which has been opened again."""
        self._given = given
        for fetcher in self._fetchers:
            fetcher.given = given

    def interval_columns(self) -> set[str]:
        """Those with Parquet's type INTERVAL in them, which the Arrow schema shows as bytes."""
        leaves = zip(self._tops, self.metadata.schema, strict=True)
        return {top for top, leaf in leaves if leaf.converted_type == "INTERVAL"}

    def read_whole(self) -> Any:
        return self._whole.read()

    def batches(self, groups: Sequence[int], names: Sequence[str]) -> Iterator[tuple[Any, Any]]:
        """Each batch, and its columns of INT96 times once more in nanoseconds, if it has any."""
        wanted = set(names)
        leaves = [leaf for leaf, top in enumerate(self._tops) if top in wanted]
        described = self.metadata.schema.column
        times = {self._tops[n]: None for n in leaves if described(n).physical_type == "INT96"}
        if self._in_memory:
            fetcher, reader = None, self._whole
        else:
            fetcher = self._fetcher(groups, leaves)
            self._fetchers.add(fetcher)
            reader = self._open(fetcher, read_dictionary=self._coded(groups), **_MICROSECONDS)
        open_reader = partial(self._open, fetcher)
        fine_reader = open_reader(goes_ahead=True) if times else None
        for index in groups:
            group = self.metadata.row_group(index)
            chunks = {leaf: group.column(leaf) for leaf in leaves}
            if fetcher:
                fetcher.forget_before(min((place_of(c).start for c in chunks.values()), default=0))
            longest = partial(_longest_value, open_reader, index)
            rows = self._rows_at_once(group.num_rows, chunks, longest)
            finer = _read(fine_reader, rows, index, list(times)) if times else repeat(None)
            for fine, batch in zip(finer, _read(reader, rows, index, names), strict=False):
                yield batch, fine

    def _coded(self, groups: Sequence[int]) -> list[int]:
        """The leaves that may come as dictionaries, if all of them are stored as little else."""
        leaves = [leaf for leaf, top in enumerate(self._tops) if top in self._given.coded]
        chunks = (group.column(n) for group in map(self.metadata.row_group, groups) for n in leaves)
        are_codes = (
            _may_repeat(chunk)
            and chunk.path_in_schema in self._given.coded
            and self.schema.field(chunk.path_in_schema).type in _WORDS
            and _SHARED_PREFIXES not in chunk.encodings
            and chunk.total_uncompressed_size < _CODED_BYTES * chunk.num_values
            for chunk in chunks
        )
        return leaves if all(are_codes) else []

    def _fetcher(self, groups: Sequence[int], leaves: Sequence[int]) -> Fetcher:
        share = _BUFFERS_BYTES // max(len(leaves), 1)
        buffer_bytes = min(max(share, _LEAST_BUFFER_BYTES), _MOST_BUFFER_BYTES)
        chunks = (group.column(n) for group in map(self.metadata.row_group, groups) for n in leaves)
        return Fetcher(self._given, chunks, buffer_bytes)

    def _open(self, fetcher: Fetcher | None, goes_ahead: bool = False, **options: Any) -> Any:
        file = FetchedFile(fetcher, goes_ahead=goes_ahead) if fetcher else self._in_memory
        buffer_bytes = fetcher.buffer_bytes if fetcher else 0
        return pyarrow.parquet.ParquetFile(
            file, metadata=self.metadata, buffer_size=buffer_bytes, **_CHECKED, **options
        )

    def _rows_at_once(
        self, count: int, chunks: dict[int, Any], longest: Callable[[int, Any], int]
    ) -> int:
        usual_bytes = sum(map(self._usual_bytes, chunks, chunks.values()))
        given = self._given
        rows = min(given.batch_bytes * count // (usual_bytes + 1) + 1, given.batch_rows, count)
        # A value that repeats is stored once, so the file does not say what a column decodes to.
        # No value is longer than its chunk, and so a small chunk needs no closer look.
        harmless_bytes = _MAX_BATCH_BYTES * count // (rows * len(chunks) + 1)
        most_bytes: int = sum(
            longest(leaf, chunk) * chunk.num_values
            for leaf, chunk in chunks.items()
            if _may_repeat(chunk)
            and chunk.total_uncompressed_size * chunk.num_values > harmless_bytes
        )
        return min(_MAX_BATCH_BYTES * count // (most_bytes + 1) + 1, rows)

    def _usual_bytes(self, leaf: int, chunk: Any) -> int:
        width = max(self.metadata.schema.column(leaf).length or 0, _BYTES_PER_VALUE)
        return int(max(chunk.total_uncompressed_size, chunk.num_values * width))


def _read(reader: Any, rows: int, group: int, names: Sequence[str]) -> Iterator[Any]:
    yield from reader.iter_batches(rows, [group], names, use_threads=False)


def _may_repeat(chunk: Any) -> bool:
    return chunk.physical_type == "BYTE_ARRAY" and any(
        "DICTIONARY" in name or name == _SHARED_PREFIXES for name in chunk.encodings
    )


def _longest_value(open_reader: Callable[..., Any], group: int, leaf: int, chunk: Any) -> int:
    """The bytes of the longest in the chunk's dictionary, or else among its first values."""
    as_dictionary = [] if _SHARED_PREFIXES in chunk.encodings else [leaf]
    reader = open_reader(goes_ahead=True, read_dictionary=as_dictionary)
    for batch in _read(reader, _PROBED_ROWS, group, [chunk.path_in_schema]):
        for array in (each for column in batch.columns for each in leaves_of(column)):
            values = array.dictionary if types.is_dictionary(array.type) else array
            values = getattr(values, "storage", values)
            if len(values) > values.null_count:
                return _longest_in(values) if is_text(values.type) or is_bytes(values.type) else 0
    return 0


def _longest_in(values: Any) -> int:
    """Only for many values is it worth a worker's while to import `pyarrow.compute`."""
    if values.type not in (pyarrow.string(), pyarrow.binary()):
        values = values.cast(pyarrow.large_binary())
    if len(values) > _FEW_VALUES:
        from pyarrow import compute

        return int(compute.max(compute.binary_length(values)).as_py())
    code: Literal["q", "i"] = "q" if values.type == pyarrow.large_binary() else "i"
    ends = memoryview(values.buffers()[1]).cast(code)[values.offset :][: len(values) + 1]
    return int(max(map(sub, ends[1:], ends)))
