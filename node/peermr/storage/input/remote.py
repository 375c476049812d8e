"""Inputs behind URLs: listing them, and reading them as they were when they were listed."""

import contextlib
import re
from collections.abc import Callable, Iterator
from datetime import datetime
from typing import Any

from peermr.errors import Refused
from peermr.storage import s3_objects, urls
from peermr.storage.input import http
from peermr.storage.input.patterns import (
    Choose,
    OnHidden,
    by_name,
    glob_filter,
    hidden_part,
    is_glob,
)
from peermr.storage.input.pins import changed, reading
from peermr.storage.outages import NoAnswer, first_contact
from peermr.storage.ranges import BlockwiseReader
from peermr_protocol.records.spec import Source

Files = dict[str, dict[str, Any]]  # fsspec's details, by name

# What the file systems call the field that changes with the content, the most telling first.
_VERSION_FIELDS = (
    *("ETag", "etag", "generation", "sha", "blob_id", "xet_hash"),
    *("mtime", "LastModified", "Last-Modified", "last_modified", "modify", "created"),
)
_CHAIN = re.compile(r"(?:(?:zip|tar|libarchive)(?:://.*?)?|\w*cache)::(.+)")
# Hugging Face's file system answers from a kept listing, and else leaves out the version.
_ANEW_ON_THE_HUB = {"refresh": True, "expand_info": True}
_GZIP_START = b"\x1f\x8b"
_GZIP_WINDOW = 31
_HADOOP_FOLDER_MARKER = "_$folder$"


def refuse_chain(pattern: str) -> None:
    if match := _CHAIN.fullmatch(pattern):
        urls.refuse_credentials(match[1])
        raise Refused(
            f"input {pattern} is a chain of URLs, which peermr does not follow; give "
            f"{match[1]} itself (the members of a zip or tar archive are read as files)"
        )


def list_url(url: str, on_hidden: OnHidden, choose: Choose) -> list[Source]:
    urls.refuse_credentials(url)
    with reading(url), first_contact():
        if urls.scheme_of(url) in urls.HTTP_SCHEMES:
            return list(map(http.pin, choose([url])))
        files, hidden = urls.request(url, lambda system: _find_files(system, url))
    for name in sorted(hidden):
        on_hidden(name)
    chosen = choose(sorted(files, key=by_name))
    for name in chosen:
        if files[name]["size"] is None:
            raise Refused(f"the server does not tell the size of input {name}; download it first")
    return [_pin(name, files[name]) for name in chosen]


def _pin(url: str, details: dict[str, Any]) -> Source:
    if not _is_sent_decoded(details):
        return Source(url, details["size"], _version(details))
    # The only way to learn its size is to count.
    return Source(url, len(_read_decoded(url)), _version(details), seekable=False)


def _is_sent_decoded(details: dict[str, Any]) -> bool:
    """Whether a store of Google's or Azure's lists the object as compressed, and sends it plain."""
    settings = details.get("content_settings") or {}
    encoding = details.get("contentEncoding") or settings.get("content_encoding")
    return bool(encoding == "gzip")


def names_in(folder: str) -> list[str]:
    paths = urls.request(folder, lambda system: system.ls(folder, detail=False))
    return [path.rstrip("/").rpartition("/")[2] for path in paths]


def _find_files(system: Any, url: str) -> tuple[Files, set[str]]:
    """The files by their URLs, and the URLs of the hidden files and folders among them."""
    system.invalidate_cache()
    path = system._strip_protocol(url)
    hidden: set[str] = set()
    try:
        matches = {path: system.info(path)}
    except FileNotFoundError:
        if not is_glob(path):
            raise
        matches = system.glob(path, detail=True)
        matches = {name: matches[name] for name in filter(glob_filter(path, hidden.add), matches)}
    files: Files = {}
    for match, details in matches.items():
        # In a bucket, an object and a folder can have the same name.
        may_be_folder = details["type"] == "directory" or not details["size"] or url.endswith("/")
        inside = system.find(match, detail=True) if may_be_folder else {}
        for name, found in (inside or {match: details}).items():
            if found["type"] != "file":
                continue
            if part := hidden_part(name[len(match) :]):
                hidden.add(match + part)
            else:
                files[name] = found
    url_of = _url_maker(url, path)
    folders = {name[:end] for name in files for end in _slashes(name)}
    return {
        url_of(name): details
        for name, details in files.items()
        if details["size"] or not _marks_a_folder(name, folders)
    }, {url_of(name) for name in hidden}


