"""An input on a web server: read by ranges if the server has them, and else from its start.

Requests go through fsspec's session, so that headers and proxies configured for it apply.
"""

import re
from contextlib import closing
from typing import Any
from urllib.parse import quote

from peermr.storage import urls
from peermr.storage.input.pins import changed, reading
from peermr.storage.ranges import BlockwiseReader
from peermr_protocol.records.spec import Source

SILENCE_SECONDS = 30.0
GZIP_SUFFIXES = (".gz", ".tgz")
_PIECE_BYTES = 1 << 20
_CONTENT_RANGE = re.compile(r"bytes (\d+)-(\d+)/(\d+)")
_URL_PUNCTUATION = "!$%&'()*+,/:;=?@[]"
_RANGE_NOT_SATISFIABLE = 416


def pin(url: str) -> Source:
    def describe(system: Any) -> Source:
        with closing(_Answer(system, url, (0, 1))) as answer:
            if answer.span:
                return Source(url, answer.span[2], answer.version)
        with closing(_Answer(system, url, None)) as answer:
            size = answer.length
            if size is None:  # the only way to learn it is to count
                size = sum(map(len, iter(answer.read, b"")))
            return Source(url, size, answer.version, seekable=False)

    return urls.request(url, describe)


class HttpReader(BlockwiseReader):
    """Reads on from one answer for as long as it can, and asks again if that breaks off."""

    def __init__(self, source: Source) -> None:
        super().__init__(source.size, self._read_from)
        self._source = source
        self._answer: _Answer | None = None
        self._next = self._end = 0  # the offsets that the open answer has yet to give

    def _read_from(self, start: int, end: int) -> bytes:
        def attempt(system: Any) -> bytes | None:
            try:
                return self._next_piece(system, start, end)
            except Exception:
                self._hang_up()
                raise

        with reading(self._source.path):
            piece = urls.request(self._source.path, attempt)
        if piece is None:
            raise changed(self._source)
        return piece

    def _next_piece(self, system: Any, start: int, end: int) -> bytes | None:
        """Some bytes from the start on, or None if the content is not the pinned one."""
        source = self._source
        if self._answer is None or not self._next <= start < self._end:
            self._hang_up()
            self._answer = _Answer(system, source.path, (start, end) if source.seekable else None)
            whole = 0, source.size, source.size if self._answer.is_whole else -1
            self._next, self._end, size = self._answer.span or whole
            if (size, self._answer.version) != (source.size, source.version) or self._next > start:
                return None
        while piece := self._answer.read():
            self._next += len(piece)
            if self._next > self._end or (self._next == self._end and self._answer.read()):
                return None
            if self._next > start:
                return piece[start - self._next :]
        if self._answer.may_end_early:
            raise ConnectionResetError(f"the answer ended at byte {self._next} of {source.size}")
        return None

    def _hang_up(self) -> None:
        if self._answer is not None:
            self._answer.close()
            self._answer = None

    def close(self) -> None:
        self._hang_up()
        super().close()


class _Answer:
    """The answer to one GET, for a range of bytes or for all."""

    def __init__(self, system: Any, url: str, wanted: tuple[int, int] | None) -> None:
        self._loop = system.loop
        self._response = response = self._wait_for(_get, system, url, wanted)
        headers = response.headers
        is_encoded = headers.get("Content-Encoding", "identity") not in ("identity", "")
        match = _CONTENT_RANGE.fullmatch(headers.get("Content-Range", ""))
        self.span: tuple[int, int, int] | None = None
        """The start and the end of the bytes that are sent, and the size of the whole file."""
        if response.status == 206 and match and not is_encoded:
            self.span = int(match[1]), int(match[2]) + 1, int(match[3])
        self.is_whole = response.status == 200
        self.length: int | None = None if is_encoded else response.content_length
        self.version = str(headers.get("ETag") or headers.get("Last-Modified", ""))
        # With neither a length nor chunks, a broken connection looks like the end of the file.
        self.may_end_early = response.content_length is None and "Transfer-Encoding" not in headers

    def read(self) -> bytes:
        return bytes(self._wait_for(self._response.content.read, _PIECE_BYTES))

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._response.release)

    def _wait_for(self, action: Any, *arguments: Any) -> Any:
        from fsspec.asyn import sync

        return sync(self._loop, action, *arguments, timeout=SILENCE_SECONDS)


async def _get(system: Any, url: str, wanted: tuple[int, int] | None) -> Any:
    # A range counts the bytes that are sent, so they must not be compressed on the way.
    headers = {**system.kwargs.get("headers", {}), "Accept-Encoding": "identity"}
    if wanted:
        headers["Range"] = f"bytes={wanted[0]}-{wanted[1] - 1}"
    address = system.encode_url(url)
    settings = system.kwargs | {
        "headers": headers,
        "middlewares": (_escape_address,),
        "timeout": None,  # a download may take any time, as long as it is never silent for long
        # Some servers call a .gz file's own compression an encoding. Its reader undoes that one.
        "auto_decompress": not address.path.endswith(GZIP_SUFFIXES),
    }
    response = await (await system.set_session()).get(address, **settings)
    if response.status != _RANGE_NOT_SATISFIABLE:
        response.raise_for_status()
    return response


async def _escape_address(request: Any, send: Any) -> Any:
    """A redirect is followed as it is spelled, except for what no URL may hold, such as a space."""
    url = request.url
    rest = quote(url.raw_path_qs, _URL_PUNCTUATION, errors="surrogateescape")
    if rest != url.raw_path_qs:
        request.url = type(url)(f"{url.origin()}{rest}", encoded=True)
    return await send(request)
