"""The index that pandas describes in a schema's metadata."""

import json
from collections.abc import Callable
from typing import Any

import pyarrow
from pyarrow import types

from peermr.formats.arrow.rows import index_columns

_KEY = b"pandas"
_UNNAMED_BY_DASK = "__null_dask_index__"

Level = str | range  # the column that stores it, or its numbers


def with_index(
    schema: Any, rows: int | None, are_equal: Callable[[str, Level], bool]
) -> dict[str, Level]:
    """The columns of a file with so many `rows`: those that its index gives, then the others."""
    named = _levels(schema, rows)
    names, levels = [name for name, _ in named], [level for _, level in named]
    columns = [name for name in schema.names if name not in levels]
    index = index_columns(
        names,
        columns,
        is_whole_numbers=all(types.is_integer(_type_of(schema, level)) for level in levels),
        is_copy=lambda at: are_equal(*named[at]),
    )
    return {name: levels[at] for name, at in index.items()} | {name: name for name in columns}


def for_output(schema: Any) -> tuple[Any, set[str]]:
    """An OUTPUT_SCHEMA, widened to take the rows of the file it came from; and its spare columns.

    Rows may have an index under another name than their file, or not at all. So each such name is
    a spare column, which is written only if rows have it.
    """
    columns, stored = with_index(schema, None, lambda *_: False), set(schema.names)
    for name, level in columns.items():
        if name not in stored:
            schema = schema.append(pyarrow.field(name, _type_of(schema, level)))
    if any(isinstance(level, range) for level in columns.values()):
        # Its numbers belong to the rows of that file, and would be given to other rows.
        described = json.loads(schema.metadata[_KEY]) | {"index_columns": []}
        schema = schema.with_metadata(schema.metadata | {_KEY: json.dumps(described)})
    return schema, stored ^ set(columns)


def _type_of(schema: Any, level: Level) -> Any:
    return pyarrow.int64() if isinstance(level, range) else schema.field(level).type


def _levels(schema: Any, rows: int | None) -> list[tuple[Any, Level]]:
    """Each level's name, or None, and the level.

    Tools copy the description when they choose rows or columns. What no longer fits is left out.
    """
    levels: list[tuple[Any, Level]] = []
    try:
        described = json.loads((schema.metadata or {})[_KEY])
        names = {each.get("field_name"): each["name"] for each in described["columns"]}
        for level in described["index_columns"]:
            if isinstance(level, dict):
                numbers = range(level["start"], level["stop"], level["step"])
                if rows in (None, len(numbers)):
                    levels.append((level["name"], numbers))
            elif schema.get_field_index(level) >= 0:
                levels.append((names.get(level, level), level))
    except (KeyError, TypeError, ValueError):
        return []
    return [(None if name in (None, _UNNAMED_BY_DASK) else str(name), at) for name, at in levels]
