"""Compressed files, read and written through the codecs' streaming objects.

The codecs' own file classes are not used: some take a damaged second stream for the end of the
file, and all report damage with the same exceptions as a failing disk.
"""

import importlib
import io
import re
import sys
from collections.abc import Callable
from typing import Any, BinaryIO, NamedTuple

from peermr.errors import InputError, NodeError

PIECE_BYTES = 128 << 10
GZIP_WINDOW = 31  # zlib's code for a gzip header, which it writes without a time or a name
ZSTD_WINDOW_LOG = 31  # what `zstd --long=31` needs; memory is used only as the file fills it


class _GzipDecompressor:
    """Gives zlib the interface that the other codecs share."""

    def __init__(self, zlib: Any) -> None:
        self._stream = zlib.decompressobj(GZIP_WINDOW)
        self.needs_input = True
        self.eof = False
        self.unused_data = b""

    def decompress(self, data: bytes, max_length: int) -> bytes:
        plain: bytes = self._stream.decompress(self._stream.unconsumed_tail + data, max_length)
        self.needs_input = len(plain) < max_length
        self.eof = self._stream.eof
        self.unused_data = self._stream.unused_data
        return plain


class Codec(NamedTuple):
    name: str
    suffixes: tuple[str, ...]  # the first is the one that is written
    start: bytes  # a pattern for a file's first bytes
    module: str
    decompressor: Callable[[Any], Any]  # both are given the imported module
    compressor: Callable[[Any], Any]

    @property
    def suffix(self) -> str:
        return self.suffixes[0]

    def load(self) -> Any:
        try:
            return importlib.import_module(self.module)
        except ImportError as error:
            raise NodeError(
                f"{self.suffix} files need the module {self.module}, which this Python lacks"
            ) from error


CODECS = (
    Codec(
        "gzip",
        (".gz", ".gzip", ".bgz"),
        rb"\x1f\x8b\x08",
        "zlib_ng.zlib_ng",  # never zlib in its place: their bytes differ
        _GzipDecompressor,
        lambda m: m.compressobj(wbits=GZIP_WINDOW),
    ),
    Codec(
        "bzip2",
        (".bz2", ".bzip2"),
        rb"BZh[1-9](?:1AY&SY|\x17rE8P)",
        "bz2",
        lambda m: m.BZ2Decompressor(),
        lambda m: m.BZ2Compressor(),
    ),
    Codec(
        "xz",
        (".xz", ".lzma"),
        rb"\xfd7zXZ\0",
        "lzma",
        lambda m: m.LZMADecompressor(),
        # Preset 3 needs 32 MB where the default needs 94 MB of the task's memory.
        lambda m: m.LZMACompressor(preset=3),
    ),
    Codec(
        "zstd",
        (".zst", ".zstd"),
        rb"(?s:P\*M\x18\x04\0\0\0....)?\x28\xb5\x2f\xfd",  # pzstd puts a frame of its own first
        "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd",
        lambda m: m.ZstdDecompressor(
            options={m.DecompressionParameter.window_log_max: ZSTD_WINDOW_LOG}
        ),
        lambda m: m.ZstdCompressor(options={m.CompressionParameter.checksum_flag: 1}),
    ),
    Codec(
        "lz4",
        (".lz4",),
        rb"\x04\x22\x4d\x18",
        "lz4.frame",
        lambda m: m.LZ4FrameDecompressor(),
        lambda m: m.LZ4FrameCompressor(content_checksum=True),
    ),
)
CODEC_BY_NAME = {name: codec for codec in CODECS for name in (codec.name, codec.suffix[1:])}
_CODEC_BY_SUFFIX = {suffix: codec for codec in CODECS for suffix in codec.suffixes}
_SUFFIXES = tuple(_CODEC_BY_SUFFIX)
_CODEC_START = re.compile(b"|".join(b"(?P<%b>%b)" % (c.name.encode(), c.start) for c in CODECS))


def suffix_of(path: str) -> str:
    """The last suffix of a file's name, in lower case."""
    if "?" in path and path.startswith(("http://", "https://")):
        path = path.partition("?")[0]
    _, dot, suffix = path.rpartition(".")
    return dot + suffix.lower() if dot and "/" not in suffix else ""


def codec_of(path: str) -> Codec | None:
    if "?" not in path and not path.lower().endswith(_SUFFIXES):  # which is told four times as fast
        return None
    return _CODEC_BY_SUFFIX.get(suffix_of(path))


def codec_in(start: bytes) -> Codec | None:
    """The codec that a file's first bytes belong to."""
    found = _CODEC_START.match(start)
    return CODEC_BY_NAME[found.lastgroup] if found and found.lastgroup else None


def decompressed(file: BinaryIO, path: str, codec: Codec) -> BinaryIO:
    return io.BufferedReader(_Decompressed(file, path, codec), PIECE_BYTES)


class _Decompressed(io.RawIOBase):
    """All the streams of a file, one after another. Closing it leaves the file open."""

    def __init__(self, file: BinaryIO, path: str, codec: Codec) -> None:
        self.name = path
        self._file = file
        self._codec = codec
        self._module = codec.load()
        self._rewind()

    def _rewind(self) -> None:
        self._file.seek(0)
        self._stream: Any = None
        self._unused = b""
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if whence == io.SEEK_END:
            self.seek(sys.maxsize)
        target = offset if whence == io.SEEK_SET else self._position + offset
        if target < self._position:
            self._rewind()
        while self._position < target and self.read(min(PIECE_BYTES, target - self._position)):
            pass
        return self._position

    def readinto(self, buffer: Any) -> int:
        plain = b""
        while not plain and (self._stream is not None or self._begin_stream()):
            plain = self._decompress(len(buffer))
        buffer[: len(plain)] = plain
        self._position += len(plain)
        return len(plain)

    def _begin_stream(self) -> bool:
        # Tapes and xz pad between streams with zeros. A file that opens with them is damaged.
        while not (data := self._unused.lstrip(b"\0") if self._position else self._unused):
            self._unused = self._file.read(PIECE_BYTES)
            if not self._unused:
                return False
        self._unused = data
        self._stream = self._codec.decompressor(self._module)
        return True

    def _decompress(self, limit: int) -> bytes:
        data, self._unused = self._unused, b""
        starved = False
        if not data and self._stream.needs_input:
            data = self._file.read(PIECE_BYTES)
            starved = not data
        try:
            plain: bytes = self._stream.decompress(data, limit)
        except MemoryError:
            raise
        except Exception as error:  # each codec has an exception of its own
            message = f"the file is damaged, or is not in {self._codec.name} format ({error})"
            raise InputError(message, self.name) from None
        if self._stream.eof:
            self._unused, self._stream = self._stream.unused_data or b"", None
        elif starved and not plain:
            raise InputError(f"the {self._codec.name} data is cut short", self.name)
        return plain


class Compressor:
    """Feeds the codec equal pieces, so that its bytes do not depend on how writes were batched."""

    def __init__(self, write: Callable[[bytes], object], codec: Codec) -> None:
        self._write = write
        self._stream = codec.compressor(codec.load())
        self._pending = bytearray()
        if codec.name == "lz4":
            write(self._stream.begin())

    def write(self, data: bytes) -> None:
        self._pending += data
        while len(self._pending) >= PIECE_BYTES:
            self._write(self._stream.compress(self._pending[:PIECE_BYTES]))
            del self._pending[:PIECE_BYTES]

    def close(self) -> None:
        self._write(self._stream.compress(self._pending) + self._stream.flush())
