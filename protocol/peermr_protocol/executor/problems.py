"""What is wrong with this node: what its daemon says, or that its disk does not answer."""

from peermr_protocol import timing
from peermr_protocol.cluster.ledger import Ledger
from peermr_protocol.context import Context
from peermr_protocol.events import CheckDisk
from peermr_protocol.records.messages import Problem

NO_PROBLEM = Problem(None)
STALLED = Problem("the disk of its data folder does not answer, so it gets no tasks", True)


class Problems:
    def __init__(self, context: Context, ledger: Ledger) -> None:
        self._context = context
        self._ledger = ledger
        self.of_daemon = NO_PROBLEM
        self._is_checking = self._is_stalled = False
        self._checked_at = context.now
        self._checked_jobs = 0

    @property
    def worst(self) -> Problem:
        return STALLED if self._is_stalled else self.of_daemon

    def on_tick(self) -> None:
        """Check the disk now and then, unless the node is idle."""
        seconds = self._context.now - self._checked_at
        if self._is_checking:
            if seconds > self._context.patience(timing.DISK_STALLED_SECONDS):
                self._set_stalled(True)
        elif seconds >= timing.DISK_CHECK_SECONDS and (
            self._ledger.specs
            or self._ledger.added_jobs > self._checked_jobs
            or self._context.runs_calls
        ):
            self._is_checking, self._checked_at = True, self._context.now
            self._checked_jobs = self._ledger.added_jobs
            self._context.emit(CheckDisk())

    def on_disk_answered(self) -> None:
        self._is_checking = False
        self._set_stalled(False)

    def _set_stalled(self, is_stalled: bool) -> None:
        if is_stalled and not self._is_stalled:
            self._context.log("the disk of the data folder does not answer", "warning")
        elif self._is_stalled and not is_stalled:
            self._context.log("the disk of the data folder answers again")
        self._is_stalled = is_stalled
