"""The cuts of an incremental run, which a new, changed or removed file does not move.

A file is cut by its own size alone, and begins a task. Where that would make too many tasks, each
file draws a lot from its path, and only those with the lowest lots do so. Any other joins the task
before it. So one file concerns its own tasks, and at most those of the file whose place it takes.
"""

import hashlib
import os
from collections.abc import Mapping, Sequence

from peermr.plan.task_counts import FILLED_SLOTS, MAP_WEIGHT, weight_of
from peermr_protocol.records.spec import MAX_MAPS, Source, Split

MOST_LEADING_FILES = 512
# (weight below which, pieces of a file). A new file fills some slots, and many make few maps.
_PIECES = ((64 << 10, 1), (2 << 20, 2), (8 << 20, 4), (32 << 20, 8), (128 << 20, 16))
_PIECES_OF_A_LARGE_FILE = 32
_UNCUT_WEIGHT = 4 * MAP_WEIGHT  # of a packed file or a row group, whose copy would be kept too
_LOTS = 1 << 64


class StableCuts:
    """Where each file is cut, and which files begin a task.

    `maps` is the user's number. If there are fewer files, each is cut into equally many pieces.

    Without `many`, a file is cut only into pieces of a whole map's weight. A step that `combines`
    gets half as many, since each further map sends most of its keys again.
    """

    def __init__(
        self, sources: Mapping[int, Source], maps: int | None, *, many: bool, combines: bool = False
    ) -> None:
        self._sources, self._many, self._is_chosen = sources, many, maps is not None
        self._combines = combines
        # A power of two stays as it is until the number of files has doubled.
        rounded = 1 << (((maps or 1) - 1) // len(sources)).bit_length()
        self._chosen_pieces = min(rounded, max(MAX_MAPS // len(sources), 1))
        self._lots = {index: _lot_of(source) for index, source in sources.items()}
        first, *others = sources
        others.sort(key=self._lots.__getitem__)
        self._leading = {first, *others[: (maps or MOST_LEADING_FILES) - 1]}

    def is_large(self, source: Source, size: int) -> bool:
        """Whether so many bytes of a source are too much to leave to one map."""
        if self._is_chosen:
            return size * self._chosen_pieces > 1.5 * source.size
        return weight_of(source, size) > _UNCUT_WEIGHT

    def cuts(self, splittable: set[int]) -> dict[int, list[int]]:
        counts = {index: self._pieces_of(index) for index in splittable}
        return {
            index: [self._sources[index].size * n // count for n in range(1, count)]
            for index, count in counts.items()
        }

    def group(self, pieces: Sequence[Split]) -> tuple[tuple[Split, ...], ...]:
        tasks: list[list[Split]] = []
        for piece in pieces:
            if piece.start or piece.source in self._leading or self._is_heavy(piece.source):
                tasks.append([])
            tasks[-1].append(piece)
        return tuple(map(tuple, tasks))

    def _pieces_of(self, index: int) -> int:
        source = self._sources[index]
        weight, fewest = weight_of(source, source.size), 1
        if self._is_chosen:
            return min(self._chosen_pieces, source.size)
        if self._many and source.spooled:  # items have no neighbours to come
            fewest = FILLED_SLOTS
        elif self._many and index in self._leading:
            fewest = next((n for limit, n in _PIECES if weight < limit), _PIECES_OF_A_LARGE_FILE)
            fewest = max(fewest // 2, 1) if self._combines else fewest
        return min(max(fewest, -(-weight // MAP_WEIGHT)), source.size)

    def _is_heavy(self, index: int) -> bool:
        """Whether a file begins a task so that none grows too large: about one per map's weight."""
        weight = weight_of(self._sources[index], self._sources[index].size)
        return not self._is_chosen and self._lots[index] * MAP_WEIGHT < weight * _LOTS


def _lot_of(source: Source) -> int:
    return int.from_bytes(hashlib.sha256(os.fsencode(source.label)).digest()[:8])
