"""The keys at which a stage's reducers begin, where each takes a range of keys."""

import fcntl
from contextlib import suppress

import msgspec

from peermr.engine.joining import first_maps_of_parts
from peermr.engine.sort import CorruptData, encode_key
from peermr.engine.task import Task
from peermr.engine.total_order import Weighted, choose_boundaries
from peermr.formats.chunks import make_chunk, read_chunk
from peermr.formats.records import read_records
from peermr.job.definition import Job
from peermr_protocol.records.lineage import digest_of


class Boundaries:
    """Choosing may take longer than a map, so a node's first worker does it for the others."""

    def __init__(self) -> None:
        self._last: tuple[object, list[bytes]] = None, []

    def of(self, task: Task[Job]) -> list[bytes]:
        """The encoded first keys of reducers 1, 2, ... Empty unless the stage samples or joins."""
        stage, made_for = task.stage, (task.attempt.stage, task.attempt.basis)
        if self._last[0] != made_for:
            if stage.kind == "joining":
                keys = list(map(encode_key, first_maps_of_parts(stage.maps, stage.reducers)))
            else:
                keys = _chosen_on_this_node(task) if task.samples else []
            self._last = made_for, keys
        return self._last[1]


def _chosen_on_this_node(task: Task[Job]) -> list[bytes]:
    name = digest_of([str(task.stage.reducers), *(part.sha256 for part in task.samples)])
    with open(task.workspace.job_folder.with_name(f"boundaries.{name}"), "a+b") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        file.seek(0)
        with suppress(CorruptData):  # it is new, or its writer has died
            return msgspec.msgpack.decode(read_chunk(file), type=list[bytes])
        keys = _choose(task)
        file.truncate(0)
        file.writelines(make_chunk(msgspec.msgpack.encode(keys)))
        return keys


def _choose(task: Task[Job]) -> list[bytes]:
    sample: Weighted = []
    for part in task.samples:
        with task.workspace.staging.open_part(part) as file:
            for keys, weights in read_records(file, "the sample of keys"):
                sample += zip(keys, weights, strict=True)
    return list(map(encode_key, choose_boundaries(sample, task.stage.reducers)))
