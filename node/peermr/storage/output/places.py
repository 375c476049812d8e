"""Where in an output each staged file goes. Names come from users' data, so each is checked."""

import re
from collections import Counter
from itertools import islice

from peermr_protocol.records.attempts import FILES_FOLDER, NULL_FOLDER, Part, Verdict
from peermr_protocol.records.spec import Claim

# With the output's own name and a part's, this stays within S3's 1,024 bytes for a key.
MAX_PLACE_BYTES = 512
MAX_NAME_BYTES = 255
PLACEHOLDER = "0_0"  # no number to pyarrow

# These are not compiled here, which would cost every job a millisecond at its start.
_UNPRINTABLE = r"[\x00-\x1f\x7f\\\ud800-\udfff]"
# Outputs of release 0.2.0 may have these in their names, so only new names are held to this.
_MISLEADING = "[\x80-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069]"
_NUMBER = r"-?0*[0-9]{1,10}|0[xX][0-9a-fA-F]{1,8}"
_PEERMRS_OWN = rf"(?i)(?<![^/])(part-\d[^/]*|_SUCCESS|{FILES_FOLDER}|\.peermr)(?![^/])"


def fault_of_path(path: str) -> str | None:
    """Why this cannot be a path inside an output, if it cannot."""
    names = path.split("/")
    if re.search(_UNPRINTABLE, path):
        return "it has a backslash, a control character or a byte that is not UTF-8"
    if not {"", ".", ".."}.isdisjoint(names):
        return "it must be a relative path, with no empty name, . or .. in it"
    if len(path.encode()) > MAX_PLACE_BYTES or any(len(n.encode()) > MAX_NAME_BYTES for n in names):
        return f"it may have {MAX_PLACE_BYTES} bytes, and {MAX_NAME_BYTES} between two slashes"
    return None


def fault_of_folder(folder: str) -> str | None:
    if own := re.search(_PEERMRS_OWN, folder):
        return f"peermr uses names like {own[0]} for its own files"
    return fault_of_path(folder)


def fault_of_new_name(path: str) -> str | None:
    if found := re.search(_MISLEADING, path):
        return f"it has the control or direction character U+{ord(found[0]):04X}"
    return None


def final_names(claim: Claim, verdict: Verdict) -> dict[str, Part]:
    """The files by their paths in the output. Each folder's parts are numbered from 0.

    An empty CSV part is left out beside others that have rows. Those keep their numbers.
    """
    parts = verdict.parts
    has_records = any(part.records for part in parts)
    # A job that only emits has no parts of its own. Empty ones would spoil a table of folders.
    if has_records and not any(part.records for part in parts if not part.place):
        parts = tuple(part for part in parts if part.place)
    parts = _without_needless_placeholders(parts)
    totals = Counter(part.place for part in parts)
    numbers: Counter[str] = Counter()
    named: dict[str, Part] = {}
    for part in parts:
        if part.is_users_file:
            named.setdefault(part.place, part)
            continue
        digits = max(5, len(str(totals[part.place] - 1)))  # equal widths sort in order
        name = f"part-{numbers[part.place]:0{digits}}{claim.part_suffix}"
        if not (has_records and _is_empty_csv(part)):
            named[f"{part.place}/{name}" if part.place else name] = part
        numbers[part.place] += 1
    return named


def _is_empty_csv(part: Part) -> bool:
    """Such a file has no header, so pandas refuses it, and DuckDB and Polars misread the rest."""
    return not part.records and part.layout is not None and part.layout.format == "csv"


def placeholders_for(folder: str) -> list[str]:
    """The folders for empty parts that may be needed to read this one's name as it was meant.

    pyarrow takes a column's type from its folders' names. It fails if they all stand for null, and
    reads 007 as 7 if they all look like numbers. One more name, which is neither, prevents both.
    """
    names = folder.split("/")
    return [
        "/".join([*names[:level], f"{key}={PLACEHOLDER}", *names[level + 1 :]])
        for level, (key, _, text) in enumerate(name.partition("=") for name in names)
        if text == NULL_FOLDER or _is_misread(text)
    ]


def _without_needless_placeholders(parts: tuple[Part, ...]) -> tuple[Part, ...]:
    """The parts without the placeholders that no column needs. Each keeps at most one."""
    empty = [part for part in parts if part.place and not part.records and not part.is_users_file]
    if not empty:
        return parts
    filled = {part.place for part in parts if part.records}
    names = {name for place in filled for name in place.split("/")}
    needless = {part.name for part in empty}
    for key in {name.partition("=")[0] for name in names}:
        texts = {name[len(key) + 1 :] for name in names if name.startswith(f"{key}=")} - {
            NULL_FOLDER
        }
        are_numbers = all(re.fullmatch(_NUMBER, text) for text in texts)
        if are_numbers and (not texts or any(map(_is_misread, texts))):
            own = (part for part in empty if f"{key}={PLACEHOLDER}" in part.place.split("/"))
            needless -= {part.name for part in islice(own, 1)}
    return tuple(part for part in parts if part.name not in needless)


def _is_misread(text: str) -> bool:
    return bool(re.fullmatch(_NUMBER, text)) and ("x" in text.lower() or str(int(text)) != text)


def folders_above(path: str) -> list[str]:
    """The folders that a path lies in, the outermost first."""
    return [path[: slash.start()] for slash in re.finditer("/", path)]


def find_clash(verdict: Verdict) -> str | None:
    """Why the files cannot all be published, if they cannot. Equal files may share a name."""
    checksums: dict[str, str] = {}
    for part in verdict.parts:
        if part.place and (fault := fault_of_path(part.place)):
            return f"{part.place!r} cannot be published: {fault}"
        if part.is_users_file and checksums.setdefault(part.place, part.sha256) != part.sha256:
            return (
                f"two tasks wrote different files named {part.place}; give each file a name of "
                "its own, such as one with task().seed in it"
            )
    folders = {folder for path in checksums for folder in folders_above(path)}
    if both := folders & checksums.keys():
        return f"one task wrote a file named {min(both)}, and another a folder"
    return None
