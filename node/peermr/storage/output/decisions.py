"""What a job's decision says, and how the records beside an output are stored."""

import contextlib
from typing import TypeVar

from msgspec.structs import replace

from peermr.errors import NodeError
from peermr_protocol import wire
from peermr_protocol.records.attempts import Failure, Verdict
from peermr_protocol.records.spec import CONTROL_FOLDER, Claim, Id, Record

FORMAT_VERSION = 1
# Of a decision with folders or files, and of a claim in a user's own control folder. All other
# records stay at version 1, so that earlier releases can still take turns at an output.
_EXTENDED_VERSION = 2

R = TypeVar("R", bound=Record)


class UnreadableRecord(NodeError):
    """A claim or a decision is damaged, or is of a later release."""


class Decision(Record, frozen=True):
    verdict: Verdict
    result: Id | None = None  # for a success, the name in staging of what is to be published


def decision_to_fail(message: str) -> Decision:
    return Decision(Verdict("failed", failure=Failure("input", message)))


def pack_claim(claim: Claim) -> bytes:
    is_usual = claim.control == CONTROL_FOLDER
    return wire.pack(claim, FORMAT_VERSION if is_usual else _EXTENDED_VERSION)


def pack_decision(decision: Decision) -> bytes:
    has_places = any(part.place for part in decision.verdict.parts)
    decision = replace(decision, verdict=replace(decision.verdict, keys=(), work=()))
    return wire.pack(decision, _EXTENDED_VERSION if has_places else FORMAT_VERSION)


def unpack_record(data: bytes | None, kind: type[R], path: str) -> R | None:
    if data is None:
        return None
    try:
        with contextlib.suppress(wire.OtherRelease):
            return wire.unpack(data, kind, FORMAT_VERSION)
        return wire.unpack(data, kind, _EXTENDED_VERSION)
    except wire.PeerError as error:
        raise UnreadableRecord(f"cannot read {path}: {error}") from error
