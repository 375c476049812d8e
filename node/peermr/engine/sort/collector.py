"""Where user code's pairs enter the engine: checked, snapshotted and gathered into batches."""

import inspect
import pickle
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain, islice, starmap
from pathlib import Path
from types import GeneratorType
from typing import IO, Any

from peermr.engine.sort.keys import is_plain, plain_key
from peermr.engine.sort.pairs import Pairs
from peermr.engine.sort.values import MUTABLE, OBJECT_BYTES, freeze, weigh, weigh_flat
from peermr.errors import InputError
from peermr.formats.chunks import Encoder
from peermr.showing import show

# Takes a batch, and its weight apart from short keys and plain numbers.
WeighedSink = Callable[[Pairs, int], None]
# Takes some keys and their values.
Sink = Callable[[list[Any], list[Any]], None]

BATCH_PAIRS = 2048
BATCH_BYTES = 1 << 20
SHORT_KEY = 24

_COUNTED_PAIRS = 16_384
_DICT_ITEMS = type({0: 0}.items())


def yields_of(function: Callable[..., Any], calls: Iterable[tuple[Any, ...]]) -> Iterator[Any]:
    """All that `function` yields or returns, when called with each of these arguments in turn."""
    if inspect.isgeneratorfunction(function):
        return chain.from_iterable(starmap(function, calls))
    # Not starmap, which would take a stray StopIteration for the end of the input.
    return chain.from_iterable(
        result if type(result) is list else as_pairs(result)
        for arguments in calls
        if (result := function(*arguments)) is not None
    )


def as_pairs(result: Any) -> Iterable[Any]:
    if type(result) is GeneratorType or type(result) is list:
        return result
    if result is None:
        return ()
    if isinstance(result, Mapping):
        raise InputError(f"expected pairs, but {show(result)} was returned; return its .items()")
    if isinstance(result, str | bytes) or not isinstance(result, Iterable):
        raise InputError(f"expected (key, value) pairs, but {show(result)} was returned")
    return result


def as_pair(pair: Any) -> tuple[Any, Any]:
    # Unpacking alone would take "ab", or a dict of two items, for a pair.
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise InputError(
            f"expected a (key, value) pair, but got {show(pair)}; "
            "write `yield key, value` or `return [(key, value)]`"
        )
    return pair[0], pair[1]


