"""The `parquet` format, as the registry sees it. pyarrow is imported when a file is first used."""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from importlib.util import find_spec
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, BinaryIO

from peermr.errors import NodeError
from peermr.formats.arrow.rows import sides_of_items
from peermr.formats.interface import (
    WHOLE_FILE,
    Batch,
    Column,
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
from peermr.formats.registry import DECODED_PARQUET
from peermr_protocol.records.spec import ReadOptions

if TYPE_CHECKING:
    from peermr.formats.parquet.reading import ParquetTable

_MOST_THREADS = 8


def _need_pyarrow() -> None:
    if find_spec("pyarrow") is None:
        raise NodeError("Parquet needs pyarrow, which this Python lacks; install peermr[parquet]")


class ParquetInput(InputFormat):
    options = ("columns",)
    has_column_types = True
    compresses_itself = True
    decoded_as = DECODED_PARQUET

    def can_split(self, path: str, options: ReadOptions) -> bool:
        return True

    def begins_anywhere(self) -> bool:
        return True

    def check(self, given: InputFile) -> None:
        with _opened(given):
            pass

    def find_borders(self, given: InputFile, start: int, cuts: list[int]) -> list[int]:
        with _opened(given) as table:
            return table.find_borders(start, cuts)

    def read(self, given: InputFile, start: int, end: int) -> Iterator[Batch]:
        with _opened(given) as table:
            yield from table.read(start, end)

    def read_tables(self, given: InputFile, start: int, end: int) -> Iterator[ItemBatch]:
        with _opened(given) as table:
            yield from table.read_tables(start, end)

    def place_after(self, given: InputFile, keys: Sequence[Any]) -> int:
        """A range of the bytes stands for that share of the rows, whose numbers are the keys."""
        return int((keys[-1] + 1) * given.kept.get("row_bytes", 0)) if len(keys) else 0

    def decode(self, given: InputFile, start: int, end: int) -> Iterator[bytes]:
        with _opened(given) as table:
            from peermr.formats.parquet.decoded import decode

            yield from decode(table, start, end)

    def column_types(self, given: InputFile) -> bytes:
        with _opened(given) as table:
            return bytes(table.schema.serialize())


class ParquetOutput(OutputFormat):
    suffix = ".parquet"
    printable = False
    next_input = "parquet"
    takes_tables = True
    may_need_finishing = True
    own_codecs = MappingProxyType({"gzip": "gzip", "zstd": "zstd", "lz4": "lz4"})

    def check(self, options: WriteOptions) -> None:
        _need_pyarrow()
        if options.schema is not None:
            from peermr.formats.parquet.writing import check_schema

            check_schema(options.schema)

    def open_writer(self, write: Write, options: WriteOptions) -> Writer:
        _need_pyarrow()
        from peermr.formats.parquet.writing import ParquetPartWriter

        return ParquetPartWriter(write, options)

    def pairs_of_items(self, items: Column) -> tuple[Column, Column]:
        return sides_of_items(items)

    def table_maker(self, options: WriteOptions) -> Callable[[Column, Column], Any | None]:
        _need_pyarrow()
        from peermr.formats.parquet.writing import ColumnMaker

        return ColumnMaker(options).table_of

    def finish(
        self,
        part: BinaryIO,
        rows: range,
        write: Write,
        own_schema: bytes | None,
        schemas: Sequence[bytes],
        options: WriteOptions,
    ) -> bool:
        _need_pyarrow()
        from peermr.formats.parquet.writing import finish_part

        return finish_part(part, rows, write, own_schema, schemas, options)

    def read_back(self, part: OutputPart) -> Iterator[tuple[Any, Any]]:
        with _opened_part(part) as table:
            has_keys = part.layout is not None and part.layout.keyless < part.records
            are_pairs = has_keys and table.schema.names == ["key", "value"]
            for _, rows in table.read(0, WHOLE_FILE):
                yield from (
                    (row["key"], row["value"]) if are_pairs else (None, row) for row in rows
                )

    def read_all(self, parts: Sequence[OutputPart]) -> list[Stored]:
        from concurrent.futures import ThreadPoolExecutor

        # Checksums and decoding both release the GIL.
        with ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS)) as pool:
            return [batch for batches in pool.map(_batches_in, parts) for batch in batches]


def _batches_in(part: OutputPart) -> list[Any]:
    with _opened_part(part) as opened:
        from peermr.formats.arrow.batches import batches_of

        return batches_of(opened.read_table())


@contextmanager
def _opened_part(part: OutputPart) -> Iterator["ParquetTable"]:
    with part.open() as file, _opened(InputFile(file, part.path, ReadOptions())) as table:
        yield table


@contextmanager
def _opened(given: InputFile) -> Iterator["ParquetTable"]:
    _need_pyarrow()
    from peermr.formats.parquet.reading import ParquetTable

    if given.seeks_cheaply:
        # It is put back only after a task that went well, and only while it is inside a row group.
        table = given.kept.pop("table", None) or ParquetTable(given)
        table.read_from(given)
        given.kept["row_bytes"] = table.row_bytes
        yield table
        if table.is_inside_group:
            given.kept["table"] = table
        return
    with tempfile.TemporaryFile() as copy:  # its columns are read in turn, after its end
        given.file.seek(0)
        shutil.copyfileobj(given.file, copy)
        yield ParquetTable(replace(given, file=copy))
