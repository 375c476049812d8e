"""Sparing a task round trips: the next small files are fetched while it reads this one."""

import contextlib
import functools
import io
import os
import resource
from collections.abc import Iterable
from contextlib import AbstractContextManager
from itertools import islice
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
HINTED_FILES = 64


class ReadAhead:
    def __init__(
        self, job_id: str, sources: Iterable[Source], block_path: BlockPath | None
    ) -> None:
        """`sources` are in the order in which they will be opened."""
        small = {s.path: s for s in sources if s.size <= SMALL_BYTES and not s.blocks}
        self._waiting = {path: source for path, source in small.items() if is_url(path)}
        self._local = dict.fromkeys(path for path in small if path not in self._waiting)
        self._disk_reads: int | None = None
        self._fetching: dict[str, Future[bytes | None]] = {}
        self._job_id, self._block_path = job_id, block_path
        self._pool: Executor | None = None  # its threads end when it is dropped

    def open(self, source: Source) -> AbstractContextManager[BinaryIO]:
        if source.path in self._local:
            del self._local[source.path]
            if self._local:
                self._hint_if_the_disk_is_read()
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

    def _hint_if_the_disk_is_read(self) -> None:
        """Have the system read the next files ahead, if the last was not in memory already."""
        before, self._disk_reads = (
            self._disk_reads,
            resource.getrusage(resource.RUSAGE_SELF).ru_inblock,
        )
        if before not in (None, self._disk_reads) and hasattr(os, "posix_fadvise"):
            for path in list(islice(self._local, HINTED_FILES)):
                del self._local[path]
                with contextlib.suppress(OSError):
                    file = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
                    try:
                        os.posix_fadvise(file, 0, SMALL_BYTES, os.POSIX_FADV_WILLNEED)
                    finally:
                        os.close(file)


@functools.lru_cache(maxsize=1)
def _tail_of(job_id: str, source: Source) -> Tail:
    """A cache of the file's end, which every split of a Parquet or zip file needs."""
    return {}


def _fetch(source: Source) -> bytes | None:
    """A file's bytes, or None after any trouble, which the task then meets by itself."""
    with contextlib.suppress(NodeError), brief_patience(), open_source(source) as file:
        return file.read()
    return None
