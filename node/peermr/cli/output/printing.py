"""Printing the result of a job that has no output, and any output for `peermr cat`."""

import json
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import PurePosixPath
from typing import Any

from peermr.cli.output.terminal import emit
from peermr.cli.output.to_json import job_json
from peermr.client.finished_outputs import named_parts, output_parts
from peermr.errors import InputError
from peermr.formats import registry
from peermr.formats.interface import OutputFormat, OutputPart, WriteOptions
from peermr.formats.json.values import to_json
from peermr.formats.outputs import PairWriter
from peermr_protocol.records.status import JobStatus

_PAIRS_AT_ONCE = 1024


def print_result(job: JobStatus) -> None:
    emit(_pieces(job))


def print_result_as_json(job: JobStatus) -> None:
    """The job, with the text as its last field. That may exceed memory, so it goes in pieces."""
    start = json.dumps({**job_json(job, has_output=False), "result": ""}).removesuffix('"}')
    text = (
        json.dumps(piece.decode(errors="surrogateescape"))[1:-1].encode() for piece in _pieces(job)
    )
    emit(chain([start.encode()], text, [b'"}\n']))


def _pieces(job: JobStatus) -> Iterator[bytes]:
    return registry.output_format(job.output_format).join(output_parts(job.claim.output))


def print_output(output: str, wanted: str | None) -> None:
    parts = named_parts(output)
    name = _format_of(parts[0]) if parts else registry.DEFAULT_OUTPUT
    written = registry.output_format(name)
    if wanted == name or (wanted is None and written.printable):
        emit(written.join(parts))
    else:
        emit(_converted(written, parts, wanted or registry.DEFAULT_OUTPUT))


def _format_of(part: OutputPart) -> str:
    """The first version of `_SUCCESS` has no layouts, so there a part's name must tell."""
    if part.layout:
        return part.layout.format
    suffixes = PurePosixPath(part.path).suffixes or [""]
    return registry.output_with_suffix(suffixes[0]) or registry.DEFAULT_OUTPUT


def _converted(written: OutputFormat, parts: list[OutputPart], format: str) -> Iterator[bytes]:
    pieces: list[bytes] = []
    is_keyless = all(part.layout and part.layout.keyless == part.records for part in parts)
    has_keys = not is_keyless and any(key is not None for key, _ in _pairs(written, parts))
    writer = PairWriter(pieces.append, format, options=WriteOptions(writes_null=has_keys))
    pairs = _pairs(written, parts)
    while batch := list(islice(pairs, _PAIRS_AT_ONCE)):
        keys, values = map(list, zip(*batch, strict=True))
        writer.write(_printable(keys), _printable(values))
        yield b"".join(pieces)
        pieces.clear()
    writer.close()
    yield from pieces


def _pairs(written: OutputFormat, parts: list[OutputPart]) -> Iterator[tuple[Any, Any]]:
    return chain.from_iterable(map(written.read_records, parts))


def _printable(item: Any, depth: int = 20) -> Any:
    """What JSON cannot hold, such as bytes and NaN, is shown as Python writes it."""
    try:
        to_json(item)
    except InputError:
        if depth and isinstance(item, list | tuple):
            return [_printable(each, depth - 1) for each in item]
        if depth and isinstance(item, dict) and all(isinstance(name, str) for name in item):
            return {name: _printable(each, depth - 1) for name, each in item.items()}
        return repr(item)
    return item
