"""Taking the codecs and archives off an input, so that a format sees only plain files.

A file's first bytes tell how it is packed, or else its name does. For a format that takes any bytes
only the name counts, and the job's own reader gets an archive as it is.
"""

import io
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import BinaryIO, NamedTuple

from peermr.errors import InputError
from peermr.formats import registry
from peermr.formats.compression import codec_in, codec_of, decompressed, suffix_of
from peermr.formats.interface import WHOLE_FILE, InputFile, InputFormat
from peermr.formats.unpacking.detection import PARQUET_MARK, format_by_name, is_parquet
from peermr.formats.unpacking.members import Allowance, MemberContent
from peermr_protocol.records.spec import ReadOptions

MAX_LAYERS = 6  # a .tar.gz has two
LOOKED_THROUGH_BYTES = 4 << 20  # a client reads no larger input to its end

_HEAD_BYTES = 512
_FIRST_BYTES = 32 << 10  # enough for a check of the file's start
_TAR_START = re.compile(rb".{257}ustar(?:\x0000|  \0)", re.DOTALL)
_ZIP_START = b"PK\3\4"
_SHORT_SUFFIXES = {
    ".tgz": ".tar.gz",
    ".tbz": ".tar.bz2",
    ".tbz2": ".tar.bz2",
    ".txz": ".tar.xz",
    ".tzst": ".tar.zst",
}
_UNREADABLE = {
    b"\x02\x21\x4c\x18": "lz4's legacy format (lz4 -l)",
    b"\x1f\x9d\x90": "the format of `compress` (.Z)",
    b"7z\xbc\xaf\x27\x1c": "7-Zip's format",
    b"Rar!\x1a\x07": "RAR format",
    b"\x89LZO\0": "lzop's format",
    b"LZIP\1": "lzip's format",
    b"\xff\6\0\0sNaPpY": "Snappy's format",
}
_UNREADABLE_SUFFIXES = {
    ".br": "Brotli's format",
    ".deflate": "Hadoop's deflate format",
    ".snappy": "Snappy's format",
}


class Unpacked(NamedTuple):
    """A plain file, and the range of it to read."""

    given: InputFile
    start: int = 0
    end: int = WHOLE_FILE


def is_packed(format: InputFormat, path: str) -> bool:
    """Whether the input is compressed or a tar archive, as far as its name tells."""
    suffix, is_compressed = suffix_of(path), codec_of(path) and not format.compresses_itself
    return bool(is_compressed) or suffix == ".tar" or suffix in _SHORT_SUFFIXES


def can_cut(format: InputFormat, path: str, options: ReadOptions) -> bool:
    """Whether ranges of the input can be read apart without a copy, as far as its name tells."""
    if suffix_of(path) == ".zip":
        return not format.uses_job_reader
    return not is_packed(format, path) and format.can_split(path, options)


def is_cut_by_members(stored: InputFile) -> bool:
    """Of packed files, only a zip archive can be cut. A member is in the range where it begins."""
    return suffix_of(stored.path) == ".zip" and _head(stored.file).startswith(_ZIP_START)


def unpack(format: InputFormat, given: InputFile, start: int, end: int) -> Iterator[Unpacked]:
    """The files in a range of an input. Each can be read until the next is asked for."""
    given.will_read(0, _HEAD_BYTES if start else _FIRST_BYTES)
    if start and not is_cut_by_members(given):
        yield Unpacked(_with_format(given), start, end)
        return
    allowance = Allowance(given.path, given.file.seek(0, io.SEEK_END))
    yield from _unpack(format, Unpacked(given, start, end), given.path, allowance, MAX_LAYERS)


def first_file(format: InputFormat, stored: InputFile, size: int) -> InputFile | None:
    """For a look at an input. Only a small one is unpacked to its end for the names in it."""
    looked_at = replace(stored, checks_names=size <= LOOKED_THROUGH_BYTES)
    return next((file.given for file in unpack(format, looked_at, 0, size)), None)