class Collector:
    """With `shuffled`, keys must follow the rules for keys; otherwise they are kept like values."""

    def __init__(self, sink: WeighedSink, *, shuffled: bool) -> None:
        self.sink = sink
        self.batch = Pairs()
        self.weight = 0
        self._shuffled = shuffled
        self._encoder = Encoder()

    def map(self, function: Callable[..., Any], calls: Iterable[tuple[Any, ...]]) -> None:
        """Take the pairs of `function`, called with each of these arguments in turn."""
        self.feed(yields_of(function, calls))

    def feed(self, result: Any) -> None:
        """Take what one call of a user's function returned."""
        pairs = as_pairs(result)
        if type(pairs) is _DICT_ITEMS and self._feed_counts(pairs.mapping):
            return
        pairs = iter(pairs)
        while self._fill(pairs):
            self.flush()

    def flush(self) -> None:
        batch, weight = self.batch, self.weight
        self.batch, self.weight = Pairs(), 0
        if batch:
            self.sink(batch, weight)

    def begin(self, scratch: Path) -> None:
        """Hold back what comes until `commit` or `rollback`, in `scratch` if it is much."""
        # Flushing early leaves room, so that an ordinary record's pairs never have to be held.
        if len(self.batch.keys) > BATCH_PAIRS // 2 or self.weight > BATCH_BYTES // 2:
            self.flush()
        self._before = self.sink, self.batch, len(self.batch.keys), self.weight
        self._held = _HeldBatches(scratch)
        self.sink = self._held.add

    def commit(self) -> None:
        self.sink = self._before[0]
        for batch, weight in self._held.release():
            if batch.has_nan_key():  # a dict groups NaNs only if they are one object
                batch.keys = list(map(plain_key, batch.keys))
            self.sink(batch, weight)

    def rollback(self) -> None:
        self._held.discard()
        self.sink, batch, size, self.weight = self._before
        self.batch = batch.slice(0, size)

    def _feed_counts(self, counts: Mapping[Any, Any]) -> bool:
        """Take a Counter of short strings by columns, with no step per pair; or return False."""
        keys, values = list(counts), list(counts.values())
        if set(map(type, keys)) != {str} or set(map(type, values)) != {int}:
            return False
        if len("".join(keys)) > SHORT_KEY * len(keys) or sum(values).bit_length() > 64:
            return False
        self.flush()
        for start in range(0, len(keys), _COUNTED_PAIRS):
            end = start + _COUNTED_PAIRS
            self.sink(Pairs(keys[start:end], values[start:end], ints=True), 0)
        return True

    def _fill(self, pairs: Iterator[Any]) -> bool:
        """Add pairs to the batch until it is full (True) or they end.

        This is the engine's only Python-level step per pair. It cannot be left to a C loop over
        the batch, since a value must be looked at before the code that yielded it goes on.
        """
        keys, values = self.batch.keys, self.batch.values
        room: Iterator[Any] = islice(pairs, BATCH_PAIRS - len(keys))
        if self.batch.ones or not keys:
            room = self._fill_with_ones(room)
        weight, ones = self.weight, len(keys) if self.batch.ones else -1
        number = None  # the last plain number, which is usually the next value too
        for pair in room:
            try:
                key, value = pair if type(pair) is tuple else as_pair(pair)
            except ValueError:
                key, value = as_pair(pair)
            if type(key) is str:
                if len(key) > SHORT_KEY:
                    weight += weigh(key)
            elif type(key) is tuple and (extra := weigh_flat(key)):
                weight += extra
            elif key is not None and (type(key) is not int or key.bit_length() > 64):
                if self._shuffled and not is_plain(key):
                    key = plain_key(key)
                    self.batch.may_hold_nan = True
                if (extra := weigh(key)) == MUTABLE:
                    key, extra = self._freeze(key)
                weight += extra
            if value is not number:
                kind = type(value)
                if (kind is int and value.bit_length() <= 64) or kind is float or value is None:
                    number = value
                elif kind is str and value.isascii():
                    weight += OBJECT_BYTES + len(value)
                elif kind is tuple and (extra := weigh_flat(value)):
                    weight += extra
                else:
                    if (extra := weigh(value)) == MUTABLE:
                        value, extra = self._freeze(value)
                    weight += extra
            keys.append(key)
            values.append(value)
            if weight > BATCH_BYTES:
                break
        self.weight, self.batch.ones = weight, len(keys) == ones
        return weight > BATCH_BYTES or len(keys) == BATCH_PAIRS

    def _fill_with_ones(self, room: Iterator[Any]) -> Iterator[Any]:
        """Take pairs like ("word", 1), a third faster than the general loop. Returns the rest."""
        keys, one = self.batch.keys, 1
        for pair in room:
            try:
                key, value = pair if type(pair) is tuple else as_pair(pair)
            except ValueError:
                key, value = as_pair(pair)
            if value is not one or type(key) is not str:
                room = chain([pair], room)
                break
            keys.append(key)
            if len(key) > SHORT_KEY:
                self.weight += weigh(key)
                if self.weight > BATCH_BYTES:
                    room = iter(())
                    break
        self.batch.values += [one] * (len(keys) - len(self.batch.values))
        self.batch.ones = True
        return room

    def _freeze(self, value: object) -> tuple[bytearray, int]:
        frozen = freeze(value, self._encoder)
        self.batch.frozen = True
        return frozen, 2 * OBJECT_BYTES + len(frozen)


class Batcher(Collector):
    def __init__(self, sink: Sink, *, shuffled: bool = False) -> None:
        def thaw(batch: Pairs, _: int) -> None:
            sink(list(batch.thawed(batch.keys)), list(batch.thawed(batch.values)))

        super().__init__(thaw, shuffled=shuffled)


class _HeldBatches:
    """A record's pairs while it may yet fail: on disk, since there may be any number."""

    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self._file: IO[bytes] | None = None
        self._count = 0

    def add(self, batch: Pairs, weight: int) -> None:
        if self._file is None:
            self._file = tempfile.TemporaryFile(dir=self._scratch)  # noqa: SIM115
        pickle.dump((batch, weight), self._file)
        self._count += 1

    def release(self) -> Iterator[tuple[Pairs, int]]:
        if self._file is not None:
            with self._file as file:
                file.seek(0)
                for _ in range(self._count):
                    yield pickle.load(file)

    def discard(self) -> None:
        if self._file is not None:
            self._file.close()
