"""Earlier outputs among a job's inputs: checking that they are whole, and how to read them."""

import glob
import os
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from itertools import takewhile

from msgspec.structs import replace

from peermr.client.finished_outputs import (
    PART_NAME,
    check_content,
    check_size,
    find_listing,
    not_whole,
    places_above,
)
from peermr.client.options import StrPath
from peermr.client.result import Result
from peermr.errors import NodeError, Refused
from peermr.formats import registry
from peermr.formats.agreement import table_of
from peermr.formats.compression import codec_of, suffix_of
from peermr.notes import note
from peermr.storage.files import absolute_path
from peermr.storage.input.patterns import Choose, OnHidden, is_glob, is_hidden
from peermr.storage.input.sources import list_inputs, open_source
from peermr.storage.output.places import PLACEHOLDER
from peermr.storage.output.success import SUCCESS_NAME, ListedFile, ListedPart
from peermr.storage.urls import is_url, without_file_scheme
from peermr_protocol.records.attempts import FILES_FOLDER
from peermr_protocol.records.spec import ReadOptions, Source

# The client alone reads for checksums, before any task starts. So beyond this much, it reads only
# the files that were modified after their `_SUCCESS`.
CHECKED_BYTES = 32 << 20
_REQUEST_BYTES = 1 << 20  # what a request to a store counts as, at least


class EarlierOutputs:
    """Lists a job's inputs one by one, and then checks them against the `_SUCCESS` files found."""

    def __init__(self) -> None:
        self._patterns: list[str] = []
        self._marked: set[str] = set()  # the folders in which a `_SUCCESS` was seen
        # By output, and then by path without a codec's suffix: each file's path and its entry.
        self._outputs: dict[str, dict[str, tuple[str, ListedFile]]] = {}
        self._bytes_left = CHECKED_BYTES
        self._keyed_tables: dict[str, set[str]] = {}  # by output: those in which a pair has a key
        self._listed: set[str] = set()  # the files that are there, wanted or not

    def list_files(self, given: StrPath, on_hidden: OnHidden, choose: Choose) -> list[Source]:
        """An input's files. For a Result, those are the parts that it iterates over."""
        pattern, parts = without_file_scheme(os.fspath(given)), None

        def chosen(paths: list[str]) -> list[str]:
            self._listed.update(paths)
            paths = _without_placeholders(paths)
            return choose(paths if parts is None else [path for path in paths if path in parts])

        if isinstance(given, Result) and given.status.tally.extra_files:
            parts = set(given._parts_to_feed())
            self._patterns += parts
            if not parts:
                chosen([])  # so that it hears of every input
            return list_inputs(pattern, choose=chosen) if parts else []
        self._patterns.append(pattern)
        if not is_url(pattern) and is_glob(folders := os.path.dirname(pattern)):
            for path in glob.iglob(f"{os.path.expanduser(folders)}/{SUCCESS_NAME}", recursive=True):
                self._on_bookkeeping(absolute_path(path))
        return list_inputs(pattern, on_hidden, self._on_bookkeeping, chosen)

    def format_of(self, path: str) -> str | None:
        """The format that reads this file back, if it is a part of an output."""
        found = self._find(os.path.realpath(path) if os.path.islink(path) else path)
        layout = found[2].layout if found and isinstance(found[2], ListedPart) else None
        if layout and layout.format in registry.output_names():
            return registry.output_format(layout.format).next_input or registry.DEFAULT_INPUT
        name = _uncompressed(path).rpartition("/")[2]
        written = (
            registry.output_with_suffix(suffix_of(name)) if PART_NAME.fullmatch(name) else None
        )
        return written and registry.output_format(written).next_input

    def checked(self, sources: Sequence[Source], read: ReadOptions) -> list[Source]:
        """The sources, each text part with its layout. Refused if an output is not whole."""
        for folder in self._marked - {source.path.rpartition("/")[0] for source in sources}:
            self._files_of(folder)  # it may have lost all its parts
        present: set[str] = set()
        described = []
        for source in sources:
            path = os.path.realpath(source.path) if os.path.islink(source.path) else source.path
            if found := self._find(path):
                present.add(_uncompressed(path))
                source = self._checked_file(source, path, *found, read)
            described.append(source)
        self._check_none_is_missing(present)
        return described

    def _on_bookkeeping(self, path: str) -> None:
        folder, _, name = path.rpartition("/")
        if name == SUCCESS_NAME:
            self._marked.add(folder)

    def _find(self, path: str) -> tuple[str, str, ListedFile] | None:
        """The output that lists this file, the path under which it does, and the entry."""
        folder, _, name = path.rpartition("/")
        if not PART_NAME.fullmatch(name) and f"/{FILES_FOLDER}/" not in path:
            return None
        # An output that is known already comes first, which spares a request for each folder.
        for output, _ in sorted(places_above(folder), key=lambda at: not self._outputs.get(at[0])):
            if found := self._files_of(output).get(_uncompressed(path)):
                return output, *found
        return None

    def _files_of(self, output: str) -> dict[str, tuple[str, ListedFile]]:
        if output not in self._outputs:
            listing = None if self._is_known_to_be_unmarked(output) else find_listing(output)
            files = {f"{output}/{name}": f for name, f in listing.entries()} if listing else {}
            self._outputs[output] = {_uncompressed(path): (path, f) for path, f in files.items()}
        return self._outputs[output]

    def _is_known_to_be_unmarked(self, folder: str) -> bool:
        """Whether a store has listed this folder whole, and with no `_SUCCESS`."""
        if not is_url(folder) or folder in self._marked:
            return False
        return any(_stands_for(url, folder) for url in self._patterns if not is_glob(url))

    def _checked_file(
        self,
        source: Source,
        path: str,
        output: str,
        listed_path: str,
        listed: ListedFile,
        for_all: ReadOptions,
    ) -> Source:
        if path == listed_path:  # or else the user has compressed or decompressed it
            check_size(output, path, source.size, listed)
            cost_bytes = max(source.size, _REQUEST_BYTES * is_url(path))
            if (is_cheap := cost_bytes <= self._bytes_left) or _is_newer(path, output):
                self._bytes_left -= cost_bytes * is_cheap
                try:
                    with open_source(source) as file:
                        check_content(output, path, file, listed)
                except NodeError as error:
                    raise Refused(str(error)) from error
        if isinstance(listed, ListedPart) and source.format == registry.EXACT:
            has_keys = self._has_keys(output, table_of(listed_path.rpartition("/")[0]))
            return replace(source, layout=listed.layout) if has_keys else source
        if not isinstance(listed, ListedPart) or not registry.input_format(source.format).decodes:
            return source
        if codec_of(path) != codec_of(source.path):  # a link's own name would hide the codec
            source = replace(source, path=path)
        layout = listed.layout
        if layout is None or layout.format not in registry.output_names():
            return source
        if not registry.output_format(layout.format).is_utf8:
            return source
        read = replace(source.read or for_all, encoding="utf-8")
        return replace(source, layout=layout, read=None if read == for_all else read)

    def _has_keys(self, output: str, table: str) -> bool:
        if output not in self._keyed_tables:
            self._keyed_tables[output] = {
                table_of(path.rpartition("/")[0])
                for path, part in self._outputs[output].values()
                if isinstance(part, ListedPart)
                and part.layout
                and part.layout.keyless < part.records
            }
        return table in self._keyed_tables[output]

    def _check_none_is_missing(self, present: set[str]) -> None:
        folders_read = {path.rpartition("/")[0] for path in present}
        for output, path in self._unread(present):
            if path in self._listed:
                continue
            is_gone = is_url(path) or not os.path.lexists(path)
            if is_gone and any(_stands_for(pattern, path) for pattern in self._patterns):
                raise not_whole(output, path, "is missing")
            # A shell has turned `out/part-*` into the parts that are left, or the user means those.
            if is_gone and not is_url(path) and path.rpartition("/")[0] in folders_read:
                note("missing_parts", example=path)

    def _unread(self, present: set[str]) -> Iterator[tuple[str, str]]:
        for output, files in self._outputs.items():
            yield from ((output, path) for key, (path, _) in files.items() if key not in present)


