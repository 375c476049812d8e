"""The `jsonl` format: one JSON value on each line."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from peermr.core import COMPILED
from peermr.core.text import jsonl_lines
from peermr.errors import InputError, shorten
from peermr.formats.encodings import BOM, START_BYTES
from peermr.formats.folders.columns import add_columns, is_whole_number
from peermr.formats.interface import (
    Batch,
    Column,
    InputFile,
    OutputFormat,
    OutputPart,
    Write,
    WriteOptions,
    Writer,
)
from peermr.formats.json.values import each_to_json
from peermr.formats.text import LinesInput, encode_lines, written_lines
from peermr.notes import note

# How one document begins: with an array, or with an object that goes on in the next line.
_DOCUMENT = r'\s*(?:(\[)|\{(?:.*[^}\s])?[ \t\r]*\n[ \t"])'


class JsonlInput(LinesInput):
    def read(self, given: InputFile, start: int, end: int) -> Iterator[Batch]:
        for lines in super().read(given, start, end):
            offsets, values = _parse_json(given, *lines)
            add_columns(values, given.folder_columns)
            if values:
                yield offsets, values

    read_items = read


class JsonFileInput(JsonlInput):
    """JSON lines under the suffix .json, as Spark and DuckDB write them. A document is refused."""

    def check(self, given: InputFile) -> None:
        super().check(given)
        _refuse_document(given)

    def read(self, given: InputFile, start: int, end: int) -> Iterator[Batch]:
        if not start:
            _refuse_document(given)
        yield from super().read(given, start, end)

    read_items = read


class JsonlOutput(OutputFormat):
    suffix = ".jsonl"
    next_input = "jsonl"
    drops_null_keys = True
    is_utf8 = True

    def open_writer(self, write: Write, options: WriteOptions) -> Writer:
        return _JsonlWriter(write, options)

    def pairs_of_items(self, items: Column) -> tuple[Column, Column]:
        from peermr.formats.arrow.rows import as_rows

        return super().pairs_of_items(as_rows(items))

    def is_left_to_folder(self, value: Any) -> bool:
        """Only if the folder's name gives back the same value."""
        if type(value) in (str, int):
            return is_whole_number(str(value)) == (type(value) is int)
        return value is None

    def read_back(self, part: OutputPart) -> Iterator[tuple[Any, Any]]:
        has_keys = part.layout is None or part.layout.keyless < part.records
        for value in map(json.loads, written_lines(part)):
            is_pair = has_keys and isinstance(value, dict) and list(value) == ["key", "value"]
            yield (value["key"], value["value"]) if is_pair else (None, value)


def _refuse_document(given: InputFile) -> None:
    given.file.seek(0)
    head = given.file.read(START_BYTES).decode(given.options.encoding or "utf-8", "ignore")
    given.file.seek(0)
    if found := re.match(_DOCUMENT, head.removeprefix(BOM)):
        raise InputError(
            "a .json file is read as one JSON object on each line, and this one begins as "
            f"{'an array' if found[1] else 'an indented document'}; if it is one value, read it "
            'with format="files" and give its text to json.loads, and if each line is one, '
            'pass format="jsonl"',
            given.path,
        )


def _parse_json(given: InputFile, offsets: Sequence[int], texts: Sequence[str]) -> Batch:
    try:
        return offsets, list(map(msgspec.json.decode, texts))
    except (ValueError, RecursionError):
        pass  # a blank line, a bad one, or what only Python's slower parser takes, such as NaN
    kept, values, blank = [], [], 0
    for offset, line in zip(offsets, texts, strict=True):
        text = line.removeprefix(BOM)  # files that were joined keep theirs
        if not text.strip():
            blank += 1
            continue
        try:
            values.append(json.loads(text))
        except (ValueError, RecursionError) as error:
            cause = str(error)
            if isinstance(error, json.JSONDecodeError):
                cause = f"{error.msg}: column {error.colno}"
            message = f"the line is not one whole JSON value ({cause}): {shorten(text, 60)!r}"
            if offset == 0 and text.strip() in ("[", "{"):
                flag = given.flag("--input-format", "files")
                message += f"; if the whole file is one value, {flag} gives its text"
            given.on_bad(InputError(message, given.path, offset))
        else:
            kept.append(offset)
    note("empty_rows", blank, given.path)
    return kept, values


class _JsonlWriter(Writer):
    def __init__(self, write: Write, options: WriteOptions) -> None:
        self._write = write
        self._writes_null = options.writes_null

    def write(self, keys: Column, values: Column) -> None:
        keyless = not self._writes_null
        if COMPILED and (data := jsonl_lines(keys, values, keyless)):
            self._write(data)
            return
        texts = zip(keys, each_to_json(keys), each_to_json(values), strict=True)
        lines = [
            value if key is None and keyless else f'{{"key": {name}, "value": {value}}}'
            for key, name, value in texts
        ]
        self._write(encode_lines("\n".join(lines)))
