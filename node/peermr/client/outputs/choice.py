"""Which format a job writes."""

import os
import re
from typing import NamedTuple

from peermr.client.options import RunOptions
from peermr.errors import NodeError, Refused
from peermr.formats import registry
from peermr.formats.compression import codec_of, suffix_of
from peermr.formats.interface import WriteOptions
from peermr.formats.outputs import part_suffix
from peermr.plan.plans import Plan

_OWN_SUFFIX = re.compile(r"(?:\.[0-9A-Za-z_-]+){1,4}")


class OutputChoice(NamedTuple):
    format: str
    compression: str | None
    suffix: str  # of each part's name


def choose_output(plan: Plan, output: str, options: RunOptions) -> OutputChoice:
    """A flag comes first, then the job, and then the output's name, as in `-o counts.csv.gz`."""
    compression = options.get("output_compression") or plan.output_compression
    own_suffix = ""
    if format := options.get("output_format") or plan.output_format:
        registry.output_format(format, chosen=True)
    elif plan.has_writer:
        format, own_suffix = registry.JOB_WRITER, _own_suffix(plan)
    else:
        format, named_codec = _named_by(output.rstrip("/"))
        if format is None and plan.partition_by:  # lines of text are no table to other tools
            format = registry.PARQUET
        elif format is None or plan.runs_commands:
            format, named_codec = registry.DEFAULT_OUTPUT, None
        compression = compression or named_codec
    compression = None if compression == "none" else compression
    try:
        registry.output_format(format).check(WriteOptions(schema=plan.output_schema))
    except NodeError as error:
        raise Refused(str(error)) from None
    return OutputChoice(format, compression, own_suffix + part_suffix(format, compression))


def _own_suffix(plan: Plan) -> str:
    suffix = plan.output_suffix and "." + plan.output_suffix.removeprefix(".")
    if suffix and not _OWN_SUFFIX.fullmatch(suffix):
        raise Refused(f"OUTPUT_SUFFIX must be an ending such as '.xml', not {plan.output_suffix!r}")
    return suffix or ""


def _named_by(output: str) -> tuple[str | None, str | None]:
    codec = codec_of(output)
    suffix = suffix_of(os.path.splitext(output)[0] if codec else output)
    return registry.output_with_suffix(suffix), codec.name if codec else None
