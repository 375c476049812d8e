"""Printing the result of a job that has no output."""

import json
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import BinaryIO

from peermr.cli.output.terminal import emit
from peermr.cli.output.to_json import job_json
from peermr.storage.output.success import SUCCESS_NAME
from peermr_protocol.records.status import JobStatus

_PIECE_BYTES = 1 << 20


def print_result(job: JobStatus) -> None:
    emit(_pieces(Path(job.claim.output), job.output_format))


def print_result_as_json(job: JobStatus) -> None:
    """The job, with the text as its last field. That may exceed memory, so it goes in pieces."""
    start = json.dumps({**job_json(job, has_output=False), "result": ""}).removesuffix('"}')
    text = (
        json.dumps(piece.decode(errors="surrogateescape"))[1:-1].encode()
        for piece in _pieces(Path(job.claim.output), job.output_format)
    )
    emit(chain([start.encode()], text, [b'"}\n']))


def _pieces(output: Path, format: str) -> Iterator[bytes]:
    header = None
    for part in json.loads((output / SUCCESS_NAME).read_bytes())["parts"]:
        with (output / part["name"]).open("rb") as file:
            if format == "csv" and (found := _read_header(file, part["records"])):
                if found != header:
                    yield found
                header = found
            while piece := file.read(_PIECE_BYTES):
                yield piece + file.readline()


def _read_header(file: BinaryIO, records: int) -> bytes | None:
    """A part has a header if it has a row more than it has records. Reads past the header."""
    has_header = sum(1 for _ in _rows(file)) > records
    file.seek(0)
    return next(_rows(file)) if has_header else None


def _rows(file: BinaryIO) -> Iterator[bytes]:
    lines, quotes = [], 0
    for line in file:
        lines.append(line)
        quotes += line.count(b'"')
        if quotes % 2 == 0:  # else the line break is inside a cell
            yield b"".join(lines)
            lines.clear()
