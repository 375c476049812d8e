"""A notebook's cells: their names, and progress bars in their output."""

import sys
from typing import Any

from peermr.client.reporting.progress import ProgressView


def in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


def name_of_code(filename: str) -> str:
    """`In[3]` for a cell of IPython, whose file has a name that its user has never seen."""
    shell = (ipython := sys.modules.get("IPython")) and ipython.get_ipython()
    labels = getattr(getattr(shell, "compile", None), "format_code_name", None)
    return str(found[1]) if labels and (found := labels(filename)) else filename


class NotebookBars:
    """One job's bars. They stay in the cell, under a title that says how the job ended."""

    seconds_between_updates = 0.25

    def __init__(self) -> None:
        self._display: Any = None

    def show(self, view: ProgressView) -> None:
        import html

        title = ", ".join(filter(None, [view.title, view.times]))
        bars = "".join(
            f'<br><progress value="{share:.3f}"></progress> {name} {html.escape(detail)}'
            for name, share, detail in view.rows
        )
        content = {
            "text/html": f"<div>{html.escape(title)}{bars}</div>",
            "text/plain": "\n".join([title, *(f"{row.name} {row.detail}" for row in view.rows)]),
        }
        if self._display is None:
            from IPython.display import display

            self._display = display(content, raw=True, display_id=True)
        else:
            self._display.update(content, raw=True)
