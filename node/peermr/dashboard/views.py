"""What the page is sent, as plain data for JSON."""

import re
from collections.abc import Iterable
from itertools import pairwise
from pathlib import PurePath
from typing import Any

import click
from msgspec import to_builtins
from msgspec.structs import asdict

from peermr.client.reporting.attempt_numbers import AttemptNumbers
from peermr.client.reporting.progress import name_of_caller
from peermr.client.reporting.summary import describe_skew
from peermr.client.reporting.terminal import time_left
from peermr.dashboard.history import JobHistory
from peermr.dashboard.monitor import Monitor
from peermr.errors import describe_place
from peermr.net.routes import LogPiece
from peermr_protocol import timing
from peermr_protocol.records.attempts import Failure
from peermr_protocol.records.resuming import NOTHING_REUSED
from peermr_protocol.records.status import (
    AttemptRecord,
    CallerStatus,
    JobStatus,
    NodeStatus,
    StepStatus,
)

SHOWN_LOGS = 200
SHOWN_LOG_CHARACTERS = 1 << 20
_OUTLINE_CHARACTERS = 120

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f]")

View = dict[str, Any]


def describe_state(monitor: Monitor, job_id: str | None, revision: int) -> View:
    """The cluster and one job, by default the most recent, with the attempts since `revision`."""
    job = monitor.jobs.get(job_id or next(iter(monitor.jobs), ""))
    history = monitor.view(job.id) if job else None
    return {
        "now": monitor.status_at,
        "started_at": monitor.started_at,
        "problem": monitor.problem,
        "coordinator": monitor.status.ballot.node,
        "term": monitor.status.ballot.term,
        "nodes": [_describe_node(node) for node in monitor.status.nodes],
        "events": to_builtins(list(monitor.events)),
        "callers": [_describe_caller(each) for each in monitor.status.callers],
        "jobs": [_summarize_job(monitor, each) for each in monitor.jobs.values()],
        "job": _describe_job(monitor, job) if job else None,
        "history": _describe_history(history, revision) if history else None,
    }


def describe_logs(pieces: Iterable[tuple[str, LogPiece]], numbers: AttemptNumbers) -> View:
    logs: list[View] = []
    room = SHOWN_LOG_CHARACTERS
    for node, piece in sorted(pieces, key=lambda found: _task_order(found[1])):
        if room <= 0 or len(logs) == SHOWN_LOGS:
            return {"logs": logs, "cut": True}
        number = numbers.of(piece.task, piece.attempt, piece.number)
        place = {"id": piece.attempt, "task": piece.task, "number": number, "node": node}
        logs.append(place | {"text": _plain(piece.text[:room])})
        room -= len(piece.text)
    return {"logs": logs, "cut": room < 0}


def _plain(text: str) -> str:
    """Text that was meant for a terminal: without colours, and a line for each redrawing."""
    return _CONTROL_CHARACTERS.sub("", re.sub(r"\r\n?", "\n", click.unstyle(text)))


def _task_order(piece: LogPiece) -> tuple[str, float]:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(9), piece.task), piece.written_at


def _describe_node(node: NodeStatus) -> View:
    free = {
        "slots": node.free_slots,
        "memory_bytes": node.free_memory_bytes,
        "gpus": node.free_gpus,
    }
    return asdict(node) | {"info": asdict(node.info) if node.info else None, "free": free}


def _describe_caller(caller: CallerStatus) -> View:
    figures = {name: getattr(caller, name) for name in ("slots", "done", "running", "waiting")}
    return {"id": caller.id, "name": name_of_caller(caller), **figures}


def _summarize_job(monitor: Monitor, job: JobStatus) -> View:
    took = (job.finished_at or job.submitted_at) - job.submitted_at
    return {
        "id": job.id,
        "name": job.name,
        "state": job.state,
        "submitted_at": job.submitted_at,
        "finished_at": job.finished_at,
        "seconds": monitor.status.ages.get(job.id, took),
        "time_left": None if job.seconds_left is None else time_left(job.seconds_left),
        "skipped": job.skipped_records,
        "share": sum(step.share for step in job.by_step) / job.steps,
        "outline": _outline(job),
    }


def _outline(job: JobStatus) -> str:
    """A line that tells the job from other runs of its file, as in `a.txt +9 → out top=20`."""
    names = [PurePath(path).name for path in (*job.inputs[:1], _output(job)) if path]
    if job.input_count > 1:
        names[0] += f" +{job.input_count - 1:,}"
    return f"{' → '.join(names)} {_params(job)}"[:_OUTLINE_CHARACTERS]


def _inputs(job: JobStatus) -> str:
    """As in `/data/a.txt, b.txt, c.txt and 7 more`, where the files lie in one folder."""
    names = [
        PurePath(path).name if PurePath(path).parent == PurePath(before).parent else path
        for before, path in pairwise(job.inputs)
    ]
    rest = job.input_count - len(job.inputs)
    return ", ".join([*job.inputs[:1], *names]) + (f" and {rest:,} more" if rest else "")


def _output(job: JobStatus) -> str | None:
    return None if job.claim.is_temporary else job.claim.output


def _params(job: JobStatus) -> str:
    return " ".join(f"{name}={value}" for name, value in job.params.items())


def _describe_job(monitor: Monitor, job: JobStatus) -> View:
    return _summarize_job(monitor, job) | {
        "began_at": monitor.began_at.get(job.id),
        "inputs": _inputs(job),
        "output": _output(job),
        "params": _params(job),
        "by_step": [_describe_step(step) for step in job.by_step],
        "step": job.step,
        "steps": job.steps,
        "maps": asdict(job.maps),
        "reduces": asdict(job.reduces),
        "input_bytes": job.tally.input_bytes,
        "input_records": job.tally.input_records,
        "shuffle_bytes": job.shuffle_bytes,
        "output_bytes": job.output_bytes,
        "output_records": job.output_records,
        # As text, since a browser would round large integers.
        "counters": [(name, f"{amount:,}") for name, amount in job.tally.counters.items()],
        "skew": describe_skew(job.skew) if job.skew else None,
        "building": job.building,
        "benched": list(job.benched.items()),
        "waiting_for": job.waiting_for,
        "lacks_node": job.lacks_node,
        "notes": [
            (kind, note.count, note.examples)
            for kind, note in job.tally.notes.items()
            if kind != NOTHING_REUSED or job.state == "succeeded"  # only then is it certain
        ],
        "failure": _describe_failure(job.failure) if job.failure else None,
    }


def _describe_step(step: StepStatus) -> View:
    return asdict(step) | {
        phase: asdict(getattr(step, phase)) for phase in ("maps", "shuffle", "reduces")
    }


def _describe_history(history: JobHistory, revision: int) -> View:
    return {
        "revision": history.revision,
        "bars": to_builtins(history.bars_since(revision)),
        "kept_bars": timing.KEPT_ATTEMPTS,
        "heat": to_builtins([history.heat[step] for step in sorted(history.heat)]),
        "errors": [_describe_error(record) for record in reversed(history.errors.values())],
        "skipped": [f"{describe_place(r.path, r.offset)}: {r.error}" for r in history.skipped],
    }


def _describe_error(record: AttemptRecord) -> View:
    attempt = record.attempt
    place = {"id": attempt.id, "task": attempt.task, "number": attempt.number, "node": record.node}
    assert record.failure is not None
    return _describe_failure(record.failure) | place


def _describe_failure(failure: Failure) -> View:
    fields: View = to_builtins(failure)
    return fields | {name: _plain(fields[name]) for name in fields.keys() & {"message", "log_tail"}}
