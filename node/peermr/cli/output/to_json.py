"""What `--json` prints."""

import json
import math
from contextlib import suppress
from typing import Any

from msgspec.structs import asdict

from peermr.cli.output.terminal import emit
from peermr.client.finished_outputs import skipped_records
from peermr.errors import Refused
from peermr_protocol.records.messages import Status
from peermr_protocol.records.status import CallerStatus, JobStatus, NodeStatus, StepStatus


def print_json(value: dict[str, Any]) -> None:
    emit([json.dumps(value).encode() + b"\n"])


def status_json(status: Status) -> dict[str, Any]:
    return {
        "coordinator": status.ballot.node,
        "term": status.ballot.term,
        "nodes": [_node_json(node) for node in status.nodes],
        "jobs": [job_json(job, is_brief=True) for job in status.jobs],
        "callers": [_caller_json(caller) for caller in status.callers],
    }


def _caller_json(caller: CallerStatus) -> dict[str, Any]:
    return asdict(caller) | {"waiting": caller.waiting, "needs": list(map(asdict, caller.needs))}


def _node_json(node: NodeStatus) -> dict[str, Any]:
    info = node.info
    return {
        "address": node.address,
        "alive": node.alive,
        "slots": info.slots if info else 0,
        "busy_slots": node.busy_slots,
        "memory_bytes": info.memory_bytes if info else 0,
        "busy_memory_bytes": node.busy_memory_bytes,
        "gpus": info.gpus if info else 0,
        "busy_gpus": node.busy_gpus,
        "free_slots": node.free_slots,
        "free_memory_bytes": node.free_memory_bytes,
        "free_gpus": node.free_gpus,
        "building": node.builds,
        "pid": info and info.pid,
        "python": info and info.python,
        "peermr": info and info.peermr,
        "core": info and ("plain" if info.plain_core else "compiled"),
        "problem": node.problem,
    }


def _step_json(step: StepStatus) -> dict[str, Any]:
    phases = {"maps": step.maps, "shuffle": step.shuffle, "reduces": step.reduces}
    return asdict(step) | {name: asdict(progress) for name, progress in phases.items()}


def job_json(job: JobStatus, *, has_output: bool = True, is_brief: bool = False) -> dict[str, Any]:
    """Unless `is_brief`, this may read the job's `_SUCCESS`, to list every skipped record."""
    skipped = list(job.tally.skipped)
    if not is_brief:
        with suppress(Refused):  # the output is gone, or lies on another machine
            skipped = skipped_records(job)
    return {
        "id": job.id,
        "name": job.name,
        "state": job.state,
        "output": job.claim.output if has_output else None,
        "submitted_at": job.submitted_at,
        "finished_at": job.finished_at,
        "step": job.step + 1,
        "steps": job.steps,
        "seconds_left": job.seconds_left,
        "by_step": [_step_json(step) for step in job.by_step],
        "finished_steps": [asdict(step) for step in job.finished_steps],
        "maps": asdict(job.maps),
        "shuffle": asdict(job.shuffle),
        "reduces": asdict(job.reduces),
        "counters": {
            name: amount if math.isfinite(amount) else None  # JSON has no NaN or infinity
            for name, amount in job.tally.counters.items()
        },
        "input_records": job.tally.input_records,
        "input_bytes": job.tally.input_bytes,
        "shuffle_bytes": job.shuffle_bytes,
        "output_records": job.output_records,
        "output_bytes": job.output_bytes,
        "attempts": asdict(job.attempts),
        "skipped": [asdict(record) for record in skipped],
        "skipped_records": job.skipped_records,
        "notes": {kind: asdict(note) for kind, note in job.tally.notes.items()},
        "profile": job.tally.profile,
        "skew": job.skew and asdict(job.skew),
        "idle": job.idle and {**asdict(job.idle), "step": job.idle.step + 1},
        "waiting_for": job.waiting_for,
        "lacks_node": job.lacks_node,
        "building": list(job.building),
        "benched": job.benched,
        "failure": job.failure and asdict(job.failure),
    }
