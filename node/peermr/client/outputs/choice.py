"""Which format a job writes, and what that adds to its plan."""

import os
import re
from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import replace

from peermr.client.options import RunOptions
from peermr.errors import InputError, NodeError, Refused
from peermr.formats import registry
from peermr.formats.compression import codec_of, suffix_of
from peermr.formats.interface import WriteOptions
from peermr.formats.job_inputs import JobInputs
from peermr.formats.outputs import part_suffix
from peermr.formats.unpacking.files import format_of, unpack
from peermr.job.definition import Job
from peermr.job.stream_job import StreamJob
from peermr.notes import taking_notes
from peermr.storage.input.sources import open_source
from peermr_protocol.records.spec import JobSpec, Stage, StageInput

_OWN_SUFFIX = re.compile(r"(?:\.[0-9A-Za-z_-]+){1,4}")


class OutputChoice(NamedTuple):
    format: str
    compression: str | None
    suffix: str  # of each part's name


def choose_output(job: Job, output: str, options: RunOptions) -> OutputChoice:
    """A flag comes first, then the job, and then the output's name, as in `-o counts.csv.gz`."""
    compression = options.get("output_compression") or job.output_compression
    own_suffix = ""
    if format := options.get("output_format") or job.output_format:
        registry.output_format(format, chosen=True)
    elif job.writer is not None:
        format, own_suffix = registry.JOB_WRITER, _own_suffix(job)
    else:
        format, named_codec = _named_by(output.rstrip("/"))
        if format is None or isinstance(job, StreamJob):
            format, named_codec = registry.DEFAULT_OUTPUT, None
        compression = compression or named_codec
    compression = None if compression == "none" else compression
    try:
        registry.output_format(format).check(WriteOptions(schema=job.output_schema))
    except NodeError as error:
        raise Refused(str(error)) from None
    return OutputChoice(format, compression, own_suffix + part_suffix(format, compression))


def _own_suffix(job: Job) -> str:
    suffix = job.output_suffix and "." + job.output_suffix.removeprefix(".")
    if suffix and not _OWN_SUFFIX.fullmatch(suffix):
        raise Refused(f"OUTPUT_SUFFIX must be an ending such as '.xml', not {job.output_suffix!r}")
    return suffix or ""


def _named_by(output: str) -> tuple[str | None, str | None]:
    codec = codec_of(output)
    suffix = suffix_of(os.path.splitext(output)[0] if codec else output)
    return registry.output_with_suffix(suffix), codec.name if codec else None


def with_finishing(spec: JobSpec) -> JobSpec:
    """If the format's parts may have to be finished, add the stage that does so."""
    if not registry.output_format(spec.output_format).may_need_finishing:
        return spec
    last = spec.stages[-1]
    parts = StageInput((0, last.parts), len(spec.stages) - 1)
    stages = (*spec.stages, Stage(last.step + 1, last.parts, 0, (parts,), "finishing"))
    return replace(spec, stages=stages, input_types=_input_types(spec))


def _input_types(spec: JobSpec) -> bytes:
    """Those of the first file that has any. Only one file is opened to learn its format."""
    inputs = JobInputs(spec.sources, spec.read)
    filled = [source for source in spec.sources if source.size]
    typed = [s for s in filled if registry.input_format(s.format).has_column_types][:1]
    unknown = [source for source in filled if source.may_be][:1]
    for source in sorted(typed + unknown, key=filled.index):
        format = registry.input_format(source.format)
        # Its map says what is wrong with it, and what it leaves out.
        with suppress(InputError, NodeError), taking_notes(), open_source(source) as file:
            files = unpack(format, inputs.describe(source, file), 0, source.size)
            if (first := next(files, None)) and format_of(first.given, format).has_column_types:
                return format_of(first.given, format).column_types(first.given)
    return b""
