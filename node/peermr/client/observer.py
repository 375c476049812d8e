"""How a running job tells its story to whoever waits for it."""

from peermr_protocol.records.messages import Status
from peermr_protocol.records.status import JobStatus

# A job that ends sooner shows no progress at all, and so never pays for loading the bars.
FIRST_PROGRESS_SECONDS = 0.2

# For each bar's name: how much is done, out of how much, and that in words.
ProgressRows = dict[str, tuple[int, int, str]]


def progress_of(job: JobStatus) -> ProgressRows:
    phases = {"map": job.maps, "shuffle": job.shuffle, "reduce": job.reduces}
    rows = {
        name: (progress.done, progress.total, f"{progress.done:,}/{progress.total:,}")
        for name, progress in phases.items()
        if progress.total
    }
    if nodes := len(job.building):
        rows = {"build": (0, nodes, f"on {nodes:,} node{'s' * (nodes > 1)}"), **rows}
    if job.steps == 1:
        return rows
    done = job.steps if job.state == "succeeded" else job.step
    return {"step": (done, job.steps, f"{job.step + 1}/{job.steps}"), **rows}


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
