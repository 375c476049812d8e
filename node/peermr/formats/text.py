"""The formats of plain lines: `lines` and `bytes` to read, and `text` to write."""

import io
import json
from collections.abc import Iterator
from types import NoneType
from typing import Any

from msgspec.structs import replace

from peermr.core import COMPILED
from peermr.core.text import text_lines
from peermr.formats.encodings import START_BYTES, check_start, is_bytewise
from peermr.formats.interface import (
    WHOLE_FILE,
    Batch,
    Column,
    InputFile,
    InputFormat,
    OnBad,
    OutputFormat,
    OutputPart,
    Write,
    WriteOptions,
    Writer,
)
from peermr.formats.json.values import cannot_hold, each_to_json, to_json
from peermr.formats.lines import Lines, line_offsets, read_blocks, read_lines
from peermr.notes import note
from peermr_protocol.records.spec import Layout, ReadOptions

# The characters that would break a line's shape: anywhere, and in a key that a value follows.
_LINE_BREAKERS = "\n\r"
_KEY_BREAKERS = "\n\r\t"


class LinesInput(InputFormat):
    keyed_by_offset = True
    decodes = True

    def can_split(self, path: str, options: ReadOptions) -> bool:
        return is_bytewise(options.encoding)

    def check(self, given: InputFile) -> None:
        check_start(given, given.file.read(START_BYTES))

    def read(self, given: InputFile, start: int, end: int) -> Iterator[Batch]:
        for lines in read_lines(given, start, end):
            offsets, texts = _drop_undecodable(lines, given.on_bad)
            if texts:
                yield offsets, texts

    def read_items(self, given: InputFile, start: int, end: int) -> Iterator[Batch]:
        """In a text part of peermr's own, a string that was escaped is that string again."""
        plain_lines = given.layout.escaped_from if given.layout else None
        if plain_lines is None:
            yield from self.read(given, start, end)
        elif not start:  # only from there can the lines be counted
            for offsets, texts in self.read(given, 0, WHOLE_FILE):
                yield offsets, [*texts[:plain_lines], *map(_unescape_line, texts[plain_lines:])]
                plain_lines = max(plain_lines - len(texts), 0)


class BytesInput(InputFormat):
    keyed_by_offset = True

    def can_split(self, path: str, options: ReadOptions) -> bool:
        return True

    def read(self, given: InputFile, start: int, end: int) -> Iterator[Batch]:
        for offset, data in read_blocks(given, start, end):
            yield line_offsets(offset, data)[:-1], data.splitlines()


class TextOutput(OutputFormat):
    takes_lines = True
    drops_null_keys = True
    is_utf8 = True

    def open_writer(self, write: Write, options: WriteOptions) -> Writer:
        return _TextWriter(write, options)

    def pairs_of_items(self, items: Column) -> tuple[Column, Column]:
        """A tuple of two is a key and its value. A key with no value is written alone."""
        from peermr.formats.arrow.rows import sides_of_items

        return sides_of_items(items, as_keys=True)

    def read_back(self, part: OutputPart) -> Iterator[tuple[Any, Any]]:
        escaped_from = part.layout.escaped_from if part.layout else None
        for number, line in enumerate(written_lines(part)):
            key, tab, value = line.removesuffix("\n").partition("\t")
            if escaped_from is not None and number >= escaped_from:
                key, value = _unescape(key), _unescape(value)
            yield key, value if tab else None


class RawOutput(TextOutput):
    """For stream jobs, whose keys are whole lines of bytes."""

    takes_lines = False
    drops_null_keys = False
    is_utf8 = False

    def open_writer(self, write: Write, options: WriteOptions) -> Writer:
        return _RawWriter(write)


def written_lines(part: OutputPart) -> Iterator[str]:
    with part.open() as file, io.TextIOWrapper(file, "utf-8", "surrogateescape", "\n") as text:
        yield from text


def encode_lines(text: str) -> bytes:
    """Lines that were joined by LF, with the last one's added."""
    try:
        return (text + "\n").encode()
    except UnicodeEncodeError as error:  # a lone surrogate
        before = text[: error.start].rpartition("\n")[2]
        raise cannot_hold(before[-10:] + text[error.start], "UTF-8") from None


