"""The output formats: from batches of pairs to the bytes of one part."""

from collections.abc import Callable
from types import NoneType
from typing import Any, Protocol

from peermr.errors import NodeError, Refused
from peermr.formats.compression import CODEC_BY_NAME, Compressor
from peermr.formats.csv.writing import CsvFormatter
from peermr.formats.json_text import cannot_hold, each_to_json, to_json
from peermr.formats.records import RecordsWriter

OUTPUT_FORMATS = ("text", "jsonl", "csv", "records")
COMPRESSIONS = tuple(CODEC_BY_NAME)

Column = list[Any]
Write = Callable[[bytes], object]


class Writer(Protocol):
    def write(self, keys: Column, values: Column) -> None:
        """Raises InputError for a pair that the format cannot hold."""

    def close(self) -> None:
        """Writes whatever is still held back."""


def part_suffix(format: str, compression: str | None) -> str:
    if format not in OUTPUT_FORMATS:
        raise Refused(f"unknown output format {format!r}; choose from {', '.join(OUTPUT_FORMATS)}")
    suffix = "" if format == "text" else f".{format}"
    if compression is None:
        return suffix
    if compression not in COMPRESSIONS:
        raise Refused(f"unknown compression {compression!r}; choose from {', '.join(COMPRESSIONS)}")
    codec = CODEC_BY_NAME[compression]
    try:
        codec.load()
    except NodeError as error:
        raise Refused(str(error)) from None
    return suffix + codec.suffix


def open_writer(write: Write, format: str, compression: str | None) -> Writer:
    if compression is not None:
        return _CompressedWriter(Compressor(write, CODEC_BY_NAME[compression]), format)
    if format == "records":
        return RecordsWriter(write)
    if format == "raw":
        return _RawWriter(write)
    if format == "csv":
        return _LineWriter(write, CsvFormatter())
    return _LineWriter(write, {"text": _format_text, "jsonl": _format_jsonl}[format])


class _CompressedWriter:
    def __init__(self, compressor: Compressor, format: str) -> None:
        self._compressor = compressor
        self._writer = open_writer(compressor.write, format, None)

    def write(self, keys: Column, values: Column) -> None:
        self._writer.write(keys, values)

    def close(self) -> None:
        self._writer.close()
        self._compressor.close()


class _RawWriter:
    """For stream jobs, whose keys are whole lines of bytes. No user can choose it."""

    def __init__(self, write: Write) -> None:
        self._write = write

    def write(self, keys: Column, values: Column) -> None:
        self._write(b"\n".join([*keys, b""]))

    def close(self) -> None:
        """Nothing is held back."""


class _LineWriter:
    def __init__(self, write: Write, join_lines: Callable[[Column, Column], str]) -> None:
        self._write = write
        self._join_lines = join_lines

    def write(self, keys: Column, values: Column) -> None:
        if not keys:
            return
        text = self._join_lines(keys, values)
        text += "\n"
        try:
            data = text.encode()
        except UnicodeEncodeError as error:  # a lone surrogate
            before = text[: error.start].rpartition("\n")[2]
            raise cannot_hold(before[-10:] + text[error.start], "UTF-8") from None
        self._write(data)

    def close(self) -> None:
        """Nothing is held back."""


def _format_jsonl(keys: Column, values: Column) -> str:
    keys, values = each_to_json(keys), each_to_json(values)
    return "\n".join(
        [
            value if key == "null" else f'{{"key": {key}, "value": {value}}}'
            for key, value in zip(keys, values, strict=True)
        ]
    )


def _format_text(keys: Column, values: Column) -> str:
    """Checks and encodes a column at a time, so that usual batches run no Python per pair."""
    key_types, value_types = set(map(type, keys)), set(map(type, values))
    if key_types == {NoneType}:
        return "\n".join(_column(values, value_types, "\n\r"))
    if value_types == {NoneType}:
        return "\n".join(_column(keys, key_types, "\n\r"))
    if NoneType in key_types or NoneType in value_types:
        return "\n".join(map(_text_line, keys, values))
    cells = ["", "\t", "", "\n"] * len(keys)
    cells[0::4] = _column(keys, key_types, "\n\r\t")
    cells[2::4] = _column(values, value_types, "\n\r")
    cells.pop()
    return "".join(cells)


def _text_line(key: Any, value: Any) -> str:
    if key is None or value is None:
        return _field(value if key is None else key, "\n\r")
    return "\t".join((_field(key, "\n\r\t"), _field(value, "\n\r")))


def _column(items: list[Any], types: set[type], breakers: str) -> list[str]:
    if types == {str} and not any(map("".join(items).__contains__, breakers)):
        return items
    if not any(issubclass(kind, str) for kind in types):
        return each_to_json(items)
    return [_field(item, breakers) for item in items]


def _field(item: Any, breakers: str) -> str:
    """`breakers` are the characters that would break the line's shape in this place."""
    if isinstance(item, str) and not any(map(item.__contains__, breakers)):
        return item
    return to_json(item)
