"""The `items` input format."""

import io
import pickle
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from peermr.core.rules import CorruptData
from peermr.errors import InputError
from peermr.formats.chunks import read_chunk, read_sealed
from peermr.formats.interface import Batch, InputFile, InputFormat
from peermr.formats.items import START, VERSION
from peermr_protocol.records.spec import ReadOptions

_BATCH_ITEMS = 8192


@dataclass(frozen=True)
class _Index:
    size: int
    count: int
    firsts: list[int]
    offsets: list[int]

    def first_from(self, offset: int) -> int:
        """The number of the first item that begins at this offset or after it."""
        return -(-offset * self.count // self.size)


class ItemsInput(InputFormat):
    takes_any_bytes = True

    def can_split(self, path: str, options: ReadOptions) -> bool:
        return True

    def find_borders(self, given: InputFile, start: int, cuts: list[int]) -> list[int]:
        """Drop the cuts that would leave a task with no item."""
        with _explained(given.path):
            index = _read_index(given)
        by_number = {index.first_from(cut): cut for cut in cuts}
        least = index.first_from(start)
        return [cut for number, cut in by_number.items() if least < number < index.count]

    def read(self, given: InputFile, start: int, end: int) -> Iterator[Batch]:
        with _explained(given.path):
            index = _read_index(given)
            number, stop = index.first_from(start), min(index.first_from(end), index.count)
            while number < stop:
                chunk = bisect_right(index.firsts, number) - 1
                given.file.seek(index.offsets[chunk])
                first = index.firsts[chunk]
                stored = pickle.loads(read_chunk(given.file))[number - first : stop - first]
                while piece := stored[:_BATCH_ITEMS]:
                    items = list(piece if isinstance(piece, range) else map(pickle.loads, piece))
                    yield list(range(number, number + len(items))), items
                    number, stored = number + len(items), stored[_BATCH_ITEMS:]


def _read_index(given: InputFile) -> _Index:
    size = given.file.seek(0, io.SEEK_END)
    given.file.seek(0)
    version, offset = read_sealed(given.file, START)
    if version != VERSION:
        raise InputError(f"items of version {version}, where this peermr reads {VERSION}")
    given.file.seek(offset)
    return _Index(size, *pickle.loads(read_chunk(given.file)))


@contextmanager
def _explained(path: str) -> Iterator[None]:
    try:
        yield
    except CorruptData as error:
        raise InputError(f"this temporary file is damaged: {error}", path) from error
    except (ImportError, AttributeError) as error:
        raise InputError(
            f"an item is of a class that the job cannot import ({error}); define it in a module "
            "that the job imports too",
            path,
        ) from error