def _without_placeholders(paths: list[str]) -> list[str]:
    """The paths without the empty parts that an output has only for other tools' sake."""
    empty = set()
    for folder in {path.rpartition("/")[0] for path in paths if f"={PLACEHOLDER}/" in path}:
        for output, place in places_above(folder):
            if (listing := find_listing(output)) and place in listing.folders:
                empty |= {f"{folder}/{p.name}" for p in listing.folders[place] if not p.records}
    return [path for path in paths if path not in empty] or paths


def _is_newer(path: str, output: str) -> bool:
    """Whether a local file was modified after its output was finished."""
    success = f"{output}/{SUCCESS_NAME}"
    return not is_url(path) and os.stat(path).st_mtime_ns > os.stat(success).st_mtime_ns


def _uncompressed(path: str) -> str:
    """A part's path without a codec's suffix, since users may compress or decompress it."""
    is_part = PART_NAME.fullmatch(path.rpartition("/")[2])
    return path.rpartition(".")[0] if is_part and codec_of(path) else path


def _stands_for(pattern: str, path: str) -> bool:
    """Whether the file would be among those of this input, if it were there."""
    names = pattern.rstrip("/").split("/")
    fixed = names if os.path.lexists(pattern) else list(takewhile(lambda n: not is_glob(n), names))
    start = "/".join(fixed) or "/" * pattern.startswith("/")
    if not is_url(pattern):
        start = absolute_path(os.path.expanduser(start)).rstrip("/")
    is_inside = f"{path}/".startswith(f"{start}/")
    return is_inside and _matches(names[len(fixed) :], path[len(start) :].split("/")[1:])


def _matches(patterns: list[str], names: list[str]) -> bool:
    """Whether a glob matches the path or a folder above it, with no hidden name unasked for."""
    if not patterns:
        return not any(map(is_hidden, names))
    if patterns[0] == "**" and _matches(patterns[1:], names):
        return True
    if not names or (is_hidden(names[0]) and not is_hidden(patterns[0])):
        return False
    rest = patterns if patterns[0] == "**" else patterns[1:]
    return fnmatchcase(names[0], patterns[0]) and _matches(rest, names[1:])
