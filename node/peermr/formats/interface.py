"""The classes that a format implements, and what they are given. registry.py lists the formats."""

import shlex
from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path
from types import ModuleType
from typing import Any, BinaryIO

from msgspec import Struct

from peermr.errors import InputError
from peermr.formats.folders.columns import FolderColumns
from peermr_protocol.records.spec import Layout, ReadOptions

BATCH_BYTES = 1 << 20
BATCH_ROWS = 2048  # of a table whose rows are made into dicts
_PAIRS_AT_ONCE = 8192
WHOLE_FILE = 1 << 62  # an end that no file reaches

Batch = tuple[Sequence[Any], Sequence[Any]]  # keys, and as many values
ItemBatch = tuple[Sequence[Any], Any]  # keys, and a list of as many items or a pyarrow.RecordBatch
Column = list[Any]
CellTypes = Mapping[str, Callable[[str], Any]]  # by column
Stored = Any  # a tuple of keys and values, or a pyarrow.RecordBatch of rows that have no keys
OnBad = Callable[[InputError], None]
Write = Callable[[bytes], object]


def nearest_borders(borders: Sequence[int], cuts: Sequence[int], within: range) -> list[int]:
    """Move each cut to the nearest of the ascending borders, and drop those that then meet."""
    nearest = (
        min(borders[max(n - 1, 0) : n + 1], key=lambda at: abs(at - cut))
        for cut in cuts
        for n in [bisect_left(borders, cut)]
    )
    return sorted({border for border in nearest if within.start < border < within.stop})


def raise_error(error: InputError) -> None:
    raise error


@dataclass(frozen=True)
class InputFile:
    """One open input, and how to read it.

    A bad record goes to `on_bad`, and is left out if that returns. What is wrong with the file as a
    whole is raised.
    """

    file: BinaryIO  # seekable; a format gets it unpacked
    path: str
    options: ReadOptions
    on_bad: OnBad = raise_error
    batch_bytes: int = BATCH_BYTES
    batch_rows: int = BATCH_ROWS  # at most, of a file that stores columns
    coded: tuple[str, ...] = ()  # columns that an Arrow batch may give as dictionaries
    types: CellTypes = field(default_factory=dict)  # for a format whose cells are all text
    layout: Layout | None = None  # if peermr wrote it
    scope: str | None = None  # in a job of several files, what a flag names to mean this one alone
    shares_options: bool = False  # with another of the job's files
    in_archive: bool = False
    in_input: range | None = None  # of a member: the archive's bytes that are this file as it is
    checks_names: bool = True  # look for a table's log in an archive, whatever that costs
    seeks_cheaply: bool = True  # False: going back means decompressing or fetching it all again
    folder_columns: FolderColumns = field(default_factory=dict)  # a format of rows adds them
    may_be: tuple[str, ...] = ()  # the formats that its name or content may choose
    found_format: str | None = None  # the one that its name or content chose, once it is unpacked
    # A format's cache for this file. It lasts while the worker's next tasks read the same file.
    kept: dict[str, Any] = field(default_factory=dict)

    def will_read(self, start: int, end: int) -> None:
        """Say which bytes come next, so that a file at a URL is fetched up to `end` and no more."""
        if expect := getattr(getattr(self.file, "raw", None), "expect", None):
            expect(start, end)

    def flag(self, name: str, value: object = None) -> str:
        """A flag for an error's advice, spelled so that it applies to this input alone."""
        if self.scope is not None:
            value = f"{self.scope}={'yes' if value is None else value}"
        text = name if value is None else f"{name} {shlex.quote(str(value))}"
        if self.in_archive:
            return f"{text} (which is for the whole archive; unpack it if its files differ)"
        return text


class Quotes(ABC):
    """The rules by which one file's `"` put line breaks inside its records."""

    start: int  # of the first record

    @abstractmethod
    def are_open_after(self, offset: int, lines: bytes, were_open: bool) -> bool:
        """Whether a record is unfinished after these whole lines, which begin at `offset`."""


