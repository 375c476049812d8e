"""Arrow record batches: as bytes, by weight, and cut to an even size."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import pyarrow
from pyarrow import types

# Gives the weight of an array's first so many values, plus a constant.
_Scale = Callable[[int], int]

_READING = pyarrow.ipc.IpcReadOptions(use_threads=False)
_PLAIN = pyarrow.ipc.IpcWriteOptions(use_threads=False)
_LZ4 = pyarrow.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
_SMALL_OFFSETS = (types.is_string, types.is_binary, types.is_list, types.is_map)
_LARGE_OFFSETS = (types.is_large_string, types.is_large_binary, types.is_large_list)
_SLOT_BYTES = 4  # of an offset or an index, whatever its width
_FEW_WORDS = 128  # such a dictionary stays whole, so that categories do
_LOOSE_BATCHES = 32  # so many are copied into one, since a small slice keeps all its source alive


def pack(batch: Any, *, compress: bool = False) -> bytes:
    """An Arrow IPC stream of one batch. Its first byte is 0xFF."""
    sink = pyarrow.BufferOutputStream()
    with pyarrow.ipc.new_stream(sink, batch.schema, options=_LZ4 if compress else _PLAIN) as writer:
        writer.write_batch(trimmed(batch))
    data: bytes = sink.getvalue().to_pybytes()
    return data


def unpack(data: bytes) -> Any:
    return pyarrow.ipc.open_stream(data, options=_READING).read_next_batch()


def batches_of(table: Any) -> list[Any]:
    """A table's batches. One with no rows gives an empty batch, which keeps its columns."""
    if batches := table.to_batches():
        return list(batches)
    empty = [pyarrow.nulls(0, kind) for kind in table.schema.types]
    return [pyarrow.record_batch(empty, schema=table.schema)]


def trimmed(batch: Any) -> Any:
    """With no dictionary that is longer than the batch, as a slice of a large table may have."""
    for index, kind in enumerate(batch.schema.types):
        if types.is_dictionary(kind) and len(batch[index].dictionary) > max(len(batch), _FEW_WORDS):
            batch = batch.set_column(index, batch.field(index), with_used_words(batch[index]))
    return batch


def with_used_words(array: Any) -> Any:
    """A dictionary array without the values that no row has. An ordered one needs them all."""
    from pyarrow import compute

    if array.type.ordered:
        return array
    used = array.indices.unique().drop_null().sort()
    indices = compute.index_in(array.indices, used).cast(array.type.index_type)
    return pyarrow.DictionaryArray.from_arrays(indices, array.dictionary.take(used))


def joined(batches: Sequence[Any]) -> Any:
    """One batch of several that have one schema. A dictionary's indices widen if they must."""
    try:
        return pyarrow.concat_batches(batches)
    except pyarrow.ArrowException:
        names = batches[0].schema.names
        wider = [pyarrow.record_batch(list(map(widened, each.columns)), names) for each in batches]
        return pyarrow.concat_batches(wider)


def widened(array: Any) -> Any:
    """A dictionary array that can join any other: its indices have 32 bits, and hold its nulls."""
    if not types.is_dictionary(kind := array.type):
        return array
    if array.dictionary.null_count:
        words = array.dictionary.dictionary_encode()
        indices = words.indices.take(array.indices)
        return pyarrow.DictionaryArray.from_arrays(indices, words.dictionary, ordered=kind.ordered)
    return array.cast(pyarrow.dictionary(pyarrow.int32(), kind.value_type, kind.ordered))


def weight(batch: Any) -> int:
    """About the bytes of its rows. Unlike `nbytes`, it follows from their content alone."""
    scale = _sum_of(batch.columns)
    return scale(len(batch)) - scale(0)


def in_slices(batch: Any, most_bytes: int, most_rows: int) -> Iterator[Any]:
    """Each slice ends with the row that brings it to one of the limits."""
    scale, start = _sum_of(batch.columns), 0
    while start < len(batch):
        stop = _end_of_slice(scale, start, min(len(batch), start + most_rows), most_bytes)
        yield batch[start:stop]
        start = stop


