"""Reading what an earlier job wrote, with the help of its `_SUCCESS`."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache, partial
from types import ModuleType
from typing import BinaryIO

from msgspec.structs import replace

from peermr.errors import Refused
from peermr.formats import registry
from peermr.formats.compression import codec_of, decompressed
from peermr.formats.interface import OutputPart
from peermr.storage.files import absolute_path
from peermr.storage.input.patterns import by_name, hidden_part
from peermr.storage.input.sources import list_inputs, open_source
from peermr.storage.output.success import SUCCESS_NAME, ListedPart, Listing, decode_success
from peermr.storage.urls import is_url, without_file_scheme
from peermr_protocol.records.attempts import SkippedRecord
from peermr_protocol.records.spec import NOTE_EXAMPLES, Note, ReadOptions, Source
from peermr_protocol.records.status import JobStatus

_PART_NAME = re.compile(r"part-\d[\d-]*(?:\.\w+)*")


def read_listing(output: str) -> Listing:
    if listing := _find_listing(output):
        return listing
    raise Refused(f"{output} is not a whole peermr output: it has no valid {SUCCESS_NAME}")


def output_parts(
    output: str, modules: Mapping[str, ModuleType] | None = None, folder: str = ""
) -> list[OutputPart]:
    """The output's own parts, or those in one of its folders and in the folders inside that."""
    return _parts_in(output, read_listing(output), folder, modules or {})


def _parts_in(
    output: str, listing: Listing, folder: str, modules: Mapping[str, ModuleType]
) -> list[OutputPart]:
    chosen = {"": listing.parts}
    if folder:
        inside = (name for name in listing.folders if f"{name}/".startswith(f"{folder}/"))
        shown = (name for name in inside if not hidden_part(name[len(folder) :]))
        chosen = {name: listing.folders[name] for name in sorted(shown, key=by_name)}
    paths = ((os.path.join(output, f, p.name), p) for f, parts in chosen.items() for p in parts)
    return [
        OutputPart(partial(_open_part, path), path, part.records, part.layout, modules)
        for path, part in paths
    ]


def named_parts(name: str) -> list[OutputPart]:
    """The parts of an output or of one of its folders, or the one part, that a user names."""
    name = without_file_scheme(name).rstrip("/")
    path = name if is_url(name) else absolute_path(name)
    is_part = _PART_NAME.fullmatch(path.rpartition("/")[2]) and not os.path.isdir(path)
    folder = path.rpartition("/")[0] if is_part else path
    for output, inner in _places_above(folder):
        if listing := _find_listing(output):
            parts = _parts_in(output, listing, inner, {})
            parts = [part for part in parts if part.path == path] if is_part else parts
            if parts:
                return parts
            if is_part:
                raise Refused(f"{name} is not a part of the output in its folder")
            if not inner:
                raise Refused(
                    f"all the pairs of {name} are in folders; "
                    f"name one, such as {name}/{min(listing.folders, default='')}"
                )
    raise Refused(f"{name} is not a whole peermr output: it has no valid {SUCCESS_NAME}")


def _places_above(folder: str) -> Iterator[tuple[str, str]]:
    """Where the output may be that this folder is, or is in, and the path from there."""
    names = folder.split("/")
    for depth in range(len(names), 2 if is_url(folder) else 1, -1):
        yield "/".join(names[:depth]), "/".join(names[depth:])


def skipped_records(job: JobStatus) -> list[SkippedRecord]:
    """All of them. A status lists only the first few, and the output the rest."""
    is_whole = job.state != "succeeded" or not job.unlisted_skips
    return list(job.tally.skipped) if is_whole else read_listing(job.claim.output).skipped


def with_unprinted_files_noted(job: JobStatus) -> JobStatus:
    """For a job with no -o, of which only the parts outside folders are printed."""
    paths = read_listing(job.claim.output).paths() if job.tally.extra_files else []
    if not (in_folders := [path for path in paths if "/" in path]):
        return job
    left = Note(len(in_folders), tuple(in_folders[:NOTE_EXAMPLES]))
    return replace(
        job, tally=replace(job.tally, notes={**job.tally.notes, "unprinted_files": left})
    )


def with_layouts(sources: Sequence[Source], read: ReadOptions) -> list[Source]:
    """Give each text part of an earlier output its layout, however the user has named it."""

    listings: dict[str, Listing | None] = {}

    @cache
    def listed_in(folder: str) -> dict[str, ListedPart]:
        # An output that is known already comes first, which spares a request for each folder.
        for output, inner in sorted(_places_above(folder), key=lambda at: not listings.get(at[0])):
            if output not in listings:
                listings[output] = _find_listing(output)
            listing = listings[output]
            if listing and (parts := listing.folders.get(inner) if inner else listing.parts):
                return {_uncompressed(part.name): part for part in parts}
        return {}

    def described(source: Source) -> Source:
        path = os.path.realpath(source.path) if os.path.islink(source.path) else source.path
        folder, _, name = path.rpartition("/")
        if not _PART_NAME.fullmatch(name) or not registry.input_format(source.format).decodes:
            return source
        part = listed_in(folder).get(_uncompressed(name))
        if part is None:
            return source
        if codec_of(path) != codec_of(source.path):  # a link's own name would hide the codec
            source = replace(source, path=path)
        return _with_layout(source, name, part, read)

    return list(map(described, sources))


def _with_layout(source: Source, name: str, part: ListedPart, for_all: ReadOptions) -> Source:
    layout, read = part.layout, source.read or for_all
    if layout is None or layout.format not in registry.output_names():
        return source
    written = registry.output_format(layout.format)
    if not written.is_utf8:
        return source
    if name == part.name and source.size != part.size:
        is_plain = not layout.guarded and (layout.header or read.no_header)
        is_own = written.next_input == source.format
        if is_own and registry.input_format(source.format).needs_layout and not is_plain:
            raise Refused(
                f"{source.path} has changed since peermr wrote it, so its {SUCCESS_NAME} no longer "
                "says how to read it; move it to another folder to read it as any other file"
                + ("" if layout.header else ", with --no-header unless you have added one")
            )
        return source
    read = replace(read, encoding="utf-8")
    return replace(source, layout=layout, read=None if read == for_all else read)


def _uncompressed(name: str) -> str:
    """A part that the user has compressed or decompressed is still that part."""
    return name.rpartition(".")[0] if codec_of(name) else name


def _find_listing(output: str) -> Listing | None:
    path = f"{output.rstrip('/')}/{SUCCESS_NAME}"
    if not is_url(path) and not os.path.isfile(path):
        return None
    try:
        source = list_inputs(path)[0]
    except Refused as error:
        # A store that did not answer must not make a part pass for an ordinary file.
        cause = error.__cause__
        while cause is not None and not isinstance(cause, OSError):
            cause = cause.__cause__
        if isinstance(cause, FileNotFoundError | PermissionError):
            return None
        raise
    with open_source(source) as file:
        return decode_success(file.read())


@contextmanager
def _open_part(path: str) -> Iterator[BinaryIO]:
    with open_source(list_inputs(path)[0]) as file:
        yield decompressed(file, path, codec) if (codec := codec_of(path)) else file