class InputFormat(ABC):
    """From the bytes of a file to records. Only `read` is required."""

    keyed_by_offset = False
    decodes = False  # whether the file is text in the input's encoding
    uses_job_reader = False
    reads_empty_files = False
    needs_layout = False  # it would misread a part of a peermr output without one
    has_column_types = False
    compresses_itself = False  # so a codec's suffix, as in a.parquet.gzip, may be only a label
    takes_any_bytes = False  # so that only a file's name can say that it is packed
    decoded_as: str | None = None  # the format of what `decode` gives, if it has that
    options: tuple[str, ...] = ()  # the fields of ReadOptions that only such a format honours

    def can_split(self, path: str, options: ReadOptions) -> bool:
        """Whether ranges of a plain file can be read apart. If not, `read` gets all of it."""
        return False

    def check(self, given: InputFile) -> None:  # noqa: B027 (most formats have nothing to check)
        """Raise InputError, before the job begins, for what the file's start shows to be wrong."""

    def find_borders(self, given: InputFile, start: int, cuts: list[int]) -> list[int]:
        """Move the ascending cuts to where `read` can begin, as it can at `start`, or drop them."""
        return cuts

    def place_after(self, given: InputFile, keys: Sequence[Any]) -> int:
        """About where in the file the batch with these keys ends, which has just been read."""
        # Only a list, since other offsets are found when they are asked for, which is slow.
        if self.keyed_by_offset and type(keys) is list and len(keys) > 1:
            return int(keys[-1] + (keys[-1] - keys[0]) // (len(keys) - 1))
        return given.file.tell()

    def begins_anywhere(self) -> bool:
        """Whether `read` can also begin at a cut outside `quotes` that was not moved."""
        return type(self).find_borders is InputFormat.find_borders

    def text_columns(self, given: InputFile) -> Sequence[str] | None:
        """The columns that `given.types` can convert. None if the format has no such cells."""
        return None

    def quotes(self, given: InputFile) -> Quotes | None:
        """The file's rules for quotes. None if no record can go on past a line's end."""
        return None

    @abstractmethod
    def read(self, given: InputFile, start: int, end: int) -> Iterator[Batch]:
        """The records that begin from `start` up to `end`, which may lie past the file's end."""

    def read_items(self, given: InputFile, start: int, end: int) -> Iterator[Batch]:
        """As `read`, but each value is a dataset's item. The keys only say where those lie."""
        return self.read(given, start, end)

    def read_tables(self, given: InputFile, start: int, end: int) -> Iterator[ItemBatch]:
        """As `read_items`, with an Arrow batch in the place of rows wherever that costs less.

        A table that has no rows may give one empty batch, which still has its columns.
        """
        return self.read_items(given, start, end)

    def decode(self, given: InputFile, start: int, end: int) -> Iterator[bytes]:
        """The records of a range, as a file in which it costs less to begin anywhere."""
        raise NotImplementedError

    def column_types(self, given: InputFile) -> bytes:
        """The file's Arrow schema, serialized. Only for a format that `has_column_types`."""
        raise NotImplementedError


class WriteOptions(Struct, frozen=True):
    writes_null: bool = False  # whether None is written as a key; else its value stands alone
    raw_csv: bool = False
    codec: str | None = None  # one of the format's `own_codecs`
    schema: Any = None  # OUTPUT_SCHEMA
    input_types: bytes = b""  # the `column_types` of the job's input
    job_writer: Callable[[BinaryIO, Iterator[tuple[Any, Any]]], object] | None = None
    scratch: Path | None = None  # for temporary files
    memory_bytes: int = 0  # the task's, of which a writer may take a share
    folder: str = ""  # where in the output the part lies, if it was emitted
    partition_by: tuple[str, ...] = ()  # the columns whose values have chosen that folder
    will_be_cut: bool = False  # by `finish`, which then needs a draft


class Writer(ABC):
    @abstractmethod
    def write(self, keys: Column, values: Column) -> None:
        """Raises InputError for a pair that the format cannot hold."""

    def write_table(self, batch: Any) -> None:
        """Write a pyarrow.RecordBatch as the pairs (None, row), if the format `takes_tables`."""
        raise NotImplementedError

    def write_encoded(self, data: bytes, count: int, has_keys: bool) -> None:
        """Write pairs as `records.encoded` gives them, if the format `takes_encoded`."""
        raise NotImplementedError

    def write_lines(self, data: bytes, count: int) -> None:
        """Write a part's first pairs as `text_lines` gives them, if the format `takes_lines`."""
        raise NotImplementedError

    def close(self) -> None:  # noqa: B027 (most writers hold nothing back)
        """Write whatever is still held back."""

    def describe(self, layout: Layout) -> Layout:
        """Add what the part's reader must know, and its bytes do not say."""
        return layout


class OutputPart(Struct, frozen=True):
    """One part of a finished output."""

    open: Callable[[], AbstractContextManager[BinaryIO]]  # gives it decompressed
    path: str
    records: int
    layout: Layout | None  # None if `_SUCCESS` is of version 1
    modules: Mapping[str, ModuleType]  # where the classes of its pairs are sought first


class OutputFormat(ABC):
    """From pairs to the bytes of one part, and back."""

    suffix = ""
    printable = True
    takes_lines = False  # see `Writer.write_lines`
    takes_encoded = False  # see `Writer.write_encoded`
    takes_tables = False  # see `Writer.write_table`
    drops_null_keys = False  # whether it heeds WriteOptions.writes_null
    is_utf8 = False
    gives_text = False  # whatever a cell was, it is read back as a string
    # Its names for the codecs that it applies inside a part. None: any codec wraps the whole part.
    own_codecs: Mapping[str, str] | None = None
    # Whether its parts must agree on their columns. Its writer then says in Layout.schema what it
    # has met, and the job gets a last stage that calls `finish` unless they all say the same.
    may_need_finishing = False

    def check(self, options: WriteOptions) -> None:  # noqa: B027 (most formats always work)
        """Raise, before the job begins, if it cannot be written here or with these options."""

    next_input: str | None = None  # the input format that reads it; None for plain text

    @abstractmethod
    def open_writer(self, write: Write, options: WriteOptions) -> Writer: ...

    def pairs_of_items(self, items: Column) -> tuple[Column, Column]:
        """The keys and values as which a dataset's items are written."""
        return [None] * len(items), items

    def table_maker(self, options: WriteOptions) -> Callable[[Column, Column], Any | None] | None:
        """A function that makes a table of pairs before a shuffle, for a format that stores tables.

        It gives what `write_table` writes as `write` would these pairs, or None if it cannot.
        """
        return None

    def is_left_to_folder(self, value: Any) -> bool:
        """Whether rows are written without a column of this value, if their folder names it."""
        return False

    @abstractmethod
    def read_back(self, part: OutputPart) -> Iterator[tuple[Any, Any]]:
        """The pairs that a `Result` gives."""

    def read_records(self, part: OutputPart) -> Iterator[tuple[Any, Any]]:
        """One pair for each record, to be converted: a header only names the others' cells."""
        return self.read_back(part)

    def read_batches(self, part: OutputPart) -> Iterator[Stored]:
        """What `read_records` gives, many at a time, and as tables where the part has tables."""
        pairs = self.read_records(part)
        while some := list(islice(pairs, _PAIRS_AT_ONCE)):
            yield [key for key, _ in some], [value for _, value in some]

    def read_all(self, parts: Sequence[OutputPart]) -> Iterable[Stored]:
        """The batches of all the parts, for a caller that holds them all."""
        return chain.from_iterable(map(self.read_batches, parts))

    def finish(
        self,
        part: BinaryIO,
        rows: range,
        write: Write,
        own_schema: bytes | None,
        schemas: Sequence[bytes],
        options: WriteOptions,
    ) -> bool:
        """Write a part again, given the schemas of all in its table. See `may_need_finishing`.

        With no `own_schema` the part is a draft, and `rows` may be only some of its rows.
        Returns whether any of the table's parts has keys.
        """
        raise NotImplementedError

    def join(self, parts: Sequence[OutputPart]) -> Iterator[bytes]:
        """All the parts as one file, in pieces that end with a line."""
        for part in parts:
            with part.open() as file:
                while piece := file.read(BATCH_BYTES):
                    yield piece + file.readline()
