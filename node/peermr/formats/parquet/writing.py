"""Pairs and tables as Parquet, such that all the parts of a table have one schema.

A task cannot know the types that other tasks meet: its column may hold only None. So it gathers a
draft (drafts.py), in which each batch has types of its own, and reports those that it has seen. It
then writes its part with those types. If the reports of a table differ, the job's finishing stage
casts its parts to the types that hold them all. Where a file would not give back just what the
draft holds, the task stages the draft itself, and leaves the file to that stage.

In a draft, a column's name begins with the side of the pair that it is from, as in "key:" or
"value:". That keeps apart the columns that would share a name. The metadata of the reported schema
has a key for each such name whose cells all repeat the name of the draft's folder.
"""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from types import NoneType
from typing import Any, BinaryIO

import pyarrow
import pyarrow.parquet
from msgspec.structs import replace

from peermr.errors import InputError, Refused
from peermr.formats.arrow.batches import widened
from peermr.formats.arrow.column_types import NULL, SMALL_UINT64, fields_of, merge_fields, settle
from peermr.formats.arrow.from_python import cast_as, convert, to_array, to_array_as
from peermr.formats.arrow.kinds import CannotHold, classes_in, kinds_in
from peermr.formats.arrow.rows import columns_from
from peermr.formats.csv.header import make_distinct
from peermr.formats.folders.columns import columns_in
from peermr.formats.interface import Column, Write, WriteOptions, Writer
from peermr.formats.parquet.drafts import Draft, read_draft
from peermr.formats.parquet.folder_columns import (
    columns_as_written,
    footer_for,
    hints_for_pandas,
    says_the_same,
    stored_names,
)
from peermr.formats.parquet.pandas_index import for_output
from peermr.formats.parquet.row_groups import RowGroups, Sink
from peermr.showing import show
from peermr_protocol.records.spec import Layout

_SIDES = ("key:", "value:")


def check_schema(schema: object) -> None:
    if not isinstance(schema, pyarrow.Schema):
        raise Refused(f"OUTPUT_SCHEMA must be a pyarrow.Schema, not {show(schema)}")
    if len(set(schema.names)) < len(schema.names):
        raise Refused("OUTPUT_SCHEMA has two columns of one name")
    try:
        pyarrow.parquet.ParquetWriter(pyarrow.BufferOutputStream(), schema).close()
    except pyarrow.ArrowException as error:
        raise Refused(f"OUTPUT_SCHEMA has a type that Parquet lacks: {error}") from None


class ColumnMaker:
    """Gives columns the types that OUTPUT_SCHEMA has for them, or else those of their values."""

    def __init__(self, options: WriteOptions) -> None:
        self._options = options
        self._chosen = None if options.schema is None else fields_of(for_output(options.schema)[0])
        self.earlier = fields_of(_decode(options.input_types))

    def of_cells(self, name: str, cells: Column) -> Any:
        if self._chosen is None:
            return to_array(name, cells, self.earlier.get(name, NULL))
        return to_array_as(name, cells, self._chosen_type(name))

    def of_array(self, name: str, array: Any) -> Any:
        return array if self._chosen is None else cast_as(name, array, self._chosen_type(name))

    def table_of(self, keys: Column, values: Column) -> Any | None:
        """None unless they are rows that can be written. If not, their writer names the fault."""
        if classes_in(keys) != {NoneType} or classes_in(values) != {dict}:
            return None
        with suppress(InputError), _explaining(self._options):
            columns = _columns("value", values)
            if columns and (names := _names(columns)) == [n.partition(":")[2] for n in columns]:
                return pyarrow.record_batch(
                    list(map(self.of_cells, names, columns.values())), names
                )
        return None

    def _chosen_type(self, name: str) -> Any:
        assert self._chosen is not None
        if name not in self._chosen:
            raise InputError(f"OUTPUT_SCHEMA has no column {name!r}; add it, or drop it in the job")
        return self._chosen[name]


