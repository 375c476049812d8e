"""Where the regions lie in this node's own map outputs.

Small indexes are kept, so that only the first of the node's reducers waits for the disk.
"""

import asyncio
from collections.abc import Sequence

from peermr.core.rules import CorruptData
from peermr.daemon.concurrency import Threads
from peermr.daemon.shuffle.region_stream import Extents
from peermr.formats.runs import RunIndex
from peermr_protocol.events import Fetch

_WHOLE_BYTES = 64 << 10
_KEPT_INDEXES = 256


class OwnIndexes:
    def __init__(self, disk: Threads) -> None:
        self._disk = disk
        self._kept: dict[tuple[str, str], RunIndex] = {}  # by job and attempt
        # Two threads that make short system calls spend most of their time handing over the GIL.
        self._reading = asyncio.Lock()

    async def look_up(self, fetch: Fetch, paths: Sequence[str]) -> list[Extents | None]:
        """None for an output that is missing or damaged."""
        reducer = fetch.attempt.index
        keys = [(fetch.attempt.job, location.attempt) for location in fetch.locations]
        if all(key in self._kept for key in keys):
            return [_regions(self._kept[key], reducer) for key in keys]
        async with self._reading:
            indexes = [self._kept.get(key) for key in keys]
            room = _KEPT_INDEXES - len(self._kept)

            def read() -> list[Extents | None]:
                for place, path in enumerate(paths):
                    whole_bytes = _WHOLE_BYTES if place < room else 0
                    indexes[place] = indexes[place] or _read(path, reducer, whole_bytes)
                return [_regions(index, reducer) for index in indexes]

            found = await self._disk.run(read)
            for key, index in zip(keys[:room], indexes, strict=False):
                if index and len(index.reducers) > 1:
                    self._kept[key] = index
            return found

    def forget(self, job: str, attempt: str) -> None:
        self._kept.pop((job, attempt), None)

    def forget_job(self, job: str) -> None:
        self._kept = {key: index for key, index in self._kept.items() if key[0] != job}


def _read(path: str, reducer: int, whole_bytes: int) -> RunIndex | None:
    try:
        return RunIndex(path, reducer, whole_bytes)
    except (OSError, CorruptData):
        return None


def _regions(index: RunIndex | None, reducer: int) -> Extents | None:
    try:
        return index.regions(reducer) if index and reducer in index.reducers else None
    except CorruptData:
        return None