def _slashes(name: str) -> Iterator[int]:
    return (match.start() for match in re.finditer("/", name))


def _marks_a_folder(name: str, folders: set[str]) -> bool:
    """Whether an empty object is one that some tools leave where a file system has a folder."""
    return name.endswith(("/", _HADOOP_FOLDER_MARKER)) or name in folders


def _url_maker(url: str, path: str) -> Callable[[str], str]:
    """What makes URLs of listed names, which lack the scheme and may lack the host too."""
    place, first = urls.place_of(url), path.partition("/")[0]
    if f"://{first}@" in place:  # in `abfss://box@account/a`, the path is `box/a`
        return lambda name: place + name.removeprefix(first)
    root = url[: url.rfind(path)] if path in url else f"{urls.scheme_of(url)}://"
    return lambda name: root + name


def _version(details: dict[str, Any]) -> str:
    version = next((details[field] for field in _VERSION_FIELDS if details.get(field)), "")
    # A listing and a single look-up may give the same moment as a number and as a date.
    return str(version.timestamp() if isinstance(version, datetime) else version)


def check_pin(source: Source) -> None:
    """Make sure that this machine can read the very content that was listed."""
    if urls.scheme_of(source.path) in urls.HTTP_SCHEMES:
        with http.HttpReader(source) as reader:
            reader.expect(0, 1)
            reader.read(1)
        return
    anew = _ANEW_ON_THE_HUB if urls.scheme_of(source.path) == "hf" else {}
    with reading(source.path):
        details = urls.request(source.path, lambda system: system.info(source.path, **anew))
    has_its_size = not source.seekable or details["size"] == source.size
    # Stores differ in which of their answers put an ETag in quotes.
    versions = {s3_objects.version_of(each) for each in (_version(details), source.version)}
    if not has_its_size or (source.version and len(versions) > 1):
        raise changed(source)


@contextlib.contextmanager
def open_url(source: Source) -> Iterator[BlockwiseReader]:
    """S3 and HTTP name the version in each answer. Other stores are asked before and after."""
    scheme = urls.scheme_of(source.path)
    if scheme in urls.HTTP_SCHEMES:
        with http.HttpReader(source) as reader:
            yield reader
    elif scheme in urls.S3_SCHEMES:
        yield BlockwiseReader(source.size, lambda start, end: _read_s3(source, start, end))
    else:
        check_pin(source)
        try:
            yield BlockwiseReader(source.size, _fetcher(source))
        finally:
            check_pin(source)


def _read_s3(source: Source, start: int, end: int) -> bytes:
    url, _, version_id = source.path.partition("?versionId=")
    chosen = {"VersionId": version_id} if version_id else {}
    with reading(source.path):
        data, version = s3_objects.get(url, Range=f"bytes={start}-{end - 1}", **chosen)
    if version != s3_objects.version_of(source.version) or len(data) != end - start:
        raise changed(source)
    return data


def _fetcher(source: Source) -> Callable[[int, int], bytes]:
    if source.seekable:
        return lambda start, end: _read_any(source, start, end)
    if len(whole := _read_decoded(source.path)) != source.size:
        raise changed(source)
    return lambda start, end: whole[start:end]


def _read_any(source: Source, start: int, end: int) -> bytes:
    def read(system: Any) -> bytes:
        if not (data := _read_exactly(system, source.path, start, end)):
            raise NoAnswer(f"the file ends at byte {start} of {source.size}")
        return data

    with reading(source.path):
        return urls.request(source.path, read)


def _read_exactly(system: Any, url: str, start: int, end: int) -> bytes:
    """Read a range without fsspec's read-ahead, which the next range would fetch again."""
    from fsspec.caching import BaseCache
    from fsspec.spec import AbstractBufferedFile

    if system.async_impl:
        return bytes(system.cat_file(url, start=start, end=end))
    with system.open(url, "rb") as file:
        if isinstance(file, AbstractBufferedFile):  # not every `open` takes a `cache_type`
            file.cache = BaseCache(file.blocksize, file.cache.fetcher, file.size)
        file.seek(start)
        return bytes(file.read(end - start))


def _read_decoded(url: str) -> bytes:
    with reading(url):
        data = bytes(urls.request(url, lambda system: system.cat_file(url)))
    if url.endswith(http.GZIP_SUFFIXES) and not data.startswith(_GZIP_START):
        from zlib_ng import zlib_ng

        return bytes(zlib_ng.compress(data, 1, wbits=_GZIP_WINDOW))  # as its name says
    return data
