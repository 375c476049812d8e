"""The attempts that this node was running when it crashed.

A coordinator counts the nodes that it loses under a task, but a task that kills nodes soon kills
the coordinator too. So a node that has once been restarted during a job notes on its disk which of
that job's attempts it runs. What the note still lists at the next start is reported as lost.
"""

from collections.abc import Iterable

from peermr_protocol import timing
from peermr_protocol.context import Context
from peermr_protocol.events import Saved, StoreUnfinished
from peermr_protocol.records.attempts import Attempt


class CrashLog:
    def __init__(self, context: Context, saved: Saved) -> None:
        self._context = context
        self._lost = {
            spec.id: [a for a in saved.unfinished if a.job == spec.id][
                -timing.KEPT_CRASHED_ATTEMPTS :
            ]
            for spec in saved.specs
        }

    @property
    def lost(self) -> tuple[Attempt, ...]:
        return tuple(attempt for attempts in self._lost.values() for attempt in attempts)

    def note(self, job: str, running: Iterable[Attempt]) -> None:
        if job in self._lost:
            at_risk = (attempt for attempt in running if attempt.job == job and attempt.takes_slot)
            self._context.emit(StoreUnfinished(job, (*self._lost[job], *at_risk)))

    def on_shutdown(self) -> None:
        """Clear the note, since no task is to blame for a node that leaves on purpose."""
        for job in self._lost:
            self.note(job, ())

    def end_job(self, job: str) -> None:
        self._lost.pop(job, None)
