"""A few items as text, for `show`."""

from collections.abc import Sequence
from typing import Any

from peermr.errors import printable, shorten
from peermr.showing import show

_CELL_CHARACTERS = 40


def preview(items: Sequence[Any]) -> str:
    """Rows as a table, and other items one on each line. A cell is a repr, so `'1'` is not `1`."""
    if not items or not all(isinstance(item, dict) and item for item in items):
        return "\n".join(map(show, items)) or "(no items)"
    names = list(dict.fromkeys(name for row in items for name in row))
    lines = [[printable(" ".join(str(name).splitlines())) for name in names]]
    lines += ([show(row[name]) if name in row else "" for name in names] for row in items)
    lines = [[shorten(cell, _CELL_CHARACTERS) for cell in line] for line in lines]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)
