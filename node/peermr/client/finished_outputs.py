"""Reading what an earlier job wrote, with the help of its `_SUCCESS`."""

import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from types import ModuleType
from typing import BinaryIO

from msgspec.structs import replace

from peermr.errors import Refused
from peermr.formats.compression import codec_of, decompressed
from peermr.formats.interface import OutputPart
from peermr.storage.files import absolute_path, checksum_of, describe_error
from peermr.storage.input.patterns import by_name, hidden_part
from peermr.storage.input.sources import list_inputs, open_source
from peermr.storage.mounts import exists_after_all
from peermr.storage.output.success import (
    SUCCESS_NAME,
    ListedFile,
    ListedPart,
    Listing,
    decode_success,
)
from peermr.storage.urls import is_url, without_file_scheme
from peermr_protocol.records.attempts import SkippedRecord
from peermr_protocol.records.spec import NOTE_EXAMPLES, Note, Source
from peermr_protocol.records.status import JobStatus

PART_NAME = re.compile(r"part-\d[\d-]*(?:\.\w+)*")


def read_listing(output: str, job_id: str | None = None) -> Listing:
    """What an output's `_SUCCESS` lists. Refused if another job than `job_id` wrote it."""
    if listing := find_listing(output):
        check_job(output, listing, job_id)
        return listing
    raise Refused(f"{output} is not a whole peermr output: it has no valid {SUCCESS_NAME}")


def check_job(output: str, listing: Listing | None, job_id: str | None) -> None:
    if listing and job_id and listing.job != job_id:
        raise Refused(
            f"the output of job {job_id} is gone: job {listing.job} has replaced it in {output}"
        )


def not_whole(output: str, path: str, fault: str) -> Refused:
    return Refused(
        f"{path} {fault}, so the output {output} is not whole; run its job again, or to read what "
        f"is there as ordinary files, delete its {SUCCESS_NAME}"
    )


def check_size(output: str, path: str, size: int, listed: ListedFile) -> None:
    if size != listed.size:
        sizes = f"it has {size:,} bytes, and had {listed.size:,}"
        raise not_whole(output, path, f"has changed since peermr wrote it ({sizes})")


def check_content(output: str, path: str, file: BinaryIO, listed: ListedFile) -> None:
    if checksum_of(file) != listed.sha256:
        raise not_whole(output, path, "has changed since peermr wrote it (its checksum differs)")


def output_parts(
    output: str,
    modules: Mapping[str, ModuleType] | None = None,
    folder: str = "",
    job_id: str | None = None,
    *,
    with_folders: bool = False,
) -> list[OutputPart]:
    """The output's own parts, or those in one of its folders and in the folders inside that."""
    listed = _listed_in(output, read_listing(output, job_id), folder, with_folders)
    return _checked_parts(output, listed, modules)


def _listed_in(
    output: str, listing: Listing, folder: str, with_folders: bool = False
) -> dict[str, ListedPart]:
    chosen = {} if folder else {"": listing.parts}
    if folder or with_folders:
        inside = (
            name for name in listing.folders if not folder or f"{name}/".startswith(f"{folder}/")
        )
        shown = (name for name in inside if not hidden_part(name[len(folder) :]))
        chosen |= {name: listing.folders[name] for name in sorted(shown, key=by_name)}
    return {os.path.join(output, f, p.name): p for f, parts in chosen.items() for p in parts}


def _checked_parts(
    output: str, listed: Mapping[str, ListedPart], modules: Mapping[str, ModuleType] | None = None
) -> list[OutputPart]:
    """The parts, once each local one is there and has its size. Opening one checks its bytes."""
    for path, part in () if is_url(output) else listed.items():
        if not os.path.exists(path) and not exists_after_all(path):
            raise not_whole(output, path, "is missing")
        check_size(output, path, os.path.getsize(path), part)
    return [
        OutputPart(partial(_open_part, output, path, p), path, p.records, p.layout, modules or {})
        for path, p in listed.items()
    ]


