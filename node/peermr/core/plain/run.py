"""What a buffer held, on its way to disk: combined, partitioned, sorted and cut into chunks."""

from bisect import bisect_right
from collections.abc import Callable, Iterator
from itertools import groupby
from typing import Any

from zlib_ng.zlib_ng import crc32

from peermr.core import rules
from peermr.core.keys import plain_key
from peermr.core.ordering import SortValues
from peermr.core.pairs import as_pair, check_same_key, each_of
from peermr.core.partitions import checked_partition, hash_key
from peermr.core.plain.entries import ByOrder, Entry, Values, chunks_of
from peermr.core.plain.keys import decode_key
from peermr.core.plain.memory import sized
from peermr.core.plain.values import encode_value_of

Partitioner = Callable[[Any, int], int]

_GATHERED, _COMBINED, _PARTITIONED, _BUSY = range(4)


def chunk_checksum(chunk: bytes) -> bytes:
    return crc32(chunk).to_bytes(4)


class UnsortedRun:
    """Call `combine` if there is a combiner, then `partition`, and then `chunks`."""

    def __init__(self, entries: list[Entry], sort_values: SortValues, pairs: int) -> None:
        self._entries = entries
        self.sort_values = sort_values
        self._reducers = [0] * len(entries)
        self._progress = _GATHERED
        self.key: Any = None
        """The key that user code was last called with."""
        self.pairs = pairs
        """How many the buffer was given, before any were added up or combined."""

    def __len__(self) -> int:
        return len(self._entries)

    def _begin(self, is_due: bool) -> None:
        if not is_due:
            raise rules.out_of_order()
        self._progress = _BUSY

    def combine(self, combiner: Callable[[Any, Any], Any], least_bytes: int = 0) -> None:
        """Replace the values of each key that has several, unless they take fewer bytes."""
        self._begin(self._progress == _GATHERED)
        for entry in self._entries:
            if len(entry.values) > 1 and sum(map(len, map(sized, entry.values))) >= least_bytes:
                key = self.key = decode_key(entry.key, entry.form)
                values, entry.values = Values(entry.key, iter(entry.values)), []
                for yielded, value in map(as_pair, each_of(combiner(key, values))):
                    check_same_key(key, yielded)
                    entry.values.append(encode_value_of(yielded, value))
                values.close()
        self._progress = _COMBINED

    def checksum(self) -> bytes:
        """Four bytes for each chunk's worth of the pairs, as they are now. Before `partition`."""
        before = self._progress
        self._begin(before <= _COMBINED)
        self._progress = before
        return b"".join(map(chunk_checksum, chunks_of(self._entries)))

    def take_entries(self) -> list[Entry]:
        """For `SortBuffer.absorb`, in the place of `partition`."""
        self._begin(self._progress <= _COMBINED)
        return [entry for entry in self._entries if entry.values]

    def partition(
        self, reducers: int, partitioner: Partitioner | None, boundaries: list[bytes] | None
    ) -> None:
        """`boundaries`, for a step in total order, are the first keys of reducers 1, 2, ..."""
        self._begin(self._progress <= _COMBINED)
        for index, entry in enumerate(self._entries):
            if not entry.values:
                continue
            if boundaries is not None:
                reducer = bisect_right(boundaries, entry.key)
            elif partitioner is not None:
                self.key = decode_key(entry.key, entry.form)
                reducer = checked_partition(partitioner(self.key, reducers), reducers)
            else:
                reducer = hash_key(plain_key(decode_key(entry.key, entry.form))) % reducers
            self._reducers[index] = reducer
        self._progress = _PARTITIONED

    def chunks(self) -> Iterator[tuple[int, bytes]]:
        """Each chunk in order, with its reducer."""
        self._begin(self._progress == _PARTITIONED)
        placed = sorted(
            (reducer, entry.key, ByOrder(entry, self.sort_values))
            for reducer, entry in zip(self._reducers, self._entries, strict=True)
            if entry.values
        )
        for reducer, region in groupby(placed, lambda each: each[0]):
            for chunk in chunks_of(each.entry for _, _, each in region):
                yield reducer, chunk
