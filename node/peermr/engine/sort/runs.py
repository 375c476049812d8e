"""A map's output file: its sorted runs, each cut into one region per reducer.

    regions    those of the first run, then those of the second, ...; empty ones are left out
    index      for each reducer, for each run: u64 offset, u64 size, CRC
    footer     u8 version, u32 reducers, u32 runs, CRC

A region checks itself, so it can be copied anywhere:

    chunks     each of the fields of a Pairs, as a tuple: see formats/chunks.py
    trailer    u8 version, u64 size of the chunks, u64 largest payload, CRC
"""

import hashlib
import math
import os
import pickle
import struct
from array import array
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from peermr.engine.sort.pairs import Pairs
from peermr.errors import NodeError
from peermr.formats.chunks import CorruptData as CorruptData
from peermr.formats.chunks import (
    Encoder,
    TooLarge,
    make_chunk,
    read_chunk,
    read_sealed,
    seal,
    sealed_size,
)
from peermr_protocol.records.spec import Record

_VERSION = 1
_ENTRY = struct.Struct("<QQ")
_FOOTER = struct.Struct("<BII")
_TRAILER = struct.Struct("<BQQ")

# A merge holds one chunk of each run. Only a chunk of a single pair is larger than this.
MAX_CHUNK_BYTES = 320 << 10
MAX_CHUNK_KEYS = 2048
_CHUNK_FILL = 0.85  # aimed at, so that few trials are too large
# lz4 is given up for the rest of a region once it leaves more than this share of a chunk.
_WORTH_COMPRESSING = 0.75
_MIN_COMPRESSED_BYTES = 4096

Chunk = tuple[bytes, bytes, int]  # the header, what follows it, and the size of that decompressed

SCRATCH = -1  # the `map_index` of a region that a reducer made while merging


class Region(Record, frozen=True):
    """What one run of one map holds for one reducer."""

    map_index: int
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
        self._encoder = Encoder()
        self._offsets = array("Q", [0])  # where each region starts, and where the last one ends
        self._checksums = hashlib.sha256()
        self._chunk_keys = MAX_CHUNK_KEYS
        self.region_bytes = [0] * reducers

    def write_region(self, batches: Iterable[Pairs]) -> None:
        """Write the next reducer's sorted pairs. After the last reducer's, a new run begins."""
        self.write_chunks(self.chunks_of(batches))

    def chunks_of(self, batches: Iterable[Pairs]) -> Iterator[Chunk]:
        compress = True
        for batch in batches:
            for payload in self._payloads(batch):
                tried = compress and _MIN_COMPRESSED_BYTES <= len(payload) <= MAX_CHUNK_BYTES
                header, stored = make_chunk(payload, compress=tried)
                if tried and len(stored) > _WORTH_COMPRESSING * len(payload):
                    compress = False
                yield header, stored, len(payload)

    def write_chunks(self, chunks: Iterable[Chunk]) -> None:
        """Like `write_region`, for pairs that were encoded earlier."""
        size = largest = 0
        for header, stored, payload_bytes in chunks:
            self._checksums.update(header)
            size += self._file.write(header) + self._file.write(stored)
            largest = max(largest, payload_bytes)
        if size:
            size += self._file.write(seal(_TRAILER.pack(_VERSION, size, largest)))
        self.region_bytes[(len(self._offsets) - 1) % len(self.region_bytes)] += size
        self._offsets.append(self._offsets[-1] + size)

    def finish(self) -> str:
        """Write the index, and return a digest of the whole file."""
        offsets, reducers = self._offsets, len(self.region_bytes)
        regions = len(offsets) - 1
        for reducer in range(reducers):
            for i in range(reducer, regions, reducers):
                self._file.write(seal(_ENTRY.pack(offsets[i], offsets[i + 1] - offsets[i])))
        self._file.write(seal(_FOOTER.pack(_VERSION, reducers, regions // reducers)))
        self._checksums.update(offsets)
        return self._checksums.hexdigest()

    def _payloads(self, pairs: Pairs) -> Iterator[bytes]:
        """Cut pairs into chunks by trial, which saves weighing each of them."""
        start = 0
        while start < len(pairs):
            piece = pairs.slice(start, start + self._chunk_keys)
            content = (piece.keys, piece.values, piece.grouped, piece.frozen, piece.may_hold_nan)
            divisible = len(piece) > 1 or (piece.grouped and len(piece.values[0]) > 1)
            try:
                limit = MAX_CHUNK_BYTES if divisible else math.inf
                payload = self._encoder.encode(content, limit)
            except TooLarge:
                if len(piece) > 1:
                    self._chunk_keys = max(1, len(piece) // 4)
                    continue
                yield from self._payloads(_cut_group(piece))
            else:
                yield payload
                fitting = int(len(piece) * _CHUNK_FILL * MAX_CHUNK_BYTES / len(payload))
                self._chunk_keys = max(1, min(fitting, 4 * self._chunk_keys, MAX_CHUNK_KEYS))
            start += len(piece)


def _cut_group(group: Pairs) -> Pairs:
    """One key's many values, as several smaller groups of that key."""
    values = group.values[0]
    step = max(1, len(values) // 64)
    pieces = [values[start : start + step] for start in range(0, len(values), step)]
    return group.like(group.keys * len(pieces), pieces, grouped=True)


def find_regions(path: str | Path, reducer: int) -> list[tuple[int, int]]:
    """The offset and size of each region that a map's output holds for a reducer, in run order."""
    with open(path, "rb") as file:
        index_end = file.seek(0, os.SEEK_END) - sealed_size(_FOOTER)
        file.seek(max(0, index_end))
        version, reducers, runs = read_sealed(file, _FOOTER)
        _check_version(version)
        if not 0 <= reducer < reducers:
            raise CorruptData(f"it has regions for {reducers} reducers, and none for {reducer}")
        file.seek(max(0, index_end - (reducers - reducer) * runs * sealed_size(_ENTRY)))
        entries = [read_sealed(file, _ENTRY) for _ in range(runs)]
    return [(offset, size) for offset, size in entries if size]


def largest_payload(region: Region) -> int:
    """The size of the region's largest chunk, decompressed."""
    chunk_bytes = region.size - sealed_size(_TRAILER)
    with _opened(region, region.offset + max(0, chunk_bytes)) as file:
        version, size, largest = read_sealed(file, _TRAILER)
        _check_version(version)
        if size != chunk_bytes:
            raise CorruptData("a region has the wrong size")
    return largest


def read_region(region: Region) -> Iterator[Pairs]:
    offset, end = region.offset, region.offset + region.size - sealed_size(_TRAILER)
    while offset < end:
        # Opened anew for each chunk, so that a merge of any width needs one file descriptor.
        with _opened(region, offset) as file:
            content = pickle.loads(read_chunk(file))
            offset = file.tell()
        yield Pairs(*content)


@contextmanager
def _opened(region: Region, offset: int) -> Iterator[BinaryIO]:
    try:
        with open(region.path, "rb") as file:
            file.seek(offset)
            yield file
    except (OSError, CorruptData) as error:
        if region.map_index == SCRATCH:
            raise NodeError(f"cannot read back {region.path}: {error}") from error
        raise RegionLost(region.map_index, error) from error


def _check_version(version: int) -> None:
    if version != _VERSION:
        raise CorruptData(f"it is of version {version}, where this peermr reads {_VERSION}")
