"""Progress bars on a terminal. They vanish at the end, so a failed job never leaves one at 100%."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TextIO, cast

from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from peermr.client.observer import ProgressRows
from peermr.client.reporting.terminal import duration, write_to_stderr


class _Stderr:
    """Stderr for rich, which would raise if the terminal were closed."""

    def __init__(self) -> None:
        self.encoding = sys.stderr.encoding

    def write(self, text: str) -> None:
        write_to_stderr(text)

    def flush(self) -> None:
        """Each write has done so."""


class _Terminal:
    """The last lines of the terminal, which all the jobs that this process waits for share."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._rows: dict[Bars, ProgressRows] = {}
        self._live: Live | None = None

    def show(self, bars: "Bars", rows: ProgressRows) -> None:
        """With no rows, the job's bars go."""
        with self._lock:
            self._rows = {job: its for job, its in {**self._rows, bars: rows}.items() if its}
            self._draw()

    @contextmanager
    def cleared(self) -> Iterator[None]:
        with self._lock:
            self._erase()
            try:
                yield
            finally:
                self._draw()

    def _erase(self) -> None:
        if self._live is not None:
            self._live.stop()
            self._live = None

    def _draw(self) -> None:
        if not self._rows:
            self._erase()
            return
        if self._live is None:
            self._live = Live(
                console=Console(file=cast(TextIO, _Stderr()), force_terminal=True),
                auto_refresh=False,
                transient=True,
                redirect_stdout=False,
                redirect_stderr=False,
            )
            self._live.start()
        grid = Table.grid(padding=(0, 2))
        width = max(10, min(40, self._live.console.width - 45))
        for bars, rows in self._rows.items():
            elapsed = duration(time.monotonic() - bars.started_at)
            for name, (done, total, detail) in rows.items():
                bar = ProgressBar(total, done, width, complete_style="cyan", finished_style="green")
                grid.add_row(Text(name.ljust(8)), bar, Text(detail), Text(elapsed, "dim"))
                elapsed = ""
        self._live.update(grid, refresh=True)


_terminal = _Terminal()

bars_cleared = _terminal.cleared
"""While this context lasts, lines can be written to the terminal. The bars return below them."""


class Bars:
    """One job's bars."""

    seconds_between_updates = 0.1

    def __init__(self) -> None:
        self.started_at = time.monotonic()

    def show(self, title: str, rows: ProgressRows) -> None:
        _terminal.show(self, rows)

    def close(self) -> None:
        _terminal.show(self, {})
