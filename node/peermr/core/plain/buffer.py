"""A mapper's pairs between spills: encoded, grouped by key and weighed."""

from collections.abc import Callable
from typing import Any

from peermr.core import rules
from peermr.core.ordering import SortValues
from peermr.core.plain.entries import Entry
from peermr.core.plain.intake import Intake
from peermr.core.plain.keys import encode_key, encode_order, form_of
from peermr.core.plain.run import UnsortedRun
from peermr.core.plain.values import encode_value, fits_64_bits


class SortBuffer(Intake):
    """Gives `spill` all that it holds, whenever that weighs `limit_bytes`.

    With `sums`, a key's first values are added up for as long as they are ints of 64 bits.
    With `sort_values`, pairs are not grouped.
    """

    def __init__(
        self,
        sort_values: SortValues,
        sums: bool,
        limit_bytes: int,
        spill: Callable[[UnsortedRun], None],
    ) -> None:
        self._sort_values = sort_values
        self._sums = sums and not sort_values
        self._limit_bytes = limit_bytes
        self._spill = spill
        self._start()

    @property
    def weight(self) -> int:
        return self._weight

    def take(self) -> UnsortedRun:
        """Empty the buffer."""
        for key, total in self._totals.items():
            self._entries[key].values.insert(0, encode_value(total))
        run = UnsortedRun(list(self._entries.values()), self._sort_values)
        self._start()
        return run

    def _start(self) -> None:
        self._entries: dict[bytes | int, Entry] = {}
        self._totals: dict[bytes, int] = {}
        self._weight = 0

    def _add(self, key: Any, value: Any) -> None:
        key_data, data = encode_key(key), encode_value(value)
        entry = self._entry_for(key, key_data, value)
        if not (self._sums and self._add_to_total(entry, value)):
            entry.values.append(data)
            copies = rules.DECODED_COPIES if entry.is_partial else rules.VALUE_COPIES
            self._weight += rules.VALUE_WEIGHT + copies * len(data)
        if self._weight >= self._limit_bytes:
            self._spill(self.take())

    def _entry_for(self, key: Any, key_data: bytes, value: Any) -> Entry:
        place = len(self._entries) if self._sort_values else key_data
        if place not in self._entries:
            order, is_partial = b"", False
            if by := self._sort_values:
                order, is_partial = encode_order(by(value) if callable(by) else value)
            form = form_of(key)
            size = len(key_data) + len(form) + len(order)
            if size > rules.MAX_KEY_BYTES:
                raise rules.key_too_long()
            self._entries[place] = Entry(key_data, form, order, is_partial, [])
            self._weight += rules.GROUP_WEIGHT + size
        return self._entries[place]

    def _add_to_total(self, entry: Entry, value: Any) -> bool:
        if entry.values or type(value) is not int or not fits_64_bits(value):
            return False
        if not fits_64_bits(total := self._totals.get(entry.key, 0) + value):
            return False
        self._totals[entry.key] = total
        return True