def _end_of_slice(scale: _Scale, start: int, last: int, most_bytes: int) -> int:
    full = scale(start) + most_bytes
    return last if scale(last) < full else bisect_left(range(last), full, start, key=scale)


def _sum_of(arrays: Sequence[Any]) -> _Scale:
    scales = [_scale_of(array) for array in arrays if len(array)]
    return lambda count: sum(scale(count) for scale in scales)


def _scale_of(array: Any) -> _Scale:
    kind, first = array.type, array.offset
    if isinstance(kind, pyarrow.BaseExtensionType):
        return _scale_of(array.storage)
    if types.is_struct(kind):
        return _sum_of([array.field(index) for index in range(kind.num_fields)])
    if types.is_fixed_size_list(kind):
        items, size = _sum_of([array.values]), kind.list_size
        return lambda count: items((first + count) * size)
    is_large = any(is_kind(kind) for is_kind in _LARGE_OFFSETS)
    if is_large or any(is_kind(kind) for is_kind in _SMALL_OFFSETS):
        data, stop = memoryview(array.buffers()[1]), first + len(array) + 1
        offsets = data[: 8 * stop].cast("q") if is_large else data[: 4 * stop].cast("i")
        items = _sum_of([array.values]) if kind.num_fields else int
        return lambda count: items(offsets[first + count]) + _SLOT_BYTES * count
    if kind in (pyarrow.string_view(), pyarrow.binary_view()):
        return _scale_of(array.cast(pyarrow.large_binary()))
    if types.is_dictionary(kind) and not types.is_nested(kind.value_type):
        return _scale_of_words(array)
    is_fixed = types.is_primitive(kind) or isinstance(kind, pyarrow.FixedSizeBinaryType)
    width = max(kind.bit_width // 8, 1) if is_fixed and not types.is_null(kind) else _SLOT_BYTES
    return lambda count: width * count


def _scale_of_words(array: Any) -> _Scale:
    """As if it were decoded, so that the dictionaries of many batches stay small together."""
    from pyarrow import compute

    words = array.dictionary
    if not (types.is_string(words.type) or types.is_large_string(words.type)):
        return _scale_of(array.dictionary_decode())
    lengths = compute.binary_length(words).cast(pyarrow.int64()).take(array.indices)
    sums = compute.cumulative_sum(lengths, skip_nulls=True)
    if sums.null_count:
        sums = compute.fill_null_forward(sums)
    return lambda count: ((sums[count - 1].as_py() or 0) if count else 0) + _SLOT_BYTES * count


class Recutter:
    """Makes batches of an even size. Where they end depends on the rows, and not on how they came.

    A batch ends with the row that brings it to `most_bytes` or `most_rows`, or at a new schema.
    """

    def __init__(self, most_bytes: int, most_rows: int) -> None:
        self._most_bytes, self._most_rows = most_bytes, most_rows
        self._held: list[Any] = []
        self._bytes = self._rows = self._loose = 0
        self._schema: Any = None

    def add(self, batch: Any) -> Iterator[Any]:
        """The batches that this one completes."""
        if not len(batch):
            return
        if batch.schema != self._schema:
            yield from self.flush()
            self._schema = batch.schema
        scale, start = _sum_of(batch.columns), 0
        while start < len(batch):
            last = min(len(batch), start + self._most_rows - self._rows)
            stop = _end_of_slice(scale, start, last, self._most_bytes - self._bytes)
            self._hold(batch[start:stop], scale(stop) - scale(start))
            start = stop
            if self._bytes >= self._most_bytes or self._rows >= self._most_rows:
                yield from self.flush()

    def flush(self) -> Iterator[Any]:
        """The rest, if there is any."""
        if self._held:
            batch = joined(self._held)
            self._held, self._bytes, self._rows, self._loose = [], 0, 0, 0
            yield batch

    def _hold(self, batch: Any, size: int) -> None:
        self._held.append(batch)
        self._bytes += size
        self._rows += len(batch)
        self._loose += 1
        if self._loose == _LOOSE_BATCHES:
            self._held[-self._loose :] = [joined(self._held[-self._loose :])]
            self._loose = 0
