"""The columns that `key=value` folders add to the rows of the files in them, as in Hive."""

import re
from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import unquote

from peermr_protocol.records.attempts import NULL_FOLDER as NULL

FolderColumns = Mapping[str, str | int | None]

# Only a number that prints as it was written, so 007 stays text.
_WHOLE_NUMBER = re.compile(r"0|-?[1-9][0-9]{0,18}")
_INT64 = range(-(1 << 63), 1 << 63)


def columns_in(folder: str) -> dict[str, str | None]:
    """What a path of folders says, unescaped: `a=1/b=x%2Fy` gives `{"a": "1", "b": "x/y"}`."""
    pairs = (name.partition("=") for name in folder.split("/"))
    return {
        _unescape(key): None if value == NULL else _unescape(value)
        for key, equals, value in pairs
        if key and equals
    }


def columns_of_files(paths: Sequence[str]) -> list[FolderColumns]:
    """The columns of each file of one table, from its path below the table's own folder.

    A column holds ints if all its values are plain whole numbers, or None.
    """
    folders = [path.rpartition("/")[0] for path in paths]
    texts = {folder: columns_in(folder) for folder in set(folders)}
    pairs = (pair for columns in texts.values() for pair in columns.items())
    of_text = {key for key, text in pairs if text is not None and not is_whole_number(text)}
    typed = {
        folder: {
            key: text if text is None or key in of_text else int(text)
            for key, text in columns.items()
        }
        for folder, columns in texts.items()
    }
    return [typed[folder] for folder in folders]


def as_text(columns: FolderColumns) -> dict[str, str | None]:
    """For a format whose cells are all text."""
    return {key: value if value is None else str(value) for key, value in columns.items()}


def add_columns(rows: Sequence[Any], columns: FolderColumns) -> None:
    """A row's own column wins. A row that is no dict has no columns, and stays as it is."""
    for key, value in columns.items():
        for row in rows:
            if isinstance(row, dict):
                row.setdefault(key, value)


def _unescape(text: str) -> str:
    return unquote(text, errors="surrogateescape")


def is_whole_number(text: str) -> bool:
    return _WHOLE_NUMBER.fullmatch(text) is not None and int(text) in _INT64
