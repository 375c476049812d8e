"""How a running job tells its story to whoever waits for it."""

from peermr_protocol.records.messages import Status
from peermr_protocol.records.status import JobStatus


class Observer:
    """Hears everything and shows nothing. The command line's screen overrides these."""

    def on_cluster(self, status: Status) -> None:
        """A settled view of the nodes."""

    def on_job(self, job: JobStatus) -> None:
        """The job's progress, and at last its outcome."""

    def on_transfer(self, action: str, done_bytes: int, total_bytes: int) -> None:
        """The client is reading, uploading or downloading."""

    def on_note(self, text: str) -> None:
        """Something happened that is worth a line."""

    def on_abandoned(self, job: JobStatus) -> None:
        """How an interrupted job ended: it may have been too late to cancel it."""
