"""What a user can say about one run of a job, on the command line or as keywords."""

import math
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypedDict

import msgspec

from peermr.errors import Refused
from peermr_protocol.records.spec import MAX_MAPS, MAX_REDUCERS, Id

StrPath = str | os.PathLike[str]

DEFAULT_MEMORY = "256M"
MIN_MEMORY_BYTES = 1 << 20
MAX_SKIPPED = 1_000_000  # each is reported, and the job's outcome must fit in a message

_SIZE = re.compile(r"(\d{1,15}(?:\.\d+)?) ?(?:([KMGT])i?)?B?", re.IGNORECASE)
_LARGEST = (1 << 63) - 1  # that the wire holds
_RANGES = {
    "maps": (1, MAX_MAPS),
    "reducers": (1, MAX_REDUCERS),
    "max_parallel": (1, _LARGEST),
    "skip_bad_records": (0, MAX_SKIPPED),
    "skip_rows": (0, _LARGEST),
}


@dataclass(frozen=True)
class Input:
    """A file, folder, glob, URL or earlier result, with a name or a format of its own.

    A mapper finds the name in `peermr.task().input_name`, which is how a join tells its sides.
    """

    path: StrPath
    name: str | None = None
    format: str | None = None


class RunOptions(TypedDict, total=False):
    """The flags of `peermr run`, as keywords. None means the default."""

    output: StrPath | None
    overwrite: bool
    maps: int | None
    reducers: int | None
    params: Mapping[str, object] | None  # the values reach the job as strings
    input_format: str | None
    output_format: str | None
    output_compression: str | None
    encoding: str | None
    delimiter: str | None
    skip_rows: int | None
    allow_ragged: bool
    rename_duplicates: bool
    memory: int | str | None  # bytes, or as in "256M"
    skip_bad_records: int | None
    task_timeout: float | None  # seconds
    max_parallel: int | None
    backups: bool | None
    sequential: bool


def check_options(options: Mapping[str, object]) -> None:
    for name, value in options.items():
        if name not in RunOptions.__annotations__:
            known = ", ".join(RunOptions.__annotations__)
            raise TypeError(f"run() takes no keyword {name!r}; it takes detach, {known}")
        if value is None:
            continue
        flag = "--" + name.replace("_", "-")
        if name in _RANGES:
            least, most = _RANGES[name]
            if type(value) is not int or value < least:
                raise Refused(f"{flag} must be a whole number of {least} or more, not {value!r}")
            if value > most:
                raise Refused(f"{flag} can be at most {most:,}")
        elif name == "task_timeout":
            if not (isinstance(value, int | float) and 0 < value < math.inf):
                raise Refused(f"{flag} must be a number of seconds above 0, not {value!r}")
        elif name == "params" and not isinstance(value, Mapping):
            raise Refused(f"params must be a dict, not {value!r}")


def parse_size(size: int | str, flag: str, least_bytes: int = 0) -> int:
    """Bytes, from a number with an optional K, M, G or T: powers of 1,024."""
    match = _SIZE.fullmatch(str(size).strip())
    if match is None:
        raise Refused(f"{flag} must be a size such as 256M or 2G, not {size!r}")
    size_bytes = int(float(match[1]) * (1 << 10 * " KMGT".index((match[2] or " ").upper())))
    if size_bytes < least_bytes:
        raise Refused(f"{flag} {size} is {size_bytes:,} bytes; the least is {least_bytes >> 20}M")
    return min(size_bytes, _LARGEST)


def checked_job_id(text: str) -> str:
    try:
        return str(msgspec.convert(text, Id))
    except msgspec.ValidationError:
        raise Refused(f"{text!r:.120} is not a job id") from None
