"""Inputs behind fsspec URLs. Credentials come from each machine's own environment."""

import contextlib
import errno
import io
import re
from collections.abc import Iterator
from datetime import datetime
from typing import Any, BinaryIO

from peermr.errors import NodeError, Refused
from peermr.storage.files import describe_error
from peermr.storage.input.patterns import by_name, glob_filter, is_glob, is_hidden
from peermr.storage.ranges import RangeReader
from peermr_protocol.records.spec import Source

# Each request fetches this much ahead: few round trips, and little waste past a split's end.
READ_AHEAD_BYTES = 4 << 20

_URL = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+)://")
_CREDENTIALS = re.compile(
    r"""  ://[^/\[]*:[^/]*@                        # user:password@
        | ://[^/\[:]*:(?!\d*/).*@                  # user:pass/word@
        | \A(https?|s3a?)://[^/]*@                 # a token in place of the user
        | \Ahttps?://.*[?&]([\w-]*(signature|credential|token|secret|password|api.?key)|sig|key)=
    """,
    re.VERBOSE | re.IGNORECASE,
)
# What the file systems call the field that changes with the content, the most telling first.
_VERSION_FIELDS = (
    *("ETag", "etag", "generation", "sha"),
    *("mtime", "LastModified", "Last-Modified", "last_modified", "modify", "created"),
)


def is_url(path: str) -> bool:
    return _URL.match(path) is not None


def scheme_of(url: str) -> str:
    return url.partition("://")[0]


def without_file_scheme(path: str) -> str:
    return path.removeprefix("file://")


def refuse_credentials(url: str) -> None:
    """A job's URLs are stored on every node and shown in its status, so they hold no secrets."""
    if _CREDENTIALS.search(url):
        raise Refused(
            f"a URL ({scheme_of(url)}://...) holds credentials, which every node would store; "
            "put them in each machine's environment instead"
        )


@contextlib.contextmanager
def as_os_errors() -> Iterator[None]:
    """fsspec lets through whatever the library behind a file system raises."""
    try:
        yield
    except FileNotFoundError as error:
        # Over HTTP this also stands for a refused connection or a server's error.
        cause = error.__cause__
        detail = f" ({describe_error(cause)})" if cause else ""
        raise FileNotFoundError(errno.ENOENT, f"not found{detail}") from error
    except OSError:
        raise
    except Exception as error:
        raise OSError(errno.EIO, describe_error(error)) from error


def file_system(url: str) -> Any:
    import fsspec

    try:
        kind = fsspec.get_filesystem_class(scheme_of(url))
    except ImportError as error:
        advice = "install peermr[s3]" if scheme_of(url) in ("s3", "s3a") else str(error)
        raise OSError(errno.ENOSYS, f"support for {scheme_of(url)} is missing: {advice}") from error
    # Not url_to_fs, which cuts a name at `::`. The listing cache would hide others' writes.
    return kind(**kind._get_kwargs_from_urls(url), use_listings_cache=False)


def _version(details: dict[str, Any]) -> str:
    version = next((details[field] for field in _VERSION_FIELDS if details.get(field)), "")
    # A listing and a single look-up may give the same moment as a number and as a date.
    return str(version.timestamp() if isinstance(version, datetime) else version)


def size_and_version(url: str) -> tuple[int | None, str]:
    with as_os_errors():
        details = file_system(url).info(url)
    return details["size"], _version(details)


def list_url(url: str) -> list[Source]:
    refuse_credentials(url)
    try:
        with as_os_errors():
            files = _find_files(url)
    except OSError as error:
        raise Refused(f"cannot read input {url}: {describe_error(error)}") from error
    for name, details in files.items():
        if details["size"] is None:
            raise Refused(f"the server does not tell the size of input {name}; download it first")
    return [
        Source(name, files[name]["size"], _version(files[name]))
        for name in sorted(files, key=by_name)
    ]


def _find_files(url: str) -> dict[str, dict[str, Any]]:
    system = file_system(url)
    path = system._strip_protocol(url)
    try:
        details = system.info(path)
    except FileNotFoundError:
        if not is_glob(path) or scheme_of(url) in ("http", "https"):
            raise
        wanted = glob_filter(path)
        matches = {n: d for n, d in system.glob(path, detail=True).items() if wanted(n)}
    else:
        if details["type"] != "directory":
            return {url: details}
        matches = {path: details}
    files = {}
    for match, details in matches.items():
        inside = system.find(match, detail=True) if details["type"] == "directory" else {}
        for name, found in {match: details, **inside}.items():
            below = name[len(match) :].split("/")
            # A name that ends in a slash is the marker that some tools leave for a folder.
            if found["type"] == "file" and name[-1] != "/" and not any(map(is_hidden, below)):
                files[name] = found
    # Listed names lack the scheme, and with some file systems the host too.
    root = url[: url.rfind(path)] if path in url else f"{scheme_of(url)}://"
    return {root + name: details for name, details in files.items()}


def open_url(url: str, size: int) -> BinaryIO:
    """A seekable file, read by ranges. On S3 each range must match the first one's ETag."""
    with as_os_errors():
        remote = file_system(url).open(url, "rb", block_size=READ_AHEAD_BYTES)
    return io.BufferedReader(_UrlReader(url, size, remote))


class _UrlReader(RangeReader):
    def __init__(self, url: str, size: int, remote: Any) -> None:
        super().__init__(size)
        self._url = url
        self._remote = remote

    def _read_at(self, offset: int, target: memoryview) -> int:
        try:
            with as_os_errors():
                self._remote.seek(offset)
                data = self._remote.read(len(target))
        except OSError as error:
            raise NodeError(f"cannot read {self._url}: {describe_error(error)}") from error
        if not data:
            raise NodeError(f"{self._url} ends at byte {offset} of {self._size}")
        target[: len(data)] = data
        return len(data)

    def close(self) -> None:
        self._remote.close()
        super().close()
