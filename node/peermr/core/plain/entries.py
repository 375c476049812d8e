"""Entries, of which the chunks of a run are made. One holds some of a key's values:

key       sized: see keys.py
form      sized, and mostly empty: see keys.py
order     a varint of twice its size, plus 1 if it is partial; and its bytes. It is empty unless
          values are sorted, and then the entry has one value: see `encode_order`
values    sized; inside, each value is sized too: see values.py
"""

import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from peermr.core import rules
from peermr.core.ordering import SortValues, precedes
from peermr.core.passes import Site, check_further_pass, only_compares
from peermr.core.plain.keys import decode_key
from peermr.core.plain.memory import ByteReader, sized, varint
from peermr.core.plain.values import AFTER_KEY, decode_after_key, decode_value


@dataclass(slots=True)
class Entry:
    key: bytes
    form: bytes
    order: bytes
    is_partial: bool
    values: list[bytes]


@dataclass(slots=True)
class ByOrder:
    """Sorts the entries of one key by value, if the step asks for that."""

    entry: Entry
    sort_values: SortValues

    def __lt__(self, other: "ByOrder") -> bool:
        a, b = self.entry, other.entry
        is_tied = a.order.startswith(b.order) or b.order.startswith(a.order)
        if is_tied and (a.is_partial or b.is_partial):
            return precedes(self._sorted_by(), other._sorted_by())
        return a.order < b.order

    def __eq__(self, other: Any) -> bool:
        return not (self < other or other < self)

    def _sorted_by(self) -> Any:
        value = decode_value(self.entry.values[0])
        return self.sort_values(value) if callable(self.sort_values) else value


class Values:
    """The iterator that a reducer or combiner gets. It is good until `close`."""

    def __init__(self, key: bytes, encoded: Iterator[bytes]) -> None:
        self._key = key
        self._encoded = encoded
        self._busy = self._was_cut_short = False
        self._error: BaseException | None = None
        self._first_pass: Site | None = None
        self.taken = 0
        """How many have been handed on."""

    def __iter__(self) -> Iterator[Any]:
        caller = sys._getframe(1)
        if only_compares(caller.f_code, caller.f_lasti):
            return self
        return Pass(self, (caller.f_code, caller.f_lasti, caller.f_globals))

    def __next__(self) -> Any:
        if self._was_cut_short:
            raise rules.values_kept()
        if (data := self._next_encoded()) is None:
            raise StopIteration
        self.taken += 1
        return value_of(self._key, data)

    def begin_pass(self, site: Site) -> None:
        if self._first_pass is None:
            self._first_pass = site
        else:
            check_further_pass(self._first_pass, site)

    def close(self) -> None:
        """Pass over the rest. Raises again an error in reading that user code has swallowed."""
        while self._next_encoded() is not None:
            self._was_cut_short = True

    def _next_encoded(self) -> bytes | None:
        if self._error is not None:
            raise self._error
        if self._busy:
            raise rules.in_use("a key's values")
        self._busy = True
        try:
            return next(self._encoded, None)
        except BaseException as error:
            self._error = error
            raise
        finally:
            self._busy = False


class Pass:
    """What `iter(values)` gives: an ordinary iterator, which counts as a pass once it is read."""

    def __init__(self, values: Values, site: Site) -> None:
        self._values = values
        self._site = site
        self._has_begun = False

    def __iter__(self) -> "Pass":
        return self

    def __next__(self) -> Any:
        if not self._has_begun:
            self._values.begin_pass(self._site)
            self._has_begun = True
        return next(self._values)


def value_of(key: bytes, data: bytes) -> Any:
    """The form of an equal key that came first has no bearing on the key in this value."""
    if data and data[0] >= AFTER_KEY:
        return decode_after_key(decode_key(key, b""), data)
    return decode_value(data)


def chunks_of(entries: Iterable[Entry]) -> Iterator[bytes]:
    chunk = bytearray()
    for entry in entries:
        for values in _pieces(entry.values):
            chunk += sized(entry.key) + sized(entry.form)
            chunk += varint(2 * len(entry.order) + entry.is_partial) + entry.order + sized(values)
            if len(chunk) >= rules.CHUNK_BYTES:
                yield bytes(chunk)
                chunk.clear()
    if chunk:
        yield bytes(chunk)


def take_entry(reader: ByteReader) -> Entry:
    key, form = reader.take_sized(), reader.take_sized()
    order_size, is_partial = divmod(reader.take_varint(), 2)
    entry = Entry(key, form, reader.take(order_size), bool(is_partial), [])
    values = ByteReader(reader.take_sized())
    while values or not entry.values:
        entry.values.append(values.take_sized())
    return entry


def _pieces(values: list[bytes]) -> Iterator[bytes]:
    """A key's values in pieces of about a chunk, so that no reader has to hold them all."""
    piece = bytearray()
    for value in values:
        piece += sized(value)
        if len(piece) >= rules.CHUNK_BYTES:
            yield bytes(piece)
            piece.clear()
    if piece:
        yield bytes(piece)
