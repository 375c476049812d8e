"""A column's Arrow buffers as Python values, and numbers of rows as uint32."""

from array import array
from collections.abc import Sequence
from datetime import UTC, date, datetime, timedelta
from typing import Any
from uuid import UUID

from peermr.core.cells import CellKind, Cells

_EPOCHS = {
    CellKind.DAYS: (date(1970, 1, 1), timedelta(days=1)),
    CellKind.NAIVE_MICROSECONDS: (datetime(1970, 1, 1), timedelta.resolution),
    CellKind.AWARE_MICROSECONDS: (datetime(1970, 1, 1, tzinfo=UTC), timedelta.resolution),
}


def is_null(cells: Cells, at: int) -> bool:
    return len(cells.validity) > 0 and not cells.validity[at // 8] >> at % 8 & 1


def values_of(cells: Cells, count: int) -> list[Any]:
    places = range(cells.first, cells.first + count)
    return [None if is_null(cells, at) else value_at(cells, at) for at in places]


def value_at(cells: Cells, at: int) -> Any:
    """Text stays bytes, which hash as their str does: a file's text need not be valid UTF-8."""
    kind = cells.kind
    if kind == CellKind.OBJECTS:
        return cells.data[at]
    if kind in (CellKind.TEXT, CellKind.BINARY, CellKind.UUID):
        start, end = array("q", bytes(cells.offsets[8 * at : 8 * at + 16]))
        data = bytes(cells.data[start:end])
        return UUID(bytes=data) if kind == CellKind.UUID else data
    code = {CellKind.UNSIGNED: "Q", CellKind.FLOAT: "d"}.get(kind, "q")
    (number,) = array(code, bytes(cells.data[8 * at : 8 * at + 8]))
    if kind not in _EPOCHS:
        return number
    epoch, unit = _EPOCHS[kind]
    return epoch + number * unit


def numbers_in(data: Any) -> Sequence[int]:
    return memoryview(data).cast("B").cast("I")


def packed(numbers: list[int]) -> bytes:
    return array("I", numbers).tobytes()
