"""Merging sorted runs, with one chunk of each in memory."""

import heapq
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, groupby
from typing import Any

from peermr.core import rules
from peermr.core.ordering import SortValues
from peermr.core.pairs import Idiom, with_plain_key
from peermr.core.plain.entries import ByOrder, Values, chunks_of, entries_of, value_of
from peermr.core.plain.intake import Intake
from peermr.core.plain.keys import decode_key, may_hold_subclass


class Merger:
    """Each run is an iterable of chunks. Ties keep the runs' order. Call one method, once.

    Only `lines` may come before that.
    """

    def __init__(self, runs: Iterable[Iterable[bytes]], sort_values: SortValues) -> None:
        self._entries = heapq.merge(
            *map(entries_of, runs), key=lambda entry: (entry.key, ByOrder(entry, sort_values))
        )
        self.key: Any = None
        """The key that the reducer was last called with."""
        self._form = b""

    def reduce(
        self,
        reducer: Callable[[Any, Any], Any],
        output: Intake,
        plain_keys: bool,
        idiom: Idiom | None = None,
    ) -> None:
        """With `plain_keys`, a subclass that the reducer passes on as its key is made plain.

        `idiom` says what the reducer does, so that the compiled half need not call it.
        """
        for key, values in self.groups():
            result = reducer(key, values)
            if plain_keys and may_hold_subclass(self._form):
                result = with_plain_key(result, key)
            output.feed(result)

    def groups(self) -> Iterator[tuple[Any, Iterator[Any]]]:
        """Each key with its values, which are good until the next key is asked for."""
        for _, entries in groupby(self._entries, lambda entry: entry.key):
            first = next(entries)
            self.key, self._form = decode_key(first.key, first.form), first.form
            values = Values(first.key, (v for each in chain([first], entries) for v in each.values))
            yield self.key, values
            values.close()

    def totals(self) -> Iterator[tuple[Any, Any]]:
        """Each key with the sum of its values."""
        return ((key, sum(values)) for key, values in self.groups())

    def lines(self, of_values: bool = False) -> Iterator[tuple[bytes, int]]:
        """Take some of the first pairs as `text_lines` would write them, with how many each time.

        It may stop at any pair. The compiled half spares decoding the pairs for as long as each
        has a str key and a value that is a str, an int or None. This half has nothing to spare.
        With `of_values`, each line is a value that is a str, alone.
        """
        return iter(())

    def batches(self) -> Iterator[tuple[list[Any], list[Any]]]:
        """Keys and their values, with a key repeated for each of its values."""
        keys, values, weight = [], [], 0
        for entry in self._entries:
            key = decode_key(entry.key, entry.form)
            for data in entry.values:
                keys.append(key)
                values.append(value_of(entry.key, data))
                weight += len(entry.key) + len(data)
                if len(keys) >= rules.BATCH_PAIRS or weight >= rules.BATCH_BYTES:
                    yield keys, values
                    keys, values, weight = [], [], 0
        if keys:
            yield keys, values

    def chunks(self) -> Iterator[bytes]:
        """The runs as one."""
        return chunks_of(self._entries)
