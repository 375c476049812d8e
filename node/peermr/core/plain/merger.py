"""Merging sorted runs, with one chunk of each in memory."""

import heapq
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import chain, groupby
from operator import itemgetter
from typing import Any

from peermr.core import rules
from peermr.core.ordering import SortValues
from peermr.core.pairs import Idiom, with_plain_key
from peermr.core.plain.entries import ByOrder, Entry, Values, chunks_of, take_entry, value_of
from peermr.core.plain.intake import Intake
from peermr.core.plain.keys import decode_key, may_hold_subclass
from peermr.core.plain.memory import ByteReader


class Merger:
    """Each run is an iterable of chunks. Ties keep the runs' order. Call one method, once.

    Only `lines` may come before that. The properties may be read at any time, by any thread.
    """

    def __init__(self, runs: Iterable[Iterable[bytes]], sort_values: SortValues) -> None:
        self._runs = list(map(_Run, runs))
        self._entries = heapq.merge(
            *self._runs, key=lambda entry: (entry.key, ByOrder(entry, sort_values))
        )
        self.key: Any = None
        """The key that the reducer was last called with."""
        self._form = b""
        self._current = Values(b"", iter(()))
        self._counted = self._passed_bytes = 0
        self._fullest: tuple[int, Any] = 0, None

    @property
    def unread_bytes(self) -> int:
        """About how much of the chunks that it holds has not been passed on yet."""
        return sum(run.values_bytes + len(run.reader) for run in self._runs) - self._passed_bytes

    @property
    def values_read(self) -> int:
        """How many values have been passed on. `chunks` counts none."""
        return self._counted + self._current.taken

    @property
    def fullest(self) -> tuple[int, Any]:
        """The most values that were read of one key, and the first such key.

        `lines`, `batches` and `chunks` do not count for this.
        """
        return max(self._fullest, (self._current.taken, self.key), key=itemgetter(0))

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
            key = decode_key(first.key, first.form)
            values = Values(first.key, self._values_in(chain([first], entries)))  # noqa: B031
            self._counted, self._fullest = self.values_read, self.fullest
            self._current, self.key, self._form = values, key, first.form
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
            for data in self._values_in([entry]):
                self._counted += 1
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
        return chunks_of(replace(e, values=[*self._values_in([e])]) for e in self._entries)

    def _values_in(self, entries: Iterable[Entry]) -> Iterator[bytes]:
        for entry in entries:
            for data in entry.values:
                self._passed_bytes += 1 + len(data)
                yield data


class _Run:
    """One run's entries, and how far they have been read."""

    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._chunks = chunks
        self.reader = ByteReader(b"")
        self.values_bytes = 0

    def __iter__(self) -> Iterator[Entry]:
        for chunk in self._chunks:
            self.reader = ByteReader(chunk)
            while self.reader:
                entry = take_entry(self.reader)
                self.values_bytes += len(entry.values) + sum(map(len, entry.values))
                yield entry
