"""Live progress bars. They vanish at the end, so a failed job never leaves one at 100%."""

import time

from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from peermr.cli.output.terminal import COLORS, Tone, duration, printable
from peermr.client.observer import ProgressRows


class Bars:
    def __init__(self) -> None:
        self._started_at = time.monotonic()
        self._console = Console(stderr=True)
        self._live = Live(
            console=self._console,
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._live.start()

    def show(self, rows: ProgressRows) -> None:
        grid = Table.grid(padding=(0, 2))
        elapsed = duration(time.monotonic() - self._started_at)
        width = max(10, min(40, self._console.width - 45))
        for name, (done, total, detail) in rows.items():
            bar = ProgressBar(total, done, width, complete_style="cyan", finished_style="green")
            grid.add_row(Text(name.ljust(8)), bar, Text(detail), Text(elapsed, "dim"))
            elapsed = ""
        self._live.update(grid, refresh=True)

    def say(self, line: str, tone: Tone) -> None:
        self._console.print(Text(printable(line), COLORS[tone] or ""), soft_wrap=True)

    def close(self) -> None:
        self._live.stop()
