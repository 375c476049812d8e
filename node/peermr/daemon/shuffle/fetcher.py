"""Gets the regions that this node's reducers need, and remembers where they lie."""

import asyncio
import itertools
import logging
from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct, field

from peermr.daemon.concurrency import Threads
from peermr.daemon.data.data_folder import DataFolder, remove
from peermr.daemon.shuffle.own_indexes import OwnIndexes
from peermr.daemon.shuffle.region_stream import BATCH_BYTES, Extents, index_stream
from peermr.errors import ClusterUnreachable
from peermr.formats.runs import Region
from peermr.net.remote import Remote
from peermr.net.routes import GetRegions
from peermr.storage.files import describe_scratch_error
from peermr_protocol.events import Fetch, FetchEnded
from peermr_protocol.records.attempts import Location

log = logging.getLogger(__name__)

MAX_FETCHES = 8
MAX_FETCHES_PER_SOURCE = 2  # so that a frozen source leaves room for the others


class _Route(Struct):
    """The fetches that run or wait for one source, directly or through one relay."""

    turns: asyncio.Semaphore = field(
        default_factory=lambda: asyncio.Semaphore(MAX_FETCHES_PER_SOURCE)
    )
    fetches: int = 0
    failures: int = 0


class RegionFetcher:
    def __init__(self, address: str, folder: DataFolder, remote: Remote, disk: Threads) -> None:
        self._address = address
        self._folder = folder
        self._remote = remote
        self._disk = disk
        self._turns = asyncio.Semaphore(MAX_FETCHES)
        self._own_indexes = OwnIndexes(disk)
        self._with_files: dict[str, set[str]] = {}  # by job, the attempts that have downloaded
        self._routes: dict[tuple[str, str | None], _Route] = {}
        self._file_numbers = itertools.count()
        # By job, the reduce's attempt and the map's attempt.
        self._regions: dict[str, dict[str, dict[str, tuple[Region, ...]]]] = {}

    async def fetch(self, fetch: Fetch) -> FetchEnded:
        attempt = fetch.attempt
        if fetch.source == self._address:
            paths = [self._folder.map_runs(attempt.job, each.attempt) for each in fetch.locations]
            found = await self._own_indexes.look_up(fetch, paths)
            return self._record(fetch, paths, found)
        self._with_files.setdefault(attempt.job, set()).add(attempt.id)
        path = self._folder.scratch(attempt.job) / attempt.id / f"{next(self._file_numbers)}"
        try:
            found = await self._download_in_turn(fetch, path)
        except OSError as error:
            await self._disk.run(remove, path)
            cause = describe_scratch_error(error, self._folder.root)
            return FetchEnded(attempt.id, fetch.source, disk_error=cause)
        return self._record(fetch, [str(path)] * len(found), found)

    def regions(self, job: str, attempt: str, location: Location) -> tuple[Region, ...] | None:
        """What the attempt has fetched from one map output."""
        return self._regions.get(job, {}).get(attempt, {}).get(location.attempt)

    def forget_attempt(self, job: str, attempt: str) -> bool:
        """Returns whether it has downloaded anything."""
        self._regions.get(job, {}).pop(attempt, None)
        self._own_indexes.forget(job, attempt)
        with_files = self._with_files.get(job, set())
        has_files = attempt in with_files
        with_files.discard(attempt)
        return has_files

    def forget_job(self, job: str) -> None:
        self._regions.pop(job, None)
        self._with_files.pop(job, None)
        self._own_indexes.forget_job(job)

    def _record(
        self, fetch: Fetch, paths: Sequence[str], found: Sequence[Extents | None]
    ) -> FetchEnded:
        attempt = fetch.attempt
        held = self._regions.setdefault(attempt.job, {}).setdefault(attempt.id, {})
        fetched, missing, size = [], [], 0
        # A stream that broke off has only the first of the locations.
        for location, path, extents in zip(fetch.locations, paths, found, strict=False):
            if extents is None:
                missing.append(location)
                continue
            fetched.append(location)
            held[location.attempt] = tuple(Region(location.index, path, *at) for at in extents)
            size += sum(length for _, length in extents)
        return FetchEnded(attempt.id, fetch.source, tuple(fetched), tuple(missing), size)

    async def _download_in_turn(self, fetch: Fetch, path: Path) -> list[Extents | None]:
        key = fetch.source, fetch.via
        route = self._routes.setdefault(key, _Route())
        failures = route.failures
        route.fetches += 1
        try:
            async with route.turns, self._turns:
                # Those that queued behind a failure share it, and do not each wait out a timeout.
                if route.failures != failures:
                    return []
                found = await self._download(fetch, path)
                route.failures += len(found) < len(fetch.locations)
                return found
        finally:
            route.fetches -= 1
            if not route.fetches:
                del self._routes[key]

    async def _download(self, fetch: Fetch, path: Path) -> list[Extents | None]:
        attempt = fetch.attempt
        maps = tuple(location.attempt for location in fetch.locations)
        via = None if fetch.via in (self._address, fetch.source) else fetch.via
        request = GetRegions(attempt.job, attempt.index, maps)
        pieces: list[bytes] = []
        pending_bytes = 0
        try:
            async with self._remote.stream(fetch.source, request, via=via) as stream:
                async for piece, _ in stream.iter_chunks():
                    pieces.append(piece)
                    pending_bytes += len(piece)
                    if pending_bytes >= BATCH_BYTES:
                        batch, pieces, pending_bytes = pieces, [], 0
                        # Nothing more is read meanwhile, so a slow disk slows the sender.
                        await self._disk.write(_append, path, batch)
        except ClusterUnreachable as error:
            log.debug("a fetch for task %s broke off: %s", attempt.task, error)
        return await self._disk.write(_finish, path, pieces)


def _append(path: Path, pieces: list[bytes]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab") as file:
        file.writelines(pieces)


def _finish(path: Path, pieces: list[bytes]) -> list[Extents | None]:
    _append(path, pieces)
    found = index_stream(path)
    if not any(found):
        path.unlink()
    return found
