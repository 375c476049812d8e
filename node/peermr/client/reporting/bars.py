"""Progress bars on a terminal. They vanish at the end, so a failed job never leaves one at 100%."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TextIO, cast

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from peermr.client.reporting.progress import ProgressView
from peermr.client.reporting.terminal import write_to_stderr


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
        self._views: dict[Bars, ProgressView] = {}
        self._live: Live | None = None

    def show(self, bars: "Bars", view: ProgressView | None) -> None:
        """With no view, the job's bars go."""
        with self._lock:
            self._views = {job: its for job, its in {**self._views, bars: view}.items() if its}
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
        if not self._views:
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
        width = max(10, min(30, self._live.console.width - 90))
        lines: list[RenderableType] = []
        for view in self._views.values():
            grid = Table.grid(padding=(0, 2))
            grid.add_column(min_width=8, no_wrap=True)
            grid.add_column(min_width=width)
            room = max(self._live.console.width - width - 14, 1)
            grid.add_column(max_width=room, no_wrap=True, overflow="crop")
            for name, share, detail in view.rows:
                bar = ProgressBar(1, share, width, complete_style="cyan", finished_style="green")
                grid.add_row(Text(name), bar, Text(detail))
            lines += [grid, Text(view.times, "dim")] if view.times else [grid]
        self._live.update(Group(*lines), refresh=True)


_terminal = _Terminal()

bars_cleared = _terminal.cleared
"""While this context lasts, lines can be written to the terminal. The bars return below them."""


class Bars:
    """One job's bars."""

    seconds_between_updates = 0.1

    def show(self, view: ProgressView) -> None:
        _terminal.show(self, view)

    def close(self) -> None:
        _terminal.show(self, None)
