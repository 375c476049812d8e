"""How fast the long transfers to this process move, which shows a slow link."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from aiohttp import StreamReader

from peermr_protocol.timing import LONG_TRANSFER_SECONDS


class Incoming:
    def __init__(self) -> None:
        self._began_at: dict[StreamReader, float] = {}

    @contextmanager
    def watching(self, body: StreamReader) -> Iterator[None]:
        """Count the body of a request or an answer as a transfer, while it is being read."""
        self._began_at[body] = time.monotonic()
        try:
            yield
        finally:
            self._began_at.pop(body, None)  # all empty bodies are one object

    def bytes_per_second(self) -> float | None:
        """The rate of all long transfers together, or None if there is none."""
        now = time.monotonic()
        rates = [
            body.total_bytes / (now - began_at)
            for body, began_at in self._began_at.items()
            if now - began_at > LONG_TRANSFER_SECONDS and not body.is_eof()
        ]
        return sum(rates) if rates else None
