"""What the page is sent, as plain data for JSON."""

import re
from collections.abc import Iterable
from typing import Any

from msgspec import to_builtins
from msgspec.structs import asdict

from peermr.dashboard.history import JobHistory
from peermr.dashboard.monitor import Monitor
from peermr.net.routes import LogPiece
from peermr_protocol import timing
from peermr_protocol.records.status import AttemptRecord, JobStatus, NodeStatus

SHOWN_LOGS = 200
SHOWN_LOG_CHARACTERS = 1 << 20

View = dict[str, Any]


def describe_state(monitor: Monitor, job_id: str | None, revision: int) -> View:
    """The cluster and one job, by default the most recent, with the attempts since `revision`."""
    job = monitor.jobs.get(job_id or next(iter(monitor.jobs), ""))
    history = monitor.view(job.id) if job else None
    return {
        "now": monitor.status_at,
        "problem": monitor.problem,
        "coordinator": monitor.status.ballot.node,
        "term": monitor.status.ballot.term,
        "nodes": [_describe_node(node) for node in monitor.status.nodes],
        "events": to_builtins(list(monitor.events)),
        "jobs": [_summarize_job(each) for each in monitor.jobs.values()],
        "job": _describe_job(job) if job else None,
        "history": _describe_history(history, revision) if history else None,
    }


def describe_logs(pieces: Iterable[tuple[str, LogPiece]]) -> View:
    logs: list[View] = []
    room = SHOWN_LOG_CHARACTERS
    for node, piece in sorted(pieces, key=lambda found: _task_order(found[1])):
        if room <= 0 or len(logs) == SHOWN_LOGS:
            return {"logs": logs, "cut": True}
        text = piece.text[:room]
        logs.append({"task": piece.task, "number": piece.number, "node": node, "text": text})
        room -= len(piece.text)
    return {"logs": logs, "cut": room < 0}


def _task_order(piece: LogPiece) -> tuple[str, int]:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(9), piece.task), piece.number


def _describe_node(node: NodeStatus) -> View:
    return asdict(node) | {"info": asdict(node.info) if node.info else None}


def _summarize_job(job: JobStatus) -> View:
    return {
        "id": job.id,
        "name": job.name,
        "state": job.state,
        "submitted_at": job.submitted_at,
        "finished_at": job.finished_at,
        "done": job.maps.done + job.reduces.done,
        "total": job.maps.total + job.reduces.total,
    }


def _describe_job(job: JobStatus) -> View:
    return _summarize_job(job) | {
        "step": job.step,
        "steps": job.steps,
        "maps": asdict(job.maps),
        "shuffle": asdict(job.shuffle),
        "reduces": asdict(job.reduces),
        "input_bytes": job.tally.input_bytes,
        "input_records": job.tally.input_records,
        "shuffle_bytes": job.shuffle_bytes,
        "output_bytes": job.output_bytes,
        "output_records": job.output_records,
        # As text, since a browser would round large integers.
        "counters": [(name, f"{amount:,}") for name, amount in job.tally.counters.items()],
        "skew": to_builtins(job.skew),
        "benched": list(job.benched.items()),
        "failure": to_builtins(job.failure),
    }


def _describe_history(history: JobHistory, revision: int) -> View:
    return {
        "revision": history.revision,
        "bars": to_builtins(history.bars_since(revision)),
        "kept_bars": timing.KEPT_ATTEMPTS,
        "heat": to_builtins([history.heat[step] for step in sorted(history.heat)]),
        "errors": [_describe_error(record) for record in reversed(history.errors.values())],
    }


def _describe_error(record: AttemptRecord) -> View:
    attempt = record.attempt
    place = {"id": attempt.id, "task": attempt.task, "number": attempt.number, "node": record.node}
    failure: View = to_builtins(record.failure)
    return failure | place
