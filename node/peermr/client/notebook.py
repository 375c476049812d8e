"""A running job's progress bars, in the output of a notebook's cell."""

import html
import sys
import time
from typing import Any

from peermr.client.observer import FIRST_PROGRESS_SECONDS, Observer, ProgressRows, progress_of
from peermr_protocol.records.status import JobStatus

_UPDATE_SECONDS = 0.25


def observer_for_python() -> Observer:
    """Bars in a notebook. Any other program's output is its own."""
    ipython = sys.modules.get("IPython")
    in_notebook = ipython is not None and hasattr(ipython.get_ipython(), "kernel")
    return _NotebookBars() if in_notebook else Observer()


class _NotebookBars(Observer):
    def __init__(self) -> None:
        self._due_at = time.monotonic() + FIRST_PROGRESS_SECONDS
        self._display: Any = None

    def on_job(self, job: JobStatus) -> None:
        if job.state != "running" and self._display is not None:
            self._due_at = 0
        self._show(f"job {job.id} ({job.name}): {job.state}", progress_of(job))

    def on_transfer(self, action: str, done_bytes: int, total_bytes: int) -> None:
        detail = f"{done_bytes / max(total_bytes, 1):.0%}"
        self._show("peermr", {action: (done_bytes, total_bytes, detail)})

    def on_abandoned(self, job: JobStatus) -> None:
        self.on_job(job)

    def _show(self, title: str, rows: ProgressRows) -> None:
        if (now := time.monotonic()) < self._due_at:
            return
        self._due_at = now + _UPDATE_SECONDS
        bars = "".join(
            f'<br><progress value="{done}" max="{total}"></progress> {name} {detail}'
            for name, (done, total, detail) in rows.items()
        )
        content = {
            "text/html": f"<div>{html.escape(title)}{bars}</div>",
            "text/plain": "  ".join([title, *(f"{name} {row[2]}" for name, row in rows.items())]),
        }
        if self._display is None:
            from IPython.display import display

            self._display = display(content, raw=True, display_id=True)
        else:
            self._display.update(content, raw=True)
