"""Records of releases 0.1 and 0.2, whose stages name no inputs and whose parts have no terms."""

from typing import Any

import msgspec

from peermr.formats.agreement import with_terms
from peermr_protocol import wire
from peermr_protocol.records.attempts import Receipt
from peermr_protocol.records.spec import JobSpec, StageInput

_KINDS = {"sampling": "sampling", "joins": "joining", "finishes": "finishing"}  # by their flags


def unpack_any_release(data: bytes, kind: Any, version: int) -> Any:
    record: Any = wire.unpack(data, kind, version, _name_inputs if kind is JobSpec else None)
    return with_terms(record) if kind is Receipt else record


def _name_inputs(spec: Any) -> None:
    """Give an older spec's stages their inputs: the step before, and any sample of their own."""
    before: dict[str, Any] = {"splits": (0, len(spec["splits"]))}
    sample: list[int] = []
    for number, stage in enumerate(spec["stages"]):
        if "inputs" in stage:
            return
        for flag, kind in _KINDS.items():
            if stage.pop(flag, False):
                stage["kind"] = kind
        maps = 0, stage["maps"]
        inputs = [StageInput(maps, **before)]
        inputs += [StageInput(maps, sampled, whole=True) for sampled in sample]
        stage["inputs"] = msgspec.to_builtins(inputs)
        if stage.get("kind") == "sampling":
            sample = [number]
        else:
            before, sample = {"stage": number}, []
