"""The formats of plain lines: `lines` and `bytes` to read, and `text` to write."""

import io
from collections.abc import Callable, Iterator
from types import NoneType
from typing import Any

from peermr.formats.compression import open_decompressed
from peermr.formats.interface import (
    Batch,
    Column,
    InputFile,
    InputFormat,
    OnBad,
    OutputFormat,
    OutputPart,
    Write,
    Writer,
)
from peermr.formats.json_text import cannot_hold, each_to_json, to_json
from peermr.formats.lines import (
    Lines,
    can_seek_lines,
    check_not_wide,
    line_offsets,
    read_blocks,
    read_lines,
)
from peermr_protocol.records.spec import ReadOptions


class LinesInput(InputFormat):
    keyed_by_offset = True
    decodes = True

    def can_split(self, path: str, options: ReadOptions) -> bool:
        return can_seek_lines(path, options.encoding)

    def check(self, given: InputFile) -> None:
        with open_decompressed(given.file, given.path) as content:
            check_not_wide(content.read(8), given.path, given.options.encoding)

    def read(self, given: InputFile, start: int, end: int) -> Iterator[Batch]:
        encoding, size = given.options.encoding, given.batch_bytes
        for lines in read_lines(given.file, given.path, start, end, encoding, block_bytes=size):
            offsets, texts = _drop_undecodable(lines, given.on_bad)
            if texts:
                yield offsets, texts


class BytesInput(InputFormat):
    keyed_by_offset = True

    def can_split(self, path: str, options: ReadOptions) -> bool:
        return can_seek_lines(path, "ascii")

    def read(self, given: InputFile, start: int, end: int) -> Iterator[Batch]:
        for offset, data in read_blocks(given.file, given.path, start, end, given.batch_bytes):
            yield line_offsets(offset, data)[:-1], data.splitlines()


class TextOutput(OutputFormat):
    def open_writer(self, write: Write) -> Writer:
        return LineWriter(write, _format_text)

    def read_back(self, part: OutputPart) -> Iterator[tuple[Any, Any]]:
        for line in written_lines(part):
            key, tab, value = line.removesuffix("\n").partition("\t")
            yield key, value if tab else None


class RawOutput(TextOutput):
    """For stream jobs, whose keys are whole lines of bytes."""

    def open_writer(self, write: Write) -> Writer:
        return _RawWriter(write)


def written_lines(part: OutputPart) -> Iterator[str]:
    return io.TextIOWrapper(part.file, "utf-8", "surrogateescape", newline="\n")


def _drop_undecodable(lines: Lines, on_bad: OnBad) -> tuple[list[int], list[Any]]:
    if not lines.undecodable:
        return lines.offsets[:-1], lines.texts
    for error in lines.undecodable.values():
        on_bad(error)
    kept = [index for index in range(len(lines.texts)) if index not in lines.undecodable]
    return [lines.offsets[index] for index in kept], [lines.texts[index] for index in kept]


class _RawWriter:
    def __init__(self, write: Write) -> None:
        self._write = write

    def write(self, keys: Column, values: Column) -> None:
        self._write(b"\n".join([*keys, b""]))

    def close(self) -> None:
        """Nothing is held back."""


class LineWriter:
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
