"""The output file of one or more maps: sorted runs, each cut into one region per reducer.

    regions    those of the first run, then those of the second, ...; empty ones are left out
    index      for each reducer, for each run: u64 offset, u64 size, CRC
    footer     u8 version, u32 reducers, u32 runs, CRC

A region checks itself, so it can be copied anywhere:

    chunks     see formats/chunks.py; each holds entries: see core/plain/entries.py
    trailer    u8 version, u64 size of the chunks, u64 largest payload, CRC

A run may instead hold attachments: regions that begin with a marking chunk, and whose other chunks
are no business of the sort's. Each travels to its reducer as any region does.
A run of pieces, from a shuffle of tables, is the same with another mark, which holds a number.

Nodes serve and fetch regions. They import this alone, and start sooner without the sort.
"""

import hashlib
import os
import struct
from array import array
from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate, chain, groupby
from operator import itemgetter
from pathlib import Path
from typing import BinaryIO, TypeVar

from peermr.core.rules import CHUNK_BYTES, CorruptData
from peermr.errors import NodeError
from peermr.formats.chunks import (
    Readable,
    make_chunk,
    read_chunk,
    read_sealed,
    read_size,
    seal,
    sealed_size,
    unseal,
)
from peermr_protocol.records.attempts import HEAT_COLUMNS
from peermr_protocol.records.spec import Record

T = TypeVar("T")

_VERSION = 2
_ENTRY = struct.Struct("<QQ")
_FOOTER = struct.Struct("<BII")
_TRAILER = struct.Struct("<BQQ")
_ENTRY_BYTES, _FOOTER_BYTES, _TRAILER_BYTES = map(sealed_size, (_ENTRY, _FOOTER, _TRAILER))

# lz4 is given up for the rest of a run once it leaves more than this share of a chunk.
_WORTH_COMPRESSING = 0.75
_MIN_COMPRESSED_BYTES = CHUNK_BYTES // 2  # smaller regions are too soon sent to be worth the time
# Only a chunk with a very large pair is larger. Such a one is stored as it is, so that a small
# region is known to have small chunks without a look at it.
_MAX_COMPRESSED_BYTES = 3 * CHUNK_BYTES
_MAX_LZ4_RATIO = 255
_MAX_READ_BYTES = 1 << 30  # systems cut short or refuse a read of 2 GiB

ATTACHMENT_MARK = b"what follows in this region is an attachment"
PIECES_MARK = b"what follows in this region are pieces, number "
_MARK_BYTES = 64  # more than any mark takes

SCRATCH = -1  # the `map_index` of a region that a reducer made while merging


class Region(Record, frozen=True):
    """What one run holds for one reducer."""

    map_index: int  # of the first map in its file
    path: str
    offset: int
    size: int


class RegionLost(Exception):
    """A map's region is missing or damaged."""

    def __init__(self, map_index: int, cause: Exception) -> None:
        super().__init__(f"the output of map {map_index} cannot be read: {cause}")
        self.map_index = map_index


class RunWriter:
    def __init__(self, file: BinaryIO, reducers: int) -> None:
        self._file = file
        self._reducers = reducers
        self._offsets = array("Q", [0])  # where each region starts, and where the last one ends
        self._attached: set[int] = set()  # the runs that hold attachments
        self._checksums = hashlib.sha256()
        self._compresses = True

    @property
    def runs(self) -> int:
        return (len(self._offsets) - 1) // self._reducers

    @property
    def region_bytes(self) -> list[int]:
        """How much has been written for each reducer, without attachments."""
        offsets, sizes = self._offsets, [0] * self._reducers
        for run in set(range(self.runs)) - self._attached:
            for reducer, at in enumerate(range(run * len(sizes), (run + 1) * len(sizes))):
                sizes[reducer] += offsets[at + 1] - offsets[at]
        return sizes

    def write_run(self, chunks: Iterable[tuple[int, bytes]]) -> str:
        """Write chunks that are in order, each with its reducer. Returns a digest of the run."""
        self._compresses, self._checksums = True, hashlib.sha256()
        sizes = array("Q", bytes(8 * self._reducers))
        for reducer, region in groupby(chunks, itemgetter(0)):
            sizes[reducer] = self._write_region(region)
        self._offsets.extend(accumulate(sizes, initial=self._offsets.pop()))
        self._file.flush()  # or a process that the job forks might write the rest too
        self._checksums.update(sizes)
        return self._checksums.hexdigest()

    def attach(self, payloads: Iterable[tuple[int, bytes]]) -> str:
        """Like `write_run`, for a run of attachments."""
        self._attached.add(self.runs)
        return self.write_marked(ATTACHMENT_MARK, payloads)

    def write_marked(self, mark: bytes, payloads: Iterable[tuple[int, bytes]]) -> str:
        return self.write_run(
            chunk
            for reducer, region in groupby(payloads, itemgetter(0))
            for chunk in chain([(reducer, mark)], region)
        )

    def finish(self, runs: int | None = None) -> None:
        """Write the index of all runs, or of the first so many."""
        offsets, reducers = self._offsets, self._reducers
        if runs is not None:
            del offsets[runs * reducers + 1 :]
        for reducer in range(reducers):
            for i in range(reducer, len(offsets) - 1, reducers):
                self._file.write(seal(_ENTRY.pack(offsets[i], offsets[i + 1] - offsets[i])))
        self._file.write(seal(_FOOTER.pack(_VERSION, reducers, self.runs)))

    def _write_region(self, chunks: Iterable[tuple[int, bytes]]) -> int:
        write, size, largest = self._file.write, 0, 0
        for _, payload in chunks:
            length = len(payload)
            tried = self._compresses and _MIN_COMPRESSED_BYTES <= length <= _MAX_COMPRESSED_BYTES
            header, stored = make_chunk(payload, compress=tried)
            if tried and len(stored) > _WORTH_COMPRESSING * length:
                self._compresses = False
            self._checksums.update(header)
            size += write(header) + write(stored)
            if length > largest:
                largest = length
        return size + write(seal(_TRAILER.pack(_VERSION, size, largest)))