class ParquetPartWriter(Writer):
    def __init__(self, write: Write, options: WriteOptions) -> None:
        self._write, self._options, self._maker = write, options, ColumnMaker(options)
        self._draft = Draft(options.scratch, options.memory_bytes)
        self._rows = 0
        self._schema: Any = None  # of the last batch
        self._types: dict[str, Any] = {}
        self._met: set[tuple[str, Any]] = set()  # each column's name with each type that it had
        self._gapless: set[str] | None = None  # the columns that have had no null
        self._words: dict[str, Any] = {}  # the first dictionary of each column that has one
        self._table: _Table | None = None  # once the part is a Parquet file
        in_folders = columns_in(options.folder).items()
        self._repeating = {side + name: text for side in _SIDES for name, text in in_folders}

    def write(self, keys: Column, values: Column) -> None:
        columns = _columns("key", keys) | _columns("value", values)
        with _explaining(self._options):
            arrays = map(self._maker.of_cells, _names(columns), columns.values())
            self._add(len(keys), dict(zip(columns, arrays, strict=True)))
        self._repeating = {
            name: text
            for name, text in self._repeating.items()
            if self._options.partition_by or says_the_same(text, columns.get(name, [None]))
        }

    def write_table(self, batch: Any) -> None:
        columns = zip(batch.schema.names, batch.columns, strict=True)
        with _explaining(self._options):
            self._add(len(batch), {f"value:{n}": self._fitted(n, array) for n, array in columns})

    def close(self) -> None:
        if self._options.will_be_cut or not self._file_keeps_all():
            self._draft.stage(self._write)
            return
        with _explaining(self._options):
            self._table = _Table([self._report()], self._options)
            self._table.write(self._draft.take(), self._write)

    def describe(self, layout: Layout) -> Layout:
        layout = replace(layout, schema=self._report())
        if self._table is None:
            return layout
        return replace(layout, complete=True, keyless=0 if self._table.has_keys else self._rows)

    def _report(self) -> bytes:
        schema = pyarrow.schema(self._types, dict.fromkeys(self._repeating, "") or None)
        return bytes(schema.serialize())

    def _add(self, rows: int, arrays: dict[str, Any]) -> None:
        # The column without a side holds the number of rows, even if they have no cells.
        batch = pyarrow.record_batch([pyarrow.nulls(rows), *arrays.values()], ["", *arrays])
        if batch.schema != self._schema:
            self._types = _merge(self._types, fields_of(batch.schema), self._maker.earlier)
            self._met.update(fields_of(batch.schema).items())
            self._schema = batch.schema
        if rows:
            gapless = {name for name, array in arrays.items() if not array.null_count}
            self._gapless = gapless if self._gapless is None else gapless & self._gapless
            self._draft.add(batch)
            self._rows += rows

    def _file_keeps_all(self) -> bool:
        """Whether no value is cast on its way into the file, so that none is ever cast twice."""
        return all(
            kind == self._types[name]
            and _is_read_back(kind, has_nulls=self._rows > 0 and name not in (self._gapless or ()))
            for name, kind in self._met
            if kind != NULL
        )

    def _fitted(self, name: str, array: Any) -> Any:
        """A dictionary keeps narrow indices only while it stays the same: others might overflow."""
        array = self._maker.of_array(name, array)
        if not pyarrow.types.is_dictionary(array.type) or not len(array):
            return array
        is_same = array.dictionary.equals(self._words.setdefault(name, array.dictionary))
        stays = (is_same or self._options.schema is not None) and not array.dictionary.null_count
        return array if stays else widened(array)


@contextmanager
def _explaining(options: WriteOptions) -> Iterator[None]:
    try:
        yield
    except CannotHold as error:
        cure = "choose its type with" if options.schema is None else "change"
        raise InputError(
            f"in Parquet, {error.message}; convert its values in the job, {cure} OUTPUT_SCHEMA, "
            "or keep them as they are with --output-format records"
        ) from None
    except (pyarrow.ArrowException, UnicodeError) as error:
        if isinstance(error, MemoryError):
            raise
        message = f"Parquet cannot hold these columns ({error}); OUTPUT_SCHEMA can choose others"
        raise InputError(message) from None


def _columns(side: str, items: Column) -> dict[str, Column]:
    """A dict's items are columns, a tuple's are side_1, side_2, ..., and all else is one column."""
    kinds = kinds_in(items)
    if kinds == {NoneType}:
        return {}
    if not kinds & {dict, tuple}:
        return {f"{side}:{side}": items}
    columns = columns_from(items if kinds == {dict} else [_as_row(side, item) for item in items])
    for name in columns:
        if not isinstance(name, str):
            raise InputError(f"the name of a Parquet column must be a str, not {show(name)}")
    return {f"{side}:{str.__str__(name)}": cells for name, cells in columns.items()}


def _as_row(side: str, item: Any) -> dict[str, Any]:
    if isinstance(item, tuple):
        return {f"{side}_{n}": cell for n, cell in enumerate(item, 1)}
    return item if isinstance(item, dict) else {} if item is None else {side: item}


def _names(sided: Sequence[str] | dict[str, Any]) -> list[str]:
    return make_distinct([name.partition(":")[2] for name in sided])


def _merge(these: dict[str, Any], those: dict[str, Any], earlier: dict[str, Any]) -> dict[str, Any]:
    merged: dict[str, Any] = {}
    for side in _SIDES:
        one, other = (
            {name.removeprefix(side): kind for name, kind in each.items() if name.startswith(side)}
            for each in (these, those)
        )
        merged |= {
            side + name: kind for name, kind in merge_fields("", one, other, earlier).items()
        }
    return merged


def _decode(schema: bytes) -> Any:
    return pyarrow.ipc.read_schema(pyarrow.py_buffer(schema)) if schema else pyarrow.schema([])


