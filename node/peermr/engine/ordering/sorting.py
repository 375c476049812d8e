"""`sort`. Each reducer takes a range of the keys, as a sampling stage has chosen them."""

from collections.abc import Iterator
from itertools import chain, count
from types import NoneType
from typing import Any

from peermr.engine.boundaries import Boundaries
from peermr.engine.datasets.batches import Batch, lists_of
from peermr.engine.datasets.exchange import Exchange
from peermr.engine.datasets.inputs import ChainedInput
from peermr.engine.datasets.task import DatasetTask
from peermr.engine.ordering.in_task import sorted_pairs, sorted_tables
from peermr.engine.ordering.keys import (
    OWN_ORDER,
    SortKey,
    ascending_key,
    descending_key,
    listed,
    size_of,
)
from peermr.engine.sort import Collector, Merge
from peermr.engine.tables import shuffle
from peermr.engine.tables.presence import expecting_columns
from peermr.engine.tables.sending import ReceivedBatches, checked_key, sendable, with_good_keys
from peermr.errors import InputError
from peermr.formats.arrow.kinds import classes_in
from peermr.job.definition import Step
from peermr.job.operations.exchanges import Sort
from peermr.job.operations.origins import key_columns

_RANGES_STEP = Step(reducer=lambda key, values: None, total_order=True)
_PLACES = 251  # a prime, so that no pattern in the input gives a key the same few
_SAMPLED_KEY_BYTES = 1024


def sorting(task: DatasetTask, operation: Sort) -> Exchange[Sort]:
    return (SortOfItems if key_columns(operation.key) is None else SortByColumns)(task, operation)


class SortOfItems(Exchange[Sort]):
    """Sorts by a function, or whole items, as pairs. A str that is its own key is sent once."""

    def step(self) -> Step:
        return _RANGES_STEP

    def send(self, inputs: list[ChainedInput], output: Collector) -> None:
        for each in inputs:
            for batch in each.batches(wants_rows=True):
                output.feed(self._pairs_of(batch))

    def _pairs_of(self, batch: Batch) -> Iterator[tuple[Any, Any]]:
        function: Any = self.operation.key
        is_descending, on_error = (
            self.operation.descending,
            self.task.faults.on_error(self.operation),
        )
        in_order = descending_key if is_descending else ascending_key
        as_they_are = frozenset() if is_descending else OWN_ORDER
        is_bare = function is None and not is_descending
        for pair in self.pairs_of(batch, function):
            if (kind := type(pair[0])) in as_they_are:
                yield (pair[0], None) if is_bare and kind is str else pair
                continue
            try:
                key = in_order(pair[0])
            except InputError as error:
                on_error(error, pair[1])
            else:
                yield key, pair[1]

    def write(self, merge: Merge, output: Collector) -> None:
        by_themselves = self.operation.key is None and not self.operation.descending
        merge.write_lines(output, of_values=not by_themselves)
        super().write(merge, output)

    def receive(self, merge: Merge) -> Iterator[Batch]:
        for keys, values in merge.batches():
            if self.operation.key is not None or self.operation.descending:
                yield values
            elif type(keys[0]) is type(keys[-1]) is str and classes_in(values) == {NoneType}:
                yield keys
            else:
                yield [
                    k if type(k) is str and v is None else v
                    for k, v in zip(keys, values, strict=True)
                ]


class SortByColumns(Exchange[Sort]):
    """Maps only cut their batches into ranges, and reducers sort them.

    A common key may fill several ranges. So a sampled key ends with a byte for a place among the
    maps, and a boundary lies before its key for the maps from that place on, and after it for the
    others. That keeps the sort stable.
    """

    def __init__(self, task: DatasetTask, operation: Sort) -> None:
        super().__init__(task, operation)
        self._key = SortKey.by(key_columns(operation.key) or (), operation.descending)
        self._check = with_good_keys(self, checked_key(operation.key or (), size_of))

    def step(self) -> Step:
        return shuffle.TABLE_STEP

    def sample(self, inputs: list[ChainedInput], output: Collector) -> None:
        places = count(self.task.attempt.index)
        for batch in sendable(inputs, self._check):
            keys = listed(self._key.encoded(batch))
            output.feed(
                (k[:_SAMPLED_KEY_BYTES] + bytes([next(places) % _PLACES]), None) for k in keys
            )

    def send(self, inputs: list[ChainedInput], output: Collector) -> None:
        task = self.task
        place = task.attempt.index * _PLACES // task.stage.maps
        sampled = map(_bytes_in, Boundaries().of(task))
        boundaries = sorted(key[:-1] + b"\0" * (place < key[-1]) for key in sampled)

        def partitions_of(batch: Any) -> bytes:
            return self._key.encoded(batch).ranges(boundaries)

        reducers, memory_bytes = task.stage.reducers, task.spec.memory_bytes
        checked = sendable(inputs, self._check)
        batches = expecting_columns(task, self.operation, self._key.names, checked)
        shuffle.send(output, 0, batches, partitions_of, reducers, memory_bytes)

    def share_given(self, merge: Merge, items: int) -> float:
        return items / max(self._received.items, 1)

    def receive(self, merge: Merge) -> Iterator[Batch]:
        self._received = ReceivedBatches(merge)
        share, scratch = self.task.spec.memory_bytes * 2 // 3, merge.scratch
        if (tables := sorted_tables(self._received, self._key, share, scratch)) is not None:
            yield from tables
            return
        lists = chain.from_iterable(map(lists_of, self._received))
        pairs = (zip(listed(self._key.encoded(rows)), rows, strict=True) for rows in lists)
        yield from (rows for _, rows in sorted_pairs(pairs, share, scratch))


def _bytes_in(encoded: bytes) -> bytes:
    """The reverse of `encode_key`, for a key of bytes."""
    return encoded[1:-1].replace(b"\0\xff", b"\0")
