"""What a join must know of a whole side, of which a reducer has only a part, or nothing.

Each map describes what it has of a side to every reducer. So all of them add the same columns to an
unmatched row, and give the right's columns the same names.
"""

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from itertools import chain
from pathlib import Path
from typing import Any

from peermr.core.keys import rank
from peermr.engine.datasets.batches import Table, is_table
from peermr.engine.datasets.tabulating import exact_table
from peermr.engine.joins.filtered import ShownColumns
from peermr.engine.sort import plain_key
from peermr.engine.tables.batch_file import BatchFile
from peermr.engine.tables.keys import OWN_KEY, ColumnKey, column_of
from peermr.engine.tables.presence import no_column
from peermr.engine.tables.sending import checked_key
from peermr.errors import InputError
from peermr.formats.arrow.kinds import classes_in
from peermr.job.operations.origins import Function, ItemKey, Origin
from peermr.notes import note
from peermr.showing import show

MAX_COLUMNS = 100_000


class JoinSide:
    """The columns, schemas and kinds of key that one side has. Its dicts are ordered sets."""

    def __init__(self, named: tuple[str, ...] = ()) -> None:
        self._named = named  # the columns that the plan knows of
        self._columns: dict[Any, None] = {}  # of any row
        self._declared: dict[Any, None] = {}  # the columns that are known without a row
        self._schemas: dict[bytes, bool] = {}  # with whether a table of it had rows
        self._keys: dict[tuple[int, int], str] = {}  # one of each place in a key and each kind
        self._lists = False  # whether it has rows that are in no table
        self._last_schema: Any = None

    @property
    def columns(self) -> list[Any]:
        return list(self._columns or self._declared or self._named)

    @property
    def has_rows(self) -> bool:
        return bool(self._columns)

    @property
    def has_tables(self) -> bool:
        return bool(self._schemas)

    def require(self, key: ColumnKey) -> None:
        """Raise if the side has rows, and one of the key's columns is in none of them."""
        if key is not OWN_KEY and (self._lists or any(self._schemas.values())):
            for name in key.names:
                if name not in self._columns:
                    raise InputError(no_column(name, self._columns))

    def described(self) -> tuple[Any, ...]:
        """What it has seen, as plain values for `add_described`."""
        own = self._columns, self._declared, self._schemas, self._keys
        return *(list(each.items()) for each in own), self._lists

    def add_described(self, described: tuple[Any, ...]) -> None:
        columns, declared, schemas, keys, lists = described
        self._lists |= lists
        self._columns.update(columns)
        self._declared.update(declared)
        self._schemas |= {data: any((has, self._schemas.get(data))) for data, has in schemas}
        self._keys = dict(keys) | self._keys

    def seen_in(self, batches: Iterable[Any], key: ColumnKey) -> Iterator[Any]:
        """The same tables and lists of rows, which it looks at on their way."""
        for batch in batches:
            if is_table(batch):
                self._see_table(batch, key)
            elif ShownColumns not in classes_in(batch):
                self._see_rows(batch, key)
            else:
                for shown in (each for each in batch if type(each) is ShownColumns):
                    self._declared.update(dict.fromkeys(shown.names))
                if not (batch := [each for each in batch if type(each) is not ShownColumns]):
                    continue
                self._see_rows(batch, key)
            yield batch

    def see_keys(self, place: int, keys: Sequence[Any]) -> None:
        for key in map(plain_key, dict(zip(map(type, keys), keys, strict=True)).values()):
            if key is not None:
                kind = _kind_of(key)
                if (place, kind) not in self._keys:
                    self._keys[place, kind] = show(key)

    def as_tables(
        self, batches: Iterable[Any], key: ColumnKey, scratch: Path
    ) -> tuple[Iterable[Table], Any] | None:
        """Some of its batches as tables, and a schema with all its columns that holds them.

        None if tables would not give exactly these rows. Tables are given back unread.
        """
        import pyarrow

        from peermr.engine.tables.pieces import common_schema

        names = [*self.columns, *(name for name in key.names if name not in self.columns)]
        if not all(isinstance(name, str) for name in names):
            return None
        common = pyarrow.schema((name, pyarrow.null()) for name in names)
        for data, has_rows in self._schemas.items():
            schema = pyarrow.ipc.read_schema(pyarrow.py_buffer(data))
            if (has_rows or not self.has_rows) and (
                common := common_schema(common, schema)
            ) is None:
                return None
        if self._lists:
            tables = BatchFile(scratch)
            for batch in batches:
                table = batch if is_table(batch) else _exact_table(batch)
                if table is None or (common := common_schema(common, table.schema)) is None:
                    return None
                tables.add(table)
            batches = tables
        return batches, pyarrow.schema(zip(names, common.types, strict=True))  # all may be null

    def _see_rows(self, rows: list[Any], key: ColumnKey) -> None:
        for place, name in enumerate(key.names):
            self.see_keys(place, ColumnKey((name,), False).of_batch(rows))
        if key is OWN_KEY:
            return
        self._lists = True
        if not all(issubclass(kind, dict) for kind in classes_in(rows)):
            raise _no_row(next(row for row in rows if not isinstance(row, dict)))
        if not self._columns.keys() >= set().union(*rows):
            self._columns.update(dict.fromkeys(chain.from_iterable(rows)))
            if len(self._columns) > MAX_COLUMNS:
                raise InputError(f"a side has over {MAX_COLUMNS:,} columns; use on=(f, g)")

    def _see_table(self, table: Table, key: ColumnKey) -> None:
        from peermr.engine.tables.pieces import plain, plain_array
        from peermr.formats.arrow.to_python import to_values

        if table.schema == self._last_schema:
            return
        data = plain(table[:0]).schema.serialize().to_pybytes()
        self._schemas[data] = self._schemas.get(data, False) or len(table) > 0
        if not len(table):
            self._declared.update(dict.fromkeys(table.schema.names))
            return
        self._columns.update(dict.fromkeys(table.schema.names))
        self._last_schema = table.schema
        for place, name in enumerate(key.names):
            cells = plain_array(column_of(table, name)).drop_null()[:1]
            self.see_keys(place, to_values(name, cells))
            if not len(cells):
                self._last_schema = None


