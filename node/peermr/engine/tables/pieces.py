"""Tables in the types in which they are cut, sent and joined. No change here alters a row."""

from collections.abc import Collection, Iterator, Sequence
from functools import lru_cache
from typing import Any

import pyarrow
from pyarrow import types

from peermr.core import COMPILED
from peermr.core.columns import take_cells, take_texts
from peermr.formats.arrow.batches import in_slices
from peermr.formats.arrow.batches import widened as with_wide_indices
from peermr.formats.arrow.column_types import is_bytes, is_list, is_text, list_like
from peermr.formats.arrow.from_python import convert
from peermr.formats.arrow.scalars import from_buffers

MOST_TABLE_BYTES = 1 << 30  # an ordinary column of strings holds less than 2 GiB
_MOST_ROWS = 1 << 30
_FEW_ROWS = 1024  # pyarrow's `take` costs less for each call, and more for each row
_VIEWS = {pyarrow.string_view(): pyarrow.string(), pyarrow.binary_view(): pyarrow.binary()}
_LARGE = {pyarrow.string(): pyarrow.large_string(), pyarrow.binary(): pyarrow.large_binary()}


def plain(table: Any, decoded: Collection[str] = ()) -> Any:
    """The table without views, runs and inner dictionaries, which are slow to cut and join.

    A column of texts as categories stays one, unless it is among the `decoded`.
    """
    if table.schema.metadata:
        table = table.replace_schema_metadata(None)
    for index, kind in enumerate(table.schema.types):
        if _plain_type(kind) != kind:
            field, array = table.field(index), table.column(index)
            stays = _has_categories(kind) and field.name not in decoded
            array = with_wide_indices(array) if stays else plain_array(array)
            table = table.set_column(index, field.with_type(array.type), array)
    return table


def _has_categories(kind: Any) -> bool:
    return types.is_dictionary(kind) and kind.value_type in (*_LARGE, *_LARGE.values())


def plain_array(array: Any) -> Any:
    """The array without any dictionary, view or run."""
    if (kind := _plain_type(array.type)) == array.type:
        return array
    if types.is_run_end_encoded(array.type):
        from pyarrow import compute

        return plain_array(compute.run_end_decode(array))
    if kind in _LARGE:  # its text may be too long for the small type
        if types.is_dictionary(array.type):
            array = array.dictionary.cast(_LARGE[kind]).take(array.indices)
        array = array.cast(_LARGE[kind])
        return array.cast(kind) if array.nbytes < MOST_TABLE_BYTES else array
    if types.is_dictionary(array.type):
        return plain_array(array.dictionary).take(array.indices)
    return convert("", array, kind)


@lru_cache(maxsize=256)
def _is_flat(kind: Any) -> bool:
    return not (kind.num_fields or types.is_dictionary(kind) or kind in _VIEWS)


def _plain_type(kind: Any) -> Any:
    def of(field: Any) -> Any:
        return field.with_type(_plain_type(field.type))

    if isinstance(kind, pyarrow.BaseExtensionType) or _is_flat(kind):
        return kind
    if types.is_dictionary(kind) or types.is_run_end_encoded(kind):
        return _plain_type(kind.value_type)
    if types.is_struct(kind):
        return pyarrow.struct(map(of, kind))
    if types.is_map(kind):
        return pyarrow.map_(of(kind.key_field), of(kind.item_field), kind.keys_sorted)
    if is_list(kind):
        return list_like(kind, of(kind.value_field))
    return kind if kind.num_fields else _VIEWS[kind]


def common_schema(one: Any, other: Any) -> Any | None:
    """The schema in which the rows of both stay as they are, if there is one."""
    if one == other:
        return one
    if one.names != other.names:
        return None
    kinds = list(map(_common_type, one.types, other.types))
    if any(kind is None for kind in kinds):
        return None
    return pyarrow.schema(zip(one.names, kinds, strict=True))


def _common_type(one: Any, other: Any) -> Any | None:
    both = (one, other)
    if one == other or types.is_null(other):
        return one
    if types.is_null(one):
        return other
    if any(map(types.is_dictionary, both)):
        return _common_type(*map(_plain_type, both))
    if all(map(types.is_integer, both)) and pyarrow.uint64() not in both:
        return pyarrow.int64()
    if all(map(types.is_floating, both)):
        return pyarrow.float64()
    if all(map(is_text, both)):
        return pyarrow.large_string()
    if all(map(is_bytes, both)):
        return pyarrow.large_binary()
    if all(map(types.is_list, both)):
        items = _common_type(one.value_type, other.value_type)
        return None if items is None else pyarrow.list_(items)
    return None


def widened(table: Any, schema: Any) -> Any:
    """The table in a wider schema, which `common_schema` has given."""
    if table.schema == schema:
        return table
    columns = list(map(convert, schema.names, table.columns, schema.types))
    return pyarrow.RecordBatch.from_arrays(columns, schema=schema)


def joined(tables: Sequence[Any]) -> Any:
    """One table of several that have one schema."""
    return tables[0] if len(tables) == 1 else pyarrow.concat_batches(tables)


def taken(table: Any, rows: Any, decoded: Collection[str]) -> Any:
    """These rows, whose numbers rise, as `plain` gives them."""
    if len(rows) == len(table):
        return plain(table, decoded)
    try:
        return plain(table.take(rows), decoded)
    except pyarrow.ArrowNotImplementedError:  # for views
        return plain(table, decoded).take(rows)


def gathered(table: Any, rows: Any) -> Any:
    """As `table.take(rows)`. The core fetches cells ahead, and so waits less for the memory."""
    if len(rows) < _FEW_ROWS or rows.null_count or not table.num_columns or not COMPILED:
        return table.take(rows)
    rows = rows.cast(pyarrow.uint32())
    columns = [_gathered_array(column, rows) for column in table.columns]
    return pyarrow.RecordBatch.from_arrays(columns, schema=table.schema)


def _gathered_array(array: Any, rows: Any) -> Any:
    kind, first, stop = array.type, array.offset, array.offset + len(array)
    has_offsets = kind in _LARGE or kind in _LARGE.values()
    is_fixed = types.is_integer(kind) or types.is_floating(kind) or types.is_temporal(kind)
    if array.null_count or not (has_offsets or is_fixed):
        return array.take(rows)
    numbers = rows.buffers()[1][4 * rows.offset : 4 * (rows.offset + len(rows))]
    buffers = array.buffers()
    if is_fixed:
        cells = buffers[1][kind.byte_width * first : kind.byte_width * stop]
        return from_buffers(kind, len(rows), take_cells(cells, kind.byte_width, numbers))
    width = 4 if kind in _LARGE else 8
    offsets = buffers[1][width * first : width * (stop + 1)]
    return from_buffers(kind, len(rows), *take_texts(offsets, width, buffers[2] or b"", numbers))


def slices(table: Any, most_bytes: int) -> Iterator[Any]:
    """The table in slices, each of which ends with the row that brings it to that size."""
    return in_slices(table, max(min(most_bytes, MOST_TABLE_BYTES), 1), _MOST_ROWS)
