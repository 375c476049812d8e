"""Finding a job's input files, and opening them as they were when they were found."""

import contextlib
import functools
import glob
import io
import os
import stat
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from typing import BinaryIO

from peermr.errors import NodeError, Refused
from peermr.storage import urls
from peermr.storage.blocks import BlockPath, open_blocks
from peermr.storage.files import absolute_path, describe_error
from peermr.storage.input import pins, remote
from peermr.storage.input.patterns import (
    Choose,
    OnHidden,
    by_name,
    glob_filter,
    is_bookkeeping,
    is_glob,
    is_hidden,
)
from peermr.storage.mounts import exists_after_all
from peermr.storage.outages import brief_patience
from peermr.storage.ranges import Tail
from peermr.storage.store_errors import NO_ANSWER
from peermr_protocol.records.spec import Source

_BUFFER_BYTES = 8 << 10  # Python 3.14's default would fetch 128 KiB past the end of every split


def list_inputs(
    pattern: str,
    on_hidden: OnHidden | None = None,
    on_bookkeeping: OnHidden | None = None,
    choose: Choose = list,
) -> list[Source]:
    """The files that a path, folder, glob or URL stands for, in input order.

    `on_hidden` hears of each file or folder that is left out for its name, and that may hold data.
    `on_bookkeeping` hears of the others, such as `_SUCCESS`.
    """
    hidden: list[str] = []

    def chosen(paths: list[str]) -> list[str]:
        if not paths:
            raise Refused(
                f"input {pattern} holds no files (names that start with _ or . are left out)"
            )
        return choose(paths)

    try:
        if os.path.lexists(pattern):
            sources = _pin_all(chosen(list(_walk(absolute_path(pattern), hidden.append))))
        else:
            remote.refuse_chain(pattern)
            if urls.is_url(path := urls.without_file_scheme(pattern)):
                sources = remote.list_url(path, hidden.append, chosen)
            else:
                sources = _pin_all(chosen(_find_matches(os.path.expanduser(path), hidden.append)))
    except NodeError as error:
        raise Refused(str(error)) from error
    if on_hidden and hidden:
        taken = {source.path for source in sources}
        for path in dict.fromkeys(hidden):
            listener = on_bookkeeping if is_bookkeeping(path) else on_hidden
            if listener and path not in taken:
                listener(path)
    return sources


def _find_matches(pattern: str, on_hidden: OnHidden) -> list[str]:
    if os.path.lexists(pattern) or (pattern and exists_after_all(absolute_path(pattern))):
        return list(_walk(absolute_path(pattern), on_hidden))
    if not is_glob(pattern):
        raise Refused(f"input {pattern} does not exist")
    matches = glob.glob(pattern, recursive=True, include_hidden=True)
    if not matches:
        raise Refused(f"input {pattern} matches no files")
    is_wanted = glob_filter(pattern, lambda path: on_hidden(absolute_path(path)))
    files_in = functools.cache(_files_in)
    # `**` matches a folder and also what is in it.
    found: dict[str, None] = {}
    for match in filter(is_wanted, sorted(matches, key=by_name)):
        folder, slash, name = match.rpartition("/")
        if path := files_in(folder + slash).get(name):
            found[path] = None
        else:
            found.update(dict.fromkeys(_walk(absolute_path(match), on_hidden)))
    return list(found)


def _files_in(folder: str) -> dict[str, str]:
    """The absolute paths of a folder's files by name, which spares a look at each of them."""
    with contextlib.suppress(OSError), os.scandir(absolute_path(folder)) as entries:
        return {entry.name: entry.path for entry in entries if entry.is_file()}
    return {}


