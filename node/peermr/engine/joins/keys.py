"""What items are joined on: any key, and also UUIDs, times of day, durations and nanoseconds."""

from collections.abc import Callable
from datetime import datetime, time, timedelta
from typing import Any, TypeVar
from uuid import UUID

from peermr.engine.ordering.keys import nanoseconds_of, without_uuids
from peermr.engine.sort import encode_key
from peermr.engine.tables.keys import ColumnKey, KeyBytes
from peermr.errors import InputError

T = TypeVar("T")


def join_key(value: Any) -> Any:
    """The value if it is a key, or else a key that stands for it. Raises InputError."""
    if isinstance(value, UUID):
        return value.bytes
    is_fine = isinstance(value, datetime) and getattr(value, "nanosecond", 0) > 0  # of pandas
    if is_fine or isinstance(value, time | timedelta):
        kind = next(each for each in (datetime, time, timedelta) if isinstance(value, each))
        return f"\0{kind.__name__}", getattr(value, "tzinfo", None) is None, nanoseconds_of(value)
    try:
        encode_key(value)
    except InputError:
        if not isinstance(value, tuple | list):
            raise
        encode_key(value := tuple(map(join_key, value)))
    return value


class JoinKey(ColumnKey):
    """Columns to join on."""

    def encoded(self, batch: Any) -> KeyBytes:
        return self._of_keys(batch, super().encoded)

    def partitions(self, batch: Any, reducers: int) -> bytes:
        return self._of_keys(batch, lambda keys: ColumnKey.partitions(self, keys, reducers))

    def _of_keys(self, batch: Any, use: Callable[[Any], T]) -> T:
        try:
            return use(batch if isinstance(batch, list) else without_uuids(batch, self.names))
        except InputError:
            columns = (map(join_key, ColumnKey((n,), False).of_batch(batch)) for n in self.names)
            rows = [dict(zip(self.names, row, strict=True)) for row in zip(*columns, strict=True)]
        return use(rows)


OWN_KEY = JoinKey((0,), False)  # type: ignore[arg-type]
"""For a join on functions, whose rows are `(key, item)`."""
