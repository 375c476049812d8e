"""A scan of a range of an input, and reading a split with what the scans have found.

A packed input is copied (copies.py), and so is a large row group once it is decoded. In a CSV file,
the quotes are followed (quoted.py). The part of a scan ends with a chunk that holds its `Findings`
in msgpack, and then its size.
"""

import io
import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import cache
from itertools import chain, pairwise
from typing import Any, BinaryIO, NamedTuple

import msgspec

from peermr.core.rules import CorruptData
from peermr.errors import InputError
from peermr.formats.chunks import make_chunk, read_chunk, read_sealed, seal, sealed_size
from peermr.formats.interface import InputFile, InputFormat, Write
from peermr.formats.scans.copies import Copy, CopyReader, CopyTooLarge, copy_writer
from peermr.formats.scans.quoted import EITHER, Mark, follow_range, whole_records
from peermr.formats.unpacking.files import Unpacked, format_of, unpack
from peermr_protocol.records.spec import Split

Open = Callable[[], AbstractContextManager[BinaryIO]]

_END = struct.Struct("<Q")


class Crossings(msgspec.Struct, tag=True):
    """For the end of each split: are quotes open there, if they were not at its start, or were?"""

    ends: list[tuple[int, tuple[bool, ...]]]


class NoCopy(msgspec.Struct, tag=True):
    """The copy grew past its limit. So the first split stands for all that was scanned."""


Findings = Copy | Crossings | NoCopy


class Scan(NamedTuple):
    """A finished scan of the input that a split is from."""

    scanned: range
    name: str  # of its part
    open: Open


def scan(
    format: InputFormat, stored: InputFile, scanned: Split, splits: Iterable[Split], write: Write
) -> Findings:
    """Write the part for those of the job's `splits` that lie in the `scanned` one."""
    files = unpack(format, stored, scanned.start, scanned.end)
    first = next(files, None)
    is_plain = first is not None and first.given.file is stored.file and stored.seeks_cheaply
    found: Findings = NoCopy()
    if first and is_plain and (quotes := format_of(first.given, format).quotes(first.given)):
        starts = {split.start for split in splits if split.source == scanned.source}
        borders = [*sorted(at for at in starts if scanned.start <= at < scanned.end), scanned.end]
        ends = [(b, follow_range(first.given, quotes, a, b, EITHER)) for a, b in pairwise(borders)]
        found = Crossings(ends)
    else:
        with suppress(CopyTooLarge), copy_writer(write, scanned.end - scanned.start) as writer:
            for given, start, end in chain([first] if first else [], files):
                if is_plain:
                    writer.add_decoded(format_of(given, format), given, start, end)
                else:
                    writer.add(format_of(given, format), given)
            found = writer.finish()
    chunk = b"".join(make_chunk(msgspec.msgpack.encode(found)))
    write(chunk + seal(_END.pack(len(chunk))))
    return found


@contextmanager
def files_of_split(
    format: InputFormat,
    open_input: Open,
    describe: Callable[[BinaryIO], InputFile],
    split: range,
    scans: Sequence[Scan],
    kept: dict[str, Any],
) -> Iterator[Iterator[Unpacked]]:
    """The plain files in a split, each with the range to read.

    `scans` are in the input's order. `kept` is the one that `describe` gives to each file.
    """
    own = next((each for each in scans if split.start in each.scanned), None)
    found = own and _findings(own, kept)
    if own and isinstance(found, Copy):
        with _checked(own) as part, ExitStack() as stack:
            stored = cache(lambda: describe(stack.enter_context(open_input())))
            reader = CopyReader(found, own.scanned, describe(part), stored)
            yield reader.files(format, reader.place_at(split.start), reader.place_at(split.stop))
        return
    if own and isinstance(found, NoCopy):
        if split.start > own.scanned.start:
            yield iter(())
            return
        split, own = own.scanned, None
    if own and ("marks" not in kept or kept["marks"][-1][0] < split.stop):
        kept["marks"] = _marks(scans[: scans.index(own) + 1], kept)
    with open_input() as file:
        files = unpack(format, describe(file), split.start, split.stop)
        if own:
            marks = kept["marks"]
            files = (whole_records(format_of(f.given, format), *f, marks) for f in files)
        yield files


def _marks(scans: Sequence[Scan], kept: dict[str, Any]) -> list[Mark]:
    marks = [(0, False)]
    for each in scans:
        found = _findings(each, kept)
        assert isinstance(found, Crossings)
        for end, after in found.ends:
            marks.append((end, after[marks[-1][1]]))
    return marks


def _findings(scan: Scan, kept: dict[str, Any]) -> Findings:
    found: dict[str, Findings] = kept.setdefault("scans", {})
    if scan.name not in found:
        with _checked(scan) as file:
            end = file.seek(max(file.seek(0, io.SEEK_END) - sealed_size(_END), 0))
            file.seek(end - read_sealed(file, _END)[0])
            found[scan.name] = msgspec.msgpack.decode(read_chunk(file), type=Findings)
    return found[scan.name]


@contextmanager
def _checked(scan: Scan) -> Iterator[BinaryIO]:
    """An InputError makes staging check the part, which is made again if it is damaged."""
    with scan.open() as file:
        try:
            yield file
        except CorruptData as error:
            raise InputError(f"it is damaged: {error}", "the scan of an input") from error