def _walk(
    path: str, on_hidden: OnHidden, ancestors: tuple[tuple[int, int], ...] = ()
) -> Iterator[str]:
    try:
        status = os.stat(path)
        if not stat.S_ISDIR(status.st_mode):
            yield path
            return
        with os.scandir(path) as entries:
            are_folders = {entry.name: _is_folder(entry) for entry in entries}
    except OSError as error:
        raise _unreadable(path, error) from error
    if (identity := (status.st_dev, status.st_ino)) not in ancestors:
        # A folder that is its own ancestor was reached by a link, which would loop for ever.
        prefix = os.path.join(path, "")
        for name in sorted(are_folders):
            if is_hidden(name):
                on_hidden(prefix + name)
            elif are_folders[name]:
                yield from _walk(prefix + name, on_hidden, (*ancestors, identity))
            else:
                yield prefix + name


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:
        return False  # it is a link, whose fault is told if it is wanted


def names_in(folder: str) -> list[str]:
    """The names in a folder. Empty if it cannot be listed, as one above a user's may not."""
    try:
        return remote.names_in(folder) if urls.is_url(folder) else os.listdir(folder or "/")
    except OSError as error:
        if error.errno in NO_ANSWER:
            raise _unreadable(folder, error) from error
        return []


def pin(path: str) -> Source:
    """One local file as it is now."""
    return _pin_all([absolute_path(path)])[0]


def _pin_all(paths: list[str]) -> list[Source]:
    return pins.pin_files([(path, _readable(path)) for path in paths])


def _readable(path: str) -> os.stat_result:
    try:
        status = os.stat(path)
    except OSError as error:
        raise _unreadable(path, error) from error
    if not stat.S_ISREG(status.st_mode):
        raise Refused(f"input {path} is not a regular file, and a task may need to read it twice")
    if not os.access(path, os.R_OK):
        raise Refused(f"cannot read input {path}: Permission denied")
    return status


def _unreadable(path: str, error: OSError) -> Refused:
    return Refused(f"cannot read input {path}: {describe_error(error)}")


def check_pin(source: Source) -> None:
    """NodeError unless this machine can read the very content that was pinned."""
    if urls.is_url(source.path):
        remote.check_pin(source)
    else:
        pins.check_pin(source)


def is_visible(source: Source) -> bool:
    """Whether this machine can read the pinned source. False if its store does not answer."""
    try:
        with brief_patience():
            check_pin(source)
    except NodeError:
        return False
    return urls.is_url(source.path) or os.access(source.path, os.R_OK)


def speakers(sources: Sequence[Source]) -> list[Source]:
    """For each source, the one to check in its place.

    One object speaks for its bucket or server, since thousands of requests would take minutes.
    A wrong yes is safe, because every source's pin is checked when it is read.
    """
    first: dict[str, Source] = {}
    return [
        first.setdefault(urls.place_of(source.path), source) if urls.is_url(source.path) else source
        for source in sources
    ]


def are_visible(sources: Sequence[Source]) -> list[bool]:
    checked = speakers(sources)
    answers = {source: is_visible(source) for source in dict.fromkeys(checked)}
    return [answers[source] for source in checked]


def open_source(
    source: Source, block_path: BlockPath | None = None, tail: Tail | None = None
) -> AbstractContextManager[BinaryIO]:
    """The source's raw bytes, seekable. NodeError if it is not as pinned, before or after."""
    if source.blocks is not None and block_path is not None:
        return open_blocks(source.blocks, source.size, block_path)
    return _open_url(source, tail) if urls.is_url(source.path) else _open_file(source)


@contextlib.contextmanager
def _open_url(source: Source, tail: Tail | None) -> Iterator[BinaryIO]:
    with remote.open_url(source) as reader:
        reader.tail = tail
        try:
            yield io.BufferedReader(reader, _BUFFER_BYTES)
        finally:
            # The job's own reader may have caught it, and taken it for the end of the file.
            if reader.error is not None:
                raise reader.error


@contextlib.contextmanager
def _open_file(source: Source) -> Iterator[BinaryIO]:
    pins.check_pin(source)
    with contextlib.ExitStack() as stack:
        with pins.reading(source.path):
            file = stack.enter_context(open(source.path, "rb"))
        try:
            yield file
        except Exception:
            # A file that changed under its reader explains whatever the reader stumbled on.
            pins.check_pin(source)
            raise
    pins.check_pin(source)
