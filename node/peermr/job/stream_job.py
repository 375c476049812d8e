"""A job made of shell commands: what it is, and how it travels."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from peermr.errors import Refused
from peermr.formats.registry import STREAM_BYTES
from peermr.job.definition import Job, Step
from peermr.job.hadoop import KeyRules
from peermr.job.travel.packing import Packed, embed_files, side_files
from peermr_protocol import wire
from peermr_protocol.records.spec import Code, Record

_ENTRY = ".peermr-commands"
_VERSION = 2  # version 1 has the commands alone


class Commands(Record, frozen=True):
    mapper: str
    combiner: str | None = None
    reducer: str | None = None
    keys: KeyRules = KeyRules()
    locale: dict[str, str] | None = None  # the client's variables; None leaves each node its own


class StreamJob(Job):
    def __init__(self, commands: Commands, files: Sequence[str] = ()) -> None:
        for role in ("mapper", "combiner", "reducer"):
            command = getattr(commands, role)
            if command is not None and not command.strip():
                raise Refused(f"--{role} is empty; `cat` passes every line on")
        # The engine asks a step only whether it has a reducer. The commands do the work.
        step = Step(reducer=None if commands.reducer is None else lambda key, values: None)
        super().__init__(steps=[step], input_format=STREAM_BYTES, files=files)
        self.commands = commands

    @property
    def name(self) -> str:
        return f"stream {' '.join(self.commands.mapper.split())}"[:80]


def pack_stream_job(job: StreamJob) -> Packed:
    """Each file lies in the commands' folder under its last name, as with Hadoop."""
    files: dict[str, Path] = {}
    for name, file in _shipped(job.files):
        if files.setdefault(name, file) != file:
            raise Refused(f"--file: {files[name]} and {file} would both be named {name}")
    embedded, large, executables = embed_files(files)
    scripts = [name for name, data in embedded.items() if data.startswith(b"#!")]
    locale = {name: value for name, value in sorted(os.environ.items()) if is_locale_variable(name)}
    embedded[_ENTRY] = wire.pack(replace(job.commands, locale=locale), _VERSION)
    return Code("stream", _ENTRY, embedded, tuple(sorted({*executables, *scripts}))), large


def load_stream_job(entry: Path) -> StreamJob:
    data = entry.read_bytes()
    with suppress(wire.PeerError):
        return StreamJob(wire.unpack(data, Commands, 1))
    return StreamJob(wire.unpack(data, Commands, _VERSION))


def is_locale_variable(name: str) -> bool:
    return name == "LANG" or name.startswith("LC_")


def _shipped(names: Sequence[str]) -> Iterator[tuple[str, Path]]:
    for name in names:
        if not (os.path.isfile(name) or os.path.isdir(name)):
            raise Refused(f"--file: there is no {name}")
        path = Path(os.path.abspath(name))
        yield from side_files([path.name], path.parent)
