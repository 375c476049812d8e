"""A finished job's output, as Python objects."""

import json
from collections.abc import Iterator, Mapping
from types import ModuleType
from typing import Any

from peermr.client.temporary import TemporaryPlace
from peermr.errors import JobFailed
from peermr.formats.compression import open_decompressed
from peermr.formats.interface import OutputPart
from peermr.formats.registry import output_format
from peermr.job.definition import Job
from peermr.storage.input.sources import list_inputs, open_source
from peermr.storage.output.claims import part_paths
from peermr.storage.output.success import SUCCESS_NAME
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
        for part in read_parts(self.output, self._job_modules):
            yield from output_format(self.format).read_back(part)


def read_parts(
    output: str, modules: Mapping[str, ModuleType] | None = None
) -> Iterator[OutputPart]:
    """The parts of a finished output, each open until the next is asked for."""
    paths = part_paths(output)
    with open_source(list_inputs(f"{output.rstrip('/')}/{SUCCESS_NAME}")[0]) as file:
        listed = json.load(file)["parts"]
    for path, part in zip(paths, listed, strict=True):
        with open_source(list_inputs(path)[0]) as raw, open_decompressed(raw, path) as file:
            yield OutputPart(file, path, part["records"], modules or {})
