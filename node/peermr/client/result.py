"""A finished job's output, as Python objects."""

import csv
import io
import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

from peermr.client.temporary import TemporaryPlace
from peermr.errors import JobFailed
from peermr.formats.csv.header import MAX_FIELD_CHARACTERS
from peermr.formats.inputs import open_decompressed
from peermr.formats.records import read_records
from peermr.job.definition import Job
from peermr.storage.input.sources import list_inputs, open_source
from peermr.storage.output.claims import part_paths
from peermr_protocol.records.attempts import SkippedRecord
from peermr_protocol.records.status import JobStatus


class Result:
    """A job that succeeded. Iterate over it for its pairs, or give it to `run` as an input.

    With no `output`, or in the `records` format, the pairs have the types that the job yielded.
    The other formats give back what they hold: `text` the strings before and after the first tab
    (None if there is no tab), `jsonl` JSON values, and `csv` None and each row's cells.
    """

    def __init__(
        self,
        status: JobStatus,
        temporary: TemporaryPlace | None = None,
        job: Job | None = None,
    ) -> None:
        if status.state != "succeeded":
            raise JobFailed(status.id, status.failure)
        self.status = status
        """The job's final task counts, sizes and times."""
        self._temporary = temporary
        self._job_modules = job.modules if job else {}
        self._job_classes = job.classes if job else ()

    @property
    def id(self) -> str:
        """The job's id."""
        return self.status.id

    @property
    def counters(self) -> dict[str, int | float]:
        """The totals of `peermr.count`."""
        return dict(self.status.tally.counters)

    @property
    def skipped(self) -> list[SkippedRecord]:
        """The records that `skip_bad_records` left out, each with its path, offset and error."""
        return list(self.status.tally.skipped)

    @property
    def output(self) -> str:
        """The output's folder or URL. If `run` was given none, it lasts as long as this object."""
        return self.status.claim.output

    @property
    def format(self) -> str:
        """The output's format."""
        return self.status.output_format

    @property
    def parts(self) -> list[str]:
        """The paths of the output's parts, in order."""
        return part_paths(self.output)

    def __fspath__(self) -> str:
        return self.output

    def __repr__(self) -> str:
        return f"<peermr.Result of job {self.id}: {self.status.output_records:,} records>"

    def __iter__(self) -> Iterator[tuple[Any, Any]]:
        for path in self.parts:
            with _open_part(path) as file:
                if self.format == "records":
                    for keys, values in read_records(file, path, modules=self._job_modules):
                        yield from zip(keys, values, strict=True)
                else:
                    yield from _read_text(file, self.format)


@contextmanager
def _open_part(path: str) -> Iterator[BinaryIO]:
    with open_source(list_inputs(path)[0]) as raw, open_decompressed(raw, path) as file:
        yield file


def _read_text(file: BinaryIO, format: str) -> Iterator[tuple[Any, Any]]:
    lines = io.TextIOWrapper(file, "utf-8", "surrogateescape", newline="\n")
    if format == "csv":
        csv.field_size_limit(max(csv.field_size_limit(), MAX_FIELD_CHARACTERS))
        yield from ((None, row) for row in csv.reader(lines))
    elif format == "jsonl":
        for value in map(json.loads, lines):
            is_pair = isinstance(value, dict) and list(value) == ["key", "value"]
            yield (value["key"], value["value"]) if is_pair else (None, value)
    else:
        for line in lines:
            key, tab, value = line.removesuffix("\n").partition("\t")
            yield key, value if tab else None
