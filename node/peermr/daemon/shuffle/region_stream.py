"""How one reducer's regions of many map outputs cross the network. Every call blocks.

For each map output asked for, in order:

    int32    the number of its regions, one for each run; -1 if the node does not have it
    uint64   the size of each region
    bytes    the regions, which carry their own checksums

The receiver stores the stream as it comes, and then finds the regions in that file.
"""

import os
import struct
from collections.abc import Iterator, Sequence
from pathlib import Path

from peermr.core.rules import CorruptData
from peermr.formats.runs import find_regions

Extents = list[tuple[int, int]]  # offset and size of each region

BATCH_BYTES = 1 << 20
_BATCH_OUTPUTS = 128  # a slow disk still shows progress, however small the regions
_COUNT = struct.Struct("<i")


def look_up(path: str, reducer: int) -> Extents | None:
    try:
        return find_regions(path, reducer)
    except (OSError, CorruptData):
        return None


def read_batches(paths: Sequence[str], reducer: int) -> Iterator[tuple[bytearray, bool]]:
    """The stream in pieces of bounded size, each with whether more follow."""
    batch = bytearray()
    for count, path in enumerate(paths):
        if count and count % _BATCH_OUTPUTS == 0:
            yield batch, True
            batch = bytearray()
        extents = look_up(path, reducer)
        if extents is None:
            batch += _COUNT.pack(-1)
            continue
        batch += _COUNT.pack(len(extents))
        batch += struct.pack(f"<{len(extents)}Q", *(size for _, size in extents))
        for piece in _read(path, extents):
            batch += piece
            if len(batch) >= BATCH_BYTES:
                yield batch, True
                batch = bytearray()
    yield batch, False


def index_stream(path: Path) -> list[Extents | None]:
    """Where each map output's regions lie in a stored stream, as far as they arrived whole."""
    outputs: list[Extents | None] = []
    with path.open("rb") as file:
        end = os.fstat(file.fileno()).st_size
        while file.tell() + _COUNT.size <= end:
            (count,) = _COUNT.unpack(file.read(_COUNT.size))
            if count < 0:
                outputs.append(None)
                continue
            offset = file.tell() + 8 * count
            if offset > end:
                break
            extents = []
            for size in struct.unpack(f"<{count}Q", file.read(8 * count)):
                extents.append((offset, size))
                offset += size
            if offset > end:
                break
            outputs.append(extents)
            file.seek(offset)
    return outputs


def _read(path: str, extents: Extents) -> Iterator[bytes]:
    if not extents:
        return
    with open(path, "rb", buffering=0) as file:
        for offset, size in extents:
            end = offset + size
            while offset < end:
                piece = os.pread(file.fileno(), min(BATCH_BYTES, end - offset), offset)
                if not piece:
                    raise OSError(f"{path} ends before its index says")
                offset += len(piece)
                yield piece
