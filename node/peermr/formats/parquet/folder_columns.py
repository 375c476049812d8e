"""Columns that have the name of their part's folder, as `lang` has in `lang=de/`.

Other tools add that column from the path, and fail if the file has it too. So a part does not store
it under that name. Its footer says how to undo that, as JSON under the key `peermr`:

    version  1
    rows     the number of rows; a tool that rewrites the file may copy the footer's keys
    columns  each column's name, and the name under which it is stored, or null
    values   one row of the columns that are not stored, as an Arrow stream in base64
"""

import base64
import json
from collections.abc import Mapping, Sequence
from types import NoneType
from typing import Any

import pyarrow
from pyarrow import types

from peermr.errors import InputError
from peermr.formats.arrow.batches import joined, pack, with_used_words
from peermr.formats.arrow.kinds import kinds_in
from peermr.formats.csv.header import make_distinct

_KEY = b"peermr"
_VERSION = 1
_PARSED_FROM_TEXT = (
    *(types.is_integer, types.is_float32, types.is_float64, types.is_boolean),
    *(types.is_date32, types.is_timestamp),
)


def says_the_same(text: str | None, cells: Sequence[Any]) -> bool:
    """Whether every cell is the value in the folder's name."""
    if text is None:
        return kinds_in(cells) == {NoneType}
    kinds, texts = kinds_in(cells), set(map(str, cells))
    if kinds == {int}:  # as in month=03
        texts = {each.zfill(len(text)) for each in texts}
    return NoneType not in kinds and texts == {text}


def stored_names(
    names: Sequence[str], in_folders: Sequence[str], needless: set[str]
) -> dict[str, str | None]:
    """Each column's name in the file. A `needless` one is left out, unless no other is left."""
    left_out = needless if set(names) - needless else set()
    distinct = make_distinct([*in_folders, *names])[len(in_folders) :]
    return {
        name: None if name in left_out else new for name, new in zip(names, distinct, strict=True)
    }


def hints_for_pandas(schema: Any, in_folders: Sequence[str]) -> dict[bytes, str]:
    """Metadata that gives pandas the types of the folders' columns.

    Without it, pandas makes categories of the folders' names, and fails if one stands for null.
    """
    columns = []
    for name in filter(schema.names.__contains__, in_folders):
        kind = schema.field(name).type
        kind = kind.value_type if types.is_dictionary(kind) else kind
        is_parsed = any(is_kind(kind) for is_kind in _PARSED_FROM_TEXT)
        dtype = f"{kind if is_parsed else pyarrow.large_string()}[pyarrow]"
        described = {"pandas_type": "object", "numpy_type": dtype, "metadata": None}
        columns.append({"name": name, "field_name": name, **described})
    return {b"pandas": json.dumps({"index_columns": [], "column_indexes": [], "columns": columns})}


def footer_for(stored: Mapping[str, str | None], values: Any, rows: int) -> dict[bytes, str]:
    columns = [with_used_words(c) if types.is_dictionary(c.type) else c for c in values.columns]
    alone = joined([pyarrow.record_batch(columns, schema=values.schema)]) if columns else values
    encoded = base64.b64encode(pack(alone)).decode()
    content = {"version": _VERSION, "rows": rows, "columns": stored, "values": encoded}
    return {_KEY: json.dumps(content)}


def columns_as_written(metadata: Any, names: Sequence[str]) -> dict[str, Any] | None:
    """For a part with such a footer: each column's name in the file, or else its one value."""
    if (text := (metadata.metadata or {}).get(_KEY)) is None:
        return None
    try:
        footer = json.loads(text)
        if (version := footer["version"]) != _VERSION:
            raise InputError(
                f"its footer is of version {version}, and this peermr reads {_VERSION}"
            )
        columns = dict(footer["columns"])
        stored = [name for name in columns.values() if name is not None]
        if (footer["rows"], stored) != (metadata.num_rows, list(names)):
            return None
        values = pyarrow.ipc.open_stream(base64.b64decode(footer["values"])).read_all()
        return {name: values[name][0] if at is None else at for name, at in columns.items()}
    except (LookupError, TypeError, ValueError) as error:
        raise InputError(f"the key `peermr` in its footer is damaged ({error})") from None
