"""Finding a job's input files, pinning them, and opening them as they were when pinned."""

import contextlib
import glob
import os
import stat
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from typing import BinaryIO

from peermr.errors import NodeError, Refused
from peermr.storage import urls
from peermr.storage.blocks import BlockPath, open_blocks
from peermr.storage.files import absolute_path, describe_error
from peermr.storage.input.patterns import by_name, glob_filter, is_glob, is_hidden
from peermr_protocol.records.spec import Source


def list_inputs(pattern: str) -> list[Source]:
    """The files that a path, folder, glob or URL stands for, in input order."""
    if os.path.lexists(pattern):
        sources = list(_walk(absolute_path(pattern)))
    elif urls.is_url(path := urls.without_file_scheme(pattern)):
        sources = urls.list_url(path)
    else:
        sources = _list_matches(os.path.expanduser(path))
    if not sources:
        raise Refused(f"input {pattern} holds no files (names that start with _ or . are left out)")
    return sources


def _list_matches(pattern: str) -> list[Source]:
    if os.path.lexists(pattern):
        return list(_walk(absolute_path(pattern)))
    if not is_glob(pattern):
        raise Refused(f"input {pattern} does not exist")
    matches = glob.glob(pattern, recursive=True)
    if not matches:
        raise Refused(f"input {pattern} matches no files")
    # `**` matches a folder and also what is in it.
    found: dict[str, Source] = {}
    for match in sorted(filter(glob_filter(pattern), matches), key=by_name):
        if (path := absolute_path(match)) not in found:
            found.update((source.path, source) for source in _walk(path))
    return list(found.values())


def _walk(path: str, ancestors: tuple[tuple[int, int], ...] = ()) -> Iterator[Source]:
    try:
        status = os.stat(path)
        names = os.listdir(path) if stat.S_ISDIR(status.st_mode) else None
    except OSError as error:
        raise _unreadable(path, error) from error
    if names is None:
        yield _pin(path, status)
    elif (identity := (status.st_dev, status.st_ino)) not in ancestors:
        # A folder that is its own ancestor was reached by a link, which would loop for ever.
        prefix = os.path.join(path, "")
        for name in sorted(names):
            if not is_hidden(name):
                yield from _walk(prefix + name, (*ancestors, identity))


def pin(path: str) -> Source:
    """One local file as it is now."""
    try:
        return _pin(absolute_path(path), os.stat(path))
    except OSError as error:
        raise _unreadable(path, error) from error


def _pin(path: str, status: os.stat_result) -> Source:
    if not stat.S_ISREG(status.st_mode):
        raise Refused(f"input {path} is not a regular file, and a task may need to read it twice")
    if not os.access(path, os.R_OK):
        raise Refused(f"cannot read input {path}: Permission denied")
    return Source(path, status.st_size, _version(status))


def _unreadable(path: str, error: OSError) -> Refused:
    return Refused(f"cannot read input {path}: {describe_error(error)}")


def _version(status: os.stat_result) -> str:
    return f"{status.st_mtime_ns}-{status.st_ino}"


def _check_pin(source: Source) -> None:
    try:
        if urls.is_url(source.path):
            size, version = urls.size_and_version(source.path)
        else:
            status = os.stat(source.path)
            size, version = status.st_size, _version(status)
    except OSError as error:
        raise NodeError(f"cannot read input {source.path}: {describe_error(error)}") from error
    if (size, version) != (source.size, source.version):
        raise NodeError(
            f"input {source.path} has changed since the job was submitted, "
            "or is a different file on this machine"
        )


def is_visible(source: Source) -> bool:
    """Whether this machine can read the very file that was pinned."""
    try:
        _check_pin(source)
    except NodeError:
        return False
    return urls.is_url(source.path) or os.access(source.path, os.R_OK)


def are_visible(sources: Sequence[Source]) -> list[bool]:
    """For URLs, one object speaks for its bucket or host: thousands of requests take minutes.

    A wrong yes is safe, since every source's pin is checked when it is opened.
    """
    by_place: dict[str, bool] = {}

    def check(source: Source) -> bool:
        place = "/".join(source.path.split("/")[:3]) if urls.is_url(source.path) else None
        if place is None:
            return is_visible(source)
        if place not in by_place:
            by_place[place] = is_visible(source)
        return by_place[place]

    return [check(source) for source in sources]


def open_source(
    source: Source, block_path: BlockPath | None = None
) -> AbstractContextManager[BinaryIO]:
    """The source's raw bytes, seekable. NodeError if it is not as pinned, before or after."""
    if source.blocks is not None and block_path is not None:
        return open_blocks(source.blocks, source.size, block_path)
    return _open_in_place(source)


@contextlib.contextmanager
def _open_in_place(source: Source) -> Iterator[BinaryIO]:
    _check_pin(source)
    with contextlib.ExitStack() as stack:
        try:
            if urls.is_url(source.path):
                file = stack.enter_context(urls.open_url(source.path, source.size))
            else:
                file = stack.enter_context(open(source.path, "rb"))
        except OSError as error:
            raise NodeError(f"cannot read input {source.path}: {describe_error(error)}") from error
        try:
            yield file
        except Exception:
            # A file that changed under its reader explains whatever the reader stumbled on.
            _check_pin(source)
            raise
    _check_pin(source)