def _kind_of(key: Any) -> int:
    """A number for a key's kind. Keys of different kinds are never equal."""
    if isinstance(key, datetime):
        key = datetime.combine(key.date(), key.timetz())
    kind: int = rank(0 if isinstance(key, float) else key)[0]  # NaN is a number too
    return kind


def row_key(columns: ItemKey) -> Function:
    """The function that gives a row's key, and raises for what cannot be joined on these."""
    key_of = checked_key(columns, plain_key)

    def of_row(row: Any) -> Any:
        if isinstance(row, dict):
            return key_of(row)
        if type(row) is not ShownColumns:
            raise _no_row(row)
        return None

    return of_row


def _no_row(item: Any) -> InputError:
    return InputError(f"a join on columns takes dicts, not {show(item)}; for others, use on=(f, g)")


def note_lacking_columns(side: JoinSide, which: str, origin: Origin) -> None:
    """Tell the user if a side whose columns unmatched rows should get has shown none."""
    if not side.columns:
        note("sides_without_columns", 1, f"the {which} side, in {origin}")


def note_unlike_keys(left: JoinSide, right: JoinSide, origin: Origin) -> None:
    """Tell the user if no key can match, for being text on one side and a number on the other."""
    for place in sorted({place for place, _ in left._keys}):
        own, other = (
            {k: key for (p, k), key in s._keys.items() if p == place} for s in (left, right)
        )
        if other and own.keys().isdisjoint(other):
            example = f"{own[min(own)]} on the left, and {other[min(other)]} on the right"
            note("unlike_keys", 1, f"{example}, in {origin}")
            return


def _exact_table(rows: list[Any]) -> Table | None:
    """The rows as a table, or None if that would change a value or the columns' order."""
    return exact_table(rows) if len(set(map(tuple, rows))) == 1 else None
