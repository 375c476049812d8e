"""Noticing that a large transfer to this process crawls.

Such a transfer fills the queue of a very slow link with seconds of data, and every heartbeat has to
wait its turn behind them.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from aiohttp import StreamReader

_CRAWL_BYTES_PER_SECOND = 50_000  # above this, even a long queue empties between two heartbeats
_CRAWL_SECONDS = 1.0


class Incoming:
    def __init__(self) -> None:
        self._began_at: dict[StreamReader, float] = {}

    @contextmanager
    def watching(self, body: StreamReader) -> Iterator[None]:
        """For as long as the body of a request or an answer is being read."""
        self._began_at[body] = time.monotonic()
        try:
            yield
        finally:
            self._began_at.pop(body, None)  # all empty bodies are one object

    def is_crawling(self) -> bool:
        now = time.monotonic()
        rates = [
            body.total_bytes / (now - began_at)
            for body, began_at in self._began_at.items()
            if now - began_at > _CRAWL_SECONDS and not body.is_eof()
        ]
        return bool(rates) and sum(rates) < _CRAWL_BYTES_PER_SECOND
