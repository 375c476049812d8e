"""Where user code's pairs enter the engine, and wait while their record may yet be skipped."""

import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO, Any

from peermr.core.classes import forget_classes
from peermr.core.keys import plain_key
from peermr.core.sorting import Intake, PairBatcher, decode_pairs, encode_pairs
from peermr.core.subclasses import key_from_stored, key_to_store
from peermr.formats.chunks import make_chunk, read_chunk
from peermr.formats.records import as_pairs

Batch = tuple[list[Any], list[Any]]  # some keys, and their values
Sink = Callable[[list[Any], list[Any]], None]

_HELD_IN_MEMORY_BATCHES = 8


class Collector:
    """Takes the pairs that user code yields, and passes them to an intake of the core.

    With `shuffled`, keys must follow the rules for keys; otherwise they are kept like values.
    """

    def __init__(self, intake: Intake, *, shuffled: bool) -> None:
        forget_classes()
        self.intake = self._target = intake
        self._shuffled = shuffled
        self._held: _HeldPairs | None = None
        self.write_lines: Callable[[bytes, int], None] | None = None
        """Writes lines of text to the part, given with their count. None if it takes no lines."""
        self.write_encoded: Callable[[bytes, int, bool], None] | None = None
        """Writes what `records.encoded` gives. None unless the part is a `records` file."""
        self.write_table: Callable[[Any], None] | None = None
        """Writes a table to the part. None unless the pairs go to a part."""
        self.write_to_folder: Callable[[str, Any], None] | None = None
        """Writes rows or a table to the named folder. None unless the task writes parts."""

    def feed(self, result: Any) -> None:
        """Take what one call of a user's function returned."""
        self._target.feed(result)

    def map(self, function: Callable[..., Any], calls: Iterable[tuple[Any, ...]]) -> None:
        """Take the pairs of `function`, called with each of these arguments in turn."""
        self._target.map(function, calls)

    def feed_table(self, batch: Any) -> None:
        """Take the rows of a pyarrow.RecordBatch, as pairs with the key None."""
        if self.write_table is None:
            for keys, values in as_pairs([batch]):
                self.feed(zip(keys, values, strict=True))
        else:
            self.flush()
            self.write_table(batch)

    def take(self, batcher: PairBatcher) -> None:
        """Take the pairs that the batcher holds."""
        batcher.pass_to(self._target)

    def flush(self) -> None:
        """Pass on the pairs so far, if this kind of collector passes them on."""

    def begin(self, scratch: Path) -> None:
        """Hold back what comes until `commit` or `rollback`, in `scratch` if it is much."""
        self._held = self._held or _HeldPairs(scratch, self._shuffled)
        self._target = self._held.batcher

    def commit(self) -> None:
        assert self._held is not None
        self._target = self.intake
        self._held.pass_to(self.intake)

    def rollback(self) -> None:
        assert self._held is not None
        self._target = self.intake
        self._held.discard()


class Batcher(Collector):
    """Gives `sink` copies of the pairs. With `shuffled`, it gets each key's plain value."""

    def __init__(self, sink: Sink, *, shuffled: bool = False) -> None:
        def with_plain_keys(keys: list[Any], values: list[Any]) -> None:
            sink(list(map(plain_key, keys)), values)

        self._batcher = PairBatcher(with_plain_keys if shuffled else sink, shuffled)
        super().__init__(self._batcher, shuffled=shuffled)

    def flush(self) -> None:
        self._batcher.flush()


class _HeldPairs:
    """A record's pairs while it may yet fail. There may be any number, so the later go to disk."""

    def __init__(self, scratch: Path, shuffled: bool) -> None:
        self.batcher = PairBatcher(self._hold, shuffled)
        self._scratch = scratch
        self._shuffled = shuffled
        self._batches: list[Batch] = []
        self._file: IO[bytes] | None = None

    def pass_to(self, intake: Intake) -> None:
        if self._batches:
            batches, file = self._batches, self._file
            self._batches, self._file = [], None
            for keys, values in batches if file is None else self._read_back(batches, file):
                intake.feed(zip(keys, values, strict=True))
        self.batcher.pass_to(intake)

    def discard(self) -> None:
        self.batcher.clear()
        if self._file is not None:
            self._file.close()
        self._batches, self._file = [], None

    def _hold(self, keys: list[Any], values: list[Any]) -> None:
        if len(self._batches) < _HELD_IN_MEMORY_BATCHES:
            self._batches.append((keys, values))
            return
        if self._file is None:
            self._file = tempfile.TemporaryFile(dir=self._scratch)  # noqa: SIM115
        if self._shuffled:
            keys = list(map(key_to_store, keys))
        self._file.writelines(make_chunk(encode_pairs(keys, values)))

    def _read_back(self, first: list[Batch], file: IO[bytes]) -> Iterator[Batch]:
        with file:
            yield from first
            end, _ = file.tell(), file.seek(0)
            while file.tell() < end:
                keys, values = decode_pairs(read_chunk(file))
                yield list(map(key_from_stored, keys)) if self._shuffled else keys, values