def _is_read_back(kind: Any, *, has_nulls: bool = True) -> bool:
    """Whether Parquet stores the values of this type as they are, whatever other parts hold."""
    if isinstance(kind, pyarrow.FixedShapeTensorType):
        kind = kind.storage_type
    if pyarrow.types.is_nested(kind):
        inner = [kind.field(n).type for n in range(kind.num_fields)]
        # Some releases of pyarrow cannot read a list of a fixed size that is null.
        is_unsafe = has_nulls and pyarrow.types.is_fixed_size_list(kind)
        return bool(inner) and not is_unsafe and all(map(_is_read_back, inner))
    return kind not in (NULL, SMALL_UINT64)


class _Table:
    """The columns of a table whose parts have made these reports."""

    def __init__(self, schemas: Sequence[bytes], options: WriteOptions) -> None:
        self._codec = options.codec or "snappy"
        reports, earlier = list(map(_decode, schemas)), fields_of(_decode(options.input_types))
        self._types: dict[str, Any] = {}
        for report in reports:
            self._types = _merge(self._types, fields_of(report), earlier)
        self.has_keys = any(name.startswith("key:") for name in self._types)
        sided = self._sided = dict(zip(_names(self._types), self._types, strict=True))
        in_folders = list(columns_in(options.folder))
        if options.schema is None:
            columns = {n: settle(self._types[sided[n]], earlier.get(n, NULL)) for n in sided}
            # Some readers refuse a file with no column. An empty output gets its input's, or one.
            self._schema = pyarrow.schema(columns or earlier or {"value": NULL})
        else:
            chosen, spare = for_output(options.schema)
            unused = spare.union(in_folders) - set(sided)
            fields = (field for field in chosen if field.name not in unused)
            self._schema = pyarrow.schema(fields, chosen.metadata)
        needless = {
            name
            for name in in_folders
            if name in sided and all(sided[name].encode() in (r.metadata or ()) for r in reports)
        }
        self._stored = stored_names(self._schema.names, in_folders, needless)
        self._hints = hints_for_pandas(self._schema, in_folders) if options.partition_by else {}

    def write(self, draft: Iterator[Any], write: Write) -> None:
        kept = {name: new for name, new in self._stored.items() if new is not None}
        fields = (self._schema.field(name).with_name(new) for name, new in kept.items())
        in_file = pyarrow.schema(fields, (self._schema.metadata or {}) | self._hints or None)
        rows, footer = 0, {}
        with closing(RowGroups(write, in_file, self._codec)) as file:
            for batch in (_conform(each, self._schema, self._sided) for each in draft):
                file.add(pyarrow.record_batch([batch[name] for name in kept], schema=in_file))
                rows += len(batch)
            if rows and in_file.names != self._schema.names:
                footer = footer_for(self._stored, batch.drop_columns(list(kept))[:1], rows)
            file.finish(footer)

    def is_written_like(self, wider: "_Table") -> bool:
        return (
            self._schema.equals(wider._schema, check_metadata=True)
            and self._stored == wider._stored
            and self._sided.items() <= wider._sided.items()
        )

    def draft_of(self, part: BinaryIO) -> Iterator[Any]:
        """The batches that `write` has made this part of, joined into one for each row group."""
        file = pyarrow.parquet.ParquetFile(part)
        places = columns_as_written(file.metadata, file.schema_arrow.names) or {}
        for group in range(file.num_row_groups):
            for batch in file.read_row_group(group, use_threads=False).to_batches():
                columns = {"": pyarrow.nulls(len(batch))}
                for name, sided in self._sided.items():
                    if (kind := self._types[sided]) != NULL:
                        at = places.get(name, name)
                        cells = batch[at] if isinstance(at, str) else pyarrow.repeat(at, len(batch))
                        columns[sided] = convert(name, cells, kind)
                yield pyarrow.record_batch(list(columns.values()), list(columns))


def finish_part(
    part: BinaryIO,
    rows: range,
    write: Write,
    own_schema: bytes | None,
    schemas: Sequence[bytes],
    options: WriteOptions,
) -> bool:
    """Returns whether keys are among the columns."""
    with _explaining(options):
        table = _Table(schemas, options)
        if own_schema is None:
            table.write(read_draft(part, rows), write)
        elif (own := _Table([own_schema], options)).is_written_like(table):
            shutil.copyfileobj(part, Sink(write))
        else:
            table.write(own.draft_of(part), write)
    return table.has_keys


def _conform(batch: Any, schema: Any, sided: dict[str, str]) -> Any:
    arrays = []
    for field in schema:
        index = batch.schema.get_field_index(sided.get(field.name, "absent"))
        array = convert(field.name, batch[index if index >= 0 else ""], field.type)
        if array.null_count and not field.nullable:
            raise InputError(f"OUTPUT_SCHEMA allows no None in the column {field.name!r}")
        arrays.append(array)
    return pyarrow.record_batch(arrays, schema=schema)
