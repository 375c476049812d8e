"""Joining items, by looking up each left item's key in an index of the right side."""

import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple
from weakref import finalize

from peermr.core.sorting import decode_pairs, encode_pairs
from peermr.engine.ordering.keys import listed
from peermr.engine.sort import plain_key
from peermr.engine.tables.keys import OWN_KEY, ColumnKey
from peermr.errors import NodeError
from peermr.job.operations.exchanges import RIGHT_SUFFIX, JoinKind

KEEPS_LONE_LEFT = ("left", "outer", "anti")
ONLY_FILTERS = ("semi", "anti")

_ITEM_BYTES = 120  # in a dict, beside the bytes of the key and the item


class Shape(NamedTuple):
    """How a join's items are made of its rows."""

    both: Callable[[Any, Any], Any]
    lone_left: Callable[[Any], Any]
    lone_right: Callable[[Any], Any]


PAIRS = Shape(
    lambda left, right: (left[1], right[1]),
    lambda left: (left[1], None),
    lambda right: (None, right[1]),
)


def right_names(left: Iterable[Any], right: Iterable[Any], keys: Sequence[str]) -> dict[Any, Any]:
    """The name that each of the right's columns has in a merged row. Its keys are left out.

    One that the left has too gets the suffix, as often as it takes to make it new.
    """
    names, left = {name: name for name in right if name not in keys}, set(left)
    taken = {*left, *names, *keys}
    # The short ones first, so that a name does not depend on columns that were left unread.
    for name in sorted(left & names.keys(), key=lambda name: (len(str(name)), repr(name))):
        while names[name] in taken:
            names[name] = f"{names[name]}{RIGHT_SUFFIX}"
        taken.add(names[name])
    return names


def merged_rows(left: Iterable[Any], right: Iterable[Any], keys: Sequence[str]) -> Shape:
    """The shape of a join on columns, of two sides that have these columns."""
    no_left = dict.fromkeys(left)
    names = right_names(no_left, right, keys)
    no_right = dict.fromkeys(names.values())
    renames = any(old != new for old, new in names.items())

    def both(left: dict[Any, Any], right: dict[Any, Any]) -> dict[Any, Any]:
        """It changes `right`."""
        for name in keys:
            right.pop(name, None)
        return left | ({names[name]: cell for name, cell in right.items()} if renames else right)

    def lone_right(row: dict[Any, Any]) -> dict[Any, Any]:
        return both(no_left | {name: row.get(name) for name in keys}, row)

    return Shape(both, lambda row: row | no_right, lone_right)


class RowJoin:
    """An index of the right side's rows, which goes to disk if it exceeds `memory_bytes`.

    The rows are kept encoded, so that no function can change what a later match finds.
    """

    def __init__(
        self,
        rights: Iterable[list[Any]],
        key: ColumnKey,
        how: JoinKind,
        memory_bytes: int,
        scratch: Path,
    ) -> None:
        self._key, self._how = key, how
        index: dict[bytes, Any] = {}  # a key's one row, or a list of its rows
        self._index: dict[bytes, Any] | _DiskIndex = index
        size, entries = 0, chain.from_iterable(map(self._entries_of, rights))
        for encoded, data in entries:
            if (found := index.get(encoded)) is None:
                index[encoded] = data
            elif not data:
                continue
            elif type(found) is bytes:
                index[encoded] = [found, data]
            else:
                found.append(data)
            # Twice, since the process keeps what a move to the disk frees.
            if (size := size + 2 * (len(encoded) + len(data)) + _ITEM_BYTES) > memory_bytes:
                held = ((each, data) for each, found in index.items() for data in _all_of(found))
                self._index = _DiskIndex(chain(held, entries), memory_bytes // 4, scratch)
                break

    def of(self, lefts: Iterable[tuple[bytes, Any]], shape: Shape | None) -> Iterator[Any]:
        """Join `(encoded key, row)` pairs. With no shape, it only filters the rows."""
        find, keeps_lone = self._index.get, self._how in KEEPS_LONE_LEFT
        if shape is None or self._how in ONLY_FILTERS:
            kept = (row for key, row in lefts if (find(key) is None) == keeps_lone)
            yield from map(itemgetter(1), kept) if shape is PAIRS else kept
            return
        both, lone_left, _ = shape
        for key, row in lefts:
            if (found := find(key)) is not None:
                for data in _all_of(found):
                    yield both(row, decode_pairs(data)[1][0])
            elif keeps_lone:
                yield lone_left(row)

    def _entries_of(self, rows: list[Any]) -> Iterable[tuple[bytes, bytes]]:
        """The encoded keys and rows. As in SQL, a key with a null in any part is left out."""
        has_parts = self._key.is_tuple or self._key is OWN_KEY
        rows = [
            row
            for row, key in zip(rows, map(plain_key, self._key.of_batch(rows)), strict=True)
            if not (key is None or (has_parts and type(key) is tuple and None in key))
        ]
        keys = listed(self._key.encoded(rows))
        if self._how in ONLY_FILTERS:
            return dict.fromkeys(keys, b"").items()
        return zip(keys, (encode_pairs([None], [row]) for row in rows), strict=True)


def _all_of(found: bytes | Iterable[bytes]) -> Iterable[bytes]:
    return (found,) if isinstance(found, bytes) else found


class _DiskIndex:
    """Encoded items by their encoded keys. Its file has no name, and so goes with it."""

    def __init__(
        self, entries: Iterable[tuple[bytes, bytes]], cache_bytes: int, scratch: Path
    ) -> None:
        import sqlite3

        with tempfile.NamedTemporaryFile(dir=scratch) as file:
            self._store = store = sqlite3.connect(file.name, check_same_thread=False)
            finalize(self, store.close)
            store.executescript(
                "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;"
                f"PRAGMA locking_mode = EXCLUSIVE; PRAGMA cache_size = -{(cache_bytes >> 10) + 1};"
                "CREATE TABLE items (key BLOB, item BLOB); CREATE INDEX by_key ON items (key)"
            )
            try:
                with store:
                    store.executemany("INSERT INTO items VALUES (?, ?)", entries)
            except sqlite3.OperationalError as error:
                raise NodeError(f"cannot write {file.name}: {error}") from error

    def get(self, key: bytes) -> Iterator[bytes] | None:
        found = self._store.execute("SELECT item FROM items WHERE key = ? ORDER BY rowid", (key,))
        first = found.fetchone()
        return None if first is None else (data for (data,) in chain([first], found))
