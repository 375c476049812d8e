"""Hadoop Streaming's settings for a line's key, and for how keys are partitioned and sorted."""

import re
from collections.abc import Mapping

from msgspec import Struct

from peermr.errors import Refused
from peermr_protocol.records.spec import Record

PARTITIONER = "mapreduce.job.partitioner.class"

_KEY_FIELDS = "stream.num.map.output.key.fields"
_SEPARATOR = "stream.map.output.field.separator"
_KEY_SEPARATOR = "mapreduce.map.output.key.field.separator"
_PARTITION_FIELDS = "num.key.fields.for.partition"
_PARTITION_OPTIONS = "mapreduce.partition.keypartitioner.options"
_COMPARATOR = "mapreduce.job.output.key.comparator.class"
_SORT_OPTIONS = "mapreduce.partition.keycomparator.options"
_MAPS, _REDUCES, _NAME = "mapreduce.job.maps", "mapreduce.job.reduces", "mapreduce.job.name"
_NEWER_NAMES = {
    "map.output.key.field.separator": _KEY_SEPARATOR,
    "mapred.partitioner.class": PARTITIONER,
    "mapred.text.key.partitioner.options": _PARTITION_OPTIONS,
    "mapred.output.key.comparator.class": _COMPARATOR,
    "mapred.text.key.comparator.options": _SORT_OPTIONS,
    "mapred.map.tasks": _MAPS,
    "mapred.reduce.tasks": _REDUCES,
    "mapred.job.name": _NAME,
}
_KNOWN = {_KEY_FIELDS, _SEPARATOR, _PARTITION_FIELDS, *_NEWER_NAMES.values()}
_HADOOPS = re.compile(
    r"(mapreduce|mapred|yarn|dfs|textinputformat|map\.output|num\.key)\."
    r"|stream\.(num|map|reduce|combine|non|recordreader|stderr|addenvironment)\b"
)
_POSITION = r"([1-9]\d{0,8})(?:\.(\d{1,9}))?([nr]*)"
_OPTION = re.compile(rf"\s*(?:-k\s*{_POSITION}(?:,{_POSITION})?|-([nr]+))(?=\s|$)")


class KeyRange(Record, frozen=True):
    """A piece of a key, as `sort -k` names it. Fields and characters count from 1."""

    first_field: int = 1
    first_character: int = 1
    last_field: int | None = None  # None: to the end of the key
    last_character: int = 0  # 0: to the end of the field
    numeric: bool = False
    reverse: bool = False


class KeyRules(Record, frozen=True):
    fields: int = 1  # how many of a line's fields are its key
    separator: bytes = b"\t"  # between a line's fields
    key_separator: bytes = b"\t"  # between the fields that the ranges count
    partition_by: tuple[KeyRange, ...] = ()  # none: by the whole key
    sort_by: tuple[KeyRange, ...] = ()  # none: by the key's bytes


class HadoopSettings(Struct, frozen=True):
    keys: KeyRules
    maps: int | None
    reducers: int | None


def read_settings(params: Mapping[str, str]) -> HadoopSettings:
    """Refuses, by its name, a setting of Hadoop's that would have no effect here."""
    given: dict[str, tuple[str, str]] = {}  # by the newest name: the name as typed, and the value
    for typed, value in params.items():
        name = _NEWER_NAMES.get(typed, typed)
        if name in _KNOWN:
            if given.setdefault(name, (typed, value))[1] != value:
                raise Refused(f"{given[name][0]} and {typed} are one setting, with two values")
        elif _HADOOPS.match(name):
            raise Refused(
                f"peermr does not have Hadoop's setting {typed}. Leave it out or, if only your "
                f"commands read it, write it as {typed.replace('.', '_')}"
            )

    partition_by = _ranges(given.get(_PARTITION_OPTIONS))
    if first_fields := _number(given.get(_PARTITION_FIELDS), 0):
        partition_by = (KeyRange(last_field=first_fields),)  # Hadoop too lets this one win
    sort_by = _ranges(given.get(_SORT_OPTIONS))
    _check_class(given.get(PARTITIONER), "KeyFieldBasedPartitioner", bool(partition_by))
    _check_class(given.get(_COMPARATOR), "KeyFieldBasedComparator", bool(sort_by))
    keys = KeyRules(
        _number(given.get(_KEY_FIELDS), 1) or 1,
        _separator(given.get(_SEPARATOR)),
        _separator(given.get(_KEY_SEPARATOR)),
        partition_by,
        sort_by,
    )
    return HadoopSettings(keys, _number(given.get(_MAPS), 1), _number(given.get(_REDUCES), 0))


def _number(setting: tuple[str, str] | None, least: int) -> int | None:
    if setting is None:
        return None
    name, text = setting
    if not re.fullmatch(r"[0-9]{1,6}", text.strip()) or int(text) < least:
        raise Refused(f"{name} must be a whole number from {least} to 999,999, not {text!r}")
    return int(text)


def _separator(setting: tuple[str, str] | None) -> bytes:
    name, text = setting or ("", "\t")
    if not text or "\n" in text:
        raise Refused(f"{name} must be some text within a line, not {text!r}")
    return b"\t" if text == r"\t" else text.encode(errors="surrogateescape")


def _check_class(setting: tuple[str, str] | None, ours: str, has_options: bool) -> None:
    if setting is not None:
        name, text = setting
        last = text.strip().rpartition(".")[2]
        is_default = last == "HashPartitioner" and ours.endswith("Partitioner")
        if last != ours and (has_options or not is_default):
            raise Refused(f"{name}: peermr runs no Java class, and knows only {ours}, not {text}")


def _ranges(setting: tuple[str, str] | None) -> tuple[KeyRange, ...]:
    """A range with no `n` or `r` of its own takes those of `-n` and `-r`, as in `sort`."""
    name, text = setting or ("", "")
    matches = list(_OPTION.finditer(text))
    if "".join(match[0] for match in matches) != text.rstrip():
        raise Refused(f"{name} takes -n, -r and ranges such as -k2,2nr or -k1.3,1.5, not {text!r}")
    for_all = "".join(match[7] or "" for match in matches)
    ranges = []
    for match in matches:
        first, start, letters, last, end, more_letters, _ = match.groups()
        if first:
            letters = letters + (more_letters or "") or for_all
            place = int(first), max(1, int(start or 1)), int(last) if last else None, int(end or 0)
            ranges.append(KeyRange(*place, "n" in letters, "r" in letters))
    if for_all and not ranges:
        ranges.append(KeyRange(numeric="n" in for_all, reverse="r" in for_all))
    return tuple(ranges)
