"""How a running job tells its story to whoever waits for it."""

from peermr_protocol.records.messages import Status
from peermr_protocol.records.status import JobStatus

# A job that ends sooner shows no progress at all, and so never pays for loading the bars.
FIRST_PROGRESS_SECONDS = 0.2


class Observer:
    """Hears everything and shows nothing. `reporting/screen.py` overrides these."""

    def on_cluster(self, status: Status) -> None:
        """A settled view of the nodes."""

    def on_job(self, job: JobStatus) -> None:
        """The job's progress, and at last its outcome."""

    def on_transfer(self, action: str, done_bytes: int, total_bytes: int) -> None:
        """The client is reading, uploading or downloading."""

    def on_note(self, text: str) -> None:
        """Something happened that is worth a line."""

    def on_trouble(self, text: str) -> None:
        """Something went wrong that the user should know of, even with progress turned off."""

    def on_abandoned(self, job: JobStatus) -> None:
        """How an interrupted job ended: it may have been too late to cancel it."""
