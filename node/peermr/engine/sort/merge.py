"""The reduce side of the shuffle: merging sorted regions, in bounded memory."""

import os
import tempfile
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, groupby, islice, repeat
from operator import itemgetter
from pathlib import Path
from typing import Any

from peermr.core.ordering import SortValues, UnsortableValues
from peermr.core.sorting import Merger
from peermr.engine.position import Position
from peermr.engine.sort.collector import Batch, Collector
from peermr.engine.sort.idioms import idiom_of
from peermr.formats.runs import (
    ATTACHMENT_MARK,
    PIECES_MARK,
    SCRATCH,
    Region,
    RunWriter,
    largest_payload,
    mark_of,
    read_region,
)
from peermr.job.definition import Step

# Much beyond this, the chunks' heads no longer fit the cache, and two passes are quicker.
MAX_FAN_IN = 1024


class _Reading:
    """How much of a merge's regions it has read."""

    def __init__(self, regions: Sequence[Region]) -> None:
        self.total_bytes = sum(region.size for region in regions)
        self.stored_bytes = self.payload_bytes = 0

    def on_chunk(self, stored_bytes: int, payload_bytes: int) -> None:
        self.stored_bytes += stored_bytes
        self.payload_bytes += payload_bytes


class Merge:
    """The pairs of some regions, in order. Ties keep the regions' order. Use it once.

    If one chunk of each region is too much to hold, neighbours are first merged into files in
    the folder `scratch`, which is made only then. The caller removes it.
    """

    def __init__(
        self,
        regions: Sequence[Region],
        sort_values: SortValues,
        memory_bytes: int,
        scratch: Path,
        *,
        may_hold_pieces: bool = False,
    ) -> None:
        # The rest is for a chunk as it is read, for decoded values, and for the output.
        self._budget = max(MAX_FAN_IN, memory_bytes // (6 if sort_values else 3))
        self._sort_values = sort_values
        self.scratch = scratch
        self._reading: _Reading | None = None  # of the last pass, once that has begun
        self._pieces_share = 0.0
        self._attached: list[Region] = []
        self._numbered: list[tuple[int | None, Region]] = []  # None for a region of pairs
        for region in regions if may_hold_pieces else ():
            if (mark := mark_of(region)) == ATTACHMENT_MARK:
                self._attached.append(region)
            else:
                number = int(mark[len(PIECES_MARK) :]) if mark.startswith(PIECES_MARK) else None
                self._numbered.append((number, region))
        self.has_pairs = any(number is None for number, _ in self._numbered)
        self.has_pieces = any(number is not None for number, _ in self._numbered)
        if not self.has_pieces:
            self._open([region for _, region in self._numbered] if may_hold_pieces else regions)

    def pieces(self, number: int | None = None) -> Iterator[tuple[int, bytes]]:
        """The pieces that the maps wrote, each with its number, by number and then in input order.

        With `number`, only the pieces of that number. It may be called more than once.
        """
        found = [(n, r) for n, r in self._numbered if n is not None and number in (None, n)]
        reading = _Reading([region for _, region in found])
        for its_number, region in sorted(found, key=itemgetter(0)):
            for piece in islice(read_region(region, reading.on_chunk), 1, None):
                self._pieces_share = reading.stored_bytes / reading.total_bytes
                yield its_number, piece

    def share_given(self) -> float:
        """As `share_read`, but while it gives pieces, of those that were last asked for."""
        return self.share_read() if self._reading else self._pieces_share

    def sort_pieces(self, sort: Callable[[Iterator[bytes]], list[Region]]) -> None:
        """Merge the pieces as pairs too, in input order. `sort` turns pieces into regions."""
        if not self.has_pieces:
            return
        regions: list[Region] = []
        for are_pairs, neighbours in groupby(self._numbered, lambda each: each[0] is None):
            own = [region for _, region in neighbours]
            regions += own if are_pairs else sort(chain.from_iterable(map(_after_mark, own)))
        self._open(regions)

    def attachments(self) -> Iterator[Iterator[bytes]]:
        """The payloads of what each map has attached, in the maps' order."""
        for region in sorted(self._attached, key=lambda region: region.map_index):
            yield _after_mark(region)

    def reduce(
        self, step: Step, output: Collector, position: Position, *, plain_keys: bool = False
    ) -> None:
        """Call the step's reducer for each key, and give its pairs to `output`.

        With `plain_keys`, a subclass that the reducer passes on as its key is made plain.
        """
        assert step.reducer is not None
        idiom = idiom_of(step)
        try:
            if idiom == "identity" and step.reducer_init is None:
                self.write_lines(output)
            position.follow_key(lambda: self._merger.key)
            self._merger.reduce(step.reducer, output.intake, plain_keys, idiom)
        except UnsortableValues:
            position.leave_record()  # the merge looks ahead, so they may be a later key's
            raise
        position.leave_record()

    def write_lines(self, output: Collector, *, of_values: bool = False) -> None:
        """Pass on the first pairs or values undecoded, as far as they are plain text."""
        if output.write_lines:
            for data, count in self._merger.lines(of_values):
                output.write_lines(data, count)

    def groups(self) -> Iterator[tuple[Any, Iterator[Any]]]:
        """Each key with its values, which are good until the next key is asked for."""
        return self._merger.groups()

    def totals(self) -> Iterator[tuple[Any, Any]]:
        """Each key with the sum of its values."""
        return self._merger.totals()

    @property
    def key(self) -> Any:
        """The key that `groups` gave last."""
        return self._merger.key

    def batches(self) -> Iterator[Batch]:
        """Keys and their values, with a key repeated for each of its values."""
        return self._merger.batches()

    def share_read(self) -> float:
        """About how many of its pairs have been passed on, from 0 to 1. Any thread may ask."""
        if (reading := self._reading) is None or not reading.payload_bytes:
            return 0.0
        passed = 1 - self._merger.unread_bytes / reading.payload_bytes
        return passed * reading.stored_bytes / reading.total_bytes

    def values_read(self) -> tuple[int, tuple[int, Any]]:
        """How many values have been passed on, and the most of one key, with that key."""
        return (self._merger.values_read, self._merger.fullest) if self._reading else (0, (0, None))

    def _open(self, regions: Sequence[Region]) -> None:
        few = _few_enough(regions, self._budget, self._merger_of, self.scratch)
        reading = _Reading(few)
        self._merger: Merger = self._merger_of(few, reading)
        self._reading = reading

    def _merger_of(self, regions: list[Region], reading: _Reading | None = None) -> Merger:
        """A merger of the regions of pairs. Attachments are set aside, by their first chunk."""
        runs = []
        for region in regions:
            chunks = read_region(region, reading.on_chunk if reading else None)
            if (first := next(chunks, b"")) == ATTACHMENT_MARK:
                self._attached.append(region)
            else:
                runs.append(chain(iter([first]), chunks))  # an iterator lets go of its list
        return Merger(runs, self._sort_values)


def _after_mark(region: Region) -> Iterator[bytes]:
    return islice(read_region(region), 1, None)


def _few_enough(
    regions: Sequence[Region],
    budget: int,
    merger_of: Callable[[list[Region]], Merger],
    scratch: Path,
) -> list[Region]:
    """The regions, with neighbours merged into files until a chunk of each fits the budget."""

    def weighed(region: Region) -> tuple[Region, int]:
        return region, min(max(largest_payload(region), budget // MAX_FAN_IN), budget // 2)

    waiting = deque(map(weighed, regions))
    passed: list[tuple[Region, int]] = []
    total = sum(weight for _, weight in waiting)
    while total > budget:
        if len(waiting) < 2:
            waiting, passed = deque([*passed, *waiting]), []
        first, taken = waiting.popleft()
        group, excess = [first], total - budget
        while waiting and excess > 0 and taken + waiting[0][1] <= budget:
            region, weight = waiting.popleft()
            group.append(region)
            taken += weight
            excess -= weight
        passed.append(weighed(_merge_to_file(group, merger_of(group), scratch)))
        total += passed[-1][1] - taken
    return [region for region, _ in (*passed, *waiting)]


def _merge_to_file(regions: list[Region], merger: Merger, scratch: Path) -> Region:
    merged = scratch_region(merger.chunks(), scratch)
    for region in regions:
        if region.map_index == SCRATCH:
            os.unlink(region.path)
    return merged


def scratch_region(chunks: Iterable[bytes], scratch: Path) -> Region:
    """Write sorted chunks to a new file in that folder."""
    scratch.mkdir(parents=True, exist_ok=True)
    descriptor, path = tempfile.mkstemp(dir=scratch)
    with open(descriptor, "wb") as file:
        writer = RunWriter(file, 1)
        writer.write_run(zip(repeat(0), chunks))
    return Region(SCRATCH, path, 0, writer.region_bytes[0])
