"""The `jsonl` format: one JSON value on each line."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from peermr.errors import InputError
from peermr.formats.interface import (
    Batch,
    Column,
    InputFile,
    OnBad,
    OutputFormat,
    OutputPart,
    Write,
    Writer,
)
from peermr.formats.json_text import each_to_json
from peermr.formats.text import LinesInput, LineWriter, written_lines


class JsonlInput(LinesInput):
    def read(self, given: InputFile, start: int, end: int) -> Iterator[Batch]:
        for lines in super().read(given, start, end):
            offsets, values = _parse_json(*lines, given.path, given.on_bad)
            if values:
                yield offsets, values


class JsonlOutput(OutputFormat):
    suffix = ".jsonl"
    next_input = "jsonl"

    def open_writer(self, write: Write) -> Writer:
        return LineWriter(write, _format_jsonl)

    def read_back(self, part: OutputPart) -> Iterator[tuple[Any, Any]]:
        for value in map(json.loads, written_lines(part)):
            is_pair = isinstance(value, dict) and list(value) == ["key", "value"]
            yield (value["key"], value["value"]) if is_pair else (None, value)


def _parse_json(offsets: Sequence[int], texts: Sequence[str], path: str, on_bad: OnBad) -> Batch:
    try:
        return offsets, list(map(msgspec.json.decode, texts))
    except (ValueError, RecursionError):
        pass  # a blank line, a bad one, or what only Python's slower parser takes, such as NaN
    kept, values = [], []
    for offset, text in zip(offsets, texts, strict=True):
        if not text.strip():
            continue
        try:
            values.append(json.loads(text))
        except (ValueError, RecursionError) as error:
            cause = str(error)
            if isinstance(error, json.JSONDecodeError):
                cause = f"{error.msg}: column {error.colno}"
            message = f"the line is not one whole JSON value ({cause}): {text[:60]!r}"
            on_bad(InputError(message, path, offset))
        else:
            kept.append(offset)
    return kept, values


def _format_jsonl(keys: Column, values: Column) -> str:
    keys, values = each_to_json(keys), each_to_json(values)
    return "\n".join(
        [
            value if key == "null" else f'{{"key": {key}, "value": {value}}}'
            for key, value in zip(keys, values, strict=True)
        ]
    )
