"""Sparing a task round trips: the next small objects are fetched while it reads this one."""

import contextlib
import functools
import io
from collections.abc import Iterable
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, BinaryIO

from peermr.errors import NodeError
from peermr.storage.blocks import BlockPath
from peermr.storage.input.sources import open_source
from peermr.storage.outages import brief_patience
from peermr.storage.ranges import Tail
from peermr.storage.urls import is_url
from peermr_protocol.records.spec import Source

if TYPE_CHECKING:
    from concurrent.futures import Executor, Future

SMALL_BYTES = 1 << 20
AT_ONCE = 8


class ReadAhead:
    def __init__(
        self, job_id: str, sources: Iterable[Source], block_path: BlockPath | None
    ) -> None:
        """`sources` are in the order in which they will be opened."""
        small = (s for s in sources if s.size <= SMALL_BYTES and not s.blocks and is_url(s.path))
        self._waiting = {source.path: source for source in small}
        self._fetching: dict[str, Future[bytes | None]] = {}
        self._job_id, self._block_path = job_id, block_path
        self._pool: Executor | None = None  # its threads end when it is dropped

    def open(self, source: Source) -> AbstractContextManager[BinaryIO]:
        fetch = self._fetching.pop(source.path, None)
        self._waiting.pop(source.path, None)
        while self._waiting and len(self._fetching) < AT_ONCE:
            from concurrent.futures import ThreadPoolExecutor

            self._pool = self._pool or ThreadPoolExecutor(AT_ONCE)
            following = self._waiting.pop(next(iter(self._waiting)))
            self._fetching[following.path] = self._pool.submit(_fetch, following)
        if fetch is not None and (data := fetch.result()) is not None:
            return io.BufferedReader(io.BytesIO(data))
        return open_source(source, self._block_path, _tail_of(self._job_id, source))


@functools.lru_cache(maxsize=1)
def _tail_of(job_id: str, source: Source) -> Tail:
    """Kept for the worker's next task: every split of a Parquet or zip file needs its end."""
    return {}


def _fetch(source: Source) -> bytes | None:
    """None after any trouble, which the task then meets by itself, in its own time."""
    with contextlib.suppress(NodeError), brief_patience(), open_source(source) as file:
        return file.read()
    return None
