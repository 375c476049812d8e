"""Choosing a file's format when the user has not: by its name, or by its first and last bytes."""

import io
from typing import BinaryIO

from peermr.formats import registry
from peermr.formats.compression import codec_of, suffix_of
from peermr.notes import note

PARQUET_MARK = b"PAR1"
_FOOTER_END_BYTES = 8  # the footer's length, and the mark


def candidates(*, is_dataset: bool, has_mapper: bool) -> tuple[str, ...]:
    """The formats that a file may turn out to have. A mapper expects any text as lines."""
    named = registry.formats_with_suffixes()
    if is_dataset:
        return named
    return (registry.PARQUET,) if has_mapper else tuple(n for n in named if n != registry.JSON_FILE)


def format_by_name(path: str, may_be: tuple[str, ...]) -> str:
    """Lines, unless the suffix is of a format in `may_be`. A codec's suffix is passed over."""
    suffix = suffix_of(path)
    if codec_of(suffix):
        suffix = suffix_of(path[: path.lower().rindex(suffix)])
    named = registry.input_with_suffix(suffix)
    if named in may_be:
        return named
    if named not in (None, registry.JSON_FILE):
        note("read_as_lines", example=path)
    return registry.DEFAULT_INPUT


def is_parquet(file: BinaryIO) -> bool:
    """Whether both ends have Parquet's mark, with a footer's length before the last."""
    file.seek(0)
    fits = False
    if file.read(len(PARQUET_MARK)) == PARQUET_MARK:
        before = file.seek(max(file.seek(0, io.SEEK_END) - _FOOTER_END_BYTES, 0))
        end = file.read()
        fits = end[4:] == PARQUET_MARK and 0 < int.from_bytes(end[:4], "little") < before
    file.seek(0)
    return fits