def format_of(unpacked: InputFile, of_input: InputFormat) -> InputFormat:
    """The format in which to read one of the files that `unpack` gives."""
    return registry.input_format(unpacked.found_format) if unpacked.found_format else of_input


def _with_format(plain: InputFile, *, may_be_parquet: bool = True) -> InputFile:
    """Planning has seen the name of each input, but not its bytes, nor the names of its members."""
    if not plain.may_be or plain.layout:
        return plain
    found = format_by_name(plain.path, plain.may_be) if plain.in_archive else None
    if may_be_parquet and found != registry.PARQUET and is_parquet(plain.file):
        found = registry.PARQUET
    return replace(plain, found_format=found) if found else plain


def _unpack(
    format: InputFormat, packed: Unpacked, name: str, allowance: Allowance, layers: int
) -> Iterator[Unpacked]:
    """`name` is the file's, less the suffixes of the codecs that have been taken off."""
    given = packed.given
    if layers < 0:
        raise InputError(f"it is packed more than {MAX_LAYERS} times over", given.path)
    if not format.uses_job_reader and suffix_of(name) in _SHORT_SUFFIXES:
        name = _SHORT_SUFFIXES[suffix_of(name)]
    suffix, codec, head = suffix_of(name), codec_of(name), _head(given.file)
    is_empty, may_be_parquet = not head, head.startswith(PARQUET_MARK)
    if not may_be_parquet:
        given.will_read(packed.start, packed.end)
    if not codec and (format.takes_any_bytes or given.layout):
        head = b""
    elif may_be_parquet:
        codec = None  # a.parquet.gzip names the codec of its columns
    elif unreadable := _unreadable(head, suffix):
        message = f"the file is in {unreadable}, which peermr does not read; unpack it first"
        raise InputError(message, given.path)

    if found := codec_in(head) or codec:
        content = decompressed(given.file, given.path, found)
        if given.in_archive:
            content = io.BufferedReader(MemberContent(content, allowance=allowance))
        inner = name[: name.lower().rindex(suffix)] if codec else name
        plain = Unpacked(replace(given, file=content, seeks_cheaply=False, in_input=None))
        yield from _unpack(format, plain, inner, allowance, layers - 1)
        return
    if is_empty or format.uses_job_reader:
        found_format = registry.DEFAULT_INPUT if given.may_be else None  # no lines, and no error
        yield packed._replace(given=replace(given, found_format=found_format))
        return
    if suffix == ".tar" or _TAR_START.match(head):
        from peermr.formats.unpacking.tar import tar_members

        members = tar_members(given, allowance)
    elif suffix == ".zip" or (not suffix and head.startswith(_ZIP_START)):  # not .xlsx or .jar
        from peermr.formats.unpacking.zip import zip_members

        members = zip_members(given, allowance, packed.start, packed.end)
    else:
        yield packed._replace(given=_with_format(given, may_be_parquet=may_be_parquet))
        return
    for member in members:
        file = replace(
            given,
            file=member.content,
            path=member.path,
            in_archive=True,
            seeks_cheaply=member.place is not None,
            in_input=None if given.in_archive else member.place,
            kept={},
            folder_columns=member.names.columns_of(member.path, given.folder_columns),
        )
        for unpacked in _unpack(format, Unpacked(file), member.path, allowance, layers - 1):
            checks = given.checks_names or given.seeks_cheaply
            if checks and format_of(unpacked.given, format).has_column_types:
                member.names.refuse_logged_table(unpacked.given.path)
            yield unpacked


def _head(file: BinaryIO) -> bytes:
    file.seek(0)
    head = file.read(_HEAD_BYTES)
    file.seek(0)
    return head


def _unreadable(head: bytes, suffix: str) -> str | None:
    for start, description in _UNREADABLE.items():
        if head.startswith(start):
            return description
    return _UNREADABLE_SUFFIXES.get(suffix) if not head.isascii() else None
