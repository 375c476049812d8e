"""The bad records that one task has left out, for a job's mapper and a dataset's functions."""

import math
from typing import Any

from peermr.engine.task import Task
from peermr.errors import InputError
from peermr.job.tracebacks import summarize
from peermr_protocol.records.attempts import SkippedRecord


class SkipList:
    """`limit` is how many the task may leave out."""

    def __init__(self, task: Task[Any]) -> None:
        allowed = task.spec.skip_bad_records
        # A sample's bad record is left for the map that reads it to report.
        self.limit = math.inf if allowed and task.stage.kind == "sampling" else allowed
        self.records: list[SkippedRecord] = []
        self._position = task.position

    def has_room_for(self, error: Exception) -> bool:
        """Whether one more may be skipped. If the limit is used up, the error is told so."""
        if self.limit and len(self.records) >= self.limit:
            error.add_note(f"(one more bad record than --skip-bad-records {self.limit} allows)")
        return len(self.records) < self.limit

    def skip_current(self, error: Exception) -> None:
        """Leave out the record at the task's position, or raise the error."""
        if not self.has_room_for(error):
            raise error
        offset, record = self._position.find()
        cause = summarize(error) + ("" if offset is not None else f" (record: {record})")
        self.records.append(SkippedRecord(self._position.path or "", offset, cause))

    def skip_unreadable(self, error: InputError) -> None:
        """Leave out the record that a reader's error names, or raise that."""
        if not self.has_room_for(error):
            raise error
        self.records.append(SkippedRecord(error.path or "", error.offset, summarize(error)))
