"""A mapper's pairs between spills: encoded, grouped by key and weighed."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from peermr.core import rules
from peermr.core.ordering import SortValues
from peermr.core.plain.entries import Entry
from peermr.core.plain.intake import Intake
from peermr.core.plain.keys import encode_key, encode_order, form_of
from peermr.core.plain.run import UnsortedRun
from peermr.core.plain.values import INT, decode_value, encode_value, encode_value_of, fits_64_bits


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
        self._alarm: tuple[int, Callable[[], None]] | None = None
        self._start()

    @property
    def weight(self) -> int:
        return self._weight

    def take(self) -> UnsortedRun:
        """Empty the buffer."""
        for key, total in self._totals.items():
            self._entries[key].values.insert(0, encode_value(total))
        run = UnsortedRun(list(self._entries.values()), self._sort_values, self._pairs)
        self._start()
        return run

    def call_at(self, weight: int, callback: Callable[[], None]) -> None:
        """Call it once, when a pair takes the buffer to this weight, or a few pairs later."""
        self._alarm = weight, callback

    def absorb(self, run: UnsortedRun) -> None:
        """Add the pairs of a run that is not yet partitioned, which uses it up. Never spills."""
        if self._sums or self._sort_values or run.sort_values:
            raise rules.cannot_absorb()
        for taken in run.take_entries():
            entry = self._entries.get(taken.key) or self._add_entry(replace(taken, values=[]))
            for data in taken.values:
                self._add_value(entry, data)
        self._pairs += run.pairs

    def _start(self) -> None:
        self._entries: dict[bytes | int, Entry] = {}
        self._totals: dict[bytes, int] = {}
        self._weight = self._pairs = 0

    def _add(self, key: Any, value: Any) -> None:
        key_data = encode_key(key)
        data = encode_value(value) if self._sort_values else encode_value_of(key, value)
        entry = None if self._sort_values else self._entries.get(key_data)
        if entry is None:
            order, is_partial = b"", False
            if by := self._sort_values:
                order, is_partial = encode_order(by(value) if callable(by) else value)
            entry = self._add_entry(Entry(key_data, form_of(key), order, is_partial, []))
        self._add_value(entry, data)
        self._pairs += 1
        if self._alarm and self._weight >= self._alarm[0]:
            (_, callback), self._alarm = self._alarm, None
            callback()
        if self._weight >= self._limit_bytes:
            self._spill(self.take())

    def _add_entry(self, entry: Entry) -> Entry:
        size = len(entry.key) + len(entry.form) + len(entry.order)
        if size > rules.MAX_KEY_BYTES:
            raise rules.key_too_long()
        self._entries[len(self._entries) if self._sort_values else entry.key] = entry
        self._weight += rules.GROUP_WEIGHT + size
        return entry

    def _add_value(self, entry: Entry, data: bytes) -> None:
        if self._sums and data[0] == INT and not entry.values:
            total = self._totals.get(entry.key, 0) + decode_value(data)
            if fits_64_bits(total):
                self._totals[entry.key] = total
                return
        entry.values.append(data)
        copies = rules.DECODED_COPIES if entry.is_partial else rules.VALUE_COPIES
        self._weight += rules.VALUE_WEIGHT + copies * len(data)
