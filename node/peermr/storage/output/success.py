"""`_SUCCESS`, the JSON file that marks a whole output and says what is in it."""

import json
import math
from typing import Annotated

import msgspec

from peermr_protocol.records.attempts import Verdict
from peermr_protocol.records.spec import Claim

SUCCESS_NAME = "_SUCCESS"
SUCCESS_VERSION = 1


class _ListedPart(msgspec.Struct):
    name: Annotated[str, msgspec.Meta(pattern=r"\Apart-[^/]+\Z")]


class _Listing(msgspec.Struct):
    version: Annotated[int, msgspec.Meta(ge=1, le=SUCCESS_VERSION)]
    job: str
    parts: list[_ListedPart]


def part_names(claim: Claim, verdict: Verdict) -> list[str]:
    digits = max(5, len(str(len(verdict.parts) - 1)))  # equal widths, so that names sort in order
    return [f"part-{index:0{digits}}{claim.part_suffix}" for index in range(len(verdict.parts))]


def encode_success(claim: Claim, verdict: Verdict) -> bytes:
    content = {
        "version": SUCCESS_VERSION,
        "job": claim.job,
        "parts": [
            {"name": name, "size": part.size, "sha256": part.sha256, "records": part.records}
            for name, part in zip(part_names(claim, verdict), verdict.parts, strict=True)
        ],
        "counters": {
            name: amount if math.isfinite(amount) else None  # JSON has no NaN or infinity
            for name, amount in verdict.tally.counters.items()
        },
        "skipped": [msgspec.structs.asdict(record) for record in verdict.tally.skipped],
    }
    return json.dumps(content, indent=1).encode() + b"\n"


def listed_parts(data: bytes | None) -> list[str] | None:
    """The part names in a `_SUCCESS` file; None unless peermr wrote it."""
    try:
        # Unlike msgspec, json takes the lone surrogates that stand for a file name's odd bytes.
        listing = msgspec.convert(json.loads(data or b""), _Listing)
    except (ValueError, msgspec.ValidationError):
        return None
    return [part.name for part in listing.parts]
