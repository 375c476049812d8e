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


class ListedPart(msgspec.Struct):
    name: Annotated[str, msgspec.Meta(pattern=r"\Apart-[^/]+\Z")]
    size: int = 0
    records: int = 0
    layout: Layout | None = None


class ListedFile(msgspec.Struct):
    name: str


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

    def paths(self) -> list[str]:
        """Of all the output's files but this one, from the output's own folder."""
        in_folders = (f"{name}/{p.name}" for name, parts in self.folders.items() for p in parts)
        return [*(part.name for part in self.parts), *in_folders, *(f.name for f in self.files)]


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
    """None unless peermr wrote it."""
    try:
        # Unlike msgspec, json takes the lone surrogates that stand for a file name's odd bytes.
        return msgspec.convert(json.loads(data or b""), Listing)
    except (ValueError, RecursionError, msgspec.ValidationError):
        return None
