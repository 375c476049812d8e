"""`_SUCCESS`, the JSON file that marks a whole output and says what is in it."""

import json
import math
from typing import Annotated

import msgspec

from peermr.storage.output.places import fault_of_path, final_names
from peermr_protocol.records.attempts import Part, SkippedRecord, Verdict
from peermr_protocol.records.spec import Claim, Layout

SUCCESS_NAME = "_SUCCESS"
SUCCESS_VERSION = 2  # version 1 had no layouts and no notes


class ListedFile(msgspec.Struct):
    name: str
    size: int
    sha256: str


class ListedPart(ListedFile):
    name: Annotated[str, msgspec.Meta(pattern=r"\Apart-[^/]+\Z")]
    records: int = 0
    layout: Layout | None = None


class Listing(msgspec.Struct):
    """What peermr itself needs of a `_SUCCESS` file."""

    version: Annotated[int, msgspec.Meta(ge=1, le=SUCCESS_VERSION)]
    job: str
    parts: list[ListedPart]
    skipped: list[SkippedRecord] = []
    folders: dict[str, list[ListedPart]] = {}
    files: list[ListedFile] = []

    def __post_init__(self) -> None:
        if any(map(fault_of_path, [*self.folders, *(file.name for file in self.files)])):
            raise ValueError("a name leads out of the output")

    def entries(self) -> list[tuple[str, ListedFile]]:
        """All the output's files but this one, each with its path from the output's own folder."""
        return [
            *((part.name, part) for part in self.parts),
            *((f"{name}/{p.name}", p) for name, parts in self.folders.items() for p in parts),
            *((file.name, file) for file in self.files),
        ]

    def paths(self) -> list[str]:
        return [path for path, _ in self.entries()]


def encode_success(claim: Claim, verdict: Verdict) -> bytes:
    folders: dict[str, list[object]] = {"": []}
    files = []
    for path, part in final_names(claim, verdict).items():
        if part.is_users_file:
            files.append({"name": path, "size": part.size, "sha256": part.sha256})
        else:
            folders.setdefault(part.place, []).append(_describe(path.rpartition("/")[2], part))
    content = {
        "version": SUCCESS_VERSION,
        "job": claim.job,
        "parts": folders.pop(""),
        **({"folders": dict(sorted(folders.items()))} if folders else {}),
        **({"files": files} if files else {}),
        "counters": {
            name: amount if math.isfinite(amount) else None  # JSON has no NaN or infinity
            for name, amount in verdict.tally.counters.items()
        },
        "skipped": [msgspec.structs.asdict(record) for record in verdict.tally.skipped],
        "notes": {kind: msgspec.structs.asdict(note) for kind, note in verdict.tally.notes.items()},
    }
    return json.dumps(content, indent=1).encode() + b"\n"


def _describe(name: str, part: Part) -> dict[str, object]:
    listed = {"name": name, "size": part.size, "sha256": part.sha256, "records": part.records}
    return listed | ({"layout": msgspec.to_builtins(part.layout)} if part.layout else {})


def decode_success(data: bytes | None) -> Listing | None:
    """What a `_SUCCESS` file lists, or None if peermr did not write it."""
    try:
        # Unlike msgspec, json takes the lone surrogates that stand for a file name's odd bytes.
        return msgspec.convert(json.loads(data or b""), Listing)
    except (ValueError, RecursionError, msgspec.ValidationError):
        return None