def named_parts(name: str) -> list[OutputPart]:
    """The parts of an output or of one of its folders, or the one part, that a user names."""
    name = without_file_scheme(name).rstrip("/")
    path = name if is_url(name) else absolute_path(name)
    is_part = PART_NAME.fullmatch(path.rpartition("/")[2]) and not os.path.isdir(path)
    folder = path.rpartition("/")[0] if is_part else path
    for output, inner in places_above(folder):
        if listing := find_listing(output):
            listed = _listed_in(output, listing, inner)
            if listed := {at: part for at, part in listed.items() if at == path or not is_part}:
                return _checked_parts(output, listed)
            if is_part:
                raise Refused(f"{name} is not a part of the output in its folder")
            if not inner:
                first = min(listing.folders, key=lambda f: (bool(hidden_part(f)), f), default="")
                raise Refused(
                    f"all the pairs of {name} are in folders; name one, such as {name}/{first}"
                )
    raise Refused(f"{name} is not a whole peermr output: it has no valid {SUCCESS_NAME}")


def places_above(folder: str) -> Iterator[tuple[str, str]]:
    """Where the output may be that this folder is, or is in, and the path from there."""
    names = folder.split("/")
    for depth in range(len(names), 2 if is_url(folder) else 1, -1):
        yield "/".join(names[:depth]), "/".join(names[depth:])


def skipped_records(job: JobStatus) -> list[SkippedRecord]:
    """All the records that a job skipped. Its status has the first few, and its output all."""
    is_whole = job.state != "succeeded" or not job.unlisted_skips
    return list(job.tally.skipped) if is_whole else read_listing(job.claim.output, job.id).skipped


def with_unprinted_files_noted(job: JobStatus) -> JobStatus:
    """The status, with a note of the files in folders, which a job with no -o does not print."""
    paths = read_listing(job.claim.output).paths() if job.tally.extra_files else []
    if not (in_folders := [path for path in paths if "/" in path]):
        return job
    left = Note(len(in_folders), tuple(in_folders[:NOTE_EXAMPLES]))
    return replace(
        job, tally=replace(job.tally, notes={**job.tally.notes, "unprinted_files": left})
    )


def find_listing(output: str) -> Listing | None:
    path = f"{output.rstrip('/')}/{SUCCESS_NAME}"
    if not is_url(path) and not os.path.isfile(path):
        return None
    if (source := _pinned(path, unless=(FileNotFoundError, PermissionError))) is None:
        return None
    with open_source(source) as file:
        return decode_success(file.read())


def _pinned(path: str, unless: tuple[type[OSError], ...]) -> Source | None:
    """A file's source, or None after an error in `unless`. A store's silence is raised."""
    try:
        return list_inputs(path)[0]
    except Refused as error:
        cause = error.__cause__
        while cause is not None and not isinstance(cause, OSError):
            cause = cause.__cause__
        if isinstance(cause, unless):
            return None
        raise


@contextmanager
def _open_part(output: str, path: str, listed: ListedPart) -> Iterator[BinaryIO]:
    """Open a part, after its checksum has been checked."""
    with ExitStack() as stack:
        try:
            file = stack.enter_context(_downloaded(path) if is_url(path) else open(path, "rb"))  # noqa: SIM115
        except FileNotFoundError:
            raise not_whole(output, path, "is missing") from None
        except OSError as error:
            raise Refused(f"cannot read {path}: {describe_error(error)}") from error
        check_content(output, path, file, listed)
        file.seek(0)
        yield decompressed(file, path, codec) if (codec := codec_of(path)) else file


@contextmanager
def _downloaded(url: str) -> Iterator[BinaryIO]:
    """A temporary copy, so that to check a part and then to read it is to fetch it once."""
    if (source := _pinned(url, unless=(FileNotFoundError,))) is None:
        raise FileNotFoundError(url)
    with tempfile.TemporaryFile() as copy:
        with open_source(source) as file:
            shutil.copyfileobj(file, copy)
        copy.seek(0)
        yield copy
