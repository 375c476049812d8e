"""Writing the file of `peermr.items`, in bounded memory."""

import io
import pickle
import sys
from collections.abc import Iterable, Iterator
from types import FunctionType
from typing import Any, BinaryIO

import cloudpickle

from peermr.errors import Refused
from peermr.formats.chunks import make_chunk, seal, sealed_size
from peermr.formats.items import START, VERSION, TableRows

_PROTOCOL = 5
_CHUNK_BYTES = 256 << 10
# The defaults for M and R follow from a file's size, and a range takes no room of its own.
_LEAST_ITEM_BYTES = 8
_MAX_PADDED_BYTES = 64 << 20
_PLAIN_TYPES = (int, float, str, bytes)

_TABLE_BYTES = 1 << 20
_TABLE_ROWS = 16 << 10

Piece = Iterable[Any] | TableRows  # some of the items
_Chunk = range | list[bytes] | TableRows


class _ItemPickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Writes a class or function by name, and notes it, so that it travels once, with the job."""

    def __init__(self) -> None:
        self._file = io.BytesIO()
        super().__init__(self._file, _PROTOCOL)
        self.classes: dict[Any, None] = {}

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type | FunctionType) and (module := sys.modules.get(value.__module__)):
            has_its_name = value is getattr(module, value.__qualname__, object)
            if has_its_name or isinstance(value, type):  # the job names a local class
                self.classes[value] = None
            if has_its_name:
                return NotImplemented
        return super().reducer_override(value)

    def encode(self, item: object) -> bytes:
        if type(item) in _PLAIN_TYPES:
            return pickle.dumps(item, _PROTOCOL)
        self._file.seek(0)
        self._file.truncate()
        self.memo: dict[int, Any] = {}
        self.dump(item)
        return self._file.getvalue()


def write_items(file: BinaryIO, pieces: Iterable[Piece]) -> tuple[int, list[type]]:
    """Returns the number of items, and the classes that their reader must be able to find."""
    pickler = _ItemPickler()
    count, firsts, offsets = 0, [], []
    file.seek(sealed_size(START))
    for piece in pieces:
        for chunk, length in _chunks(piece, count, pickler):
            firsts.append(count)
            offsets.append(_write_chunk(file, chunk))
            count += length
    index_offset = _write_chunk(file, (count, firsts, offsets))
    file.truncate(max(file.tell(), min(count * _LEAST_ITEM_BYTES, _MAX_PADDED_BYTES)))
    file.seek(0)
    file.write(seal(START.pack(VERSION, index_offset)))
    return count, list(pickler.classes)


def _chunks(piece: Piece, first: int, pickler: _ItemPickler) -> Iterator[tuple[_Chunk, int]]:
    """Each with the number of its items."""
    if isinstance(piece, TableRows):
        from peermr.formats.arrow.batches import in_slices, pack

        batch = piece.batch
        for few in in_slices(batch, _TABLE_BYTES, _TABLE_ROWS) if len(batch) else [batch]:
            yield piece._replace(batch=pack(few)), len(few)
    else:
        for chunk in [piece] if isinstance(piece, range) else _pickles(piece, first, pickler):
            yield chunk, len(chunk)


def _pickles(items: Iterable[Any], first: int, pickler: _ItemPickler) -> Iterator[list[bytes]]:
    chunk, size = [], 0
    for number, item in enumerate(items, first):
        # Each is pickled at once and alone: a generator may yield one object again and again, and
        # two items that share an object must not depend on being read by one task.
        try:
            data = pickler.encode(item)
        except (pickle.PicklingError, TypeError, AttributeError, RuntimeError) as error:
            raise Refused(f"item {number} cannot be pickled: {error}") from error
        chunk.append(data)
        size += len(data)
        if size >= _CHUNK_BYTES:
            yield chunk
            chunk, size = [], 0
    yield chunk


def _write_chunk(file: BinaryIO, content: object) -> int:
    offset = file.tell()
    file.writelines(make_chunk(pickle.dumps(content, _PROTOCOL)))
    return offset
