"""Reading the chunks of a Parquet file's columns, so that a file at a URL is fetched once."""

import io
from bisect import bisect_right
from collections.abc import Iterable
from typing import Any

from peermr.formats.interface import InputFile

_MAX_SPAN_BYTES = 4 << 20
_MAX_GAP_BYTES = 4 << 10  # some writers put a little metadata after each chunk


def place_of(chunk: Any) -> range:
    start = min(filter(None, [chunk.dictionary_page_offset, chunk.data_page_offset]), default=0)
    return range(start, start + chunk.total_compressed_size)


class Fetcher:
    """Fetches neighbouring chunks together if they are small, and otherwise just what is read."""

    def __init__(self, given: InputFile, chunks: Iterable[Any], buffer_bytes: int) -> None:
        """`buffer_bytes` is what the reader of each column asks for at a time."""
        self.buffer_bytes = buffer_bytes
        self.size = given.file.seek(0, io.SEEK_END)
        self.given = given
        self._spans: list[range] = []
        self._held: dict[range, bytes] = {}
        for place in sorted(map(place_of, chunks), key=lambda place: place.start):
            if len(place) <= buffer_bytes:
                last = self._spans[-1] if self._spans else None
                is_near = last and place.start - last.stop <= _MAX_GAP_BYTES
                if last and is_near and place.stop - last.start <= _MAX_SPAN_BYTES:
                    place = range(self._spans.pop().start, place.stop)
                self._spans.append(place)

    def forget_before(self, offset: int) -> None:
        self._held = {place: data for place, data in self._held.items() if place.stop > offset}

    def read(self, place: range, *, again: bool) -> bytes:
        """With `again`, the same bytes will be asked for once more."""
        at = bisect_right(self._spans, place.start, key=lambda span: span.start) - 1
        if at >= 0 and place.stop <= (span := self._spans[at]).stop:
            return self._fetch(span, hold=True)[place.start - span.start : place.stop - span.start]
        return self._fetch(place, hold=again)

    def _fetch(self, place: range, *, hold: bool) -> bytes:
        if (data := self._held.pop(place, None)) is None:
            self.given.will_read(place.start, place.stop)
            self.given.file.seek(place.start)
            data = self.given.file.read(len(place))
        if hold:
            self._held[place] = data
        return data


class FetchedFile(io.RawIOBase):
    """The file as one reader sees it. One that `goes_ahead` is followed by another."""

    def __init__(self, fetcher: Fetcher, *, goes_ahead: bool) -> None:
        self._fetcher, self._goes_ahead = fetcher, goes_ahead
        self._position = 0

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._fetcher.size)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        place = range(self._position, self._fetcher.size if size < 0 else self._position + size)
        data = self._fetcher.read(place, again=self._goes_ahead)
        self._position += len(data)
        return data