def _drop_undecodable(lines: Lines, on_bad: OnBad) -> tuple[list[int], list[Any]]:
    if not lines.undecodable:
        return lines.offsets[:-1], lines.texts
    for error in lines.undecodable.values():
        on_bad(error)
    kept = [index for index in range(len(lines.texts)) if index not in lines.undecodable]
    return [lines.offsets[index] for index in kept], [lines.texts[index] for index in kept]


class _RawWriter(Writer):
    def __init__(self, write: Write) -> None:
        self._write = write

    def write(self, keys: Column, values: Column) -> None:
        self._write(b"\n".join([*keys, b""]))


class _TextWriter(Writer):
    """A string that would break its line is escaped: it is written as a JSON string.

    From the first such line on, so is a string that only looks escaped. A reader who is told that
    line can then give every string back, and a part that needs no escapes has none.
    """

    def __init__(self, write: Write, options: WriteOptions) -> None:
        self._write = write
        self._writes_null = options.writes_null
        self._lines = self._escaped = 0
        self._escaped_from: int | None = None

    def write(self, keys: Column, values: Column) -> None:
        self.write_lines(self._encode(keys, values), len(keys))

    def write_lines(self, data: bytes, count: int) -> None:
        self._write(data)
        self._lines += count

    def close(self) -> None:
        note("escaped_strings", self._escaped)

    def describe(self, layout: Layout) -> Layout:
        return replace(layout, escaped_from=self._escaped_from)

    def _encode(self, keys: Column, values: Column) -> bytes:
        if self._escaped_from is None:
            is_usual = COMPILED and not (self._writes_null and keys[0] is None)
            if is_usual and (data := text_lines(keys, values)):
                return data
            if (text := self._by_columns(keys, values)) is not None:
                return encode_lines(text)
        numbers = range(self._lines, self._lines + len(keys))
        return encode_lines("\n".join(map(self._line, numbers, keys, values)))

    def _by_columns(self, keys: Column, values: Column) -> str | None:
        """A usual batch, for which no Python runs for each pair. None for any other."""
        key_types, value_types = set(map(type, keys)), set(map(type, values))
        if key_types == {NoneType} and not self._writes_null:
            alone = _column(values, value_types, _LINE_BREAKERS)
        elif value_types == {NoneType}:
            alone = _column(keys, key_types, _LINE_BREAKERS)
        elif NoneType in key_types or NoneType in value_types:
            return None
        else:
            left = _column(keys, key_types, _KEY_BREAKERS)
            right = _column(values, value_types, _LINE_BREAKERS)
            if left is None or right is None:
                return None
            cells = ["", "\t", "", "\n"] * len(keys)
            cells[0::4], cells[2::4] = left, right
            cells.pop()
            return "".join(cells)
        return None if alone is None else "\n".join(alone)

    def _line(self, number: int, key: Any, value: Any) -> str:
        if key is None and not self._writes_null:
            fields = [(value, _LINE_BREAKERS)]
        elif value is None:
            fields = [(key, _LINE_BREAKERS)]
        else:
            fields = [(key, _KEY_BREAKERS), (value, _LINE_BREAKERS)]
        if self._escaped_from is None and any(_breaks(*field) for field in fields):
            self._escaped_from = number
        return "\t".join([self._field(*field) for field in fields])

    def _field(self, item: Any, breakers: str) -> str:
        if not isinstance(item, str):
            return to_json(item)
        if self._escaped_from is None or not (_breaks(item, breakers) or _could_mislead(item)):
            return item
        self._escaped += 1
        return to_json(item)


def _column(items: Column, types: set[type], breakers: str) -> list[str] | None:
    if types == {str}:
        return None if _breaks("".join(items), breakers) else items
    return None if any(issubclass(kind, str) for kind in types) else each_to_json(items)


def _breaks(item: Any, breakers: str) -> bool:
    return isinstance(item, str) and any(map(item.__contains__, breakers))


def _could_mislead(text: str) -> bool:
    """A line is read back as the two halves around its first tab, even if it is one string."""
    return "\\" in text and any(map(_looks_escaped, [text, *text.split("\t", 1)]))


def _looks_escaped(text: str) -> bool:
    return text.startswith('"') and text.endswith('"') and "\\" in text


def _unescape(text: str) -> str:
    return str(json.loads(text)) if _looks_escaped(text) else text


def _unescape_line(line: str) -> str:
    return "\t".join(map(_unescape, line.split("\t", 1)))
