"""`_SUCCESS`, the JSON file that marks a whole output and says what is in it."""

import json
import math
from typing import Annotated

import msgspec

from peermr_protocol.records.attempts import Part, SkippedRecord, Verdict
from peermr_protocol.records.spec import Claim, Layout

SUCCESS_NAME = "_SUCCESS"
SUCCESS_VERSION = 2  # version 1 had no layouts and no notes


class ListedPart(msgspec.Struct):
    name: Annotated[str, msgspec.Meta(pattern=r"\Apart-[^/]+\Z")]
    size: int = 0
    records: int = 0
    layout: Layout | None = None


class Listing(msgspec.Struct):
    """What peermr itself needs of a `_SUCCESS` file."""

    version: Annotated[int, msgspec.Meta(ge=1, le=SUCCESS_VERSION)]
    job: str
    parts: list[ListedPart]
    skipped: list[SkippedRecord] = []


def part_names(claim: Claim, verdict: Verdict) -> list[str]:
    digits = max(5, len(str(len(verdict.parts) - 1)))  # equal widths, so that names sort in order
    return [f"part-{index:0{digits}}{claim.part_suffix}" for index in range(len(verdict.parts))]


def encode_success(claim: Claim, verdict: Verdict) -> bytes:
    content = {
        "version": SUCCESS_VERSION,
        "job": claim.job,
        "parts": list(map(_describe, part_names(claim, verdict), verdict.parts)),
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


def listed_parts(data: bytes | None) -> list[str] | None:
    """The part names in a `_SUCCESS` file; None unless peermr wrote it."""
    listing = decode_success(data)
    return [part.name for part in listing.parts] if listing else None
