"""A key column as the core reads it: Arrow's buffers, with no need of pyarrow or its headers."""

from enum import IntEnum
from typing import Any, NamedTuple


class CellKind(IntEnum):
    INT = 0  # int64
    UNSIGNED = 1  # uint64
    FLOAT = 2  # float64
    DAYS = 3  # int64 since 1970: a date
    NAIVE_MICROSECONDS = 4  # int64 since 1970: a datetime with no zone
    AWARE_MICROSECONDS = 5
    TEXT = 6  # UTF-8, between int64 offsets
    BINARY = 7
    UUID = 8  # as BINARY, of 16 bytes each
    OBJECTS = 9  # a list of Python values


class Cells(NamedTuple):
    kind: CellKind
    data: Any
    offsets: Any = b""
    validity: Any = b""  # a bit for each cell, which is 0 for a null; empty if there are none
    first: int = 0  # the number of the first cell, in all of these
    descending: bool = False
    nulls_last: bool = False  # as they are anyway if it is descending
