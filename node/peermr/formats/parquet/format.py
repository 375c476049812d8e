"""The `parquet` format, as the registry sees it. pyarrow is imported when a file is first used."""

from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from types import MappingProxyType
from typing import Any, BinaryIO

from peermr.errors import NodeError
from peermr.formats.interface import (
    WHOLE_FILE,
    Batch,
    InputFile,
    InputFormat,
    OutputFormat,
    OutputPart,
    Write,
    WriteOptions,
    Writer,
)
from peermr_protocol.records.spec import ReadOptions


def _need_pyarrow() -> None:
    if find_spec("pyarrow") is None:
        raise NodeError("Parquet needs pyarrow, which this Python lacks; install peermr[parquet]")


class ParquetInput(InputFormat):
    options = ("columns",)
    has_column_types = True

    def can_split(self, path: str, options: ReadOptions) -> bool:
        return True

    def check(self, given: InputFile) -> None:
        _open(given)

    def find_borders(self, given: InputFile, start: int, cuts: list[int]) -> list[int]:
        borders: list[int] = _open(given).find_borders(start, cuts)
        return borders

    def read(self, given: InputFile, start: int, end: int) -> Iterator[Batch]:
        yield from _open(given).read(start, end)

    def column_types(self, given: InputFile) -> bytes:
        return bytes(_open(given).schema.serialize())


class ParquetOutput(OutputFormat):
    suffix = ".parquet"
    printable = False
    next_input = "parquet"
    writes_drafts = True
    own_codecs = MappingProxyType({"gzip": "gzip", "zstd": "zstd", "lz4": "lz4"})

    def check(self, options: WriteOptions) -> None:
        _need_pyarrow()
        if options.schema is not None:
            from peermr.formats.parquet.writing import check_schema

            check_schema(options.schema)

    def open_writer(self, write: Write, options: WriteOptions) -> Writer:
        _need_pyarrow()
        from peermr.formats.parquet.writing import DraftWriter

        return DraftWriter(write, options)

    def finish(
        self,
        draft: BinaryIO,
        rows: range,
        write: Write,
        schemas: Sequence[bytes],
        options: WriteOptions,
    ) -> bool:
        _need_pyarrow()
        from peermr.formats.parquet.writing import write_parquet

        return write_parquet(draft, rows, write, schemas, options)

    def read_back(self, part: OutputPart) -> Iterator[tuple[Any, Any]]:
        with part.open() as file:
            table = _open(InputFile(file, part.path, ReadOptions()))
            has_keys = part.layout is not None and part.layout.keyless < part.records
            are_pairs = has_keys and table.schema.names == ["key", "value"]
            for _, rows in table.read(0, WHOLE_FILE):
                yield from (
                    (row["key"], row["value"]) if are_pairs else (None, row) for row in rows
                )

    def read_table(self, parts: Sequence[OutputPart]) -> Any:
        _need_pyarrow()
        import pyarrow.parquet

        tables = []
        for part in parts:
            with part.open() as file:
                tables.append(pyarrow.parquet.ParquetFile(file).read())
        return pyarrow.concat_tables(tables)


def _open(given: InputFile) -> Any:
    _need_pyarrow()
    from peermr.formats.parquet.reading import ParquetTable

    return ParquetTable(given)
