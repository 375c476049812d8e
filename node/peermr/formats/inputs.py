"""The input formats: from one split of a source to batches of keys and values."""

import json
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, BinaryIO

import msgspec

from peermr.errors import InputError
from peermr.formats.compression import open_decompressed
from peermr.formats.csv.header import Header, read_header
from peermr.formats.csv.rows import find_borders, read_rows
from peermr.formats.lines import (
    BATCH_BYTES,
    BOM,
    Lines,
    OnBad,
    can_seek_lines,
    check_not_wide,
    describe_undecodable,
    line_offsets,
    raise_error,
    read_blocks,
    read_lines,
)
from peermr.formats.records import read_records
from peermr_protocol.records.spec import ReadOptions, Source, Split

__all__ = [
    "INPUT_FORMATS",
    "Batch",
    "is_splittable",
    "open_decompressed",
    "read_split",
    "sample_split",
]

INPUT_FORMATS = ("lines", "csv", "jsonl", "files", "bytes", "records")
MAX_FILE_BYTES = 512 << 20  # for the `files` format, which holds a whole file as one value
SAMPLE_WINDOWS = 32
SAMPLE_BLOCK_BYTES = 16 << 10

Batch = tuple[Sequence[Any], Sequence[Any]]


def is_splittable(source: Source, options: ReadOptions) -> bool:
    if source.format == "bytes":
        return can_seek_lines(source.path, "ascii")
    if source.format == "csv" and not (options.delimiter or ",").isascii():
        return False
    by_line = source.format in ("lines", "csv", "jsonl")
    return by_line and can_seek_lines(source.path, options.encoding)


def read_split(
    file: BinaryIO, source: Source, split: Split, options: ReadOptions, on_bad: OnBad | None = None
) -> Iterator[Batch]:
    """The records of a split that `plan_splits` made, from the source's raw `file`.

    A bad record raises InputError, or goes to `on_bad` and is left out. What is wrong with the
    file as a whole always raises.
    """
    header = read_header(file, source.path, options) if source.format == "csv" else None
    return _read(file, source, split, options, header, on_bad or raise_error, BATCH_BYTES)


def sample_split(
    file: BinaryIO, source: Source, split: Split, options: ReadOptions, records: int
) -> Iterator[Batch]:
    """About that many records from all over the split, always the same ones, and no bad ones."""
    header = read_header(file, source.path, options) if source.format == "csv" else None
    size = split.end - split.start
    if size <= BATCH_BYTES or not is_splittable(source, options):
        batches = _read(file, source, split, options, header, _ignore, BATCH_BYTES)
        yield from _thin(batches, max(records, 1))
        return
    windows = max(1, min(SAMPLE_WINDOWS, records))
    starts = [split.start + size * n // windows for n in range(windows)]
    if header is not None:
        starts = find_borders(file, source.path, header, split.start, starts)
    for start, end in pairwise([*starts, split.end]):
        wanted = max(1, records // windows)
        window = Split(split.source, start, end)
        for keys, values in _read(
            file, source, window, options, header, _ignore, SAMPLE_BLOCK_BYTES
        ):
            yield keys[:wanted], values[:wanted]
            wanted -= len(keys)
            if wanted <= 0:
                break


def _ignore(error: InputError) -> None:
    """The map that reads this record reports it."""


def _thin(batches: Iterator[Batch], records: int) -> Iterator[Batch]:
    """Every nth record of a stream of unknown length: n doubles whenever too many are held."""
    keys: list[Any] = []
    values: list[Any] = []
    stride = 1
    seen = 0
    for batch_keys, batch_values in batches:
        keys += batch_keys[-seen % stride :: stride]
        values += batch_values[-seen % stride :: stride]
        seen += len(batch_keys)
        while len(keys) > 2 * records:
            keys, values, stride = keys[::2], values[::2], stride * 2
    if keys:
        count = min(records, len(keys))
        chosen = [n * len(keys) // count for n in range(count)]
        yield [keys[n] for n in chosen], [values[n] for n in chosen]


def _read(
    file: BinaryIO,
    source: Source,
    split: Split,
    options: ReadOptions,
    header: Header | None,
    on_bad: OnBad,
    block_bytes: int,
) -> Iterator[Batch]:
    path, start, end = source.path, split.start, split.end
    match source.format:
        case "lines" | "jsonl":
            for lines in read_lines(
                file, path, start, end, options.encoding, block_bytes=block_bytes
            ):
                offsets, values = _drop_undecodable(lines, on_bad)
                if source.format == "jsonl":
                    offsets, values = _parse_json(offsets, values, path, on_bad)
                if values:
                    yield offsets, values
        case "csv":
            if header is not None:
                blocks = read_lines(
                    file,
                    path,
                    start,
                    end,
                    options.encoding,
                    keep_ends=True,
                    block_bytes=block_bytes,
                )
                ragged = options.allow_ragged
                yield from read_rows(
                    blocks, path, header, on_bad, allow_ragged=ragged, batch_bytes=block_bytes
                )
        case "bytes":
            for offset, data in read_blocks(file, path, start, end, block_bytes):
                yield line_offsets(offset, data)[:-1], data.splitlines()
        case "files":
            if text := _read_whole(file, path, options.encoding, on_bad):
                yield [path], [text]
        case "records":
            with open_decompressed(file, path) as content:
                yield from read_records(content, path)
        case unknown:
            raise InputError(f"unknown input format {unknown!r}", path)


def _drop_undecodable(lines: Lines, on_bad: OnBad) -> tuple[list[int], list[Any]]:
    if not lines.undecodable:
        return lines.offsets[:-1], lines.texts
    for error in lines.undecodable.values():
        on_bad(error)
    kept = [index for index in range(len(lines.texts)) if index not in lines.undecodable]
    return [lines.offsets[index] for index in kept], [lines.texts[index] for index in kept]


def _parse_json(
    offsets: list[int], texts: list[str], path: str, on_bad: OnBad
) -> tuple[list[int], list[Any]]:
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


def _read_whole(file: BinaryIO, path: str, encoding: str, on_bad: OnBad) -> str:
    data = bytearray()
    with open_decompressed(file, path) as content:
        while piece := content.read(BATCH_BYTES):
            data += piece
            if len(data) > MAX_FILE_BYTES:
                message = f"the files format has a limit of {MAX_FILE_BYTES >> 20} MB a file"
                raise InputError(f"{message}; read this one as lines, or with reader(file)", path)
    try:
        check_not_wide(bytes(data[:8]), path, encoding)
        return data.decode(encoding).removeprefix(BOM)
    except InputError as error:
        on_bad(error)
    except UnicodeError as error:
        on_bad(InputError(describe_undecodable(error, encoding, len(data)), path, 0))
    return ""