def heat_of(region_bytes: list[int]) -> tuple[int, ...]:
    """See `MapOutput.heat`."""
    heat = [0] * min(len(region_bytes), HEAT_COLUMNS)
    for reducer, size in enumerate(region_bytes):
        heat[reducer * len(heat) // len(region_bytes)] += size
    return tuple(heat)


class _Cursor:
    """Reads a file from an offset on, in a third of the system calls that `open` would make.

    A shuffle comes here several times for each pair of a map and a reducer.
    """

    def __init__(self, descriptor: int, offset: int) -> None:
        self.descriptor = descriptor
        self.offset = offset

    def read(self, size: int) -> bytes:
        most = size if size < _MAX_READ_BYTES else _MAX_READ_BYTES
        data = os.pread(self.descriptor, most, self.offset)
        self.offset += (got := len(data))
        return data + self.read(size - got) if 0 < got < size else data


def find_regions(path: str | Path, reducer: int) -> list[tuple[int, int]]:
    """The offset and size of each region that a map's output holds for a reducer, in run order."""
    return RunIndex(path, reducer).regions(reducer)


class RunIndex:
    """The index of a map's output, for one reducer. If it is at most `whole_bytes`, for all."""

    def __init__(self, path: str | Path, reducer: int, whole_bytes: int = 0) -> None:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            end = max(0, os.lseek(descriptor, 0, os.SEEK_END) - _FOOTER_BYTES)
            version, reducers, runs = unseal(os.pread(descriptor, _FOOTER_BYTES, end), _FOOTER)
            _check_version(version)
            self._row_bytes = runs * _ENTRY_BYTES
            if not 0 <= reducer < reducers:
                raise CorruptData(f"it has regions for {reducers} reducers, and none for {reducer}")
            is_whole = reducers * self._row_bytes <= whole_bytes
            self.reducers = range(reducers) if is_whole else range(reducer, reducer + 1)
            start = max(0, end - (reducers - self.reducers.start) * self._row_bytes)
            self._rows = os.pread(descriptor, len(self.reducers) * self._row_bytes, start)
        finally:
            os.close(descriptor)

    def regions(self, reducer: int) -> list[tuple[int, int]]:
        first = self.reducers.index(reducer) * self._row_bytes
        regions = []
        for start in range(first, first + self._row_bytes, _ENTRY_BYTES):
            offset, size = unseal(self._rows[start : start + _ENTRY_BYTES], _ENTRY)
            if size:
                regions.append((offset, size))
        return regions


def largest_payload(region: Region) -> int:
    """At least the size of the region's largest chunk, decompressed."""
    if region.size <= _MAX_COMPRESSED_BYTES:
        return min(region.size * _MAX_LZ4_RATIO, _MAX_COMPRESSED_BYTES)
    chunk_bytes = region.size - _TRAILER_BYTES

    def read_trailer(file: Readable) -> int:
        version, size, largest = read_sealed(file, _TRAILER)
        _check_version(version)
        if size != chunk_bytes:
            raise CorruptData("a region has the wrong size")
        return largest

    return _read_at(region, region.offset + chunk_bytes, read_trailer)[0]


def mark_of(region: Region) -> bytes:
    """Its first payload if that is short enough for a mark, and otherwise nothing."""
    size, _ = _read_at(region, region.offset, read_size)
    return next(read_region(region)) if size <= _MARK_BYTES else b""


def read_region(
    region: Region, on_chunk: Callable[[int, int], None] | None = None
) -> Iterator[bytes]:
    """The payloads of its chunks. `on_chunk` hears of each one's stored size and its payload's."""
    offset, end = region.offset, region.offset + region.size - _TRAILER_BYTES
    while offset < end:
        start, (payload, offset) = offset, _read_at(region, offset, read_chunk)
        if on_chunk is not None:
            on_chunk(offset - start + _TRAILER_BYTES * (offset >= end), len(payload))
        yield payload


def _read_at(region: Region, offset: int, read: Callable[[Readable], T]) -> tuple[T, int]:
    """What is read and where it ends. No file stays open, so a merge may have any width."""
    try:
        file = _Cursor(os.open(region.path, os.O_RDONLY), offset)
        try:
            return read(file), file.offset
        finally:
            os.close(file.descriptor)
    except (OSError, CorruptData) as error:
        if region.map_index == SCRATCH:
            raise NodeError(f"cannot read back {region.path}: {error}") from error
        raise RegionLost(region.map_index, error) from error


def _check_version(version: int) -> None:
    if version != _VERSION:
        raise CorruptData(f"it is of version {version}, where this peermr reads {_VERSION}")
