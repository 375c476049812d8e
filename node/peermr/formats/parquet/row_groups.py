"""Record batches as one Parquet file. Its bytes depend on the rows, and not on how they came."""

import io
from collections.abc import Iterable, Iterator
from contextlib import closing
from typing import Any

import pyarrow
import pyarrow.parquet
from pyarrow import types

from peermr.formats.arrow.batches import Recutter, trimmed
from peermr.formats.interface import Write

# A row group has up to 32 MiB, as Arrow holds them, or a million rows. It is held in even batches,
# since to join them would double the memory, and Parquet's pages depend on where they end.
_BATCH_BYTES = 2 << 20
_BATCH_ROWS = 1 << 16
_GROUP_BATCHES = 16

# A dictionary takes four times as long as plain values to write, and saves space only if they
# repeat. With at most this share of distinct ones in the sample, there are under about 20,000.
_SAMPLED_VALUES = 4096
_DISTINCT_SHARE = 0.9


class RowGroups:
    """Takes batches that have its schema. The first rows decide each column's encoding."""

    def __init__(self, write: Write, schema: Any, codec: str) -> None:
        self._sink, self._schema, self._codec = Sink(write), schema, codec
        self._recutter = Recutter(_BATCH_BYTES, _BATCH_ROWS)
        self._held: list[Any] = []
        self._writer: Any = None

    def add(self, batch: Any) -> None:
        for even in self._recutter.add(batch):
            self._held.append(trimmed(even))
            if len(self._held) == _GROUP_BATCHES:
                self._write_group()

    def finish(self, footer: dict[bytes, str]) -> None:
        self._held += map(trimmed, self._recutter.flush())
        if self._held:
            self._write_group()
        with closing(writer := self._writer or self._open(None)):
            if footer:
                writer.add_key_value_metadata(footer)

    def close(self) -> None:
        """After a failure, so that nothing is written when the writer is collected."""
        self._sink.is_open = False
        if self._writer is not None:
            self._writer.close()

    def _write_group(self) -> None:
        self._writer = self._writer or self._open(self._held[0])
        group, self._held = pyarrow.Table.from_batches(self._held).unify_dictionaries(), []
        self._writer.write_table(group, row_group_size=len(group))

    def _open(self, first: Any) -> Any:
        is_small = first is None or (len(first) < _SAMPLED_VALUES and len(self._held) == 1)
        return pyarrow.parquet.ParquetWriter(
            self._sink,
            self._schema,
            compression=self._codec,
            write_page_checksum=True,
            use_dictionary=is_small or list(_repeating(self._schema.names, first.columns)),
        )


def _repeating(paths: Iterable[str], arrays: Iterable[Any]) -> Iterator[str]:
    """The paths, as Parquet names them, of the innermost columns whose values repeat."""
    for path, array in zip(paths, arrays, strict=True):
        kind = array.type
        if isinstance(kind, pyarrow.BaseExtensionType):
            yield from _repeating([path], [array.storage])
        elif types.is_struct(kind):
            yield from _repeating([f"{path}.{field.name}" for field in kind], array.flatten())
        elif types.is_map(kind):
            sides = [f"{path}.key_value.{side}" for side in ("key", "value")]
            yield from _repeating(sides, array.values.flatten())
        elif types.is_nested(kind):
            yield from _repeating([f"{path}.list.element"], [array[:_SAMPLED_VALUES].flatten()])
        elif types.is_dictionary(kind) or _repeats(array[:_SAMPLED_VALUES]):
            yield path


def _repeats(sample: Any) -> bool:
    try:
        distinct = len(sample.unique())
    except pyarrow.ArrowNotImplementedError:
        return False
    return bool(distinct <= _DISTINCT_SHARE * (len(sample) - sample.null_count) + 1)


class Sink(io.RawIOBase):
    def __init__(self, write: Write) -> None:
        self._write = write
        self.is_open = True

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        if self.is_open:
            self._write(bytes(data))
        return len(data)
