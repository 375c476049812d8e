"""What `peermr.task()` tells."""

from collections.abc import Container
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from peermr.errors import InputError
from peermr_protocol.records.attempts import Counters


@dataclass
class TaskInfo:
    """The task that is running, as `peermr.task()` describes it."""

    input_path: str | None = None
    """The file that the mapper's record is from; None in reducers and later steps."""
    input_name: str | None = None
    """That file's name in `--input NAME=PATH`."""
    params: dict[str, Any] = field(default_factory=dict)
    """The job's settings: strings from `--param`, and the values themselves from Python."""
    counters: Counters = field(default_factory=dict)
    """The earlier steps' totals."""
    index: int = 0
    """Which of its step's maps or reduces this is, from 0."""
    attempt: int = 0
    """0 at first; higher when the task is run again."""
    seed: int = 0
    """Below 2**31. It differs between a job's tasks, and is the same in each attempt of one."""
    slot: int = 0
    """From 0. No two tasks that a node runs at once share one, and a worker keeps its own."""
    output_dir: Path | None = None
    """An empty folder. Files left in it are published under `_files/`, if this attempt wins."""


def _tell_output_dir(info: TaskInfo) -> Any:
    global output_dir_is_known
    output_dir_is_known = True
    return vars(info).get("output_dir")  # 0.1.0 pickled none


output_dir_is_known = False
"""Whether any code has asked for it. Until then, nobody needs to look for files in it."""
TaskInfo.output_dir = property(  # type: ignore[assignment]
    _tell_output_dir, lambda info, folder: vars(info).update(output_dir=folder)
)


def _tell_index(info: TaskInfo) -> Any:
    global index_was_asked
    index_was_asked = True
    return vars(info)["index"]


index_was_asked = False
"""Whether the running task has read it. If not, its work also fits a task with another index."""
TaskInfo.index = property(  # type: ignore[assignment]
    _tell_index, lambda info, index: vars(info).update(index=index)
)


class PartlyKnown(TaskInfo):
    """A TaskInfo whose `unknown` fields raise an error, since they do not apply to the caller."""

    def __init__(self, info: TaskInfo, unknown: Container[str], why: str) -> None:
        vars(self).update(vars(info), _unknown=unknown, _why=why)

    def __getattribute__(self, name: str) -> Any:
        get = super().__getattribute__
        own = get("__dict__")
        if name in own.get("_unknown", ()):
            raise InputError(f"the use of task().{name} {own['_why']}")
        return get(name)


# Stored pickles name it by its public place, which outlasts any move.
TaskInfo.__module__ = "peermr"
