"""Progress bars in the output of a notebook's cell."""

import sys
from typing import Any

from peermr.client.observer import ProgressRows


def in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


class NotebookBars:
    """One job's bars. They stay in the cell, under a title that says how the job ended."""

    seconds_between_updates = 0.25

    def __init__(self) -> None:
        self._display: Any = None

    def show(self, title: str, rows: ProgressRows) -> None:
        import html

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
