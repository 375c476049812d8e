"""What stands in a key for the content of files and of installed packages: checksums.

A stamp is what a file system says of a file: its size, inode, and the times of its last write and
its last change of any kind. No program can set the latter, so a file with an equal stamp has the
checksum that an earlier run found. Any other is read, and may then prove to be the same.
"""

import os
import sys
import time
import zlib
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import replace

from peermr.errors import NodeError
from peermr.storage.files import checksum_of, unique_name
from peermr.storage.input import pins
from peermr.storage.input.sources import open_source
from peermr.storage.urls import is_url
from peermr_protocol.records.spec import KeepingMode, Source

_READERS = 8
_THREADS_FROM_BYTES = 256 << 10  # for a smaller file, a thread costs more than it gains
# A second change within one tick of the file system's clock would leave the stamp as it is.
_TICK_NS, _COARSE_TICK_NS = 50_000_000, 2_000_000_000
_UNREAD = "unread "
_DESCRIPTIONS = ("METADATA", "PKG-INFO", "RECORD")  # of a package


class Content(NamedTuple):
    id: str  # a checksum; or _UNREAD and the stamp; or a name that nothing else has
    stamp: str = ""  # empty if it cannot vouch for the content


def contents_of(
    sources: Sequence[Source], mode: KeepingMode, earlier: Iterable[Content]
) -> list[Content]:
    """What stands for each source's content. An `unasked` run reads only items and stdin."""
    is_strict = mode == "incremental"
    known = {c.stamp: c for c in earlier if c.stamp and not (is_strict and _UNREAD in c.id)}
    found = [_without_reading(source, mode, known) for source in sources]
    large = [s for s, c in zip(sources, found, strict=True) if not c and _is_worth_a_thread(s)]
    read: dict[Source, Content] = {}
    if len(large) > 1:
        from concurrent.futures import ThreadPoolExecutor

        pool = ThreadPoolExecutor(_READERS)
        try:
            read = dict(zip(large, pool.map(_by_reading, large), strict=True))
        finally:
            pool.shutdown(cancel_futures=True)
    return [c or read.get(s) or _by_reading(s) for s, c in zip(sources, found, strict=True)]


def with_proof(source: Source, content: Content) -> Source:
    """A pin by which a task refuses other content than the one that its key names."""
    has_checksum = len(content.id) == pins.CHECKSUM_DIGITS and _UNREAD not in content.id
    if not has_checksum or is_url(source.path) or pins.proofs_of(source).keys() != {"ctime"}:
        return source
    return replace(source, version=f"{source.version};sha256={content.id}")


def _without_reading(
    source: Source, mode: KeepingMode, known: dict[str, Content]
) -> Content | None:
    if is_url(source.path):
        if mode == "incremental" and not _names_content(source):
            return None
        return Content(f"version {source.size} {source.version or unique_name()}")
    version = source.version
    if ";sha256=" in version:
        return Content(pins.proofs_of(source)["sha256"])
    stamp = f"{source.size} {version}"
    if mode == "unasked" and not source.spooled:
        return Content(_UNREAD + stamp, stamp)
    return known.get(stamp)


def _names_content(source: Source) -> bool:
    """Whether a URL's version proves its content, as an object store's does and no other."""
    is_a_store = source.path.startswith(("s3://", "s3a://", "gs://", "gcs://", "hf://"))
    return is_a_store and bool(source.version)


def _is_worth_a_thread(source: Source) -> bool:
    return source.size > _THREADS_FROM_BYTES or is_url(source.path)


def _by_reading(source: Source) -> Content:
    started = time.time_ns()
    with suppress(NodeError, OSError):  # the task that reads it says what is wrong
        if is_url(source.path):
            with open_source(source) as file:
                return Content(checksum_of(file)[: pins.CHECKSUM_DIGITS])
        checksum, proofs = pins.read_checksum(source.path), pins.proofs_of(source)
        if "ctime" not in proofs:  # its mount makes up the stamps
            return Content(checksum)
        if (changed := os.stat(source.path).st_ctime_ns) == int(proofs["ctime"]):
            is_settled = started - changed > (_TICK_NS if changed % 10**9 else _COARSE_TICK_NS)
            return Content(checksum, f"{source.size} {source.version}" * is_settled)
    return Content(unique_name())


def installed_packages() -> dict[str, str]:
    """A checksum of each, by name. Nobody knows what a task will import, so all count."""
    found: dict[str, int] = {}
    for folder in dict.fromkeys(sys.path):
        with suppress(OSError):
            for entry in sorted(os.listdir(folder or ".")):
                if entry.endswith((".dist-info", ".egg-info")):
                    name = entry.rpartition(".")[0].partition("-")[0]
                    found[name] = _checksum(os.path.join(folder, entry), found.get(name, 0))
    return {name: f"{checksum:x}" for name, checksum in found.items()}


def _checksum(folder: str, checksum: int) -> int:
    """Add a package's description to a checksum. Its RECORD has the hash of each file."""
    checksum = zlib.crc32(os.fsencode(os.path.basename(folder)), checksum)
    for name in _DESCRIPTIONS:
        with suppress(OSError), open(os.path.join(folder, name), "rb") as file:
            # Scripts name the environment's own path, which a fresh copy of it does not share.
            for lines in (b"\n" + file.read()).split(b"\n../"):
                checksum = zlib.crc32(lines.partition(b"\n")[2], checksum)
    return checksum
