"""Printing the result of a job that has no output."""

import json
from collections.abc import Iterator
from itertools import chain

from peermr.cli.output.terminal import emit
from peermr.cli.output.to_json import job_json
from peermr.client.finished_outputs import output_parts
from peermr.formats.registry import output_format
from peermr_protocol.records.status import JobStatus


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
    return output_format(job.output_format).join(output_parts(job.claim.output))
